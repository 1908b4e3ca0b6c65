/* The input is a chat template, the JSON of a conversation, a byte of options and a model's reply,
 * with zeros between them. The reply is parsed whether or not its masks allow it. */
#include "fuzz.h"
#include "host/engine/replies/formats/formats.h"
#include "host/engine/replies/replies.h"

#define VOCABULARY_SIZE 1024

static const bp_tokenizer *shared_tokenizer(void) {
    static bp_model *model;
    static bp_tokenizer *tokenizer;
    if (!tokenizer && (bp_model_open(".", &model, NULL) != BP_OK ||
                       bp_tokenizer_create(model, &tokenizer, NULL) != BP_OK))
        abort();
    return tokenizer;
}

static bp_status check_piece(void *user, uint32_t kind, uint32_t call, const char *text,
                             size_t length, bp_error *error) {
    uint32_t *call_count = user;
    (void)error;
    *call_count += kind == BP_EVENT_CALL;
    if (!length || count_valid_bytes((text_span){text, length}) != length ||
        (kind == BP_EVENT_ARGUMENTS && call + 1 != *call_count))
        abort();
    return BP_OK;
}

static void play(reply *answer, span text) {
    int32_t *ids;
    size_t count;
    if (bp_tokenize(shared_tokenizer(), text.bytes, text.length, BP_TOKENIZE_SPECIAL, &ids, &count,
                    NULL) != BP_OK)
        return;

    uint32_t call_count = 0;
    reply_sink sink = {check_piece, &call_count};
    reply_state state = {0};
    bp_status status = BP_OK;
    for (size_t i = 0; i < count && status == BP_OK && !state.end; i++) {
        const uint32_t *allowed;
        if (i % 16 == 0)
            status = find_allowed_tokens(answer, &allowed, NULL);
        if (status == BP_OK)
            status = push_reply_token(answer, ids[i], sink, &state, NULL);
    }

    if (status == BP_OK && !state.end)
        (void)cut_reply_short(answer, sink, NULL);
    bp_free(ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    span rest = {(const char *)data, size};
    span source_part = next_part(&rest);
    span conversation_part = next_part(&rest);
    span choices_part = next_part(&rest);
    char *source = strndup(source_part.bytes, source_part.length);
    char *conversation = strndup(conversation_part.bytes, conversation_part.length);

    uint8_t choices = choices_part.length ? (uint8_t)*choices_part.bytes : 0;
    static const char *const stops[] = {"\n\n", "é<"};
    bp_request_options options = {.conversation = conversation,
                                  .tool_choice = choices & 3,
                                  .flags = choices & (BP_REQUEST_ONE_CALL | BP_REQUEST_VERBATIM),
                                  .stops = stops,
                                  .stop_count = choices & 4 ? COUNT_OF(stops) : 0,
                                  .most_reasoning_tokens = choices & 32};

    bp_chat_template *chat = NULL;
    language *words = NULL;
    bp_prompt *prompt = NULL;
    reply *answer = NULL;
    if (bp_chat_template_create(shared_tokenizer(), source, &chat, NULL) == BP_OK &&
        create_language(NULL, shared_tokenizer(), chat, VOCABULARY_SIZE, &words, NULL) == BP_OK &&
        create_reply(words, &options, NULL, &prompt, &answer, NULL) == BP_OK)
        play(answer, rest);

    destroy_reply(answer);
    bp_free(prompt);
    destroy_language(words);
    bp_chat_template_destroy(chat);
    free(source);
    free(conversation);
    return 0;
}
