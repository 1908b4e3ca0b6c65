/* Cuts a template into text and the lexemes of its tags, with Jinja's trim_blocks and lstrip_blocks
 * on: a block tag or comment takes its indentation and the line end after it away with it. */
#include <ctype.h>
#include <errno.h>

#include "parser.h"

typedef struct {
    template_engine *engine;
    string source;
    size_t at;
    lexeme **tail;
} lexer;

static character peek(const lexer *in, size_t ahead) {
    return code_at(in->source, in->at + ahead);
}

static bool is_at_end(const lexer *in) {
    return in->at >= in->source.length;
}

static bool is_ascii(character c, int (*is_of_class)(int)) {
    return c < 128 && is_of_class((int)c);
}

static bool is_sign(character c) {
    return c == '-' || c == '+';
}

static void advance(lexer *in, size_t count) {
    for (size_t i = 0; i < count && !is_at_end(in); i++) {
        if (peek(in, 0) == '\n')
            in->engine->line++;
        in->at++;
    }
}

static bool skip(lexer *in, const char *ascii) {
    size_t length = strlen(ascii);
    for (size_t i = 0; i < length; i++)
        if (peek(in, i) != (character)ascii[i])
            return false;

    advance(in, length);
    return true;
}

static void skip_blanks(lexer *in) {
    while (is_space(peek(in, 0)))
        advance(in, 1);
}

static void skip_sign(lexer *in) {
    if (is_sign(peek(in, 0)))
        advance(in, 1);
}

static void emit(lexer *in, lexeme_kind kind, const char *spelling, value constant) {
    lexeme *made = NEW(in->engine, lexeme);
    *made = (lexeme){kind, in->engine->line, spelling, constant, NULL};
    *in->tail = made;
    in->tail = &made->next;
}

/* Where the text from `start` ends, without the blanks that the tag at `tag` takes. */
static size_t find_text_end(string source, size_t start, size_t tag) {
    character kind = code_at(source, tag + 1);
    character sign = code_at(source, tag + 2);
    size_t end = tag;
    if (sign == '-') {
        while (end > start && is_space(source.chars[end - 1]))
            end--;
        return end;
    }
    if (sign == '+' || (kind != '%' && kind != '#'))
        return tag;

    while (end > start && is_space(source.chars[end - 1]) && source.chars[end - 1] != '\n')
        end--;
    bool starts_line = end == 0 || source.chars[end - 1] == '\n';
    return starts_line ? end : tag;
}

static void emit_text(lexer *in, size_t start, size_t tag) {
    size_t end = find_text_end(in->source, start, tag);
    if (end > start)
        emit(in, LEXEME_TEXT, "text", STRING(substring(in->source, start, end)));
}

/* Passes the end of a tag, if it is next, and the blanks that go with it. */
static bool skip_closing(lexer *in, const char *mark) {
    bool is_block = *mark != '}';
    bool strips = peek(in, 0) == '-';
    size_t sign_length = strips || (is_block && peek(in, 0) == '+');
    if (peek(in, sign_length) != (character)mark[0] || peek(in, sign_length + 1) != '}')
        return false;

    advance(in, sign_length + 2);
    if (strips)
        skip_blanks(in);
    else if (is_block && !sign_length)
        skip(in, "\n");
    return true;
}

static int is_octal_digit(int c) {
    return c >= '0' && c <= '7';
}

static character read_code(lexer *in, int base, size_t fewest, size_t most) {
    char digits[9] = "";
    size_t count = 0;
    while (count < most && is_ascii(peek(in, 0), base == 16 ? isxdigit : is_octal_digit)) {
        digits[count++] = (char)peek(in, 0);
        advance(in, 1);
    }

    unsigned long code = strtoul(digits, NULL, base);
    if (count < fewest || code > 0x10ffff)
        fail(in->engine, "a string has a broken escape");
    return (character)code;
}

/* From after the backslash. One that starts no escape stands for itself. */
static void read_escape(lexer *in, text_buffer *out) {
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    int letter = place_among(peek(in, 0), letters);
    if (letter >= 0) {
        advance(in, 1);
        put_char(in->engine, out, (character)meanings[letter]);
    } else if (skip(in, "x")) {
        put_char(in->engine, out, read_code(in, 16, 2, 2));
    } else if (skip(in, "u")) {
        put_char(in->engine, out, read_code(in, 16, 4, 4));
    } else if (skip(in, "U")) {
        put_char(in->engine, out, read_code(in, 16, 8, 8));
    } else if (is_ascii(peek(in, 0), is_octal_digit)) {
        put_char(in->engine, out, read_code(in, 8, 1, 3));
    } else if (!skip(in, "\n")) {
        put_char(in->engine, out, '\\');
    }
}

static void read_string(lexer *in) {
    character quote = peek(in, 0);
    uint32_t first_line = in->engine->line;
    advance(in, 1);

    text_buffer out = {0};
    while (peek(in, 0) != quote) {
        if (is_at_end(in)) {
            in->engine->line = first_line;
            fail(in->engine, "a string is never closed");
        }

        character next = peek(in, 0);
        advance(in, 1);
        if (next == '\\')
            read_escape(in, &out);
        else
            put_char(in->engine, &out, next);
    }

    advance(in, 1);
    emit(in, LEXEME_CONSTANT, "a string", STRING(string_in(&out)));
}

/* An underscore may stand before any digit. */
static void copy_digits(lexer *in, text_buffer *out, int (*is_digit)(int)) {
    for (;;) {
        size_t underscores = peek(in, 0) == '_';
        character digit = peek(in, underscores);
        if (!is_ascii(digit, is_digit))
            return;

        put_char(in->engine, out, digit);
        advance(in, underscores + 1);
    }
}

/* Copies a fraction or an exponent, if digits follow the `lead` characters that start it. */
static bool copy_real_part(lexer *in, text_buffer *out, size_t lead) {
    if (!is_ascii(peek(in, lead), isdigit))
        return false;

    put_string(in->engine, out, substring(in->source, in->at, in->at + lead));
    advance(in, lead);
    copy_digits(in, out, isdigit);
    return true;
}

static int read_base(lexer *in) {
    if (skip(in, "0x"))
        return 16;
    if (skip(in, "0o"))
        return 8;
    if (skip(in, "0b"))
        return 2;
    return 10;
}

static void read_number(lexer *in) {
    /* In x.0.1, both numbers are indices. */
    bool is_index = in->source.chars[in->at - 1] == '.';
    int base = read_base(in);
    text_buffer out = {0};
    copy_digits(in, &out, base == 16 ? isxdigit : isdigit);

    bool may_be_real = base == 10 && !is_index;
    bool is_real = false;
    if (may_be_real && peek(in, 0) == '.')
        is_real = copy_real_part(in, &out, 1);
    if (may_be_real && place_among(peek(in, 0), "eE") >= 0)
        is_real |= copy_real_part(in, &out, is_sign(peek(in, 1)) ? 2 : 1);

    const char *digits = to_utf8(in->engine, string_in(&out));
    if (is_real) {
        emit(in, LEXEME_CONSTANT, "a number", FLOAT(strtod(digits, NULL)));
        return;
    }

    char *end;
    errno = 0;
    int64_t integer = strtoll(digits, &end, base);
    if (!*digits || *end || errno)
        fail(in->engine, "the number %s is broken, or passes 64 bits", digits);
    emit(in, LEXEME_CONSTANT, "a number", INT(integer));
}

static bool is_in_name(character c) {
    return c == '_' || is_ascii(c, isalnum) || (c >= 0xc0 && !is_space(c));
}

static void read_name(lexer *in) {
    size_t start = in->at;
    while (is_in_name(peek(in, 0)))
        advance(in, 1);
    emit(in, LEXEME_NAME, to_utf8(in->engine, substring(in->source, start, in->at)), NONE);
}

static void read_symbol(lexer *in) {
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "/",
                                          "*",  "%",  "~",  "[",  "]",  "(",  ")", "{", "}",
                                          "<",  ">",  "=",  ".",  ":",  "|",  ","};
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        if (skip(in, symbols[i])) {
            emit(in, LEXEME_SYMBOL, symbols[i], NONE);
            return;
        }
    }
    fail(in->engine, "unexpected '%s'",
         to_utf8(in->engine, substring(in->source, in->at, in->at + 1)));
}

static void read_lexeme(lexer *in) {
    character next = peek(in, 0);
    if (is_space(next))
        advance(in, 1);
    else if (next == '"' || next == '\'')
        read_string(in);
    else if (is_ascii(next, isdigit))
        read_number(in);
    else if (is_in_name(next))
        read_name(in);
    else
        read_symbol(in);
}

/* The next three read the rest of a tag. They return false if the template ends first. */
static bool read_code_tag(lexer *in, const char *opening, const char *closing) {
    skip_sign(in);
    emit(in, LEXEME_SYMBOL, opening, NONE);

    /* Within brackets, }} closes two dicts. */
    int open_brackets = 0;
    while (!is_at_end(in)) {
        if (open_brackets <= 0 && skip_closing(in, closing)) {
            emit(in, LEXEME_SYMBOL, closing, NONE);
            return true;
        }

        if (place_among(peek(in, 0), "([{") >= 0)
            open_brackets++;
        else if (place_among(peek(in, 0), ")]}") >= 0)
            open_brackets--;
        read_lexeme(in);
    }
    return false;
}

static bool read_comment(lexer *in) {
    skip_sign(in);
    for (; !is_at_end(in); advance(in, 1))
        if (skip_closing(in, "#}"))
            return true;
    return false;
}

/* Passes a whole tag that holds only `word`, or else stays where it is. */
static bool skip_bare_tag(lexer *in, const char *word) {
    size_t start = in->at;
    uint32_t line = in->engine->line;
    if (!skip(in, "{%"))
        return false;

    skip_sign(in);
    skip_blanks(in);
    if (skip(in, word)) {
        /* Jinja trims no line end after the tag that opens raw text. */
        skip_blanks(in);
        if ((strcmp(word, "raw") == 0 && skip(in, "%}")) || skip_closing(in, "%}"))
            return true;
    }

    in->at = start;
    in->engine->line = line;
    return false;
}

static bool read_raw_text(lexer *in) {
    size_t start = in->at;
    for (; !is_at_end(in); advance(in, 1)) {
        size_t end = in->at;
        if (skip_bare_tag(in, "endraw")) {
            emit_text(in, start, end);
            return true;
        }
    }
    return false;
}

static void read_tag(lexer *in) {
    uint32_t first_line = in->engine->line;
    const char *closing;
    bool is_closed;
    if (skip_bare_tag(in, "raw")) {
        closing = "{% endraw %}";
        is_closed = read_raw_text(in);
    } else if (skip(in, "{#")) {
        closing = "#}";
        is_closed = read_comment(in);
    } else {
        bool is_block = peek(in, 1) == '%';
        closing = is_block ? "%}" : "}}";
        advance(in, 2);
        is_closed = read_code_tag(in, is_block ? "{%" : "{{", closing);
    }

    if (!is_closed) {
        in->engine->line = first_line;
        fail(in->engine, "a tag is never closed with '%s'", closing);
    }
}

/* Every kind of line end becomes \n, and one at the very end is dropped. */
static string decode_source(template_engine *engine, const char *bytes, size_t length) {
    text_buffer all = {0};
    put_utf8(engine, &all, bytes, length, TEMPLATE_LABEL);

    size_t kept = 0;
    for (size_t i = 0; i < all.length; i++) {
        character next = all.chars[i];
        if (next == '\r' && code_at(string_in(&all), i + 1) == '\n')
            continue;
        all.chars[kept++] = next == '\r' ? '\n' : next;
    }

    if (kept && all.chars[kept - 1] == '\n')
        kept--;
    return substring(string_in(&all), 0, kept);
}

static bool is_at_tag(const lexer *in) {
    return peek(in, 0) == '{' && place_among(peek(in, 1), "{%#") >= 0;
}

const lexeme *split_template(template_engine *engine, const char *source, size_t length) {
    lexeme *first = NULL;
    lexer in = {.engine = engine, .source = decode_source(engine, source, length), .tail = &first};
    engine->line = 1;

    while (!is_at_end(&in)) {
        size_t start = in.at;
        while (!is_at_end(&in) && !is_at_tag(&in))
            advance(&in, 1);
        emit_text(&in, start, in.at);

        if (!is_at_end(&in))
            read_tag(&in);
    }

    emit(&in, LEXEME_END, "the end of the template", NONE);
    return first;
}
