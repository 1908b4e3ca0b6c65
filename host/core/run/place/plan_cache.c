#include "plan_cache.h"

#include "host/core/plan/facts/survey.h"
#include "host/core/run/devices/buffers.h"

bp_status open_plan_cache(plan_cache *cache, session_devices *devices, uint32_t limit,
                          bp_error *error) {
    *cache =
        (plan_cache){.devices = devices, .entries = NEW_ARRAY(cached_plan, limit), .limit = limit};
    if (!cache->entries)
        return NO_MEMORY(error);
    return BP_OK;
}

void close_plan_cache(plan_cache *cache) {
    drop_plans(cache);
    free(cache->entries);
}

cached_plan *plan_with_serial(const plan_cache *cache, uint64_t serial) {
    for (uint32_t i = 0; i < cache->count; i++) {
        if (cache->entries[i].serial == serial)
            return &cache->entries[i];
    }
    return NULL;
}

static bool are_alike(const bp_partition *one, const bp_partition *other) {
    if (one->node_count != other->node_count || one->tensor_count != other->tensor_count)
        return false;

    size_t node_bytes = one->node_count * sizeof(bp_node);
    size_t tensor_bytes = one->tensor_count * sizeof(bp_tensor);
    return memcmp((const void *)one->nodes, (const void *)other->nodes, node_bytes) == 0 &&
           memcmp(one->tensors, other->tensors, tensor_bytes) == 0;
}

static cached_plan *plan_with_contents(const plan_cache *cache, const bp_partition *contents,
                                       uint64_t hash) {
    for (uint32_t i = 0; i < cache->count; i++) {
        const graph_plan *plan = cache->entries[i].plan;
        if (plan->hash == hash && are_alike(&plan->graph, contents))
            return &cache->entries[i];
    }
    return NULL;
}

cached_plan *find_plan(plan_cache *cache, const bp_graph *graph, uint64_t last_serial) {
    cached_plan *found = plan_with_serial(cache, last_serial);
    if (!found)
        found = plan_with_contents(cache, &graph->contents, graph->hash);

    if (found)
        found->last_used = ++cache->clock;
    return found;
}

static void empty_entry(const plan_cache *cache, cached_plan *entry) {
    release_executable(cache->devices, &entry->prepared);
    destroy_plan(entry->plan);
}

static void remove_entry(plan_cache *cache, cached_plan *entry) {
    empty_entry(cache, entry);
    *entry = cache->entries[--cache->count];
}

static cached_plan *least_recently_used(const plan_cache *cache) {
    cached_plan *oldest = cache->entries;
    for (uint32_t i = 1; i < cache->count; i++) {
        if (cache->entries[i].last_used < oldest->last_used)
            oldest = &cache->entries[i];
    }
    return oldest;
}

static cached_plan *make_room_for(plan_cache *cache, const graph_plan *plan) {
    cached_plan *entry = plan_with_contents(cache, &plan->graph, plan->hash);
    if (!entry && cache->count < cache->limit)
        return &cache->entries[cache->count++];

    if (!entry)
        entry = least_recently_used(cache);
    empty_entry(cache, entry);
    return entry;
}

void add_plan(plan_cache *cache, graph_plan *plan, executable prepared) {
    cached_plan *entry = make_room_for(cache, plan);
    uint64_t now = ++cache->clock;
    *entry = (cached_plan){.plan = plan, .prepared = prepared, .serial = now, .last_used = now};
}

/* Null if the device has room for another plan, or no plan holds memory there. */
static cached_plan *plan_in_the_way(const plan_cache *cache, uint32_t device) {
    cached_plan *oldest = NULL;
    uint64_t largest = 0;
    for (cached_plan *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        uint64_t bytes = private_bytes_on(entry->prepared.plan, device);
        largest = MAX(largest, bytes);
        if (bytes && (!oldest || entry->last_used < oldest->last_used))
            oldest = entry;
    }

    /* The next plan may be somewhat larger than any so far. */
    if (!oldest || room_on(&cache->devices->all[device]) >= largest + largest / 2)
        return NULL;
    return oldest;
}

void drop_plans_for_room(plan_cache *cache) {
    for (uint32_t d = 0; d < cache->devices->count; d++) {
        for (cached_plan *entry; (entry = plan_in_the_way(cache, d));)
            remove_entry(cache, entry);
    }
}

void mark_plans_stale(plan_cache *cache) {
    for (uint32_t i = 0; i < cache->count; i++)
        cache->entries[i].is_stale = true;
}

void drop_plans(plan_cache *cache) {
    while (cache->count)
        empty_entry(cache, &cache->entries[--cache->count]);
}

static bool uses_resource(const graph_plan *plan, bp_resource id) {
    for (uint32_t t = 1; t < plan->graph.tensor_count; t++) {
        const bp_tensor *tensor = &plan->tensors[t];
        if (tensor->base == t && is_resource(tensor) && tensor->slot == id)
            return true;
    }
    return false;
}

void drop_plans_using(plan_cache *cache, bp_resource id) {
    for (uint32_t i = cache->count; i--;) {
        if (uses_resource(cache->entries[i].plan, id))
            remove_entry(cache, &cache->entries[i]);
    }
}
