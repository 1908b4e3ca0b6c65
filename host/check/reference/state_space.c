/* Convolutions along the tokens, and the recurrences: ops that carry state. */
#include "dense.h"

/* Some tokens of one sequence. Only ssm_scan has an axis of sequences. */
typedef struct {
    int64_t sequence, first, tokens;
    double start_slot, end_slot;
} run;

/* A run that doesn't lie within the batch has no tokens. */
static run run_at(dense runs, int64_t index, int64_t batch) {
    const double *fields = row(runs, 0, 0, index);
    run found = {.first = (int64_t)fields[BP_RUN_FIRST],
                 .tokens = (int64_t)fields[BP_RUN_TOKENS],
                 .start_slot = fields[BP_RUN_START_SLOT],
                 .end_slot = fields[BP_RUN_END_SLOT]};
    if (found.first < 0 || found.tokens < 0 || found.first + found.tokens > batch)
        found.tokens = 0;
    return found;
}

/* Convolutions ------------------------------------------------------------------------------- */

static void ssm_conv(const operands *node) {
    dense x = node->in[0], weight = node->in[1], bias = node->in[2];
    EACH_ROW (node->y) {
        EACH (channel, node->y.shape[3]) {
            double sum = value_or(bias, channel, 0);
            EACH (tap, weight.shape[3])
                sum += row(weight, 0, 0, channel)[tap] * row(x, 0, b, c + tap)[channel];
            row(node->y, a, b, c)[channel] = sum;
        }
    }
}

enum { CONV_STATE, CONV_X, CONV_WEIGHT, CONV_RUNS, CONV_BIAS };

/* Token 0 is the run's first, and the state holds those before it. */
static double conv_input(const operands *node, run own, int64_t token, int64_t channel) {
    dense state = node->in[CONV_STATE];
    if (token >= 0)
        return row(node->in[CONV_X], 0, 0, own.first + token)[channel];
    if (!in_range(own.start_slot, state.shape[1]))
        return 0;
    return row(state, 0, (int64_t)own.start_slot, state.shape[2] + token)[channel];
}

static void convolve_channel(const operands *node, run own, int64_t channel) {
    const bp_conv_params *params = &node->params->conv;
    dense state = node->in[CONV_STATE], weight = node->in[CONV_WEIGHT];
    const int64_t kept = state.shape[2];

    EACH (token, own.tokens) {
        double sum = value_or(node->in[CONV_BIAS], channel, 0);
        EACH (tap, weight.shape[3])
            sum += row(weight, 0, 0, channel)[tap] *
                   conv_input(node, own, token - kept + tap * params->dilation, channel);
        row(node->y, 0, 0, own.first + token)[channel] = params->activation ? silu(sum) : sum;
    }

    if (own.tokens && in_range(own.end_slot, state.shape[1]))
        EACH (i, kept)
            row(state, 0, (int64_t)own.end_slot, i)[channel] =
                conv_input(node, own, own.tokens - kept + i, channel);
}

static void causal_conv(const operands *node) {
    dense runs = node->in[CONV_RUNS];
    EACH (index, runs.shape[2])
        EACH (channel, node->y.shape[3])
            convolve_channel(node, run_at(runs, index, node->y.shape[2]), channel);
}

/* Recurrences -------------------------------------------------------------------------------- */

enum { SCAN_STATE, SCAN_X, SCAN_DT, SCAN_A, SCAN_B, SCAN_C, SCAN_RUNS, SCAN_SLOTS = SCAN_RUNS };
enum { DELTA_QKV = 1, DELTA_DT, DELTA_BETA, DELTA_A, DELTA_DT_BIAS };

/* One value of the output. */
typedef struct {
    int64_t sequence, token, head, p;
} place;

/* Takes row `p` of a head's state past one token, and gives that token's value. */
typedef double step_rule(const operands *node, place at, double *state);

static double scan_step(const operands *node, place at, double *state) {
    const dense *in = node->in;
    const int64_t group = at.head / (node->y.shape[2] / in[SCAN_B].shape[2]);
    const double *rates = row(in[SCAN_A], 0, 0, at.head);
    const double *into_state = row(in[SCAN_B], at.sequence, at.token, group);
    const double *out_of_state = row(in[SCAN_C], at.sequence, at.token, group);
    double dt = row(in[SCAN_DT], 0, at.sequence, at.token)[at.head];
    double x = row(in[SCAN_X], at.sequence, at.token, at.head)[at.p];

    double y = 0;
    EACH (n, in[SCAN_STATE].shape[3]) {
        double decay = exp(dt * rates[n % in[SCAN_A].shape[3]]);
        state[n] = state[n] * decay + dt * x * into_state[n];
        y += state[n] * out_of_state[n];
    }
    return y;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    EACH (i, count)
        sum += a[i] * b[i];
    return sum;
}

static double delta_step(const operands *node, place at, double *state) {
    const bp_delta_params *params = &node->params->delta;
    const dense *in = node->in;
    const int64_t heads = node->y.shape[2], value_size = node->y.shape[3],
                  size = in[SCAN_STATE].shape[3];
    const int64_t key_heads = (in[DELTA_QKV].shape[3] - heads * value_size) / (2 * size);

    int64_t key_head = at.head / (heads / key_heads);
    if (params->head_order == BP_HEADS_TILED)
        key_head = at.head % key_heads;
    const double *qkv = row(in[DELTA_QKV], 0, 0, at.token);
    const double *query = qkv + key_head * size, *key = query + key_heads * size;
    double value = qkv[2 * key_heads * size + at.head * value_size + at.p];

    double dt =
        softplus(row(in[DELTA_DT], 0, 0, at.token)[at.head] + in[DELTA_DT_BIAS].values[at.head]);
    double decay = exp(dt * in[DELTA_A].values[at.head]);
    EACH (n, size)
        state[n] *= decay;

    double beta = sigmoid(row(in[DELTA_BETA], 0, 0, at.token)[at.head]);
    double key_length = sqrt(dot(key, key, size) + params->epsilon);
    double correction = beta * (value - dot(state, key, size) / key_length);
    EACH (n, size)
        state[n] += correction * key[n] / key_length;

    double query_length = sqrt(dot(query, query, size) + params->epsilon);
    return dot(state, query, size) / query_length / sqrt((double)size);
}

static void carry_state(const operands *node, run own, step_rule *step) {
    dense slots = node->in[SCAN_STATE];
    const size_t row_bytes = (size_t)slots.shape[3] * sizeof(double);
    double *state = node->spare_row;

    EACH (head, slots.shape[1]) {
        EACH (p, slots.shape[2]) {
            memset(state, 0, row_bytes);
            if (in_range(own.start_slot, slots.shape[0]))
                memcpy(state, row(slots, (int64_t)own.start_slot, head, p), row_bytes);

            for (int64_t token = own.first; token < own.first + own.tokens; token++)
                row(node->y, own.sequence, token, head)[p] =
                    step(node, (place){own.sequence, token, head, p}, state);

            if (own.tokens && in_range(own.end_slot, slots.shape[0]))
                memcpy(row(slots, (int64_t)own.end_slot, head, p), state, row_bytes);
        }
    }
}

static void ssm_scan(const operands *node) {
    EACH (sequence, node->y.shape[0]) {
        double slot = value_or(node->in[SCAN_SLOTS], sequence, (double)sequence);
        carry_state(node, (run){sequence, 0, node->y.shape[1], slot, slot}, scan_step);
    }
}

static void carry_runs(const operands *node, step_rule *step) {
    dense runs = node->in[SCAN_RUNS];
    EACH (index, runs.shape[2])
        carry_state(node, run_at(runs, index, node->y.shape[1]), step);
}

static void selective_scan(const operands *node) {
    carry_runs(node, scan_step);
}

static void gated_delta(const operands *node) {
    carry_runs(node, delta_step);
}

const reference_op reference_state_space[] = {
    {BP_OP_SSM_CONV, .compute = ssm_conv},
    {BP_OP_SSM_SCAN, .compute = ssm_scan, .writes = WRITES_OUTPUT_AND_FIRST_INPUT},
    {BP_OP_CAUSAL_CONV, .compute = causal_conv, .writes = WRITES_OUTPUT_AND_FIRST_INPUT},
    {BP_OP_SELECTIVE_SCAN, .compute = selective_scan, .writes = WRITES_OUTPUT_AND_FIRST_INPUT},
    {BP_OP_GATED_DELTA, .compute = gated_delta, .writes = WRITES_OUTPUT_AND_FIRST_INPUT},
    {0},
};
