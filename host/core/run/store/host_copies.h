/* Copies of weights in host memory, to stream from.
 *
 * Such a copy makes streaming faster, and so may move a node from the CPU to a card, which rounds
 * differently. Copies are made when there is time to spare, but results must not depend on the
 * clock. So plans don't ask which copies exist. A copy is first wanted, and then promised, at a
 * fixed point of the program. From there on plans count on it, and stream from the mapped file
 * until it is made. Sessions share the copies, but each makes its own promises. */
#ifndef CORE_RUN_HOST_COPIES_H
#define CORE_RUN_HOST_COPIES_H

#include "store.h"

/* Notes that a matrix will stream to `device`, if a copy would help that. */
void want_host_copy(tensor_store *store, bp_resource matrix, uint32_t device);
/* Whether some copy is wanted, but not promised yet. */
bool awaits_promise(const tensor_store *store);
void promise_host_copies(tensor_store *store);

/* Makes a copy that is wanted. Unless it is cancelled, it isn't tried again. */
bp_status make_wanted_copy(tensor_store *store, bp_resource matrix, bp_error *error);
/* Makes, without delay, the promised copies of weights that have no mapped file to stream from.
 * Where there is no room for one, its promise is taken back. */
bp_status keep_urgent_promises(tensor_store *store, bp_error *error);

/* A vector that streams needs bytes in host memory. They are too few to count against a budget. */
bp_status copy_vector_to_host(tensor_store *store, bp_resource vector, bp_error *error);

#endif
