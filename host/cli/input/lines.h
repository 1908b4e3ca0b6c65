/* The two sources of a chat's lines. A line may end with its newline, and lasts until the next is
 * read. Both give CLI_DONE at the end of the input. */
#ifndef CLI_LINES_H
#define CLI_LINES_H

#include "input.h"

/* A terminal, with editing, history and pastes: keyboard.c */

typedef struct keyboard keyboard;

/* Close it even after a failure. */
bp_status open_keyboard(keyboard **keys, bp_error *error);
void close_keyboard(keyboard *keys);
/* The line holds whatever was pasted into it, newlines included. BP_CANCELLED after Ctrl-C. */
bp_status read_typed_line(keyboard *keys, bool continues, const char **line, size_t *length);

/* A pipe or a file: pipe.c. Start it zeroed, and free `buffer.bytes`. */

typedef struct {
    utf8_text buffer;
    size_t capacity;
    size_t taken; /* bytes of the buffer that were given out */
    bool is_decoded, has_ended;
} piped_lines;

bp_status read_piped_line(piped_lines *lines, const char **line, size_t *length, bp_error *error);

#endif
