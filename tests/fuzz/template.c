/* The input is a chat template, a zero, and the JSON of a conversation. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bp_model *model;
    static bp_tokenizer *tokenizer;
    if (!model &&
        (bp_model_open(".", &model, NULL) || bp_tokenizer_create(model, &tokenizer, NULL)))
        abort();
    span rest = {(const char *)data, size}, first = next_part(&rest);
    char *source = strndup(first.bytes, first.length), *messages = strndup(rest.bytes, rest.length);
    exercise_template(tokenizer, source, messages);
    free(source);
    free(messages);
    return 0;
}
