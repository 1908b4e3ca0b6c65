/* Attention for many queries. Each has a lane, so both products broadcast from the cache, and the
 * softmax needs no sum across lanes. */
#include "tiles.h"

/* Queries in a block, a lane each. */
#define BLOCK_QUERIES ((int64_t)QUERY_VECTORS * LANES)
#define EACH_VECTOR(v) UNROLLED (v, QUERY_VECTORS)

#define NO_POSITIONS ((span){INT64_MAX, 0})

static span join_spans(span a, span b) {
    return (span){MIN(a.start, b.start), MAX(a.end, b.end)};
}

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

        span seen = LEVEL(visible_to)(job, token);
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

    multiply(keys, b->keys, b->key_pitch, 1, b->queries, key_size, NULL, b->scores);
    apply_soft_cap(job, b->scores, keys * BLOCK_QUERIES);
    if (job->mask)
        mask_block(job, block, first, keys);

    vfloat carried[QUERY_VECTORS];
    for (int64_t v = 0; v < QUERY_VECTORS; v++)
        carried[v] = weigh_lanes(b, v * LANES, first, keys, block->starts[v], block->ends[v]);
    multiply(value_size, b->values, 1, b->value_pitch, b->scores, keys, carried, b->sums);
}

/* Several blocks share the work of turning each tile of the cache into floats. */
static void attend_many(const attention_job *job, int64_t first_row, int64_t rows) {
    query_block blocks[MOST_ATTENTION_QUERIES / BLOCK_QUERIES];
    const int64_t count = CEIL_DIV(rows, BLOCK_QUERIES);
    buffers b = LEVEL(start_buffers)(job, count * BLOCK_QUERIES);
    span seen = NO_POSITIONS;
    for (int64_t i = 0; i < count; i++) {
        start_block(job, &b, first_row + i * BLOCK_QUERIES, i, &blocks[i]);
        seen = join_spans(seen, blocks[i].seen);
    }

    tile_cursor at;
    LEVEL(start_tiles)(job, &b, seen, &at);
    while (LEVEL(next_tile)(job, &b, &at)) {
        LEVEL(decode_tile)(job, &b, &at, at.count);
        for (const query_block *block = blocks; block < blocks + count; block++)
            if (at.first < block->seen.end)
                add_tile_to_block(job, block, at.first, MIN(block->seen.end - at.first, at.count));
    }

    for (const query_block *block = blocks; block < blocks + count; block++)
        for (int64_t q = 0; q < block->rows; q++)
            write_partial(job, &block->b, block->first_row + q, q, block->b.sums + q,
                          BLOCK_QUERIES);
}

void LEVEL(attend)(const attention_job *job) {
    /* A block pays once over half of its lanes have a query. */
    int64_t rows = job->tokens * job->heads;
    if (2 * rows <= BLOCK_QUERIES) {
        for (int64_t token = 0; token < job->tokens; token++)
            LEVEL(attend_token)(job, token);
        return;
    }

    for (int64_t row = 0; row < rows; row += MOST_ATTENTION_QUERIES)
        attend_many(job, row, MIN(rows - row, MOST_ATTENTION_QUERIES));
}
