/* The server's APIs. An input is a byte that picks the API, a request's body, and after a zero, the
 * events of its reply. It is linked with no library, as the server's names aren't kept apart from
 * the libraries' own. */
#include "host/server/apis/apis.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A vocabulary of the 256 bytes, in which 0 is the end. */
const char *bp_token_bytes(const bp_tokenizer *tokenizer, int32_t id, size_t *length) {
    (void)tokenizer;
    static char byte;
    byte = (char)id;
    *length = 1;
    return &byte;
}

int bp_token_is_end(const bp_tokenizer *tokenizer, int32_t id) {
    (void)tokenizer;
    return id == 0;
}

/* Memory doesn't run out here, so a value that can't be written is a fault. */
static void check_written(buffer *out, json_t *value) {
    put_json(out, value);
    if (out->has_failed)
        abort();
}

/* Each line is an event: a digit for its kind, and its text. */
static void play_events(reply *answer, char *script) {
    uint32_t choice = 0, calls = 0;
    for (char *line; answer->choice_count && (line = strsep(&script, "\n")) && *line; choice++) {
        const bp_token_chance chance = {(uint8_t)line[1], -1};
        bp_request_event event = {.kind = 1 + (uint8_t)*line % BP_EVENT_ARGUMENTS,
                                  .text = line + 1,
                                  .length = strlen(line + 1),
                                  .call = calls++,
                                  .token = chance,
                                  .alternatives = &chance,
                                  .alternative_count = 1};
        (void)take_event(answer, choice % answer->choice_count, &event, NULL);
    }

    for (uint32_t i = 0; i < answer->choice_count; i++) {
        const bp_request_event end = {
            .kind = BP_EVENT_END, .reason = 1 + (calls + i) % BP_END_FULL, .text = "stop"};
        (void)take_event(answer, i, &end, NULL);
    }
}

static void answer_order(const api *speaks, const order *asked, char *script) {
    buffer out = {0};
    check_written(&out, json_incref(asked->conversation));
    (void)settle_sampling(asked, (bp_sampler_options){0});

    reply answer;
    if (start_reply(&answer, speaks, asked, NULL) == BP_OK) {
        answer.model = "model";
        answer.out = asked->streams ? &out : NULL;
        play_events(&answer, script);
        finish_reply(&answer);
        check_written(&out, speaks->write_whole(&answer));
    }
    free_reply(&answer);
    free(out.bytes);
}

static bp_status read_request(const api *speaks, buffer *body, order *asked, history *responses,
                              bp_error *error) {
    json_t *root;
    TRY(parse_body(body, &root, error));
    TRY(start_order(asked, root, error));
    asked->responses = responses;
    TRY(speaks->read(asked, error));
    return finish_order(asked, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const api *const apis[] = {&chat_api,     &completions_api, &responses_api,
                                      &messages_api, &ollama_chat_api, &ollama_generate_api};
    if (!size)
        return 0;
    const api *speaks = apis[data[0] % COUNT_OF(apis)];

    buffer input = {0}, out = {0};
    put_bytes(&input, (const char *)data + 1, size - 1);
    size_t body_length = strlen(input.bytes);
    char *script = input.bytes + MIN(body_length + 1, input.length);
    input.length = body_length;

    order asked = {0};
    bp_error error;
    history *responses = history_create();
    bp_status status = read_request(speaks, &input, &asked, responses, &error);
    if (status == BP_OUT_OF_MEMORY)
        abort();
    if (status == BP_OK)
        answer_order(speaks, &asked, script);
    else
        check_written(&out, speaks->errors->write(status, error.message));

    free_order(&asked);
    history_destroy(responses);
    free(input.bytes);
    free(out.bytes);
    return 0;
}
