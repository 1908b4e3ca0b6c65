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

#define NO_WORKER ((worker_process){.bell = -1, .notes = -1})

/* A worker's command line. It outlasts the request, so that a worker can be started again. */
typedef struct {
    char **arguments; /* ended by a null */
} worker_command;

/* Fills a zeroed command. Free it even after a failure. */
bp_status write_command(worker_command *command, const bp_guest_request *request, bp_error *error);
void free_command(worker_command *command);

/* Even after a failure, call close_worker_ends, which leaves NO_WORKER. */
bp_status launch_worker(worker_process *process, const worker_command *command, bp_error *error);
void close_worker_ends(worker_process *process);

#endif
