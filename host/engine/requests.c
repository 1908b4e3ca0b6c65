/* The calls that make, start and end requests. They run on callers' threads, and never wait for a
 * step. */
#include "request.h"

#define KNOWN_FLAGS                                                                                \
    (BP_REQUEST_IGNORE_END | BP_REQUEST_NO_REUSE | BP_REQUEST_LOGPROBS | BP_REQUEST_ONE_CALL |     \
     BP_REQUEST_VERBATIM | BP_REQUEST_LOGITS)

static bp_status create_sampler(bp_request *request, const bp_sampler_options *given,
                                bp_error *error) {
    const bp_engine *engine = request->engine;
    bp_sampler_options options;
    TRY(copy_sized(&options, sizeof options, given, error));
    options.size = sizeof options;
    options.flags |= BP_SAMPLER_UNMASKED;

    TRY(bp_sampler_create(&options, engine->report.vocabulary_size, &request->sampler, error));
    for (size_t i = 0; i < request->prompt->count; i++)
        bp_sampler_observe(request->sampler, request->prompt->ids[i]);
    return BP_OK;
}

static bp_status set_up(bp_request *request, const bp_request_options *options, bp_error *error) {
    if (options->flags & ~(uint32_t)KNOWN_FLAGS || options->reserved)
        return FAIL(error, BP_UNSUPPORTED, "the request uses flags of a newer Backplane");
    if (options->alternatives > BP_MOST_ALTERNATIVES)
        return FAIL(error, BP_INVALID, "cannot list %u alternatives for a token: the most is %d",
                    options->alternatives, BP_MOST_ALTERNATIVES);

    TRY(number_adapter(request->engine, options->adapter, &request->adapter, error));
    const bp_engine *engine = request->engine;
    request->images.store = engine->images;
    TRY(create_reply(engine->words, options, &request->images, &request->prompt, &request->answer,
                     error));

    /* No image is decoded for a request that can never start. */
    if (engine->runner->setup.host && request->prompt->count <= engine->report.length)
        TRY(check_images(&request->images, error));

    request->flags = options->flags;
    request->most_tokens = options->most_tokens;
    request->alternatives = options->alternatives;
    request->counts.prompt_tokens = (uint32_t)MIN(request->prompt->count, UINT32_MAX);
    request->events.latest = request->counts;
    return create_sampler(request, options->sampling, error);
}

bp_status bp_request_create(bp_engine *engine, const bp_request_options *options,
                            bp_request **request, bp_error *error) {
    *request = NULL;
    bp_request_options own;
    TRY(copy_sized(&own, sizeof own, options, error));

    bp_request *made = NEW_ARRAY(bp_request, 1);
    if (!made)
        return NO_MEMORY(error);
    made->engine = engine;
    open_events(&made->events, &own);

    bp_status status = set_up(made, &own, error);
    if (status == BP_OK)
        *request = made;
    else
        free_request(made);
    return status;
}

void free_request(bp_request *request) {
    drop_announcement(&request->engine->herald, &request->events);
    close_events(&request->events);
    destroy_reply(request->answer);
    bp_sampler_destroy(request->sampler);
    release_images(&request->images);
    bp_free(request->prompt);
    free(request);
}

static bp_status check_start(const bp_engine *engine, const bp_request *request, bp_error *error) {
    if (request->engine != engine)
        return FAIL(error, BP_INVALID, "a request belongs to another engine");
    if (request->stage != REQUEST_UNSTARTED)
        return FAIL(error, BP_INVALID, "a request has already been started");

    /* The last token of a reply is never computed, so a prompt of the whole length still gets one.
     */
    if (request->prompt->count > engine->report.length)
        return FAIL(
            error, BP_INVALID,
            "%zu tokens don't fit in a context of %u; use a longer context or a shorter text",
            request->prompt->count, engine->report.length);
    return BP_OK;
}

static void enqueue(request_driver *driver, bp_request *request) {
    request->stage = REQUEST_QUEUED;
    request->started_ns = now_ns();
    TAILQ_INSERT_TAIL(&driver->queue, request, link);
    driver->queued_count++;
}

static void dequeue(request_driver *driver, bp_request *request, request_stage stage) {
    request->stage = stage;
    TAILQ_REMOVE(&driver->queue, request, link);
    driver->queued_count--;
}

bp_status bp_engine_start(bp_engine *engine, bp_request *const *requests, uint32_t count,
                          bp_error *error) {
    pthread_mutex_lock(&engine->lock);
    bp_status status = start_driver(engine, error);
    uint32_t queued = 0;
    while (status == BP_OK && queued < count) {
        status = check_start(engine, requests[queued], error);
        if (status == BP_OK)
            enqueue(&engine->driver, requests[queued++]);
    }

    for (uint32_t i = 0; status != BP_OK && i < queued; i++)
        dequeue(&engine->driver, requests[i], REQUEST_UNSTARTED);
    pthread_cond_signal(&engine->driver.has_work);
    pthread_mutex_unlock(&engine->lock);
    return status;
}

/* With the engine's lock. The engine's thread drops a scheduled request before its next step. */
static void withdraw(bp_request *request) {
    request_driver *driver = &request->engine->driver;
    if (request->stage == REQUEST_QUEUED)
        dequeue(driver, request, REQUEST_DONE);
    if (!request->is_stepping)
        return;

    /* A step that serves nobody needn't finish. */
    request->is_stepping = false;
    if (--driver->stepping_count == 0) {
        driver->is_interrupting = true;
        bp_session_cancel(bp_engine_session(request->engine));
    }
}

void bp_request_cancel(bp_request *request) {
    fail_events(&request->events, BP_CANCELLED, "");

    pthread_mutex_lock(&request->engine->lock);
    withdraw(request);
    pthread_mutex_unlock(&request->engine->lock);
}

void bp_request_destroy(bp_request *request) {
    if (!request)
        return;

    stop_waking(&request->events);
    bp_request_cancel(request);

    bp_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    request->is_abandoned = true;
    bool is_ours_to_free = request->stage != REQUEST_SCHEDULED;
    pthread_mutex_unlock(&engine->lock);

    if (is_ours_to_free)
        free_request(request);
}

const bp_prompt *bp_request_prompt(const bp_request *request) {
    return request->prompt;
}

const bp_request_event *bp_request_next(bp_request *request, int32_t timeout_ms) {
    return next_event(&request->events, timeout_ms);
}
