/* A grammar's storage, its limits and its first failure. */
#include "grammar.h"

#include <stdarg.h>
#include <utf8proc.h>

/* A step is about one word that is read or stored, so this bounds both time and memory. */
#define MOST_WORK 40000000
#define LOOKUP_WORK 8

void start_grammar(grammar *rules, const bp_tokenizer *tokenizer) {
    *rules = (grammar){.tokenizer = tokenizer};

    /* These come first, to get the numbers NO_PHRASE, EMPTY_PHRASE and NO_CHARACTERS. */
    number_words(rules, &rules->phrases, (uint32_t[]){PHRASE_CHOICE, 0}, 2);
    number_words(rules, &rules->phrases, (uint32_t[]){PHRASE_SEQUENCE, 0}, 2);
    number_words(rules, &rules->sets, NULL, 0);
}

void free_grammar(grammar *rules) {
    free_interner(&rules->phrases);
    free_interner(&rules->sets);
    free_interner(&rules->arrays);
    free_interner(&rules->memos);
}

phrase fail_grammar(grammar *rules, bp_status status, const char *format, ...) {
    if (has_failed(rules))
        return NO_PHRASE;

    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(rules->error.message, sizeof rules->error.message, format, arguments);
    va_end(arguments);

    /* Messages quote the source, which must not steer a terminal or break UTF-8 where it is cut. */
    for (uint8_t *at = (uint8_t *)rules->error.message; *at;) {
        int32_t code;
        utf8proc_ssize_t size =
            utf8proc_iterate(at, (utf8proc_ssize_t)strnlen((char *)at, 4), &code);
        if (size < 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC)
            *at++ = '?';
        else
            at += size;
    }

    rules->status = status;
    return NO_PHRASE;
}

phrase fail_for_memory(grammar *rules) {
    if (!has_failed(rules))
        rules->status = NO_MEMORY(&rules->error);
    return NO_PHRASE;
}

bool spend_work(grammar *rules, uint64_t steps) {
    rules->work += steps;
    if (rules->work > MOST_WORK)
        fail_grammar(rules, BP_INVALID,
                     "the constraint is too complex: compiling it passes the limit of %d million "
                     "steps",
                     MOST_WORK / 1000000);
    return !has_failed(rules);
}

bool check_source(grammar *rules, const char *source, const char *what) {
    size_t length = strnlen(source, LONGEST_SOURCE + 1);
    if (length > LONGEST_SOURCE)
        fail_grammar(rules, BP_INVALID, "the %s is larger than the limit of %s", what,
                     format_size(LONGEST_SOURCE).text);

    for (size_t at = 0; at < length && !has_failed(rules);) {
        int32_t code;
        utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)source + at, (utf8proc_ssize_t)(length - at), &code);
        if (size < 0)
            fail_grammar(rules, BP_INVALID, "the %s isn't UTF-8, at byte %zu", what, at + 1);
        at += (size_t)size;
    }
    return !has_failed(rules);
}

void push_words(grammar *rules, word_list *list, const void *words, size_t count) {
    if (count == 0)
        return;
    if (!RESERVE(list->words, list->capacity, list->count + count)) {
        fail_for_memory(rules);
        return;
    }

    memcpy(list->words + list->count, words, count * sizeof(uint32_t));
    list->count += count;
}

void push_word(grammar *rules, word_list *list, uint32_t word) {
    push_words(rules, list, &word, 1);
}

static int compare_words(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

void sort_words(word_list *list) {
    if (list->count < 2)
        return;
    qsort(list->words, list->count, sizeof(uint32_t), compare_words);

    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (list->words[i] != list->words[kept - 1])
            list->words[kept++] = list->words[i];
    list->count = kept;
}

uint32_t number_words(grammar *rules, interner *set, const void *words, size_t count) {
    uint32_t number = 0;
    if (spend_work(rules, count + LOOKUP_WORK) && !intern_words(set, words, count, &number))
        fail_for_memory(rules);
    return number;
}

const uint32_t *keep_words(grammar *rules, const void *words, size_t count) {
    uint32_t number = number_words(rules, &rules->arrays, words, count);
    return has_failed(rules) ? NULL : rules->arrays.entries[number].words;
}

bool recall_memo(grammar *rules, memo_key key, uint32_t *value) {
    uint32_t number = number_words(rules, &rules->memos, &key, WORDS_IN(key));
    if (has_failed(rules)) {
        *value = 0;
        return true;
    }

    uint32_t stored = rules->memos.entries[number].value;
    *value = stored - 1;
    return stored != 0;
}

uint32_t keep_memo(grammar *rules, memo_key key, uint32_t value) {
    uint32_t number = number_words(rules, &rules->memos, &key, WORDS_IN(key));
    if (!has_failed(rules))
        rules->memos.entries[number].value = value + 1;
    return value;
}
