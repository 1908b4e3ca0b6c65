/* A request's prompt, and its reply as text. */
#include "stops.h"

struct language {
    const bp_tokenizer *tokenizer;
    const bp_chat_template *chat;
    uint32_t vocabulary_size;
};

struct reply {
    const language *words;
    bool ignores_end;
    bp_text_stream *stream; /* null without a tokenizer */
    stop_finder stops;
};

bp_status create_language(const bp_model *model, const bp_tokenizer *tokenizer,
                          const bp_chat_template *chat, uint32_t vocabulary_size, language **words,
                          bp_error *error) {
    (void)model;
    *words = NEW_ARRAY(language, 1);
    if (!*words)
        return NO_MEMORY(error);

    **words = (language){tokenizer, chat, vocabulary_size};
    return BP_OK;
}

void destroy_language(language *words) {
    free(words);
}

static bp_status copy_prompt(const int32_t *ids, size_t count, const char *text, bp_prompt **result,
                             bp_error *error) {
    size_t length = strlen(text);
    size_t id_bytes = count * sizeof *ids;
    bp_prompt *prompt = malloc(sizeof *prompt + id_bytes + length + 1);
    if (!prompt)
        return NO_MEMORY(error);

    char *rest = (char *)(prompt + 1);
    *prompt = (bp_prompt){.ids = memcpy(rest, ids, id_bytes),
                          .count = count,
                          .text = memcpy(rest + id_bytes, text, length + 1),
                          .length = length};
    *result = prompt;
    return BP_OK;
}

static bp_status make_prompt(const language *words, const bp_request_options *options,
                             bp_prompt **prompt, bp_error *error) {
    if ((options->ids != NULL) + (options->text != NULL) + (options->conversation != NULL) != 1)
        return FAIL(error, BP_INVALID, "give exactly one of ids, a text and a conversation");
    if (options->ids)
        return copy_prompt(options->ids, options->count, "", prompt, error);
    if (!words->tokenizer)
        return FAIL(error, BP_UNSUPPORTED, "the model has no tokenizer, so give the prompt as ids");
    if (options->conversation && !words->chat)
        return FAIL(error, BP_UNSUPPORTED, "the model has no chat template");
    if (options->conversation)
        return bp_chat_render(words->chat, options->conversation, prompt, error);

    int32_t *ids;
    size_t count;
    TRY(bp_tokenize(words->tokenizer, options->text, strlen(options->text),
                    BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL, &ids, &count, error));
    bp_status status = copy_prompt(ids, count, options->text, prompt, error);
    bp_free(ids);
    return status;
}

static bp_status check_prompt(const language *words, const bp_prompt *prompt, bp_error *error) {
    if (!prompt->count)
        return FAIL(error, BP_INVALID, "the prompt is empty");

    for (size_t i = 0; i < prompt->count; i++)
        if ((uint32_t)prompt->ids[i] >= words->vocabulary_size)
            return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u",
                        prompt->ids[i], words->vocabulary_size);
    return BP_OK;
}

static bp_status start_reply(reply *answer, const bp_request_options *options, bp_prompt **prompt,
                             bp_error *error) {
    const language *words = answer->words;
    if (options->constraint_kind || options->tool_choice)
        return FAIL(error, BP_UNSUPPORTED, "constraints and choices of tools aren't implemented");

    TRY(start_stop_finder(&answer->stops, words->tokenizer, options, error));
    TRY(make_prompt(words, options, prompt, error));
    TRY(check_prompt(words, *prompt, error));

    if (words->tokenizer)
        TRY(bp_text_stream_create(words->tokenizer, &answer->stream, error));
    if (options->conversation)
        bp_text_stream_start_reply(answer->stream);
    return BP_OK;
}

bp_status create_reply(language *words, const bp_request_options *options, bp_prompt **prompt,
                       reply **result, bp_error *error) {
    *prompt = NULL;
    *result = NULL;
    reply *answer = NEW_ARRAY(reply, 1);
    if (!answer)
        return NO_MEMORY(error);

    answer->words = words;
    answer->ignores_end = options->flags & BP_REQUEST_IGNORE_END;
    bp_status status = start_reply(answer, options, prompt, error);
    if (status != BP_OK) {
        destroy_reply(answer);
        bp_free(*prompt);
        *prompt = NULL;
        return status;
    }

    *result = answer;
    return BP_OK;
}

void destroy_reply(reply *answer) {
    if (!answer)
        return;

    bp_text_stream_destroy(answer->stream);
    free_stop_finder(&answer->stops);
    free(answer);
}

bp_status find_allowed_tokens(reply *answer, const uint32_t **allowed, bp_error *error) {
    (void)answer, (void)error;
    *allowed = NULL;
    return BP_OK;
}

bp_status cut_reply_short(reply *answer, reply_sink sink, bp_error *error) {
    if (!answer->stream)
        return BP_OK;

    size_t length;
    const char *rest = bp_text_stream_finish(answer->stream, &length);
    TRY(pass_text(&answer->stops, rest, length, sink, error));
    return release_held_text(&answer->stops, sink, error);
}

bp_status push_reply_token(reply *answer, int32_t id, reply_sink sink, reply_state *state,
                           bp_error *error) {
    *state = (reply_state){0};
    if (!answer->stream)
        return BP_OK;

    if (!answer->ignores_end && bp_token_is_end(answer->words->tokenizer, id)) {
        state->end = BP_END_TOKEN;
        return cut_reply_short(answer, sink, error);
    }

    size_t length;
    const char *text = bp_text_stream_push(answer->stream, id, &length);
    if (!length)
        pass_silent_token(&answer->stops, id);
    TRY(pass_text(&answer->stops, text, length, sink, error));
    if (!answer->stops.met)
        return BP_OK;

    *state = (reply_state){.end = BP_END_STOP, .stop = answer->stops.met};
    return release_held_text(&answer->stops, sink, error);
}
