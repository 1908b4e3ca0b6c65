/* Opens a vendor's library at run time, so that a missing driver is a reason and no link error. */
#ifndef COMMON_LIBRARY_H
#define COMMON_LIBRARY_H

#include "support/util.h"

typedef struct {
    const char *name;
    size_t offset; /* of its function pointer in the table */
    bool optional;
} library_symbol;

/* Fills `table` from the first of `sonames` (ended by a null) that opens, or gives BP_NOT_FOUND.
 * The library stays loaded for good. */
bp_status load_library(const char *const *sonames, const library_symbol *symbols, size_t count,
                       void *table, bp_error *error);

#endif
