/* The whole network: the embedding, the stack of layers, and the logits. */
#include "builder.h"

bp_status open_network(network *net, const bp_model *files, const model_description *model,
                       network_options options, bp_host *host, bp_error *error) {
    *net = (network){.model = model, .options = options};
    TRY(open_weight_table(&net->weights, files, model->layout, error));
    TRY(choose_output(&net->weights, model->may_tie_output, options.is_for_gguf, &net->output,
                      error));

    net->states = NEW_ARRAY(bp_resource, STATES_PER_LAYER * model->layer_count);
    net->paged = NEW_ARRAY(paged_state, STATES_PER_LAYER * model->layer_count);
    if (!net->states || !net->paged)
        return NO_MEMORY(error);
    return bp_session_create(host, &net->session, error);
}

void close_network(network *net) {
    bp_session_destroy(net->session);
    close_weight_table(&net->weights);
    free(net->states);
    free(net->paged);
}

static bp_value use_table(builder *b, tensor_role role, int64_t rows) {
    weight_request table = {.role = role, .rows = rows, .columns = b->model->width};
    return use_weight(b, get_weight(b, table));
}

static bp_value embed(builder *b) {
    const model_description *model = b->model;
    bp_value table = use_table(b, TENSOR_EMBEDDING, 0);
    if (table)
        b->net->vocabulary_size = bp_graph_shape(b->graph, table).dim[2];

    bp_value x = bp_get_rows(b->graph, table, b->ends->ids);
    if (model->embedding_scale != 0)
        x = bp_scale(b->graph, x, model->embedding_scale, 0);
    if (model->has_learned_positions) {
        table = use_table(b, TENSOR_POSITIONS, model->trained_length);
        x = add(b, x, bp_get_rows(b->graph, table, b->ends->positions));
    }
    return x;
}

static bp_value add_mixer(builder *b, bp_value x, mixer_kind kind) {
    bp_value y = norm(b, x, TENSOR_MIXER_NORM);
    if (kind == MIXER_STATE_SPACE)
        y = state_space(b, y);
    else
        y = attention(b, y);

    if (b->model->norms_results)
        y = norm(b, y, TENSOR_AFTER_MIXER_NORM);
    return add(b, keep_needed(b, x), y);
}

static bp_value add_feed_forward(builder *b, bp_value x, feed_forward_kind kind) {
    if (kind == FEED_FORWARD_NONE)
        return x;
    if (kind == FEED_FORWARD_EXPERTS)
        return add_experts(b, x);

    bp_value y = norm(b, x, TENSOR_FEED_FORWARD_NORM);
    if (kind == FEED_FORWARD_PLAIN)
        y = plain_feed_forward(b, y);
    else
        y = gated_feed_forward(b, y);

    if (b->model->norms_results)
        y = norm(b, y, TENSOR_AFTER_FEED_FORWARD_NORM);
    return add(b, x, y);
}

static bp_value project_logits(builder *b, bp_value x) {
    int64_t count = b->net->vocabulary_size;
    x = multiply(b, x, (weight_request){.role = b->net->output, .rows = count}, 0, count);
    x = add_bias(b, x, (weight_request){.role = TENSOR_OUTPUT, .rows = count}, 0);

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

static void add_results(builder *b, bp_value x, network_graph *ends) {
    uint32_t results = ends->shape.results;
    x = norm(b, x, TENSOR_OUTPUT_NORM);
    if (results & GIVES_HIDDEN)
        x = ends->hidden = bp_graph_output(b->graph, x);

    if (results & GIVES_LOGITS)
        ends->logits = bp_graph_output(b->graph, project_logits(b, x));
    else if (results & GIVES_SHORTLISTS)
        ends->shortlists = bp_graph_output(b->graph, shortlist(b, project_logits(b, x)));
}

static void add_inputs(const network *net, network_graph *ends) {
    bp_graph *graph = ends->graph;
    graph_shape shape = ends->shape;
    ends->ids = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
    ends->positions = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));

    bp_shape table = bp_shape2(shape.sequences, SEQUENCE_PAGES + (int64_t)shape.table_pages);
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        ends->cache_rows[kind] = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
        ends->page_tables[kind] = bp_graph_input(graph, BP_TYPE_I32, table);
    }

    ends->runs = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(shape.sequences, BP_RUN_FIELDS));
    ends->wanted = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.rows));
    ends->scales = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(shape.rows));

    const rope_description *rope = &net->model->rope;
    if (rope->short_length)
        ends->rope_factors = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(rope->main.dims / 2));
}

static bp_status add_nodes(network *net, network_graph *ends, bp_error *error) {
    const model_description *model = net->model;
    builder b = {.net = net, .model = model, .graph = ends->graph, .ends = ends, .error = error};

    bp_value x = embed(&b);
    for (b.layer = 0; b.layer < model->layer_count && !has_failed(&b); b.layer++) {
        x = add_mixer(&b, x, model->layers[b.layer].mixer);
        x = add_feed_forward(&b, x, model->layers[b.layer].feed_forward);
    }
    add_results(&b, x, ends);

    TRY(b.status);
    TRY(bp_graph_status(b.graph, error));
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
