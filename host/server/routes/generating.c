/* Carries an order out on its model's engine, for any API, whole or streamed. The connection's
 * thread sleeps until the engine has events or the client leaves. */
#include "job.h"

/* Proxies and clients give up on a stream that is silent for long, as while a prompt is read. */
#define KEEP_ALIVE_NS (10 * SECOND_NS)
#define LONGEST_SLEEP_MS 1000
/* No more of a stream is written until the client has taken so much. */
#define STREAM_PIECE (64 * KIB)

/* The model ---------------------------------------------------------------------------------- */

bp_status check_client(void *http, bp_error *error) {
    bp_status status = wait_in_exchange(http, 0, error);
    return status == BP_PENDING ? BP_OK : status;
}

bp_status claim_model(job *work, uint32_t task, model_level level, uint32_t replies,
                      bp_error *error) {
    served_model *named;
    TRY(catalog_find(work->served->models, work->asked.model, task, &named, error));
    work->named = named;
    work->claim = (model_claim){.model = named->base ? named->base : named,
                                .level = level,
                                .replies = replies,
                                .check = check_client,
                                .user = work->http};
    TRY(catalog_acquire(work->served->models, &work->claim, error));

    work->holds_claim = true;
    return check_client(work->http, error);
}

void release_model(job *work) {
    if (!work->holds_claim)
        return;

    /* The last first, or the engine might start one in the place of another that has just gone. */
    for (uint32_t i = work->answer.choice_count; i--;)
        bp_request_destroy(work->requests[i]);

    /* A model whose engine has failed, as when its file is overwritten, is loaded anew. */
    bool has_failed = work->outcome == BP_FAILED || work->outcome == BP_DEVICE_LOST;
    if (work->asked.unloads || has_failed)
        catalog_unload(work->served->models, work->claim.model);
    catalog_release(work->served->models, &work->claim);
    work->holds_claim = false;
}

bp_status require_template(const job *work, bp_error *error) {
    const served_model *model = work->claim.model;
    if (model->chat)
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED, "%s can't chat, but /v1/completions can use it: %s",
                model->name, model->chat_problem.message);
}

/* Starting ----------------------------------------------------------------------------------- */

bp_status read_order(job *work, bp_error *error) {
    work->asked.responses = work->served->responses;
    TRY(work->target->speaks->read(&work->asked, error));
    return finish_order(&work->asked, error);
}

/* Makes the requests for one prompt. Each has a seed of its own. */
static bp_status create_choices(job *work, uint32_t place, bp_request_options options,
                                bp_error *error) {
    const order *asked = &work->asked;
    const served_model *model = work->claim.model;
    bp_sampler_options sampling = settle_sampling(asked, model->sampling);
    options.sampling = &sampling;
    options.adapter = work->named->adapter;
    options.wake = wake_exchange;
    options.user = work->http;

    bp_request **requests = &work->requests[(size_t)place * asked->choices];
    for (uint32_t i = 0; i < asked->choices; i++, sampling.seed++) {
        TRY(bp_request_create(model->engine, &options, &requests[i], error));
        TRY(check_prompt(work, bp_request_prompt(requests[i]), error));
        TRY(check_client(work->http, error));
    }
    return BP_OK;
}

static bp_status create_from_conversation(job *work, bp_error *error) {
    const json_t *messages = work->asked.messages;
    TRY(require_template(work, error));
    TRY(check_vast_prompt(work, messages, 0, json_array_size(messages), error));

    char *conversation = dump_json(work->asked.conversation);
    if (!conversation)
        return NO_MEMORY(error);

    bp_request_options options = work->asked.options;
    options.conversation = conversation;
    bp_status status = create_choices(work, 0, options, error);
    free(conversation);
    return status;
}

static bp_status read_ids(const json_t *list, uint32_t vocabulary_size, int32_t *ids,
                          bp_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t id = json_integer_value(json_array_get(list, i));
        if (id < 0 || id >= vocabulary_size)
            return FAIL(error, BP_INVALID, "the prompt has token %lld, but the last is %u", id,
                        vocabulary_size - 1);
        ids[i] = (int32_t)id;
    }
    return BP_OK;
}

static bp_status create_from_prompt(job *work, uint32_t place, bp_error *error) {
    TRY(check_vast_prompt(work, work->asked.prompts, place, place + 1, error));

    const json_t *prompt = json_array_get(work->asked.prompts, place);
    bp_request_options options = work->asked.options;
    options.text = json_string_value(prompt);
    if (options.text && strlen(options.text) != json_string_length(prompt))
        return FAIL(error, BP_INVALID, "'prompt' may not hold the character U+0000");
    if (options.text)
        return create_choices(work, place, options, error);

    options.count = json_array_size(prompt);
    int32_t *ids = NEW_ARRAY(int32_t, options.count);
    if (!ids)
        return NO_MEMORY(error);

    options.ids = ids;
    bp_status status = read_ids(prompt, work->claim.model->facts.vocabulary_size, ids, error);
    if (status == BP_OK)
        status = create_choices(work, place, options, error);
    free(ids);
    return status;
}

static bp_status start_requests(job *work, bp_error *error) {
    const order *asked = &work->asked;
    const served_model *model = work->claim.model;
    if (json_array_size(asked->messages) && (model->chat || !json_array_size(asked->prompts))) {
        TRY(create_from_conversation(work, error));
    } else {
        for (uint32_t place = 0; place < count_prompts(asked); place++)
            TRY(create_from_prompt(work, place, error));
    }

    if (!work->answer.choice_count)
        return BP_OK;
    return bp_engine_start(model->engine, work->requests, work->answer.choice_count, error);
}

static bp_status start(job *work, bp_error *error) {
    reply *answer = &work->answer;
    TRY(read_order(work, error));
    TRY(start_reply(answer, work->target->speaks, &work->asked, error));

    bool only_unloads = !answer->choice_count && work->asked.unloads;
    TRY(claim_model(work, only_unloads ? ANY_TASK : BP_TASK_GENERATE,
                    only_unloads ? MODEL_CLOSED : MODEL_LOADED, answer->choice_count, error));
    answer->load_ns = now_ns() - answer->start_ns;

    /* Clients look for the name that they asked by. */
    bool is_named = work->asked.model && *work->asked.model;
    answer->model = is_named ? work->asked.model : work->named->name;
    if (only_unloads)
        return BP_OK;

    answer->tokenizer = work->claim.model->tokenizer;
    return start_requests(work, error);
}

/* Following ---------------------------------------------------------------------------------- */

static bool is_complete(const job *work) {
    return work->answer.ended_count == work->answer.choice_count;
}

static bp_status take_events(job *work, uint32_t choice, bp_error *error) {
    reply *answer = &work->answer;
    while (!answer->choices[choice].reason) {
        work->has_backlog = answer->out && answer->out->length > STREAM_PIECE;
        if (work->has_backlog)
            return BP_OK;

        const bp_request_event *event = bp_request_next(work->requests[choice], 0);
        if (!event)
            return BP_OK;
        if (event->kind == BP_EVENT_TOKEN && !work->first_token_ns)
            work->first_token_ns = now_ns() - work->http->start_ns;
        TRY(take_event(answer, choice, event, error));
    }
    return BP_OK;
}

/* Waits a while for events, and takes those that there are. */
static bp_status follow(job *work, bp_error *error) {
    bp_status status =
        wait_in_exchange(work->http, work->has_backlog ? 0 : LONGEST_SLEEP_MS, error);
    if (status != BP_PENDING)
        TRY(status);

    for (uint32_t choice = 0; choice < work->answer.choice_count; choice++)
        TRY(take_events(work, choice, error));
    return BP_OK;
}

bool produce_stream(job *work, buffer *out) {
    reply *answer = &work->answer;
    answer->out = out;
    if (work->outcome == BP_OK && !is_complete(work))
        work->outcome = follow(work, &work->problem);

    if (work->outcome != BP_OK) {
        fail_stream(answer, work->outcome, work->problem.message);
    } else if (is_complete(work)) {
        finish_reply(answer);
    } else {
        if (!out->length && now_ns() - work->last_sent_ns >= KEEP_ALIVE_NS)
            keep_stream_alive(answer);
        if (out->length)
            work->last_sent_ns = now_ns();
        return true;
    }

    release_model(work);
    return false;
}

/* Codex shortens a conversation only when a stream says that it is too long. Other clients look for
 * the status code. */
static bool wants_length_in_stream(const job *work) {
    const char *originator = header_of(work->http, "originator");
    return work->asked.streams && originator && starts_with(originator, "codex");
}

bp_status answer_generation(job *work, bp_error *error) {
    bp_status status = start(work, error);
    if (status == SERVER_TOO_LONG && wants_length_in_stream(work))
        work->outcome = status;
    else
        TRY(status);

    const api *speaks = work->target->speaks;
    if (work->asked.streams) {
        work->last_sent_ns = now_ns();
        send_body(work, speaks->stream_type, NULL, 0);
        return BP_OK;
    }

    while (!is_complete(work))
        TRY(follow(work, error));
    finish_reply(&work->answer);

    json_t *whole = speaks->write_whole(&work->answer);
    release_model(work);
    return send_json(work, whole, error);
}
