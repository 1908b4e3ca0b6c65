/* A set is stored as its edges, in order: the first of each range, and the one after its last. */
#include "characters.h"

#include <ctype.h>
#include <utf8proc.h>

/* Bit (2 * in_a + in_b) says whether a character is in the result. */
typedef enum { EITHER = 0xe, BOTH = 0x8, ONLY_FIRST = 0x4 } combination;

static interned edges_of(const grammar *rules, character_set set) {
    return has_failed(rules) ? (interned){0} : rules->sets.entries[set];
}

static character_set finish_edges(grammar *rules, word_list *edges) {
    character_set set = number_words(rules, &rules->sets, edges->words, edges->count);
    free(edges->words);
    return set;
}

character_set characters_between(grammar *rules, uint32_t first, uint32_t last) {
    return number_words(rules, &rules->sets, (uint32_t[]){first, last + 1}, 2);
}

character_set one_character(grammar *rules, uint32_t code) {
    return characters_between(rules, code, code);
}

character_set all_characters(grammar *rules) {
    return characters_between(rules, 0, LAST_CHARACTER);
}

static int compare_ranges(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

character_set finish_characters(grammar *rules, word_list *ranges) {
    if (!spend_work(rules, 4 * ranges->count))
        ranges->count = 0;
    if (ranges->count)
        qsort(ranges->words, ranges->count / 2, 2 * sizeof(uint32_t), compare_ranges);

    uint32_t *words = ranges->words;
    size_t kept = 0;
    for (size_t i = 0; i < ranges->count; i += 2) {
        uint32_t first = words[i], end = words[i + 1] + 1;
        if (kept && first <= words[kept - 1]) {
            words[kept - 1] = MAX(words[kept - 1], end);
        } else {
            words[kept++] = first;
            words[kept++] = end;
        }
    }

    ranges->count = kept;
    return finish_edges(rules, ranges);
}

void push_characters(grammar *rules, word_list *ranges, character_set set) {
    interned edges = edges_of(rules, set);
    for (size_t i = 0; i < edges.count && spend_work(rules, 2); i += 2)
        push_words(rules, ranges, (uint32_t[]){edges.words[i], edges.words[i + 1] - 1}, 2);
}

/* Most planes are of one category throughout, and needn't be read character by character. */
static uint32_t next_to_look_up(uint32_t code) {
    bool is_varied = code < 0x34000 || (code >= 0xe0000 && code < 0xe0200);
    return is_varied || (code & 0xffff) >= 0xfffe ? code + 1 : (code | 0xffff) - 1;
}

character_set characters_in_categories(grammar *rules, uint32_t categories) {
    memo_key key = {MEMO_CATEGORIES, {categories}};
    character_set known;
    if (recall_memo(rules, key, &known))
        return known;

    word_list edges = {0};
    spend_work(rules, 0x34000);
    for (uint32_t code = 0; code <= LAST_CHARACTER; code = next_to_look_up(code))
        if (has_bit(&categories, utf8proc_category((int32_t)code)) != edges.count % 2)
            push_word(rules, &edges, code);
    if (edges.count % 2)
        push_word(rules, &edges, LAST_CHARACTER + 1);

    return keep_memo(rules, key, finish_edges(rules, &edges));
}

static character_set combine(grammar *rules, character_set a, character_set b, combination how) {
    memo_key key = {MEMO_COMBINATION, {a, b, how}};
    character_set known;
    if (recall_memo(rules, key, &known))
        return known;

    interned left = edges_of(rules, a), right = edges_of(rules, b);
    spend_work(rules, left.count + right.count);

    word_list edges = {0};
    for (size_t i = 0, j = 0; i < left.count || j < right.count;) {
        uint32_t from_left = i < left.count ? left.words[i] : UINT32_MAX;
        uint32_t from_right = j < right.count ? right.words[j] : UINT32_MAX;
        uint32_t edge = MIN(from_left, from_right);
        i += from_left == edge;
        j += from_right == edge;

        if ((how >> (i % 2 * 2 + j % 2) & 1) != edges.count % 2)
            push_word(rules, &edges, edge);
    }
    return keep_memo(rules, key, finish_edges(rules, &edges));
}

character_set either_characters(grammar *rules, character_set a, character_set b) {
    return a == b ? a : combine(rules, a, b, EITHER);
}

character_set common_characters(grammar *rules, character_set a, character_set b) {
    return a == b ? a : combine(rules, a, b, BOTH);
}

character_set characters_without(grammar *rules, character_set a, character_set b) {
    return combine(rules, a, b, ONLY_FIRST);
}

character_set other_characters(grammar *rules, character_set set) {
    return characters_without(rules, all_characters(rules), set);
}

coverage cover_of(const grammar *rules, character_set set, uint32_t first, uint32_t last) {
    interned edges = edges_of(rules, set);
    size_t passed = 0;
    for (size_t end = edges.count; passed < end;) {
        size_t middle = (passed + end) / 2;
        if (edges.words[middle] <= first)
            passed = middle + 1;
        else
            end = middle;
    }

    if (passed < edges.count && edges.words[passed] <= last)
        return COVERS_SOME;
    return passed % 2 ? COVERS_ALL : COVERS_NONE;
}

bool has_character(const grammar *rules, character_set set, uint32_t code) {
    return cover_of(rules, set, code, code) == COVERS_ALL;
}

uint32_t first_character(const grammar *rules, character_set set) {
    interned edges = edges_of(rules, set);
    return edges.count ? edges.words[0] : 0;
}

uint32_t take_character(const char **text) {
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)*text, -1, &code);
    *text += MAX(size, 1);
    return size > 0 ? (uint32_t)code : 0xfffd;
}

bool take_hexadecimal(const char **text, size_t digits, uint32_t *value) {
    char copy[9] = "";
    for (size_t i = 0; i < digits; i++) {
        if (i == sizeof copy - 1 || !isxdigit((unsigned char)(*text)[i]))
            return false;
        copy[i] = (*text)[i];
    }

    *value = (uint32_t)strtoul(copy, NULL, 16);
    *text += digits;
    return digits > 0;
}

bool take_decimal(const char **text, uint32_t *value) {
    if (!isdigit((unsigned char)**text))
        return false;

    char *end;
    unsigned long long number = strtoull(*text, &end, 10);
    *value = (uint32_t)MIN(number, UNBOUNDED - 1);
    *text = end;
    return true;
}
