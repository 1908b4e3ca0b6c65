/* The parts of a regular expression that stand for one character. */
#include <ctype.h>
#include <utf8proc.h>

#include "regex.h"

/* What a class holds for an engine that knows only ASCII's letters, digits and blanks, and for one
 * that knows Unicode's. They are kept apart to the end, so that [\w\W] holds everything. */
typedef struct {
    character_set ascii, unicode;
} two_readings;

#define NOT_ONE_CHARACTER UINT32_MAX

static size_t column_of(const regex_reader *reader) {
    size_t column = 1;
    for (const char *at = reader->source; at < reader->at; column++)
        take_character(&at);
    return column;
}

uint32_t reject_regex(regex_reader *reader, const char *problem) {
    if (has_failed(reader->rules))
        return 0;
    return fail_grammar(reader->rules, BP_INVALID, "at character %zu of the regular expression: %s",
                        column_of(reader), problem);
}

uint32_t refuse_in_regex(regex_reader *reader, const char *feature) {
    if (has_failed(reader->rules))
        return 0;
    return fail_grammar(reader->rules, BP_UNSUPPORTED,
                        "at character %zu of the regular expression: %s can't be enforced",
                        column_of(reader), feature);
}

/* `ranges` holds the first and the last character of each. */
static character_set set_of(grammar *rules, const char *ranges) {
    word_list list = {0};
    while (*ranges)
        push_word(rules, &list, take_character(&ranges));
    return finish_characters(rules, &list);
}

static two_readings negated(grammar *rules, two_readings set) {
    return (two_readings){other_characters(rules, set.ascii), other_characters(rules, set.unicode)};
}

/* Named classes ------------------------------------------------------------------------------ */

/* A bit for each general category whose name, such as "Lu", starts so. */
static uint32_t categories_named(const char *name, size_t length) {
    /* In the order of utf8proc_category_t. */
    static const char names[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";

    uint32_t bits = 0;
    for (size_t i = 0; names[2 * i] && (length == 1 || length == 2); i++)
        if (strncmp(names + 2 * i, name, length) == 0)
            set_bit(&bits, i);
    return bits;
}

static two_readings read_property(regex_reader *reader) {
    const char *name = reader->at;
    size_t length = *name != 0, skipped = length;
    if (*name == '{') {
        length = strcspn(++name, "}");
        skipped = length + 2;
    }

    uint32_t categories = categories_named(name, length);
    if (!categories || (skipped > 1 && !name[length])) {
        refuse_in_regex(reader, "a \\p that names no general category, such as \\p{L} or \\p{Nd},");
        return (two_readings){0};
    }

    reader->at += skipped;
    character_set set = characters_in_categories(reader->rules, categories);
    return (two_readings){set, set};
}

static two_readings read_named_class(regex_reader *reader, char letter) {
    grammar *rules = reader->rules;
    if (letter == 'p')
        return read_property(reader);
    if (letter == 's')
        return (two_readings){set_of(rules, "\t\r  "),
                              set_of(rules, "\t\r\x1c \xc2\x85\xc2\x85\u00a0\u00a0\u1680\u1680"
                                            "\u180e\u180e\u2000\u200a\u2028\u2029\u202f\u202f"
                                            "\u205f\u205f\u3000\u3000\ufeff\ufeff")};

    /* A later Unicode may put letters and digits where there are now gaps. */
    uint32_t gaps = categories_named("Cn", 2);
    if (letter == 'd')
        return (two_readings){set_of(rules, "09"),
                              characters_in_categories(rules, gaps | categories_named("Nd", 2))};

    uint32_t words = gaps | categories_named("L", 1) | categories_named("N", 1);
    return (two_readings){
        set_of(rules, "09AZ__az"),
        either_characters(rules, characters_in_categories(rules, words), set_of(rules, "__"))};
}

/* Single characters -------------------------------------------------------------------------- */

/* After \x or \u. */
static uint32_t read_code(regex_reader *reader, size_t digits) {
    bool has_braces = *reader->at == '{';
    if (has_braces)
        digits = strcspn(++reader->at, "}");

    uint32_t code;
    if (!take_hexadecimal(&reader->at, digits, &code) || code > LAST_CHARACTER ||
        (has_braces && *reader->at != '}'))
        return reject_regex(reader, "this isn't the hexadecimal code of a character");
    reader->at += has_braces;

    /* JavaScript spells a character past U+FFFF as two surrogates. */
    if (code >> 10 == 0xd800 >> 10 && starts_with(reader->at, "\\u")) {
        const char *after = reader->at + 2;
        uint32_t low;
        if (take_hexadecimal(&after, 4, &low) && low >> 10 == 0xdc00 >> 10) {
            reader->at = after;
            return 0x10000 + (code % 1024 << 10) + low % 1024;
        }
    }
    return code;
}

static uint32_t read_escaped_character(regex_reader *reader) {
    static const char letters[] = "abefnrtv", meanings[] = "\a\b\x1b\f\n\r\t\v";
    if (!*reader->at)
        return reject_regex(reader, "nothing follows the backslash");

    const char *start = reader->at;
    uint32_t code = take_character(&reader->at);
    if (code >= 0x80 || !isalnum((int)code))
        return code;
    if (strchr(letters, *start))
        return (uint8_t)meanings[strchr(letters, *start) - letters];
    if (code == 'x' || code == 'u' || code == 'U')
        return read_code(reader, code == 'x' ? 2 : 4 + 4 * (code == 'U'));

    if (code == '0') {
        code = 0;
        while (reader->at < start + 3 && *reader->at >= '0' && *reader->at <= '7')
            code = code * 8 + (uint32_t)(*reader->at++ - '0');
        return code;
    }

    reader->at = start - 1;
    if (isdigit((int)code) || code == 'k')
        return refuse_in_regex(reader, "a backreference");
    return refuse_in_regex(reader, (char[]){'\\', *start, 0});
}

/* Gives a character, or NOT_ONE_CHARACTER and a class such as \d. */
static uint32_t read_member(regex_reader *reader, two_readings *named) {
    if (*reader->at != '\\')
        return take_character(&reader->at);

    char letter = *++reader->at;
    if (!letter || !strchr("dDwWsSpP", letter))
        return read_escaped_character(reader);

    reader->at++;
    *named = read_named_class(reader, (char)(letter | 0x20));
    if (letter < 'a')
        *named = negated(reader->rules, *named);
    return NOT_ONE_CHARACTER;
}

/* Classes ------------------------------------------------------------------------------------ */

static two_readings with_other_cases(grammar *rules, character_set set) {
    /* No later character has a case. */
    const uint32_t last_cased = 0x1e943;
    word_list ranges = {0}, ascii = {0}, unicode = {0};
    push_characters(rules, &ranges, set);
    push_characters(rules, &ascii, set);
    push_characters(rules, &unicode, set);

    for (size_t i = 0; i < ranges.count; i += 2) {
        uint32_t last = MIN(ranges.words[i + 1], last_cased);
        for (uint32_t code = ranges.words[i]; code <= last && spend_work(rules, 2); code++) {
            uint32_t upper = (uint32_t)utf8proc_toupper((int32_t)code);
            uint32_t other = upper != code ? upper : (uint32_t)utf8proc_tolower((int32_t)code);

            /* Only where the two map to each other do all engines agree. */
            uint32_t back = (uint32_t)(upper != code ? utf8proc_tolower((int32_t)other)
                                                     : utf8proc_toupper((int32_t)other));
            if (other != code && back == code && code != 0xdf && other != 0xdf)
                push_words(rules, &ascii, (uint32_t[]){other, other}, 2);
            if (other != code)
                push_words(rules, &unicode, (uint32_t[]){other, other, back, back}, 4);
        }
    }

    /* Some engines take these for letters of ASCII. */
    static const uint32_t lookalikes[][2] = {
        {'i', 0x130}, {'i', 0x131}, {'s', 0x17f}, {'k', 0x212a}};
    two_readings cases = {finish_characters(rules, &ascii), NO_CHARACTERS};
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (has_character(rules, cases.ascii, lookalikes[i][0]))
            push_words(rules, &unicode, (uint32_t[]){lookalikes[i][1], lookalikes[i][1]}, 2);

    cases.unicode = finish_characters(rules, &unicode);
    free(ranges.words);
    return cases;
}

/* The characters that are written out, and the classes that are named. */
static two_readings join_members(regex_reader *reader, character_set written, two_readings named) {
    grammar *rules = reader->rules;
    two_readings cases = {written, written};
    if (reader->ignores_case)
        cases = with_other_cases(rules, written);

    return (two_readings){either_characters(rules, cases.ascii, named.ascii),
                          either_characters(rules, cases.unicode, named.unicode)};
}

static void read_class_member(regex_reader *reader, word_list *ranges, two_readings *named) {
    grammar *rules = reader->rules;
    size_t name =
        starts_with(reader->at, "[:") ? strspn(reader->at + 2, "abcdefghilmnoprstuwx") : 0;
    if (name && starts_with(reader->at + 2 + name, ":]"))
        refuse_in_regex(reader, "a POSIX class, such as [:alpha:],");

    two_readings found = {0};
    uint32_t first = read_member(reader, &found), last = first;
    if (first == NOT_ONE_CHARACTER) {
        named->ascii = either_characters(rules, named->ascii, found.ascii);
        named->unicode = either_characters(rules, named->unicode, found.unicode);
        return;
    }

    if (reader->at[0] == '-' && reader->at[1] && reader->at[1] != ']') {
        const char *dash = reader->at++;
        last = read_member(reader, &found);

        /* As in [+-\d], where the dash is only a dash. */
        if (last == NOT_ONE_CHARACTER) {
            reader->at = dash;
            last = first;
        }
    }

    if (last < first)
        reject_regex(reader, "the range before this runs backward");
    push_words(rules, ranges, (uint32_t[]){first, last}, 2);
}

static two_readings read_bracketed_class(regex_reader *reader) {
    const char *opening = reader->at++;
    bool is_negated = *reader->at == '^';
    reader->at += is_negated;

    /* A bracket that comes first is a member, unless no other closes the class: then it is
     * JavaScript's [^], which holds everything. */
    const char *first = reader->at;
    bool is_empty = *first == ']' && !strchr(first + 1, ']');

    word_list ranges = {0};
    two_readings named = {0};
    while (!is_empty && *reader->at && (*reader->at != ']' || reader->at == first) &&
           spend_work(reader->rules, 1))
        read_class_member(reader, &ranges, &named);

    if (*reader->at == ']') {
        reader->at++;
    } else {
        reader->at = opening;
        reject_regex(reader, "this [ is never closed");
    }

    two_readings set = join_members(reader, finish_characters(reader->rules, &ranges), named);
    return is_negated ? negated(reader->rules, set) : set;
}

static two_readings read_either_way(regex_reader *reader) {
    grammar *rules = reader->rules;
    if (*reader->at == '[')
        return read_bracketed_class(reader);

    if (*reader->at == '.') {
        reader->at++;
        two_readings line_ends = {0};
        if (!reader->dot_matches_all)
            line_ends =
                (two_readings){set_of(rules, "\n\n"), set_of(rules, "\n\n\r\r\u2028\u2029")};
        return negated(rules, line_ends);
    }

    two_readings named = {0};
    uint32_t code = read_member(reader, &named);
    if (code == NOT_ONE_CHARACTER)
        return named;
    return join_members(reader, one_character(rules, code), named);
}

character_set read_regex_character(regex_reader *reader) {
    two_readings set = read_either_way(reader);
    if (reader->is_generous)
        return either_characters(reader->rules, set.ascii, set.unicode);
    return common_characters(reader->rules, set.ascii, set.unicode);
}
