/* A resource is one of a session's weights or states. */
#ifndef CORE_RUN_RESOURCE_H
#define CORE_RUN_RESOURCE_H

#include "host/core/run/devices/copies.h"

/* The session's part in a copy of a weight that streams. Unlike a mapped file, it can be pinned. */
typedef struct {
    bool is_wanted;   /* and not tried yet */
    bool is_promised; /* plans count on it, whether or not it has been made */
    device_set promised_pins;

    counted_copy *held; /* null until it is filled */
    device_set pinned_on;
} host_copy;

typedef struct {
    char *name;
    bp_tensor tensor; /* contiguous; its slot is the resource's id */
    bp_source source;
    host_copy copy;
    bool was_lost; /* with the device that was lost last */
    bool is_released;
} stored_resource;

/* Null if the weight can only be read through its source's function. */
static inline const char *bytes_in_host(const stored_resource *weight) {
    return weight->copy.held ? weight->copy.held->in_host->area.memory : weight->source.data;
}

weight_identity identity_of(const stored_resource *resource);

/* Reads part of a weight from its source. */
bp_status read_source(const stored_resource *weight, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error);
/* The same for all of it, and names the weight in a failure. */
bp_status read_whole_source(const stored_resource *weight, void *target, bp_error *error);
/* Tells the source that no device reads its memory any more. */
void page_out_source(const stored_resource *weight);

/* The caller holds the host's lock on budgets. */
void drop_host_copy(const session_devices *devices, stored_resource *weight);

#endif
