/* The table of tokens, and finding one by its spelling. */
#include <ctype.h>

#include "vocabulary.h"

bp_status size_vocabulary(vocabulary *words, uint64_t count, bp_error *error) {
    if (count == 0 || count > MOST_TOKENS)
        return FAIL(error, BP_INVALID, "its vocabulary has %ju tokens, but must have 1 to %d",
                    (uintmax_t)count, MOST_TOKENS);

    words->tokens = NEW_ARRAY(token, count);
    if (!words->tokens || !RESERVE(words->text, words->text_capacity, 1))
        return NO_MEMORY(error);

    words->count = count;
    words->unknown = NO_TOKEN;
    return BP_OK;
}

void free_vocabulary(vocabulary *words) {
    free(words->tokens);
    free(words->text);
    free(words->by_spelling);
    free(words->merges);
    free(words->raw_added.tokens);
    free(words->normalized_added.tokens);
}

bp_status store_text(vocabulary *words, text_span text, stored_text *stored, bp_error *error) {
    if (words->text_length + text.length > INT32_MAX)
        return FAIL(error, BP_INVALID, "its tokens pass the limit of 2 GiB in all");
    if (!RESERVE(words->text, words->text_capacity, words->text_length + text.length + 1))
        return NO_MEMORY(error);

    memcpy(words->text + words->text_length, text.bytes, text.length);
    *stored = (stored_text){(uint32_t)words->text_length, (uint32_t)text.length};
    words->text_length += text.length;
    return BP_OK;
}

/* The value of a spelling such as <0x0A>, or -1. */
static int read_byte_token(text_span spelling) {
    const char *text = spelling.bytes;
    if (spelling.length != 6 || !span_starts_with(spelling, "<0x") || text[5] != '>' ||
        !isxdigit((unsigned char)text[3]) || !isxdigit((unsigned char)text[4]))
        return -1;

    return (int)strtoul(text + 3, NULL, 16);
}

/* The result is never longer than the spelling. */
static size_t unspell(const vocabulary *words, text_span spelling, char *bytes) {
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        utf8_character next = character_at(spelling, at);
        int byte = -1;
        if (words->is_byte_level)
            byte = byte_of_code(next.code);
        else if (next.code == SPACE_MARK_CODE)
            byte = ' ';

        if (byte >= 0) {
            bytes[length++] = (char)byte;
        } else {
            memcpy(bytes + length, spelling.bytes + at, next.size);
            length += next.size;
        }
        at += next.size;
    }
    return length;
}

/* A token that starts a word stands for the space before it too. `bytes` has room for that. */
static text_span unspell_word_piece(const vocabulary *words, text_span spelling, char *bytes) {
    text_span prefix = words->continuation;
    if (spelling.length > prefix.length && memcmp(spelling.bytes, prefix.bytes, prefix.length) == 0)
        return (text_span){spelling.bytes + prefix.length, spelling.length - prefix.length};

    bytes[0] = ' ';
    memcpy(bytes + 1, spelling.bytes, spelling.length);
    return (text_span){bytes, spelling.length + 1};
}

bp_status set_token(vocabulary *words, size_t id, text_span spelling, token_kind kind,
                    unsigned flags, bp_error *error) {
    if (spelling.length > LONGEST_TOKEN)
        return FAIL(error, BP_INVALID, "token %zu has %zu bytes, past the limit of %d", id,
                    spelling.length, LONGEST_TOKEN);

    /* A byte-level file writes its added tokens as plain text. */
    char unspelled[LONGEST_TOKEN + 1];
    text_span bytes = spelling;
    int byte = read_byte_token(spelling);
    if (words->method == BY_WORD_PIECES) {
        if (kind == TOKEN_NORMAL)
            bytes = unspell_word_piece(words, spelling, unspelled);
    } else if (byte >= 0 && !words->is_byte_level) {
        kind = TOKEN_BYTE;
        flags &= ~(unsigned)TOKEN_MERGEABLE;
        unspelled[0] = (char)byte;
        bytes = (text_span){unspelled, 1};
    } else if (flags & TOKEN_MERGEABLE || !words->is_byte_level) {
        bytes = (text_span){unspelled, unspell(words, spelling, unspelled)};
    }
    if (kind == TOKEN_BYTE && bytes.length != 1)
        kind = TOKEN_UNUSED;

    token *entry = &words->tokens[id];
    *entry = (token){.kind = (uint8_t)kind, .flags = (uint8_t)flags};
    words->longest_spelling = MAX(words->longest_spelling, spelling.length);
    TRY(store_text(words, spelling, &entry->spelling, error));

    entry->bytes = entry->spelling;
    if (!spans_equal(bytes, spelling))
        TRY(store_text(words, bytes, &entry->bytes, error));
    return BP_OK;
}

static int32_t *find_slot(const vocabulary *words, text_span spelling) {
    for (size_t at = hash_bytes(0, spelling.bytes, spelling.length);; at++) {
        int32_t *slot = &words->by_spelling[at & words->spelling_mask];
        if (!*slot || spans_equal(spelling_of(words, *slot - 1), spelling))
            return slot;
    }
}

int32_t find_token(const vocabulary *words, text_span spelling) {
    if (spelling.length > words->longest_spelling)
        return NO_TOKEN;
    return *find_slot(words, spelling) - 1;
}

/* Of tokens with one spelling, the first that BPE may give is found, or else the first. */
static void index_token(vocabulary *words, int32_t id) {
    const token *entry = &words->tokens[id];
    text_span spelling = spelling_of(words, id);
    int32_t *slot = find_slot(words, spelling);
    if (*slot &&
        (words->tokens[*slot - 1].flags & TOKEN_MERGEABLE || !(entry->flags & TOKEN_MERGEABLE)))
        return;
    *slot = id + 1;

    if (entry->kind == TOKEN_BYTE)
        words->byte_tokens[(uint8_t)*text_of(words, entry->bytes).bytes] = id;

    utf8_character first = character_at(spelling, 0);
    if (entry->flags & TOKEN_MERGEABLE && first.size == spelling.length &&
        (uint32_t)first.code < COUNT_OF(words->character_tokens))
        words->character_tokens[first.code] = id;
}

bp_status index_spellings(vocabulary *words, bp_error *error) {
    size_t slots = 16;
    while (slots < 2 * words->count)
        slots *= 2;

    words->by_spelling = NEW_ARRAY(int32_t, slots);
    words->spelling_mask = slots - 1;
    if (!words->by_spelling)
        return NO_MEMORY(error);

    memset(words->character_tokens, NO_TOKEN, sizeof words->character_tokens);
    memset(words->byte_tokens, NO_TOKEN, sizeof words->byte_tokens);
    for (int32_t id = 0; (size_t)id < words->count; id++)
        if (words->tokens[id].spelling.length)
            index_token(words, id);
    return BP_OK;
}

int32_t checked_token(const vocabulary *words, double id) {
    return id >= 0 && id < (double)words->count ? (int32_t)id : NO_TOKEN;
}

void flag_token(vocabulary *words, int32_t id, unsigned flags) {
    if (id != NO_TOKEN)
        words->tokens[id].flags |= (uint8_t)flags;
}
