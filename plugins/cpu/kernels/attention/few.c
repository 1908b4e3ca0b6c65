/* Attention for one token. Lanes run along the head, and a few heads share each row that is loaded.
 * Memory sets the pace, so a cache of f16 is read where it lies. */
#include "tiles.h"

/* Four sums for each of so many heads fit in the registers. */
#define HEADS_TOGETHER QUERY_VECTORS

typedef float quad __attribute__((vector_size(16)));

/* One tile, for some of the heads. */
typedef struct {
    const buffers *b;
    const tile_rows *rows;
    const tile_rows *next; /* to prefetch, if the rows are f16 */
    int64_t keys;
    int64_t head;         /* the first */
    const float *carried; /* for each: the factor for what was summed before */
} tile_work;

INLINE vfloat load_row(bool is_f16, const char *row, int64_t column) {
    return is_f16 ? load_f16(row + 2 * column) : load(row + 4 * column);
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

/* Scores four keys from `k`, for a constant count of heads. */
INLINE void score_keys(bool is_f16, int heads, const tile_work *work, int64_t k) {
    const int64_t width = work->b->key_width;
    const float *queries = work->b->queries + work->head * width;
    vfloat sums[HEADS_TOGETHER][4] = {{{0}}};

    for (int64_t d = 0; d < width; d += LANES) {
        vfloat keys[4];
        UNROLLED (i, 4)
            keys[i] = load_row(is_f16, work->rows->keys[k + i], d);
        UNROLLED (h, heads)
            UNROLLED (i, 4)
                sums[h][i] = fma_of(load(queries + h * width + d), keys[i], sums[h][i]);
    }

    UNROLLED (h, heads) {
        quad scores = sum_four(sums[h]);
        memcpy(work->b->scores + (work->head + h) * ATTENTION_KEYS + k, &scores, sizeof scores);
    }
}

INLINE void score_heads(bool is_f16, int heads, const tile_work *work) {
    const bool prefetches = is_f16 && work->head == 0;
    for (int64_t k = 0; k < work->keys; k += 4) {
        for (int64_t byte = 0; prefetches && byte < 2 * work->b->key_width; byte += CACHE_LINE)
            UNROLLED (i, 4)
                __builtin_prefetch(work->next->keys[k + i] + byte);
        score_keys(is_f16, heads, work, k);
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
INLINE void add_columns(bool is_f16, int heads, int vectors, const tile_work *work,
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
            if (is_f16 && 2 * i * LANES % CACHE_LINE == 0)
                __builtin_prefetch(work->next->values[k] + 2 * (column + i * LANES));

            vfloat value = load_row(is_f16, work->rows->values[k], column + i * LANES);
            UNROLLED (h, heads)
                sums[h][i] = fma_of(splat(weights[h * ATTENTION_KEYS + k]), value, sums[h][i]);
        }
    }

    UNROLLED (h, heads)
        UNROLLED (i, vectors)
            store(out + h * width + i * LANES, sums[h][i]);
}

INLINE void add_values(bool is_f16, int heads, const tile_work *work) {
    const int64_t four_vectors = (int64_t)4 * LANES;
    int64_t column = 0;
    for (; column + four_vectors <= work->b->value_width; column += four_vectors)
        add_columns(is_f16, heads, 4, work, column);
    for (; column < work->b->value_width; column += LANES)
        add_columns(is_f16, heads, 1, work, column);
}

/* The token and the positions that a tile is for. */
typedef struct {
    const attention_job *job;
    int64_t token, first;
} tile_place;

INLINE void add_tile_to_heads(bool is_f16, int heads, const tile_place *place, tile_work work) {
    const attention_job *job = place->job;
    score_heads(is_f16, heads, &work);

    float carried[HEADS_TOGETHER];
    for (int64_t h = 0; h < heads; h++) {
        float *scores = work.b->scores + (work.head + h) * ATTENTION_KEYS;
        apply_soft_cap(job, scores, work.keys);
        for (int64_t k = 0; job->mask && k < work.keys; k++)
            scores[k] += mask_at(job, place->token, work.head + h, place->first + k);
        carried[h] = weigh_head(work.b, work.head + h, work.keys);
    }

    work.carried = carried;
    add_values(is_f16, heads, &work);
}

INLINE void add_tile(bool is_f16, const tile_place *place, tile_work work) {
    const int64_t heads = place->job->heads;
    for (; work.head + HEADS_TOGETHER <= heads; work.head += HEADS_TOGETHER)
        add_tile_to_heads(is_f16, HEADS_TOGETHER, place, work);

#if HEADS_TOGETHER == 4
    if (heads - work.head == 3)
        add_tile_to_heads(is_f16, 3, place, work);
    if (heads - work.head == 2)
        add_tile_to_heads(is_f16, 2, place, work);
#endif
    if (heads - work.head == 1)
        add_tile_to_heads(is_f16, 1, place, work);
}

static bool is_whole_f16(const bp_tensor *cache) {
    return cache->type == BP_TYPE_F16 && cache->shape[3] % LANES == 0;
}

static void add_tiles(const attention_job *job, const buffers *b, int64_t token) {
    const bool reads_in_place = is_whole_f16(job->keys.tensor) && is_whole_f16(job->values.tensor);
    tile_rows decoded;
    for (int64_t i = 0; !reads_in_place && i < ATTENTION_KEYS; i++) {
        decoded.keys[i] = (const char *)(b->keys + i * b->key_pitch);
        decoded.values[i] = (const char *)(b->values + i * b->value_pitch);
    }

    tile_cursor at;
    LEVEL(start_tiles)(job, b, LEVEL(visible_to)(job, token), &at);
    while (LEVEL(next_tile)(job, b, &at)) {
        const tile_place place = {job, token, at.first};
        tile_work work = {.b = b, .rows = at.rows, .next = at.next, .keys = at.count};
        if (reads_in_place) {
            add_tile(true, &place, work);
            continue;
        }

        LEVEL(decode_tile)(job, b, &at, ROUND_UP(at.count, 4));
        work.rows = &decoded;
        add_tile(false, &place, work);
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
