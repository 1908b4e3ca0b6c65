/* Lines from a pipe or a file. Each is given out as soon as it is whole, as the writer may be
 * waiting for the reply. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input.h"
#include "support/process.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define STANDARD_INPUT "standard input"

bp_status open_piped_lines(const char *path, piped_lines *lines, bp_error *error) {
    *lines = (piped_lines){.name = STANDARD_INPUT};
    if (strcmp(path, "-") == 0)
        return BP_OK;

    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(error, BP_NOT_FOUND, "%s: %s", path, strerror(errno));

    *lines = (piped_lines){.name = path, .descriptor = descriptor};
    return BP_OK;
}

void close_piped_lines(piped_lines *lines) {
    if (lines->descriptor != STDIN_FILENO)
        close(lines->descriptor);
    free(lines->buffer.bytes);
}

static const char *name_of(const piped_lines *lines) {
    return lines->name ? lines->name : STANDARD_INPUT;
}

static bp_status read_more(piped_lines *lines, bp_error *error) {
    char chunk[16 * KIB];
    await_readable(lines->descriptor, UINT64_MAX); /* An inherited pipe may be non-blocking. */
    ssize_t count = read(lines->descriptor, chunk, sizeof chunk);
    if (count < 0)
        return FAIL(error, BP_FAILED, "%s: %s", name_of(lines), strerror(errno));

    lines->has_ended = count == 0;
    return append_text(&lines->buffer, &lines->capacity, chunk, (size_t)count, error);
}

static bp_status read_whole_file(piped_lines *lines, bp_error *error) {
    TRY(read_input_file("-", &lines->buffer, error));
    lines->capacity = lines->buffer.length + 1;
    lines->has_ended = true;
    return BP_OK;
}

/* Reads enough to see a byte order mark. UTF-16 comes from a saved file, not from a writer that
 * waits for replies, so it is read whole. */
static bp_status start_pipe(piped_lines *lines, bp_error *error) {
    utf8_text *buffer = &lines->buffer;
    do
        TRY(read_more(lines, error));
    while (!lines->has_ended && buffer->length < 4 && !memchr(buffer->bytes, '\n', buffer->length));

    while (!lines->has_ended && is_wide_text(buffer->bytes, buffer->length))
        TRY(read_more(lines, error));

    utf8_text decoded;
    bp_status status = decode_text(buffer->bytes, buffer->length, &decoded, error);
    if (status != BP_OK) {
        prefix_error(error, "%s", name_of(lines));
        return status;
    }

    free(buffer->bytes);
    *buffer = decoded;
    lines->capacity = decoded.length + 1;
    return BP_OK;
}

static bp_status start_reading(piped_lines *lines, bp_error *error) {
    lines->is_decoded = true;

    struct stat input;
    if (!lines->name && fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode))
        return read_whole_file(lines, error);
    return start_pipe(lines, error);
}

static void drop_taken(piped_lines *lines) {
    if (!lines->taken)
        return;

    lines->buffer.length -= lines->taken;
    memmove(lines->buffer.bytes, lines->buffer.bytes + lines->taken, lines->buffer.length);
    lines->taken = 0;
}

bp_status read_piped_line(piped_lines *lines, const char **line, size_t *length, bp_error *error) {
    if (!lines->is_decoded)
        TRY(start_reading(lines, error));

    const utf8_text *buffer = &lines->buffer;
    const char *newline = memchr(buffer->bytes + lines->taken, '\n', buffer->length - lines->taken);
    while (!newline && !lines->has_ended) {
        drop_taken(lines);
        size_t searched = buffer->length;
        TRY(read_more(lines, error));
        newline = memchr(buffer->bytes + searched, '\n', buffer->length - searched);
    }

    size_t end = newline ? (size_t)(newline - buffer->bytes) + 1 : buffer->length;
    if (end == lines->taken)
        return CLI_DONE;

    *line = buffer->bytes + lines->taken;
    *length = end - lines->taken;
    lines->taken = end;

    /* Files that were joined with cat have a mark at the start of each. */
    size_t mark_length = strlen(BYTE_ORDER_MARK);
    if (*length >= mark_length && starts_with(*line, BYTE_ORDER_MARK)) {
        *line += mark_length;
        *length -= mark_length;
    }
    return BP_OK;
}

bool await_piped_line(const piped_lines *lines, uint64_t patience_ns) {
    return lines->has_ended || lines->taken < lines->buffer.length ||
           await_readable(lines->descriptor, patience_ns);
}
