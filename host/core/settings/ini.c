/* Reads an ini file through inih. inih cuts long lines and takes an indented key for more of the
 * value above it, and its switches are globals that our caller may rely on. So the reader hands it
 * unindented lines, and the handler takes each value from the whole line. */
#include <errno.h>
#include <ini.h>

#include "settings.h"

#define LARGEST_FILE (4 * MIB)

typedef struct {
    settings *all;
    const char *path;
    char *line, *rest;
    unsigned line_number;
    bp_status status;
    bp_error *error;
} ini_file;

static void trim_end(char *text) {
    for (size_t length = strlen(text); length && strchr(" \t", text[length - 1]);)
        text[--length] = 0;
}

static char *read_line(char *target, int size, void *stream) {
    ini_file *file = stream;
    if (!*file->rest || file->status != BP_OK)
        return NULL;
    char *end = file->rest + strcspn(file->rest, "\r\n");
    file->line = file->rest + strspn(file->rest, " \t");
    file->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != 0);
    *end = 0;
    file->line_number++;
    /* Short of the full size, which newer versions take for a line that goes on. */
    format_into(target, (size_t)size - 2, "%s", file->line);
    return target;
}

/* Strips quotes and a trailing comment in place. Null if the quotes are wrong. */
static char *bare_value(char *text) {
    char *value = text + strspn(text, " \t");
    if (*value == '"' || *value == '\'') {
        char *close = strchr(value + 1, *value);
        if (!close || !strchr(";#", close[1 + strspn(close + 1, " \t")]))
            return NULL;
        *close = 0;
        return value + 1;
    }
    for (char *at = value; *at; at++) {
        /* Within a word they are part of it, as in a path; at its end, ';' can only be a comment.
         */
        bool after_blank = at == value || at[-1] == ' ' || at[-1] == '\t';
        if ((*at == '#' && after_blank) || (*at == ';' && (after_blank || strchr(" \t", at[1])))) {
            *at = 0;
            break;
        }
    }
    trim_end(value);
    return value;
}

static int take_key(void *user, const char *section, const char *key, const char *cut_value) {
    ini_file *file = user;
    char *separator = strpbrk(file->line, "=:");
    if (!key || !cut_value || !separator)
        return !key;
    char *value = bare_value(separator + 1);
    if (value)
        file->status = settings_assign(file->all, section, key, value, file->path,
                                       file->line_number, file->error);
    else
        file->status =
            FAIL(file->error, BP_INVALID, "%s:%u: the quotes must enclose the whole value of '%s'",
                 file->path, file->line_number, key);
    return file->status == BP_OK;
}

/* Editors on Windows save "Unicode" as UTF-16. Returns UTF-8, or null if memory ran out. */
static char *from_utf16(const unsigned char *bytes, size_t size) {
    char *text = calloc(size, 2), *end = text;
    if (!text)
        return NULL;
    size_t high = bytes[0] == 0xff;
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t code = (uint32_t)bytes[at + high] << 8 | bytes[at + !high];
        if (code >> 10 == 0x36 && at + 3 < size) {
            at += 2;
            code =
                0x10000 + ((code & 0x3ff) << 10 | (bytes[at + high] & 3U) << 8 | bytes[at + !high]);
        }
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *end++ = (char)(more ? 0xff80U >> more | code >> 6 * more : code);
        while (more--)
            *end++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    *end = 0;
    return text;
}

static bp_status read_text(const char *path, char **text, bp_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return FAIL(error, errno == ENOENT || errno == ENOTDIR ? BP_NOT_FOUND : BP_INVALID, "%s",
                    strerror(errno));
    *text = malloc(LARGEST_FILE + 1);
    size_t size = *text ? fread(*text, 1, LARGEST_FILE, stream) : 0;
    int failure = ferror(stream) ? errno : 0;
    (void)fclose(stream);
    if (!*text)
        return NO_MEMORY(error);
    if (failure)
        return FAIL(error, BP_INVALID, "%s", strerror(failure));
    if (size == LARGEST_FILE)
        return FAIL(error, BP_INVALID, "too large for a settings file");
    (*text)[size] = 0;
    if (starts_with(*text, "\xff\xfe") || starts_with(*text, "\xfe\xff")) {
        char *wide = *text;
        *text = from_utf16((unsigned char *)wide, size);
        free(wide);
        return *text ? BP_OK : NO_MEMORY(error);
    }
    /* DOS tools end a file with Ctrl-Z. */
    if (size && (*text)[size - 1] == 0x1a)
        (*text)[--size] = 0;
    if (strlen(*text) != size)
        return FAIL(error, BP_INVALID, "it holds zero bytes, so it isn't text; save it as UTF-8");
    return BP_OK;
}

/* Text pasted from a web page has no-break spaces, and joined files have a BOM in the middle. */
static void plain_spaces(char *text) {
    char *end = text;
    while (*text) {
        size_t odd = starts_with(text, "\xef\xbb\xbf") ? 3 : starts_with(text, "\xc2\xa0") ? 2 : 0;
        *end++ = (char)(odd ? ' ' : *text);
        text += odd ? odd : 1;
    }
    *end = 0;
}

bp_status settings_read_file(settings *all, const char *path, bp_error *error) {
    char *text = NULL;
    bp_status status =
        WITH_CONTEXT(read_text(path, &text, error), error, "cannot read settings from %s", path);
    if (status == BP_OK) {
        plain_spaces(text);
        ini_file file = {.all = all, .path = path, .rest = text, .error = error};
        int bad_line = ini_parse_stream(read_line, &file, take_key, &file);
        status = file.status;
        if (status == BP_OK && bad_line < 0)
            status = NO_MEMORY(error);
        else if (status == BP_OK && bad_line)
            status = FAIL(
                error, BP_INVALID,
                "%s:%d: expected '[section]', 'key = value' or a comment that starts with ; or #",
                path, bad_line);
    }
    free(text);
    return status;
}
