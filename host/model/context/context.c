/* A model on devices, with the cache of one text. */
#include "context.h"

/* Packing weights gets a nanosecond for each of this many spent computing. So the first token is
 * never held up, and a short run never pays for a copy that it wouldn't gain from. */
#define COMPUTE_PER_PACKING 4

static bp_status build_graph(bp_context *context, uint32_t tokens, uint32_t rows,
                             model_graph *built, bp_error *error) {
    builder b;
    bp_graph_destroy(built->graph);
    *built = (model_graph){0};
    context->last_run = NULL;
    bp_status status = build_network(&context->net, tokens, rows, &b, &built->logits, error);
    built->graph = b.graph;
    TRY(status);
    uint64_t bytes = tokens * sizeof(int32_t);
    TRY(bp_graph_bind(b.graph, b.ids, context->ids, bytes, error));
    TRY(bp_graph_bind(b.graph, b.positions, context->positions, bytes, error));
    TRY(bp_graph_bind(b.graph, b.ring_positions, context->ring_positions, bytes, error));
    TRY(bp_graph_bind(b.graph, b.sequence, context->sequence,
                      (uint64_t)sequence_words(&context->net) * sizeof(int32_t), error));
    built->tokens = tokens;
    built->rows = rows;
    return BP_OK;
}

static bp_status graph_for(bp_context *context, uint32_t tokens, uint32_t rows, model_graph **graph,
                           bp_error *error) {
    *graph = tokens == 1 ? &context->single : &context->batch;
    return (*graph)->tokens == tokens && (*graph)->rows == rows
               ? BP_OK
               : build_graph(context, tokens, rows, *graph, error);
}

static bp_status set_up(bp_context *context, bp_host *host, const bp_context_options *options,
                        bp_error *error) {
    network *net = &context->net;
    net->options = *options;
    context->host = host;
    TRY(open_network(net, host, error));
    context->history = NEW_ARRAY(int32_t, net->options.length);
    context->ids = NEW_ARRAY(int32_t, net->options.batch);
    context->positions = NEW_ARRAY(int32_t, net->options.batch);
    context->ring_positions = NEW_ARRAY(int32_t, net->options.batch);
    context->sequence = NEW_ARRAY(int32_t, sequence_words(net));
    if (!context->history || !context->ids || !context->positions || !context->ring_positions ||
        !context->sequence)
        return NO_MEMORY(error);
    TRY(build_graph(context, 1, 1, &context->single, error));
    context->report = (bp_context_report){.length = net->options.length,
                                          .batch = net->options.batch,
                                          .vocabulary_size = (uint32_t)net->vocabulary_size,
                                          .trained_length = (uint32_t)net->sizes.trained_length};
    return BP_OK;
}

bp_status create_context(bp_host *host, const bp_model *model, const bp_context_options *options,
                         bp_context **context, bp_error *error) {
    *context = NEW_ARRAY(bp_context, 1);
    if (!*context)
        return NO_MEMORY(error);
    (*context)->net.model = model;
    bp_status status = set_up(*context, host, options, error);
    if (status != BP_OK) {
        bp_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

void bp_context_destroy(bp_context *context) {
    if (!context)
        return;
    bp_graph_destroy(context->single.graph);
    bp_graph_destroy(context->batch.graph);
    close_network(&context->net);
    free(context->history);
    free(context->ring_positions);
    free(context->sequence);
    free(context->ids);
    free(context->positions);
    free(context);
}

bp_status largest_graphs(bp_context *context, bp_graph *graphs[2], bp_error *error) {
    uint32_t batch = context->report.batch;
    model_graph *largest;
    TRY(graph_for(context, batch, context->net.options.flags & BP_CONTEXT_ALL_LOGITS ? batch : 1,
                  &largest, error));
    graphs[0] = largest->graph;
    graphs[1] = context->single.graph;
    return BP_OK;
}

/* After a loss, the weights must be placed again, and what the state held may be gone. */
static bool recovers(bp_context *context, bp_status status) {
    const network *net = &context->net;
    if (status != BP_DEVICE_LOST)
        return false;
    for (int64_t i = 0; i < 2 * net->sizes.layers; i++)
        if (bp_session_lost_state(net->session, net->states[i]))
            context->computed = 0;
    context->loaded = context->all_packed = false;
    return true;
}

static bp_status load(bp_context *context, bp_error *error) {
    bp_graph *graphs[2];
    if (context->loaded)
        return BP_OK;
    TRY(largest_graphs(context, graphs, error));
    bp_status status =
        bp_session_place(context->net.session, graphs, graphs[0] == graphs[1] ? 1 : 2, error);
    context->loaded = status == BP_OK;
    if (status == BP_OUT_OF_MEMORY && !context->written)
        suggest_length(context, error);
    else if (status == BP_OUT_OF_MEMORY)
        prefix_error(error, "the devices that are left can't hold the model");
    return status;
}

bp_status bp_context_load(bp_context *context, bp_error *error) {
    bp_status status;
    do
        status = load(context, error);
    while (recovers(context, status));
    return status;
}

static bp_status check_feed(const bp_context *context, const int32_t *ids, size_t count,
                            uint32_t rows, bp_error *error) {
    const bp_context_report *report = &context->report;
    if (rows < 1 || rows > MIN(count, report->batch))
        return FAIL(error, BP_INVALID,
                    "cannot give %u rows of logits for %zu tokens in batches of %u", rows, count,
                    report->batch);
    if (count > report->length - report->used)
        return FAIL(
            error, BP_INVALID,
            "%zu tokens don't fit in a context of %u; use a longer context or a shorter text",
            count + report->used, report->length);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (uint32_t)ids[i] >= report->vocabulary_size)
            return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u",
                        ids[i], report->vocabulary_size);
    return BP_OK;
}

static bp_status pack_some_weights(bp_context *context, bp_error *error) {
    if (context->all_packed || context->packing_credit_ns <= 0)
        return BP_OK;
    uint64_t start = now_ns();
    uint32_t remaining;
    bp_status status = bp_session_pack(context->net.session, (uint64_t)context->packing_credit_ns,
                                       &remaining, error);
    context->packing_credit_ns -= (int64_t)(now_ns() - start);
    context->all_packed = !remaining;
    /* A weight that couldn't be packed still works. */
    return status == BP_CANCELLED || status == BP_DEVICE_LOST ? status : BP_OK;
}

/* A ring forgets old rows and recurrent state mixes all, so those may have to start again. */
static bp_status go_back(bp_context *context, bp_error *error) {
    const network *net = &context->net;
    uint32_t kept = MIN(context->computed, context->report.used);
    int64_t slack = net->sizes.is_recurrent ? 0
                    : net->ring_rows        ? net->ring_rows - net->sizes.window
                                            : INT32_MAX;
    context->computed = context->written - kept > slack ? 0 : kept;
    if (context->computed || !context->written)
        return BP_OK;
    for (int64_t i = 0; net->sizes.is_recurrent && i < 2 * net->sizes.layers; i++)
        TRY(bp_session_clear_state(net->session, net->states[i], error));
    context->written = 0;
    return BP_OK;
}

/* With null for `logits`, it needn't have ended when this returns. */
static bp_status run_batch(bp_context *context, uint32_t tokens, uint32_t rows,
                           const float **logits, bp_error *error) {
    uint32_t start = context->computed, ring = (uint32_t)context->net.ring_rows;
    model_graph *graph;
    TRY(graph_for(context, tokens, rows, &graph, error));
    memcpy(context->ids, context->history + start, tokens * sizeof(int32_t));
    for (uint32_t i = 0; i < tokens; i++) {
        context->positions[i] = (int32_t)(start + i);
        context->ring_positions[i] = (int32_t)(ring ? (start + i) % ring : 0);
    }
    context->sequence[1] = (int32_t)tokens;
    context->sequence[2] = (int32_t)(start + tokens);
    context->last_run = NULL;
    context->written = MAX(context->written, start + tokens);
    TRY((logits ? bp_graph_run : bp_graph_submit)(graph->graph, error));
    context->computed += tokens;
    if (logits) {
        context->last_run = graph->graph;
        *logits = bp_graph_result(graph->graph, graph->logits);
    }
    return BP_OK;
}

static bp_status run_batches(bp_context *context, uint32_t end, uint32_t rows, const float **logits,
                             bp_error *error) {
    if (end) {
        TRY(load(context, error));
        TRY(pack_some_weights(context, error));
    }
    TRY(go_back(context, error));
    uint32_t start = context->computed;
    bp_status status = BP_OK;
    while (status == BP_OK && context->computed < end) {
        uint32_t left = end - context->computed, batch = context->report.batch;
        /* The last batch must hold every token that gets logits. */
        status = left <= batch ? run_batch(context, left, rows, logits, error)
                               : run_batch(context, MIN(batch, left - rows), 1, NULL, error);
    }
    /* The failure may be that of an earlier batch. */
    context->computed = status == BP_OK ? end : start;
    return status;
}

/* Brings the state up to the first `end` tokens of the history. */
static bp_status compute(bp_context *context, uint32_t end, uint32_t rows, const float **logits,
                         bp_error *error) {
    bp_status status;
    do
        status = run_batches(context, end, rows, logits, error);
    while (recovers(context, status));
    return status;
}

bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count, uint32_t rows,
                          const float **logits, bp_error *error) {
    const float *result = NULL;
    *logits = NULL;
    TRY(check_feed(context, ids, count, rows, error));
    TRY(bp_context_load(context, error));
    uint64_t began = now_ns();
    int64_t credit = context->packing_credit_ns;
    memmove(context->history + context->report.used, ids, count * sizeof *ids);
    TRY(compute(context, context->report.used + (uint32_t)count, rows, &result, error));
    *logits = result;
    context->report.used += (uint32_t)count;
    /* Packing helps single tokens, and pinning helps prompts of several batches. */
    if ((count == 1 || count > context->report.batch) && !context->all_packed)
        context->packing_credit_ns +=
            ((int64_t)(now_ns() - began) - (credit - context->packing_credit_ns)) /
            COMPUTE_PER_PACKING;
    return BP_OK;
}

bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error) {
    const float *unused;
    if (length > context->report.used)
        return FAIL(error, BP_INVALID, "cannot rewind to %u tokens: the context holds %u", length,
                    context->report.used);
    context->report.used = length;
    bp_status status = compute(context, length, 1, &unused, error);
    context->last_run = NULL;
    return status;
}

const int32_t *bp_context_tokens(const bp_context *context) {
    return context->history;
}

const bp_context_report *bp_context_about(const bp_context *context) {
    return &context->report;
}

bp_session *bp_context_session(const bp_context *context) {
    return context->net.session;
}

bp_graph *bp_context_graph(const bp_context *context) {
    return context->last_run;
}
