/* What the targets do with a model, once they have written its files. */
#include "fuzz.h"

/* Any call may refuse its input, but one that does so without a message is a finding. */
static bool succeeded(bp_status status, bp_error *error) {
    if (status != BP_OK && !error->message[0])
        abort();

    error->message[0] = 0;
    return status == BP_OK;
}

void exercise_template(const bp_tokenizer *tokenizer, const char *source, const char *messages) {
    bp_error error = {""};
    bp_chat_template *chat;
    if (!succeeded(bp_chat_template_create(tokenizer, source, &chat, &error), &error))
        return;

    bp_prompt *prompt = NULL;
    succeeded(bp_chat_render(chat, messages, &prompt, &error), &error);

    bp_free(prompt);
    bp_chat_template_destroy(chat);
}

/* Every token that a tokenizer gives must be one that it can turn back into text. */
static void decode(const bp_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    bp_error error = {""};
    bp_text_stream *stream;
    if (!succeeded(bp_text_stream_create(tokenizer, &stream, &error), &error))
        return;

    for (size_t i = 0; i < count; i++) {
        size_t length;
        if (!bp_token_bytes(tokenizer, ids[i], &length))
            abort();
        bp_text_stream_push(stream, ids[i], &length);
    }
    bp_text_stream_destroy(stream);
}

static void exercise_tokenizer(const bp_tokenizer *tokenizer, span text) {
    bp_error error = {""};
    int32_t *ids;
    size_t count;
    bp_status status = bp_tokenize(tokenizer, text.bytes, text.length,
                                   BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL, &ids, &count, &error);
    if (succeeded(status, &error))
        decode(tokenizer, ids, count);
    bp_free(ids);

    exercise_template(tokenizer, NULL, "[{\"role\": \"user\", \"content\": \"a\"}]");
}

void exercise_model(const char *path, span text) {
    bp_error error = {""};
    bp_model *model;
    if (!succeeded(bp_model_open(path, &model, &error), &error))
        return;

    bp_tokenizer *tokenizer;
    if (succeeded(bp_tokenizer_create(model, &tokenizer, &error), &error))
        exercise_tokenizer(tokenizer, text);

    /* With no host, this reads the architecture and goes no further. */
    bp_context *context;
    succeeded(bp_context_create(NULL, model, NULL, &context, &error), &error);

    bp_quantize_options options = {.size = sizeof options, .threads = 1, .mix = "q4_k_m"};
    uint64_t bytes;
    succeeded(bp_quantize(model, "converted", &options, &bytes, &error), &error);

    bp_context_destroy(context);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
}
