/* Regular expressions. Tokenizers write theirs for Oniguruma, and PCRE2 runs them here, so whatever
 * the two read differently is translated or refused. */
#include <ctype.h>

#include "running.h"

#define BLANKS "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"
/* Outside a class, Oniguruma counts Latin-1's superscripts and fractions too. */
#define LONE_WORD WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe"
#define IN_WORD "[" LONE_WORD "]"
#define WORD_BOUNDARY "(?:(?<=" IN_WORD ")(?!" IN_WORD ")|(?<!" IN_WORD ")(?=" IN_WORD "))"
#define HEX_DIGITS "0-9a-fA-F"

/* Since 10.40, a script's name alone also takes in the punctuation that is used with it. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define SCRIPT_ONLY "sc:"
#else
#define SCRIPT_ONLY ""
#endif

/* A rule without a translation for a place refuses the pattern there. */
typedef struct {
    const char *source;
    const char *outside_class, *inside_class;
} translation;

static const translation translations[] = {
    /* Digits in threes from the right. Looking ahead once for each run keeps the time linear. */
    {"\\d{1,3}(?=(?:\\d{3})*\\b)",
     "(?:(?<=\\d)\\G\\d{3}|\\d{1,3}(?=(?:\\d{3})*+(?!" IN_WORD "))|\\d++(*SKIP)(*FAIL))", NULL},
    {"\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))",
     "(?:(?<=\\p{N})\\G\\p{N}{3}|\\p{N}{1,3}(?=(?:\\p{N}{3})*+(?!\\p{N})))", NULL},

    {"\\s", "[" BLANKS "]", BLANKS},
    {"\\S", "[^" BLANKS "]", "\\S"},
    {"\\b", WORD_BOUNDARY, "\\b"},
    {"\\w", IN_WORD, WORD},
    {"\\W", "[^" LONE_WORD "]", NULL},
    {"\\h", "[" HEX_DIGITS "]", HEX_DIGITS},
    {"\\H", "[^" HEX_DIGITS "]", NULL},
    {"\\v", "\\x0b", "\\x0b"},
    {"(?m", NULL, "(?m"},
    {"{,", NULL, "{,"},
    {"&&", "&&", NULL},

    /* Oniguruma repeats the interval, where PCRE2 would make it possessive. */
    {"{1,3}+", "+", "{1,3}+"},
};

/* No part of a pattern grows more than this in translation. */
#define MOST_GROWTH sizeof WORD_BOUNDARY

typedef struct {
    const char *at;
    char *out;
    int class_depth;
} translator;

static void put(translator *state, const char *text, size_t consumed) {
    state->out = stpcpy(state->out, text);
    state->at += consumed;
}

static void copy(translator *state, size_t count) {
    state->out = mempcpy(state->out, state->at, count);
    state->at += count;
}

static void translate_escape(translator *state) {
    const char *at = state->at;
    if (at[1] == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
        put(state, "\\x{", 2);
        copy(state, 4);
        put(state, "}", 0);
        return;
    }

    if (!at[1] || !strchr("pPx", at[1]) || at[2] != '{') {
        copy(state, strnlen(at, 2));
        return;
    }

    /* General categories have names of one or two letters, and scripts longer ones. */
    size_t name_length = strcspn(at + 3, "}");
    copy(state, 3);
    if (at[1] != 'x' && name_length > 2 && isalpha((unsigned char)at[3]))
        put(state, SCRIPT_ONLY, 0);
    copy(state, strnlen(state->at, name_length + 1));
}

/* A class within a class adds its members, so only its brackets have to go. */
static bool translate_bracket(translator *state) {
    if (*state->at == ']') {
        state->class_depth--;
        put(state, state->class_depth ? "" : "]", 1);
        return true;
    }

    if (state->class_depth && (state->at[1] == '^' || state->at[1] == ':'))
        return false;

    put(state, state->class_depth ? "" : "[", 1);
    state->class_depth++;
    return true;
}

static bool is_repeated_interval(const char *at) {
    return *at == '{' && starts_with(at + 1 + strspn(at + 1, "0123456789,"), "}+");
}

/* False if what is next has no translation. */
static bool translate_next(translator *state) {
    for (const translation *rule = translations; rule < translations + COUNT_OF(translations);
         rule++) {
        if (!starts_with(state->at, rule->source))
            continue;

        const char *result = state->class_depth ? rule->inside_class : rule->outside_class;
        if (result)
            put(state, result, strlen(rule->source));
        return result != NULL;
    }

    if (*state->at == '[' || (*state->at == ']' && state->class_depth))
        return translate_bracket(state);
    if (!state->class_depth && is_repeated_interval(state->at))
        return false;

    if (*state->at == '\\')
        translate_escape(state);
    else
        copy(state, 1);
    return true;
}

static bp_status compile(const char *translated, uint32_t options, const char *original,
                         pcre2_code **compiled, bp_error *error) {
    int problem;
    size_t position;
    *compiled = pcre2_compile((PCRE2_SPTR)translated, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options,
                              &problem, &position, NULL);
    if (!*compiled && problem == PCRE2_ERROR_HEAP_FAILED)
        return NO_MEMORY(error);
    if (!*compiled) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(problem, message, sizeof message);
        return FAIL(error, BP_UNSUPPORTED, "a pattern of its tokenizer isn't supported (%s): %s",
                    (const char *)message, original);
    }

    /* Where there is no JIT, matching is only slower. */
    pcre2_jit_compile(*compiled, PCRE2_JIT_COMPLETE);
    return BP_OK;
}

bp_status compile_pattern(const char *pattern, bool is_literal, pcre2_code **compiled,
                          bp_error *error) {
    if (is_literal)
        return compile(pattern, PCRE2_LITERAL, pattern, compiled, error);

    char *translated = NEW_ARRAY(char, strlen(pattern) * MOST_GROWTH + 1);
    if (!translated)
        return NO_MEMORY(error);

    translator state = {.at = pattern, .out = translated};
    bool is_supported = true;
    while (*state.at && is_supported)
        is_supported = translate_next(&state);

    bp_status status;
    if (is_supported)
        status = compile(translated, PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, pattern,
                         compiled, error);
    else
        status = FAIL(error, BP_UNSUPPORTED,
                      "a pattern of its tokenizer isn't supported (from '%.8s' on): %s", state.at,
                      pattern);

    free(translated);
    return status;
}

/* PCRE2 must only see valid UTF-8, so stray bytes end up in the gaps between matches. */
static void enter_valid_stretch(pattern_search *search, size_t start) {
    text_span rest = {search->text.bytes + start, search->text.length - start};
    if (search->matcher->expects_stray_bytes)
        rest.length = count_valid_bytes(rest);

    search->resume = search->valid_start = start;
    search->valid_end = start + rest.length;
}

static int match_in_stretch(const pattern_search *search, uint32_t options) {
    const pattern_matcher *with = search->matcher;
    return pcre2_match(search->pattern, (PCRE2_SPTR)search->text.bytes + search->valid_start,
                       search->valid_end - search->valid_start,
                       search->resume - search->valid_start, PCRE2_NO_UTF_CHECK | options,
                       with->match, with->limits);
}

static bp_status search_stretch(pattern_search *search, bool *is_found, bp_error *error) {
    int result = match_in_stretch(search, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = match_in_stretch(search, PCRE2_NO_JIT);

    *is_found = result >= 0;
    if (result == PCRE2_ERROR_NOMEMORY)
        return NO_MEMORY(error);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return FAIL(error, BP_FAILED,
                    "the tokenizer's pattern gave up on this text (PCRE2 error %d)", result);
    return BP_OK;
}

bp_status find_next_match(pattern_search *search, bp_error *error) {
    if (!search->has_match)
        enter_valid_stretch(search, 0);

    for (;;) {
        bool is_found;
        TRY(search_stretch(search, &is_found, error));

        /* As in Oniguruma's bindings, an empty match right after another match doesn't count. */
        const size_t *bounds = pcre2_get_ovector_pointer(search->matcher->match);
        size_t end = is_found ? search->valid_start + bounds[1] : 0;
        if (is_found && (!search->has_match || end > search->end)) {
            search->start = MIN(MAX(search->valid_start + bounds[0], search->resume), end);
            search->resume = search->end = end;
            search->has_match = true;
            return BP_OK;
        }

        if (is_found && search->resume < search->valid_end)
            search->resume += character_at(search->text, search->resume).size;
        else if (search->valid_end < search->text.length)
            enter_valid_stretch(search, search->valid_end + 1);
        else
            break;
    }

    search->start = search->end = search->text.length;
    search->has_match = false;
    return BP_OK;
}
