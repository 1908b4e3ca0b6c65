/* A weight that passes some device's cap on one allocation is used in pieces, so that it needn't go
 * to a slower device: a matrix or a table by its rows, and a stack by its experts. */
#include "builder.h"

/* Ids are shifted as floats, which hold no larger ones exactly. */
#define MOST_SHIFTED_IDS (1 << 24)
/* Pieces of whole tiles waste no work. */
#define ROW_GRANULE 128

uint64_t find_largest_piece(const bp_host *host) {
    uint64_t largest = UINT64_MAX;
    for (uint32_t i = 0; host && bp_host_device(host, i); i++) {
        const bp_device_report *device = bp_host_device(host, i);
        /* A device's own layout may add some padding. */
        if (device->preference && device->info->max_allocation)
            largest = MIN(largest, device->info->max_allocation / 8 * 7);
    }
    return largest;
}

/* How many of `count` units go in each piece: all, if they fit, or if no few pieces would. */
static int64_t units_per_piece(const builder *b, const weight *whole, int64_t count) {
    if (!whole || !count)
        return count;

    const uint64_t fitting = b->net->largest_piece / bytes_of_unit(whole);
    if (fitting >= (uint64_t)count || fitting * MOST_CUTS < (uint64_t)count)
        return count;

    const int64_t even = CEIL_DIV(count, CEIL_DIV(count, (int64_t)fitting));
    return MIN(ROUND_UP(even, whole->shape.dim[1] > 1 ? 1 : ROW_GRANULE), (int64_t)fitting);
}

bp_value multiply_pieces(builder *b, bp_value x, weight *matrix, int64_t first, int64_t count) {
    const int64_t step = units_per_piece(b, matrix, count);
    bp_value y = 0;
    for (int64_t done = 0; done < count; done += step) {
        bp_value rows = use_units(b, matrix, first + done, MIN(step, count - done));
        bp_value part = bp_matmul(b->graph, x, rows, precision_beside(b, matrix));
        y = done ? bp_concat(b->graph, y, part, 3) : part;
    }
    return y;
}

static bp_value shift_ids(builder *b, bp_value ids, int64_t first) {
    if (!first)
        return ids;

    bp_value numbers = bp_copy(b->graph, ids, BP_TYPE_F32);
    return bp_copy(b->graph, bp_scale(b->graph, numbers, 1, (float)-first), BP_TYPE_I32);
}

/* An id that is out of a piece's range gives zeros there, so the pieces' results add up. Without
 * `x`, the ids pick rows of a table. */
static bp_value pick_from_pieces(builder *b, bp_value x, weight *whole, bp_value ids) {
    if (!whole)
        return 0;

    /* A stack of one expert looks like a matrix. */
    const int64_t count = count_units(whole);
    const bool stays_whole = count > MOST_SHIFTED_IDS || (x && whole->shape.dim[1] == 1);
    const int64_t step = stays_whole ? count : units_per_piece(b, whole, count);

    bp_value y = 0;
    for (int64_t first = 0; first < count; first += step) {
        bp_value piece = use_units(b, whole, first, MIN(step, count - first));
        bp_value own = shift_ids(b, ids, first), part;
        if (x)
            part = bp_matmul_indexed(b->graph, x, piece, own, precision_beside(b, whole));
        else
            part = bp_get_rows(b->graph, piece, own);
        y = first ? add(b, y, part) : part;
    }
    return y;
}

bp_value look_up_rows(builder *b, weight *table, bp_value ids) {
    return pick_from_pieces(b, 0, table, ids);
}

bp_value multiply_by_experts(builder *b, bp_value x, weight *stack, bp_value chosen) {
    return x ? pick_from_pieces(b, x, stack, chosen) : 0;
}
