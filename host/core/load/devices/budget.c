#include "budget.h"

#include "identity.h"

/* The least that the user gave any route holds for the card. */
static void share_cap(const device_list *list, host_device *device) {
    for (size_t i = 0; i < list->count; i++) {
        const host_device *route = list->items[i];
        if (!is_same_card(device, route) || !route->budget_is_set)
            continue;

        if (!device->budget_is_set || route->budget < device->budget) {
            device->budget = route->budget;
            device->budget_is_set = true;
        }
    }
    device->report.memory_cap = device->budget_is_set ? device->budget : 0;
}

static bool is_cpu(const host_device *device) {
    return device->info.kind == BP_KIND_CPU;
}

static bool shares_memory(const host_device *device, const host_device *other) {
    if (device->info.memory_is_host)
        return other->info.memory_is_host && is_same_machine(device, other);
    return other == device || is_same_card(device, other);
}

/* The first CPU among the devices that share its memory, or else the first of them. Only a CPU's
 * plugin knows how much of the host's memory is really free. */
static host_device *find_account_owner(const device_list *list, host_device *device) {
    host_device *owner = device;
    for (size_t i = list->count; i--;) {
        host_device *other = list->items[i];
        if (shares_memory(device, other) && (is_cpu(other) || !is_cpu(owner)))
            owner = other;
    }
    return owner;
}

static void join_account(const device_list *list, host_device *device) {
    host_device *owner = find_account_owner(list, device);
    memory_account *account = &owner->own_account;
    device->account = account;

    /* A GPU's guess at the host's memory must not raise what the CPU found. The user's word may. */
    if (device == owner || !is_cpu(owner) || device->budget_is_set)
        account->limit = MAX(account->limit, device->budget);
    /* And a cap on the owner doesn't bind the others. */
    if (device == owner && device->info.memory_is_host)
        account->limit = MAX(account->limit, device->info.memory_free);
}

void share_memory(const device_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        share_cap(list, list->items[i]);
        join_account(list, list->items[i]);
    }
}

void device_charge(host_device *device, int64_t bytes) {
    pthread_mutex_lock(&device->lock);
    device->used += (uint64_t)bytes;
    __atomic_add_fetch(&device->account->used, (uint64_t)bytes, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&device->lock);
}

uint64_t device_room(host_device *device) {
    pthread_mutex_lock(&device->lock);
    uint64_t room = device->budget - MIN(device->budget, device->used);
    pthread_mutex_unlock(&device->lock);
    return room;
}

uint64_t account_room(const host_device *device) {
    uint64_t used = __atomic_load_n(&device->account->used, __ATOMIC_RELAXED);
    return device->account->limit - MIN(device->account->limit, used);
}
