/* Counts the holders of numbered units of device memory: pages of the KV cache, or slots of
 * recurrent state. */
#ifndef ENGINE_POOL_H
#define ENGINE_POOL_H

#include "support/util.h"

#define NO_UNIT (-1)

typedef struct {
    uint32_t holders;
    uint32_t live_holders; /* those that aren't merely remembered */
    uint32_t filled;       /* of a page: the rows that some holder may be counting on */
} pool_unit;

typedef struct {
    pool_unit *units;
    uint32_t count; /* 0 if the model has no state of this kind */
    uint32_t held_count, live_count;
    uint32_t lowest_free; /* no unit below it is free */
} unit_pool;

bp_status open_pool(unit_pool *pool, uint32_t count, bp_error *error);
void close_pool(unit_pool *pool);

/* Takes a unit for a live holder. One must be free. */
int32_t take_unit(unit_pool *pool);
/* Both do nothing for NO_UNIT. */
void share_unit(unit_pool *pool, int32_t unit, bool is_live);
void release_unit(unit_pool *pool, int32_t unit, bool is_live);

#endif
