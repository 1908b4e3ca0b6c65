/* matmul, matmul_indexed and attention. */
#include "dense.h"

/* With a single sum, each addition would wait for the last. */
static double dot(const double *x, const double *y, int64_t count) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        sums[0] += x[i] * y[i];
        sums[1] += x[i + 1] * y[i + 1];
        sums[2] += x[i + 2] * y[i + 2];
        sums[3] += x[i + 3] * y[i + 3];
    }
    for (; i < count; i++)
        sums[0] += x[i] * y[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* y = x times the matrix [a, b] of `weight`, transposed. */
static void multiply_row(const double *x, dense weight, int64_t a, int64_t b, double *y) {
    EACH (n, weight.shape[2])
        y[n] = dot(x, row(weight, a, b, n), weight.shape[3]);
}

static void matmul(const operands *node) {
    dense x = node->in[0], weight = node->in[1];
    const int64_t outer_sharers = x.shape[0] / weight.shape[0];
    const int64_t inner_sharers = x.shape[1] / weight.shape[1];

    EACH_ROW (node->y)
        multiply_row(row(x, a, b, c), weight, a / outer_sharers, b / inner_sharers,
                     row(node->y, a, b, c));
}

static void matmul_indexed(const operands *node) {
    dense x = node->in[0], experts = node->in[1], ids = node->in[2];
    EACH_ROW (node->y) {
        double expert = row(ids, 0, 0, b)[c];
        if (in_range(expert, experts.shape[1]))
            multiply_row(row(x, 0, b, c), experts, 0, (int64_t)expert, row(node->y, a, b, c));
    }
}

enum { QUERIES, KEYS, VALUES, SEQUENCES, MASK, SINKS };

/* A row of the table of sequences. */
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE };

/* One head of one token. */
typedef struct {
    int64_t token, head;
    const double *sequence;
} query;

static const double *find_sequence(dense table, int64_t token) {
    EACH (s, table.shape[2]) {
        const double *sequence = row(table, 0, 0, s);
        if (in_range((double)token - sequence[FIRST_QUERY], (int64_t)sequence[QUERY_COUNT]))
            return sequence;
    }
    return NULL;
}

/* The key or the value at a position; null if its page is out of range, which reads as zeros. */
static const double *cache_row(const operands *node, int side, query q, int64_t position) {
    dense cache = node->in[side];
    double page = q.sequence[FIRST_PAGE + position / cache.shape[2]];
    if (!in_range(page, cache.shape[0]))
        return NULL;

    int64_t group = node->in[QUERIES].shape[2] / cache.shape[1];
    return row(cache, (int64_t)page, q.head / group, position % cache.shape[2]);
}

static double score_of(const operands *node, query q, int64_t position) {
    const bp_attention_params *params = &node->params->attention;
    dense queries = node->in[QUERIES], mask = node->in[MASK];
    const double *key = cache_row(node, KEYS, q, position);

    double score = 0;
    if (key)
        score = params->scale * dot(row(queries, 0, q.token, q.head), key, queries.shape[3]);
    if (params->soft_cap > 0)
        score = params->soft_cap * tanh(score / params->soft_cap);
    if (mask.values && position < mask.shape[3])
        score += row(mask, 0, q.head, q.token)[position];
    return score;
}

static bool sees(const bp_attention_params *params, int64_t own_position, int64_t position) {
    if (params->causal && position > own_position)
        return false;
    return !params->window || position > own_position - params->window;
}

static int64_t length_within(query q, int64_t capacity) {
    return MIN(MAX((int64_t)q.sequence[CACHE_LENGTH], 0), capacity);
}

static int64_t position_of(query q, int64_t length) {
    return length - (int64_t)q.sequence[QUERY_COUNT] + q.token - (int64_t)q.sequence[FIRST_QUERY];
}

static void attend_head(const operands *node, query q, double *y) {
    const int64_t size = node->y.shape[3];
    int64_t capacity = (node->in[SEQUENCES].shape[3] - FIRST_PAGE) * node->in[KEYS].shape[2];
    int64_t length = length_within(q, capacity), own_position = position_of(q, length);

    /* A running softmax: weights are relative to the largest score so far. */
    double largest = value_or(node->in[SINKS], q.head, LOWEST_SCORE);
    double total = node->in[SINKS].values ? 1 : 0;
    EACH (position, length) {
        if (!sees(&node->params->attention, own_position, position))
            continue;

        double score = score_of(node, q, position);
        double carried = 1, weight = 1;
        if (score > largest)
            carried = exp(largest - score);
        else
            weight = exp(score - largest);
        largest = fmax(largest, score);
        total = total * carried + weight;

        const double *value = cache_row(node, VALUES, q, position);
        EACH (d, size)
            y[d] = y[d] * carried + (value ? weight * value[d] : 0);
    }

    if (total != 0)
        EACH (d, size)
            y[d] /= total;
}

static void attention(const operands *node) {
    EACH_ROW (node->y) {
        query q = {.token = b, .head = c, .sequence = find_sequence(node->in[SEQUENCES], b)};
        if (q.sequence)
            attend_head(node, q, row(node->y, a, b, c));
    }
}

static double score_block(const operands *node, query q, int64_t block) {
    dense queries = node->in[QUERIES];
    const double *key = cache_row(node, KEYS, q, (block + 1) * node->params->selection.block - 1);
    if (!key)
        return 0;

    double score = 0;
    EACH (head, queries.shape[2]) {
        double product = dot(row(queries, 0, q.token, head), key, queries.shape[3]);
        score += product < 0 ? 0 : product;
    }
    return score;
}

/* Leaves 1 for each of the best whole blocks, and 0 for the others. A NaN is below every score. */
static void mark_best_blocks(const operands *node, query q, int64_t blocks, double *marks) {
    const double taken = -2;
    EACH (block, blocks)
        marks[block] = fmax(score_block(node, q, block), -1);

    EACH (rank, MIN(blocks, node->params->selection.count)) {
        int64_t best = 0;
        EACH (block, blocks)
            if (marks[block] > marks[best])
                best = block;
        marks[best] = taken;
    }

    EACH (block, blocks)
        marks[block] = marks[block] == taken;
}

static void select_blocks(const operands *node) {
    const int64_t size = node->params->selection.block, capacity = node->y.shape[3];
    EACH (token, node->y.shape[2]) {
        query q = {.token = token, .sequence = find_sequence(node->in[2], token)};
        int64_t visible = 0;
        if (q.sequence)
            visible = MAX(position_of(q, length_within(q, capacity)) + 1, 0);

        /* Going backward, each mark is read before the mask overwrites it. */
        double *y = row(node->y, 0, 0, token);
        mark_best_blocks(node, q, visible / size, y);
        for (int64_t position = capacity - 1; position >= 0; position--) {
            bool is_in_tail = position / size == visible / size;
            bool is_seen = position < visible && (is_in_tail || y[position / size] == 1);
            y[position] = is_seen ? 0 : -INFINITY;
        }
    }
}

const reference_op reference_products[] = {
    {BP_OP_MATMUL, .compute = matmul},
    {BP_OP_MATMUL_INDEXED, .compute = matmul_indexed},
    {BP_OP_ATTENTION, .compute = attention},
    {BP_OP_SELECT_BLOCKS, .compute = select_blocks},
    {0},
};
