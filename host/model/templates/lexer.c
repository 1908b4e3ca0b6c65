/* Cuts a template into text and the lexemes of its tags, with trim_blocks and lstrip_blocks on. */
#include <ctype.h>
#include <errno.h>

#include "syntax.h"

typedef struct {
    engine *e;
    string source;
    size_t at;
    lexeme **tail;
} lexer;

static character peek(const lexer *in, size_t ahead) {
    return in->at + ahead < in->source.length ? in->source.chars[in->at + ahead] : 0;
}

static bool is_ascii(character c, int (*kind)(int)) {
    return c < 128 && kind((int)c);
}

static void advance(lexer *in, size_t count) {
    for (; count && in->at < in->source.length; count--)
        in->e->line += in->source.chars[in->at++] == '\n';
}

static bool skip(lexer *in, const char *ascii) {
    size_t length = 0;
    while (ascii[length] && peek(in, length) == (character)ascii[length])
        length++;
    if (!ascii[length])
        advance(in, length);
    return !ascii[length];
}

static void skip_blanks(lexer *in) {
    while (is_space(peek(in, 0)))
        advance(in, 1);
}

static void emit(lexer *in, lexeme_kind kind, const char *spelling, value constant) {
    *in->tail = NEW(in->e, lexeme);
    **in->tail = (lexeme){kind, in->e->line, spelling, constant, NULL};
    in->tail = &(*in->tail)->next;
}

/* The text from `start` up to the tag that opens at `tag`. */
static void emit_text(lexer *in, size_t start, size_t tag) {
    const character *chars = in->source.chars;
    character kind = tag + 1 < in->source.length ? chars[tag + 1] : 0,
              sign = tag + 2 < in->source.length ? chars[tag + 2] : 0;
    size_t end = tag;
    if (sign == '-' || (sign != '+' && (kind == '%' || kind == '#')))
        while (end > start && is_space(chars[end - 1]) && (sign == '-' || chars[end - 1] != '\n'))
            end--;
    if (sign != '-' && end && chars[end - 1] != '\n')
        end = tag;
    if (end > start)
        emit(in, LEXEME_TEXT, "text", STRING(substring(in->source, start, end)));
}

/* Passes the end of a tag, if it is next, and the blanks that go with it. */
static bool skip_closing(lexer *in, const char *mark) {
    size_t sign = peek(in, 0) == '-' || (peek(in, 0) == '+' && *mark != '}');
    if (peek(in, sign) != (character)mark[0] || peek(in, sign + 1) != '}')
        return false;
    bool strips = peek(in, 0) == '-';
    advance(in, sign + 2);
    if (strips)
        skip_blanks(in);
    else if (!sign && *mark != '}')
        skip(in, "\n");
    return true;
}

static character read_code(lexer *in, int base, size_t least, size_t most) {
    char digits[9] = "";
    size_t count = 0;
    for (; count < most && is_ascii(peek(in, 0), isxdigit) && (base == 16 || peek(in, 0) < '8');
         advance(in, 1))
        digits[count++] = (char)peek(in, 0);
    unsigned long code = strtoul(digits, NULL, base);
    if (count < least || code > 0x10ffff)
        fail(in->e, "a string has a broken escape");
    return (character)code;
}

static void read_escape(lexer *in, text_buffer *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    character c = peek(in, 0);
    const char *found = c && c < 128 ? strchr(letters, (int)c) : NULL;
    size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    advance(in, found || digits || c == '\n');
    if (digits)
        put_char(in->e, out, read_code(in, 16, digits, digits));
    else if (c >= '0' && c <= '7')
        put_char(in->e, out, read_code(in, 8, 1, 3));
    else if (c != '\n')
        put_char(in->e, out, found ? (character)meanings[found - letters] : '\\');
}

static void read_string(lexer *in) {
    character quote = peek(in, 0);
    uint32_t line = in->e->line;
    text_buffer out = {0};
    for (advance(in, 1); peek(in, 0) != quote;) {
        character c = peek(in, 0);
        if (in->at == in->source.length) {
            in->e->line = line;
            fail(in->e, "a string is never closed");
        }
        advance(in, 1);
        if (c == '\\')
            read_escape(in, &out);
        else
            put_char(in->e, &out, c);
    }
    advance(in, 1);
    emit(in, LEXEME_CONSTANT, "a string", STRING(string_in(&out)));
}

static void copy_digits(lexer *in, text_buffer *out, int (*kind)(int)) {
    for (; is_ascii(peek(in, peek(in, 0) == '_'), kind); advance(in, 1))
        if (peek(in, 0) != '_')
            put_char(in->e, out, peek(in, 0));
}

static void read_number(lexer *in) {
    /* In x.0.1, both numbers are indices. */
    bool may_be_real = in->source.chars[in->at - 1] != '.', is_real = false;
    int base = skip(in, "0x") ? 16 : skip(in, "0o") ? 8 : skip(in, "0b") ? 2 : 10;
    text_buffer out = {0};
    copy_digits(in, &out, base == 16 ? isxdigit : isdigit);
    for (int exponent = 0; exponent < 2 && may_be_real && base == 10; exponent++) {
        size_t lead = 1 + (exponent && (peek(in, 1) == '-' || peek(in, 1) == '+'));
        if ((exponent ? (peek(in, 0) | 32) != 'e' : peek(in, 0) != '.') ||
            !is_ascii(peek(in, lead), isdigit))
            continue;
        put_string(in->e, &out, substring(in->source, in->at, in->at + lead));
        advance(in, lead);
        copy_digits(in, &out, isdigit);
        is_real = true;
    }
    const char *digits = to_utf8(in->e, string_in(&out));
    char *end;
    errno = 0;
    value number = is_real ? FLOAT(strtod(digits, &end)) : INT(strtoll(digits, &end, base));
    if (!*digits || *end || (errno && !is_real))
        fail(in->e, "the number %s is broken, or passes 64 bits", digits);
    emit(in, LEXEME_CONSTANT, "a number", number);
}

static bool is_in_name(character c) {
    return c == '_' || is_ascii(c, isalnum) || (c >= 0xc0 && !is_space(c));
}

/* Returns how it changes the number of open brackets. */
static int read_lexeme(lexer *in) {
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "/",
                                          "*",  "%",  "~",  "[",  "]",  "(",  ")", "{", "}",
                                          "<",  ">",  "=",  ".",  ":",  "|",  ","};
    character c = peek(in, 0);
    size_t start = in->at;
    if (c == '"' || c == '\'') {
        read_string(in);
    } else if (is_ascii(c, isdigit)) {
        read_number(in);
    } else if (is_in_name(c)) {
        while (is_in_name(peek(in, 0)))
            advance(in, 1);
        emit(in, LEXEME_NAME, to_utf8(in->e, substring(in->source, start, in->at)), NONE);
    }
    for (size_t i = 0; in->at == start && i < COUNT_OF(symbols); i++)
        if (skip(in, symbols[i]))
            emit(in, LEXEME_SYMBOL, symbols[i], NONE);
    if (in->at == start)
        fail(in->e, "unexpected '%s'", to_utf8(in->e, substring(in->source, start, start + 1)));
    return (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
}

/* Passes a whole tag that holds only `word`, or else stays where it is. */
static bool skip_bare_tag(lexer *in, const char *word) {
    size_t start = in->at;
    uint32_t line = in->e->line;
    if (skip(in, "{%")) {
        advance(in, peek(in, 0) == '-' || peek(in, 0) == '+');
        skip_blanks(in);
        /* Jinja trims nothing after the tag that opens raw text. */
        if (skip(in, word) && (skip_blanks(in), (strcmp(word, "raw") == 0 && skip(in, "%}")) ||
                                                    skip_closing(in, "%}")))
            return true;
    }
    in->at = start;
    in->e->line = line;
    return false;
}

static void read_tag(lexer *in) {
    uint32_t line = in->e->line;
    bool is_raw = skip_bare_tag(in, "raw");
    size_t start = in->at;
    character kind = is_raw ? 0 : peek(in, 1);
    const char *closing = kind == '{' ? "}}" : kind == '#' ? "#}" : "%}";
    if (!is_raw)
        advance(in, 2 + (peek(in, 2) == '-' || peek(in, 2) == '+'));
    bool has_code = !is_raw && kind != '#';
    if (has_code)
        emit(in, LEXEME_SYMBOL, kind == '{' ? "{{" : "{%", NONE);
    for (int brackets = 0; in->at < in->source.length;) {
        size_t here = in->at;
        if (is_raw ? skip_bare_tag(in, "endraw") : brackets <= 0 && skip_closing(in, closing)) {
            if (is_raw)
                emit_text(in, start, here);
            if (has_code)
                emit(in, LEXEME_SYMBOL, closing, NONE);
            return;
        }
        if (has_code && !is_space(peek(in, 0)))
            brackets += read_lexeme(in);
        else
            advance(in, 1);
    }
    in->e->line = line;
    fail(in->e, "a tag is never closed with '%s'", is_raw ? "{% endraw %}" : closing);
}

/* Every kind of line end becomes \n, and one at the very end is dropped. */
static string decode_source(engine *e, const char *bytes, size_t length) {
    text_buffer all = {0};
    put_utf8(e, &all, bytes, length, 0);
    size_t kept = 0;
    for (size_t i = 0; i < all.length; i++) {
        character c = all.chars[i];
        i += c == '\r' && i + 1 < all.length && all.chars[i + 1] == '\n';
        all.chars[kept++] = c == '\r' ? '\n' : c;
    }
    all.length = kept - (kept && all.chars[kept - 1] == '\n');
    return string_in(&all);
}

const lexeme *split_template(engine *e, const char *source, size_t length) {
    lexeme *first = NULL;
    if (length > LONGEST_TEMPLATE)
        fail(e, "the template has %zu bytes, past the limit of %s", length,
             format_size(LONGEST_TEMPLATE).text);
    lexer in = {e, decode_source(e, source, length), 0, &first};
    e->line = 1;
    while (in.at < in.source.length) {
        size_t start = in.at;
        while (in.at < in.source.length &&
               !(peek(&in, 0) == '{' &&
                 (peek(&in, 1) == '{' || peek(&in, 1) == '%' || peek(&in, 1) == '#')))
            advance(&in, 1);
        emit_text(&in, start, in.at);
        if (in.at < in.source.length)
            read_tag(&in);
    }
    emit(&in, LEXEME_END, "the end of the template", NONE);
    return first;
}
