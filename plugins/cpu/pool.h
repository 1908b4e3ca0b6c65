/* A persistent pool of threads that works through a list of steps, a chunk at a time.
 *
 * There are no barriers. Threads draw chunk numbers from one counter, and a chunk starts once as
 * many chunks have finished as its step waits for. So a thread that is asleep or descheduled holds
 * nobody up unless it has a chunk in hand. A worker to which that keeps happening stays out until
 * its core is free, or the steps are long. */
#ifndef CPU_POOL_H
#define CPU_POOL_H

#include "support/util.h"

typedef struct cpu_pool cpu_pool;

typedef struct {
    uint64_t first; /* the number of its first chunk; steps are numbered without gaps */
    uint64_t chunks;
    uint64_t waits_for; /* its own `first`, or the `waits_for` of the step before */
} pool_step;

typedef struct {
    const pool_step *steps;
    size_t step_count; /* at least 1 */
    /* `chunk` counts from the start of its step. No two calls with one `thread` overlap. */
    void (*run)(const void *context, size_t step, int64_t chunk, uint32_t thread);
    const void *context;
    const uint32_t *cancel; /* once it is nonzero, no more chunks start; may be null */
} pool_job;

/* `threads` counts the caller, who works as thread 0. The others spin for `spin_ns` after a job,
 * and then sleep. */
bp_status pool_create(uint32_t threads, uint64_t spin_ns, cpu_pool **pool, bp_error *error);
void pool_destroy(cpu_pool *pool);

/* Runs one job to its end, under the default floating-point modes. Only one call may be in
 * progress. False if the job was cancelled. */
bool pool_run(cpu_pool *pool, const pool_job *job);

#endif
