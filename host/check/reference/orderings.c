/* Ops that rank the values of a row: sorts, a sampler's shortlist, and the routing of experts. */
#include "dense.h"

typedef struct {
    const double *values;
    bool descending;
} ordering;

/* NaN is below everything. */
static int compare_numbers(double u, double v) {
    if (isnan(u) || isnan(v))
        return !isnan(u) - !isnan(v);
    return (u > v) - (u < v);
}

/* A tie goes to the lower index, in either direction. */
static int compare_indices(const void *left, const void *right, void *context) {
    const ordering *order = context;
    double i = *(const double *)left, j = *(const double *)right;
    int by_value = compare_numbers(order->values[(int64_t)i], order->values[(int64_t)j]);
    if (!by_value)
        return compare_numbers(i, j);
    return order->descending ? -by_value : by_value;
}

static void sort_indices(double *indices, int64_t count, const double *values, bool descending) {
    ordering order = {values, descending};
    qsort_r(indices, (size_t)count, sizeof *indices, compare_indices, &order);
}

static void order_values(const double *values, int64_t count, bool descending, double *indices) {
    EACH (i, count)
        indices[i] = (double)i;
    sort_indices(indices, count, values, descending);
}

/* Sorts each row's indices, and keeps as many as the output holds. */
static void order_rows(const operands *node, bool descending) {
    dense x = node->in[0];
    double *indices = node->spare_row;
    EACH_ROW (x) {
        order_values(row(x, a, b, c), x.shape[3], descending, indices);
        memcpy(row(node->y, a, b, c), indices, (size_t)node->y.shape[3] * sizeof *indices);
    }
}

static void largest_first(const operands *node) {
    order_rows(node, true);
}

static void argsort(const operands *node) {
    order_rows(node, node->params->descending);
}

static double sum_exponentials(const double *x, int64_t count, double largest, double scale) {
    double sum = 0;
    EACH (i, count)
        sum += isfinite(x[i]) ? exp((x[i] - largest) * scale) : NAN;
    return sum;
}

static void shortlist(const operands *node) {
    const int64_t length = node->in[0].shape[3], count = node->params->count;
    double *indices = node->spare_row;

    EACH (r, node->y.shape[2]) {
        const double *x = row(node->in[0], 0, 0, r);
        double *y = row(node->y, 0, 0, r);
        order_values(x, length, true, indices);
        EACH (rank, count) {
            y[rank] = x[(int64_t)indices[rank]];
            y[count + rank] = indices[rank];
        }

        y[2 * count] = sum_exponentials(x, length, y[0], 1);
        y[2 * count + 1] = sum_exponentials(x, length, y[0], node->in[1].values[r]);
    }
}

/* Lists the experts of the best groups, and counts them. */
static int64_t list_candidates(const bp_routing_params *params, const double *keys, int64_t experts,
                               double *candidates) {
    const int64_t size = experts / params->groups;
    double totals[BP_MAX_ROUTED_EXPERTS], ranked[BP_MAX_ROUTED_EXPERTS];
    EACH (group, params->groups) {
        const double *own = keys + group * size;
        order_values(own, size, true, ranked);
        totals[group] = 0;
        EACH (rank, MIN(size, 2))
            totals[group] += own[(int64_t)ranked[rank]];
    }

    order_values(totals, params->groups, true, ranked);
    EACH (rank, params->groups_used)
        EACH (i, size)
            candidates[rank * size + i] = ranked[rank] * (double)size + (double)i;
    return params->groups_used * size;
}

static void pick_experts(const operands *node) {
    const bp_routing_params *params = &node->params->routing;
    dense logits = node->in[0], bias = node->in[1];
    double *candidates = node->spare_row;

    EACH (token, logits.shape[2]) {
        double *keys = row(logits, 0, 0, token);
        if (bias.values || params->groups > 1)
            EACH (expert, logits.shape[3])
                keys[expert] = sigmoid(keys[expert]) + value_or(bias, expert, 0);

        int64_t count = list_candidates(params, keys, logits.shape[3], candidates);
        sort_indices(candidates, count, keys, true);
        memcpy(row(node->y, 0, 0, token), candidates, params->count * sizeof *candidates);
    }
}

static double score_expert(uint32_t scoring, const double *logits, int64_t experts, int64_t own) {
    if (scoring == BP_OP_SIGMOID)
        return sigmoid(logits[own]);

    double inverse = 0;
    EACH (other, experts)
        inverse += exp(logits[other] - logits[own]);
    return 1 / inverse;
}

static void expert_shares(const operands *node) {
    const bp_routing_params *params = &node->params->routing;
    const int64_t experts = node->in[0].shape[3];

    EACH (token, node->y.shape[2]) {
        const double *logits = row(node->in[0], 0, 0, token), *ids = row(node->in[1], 0, 0, token);
        double *y = row(node->y, 0, 0, token);
        double total = params->epsilon;
        EACH (i, params->count) {
            if (!in_range(ids[i], experts))
                continue;
            double score = score_expert(params->scoring, logits, experts, (int64_t)ids[i]);
            y[i] = score * params->factor * value_or(node->in[2], (int64_t)ids[i], 1);
            total += score;
        }

        if (params->normalizes && total != 0)
            EACH (i, params->count)
                y[i] /= total;
    }
}

const reference_op reference_orderings[] = {
    {BP_OP_ARGMAX, .compute = largest_first},
    {BP_OP_TOP_K, .compute = largest_first},
    {BP_OP_ARGSORT, .compute = argsort},
    {BP_OP_SHORTLIST, .compute = shortlist},
    {BP_OP_PICK_EXPERTS, .compute = pick_experts},
    {BP_OP_EXPERT_SHARES, .compute = expert_shares},
    {0},
};
