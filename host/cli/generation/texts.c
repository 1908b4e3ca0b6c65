/* Gathers a request's events into a text, and prints that as it comes. */
#include <errno.h>
#include <float.h>
#include <math.h>

#include "generation.h"

bp_status tokenize_prompt(const bp_tokenizer *tokenizer, const char *text, size_t length,
                          token_list *prompt, bp_error *error) {
    TRY(bp_tokenize(tokenizer, text, length,
                    BP_TOKENIZE_BOS | BP_TOKENIZE_EOS | BP_TOKENIZE_SPECIAL, &prompt->ids,
                    &prompt->count, error));
    if (prompt->count)
        return BP_OK;
    if (bp_token_bos(tokenizer) < 0)
        return FAIL(
            error, CLI_USAGE,
            "the prompt is empty, and this model has no token to begin with; give it some text");

    bp_free(prompt->ids);
    *prompt = (token_list){NEW_ARRAY(int32_t, 1), 1};
    if (!prompt->ids)
        return NO_MEMORY(error);
    prompt->ids[0] = bp_token_bos(tokenizer);
    return BP_OK;
}

bp_status prepare_text(generated_text *result, const runner *opened, bp_request_options options,
                       bp_error *error) {
    result->runner = opened;
    result->seed = options.sampling->seed;
    result->wants_no_token = !options.most_tokens;
    options.most_tokens = MAX(options.most_tokens, 1);

    if (options.conversation)
        options.flags |= BP_REQUEST_VERBATIM;
    if (options.flags & BP_REQUEST_LOGPROBS) {
        result->logprobs = json_array();
        if (!result->logprobs)
            return NO_MEMORY(error);
    }
    TRY(bp_request_create(opened->engine, &options, &result->request, error));

    size_t count = bp_request_prompt(result->request)->count;
    uint32_t length = bp_engine_about(opened->engine)->length;
    if (count > length)
        return FAIL(error, BP_INVALID,
                    "%zu tokens don't fit in a context of %u; shorten the prompt, or raise -c",
                    count, length);

    /* Even an empty text has a buffer. */
    return append_text(&result->whole.text, &result->whole.capacity, "", 0, error);
}

void free_generated_text(generated_text *result) {
    bp_request_destroy(result->request);
    free(result->ids);
    free(result->whole.text.bytes);
    free(result->reasoning.text.bytes);
    free(result->answer.text.bytes);
    free(result->arguments.text.bytes);
    json_decref(result->calls);
    json_decref(result->logprobs);
    *result = (generated_text){0};
}

/* Tokens ------------------------------------------------------------------------------------- */

static json_t *json_chance(const bp_tokenizer *tokenizer, bp_token_chance token) {
    size_t length = 0;
    const char *bytes = NULL;
    if (tokenizer)
        bytes = bp_token_bytes(tokenizer, token.id, &length);

    return json_pack("{si so sf}", "id", token.id, "text", json_bytes(bytes, bytes ? length : 0),
                     "logprob", fmaxf(token.logprob, -FLT_MAX));
}

static bp_status add_logprobs(generated_text *result, const bp_request_event *event,
                              bp_error *error) {
    const bp_tokenizer *tokenizer = result->runner->tokenizer;
    json_t *entry = json_chance(tokenizer, event->token);
    if (json_array_append_new(result->logprobs, entry) != 0)
        return NO_MEMORY(error);

    json_t *others = json_array();
    if (json_object_set_new(entry, "alternatives", others) != 0)
        return NO_MEMORY(error);
    for (uint32_t i = 0; i < event->alternative_count; i++)
        if (json_array_append_new(others, json_chance(tokenizer, event->alternatives[i])) != 0)
            return NO_MEMORY(error);
    return BP_OK;
}

static bp_status add_token(generated_text *result, const bp_request_event *event, bp_error *error) {
    size_t count = bp_engine_about(result->runner->engine)->vocabulary_size;
    if (result->logits && fwrite(event->logits, sizeof(float), count, result->logits) != count)
        return FAIL(error, BP_FAILED, "cannot write the logits: %s", strerror(errno));

    if (!RESERVE(result->ids, result->id_capacity, result->id_count + 1))
        return NO_MEMORY(error);
    result->ids[result->id_count++] = event->token.id;

    if (result->prints_text && !result->runner->tokenizer)
        print_part("%s%d", result->id_count > 1 ? "," : "", event->token.id);
    if (result->logprobs)
        return add_logprobs(result, event, error);
    return BP_OK;
}

/* Text and calls ----------------------------------------------------------------------------- */

static bp_status extend(growing_text *part, const bp_request_event *event, bp_error *error) {
    return append_text(&part->text, &part->capacity, event->text, event->length, error);
}

static bp_status add_words(generated_text *result, growing_text *part,
                           const bp_request_event *event, bp_error *error) {
    TRY(extend(part, event, error));
    TRY(extend(&result->whole, event, error));
    if (result->prints_text)
        return print_exact(event->text, event->length, error);
    return BP_OK;
}

/* The arguments of a call that was cut short aren't JSON, and so stay a string. */
static bp_status finish_call(generated_text *result, bp_error *error) {
    if (!result->calls)
        return BP_OK;

    utf8_text *text = &result->arguments.text;
    json_t *arguments = json_loadb(text->bytes, text->length, JSON_ALLOW_NUL, NULL);
    if (!arguments)
        arguments = json_bytes(text->bytes, text->length);
    text->length = 0;

    json_t *call = json_array_get(result->calls, json_array_size(result->calls) - 1);
    if (json_object_set_new(call, "arguments", arguments) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status add_call(generated_text *result, const bp_request_event *event, bp_error *error) {
    TRY(finish_call(result, error));
    if (!result->calls)
        result->calls = json_array();

    json_t *call = json_pack("{so}", "name", json_bytes(event->text, event->length));
    if (json_array_append_new(result->calls, call) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

/* Events ------------------------------------------------------------------------------------- */

static void show_reading(const bp_request_event *event) {
    if (event->read_tokens == event->prompt_tokens)
        return;

    char detail[64];
    format_into(detail, sizeof detail, "%u of %u tokens", event->read_tokens, event->prompt_tokens);
    show_progress("reading", (double)event->read_tokens / event->prompt_tokens, detail);
}

static bp_status take_end(generated_text *result, const bp_request_event *event, bp_error *error) {
    result->end = *event;
    result->end.text = NULL;
    if (event->reason == BP_END_FAILED)
        return FAIL(error, event->status, "%s", event->text);

    if (result->wants_no_token && event->reason != BP_END_CANCELLED)
        result->end.reason = BP_END_LIMIT;
    return finish_call(result, error);
}

static bp_status take_event(generated_text *result, const bp_request_event *event,
                            bp_error *error) {
    if (event->kind == BP_EVENT_END)
        return take_end(result, event, error);
    if (event->kind == BP_EVENT_PROGRESS && result->shows_progress)
        show_reading(event);
    if (result->wants_no_token)
        return BP_OK;

    switch (event->kind) {
    case BP_EVENT_TOKEN: return add_token(result, event, error);
    case BP_EVENT_TEXT: return add_words(result, &result->answer, event, error);
    case BP_EVENT_REASONING: return add_words(result, &result->reasoning, event, error);
    case BP_EVENT_CALL: return add_call(result, event, error);
    case BP_EVENT_ARGUMENTS: return extend(&result->arguments, event, error);
    default: return BP_OK;
    }
}

bp_status await_text(generated_text *result, int32_t timeout_ms, bp_error *error) {
    while (!result->end.reason) {
        const bp_request_event *event = bp_request_next(result->request, timeout_ms);
        if (!event)
            break;
        TRY(take_event(result, event, error));
    }
    return BP_OK;
}

static void end_line(const generated_text *result) {
    const utf8_text *text = &result->whole.text;
    bool is_ended = text->length && text->bytes[text->length - 1] == '\n';
    if (!result->prints_text || !result->id_count || is_ended || ferror(stdout))
        return;

    putchar('\n');
    (void)fflush(stdout);
}

bp_status generate(generated_text *result, bp_error *error) {
    bp_engine *engine = result->runner->engine;
    defer_interrupts(bp_engine_session(engine));
    bp_status status = bp_engine_start(engine, &result->request, 1, error);
    if (status == BP_OK)
        status = await_text(result, -1, error);

    /* Asking for the graph waits for the step in progress. */
    bp_request_cancel(result->request);
    bp_engine_graph(engine);

    /* A write that Ctrl-C broke off is no failure either. */
    if (stop_deferring_interrupts(status) == BP_CANCELLED) {
        result->end.reason = BP_END_CANCELLED;
        status = BP_OK;
    }
    hide_progress();
    end_line(result);
    return status;
}
