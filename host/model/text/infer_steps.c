/* Finds the pre-tokenizer of a GGUF file that names none, as early files don't, or that names
 * "default", as converters do when they know no better. A family of models is recognized by control
 * tokens that only its vocabulary has, or by its architecture. */
#include "tokenizer.h"

#define DEEPSEEK(name) "<\xef\xbd\x9c" name "\xef\xbd\x9c>"

typedef struct {
    const char *pre_tokenizer;
    const char *architecture; /* the start of its name; null for any */
    const char *tokens[3];
} family;

/* Models borrow each other's chat tokens, so the more particular signs come first. */
static const family families[] = {
    {"llama4", NULL, {"<|begin_of_text|>", "<|header_start|>"}},
    {"llama-bpe", NULL, {"<|begin_of_text|>", "<|start_header_id|>"}},
    {"llama-bpe", NULL, {"<|begin_of_text|>", "<|reserved_special_token_10|>"}},
    {"tekken", NULL, {"[INST]", "<SPECIAL_999>"}},
    {"gpt-4o", NULL, {"<|return|>", "<|channel|>"}},
    {"command-r", NULL, {"<|START_OF_TURN_TOKEN|>"}},
    {"falcon", NULL, {">>ABSTRACT<<", ">>QUESTION<<"}},
    {"qwen35", "qwen35", {0}},
    {"qwen2", "qwen", {0}},
    {"qwen2", NULL, {"<|im_start|>", "<|object_ref_start|>"}},
    {"deepseek-v3", NULL, {DEEPSEEK("place" SPACE_MARK "holder" SPACE_MARK "no" SPACE_MARK "0")}},
    {"deepseek-coder", "llama", {DEEPSEEK("fim" SPACE_MARK "hole")}},
    {"deepseek-llm", NULL, {DEEPSEEK("begin" SPACE_MARK "of" SPACE_MARK "sentence")}},
    {"stablelm2", NULL, {"<|reg_extra|>"}},
    {"starcoder", NULL, {"<jupyter_start>", "<empty_output>"}},
    {"dbrx", NULL, {"<|endofprompt|>", "<|fim_prefix|>"}},
    {"olmo", NULL, {"<|endoftext|>", "<|padding|>"}},
    {"falcon", "falcon", {0}},
    {"bloom", "bloom", {0}},
    {"gpt-2", "gpt2", {0}},
    {"phi-2", "phi2", {0}},
};

static bool belongs_to(const bp_tokenizer *tokenizer, const family *candidate) {
    if (candidate->architecture &&
        !starts_with(tokenizer->model->architecture, candidate->architecture))
        return false;

    for (const char *const *spelling = candidate->tokens; *spelling; spelling++)
        if (find_token(&tokenizer->words, span_of_string(*spelling)) == NO_TOKEN)
            return false;
    return true;
}

const char *infer_pre_tokenizer(bp_tokenizer *tokenizer, bool is_named_default) {
    const char *problem = is_named_default ? "the file names only the 'default' pre-tokenizer"
                                           : "the file names no pre-tokenizer";
    for (const family *candidate = families; candidate < families + COUNT_OF(families);
         candidate++) {
        if (!belongs_to(tokenizer, candidate))
            continue;

        format_into(tokenizer->warning, sizeof tokenizer->warning,
                    "%s, so '%s' is used, which models of this family have", problem,
                    candidate->pre_tokenizer);
        return candidate->pre_tokenizer;
    }

    const char *guess = is_named_default ? "default" : "gpt-2";
    format_into(
        tokenizer->warning, sizeof tokenizer->warning,
        "%s, and its vocabulary shows no family, so '%s' is a guess and tokens may be wrong",
        problem, guess);
    return guess;
}
