/* Loads the vocabulary that a GGUF file holds. */
#include "tokenizer.h"

static const model_key *strings_at(const bp_model *model, const char *name) {
    const model_key *key = find_key(model, name);
    return key && key->is_array && key->type == GGUF_STRING ? key : NULL;
}

static int32_t id_at(const bp_tokenizer *tokenizer, const char *role, double fallback) {
    char name[64];
    format_into(name, sizeof name, "tokenizer.ggml.%s_token_id", role);
    return checked_token(tokenizer, number_or(tokenizer->model, name, fallback));
}

/* Sets a flag of the tokens that a key lists. False if there is no such key. */
static bool mark_listed(bp_tokenizer *tokenizer, const char *name, size_t field) {
    const model_key *ids = find_key(tokenizer->model, name);
    for (uint64_t i = 0; key_is_numeric(ids) && i < ids->count; i++) {
        int32_t id = checked_token(tokenizer, key_number(ids, i));
        if (id >= 0)
            *(bool *)((char *)&tokenizer->tokens[id] + field) = true;
    }
    return ids != NULL;
}

/* Other writers leave it to readers to know that Phi-3's tokens swallow the blanks after them. */
static void read_stripping(bp_tokenizer *tokenizer, const bp_model *model) {
    mark_listed(tokenizer, STRIPS_LEFT_KEY, offsetof(token, strips_left));
    if (mark_listed(tokenizer, STRIPS_RIGHT_KEY, offsetof(token, strips_right)) ||
        tokenizer->byte_level || strcmp(model->architecture, "phi3") != 0)
        return;
    for (size_t i = 0; i < tokenizer->added_start[256]; i++) {
        int32_t id = tokenizer->added[i];
        token *entry = &tokenizer->tokens[id];
        entry->strips_right = id != tokenizer->bos && id != tokenizer->unknown &&
                              !starts_with(tokenizer->text + entry->offset, "<|endoftext|>");
    }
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
    tokenizer->unknown = tokenizer->byte_level ? -1 : id_at(tokenizer, "unknown", 0);
    tokenizer->bos = id_at(tokenizer, "bos", tokenizer->byte_level ? -1 : 1);
    tokenizer->eos = id_at(tokenizer, "eos", tokenizer->byte_level ? -1 : 2);
    tokenizer->padding = id_at(tokenizer, "padding", -1);
    for (int32_t id = 0; (size_t)id < tokens->count; id++) {
        bool is_named = id == tokenizer->bos || id == tokenizer->eos || id == tokenizer->unknown;
        double kind = kinds      ? key_number(kinds, (size_t)id)
                      : is_named ? TOKEN_CONTROL
                                 : TOKEN_NORMAL;
        TRY(set_token(tokenizer, (size_t)id, next_string(&cursor),
                      kind >= 0 && kind <= TOKEN_BYTE ? (int)kind : 0, error));
        tokenizer->tokens[id].score = scores ? (float)key_number(scores, (size_t)id) : 0;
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
    /* Files from before this key are of GPT-2's kin. */
    char steps[64];
    text_or(model, "tokenizer.ggml.pre",
            strcmp(model->architecture, "falcon") == 0 ? "falcon" : "gpt-2", steps, sizeof steps);
    if (tokenizer->chosen_pre_tokenizer)
        format_into(steps, sizeof steps, "%s", tokenizer->chosen_pre_tokenizer);
    else if (!sentencepiece && !find_key(model, "tokenizer.ggml.pre"))
        format_into(tokenizer->warning, sizeof tokenizer->warning,
                    "the file names no pre-tokenizer, so '%s' is assumed", steps);
    if (!sentencepiece)
        TRY(use_pre_tokenizer(tokenizer, steps, error));
    TRY(read_tokens(tokenizer, model, error));
    TRY(index_vocabulary(tokenizer, merges ? MAX(merges->count, 1) : 0, error));
    const uint8_t *cursor = merges ? merges->data : NULL;
    for (uint32_t rank = 0; merges && rank < merges->count; rank++)
        add_merge_line(tokenizer, next_string(&cursor), rank);

    double prefix = number_or(
        model, PREFIX_KEY, number_or(model, "tokenizer.ggml.add_space_prefix", sentencepiece) != 0);
    tokenizer->prefix =
        prefix >= 0 && prefix <= PREFIX_FIRST_UNLESS_SPACED ? (prefix_rule)prefix : PREFIX_NEVER;
    tokenizer->adds_bos =
        number_or(model, "tokenizer.ggml.add_bos_token", tokenizer->adds_bos) != 0;
    mark_end(tokenizer, tokenizer->eos);
    mark_end(tokenizer, id_at(tokenizer, "eot", -1));
    mark_end(tokenizer, id_at(tokenizer, "eom", -1));
    mark_listed(tokenizer, END_KEY, offsetof(token, is_end));
    read_stripping(tokenizer, model);
    return BP_OK;
}
