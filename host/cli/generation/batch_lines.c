/* Turns one line of a batch into a request. */
#include <float.h>
#include <math.h>

#include "batch.h"

/* A request in the making, and what it points to. */
typedef struct {
    const batch_rules *rules;
    json_t *unread; /* the line, less the keys that have been taken */
    json_t *line;

    bp_request_options options;
    bp_sampler_options sampling;
    const char *stops[MOST_REPEATS];
    token_list tokens;
    char *schema, *conversation;
} line_request;

/* Null if the line lacks it, or it is null. */
static json_t *take(line_request *request, const char *key) {
    json_t *value = json_object_get(request->line, key);
    json_object_del(request->unread, key);
    return json_is_null(value) ? NULL : value;
}

/* Null unless it is a string that C can hold. */
static const char *plain_string(const json_t *value) {
    const char *text = json_string_value(value);
    if (text && strlen(text) == json_string_length(value))
        return text;
    return NULL;
}

/* Options ------------------------------------------------------------------------------------ */

static bp_status take_real(line_request *request, const char *key, float least, float most,
                           float *real, bp_error *error) {
    const json_t *value = take(request, key);
    if (!value)
        return BP_OK;

    if (!json_is_number(value))
        return FAIL(error, BP_INVALID, "\"%s\" must be a number", key);
    if (json_number_value(value) < least || json_number_value(value) > most)
        return FAIL(error, BP_INVALID, "\"%s\" can't be %g", key, json_number_value(value));
    *real = (float)json_number_value(value);
    return BP_OK;
}

/* As on the command line, -1 turns it off, and gives `off`. */
static bp_status take_whole(line_request *request, const char *key, json_int_t most, uint64_t off,
                            uint64_t *whole, bp_error *error) {
    const json_t *value = take(request, key);
    if (!value)
        return BP_OK;

    json_int_t number = json_integer_value(value);
    if (!json_is_integer(value) || number < -1 || number > most)
        return FAIL(error, BP_INVALID, "\"%s\" must be -1 or a whole number from 0 to %lld", key,
                    (long long)most);
    *whole = number == -1 ? off : (uint64_t)number;
    return BP_OK;
}

static bp_status take_sampling(line_request *request, bp_error *error) {
    sampling_choices own = no_sampling_choices();
    TRY(take_real(request, "temperature", 0, FLT_MAX, &own.temperature, error));
    TRY(take_real(request, "top_p", 0, 1, &own.top_p, error));
    TRY(take_real(request, "min_p", 0, 1, &own.min_p, error));
    TRY(take_real(request, "repeat_penalty", 0, FLT_MAX, &own.repeat_penalty, error));
    TRY(take_real(request, "presence_penalty", -FLT_MAX, FLT_MAX, &own.presence_penalty, error));
    TRY(take_real(request, "frequency_penalty", -FLT_MAX, FLT_MAX, &own.frequency_penalty, error));

    const generation *setup = request->rules->setup;
    uint64_t top_k = NOT_GIVEN, limit = request->options.most_tokens;
    own.seed = setup->choices->sampling.seed;
    TRY(take_whole(request, "top_k", INT32_MAX, 0, &top_k, error));
    TRY(take_whole(request, "max_tokens", INT32_MAX, NO_LIMIT, &limit, error));
    TRY(take_whole(request, "seed", INT64_MAX, ANY_SEED, &own.seed, error));
    own.top_k = (uint32_t)top_k;
    request->options.most_tokens = (uint32_t)limit;

    request->sampling = setup->sampling;
    request->sampling.seed = random_seed();
    apply_sampling_choices(&own, &request->sampling);
    request->options.sampling = &request->sampling;
    return BP_OK;
}

static bp_status take_stops(line_request *request, bp_error *error) {
    const json_t *value = take(request, "stop");
    if (!value)
        return BP_OK;

    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (count > MOST_REPEATS)
        return FAIL(error, BP_INVALID, "\"stop\" may list %d texts at most", MOST_REPEATS);

    for (size_t i = 0; i < count; i++) {
        request->stops[i] = plain_string(json_is_array(value) ? json_array_get(value, i) : value);
        if (!request->stops[i] || !request->stops[i][0])
            return FAIL(error, BP_INVALID,
                        "\"stop\" must be a text that isn't empty, or a list of such texts");
    }
    request->options.stops = request->stops;
    request->options.stop_count = (uint32_t)count;
    return BP_OK;
}

static bp_status take_constraint(line_request *request, bp_error *error) {
    const json_t *schema = take(request, "json_schema");
    const json_t *regex = take(request, "regex"), *grammar = take(request, "grammar");
    if (!!schema + !!regex + !!grammar > 1)
        return FAIL(error, BP_INVALID,
                    "give only one of \"json_schema\", \"regex\" and \"grammar\"");

    bp_request_options *options = &request->options;
    if (schema) {
        request->schema = json_dumps(schema, JSON_COMPACT | JSON_ENCODE_ANY);
        if (!request->schema)
            return NO_MEMORY(error);
        options->constraint_kind = BP_CONSTRAINT_JSON_SCHEMA;
        options->constraint = request->schema;
    } else if (regex || grammar) {
        options->constraint_kind = regex ? BP_CONSTRAINT_REGEX : BP_CONSTRAINT_GRAMMAR;
        options->constraint = plain_string(regex ? regex : grammar);
        if (!options->constraint)
            return FAIL(error, BP_INVALID, "\"%s\" must be a text", regex ? "regex" : "grammar");
    }
    return BP_OK;
}

/* Prompts ------------------------------------------------------------------------------------ */

static bp_status read_ids(line_request *request, const json_t *ids, bp_error *error) {
    token_list *tokens = &request->tokens;
    tokens->count = json_array_size(ids);
    if (!tokens->count)
        return FAIL(error, BP_INVALID, "\"ids\" must be a list of at least one token id");
    tokens->ids = NEW_ARRAY(int32_t, tokens->count);
    if (!tokens->ids)
        return NO_MEMORY(error);

    uint32_t limit = bp_engine_about(request->rules->setup->runner->engine)->vocabulary_size;
    for (size_t i = 0; i < tokens->count; i++) {
        const json_t *id = json_array_get(ids, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= limit)
            return FAIL(
                error, BP_INVALID,
                "item %zu of \"ids\" is outside the vocabulary, whose ids are whole numbers "
                "from 0 to %u",
                i + 1, limit - 1);
        tokens->ids[i] = (int32_t)json_integer_value(id);
    }
    return BP_OK;
}

static bp_status read_text(line_request *request, const json_t *prompt, bp_error *error) {
    const bp_tokenizer *tokenizer = request->rules->setup->runner->tokenizer;
    if (!tokenizer)
        return FAIL(error, BP_UNSUPPORTED, "the model has no tokenizer, so give \"ids\"");

    return tokenize_prompt(tokenizer, json_string_value(prompt), json_string_length(prompt),
                           &request->tokens, error);
}

/* The keys that are left are variables for the template, as in a saved conversation. */
static bp_status read_chat(line_request *request, json_t *messages, bp_error *error) {
    const batch_rules *rules = request->rules;
    if (rules->why_no_chats)
        return FAIL(error, BP_UNSUPPORTED, "%s", rules->why_no_chats);
    if (!json_array_size(messages))
        return FAIL(error, BP_INVALID, "\"messages\" must be a list of at least one message");

    if (rules->system && !is_system_message(json_array_get(messages, 0)) &&
        json_array_insert_new(
            messages, 0,
            json_pack("{ss so}", "role", "system", "content", json_text(rules->system))) != 0)
        return NO_MEMORY(error);

    request->conversation = spell_conversation(request->unread, messages);
    if (!request->conversation)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status read_question(line_request *request, json_t *prompt, bp_error *error) {
    json_t *messages = json_pack("[{ss sO}]", "role", "user", "content", prompt);
    if (!messages)
        return NO_MEMORY(error);

    bp_status status = read_chat(request, messages, error);
    json_decref(messages);
    return status;
}

static bp_status take_prompt(line_request *request, bp_error *error) {
    json_t *prompt = take(request, "prompt"), *ids = take(request, "ids");
    json_t *messages = take(request, "messages");
    if (!!prompt + !!ids + !!messages != 1)
        return FAIL(error, BP_INVALID,
                    "a line needs exactly one of \"prompt\", \"ids\" and \"messages\"");

    if (ids)
        return read_ids(request, ids, error);
    if (messages)
        return read_chat(request, messages, error);
    if (!json_is_string(prompt))
        return FAIL(error, BP_INVALID, "\"prompt\" must be a text");
    if (request->rules->chats)
        return read_question(request, prompt, error);
    return read_text(request, prompt, error);
}

static bp_status fill_request(line_request *request, bp_error *error) {
    take(request, "id");
    TRY(take_sampling(request, error));
    TRY(take_stops(request, error));
    TRY(take_constraint(request, error));
    TRY(take_prompt(request, error));

    request->options.ids = request->tokens.ids;
    request->options.count = request->tokens.count;
    request->options.conversation = request->conversation;
    return BP_OK;
}

bp_status prepare_line(const batch_rules *rules, json_t *line, generated_text *result,
                       bp_error *error) {
    if (!json_is_object(line))
        return FAIL(error, BP_INVALID,
                    "a line must be a JSON object, as in {\"prompt\": \"Hello\"}");

    line_request request = {.rules = rules,
                            .unread = line,
                            .line = json_copy(line),
                            .options = request_options(rules->setup)};
    if (!request.line)
        return NO_MEMORY(error);

    bp_status status = fill_request(&request, error);
    if (status == BP_OK)
        status = prepare_text(result, rules->setup->runner, request.options, error);

    /* The template may have read any of the rest. */
    if (request.conversation)
        json_object_clear(line);

    json_decref(request.line);
    bp_free(request.tokens.ids);
    free(request.schema);
    free(request.conversation);
    return status;
}
