/* Takes new residences into the store, all or nothing.
 *
 * A load starts before planning, by borrowing the copies that other sessions hold. The planner sees
 * those as placed already: they cost nothing, and the work follows them. Then the load takes memory
 * for the rest, and last it fills that. Only the last step runs without the host's lock on budgets,
 * so other sessions don't wait while weights are read. */
#ifndef CORE_RUN_LOADING_H
#define CORE_RUN_LOADING_H

#include "host/core/plan/planner.h"
#include "store.h"

/* What it takes to go back. */
typedef struct {
    residence_table earlier_residences;
} pending_load;

/* Borrows for the weights of the facts' graphs that the store has nowhere yet. Whether or not this
 * or the next succeeds, end the load with one of the last two. */
bp_status begin_load(tensor_store *store, const plan_facts *facts, pending_load *load,
                     bp_error *error);
/* Takes the placement's table of residences over, and returns what was borrowed in vain. */
bp_status accept_residences(tensor_store *store, const pending_load *load, placement *planned,
                            bp_error *error);
/* Gives memory to the accepted residences that have none. */
bp_status allocate_load(tensor_store *store, const pending_load *load, bp_error *error);

/* Fills the new residences. After a failure, undo the load. */
bp_status finish_load(tensor_store *store, pending_load *load, bp_error *error);
void undo_load(tensor_store *store, pending_load *load);

#endif
