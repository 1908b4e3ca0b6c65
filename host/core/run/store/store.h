/* What this folder offers: a session's weights and state, and the copies that hold them.
 *
 *   loading.h       finds the copies that other sessions hold, and gives planned residences theirs
 *   allocation.h    device memory for copies
 *   host_copies.h   copies in host memory, to stream from
 *   packing.h       turns an imported weight into its device's own layout */
#ifndef CORE_RUN_STORE_H
#define CORE_RUN_STORE_H

#include "host/core/plan/facts/residences.h"
#include "host/core/plan/stages/graph_plan.h"
#include "resource.h"

typedef struct {
    session_devices *devices;

    stored_resource *resources; /* by id; entry 0 is a placeholder */
    size_t resource_count, resource_capacity;

    residence_table residences;
    counted_copy **copies; /* by residence; the store is a user of each */
    size_t copy_capacity;

    uint64_t superseded_count; /* the host's, when the store last looked for successors */
} tensor_store;

/* Closing the store is safe even if this fails. */
bp_status open_store(tensor_store *store, session_devices *devices, bp_error *error);
void close_store(tensor_store *store);

/* Copies the name, and fills in the tensor's slot. */
bp_status add_resource(tensor_store *store, const char *name, bp_tensor tensor, bp_source source,
                       bp_resource *id, bp_error *error);
/* Null if there is no such id, or it has been released. */
const stored_resource *find_resource(const tensor_store *store, bp_resource id);
/* Ends a resource that has no residence left. Its id isn't used again. */
void retire_resource(tensor_store *store, bp_resource id);

/* Drops a residence and its copy. Those after it move down by one. The caller holds the host's lock
 * on budgets, and sees to the device's figures. */
void remove_residence(tensor_store *store, size_t index);
/* Moves an imported residence into a filled copy, of which the caller was a user. It takes the
 * lock. */
void replace_import(tensor_store *store, size_t index, counted_copy *fresh);

/* Lets go of all that the store holds on these devices, and marks just the state there as lost. The
 * other residences are numbered anew. */
void leave_devices(tensor_store *store, device_set left);

/* Adds a residence's bytes to a device's figures, or with a `sign` of -1 takes them off. */
void count_residence(const tensor_store *store, const residence *counted, int sign,
                     bp_usage *usage);

/* The memory that a location of a stage on `device` stands for. */
static inline bp_binding binding_at(const tensor_store *store, uint32_t device,
                                    const location *where) {
    if (where->residence)
        return store->copies[where->residence]->place;

    bp_buffer *buffer = store->devices->all[device].pool_buffers[where->pool][where->buffer].buffer;
    return (bp_binding){buffer, where->offset};
}

#endif
