/* Sees to it that the weights which a placement streams have their bytes in host memory. */
#ifndef CORE_RUN_STREAMED_H
#define CORE_RUN_STREAMED_H

#include "host/core/plan/planner.h"
#include "host/core/run/store/store.h"

/* Whether a plan for now counts on a promised copy that it can't do without, and that isn't made.
 */
bool lacks_promised_copies(const tensor_store *store, const plan_facts *facts,
                           const placement *planned);
bp_status copy_streamed_vectors(tensor_store *store, const plan_facts *facts,
                                const placement *planned, bp_error *error);
/* Asks for host copies of the matrices that the eventual plans stream. */
void want_streamed_matrices(tensor_store *store, const plan_facts *facts, const placement *planned);

#endif
