/* ssm_conv and ssm_scan. */
#include "cpu.h"

static void run_conv(const task *work) {
    operand x = input_of(work, 0), weight = input_of(work, 1), out = output_of(work);
    const float *bias = (const float *)input_of(work, 2).data;
    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        float *y = row_at(out, at);
        const char *window = row_at(x, at);
        for (int64_t channel = 0; channel < out.shape[3]; channel++) {
            const float *taps = (const float *)(weight.data + channel * weight.stride[2]);
            float sum = bias ? bias[channel] : 0;
            for (int64_t tap = 0; tap < weight.shape[3]; tap++)
                sum += taps[tap] * ((const float *)(window + tap * x.stride[2]))[channel];
            y[channel] = sum;
        }
    }
}

/* Carries one head of one sequence through all its tokens. */
static void scan_head(const task *work, int64_t sequence, int64_t head, float *state,
                      float *decay) {
    operand x = input_of(work, 1), a = input_of(work, 3), b = input_of(work, 4);
    int64_t size = b.shape[3], group = head / (x.shape[2] / b.shape[2]);
    const float *rates = row_at(a, (row_index){0, 0, head});
    for (int64_t token = 0; token < x.shape[1]; token++) {
        float dt =
            ((const float *)row_at(input_of(work, 2), (row_index){0, sequence, token}))[head];
        const float *in = row_at(b, (row_index){sequence, token, group}),
                    *out = row_at(input_of(work, 5), (row_index){sequence, token, group});
        const float *values = row_at(x, (row_index){sequence, token, head});
        float *y = row_at(output_of(work), (row_index){sequence, token, head});
        for (int64_t n = 0; n < size; n++)
            decay[n] = n < a.shape[3] ? expf(dt * rates[n]) : decay[0];
        for (int64_t p = 0; p < x.shape[3]; p++) {
            float *row = state + p * size, sum = 0;
            for (int64_t n = 0; n < size; n++) {
                row[n] = row[n] * decay[n] + dt * values[p] * in[n];
                sum += row[n] * out[n];
            }
            y[p] = sum;
        }
    }
}

static void run_scan(const task *work) {
    operand state = input_of(work, 0);
    const int32_t *slots = (const int32_t *)input_of(work, 6).data;
    float *decay = (float *)work->own, *discarded = decay + state.shape[3];
    FOR_ITEMS (item, work) {
        int64_t sequence = item / state.shape[1], head = item % state.shape[1],
                slot = slots ? slots[sequence] : sequence;
        bool kept = slot >= 0 && slot < state.shape[0];
        if (!kept)
            memset(discarded, 0, (size_t)(state.shape[2] * state.shape[3]) * sizeof(float));
        scan_head(work, sequence, head,
                  kept ? row_at(state, (row_index){slot, head, 0}) : discarded, decay);
    }
}

bool lower_state_space(bp_plan *plan, uint32_t node) {
    const bp_tensor *y = node_output(plan, node);
    if (plan->partition.nodes[node].op == BP_OP_SSM_CONV)
        return add_step(plan, (step){.run = run_conv, .node = node, .items = bp_tensor_rows(y)},
                        16 * y->shape[3]);
    const int64_t *state = node_input(plan, node, 0)->shape;
    need_workspace(plan, 0, (state[2] + 1) * state[3] * 4);
    return add_step(plan, (step){.run = run_scan, .node = node, .items = y->shape[0] * y->shape[2]},
                    4 * y->shape[1] * state[2] * state[3]);
}
