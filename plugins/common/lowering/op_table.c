#include "op_table.h"

/* How nodes may be halved ---------------------------------------------------------------------- */

// clang-format off
#define ALL_ALONG(axis) {.axes = {AXIS(axis), AXIS(axis), [OUTPUT_OPERAND] = AXIS(axis)}}
#define FIRST_ALONG(axis) {.axes = {AXIS(axis), [OUTPUT_OPERAND] = AXIS(axis)}}
#define WITH_IDS(axis) {.axes = {AXIS(axis), AXIS((axis) + 1), [OUTPUT_OPERAND] = AXIS(axis)}}
#define WEIGHT_ROWS {.axes = {[1] = AXIS(2), [OUTPUT_OPERAND] = AXIS(3)}}
// clang-format on

static const cut_list no_cuts;
static const cut_list any_axis = {{ALL_ALONG(0), ALL_ALONG(1), ALL_ALONG(2), ALL_ALONG(3)}};
static const cut_list whole_rows = {{FIRST_ALONG(0), FIRST_ALONG(1), FIRST_ALONG(2)}};
static const cut_list matmul_cuts = {{ALL_ALONG(0), ALL_ALONG(1), FIRST_ALONG(2), WEIGHT_ROWS}};
static const cut_list ssm_conv_cuts = {{FIRST_ALONG(1)}};
static const cut_list by_image = {{FIRST_ALONG(0)}};
static const cut_list by_image_or_channel = {{FIRST_ALONG(0), FIRST_ALONG(1)}};

static const cut_list matmul_indexed_cuts = {{
    {.axes = {AXIS(1), 0, AXIS(2), [OUTPUT_OPERAND] = AXIS(1)}}, /* tokens */
    {.axes = {[1] = AXIS(1)}, .by_id = true},                    /* experts */
    WEIGHT_ROWS,
}};

static const cut_list by_head = {{
    {.axes = {AXIS(2), AXIS(1), AXIS(1), 0, AXIS(1), AXIS(3), [OUTPUT_OPERAND] = AXIS(2)}},
}};

static const cut_list rope_cuts = {{
    {.axes = {AXIS(1), AXIS(3), [OUTPUT_OPERAND] = AXIS(1)}}, /* tokens */
    FIRST_ALONG(2),                                           /* heads */
}};

static const cut_list get_rows_cuts = {{
    WITH_IDS(0),
    WITH_IDS(1),
    {.axes = {[1] = AXIS(3), [OUTPUT_OPERAND] = AXIS(2)}}, /* ids */
    {.axes = {AXIS(2)}, .by_id = true},                    /* the table */
}};

static const cut_list set_rows_cuts = {{
    WITH_IDS(0),
    WITH_IDS(1),
    {.axes = {AXIS(2), AXIS(3)}},                          /* ids */
    {.axes = {[OUTPUT_OPERAND] = AXIS(2)}, .by_id = true}, /* the table */
}};

static const cut_list weighted_sum_cuts = {{
    {.axes = {AXIS(1), AXIS(2), AXIS(2), [OUTPUT_OPERAND] = AXIS(2)}}, /* tokens */
}};

static const cut_list shortlist_cuts = {{
    {.axes = {AXIS(2), AXIS(3), [OUTPUT_OPERAND] = AXIS(2)}}, /* rows */
}};

static const cut_list gated_norm_cuts = {{
    {.axes = {AXIS(0), 0, AXIS(0), [OUTPUT_OPERAND] = AXIS(0)}},
    {.axes = {AXIS(1), 0, AXIS(1), [OUTPUT_OPERAND] = AXIS(1)}},
    {.axes = {AXIS(2), AXIS(2), AXIS(2), [OUTPUT_OPERAND] = AXIS(2)}},
}};

static const cut_list expert_shares_cuts = {{ALL_ALONG(2)}};

/* Parameters ----------------------------------------------------------------------------------- */

rope_arguments describe_rope(const bp_node *node) {
    const bp_rope_params *rope = &node->params.rope;
    return (rope_arguments){.pairs = (int)rope->dims / 2,
                            .is_apart = rope->pairing == BP_ROPE_HALVES,
                            .has_factors = node->input[2] != 0,
                            .log2_step = (float)(-2 * log2((double)rope->base) / rope->dims),
                            .position_scale = rope->position_scale,
                            .magnitude = rope->magnitude,
                            .ramp_start = rope->ramp_start,
                            .ramp_width = rope->ramp_end - rope->ramp_start};
}

/* Up to two floats, such as a scale's factor and bias, or a norm's epsilon. */
static void with_floats(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->first = float_from_bits(node->params.words[0]);
    arguments->second = float_from_bits(node->params.words[1]);
}

static void with_order(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->is_descending = node->params.descending != 0;
}

static void with_rope(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->rope = describe_rope(node);
}

static void with_seam(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    uint32_t axis = node->params.axis;
    arguments->shift[axis] = (int)tensors[node->input[0]].shape[axis];
}

static void with_padding(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    for (int axis = 0; axis < BP_RANK; axis++)
        arguments->shift[axis] = (int)node->params.pad.before[axis];
}

static void with_end_token(const bp_node *node, const bp_tensor *tensors,
                           node_arguments *arguments) {
    (void)tensors;
    arguments->end_token = node->params.end_token;
}

static void with_window(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    for (int i = 0; i < 2; i++) {
        arguments->window[i] = (int)node->params.window.size[i];
        arguments->window[2 + i] = (int)node->params.window.stride[i];
        arguments->reach[i] = (int)node->params.window.padding[i];
        arguments->reach[2 + i] = (int)node->params.window.dilation[i];
    }
}

static void with_gate(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->first = node->params.gated_norm.epsilon;
    arguments->mixer.activation = node->params.gated_norm.activation;
    arguments->mixer.gates_first = (int)node->params.gated_norm.gates_first;
}

static void with_taps(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->mixer.activation = node->params.conv.activation;
    arguments->mixer.dilation = (int)node->params.conv.dilation;
}

static void with_heads(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    (void)tensors;
    arguments->first = node->params.delta.epsilon;
    arguments->mixer.tiles_heads = node->params.delta.head_order == BP_HEADS_TILED;
}

static void with_routing(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments) {
    const bp_routing_params *routing = &node->params.routing;
    (void)tensors;
    arguments->first = routing->epsilon;
    arguments->ranking = (ranking_arguments){.count = (int)routing->count,
                                             .scoring = routing->scoring,
                                             .groups = (int)routing->groups,
                                             .groups_used = (int)routing->groups_used,
                                             .normalizes = (int)routing->normalizes,
                                             .factor = routing->factor};
}

/* The table ------------------------------------------------------------------------------------ */

static const gpu_op gpu_ops[] = {
    {BP_OP_MATMUL, KERNEL_plain_product, .cuts = &matmul_cuts},
    {BP_OP_MATMUL_INDEXED, KERNEL_plain_product, .cuts = &matmul_indexed_cuts},
    {BP_OP_ATTENTION, KERNEL_attention, .cuts = &by_head},
    {BP_OP_SELECT_BLOCKS, KERNEL_select_blocks, .cuts = &no_cuts},

    {BP_OP_ADD, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SUB, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_MUL, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_DIV, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SWIGLU, KERNEL_elementwise, .cuts = &any_axis, .is_gate = true},
    {BP_OP_GEGLU, KERNEL_elementwise, .cuts = &any_axis, .is_gate = true},
    {BP_OP_GEGLU_TANH, KERNEL_elementwise, .cuts = &any_axis, .is_gate = true},
    {BP_OP_REGLU, KERNEL_elementwise, .cuts = &any_axis, .is_gate = true},
    {BP_OP_GLU, KERNEL_elementwise, .cuts = &any_axis, .is_gate = true},
    {BP_OP_CLAMPED_SWIGLU, KERNEL_elementwise, .cuts = &any_axis, .describe = with_floats},

    {BP_OP_SCALE, KERNEL_elementwise, .cuts = &any_axis, .describe = with_floats},
    {BP_OP_CLAMP, KERNEL_elementwise, .cuts = &any_axis, .describe = with_floats},
    {BP_OP_RELU, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_GELU, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_GELU_TANH, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SILU, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SIGMOID, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_TANH, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_EXP, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_LOG, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SQRT, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SIN, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_COS, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SOFTPLUS, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_RELU2, KERNEL_elementwise, .cuts = &any_axis},
    {BP_OP_SOFT_CAP, KERNEL_elementwise, .cuts = &any_axis, .describe = with_floats},

    {BP_OP_RMS_NORM, KERNEL_row_sums, .cuts = &whole_rows, .describe = with_floats},
    {BP_OP_L2_NORM, KERNEL_row_sums, .cuts = &whole_rows, .describe = with_floats},
    {BP_OP_LAYER_NORM, KERNEL_row_sums, .cuts = &whole_rows, .describe = with_floats},
    {BP_OP_SOFTMAX, KERNEL_row_sums, .cuts = &whole_rows},
    {BP_OP_SUM, KERNEL_row_sums, .cuts = &whole_rows},
    {BP_OP_MEAN, KERNEL_row_sums, .cuts = &whole_rows},
    {BP_OP_CUMSUM, KERNEL_cumsum, .cuts = &whole_rows},
    {BP_OP_ARGMAX, KERNEL_top_k, .cuts = &whole_rows},
    {BP_OP_TOP_K, KERNEL_top_k, .cuts = &whole_rows},
    {BP_OP_ARGSORT, KERNEL_argsort, .cuts = &whole_rows, .describe = with_order},
    {BP_OP_WEIGHTED_SUM, KERNEL_weighted_sum, .cuts = &weighted_sum_cuts},
    {BP_OP_SHORTLIST, KERNEL_shortlist, .cuts = &shortlist_cuts},
    {BP_OP_GATED_NORM, KERNEL_gated_norm, .cuts = &gated_norm_cuts, .describe = with_gate},
    {BP_OP_PICK_EXPERTS, KERNEL_pick_experts, .cuts = &whole_rows, .describe = with_routing},
    {BP_OP_EXPERT_SHARES, KERNEL_pick_experts, .cuts = &expert_shares_cuts,
     .describe = with_routing},

    {BP_OP_ROPE, KERNEL_rope, .cuts = &rope_cuts, .describe = with_rope},

    {BP_OP_COPY, KERNEL_copy, .cuts = &whole_rows},
    {BP_OP_GET_ROWS, KERNEL_copy, .cuts = &get_rows_cuts},
    {BP_OP_SET_ROWS, KERNEL_copy, .cuts = &set_rows_cuts},
    {BP_OP_CONCAT, KERNEL_gather, .cuts = &no_cuts, .describe = with_seam},
    {BP_OP_PAD, KERNEL_gather, .cuts = &no_cuts, .describe = with_padding},
    {BP_OP_HASH_NGRAMS, KERNEL_hash_ngrams, .cuts = &whole_rows, .describe = with_end_token},

    {BP_OP_SSM_CONV, KERNEL_gather, .cuts = &ssm_conv_cuts},
    {BP_OP_SSM_SCAN, KERNEL_channel_scan, .cuts = &no_cuts},
    {BP_OP_CAUSAL_CONV, KERNEL_causal_conv, .cuts = &no_cuts, .describe = with_taps},
    {BP_OP_SELECTIVE_SCAN, KERNEL_channel_scan, .cuts = &no_cuts},
    {BP_OP_GATED_DELTA, KERNEL_gated_delta, .cuts = &no_cuts, .describe = with_heads},

    {BP_OP_IM2COL, KERNEL_gather, .cuts = &by_image, .describe = with_window},
    {BP_OP_MAX_POOL, KERNEL_gather, .cuts = &by_image_or_channel, .describe = with_window},
    {BP_OP_AVG_POOL, KERNEL_gather, .cuts = &by_image_or_channel, .describe = with_window},
};

const gpu_op split_rows_op = {.function = KERNEL_split_rows, .cuts = &whole_rows};

const gpu_op *find_gpu_op(uint32_t op) {
    for (size_t i = 0; i < COUNT_OF(gpu_ops); i++)
        if (gpu_ops[i].op == op)
            return &gpu_ops[i];
    return NULL;
}
