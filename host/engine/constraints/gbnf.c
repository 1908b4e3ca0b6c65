/* Reads GBNF, the notation for grammars that llama.cpp defines. */
#include "phrases/characters.h"
#include "store.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define LONGEST_NAME 256

typedef struct {
    phrase declared;
    const char *first_use;
    bool is_defined;
} named_rule;

typedef struct {
    grammar *rules;
    const char *source, *at;
    uint32_t depth;

    interner names;
    named_rule *named; /* by the number of its name */
    size_t named_capacity;
} gbnf_reader;

static phrase reject(gbnf_reader *reader, const char *at, const char *problem) {
    if (has_failed(reader->rules))
        return NO_PHRASE;

    size_t line = 1, column = 1;
    for (const char *before = reader->source; before < at; column++) {
        if (take_character(&before) == '\n') {
            line++;
            column = 0;
        }
    }
    return fail_grammar(reader->rules, BP_INVALID, "line %zu, column %zu of the grammar: %s", line,
                        column, problem);
}

static phrase reject_rule(gbnf_reader *reader, const char *name, const char *problem) {
    char message[LONGEST_NAME + 64];
    format_into(message, sizeof message, "the rule '%.*s' %s", (int)strspn(name, NAME_CHARACTERS),
                name, problem);
    return reject(reader, name, message);
}

static void skip_blanks(gbnf_reader *reader, bool over_lines) {
    for (;;) {
        reader->at += strspn(reader->at, over_lines ? " \t\r\n" : " \t");
        if (*reader->at != '#')
            return;
        reader->at += strcspn(reader->at, "\r\n");
    }
}

static bool take_sign(gbnf_reader *reader, char sign) {
    if (*reader->at != sign)
        return false;

    reader->at++;
    return true;
}

/* Null after a failure. It lasts until the next call. */
static named_rule *find_rule(gbnf_reader *reader, const char *name, size_t length) {
    grammar *rules = reader->rules;
    if (length > LONGEST_NAME) {
        reject(reader, name, "this name is longer than the limit of 256 characters");
        return NULL;
    }

    uint32_t words[LONGEST_NAME / sizeof(uint32_t)] = {0};
    memcpy(words, name, length);
    uint32_t number = number_words(rules, &reader->names, words, CEIL_DIV(length, sizeof *words));
    if (!RESERVE(reader->named, reader->named_capacity, number + 1))
        fail_for_memory(rules);
    if (has_failed(rules))
        return NULL;

    named_rule *rule = &reader->named[number];
    if (!rule->first_use)
        *rule = (named_rule){.declared = declare_phrase(rules), .first_use = name};
    return rule;
}

static named_rule *read_name(gbnf_reader *reader) {
    size_t length = strspn(reader->at, NAME_CHARACTERS);
    reader->at += length;
    return find_rule(reader, reader->at - length, length);
}

/* Terminals ---------------------------------------------------------------------------------- */

static uint32_t read_character(gbnf_reader *reader) {
    static const char letters[] = "tnr\\\"[]-^/'", meanings[] = "\t\n\r\\\"[]-^/'";
    const char *start = reader->at;
    if (!take_sign(reader, '\\'))
        return take_character(&reader->at);

    const char *letter = *reader->at ? strchr(letters, *reader->at) : NULL;
    if (letter) {
        reader->at++;
        return (uint8_t)meanings[letter - letters];
    }

    size_t digits = 0;
    if (take_sign(reader, 'x'))
        digits = 2;
    else if (take_sign(reader, 'u'))
        digits = 4;
    else if (take_sign(reader, 'U'))
        digits = 8;

    uint32_t code;
    if (!take_hexadecimal(&reader->at, digits, &code) || code > LAST_CHARACTER)
        return reject(reader, start, "this isn't an escape that GBNF has");
    return code;
}

static phrase read_literal(gbnf_reader *reader) {
    grammar *rules = reader->rules;
    const char *opening = reader->at++;
    word_list parts = {0};
    while (*reader->at && *reader->at != '"' && !has_failed(rules))
        push_word(rules, &parts,
                  character_phrase(rules, one_character(rules, read_character(reader)), 0));

    if (!take_sign(reader, '"'))
        reject(reader, opening, "this quote is never closed");
    return finish_sequence(rules, &parts);
}

static phrase read_class(gbnf_reader *reader) {
    grammar *rules = reader->rules;
    const char *opening = reader->at++;
    bool is_negated = take_sign(reader, '^');

    word_list ranges = {0};
    while (*reader->at && *reader->at != ']' && !has_failed(rules)) {
        const char *start = reader->at;
        uint32_t first = read_character(reader), last = first;
        if (reader->at[0] == '-' && reader->at[1] && reader->at[1] != ']') {
            reader->at++;
            last = read_character(reader);
        }

        if (last < first)
            reject(reader, start, "this range runs backward");
        push_words(rules, &ranges, (uint32_t[]){first, last}, 2);
    }
    if (!take_sign(reader, ']'))
        reject(reader, opening, "this [ is never closed");

    character_set set = finish_characters(rules, &ranges);
    return character_phrase(rules, is_negated ? other_characters(rules, set) : set, 0);
}

/* As in <[5,10-20]>. */
static void read_token_ids(gbnf_reader *reader, word_list *ranges) {
    reader->at += strlen("<[");
    bool is_valid;
    do {
        uint32_t first = 0;
        skip_blanks(reader, false);
        is_valid = take_decimal(&reader->at, &first);

        uint32_t last = first;
        if (take_sign(reader, '-'))
            is_valid &= take_decimal(&reader->at, &last) && first <= last;
        push_words(reader->rules, ranges, (uint32_t[]){first, last}, 2);
    } while (is_valid && take_sign(reader, ','));

    if (!is_valid || !take_sign(reader, ']') || !take_sign(reader, '>'))
        reject(reader, reader->at, "tokens are listed as in <[5,10-20]>");
}

/* As in <think>. */
static void read_token_spelling(gbnf_reader *reader, word_list *ranges) {
    grammar *rules = reader->rules;
    const char *start = reader->at;
    reader->at += strcspn(start, ">\r\n");
    if (*start != '<' || !take_sign(reader, '>')) {
        reject(reader, start, "a token is written as in <think> or <[5]>");
        return;
    }

    size_t length = (size_t)(reader->at - start);
    int32_t id = find_spelled_token(rules->tokenizer, start, length);
    if (id < 0) {
        char message[160];
        format_into(message, sizeof message, "the model has no token %.*s", (int)MIN(length, 100),
                    start);
        reject(reader, start, message);
    }
    push_words(rules, ranges, (uint32_t[]){(uint32_t)id, (uint32_t)id}, 2);
}

static phrase read_tokens(gbnf_reader *reader) {
    grammar *rules = reader->rules;
    const char *start = reader->at;
    bool is_negated = take_sign(reader, '!');

    word_list ranges = {0};
    if (starts_with(reader->at, "<["))
        read_token_ids(reader, &ranges);
    else
        read_token_spelling(reader, &ranges);

    if (!is_negated && ranges.count == 2 && ranges.words[0] == ranges.words[1] &&
        bp_token_is_end(rules->tokenizer, (int32_t)ranges.words[0]))
        reject(reader, start,
               "this token ends a reply, and is allowed wherever the grammar is complete; leave it "
               "out");

    phrase tokens = token_set_phrase(rules, is_negated, &ranges);
    free(ranges.words);
    return tokens;
}

/* Structure ---------------------------------------------------------------------------------- */

/* After the opening brace. */
static phrase read_counts(gbnf_reader *reader, phrase part) {
    const char *opening = reader->at - 1;
    uint32_t least = 0;
    skip_blanks(reader, reader->depth > 0);
    bool has_count = take_decimal(&reader->at, &least);

    uint32_t most = least;
    skip_blanks(reader, reader->depth > 0);
    if (take_sign(reader, ',')) {
        most = UNBOUNDED;
        skip_blanks(reader, reader->depth > 0);
        has_count |= take_decimal(&reader->at, &most);
        skip_blanks(reader, reader->depth > 0);
    }

    if (!has_count || !take_sign(reader, '}'))
        return reject(reader, opening, "counts are written as in {2}, {2,} or {2,5}");
    if (least > most)
        return reject(reader, opening, "the least count is more than the most");
    return repeat_phrase(reader->rules, part, least, most);
}

static phrase read_repeats(gbnf_reader *reader, phrase part) {
    grammar *rules = reader->rules;
    for (;;) {
        skip_blanks(reader, reader->depth > 0);
        if (take_sign(reader, '*'))
            part = repeat_phrase(rules, part, 0, UNBOUNDED);
        else if (take_sign(reader, '+'))
            part = repeat_phrase(rules, part, 1, UNBOUNDED);
        else if (take_sign(reader, '?'))
            part = optional_phrase(rules, part);
        else if (take_sign(reader, '{'))
            part = read_counts(reader, part);
        else
            return part;
    }
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_NESTING

static phrase read_alternatives(gbnf_reader *reader);

static phrase read_group(gbnf_reader *reader) {
    const char *opening = reader->at++;
    if (reader->depth == DEEPEST_NESTING)
        return reject(reader, opening, "groups nest deeper than the limit of 128");

    reader->depth++;
    phrase body = read_alternatives(reader);
    reader->depth--;
    if (!take_sign(reader, ')'))
        return reject(reader, opening, "this ( is never closed");
    return body;
}

static phrase read_symbol(gbnf_reader *reader) {
    switch (*reader->at) {
    case '"': return read_literal(reader);
    case '[': return read_class(reader);
    case '(': return read_group(reader);
    case '<':
    case '!': return read_tokens(reader);
    case '.':
        reader->at++;
        return character_phrase(reader->rules, all_characters(reader->rules), 0);
    default: break;
    }

    if (!strchr(NAME_CHARACTERS, *reader->at))
        return reject(reader, reader->at, "expected a text, a class, a token, a rule's name or (");
    named_rule *rule = read_name(reader);
    return rule ? rule->declared : NO_PHRASE;
}

/* People also start a line with the bar, which can mean nothing else. */
static bool take_bar(gbnf_reader *reader) {
    skip_blanks(reader, true);
    return take_sign(reader, '|');
}

static bool is_at_definition(const gbnf_reader *reader) {
    const char *after_name = reader->at + strspn(reader->at, NAME_CHARACTERS);
    return after_name > reader->at && starts_with(after_name + strspn(after_name, " \t"), "::=");
}

static phrase read_alternatives(gbnf_reader *reader) {
    grammar *rules = reader->rules;
    word_list choices = {0};
    do {
        word_list parts = {0};
        skip_blanks(reader, true);
        while (!strchr("|)\r\n", *reader->at) && !is_at_definition(reader) && spend_work(rules, 1))
            push_word(rules, &parts, read_repeats(reader, read_symbol(reader)));
        push_word(rules, &choices, finish_sequence(rules, &parts));
    } while (take_bar(reader) && !has_failed(rules));

    return finish_choice(rules, &choices);
}

// NOLINTEND(misc-no-recursion)

static void read_rule(gbnf_reader *reader) {
    const char *name = reader->at;
    if (!is_at_definition(reader)) {
        reject(reader, name, "expected a rule, as in: name ::= \"text\"");
        return;
    }

    named_rule *rule = read_name(reader);
    if (!rule)
        return;
    if (rule->is_defined)
        reject_rule(reader, name, "is defined twice");
    rule->is_defined = true;

    phrase declared = rule->declared;
    reader->at = strstr(reader->at, "::=") + strlen("::=");
    define_phrase(reader->rules, declared, read_alternatives(reader));
}

phrase gbnf_phrase(grammar *rules, const char *source) {
    if (!check_source(rules, source, "grammar"))
        return NO_PHRASE;

    gbnf_reader reader = {.rules = rules, .source = source, .at = source};
    for (skip_blanks(&reader, true); *reader.at && !has_failed(rules);)
        read_rule(&reader);

    for (size_t i = 0; i < reader.names.count && !has_failed(rules); i++)
        if (!reader.named[i].is_defined)
            reject_rule(&reader, reader.named[i].first_use, "is never defined");

    named_rule *root = find_rule(&reader, "root", strlen("root"));
    phrase whole = root ? root->declared : NO_PHRASE;
    if (root && !root->is_defined)
        whole = fail_grammar(rules, BP_INVALID, "the grammar has no rule named 'root'");

    free_interner(&reader.names);
    free(reader.named);
    return whole;
}
