/* A plugin for tests, whose devices, memory, ops, delays and failures are settings.
 *
 * Its memory is inaccessible except while a job runs, and queued jobs run only when someone waits
 * for them. So a host that touches device memory, reuses host memory early or skips a wait gets a
 * crash or a wrong result every time, rather than now and then. */
#ifndef TESTS_MOCK_H
#define TESTS_MOCK_H

#include <pthread.h>

#include "plugins/common/runtime/partition.h"

/* A packed weight is scrambled, so that one that is read as GGUF's bytes gives a wrong result. */
#define MOCK_LAYOUT 7
#define MOCK_PACKING_KEY 0x5a
#define MOCK_ALIGNMENT 512
/* Allocating or zeroing touches no more than this, so that a large KV cache costs nothing. */
#define MOCK_TOUCHED_BYTES (16 * MIB)

/* Its own op and type. The type holds two whole numbers in each byte. The op takes a contiguous
 * tensor of that type, and gives the sum of each row as f32, times params.count. */
#define MOCK_VENDOR 0xabcdU
#define MOCK_OP_ROW_SUMS (MOCK_VENDOR * BP_VENDOR_BASE + 1)
#define MOCK_TYPE_NIBBLES bp_vendor_type(MOCK_VENDOR, 1, 1)

/* The choices of the setting `fault`, in order. */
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
    uint64_t calls; /* atomic; of the slots that can fail */
};

struct bp_buffer {
    char *memory;
    uint64_t bytes;
    uint32_t jobs; /* queued jobs that use it */
};

struct bp_plan {
    bp_partition partition;
    uint32_t scratch_count;
    uint32_t jobs;
    bp_binding *first_bindings; /* for FAULT_STALE_BINDINGS */
};

/* A run of a plan, or else a transfer. */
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
    bp_binding bindings[]; /* every buffer that it uses; for a plan, its slots and then scratch */
} job;

struct bp_device {
    bp_instance *instance;
    pthread_mutex_t lock;
    job *queues[2];
    uint64_t queued[2], finished[2];
    bool is_lost;
    bool ran_out; /* of memory in a job, which the next wait reports */

    uint64_t buffers, plans, pins, bytes;                            /* held now */
    uint64_t peak_bytes, allocations, prepares, computes, transfers; /* so far */
    uint64_t violations; /* of plugin.h's rules, by the host */
};

static inline int64_t mock_setting(const bp_instance *instance, const char *key) {
    return instance->services->setting_number(instance->services->context, key);
}

static inline bool has_fault(const bp_device *device, int fault) {
    return mock_setting(device->instance, "fault") == fault;
}

/* mock_jobs.c */
bp_status mock_enqueue(bp_device *device, uint32_t queue, job details, const bp_binding *bindings,
                       bp_event *done, bp_error *error);
/* Runs jobs up to an event, under the lock. With `hurry`, it stops at one whose delay hasn't
 * passed, and returns false. */
bool mock_run_until(bp_device *device, bp_event event, bool hurry);

#endif
