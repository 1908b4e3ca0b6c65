/* Lines from a terminal, with editing, history and pastes. */
#ifndef CLI_KEYBOARD_H
#define CLI_KEYBOARD_H

#include "input.h"

typedef struct keyboard keyboard;

/* Close it even after a failure. */
bp_status open_keyboard(keyboard **keys, bp_error *error);
void close_keyboard(keyboard *keys);
/* The line holds whatever was pasted into it, newlines included, and lasts until the next is read.
 * CLI_DONE at the end of the input, and BP_CANCELLED after Ctrl-C. */
bp_status read_typed_line(keyboard *keys, bool continues, const char **line, size_t *length);

#endif
