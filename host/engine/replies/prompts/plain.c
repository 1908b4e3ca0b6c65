/* Prompts that aren't conversations. */
#include "prompts.h"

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

bp_status make_plain_prompt(const bp_tokenizer *tokenizer, const bp_request_options *options,
                            bp_prompt **prompt, bp_error *error) {
    if (options->ids)
        return copy_prompt(options->ids, options->count, "", prompt, error);

    int32_t *ids;
    size_t count;
    TRY(bp_tokenize(tokenizer, options->text, strlen(options->text),
                    BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL, &ids, &count, error));
    bp_status status = copy_prompt(ids, count, options->text, prompt, error);
    bp_free(ids);
    return status;
}
