/* ssm_conv and ssm_scan, the two ops of Mamba's layers. */
#include "lowering.h"
#include "operands.h"

static void run_conv(const task *work) {
    operand x = input_of(work, 0), weight = input_of(work, 1), out = output_of(work);
    const float *bias = vector_input(work, 2);

    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        const char *window = row_at(x, at);
        float *y = row_at(out, at);

        for (int64_t channel = 0; channel < out.shape[3]; channel++) {
            const float *taps = (const float *)(weight.data + channel * weight.stride[2]);
            float sum = bias ? bias[channel] : 0;
            for (int64_t tap = 0; tap < weight.shape[3]; tap++)
                sum += taps[tap] * ((const float *)(window + tap * x.stride[2]))[channel];
            y[channel] = sum;
        }
    }
}

static bp_status lower_conv(lowering *state, bp_error *error) {
    const bp_tensor *y = output_tensor(state);
    return add_only_step(state, bp_tensor_rows(y), 16 * y->shape[3], error);
}

enum { SCAN_STATE, SCAN_X, SCAN_DT, SCAN_A, SCAN_B, SCAN_C, SCAN_SLOTS };

/* Carries one head of one sequence through all its tokens. `decays` is room for a row of state. */
static void scan_head(const task *work, int64_t sequence, int64_t head, float *state,
                      float *decays) {
    operand x = input_of(work, SCAN_X), dt = input_of(work, SCAN_DT);
    operand a = input_of(work, SCAN_A), b = input_of(work, SCAN_B), c = input_of(work, SCAN_C);
    const int64_t size = b.shape[3];
    const int64_t group = head / (x.shape[2] / b.shape[2]);
    const float *rates = row_at(a, (row_index){0, 0, head});

    for (int64_t token = 0; token < x.shape[1]; token++) {
        const float *time_steps = row_at(dt, (row_index){0, sequence, token});
        const float time_step = time_steps[head];
        const float *into_state = row_at(b, (row_index){sequence, token, group});
        const float *out_of_state = row_at(c, (row_index){sequence, token, group});
        const float *values = row_at(x, (row_index){sequence, token, head});
        float *y = row_at(output_of(work), (row_index){sequence, token, head});

        /* A head has a rate for each column of its state, or one for all. */
        for (int64_t n = 0; n < a.shape[3]; n++)
            decays[n] = expf(time_step * rates[n]);
        for (int64_t n = a.shape[3]; n < size; n++)
            decays[n] = decays[0];

        for (int64_t p = 0; p < x.shape[3]; p++) {
            float *row = state + p * size;
            float sum = 0;
            for (int64_t n = 0; n < size; n++) {
                row[n] = row[n] * decays[n] + time_step * values[p] * into_state[n];
                sum += row[n] * out_of_state[n];
            }
            y[p] = sum;
        }
    }
}

static void run_scan(const task *work) {
    operand state = input_of(work, SCAN_STATE);
    const int32_t *slots = vector_input(work, SCAN_SLOTS);
    float *decays = (float *)work->own;
    float *discarded = decays + state.shape[3];

    FOR_ITEMS (item, work) {
        int64_t sequence = item / state.shape[1], head = item % state.shape[1];
        int64_t slot = slots ? slots[sequence] : sequence;
        if (slot >= 0 && slot < state.shape[0]) {
            scan_head(work, sequence, head, row_at(state, (row_index){slot, head, 0}), decays);
            continue;
        }

        /* A slot out of range reads as zeros, and keeps nothing. */
        memset(discarded, 0, (size_t)(state.shape[2] * state.shape[3]) * sizeof(float));
        scan_head(work, sequence, head, discarded, decays);
    }
}

static bp_status lower_scan(lowering *state, bp_error *error) {
    const int64_t *y = output_tensor(state)->shape, *kept = input_tensor(state, SCAN_STATE)->shape;
    const int64_t sequences = y[0], tokens = y[1], heads = y[2];
    const int64_t head_floats = kept[2] * kept[3];

    need_workspace(state, 0, (kept[3] + head_floats) * (int64_t)sizeof(float));
    step scan = {.run = state->op->run, .access = WRITES_FIRST_INPUT, .items = sequences * heads};
    return add_step(state, scan, 4 * tokens * head_floats, error);
}

const cpu_op state_space_ops[] = {
    {BP_OP_SSM_CONV, lower_conv, .run = run_conv},
    {BP_OP_SSM_SCAN, lower_scan, .run = run_scan},
    {0},
};
