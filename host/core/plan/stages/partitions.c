#include "partitions.h"

typedef struct {
    const plan_facts *facts;
    const graph_survey *survey;
    const residence_table *residences;
    const value_routes *routes;
    graph_plan *plan;

    /* The numbering of the stage at hand, in both directions. */
    uint32_t *locals;    /* by the graph's tensor; 0 if the stage doesn't touch it */
    bp_value *originals; /* by the stage's tensor */
    uint32_t local_count;

    uint32_t streaming_stages; /* so far; they take turns at the ring's slots */
    uint64_t slot_used;
} extractor;

static void number_tensor(extractor *job, bp_value value) {
    if (!value || job->locals[value])
        return;

    job->locals[value] = job->local_count;
    job->originals[job->local_count++] = value;
}

/* A view's base must come before it. */
static uint32_t local_number(extractor *job, bp_value value) {
    number_tensor(job, job->plan->tensors[value].base);
    number_tensor(job, value);
    return job->locals[value];
}

static bp_status copy_nodes(extractor *job, stage *part, bp_error *error) {
    part->nodes = NEW_ARRAY(bp_node, part->report.node_count);
    if (!part->nodes)
        return NO_MEMORY(error);

    for (uint32_t t = 1; t < job->local_count; t++)
        job->locals[job->originals[t]] = 0;
    job->local_count = 1;

    for (uint32_t n = 0; n < part->report.node_count; n++) {
        bp_node *node = &part->nodes[n];
        *node = job->plan->nodes[part->report.first_node + n];
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            node->input[i] = local_number(job, node->input[i]);
        node->output = local_number(job, node->output);
    }
    return BP_OK;
}

/* Whether `second` lies right after `first` on both sides, with only padding between them. */
static bool follows_directly(const staged_copy *first, const staged_copy *second) {
    uint64_t distance = ROUND_UP(first->bytes, MIN_ALIGNMENT);
    return second->host_offset == first->host_offset + distance &&
           second->device_side.buffer == first->device_side.buffer &&
           second->device_side.offset == first->device_side.offset + distance;
}

static staged_copy joined(staged_copy first, const staged_copy *second) {
    first.bytes = ROUND_UP(first.bytes, MIN_ALIGNMENT) + second->bytes;
    return first;
}

/* Takes a neighbour of `added` out of the list, and makes it part of `added`. */
static bool absorb_neighbour(copy_list *list, staged_copy *added) {
    for (uint32_t i = 0; i < list->count; i++) {
        staged_copy *other = &list->copies[i];
        if (follows_directly(other, added))
            *added = joined(*other, added);
        else if (follows_directly(added, other))
            *added = joined(*added, other);
        else
            continue;

        *other = list->copies[--list->count];
        return true;
    }
    return false;
}

/* Neighbours travel as one copy. */
static void add_copy(copy_list *list, staged_copy added) {
    while (absorb_neighbour(list, &added))
        continue;

    list->copies[list->count++] = added;
}

static location take_ring_room(extractor *job, stage *part, bp_value value, uint64_t bytes) {
    if (!part->report.streamed_bytes) {
        job->streaming_stages++;
        job->slot_used = 0;
    }

    uint32_t slot = (job->streaming_stages - 1) % RING_SLOTS;
    location where = {.value = value, .pool = POOL_RING, .buffer = slot, .offset = job->slot_used};
    job->slot_used += ROUND_UP(bytes, job->facts->devices[part->device].alignment);

    job->plan->pools[part->device].bytes[POOL_RING][slot] = job->plan->assignment.slot_bytes;
    part->report.streamed_bytes += bytes;
    return where;
}

/* A weight with no residence on the stage's device is streamed. */
static location bind_resource(extractor *job, stage *part, bp_value value, bp_tensor *local) {
    uint32_t held = residence_for(job->survey, job->residences, value, part->device);
    if (!held)
        return take_ring_room(job, part, value, local->size);

    const bp_packing *packing = &job->residences->entries[held].packing;
    local->layout = packing->layout;
    local->size = packing->size;
    return (location){.value = value, .residence = held};
}

static location bind_exchanged(const extractor *job, uint32_t s, bp_value value, bp_tensor *local) {
    stage *part = &job->plan->stages[s];
    const layout_block *block = exchange_block(job->routes, part->device, value);
    const layout_block *staged = &job->plan->staged[value];
    location where = {
        .value = value, .pool = POOL_EXCHANGE, .buffer = block->buffer, .offset = block->offset};
    staged_copy copy = {.device_side = where, .host_offset = staged->offset, .bytes = local->size};

    bool is_made_here = local->role != BP_ROLE_INPUT && job->routes->producers[value] == s;
    local->role = is_made_here ? BP_ROLE_OUTPUT : BP_ROLE_INPUT;

    if (is_made_here && staged->size) {
        add_copy(&part->stores, copy);
        part->report.bytes_out += copy.bytes;
    } else if (!is_made_here && block->first == s) {
        add_copy(&part->loads, copy);
        part->report.bytes_in += copy.bytes;
    }
    return where;
}

static void copy_tensor(extractor *job, uint32_t s, uint32_t index) {
    stage *part = &job->plan->stages[s];
    bp_value value = job->originals[index];
    bp_tensor *local = &part->tensors[index];
    *local = job->plan->tensors[value];
    local->base = job->locals[local->base];

    if (local->base != index) {
        local->role = part->tensors[local->base].role;
        local->layout = part->tensors[local->base].layout;
    } else if (is_resource(local)) {
        local->slot = part->partition.binding_count++;
        part->locations[local->slot] = bind_resource(job, part, value, local);
    } else if (job->routes->is_exchanged[value]) {
        local->slot = part->partition.binding_count++;
        part->locations[local->slot] = bind_exchanged(job, s, value, local);
    }
}

static bp_status allocate_tensors(const extractor *job, stage *part, bp_error *error) {
    uint32_t exchanged = 0;
    uint32_t resources = 0;
    for (uint32_t t = 1; t < job->local_count; t++) {
        exchanged += job->routes->is_exchanged[job->originals[t]];
        resources += is_resource(&job->plan->tensors[job->originals[t]]);
    }

    part->tensors = NEW_ARRAY(bp_tensor, job->local_count);
    part->locations = NEW_ARRAY(location, exchanged + resources);
    part->loads.copies = NEW_ARRAY(staged_copy, exchanged);
    part->stores.copies = NEW_ARRAY(staged_copy, exchanged);
    if (!part->tensors || !part->locations || !part->loads.copies || !part->stores.copies)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status extract_partition(extractor *job, uint32_t s, bp_error *error) {
    stage *part = &job->plan->stages[s];
    TRY(copy_nodes(job, part, error));
    TRY(allocate_tensors(job, part, error));

    part->partition = (bp_partition){.size = sizeof(bp_partition),
                                     .node_count = part->report.node_count,
                                     .node_stride = sizeof(bp_node),
                                     .tensor_count = job->local_count,
                                     .tensor_stride = sizeof(bp_tensor),
                                     .nodes = part->nodes,
                                     .tensors = part->tensors};
    for (uint32_t t = 1; t < job->local_count; t++)
        copy_tensor(job, s, t);
    return BP_OK;
}

bp_status extract_partitions(const plan_facts *facts, const graph_survey *survey,
                             const residence_table *residences, const value_routes *routes,
                             graph_plan *plan, bp_error *error) {
    extractor job = {.facts = facts,
                     .survey = survey,
                     .residences = residences,
                     .routes = routes,
                     .plan = plan,
                     .locals = NEW_ARRAY(uint32_t, plan->graph.tensor_count),
                     .originals = NEW_ARRAY(bp_value, plan->graph.tensor_count)};

    bp_status status = BP_OK;
    if (!job.locals || !job.originals)
        status = NO_MEMORY(error);
    for (uint32_t s = 0; status == BP_OK && s < plan->stage_count; s++)
        status = extract_partition(&job, s, error);

    free(job.locals);
    free(job.originals);
    return status;
}
