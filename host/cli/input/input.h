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

/* Lines from a pipe or a file: pipe.c */

/* A zeroed one reads standard input. */
typedef struct {
    const char *name; /* if open_piped_lines set it up */
    int descriptor;

    utf8_text buffer;
    size_t capacity;
    size_t taken; /* bytes of the buffer that were given out */
    bool is_decoded, has_ended;
} piped_lines;

/* For a file of any size, or "-". */
bp_status open_piped_lines(const char *path, piped_lines *lines, bp_error *error);
void close_piped_lines(piped_lines *lines);
/* The line may end with its newline, and lasts until the next is read. CLI_DONE at the end. */
bp_status read_piped_line(piped_lines *lines, const char **line, size_t *length, bp_error *error);
/* Whether more input, or its end, is there or comes within that time. */
bool await_piped_line(const piped_lines *lines, uint64_t patience_ns);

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
