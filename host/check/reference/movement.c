/* copy, get_rows, set_rows, concat and pad. Gathering and scattering convert the types. */
#include "dense.h"

/* Copies all of `x` into `y`, starting at `origin`. */
static void paste(dense x, const int64_t origin[BP_RANK], dense y) {
    EACH_ROW (x) {
        double *target = row(y, a + origin[0], b + origin[1], c + origin[2]) + origin[3];
        memcpy(target, row(x, a, b, c), (size_t)x.shape[3] * sizeof *target);
    }
}

static void copy(const operands *node) {
    const int64_t origin[BP_RANK] = {0};
    paste(node->in[0], origin, node->y);
}

static void concat(const operands *node) {
    int64_t origin[BP_RANK] = {0};
    paste(node->in[0], origin, node->y);

    origin[node->params->axis] = node->in[0].shape[node->params->axis];
    paste(node->in[1], origin, node->y);
}

static void pad(const operands *node) {
    int64_t origin[BP_RANK];
    EACH (axis, BP_RANK)
        origin[axis] = node->params->pad.before[axis];
    paste(node->in[0], origin, node->y);
}

static void get_rows(const operands *node) {
    dense table = node->in[0], ids = node->in[1], y = node->y;
    EACH_ROW (y) {
        double id = row(ids, 0, a, b)[c];
        if (in_range(id, table.shape[2]))
            memcpy(row(y, a, b, c), row(table, a, b, (int64_t)id),
                   (size_t)y.shape[3] * sizeof(double));
    }
}

static void set_rows(const operands *node) {
    dense rows = node->in[0], ids = node->in[1];
    EACH_ROW (rows) {
        double id = row(ids, 0, a, b)[c];
        if (in_range(id, node->y.shape[2]))
            store_row(node, a, b, (int64_t)id, row(rows, a, b, c));
    }
}

static uint64_t hash_ngram(const double *tokens, const double *multipliers, int64_t length,
                           int32_t end_token) {
    uint64_t hash = 0;
    bool has_ended = false;
    EACH (back, length) {
        has_ended = has_ended || (back > 0 && (tokens[back] < 0 || tokens[back] == end_token));
        double token = has_ended || tokens[back] < 0 ? end_token : tokens[back];

        uint64_t low = (uint32_t)(int32_t)multipliers[2 * back];
        uint64_t high = (uint32_t)(int32_t)multipliers[2 * back + 1];
        hash ^= (uint64_t)token * (high << 32 | low);
    }
    return hash;
}

static void hash_ngrams(const operands *node) {
    const int64_t longest = node->in[0].shape[3], heads = node->y.shape[3];
    const double *multipliers = node->in[1].values;
    const double *sizes = multipliers + 2 * longest, *offsets = sizes + heads;

    EACH (token, node->y.shape[2]) {
        EACH (head, heads) {
            int64_t length = 2 + head / (heads / (longest - 1));
            uint64_t hash = hash_ngram(row(node->in[0], 0, 0, token), multipliers, length,
                                       node->params->end_token);
            int32_t id = -1;
            if (sizes[head] > 0)
                id = (int32_t)((int64_t)(hash % (uint64_t)sizes[head]) + (int64_t)offsets[head]);
            row(node->y, 0, 0, token)[head] = id;
        }
    }
}

const reference_op reference_movements[] = {
    {BP_OP_COPY, .compute = copy},
    {BP_OP_GET_ROWS, .compute = get_rows},
    {BP_OP_SET_ROWS, .compute = set_rows, .writes = STORES_ROWS_ITSELF},
    {BP_OP_CONCAT, .compute = concat},
    {BP_OP_PAD, .compute = pad},
    {BP_OP_HASH_NGRAMS, .compute = hash_ngrams},
    {0},
};
