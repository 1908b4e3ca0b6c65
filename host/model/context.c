/* A model on devices, with the cache of one text. */
#include "architecture.h"

#define DEFAULT_LENGTH 4096
#define DEFAULT_BATCH 512
/* Packing weights gets a nanosecond for each of this many spent computing. So the first token is
 * never held up, and a short run never pays for a copy that it wouldn't gain from. */
#define COMPUTE_PER_PACKING 4

static const architecture *const architectures[] = {&llama_architecture, &gpt2_architecture};

typedef struct {
    bp_graph *graph;
    uint32_t tokens, rows;
    bp_value logits;
} model_graph;

struct bp_context {
    network net;
    bp_context_report report;
    model_graph single; /* for one token */
    model_graph batch;  /* for the most recent other size */
    bp_graph *last_run;
    bool loaded, all_packed;
    int64_t packing_credit_ns;
    /* The graphs' inputs. */
    int32_t *ids, *positions;
    int32_t sequence[4]; /* first query, query count, cache length, its one page */
};

static bp_status build_graph(bp_context *context, uint32_t tokens, uint32_t rows,
                             model_graph *built, bp_error *error) {
    network *net = &context->net;
    bp_graph_destroy(built->graph);
    *built = (model_graph){0};
    context->last_run = NULL;
    TRY(bp_graph_create(net->session, &built->graph, error));
    bp_graph *graph = built->graph;
    builder b = {.net = net,
                 .sizes = &net->sizes,
                 .graph = graph,
                 .layer = -1,
                 .tokens = tokens,
                 .rows = rows,
                 .error = error};
    b.ids = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(tokens));
    b.positions = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(tokens));
    b.sequences = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(COUNT_OF(context->sequence)));
    built->logits = bp_graph_output(graph, net->architecture->build(&b));
    TRY(b.status);
    TRY(bp_graph_bind(graph, b.ids, context->ids, tokens * sizeof(int32_t), error));
    TRY(bp_graph_bind(graph, b.positions, context->positions, tokens * sizeof(int32_t), error));
    TRY(bp_graph_bind(graph, b.sequences, context->sequence, sizeof context->sequence, error));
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

static bp_status choose_architecture(network *net, bp_error *error) {
    char known[256] = "";
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        if (strcmp(architectures[i]->name, net->model->architecture) == 0)
            net->architecture = architectures[i];
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                    architectures[i]->name);
    }
    if (!net->architecture)
        return FAIL(error, BP_UNSUPPORTED, "the architecture '%s' isn't supported; these are: %s",
                    net->model->architecture, known);
    if (!net->model->tensor_count)
        return FAIL(error, BP_INVALID, "it holds no weights%s",
                    net->model->config ? "; download model.safetensors too"
                                       : ", only a vocabulary");
    TRY(net->architecture->read_sizes(net->model, &net->sizes, error));
    if ((size_t)net->sizes.layers > net->model->tensor_count)
        return FAIL(error, BP_INVALID, "it claims %jd layers, but has only %zu tensors",
                    (intmax_t)net->sizes.layers, net->model->tensor_count);
    return BP_OK;
}

static bp_status settle_options(network *net, bp_error *error) {
    bp_context_options *options = &net->options;
    int64_t trained = net->sizes.trained_length;
    if (options->flags & ~(uint32_t)BP_CONTEXT_NO_MMAP ||
        options->activations > BP_ACTIVATIONS_Q8 || options->reserved)
        return FAIL(error, BP_UNSUPPORTED, "the context options use values of a newer Backplane");
    if (!options->length)
        options->length = (uint32_t)MIN(trained, DEFAULT_LENGTH);
    if (options->length > (net->sizes.length_is_fixed ? trained : INT32_MAX))
        return FAIL(error, BP_INVALID,
                    "a context of %u tokens is too long: the model has %jd positions",
                    options->length, (intmax_t)trained);
    options->batch = MIN(options->batch ? options->batch : DEFAULT_BATCH, options->length);
    return BP_OK;
}

static bp_status set_up(bp_context *context, bp_host *host, const bp_context_options *options,
                        bp_error *error) {
    network *net = &context->net;
    const char *path = net->model->path;
    TRY(copy_sized(&net->options, sizeof net->options, options, error));
    TRY(WITH_CONTEXT(choose_architecture(net, error), error, "%s", path));
    TRY(settle_options(net, error));
    net->weights = NEW_ARRAY(weight_link, net->model->tensor_count);
    net->caches = NEW_ARRAY(bp_resource, 2 * net->sizes.layers);
    context->ids = NEW_ARRAY(int32_t, net->options.batch);
    context->positions = NEW_ARRAY(int32_t, net->options.batch);
    if (!net->weights || !net->caches || !context->ids || !context->positions)
        return NO_MEMORY(error);
    TRY(bp_session_create(host, &net->session, error));
    TRY(WITH_CONTEXT(build_graph(context, 1, 1, &context->single, error), error, "%s", path));
    context->report = (bp_context_report){.length = net->options.length,
                                          .batch = net->options.batch,
                                          .vocabulary_size = (uint32_t)net->vocabulary_size,
                                          .trained_length = (uint32_t)net->sizes.trained_length};
    return BP_OK;
}

bp_status bp_context_create(bp_host *host, const bp_model *model, const bp_context_options *options,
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
    bp_session_destroy(context->net.session);
    free(context->net.weights);
    free(context->net.caches);
    free(context->ids);
    free(context->positions);
    free(context);
}

bp_status bp_context_load(bp_context *context, bp_error *error) {
    if (context->loaded)
        return BP_OK;
    model_graph *largest;
    TRY(graph_for(context, context->report.batch, 1, &largest, error));
    bp_graph *graphs[] = {largest->graph, context->single.graph};
    bp_status status =
        bp_session_place(context->net.session, graphs, largest == &context->single ? 1 : 2, error);
    context->loaded = status == BP_OK;
    if (status == BP_OUT_OF_MEMORY)
        prefix_error(error, "cannot load the model with a context of %u tokens and batches of %u",
                     context->report.length, context->report.batch);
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
    return status == BP_CANCELLED ? status : BP_OK;
}

bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count, uint32_t rows,
                          const float **logits, bp_error *error) {
    *logits = NULL;
    TRY(check_feed(context, ids, count, rows, error));
    TRY(bp_context_load(context, error));
    TRY(pack_some_weights(context, error));
    uint64_t began = now_ns();
    model_graph *graph = NULL;
    for (uint32_t done = 0, tokens; done < count; done += tokens) {
        uint32_t left = (uint32_t)count - done, start = context->report.used + done;
        /* The last batch must hold every token that gets logits. */
        tokens = left <= context->report.batch ? left : MIN(context->report.batch, left - rows);
        TRY(graph_for(context, tokens, tokens == left ? rows : 1, &graph, error));
        memcpy(context->ids, ids + done, tokens * sizeof *ids);
        for (uint32_t i = 0; i < tokens; i++)
            context->positions[i] = (int32_t)(start + i);
        context->sequence[1] = (int32_t)tokens;
        context->sequence[2] = (int32_t)(start + tokens);
        context->last_run = NULL;
        TRY(bp_graph_run(graph->graph, error));
        context->last_run = graph->graph;
        *logits = tokens == left ? bp_graph_result(graph->graph, graph->logits) : NULL;
    }
    context->report.used += (uint32_t)count;
    /* Packing helps single tokens, so only they earn it. */
    if (count == 1 && !context->all_packed)
        context->packing_credit_ns += (int64_t)(now_ns() - began) / COMPUTE_PER_PACKING;
    return BP_OK;
}

bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error) {
    if (length > context->report.used)
        return FAIL(error, BP_INVALID, "cannot rewind to %u tokens: the context holds %u", length,
                    context->report.used);
    context->report.used = length;
    context->last_run = NULL;
    return BP_OK;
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
