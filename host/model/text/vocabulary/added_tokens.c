/* Searches text for added tokens as the `tokenizers` library does: the leftmost first, and of those
 * the longest. */
#include "vocabulary.h"

typedef struct {
    vocabulary *words;
    stored_text *result;
    bp_error *error;
} normalized_spelling;

static bp_status store_normalized(void *user, piece normalized) {
    const normalized_spelling *target = user;
    return store_text(target->words, normalized.text, target->result, target->error);
}

/* A token that is searched for in normalized text must be normalized itself. */
static bp_status normalize_set(vocabulary *words, added_set *set, const step_list *normalizer,
                               bp_error *error) {
    /* A GGUF token may be any bytes, which this sample makes the runner expect. */
    normalized_spelling target = {.words = words, .error = error};
    step_runner *runner;
    TRY(create_step_runner(normalizer, span_of_string("\xff"), store_normalized, &target, &runner,
                           error));

    bp_status status = BP_OK;
    for (size_t i = 0; i < set->count && status == BP_OK; i++) {
        /* Storing the result may move the vocabulary's text. */
        char copy[LONGEST_TOKEN];
        text_span spelling = text_of(words, set->tokens[i].text);
        memcpy(copy, spelling.bytes, spelling.length);

        target.result = &set->tokens[i].text;
        target.result->length = 0;
        status = run_steps(runner, (piece){.text = {copy, spelling.length}});
    }

    destroy_step_runner(runner);
    return status;
}

/* Of tokens with the same text, control tokens come first, and then the lowest ids. */
static int compare_added(const void *first, const void *second, void *user) {
    const vocabulary *words = user;
    const added_token *a = first;
    const added_token *b = second;
    int order = memcmp(words->text + a->text.offset, words->text + b->text.offset,
                       MIN(a->text.length, b->text.length));
    if (order)
        return order;
    if (a->text.length != b->text.length)
        return a->text.length < b->text.length ? -1 : 1;

    order = words->tokens[a->id].kind - words->tokens[b->id].kind;
    return order ? order : a->id - b->id;
}

static void sort_set(vocabulary *words, added_set *set) {
    qsort_r(set->tokens, set->count, sizeof *set->tokens, compare_added, words);

    /* Empty texts come first, and are left out. */
    for (size_t i = 0; i < set->count; i++) {
        text_span text = text_of(words, set->tokens[i].text);
        if (text.length)
            set->starts[(uint8_t)*text.bytes + 1]++;
        else
            set->starts[0]++;
    }
    for (size_t byte = 0; byte < 256; byte++)
        set->starts[byte + 1] += set->starts[byte];
}

static bp_status gather_set(const vocabulary *words, unsigned normalized_flag, added_set *set,
                            bp_error *error) {
    size_t capacity = 0;
    if (!RESERVE(set->tokens, capacity, 1))
        return NO_MEMORY(error);

    for (int32_t id = 0; (size_t)id < words->count; id++) {
        const token *entry = &words->tokens[id];
        if (!is_added(entry) || (entry->flags & TOKEN_NORMALIZED) != normalized_flag)
            continue;

        if (!RESERVE(set->tokens, capacity, set->count + 1))
            return NO_MEMORY(error);
        set->tokens[set->count++] = (added_token){entry->spelling, id};
    }
    return BP_OK;
}

bp_status index_added_tokens(vocabulary *words, const step_list *normalizer, bp_error *error) {
    TRY(gather_set(words, 0, &words->raw_added, error));
    TRY(gather_set(words, TOKEN_NORMALIZED, &words->normalized_added, error));
    TRY(normalize_set(words, &words->normalized_added, normalizer, error));

    sort_set(words, &words->raw_added);
    sort_set(words, &words->normalized_added);
    return BP_OK;
}

/* The first of the tokens from `low` to `high` whose byte at `depth` is at least `byte`. */
static size_t narrow(const added_search *search, size_t low, size_t high, size_t depth, int byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        text_span text = text_of(search->words, search->set->tokens[middle].text);
        if (text.length <= depth || (uint8_t)text.bytes[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_allowed(const added_search *search, int32_t id, text_origin origin) {
    const token *entry = &search->words->tokens[id];
    if (entry->kind != TOKEN_ADDED && !search->reads_special)
        return false;
    if (origin == ORIGIN_TEMPLATE || !(entry->flags & TOKEN_STEERS))
        return true;
    return origin == ORIGIN_REPLY && entry->flags & TOKEN_MARKS_REPLY;
}

/* Each byte narrows the sorted set to the tokens that share it. Null if none is allowed there. */
static const added_token *longest_at(const added_search *search, size_t at) {
    const uint8_t *text = (const uint8_t *)search->text.text.bytes + at;
    size_t available = search->text.text.length - at;
    size_t low = search->set->starts[*text];
    size_t high = search->set->starts[*text + 1];

    const added_token *longest = NULL;
    text_origin origin = ORIGIN_TEMPLATE;
    for (size_t depth = 1; low < high; depth++) {
        if (search->text.origins)
            origin = MAX(origin, search->text.origins[at + depth - 1]);

        const added_token *shortest = &search->set->tokens[low];
        if (shortest->text.length == depth && is_allowed(search, shortest->id, origin))
            longest = shortest;
        if (depth == available)
            break;

        low = narrow(search, low, high, depth, text[depth]);
        high = narrow(search, low, high, depth, text[depth] + 1);
    }
    return longest;
}

static bool touches_word(text_span text, size_t start, size_t end) {
    return (start > 0 && is_word_character(character_before(text, start).code)) ||
           (end < text.length && is_word_character(character_at(text, end).code));
}

static size_t swallow_blanks_before(text_span text, size_t start, size_t limit) {
    while (start > limit) {
        utf8_character previous = character_before(text, start);
        if (!is_blank(previous.code))
            break;
        start -= previous.size;
    }
    return start;
}

static size_t swallow_blanks_after(text_span text, size_t end) {
    while (end < text.length) {
        utf8_character next = character_at(text, end);
        if (!is_blank(next.code))
            break;
        end += next.size;
    }
    return end;
}

void find_next_added(added_search *search) {
    text_span text = search->text.text;
    size_t previous_end = search->end;
    while (search->set->count && search->resume < text.length) {
        size_t start = search->resume;
        const added_token *found = longest_at(search, start);
        if (!found) {
            search->resume++;
            continue;
        }

        /* The search goes on right after the spelling, whatever becomes of this token. */
        size_t end = start + found->text.length;
        search->resume = end;
        unsigned flags = search->words->tokens[found->id].flags;
        if (flags & TOKEN_SINGLE_WORD && touches_word(text, start, end))
            continue;

        if (flags & TOKEN_STRIPS_LEFT)
            start = MAX(swallow_blanks_before(text, start, previous_end), previous_end);
        if (flags & TOKEN_STRIPS_RIGHT) {
            search->blanks_end = swallow_blanks_after(text, MAX(end, search->blanks_end));
            end = search->blanks_end;
        }

        /* A token made of blanks may have been swallowed whole by the one before it. */
        if (start >= end)
            continue;

        search->id = found->id;
        search->start = start;
        search->end = end;
        return;
    }

    search->id = NO_TOKEN;
    search->start = search->end = text.length;
}
