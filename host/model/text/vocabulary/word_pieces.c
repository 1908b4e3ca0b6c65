/* WordPiece: a word is cut from the left, each time at the longest token that fits. All tokens but
 * the first are spelled with a prefix. If any part fits no token, the whole word is unknown. */
#include "vocabulary.h"

static size_t count_characters(text_span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.length; count++)
        at += character_at(text, at).size;
    return count;
}

/* Sets *length to the bytes of `rest` that the token covers. */
static int32_t find_longest(const vocabulary *words, text_span prefix, text_span rest,
                            size_t *length) {
    if (prefix.length >= words->longest_spelling)
        return NO_TOKEN;

    char spelling[LONGEST_TOKEN];
    *length = MIN(rest.length, words->longest_spelling - prefix.length);
    memcpy(mempcpy(spelling, prefix.bytes, prefix.length), rest.bytes, *length);

    for (; *length; --*length) {
        int32_t id = find_plain_token(words, (text_span){spelling, prefix.length + *length});
        if (id != NO_TOKEN)
            return id;
    }
    return NO_TOKEN;
}

static bp_status append_unknown(const vocabulary *words, id_list *out, bp_error *error) {
    if (words->unknown == NO_TOKEN)
        return FAIL(error, BP_INVALID, "the tokenizer has no token for an unknown word");
    return append_id(out, words->unknown, error);
}

bp_status encode_word(const vocabulary *words, text_span word, id_list *out, bp_error *error) {
    if (word.length > words->longest_word && count_characters(word) > words->longest_word)
        return append_unknown(words, out, error);

    const size_t count_before = out->count;
    text_span prefix = {"", 0};
    while (word.length) {
        size_t length;
        int32_t id = find_longest(words, prefix, word, &length);
        if (id == NO_TOKEN) {
            out->count = count_before;
            return append_unknown(words, out, error);
        }

        TRY(append_id(out, id, error));
        word = (text_span){word.bytes + length, word.length - length};
        prefix = words->continuation;
    }
    return BP_OK;
}
