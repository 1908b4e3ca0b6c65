/* Loads the vocabulary that a GGUF file holds. */
#include "tokenizer.h"

#define LLAMA3_PATTERN(digits)                                                                     \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* GGUF gives only a name for what tokenizer.json spells out. */
static const struct {
    const char *name;
    const char *patterns[2];
    bool llama3; /* whole pieces first, and BOS by default */
} pre_tokenizers[] = {
    {"gpt-2", {GPT2_PATTERN}, false},
    {"smollm", {"\\p{N}", GPT2_PATTERN}, false},
    {"llama-bpe", {LLAMA3_PATTERN("\\p{N}{1,3}")}, true},
    {"llama3", {LLAMA3_PATTERN("\\p{N}{1,3}")}, true},
    {"llama-v3", {LLAMA3_PATTERN("\\p{N}{1,3}")}, true},
};

static bp_status choose_pre_tokenizer(bp_tokenizer *tokenizer, const bp_model *model,
                                      bp_error *error) {
    char name[64];
    text_or(model, "tokenizer.ggml.pre", "gpt-2", name, sizeof name);
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++) {
        if (strcmp(name, pre_tokenizers[i].name) != 0)
            continue;
        tokenizer->whole_pieces_first = tokenizer->adds_bos = pre_tokenizers[i].llama3;
        for (size_t p = 0;
             p < COUNT_OF(pre_tokenizers[i].patterns) && pre_tokenizers[i].patterns[p]; p++)
            TRY(add_pattern(tokenizer, pre_tokenizers[i].patterns[p], error));
        return BP_OK;
    }
    return FAIL(error, BP_UNSUPPORTED, "the pre-tokenizer '%s' isn't supported", name);
}

static const model_key *strings_at(const bp_model *model, const char *name) {
    const model_key *key = find_key(model, name);
    return key && key->is_array && key->type == GGUF_STRING ? key : NULL;
}

static bp_status read_tokens(bp_tokenizer *tokenizer, const bp_model *model, bp_error *error) {
    const model_key *tokens = strings_at(model, "tokenizer.ggml.tokens");
    const model_key *kinds = find_key(model, "tokenizer.ggml.token_type"),
                    *scores = find_key(model, "tokenizer.ggml.scores");
    if (!tokens)
        return FAIL(error, BP_INVALID, "it has no list of tokens (tokenizer.ggml.tokens)");
    if ((kinds && (!key_is_numeric(kinds) || kinds->count < tokens->count)) ||
        (scores && (!key_is_numeric(scores) || scores->count < tokens->count)))
        return FAIL(error, BP_INVALID,
                    "its token types or scores don't match its %ju tokens, so it is damaged",
                    (uintmax_t)tokens->count);
    TRY(size_vocabulary(tokenizer, tokens->count, error));
    const uint8_t *cursor = tokens->data;
    for (size_t id = 0; id < tokens->count; id++) {
        double kind = kinds ? key_number(kinds, id) : TOKEN_NORMAL;
        TRY(set_token(tokenizer, id, next_string(&cursor),
                      kind >= 0 && kind <= TOKEN_BYTE ? (int)kind : 0, error));
        tokenizer->tokens[id].score = scores ? (float)key_number(scores, id) : 0;
    }
    return BP_OK;
}

bp_status load_gguf_vocabulary(bp_tokenizer *tokenizer, const bp_model *model, bp_error *error) {
    char family[64];
    text_or(model, "tokenizer.ggml.model", "none", family, sizeof family);
    tokenizer->byte_level = strcmp(family, "gpt2") == 0;
    bool sentencepiece = strcmp(family, "llama") == 0;
    if (!tokenizer->byte_level && !sentencepiece)
        return FAIL(error, BP_UNSUPPORTED,
                    "the tokenizer '%s' isn't supported; llama (SentencePiece) and gpt2 "
                    "(byte-level BPE) are",
                    family);
    tokenizer->adds_bos = sentencepiece;
    const model_key *merges = sentencepiece ? NULL : strings_at(model, "tokenizer.ggml.merges");
    if (!sentencepiece && !merges)
        return FAIL(error, BP_INVALID, "it has no list of merges (tokenizer.ggml.merges)");
    if (!sentencepiece)
        TRY(choose_pre_tokenizer(tokenizer, model, error));
    TRY(read_tokens(tokenizer, model, error));
    TRY(index_vocabulary(tokenizer, merges ? MAX(merges->count, 1) : 0, error));
    const uint8_t *cursor = merges ? merges->data : NULL;
    for (uint32_t rank = 0; merges && rank < merges->count; rank++)
        add_merge_line(tokenizer, next_string(&cursor), rank);

    tokenizer->prefix = number_or(model, "tokenizer.ggml.add_space_prefix", sentencepiece) != 0
                            ? PREFIX_ALWAYS
                            : PREFIX_NEVER;
    tokenizer->adds_bos =
        number_or(model, "tokenizer.ggml.add_bos_token", tokenizer->adds_bos) != 0;
    tokenizer->bos = checked_token(
        tokenizer, number_or(model, "tokenizer.ggml.bos_token_id", sentencepiece ? 1 : -1));
    tokenizer->unknown = checked_token(
        tokenizer, sentencepiece ? number_or(model, "tokenizer.ggml.unknown_token_id", 0) : -1);
    mark_end(tokenizer, number_or(model, "tokenizer.ggml.eos_token_id", sentencepiece ? 2 : -1));
    mark_end(tokenizer, number_or(model, "tokenizer.ggml.eot_token_id", -1));
    mark_end(tokenizer, number_or(model, "tokenizer.ggml.eom_token_id", -1));
    return BP_OK;
}
