/* A folder's settings, vocabulary and chat template, as GGUF's keys. */
#include <limits.h>
#include <utf8proc.h>

#include "host/model/text/tokenizer.h"
#include "quantize.h"
#include "support/half.h"

/* The folder's own name, or the repository's for one in the download cache. */
static void add_name(const bp_model *model, gguf_header *header) {
    char path[PATH_MAX];
    if (!realpath(model->path, path))
        return;
    char *snapshots = strstr(path, "/models--") ? strstr(path, "/snapshots/") : NULL;
    if (snapshots)
        *snapshots = 0;
    const char *name = strrchr(path, '/') + 1;
    while (snapshots && strstr(name, "--"))
        name = strstr(name, "--") + 2;
    add_text_key(header, "general.name", name);
}

static void add_settings(const network *net, gguf_header *header) {
    const char *key;
    const json_t *value;
    json_object_foreach (net->settings, key, value) {
        char name[160];
        format_into(name, sizeof name, "%s.%s", net->architecture->name, key);
        if (json_is_string(value)) {
            add_text_key(header, name, json_string_value(value));
        } else if (json_is_boolean(value)) {
            add_flag_key(header, name, json_is_true(value));
        } else if (json_is_integer(value)) {
            add_count_key(header, name, (uint32_t)json_integer_value(value));
        } else {
            start_key(header, name, GGUF_F32);
            put_word(header, bits_of_float((float)json_real_value(value)));
        }
    }
}

/* Needs room for three bytes for each of the token's. Gaps in the ids get a name too. */
static size_t spell(const bp_tokenizer *tokenizer, size_t id, char *spelling) {
    const token *entry = id < tokenizer->token_count ? &tokenizer->tokens[id] : &(token){0};
    const uint8_t *bytes = (const uint8_t *)tokenizer->text + entry->offset;
    size_t length = 0;
    if (!entry->length || entry->kind == TOKEN_BYTE) {
        format_into(spelling, 32, entry->length ? "<0x%02zX>" : "[PAD%zu]",
                    entry->length ? *bytes : id);
        return strlen(spelling);
    }
    for (size_t i = 0; i < entry->length; i++) {
        if (entry->kind == TOKEN_NORMAL && (tokenizer->byte_level || bytes[i] == ' '))
            length += (size_t)utf8proc_encode_char(tokenizer->byte_level ? code_of_byte(bytes[i])
                                                                         : 0x2581,
                                                   (uint8_t *)spelling + length);
        else
            spelling[length++] = (char)bytes[i];
    }
    return length;
}

static void add_tokens(const bp_tokenizer *tokenizer, size_t count, gguf_header *header) {
    char spelling[3 * LONGEST_TOKEN];
    start_array(header, "tokenizer.ggml.tokens", GGUF_STRING, count);
    for (size_t id = 0; id < count; id++)
        put_text(header, spelling, spell(tokenizer, id, spelling));
    start_array(header, "tokenizer.ggml.token_type", GGUF_I32, count);
    for (size_t id = 0; id < count; id++) {
        bool exists = id < tokenizer->token_count && tokenizer->tokens[id].length;
        bool is_unknown = (int32_t)id == tokenizer->unknown && !tokenizer->byte_level;
        put_word(header, !exists      ? TOKEN_UNUSED
                         : is_unknown ? TOKEN_UNKNOWN
                                      : tokenizer->tokens[id].kind);
    }
}

static int by_rank(const void *a, const void *b) {
    return (int)((const merge_rule *)a)->rank - (int)((const merge_rule *)b)->rank;
}

/* Sorts the table of merges, which leaves the tokenizer unable to tokenize. */
static void add_merges(bp_tokenizer *tokenizer, gguf_header *header) {
    const merge_rule *rule = tokenizer->merges, *end = rule + tokenizer->merge_mask + 1;
    qsort(tokenizer->merges, tokenizer->merge_mask + 1, sizeof *rule, by_rank);
    while (rule < end && !rule->rank)
        rule++;
    start_array(header, "tokenizer.ggml.merges", GGUF_STRING, (uint64_t)(end - rule));
    for (; rule < end; rule++) {
        char line[3 * LONGEST_TOKEN + 64];
        size_t length = spell(tokenizer, (size_t)rule->left, line);
        line[length++] = ' ';
        put_text(header, line, length + spell(tokenizer, (size_t)rule->right, line + length));
    }
}

/* SentencePiece has no list of merges: the sooner a merge makes a token, the higher that scores. */
static void add_scores(bp_tokenizer *tokenizer, size_t count, gguf_header *header) {
    const float never = -1e9F;
    for (size_t id = 0; id < tokenizer->token_count; id++)
        tokenizer->tokens[id].score = never;
    for (size_t i = 0; i <= tokenizer->merge_mask; i++) {
        const merge_rule *rule = &tokenizer->merges[i];
        float *score = &tokenizer->tokens[rule->result].score;
        *score = rule->rank ? MAX(*score, -(float)rule->rank) : *score;
    }
    start_array(header, "tokenizer.ggml.scores", GGUF_F32, count);
    for (size_t id = 0; id < count; id++)
        put_word(header,
                 bits_of_float(id < tokenizer->token_count ? tokenizer->tokens[id].score : never));
}

static void add_marked_ids(const bp_tokenizer *tokenizer, const char *name, size_t field,
                           gguf_header *header) {
    for (size_t pass = 0, count = 0; pass < 2; pass++) {
        if (pass)
            start_array(header, name, GGUF_U32, count);
        for (uint32_t id = 0; id < tokenizer->token_count; id++) {
            bool is_marked = *(const bool *)((const char *)&tokenizer->tokens[id] + field);
            count += is_marked;
            if (pass && is_marked)
                put_word(header, id);
        }
    }
}

static void add_special_tokens(const bp_tokenizer *tokenizer, size_t count, gguf_header *header) {
    static const char *const roles[] = {"bos", "eos", "unknown", "padding"};
    const int32_t ids[] = {tokenizer->bos, tokenizer->eos, tokenizer->unknown, tokenizer->padding};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        char name[64];
        format_into(name, sizeof name, "tokenizer.ggml.%s_token_id", roles[i]);
        if (ids[i] >= 0 && (size_t)ids[i] < count)
            add_count_key(header, name, (uint32_t)ids[i]);
    }
    add_flag_key(header, "tokenizer.ggml.add_bos_token", tokenizer->adds_bos);
    add_flag_key(header, "tokenizer.ggml.add_space_prefix", tokenizer->prefix != PREFIX_NEVER);
    add_count_key(header, PREFIX_KEY, tokenizer->prefix);
    add_marked_ids(tokenizer, END_KEY, offsetof(token, is_end), header);
    add_marked_ids(tokenizer, STRIPS_LEFT_KEY, offsetof(token, strips_left), header);
    add_marked_ids(tokenizer, STRIPS_RIGHT_KEY, offsetof(token, strips_right), header);
}

/* Readers take the model's vocabulary size from this list, so it has a token for each logit. */
static bp_status add_vocabulary(bp_tokenizer *tokenizer, size_t count, gguf_header *header,
                                bp_error *error) {
    const char *steps = tokenizer->byte_level ? name_pre_tokenizer(tokenizer)
                        : tokenizer->composes ? NULL
                                              : "default";
    if (!steps)
        return FAIL(error, BP_UNSUPPORTED,
                    "%s: GGUF has no name for the steps of its tokenizer.json, so the file would "
                    "tokenize wrongly; run the folder itself",
                    tokenizer->model->path);
    add_text_key(header, "tokenizer.ggml.model", tokenizer->byte_level ? "gpt2" : "llama");
    add_text_key(header, "tokenizer.ggml.pre", steps);
    add_tokens(tokenizer, count, header);
    if (tokenizer->byte_level)
        add_merges(tokenizer, header);
    else
        add_scores(tokenizer, count, header);
    add_special_tokens(tokenizer, count, header);
    return BP_OK;
}

bp_status add_folder_metadata(const conversion *job, gguf_header *header, bp_error *error) {
    add_text_key(header, "general.architecture", job->net.architecture->name);
    add_name(job->model, header);
    add_settings(&job->net, header);
    bp_tokenizer *tokenizer;
    TRY(bp_tokenizer_create(job->model, &tokenizer, error));
    bp_status status = add_vocabulary(tokenizer, (size_t)job->net.vocabulary_size, header, error);
    bp_tokenizer_destroy(tokenizer);
    TRY(status);
    char *source;
    status = find_chat_template(job->model, &source, error);
    if (status == BP_OK)
        add_text_key(header, "tokenizer.chat_template", source);
    free(source);
    return status == BP_NOT_FOUND ? BP_OK : status;
}
