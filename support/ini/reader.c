/* By default inih cuts long lines, and takes an indented key for more of the value above it. Its
 * switches are globals that our caller may rely on, so they are left alone: inih is handed
 * unindented lines, and each value is taken from the whole line. */
#include "support/ini/reader.h"

#include <ini.h>

#include "support/text_file.h"

#define LARGEST_FILE (4 * MIB)
#define BLANKS " \t"

typedef struct {
    const char *path;
    char *line; /* the whole of the line that inih has */
    char *rest;
    unsigned line_number;

    ini_visitor *visit;
    void *user;
    bp_status status;
    bp_error *error;
} ini_state;

static char *skip_blanks(char *text) {
    return text + strspn(text, BLANKS);
}

static bool is_blank(char character) {
    return character == ' ' || character == '\t';
}

/* Stands in for fgets. */
static char *give_line(char *target, int size, void *stream) {
    ini_state *reader = stream;
    if (!*reader->rest || reader->status != BP_OK)
        return NULL;

    reader->line = skip_blanks(reader->rest);
    reader->line_number++;

    char *end = reader->line + strcspn(reader->line, "\r\n");
    reader->rest = end;
    if (*reader->rest == '\r')
        reader->rest++;
    if (*reader->rest == '\n')
        reader->rest++;
    *end = 0;

    /* Short of the full size, which newer versions of inih take for a line that goes on. */
    format_into(target, (size_t)size - 2, "%s", reader->line);
    return target;
}

/* Within a word, as in a path, ';' and '#' are part of it. But no word ends in ';'. */
static bool starts_comment(const char *value, const char *at) {
    bool starts_word = at == value || is_blank(at[-1]);
    bool ends_word = !at[1] || is_blank(at[1]);
    return (*at == '#' && starts_word) || (*at == ';' && (starts_word || ends_word));
}

static char *cut_comment(char *value) {
    char *end = value;
    while (*end && !starts_comment(value, end))
        end++;
    while (end > value && is_blank(end[-1]))
        end--;

    *end = 0;
    return value;
}

/* Null unless the closing quote ends the value. */
static char *cut_quote(char *value, const char *closing) {
    char *end = strstr(value, closing);
    if (!end)
        return NULL;

    const char *after = skip_blanks(end + strlen(closing));
    if (*after && *after != ';' && *after != '#')
        return NULL;

    *end = 0;
    return value;
}

/* Strips blanks, quotes and a comment in place. Null if the quotes are wrong. */
static char *bare_value(char *text) {
    /* Word processors and web pages curl their quotes. */
    static const struct {
        const char *opening, *closing;
    } quotes[] = {{"\"", "\""}, {"'", "'"}, {u8"\u201c", u8"\u201d"}, {u8"\u2018", u8"\u2019"}};

    char *value = skip_blanks(text);
    for (size_t i = 0; i < COUNT_OF(quotes); i++)
        if (starts_with(value, quotes[i].opening))
            return cut_quote(value + strlen(quotes[i].opening), quotes[i].closing);
    return cut_comment(value);
}

/* inih's handler: it returns 0 for a bad line. */
static int take_entry(void *user, const char *section, const char *key, const char *cut_value) {
    ini_state *reader = user;

    /* Some builds of inih also report a new section, and a key with no value. */
    if (!key)
        return 1;
    char *separator = strpbrk(reader->line, "=:");
    if (!cut_value || !separator)
        return 0;

    ini_entry entry = {section, key, bare_value(separator + 1), reader->path, reader->line_number};
    if (entry.value)
        reader->status = reader->visit(reader->user, &entry, reader->error);
    else
        reader->status = FAIL(reader->error, BP_INVALID,
                              "%s:%u: the quotes must enclose the whole value of '%s'", entry.path,
                              entry.line, key);
    return reader->status == BP_OK;
}

/* Text that was pasted from a web page has no-break and zero-width spaces, and files that were
 * joined have a byte order mark in the middle. */
static size_t odd_space_length(const char *text) {
    static const char *const spaces[] = {u8"\u00a0", u8"\u200b", u8"\ufeff"};

    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        if (starts_with(text, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

static void make_spaces_plain(char *text) {
    char *end = text;
    while (*text) {
        size_t length = odd_space_length(text);
        if (length) {
            *end++ = ' ';
            text += length;
        } else {
            *end++ = *text++;
        }
    }
    *end = 0;
}

/* The caller frees the text, even after a failure. */
static bp_status read_plain_text(const char *path, utf8_text *text, bp_error *error) {
    TRY(read_text_path(path, LARGEST_FILE, text, error));

    /* DOS tools end a file with Ctrl-Z. */
    if (text->length && text->bytes[text->length - 1] == '\x1a')
        text->bytes[--text->length] = 0;
    if (strlen(text->bytes) != text->length)
        return FAIL(error, BP_INVALID, "it holds zero bytes, so it isn't text; save it as UTF-8");

    make_spaces_plain(text->bytes);
    return BP_OK;
}

static bp_status parse(ini_state *reader) {
    int bad_line = ini_parse_stream(give_line, reader, take_entry, reader);
    TRY(reader->status);

    if (bad_line < 0)
        return NO_MEMORY(reader->error);
    if (bad_line)
        return FAIL(
            reader->error, BP_INVALID,
            "%s:%d: expected '[section]', 'key = value' or a comment that starts with ; or #",
            reader->path, bad_line);
    return BP_OK;
}

bp_status read_ini_file(const char *path, ini_visitor *visit, void *user, bp_error *error) {
    utf8_text text;
    bp_status status = read_plain_text(path, &text, error);
    if (status == BP_OK)
        status = parse(&(ini_state){
            .path = path, .rest = text.bytes, .visit = visit, .user = user, .error = error});
    else
        prefix_error(error, "cannot read %s", path);

    free(text.bytes);
    return status;
}
