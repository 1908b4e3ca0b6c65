/* Attention over one head of the KV cache, a tile of keys at a time, with a running softmax. There
 * are two kernels: one for many queries, as in prefill, and one for a single token. */
#include "level.h"

/* Queries in a block, a lane each. */
#define BLOCK_QUERIES ((int64_t)QUERY_VECTORS * LANES)
#define EACH_VECTOR(v) UNROLLED (v, QUERY_VECTORS)

/* A finite floor for running maxima, so that subtracting one never gives NaN. */
#define LOWEST_SCORE (-3e38F)

/* What both kernels use ---------------------------------------------------------------------- */

/* Positions in the cache. */
typedef struct {
    int64_t start, end;
} span;

#define NO_POSITIONS ((span){INT64_MAX, 0})

static span join_spans(span a, span b) {
    return (span){MIN(a.start, b.start), MAX(a.end, b.end)};
}

/* This job's part of what a token sees. */
static span visible_to(const attention_job *job, int64_t token) {
    int64_t position = job->first_position + token;
    span seen = {0, job->length};
    if (job->params.window)
        seen.start = MAX(position - job->params.window + 1, 0);
    if (job->params.causal)
        seen.end = MIN(position + 1, job->length);

    int64_t size = MAX(seen.end - seen.start, 0);
    return (span){seen.start + size * job->part / job->parts,
                  seen.start + size * (job->part + 1) / job->parts};
}

/* Reads rows of the cache as floats, each padded with zeros to `width`. */
static void load_rows(const attention_job *job, cache_side side, int64_t first, int64_t count,
                      int64_t width, float *rows) {
    const bp_tensor *cache = side.tensor;
    const int64_t size = cache->shape[3];
    int64_t slot = first / cache->shape[2], row = first % cache->shape[2];

    for (int64_t i = 0; i < count; i++) {
        /* A page number out of range reads as zeros. */
        int32_t page = job->pages[slot];
        int64_t filled = page >= 0 && page < cache->shape[0] ? size : 0;
        const char *from = side.head;
        if (filled)
            from += page * cache->stride[0] + row * cache->stride[2];

        if (cache->type == BP_TYPE_F16 && filled == width) {
            for (int64_t d = 0; d < width; d += LANES) {
                __builtin_prefetch(from + ATTENTION_KEYS * cache->stride[2] + 2 * d);
                store(rows + d, load_f16(from + 2 * d));
            }
        } else {
            LEVEL(decode)(cache->type, from, rows, filled);
            memset(rows + filled, 0, (size_t)(width - filled) * sizeof(float));
        }

        rows += width;
        row++;
        if (row == cache->shape[2]) {
            row = 0;
            slot++;
        }
    }
}

static float mask_at(const attention_job *job, int64_t token, int64_t head, int64_t position) {
    const char *row = job->mask + token * job->mask_stride[0] + head * job->mask_stride[1];
    return position < job->mask_length ? ((const float *)row)[position] : 0;
}

static const float *query_at(const attention_job *job, int64_t token, int64_t head) {
    const char *query = job->queries + token * job->query_stride[0] + head * job->query_stride[1];
    return (const float *)query;
}

/* Works on whole vectors, and so may pass `count`. */
INLINE void apply_soft_cap(const attention_job *job, float *scores, int64_t count) {
    const float cap = job->params.soft_cap;
    if (cap > 0)
        EACH_VECTOR_OF (count)
            store(scores + i, cap * tanh_of(load(scores + i) / cap));
}

/* The job's workspace, carved up. Each kernel lays out queries, sums and scores as it likes. */
typedef struct {
    int64_t key_width, value_width; /* rounded up to whole vectors */
    float *keys, *values;           /* one tile of the cache */
    float *queries;                 /* scaled */
    float *sums;                    /* of weighted values */
    float *scores;                  /* for one tile, and then their weights */
    float *largest, *total;         /* by query: the largest score so far, and the sum of weights */
} buffers;

static buffers start_buffers(const attention_job *job, int64_t queries) {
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
        b.largest[q] = LOWEST_SCORE;
        b.total[q] = 0;
    }
    return b;
}

INLINE void load_tile(const attention_job *job, const buffers *b, int64_t first, int64_t keys) {
    load_rows(job, job->keys, first, keys, b->key_width, b->keys);
    load_rows(job, job->values, first, keys, b->value_width, b->values);
}

/* Query `q` of the buffers becomes the job's partial result `row`. Its sums lie `step` apart. */
static void write_partial(const attention_job *job, const buffers *b, int64_t row, int64_t q,
                          const float *sums, int64_t step) {
    int64_t size = job->values.tensor->shape[3];
    float *partial = job->partials + row * (size + PARTIAL_EXTRAS);
    for (int64_t d = 0; d < size; d++)
        partial[d] = sums[d * step];

    partial[size + PARTIAL_LARGEST_SCORE] = b->largest[q];
    partial[size + PARTIAL_TOTAL_WEIGHT] = b->total[q];
}

/* Many queries. Each has a lane, so both products broadcast from the cache, and the softmax needs
 * no sum across lanes. ----------------------------------------------------------------------- */

/* out[r] = out[r] * carried + the sum over i of a[r][i] * b[i], for a constant count of rows.
 * Without `carried`, it starts from zero. */
INLINE void multiply_rows(int rows, const float *a, int64_t row_step, int64_t inner_step,
                          const float *b, int64_t inner, const vfloat *carried, float *out) {
    vfloat sums[6][QUERY_VECTORS];
    UNROLLED (r, rows) {
        EACH_VECTOR (v) {
            if (carried)
                sums[r][v] = load(out + r * BLOCK_QUERIES + v * LANES) * carried[v];
            else
                sums[r][v] = splat(0);
        }
    }

    for (int64_t i = 0; i < inner; i++) {
        UNROLLED (r, rows)
            EACH_VECTOR (v)
                sums[r][v] = fma_of(splat(a[r * row_step]), load(b + v * LANES), sums[r][v]);
        a += inner_step;
        b += BLOCK_QUERIES;
    }

    UNROLLED (r, rows)
        EACH_VECTOR (v)
            store(out + r * BLOCK_QUERIES + v * LANES, sums[r][v]);
}

/* The same for any count of rows. */
static void multiply(int64_t rows, const float *a, int64_t row_step, int64_t inner_step,
                     const float *b, int64_t inner, const vfloat *carried, float *out) {
    int64_t r = 0;
    for (; r + 6 <= rows; r += 6)
        multiply_rows(6, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * BLOCK_QUERIES);
    for (; r + 2 <= rows; r += 2)
        multiply_rows(2, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * BLOCK_QUERIES);
    if (r < rows)
        multiply_rows(1, a + r * row_step, row_step, inner_step, b, inner, carried,
                      out + r * BLOCK_QUERIES);
}

/* Turns a tile's scores into weights, for the vector of queries from `lane`, which see positions
 * from `start` to `end`. Returns the factor for what was summed before. */
static vfloat weigh_lanes(const buffers *b, int64_t lane, int64_t first, int64_t keys, vint start,
                          vint end) {
    float *scores = b->scores + lane;
    vfloat before = load(b->largest + lane);

    vfloat largest = before;
    for (int64_t k = 0; k < keys; k++) {
        vint position = splat_int((int32_t)(first + k));
        vint is_seen = (position >= start) & (position < end);
        vfloat score = choose(is_seen, load(scores + k * BLOCK_QUERIES), splat(-INFINITY));
        store(scores + k * BLOCK_QUERIES, score);
        largest = max_of(largest, score);
    }

    vfloat total = splat(0);
    for (int64_t k = 0; k < keys; k++) {
        vfloat weight = exp_of(load(scores + k * BLOCK_QUERIES) - largest);
        store(scores + k * BLOCK_QUERIES, weight);
        total += weight;
    }

    vfloat carried = exp_of(before - largest);
    store(b->largest + lane, largest);
    store(b->total + lane, fma_of(load(b->total + lane), carried, total));
    return carried;
}

/* Up to BLOCK_QUERIES of the job's rows. A row is one head of one token. */
typedef struct {
    buffers b;
    int64_t first_row, rows;
    vint starts[QUERY_VECTORS], ends[QUERY_VECTORS]; /* of what each sees */
    span seen;                                       /* by any of them */
} query_block;

static void start_block(const attention_job *job, const buffers *all, int64_t first_row,
                        int64_t index, query_block *block) {
    *block = (query_block){.b = *all,
                           .first_row = first_row,
                           .rows = MIN(job->tokens * job->heads - first_row, BLOCK_QUERIES),
                           .seen = NO_POSITIONS};

    buffers *b = &block->b;
    b->queries += index * BLOCK_QUERIES * b->key_width;
    b->sums += index * BLOCK_QUERIES * b->value_width;
    b->largest += index * BLOCK_QUERIES;
    b->total += index * BLOCK_QUERIES;

    for (int64_t q = 0; q < block->rows; q++) {
        int64_t token = (first_row + q) / job->heads;
        const float *query = query_at(job, token, (first_row + q) % job->heads);
        for (int64_t d = 0; d < job->keys.tensor->shape[3]; d++)
            b->queries[d * BLOCK_QUERIES + q] = query[d] * job->params.scale;

        span seen = visible_to(job, token);
        block->starts[q / LANES][q % LANES] = (int32_t)seen.start;
        block->ends[q / LANES][q % LANES] = (int32_t)seen.end;
        block->seen = join_spans(block->seen, seen);
    }
}

static void mask_block(const attention_job *job, const query_block *block, int64_t first,
                       int64_t keys) {
    for (int64_t q = 0; q < block->rows; q++) {
        int64_t token = (block->first_row + q) / job->heads;
        int64_t head = (block->first_row + q) % job->heads;
        for (int64_t k = 0; k < keys; k++)
            block->b.scores[k * BLOCK_QUERIES + q] += mask_at(job, token, head, first + k);
    }
}

static void add_tile_to_block(const attention_job *job, const query_block *block, int64_t first,
                              int64_t keys) {
    const buffers *b = &block->b;
    const int64_t key_size = job->keys.tensor->shape[3], value_size = job->values.tensor->shape[3];

    multiply(keys, b->keys, b->key_width, 1, b->queries, key_size, NULL, b->scores);
    apply_soft_cap(job, b->scores, keys * BLOCK_QUERIES);
    if (job->mask)
        mask_block(job, block, first, keys);

    vfloat carried[QUERY_VECTORS];
    for (int64_t v = 0; v < QUERY_VECTORS; v++)
        carried[v] = weigh_lanes(b, v * LANES, first, keys, block->starts[v], block->ends[v]);
    multiply(value_size, b->values, 1, b->value_width, b->scores, keys, carried, b->sums);
}

/* Several blocks share the work of turning each tile of the cache into floats. */
static void attend_many(const attention_job *job, int64_t first_row, int64_t rows) {
    query_block blocks[MOST_ATTENTION_QUERIES / BLOCK_QUERIES];
    const int64_t count = CEIL_DIV(rows, BLOCK_QUERIES);
    buffers b = start_buffers(job, count * BLOCK_QUERIES);
    span seen = NO_POSITIONS;
    for (int64_t i = 0; i < count; i++) {
        start_block(job, &b, first_row + i * BLOCK_QUERIES, i, &blocks[i]);
        seen = join_spans(seen, blocks[i].seen);
    }

    for (int64_t first = seen.start; first < seen.end; first += ATTENTION_KEYS) {
        int64_t keys = MIN(seen.end - first, ATTENTION_KEYS);
        load_tile(job, &b, first, keys);
        for (const query_block *block = blocks; block < blocks + count; block++)
            if (first < block->seen.end)
                add_tile_to_block(job, block, first, MIN(block->seen.end - first, keys));
    }

    for (const query_block *block = blocks; block < blocks + count; block++)
        for (int64_t q = 0; q < block->rows; q++)
            write_partial(job, &block->b, block->first_row + q, q, block->b.sums + q,
                          BLOCK_QUERIES);
}

/* One token. Lanes run along the head instead. ----------------------------------------------- */

/* Takes four keys at a time. Rows past `keys` hold stale numbers, and so give stale scores. */
static void score_head(const buffers *b, int64_t head, int64_t keys, float *scores) {
    const float *query = b->queries + head * b->key_width;
    for (int64_t k = 0; k < keys; k += 4) {
        vfloat sums[4] = {{0}};
        for (int64_t d = 0; d < b->key_width; d += LANES) {
            UNROLLED (i, 4) {
                vfloat key = load(b->keys + (k + i) * b->key_width + d);
                sums[i] = fma_of(load(query + d), key, sums[i]);
            }
        }

        UNROLLED (i, 4)
            scores[k + i] = sum_lanes(sums[i]);
    }
}

/* Turns a tile's scores into weights. Returns the factor for what was summed before. */
INLINE float weigh_head(const buffers *b, int64_t head, int64_t keys, float *scores) {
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

/* Adds the tile's weighted values to a constant count of vectors of `out`, from `column`. */
INLINE void add_values(int vectors, const buffers *b, const float *weights, int64_t keys,
                       float carried, int64_t column, float *out) {
    vfloat sums[4];
    UNROLLED (i, vectors)
        sums[i] = load(out + column + i * LANES) * carried;

    for (int64_t k = 0; k < keys; k++) {
        UNROLLED (i, vectors) {
            vfloat value = load(b->values + k * b->value_width + column + i * LANES);
            sums[i] = fma_of(splat(weights[k]), value, sums[i]);
        }
    }

    UNROLLED (i, vectors)
        store(out + column + i * LANES, sums[i]);
}

static void add_tile_to_head(const attention_job *job, const buffers *b, int64_t token,
                             int64_t head, int64_t first, int64_t keys) {
    float *scores = b->scores;
    score_head(b, head, keys, scores);
    apply_soft_cap(job, scores, keys);
    if (job->mask)
        for (int64_t k = 0; k < keys; k++)
            scores[k] += mask_at(job, token, head, first + k);

    float carried = weigh_head(b, head, keys, scores);

    const int64_t four_vectors = (int64_t)4 * LANES;
    float *sums = b->sums + head * b->value_width;
    int64_t column = 0;
    for (; column + four_vectors <= b->value_width; column += four_vectors)
        add_values(4, b, scores, keys, carried, column, sums);
    for (; column < b->value_width; column += LANES)
        add_values(1, b, scores, keys, carried, column, sums);
}

static void attend_one(const attention_job *job, int64_t token) {
    buffers b = start_buffers(job, job->heads);
    for (int64_t head = 0; head < job->heads; head++)
        for (int64_t d = 0; d < job->keys.tensor->shape[3]; d++)
            b.queries[head * b.key_width + d] = query_at(job, token, head)[d] * job->params.scale;

    span seen = visible_to(job, token);
    for (int64_t first = seen.start; first < seen.end; first += ATTENTION_KEYS) {
        int64_t keys = MIN(seen.end - first, ATTENTION_KEYS);
        load_tile(job, &b, first, keys);
        for (int64_t head = 0; head < job->heads; head++)
            add_tile_to_head(job, &b, token, head, first, keys);
    }

    for (int64_t head = 0; head < job->heads; head++)
        write_partial(job, &b, token * job->heads + head, head, b.sums + head * b.value_width, 1);
}

void LEVEL(attend)(const attention_job *job) {
    /* A block pays once a third of its lanes have a query. */
    int64_t rows = job->tokens * job->heads;
    if (3 * rows < BLOCK_QUERIES) {
        for (int64_t token = 0; token < job->tokens; token++)
            attend_one(job, token);
        return;
    }

    for (int64_t row = 0; row < rows; row += MOST_ATTENTION_QUERIES)
        attend_many(job, row, MIN(rows - row, MOST_ATTENTION_QUERIES));
}
