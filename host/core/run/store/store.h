/* What this folder offers: a session's weights and state, and the device memory that holds them.
 *
 *   loading.h       gives planned residences their memory and contents
 *   host_copies.h   copies in host memory, to stream from
 *   packing.h       turns an imported weight into its device's own layout */
#ifndef CORE_RUN_STORE_H
#define CORE_RUN_STORE_H

#include "host/core/plan/facts/residences.h"
#include "host/core/plan/stages/graph_plan.h"
#include "resource.h"

typedef struct {
    uint32_t device;
    bp_buffer *buffer;
    uint64_t charged_bytes; /* against the device's budget */
} owned_buffer;

typedef struct {
    session_devices *devices;

    stored_resource *resources; /* by id; entry 0 is a placeholder */
    size_t resource_count, resource_capacity;

    residence_table residences;
    bp_binding *places; /* by residence */
    size_t place_capacity;

    owned_buffer *buffers; /* that the places are in */
    size_t buffer_count, buffer_capacity;
} tensor_store;

/* Closing the store is safe even if this fails. */
bp_status open_store(tensor_store *store, session_devices *devices, bp_error *error);
void close_store(tensor_store *store);

/* Copies the name, and fills in the tensor's slot. */
bp_status add_resource(tensor_store *store, const char *name, bp_tensor tensor, bp_source source,
                       bp_resource *id, bp_error *error);
/* Null if there is no such id. */
const stored_resource *find_resource(const tensor_store *store, bp_resource id);

/* Frees all but the first `kept` buffers. */
void free_buffers_after(tensor_store *store, size_t kept);
/* Gives an imported residence another buffer, and frees the one that it had to itself. */
void replace_import(tensor_store *store, uint32_t device, bp_buffer *import, bp_buffer *fresh,
                    uint64_t charged_bytes);

/* Frees all that the store holds on these devices, and marks just the state there as lost. The
 * other residences are numbered anew. */
void leave_devices(tensor_store *store, device_set left);

/* Adds a residence's bytes to its device's figures. */
void count_residence(const tensor_store *store, const residence *counted, bp_usage *usage);

/* The memory that a location of a stage on `device` stands for. */
static inline bp_binding binding_at(const tensor_store *store, uint32_t device,
                                    const location *where) {
    if (where->residence)
        return store->places[where->residence];

    bp_buffer *buffer = store->devices->all[device].pool_buffers[where->pool][where->buffer].buffer;
    return (bp_binding){buffer, where->offset};
}

#endif
