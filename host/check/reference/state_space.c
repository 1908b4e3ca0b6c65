/* ssm_conv and ssm_scan. */
#include "dense.h"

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

enum { SCAN_STATE, SCAN_X, SCAN_DT, SCAN_A, SCAN_B, SCAN_C, SCAN_SLOTS };

/* Carries row `p` of one head's state through all the tokens of a sequence. */
static void scan_row(const operands *node, int64_t sequence, int64_t head, int64_t p,
                     double *state) {
    const dense *in = node->in;
    const int64_t group = head / (node->y.shape[2] / in[SCAN_B].shape[2]);
    const double *rates = row(in[SCAN_A], 0, 0, head);

    EACH (token, node->y.shape[1]) {
        double dt = row(in[SCAN_DT], 0, sequence, token)[head];
        double x = row(in[SCAN_X], sequence, token, head)[p];
        const double *into_state = row(in[SCAN_B], sequence, token, group);
        const double *out_of_state = row(in[SCAN_C], sequence, token, group);

        EACH (n, in[SCAN_STATE].shape[3]) {
            double decay = exp(dt * rates[n % in[SCAN_A].shape[3]]);
            state[n] = state[n] * decay + dt * x * into_state[n];
            row(node->y, sequence, token, head)[p] += state[n] * out_of_state[n];
        }
    }
}

/* A slot out of range reads as zeros, and keeps nothing. */
static double *state_row(const operands *node, int64_t sequence, int64_t head, int64_t p) {
    dense state = node->in[SCAN_STATE];
    double slot = value_or(node->in[SCAN_SLOTS], sequence, (double)sequence);
    if (in_range(slot, state.shape[0]))
        return row(state, (int64_t)slot, head, p);

    memset(node->spare_row, 0, (size_t)state.shape[3] * sizeof(double));
    return node->spare_row;
}

static void ssm_scan(const operands *node) {
    EACH (sequence, node->y.shape[0])
        EACH (head, node->y.shape[2])
            EACH (p, node->y.shape[3])
                scan_row(node, sequence, head, p, state_row(node, sequence, head, p));
}

const reference_op reference_state_space[] = {
    {BP_OP_SSM_CONV, .compute = ssm_conv},
    {BP_OP_SSM_SCAN, .compute = ssm_scan, .writes = WRITES_OUTPUT_AND_FIRST_INPUT},
    {0},
};
