/* The table of merges: which two tokens join into a third, and how early. */
#include "vocabulary.h"

bp_status size_merges(vocabulary *words, uint64_t count, bp_error *error) {
    if (count > MOST_MERGES)
        return FAIL(error, BP_INVALID, "its vocabulary has %ju merges, past the limit of %d",
                    (uintmax_t)count, MOST_MERGES);

    size_t slots = 16;
    while (slots < 2 * count)
        slots *= 2;

    words->merges = NEW_ARRAY(merge_rule, slots);
    words->merge_mask = slots - 1;
    if (!words->merges)
        return NO_MEMORY(error);
    return BP_OK;
}

static merge_rule *find_slot(const vocabulary *words, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
    for (size_t at = next_random(&pair);; at++) {
        merge_rule *rule = &words->merges[at & words->merge_mask];
        if (!rule->rank || (rule->left == left && rule->right == right))
            return rule;
    }
}

const merge_rule *find_merge(const vocabulary *words, int32_t left, int32_t right) {
    const merge_rule *rule = find_slot(words, left, right);
    return rule->rank ? rule : NULL;
}

void add_merge(vocabulary *words, text_span left, text_span right, uint32_t rank) {
    char joined[LONGEST_TOKEN];
    if (left.length + right.length > sizeof joined)
        return;
    memcpy(joined, left.bytes, left.length);
    memcpy(joined + left.length, right.bytes, right.length);

    merge_rule rule = {.left = find_token(words, left),
                       .right = find_token(words, right),
                       .result = find_token(words, (text_span){joined, left.length + right.length}),
                       .rank = rank + 1};
    if (rule.left == NO_TOKEN || rule.right == NO_TOKEN || rule.result == NO_TOKEN)
        return;

    /* As in `tokenizers`, a pair that is listed twice has its later rank. */
    *find_slot(words, rule.left, rule.right) = rule;
}

void add_merge_line(vocabulary *words, text_span line, uint32_t rank) {
    if (line.length < 2)
        return;

    /* The left token may itself be a space. */
    const char *space = memchr(line.bytes + 1, ' ', line.length - 1);
    if (!space)
        return;

    text_span left = {line.bytes, (size_t)(space - line.bytes)};
    text_span right = {space + 1, line.length - left.length - 1};
    add_merge(words, left, right, rank);
}

static int compare_ranks(const void *first, const void *second) {
    const merge_rule *a = first;
    const merge_rule *b = second;
    return (int)a->rank - (int)b->rank;
}

bp_status list_merges(const vocabulary *words, merge_rule **rules, size_t *count, bp_error *error) {
    size_t slots = words->merge_mask + 1;
    *count = 0;
    *rules = NEW_ARRAY(merge_rule, slots / 2);
    if (!*rules)
        return NO_MEMORY(error);

    for (size_t i = 0; i < slots; i++)
        if (words->merges[i].rank)
            (*rules)[(*count)++] = words->merges[i];
    qsort(*rules, *count, sizeof **rules, compare_ranks);
    return BP_OK;
}
