/* The layers that architectures share. */
#include "architecture.h"

int64_t features_of(const builder *b, bp_value x) {
    return bp_graph_shape(b->graph, x).dim[3];
}

static uint32_t precision_beside(const builder *b, const weight *matrix) {
    switch (b->net->options.activations) {
    case BP_ACTIVATIONS_F32: return BP_PRECISION_F32;
    case BP_ACTIVATIONS_F16: return BP_PRECISION_F16;
    case BP_ACTIVATIONS_Q8: return BP_PRECISION_Q8;
    default:
        return matrix && bp_block_values(matrix->type) > 1 ? BP_PRECISION_Q8 : BP_PRECISION_F16;
    }
}

bp_value embed(builder *b, names table) {
    bp_value rows = matrix_of(b, table, 0, b->sizes->width);
    b->net->vocabulary_size = bp_graph_shape(b->graph, rows).dim[2];
    return bp_get_rows(b->graph, rows, b->ids);
}

bp_value add(builder *b, bp_value x, bp_value y) {
    return bp_binary(b->graph, BP_OP_ADD, x, y);
}

static bp_value vector_of(builder *b, weight_request request, const char *suffix, int64_t size) {
    request.suffix = suffix;
    request.rows = 1;
    request.columns = size;
    request.as_floats = true;
    return use_weight(b, find_weight(b, request));
}

bp_value linear_part(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count) {
    if (!x)
        return 0;
    matrix.columns = features_of(b, x);
    weight *whole = find_weight(b, matrix);
    bp_value y =
        bp_matmul(b->graph, x, use_rows(b, whole, first, count), precision_beside(b, whole));
    matrix.is_optional = true;
    bp_value bias = vector_of(b, matrix, ".bias", matrix.rows);
    if (bias && count < matrix.rows)
        bias = bp_slice(b->graph, bias, 3, first, count);
    return bias ? add(b, y, bias) : y;
}

bp_value linear(builder *b, bp_value x, names tensor, int64_t outputs) {
    return linear_part(b, x, (weight_request){.name = tensor, .rows = outputs}, 0, outputs);
}

bp_value scaled_rms_norm(builder *b, bp_value x, names tensor, float factor) {
    weight_request request = {
        .name = tensor,
        .changes = {.shift = b->net->architecture->folder_centres_norms, .factor = factor}};
    return x ? bp_rms_norm(b->graph, x, vector_of(b, request, NULL, features_of(b, x)),
                           b->sizes->epsilon)
             : 0;
}

bp_value rms_norm(builder *b, bp_value x, names tensor) {
    return scaled_rms_norm(b, x, tensor, 0);
}

bp_value layer_norm(builder *b, bp_value x, names tensor) {
    if (!x)
        return 0;
    weight_request request = {.name = tensor};
    bp_value scales = vector_of(b, request, NULL, features_of(b, x));
    return bp_layer_norm(b->graph, x, scales, vector_of(b, request, ".bias", features_of(b, x)),
                         b->sizes->epsilon);
}

bp_value feed_forward(builder *b, bp_value x, uint32_t gating) {
    bp_value gate = linear(b, x, NAMES("ffn_gate", "mlp.gate_proj"), b->sizes->ffn);
    bp_value up = linear(b, x, NAMES("ffn_up", "mlp.up_proj"), b->sizes->ffn);
    return linear(b, bp_binary(b->graph, gating, gate, up), NAMES("ffn_down", "mlp.down_proj"),
                  b->sizes->width);
}

static bp_value through_experts(builder *b, bp_value x, bp_value ids, names tensor, int half,
                                int64_t outputs) {
    if (!x)
        return 0;
    weight *matrices =
        find_experts(b, tensor, half < 0 ? "mlp.experts.down_proj" : "mlp.experts.gate_up_proj",
                     half, outputs, features_of(b, x));
    return bp_matmul_indexed(b->graph, x, use_weight(b, matrices), ids,
                             precision_beside(b, matrices));
}

bp_value add_experts(builder *b, bp_value x, names norm) {
    const model_sizes *s = b->sizes;
    bp_graph *graph = b->graph;
    int64_t tokens = bp_graph_shape(graph, x).dim[2];
    bp_value scores =
        linear(b, rms_norm(b, x, norm), NAMES("ffn_gate_inp", "mlp.gate"), s->experts);
    bp_value ids = bp_top_k(graph, scores, (uint32_t)s->experts_used);
    if (!s->shares_add_up)
        scores = bp_unary(graph, BP_OP_SOFTMAX, scores);
    bp_value shares = bp_reshape(
        graph, bp_get_rows(graph, bp_reshape(graph, scores, bp_shape3(tokens, s->experts, 1)), ids),
        bp_shape2(tokens, s->experts_used));
    if (s->shares_add_up)
        shares = bp_unary(graph, BP_OP_SOFTMAX, shares);
    /* The norm is repeated, as it costs nothing once it is fused into the products. */
    bp_value h = rms_norm(b, bp_reshape(graph, x, bp_shape3(tokens, 1, s->width)), norm);
    bp_value gate = through_experts(b, h, ids, NAMES("ffn_gate_exps", "gate_proj"), 0, s->ffn);
    bp_value up = through_experts(b, h, ids, NAMES("ffn_up_exps", "up_proj"), 1, s->ffn);
    h = through_experts(b, bp_binary(graph, BP_OP_SWIGLU, gate, up), ids,
                        NAMES("ffn_down_exps", "down_proj"), -1, s->width);
    return bp_weighted_sum(graph, h, shares, x);
}

bp_value layer_state(builder *b, int side, const char *name, uint32_t type, bp_shape shape) {
    bp_resource *state = &b->net->states[2 * b->layer + side];
    if (b->status == BP_OK && bp_graph_status(b->graph, NULL) == BP_OK && !*state) {
        char full_name[48];
        format_into(full_name, sizeof full_name, "blk.%jd.%s", (intmax_t)b->layer, name);
        b->status = bp_session_add_state(b->net->session, full_name, type, shape, state, b->error);
    }
    return bp_graph_use(b->graph, *state);
}

bp_value keep_needed(builder *b, bp_value x) {
    return b->layer == b->sizes->layers - 1 && b->rows < b->tokens
               ? bp_slice(b->graph, x, 2, b->tokens - b->rows, b->rows)
               : x;
}

bp_value project_logits(builder *b, bp_value x, names table) {
    const names output = {"output", "lm_head"};
    /* A folder says whether it is tied; one that isn't must not quietly run on the wrong matrix. */
    bool tied = json_number_or(b->net->config, "tie_word_embeddings", !has_tensor(b, output)) != 0;
    bp_value logits = linear(b, x, tied ? table : output, b->net->vocabulary_size);
    float cap = b->sizes->logit_cap;
    if (cap == 0)
        return logits;
    logits = bp_unary(b->graph, BP_OP_TANH, bp_scale(b->graph, logits, 1 / cap, 0));
    return bp_scale(b->graph, logits, cap, 0);
}
