/* The feed-forward part of a layer: plain, gated, or a mixture of experts. */
#include "builder.h"

static const struct {
    uint32_t plain, gated;
} activation_ops[] = {
    [ACTIVATION_SILU] = {BP_OP_SILU, BP_OP_SWIGLU},
    [ACTIVATION_GELU_TANH] = {BP_OP_GELU_TANH, BP_OP_GEGLU_TANH},
};

static bp_value activate_gated(builder *b, bp_value gate, bp_value up) {
    return bp_binary(b->graph, activation_ops[b->model->activation].gated, gate, up);
}

bp_value plain_feed_forward(builder *b, bp_value x) {
    x = linear(b, x, TENSOR_UP, b->model->feed_forward.size);
    x = bp_unary(b->graph, activation_ops[b->model->activation].plain, x);
    return linear(b, x, TENSOR_DOWN, b->model->width);
}

bp_value gated_feed_forward(builder *b, bp_value x) {
    int64_t size = b->model->feed_forward.size;
    bp_value gate, up;
    if (b->model->feed_forward.joins_gate_and_up) {
        weight_request joined = {.role = TENSOR_UP, .rows = 2 * size};
        gate = linear_part(b, x, joined, 0, size);
        up = linear_part(b, x, joined, size, size);
    } else {
        gate = linear(b, x, TENSOR_GATE, size);
        up = linear(b, x, TENSOR_UP, size);
    }

    return linear(b, activate_gated(b, gate, up), TENSOR_DOWN, b->model->width);
}

/* The weight of each chosen expert, as [tokens, used]. */
static bp_value shares_of(builder *b, bp_value scores, bp_value chosen, int64_t tokens) {
    const experts_description *experts = &b->model->experts;
    if (!experts->normalises_shares)
        scores = bp_unary(b->graph, BP_OP_SOFTMAX, scores);

    scores = bp_reshape(b->graph, scores, bp_shape3(tokens, experts->count, 1));
    bp_value shares = bp_get_rows(b->graph, scores, chosen);
    shares = bp_reshape(b->graph, shares, bp_shape2(tokens, experts->used));

    /* A softmax over the chosen equals one over all, scaled to a sum of 1. */
    if (experts->normalises_shares)
        shares = bp_unary(b->graph, BP_OP_SOFTMAX, shares);
    return shares;
}

static bp_value through_experts(builder *b, bp_value x, bp_value chosen, tensor_role role,
                                int64_t outputs) {
    weight *matrices = get_experts(
        b, (weight_request){.role = role, .rows = outputs, .columns = features_of(b, x)});
    return bp_matmul_indexed(b->graph, x, use_weight(b, matrices), chosen,
                             precision_beside(b, matrices));
}

bp_value add_experts(builder *b, bp_value x) {
    const experts_description *experts = &b->model->experts;
    int64_t width = b->model->width;
    int64_t tokens = bp_graph_shape(b->graph, x).dim[2];

    bp_value scores =
        linear(b, norm(b, x, TENSOR_FEED_FORWARD_NORM), TENSOR_ROUTER, experts->count);
    bp_value chosen = bp_top_k(b->graph, scores, (uint32_t)experts->used);
    bp_value shares = shares_of(b, scores, chosen, tokens);

    /* The norm is repeated, as it costs nothing once it is fused into the products. */
    bp_value y = bp_reshape(b->graph, x, bp_shape3(tokens, 1, width));
    y = norm(b, y, TENSOR_FEED_FORWARD_NORM);
    bp_value gate = through_experts(b, y, chosen, TENSOR_EXPERT_GATE, experts->size);
    bp_value up = through_experts(b, y, chosen, TENSOR_EXPERT_UP, experts->size);
    y = through_experts(b, activate_gated(b, gate, up), chosen, TENSOR_EXPERT_DOWN, width);

    return bp_weighted_sum(b->graph, y, shares, x);
}
