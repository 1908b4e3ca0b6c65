/* Takes a planned table of residences into the store, all or nothing. It comes in two steps, so
 * that other sessions wait only while memory is taken, and not while weights are read. */
#ifndef CORE_RUN_LOADING_H
#define CORE_RUN_LOADING_H

#include "store.h"

/* What it takes to go back. */
typedef struct {
    residence_table earlier_residences;
    size_t earlier_buffer_count;
} pending_load;

/* Takes `planned` over, and allocates for its new entries. The caller holds the host's lock on
 * budgets. If this succeeds, end the load with one of the next two. */
bp_status begin_load(tensor_store *store, residence_table *planned, pending_load *load,
                     bp_error *error);
/* Fills the new residences. A failure undoes the load. */
bp_status finish_load(tensor_store *store, pending_load *load, bp_error *error);
void undo_load(tensor_store *store, pending_load *load);

#endif
