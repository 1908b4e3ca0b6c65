#include "pool.h"

bp_status open_pool(unit_pool *pool, uint32_t count, bp_error *error) {
    *pool = (unit_pool){.units = NEW_ARRAY(pool_unit, count), .count = count};
    return pool->units ? BP_OK : NO_MEMORY(error);
}

void close_pool(unit_pool *pool) {
    free(pool->units);
}

/* The lowest comes first, since host memory costs nothing until it is touched. That also tends to
 * keep a text's pages in a row. */
int32_t take_unit(unit_pool *pool) {
    while (pool->units[pool->lowest_free].holders)
        pool->lowest_free++;

    int32_t unit = (int32_t)pool->lowest_free;
    pool->units[unit].filled = 0;
    share_unit(pool, unit, true);
    return unit;
}

void share_unit(unit_pool *pool, int32_t unit, bool is_live) {
    if (unit == NO_UNIT)
        return;

    if (pool->units[unit].holders++ == 0)
        pool->held_count++;
    if (is_live && pool->units[unit].live_holders++ == 0)
        pool->live_count++;
}

void release_unit(unit_pool *pool, int32_t unit, bool is_live) {
    if (unit == NO_UNIT)
        return;

    if (is_live && --pool->units[unit].live_holders == 0)
        pool->live_count--;
    if (--pool->units[unit].holders == 0) {
        pool->held_count--;
        pool->lowest_free = MIN(pool->lowest_free, (uint32_t)unit);
    }
}
