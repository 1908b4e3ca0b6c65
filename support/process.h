/* Waiting for other processes. */
#ifndef SUPPORT_PROCESS_H
#define SUPPORT_PROCESS_H

#include <sys/types.h>

#include "support/util.h"

/* False on a timeout. The other end's closing counts as readable. */
bool await_readable(int descriptor, uint64_t timeout_ns);
/* Gives a child that long to end, kills it otherwise, and reaps it. True if it ended badly by
 * itself; `how` then says how. */
bool end_child(pid_t child, uint64_t grace_ns, bp_error *how);

#endif
