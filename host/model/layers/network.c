/* The whole network: the embedding, the stack of layers, and the logits or the head. */
#include "builder.h"

bp_status open_network(network *net, const bp_model *files, const model_description *model,
                       network_options options, bp_host *host, bp_error *error) {
    *net = (network){.model = model, .options = options, .largest_piece = find_largest_piece(host)};
    TRY(open_weight_table(&net->weights, files, model->layout, error));
    TRY(choose_output(&net->weights, model->may_tie_output, options.is_for_gguf, &net->output,
                      error));

    net->weights.predictor_layer = model->layer_count;
    net->has_predictor = options.predictor_states && files_hold_predictor(net);
    excuse_layers(&net->weights, model->layer_count, model->prediction_layers);
    TRY(open_adapter_table(&net->adapters, &net->weights, options.adapters, error));

    net->states = NEW_ARRAY(bp_resource, STATES_PER_LAYER * (model->layer_count + 1));
    net->paged = NEW_ARRAY(paged_state, STATES_PER_LAYER * (model->layer_count + 1));
    if (!net->states || !net->paged)
        return NO_MEMORY(error);
    return bp_session_create(host, &net->session, error);
}

void close_network(network *net) {
    bp_session_destroy(net->session);
    close_adapter_table(&net->adapters);
    close_weight_table(&net->weights);
    free(net->states);
    free(net->paged);
}

static bp_value mix_tokens(builder *b, bp_value x) {
    switch (b->model->layers[b->layer].mixer) {
    case MIXER_STATE_SPACE: return state_space(b, x);
    case MIXER_MAMBA2: return mamba2(b, x);
    case MIXER_DELTA_NET: return delta_net(b, x);
    case MIXER_SHORT_CONVOLUTION: return short_convolution(b, x);
    default: break;
    }

    if (b->model->attention.latent.size)
        return latent_attention(b, x);
    return attention(b, x);
}

/* What a part adds to the residual, given its result. */
static bp_value finish_part(builder *b, bp_value y, tensor_role norm_after) {
    if (b->model->norms_results)
        y = norm(b, y, norm_after);
    return scale_by(b, y, b->model->residual_scale);
}

static bp_value add_mixer(builder *b, bp_value x) {
    if (b->model->layers[b->layer].mixer == MIXER_NONE)
        return keep_needed(b, x);

    bool is_normed = !b->model->layers[b->layer].skips_mixer_norm;
    bp_value y = mix_tokens(b, is_normed ? norm(b, x, TENSOR_MIXER_NORM) : x);
    y = finish_part(b, y, TENSOR_AFTER_MIXER_NORM);
    return add(b, keep_needed(b, x), y);
}

static bp_value add_feed_forward(builder *b, bp_value x) {
    bp_value y;
    switch (b->model->layers[b->layer].feed_forward) {
    case FEED_FORWARD_NONE: return x;
    case FEED_FORWARD_PLAIN: y = plain_feed_forward(b, norm(b, x, TENSOR_FEED_FORWARD_NORM)); break;
    case FEED_FORWARD_GATED: y = gated_feed_forward(b, norm(b, x, TENSOR_FEED_FORWARD_NORM)); break;
    case FEED_FORWARD_GATED_AND_EXPERTS: y = gated_and_experts(b, x); break;
    default:
        if (b->model->residual_scale == 0)
            return mix_experts(b, x, x);
        y = mix_experts(b, x, 0);
    }
    return add(b, x, finish_part(b, y, TENSOR_AFTER_FEED_FORWARD_NORM));
}

/* As in BERT. */
static bp_value add_parts_and_norm(builder *b, bp_value x) {
    bp_value y = mix_tokens(b, x);
    x = norm(b, add(b, keep_needed(b, x), y), TENSOR_AFTER_MIXER_NORM);
    return norm(b, add(b, x, plain_feed_forward(b, x)), TENSOR_AFTER_FEED_FORWARD_NORM);
}

static bp_value drop_unwanted_tokens(builder *b, bp_value x) {
    const network_graph *ends = b->ends;
    b->has_only_wanted = true;
    if (b->layer_inputs)
        b->layer_inputs = bp_get_rows(b->graph, b->layer_inputs, ends->wanted);

    bp_value positions = bp_copy(b->graph, ends->positions, BP_TYPE_F32);
    positions = bp_reshape(b->graph, positions, bp_shape2(ends->shape.tokens, 1));
    positions = bp_copy(b->graph, bp_get_rows(b->graph, positions, ends->wanted), BP_TYPE_I32);
    b->positions = bp_reshape(b->graph, positions, bp_shape1(ends->shape.rows));
    return bp_get_rows(b->graph, x, ends->wanted);
}

static bp_value add_layer(builder *b, bp_value x) {
    graph_shape shape = b->ends->shape;
    if (b->model->layers[b->layer].shares_cache && shape.rows < shape.tokens && !b->has_only_wanted)
        x = drop_unwanted_tokens(b, x);

    x = add_feed_forward(b, add_mixer(b, x));
    if (b->model->layer_input_size)
        x = add_layer_input(b, x);
    if (!b->model->scales_layers)
        return x;

    weight_request request = {.role = TENSOR_LAYER_SCALE, .is_optional = true};
    bp_value scale = use_floats(b, request, 1, 1);
    return scale ? bp_binary(b->graph, BP_OP_MUL, x, scale) : x;
}

static bp_value add_layer_to_streams(builder *b, bp_value streams) {
    const layer_description *layer = &b->model->layers[b->layer];
    if (layer->reads_ngrams)
        streams = add_ngrams(b, streams);

    stream_reading in = read_streams(b, streams, BEFORE_MIXER);
    bp_value y = mix_tokens(b, in.mix);
    streams = keep_needed(b, streams);
    streams = write_streams(b, streams, keep_needed(b, in.gates), y);

    in = read_streams(b, streams, BEFORE_FEED_FORWARD);
    if (layer->feed_forward == FEED_FORWARD_EXPERTS)
        y = mix_experts(b, in.mix, 0);
    else
        y = gated_feed_forward(b, in.mix);
    return write_streams(b, streams, in.gates, y);
}

/* The predictor needs every token's state, so only after it are any dropped. */
static bp_value pass_predictor(builder *b, bp_value embedded, bp_value states) {
    if (!b->net->has_predictor)
        return states;

    fill_predictors_cache(b, embedded, states);
    return keep_needed(b, states);
}

/* Gives the last hidden state, normed. */
static bp_value add_layers(builder *b, bp_value embedded) {
    bp_value x = embedded;
    if (b->model->norms_residuals) {
        for (b->layer = 0; b->layer < b->model->layer_count && !has_failed(b); b->layer++)
            x = add_parts_and_norm(b, x);
        return x;
    }

    if (!b->model->streams.count) {
        for (b->layer = 0; b->layer < b->model->layer_count && !has_failed(b); b->layer++)
            x = add_deep_rows(b, add_layer(b, x));
        return pass_predictor(b, embedded, norm(b, x, TENSOR_OUTPUT_NORM));
    }

    x = spread_streams(b, x);
    for (b->layer = 0; b->layer < b->model->layer_count && !has_failed(b); b->layer++)
        x = add_layer_to_streams(b, x);
    return read_streams(b, pass_predictor(b, embedded, x), BEFORE_LOGITS).mix;
}

static bp_value add_predictor(builder *b, bp_value embedded) {
    bp_value x = enter_predictor(b, embedded);
    x = b->model->streams.count ? add_layer_to_streams(b, x) : add_layer(b, x);
    return leave_predictor(b, x);
}

static bp_value project_logits(builder *b, bp_value x) {
    int64_t count = b->net->vocabulary_size;
    weight_request matrix = {.role = b->net->output, .rows = count};
    x = multiply(b, x, matrix, 0, count);
    const weight *output = get_weight(b, matrix);
    if (output)
        b->net->output_bytes = weight_bytes(output);

    x = add_bias(b, x, (weight_request){.role = TENSOR_OUTPUT, .rows = count}, 0);
    x = scale_by(b, x, b->model->logit_scale);

    float cap = b->model->logit_cap;
    if (cap == 0)
        return x;
    x = bp_unary(b->graph, BP_OP_TANH, bp_scale(b->graph, x, 1 / cap, 0));
    return bp_scale(b->graph, x, cap, 0);
}

/* The logits stay on their device, in case a shortlist leaves the sampler in doubt. */
static bp_value shortlist(builder *b, bp_value logits) {
    network *net = b->net;
    if (!net->kept_logits && !has_failed(b))
        b->status = bp_session_add_state(net->session, "logits", BP_TYPE_F32,
                                         bp_shape2(net->options.kept_rows, net->vocabulary_size),
                                         &net->kept_logits, b->error);

    bp_value kept = bp_graph_use(b->graph, net->kept_logits);
    bp_copy_to(b->graph, bp_slice(b->graph, kept, 2, 0, b->ends->shape.rows), logits);
    return bp_shortlist(b->graph, logits, b->ends->scales, net->options.shortlist_length);
}

/* A plugin lays a weight out for its uses in a graph. If one graph only looked tokens up in a tied
 * table, that would get a second copy, whose slower layout the logits would then take too. */
static void keep_tied_layout(builder *b, bp_value x) {
    weight *table = get_weight(b, (weight_request){.role = TENSOR_EMBEDDING});
    bp_value one_row = bp_slice(b->graph, x, 2, 0, 1);
    bp_graph_output(b->graph, multiply_pieces(b, one_row, table, 0, b->net->vocabulary_size));
}

static void add_results(builder *b, bp_value x, network_graph *ends) {
    uint32_t results = ends->shape.results;
    if (results & GIVES_POOLED)
        ends->pooled = bp_graph_output(b->graph, apply_head(b, x));
    if (results & GIVES_HIDDEN)
        x = ends->hidden = bp_graph_output(b->graph, x);

    if (results & GIVES_LOGITS)
        ends->logits = bp_graph_output(b->graph, project_logits(b, x));
    else if (results & GIVES_SHORTLISTS)
        ends->shortlists = bp_graph_output(b->graph, shortlist(b, project_logits(b, x)));
    else if (results == GIVES_HIDDEN && b->net->output == TENSOR_EMBEDDING)
        keep_tied_layout(b, x);
}

static void add_inputs(const network *net, network_graph *ends) {
    bp_graph *graph = ends->graph;
    graph_shape shape = ends->shape;
    ends->ids = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
    ends->positions = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
    if (shape.results == GIVES_POOLED) {
        add_text_inputs(net, ends);
        return;
    }

    bp_shape table = bp_shape2(shape.sequences, SEQUENCE_PAGES + (int64_t)shape.table_pages);
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        ends->cache_rows[kind] = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
        ends->page_tables[kind] = bp_graph_input(graph, BP_TYPE_I32, table);
        if (net->model->layers[net->model->layer_count - 1].shares_cache)
            ends->wanted_tables[kind] = bp_graph_input(graph, BP_TYPE_I32, table);
    }

    ends->runs = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(shape.sequences, BP_RUN_FIELDS));
    ends->wanted = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.rows));
    ends->scales = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(shape.rows));

    if (net->has_predictor) {
        uint32_t states = shape.predicts ? shape.rows : shape.tokens;
        ends->earlier_states = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
        ends->own_states = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(states));
    }
    if (shape.has_images)
        add_image_inputs(net, ends);
    if (shape.is_adapted) {
        ends->adapters = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(shape.tokens, 1));
        ends->wanted_adapters = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(shape.rows, 1));
    }

    const rope_description *rope = &net->model->rope;
    if (rope->short_length)
        ends->rope_factors = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(rope->main.dims / 2));
}

static bp_status add_nodes(network *net, network_graph *ends, bp_error *error) {
    const model_description *model = net->model;
    builder b = {.net = net, .model = model, .graph = ends->graph, .ends = ends, .error = error};

    b.positions = ends->positions;
    bp_value x = embed(&b);
    add_results(&b, ends->shape.predicts ? add_predictor(&b, x) : add_layers(&b, x), ends);

    TRY(b.status);
    TRY(bp_graph_status(b.graph, error));
    if (ends->shape.is_adapted)
        TRY(refuse_unused_pairs(&net->adapters, error));
    return refuse_unused_tensors(&net->weights, error);
}

bp_status build_graph(network *net, graph_shape shape, network_graph *built, bp_error *error) {
    *built = (network_graph){0};
    network_graph ends = {.shape = shape};
    TRY(bp_graph_create(net->session, &ends.graph, error));
    add_inputs(net, &ends);

    bp_status status = add_nodes(net, &ends, error);
    if (status != BP_OK) {
        bp_graph_destroy(ends.graph);
        prefix_error(error, "%s", net->weights.files->path);
        return status;
    }

    *built = ends;
    return BP_OK;
}
