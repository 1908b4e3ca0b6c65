/* The input is a chat template, a zero, and the JSON of a conversation. */
#include "fuzz.h"

static const bp_tokenizer *shared_tokenizer(void) {
    static bp_model *model;
    static bp_tokenizer *tokenizer;
    if (tokenizer)
        return tokenizer;

    if (bp_model_open(".", &model, NULL) != BP_OK ||
        bp_tokenizer_create(model, &tokenizer, NULL) != BP_OK)
        abort();
    return tokenizer;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    span rest = {(const char *)data, size};
    span first = next_part(&rest);
    char *source = strndup(first.bytes, first.length);
    char *messages = strndup(rest.bytes, rest.length);

    exercise_template(shared_tokenizer(), source, messages);

    free(source);
    free(messages);
    return 0;
}
