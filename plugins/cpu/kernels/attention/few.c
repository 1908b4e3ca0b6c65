/* Attention for one token. Lanes run along the head, and a few heads share each row that is loaded.
 * Memory sets the pace, so a cache of f16, and usually one of q8_0, is read where it lies. Others
 * are decoded to f32 a tile at a time. `type` is the one of those three that the rows have, and is
 * always a constant. */
#include "tiles.h"

#define HEADS_TOGETHER 4

typedef float quad __attribute__((vector_size(16)));

/* One tile, for some of the heads. */
typedef struct {
    const buffers *b;
    const tile_rows *rows;
    const tile_rows *next; /* to prefetch, unless the rows have been decoded */
    int64_t keys;
    int64_t head;         /* the first */
    const float *carried; /* for each: the factor for what was summed before */
} tile_work;

/* How many sums of each head fit in the registers. */
INLINE int sums_together(int heads) {
    return heads <= QUERY_VECTORS ? 4 : 2;
}

/* Of the block, or else the value, that is at `column`. */
INLINE int64_t offset_in_row(uint32_t type, int64_t column) {
    if (type == BP_TYPE_Q8_0)
        return (int64_t)((uint64_t)column / GROUP_VALUES * Q8_0_BYTES);
    return column * block_bytes(type);
}

/* `first` counts within a block of q8_0. The other types have none. */
INLINE vfloat load_vector(uint32_t type, const char *block, int64_t first) {
    if (type == BP_TYPE_Q8_0)
        return load_q8_0_codes(block, first) * scale_of_block(block);
    return type == BP_TYPE_F16 ? load_f16(block) : load(block);
}

/* The sum of each vector's lanes, for less than half of what sum_lanes would take. */
INLINE quad sum_four(const vfloat vectors[4]) {
    vuint in[4], out[4];
    UNROLLED (i, 4)
        in[i] = (vuint)vectors[i];
    transpose_quads(in, out);

    union {
        vfloat whole;
        quad quads[LANES / 4];
    } sums = {((vfloat)out[0] + (vfloat)out[1]) + ((vfloat)out[2] + (vfloat)out[3])};
    quad total = sums.quads[0];
    UNROLLED (i, LANES / 4 - 1)
        total += sums.quads[i + 1];
    return total;
}

/* Fills in sums[h][first] and the few after it, whose lanes add up to the scores of `rows`. */
INLINE void multiply_keys(uint32_t type, int heads, const tile_work *work, const char *const *rows,
                          int64_t first, vfloat sums[][4]) {
    const int64_t width = work->b->key_width;
    const float *queries = work->b->queries + work->head * width;

    /* A block's vectors go together, as they share its scale. */
    const int64_t vectors = type == BP_TYPE_Q8_0 ? GROUP_VALUES / LANES : 1;
    for (int64_t d = 0; d < width; d += vectors * LANES) {
        ROLLED (v, vectors) {
            vfloat keys[4];
            UNROLLED (i, sums_together(heads))
                keys[i] = load_vector(type, rows[first + i] + offset_in_row(type, d), v * LANES);
            UNROLLED (h, heads) {
                vfloat query = load(queries + h * width + d + v * LANES);
                UNROLLED (i, sums_together(heads))
                    sums[h][first + i] = fma_of(query, keys[i], sums[h][first + i]);
            }
        }
    }
}

/* Scores four keys from `k`, for a constant count of heads. */
INLINE void score_keys(uint32_t type, int heads, const tile_work *work, int64_t k) {
    vfloat sums[HEADS_TOGETHER][4] = {{{0}}};
    UNROLLED (part, 4 / sums_together(heads))
        multiply_keys(type, heads, work, work->rows->keys + k, part * sums_together(heads), sums);

    UNROLLED (h, heads) {
        quad scores = sum_four(sums[h]);
        memcpy(work->b->scores + (work->head + h) * ATTENTION_KEYS + k, &scores, sizeof scores);
    }
}

INLINE void score_heads(uint32_t type, int heads, const tile_work *work) {
    const bool prefetches = type != BP_TYPE_F32 && work->head == 0;
    const int64_t row_bytes = offset_in_row(type, work->b->key_width);
    for (int64_t k = 0; k < work->keys; k += 4) {
        for (int64_t byte = 0; prefetches && byte < row_bytes; byte += CACHE_LINE)
            UNROLLED (i, 4)
                __builtin_prefetch(work->next->keys[k + i] + byte);
        score_keys(type, heads, work, k);
    }
}

/* Turns a head's scores into weights. Returns the factor for what was summed before. */
INLINE float weigh_head(const buffers *b, int64_t head, int64_t keys) {
    float *scores = b->scores + head * ATTENTION_KEYS;
    for (int64_t k = keys; k < ROUND_UP(keys, LANES); k++)
        scores[k] = -INFINITY;

    vfloat maxima = splat(b->largest[head]);
    EACH_VECTOR_OF (keys)
        maxima = max_of(maxima, load(scores + i));
    float largest = max_lanes(maxima);
    float carried = exp_of(splat(b->largest[head] - largest))[0];

    vfloat total = splat(0);
    EACH_VECTOR_OF (keys) {
        vfloat weights = exp_of(load(scores + i) - largest);
        store(scores + i, weights);
        total += weights;
    }

    b->largest[head] = largest;
    b->total[head] = b->total[head] * carried + sum_lanes(total);
    return carried;
}

/* Adds the weighted values from `column`, for constant counts of heads and of vectors. */
INLINE void add_columns(uint32_t type, int heads, int vectors, const tile_work *work,
                        int64_t column) {
    const int64_t width = work->b->value_width;
    const float *weights = work->b->scores + work->head * ATTENTION_KEYS;
    float *out = work->b->sums + work->head * width + column;

    vfloat sums[HEADS_TOGETHER][4];
    UNROLLED (h, heads)
        UNROLLED (i, vectors)
            sums[h][i] = load(out + h * width + i * LANES) * work->carried[h];

    for (int64_t k = 0; k < work->keys; k++) {
        UNROLLED (i, vectors) {
            /* In two parts, so that the compiler sees which vectors share a block. Vectors that
             * pass the end of one always start at its start. */
            const int64_t at = offset_in_row(type, column) + offset_in_row(type, i * LANES);
            const int64_t first = (column & (GROUP_VALUES - 1)) + i * LANES % GROUP_VALUES;
            if (type != BP_TYPE_F32 && 2 * i * LANES % CACHE_LINE == 0)
                __builtin_prefetch(work->next->values[k] + at);

            vfloat value = load_vector(type, work->rows->values[k] + at, first);
            UNROLLED (h, heads)
                sums[h][i] = fma_of(splat(weights[h * ATTENTION_KEYS + k]), value, sums[h][i]);
        }
    }

    UNROLLED (h, heads)
        UNROLLED (i, vectors)
            store(out + h * width + i * LANES, sums[h][i]);
}

INLINE void add_values(uint32_t type, int heads, const tile_work *work) {
    const int64_t stretch = (int64_t)sums_together(heads) * LANES;
    int64_t column = 0;
    for (; column + stretch <= work->b->value_width; column += stretch)
        add_columns(type, heads, sums_together(heads), work, column);
    for (; column < work->b->value_width; column += LANES)
        add_columns(type, heads, 1, work, column);
}

/* The token and the positions that a tile is for. */
typedef struct {
    const attention_job *job;
    int64_t token, first;
} tile_place;

INLINE void add_tile_to_heads(uint32_t type, int heads, const tile_place *place, tile_work work) {
    const attention_job *job = place->job;
    score_heads(type, heads, &work);

    float carried[HEADS_TOGETHER];
    for (int64_t h = 0; h < heads; h++) {
        float *scores = work.b->scores + (work.head + h) * ATTENTION_KEYS;
        apply_soft_cap(job, scores, work.keys);
        for (int64_t k = 0; job->mask && k < work.keys; k++)
            scores[k] += mask_at(job, place->token, work.head + h, place->first + k);
        carried[h] = weigh_head(work.b, work.head + h, work.keys);
    }

    work.carried = carried;
    add_values(type, heads, &work);
}

INLINE void add_tile(uint32_t type, const tile_place *place, tile_work work) {
    const int64_t heads = place->job->heads;
    for (; work.head + HEADS_TOGETHER <= heads; work.head += HEADS_TOGETHER)
        add_tile_to_heads(type, HEADS_TOGETHER, place, work);

    if (heads - work.head == 3)
        add_tile_to_heads(type, 3, place, work);
    if (heads - work.head == 2)
        add_tile_to_heads(type, 2, place, work);
    if (heads - work.head == 1)
        add_tile_to_heads(type, 1, place, work);
}

static uint32_t choose_row_type(const attention_job *job) {
    const bp_tensor *keys = job->keys.tensor, *values = job->values.tensor;
    if (keys->type != values->type || keys->shape[3] % LANES != 0 || values->shape[3] % LANES != 0)
        return BP_TYPE_F32;

    /* More heads would decode each row several times. */
    if (keys->type == BP_TYPE_Q8_0 && job->heads <= HEADS_TOGETHER)
        return BP_TYPE_Q8_0;
    return keys->type == BP_TYPE_F16 ? BP_TYPE_F16 : BP_TYPE_F32;
}

static void add_tiles(const attention_job *job, const buffers *b, int64_t token) {
    const uint32_t type = choose_row_type(job);
    tile_rows decoded;
    for (int64_t i = 0; type == BP_TYPE_F32 && i < ATTENTION_KEYS; i++) {
        decoded.keys[i] = (const char *)(b->keys + i * b->key_pitch);
        decoded.values[i] = (const char *)(b->values + i * b->value_pitch);
    }

    tile_cursor at;
    LEVEL(start_tiles)(job, b, LEVEL(visible_to)(job, token), &at);
    while (LEVEL(next_tile)(job, b, &at)) {
        const tile_place place = {job, token, at.first};
        tile_work work = {.b = b, .rows = at.rows, .next = at.next, .keys = at.count};
        if (type == BP_TYPE_F16) {
            add_tile(BP_TYPE_F16, &place, work);
        } else if (type == BP_TYPE_Q8_0) {
            add_tile(BP_TYPE_Q8_0, &place, work);
        } else {
            LEVEL(decode_tile)(job, b, &at, ROUND_UP(at.count, 4));
            work.rows = &decoded;
            add_tile(BP_TYPE_F32, &place, work);
        }
    }
}

void LEVEL(attend_token)(const attention_job *job, int64_t token) {
    const buffers b = LEVEL(start_buffers)(job, job->heads);
    const bp_params scaling = {.scale.factor = job->params.scale};
    for (int64_t head = 0; head < job->heads; head++) {
        const float *query = query_at(job, token, head);
        LEVEL(scale)
        (&scaling, query, query, b.queries + head * b.key_width, job->keys.tensor->shape[3]);
    }

    add_tiles(job, &b, token);
    for (int64_t head = 0; head < job->heads; head++)
        write_partial(job, &b, token * job->heads + head, head, b.sums + head * b.value_width, 1);
}
