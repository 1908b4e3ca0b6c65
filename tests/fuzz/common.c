#include "fuzz.h"

span next_part(span *rest) {
    span part = {rest->bytes, strnlen(rest->bytes, rest->length)};
    size_t taken = MIN(part.length + 1, rest->length);
    *rest = (span){rest->bytes + taken, rest->length - taken};
    return part;
}

void save(const char *name, span content) {
    FILE *file = fopen(name, "wbe");
    if (!file || fwrite(content.bytes, 1, content.length, file) != content.length || fclose(file))
        abort();
}

static bool succeeded(bp_status status, bp_error *error) {
    if (status != BP_OK && !error->message[0])
        abort();
    error->message[0] = 0;
    return status == BP_OK;
}

void exercise_template(const bp_tokenizer *tokenizer, const char *source, const char *messages) {
    bp_error error = {""};
    bp_chat_template *chat;
    bp_prompt *prompt = NULL;
    if (succeeded(bp_chat_template_create(tokenizer, source, &chat, &error), &error))
        succeeded(bp_chat_render(chat, messages, &prompt, &error), &error);
    bp_free(prompt);
    bp_chat_template_destroy(chat);
}

static void exercise_tokenizer(const bp_tokenizer *tokenizer, span text) {
    bp_error error = {""};
    bp_text_stream *stream = NULL;
    int32_t *ids;
    size_t count, length;
    if (succeeded(bp_tokenize(tokenizer, text.bytes, text.length,
                              BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL, &ids, &count, &error),
                  &error))
        succeeded(bp_text_stream_create(tokenizer, &stream, &error), &error);
    for (size_t i = 0; stream && i < count; i++) {
        if (!bp_token_bytes(tokenizer, ids[i], &length))
            abort();
        bp_text_stream_push(stream, ids[i], &length);
    }
    bp_text_stream_destroy(stream);
    bp_free(ids);
    exercise_template(tokenizer, NULL, "[{\"role\": \"user\", \"content\": \"a\"}]");
}

void exercise_model(const char *path, span text) {
    bp_error error = {""};
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_context *context;
    bp_quantize_options how = {.size = sizeof how, .threads = 1, .mix = "q4_k_m"};
    uint64_t bytes;
    if (!succeeded(bp_model_open(path, &model, &error), &error))
        return;
    if (succeeded(bp_tokenizer_create(model, &tokenizer, &error), &error))
        exercise_tokenizer(tokenizer, text);
    succeeded(bp_context_create(NULL, model, NULL, &context, &error), &error);
    succeeded(bp_quantize(model, "converted", &how, &bytes, &error), &error);
    bp_context_destroy(context);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
}
