/* A plugin for tests, whose devices, memory, ops, delays and failures are settings.
 *
 * Its memory is inaccessible except while a job runs, and queued jobs run only when someone waits
 * for them. So a host that touches device memory, reuses host memory early or skips a wait gets a
 * crash or a wrong result every time, rather than now and then. */
#ifndef TESTS_MOCK_H
#define TESTS_MOCK_H

#include <pthread.h>

#include "plugins/common/runtime/partition.h"

#define MOCK_LAYOUT 7
#define MOCK_PACKING_KEY 0x5a

enum {
    FAULT_NONE,
    FAULT_OVERRUN,
    FAULT_STALE_BINDINGS,
    FAULT_NO_ZEROS,
    FAULT_IGNORES_AFTER,
    FAULT_ACCEPTS_ALL
};

struct bp_instance {
    const bp_services *services;
    uint64_t calls;
};

struct bp_buffer {
    char *memory;
    uint64_t bytes;
    uint32_t jobs; /* queued jobs that use it */
};

struct bp_plan {
    bp_partition partition;
    uint32_t scratch_count, jobs;
    bp_binding *first_bindings;
};

typedef struct job {
    struct job *next;
    bp_event after;
    uint64_t ready_ns;
    bp_transfer transfer;
    bool is_packed;
    const void *source;
    void *target;
    bp_plan *plan;
    uint32_t binding_count;
    bp_binding bindings[]; /* every buffer that it uses; for a plan, then its scratch */
} job;

struct bp_device {
    bp_instance *instance;
    pthread_mutex_t lock;
    job *queues[2];
    uint64_t queued[2], finished[2];
    bool lost;
    bool ran_out; /* of memory in a job, which the next wait reports */
    uint64_t buffers, plans, pins, bytes, peak_bytes, allocations, prepares, computes, transfers,
        violations;
};

static inline int64_t mock_setting(const bp_instance *instance, const char *key) {
    return instance->services->setting_number(instance->services->context, key);
}

/* mock_jobs.c */
bp_status mock_enqueue(bp_device *device, uint32_t queue, job details, const bp_binding *bindings,
                       bp_event *done, bp_error *error);
/* Runs jobs up to an event. With `hurry`, stops at one whose delay hasn't passed. */
bool mock_run_until(bp_device *device, bp_event event, bool hurry);

#endif
