/* Results, messages and progress bars, with control characters spelled out. */
#include <errno.h>
#include <unistd.h>
#include <utf8proc.h>

#include "terminal.h"

#define BAR "####################"
#define BAR_INTERVAL_NS 100000000

static bool is_quiet, is_verbose, bar_is_shown;

void set_verbosity(bool quiet, bool verbose) {
    is_quiet = quiet;
    is_verbose = verbose;
}

/* The size of the character at the start of the text, or 0 if a terminal mustn't get it. */
static size_t harmless_size(const char *text, size_t length, bool keeps_newlines) {
    if (*text == '\t' || (*text == '\n' && keeps_newlines))
        return 1;

    int32_t code;
    ptrdiff_t size = utf8proc_iterate((const uint8_t *)text, (ptrdiff_t)length, &code);
    if (size < 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC)
        return 0;
    return (size_t)size;
}

static void write_escaped(FILE *stream, const char *text, size_t length, bool keeps_newlines) {
    for (size_t at = 0; at < length;) {
        size_t size = harmless_size(text + at, length - at, keeps_newlines);
        bool ends_line = text[at] == '\r' && (at + 1 == length || text[at + 1] == '\n');

        if (size)
            (void)fwrite(text + at, 1, size, stream);
        else if (text[at] == '\n')
            (void)fputs("\\n", stream);
        else if (!ends_line || !keeps_newlines) /* The CR of a CRLF needn't be seen. */
            (void)fprintf(stream, "\\x%02x", (unsigned char)text[at]);
        at += MAX(size, 1);
    }
}

__attribute__((format(printf, 3, 0))) static void
write_formatted(FILE *stream, bool keeps_newlines, const char *format, va_list arguments) {
    char *text;
    int length = vasprintf(&text, format, arguments);
    if (length < 0) {
        (void)fputs("(out of host memory)", stream);
        return;
    }

    write_escaped(stream, text, (size_t)length, keeps_newlines);
    free(text);
}

void print_line(const char *format, ...) {
    hide_progress();

    va_list arguments;
    va_start(arguments, format);
    write_formatted(stdout, false, format, arguments);
    va_end(arguments);
    putchar('\n');
}

void print_part(const char *format, ...) {
    hide_progress();

    va_list arguments;
    va_start(arguments, format);
    write_formatted(stdout, false, format, arguments);
    va_end(arguments);
}

bp_status print_exact(const char *text, size_t length, bp_error *error) {
    hide_progress();

    if (isatty(STDOUT_FILENO))
        write_escaped(stdout, text, length, true);
    else
        (void)fwrite(text, 1, length, stdout);

    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(error, BP_FAILED, "cannot write the text: %s", strerror(errno));
    return BP_OK;
}

__attribute__((format(printf, 2, 0))) static void
write_message(const char *prefix, const char *format, va_list arguments) {
    /* Plugins may log from threads of their own. */
    flockfile(stderr);
    hide_progress();
    (void)fputs(prefix, stderr);
    write_formatted(stderr, true, format, arguments);
    (void)fputc('\n', stderr);
    funlockfile(stderr);
}

void note(const char *format, ...) {
    if (is_quiet)
        return;

    va_list arguments;
    va_start(arguments, format);
    write_message("", format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_message("backplane: ", format, arguments);
    va_end(arguments);
}

void print_log(void *user, uint32_t level, const char *message) {
    (void)user;
    if (level == BP_LOG_WARNING)
        note("warning: %s", message);
    else if (is_verbose)
        note("%s", message);
}

void show_progress(const char *label, double fraction, const char *detail) {
    static uint64_t last_shown;
    if (is_quiet || now_ns() - last_shown < BAR_INTERVAL_NS || !isatty(STDERR_FILENO))
        return;
    last_shown = now_ns();

    char line[128];
    int width = (int)strlen(BAR);
    int filled = (int)(MIN(fraction, 1) * width);
    format_into(line, sizeof line, "%.24s [%-*.*s] %3d%% %.24s", label, width, filled, BAR,
                (int)(fraction * 100), detail);

    flockfile(stderr);
    (void)fputc('\r', stderr);
    write_escaped(stderr, line, strlen(line), false);
    (void)fputs("\033[K", stderr);
    (void)fflush(stderr);
    bar_is_shown = true;
    funlockfile(stderr);
}

void hide_progress(void) {
    flockfile(stderr);
    if (bar_is_shown) {
        (void)fputs("\r\033[K", stderr);
        (void)fflush(stderr);
    }
    bar_is_shown = false;
    funlockfile(stderr);
}
