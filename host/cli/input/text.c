/* Whole texts, from -p, -f and standard input. */
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input.h"
#include "support/process.h"

/* How long an inherited pipe beside -p may take to start, as it may stay open and idle for ever. */
#define PIPE_PATIENCE_NS 1000000000

bp_status append_text(utf8_text *text, size_t *capacity, const char *bytes, size_t length,
                      bp_error *error) {
    if (text->length + length > LARGEST_TEXT)
        return FAIL(error, BP_INVALID, "the text is too large: the limit is %s",
                    format_size(LARGEST_TEXT).text);
    if (!RESERVE(text->bytes, *capacity, text->length + length + 1))
        return NO_MEMORY(error);

    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = 0;
    return BP_OK;
}

bp_status read_input_file(const char *path, utf8_text *text, bp_error *error) {
    bp_status status;
    if (strcmp(path, "-") == 0) {
        path = "standard input";
        status = read_text_descriptor(STDIN_FILENO, LARGEST_TEXT, text, error);
    } else {
        status = read_text_path(path, LARGEST_TEXT, text, error);
    }
    if (status != BP_OK) {
        prefix_error(error, "%s", path);
        return status;
    }

    if (strlen(text->bytes) != text->length)
        note("warning: %s holds zero bytes; if it is UTF-16 with no byte order mark, save it as "
             "UTF-8",
             path);
    return BP_OK;
}

bp_status read_one_text(const command_line *line, text_source source, utf8_text *text,
                        bp_error *error) {
    *text = (utf8_text){0};
    if (source.words && source.file)
        return FAIL(error, CLI_USAGE, "give the text once: with -p or with -f");

    if (source.words) {
        size_t capacity = 0;
        return append_text(text, &capacity, source.words, strlen(source.words), error);
    }
    if (source.file)
        return read_input_file(source.file, text, error);

    if (isatty(STDIN_FILENO))
        return FAIL(error, CLI_USAGE, "%s needs a text: give -p TEXT or -f FILE, or pipe it in",
                    line->command->name);
    return read_input_file("-", text, error);
}

/* Whether standard input is a pipe or a file that is meant for this program. A file that is partly
 * read belongs to a loop such as `while read line; do ...; done < file`. */
static bool is_input_redirected(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0)
        return false;
    if (S_ISREG(input.st_mode))
        return lseek(STDIN_FILENO, 0, SEEK_CUR) == 0;
    return S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode);
}

static bool is_text_piped(void) {
    if (!is_input_redirected())
        return false;
    if (await_readable(STDIN_FILENO, PIPE_PATIENCE_NS))
        return true;

    if (is_end_of_pipeline()) {
        note("waiting for the text that is piped in");
        return true;
    }

    complain("warning: standard input is idle, so it is left unread and -p is the whole prompt; "
             "`-f -` waits for it, and `< /dev/null` saves this pause");
    return false;
}

bp_status read_prompt(const command_line *line, text_source source, utf8_text *text,
                      bp_error *error) {
    if (source.words && !source.file && is_text_piped())
        source.file = "-";
    if (!source.words || !source.file)
        return read_one_text(line, source, text, error);

    TRY(read_input_file(source.file, text, error));

    /* A blank line sets the two apart. */
    size_t capacity = text->length + 1;
    if (text->length && source.words[0]) {
        const char *gap = text->bytes[text->length - 1] == '\n' ? "\n" : "\n\n";
        TRY(append_text(text, &capacity, gap, strlen(gap), error));
    }
    return append_text(text, &capacity, source.words, strlen(source.words), error);
}

void report_unread_input(void) {
    int unread = 0;
    if (is_input_redirected() && ioctl(STDIN_FILENO, FIONREAD, &unread) == 0 && unread)
        complain("warning: the text on standard input was not used");
}
