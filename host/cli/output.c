/* Notes, progress bars and JSON. */
#include <unistd.h>
#include <utf8proc.h>

#include "cli.h"

char *printable(char *message) {
    for (char *at = message; *at; at++)
        if ((unsigned char)*at < ' ' && *at != '\n')
            *at = '?';
    return message;
}

void note(cli *c, const char *format, ...) {
    if (c->bar_is_shown)
        (void)fputs("\r\033[K", stderr);
    c->bar_is_shown = false;
    if (c->quiet || !*format)
        return;
    char message[2 * sizeof(bp_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (*message)
        (void)fprintf(stderr, "%s\n", printable(message));
}

void print_log(void *user, uint32_t level, const char *message) {
    cli *c = user;
    if (level == BP_LOG_WARNING || c->verbose)
        note(c, "%s%s", level == BP_LOG_WARNING ? "warning: " : "", message);
}

void show_progress(cli *c, const char *label, double fraction, const char *detail) {
    static uint64_t last_shown;
    if (c->quiet || now_ns() - last_shown < 100000000 || !isatty(STDERR_FILENO))
        return;
    last_shown = now_ns();
    int filled = (int)(MIN(fraction, 1) * 20);
    (void)fprintf(stderr, "\r%.24s [%-20.*s] %3d%% %.24s\033[K", label, filled,
                  "####################", (int)(fraction * 100), detail);
    c->bar_is_shown = true;
}

json_t *json_bytes(const char *text, size_t length) {
    size_t used = 0;
    char *clean = malloc(3 * length + 1);
    if (!clean)
        return NULL;
    for (size_t at = 0; at < length;) {
        int32_t code;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)text + at, (ptrdiff_t)(length - at), &code);
        used += (size_t)utf8proc_encode_char(size > 0 ? code : 0xfffd, (uint8_t *)clean + used);
        at += size > 0 ? (size_t)size : 1;
    }
    json_t *result = json_stringn(clean, used);
    free(clean);
    return result;
}

json_t *json_text(const char *text) {
    return json_bytes(text, strlen(text));
}

json_t *json_ids(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

bp_status print_json(cli *c, json_t *root) {
    if (!root)
        return NO_MEMORY(c->error);
    json_dumpf(root, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(root);
    return BP_OK;
}

void print_escaped(const char *text, size_t limit) {
    for (size_t at = 0; text[at]; at++) {
        unsigned char byte = (unsigned char)text[at];
        if (at >= limit && (byte & 0xc0) != 0x80) {
            printf("... (%zu bytes)", strlen(text));
            return;
        }
        if (byte == '\n')
            printf("\\n");
        else
            printf(byte < ' ' || byte == 127 ? "\\x%02x" : "%c", byte);
    }
}
