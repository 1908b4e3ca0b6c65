/* The gated delta net. Each head keeps a matrix from keys to values, which decays and is corrected
 * at every token. */
#include "mixers.h"

enum { CONVOLUTION_SLOT, MATRIX_SLOT };

/* Of the norms of its queries and keys, whatever the model's own is. */
#define KEY_EPSILON 1e-6F

/* A folder keeps the value heads of one key head together, and GGUF deals them out. Each head has
 * `size` values of the weight, after the `first`. */
static weight_request by_value_head(const builder *b, tensor_role role, int64_t first,
                                    int64_t size) {
    const delta_net_description *sizes = &b->model->delta_net;
    run_order dealt = {.groups = sizes->key_heads,
                       .runs = sizes->value_heads / sizes->key_heads,
                       .size = size,
                       .first = first};
    return (weight_request){.role = role, .changes.dealt = dealt};
}

typedef struct {
    bp_value qkv, gate, strength, step;
} projections;

static bp_value project_heads(builder *b, bp_value x, tensor_role role, int64_t first,
                              int64_t head_size, joined_tensor joined) {
    int64_t width = b->model->width;
    weight_request matrix = by_value_head(b, role, first * width, head_size * width);
    matrix.rows = first + b->model->delta_net.value_heads * head_size;
    matrix.joined = joined;
    return multiply(b, x, matrix, 0, matrix.rows);
}

static projections project(builder *b, bp_value x, int64_t keys) {
    const delta_net_description *sizes = &b->model->delta_net;
    int64_t heads = sizes->value_heads, size = sizes->value_size;
    joined_tensor large = {TENSOR_DELTA_QKV_GATE, 0, 2 * keys + 2 * heads * size};
    joined_tensor small = {TENSOR_DELTA_STRENGTH_STEP, 0, 2 * heads};

    projections out;
    out.qkv = project_heads(b, x, TENSOR_DELTA_QKV, 2 * keys, size, large);
    large.first = 2 * keys + heads * size;
    out.gate = project_heads(b, x, TENSOR_DELTA_GATE, 0, size, large);

    out.strength = project_heads(b, x, TENSOR_DELTA_STRENGTH, 0, 1, small);
    small.first = heads;
    out.step = project_heads(b, x, TENSOR_DELTA_STEP, 0, 1, small);
    return out;
}

static bp_value apply_delta_rule(builder *b, projections in) {
    const delta_net_description *sizes = &b->model->delta_net;
    weight_request decay = by_value_head(b, TENSOR_SSM_DECAY, 0, 1);
    decay.changes.negated_exp = true;
    bp_value rates = use_floats(b, decay, 1, sizes->value_heads);
    bp_value step_bias =
        use_floats(b, by_value_head(b, TENSOR_SSM_STEP_BIAS, 0, 1), 1, sizes->value_heads);

    bp_shape shape =
        bp_shape4(b->net->options.slots, sizes->value_heads, sizes->value_size, sizes->key_size);
    bp_value state = use_state(b, MATRIX_SLOT, "delta_state", BP_TYPE_F32, shape);
    bp_delta_params params = {KEY_EPSILON, is_folder(b) ? BP_HEADS_GROUPED : BP_HEADS_TILED};
    return bp_gated_delta(b->graph, state, in.qkv, in.step, in.strength, rates, step_bias,
                          b->ends->runs, params);
}

bp_value delta_net(builder *b, bp_value x) {
    const delta_net_description *sizes = &b->model->delta_net;
    int64_t keys = sizes->key_heads * sizes->key_size, taps = sizes->convolution_width;
    projections in = project(b, x, keys);

    weight_request filter =
        by_value_head(b, TENSOR_SSM_CONVOLUTION, 2 * keys * taps, sizes->value_size * taps);
    in.qkv = convolve_tokens(b, CONVOLUTION_SLOT, in.qkv, filter, taps,
                             (bp_conv_params){.activation = BP_OP_SILU});
    bp_value y = apply_delta_rule(b, in);

    /* Unlike the model's other norms, this one is stored as it is used. */
    bp_value scales =
        use_floats(b, (weight_request){.role = TENSOR_SSM_NORM}, 1, sizes->value_size);
    bp_gated_norm_params params = {.epsilon = b->model->epsilon,
                                   .activation =
                                       sizes->gates_by_sigmoid ? BP_OP_SIGMOID : BP_OP_SILU};
    y = bp_gated_norm(b->graph, y, scales, split_heads(b, in.gate, sizes->value_heads), params);

    weight_request output = by_value_head(b, TENSOR_SSM_OUTPUT, 0, sizes->value_size);
    output.rows = b->model->width;
    return multiply(b, keep_needed(b, join_heads(b, y)), output, 0, output.rows);
}
