/* Makes a context, and keeps its graphs. */
#include "context.h"

#define DEFAULT_LENGTH 4096
#define DEFAULT_BATCH 512
/* Attention kernels work in tiles of rows, which a ring shouldn't cut. */
#define RING_STEP 64

static bp_status bind_inputs(bp_context *context, const network_graph *ends, bp_error *error) {
    const graph_inputs *inputs = &context->inputs;
    uint64_t token_bytes = ends->tokens * sizeof(int32_t);
    TRY(bp_graph_bind(ends->graph, ends->ids, inputs->ids, token_bytes, error));
    TRY(bp_graph_bind(ends->graph, ends->positions, inputs->positions, token_bytes, error));
    TRY(bp_graph_bind(ends->graph, ends->ring_positions, inputs->ring_positions, token_bytes,
                      error));

    uint64_t sequence_bytes = (uint64_t)sequence_words(&context->net) * sizeof(int32_t);
    TRY(bp_graph_bind(ends->graph, ends->sequence, inputs->sequence, sequence_bytes, error));
    if (!ends->rope_factors)
        return BP_OK;

    uint64_t factor_bytes = context->model.rope.main.dims / 2 * sizeof(float);
    return bp_graph_bind(ends->graph, ends->rope_factors, inputs->rope_factors, factor_bytes,
                         error);
}

bp_status find_graph(bp_context *context, uint32_t tokens, uint32_t rows, network_graph **graph,
                     bp_error *error) {
    network_graph *slot = tokens == 1 ? &context->single : &context->batch;
    *graph = slot;
    if (slot->tokens == tokens && slot->rows == rows)
        return BP_OK;

    bp_graph_destroy(slot->graph);
    context->last_run = NULL;
    TRY(build_graph(&context->net, tokens, rows, slot, error));

    bp_status status = bind_inputs(context, slot, error);
    if (status != BP_OK) {
        bp_graph_destroy(slot->graph);
        *slot = (network_graph){0};
    }
    return status;
}

bp_status find_largest_graphs(bp_context *context, bp_graph *graphs[2], bp_error *error) {
    uint32_t tokens = context->options.batch;
    uint32_t rows = context->options.flags & BP_CONTEXT_ALL_LOGITS ? tokens : 1;
    network_graph *largest;
    TRY(find_graph(context, tokens, rows, &largest, error));

    graphs[0] = largest->graph;
    graphs[1] = context->single.graph;
    return BP_OK;
}

static bp_status settle_options(bp_context_options *options, const model_description *model,
                                bp_error *error) {
    if (options->flags & ~(uint32_t)(BP_CONTEXT_NO_MMAP | BP_CONTEXT_ALL_LOGITS) ||
        options->activations > BP_ACTIVATIONS_Q8 || options->cache > BP_CACHE_Q8_0)
        return FAIL(error, BP_UNSUPPORTED, "the context options use values of a newer Backplane");

    if (!options->length)
        options->length = (uint32_t)MIN(model->trained_length, DEFAULT_LENGTH);
    int64_t longest = model->has_learned_positions ? model->trained_length : INT32_MAX;
    if (options->length > longest)
        return FAIL(error, BP_INVALID,
                    "a context of %u tokens is too long: the model has %jd positions",
                    options->length, (intmax_t)model->trained_length);

    if (!options->batch)
        options->batch = DEFAULT_BATCH;
    options->batch = MIN(options->batch, options->length);
    return BP_OK;
}

/* A batch's last token is written before its first has looked back, so a ring holds the window and
 * a batch. Gives 0 where a ring would save nothing. */
static int64_t choose_ring_rows(const bp_context *context) {
    int64_t window = context->model.attention.window;
    int64_t rows = ROUND_UP(window + context->options.batch, RING_STEP);
    return window && rows < context->options.length ? rows : 0;
}

static bp_status allocate_buffers(bp_context *context, bp_error *error) {
    graph_inputs *inputs = &context->inputs;
    inputs->ids = NEW_ARRAY(int32_t, context->options.batch);
    inputs->positions = NEW_ARRAY(int32_t, context->options.batch);
    inputs->ring_positions = NEW_ARRAY(int32_t, context->options.batch);
    inputs->sequence = NEW_ARRAY(int32_t, sequence_words(&context->net));
    context->text.tokens = NEW_ARRAY(int32_t, context->options.length);

    if (!inputs->ids || !inputs->positions || !inputs->ring_positions || !inputs->sequence ||
        !context->text.tokens)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status set_up(bp_context *context, bp_error *error) {
    bp_context_options *options = &context->options;
    TRY(describe_model(context->files, &context->model, NULL, error));
    TRY(settle_options(options, &context->model, error));

    network_options for_network = {.length = options->length,
                                   .ring_rows = choose_ring_rows(context),
                                   .activations = options->activations,
                                   .cache = options->cache,
                                   .maps_weights = !(options->flags & BP_CONTEXT_NO_MMAP)};
    TRY(open_network(&context->net, context->files, &context->model, for_network, context->host,
                     error));
    TRY(allocate_buffers(context, error));

    /* Building a graph checks every weight. */
    network_graph *single;
    TRY(find_graph(context, 1, 1, &single, error));

    context->report =
        (bp_context_report){.length = options->length,
                            .batch = options->batch,
                            .vocabulary_size = (uint32_t)context->net.vocabulary_size,
                            .trained_length = (uint32_t)context->model.trained_length};
    return BP_OK;
}

bp_status create_context(bp_host *host, const bp_model *files, const bp_context_options *options,
                         bp_context **context, bp_error *error) {
    *context = NEW_ARRAY(bp_context, 1);
    if (!*context)
        return NO_MEMORY(error);

    (*context)->host = host;
    (*context)->files = files;
    (*context)->options = *options;
    bp_status status = set_up(*context, error);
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
    free_description(&context->model);

    free(context->inputs.ids);
    free(context->inputs.positions);
    free(context->inputs.ring_positions);
    free(context->inputs.sequence);
    free(context->text.tokens);
    free(context->joined_logits);
    free(context);
}

const int32_t *bp_context_tokens(const bp_context *context) {
    return context->text.tokens;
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
