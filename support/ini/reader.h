/* Reads ini files, in the syntax of docs/settings.md. It is apart from the rest of support/ because
 * it needs inih, which plugins don't link to. */
#ifndef SUPPORT_INI_READER_H
#define SUPPORT_INI_READER_H

#include "support/util.h"

/* One "key = value" line, without blanks, quotes or comment. It lasts only for the visit. */
typedef struct {
    const char *section; /* empty before the first */
    const char *key;
    const char *value;
    const char *path;
    unsigned line;
} ini_entry;

typedef bp_status ini_visitor(void *user, const ini_entry *entry, bp_error *error);

/* Visits each entry in order, until a visit fails. A file that doesn't exist is BP_NOT_FOUND.
 * Messages name the file and the line. */
bp_status read_ini_file(const char *path, ini_visitor *visit, void *user, bp_error *error);

#endif
