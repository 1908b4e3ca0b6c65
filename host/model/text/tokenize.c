/* Text to tokens. */
#include <utf8proc.h>

#include "tokenizer.h"

#define NONE UINT32_MAX

/* A piece's current parts, as a list. A part that was merged away has no length. */
typedef struct {
    uint32_t start, length;
    uint32_t previous, next;
    int32_t id;
} part;

typedef struct {
    float cost; /* the lowest merges first, and then the leftmost */
    uint32_t left;
    uint32_t length; /* of the result; it shows when a candidate has gone stale */
    int32_t result;
} candidate;

typedef struct {
    const bp_tokenizer *tokenizer;
    int32_t *ids;
    size_t id_count, id_capacity;
    part *parts;
    size_t part_capacity;
    candidate *heap;
    size_t heap_count, heap_capacity;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    const bool *is_plain; /* by byte of the text, or null */
    bp_error *error;
} encoder;

static bp_status emit(encoder *state, int32_t id) {
    if (!RESERVE(state->ids, state->id_capacity, state->id_count + 1))
        return NO_MEMORY(state->error);
    state->ids[state->id_count++] = id;
    return BP_OK;
}

static bool comes_first(candidate a, candidate b) {
    return a.cost < b.cost || (a.cost == b.cost && a.left < b.left);
}

/* Offers the merge of a part with the next. The heap already has room. */
static void offer(encoder *state, const char *piece, uint32_t left) {
    const bp_tokenizer *tokenizer = state->tokenizer;
    if (left == NONE || state->parts[left].next == NONE)
        return;
    const part *first = &state->parts[left], *second = &state->parts[first->next];
    candidate added = {.left = left, .length = first->length + second->length, .result = -1};
    const merge_rule *rule =
        tokenizer->merges ? find_merge(tokenizer, first->id, second->id) : NULL;
    if (rule)
        added.result = rule->result;
    else if (!tokenizer->merges)
        added.result = find_token(tokenizer, piece + first->start, added.length);
    if (added.result < 0)
        return;
    added.cost = rule ? (float)rule->rank : -tokenizer->tokens[added.result].score;
    size_t at = state->heap_count++;
    for (; at && comes_first(added, state->heap[(at - 1) / 2]); at = (at - 1) / 2)
        state->heap[at] = state->heap[(at - 1) / 2];
    state->heap[at] = added;
}

static candidate take_best(encoder *state) {
    candidate *heap = state->heap, best = heap[0], moved = heap[--state->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < state->heap_count; at = child) {
        child += child + 1 < state->heap_count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return best;
}

/* The bytes of the character at `text`; 0 if it is invalid. */
static size_t character_size(const char *text, size_t length) {
    int32_t code;
    ptrdiff_t size = utf8proc_iterate((const uint8_t *)text, (ptrdiff_t)MIN(length, 4), &code);
    return size > 0 ? (size_t)size : 0;
}

static uint32_t split_into_parts(encoder *state, const char *piece, size_t length) {
    const bp_tokenizer *tokenizer = state->tokenizer;
    uint32_t count = 0;
    for (size_t at = 0, size; at < length; at += size) {
        size = tokenizer->byte_level ? 1 : character_size(piece + at, length - at);
        size += size == 0;
        int32_t id = find_token(tokenizer, piece + at, size);
        /* Some byte-level vocabularies leave out control bytes, which are then dropped. */
        if (id < 0 && tokenizer->byte_level && tokenizer->unknown < 0)
            continue;
        state->parts[count] =
            (part){(uint32_t)at, (uint32_t)size, count ? count - 1 : NONE, count + 1, id};
        count++;
    }
    if (count)
        state->parts[count - 1].next = NONE;
    return count;
}

static bp_status emit_unmatched(encoder *state, const char *bytes, size_t length) {
    const bp_tokenizer *tokenizer = state->tokenizer;
    for (size_t i = 0; i < length; i++) {
        int32_t id = tokenizer->byte_tokens[(uint8_t)bytes[i]];
        bool repeats_unknown =
            id < 0 && state->id_count && state->ids[state->id_count - 1] == tokenizer->unknown;
        if (id >= 0 || (tokenizer->unknown >= 0 && !repeats_unknown))
            TRY(emit(state, id >= 0 ? id : tokenizer->unknown));
    }
    return BP_OK;
}

static bp_status encode_piece(encoder *state, const char *piece, size_t length) {
    int32_t whole =
        state->tokenizer->whole_pieces_first ? find_token(state->tokenizer, piece, length) : -1;
    if (whole >= 0)
        return emit(state, whole);
    /* Each merge takes one candidate and offers two, and there are fewer merges than parts. */
    if (!RESERVE(state->parts, state->part_capacity, length) ||
        !RESERVE(state->heap, state->heap_capacity, 2 * length))
        return NO_MEMORY(state->error);
    part *parts = state->parts;
    uint32_t count = split_into_parts(state, piece, length);
    for (uint32_t i = 0; i < count; i++)
        offer(state, piece, i);
    while (state->heap_count) {
        candidate best = take_best(state);
        part *left = &parts[best.left];
        if (!left->length || left->next == NONE ||
            left->length + parts[left->next].length != best.length)
            continue;
        parts[left->next].length = 0;
        *left =
            (part){left->start, best.length, left->previous, parts[left->next].next, best.result};
        if (left->next != NONE)
            parts[left->next].previous = best.left;
        offer(state, piece, left->previous);
        offer(state, piece, best.left);
    }
    for (uint32_t i = count ? 0 : NONE; i != NONE; i = parts[i].next)
        TRY(parts[i].id >= 0 ? emit(state, parts[i].id)
                             : emit_unmatched(state, piece + parts[i].start, parts[i].length));
    return BP_OK;
}

/* Cuts valid UTF-8 by one pattern, and hands the matches and the gaps to the next. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_PATTERNS
static bp_status split(encoder *state, size_t pattern, const char *text, size_t length) {
    if (!length)
        return BP_OK;
    if (pattern == state->tokenizer->pattern_count)
        return encode_piece(state, text, length);
    for (size_t at = 0; at < length;) {
        int found = pcre2_match(state->tokenizer->patterns[pattern], (PCRE2_SPTR)text, length, at,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, state->match, state->limits);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return FAIL(state->error, BP_FAILED,
                        "the pre-tokenizer's pattern gave up on this text (PCRE2 error %d)", found);
        const size_t *bounds = pcre2_get_ovector_pointer(state->match);
        bool usable = found >= 0 && bounds[0] >= at && bounds[1] > bounds[0];
        size_t start = usable ? bounds[0] : length, end = usable ? bounds[1] : length;
        TRY(split(state, pattern + 1, text + at, start - at));
        TRY(split(state, pattern + 1, text + start, end - start));
        at = end;
    }
    return BP_OK;
}

static bp_status encode_valid(encoder *state, const char *text, size_t length) {
    if (!state->tokenizer->composes || !length)
        return split(state, 0, text, length);
    uint8_t *composed;
    ptrdiff_t size = utf8proc_map((const uint8_t *)text, (ptrdiff_t)length, &composed,
                                  UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size < 0)
        return NO_MEMORY(state->error);
    bp_status status = split(state, 0, (const char *)composed, (size_t)size);
    free(composed);
    return status;
}

/* Patterns can't see invalid UTF-8, so each stray byte is a piece of its own. */
static bp_status encode_bytes(encoder *state, const char *text, size_t length) {
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        size_t size = character_size(text + at, length - at);
        if (!size) {
            TRY(encode_valid(state, text + start, at - start));
            TRY(encode_piece(state, text + at, 1));
            start = at + 1;
        }
        at += MAX(size, 1);
    }
    return encode_valid(state, text + start, length - start);
}

/* `text` has a spare byte in front, for the space. */
static bp_status encode_stretch(encoder *state, char *text, size_t length, bool is_first) {
    prefix_rule rule = state->tokenizer->prefix;
    if (!length)
        return BP_OK;
    if (rule == PREFIX_ALWAYS ||
        (*text != ' ' &&
         (rule == PREFIX_UNLESS_SPACED || (rule == PREFIX_FIRST_UNLESS_SPACED && is_first)))) {
        *--text = ' ';
        length++;
    }
    return encode_bytes(state, text, length);
}

/* The first of the added tokens from `low` to `high` whose byte at `depth` is at least `byte`. */
static size_t narrow(const bp_tokenizer *tokenizer, size_t low, size_t high, size_t depth,
                     int byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const token *entry = &tokenizer->tokens[tokenizer->added[middle]];
        if (entry->length <= depth || (uint8_t)tokenizer->text[entry->offset + depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest that is allowed there. Each byte narrows the sorted list to those that share it. */
static const token *added_token_at(const encoder *state, const char *text, size_t at, size_t length,
                                   bool special) {
    const bp_tokenizer *tokenizer = state->tokenizer;
    const token *longest = NULL;
    size_t low = tokenizer->added_start[(uint8_t)text[at]],
           high = tokenizer->added_start[(uint8_t)text[at] + 1];
    bool is_plain = false;
    for (size_t depth = 1; low < high; depth++) {
        const token *entry = &tokenizer->tokens[tokenizer->added[low]];
        is_plain |= state->is_plain && state->is_plain[at + depth - 1];
        if (entry->length == depth && (special || entry->kind == TOKEN_ADDED) &&
            !(is_plain && entry->steers))
            longest = entry;
        if (at + depth == length)
            break;
        low = narrow(tokenizer, low, high, depth, (uint8_t)text[at + depth]);
        high = narrow(tokenizer, low, high, depth, (uint8_t)text[at + depth] + 1);
    }
    return longest;
}

static bool is_blank(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bp_status encode(encoder *state, char *text, size_t length, uint32_t flags) {
    const bp_tokenizer *tokenizer = state->tokenizer;
    bool wants_bos = flags & BP_TOKENIZE_BOS && tokenizer->adds_bos && tokenizer->bos >= 0;
    if (wants_bos)
        TRY(emit(state, tokenizer->bos));
    size_t start = 0;
    for (size_t at = 0; at < length;) {
        const token *added = added_token_at(state, text, at, length, flags & BP_TOKENIZE_SPECIAL);
        if (!added) {
            at++;
            continue;
        }
        size_t end = at;
        while (added->strips_left && end > start && is_blank(text[end - 1]))
            end--;
        TRY(encode_stretch(state, text + start, end - start, start == 0));
        if (!(wants_bos && at == 0 && added - tokenizer->tokens == tokenizer->bos))
            TRY(emit(state, (int32_t)(added - tokenizer->tokens)));
        for (at += added->length; added->strips_right && at < length && is_blank(text[at]);)
            at++;
        start = at;
    }
    return encode_stretch(state, text + start, length - start, start == 0);
}

/* SentencePiece can't tell its mark for a space from a space. Returns the new length. */
static size_t copy_text(const bp_tokenizer *tokenizer, text_span text, const bool *is_plain,
                        char *copy, bool *copy_is_plain) {
    size_t kept = 0;
    for (size_t at = 0; at < text.length; at++) {
        bool mark = !tokenizer->byte_level && text.length - at >= 3 &&
                    memcmp(text.bytes + at, SENTENCEPIECE_SPACE, 3) == 0;
        if (is_plain)
            copy_is_plain[kept] = is_plain[at];
        copy[kept++] = (char)(mark ? ' ' : text.bytes[at]);
        at += mark ? 2 : 0;
    }
    return kept;
}

bp_status tokenize_marked(const bp_tokenizer *tokenizer, text_span text, const bool *is_plain,
                          uint32_t flags, int32_t **ids, size_t *count, bp_error *error) {
    *ids = NULL;
    *count = 0;
    if (text.length > GIB)
        return FAIL(error, BP_INVALID,
                    "a text of %s is too long to tokenize at once; the limit is 1 GiB",
                    format_size(text.length).text);
    char *copy = malloc((is_plain ? 2 : 1) * text.length + 2);
    bool *marks = copy && is_plain ? (bool *)copy + text.length + 2 : NULL;
    encoder state = {.tokenizer = tokenizer,
                     .match = pcre2_match_data_create(1, NULL),
                     .limits = pcre2_match_context_create(NULL),
                     .is_plain = marks,
                     .error = error};
    bp_status status;
    if (copy && state.match && state.limits && RESERVE(state.ids, state.id_capacity, 1)) {
        /* One match may have to go over a whole run of blanks a few times. */
        pcre2_set_match_limit(state.limits, (uint32_t)MIN(16 * text.length + MIB, UINT32_MAX));
        status =
            encode(&state, copy + 1, copy_text(tokenizer, text, is_plain, copy + 1, marks), flags);
    } else {
        status = NO_MEMORY(error);
    }
    pcre2_match_data_free(state.match);
    pcre2_match_context_free(state.limits);
    free(copy);
    free(state.parts);
    free(state.heap);
    if (status != BP_OK) {
        free(state.ids);
        return status;
    }
    *ids = state.ids;
    *count = state.id_count;
    return BP_OK;
}

bp_status bp_tokenize(const bp_tokenizer *tokenizer, const char *text, size_t length,
                      uint32_t flags, int32_t **ids, size_t *count, bp_error *error) {
    *ids = NULL;
    *count = 0;
    if (flags & ~(uint32_t)(BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL | BP_TOKENIZE_EOS))
        return FAIL(error, BP_UNSUPPORTED, "the flags for tokenizing are of a newer Backplane");
    return tokenize_marked(tokenizer, (text_span){text, length}, NULL, flags, ids, count, error);
}
