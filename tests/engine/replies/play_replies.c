/* Plays given tokens through replies, for the tests beside it. No model runs.
 *
 * Usage: play_replies MODEL TEMPLATE VOCABULARY_SIZE <JOBS. The jobs are a JSON list of requests,
 * each with "plays", and the results are a list like it. A play has "ids", where -1 stands for a
 * random token of those allowed, and it is cut short if they don't end it. */
#include <stdio.h>

#include "host/engine/replies/formats/formats.h"
#include "host/engine/replies/replies.h"

static void require(bool holds, const char *what) {
    if (holds)
        return;

    (void)fprintf(stderr, "%s\n", what);
    exit(2);
}

static uint32_t number_at(const json_t *object, const char *key) {
    return (uint32_t)json_integer_value(json_object_get(object, key));
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

typedef struct {
    json_t *events; /* [kind, text]; neighbours of one kind are joined */
    reply_buffer text;
    uint32_t kind, call_count;
    int pieces;
} event_log;

static void end_event(event_log *log) {
    if (log->kind)
        json_array_append_new(
            log->events, json_pack("[is#]", log->kind, log->text.bytes, (int)log->text.length));
    log->text.length = 0;
}

static bp_status log_event(void *user, uint32_t kind, uint32_t call, const char *text,
                           size_t length, bp_error *error) {
    event_log *log = user;
    (void)error;
    require(length && count_valid_bytes((text_span){text, length}) == length, "a broken piece");
    log->call_count += kind == BP_EVENT_CALL;
    if (kind == BP_EVENT_CALL || kind == BP_EVENT_ARGUMENTS)
        require(call + 1 == log->call_count, "a call out of order");

    if (kind != log->kind || kind == BP_EVENT_CALL)
        end_event(log);
    log->kind = kind;
    log->pieces += kind == BP_EVENT_ARGUMENTS;
    add_span(&log->text, (text_span){text, length});
    return BP_OK;
}

typedef struct {
    language *words;
    uint32_t vocabulary_size;
    bp_request_options options;
    const json_t *favourites; /* ids that close things, without which a random reply never ends */
    uint64_t random;
} player;

static bool is_allowed(const uint32_t *mask, uint32_t id) {
    return !mask || mask[id / 32] >> id % 32 & 1;
}

static int32_t pick_token(player *job, const uint32_t *mask) {
    size_t count = json_array_size(job->favourites);
    for (size_t attempt = 0; attempt < count / 2; attempt++) {
        json_int_t id =
            json_integer_value(json_array_get(job->favourites, next_random(&job->random) % count));
        if (is_allowed(mask, (uint32_t)id))
            return (int32_t)id;
    }

    uint32_t picked = 0;
    uint64_t seen = 0;
    for (uint32_t id = 0; id < job->vocabulary_size; id++)
        if (is_allowed(mask, id) && next_random(&job->random) % ++seen == 0)
            picked = id;
    require(seen, "no token is allowed");
    return (int32_t)picked;
}

static json_t *play(player *job, reply *answer, const json_t *script) {
    event_log log = {.events = json_array()};
    reply_sink sink = {log_event, &log};
    const json_t *ids = json_object_get(script, "ids");
    bool is_masked = json_is_true(json_object_get(script, "masked"));
    reply_state state = {0};
    bp_error error;
    int used = 0, masks = 0;
    bool is_refused = false;
    while ((size_t)used < json_array_size(ids) && !state.end && !is_refused) {
        const uint32_t *mask = NULL;
        if (is_masked)
            require(find_allowed_tokens(answer, &mask, &error) == BP_OK, error.message);
        masks += mask != NULL;

        int32_t id = (int32_t)json_integer_value(json_array_get(ids, (size_t)used));
        if (id < 0)
            id = pick_token(job, mask);
        is_refused = !is_allowed(mask, (uint32_t)id);
        if (!is_refused)
            require(push_reply_token(answer, id, sink, &state, &error) == BP_OK, error.message);
        used += !is_refused;
    }

    if (!state.end)
        require(cut_reply_short(answer, sink, &error) == BP_OK, error.message);
    end_event(&log);
    free(log.text.bytes);
    return json_pack("{so si ss? si sb si si si}", "events", log.events, "end", state.end, "stop",
                     state.stop, "used", used, "refused", is_refused, "masks", masks, "pieces",
                     log.pieces, "reasoning_tokens", state.reasoning_tokens);
}

static json_t *describe_prompt(const bp_prompt *prompt) {
    json_t *ids = json_array();
    for (size_t i = 0; i < prompt->count; i++)
        json_array_append_new(ids, json_integer(prompt->ids[i]));
    return json_pack("{ss# so ss? s[]}", "prompt", prompt->text, (int)prompt->length, "ids", ids,
                     "warning", prompt->warning, "plays");
}

static json_t *play_all(player *job, const json_t *plays) {
    json_t *result = NULL;
    for (size_t i = 0; i < MAX(json_array_size(plays), 1); i++) {
        bp_prompt *prompt;
        reply *answer;
        bp_error error;
        bp_status status = create_reply(job->words, &job->options, NULL, &prompt, &answer, &error);
        if (status != BP_OK) {
            json_decref(result);
            return json_pack("{ss si}", "error", error.message, "status", status);
        }

        if (!result)
            result = describe_prompt(prompt);
        if (i < json_array_size(plays))
            json_array_append_new(json_object_get(result, "plays"),
                                  play(job, answer, json_array_get(plays, i)));
        destroy_reply(answer);
        bp_free(prompt);
    }
    return result;
}

static json_t *run_job(player *job, const json_t *request) {
    const char *stops[8];
    const json_t *given = json_object_get(request, "stops");
    uint32_t stop_count = (uint32_t)MIN(json_array_size(given), COUNT_OF(stops));
    for (size_t i = 0; i < stop_count; i++)
        stops[i] = json_string_value(json_array_get(given, i));

    job->favourites = json_object_get(request, "favourites");
    job->options =
        (bp_request_options){.flags = number_at(request, "flags"),
                             .text = text_at(request, "text"),
                             .conversation = text_at(request, "conversation"),
                             .stops = stops,
                             .stop_count = stop_count,
                             .constraint_kind = number_at(request, "constraint_kind"),
                             .constraint = text_at(request, "constraint"),
                             .tool_choice = number_at(request, "tool_choice"),
                             .tool_name = text_at(request, "tool_name"),
                             .most_reasoning_tokens = number_at(request, "most_reasoning_tokens")};
    return play_all(job, json_object_get(request, "plays"));
}

int main(int count, char **arguments) {
    require(count == 4, "usage: play_replies MODEL TEMPLATE VOCABULARY_SIZE <JOBS");
    bp_error error;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_chat_template *chat;
    utf8_text source;
    player job = {.vocabulary_size = (uint32_t)strtoul(arguments[3], NULL, 10)};
    require(bp_model_open(arguments[1], &model, &error) == BP_OK &&
                bp_tokenizer_create(model, &tokenizer, &error) == BP_OK &&
                read_text_path(arguments[2], MIB, &source, &error) == BP_OK &&
                bp_chat_template_create(tokenizer, source.bytes, &chat, &error) == BP_OK &&
                create_language(model, tokenizer, chat, job.vocabulary_size, &job.words, &error) ==
                    BP_OK,
            error.message);

    json_t *requests = json_loadf(stdin, 0, NULL);
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(requests); i++)
        json_array_append_new(results, run_job(&job, json_array_get(requests, i)));
    require(json_dumpf(results, stdout, JSON_COMPACT) == 0, "can't write the results");

    json_decref(results);
    json_decref(requests);
    destroy_language(job.words);
    bp_chat_template_destroy(chat);
    free(source.bytes);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    return 0;
}
