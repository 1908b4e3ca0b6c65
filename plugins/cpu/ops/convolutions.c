/* ssm_conv and causal_conv. An item is a block of channels, through all the tokens. */
#include "lowering.h"
#include "operands.h"

#define BLOCK_CHANNELS 128

enum { CONV_STATE, CONV_X, CONV_WEIGHT, CONV_RUNS, CONV_BIAS };

typedef struct {
    int64_t first; /* channel */
    convolution window;
    const float **inputs; /* the window's own, to fill for each token */
} channel_block;

/* Transposes the block's weights into the thread's workspace, after a pointer for each tap. */
static channel_block start_block(const task *work, int64_t item, operand weight,
                                 const float *bias) {
    const int64_t first = item * BLOCK_CHANNELS, width = weight.shape[3];
    const int64_t channels = MIN(weight.shape[2] - first, BLOCK_CHANNELS);
    const float **inputs = (const float **)work->own;
    float *taps = (float *)(inputs + width);

    for (int64_t channel = 0; channel < channels; channel++) {
        const float *own = row_at(weight, (row_index){0, 0, first + channel});
        for (int64_t tap = 0; tap < width; tap++)
            taps[tap * channels + channel] = own[tap];
    }

    convolution window = {width, channels, inputs, taps, .bias = bias ? bias + first : NULL};
    return (channel_block){first, window, inputs};
}

static float *block_in(const channel_block *block, operand x, int64_t matrix, int64_t row) {
    return (float *)row_at(x, (row_index){0, matrix, row}) + block->first;
}

static void run_ssm_conv(const task *work) {
    operand x = input_of(work, 0), y = output_of(work);

    FOR_ITEMS (item, work) {
        channel_block block = start_block(work, item, input_of(work, 1), vector_input(work, 2));
        for (int64_t row = 0; row < bp_tensor_rows(y.tensor); row++) {
            row_index at = split_row(y.shape, row);
            for (int64_t tap = 0; tap < block.window.width; tap++)
                block.inputs[tap] = block_in(&block, x, at.b, at.c + tap);
            work->kernels->convolve(&block.window, block_in(&block, y, at.b, at.c));
        }
    }
}

/* Token 0 is the run's first, and the state holds those before it. */
static const float *input_of_run(const task *work, const channel_block *block, sequence_run run,
                                 int64_t token) {
    static const float zeros[BLOCK_CHANNELS];
    if (token >= 0)
        return block_in(block, input_of(work, CONV_X), 0, run.first + token);
    if (run.start_slot < 0)
        return zeros;

    operand state = input_of(work, CONV_STATE);
    return block_in(block, state, run.start_slot, state.shape[2] + token);
}

static void convolve_run(const task *work, const channel_block *block, sequence_run run) {
    operand state = input_of(work, CONV_STATE), y = output_of(work);
    const int64_t kept = state.shape[2], dilation = work->node->params.conv.dilation;

    for (int64_t token = 0; token < run.tokens; token++) {
        for (int64_t tap = 0; tap < block->window.width; tap++)
            block->inputs[tap] = input_of_run(work, block, run, token - kept + tap * dilation);
        work->kernels->convolve(&block->window, block_in(block, y, 0, run.first + token));
    }

    /* Within one slot, rows move toward the start, so none is read after it is written. */
    if (run.tokens && run.end_slot >= 0)
        for (int64_t row = 0; row < kept; row++)
            memcpy(block_in(block, state, run.end_slot, row),
                   input_of_run(work, block, run, run.tokens - kept + row),
                   (size_t)block->window.channels * sizeof(float));
}

static void run_causal_conv(const task *work) {
    operand runs = input_of(work, CONV_RUNS), y = output_of(work);
    const int64_t batch = y.shape[2], slots = input_of(work, CONV_STATE).shape[1];

    FOR_ITEMS (item, work) {
        channel_block block =
            start_block(work, item, input_of(work, CONV_WEIGHT), vector_input(work, CONV_BIAS));
        block.window.has_silu = work->node->params.conv.activation == BP_OP_SILU;

        /* Tokens in no run keep these zeros. */
        for (int64_t token = 0; token < batch; token++)
            memset(block_in(&block, y, 0, token), 0, (size_t)block.window.channels * sizeof(float));
        for (int64_t index = 0; index < runs.shape[2]; index++)
            convolve_run(work, &block, run_at(runs, index, batch, slots));
    }
}

static bp_status lower_convolution(lowering *state, bp_error *error) {
    const bool has_state = state->node->op == BP_OP_CAUSAL_CONV;
    const bp_tensor *y = output_tensor(state);
    const int64_t width = input_tensor(state, has_state ? CONV_WEIGHT : 1)->shape[3];

    need_workspace(state, 0, width * (int64_t)(sizeof(float *) + BLOCK_CHANNELS * sizeof(float)));
    step blocks = {.run = state->op->run,
                   .access = has_state ? WRITES_FIRST_INPUT : 0,
                   .items = CEIL_DIV(y->shape[3], BLOCK_CHANNELS)};
    return add_step(state, blocks, (bp_tensor_rows(y) + 4) * width * BLOCK_CHANNELS, error);
}

const cpu_op convolution_ops[] = {
    {BP_OP_SSM_CONV, lower_convolution, .run = run_ssm_conv},
    {BP_OP_CAUSAL_CONV, lower_convolution, .run = run_causal_conv},
    {0},
};
