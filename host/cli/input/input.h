/* The user's text: from options, files, a pipe or the keyboard. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "host/cli/command/command.h"
#include "support/text_file.h"

#define LARGEST_TEXT GIB

/* Whole texts: text.c. The caller frees `text->bytes`, even after a failure. */

/* "-" is standard input. */
bp_status read_input_file(const char *path, utf8_text *text, bp_error *error);

/* What -p and -f say. Either may be null. */
typedef struct {
    const char *words, *file;
} text_source;

/* Takes -p or -f, or else standard input. */
bp_status read_one_text(const command_line *line, text_source source, utf8_text *text,
                        bp_error *error);
/* The same, but a file or piped text beside -p comes before it, as the document that it asks about.
 */
bp_status read_prompt(const command_line *line, text_source source, utf8_text *text,
                      bp_error *error);
/* Says so if text was piped in and not read. Call it last, when a slow writer has had its time. */
void report_unread_input(void);

/* Keeps a zero after the text. Fails past LARGEST_TEXT. */
bp_status append_text(utf8_text *text, size_t *capacity, const char *bytes, size_t length,
                      bp_error *error);

/* Whether standard input is a pipe that was made for this program alone: pipeline.c */
bool is_end_of_pipeline(void);

/* A chat's messages: messages.c */

typedef struct message_reader message_reader;

/* Close it even after a failure. */
bp_status open_message_reader(message_reader **reader, bp_error *error);
void close_message_reader(message_reader *reader);
/* Whether someone types at a terminal. */
bool is_interactive(const message_reader *reader);
/* A line with any that a \ joins to it; the reader owns it until the next call. CLI_DONE at the
 * end of the input, and BP_CANCELLED after Ctrl-C at the terminal. */
bp_status read_message(message_reader *reader, utf8_text *message, bp_error *error);

#endif
