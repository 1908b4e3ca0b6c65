/* What only graphs of whole texts have: attention without a cache, pooling, and the head. */
#include "builder.h"

void add_text_inputs(const network *net, network_graph *ends) {
    bp_graph *graph = ends->graph;
    graph_shape shape = ends->shape;
    const model_description *model = net->model;
    text_inputs *inputs = &ends->texts;
    if (model->token_types)
        inputs->types = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));

    bp_shape table = bp_shape2(shape.sequences, SEQUENCE_PAGES + (int64_t)shape.table_pages);
    int64_t reach = reach_of_windows(model);
    int count = reach && reach + 1 < shape.table_pages ? TEXT_TABLES : 1;
    for (int kind = 0; kind < count; kind++)
        inputs->tables[kind] = bp_graph_input(graph, BP_TYPE_I32, table);

    if (pools_one_token(&model->embedding)) {
        ends->wanted = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.rows));
        return;
    }

    bp_shape cells = bp_shape2(shape.sequences, shape.table_pages);
    inputs->pooled = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(cells.dim[2] * cells.dim[3]));
    for (size_t i = 0; i < model->embedding.pooling_count; i++) {
        pooling_kind kind = model->embedding.poolings[i];
        if (is_weighted_sum(kind) && !inputs->shares[kind])
            inputs->shares[kind] = bp_graph_input(graph, BP_TYPE_F32, cells);
    }
}

/* Each token is a page of one row, so texts lie end to end and need no cache. */
bp_value view_as_pages(builder *b, bp_value x) {
    if (!b->net->options.keeps_f32_keys && b->net->options.activations != BP_ACTIVATIONS_F32)
        x = bp_copy(b->graph, x, BP_TYPE_F16);

    bp_shape shape = bp_graph_shape(b->graph, x);
    return bp_reshape(b->graph, x, bp_shape4(shape.dim[1], shape.dim[2], 1, shape.dim[3]));
}

/* The op's window only looks back. So most queries pose as the token that lies `reach` later, and
 * look back twice as far. The last few have no such token, but they may see all that follows them.
 * Each op gives zeros for the other's queries. */
bp_value attend_within_texts(builder *b, bp_value q, bp_value keys, bp_value values, bp_value sinks,
                             bp_attention_params params, uint32_t precision) {
    const bp_value *tables = b->ends->texts.tables;
    bool has_reach = b->model->attention.is_bidirectional && params.window && tables[TEXT_ENDS];
    if (b->model->attention.is_bidirectional)
        params.causal = params.window = 0;
    if (!has_reach)
        return bp_attention(b->graph, q, keys, values, tables[WHOLE_TEXTS], 0, sinks, params,
                            precision);

    uint32_t reach = (uint32_t)reach_of_windows(b->model);
    params.window = reach + 1;
    bp_value ends =
        bp_attention(b->graph, q, keys, values, tables[TEXT_ENDS], 0, sinks, params, precision);

    params.causal = 1;
    params.window = 2 * reach + 1;
    return add(
        b, ends,
        bp_attention(b->graph, q, keys, values, tables[TEXT_STARTS], 0, sinks, params, precision));
}

/* `rows` is [texts, table_pages, width]. Gives [texts, width]. */
static bp_value pool(builder *b, bp_value rows, pooling_kind kind) {
    if (is_weighted_sum(kind))
        return bp_weighted_sum(b->graph, rows, b->ends->texts.shares[kind], 0);

    const graph_shape shape = b->ends->shape;
    const bp_window_params all_rows = {
        .size = {shape.table_pages, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    bp_value x;
    if (kind == POOL_MAX)
        x = bp_window(b->graph, BP_OP_MAX_POOL, rows, all_rows);
    else
        x = bp_slice(b->graph, rows, 2, kind == POOL_FIRST ? 0 : shape.table_pages - 1, 1);
    return bp_reshape(b->graph, bp_copy(b->graph, x, BP_TYPE_F32),
                      bp_shape2(shape.sequences, b->model->width));
}

static bp_value pool_texts(builder *b, bp_value x) {
    const embedding_description *embedding = &b->model->embedding;
    const graph_shape shape = b->ends->shape;

    /* The last layer has already dropped the other tokens. */
    if (pools_one_token(embedding))
        return x;

    bp_value rows = bp_reshape(b->graph, bp_get_rows(b->graph, x, b->ends->texts.pooled),
                               bp_shape3(shape.sequences, shape.table_pages, b->model->width));
    bp_value joined = pool(b, rows, embedding->poolings[0]);
    for (size_t i = 1; i < embedding->pooling_count; i++)
        joined = bp_concat(b->graph, joined, pool(b, rows, embedding->poolings[i]), 3);
    return joined;
}

/* Of the output matrix, only the rows of the two answers are needed. */
static void pick_answers(builder *b) {
    const embedding_description *embedding = &b->model->embedding;
    weight_request answers = {
        .role = TENSOR_CLASSIFIER_OUTPUT, .rows = 2, .columns = b->model->width};
    if (has_failed(b) || !embedding->answers || layer_has_tensor(b, answers))
        return;
    b->status =
        pick_rows(&b->net->weights, answers, b->net->output, embedding->answer_tokens, b->error);
}

bp_value apply_head(builder *b, bp_value x) {
    const embedding_description *embedding = &b->model->embedding;
    excuse_tensor(&b->net->weights, (weight_request){.role = TENSOR_OUTPUT});
    pick_answers(b);

    x = pool_texts(b, x);
    for (size_t i = 0; i < embedding->head_count; i++) {
        const head_layer *layer = &embedding->head[i];
        x = activate_by(b, linear(b, x, layer->role, layer->size), layer->activation);
        if (layer->is_normed)
            x = norm(b, x, TENSOR_CLASSIFIER_NORM);
    }
    return x;
}
