/* The kernels of products. Each multiplies a strip of weights by a few tokens, with all the sums in
 * registers. One body serves every type and count of tokens, and is compiled for each as constants.
 * This header has what they share: loops over a tile, prefetching, and the store at the end. */
#ifndef CPU_PRODUCTS_TILE_H
#define CPU_PRODUCTS_TILE_H

#include "plugins/cpu/kernels/level.h"

#define EACH_PANEL(p) UNROLLED (p, STRIP_PANELS)
/* Needs a constant called `tokens`. */
#define EACH_TOKEN(t) UNROLLED (t, tokens)

#define LINE_BYTES 64
/* A step is the four codes that a word holds. */
#define GROUP_STEPS (GROUP_VALUES / 4)

/* An unpacked group is rows of vectors, one for each panel: its codes, then its scales, and then
 * its offsets. */
INLINE int64_t unpacked_position(int64_t row, int64_t panel) {
    return (row * STRIP_PANELS + panel) * VECTOR_BYTES;
}

/* Calls body(tile, tokens, type) with a constant count of tokens: 1, or an even one. */
#define WITH_CONSTANT_TOKENS(body, tile, type)                                                     \
    do {                                                                                           \
        if ((tile)->tokens == 1)                                                                   \
            body(tile, 1, type);                                                                   \
        else if (TILE_TOKENS > 2 && (tile)->tokens <= 2)                                           \
            body(tile, 2, type); /* NOLINT(bugprone-branch-clone): dead where it repeats */        \
        else if (TILE_TOKENS > 4 && (tile)->tokens <= 4)                                           \
            body(tile, MIN(4, TILE_TOKENS), type);                                                 \
        else                                                                                       \
            body(tile, TILE_TOKENS, type);                                                         \
    } while (0)

INLINE void clear_sums(int tokens, vfloat sums[][STRIP_PANELS]) {
    EACH_TOKEN (t)
        EACH_PANEL (p)
            sums[t][p] = splat(0);
}

INLINE void store_tile(const product_tile *tile, int tokens, vfloat sums[][STRIP_PANELS]) {
    EACH_TOKEN (t)
        EACH_PANEL (p)
            store_some(tile->y[t] + p * LANES, sums[t][p], tile->rows - p * LANES);
}

INLINE void prefetch_streams(const prefetching *ahead, int64_t at) {
    UNROLLED (stream, 2)
        __builtin_prefetch(ahead->streams[stream] + at);
}

/* Asks for `bytes` in all, from `at` of each stream. Memory is fastest with two streams a thread,
 * each in order, and with the requests spread evenly through the work. The barrier keeps the
 * compiler from gathering them. */
INLINE void prefetch_lines(const prefetching *ahead, int64_t at, int64_t bytes) {
    UNROLLED (line, CEIL_DIV(bytes, 2 * LINE_BYTES))
        prefetch_streams(ahead, at + LINE_BYTES * line);
    COMPILER_BARRIER();
}

/* Asks for the tile's share of what goes with `bytes` of this strip, after `done`. */
INLINE void prefetch_share(const prefetching *ahead, int64_t done, int64_t bytes) {
    uint64_t at = (uint64_t)done * ahead->share / 2 / WHOLE_SHARE;
    uint64_t end = at + (uint64_t)bytes * ahead->share / 2 / WHOLE_SHARE;
    for (; at <= end; at += LINE_BYTES)
        prefetch_streams(ahead, (int64_t)at);
    COMPILER_BARRIER();
}

/* Asks for weights at the pace at which this strip is read: `bytes` of it, after `done`. */
INLINE void prefetch_next(const product_tile *tile, int64_t done, int64_t bytes) {
    const prefetching *ahead = &tile->ahead;
    if (!ahead->share)
        return;

    if (FETCHING_TILES == 1 || __builtin_expect(ahead->share == WHOLE_SHARE, 1)) {
        int64_t at = done >> 1;
        prefetch_lines(ahead, LEAD_BYTES && at >= ahead->turn ? at + ahead->jump : at, bytes);
        return;
    }
    prefetch_share(ahead, done, bytes);
}

/* The same for a strip that is still rows. Its one tile asks for all of the next strip, and is too
 * busy interleaving to test for more. `tile` may be null. */
INLINE void prefetch_rows(const product_tile *tile, int64_t done, int64_t bytes) {
    if (tile && tile->ahead.share)
        prefetch_lines(&tile->ahead, done >> 1, bytes);
}

/* A panel's lone scales lie at its end but are read from its start, so a lead within the strip
 * would reach them too late. This asks for those of the next strip. */
INLINE void prefetch_lone_scales(const product_tile *tile, const char *scales,
                                 int64_t strip_bytes) {
    if (LEAD_BYTES && tile->ahead.jump > 0)
        __builtin_prefetch(scales + strip_bytes);
}

#endif
