/* A context is an engine with one sequence. One thread has it, so it needs no turns. */
#include "engine.h"

struct bp_context {
    bp_engine *engine;
    bp_sequence *sequence;
    bp_context_report report;

    /* The logits of a feed whose rows come from two steps. */
    float *joined_logits;
    size_t joined_capacity;
};

static bp_status set_up(bp_context *context, bp_host *host, const bp_model *model,
                        const bp_context_options *given, bp_error *error) {
    _Static_assert((int)BP_CONTEXT_NO_MMAP == BP_ENGINE_NO_MMAP &&
                       (int)BP_CONTEXT_ALL_LOGITS == BP_ENGINE_ALL_LOGITS,
                   "the flags are passed on as they are");
    bp_context_options options;
    TRY(copy_sized(&options, sizeof options, given, error));

    runner_setup setup = {.host = host,
                          .files = model,
                          .options = {.flags = options.flags,
                                      .length = options.length,
                                      .batch = options.batch,
                                      .sequences = 1,
                                      .activations = options.activations,
                                      .cache = options.cache},
                          .is_for_context = true};
    TRY(create_engine(setup, &context->engine, error));

    const bp_engine_report *about = &context->engine->report;
    context->report = (bp_context_report){.length = about->length,
                                          .batch = about->batch,
                                          .vocabulary_size = about->vocabulary_size,
                                          .trained_length = about->trained_length};
    return bp_sequence_create(context->engine, &context->sequence, error);
}

bp_status bp_context_create(bp_host *host, const bp_model *model, const bp_context_options *options,
                            bp_context **context, bp_error *error) {
    *context = NEW_ARRAY(bp_context, 1);
    if (!*context)
        return NO_MEMORY(error);

    bp_status status = set_up(*context, host, model, options, error);
    if (status != BP_OK) {
        bp_context_destroy(*context);
        *context = NULL;
    }
    return status;
}

void bp_context_destroy(bp_context *context) {
    if (!context)
        return;

    bp_sequence_destroy(context->sequence);
    bp_engine_destroy(context->engine);
    free(context->joined_logits);
    free(context);
}

bp_status bp_context_load(bp_context *context, bp_error *error) {
    return bp_engine_load(context->engine, error);
}

bp_status bp_context_preview(bp_context *context, bp_preview **preview, bp_error *error) {
    return bp_engine_preview(context->engine, preview, error);
}

static bool spans_both_regimes(const bp_context *context, size_t count, uint32_t rows) {
    uint32_t short_length = context->engine->planner.limits.short_length;
    size_t end = context->report.used + count;
    return end > short_length && end - rows < short_length;
}

bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count, uint32_t rows,
                          const float **logits, bp_error *error) {
    *logits = NULL;
    if (rows < 1 || rows > MIN(count, context->report.batch))
        return FAIL(error, BP_INVALID,
                    "cannot give %u rows of logits for %zu tokens in batches of %u", rows, count,
                    context->report.batch);

    bp_feed feed = {.size = sizeof feed,
                    .sequence = context->sequence,
                    .ids = ids,
                    .count = count,
                    .rows = rows};
    if (spans_both_regimes(context, count, rows)) {
        size_t floats = (size_t)rows * context->report.vocabulary_size;
        if (!RESERVE(context->joined_logits, context->joined_capacity, floats))
            return NO_MEMORY(error);
        feed.logits = context->joined_logits;
    }

    const float *result = feed.logits;
    TRY(feed_sequences(context->engine, &feed, 1, feed.logits ? NULL : &result, error));
    context->report.used += (uint32_t)count;
    *logits = result;
    return BP_OK;
}

bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error) {
    model_runner *runner = context->engine->runner;
    TRY(bp_sequence_rewind(context->sequence, length, error));
    context->report.used = length;
    runner->last_run = NULL;

    /* With LongRoPE, only the next feed knows which factors the text needs. */
    TRY(hold_files(runner->setup.files, error));
    bp_status status = BP_OK;
    if (context->sequence->text.computed < length && !runner->model.rope.short_length) {
        bp_feed nothing = {.size = sizeof nothing, .sequence = context->sequence};
        status = feed_sequences(context->engine, &nothing, 1, NULL, error);
    }
    return release_files(runner->setup.files, status, error);
}

const int32_t *bp_context_tokens(const bp_context *context) {
    return context->sequence->text.tokens;
}

const bp_context_report *bp_context_about(const bp_context *context) {
    return &context->report;
}

bp_session *bp_context_session(const bp_context *context) {
    return bp_engine_session(context->engine);
}

bp_graph *bp_context_graph(const bp_context *context) {
    return context->engine->runner->last_run;
}
