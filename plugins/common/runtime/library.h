/* Opens a vendor's library at run time. A missing driver then gives a message that `doctor` can
 * show, where linking to it would keep the plugin from loading at all. */
#ifndef COMMON_LIBRARY_H
#define COMMON_LIBRARY_H

#include "support/util.h"

typedef struct {
    const char *name;
    size_t offset; /* of its function pointer in the table */
    bool optional; /* its pointer is left null if the library lacks it */
} library_symbol;

/* Fills `table` from the first library of `sonames` that opens; a null ends that list. Gives
 * BP_NOT_FOUND if none does, or if it lacks a required symbol. The library is never unloaded, as
 * drivers leave threads and exit handlers behind. */
bp_status load_library(const char *const *sonames, const library_symbol *symbols, size_t count,
                       void *table, bp_error *error);

#endif
