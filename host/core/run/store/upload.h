/* Sends weights from their sources to their residences, and zeroes state. */
#ifndef CORE_RUN_UPLOAD_H
#define CORE_RUN_UPLOAD_H

#include "store.h"

/* Fills the copies of the residences from `first` up to `end`, or waits for the sessions that are
 * doing so. Whatever the outcome, none of its own transfers is still in flight. */
bp_status fill_residences(const tensor_store *store, size_t first, size_t end, bp_error *error);

#endif
