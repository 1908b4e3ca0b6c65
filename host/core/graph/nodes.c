/* A function for each op, over bp_graph_add. */
#include "graph.h"

#define NODE(...) bp_graph_add(graph, &(bp_node){__VA_ARGS__}, sizeof(bp_node))

/* C zeroes only the named member of a union, but the words beyond it must be zero too. */
static bp_params widen(const void *params, size_t size) {
    bp_params all = {.words = {0}};
    memcpy(&all, params, size);
    return all;
}
#define PARAMS(value) .params = widen(&(value), sizeof(value))

bp_value bp_matmul(bp_graph *graph, bp_value x, bp_value weight, uint32_t precision) {
    return NODE(.op = BP_OP_MATMUL, .precision = precision, .input = {x, weight});
}

bp_value bp_matmul_indexed(bp_graph *graph, bp_value x, bp_value experts, bp_value ids,
                           uint32_t precision) {
    return NODE(.op = BP_OP_MATMUL_INDEXED, .precision = precision, .input = {x, experts, ids});
}

bp_value bp_attention(bp_graph *graph, bp_value q, bp_value k, bp_value v, bp_value sequences,
                      bp_value mask, bp_value sinks, bp_attention_params params,
                      uint32_t precision) {
    return NODE(.op = BP_OP_ATTENTION, .precision = precision,
                .input = {q, k, v, sequences, mask, sinks}, PARAMS(params));
}

bp_value bp_select_blocks(bp_graph *graph, bp_value q, bp_value k, bp_value sequences,
                          bp_selection_params params) {
    return NODE(.op = BP_OP_SELECT_BLOCKS, .input = {q, k, sequences}, PARAMS(params));
}

bp_value bp_unary(bp_graph *graph, uint32_t op, bp_value x) {
    return NODE(.op = op, .input = {x});
}

bp_value bp_binary(bp_graph *graph, uint32_t op, bp_value a, bp_value b) {
    return NODE(.op = op, .input = {a, b});
}

bp_value bp_scale(bp_graph *graph, bp_value x, float factor, float bias) {
    bp_scale_params params = {factor, bias};
    return NODE(.op = BP_OP_SCALE, .input = {x}, PARAMS(params));
}

bp_value bp_clamp(bp_graph *graph, bp_value x, float low, float high) {
    bp_clamp_params params = {low, high};
    return NODE(.op = BP_OP_CLAMP, .input = {x}, PARAMS(params));
}

bp_value bp_soft_cap(bp_graph *graph, bp_value x, float cap) {
    return NODE(.op = BP_OP_SOFT_CAP, .input = {x}, PARAMS(cap));
}

bp_value bp_clamped_swiglu(bp_graph *graph, bp_value gate, bp_value up, bp_swiglu_params params) {
    return NODE(.op = BP_OP_CLAMPED_SWIGLU, .input = {gate, up}, PARAMS(params));
}

bp_value bp_rms_norm(bp_graph *graph, bp_value x, bp_value weight, float epsilon) {
    return NODE(.op = BP_OP_RMS_NORM, .input = {x, weight}, PARAMS(epsilon));
}

bp_value bp_l2_norm(bp_graph *graph, bp_value x, float epsilon) {
    return NODE(.op = BP_OP_L2_NORM, .input = {x}, PARAMS(epsilon));
}

bp_value bp_layer_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value bias, float epsilon) {
    return NODE(.op = BP_OP_LAYER_NORM, .input = {x, weight, bias}, PARAMS(epsilon));
}

bp_value bp_gated_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value gate,
                       bp_gated_norm_params params) {
    if (!params.activation)
        params.activation = BP_OP_SILU;

    return NODE(.op = BP_OP_GATED_NORM, .input = {x, weight, gate}, PARAMS(params));
}

bp_value bp_top_k(bp_graph *graph, bp_value x, uint32_t count) {
    return NODE(.op = BP_OP_TOP_K, .input = {x}, PARAMS(count));
}

bp_value bp_argsort(bp_graph *graph, bp_value x, uint32_t descending) {
    return NODE(.op = BP_OP_ARGSORT, .input = {x}, PARAMS(descending));
}

bp_value bp_shortlist(bp_graph *graph, bp_value x, bp_value scales, uint32_t count) {
    return NODE(.op = BP_OP_SHORTLIST, .input = {x, scales}, PARAMS(count));
}

static void complete_routing(bp_routing_params *params) {
    params->groups = MAX(params->groups, 1);
    if (!params->groups_used)
        params->groups_used = params->groups;
    if (params->factor == 0)
        params->factor = 1;
}

bp_value bp_pick_experts(bp_graph *graph, bp_value logits, bp_value bias,
                         bp_routing_params params) {
    complete_routing(&params);
    return NODE(.op = BP_OP_PICK_EXPERTS, .input = {logits, bias}, PARAMS(params));
}

bp_value bp_expert_shares(bp_graph *graph, bp_value logits, bp_value ids, bp_value scales,
                          bp_routing_params params) {
    complete_routing(&params);
    return NODE(.op = BP_OP_EXPERT_SHARES, .input = {logits, ids, scales}, PARAMS(params));
}

bp_value bp_weighted_sum(bp_graph *graph, bp_value x, bp_value weights, bp_value addend) {
    return NODE(.op = BP_OP_WEIGHTED_SUM, .input = {x, weights, addend});
}

bp_value bp_rope(bp_graph *graph, bp_value x, bp_value positions, bp_value factors,
                 bp_rope_params params) {
    if (params.position_scale == 0)
        params.position_scale = 1;
    if (params.magnitude == 0)
        params.magnitude = 1;

    return NODE(.op = BP_OP_ROPE, .input = {x, positions, factors}, PARAMS(params));
}

bp_value bp_copy(bp_graph *graph, bp_value x, uint32_t type) {
    return NODE(.op = BP_OP_COPY, .input = {x}, PARAMS(type));
}

bp_value bp_copy_to(bp_graph *graph, bp_value state, bp_value x) {
    /* An output of 0 would ask for a new tensor; this makes it the error that it is. */
    return NODE(.op = BP_OP_COPY, .output = state, .input = {state ? x : 0});
}

bp_value bp_set_rows(bp_graph *graph, bp_value state, bp_value rows, bp_value ids) {
    return NODE(.op = BP_OP_SET_ROWS, .output = state, .input = {rows, ids});
}

bp_value bp_get_rows(bp_graph *graph, bp_value table, bp_value ids) {
    return NODE(.op = BP_OP_GET_ROWS, .input = {table, ids});
}

bp_value bp_concat(bp_graph *graph, bp_value a, bp_value b, uint32_t axis) {
    return NODE(.op = BP_OP_CONCAT, .input = {a, b}, PARAMS(axis));
}

bp_value bp_pad(bp_graph *graph, bp_value x, bp_pad_params params) {
    return NODE(.op = BP_OP_PAD, .input = {x}, PARAMS(params));
}

bp_value bp_hash_ngrams(bp_graph *graph, bp_value tokens, bp_value constants, int32_t end_token) {
    return NODE(.op = BP_OP_HASH_NGRAMS, .input = {tokens, constants}, PARAMS(end_token));
}

bp_value bp_ssm_conv(bp_graph *graph, bp_value x, bp_value weight, bp_value bias) {
    return NODE(.op = BP_OP_SSM_CONV, .input = {x, weight, bias});
}

bp_value bp_ssm_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                     bp_value b, bp_value c, bp_value slots) {
    return NODE(.op = BP_OP_SSM_SCAN, .input = {state, x, dt, a, b, c, slots});
}

bp_value bp_causal_conv(bp_graph *graph, bp_value state, bp_value x, bp_value weight, bp_value bias,
                        bp_value runs, bp_conv_params params) {
    params.dilation = MAX(params.dilation, 1);
    return NODE(.op = BP_OP_CAUSAL_CONV, .input = {state, x, weight, runs, bias}, PARAMS(params));
}

bp_value bp_selective_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                           bp_value b, bp_value c, bp_value runs) {
    return NODE(.op = BP_OP_SELECTIVE_SCAN, .input = {state, x, dt, a, b, c, runs});
}

bp_value bp_gated_delta(bp_graph *graph, bp_value state, bp_value qkv, bp_value dt, bp_value beta,
                        bp_value a, bp_value dt_bias, bp_value runs, bp_delta_params params) {
    return NODE(.op = BP_OP_GATED_DELTA, .input = {state, qkv, dt, beta, a, dt_bias, runs},
                PARAMS(params));
}

bp_value bp_window(bp_graph *graph, uint32_t op, bp_value x, bp_window_params params) {
    for (int side = 0; side < 2; side++) {
        params.stride[side] = MAX(params.stride[side], 1);
        params.dilation[side] = MAX(params.dilation[side], 1);
    }

    return NODE(.op = op, .input = {x}, PARAMS(params));
}

/* Whether an op made it, so that it is contiguous and nothing else will write it. */
static bool is_result_of_op(const bp_tensor *tensor, bp_value value) {
    return tensor->base == value &&
           (tensor->role == BP_ROLE_SCRATCH || tensor->role == BP_ROLE_OUTPUT);
}

bp_value bp_graph_output(bp_graph *graph, bp_value value) {
    const bp_tensor *tensor = graph_operand(graph, value);
    if (!tensor)
        return 0;

    if (!is_result_of_op(tensor, value)) {
        bool is_plain = bp_block_values(tensor->type) == 1;
        value = bp_copy(graph, value, is_plain ? tensor->type : BP_TYPE_F32);
        if (!value)
            return 0;
    }

    /* Its views take the role too. */
    for (bp_value later = value; later < graph->contents.tensor_count; later++)
        if (graph->tensors[later].base == value)
            graph->tensors[later].role = BP_ROLE_OUTPUT;
    return value;
}
