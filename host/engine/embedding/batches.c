/* Chooses a batch's graph, places the weights, and runs the batch. */
#include "embedding.h"

/* As in the runner: packing weights gets a nanosecond for each of this many spent computing. */
#define COMPUTE_PER_PACKING 4

static uint32_t round_width(uint32_t longest) {
    return power_of_two_from(MAX(longest, LEAST_TABLE_WIDTH));
}

static uint64_t most_cells(const bp_embedder *embedder) {
    return (uint64_t)CELLS_PER_TOKEN * power_of_two_from(embedder->report.batch);
}

bool has_room(const bp_embedder *embedder, const text_batch *batch, uint32_t tokens) {
    uint64_t cells =
        (uint64_t)power_of_two_from(batch->count + 1) * round_width(MAX(batch->longest, tokens));
    return batch->count < MOST_BATCH_TEXTS && batch->tokens + tokens <= embedder->report.batch &&
           cells <= most_cells(embedder);
}

static graph_shape choose_text_shape(const bp_embedder *embedder, uint32_t tokens, uint32_t texts,
                                     uint32_t longest) {
    /* On a CPU, one token of padding costs more than a new plan. A graph with as many rows as
     * tokens takes each token for a row's, so padding must keep the two apart. */
    if (!embedder->is_on_cpu) {
        texts = power_of_two_from(texts);
        tokens = round_tokens(MAX(tokens, texts + 1));
    }

    return (graph_shape){.tokens = tokens,
                         .sequences = texts,
                         .table_pages = round_width(longest),
                         .rows = pools_one_token(&embedder->model.embedding) ? texts : tokens,
                         .results = GIVES_POOLED};
}

graph_shape shape_of_whole_batch(const bp_embedder *embedder) {
    const uint32_t batch = embedder->report.batch, longest = MIN(embedder->report.length, batch);
    uint64_t texts = MIN(most_cells(embedder) / round_width(longest), MOST_BATCH_TEXTS);
    return choose_text_shape(embedder, batch, (uint32_t)MIN(MAX(texts, 1), batch), longest);
}

bp_status find_text_graph(bp_embedder *embedder, graph_shape shape, network_graph **graph,
                          bp_error *error) {
    kept_graph *kept = choose_kept_graph(embedder->graphs, shape);
    if (memcmp(&kept->ends.shape, &shape, sizeof shape) != 0) {
        bp_graph_destroy(kept->ends.graph);
        bp_status status = build_graph(&embedder->net, shape, &kept->ends, error);
        if (status == BP_OK)
            status = bind_batch_inputs(&embedder->inputs, &kept->ends, error);
        if (status != BP_OK) {
            bp_graph_destroy(kept->ends.graph);
            *kept = (kept_graph){0};
            return status;
        }
    }

    kept->last_use = ++embedder->graph_uses;
    *graph = &kept->ends;
    return BP_OK;
}

static bp_status place_weights(bp_embedder *embedder, bp_error *error) {
    network_graph *largest;
    TRY(find_text_graph(embedder, shape_of_whole_batch(embedder), &largest, error));
    TRY(bp_session_place(embedder->net.session, &largest->graph, 1, error));

    bp_engine_layout *layout = describe_layout(embedder->net.session, largest->graph);
    if (!layout)
        return NO_MEMORY(error);

    pthread_mutex_lock(&embedder->lock);
    free(embedder->layout);
    embedder->layout = layout;
    pthread_mutex_unlock(&embedder->lock);

    embedder->is_loaded = true;
    embedder->is_packed = false;
    return BP_OK;
}

bp_status load_weights(bp_embedder *embedder, bp_error *error) {
    if (embedder->is_loaded)
        return BP_OK;

    TRY(hold_files(embedder->files, error));
    bp_status status;
    do
        status = place_weights(embedder, error);
    while (status == BP_DEVICE_LOST);
    return release_files(embedder->files, status, error);
}

static bp_status pack_some_weights(bp_embedder *embedder, bp_error *error) {
    if (embedder->is_packed || !embedder->packing_credit_ns)
        return BP_OK;

    uint32_t remaining;
    bp_status status =
        bp_session_pack(embedder->net.session, embedder->packing_credit_ns, &remaining, error);
    embedder->packing_credit_ns = 0;
    embedder->is_packed = !remaining;

    /* A weight that couldn't be packed still works. */
    return status == BP_CANCELLED || status == BP_DEVICE_LOST ? status : BP_OK;
}

static void hand_out_results(const bp_embedder *embedder, const text_batch *batch,
                             const float *rows) {
    for (uint32_t i = 0; i < batch->count; i++, rows += embedder->output_size) {
        const embedding_job *job = batch->jobs[i];
        float *result = job->results + batch->texts[i]->place * job->result_size;
        if (embedder->model.embedding.answers)
            *result = rows[0] - rows[1];
        else
            memcpy(result, rows, job->result_size * sizeof *rows);
    }
}

static bp_status compute(bp_embedder *embedder, const text_batch *batch, bp_error *error) {
    TRY(load_weights(embedder, error));
    TRY(pack_some_weights(embedder, error));

    network_graph *ends;
    graph_shape shape = choose_text_shape(embedder, batch->tokens, batch->count, batch->longest);
    TRY(find_text_graph(embedder, shape, &ends, error));
    fill_batch_inputs(embedder, batch, ends);

    uint64_t start = now_ns();
    TRY(bp_graph_run(ends->graph, error));
    embedder->packing_credit_ns += (now_ns() - start) / COMPUTE_PER_PACKING;

    hand_out_results(embedder, batch, bp_graph_result(ends->graph, ends->pooled));
    return BP_OK;
}

bp_status run_batch(bp_embedder *embedder, const text_batch *batch, bp_error *error) {
    TRY(hold_files(embedder->files, error));
    bp_status status = compute(embedder, batch, error);
    while (status == BP_DEVICE_LOST) {
        embedder->is_loaded = false;
        status = compute(embedder, batch, error);
    }
    return release_files(embedder->files, status, error);
}
