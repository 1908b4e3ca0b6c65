/* Mamba-2's mixer. Its channels form heads that share a decay, and groups that share B and C. */
#include <float.h>

#include "mixers.h"

enum { CONVOLUTION_SLOT, SCAN_SLOT };

static bp_value finish_steps(builder *b, bp_value step) {
    const state_space_description *sizes = &b->model->state_space;
    step = bp_unary(b->graph, BP_OP_SOFTPLUS, step);
    if (sizes->least_step == 0 && sizes->greatest_step == 0)
        return step;

    float greatest = sizes->greatest_step != 0 ? sizes->greatest_step : FLT_MAX;
    return bp_clamp(b->graph, step, sizes->least_step, greatest);
}

/* `mixed` holds the channels, and then the scan's B and C. */
static bp_value scan(builder *b, bp_value mixed, bp_value step) {
    const state_space_description *sizes = &b->model->state_space;
    int64_t channels = sizes->inner_size, vectors = sizes->groups * sizes->state_size;
    bp_value x = split_heads(b, bp_slice(b->graph, mixed, 3, 0, channels), sizes->heads);
    bp_value into_state = bp_slice(b->graph, mixed, 3, channels, vectors);
    bp_value out_of_state = bp_slice(b->graph, mixed, 3, channels + vectors, vectors);

    bp_shape shape =
        bp_shape4(b->net->options.slots, sizes->heads, channels / sizes->heads, sizes->state_size);
    bp_value state = use_state(b, SCAN_SLOT, "scan_state", BP_TYPE_F32, shape);
    weight_request decay = {.role = TENSOR_SSM_DECAY, .changes.negated_exp = true};
    bp_value rates = use_floats(b, decay, sizes->heads, 1);
    into_state = split_heads(b, into_state, sizes->groups);
    out_of_state = split_heads(b, out_of_state, sizes->groups);
    bp_value y =
        bp_selective_scan(b->graph, state, x, step, rates, into_state, out_of_state, b->ends->runs);

    bp_value skip = use_floats(b, (weight_request){.role = TENSOR_SSM_SKIP}, sizes->heads, 1);
    return join_heads(b, add(b, y, bp_binary(b->graph, BP_OP_MUL, x, skip)));
}

bp_value mamba2(builder *b, bp_value x) {
    const state_space_description *sizes = &b->model->state_space;
    int64_t channels = sizes->inner_size, groups = sizes->groups;
    int64_t convolved = channels + 2 * groups * sizes->state_size;

    weight_request joined = {.role = TENSOR_SSM_INPUT, .rows = channels + convolved + sizes->heads};
    bp_value step = linear_part(b, x, joined, channels + convolved, sizes->heads);
    step = add(b, step,
               use_floats(b, (weight_request){.role = TENSOR_SSM_STEP_BIAS}, 1, sizes->heads));
    bp_value gate = linear_part(b, x, joined, 0, channels);
    bp_value y = linear_part(b, x, joined, channels, convolved);

    y = convolve_tokens(b, CONVOLUTION_SLOT, y, (weight_request){.role = TENSOR_SSM_CONVOLUTION},
                        sizes->convolution_width, (bp_conv_params){.activation = BP_OP_SILU});
    y = split_heads(b, scan(b, y, finish_steps(b, step)), groups);

    weight_request norm_weights = {.role = TENSOR_SSM_NORM, .may_be_flat = true};
    bp_value scales = use_floats(b, norm_weights, groups, channels / groups);
    bp_gated_norm_params params = {b->model->epsilon, BP_OP_SILU, .gates_first = 1};
    y = bp_gated_norm(b->graph, y, scales, split_heads(b, gate, groups), params);
    return linear(b, keep_needed(b, join_heads(b, y)), TENSOR_SSM_OUTPUT, b->model->width);
}
