/* Makes an engine, and has threads take turns with it. */
#include "engine.h"

static bp_status set_up(bp_engine *engine, runner_setup setup, bp_error *error) {
    if (!setup.is_for_context)
        TRY(create_image_store(setup.files, &setup.options, &engine->images, error));
    setup.images = engine->images;
    TRY(open_runner(setup, &engine->runner, error));
    model_runner *runner = engine->runner;
    const bp_engine_options *options = &runner->setup.options;
    uint32_t vocabulary_size = (uint32_t)runner->net.vocabulary_size;
    engine->report = (bp_engine_report){.length = options->length,
                                        .batch = options->batch,
                                        .sequences = options->sequences,
                                        .cache_tokens = options->cache_tokens,
                                        .vocabulary_size = vocabulary_size,
                                        .width = (uint32_t)runner->model.width,
                                        .trained_length = (uint32_t)runner->model.trained_length};
    if (image_rules_of(&setup))
        engine->report.image_encoder = path_of_vision(vision_of_store(engine->images));

    step_limits limits = {.batch = options->batch,
                          .busy_batch = options->batch,
                          .keeps_tiles_whole = longest_tile(&setup) != 0,
                          .short_length = (uint32_t)runner->model.rope.short_length};
    open_scheduler(&engine->planner, &runner->cache, limits);
    engine->step.most_parts = options->sequences;
    engine->step.parts = NEW_ARRAY(step_part, options->sequences);
    if (!engine->step.parts)
        return NO_MEMORY(error);

    /* A context picks no tokens. */
    if (setup.is_for_context)
        return BP_OK;

    bp_sampler_options greedy = {.size = sizeof greedy, .flags = BP_SAMPLER_UNMASKED};
    TRY(bp_sampler_create(&greedy, vocabulary_size, &engine->greedy, error));
    TRY(create_sampling_space(vocabulary_size, &engine->space, error));
    TRY(obey_model(engine->space, setup.files, error));
    TRY(open_guessing(engine, error));
    return create_language(setup.files, options->tokenizer, options->chat, vocabulary_size,
                           &engine->words, error);
}

bp_status create_engine(runner_setup setup, bp_engine **engine, bp_error *error) {
    *engine = NEW_ARRAY(bp_engine, 1);
    if (!*engine)
        return NO_MEMORY(error);

    pthread_mutex_init(&(*engine)->lock, NULL);
    pthread_cond_init(&(*engine)->turns.has_passed, NULL);
    pthread_cond_init(&(*engine)->driver.has_work, NULL);
    TAILQ_INIT(&(*engine)->driver.queue);
    open_announcer(&(*engine)->herald);

    bp_status status = set_up(*engine, setup, error);
    if (status != BP_OK) {
        bp_engine_destroy(*engine);
        *engine = NULL;
    }
    return status;
}

bp_status bp_engine_create(bp_host *host, const bp_model *model, const bp_engine_options *options,
                           bp_engine **engine, bp_error *error) {
    *engine = NULL;
    runner_setup setup = {.host = host, .files = model};
    TRY(copy_sized(&setup.options, sizeof setup.options, options, error));
    return create_engine(setup, engine, error);
}

void bp_engine_destroy(bp_engine *engine) {
    if (!engine)
        return;

    stop_driver(engine);
    close_announcer(&engine->herald);
    close_drafter(engine->small);
    free(engine->draft_orders);
    close_runner(engine->runner);
    destroy_image_store(engine->images);
    destroy_language(engine->words);
    destroy_sampling_space(engine->space);
    bp_sampler_destroy(engine->greedy);
    free(engine->step.parts);
    free(engine->monitor.layout);

    pthread_cond_destroy(&engine->driver.has_work);
    pthread_cond_destroy(&engine->turns.has_passed);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

bp_status number_adapter(const bp_engine *engine, const bp_adapter *adapter, uint32_t *number,
                         bp_error *error) {
    const bp_engine_options *options = &engine->runner->setup.options;
    *number = options->adapter_count;
    while (*number && options->adapters[*number - 1] != adapter)
        --*number;

    if (adapter && !*number)
        return FAIL(error, BP_INVALID, "the engine wasn't made with the adapter %s", adapter->path);
    return BP_OK;
}

void take_turn(bp_engine *engine) {
    turn_order *turns = &engine->turns;
    pthread_mutex_lock(&engine->lock);
    uint64_t ticket = turns->next_ticket++;
    while (turns->now_serving != ticket)
        pthread_cond_wait(&turns->has_passed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

void end_turn(bp_engine *engine) {
    update_monitor(engine);

    pthread_mutex_lock(&engine->lock);
    engine->turns.now_serving++;
    pthread_cond_broadcast(&engine->turns.has_passed);
    pthread_mutex_unlock(&engine->lock);
}

bp_status run_engine_step(bp_engine *engine, uint32_t wanted, step_results *results,
                          bp_error *error) {
    uint64_t start = now_ns();
    bp_status status = run_step(engine->runner, &engine->step, wanted, results, error);
    engine->totals.busy_ns += now_ns() - start;
    engine->totals.steps++;
    engine->totals.encoded_tiles = engine->runner->sight.encoding.encoded_tiles;
    return status;
}

typedef struct {
    model_runner *runner;
    uint32_t row;
} kept_row;

static bp_status fetch_kept_row(void *user, const float **logits, bp_error *error) {
    const kept_row *kept = user;
    return fetch_logits(kept->runner, kept->row, logits, error);
}

bp_status pick_from_row(bp_engine *engine, const step_results *results, uint32_t row,
                        bp_sampler *sampler, pick_options options, picked_token *picked,
                        bp_error *error) {
    kept_row kept = {engine->runner, row};
    logits_source logits = {.fetch_row = fetch_kept_row, .user = &kept};
    if (results->logits)
        logits.row = results->logits + (size_t)row * engine->report.vocabulary_size;
    else
        logits.shortlist = results->shortlists + (size_t)row * SHORTLIST_FLOATS;
    return pick_token(sampler, engine->space, &logits, options, picked, error);
}

const bp_engine_report *bp_engine_about(const bp_engine *engine) {
    return &engine->report;
}

bp_status bp_engine_load(bp_engine *engine, bp_error *error) {
    take_turn(engine);
    bp_status status = hold_files(engine->runner->setup.files, error);
    if (status == BP_OK)
        status =
            release_files(engine->runner->setup.files, load_runner(engine->runner, error), error);
    end_turn(engine);
    return status;
}

bp_status bp_engine_preview(bp_engine *engine, bp_preview **preview, bp_error *error) {
    *preview = NULL;
    take_turn(engine);
    bp_status status = finish_steps(engine->runner, error);
    if (status == BP_OK)
        status = preview_runner(engine->runner, preview, error);
    end_turn(engine);
    return status;
}

bp_session *bp_engine_session(const bp_engine *engine) {
    return engine->runner->net.session;
}

bp_graph *bp_engine_graph(bp_engine *engine) {
    take_turn(engine);
    bp_graph *graph = engine->runner->last_run;
    end_turn(engine);
    return graph;
}
