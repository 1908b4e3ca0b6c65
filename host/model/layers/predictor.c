/* Multi-token prediction. The predictor is one more layer, which takes a token together with the
 * model's last hidden state before it, and guesses the next token. Its own state then stands in for
 * the model's, so that it can guess further.
 *
 * What it caches for a token depends on no later token, so its cache shares the model's pages. */
#include "builder.h"

bool files_hold_predictor(const network *net) {
    weight_request input_norm = {.role = TENSOR_PREDICTOR_TOKEN_NORM,
                                 .layer = net->model->layer_count};
    return net->model->may_have_predictor && has_tensor(&net->weights, input_norm);
}

static bp_value use_kept_states(builder *b) {
    network *net = b->net;
    int64_t features = b->model->width * MAX(b->model->streams.count, 1);
    if (!net->kept_states && !has_failed(b))
        b->status = bp_session_add_state(net->session, "hidden_states", BP_TYPE_F32,
                                         bp_shape2(net->options.predictor_states, features),
                                         &net->kept_states, b->error);
    return bp_graph_use(b->graph, net->kept_states);
}

static void keep_states(builder *b, bp_value states) {
    bp_set_rows(b->graph, use_kept_states(b), states, b->ends->own_states);
}

/* Each stream goes through the matrix on its own, beside the same token. */
static bp_value enter_with_streams(builder *b, bp_value token, bp_value earlier) {
    const int64_t width = b->model->width, count = b->model->streams.count;
    const bp_shape by_stream = bp_shape2(b->ends->shape.tokens * count, width);
    earlier =
        bp_reshape(b->graph, norm_streams(b, earlier, TENSOR_PREDICTOR_STATE_NORM), by_stream);

    bp_value x;
    if (layer_has_tensor(b, (weight_request){.role = TENSOR_PREDICTOR_TOKEN_INPUT})) {
        token = spread_streams(b, linear(b, token, TENSOR_PREDICTOR_TOKEN_INPUT, width));
        x = linear(b, earlier, TENSOR_PREDICTOR_STATE_INPUT, width);
        x = add(b, x, bp_reshape(b->graph, token, by_stream));
    } else {
        token = bp_reshape(b->graph, spread_streams(b, token), by_stream);
        x = linear(b, bp_concat(b->graph, token, earlier, 3), TENSOR_PREDICTOR_INPUT, width);
    }
    return bp_reshape(b->graph, x, bp_shape2(b->ends->shape.tokens, count * width));
}

bp_value enter_predictor(builder *b, bp_value embedded) {
    b->layer = b->model->layer_count;
    bp_value token = norm(b, embedded, TENSOR_PREDICTOR_TOKEN_NORM);
    bp_value earlier = bp_get_rows(b->graph, use_kept_states(b), b->ends->earlier_states);
    if (b->model->streams.count)
        return enter_with_streams(b, token, earlier);

    bp_value both = bp_concat(b->graph, token, norm(b, earlier, TENSOR_PREDICTOR_STATE_NORM), 3);
    return linear(b, both, TENSOR_PREDICTOR_INPUT, b->model->width);
}

bp_value leave_predictor(builder *b, bp_value x) {
    if (b->model->streams.count) {
        keep_states(b, x);
        return read_streams(b, x, BEFORE_GUESSES).mix;
    }

    x = norm(b, x, TENSOR_PREDICTOR_OUTPUT_NORM);
    keep_states(b, x);
    return x;
}

void fill_predictors_cache(builder *b, bp_value embedded, bp_value states) {
    keep_states(b, states);
    bp_value x = enter_predictor(b, embedded);
    if (b->model->streams.count)
        x = read_streams(b, x, BEFORE_MIXER).mix;
    else
        x = norm(b, x, TENSOR_MIXER_NORM);

    if (b->model->attention.latent.size)
        cache_latent_attention(b, x);
    else
        cache_attention(b, x);
}
