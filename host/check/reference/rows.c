/* Ops that work on each row by itself: norms, softmax, sums and RoPE. */
#include "dense.h"

static double mean_of(const double *x, int64_t count) {
    double mean = 0;
    EACH (i, count)
        mean += x[i] / (double)count;
    return mean;
}

static double squares_about(const double *x, double centre, int64_t count) {
    double squares = 0;
    EACH (i, count)
        squares += (x[i] - centre) * (x[i] - centre);
    return squares;
}

static void standardize(const operands *node, bool centres) {
    const int64_t count = node->y.shape[3];
    EACH_ROW (node->y) {
        const double *x = row(node->in[0], a, b, c);
        double centre = 0;
        if (centres)
            centre = mean_of(x, count);
        double spread =
            sqrt(squares_about(x, centre, count) / (double)count + node->params->epsilon);

        double *y = row(node->y, a, b, c);
        EACH (i, count)
            y[i] = (x[i] - centre) / spread * value_or(node->in[1], i, 1) +
                   value_or(node->in[2], i, 0);
    }
}

static void rms_norm(const operands *node) {
    standardize(node, false);
}

static void layer_norm(const operands *node) {
    standardize(node, true);
}

static void apply_gate(const operands *node, const double *gate, double *y) {
    bool is_silu = node->params->gated_norm.activation == BP_OP_SILU;
    EACH (i, node->y.shape[3])
        y[i] *= is_silu ? silu(gate[i]) : sigmoid(gate[i]);
}

static void gated_norm(const operands *node) {
    const bp_gated_norm_params *params = &node->params->gated_norm;
    const int64_t count = node->y.shape[3];
    dense gate = node->in[2];

    EACH_ROW (node->y) {
        double *y = row(node->y, a, b, c);
        memcpy(y, row(node->in[0], a, b, c), (size_t)count * sizeof *y);
        if (gate.values && params->gates_first)
            apply_gate(node, row(gate, a, b, c), y);

        double spread = sqrt(squares_about(y, 0, count) / (double)count + params->epsilon);
        EACH (i, count)
            y[i] *= row(node->in[1], 0, 0, c)[i] / spread;
        if (gate.values && !params->gates_first)
            apply_gate(node, row(gate, a, b, c), y);
    }
}

static void l2_norm(const operands *node) {
    const int64_t count = node->y.shape[3];
    EACH_ROW (node->y) {
        const double *x = row(node->in[0], a, b, c);
        double length = fmax(sqrt(squares_about(x, 0, count)), node->params->epsilon);

        double *y = row(node->y, a, b, c);
        EACH (i, count)
            y[i] = x[i] / length;
    }
}

static void softmax(const operands *node) {
    const int64_t count = node->y.shape[3];
    EACH_ROW (node->y) {
        const double *x = row(node->in[0], a, b, c);
        double largest = LOWEST_SCORE, total = 0;
        EACH (i, count)
            largest = fmax(largest, x[i]);
        EACH (i, count)
            total += exp(x[i] - largest);

        double *y = row(node->y, a, b, c);
        if (total != 0)
            EACH (i, count)
                y[i] = exp(x[i] - largest) / total;
    }
}

static void sum(const operands *node) {
    dense x = node->in[0];
    EACH_ROW (x)
        EACH (i, x.shape[3])
            *row(node->y, a, b, c) += row(x, a, b, c)[i];
}

static void mean(const operands *node) {
    dense x = node->in[0];
    EACH_ROW (x)
        *row(node->y, a, b, c) = mean_of(row(x, a, b, c), x.shape[3]);
}

static void cumsum(const operands *node) {
    dense x = node->in[0];
    EACH_ROW (x) {
        double total = 0;
        EACH (i, x.shape[3]) {
            total += row(x, a, b, c)[i];
            row(node->y, a, b, c)[i] = total;
        }
    }
}

static void weighted_sum(const operands *node) {
    dense x = node->in[0], weights = node->in[1], addend = node->in[2];
    EACH (token, node->y.shape[2]) {
        double *y = row(node->y, 0, 0, token);
        if (addend.values)
            memcpy(y, row(addend, 0, 0, token), (size_t)x.shape[3] * sizeof *y);

        EACH (part, x.shape[2])
            EACH (i, x.shape[3])
                y[i] += row(weights, 0, 0, token)[part] * row(x, 0, token, part)[i];
    }
}

/* The angle by which a pair turns for each position. */
static double rope_frequency(const operands *node, int64_t pair) {
    const bp_rope_params *params = &node->params->rope;
    double unscaled =
        pow(params->base, -2.0 * (double)pair / params->dims) / value_or(node->in[2], pair, 1);

    double share = 1;
    if (params->ramp_end > params->ramp_start) {
        share = ((double)pair - params->ramp_start) / (params->ramp_end - params->ramp_start);
        share = fmin(fmax(share, 0), 1);
    }
    return unscaled * (1 - share) + unscaled * params->position_scale * share;
}

static void rope(const operands *node) {
    const bp_rope_params *params = &node->params->rope;
    const int64_t pairs = params->dims / 2;
    const bool pairs_halves = params->pairing == BP_ROPE_HALVES;
    const double *positions = node->in[1].values;
    dense y = node->y;
    memcpy(y.values, node->in[0].values, (size_t)bp_tensor_values(y.tensor) * sizeof(double));

    EACH (pair, pairs) {
        double frequency = rope_frequency(node, pair);
        int64_t first = pairs_halves ? pair : 2 * pair;
        int64_t second = first + (pairs_halves ? pairs : 1);

        EACH_ROW (y) {
            double *head = row(y, a, b, c);
            double angle = positions[b] * frequency, u = head[first], v = head[second];
            head[first] = params->magnitude * (u * cos(angle) - v * sin(angle));
            head[second] = params->magnitude * (u * sin(angle) + v * cos(angle));
        }
    }
}

const reference_op reference_row_ops[] = {
    {BP_OP_RMS_NORM, .compute = rms_norm},
    {BP_OP_L2_NORM, .compute = l2_norm},
    {BP_OP_LAYER_NORM, .compute = layer_norm},
    {BP_OP_GATED_NORM, .compute = gated_norm},
    {BP_OP_SOFTMAX, .compute = softmax},
    {BP_OP_SUM, .compute = sum},
    {BP_OP_MEAN, .compute = mean},
    {BP_OP_CUMSUM, .compute = cumsum},
    {BP_OP_WEIGHTED_SUM, .compute = weighted_sum},
    {BP_OP_ROPE, .compute = rope},
    {0},
};
