#include "copies.h"

#include <time.h>

/* A signal handler may cancel a session, and can't wake a thread that sleeps on a condition. */
#define FILLER_POLL_NS 500000

/* The list ----------------------------------------------------------------------------------- */

static size_t list_of(const weight_identity *identity) {
    return hash_bytes(0, identity, sizeof *identity) % COPY_LIST_COUNT;
}

counted_copy *next_copy(const bp_host *host, const weight_identity *identity,
                        const counted_copy *last) {
    if (!identity->owner)
        return NULL;

    counted_copy *copy = last ? last->next : host->copies[list_of(identity)];
    while (copy && memcmp(&copy->identity, identity, sizeof *identity) != 0)
        copy = copy->next;
    return copy;
}

/* The pointer that leads to a listed copy, or for any other the one at the end of its list. */
static counted_copy **link_to(bp_host *host, const counted_copy *copy) {
    counted_copy **link = &host->copies[list_of(&copy->identity)];
    while (*link && *link != copy)
        link = &(*link)->next;
    return link;
}

/* Counting ----------------------------------------------------------------------------------- */

counted_copy *add_copy(bp_host *host, const counted_copy *model) {
    counted_copy *copy = NEW_ARRAY(counted_copy, 1);
    if (!copy)
        return NULL;

    *copy = *model;
    copy->users = 1;
    hold_copy(copy->backing);
    if (copy->on_device)
        copy->on_device->tenants++;
    if (copy->identity.owner)
        *link_to(host, copy) = copy;
    return copy;
}

counted_copy *hold_copy(counted_copy *copy) {
    if (copy)
        copy->users++;
    return copy;
}

void free_if_vacant(slab *memory) {
    if (memory->tenants)
        return;

    if (memory->buffer)
        DEVICE_DO(memory->device, memory->device->plugin->table.free, memory->buffer);
    device_charge(memory->device, -(int64_t)memory->charged_bytes);
    free(memory);
}

static void free_host_block(host_block *block) {
    if (block->payer)
        device_charge(block->payer, -(int64_t)block->charged_bytes);

    free(block->area.memory);
    free(block);
}

// NOLINTNEXTLINE(misc-no-recursion): an import, its successor and that one's backing are the most
void drop_copy(bp_host *host, counted_copy *copy) {
    if (!copy || --copy->users)
        return;

    if (copy->identity.owner)
        *link_to(host, copy) = copy->next;

    if (copy->on_device) {
        copy->on_device->tenants--;
        free_if_vacant(copy->on_device);
    } else {
        free_host_block(copy->in_host);
    }

    drop_copy(host, copy->backing);
    drop_copy(host, copy->successor);
    free(copy);
}

uint64_t waive_charge(counted_copy *import) {
    slab *memory = import->on_device;
    uint64_t bytes = memory->charged_bytes;
    device_charge(memory->device, -(int64_t)bytes);
    memory->charged_bytes = 0;
    return bytes;
}

void restore_charge(counted_copy *import, uint64_t bytes) {
    if (import->successor)
        return;

    device_charge(import->on_device->device, (int64_t)bytes);
    import->on_device->charged_bytes += bytes;
}

void supersede_copy(bp_host *host, counted_copy *import, counted_copy *fresh) {
    if (import->users > 1 && !import->successor) {
        import->successor = hold_copy(fresh);
        __atomic_add_fetch(&host->superseded_count, 1, __ATOMIC_RELAXED);
        waive_charge(import);
    }
    drop_copy(host, import);
}

/* Pinning ------------------------------------------------------------------------------------ */

device_set pin_copy(const session_devices *devices, counted_copy *copy, device_set pin_on) {
    host_block *block = copy->in_host;
    pin_staging(devices, &block->area, pin_on & ~block->area.pinned_on);

    device_set pinned_on = pin_on & block->area.pinned_on;
    for (uint32_t d = 0; d < devices->count; d++)
        block->pin_users[d] += set_has(pinned_on, d);
    return pinned_on;
}

void unpin_copy(const session_devices *devices, counted_copy *copy, device_set pinned_on) {
    for (uint32_t d = 0; d < devices->count; d++) {
        if (set_has(pinned_on, d) && --copy->in_host->pin_users[d] == 0)
            unpin_staging(devices, &copy->in_host->area, device_bit(d));
    }
}

/* Filling ------------------------------------------------------------------------------------ */

bool claim_copy(counted_copy *copy, const void *filler) {
    const void *nobody = NULL;
    return !is_filled(copy) && __atomic_compare_exchange_n(&copy->filler, &nobody, filler, false,
                                                           __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

bool has_claim(const counted_copy *copy, const void *filler) {
    return !is_filled(copy) && __atomic_load_n(&copy->filler, __ATOMIC_RELAXED) == filler;
}

/* A filled copy keeps its filler, so that no late claim succeeds. */
void end_claim(counted_copy *copy, bool has_succeeded) {
    if (has_succeeded)
        __atomic_store_n(&copy->is_filled, true, __ATOMIC_RELEASE);
    else
        __atomic_store_n(&copy->filler, NULL, __ATOMIC_RELEASE);
}

bp_status await_filler(const session_devices *devices, const counted_copy *copy, bp_error *error) {
    while (!is_filled(copy) && __atomic_load_n(&copy->filler, __ATOMIC_RELAXED)) {
        TRY(check_cancelled(devices, error));
        nanosleep(&(struct timespec){.tv_nsec = FILLER_POLL_NS}, NULL);
    }
    return BP_OK;
}
