/* Attention over one cache head, a tile of keys at a time, with a running softmax. */
#include "simd.h"

#define QUERIES ((int64_t)QUERY_VECTORS * LANES)
#define EACH_VECTOR(v) UNROLLED (v, QUERY_VECTORS)
/* A finite floor for running maxima, so that subtracting one never gives NaN. */
#define LOWEST (-3e38F)

typedef struct {
    int64_t start, end;
} span;

static span visible_to(const attention_job *job, int64_t token) {
    int64_t position = job->first_position + token;
    span seen = {job->params.window ? MAX(position - job->params.window + 1, 0) : 0,
                 job->params.causal ? MIN(position + 1, job->length) : job->length};
    int64_t size = MAX(seen.end - seen.start, 0);
    return (span){seen.start + size * job->part / job->parts,
                  seen.start + size * (job->part + 1) / job->parts};
}

/* Rows of the cache as floats, each padded with zeros to `width`. */
static void load_rows(const attention_job *job, cache_side side, int64_t first, int64_t count,
                      int64_t width, float *rows) {
    const bp_tensor *cache = side.tensor;
    int64_t size = cache->shape[3], slot = first / cache->shape[2], row = first % cache->shape[2];
    for (int64_t i = 0; i < count; i++, rows += width) {
        int32_t page = job->pages[slot];
        int64_t filled = page >= 0 && page < cache->shape[0] ? size : 0;
        const char *from =
            side.head + (filled ? page * cache->stride[0] + row * cache->stride[2] : 0);
        if (cache->type == BP_TYPE_F16 && filled == width) {
            for (int64_t d = 0; d < width; d += LANES) {
                __builtin_prefetch(from + ATTENTION_KEYS * cache->stride[2] + 2 * d);
                store(rows + d, load_f16(from + 2 * d));
            }
        } else {
            LEVEL(decode)(cache->type, from, rows, filled);
            memset(rows + filled, 0, (size_t)(width - filled) * sizeof(float));
        }
        if (++row == cache->shape[2]) {
            row = 0;
            slot++;
        }
    }
}

static float mask_at(const attention_job *job, int64_t token, int64_t head, int64_t position) {
    const float *row =
        (const float *)(job->mask + token * job->mask_stride[0] + head * job->mask_stride[1]);
    return position < job->mask_length ? row[position] : 0;
}

static const float *query_at(const attention_job *job, int64_t token, int64_t head) {
    return (const float *)(job->queries + token * job->query_stride[0] +
                           head * job->query_stride[1]);
}

INLINE vfloat capped(const attention_job *job, vfloat scores) {
    float cap = job->params.soft_cap;
    return cap > 0 ? cap * tanh_of(scores / cap) : scores;
}

/* The workspace, carved up. Queries, sums and scores are laid out as each kernel likes. */
typedef struct {
    int64_t key_width, value_width;
    float *keys, *values, *queries, *sums, *scores, *largest, *total;
} buffers;

static buffers carve(const attention_job *job, int64_t queries) {
    buffers b = {.key_width = ROUND_UP(job->keys.tensor->shape[3], LANES),
                 .value_width = ROUND_UP(job->values.tensor->shape[3], LANES),
                 .keys = job->workspace};
    b.values = b.keys + ATTENTION_KEYS * b.key_width;
    b.queries = b.values + ATTENTION_KEYS * b.value_width;
    b.sums = b.queries + queries * b.key_width;
    b.scores = b.sums + queries * b.value_width;
    b.largest = b.scores + queries * ATTENTION_KEYS;
    b.total = b.largest + queries;
    memset(b.queries, 0, (size_t)(b.scores - b.queries) * sizeof(float));
    for (int64_t q = 0; q < queries; q++) {
        b.largest[q] = LOWEST;
        b.total[q] = 0;
    }
    return b;
}

static void write_partial(const attention_job *job, const buffers *b, int64_t row, int64_t q,
                          const float *sums, int64_t step) {
    int64_t size = job->values.tensor->shape[3];
    float *partial = job->partials + row * (size + 2);
    for (int64_t d = 0; d < size; d++)
        partial[d] = sums[d * step];
    partial[size] = b->largest[q];
    partial[size + 1] = b->total[q];
}

/* Many queries: each has a lane, so both products broadcast from the cache, and the softmax needs
 * no sum across lanes. */

/* out[r] = out[r] * carried + the sum over i of a[r][i] * b[i], for a constant count of rows. */
INLINE void multiply_rows(int rows, const float *a, int64_t row_step, int64_t inner_step,
                          const float *b, int64_t inner, const vfloat *carried, float *out) {
    vfloat sums[6][QUERY_VECTORS];
    UNROLLED (r, rows)
        EACH_VECTOR (v)
            sums[r][v] = carried ? load(out + r * QUERIES + v * LANES) * carried[v] : splat(0);
    for (int64_t i = 0; i < inner; i++, a += inner_step, b += QUERIES) {
        UNROLLED (r, rows)
            EACH_VECTOR (v)
                sums[r][v] = fma_of(splat(a[r * row_step]), load(b + v * LANES), sums[r][v]);
    }
    UNROLLED (r, rows)
        EACH_VECTOR (v)
            store(out + r * QUERIES + v * LANES, sums[r][v]);
}

static void multiply(int64_t rows, const float *a, int64_t row_step, int64_t inner_step,
                     const float *b, int64_t inner, const vfloat *carried, float *out) {
    int64_t r = 0;
    for (; r + 6 <= rows; r += 6)
        multiply_rows(6, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * QUERIES);
    for (; r + 2 <= rows; r += 2)
        multiply_rows(2, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * QUERIES);
    if (r < rows)
        multiply_rows(1, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * QUERIES);
}

/* Turns a tile's scores into weights, and returns the factor for what was summed before. */
static vfloat weigh_lanes(const buffers *b, int64_t lane, int64_t first, int64_t keys, vint start,
                          vint end) {
    vfloat before = load(b->largest + lane), largest = before, total = splat(0);
    float *scores = b->scores + lane;
    for (int64_t k = 0; k < keys; k++) {
        vint position = splat_int((int32_t)(first + k));
        vfloat score = choose((position >= start) & (position < end), load(scores + k * QUERIES),
                              splat(-INFINITY));
        store(scores + k * QUERIES, score);
        largest = max_of(largest, score);
    }
    for (int64_t k = 0; k < keys; k++) {
        vfloat weight = exp_of(load(scores + k * QUERIES) - largest);
        store(scores + k * QUERIES, weight);
        total += weight;
    }
    vfloat carried = exp_of(before - largest);
    store(b->largest + lane, largest);
    store(b->total + lane, fma_of(load(b->total + lane), carried, total));
    return carried;
}

/* QUERIES rows, a lane each. */
typedef struct {
    buffers b;
    int64_t first_row, rows;
    vint starts[QUERY_VECTORS], ends[QUERY_VECTORS];
    span seen; /* by any of them */
} query_block;

static void start_block(const attention_job *job, const buffers *all, int64_t first_row,
                        int64_t index, query_block *block) {
    *block = (query_block){.b = *all,
                           .first_row = first_row,
                           .rows = MIN(job->tokens * job->heads - first_row, QUERIES),
                           .seen = {INT64_MAX, 0}};
    buffers *b = &block->b;
    b->queries += index * QUERIES * b->key_width;
    b->sums += index * QUERIES * b->value_width;
    b->largest += index * QUERIES;
    b->total += index * QUERIES;
    for (int64_t q = 0; q < block->rows; q++) {
        int64_t token = (first_row + q) / job->heads;
        const float *query = query_at(job, token, (first_row + q) % job->heads);
        for (int64_t d = 0; d < job->keys.tensor->shape[3]; d++)
            b->queries[d * QUERIES + q] = query[d] * job->params.scale;
        span seen = visible_to(job, token);
        block->starts[q / LANES][q % LANES] = (int32_t)seen.start;
        block->ends[q / LANES][q % LANES] = (int32_t)seen.end;
        block->seen = (span){MIN(block->seen.start, seen.start), MAX(block->seen.end, seen.end)};
    }
}

static void add_keys(const attention_job *job, const query_block *block, int64_t first,
                     int64_t keys) {
    const buffers *b = &block->b;
    multiply(keys, b->keys, b->key_width, 1, b->queries, job->keys.tensor->shape[3], NULL,
             b->scores);
    for (int64_t i = 0; job->params.soft_cap > 0 && i < keys * QUERIES; i += LANES)
        store(b->scores + i, capped(job, load(b->scores + i)));
    for (int64_t q = 0, row = block->first_row; job->mask && q < block->rows; q++, row++)
        for (int64_t k = 0; k < keys; k++)
            b->scores[k * QUERIES + q] +=
                mask_at(job, row / job->heads, row % job->heads, first + k);
    vfloat carried[QUERY_VECTORS];
    for (int64_t v = 0; v < QUERY_VECTORS; v++)
        carried[v] = weigh_lanes(b, v * LANES, first, keys, block->starts[v], block->ends[v]);
    multiply(job->values.tensor->shape[3], b->values, 1, b->value_width, b->scores, keys, carried,
             b->sums);
}

/* Several blocks share the work of turning each tile of the cache into floats. */
static void attend_many(const attention_job *job, int64_t first_row, int64_t rows) {
    query_block blocks[MOST_ATTENTION_QUERIES / QUERIES];
    const int64_t count = CEIL_DIV(rows, QUERIES);
    buffers b = carve(job, count * QUERIES);
    span all = {INT64_MAX, 0};
    for (int64_t i = 0; i < count; i++) {
        start_block(job, &b, first_row + i * QUERIES, i, &blocks[i]);
        all = (span){MIN(all.start, blocks[i].seen.start), MAX(all.end, blocks[i].seen.end)};
    }
    for (int64_t first = all.start; first < all.end; first += ATTENTION_KEYS) {
        int64_t keys = MIN(all.end - first, ATTENTION_KEYS);
        load_rows(job, job->keys, first, keys, b.key_width, b.keys);
        load_rows(job, job->values, first, keys, b.value_width, b.values);
        for (const query_block *block = blocks; block < blocks + count; block++)
            if (first < block->seen.end)
                add_keys(job, block, first, MIN(block->seen.end - first, keys));
    }
    for (const query_block *block = blocks; block < blocks + count; block++)
        for (int64_t q = 0; q < block->rows; q++)
            write_partial(job, &block->b, block->first_row + q, q, block->b.sums + q, QUERIES);
}

/* One token: lanes run along the head instead. */

static void score_head(const buffers *b, int64_t head, int64_t keys, float *scores) {
    const float *query = b->queries + head * b->key_width;
    /* Rows past `keys` hold stale numbers, whose scores the caller overwrites. */
    for (int64_t k = 0; k < keys; k += 4) {
        vfloat sums[4] = {{0}};
        for (int64_t d = 0; d < b->key_width; d += LANES)
            UNROLLED (i, 4)
                sums[i] =
                    fma_of(load(query + d), load(b->keys + (k + i) * b->key_width + d), sums[i]);
        UNROLLED (i, 4)
            scores[k + i] = sum_lanes(sums[i]);
    }
}

INLINE void add_values(int vectors, const buffers *b, const float *weights, int64_t keys,
                       float carried, int64_t column, float *out) {
    vfloat sums[4];
    UNROLLED (i, vectors)
        sums[i] = load(out + column + i * LANES) * carried;
    for (int64_t k = 0; k < keys; k++)
        UNROLLED (i, vectors)
            sums[i] = fma_of(splat(weights[k]),
                             load(b->values + k * b->value_width + column + i * LANES), sums[i]);
    UNROLLED (i, vectors)
        store(out + column + i * LANES, sums[i]);
}

static void attend_head(const attention_job *job, const buffers *b, int64_t token, int64_t head,
                        int64_t first, int64_t keys) {
    float *scores = b->scores;
    score_head(b, head, keys, scores);
    for (int64_t k = 0; job->params.soft_cap > 0 && k < keys; k += LANES)
        store(scores + k, capped(job, load(scores + k)));
    for (int64_t k = 0; job->mask && k < keys; k++)
        scores[k] += mask_at(job, token, head, first + k);
    for (int64_t k = keys; k < ROUND_UP(keys, LANES); k++)
        scores[k] = -INFINITY;
    vfloat maxima = splat(b->largest[head]), total = splat(0);
    for (int64_t k = 0; k < keys; k += LANES)
        maxima = max_of(maxima, load(scores + k));
    float largest = max_lanes(maxima), carried = exp_of(splat(b->largest[head] - largest))[0];
    for (int64_t k = 0; k < keys; k += LANES) {
        vfloat weights = exp_of(load(scores + k) - largest);
        store(scores + k, weights);
        total += weights;
    }
    b->largest[head] = largest;
    b->total[head] = b->total[head] * carried + sum_lanes(total);
    int64_t column = 0, wide = (int64_t)4 * LANES;
    for (; column + wide <= b->value_width; column += wide)
        add_values(4, b, scores, keys, carried, column, b->sums + head * b->value_width);
    for (; column < b->value_width; column += LANES)
        add_values(1, b, scores, keys, carried, column, b->sums + head * b->value_width);
}

static void attend_one(const attention_job *job, int64_t token) {
    buffers b = carve(job, job->heads);
    for (int64_t head = 0; head < job->heads; head++)
        for (int64_t d = 0; d < job->keys.tensor->shape[3]; d++)
            b.queries[head * b.key_width + d] = query_at(job, token, head)[d] * job->params.scale;
    span seen = visible_to(job, token);
    for (int64_t first = seen.start; first < seen.end; first += ATTENTION_KEYS) {
        int64_t keys = MIN(seen.end - first, ATTENTION_KEYS);
        load_rows(job, job->keys, first, keys, b.key_width, b.keys);
        load_rows(job, job->values, first, keys, b.value_width, b.values);
        for (int64_t head = 0; head < job->heads; head++)
            attend_head(job, &b, token, head, first, keys);
    }
    for (int64_t head = 0; head < job->heads; head++)
        write_partial(job, &b, token * job->heads + head, head, b.sums + head * b.value_width, 1);
}

void LEVEL(attend)(const attention_job *job) {
    int64_t rows = job->tokens * job->heads;
    if (3 * rows < QUERIES) {
        for (int64_t token = 0; token < job->tokens; token++)
            attend_one(job, token);
        return;
    }
    for (int64_t row = 0; row < rows; row += MOST_ATTENTION_QUERIES)
        attend_many(job, row, MIN(rows - row, MOST_ATTENTION_QUERIES));
}
