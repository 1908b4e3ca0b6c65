/* What the product kernels share. */
#ifndef CPU_TILE_H
#define CPU_TILE_H

#include "simd.h"

#define VECTOR_BYTES ((int64_t)LANES * 4)
#define EACH_PANEL(p) UNROLLED (p, STRIP_PANELS)
#define EACH_TOKEN(t) UNROLLED (t, tokens)

/* MXFP4's values are small enough to be made unsigned, which narrow sums need. */
#define MXFP4_REACH 12

INLINE bool multiplies_signed(uint32_t type) {
    return has_signed_codes(type) && !(NARROW_SUMS && type == BP_TYPE_MXFP4);
}

/* What a sum of products starts by taking off each code. Centred so, a narrow sum ends within 16
 * bits: it has 16 products with codes of up to 16, or for Q6_K 8 with codes of up to 32. */
INLINE int32_t zero_point(uint32_t type) {
    if (multiplies_signed(type))
        return Q8_ZERO_POINT;
    if (NARROW_SUMS && (type == BP_TYPE_Q5_1 || type == BP_TYPE_Q5_K))
        return 16;
    return type == BP_TYPE_MXFP4 ? MXFP4_REACH : code_zero(type);
}

/* A sum that starts from the bits of ROUNDING_MAGIC ends as a float, and the multiply-add that
 * scales it takes the magic off again. That saves a conversion, and is exact, as no scale has more
 * than 19 bits. MXFP4's scales could overflow. */
INLINE bool has_float_dots(uint32_t type) {
    return FLOAT_DOTS && type != BP_TYPE_MXFP4;
}

INLINE int32_t dot_start(uint32_t type) {
    return has_float_dots(type) ? ROUNDING_MAGIC_BITS : 0;
}

/* Where signed bytes can't be multiplied directly, two products of 16 bits take fewer steps. */
INLINE bool unpacks_wide(uint32_t type) {
    return NARROW_SUMS && multiplies_signed(type);
}

/* Bytes 0 and 2 of each word, or else 1 and 3, as 16 bits each. */
INLINE vuint widen_codes(vuint codes, int64_t odd) {
    return (vuint)((vshort)((vushort)codes << (odd ? 0 : 8)) >> 8);
}

INLINE void prefetch_streams(const prefetching *ahead, int64_t at) {
    UNROLLED (stream, 2)
        __builtin_prefetch(ahead->streams[stream] + at);
}

/* Memory is fastest with two streams a thread, each in order, and with the requests spread evenly
 * through the work, which the barrier keeps the compiler from undoing. */
INLINE void prefetch_lines(const prefetching *ahead, int64_t at, int64_t bytes) {
    UNROLLED (line, CEIL_DIV(bytes, 128))
        prefetch_streams(ahead, at + 64 * line);
    __asm__ volatile("" ::: "memory");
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
    uint64_t at = (uint64_t)done * ahead->share / 2 / WHOLE_SHARE,
             end = at + (uint64_t)bytes * ahead->share / 2 / WHOLE_SHARE;
    for (; at <= end; at += 64)
        prefetch_streams(ahead, (int64_t)at);
    __asm__ volatile("" ::: "memory");
}

/* A panel's lone scales lie at its end but are read from its start, so a lead within the strip
 * would reach them too late. */
INLINE void prefetch_lone_scales(const product_tile *tile, const char *scales,
                                 int64_t strip_bytes) {
    if (LEAD_BYTES && tile->ahead.jump > 0)
        __builtin_prefetch(scales + strip_bytes);
}

/* The same for a strip that is still rows. Its one tile asks for all of the next strip, and is too
 * busy interleaving to test for more. */
INLINE void prefetch_rows(const product_tile *tile, int64_t done, int64_t bytes) {
    if (tile && tile->ahead.share)
        prefetch_lines(&tile->ahead, done >> 1, bytes);
}

/* Four words of each of a panel's rows. */
INLINE void interleave_words(const char *rows, int64_t stride, vuint words[4]) {
    vuint quads[4];
    UNROLLED (i, 4)
        quads[i] = load_quads(rows + i * stride, 4 * stride);
    transpose_quads(quads, words);
}

/* One block of each of a panel's rows. Given a tile, it also prefetches half as many bytes as it
 * interleaves. */
INLINE void interleave_block(uint32_t type, const char *rows, int64_t stride, char *block,
                             char *lone_scale, const product_tile *tile, int64_t prefetched) {
    const int count = block_bytes(type) / 4;
    vuint words[4];
    UNROLLED (quad, CEIL_DIV(count, 4)) {
        /* The last four may overlap those before, so as to stay within the block. */
        int64_t first = MIN(4 * quad, count - 4);
        interleave_words(rows + words_position(type) + 4 * first, stride, words);
        UNROLLED (i, 4)
            store(block + (first + i) * VECTOR_BYTES, (vfloat)words[i]);
        prefetch_rows(tile, prefetched + first * VECTOR_BYTES / 2, 2 * VECTOR_BYTES);
    }
    if (!lone_bytes(type))
        return;
    /* The 16 bytes that start or end with the scale. */
    interleave_words(rows + MAX(lone_position(type) - 14, 0), stride, words);
    if (lone_bytes(type) == 1)
        *(vbytes *)lone_scale = __builtin_convertvector(words[0], vbytes);
    else
        store_halves(lone_scale, lone_position(type) ? words[3] >> 16 : words[0]);
}

INLINE void store_tile(const product_tile *tile, int tokens, vfloat sums[][STRIP_PANELS]) {
    EACH_TOKEN (t)
        EACH_PANEL (p)
            store_some(tile->y[t] + p * LANES, sums[t][p], tile->rows - p * LANES);
}

#define TILE_CASE(body, count, ...)                                                                \
    case count:                                                                                    \
        if ((count) <= TILE_TOKENS)                                                                \
            body(tile, ((count)-1) % TILE_TOKENS + 1, __VA_ARGS__);                                \
        break;

/* Calls body(tile, tokens, ...) with a constant count of tokens. */
#define FOR_TILE_TOKENS(body, ...)                                                                 \
    switch (tile->tokens == 1 ? 1 : ROUND_UP(tile->tokens, 2)) {                                   \
        TILE_CASE(body, 1, __VA_ARGS__)                                                            \
        TILE_CASE(body, 2, __VA_ARGS__)                                                            \
        TILE_CASE(body, 4, __VA_ARGS__)                                                            \
        TILE_CASE(body, 6, __VA_ARGS__)                                                            \
    default: break;                                                                                \
    }

#endif
