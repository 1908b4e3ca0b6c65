/* Joins typed or piped lines into a chat's messages. */
#include <unistd.h>

#include "keyboard.h"

struct message_reader {
    keyboard *keys; /* null unless the input is a terminal */
    piped_lines piped;
    utf8_text message;
    size_t capacity;
};

bp_status open_message_reader(message_reader **reader, bp_error *error) {
    *reader = NEW_ARRAY(message_reader, 1);
    if (!*reader)
        return NO_MEMORY(error);

    if (isatty(STDIN_FILENO))
        return open_keyboard(&(*reader)->keys, error);
    return BP_OK;
}

void close_message_reader(message_reader *reader) {
    if (!reader)
        return;

    close_keyboard(reader->keys);
    close_piped_lines(&reader->piped);
    free(reader->message.bytes);
    free(reader);
}

bool is_interactive(const message_reader *reader) {
    return reader->keys != NULL;
}

/* Without its ending. */
static bp_status read_line(message_reader *reader, const char **line, size_t *length,
                           bp_error *error) {
    if (reader->keys)
        TRY(read_typed_line(reader->keys, reader->message.length > 0, line, length));
    else
        TRY(read_piped_line(&reader->piped, line, length, error));

    while (*length && ((*line)[*length - 1] == '\n' || (*line)[*length - 1] == '\r'))
        --*length;
    return BP_OK;
}

bp_status read_message(message_reader *reader, utf8_text *message, bp_error *error) {
    utf8_text *joined = &reader->message;
    joined->length = 0;

    for (;;) {
        const char *line;
        size_t length;
        bp_status status = read_line(reader, &line, &length, error);
        if (status == CLI_DONE && joined->length)
            break;
        TRY(status);

        TRY(append_text(joined, &reader->capacity, line, length, error));
        if (!length || line[length - 1] != '\\')
            break;
        joined->bytes[joined->length - 1] = '\n';
    }

    *message = *joined;
    return BP_OK;
}
