/* Lines from a pipe or a file. Each is given out as soon as it is whole, as the writer may be
 * waiting for the reply. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lines.h"
#include "support/process.h"

static bp_status read_more(piped_lines *lines, bp_error *error) {
    char chunk[16 * KIB];
    await_readable(STDIN_FILENO, UINT64_MAX); /* An inherited pipe may be non-blocking. */
    ssize_t count = read(STDIN_FILENO, chunk, sizeof chunk);
    if (count < 0)
        return FAIL(error, BP_FAILED, "standard input: %s", strerror(errno));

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
        prefix_error(error, "standard input");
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
    if (fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode))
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
    return BP_OK;
}
