/* Counted copies of weights and state: on a device, or in host memory to stream from.
 *
 * The copies of a weight that has an identity are listed in the host, where its other sessions find
 * them. A copy is charged to the budget once, and goes with its last user. It is listed as soon as
 * it has memory, and is filled by whichever user claims it first.
 *
 * The caller holds the host's lock on budgets, except for the calls on filling. So no session sees
 * memory that is neither free nor listed. */
#ifndef CORE_RUN_COPIES_H
#define CORE_RUN_COPIES_H

#include "host/core/plan/facts/residences.h"
#include "staging.h"

/* Weights with equal identities have the same bytes. */
typedef struct {
    const void *owner; /* null for what is never shared */
    uint64_t key;
    uint64_t type;
    int64_t shape[BP_RANK];
} weight_identity;

/* A buffer, which lasts as long as any copy in it. */
typedef struct {
    host_device *device;
    bp_buffer *buffer;
    uint64_t charged_bytes; /* against the device's budget */
    uint32_t tenants;
} slab;

/* Host memory that can be pinned. */
typedef struct {
    staging area;
    uint32_t pin_users[MAX_DEVICES_IN_USE]; /* a pin must go before its device closes */
    host_device *payer;                     /* whose budget it counts against; null for none */
    uint64_t charged_bytes;
} host_block;

typedef struct counted_copy counted_copy;
struct counted_copy {
    weight_identity identity;
    counted_copy *next; /* in the host's list */
    uint32_t users;

    /* One of these two holds it. */
    slab *on_device;
    host_block *in_host;

    /* On a device. */
    bp_binding place;
    residence terms;         /* as the session that made it had planned it */
    const char *imported;    /* the memory that an import wraps */
    counted_copy *backing;   /* that memory's host copy, if it is in one */
    counted_copy *successor; /* the faster copy that a user has replaced this import by */

    /* Both atomic. */
    const void *filler;
    bool is_filled;
};

/* Steps through a weight's copies, oldest first, starting from null. Null after the last. */
counted_copy *next_copy(const bp_host *host, const weight_identity *identity,
                        const counted_copy *last);

/* Lists a copy as `model` describes it, with one user. Null if memory ran out. */
counted_copy *add_copy(bp_host *host, const counted_copy *model);
/* Adds a user, and returns its argument. Null is allowed in both. */
counted_copy *hold_copy(counted_copy *copy);
void drop_copy(bp_host *host, counted_copy *copy);

/* Frees a slab if no copy is in it. */
void free_if_vacant(slab *memory);

/* Stops counting an import against the budget, and returns what it was charged. */
uint64_t waive_charge(counted_copy *import);
/* Takes the last back, unless another user has replaced the import meanwhile. */
void restore_charge(counted_copy *import, uint64_t bytes);

/* Drops an import for a filled copy that replaces it. Its other users will find that copy as its
 * successor, and it stops counting against the budget, as they are about to let it go too. */
void supersede_copy(bp_host *host, counted_copy *import, counted_copy *fresh);

/* Adds a user to the pins of a host copy, and returns the devices where that worked. */
device_set pin_copy(const session_devices *devices, counted_copy *copy, device_set pin_on);
/* Takes back what the last returned, or part of it. */
void unpin_copy(const session_devices *devices, counted_copy *copy, device_set pinned_on);

/* Filling. `filler` is any address that is the caller's own. */

static inline bool is_filled(const counted_copy *copy) {
    return __atomic_load_n(&copy->is_filled, __ATOMIC_ACQUIRE);
}

/* Whether the caller is the one to fill it. It must then end the claim before it waits for any. */
bool claim_copy(counted_copy *copy, const void *filler);
bool has_claim(const counted_copy *copy, const void *filler);
/* After a failure, another user may claim the copy. */
void end_claim(counted_copy *copy, bool has_succeeded);
/* Returns when the copy is filled or can be claimed, or the session is cancelled. */
bp_status await_filler(const session_devices *devices, const counted_copy *copy, bp_error *error);

#endif
