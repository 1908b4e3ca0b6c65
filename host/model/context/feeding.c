/* Loads a context's weights, and keeps its state in step with its text. Each public call holds the
 * model's files, since devices may read weights where they are mapped. */
#include "context.h"

/* Packing weights gets a nanosecond for each of this many spent computing. So the first token is
 * never held up, and a short run never pays for a copy that it wouldn't gain from. */
#define COMPUTE_PER_PACKING 4

static int64_t count_states(const bp_context *context) {
    return STATES_PER_LAYER * context->model.layer_count;
}

/* The weights must be placed again, and what the state held may be gone. */
static void note_lost_device(bp_context *context) {
    for (int64_t i = 0; i < count_states(context); i++)
        if (bp_session_lost_state(context->net.session, context->net.states[i]))
            context->text.computed = 0;

    context->weights.is_loaded = false;
    context->weights.is_packed = false;
}

static bp_status place_weights(bp_context *context, bp_error *error) {
    if (context->weights.is_loaded)
        return BP_OK;

    bp_graph *graphs[2];
    TRY(find_largest_graphs(context, graphs, error));
    uint32_t count = graphs[0] == graphs[1] ? 1 : 2;
    bp_status status = bp_session_place(context->net.session, graphs, count, error);
    context->weights.is_loaded = status == BP_OK;

    if (status == BP_OUT_OF_MEMORY && !context->text.written)
        suggest_length(context, error);
    else if (status == BP_OUT_OF_MEMORY)
        prefix_error(error, "the devices that are left can't hold the model");
    return status;
}

static bp_status load(bp_context *context, bp_error *error) {
    for (;;) {
        bp_status status = place_weights(context, error);
        if (status != BP_DEVICE_LOST)
            return status;
        note_lost_device(context);
    }
}

bp_status bp_context_load(bp_context *context, bp_error *error) {
    TRY(hold_files(context->files, error));
    return release_files(context->files, load(context, error), error);
}

static bp_status pack_some_weights(bp_context *context, bp_error *error) {
    weight_state *weights = &context->weights;
    if (weights->is_packed || weights->packing_credit_ns <= 0)
        return BP_OK;

    uint64_t start = now_ns();
    uint32_t remaining;
    bp_status status = bp_session_pack(context->net.session, (uint64_t)weights->packing_credit_ns,
                                       &remaining, error);
    weights->packing_credit_ns -= (int64_t)(now_ns() - start);
    weights->is_packed = !remaining;

    /* A weight that couldn't be packed still works. */
    return status == BP_CANCELLED || status == BP_DEVICE_LOST ? status : BP_OK;
}

/* How many of the tokens that were written can be taken back. A ring overwrites its oldest rows,
 * and recurrent state mixes all tokens. */
static int64_t most_to_take_back(const bp_context *context) {
    int64_t ring_rows = context->net.options.ring_rows;
    if (is_recurrent(&context->model))
        return 0;
    if (ring_rows)
        return ring_rows - context->model.attention.window;
    return INT32_MAX;
}

/* Drops from the state whatever lies past the text. If that can't be done, it starts afresh. */
static bp_status take_back(bp_context *context, bp_error *error) {
    text_state *text = &context->text;
    text->computed = MIN(text->computed, context->report.used);
    if (text->written == text->computed)
        return BP_OK;

    if (text->written - text->computed > most_to_take_back(context))
        text->computed = 0;
    if (text->computed)
        return BP_OK;

    if (is_recurrent(&context->model))
        for (int64_t i = 0; i < count_states(context); i++)
            TRY(bp_session_clear_state(context->net.session, context->net.states[i], error));
    text->written = 0;
    return BP_OK;
}

static void fill_inputs(bp_context *context, uint32_t start, uint32_t tokens) {
    graph_inputs *inputs = &context->inputs;
    uint32_t ring_rows = (uint32_t)context->net.options.ring_rows;
    for (uint32_t i = 0; i < tokens; i++) {
        uint32_t position = start + i;
        inputs->ids[i] = context->text.tokens[position];
        inputs->positions[i] = (int32_t)position;
        inputs->ring_positions[i] = (int32_t)(ring_rows ? position % ring_rows : 0);
    }

    inputs->sequence[SEQUENCE_QUERY_COUNT] = (int32_t)tokens;
    inputs->sequence[SEQUENCE_LENGTH] = (int32_t)(start + tokens);
}

/* Computes the next tokens. With null for `logits`, the run needn't have ended on return. */
static bp_status run_batch(bp_context *context, uint32_t tokens, uint32_t rows,
                           const float **logits, bp_error *error) {
    text_state *text = &context->text;
    network_graph *ends;
    TRY(find_graph(context, tokens, rows, &ends, error));
    fill_inputs(context, text->computed, tokens);

    context->last_run = NULL;
    text->written = MAX(text->written, text->computed + tokens);
    if (logits) {
        TRY(bp_graph_run(ends->graph, error));
        context->last_run = ends->graph;
        *logits = bp_graph_result(ends->graph, ends->logits);
    } else {
        TRY(bp_graph_submit(ends->graph, error));
    }

    text->computed += tokens;
    return BP_OK;
}

/* The kernel keeps a writer waiting for less than a minute, so a long prompt must give way. */
static bp_status give_way_to_writers(bp_context *context, bp_error *error) {
    bp_status status = hold_files(context->files, error);
    if (status == BP_OK)
        return release_files(context->files, BP_OK, error);

    /* A batch may still be reading weights. Any call that could use a device waits for it. */
    char nothing;
    if (bp_session_read_state(context->net.session, context->net.states[0], 0, 0, &nothing, NULL) ==
        BP_DEVICE_LOST)
        note_lost_device(context);
    return status;
}

static bp_status run_batches(bp_context *context, uint32_t end, uint32_t rows, const float **logits,
                             bp_error *error) {
    const text_state *text = &context->text;
    uint32_t batch = context->options.batch;

    /* The last batch must hold every token that gets logits. */
    while (end - text->computed > batch) {
        uint32_t tokens = MIN(batch, end - text->computed - rows);
        TRY(run_batch(context, tokens, 1, NULL, error));
        TRY(give_way_to_writers(context, error));
    }

    if (text->computed == end)
        return BP_OK;
    return run_batch(context, end - text->computed, rows, logits, error);
}

static bp_status try_to_compute(bp_context *context, uint32_t end, uint32_t rows,
                                const float **logits, bp_error *error) {
    if (end) {
        TRY(place_weights(context, error));
        TRY(pack_some_weights(context, error));
    }
    TRY(take_back(context, error));

    /* A failure may be that of an earlier batch, so none of them counts. */
    uint32_t start = context->text.computed;
    bp_status status = run_batches(context, end, rows, logits, error);
    if (status != BP_OK)
        context->text.computed = MIN(context->text.computed, start);
    return status;
}

/* Brings the state up to the first `end` tokens of the text. */
static bp_status compute(bp_context *context, uint32_t end, uint32_t rows, const float **logits,
                         bp_error *error) {
    for (;;) {
        bp_status status = try_to_compute(context, end, rows, logits, error);
        if (status != BP_DEVICE_LOST)
            return status;
        note_lost_device(context);
    }
}

/* LongRoPE takes one set of factors for all of a short text, and another for all of a long one. The
 * KV cache holds keys with RoPE already applied, so a change of factors empties it. */
static bp_status choose_regime(bp_context *context, uint32_t length, bp_error *error) {
    int64_t short_length = context->model.rope.short_length;
    longrope_regime regime = length > short_length ? FACTORS_LONG : FACTORS_SHORT;
    if (!short_length || regime == context->text.regime)
        return BP_OK;

    context->text.computed = 0;
    context->text.regime = FACTORS_UNREAD;
    TRY(read_longrope_factors(&context->net, regime == FACTORS_LONG, context->inputs.rope_factors,
                              error));
    context->text.regime = regime;
    return BP_OK;
}

static bp_status compute_in_one_regime(bp_context *context, uint32_t end, uint32_t rows,
                                       const float **logits, bp_error *error) {
    TRY(choose_regime(context, end, error));
    return compute(context, end, rows, logits, error);
}

/* Each row is what the text up to its token gives, however the text is cut into feeds. So rows on
 * both sides of LongRoPE's short length take two passes. */
static bp_status compute_logits(bp_context *context, uint32_t end, uint32_t rows,
                                const float **logits, bp_error *error) {
    uint32_t boundary = (uint32_t)context->model.rope.short_length;
    if (end <= boundary || end - rows >= boundary)
        return compute_in_one_regime(context, end, rows, logits, error);

    size_t row_size = context->report.vocabulary_size;
    if (!RESERVE(context->joined_logits, context->joined_capacity, rows * row_size))
        return NO_MEMORY(error);

    uint32_t long_rows = end - boundary, short_rows = rows - long_rows;
    TRY(compute_in_one_regime(context, boundary, short_rows, logits, error));
    memcpy(context->joined_logits, *logits, short_rows * row_size * sizeof(float));

    TRY(compute_in_one_regime(context, end, long_rows, logits, error));
    memcpy(context->joined_logits + short_rows * row_size, *logits,
           long_rows * row_size * sizeof(float));
    *logits = context->joined_logits;
    return BP_OK;
}

static bp_status check_feed(const bp_context_report *report, const int32_t *ids, size_t count,
                            uint32_t rows, bp_error *error) {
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

/* Computes the `count` tokens that have been put after the text. */
static bp_status feed(bp_context *context, uint32_t count, uint32_t rows, const float **logits,
                      bp_error *error) {
    TRY(load(context, error));

    weight_state *weights = &context->weights;
    uint64_t start = now_ns();
    int64_t credit_before = weights->packing_credit_ns;
    TRY(compute_logits(context, context->report.used + count, rows, logits, error));

    /* Packing helps single tokens, and pinning helps prompts of several batches. */
    if (!weights->is_packed && (count == 1 || count > context->options.batch)) {
        int64_t packing_ns = credit_before - weights->packing_credit_ns;
        int64_t computing_ns = (int64_t)(now_ns() - start) - packing_ns;
        weights->packing_credit_ns += computing_ns / COMPUTE_PER_PACKING;
    }
    return BP_OK;
}

bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count, uint32_t rows,
                          const float **logits, bp_error *error) {
    *logits = NULL;
    TRY(check_feed(&context->report, ids, count, rows, error));
    memmove(context->text.tokens + context->report.used, ids, count * sizeof *ids);

    const float *result = NULL;
    TRY(hold_files(context->files, error));
    bp_status status = feed(context, (uint32_t)count, rows, &result, error);
    TRY(release_files(context->files, status, error));

    context->report.used += (uint32_t)count;
    *logits = result;
    return BP_OK;
}

bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error) {
    if (length > context->report.used)
        return FAIL(error, BP_INVALID, "cannot rewind to %u tokens: the context holds %u", length,
                    context->report.used);
    context->report.used = length;
    context->last_run = NULL;

    /* LongRoPE's factors stay, since only the next feed knows which it needs. */
    if (context->model.rope.short_length && context->text.regime == FACTORS_UNREAD)
        return BP_OK;

    const float *unused;
    TRY(hold_files(context->files, error));
    bp_status status = compute(context, length, 1, &unused, error);
    context->last_run = NULL;
    return release_files(context->files, status, error);
}
