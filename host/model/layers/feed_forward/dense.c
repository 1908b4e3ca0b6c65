/* The feed-forward part of a layer, plain or gated, and the shared expert, which is one too. */
#include "host/model/layers/builder.h"

static const struct {
    uint32_t plain, gated;
} activation_ops[] = {
    [ACTIVATION_SILU] = {BP_OP_SILU, BP_OP_SWIGLU},
    [ACTIVATION_GELU_TANH] = {BP_OP_GELU_TANH, BP_OP_GEGLU_TANH},
    [ACTIVATION_RELU2] = {.plain = BP_OP_RELU2},
    [ACTIVATION_GELU] = {BP_OP_GELU, BP_OP_GEGLU},
    [ACTIVATION_RELU] = {BP_OP_RELU, BP_OP_REGLU},
    [ACTIVATION_TANH] = {.plain = BP_OP_TANH},
    [ACTIVATION_SIGMOID] = {BP_OP_SIGMOID, BP_OP_GLU},
};

bp_value activate_by(builder *b, bp_value x, activation_kind activation) {
    if (activation == ACTIVATION_NONE)
        return x;
    return bp_unary(b->graph, activation_ops[activation].plain, x);
}

bp_value activate(builder *b, bp_value x) {
    return activate_by(b, x, b->model->activation);
}

bp_value activate_gated(builder *b, bp_value gate, bp_value up) {
    uint32_t op = activation_ops[b->model->activation].gated;
    if (!op)
        return bp_binary(b->graph, BP_OP_MUL, activate(b, gate), up);
    return bp_binary(b->graph, op, gate, up);
}

static int64_t layer_size(const builder *b) {
    int64_t own = b->model->layers[b->layer].feed_forward_size;
    return own ? own : b->model->feed_forward.size;
}

static bp_value gated_hidden(builder *b, bp_value x, tensor_role gate_role, tensor_role up_role,
                             int64_t size) {
    weight_request matrix = {
        .role = gate_role, .rows = size, .joined = {TENSOR_GATE_UP, 0, 2 * size}};
    bp_value gate = linear_part(b, x, matrix, 0, size);

    matrix.role = up_role;
    matrix.joined.first = size;
    return activate_gated(b, gate, linear_part(b, x, matrix, 0, size));
}

bp_value plain_feed_forward(builder *b, bp_value x) {
    x = activate(b, linear(b, x, TENSOR_UP, layer_size(b)));
    return linear(b, x, TENSOR_DOWN, b->model->width);
}

bp_value gated_feed_forward(builder *b, bp_value x) {
    int64_t size = layer_size(b);
    if (b->model->feed_forward.joins_gate_and_up) {
        weight_request joined = {.role = TENSOR_UP, .rows = 2 * size};
        bp_value gate = linear_part(b, x, joined, 0, size);
        x = activate_gated(b, gate, linear_part(b, x, joined, size, size));
    } else {
        x = gated_hidden(b, x, TENSOR_GATE, TENSOR_UP, size);
    }
    return linear(b, x, TENSOR_DOWN, b->model->width);
}

bp_value shared_expert(builder *b, bp_value x, bp_value share) {
    const experts_description *experts = &b->model->experts;
    if (experts->is_plain)
        x = activate(b, linear(b, x, TENSOR_SHARED_UP, experts->shared_size));
    else
        x = gated_hidden(b, x, TENSOR_SHARED_GATE, TENSOR_SHARED_UP, experts->shared_size);

    /* Weighing here leaves the last product free to be fused with the residual. */
    if (share)
        x = bp_binary(b->graph, BP_OP_GLU, share, x);
    return linear(b, x, TENSOR_SHARED_DOWN, b->model->width);
}
