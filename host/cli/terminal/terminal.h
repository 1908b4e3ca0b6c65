/* Printing, JSON and signals. Results go to standard output, and all else to standard error.
 *
 * Text from a file, a file's name, a plugin or a server may hold control characters, which a
 * terminal would obey. So it never goes to printf: print_line, print_part, note and show_progress
 * spell such characters out, as in \x1b. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include <backplane/backplane.h>
#include <jansson.h>

#include "support/util.h"

/* Results: print.c */

/* Prints exactly one line. It adds the newline, and spells out any other. */
__attribute__((format(printf, 1, 2))) void print_line(const char *format, ...);
/* The same without the newline, for the start of a line. */
__attribute__((format(printf, 1, 2))) void print_part(const char *format, ...);
/* For what a script needs byte for byte, such as a model's text or a path. Control characters are
 * spelled out only on a terminal, and newlines never. Flushes. */
bp_status print_exact(const char *text, size_t length, bp_error *error);

/* Messages: print.c */

/* Sets what -q and -v ask for. */
void set_verbosity(bool quiet, bool verbose);
/* A message, which may have several lines. -q hides it. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
/* A message after "backplane: ", which -q doesn't hide. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);
/* A log callback for the libraries: notes warnings, and with -v everything. Ignores `user`. */
void print_log(void *user, uint32_t level, const char *message);
/* Draws a bar if standard error is a terminal. The next line that is printed erases it. */
void show_progress(const char *label, double fraction, const char *detail);
void hide_progress(void);

/* JSON: json.c */

/* A string from any bytes; invalid UTF-8 becomes U+FFFD. */
json_t *json_bytes(const char *text, size_t length);
json_t *json_text(const char *text);
json_t *json_ids(const int32_t *ids, size_t count);
/* Prints it on one line, and frees it. A null `root` means that memory ran out. */
bp_status print_json(json_t *root, bp_error *error);

/* Signals: signals.c */

/* From now on Ctrl-C ends the program at once with this status, wherever it is. */
#define EXIT_INTERRUPTED 130
void catch_interrupts(void);

/* For work that has something to save or remove. Between these calls, the first Ctrl-C only makes
 * interrupted() true, fails a blocked system call and cancels the session, which may be null.
 * The second function passes `status` on, or gives BP_CANCELLED after Ctrl-C. */
void defer_interrupts(bp_session *session);
bp_status stop_deferring_interrupts(bp_status status);
bool interrupted(void);

/* From now on a crash prints this first. */
void explain_crashes(const char *message);
/* From now on, reading past the end of a mapped file blames this model and exits with 1. */
void explain_cut_model(const char *name);

/* The terminal's modes, while a line editor changes them: modes.c */

/* Remembers the modes of standard input, so that no signal leaves them changed. With
 * `marks_pastes`, asks the terminal to put PASTE_START and PASTE_END around pasted text. */
#define PASTE_START L"\033[200~"
#define PASTE_END L"\033[201~"
void claim_terminal(bool marks_pastes);
/* Puts the modes back, if they were claimed. Safe in a signal handler. */
void release_terminal(void);
/* Whether the window was resized or the program resumed since the last call. */
bool screen_needs_redrawing(void);

#endif
