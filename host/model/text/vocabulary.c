/* The tables of tokens and merges. */
#include <ctype.h>
#include <utf8proc.h>

#include "tokenizer.h"

#define MOST_MERGES (1 << 24)

/* Byte-level files spell printable Latin-1 bytes as themselves, and the others, in order, as the
 * code points from 256. Returns -1 for any other code point. */
static int byte_of(int32_t code) {
    if ((code > 32 && code < 127) || (code > 160 && code < 256 && code != 173))
        return code;
    if (code >= 256 && code <= 288)
        return code - 256;
    if (code >= 289 && code <= 322)
        return code - 289 + 127;
    return code == 323 ? 173 : -1;
}

int32_t code_of_byte(uint8_t byte) {
    return byte_of(byte) == byte ? byte : byte <= 32 ? byte + 256 : byte == 173 ? 323 : byte + 162;
}

/* Never longer than the spelling. */
static size_t unspell(const bp_tokenizer *tokenizer, text_span spelling, char *bytes) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        int32_t code;
        ptrdiff_t size = utf8proc_iterate((const uint8_t *)spelling.bytes + at,
                                          (ptrdiff_t)(spelling.length - at), &code);
        int byte = size < 0                ? -1
                   : tokenizer->byte_level ? byte_of(code)
                   : code == 0x2581        ? ' '
                                           : -1;
        bytes[length++] = (char)(byte < 0 ? spelling.bytes[at] : byte);
        at += byte < 0 ? 1 : (size_t)size;
    }
    return length;
}

bp_status size_vocabulary(bp_tokenizer *tokenizer, uint64_t count, bp_error *error) {
    if (count == 0 || count > MOST_TOKENS)
        return FAIL(error, BP_INVALID, "its vocabulary has %ju tokens, but must have 1 to %d",
                    (uintmax_t)count, MOST_TOKENS);
    tokenizer->tokens = NEW_ARRAY(token, count);
    tokenizer->token_count = tokenizer->tokens ? count : 0;
    return tokenizer->tokens ? BP_OK : NO_MEMORY(error);
}

bp_status set_token(bp_tokenizer *tokenizer, size_t id, text_span spelling, int kind,
                    bp_error *error) {
    if (spelling.length > LONGEST_TOKEN || tokenizer->text_length > INT32_MAX)
        return FAIL(error, BP_INVALID, "token %zu has %zu bytes, past the limit of %d", id,
                    spelling.length, LONGEST_TOKEN);
    if (!RESERVE(tokenizer->text, tokenizer->text_capacity,
                 tokenizer->text_length + spelling.length + 1))
        return NO_MEMORY(error);
    char *bytes = tokenizer->text + tokenizer->text_length;
    size_t length = spelling.length;
    memcpy(bytes, spelling.bytes, length);
    bytes[length] = 0;
    if (!tokenizer->byte_level && length == 6 && starts_with(bytes, "<0x") &&
        isxdigit((unsigned char)bytes[3]) && isxdigit((unsigned char)bytes[4]) && bytes[5] == '>') {
        kind = TOKEN_BYTE;
        bytes[0] = (char)strtoul(bytes + 3, NULL, 16);
        length = 1;
    } else if (kind == TOKEN_NORMAL || !tokenizer->byte_level) {
        length = unspell(tokenizer, spelling, bytes);
    }
    if (kind < TOKEN_NORMAL || kind > TOKEN_BYTE || (kind == TOKEN_BYTE && length != 1))
        kind = TOKEN_UNUSED;
    tokenizer->tokens[id] = (token){.offset = (uint32_t)tokenizer->text_length,
                                    .length = (uint32_t)length,
                                    .kind = (uint8_t)kind};
    tokenizer->text_length += length;
    tokenizer->longest = MAX(tokenizer->longest, length);
    return BP_OK;
}

static size_t table_mask(uint64_t entries) {
    size_t size = 16;
    while (size < 2 * entries)
        size *= 2;
    return size - 1;
}

static int32_t *index_slot(const bp_tokenizer *tokenizer, const char *bytes, size_t length) {
    for (size_t at = hash_bytes(0, bytes, length);; at++) {
        int32_t *slot = &tokenizer->index[at & tokenizer->index_mask];
        const token *held = *slot ? &tokenizer->tokens[*slot - 1] : NULL;
        if (!held ||
            (held->length == length && memcmp(tokenizer->text + held->offset, bytes, length) == 0))
            return slot;
    }
}

int32_t find_token(const bp_tokenizer *tokenizer, const char *bytes, size_t length) {
    return length > tokenizer->longest ? -1 : *index_slot(tokenizer, bytes, length) - 1;
}

static merge_rule *merge_slot(const bp_tokenizer *tokenizer, int32_t left, int32_t right) {
    uint64_t state = (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
    for (size_t at = next_random(&state);; at++) {
        merge_rule *rule = &tokenizer->merges[at & tokenizer->merge_mask];
        if (!rule->rank || (rule->left == left && rule->right == right))
            return rule;
    }
}

const merge_rule *find_merge(const bp_tokenizer *tokenizer, int32_t left, int32_t right) {
    const merge_rule *rule = merge_slot(tokenizer, left, right);
    return rule->rank ? rule : NULL;
}

void add_merge(bp_tokenizer *tokenizer, text_span left, text_span right, uint32_t rank) {
    char joined[LONGEST_TOKEN];
    if (left.length + right.length > sizeof joined)
        return;
    size_t split = unspell(tokenizer, left, joined),
           length = split + unspell(tokenizer, right, joined + split);
    merge_rule rule = {find_token(tokenizer, joined, split),
                       find_token(tokenizer, joined + split, length - split),
                       find_token(tokenizer, joined, length), rank + 1};
    if (rule.left >= 0 && rule.right >= 0 && rule.result >= 0 &&
        !find_merge(tokenizer, rule.left, rule.right))
        *merge_slot(tokenizer, rule.left, rule.right) = rule;
}

void add_merge_line(bp_tokenizer *tokenizer, text_span line, uint32_t rank) {
    const char *space = line.length > 1 ? memchr(line.bytes + 1, ' ', line.length - 1) : NULL;
    if (!space)
        return;
    size_t split = (size_t)(space - line.bytes);
    add_merge(tokenizer, (text_span){line.bytes, split},
              (text_span){space + 1, line.length - split - 1}, rank);
}

static int by_bytes(const void *left, const void *right, void *context) {
    const bp_tokenizer *tokenizer = context;
    const token *a = &tokenizer->tokens[*(const int32_t *)left],
                *b = &tokenizer->tokens[*(const int32_t *)right];
    int order =
        memcmp(tokenizer->text + a->offset, tokenizer->text + b->offset, MIN(a->length, b->length));
    return order ? order : a->length != b->length ? (int)a->length - (int)b->length : (int)(a - b);
}

bp_status index_vocabulary(bp_tokenizer *tokenizer, uint64_t merge_count, bp_error *error) {
    if (merge_count > MOST_MERGES)
        return FAIL(error, BP_INVALID, "its vocabulary has %ju merges, past the limit of %d",
                    (uintmax_t)merge_count, MOST_MERGES);
    tokenizer->index_mask = table_mask(tokenizer->token_count);
    tokenizer->merge_mask = table_mask(merge_count);
    tokenizer->index = NEW_ARRAY(int32_t, tokenizer->index_mask + 1);
    tokenizer->added = NEW_ARRAY(int32_t, tokenizer->token_count);
    tokenizer->merges = merge_count ? NEW_ARRAY(merge_rule, tokenizer->merge_mask + 1) : NULL;
    if (!tokenizer->index || !tokenizer->added || (merge_count && !tokenizer->merges))
        return NO_MEMORY(error);
    memset(tokenizer->byte_tokens, -1, sizeof tokenizer->byte_tokens);
    size_t added = 0;
    for (int32_t id = 0; (size_t)id < tokenizer->token_count; id++) {
        const token *entry = &tokenizer->tokens[id];
        if (!entry->length || entry->kind == TOKEN_UNUSED)
            continue;
        const char *bytes = tokenizer->text + entry->offset;
        if (entry->kind == TOKEN_BYTE ||
            (tokenizer->byte_level && entry->kind == TOKEN_NORMAL && entry->length == 1))
            tokenizer->byte_tokens[(uint8_t)*bytes] = id;
        if (entry->kind == TOKEN_NORMAL && find_token(tokenizer, bytes, entry->length) < 0)
            *index_slot(tokenizer, bytes, entry->length) = id + 1;
        if (entry->kind != TOKEN_NORMAL && entry->kind != TOKEN_BYTE) {
            tokenizer->added[added++] = id;
            tokenizer->added_start[(uint8_t)*bytes + 1]++;
        }
    }
    qsort_r(tokenizer->added, added, sizeof(int32_t), by_bytes, tokenizer);
    for (size_t byte = 0; byte < 256; byte++)
        tokenizer->added_start[byte + 1] += tokenizer->added_start[byte];
    return BP_OK;
}

bp_status add_pattern(bp_tokenizer *tokenizer, const char *pattern, bp_error *error) {
    if (tokenizer->pattern_count == MOST_PATTERNS)
        return FAIL(error, BP_UNSUPPORTED, "its pre-tokenizer has more than %d steps",
                    MOST_PATTERNS);
    int problem;
    size_t position;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     (starts_with(pattern, ON_BYTES) ? 0 : PCRE2_UTF) | PCRE2_UCP |
                                         PCRE2_NEVER_BACKSLASH_C,
                                     &problem, &position, NULL);
    if (!code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(problem, message, sizeof message);
        return FAIL(error, BP_UNSUPPORTED, "its pre-tokenizer's pattern fails at %zu (%s): %s",
                    position, (const char *)message, pattern);
    }
    /* Where there is no JIT, matching is only slower. */
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    tokenizer->patterns[tokenizer->pattern_count] = code;
    char *text = tokenizer->pattern_texts[tokenizer->pattern_count++] = strdup(pattern);
    return text ? BP_OK : NO_MEMORY(error);
}

int32_t checked_token(const bp_tokenizer *tokenizer, double id) {
    return id >= 0 && id < (double)tokenizer->token_count ? (int32_t)id : -1;
}

void mark_end(bp_tokenizer *tokenizer, double id) {
    if (checked_token(tokenizer, id) >= 0)
        tokenizer->tokens[(size_t)id].is_end = true;
}

/* Many files name only one end token, though the model ends its turns with another, and some don't
 * mark their control tokens as such. */
static void mark_turns(bp_tokenizer *tokenizer) {
    static const char *const ends[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                       "<|im_end|>", "<|endoftext|>", "<end_of_turn>",
                                       "<|end|>"};
    for (size_t i = 0; i < tokenizer->added_start[256]; i++) {
        token *entry = &tokenizer->tokens[tokenizer->added[i]];
        char spelling[64];
        format_into(spelling, sizeof spelling, "%.*s", (int)entry->length,
                    tokenizer->text + entry->offset);
        for (size_t s = 0; s < COUNT_OF(ends); s++)
            entry->is_end |= strcmp(spelling, ends[s]) == 0;
        entry->steers = entry->kind != TOKEN_ADDED || entry->is_end ||
                        starts_with(spelling, "<|") ||
                        starts_with(spelling, "<\xef\xbd\x9c") /* a wide bar */ ||
                        strcmp(spelling, "<start_of_turn>") == 0;
    }
}

bp_status bp_tokenizer_create(const bp_model *model, bp_tokenizer **result, bp_error *error) {
    return bp_tokenizer_create_with(model, NULL, result, error);
}

const char *bp_tokenizer_warning(const bp_tokenizer *tokenizer) {
    return tokenizer->warning[0] ? tokenizer->warning : NULL;
}

bp_status bp_tokenizer_create_with(const bp_model *model, const bp_tokenizer_options *given,
                                   bp_tokenizer **result, bp_error *error) {
    bp_tokenizer_options options;
    *result = NULL;
    TRY(copy_sized(&options, sizeof options, given, error));
    bp_tokenizer *tokenizer = *result = NEW_ARRAY(bp_tokenizer, 1);
    if (!tokenizer)
        return NO_MEMORY(error);
    tokenizer->model = model;
    tokenizer->chosen_pre_tokenizer = options.pre_tokenizer;
    bp_status status = model->config ? load_json_vocabulary(tokenizer, model, error)
                                     : WITH_CONTEXT(load_gguf_vocabulary(tokenizer, model, error),
                                                    error, "%s", model->path);
    if (status == BP_OK) {
        mark_turns(tokenizer);
        return BP_OK;
    }
    bp_tokenizer_destroy(tokenizer);
    *result = NULL;
    return status;
}

void bp_tokenizer_destroy(bp_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    for (size_t i = 0; i < tokenizer->pattern_count; i++) {
        pcre2_code_free(tokenizer->patterns[i]);
        free(tokenizer->pattern_texts[i]);
    }
    free(tokenizer->tokens);
    free(tokenizer->text);
    free(tokenizer->index);
    free(tokenizer->merges);
    free(tokenizer->added);
    free(tokenizer);
}

const char *bp_token_bytes(const bp_tokenizer *tokenizer, int32_t id, size_t *length) {
    bool exists = checked_token(tokenizer, id) >= 0;
    *length = exists ? tokenizer->tokens[id].length : 0;
    return exists ? tokenizer->text + tokenizer->tokens[id].offset : NULL;
}

int bp_token_is_end(const bp_tokenizer *tokenizer, int32_t id) {
    return checked_token(tokenizer, id) >= 0 && tokenizer->tokens[id].is_end;
}

int32_t bp_token_bos(const bp_tokenizer *tokenizer) {
    return tokenizer->bos;
}
