/* Starts a worker process. */
#ifndef REMOTE_LAUNCH_H
#define REMOTE_LAUNCH_H

#include <sys/types.h>

#include "rings.h"

/* The host's ends of what a worker inherits. */
typedef struct {
    pid_t id; /* 0 if it never started, or has been reaped */
    int bell, notes;
    ring *shared;
} worker_process;

/* Even after a failure, call close_worker_ends. */
bp_status launch_worker(worker_process *process, const bp_guest_request *request, bp_error *error);
void close_worker_ends(worker_process *process);

#endif
