#include "briefing.h"

#include <fnmatch.h>

static device_set sharers_of(const session_devices *devices, const host_device *shared) {
    device_set sharers = 0;
    for (uint32_t d = 0; d < devices->count; d++) {
        if (devices->all[d].shared->account == shared->account)
            sharers |= device_bit(d);
    }
    return sharers;
}

static device_facts describe_device(const session_devices *devices, const session_device *device,
                                    uint64_t ceiling) {
    host_device *shared = device->shared;
    uint64_t room = device_room(shared);
    if (ceiling) {
        uint64_t used = shared->budget - room;
        room = MIN(room, ceiling - MIN(used, ceiling));
    }

    return (device_facts){.asked = shared,
                          .name = shared->name,
                          .kind = shared->info.kind,
                          .has_host_memory = shared->info.memory_is_host != 0,
                          .is_remote = shared->info.machine[0] != 0,
                          .can_import = device->import != NULL,
                          .can_pin = device->pin != NULL,
                          .rates = rates_of(&shared->info),
                          .alignment = device->alignment,
                          .max_allocation = shared->max_allocation,
                          .room = room,
                          .has_user_budget = shared->budget_is_set,
                          .sharers = sharers_of(devices, shared),
                          .shared_room = account_room(shared),
                          .pools = device->pools};
}

/* Blocks of quantized values hold nothing wider than two bytes that a kernel reads whole. */
static bool is_importable(const stored_resource *weight) {
    uint32_t type = weight->tensor.type;
    uint32_t element_bytes = bp_block_values(type) == 1 ? bp_block_bytes(type) : 2;
    const char *bytes = bytes_in_host(weight);
    return bytes && (uintptr_t)bytes % element_bytes == 0;
}

static resource_facts describe_resource(const stored_resource *described, device_set ruled_to) {
    const host_copy *copy = &described->copy;
    return (resource_facts){.tensor = &described->tensor,
                            .ruled_to = ruled_to,
                            .can_import = is_importable(described),
                            .can_stream = bytes_in_host(described) || copy->is_promised,
                            .has_host_copy = copy->is_promised,
                            .pinned_on = copy->promised_pins};
}

void update_facts(briefing *brief, const tensor_store *store, const uint64_t *ceilings) {
    const session_devices *devices = store->devices;
    for (uint32_t d = 0; d < devices->count; d++)
        brief->devices[d] = describe_device(devices, &devices->all[d], ceilings ? ceilings[d] : 0);

    for (size_t id = 0; id < store->resource_count; id++)
        brief->resources[id] =
            describe_resource(&store->resources[id], brief->resources[id].ruled_to);
}

static bp_status apply_rule(const tensor_store *store, const placement_rule *rule,
                            resource_facts *resources, bp_error *error) {
    bool has_matched = false;
    for (size_t id = 1; id < store->resource_count; id++) {
        if (fnmatch(rule->pattern, store->resources[id].name, FNM_CASEFOLD) != 0)
            continue;

        /* If the rule's devices are all lost, anywhere is better than nowhere. */
        resources[id].ruled_to = rule->devices & store->devices->open;
        has_matched = true;
    }
    if (has_matched)
        return BP_OK;

    const stored_resource *example = find_resource(store, (bp_resource)(store->resource_count / 2));
    return FAIL(error, BP_INVALID,
                "%s: the pattern '%s' in [placement] matches no tensor; it must match a whole "
                "name such as %s, with * for any text",
                rule->origin, rule->pattern, example ? example->name : "a weight's");
}

static bp_status apply_rules(const tensor_store *store, resource_facts *resources,
                             bp_error *error) {
    size_t cursor = 0;
    placement_rule rule;
    while (next_placement_rule(store->devices->host, &cursor, &rule))
        TRY(apply_rule(store, &rule, resources, error));
    return BP_OK;
}

bp_status gather_facts(const tensor_store *store, const bp_graph *const *graphs, uint32_t count,
                       briefing *brief, bp_error *error) {
    const session_devices *devices = store->devices;
    plan_facts *facts = &brief->facts;
    brief->devices = NEW_ARRAY(device_facts, devices->count);
    brief->resources = NEW_ARRAY(resource_facts, store->resource_count);
    *facts = (plan_facts){.devices = brief->devices,
                          .device_count = devices->count,
                          .open = devices->open,
                          .resources = brief->resources,
                          .resource_count = store->resource_count,
                          .residences = &store->residences,
                          .surveys = NEW_ARRAY(graph_survey, count)};
    if (!brief->devices || !brief->resources || !facts->surveys)
        return NO_MEMORY(error);

    TRY(apply_rules(store, brief->resources, error));
    update_facts(brief, store, NULL);

    facts->graph_count = count;
    for (uint32_t g = 0; g < count; g++)
        TRY(survey_graph(graphs[g], facts->devices, facts->device_count, facts->open,
                         &facts->surveys[g], error));
    return BP_OK;
}

void free_briefing(briefing *brief) {
    for (uint32_t g = 0; g < brief->facts.graph_count; g++)
        free_survey(&brief->facts.surveys[g]);

    free(brief->facts.surveys);
    free(brief->devices);
    free(brief->resources);
}
