/* Mamba's mixer. It has no KV cache: it keeps its convolution's last inputs, and its scan's state.
 */
#include "mixers.h"

enum { CONVOLUTION_SLOT, SCAN_SLOT };

/* The selection holds, for each token, a low-rank step size, and then the scan's B and C. */
static bp_value state_vector(builder *b, bp_value selection, int64_t first) {
    int64_t size = b->model->state_space.state_size;
    bp_value vector = bp_slice(b->graph, selection, 3, first, size);
    return bp_reshape(b->graph, vector, bp_shape3(b->ends->shape.tokens, 1, size));
}

/* To the scan op, each channel is a head of size 1. */
static bp_value scan(builder *b, bp_value x) {
    const state_space_description *sizes = &b->model->state_space;
    int64_t tokens = b->ends->shape.tokens, channels = sizes->inner_size;

    bp_value selection =
        linear(b, x, TENSOR_SSM_SELECTION, sizes->step_rank + 2 * sizes->state_size);
    bp_value step = bp_slice(b->graph, selection, 3, 0, sizes->step_rank);
    step = bp_unary(b->graph, BP_OP_SOFTPLUS, linear(b, step, TENSOR_SSM_STEP, channels));
    bp_value into_state = state_vector(b, selection, sizes->step_rank);
    bp_value out_of_state = state_vector(b, selection, sizes->step_rank + sizes->state_size);

    bp_value state = use_state(b, SCAN_SLOT, "scan_state", BP_TYPE_F32,
                               bp_shape4(b->net->options.slots, channels, 1, sizes->state_size));
    weight_request decay = {.role = TENSOR_SSM_DECAY, .changes.negated_exp = true};
    bp_value rates = use_floats(b, decay, channels, sizes->state_size);
    bp_value heads = bp_reshape(b->graph, x, bp_shape3(tokens, channels, 1));
    bp_value y = bp_selective_scan(b->graph, state, heads, step, rates, into_state, out_of_state,
                                   b->ends->runs);
    y = bp_reshape(b->graph, y, bp_shape2(tokens, channels));

    bp_value skip = use_floats(b, (weight_request){.role = TENSOR_SSM_SKIP}, 1, channels);
    return add(b, y, bp_binary(b->graph, BP_OP_MUL, x, skip));
}

bp_value state_space(builder *b, bp_value x) {
    int64_t channels = b->model->state_space.inner_size;
    weight_request joined = {.role = TENSOR_SSM_INPUT, .rows = 2 * channels};
    bp_value y = linear_part(b, x, joined, 0, channels);
    bp_value gate = linear_part(b, x, joined, channels, channels);

    y = convolve_tokens(b, CONVOLUTION_SLOT, y, (weight_request){.role = TENSOR_SSM_CONVOLUTION},
                        b->model->state_space.convolution_width,
                        (bp_conv_params){.activation = BP_OP_SILU});
    y = bp_binary(b->graph, BP_OP_SWIGLU, gate, scan(b, y));
    return linear(b, keep_needed(b, y), TENSOR_SSM_OUTPUT, b->model->width);
}
