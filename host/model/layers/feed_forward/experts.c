/* A mixture of experts: a router picks a few for each token, and their results are weighed.
 *
 * The norm is repeated for each group of products, as it costs nothing once it is fused into them.
 */
#include <math.h>

#include "host/model/layers/builder.h"

/* Both are [tokens, used]. */
typedef struct {
    bp_value chosen, shares;
} routing;

/* This needs no op that came after ABI 1.0. */
static routing route_by_softmax(builder *b, bp_value scores) {
    const experts_description *experts = &b->model->experts;
    int64_t tokens = bp_graph_shape(b->graph, scores).dim[2];
    bp_value chosen = bp_top_k(b->graph, scores, (uint32_t)experts->used);
    if (!experts->normalises_shares)
        scores = bp_unary(b->graph, BP_OP_SOFTMAX, scores);

    scores = bp_reshape(b->graph, scores, bp_shape3(tokens, experts->count, 1));
    bp_value shares = bp_get_rows(b->graph, scores, chosen);
    shares = bp_reshape(b->graph, shares, bp_shape2(tokens, experts->used));

    /* A softmax over the chosen equals one over all, scaled to a sum of 1. */
    if (experts->normalises_shares)
        shares = bp_unary(b->graph, BP_OP_SOFTMAX, shares);
    return (routing){chosen, shares};
}

/* `scales` has a factor for each expert, or is 0. */
static routing route(builder *b, bp_value scores, bp_value scales) {
    const experts_description *experts = &b->model->experts;
    if (!experts->scores_by_sigmoid && !scales)
        return route_by_softmax(b, scores);

    /* Transformers starts a bias that it doesn't find at zero. */
    bp_value bias = 0;
    if (experts->biases_choice)
        bias = use_floats(b, (weight_request){.role = TENSOR_CHOICE_BIAS, .is_optional = true}, 1,
                          experts->count);

    bp_routing_params params = {
        .count = (uint32_t)experts->used,
        .scoring = experts->scores_by_sigmoid ? BP_OP_SIGMOID : BP_OP_SOFTMAX,
        .groups = (uint32_t)experts->groups,
        .groups_used = (uint32_t)experts->groups_used,
        .normalizes = experts->normalises_shares,
        .epsilon = experts->share_epsilon,
        .factor = experts->share_scale,
    };
    bp_value chosen = bp_pick_experts(b->graph, scores, bias, params);
    return (routing){chosen, bp_expert_shares(b->graph, scores, chosen, scales, params)};
}

static bp_value multiply_chosen(builder *b, bp_value x, bp_value chosen, tensor_role role,
                                int64_t outputs) {
    weight *matrices = get_experts(
        b, (weight_request){.role = role, .rows = outputs, .columns = features_of(b, x)});
    sum_squares(b, matrices, x, chosen);
    return multiply_by_experts(b, x, matrices, chosen);
}

static bp_value add_chosen_biases(builder *b, bp_value y, bp_value chosen, tensor_role role) {
    if (is_folder(b) && !b->model->has_bias[role])
        return y;

    weight *biases = get_experts(
        b, (weight_request){
               .role = role, .is_bias = true, .rows = features_of(b, y), .as_floats = true});
    if (!biases)
        return y;

    bp_shape shape = bp_graph_shape(b->graph, y);
    bp_value ids = bp_reshape(b->graph, chosen, bp_shape1(shape.dim[1] * shape.dim[2]));
    bp_value rows = bp_get_rows(b->graph, use_weight(b, biases), ids);
    return add(b, y, bp_reshape(b->graph, rows, shape));
}

static bp_value hidden_of_chosen(builder *b, bp_value x, bp_value chosen) {
    const experts_description *experts = &b->model->experts;
    if (experts->is_plain)
        return activate(b, multiply_chosen(b, x, chosen, TENSOR_EXPERT_UP, experts->size));

    bp_value gate = multiply_chosen(b, x, chosen, TENSOR_EXPERT_GATE, experts->size);
    bp_value up = multiply_chosen(b, x, chosen, TENSOR_EXPERT_UP, experts->size);
    gate = add_chosen_biases(b, gate, chosen, TENSOR_EXPERT_GATE);
    up = add_chosen_biases(b, up, chosen, TENSOR_EXPERT_UP);

    if (experts->clamping.limit != 0)
        return bp_clamped_swiglu(b->graph, gate, up, experts->clamping);
    return activate_gated(b, gate, up);
}

/* x is [tokens, 1, features]. The addend may be 0. */
static bp_value through_chosen(builder *b, bp_value x, routing choice, bp_value addend) {
    bp_value y = hidden_of_chosen(b, x, choice.chosen);
    y = multiply_chosen(b, y, choice.chosen, TENSOR_EXPERT_DOWN, features_of(b, x));
    y = add_chosen_biases(b, y, choice.chosen, TENSOR_EXPERT_DOWN);
    return bp_weighted_sum(b->graph, y, choice.shares, addend);
}

/* What is read from several streams is normed already. */
static bp_value normed(builder *b, bp_value x) {
    return b->model->streams.count ? x : norm(b, x, TENSOR_FEED_FORWARD_NORM);
}

static bp_value add_if_any(builder *b, bp_value addend, bp_value y) {
    return addend ? add(b, addend, y) : y;
}

bp_value mix_experts(builder *b, bp_value x, bp_value addend) {
    const experts_description *experts = &b->model->experts;
    bp_value input = normed(b, x), shared_share = 0;
    bp_value scores = linear(b, input, TENSOR_ROUTER, experts->count);
    if (experts->gates_shared)
        shared_share = linear(b, input, TENSOR_SHARED_ROUTER, 1);
    routing choice = route(b, scores, 0);

    if (experts->shared_size)
        addend = add_if_any(b, addend, shared_expert(b, normed(b, x), shared_share));
    if (!experts->latent_size)
        return through_chosen(b, normed(b, split_heads(b, x, 1)), choice, addend);

    bp_value y = linear(b, normed(b, x), TENSOR_INTO_EXPERTS, experts->latent_size);
    y = through_chosen(b, split_heads(b, y, 1), choice, 0);
    return add_if_any(b, addend, linear(b, y, TENSOR_OUT_OF_EXPERTS, b->model->width));
}

bp_value gated_and_experts(builder *b, bp_value x) {
    const model_description *model = b->model;
    bp_value gated = gated_feed_forward(b, norm(b, x, TENSOR_FEED_FORWARD_NORM));
    gated = norm(b, gated, TENSOR_AFTER_GATED_NORM);

    /* GGUF keeps these weights unscaled too. */
    weight_request router_norm = {.role = TENSOR_ROUTER_NORM};
    if (!b->net->options.is_for_gguf)
        router_norm.scale = 1 / sqrtf((float)model->width);
    bp_value y =
        bp_rms_norm(b->graph, x, use_floats(b, router_norm, 1, model->width), model->epsilon);
    bp_value scores = linear(b, y, TENSOR_ROUTER, model->experts.count);
    bp_value scales =
        use_floats(b, (weight_request){.role = TENSOR_EXPERT_SCALES}, 1, model->experts.count);
    routing choice = route(b, scores, scales);

    y = through_chosen(b, norm(b, split_heads(b, x, 1), TENSOR_EXPERTS_NORM), choice, 0);
    return add(b, gated, norm(b, y, TENSOR_AFTER_EXPERTS_NORM));
}
