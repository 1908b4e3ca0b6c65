/* Makes an embedder, and settles its sizes. */
#include "embedding.h"

/* A CPU's caches hold the activations of this many tokens. */
#define CPU_BATCH 512
/* A GPU is kept busy by about this many values of hidden state. */
#define GPU_BATCH_VALUES (8 << 20)
#define LEAST_GPU_BATCH 2048
#define MOST_GPU_BATCH 16384
#define LARGEST_BATCH (1 << 20)

static bp_status check_options(const bp_embedder_options *options, bp_error *error) {
    if (options->flags & ~(uint32_t)BP_ENGINE_NO_MMAP || options->task > BP_TASK_RERANK ||
        options->activations > BP_ACTIVATIONS_Q8)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");
    if (options->batch > LARGEST_BATCH)
        return FAIL(error, BP_INVALID, "a batch of %u tokens is too large: the most is %d",
                    options->batch, LARGEST_BATCH);
    return BP_OK;
}

static bp_status describe(bp_embedder *embedder, const bp_embedder_options *options,
                          bp_error *error) {
    uint32_t task = options->task ? options->task : bp_model_task(embedder->files);
    if (task == BP_TASK_GENERATE)
        task = BP_TASK_EMBED;
    TRY(describe_for_task(embedder->files, task, &embedder->model, NULL, error));

    embedder->tokenizer = options->tokenizer;
    if (!embedder->tokenizer && embedder->host) {
        TRY(bp_tokenizer_create(embedder->files, &embedder->own_tokenizer, error));
        embedder->tokenizer = embedder->own_tokenizer;
    }

    /* To inspect the model, any two tokens will do as its answers. */
    embedding_description *embedding = &embedder->model.embedding;
    if (embedder->tokenizer)
        return settle_question(embedder->tokenizer, embedding, error);
    memset(embedding->answer_tokens, 0, sizeof embedding->answer_tokens);
    return BP_OK;
}

static bool has_only_cpus(const bp_embedder *embedder) {
    for (uint32_t i = 0; bp_session_usage(embedder->net.session, i); i++)
        if (!is_cpu(embedder->host, bp_session_usage(embedder->net.session, i)->device))
            return false;
    return true;
}

static uint32_t choose_batch(const bp_embedder *embedder) {
    if (embedder->is_on_cpu)
        return CPU_BATCH;

    uint32_t batch = GPU_BATCH_VALUES / power_of_two_from((uint32_t)embedder->model.width);
    return MIN(MAX(batch, LEAST_GPU_BATCH), MOST_GPU_BATCH);
}

static bp_status settle_sizes(bp_embedder *embedder, const bp_embedder_options *options,
                              bp_error *error) {
    const model_description *model = &embedder->model;
    if (options->length > model->trained_length)
        return FAIL(error, BP_INVALID,
                    "a length of %u tokens is more than the model's %jd positions", options->length,
                    (intmax_t)model->trained_length);

    embedder->report = (bp_embedder_report){
        .task = model->embedding.task,
        .length = options->length ? options->length : (uint32_t)model->embedding.length,
        .batch = options->batch ? options->batch : choose_batch(embedder),
        .trained_length = (uint32_t)model->trained_length,
        .normalizes = model->embedding.normalizes,
        .width = (uint32_t)model->width};
    return BP_OK;
}

/* Building a graph checks every weight, and shows the size of the results. */
static bp_status measure_results(bp_embedder *embedder, bp_error *error) {
    network_graph *ends;
    TRY(find_text_graph(embedder, shape_of_whole_batch(embedder), &ends, error));
    embedder->output_size = (uint32_t)bp_graph_shape(ends->graph, ends->pooled).dim[3];

    bp_embedder_report *report = &embedder->report;
    int64_t kept = report->task == BP_TASK_RERANK ? 1 : embedder->model.embedding.dimensions;
    report->dimensions = kept ? (uint32_t)MIN(kept, embedder->output_size) : embedder->output_size;
    report->vocabulary_size = (uint32_t)embedder->net.vocabulary_size;
    return BP_OK;
}

static bp_status set_up(bp_embedder *embedder, const bp_embedder_options *given, bp_error *error) {
    bp_embedder_options options;
    TRY(copy_sized(&options, sizeof options, given, error));
    TRY(check_options(&options, error));
    TRY(describe(embedder, &options, error));

    network_options for_network = {.activations = options.activations,
                                   .maps_weights = !(options.flags & BP_ENGINE_NO_MMAP)};
    TRY(open_network(&embedder->net, embedder->files, &embedder->model, for_network, embedder->host,
                     error));
    embedder->is_on_cpu = has_only_cpus(embedder);
    embedder->net.options.keeps_f32_keys = embedder->is_on_cpu;

    TRY(settle_sizes(embedder, &options, error));
    TRY(allocate_batch_inputs(embedder, error));
    return measure_results(embedder, error);
}

bp_status bp_embedder_create(bp_host *host, const bp_model *model,
                             const bp_embedder_options *options, bp_embedder **result,
                             bp_error *error) {
    *result = NULL;
    bp_embedder *embedder = NEW_ARRAY(bp_embedder, 1);
    if (!embedder)
        return NO_MEMORY(error);

    embedder->host = host;
    embedder->files = model;
    pthread_mutex_init(&embedder->device_lock, NULL);
    pthread_mutex_init(&embedder->lock, NULL);
    pthread_cond_init(&embedder->has_work, NULL);
    pthread_cond_init(&embedder->has_news, NULL);
    TAILQ_INIT(&embedder->queue);

    bp_status status = set_up(embedder, options, error);
    if (status != BP_OK) {
        bp_embedder_destroy(embedder);
        return status;
    }

    *result = embedder;
    return BP_OK;
}

void bp_embedder_destroy(bp_embedder *embedder) {
    if (!embedder)
        return;

    stop_worker(embedder);
    for (size_t i = 0; i < MOST_GRAPHS; i++)
        bp_graph_destroy(embedder->graphs[i].ends.graph);
    close_network(&embedder->net);
    free_description(&embedder->model);
    free_batch_inputs(&embedder->inputs);
    bp_tokenizer_destroy(embedder->own_tokenizer);

    pthread_cond_destroy(&embedder->has_news);
    pthread_cond_destroy(&embedder->has_work);
    pthread_mutex_destroy(&embedder->lock);
    pthread_mutex_destroy(&embedder->device_lock);
    free(embedder->layout);
    free(embedder);
}

const bp_embedder_report *bp_embedder_about(const bp_embedder *embedder) {
    return &embedder->report;
}

bp_session *bp_embedder_session(const bp_embedder *embedder) {
    return embedder->net.session;
}

bp_status bp_embedder_load(bp_embedder *embedder, bp_error *error) {
    pthread_mutex_lock(&embedder->device_lock);
    bp_status status = load_weights(embedder, error);
    pthread_mutex_unlock(&embedder->device_lock);
    return status;
}

bp_status bp_embedder_preview(bp_embedder *embedder, bp_preview **preview, bp_error *error) {
    *preview = NULL;
    pthread_mutex_lock(&embedder->device_lock);

    network_graph *ends;
    bp_status status = find_text_graph(embedder, shape_of_whole_batch(embedder), &ends, error);
    if (status == BP_OK)
        status = bp_session_preview(embedder->net.session, &ends->graph, 1, preview, error);

    pthread_mutex_unlock(&embedder->device_lock);
    return status;
}

bp_status bp_embedder_get_layout(bp_embedder *embedder, bp_engine_layout **layout,
                                 bp_error *error) {
    pthread_mutex_lock(&embedder->lock);
    *layout = copy_layout(embedder->layout);
    pthread_mutex_unlock(&embedder->lock);
    return *layout ? BP_OK : NO_MEMORY(error);
}
