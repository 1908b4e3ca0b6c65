/* Gives residences their copies: those that the host has already, or else new ones. The caller
 * holds the host's lock on budgets. */
#ifndef CORE_RUN_ALLOCATION_H
#define CORE_RUN_ALLOCATION_H

#include "store.h"

/* For the store's residences from `first` on, whose copies start as null. New copies other than
 * imports aren't filled. After a failure some are still null. */
bp_status allocate_copies(tensor_store *store, size_t first, bp_error *error);

/* The same for one residence that isn't in the store. An import is of the weight's bytes_in_host,
 * and BP_UNSUPPORTED if the device turns those down. */
bp_status allocate_copy(const tensor_store *store, const residence *home, counted_copy **copy,
                        bp_error *error);

#endif
