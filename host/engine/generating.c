/* One request's way from its prompt to its end. */
#include "request.h"

/* Templates rewrite a reply when it becomes history, and conversations share their first message.
 * So a later prompt is likely to leave this one where a turn ends. */
static void set_marks(job *scheduled, const bp_tokenizer *tokenizer) {
    const cached_text *text = &scheduled->text;
    uint32_t *marks = scheduled->marks;
    marks[PROMPT_END_MARK] = text->length;
    marks[LAST_TURN_MARK] = text->length - 1;

    for (uint32_t end = 1; tokenizer && end < text->length; end++) {
        if (!bp_token_is_end(tokenizer, text->tokens[end - 1]))
            continue;

        /* An end token far from the prompt's end parts documents, not a reply from its question. */
        if (text->length - end <= PAGE_TOKENS)
            marks[LAST_TURN_MARK] = end;
        if (!marks[FIRST_TURN_MARK] && end >= PAGE_TOKENS)
            marks[FIRST_TURN_MARK] = end;
    }
}

bp_status open_job(bp_request *request, bp_error *error) {
    model_runner *runner = request->engine->runner;
    const bp_prompt *prompt = request->prompt;
    uint64_t capacity = request->engine->report.length;
    if (request->most_tokens)
        capacity = MIN(capacity, prompt->count + request->most_tokens);

    cached_text *text = &request->scheduled.text;
    TRY(open_text(&runner->cache, text, (uint32_t)capacity, true, error));
    memcpy(text->tokens, prompt->ids, prompt->count * sizeof *prompt->ids);
    mark_image_tokens(&request->images, text->tokens);
    text->length = (uint32_t)prompt->count;
    text->lookback = PAGE_TOKENS;
    text->adapter = request->adapter;

    request->ring = take_ring(runner->rings, request->engine->report.sequences);
    request->scheduled.may_reuse = !(request->flags & BP_REQUEST_NO_REUSE);
    set_marks(&request->scheduled, runner->setup.options.tokenizer);
    return BP_OK;
}

void begin_part(bp_request *request, step_part *part) {
    part->scale = shortlist_scale(request->sampler);
    part->images = request->images.in_prompt.count ? &request->images : NULL;
    part->ring = request->ring;
    part->awaits_guesses = request->has_model_guesses && !request->engine->small;
    if (request->first_step_ns)
        return;

    request->first_step_ns = now_ns();
    request->counts.waiting_ns = request->first_step_ns - request->started_ns;
    request->counts.cached_tokens = request->scheduled.cached_tokens;
    request->engine->totals.cached_tokens += request->scheduled.cached_tokens;
}

static bp_status take_piece(void *user, uint32_t kind, uint32_t call, const char *text,
                            size_t length, bp_error *error) {
    bp_request *request = user;
    bp_request_event event = request->counts;
    event.kind = kind;
    event.call = call;
    event.text = text;
    event.length = length;
    return push_event(&request->events, &event, error);
}

static bp_status report_token(bp_request *request, const picked_token *picked, const float *logits,
                              bp_error *error) {
    uint64_t now = now_ns();
    if (!request->counts.generated_tokens++) {
        request->first_token_ns = now;
        request->counts.reading_ns = now - request->first_step_ns;
    }
    request->counts.generating_ns = now - request->first_token_ns;
    request->engine->totals.generated_tokens++;

    bp_request_event event = request->counts;
    event.kind = BP_EVENT_TOKEN;
    event.token = picked->token;
    event.alternatives = picked->alternatives;
    event.alternative_count = picked->alternative_count;
    event.logits = logits;
    event.logit_count = logits ? request->engine->report.vocabulary_size : 0;
    return push_event(&request->events, &event, error);
}

/* 0 if the reply may go on. */
static uint32_t find_limit(const bp_request *request) {
    if (request->counts.generated_tokens == request->most_tokens)
        return BP_END_LIMIT;
    if (request->scheduled.text.length == request->engine->report.length)
        return BP_END_FULL;
    return 0;
}

static bp_status take_token(bp_request *request, int32_t id, bp_error *error) {
    reply_sink sink = {take_piece, request};
    reply_state state = {0};
    TRY(push_reply_token(request->answer, id, sink, &state, error));
    request->counts.reasoning_tokens = state.reasoning_tokens;

    bp_request_event end = request->counts;
    end.reason = state.end ? state.end : find_limit(request);
    if (!end.reason) {
        cached_text *text = &request->scheduled.text;
        text->tokens[text->length++] = id;
        return BP_OK;
    }

    if (!state.end)
        TRY(cut_reply_short(request->answer, sink, error));
    end.text = state.end == BP_END_STOP ? state.stop : "";
    end_events(&request->events, &end);
    return BP_OK;
}

/* The token is picked just as it would be without guesses, so they change no distribution. */
static bp_status take_row(bp_request *request, const step_results *results, uint32_t row,
                          bool was_guessed, bool *was_right, bp_error *error) {
    pick_options options = {.wants_logprobs = request->flags & BP_REQUEST_LOGPROBS,
                            .alternatives = request->alternatives};
    TRY(find_allowed_tokens(request->answer, &options.allowed, error));

    picked_token picked;
    TRY(pick_from_row(request->engine, results, row, request->sampler, options, &picked, error));
    *was_right = judge_guess(request, picked.token.id, was_guessed);

    const float *logits = NULL;
    if (request->flags & BP_REQUEST_LOGITS)
        logits = results->logits + (size_t)row * request->engine->report.vocabulary_size;
    TRY(report_token(request, &picked, logits, error));
    return take_token(request, picked.token.id, error);
}

static bp_status take_rows(bp_request *request, const step_part *part, const step_results *results,
                           bp_error *error) {
    bp_status status;
    uint32_t row = 0;
    for (;; row++) {
        bool was_right = false;
        uint32_t length = part->text->length;
        status = take_row(request, results, part->first_row + row, row < part->guesses, &was_right,
                          error);

        /* A token that ends the reply doesn't join the text. */
        if (!was_right || part->text->length == length)
            break;
    }

    settle_guesses(&request->engine->runner->cache, part, row);
    return status;
}

bp_status finish_part(bp_request *request, const step_part *part, const step_results *results,
                      bp_error *error) {
    bp_request_event *counts = &request->counts;
    bool was_generating = counts->generated_tokens && part->rows;
    request->engine->totals.read_tokens += part->count - part->guesses - was_generating;
    request->engine->totals.drafted_tokens += part->guesses;
    counts->drafted_tokens += part->guesses;

    uint32_t read = MIN(part->text->computed, counts->prompt_tokens);
    counts->read_tokens = MAX(counts->read_tokens, read);

    bp_status status = BP_OK;
    if (part->rows)
        status = take_rows(request, part, results, error);
    else if (!counts->generated_tokens)
        status = take_piece(request, BP_EVENT_PROGRESS, 0, "", 0, error);
    else
        return BP_OK;

    /* Waking a lone reader costs no more than waking the announcer would. */
    if (request->engine->step.part_count == 1)
        announce_events(&request->events);
    else
        add_announcement(&request->engine->herald, &request->events);
    return status;
}
