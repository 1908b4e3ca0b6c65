/* Turns text files, as editors save them, into UTF-8. Any thread may call these. */
#ifndef SUPPORT_TEXT_FILE_H
#define SUPPORT_TEXT_FILE_H

#include "support/util.h"

/* The caller frees `bytes`, which is null after a failure. A zero byte follows the text, and
 * `length` doesn't count it. Line endings and zero bytes within the text are left as they are. */
typedef struct {
    char *bytes;
    size_t length;
} utf8_text;

/* Copies a file's contents without their byte order mark. If the mark says UTF-16 or UTF-32, they
 * are converted, and damage is BP_INVALID. Anything else is taken as UTF-8, unchecked. */
bp_status decode_text(const void *contents, size_t size, utf8_text *text, bp_error *error);

/* Whether the contents start with the byte order mark of UTF-16 or UTF-32. */
bool is_wide_text(const void *contents, size_t size);

/* Reads to the end. More than `limit` bytes are BP_INVALID: a regular file is refused by its size,
 * and a pipe as soon as it passes the limit. Messages don't name the file. *contents starts null,
 * and *size 0; the caller frees the first, even after a failure. */
bp_status read_descriptor(int descriptor, uint64_t limit, char **contents, size_t *size,
                          bp_error *error);

/* The same, but it also decodes. */
bp_status read_text_descriptor(int descriptor, uint64_t limit, utf8_text *text, bp_error *error);

/* The same for a path. One that doesn't exist is BP_NOT_FOUND. */
bp_status read_text_path(const char *path, uint64_t limit, utf8_text *text, bp_error *error);

#endif
