/* OpenAI's /v1/completions, which goes on with a plain text. */
#include "openai.h"

#define DEFAULT_TOKENS 16 /* OpenAI's */

static const completion_kind text_kind = {"cmpl-", "text_completion", "text_completion"};

/* Reading ------------------------------------------------------------------------------------ */

static bp_status add_prompt(order *asked, json_t *prompt, bp_error *error) {
    bool is_valid = json_is_string(prompt) || json_array_size(prompt);
    for (size_t i = 0; i < json_array_size(prompt); i++)
        is_valid &= json_is_integer(json_array_get(prompt, i));
    if (!is_valid)
        return FAIL(error, BP_INVALID,
                    "'prompt' must be a string, a list of token ids, or a list of either");

    return json_array_append(asked->prompts, prompt) == 0 ? BP_OK : NO_MEMORY(error);
}

static bp_status read_prompts(order *asked, bp_error *error) {
    json_t *prompt = field_of(asked->body, "prompt");
    if (!json_array_size(prompt) || json_is_integer(json_array_get(prompt, 0)))
        return add_prompt(asked, prompt, error);

    for (size_t i = 0; i < json_array_size(prompt); i++)
        TRY(add_prompt(asked, json_array_get(prompt, i), error));
    return BP_OK;
}

static bp_status read_echo(const order *asked, bp_error *error) {
    bool echoes = false;
    TRY(read_flag(asked->body, "echo", &echoes, error));
    if (echoes && asked->options.flags & BP_REQUEST_LOGPROBS)
        return FAIL(error, BP_UNSUPPORTED, "'echo' is not supported together with 'logprobs'");

    for (size_t i = 0; echoes && i < json_array_size(asked->prompts); i++)
        if (!json_is_string(json_array_get(asked->prompts, i)))
            return FAIL(error, BP_UNSUPPORTED, "'echo' is not supported for a prompt of token ids");
    return BP_OK;
}

static bp_status read_order(order *asked, bp_error *error) {
    static const refused_field refused[] = {
        {"suffix", NULL, "write the model's own fill-in-the-middle tokens in the prompt"}, {0}};
    TRY(refuse_fields(asked->body, refused, error));
    TRY(read_prompts(asked, error));

    asked->options.most_tokens = DEFAULT_TOKENS;
    TRY(read_completion_fields(asked, error));

    uint32_t candidates = asked->choices;
    TRY(read_count(asked->body, "best_of", 1, MOST_CHOICES, &candidates, error));
    if (candidates > asked->choices)
        return FAIL(error, BP_UNSUPPORTED, "'best_of' is not supported, other than as 'n'");

    const json_t *logprobs = field_of(asked->body, "logprobs");
    if (logprobs && !json_is_false(logprobs)) {
        asked->options.flags |= BP_REQUEST_LOGPROBS;
        TRY(read_count(asked->body, "logprobs", 0, BP_MOST_ALTERNATIVES,
                       &asked->options.alternatives, error));
    }
    return read_echo(asked, error);
}

/* Writing ------------------------------------------------------------------------------------ */

static const json_t *prompt_of(const reply *answer, const reply_choice *choice) {
    return json_array_get(answer->asked->prompts, choice->index / answer->asked->choices);
}

static size_t count_characters(const json_t *text) {
    size_t count = 0;
    for (size_t i = 0; i < json_string_length(text); i++)
        count += (json_string_value(text)[i] & 0xc0) != 0x80;
    return count;
}

/* A token's alternatives as an object, which has the token itself too. */
static json_t *write_rivals(const json_t *entry) {
    json_t *rivals = json_object();
    const json_t *alternatives = json_object_get(entry, "top_logprobs");
    for (size_t i = 0; i <= json_array_size(alternatives); i++) {
        const json_t *each =
            i < json_array_size(alternatives) ? json_array_get(alternatives, i) : entry;
        const json_t *token = json_object_get(each, "token");
        if (!json_object_getn(rivals, json_string_value(token), json_string_length(token)))
            json_object_setn(rivals, json_string_value(token), json_string_length(token),
                             json_object_get(each, "logprob"));
    }
    return rivals;
}

/* This API has a list for each property. *offset counts characters from the prompt's start. */
static json_t *write_chances(const reply *answer, const reply_choice *choice, size_t first,
                             size_t *offset) {
    if (!wants_logprobs(answer))
        return json_null();
    json_t *entries = write_logprobs(answer, choice, first, choice->token_count), *entry;
    if (!entries)
        return NULL;
    if (!first)
        *offset = count_characters(prompt_of(answer, choice));

    json_t *tokens = json_array(), *logprobs = json_array();
    json_t *rivals = json_array(), *offsets = json_array();
    size_t index;
    json_array_foreach (entries, index, entry) {
        json_t *token = json_object_get(entry, "token");
        tokens = with_item(tokens, json_incref(token));
        logprobs = with_item(logprobs, json_incref(json_object_get(entry, "logprob")));
        rivals = with_item(rivals, write_rivals(entry));
        offsets = with_item(offsets, json_integer((json_int_t)*offset));
        *offset += count_characters(token);
    }

    json_decref(entries);
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", logprobs,
                     "top_logprobs", rivals, "text_offset", offsets);
}

static bool echoes(const reply *answer) {
    return json_is_true(json_object_get(answer->asked->body, "echo"));
}

static json_t *write_piece(const reply_choice *choice, json_t *text, json_t *chances) {
    return json_pack("{s:i, s:o, s:o, s:o}", "index", choice->index, "text", text, "logprobs",
                     chances, "finish_reason",
                     choice->reason ? write_finish_reason(choice) : json_null());
}

static json_t *write_choice(const reply *answer, const reply_choice *choice) {
    buffer text = {0};
    const json_t *prompt = prompt_of(answer, choice);
    if (echoes(answer))
        put_bytes(&text, json_string_value(prompt), json_string_length(prompt));
    for (size_t i = 0; i < choice->part_count; i++)
        put_bytes(&text, choice->parts[i].text.bytes, choice->parts[i].text.length);

    json_t *whole = string_from_buffer(&text);
    free(text.bytes);
    return write_piece(choice, whole, write_chances(answer, choice, 0, &(size_t){0}));
}

static json_t *write_whole(const reply *answer) {
    return write_completion(answer, &text_kind, write_choice);
}

/* Streaming ---------------------------------------------------------------------------------- */

static void send_text(reply *answer, reply_choice *choice, json_t *text) {
    json_t *chances = write_chances(answer, choice, choice->told_tokens, &choice->told_characters);
    choice->told_tokens = choice->token_count;
    send_chunk(answer, &text_kind, write_piece(choice, text, chances));
}

static void begin(reply *answer) {
    for (uint32_t i = 0; echoes(answer) && i < answer->choice_count; i++) {
        reply_choice *choice = &answer->choices[i];
        send_text(answer, choice, json_copy((json_t *)prompt_of(answer, choice)));
    }
}

static void grow_part(reply *answer, reply_choice *choice, const reply_part *part, json_t *text) {
    (void)part;
    send_text(answer, choice, json_incref(text));
}

static void end_choice(reply *answer, reply_choice *choice) {
    send_text(answer, choice, json_string(""));
}

static void finish(reply *answer) {
    finish_completion_stream(answer, &text_kind);
}

const api completions_api = {.errors = &openai_errors,
                             .read = read_order,
                             .write_whole = write_whole,
                             .stream_type = EVENT_STREAM,
                             .begin = begin,
                             .grow_part = grow_part,
                             .end_choice = end_choice,
                             .finish = finish,
                             .fail = fail_completion_stream,
                             .keep_alive = send_comment};
