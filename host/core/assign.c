/* Gives each node a device. Weights fill the devices in order of preference, state goes where the
 * work around it is, and other nodes follow the last weight, so that few values cross. */
#include "session.h"

/* State that one node touches together must live together. Groups form a union-find by resource. */
typedef struct {
    bp_resource parent;
    bp_resource next; /* a ring of the group's members */
    uint64_t allowed; /* at the root: devices that take all of the group's nodes */
} state_group;

typedef struct {
    placement *work;
    bp_session *session;
    state_group *groups;
    uint64_t *banned; /* by state: devices where it left no room for the weights that it meets */
    bool start_over;
    bool unpacked[MAX_DEVICES_IN_USE]; /* use weights in place, as copies wouldn't fit */
    uint64_t full;                     /* devices that have turned a weight away */
    uint32_t home;                     /* of the last weight */
} assigner;

#define BIT(device) ((uint64_t)1 << (device))

static const bp_packing *packing_of(const candidate *job, uint32_t device, bp_value base) {
    return &job->packings[(size_t)device * job->graph->contents.tensor_count + base];
}

uint32_t find_residence(const bp_session *session, const candidate *job, bp_value base,
                        uint32_t device) {
    uint32_t index = session->resources[job->graph->tensors[base].slot].last_residence;
    for (; index; index = session->residences[index].previous) {
        const residence *copy = &session->residences[index];
        if (copy->device == device &&
            (!copy->packing.layout ||
             copy->packing.layout == packing_of(job, device, base)->layout))
            break;
    }
    return index;
}

void drop_residences(bp_session *session, size_t keep) {
    while (session->residence_count > keep) {
        const residence *copy = &session->residences[--session->residence_count];
        session->resources[copy->resource].last_residence = copy->previous;
    }
}

static residence propose(const assigner *state, bp_resource id, uint32_t device,
                         const bp_packing *packing) {
    const resource *what = &state->session->resources[id];
    const session_device *where = &state->session->devices[device];
    uint32_t element =
        bp_block_values(what->tensor.type) == 1 ? bp_block_bytes(what->tensor.type) : 2;
    bool can_import =
        where->import && what->source.data && (uintptr_t)what->source.data % element == 0;
    residence copy = {.resource = id,
                      .device = device,
                      .previous = what->last_residence,
                      .packing = {.size = what->tensor.size, .unit = 1}};
    bool packs = packing && packing->layout && !(can_import && state->unpacked[device]);
    if (packs && can_import && packing->flags & BP_PACKING_CAN_WAIT)
        copy.deferred = *packing;
    else if (packs)
        copy.packing = *packing;
    copy.imported = can_import && !copy.packing.layout;
    return copy;
}

/* Imported memory is usually page cache, which the system can take back. */
static uint64_t cost_of(const assigner *state, const residence *copy) {
    const session_device *where = &state->session->devices[copy->device];
    return copy->imported && !where->shared->budget_is_set
               ? 0
               : ROUND_UP(copy->packing.size, where->alignment);
}

static bp_status add_residence(assigner *state, residence copy, bp_error *error) {
    bp_session *session = state->session;
    if (!RESERVE(session->residences, session->residence_capacity, session->residence_count + 1))
        return NO_MEMORY(error);
    session->resources[copy.resource].last_residence = (uint32_t)session->residence_count;
    session->residences[session->residence_count++] = copy;
    state->work->taken[copy.device] += cost_of(state, &copy);
    return BP_OK;
}

static bp_resource group_root(state_group *groups, bp_resource id) {
    while (groups[id].parent != id)
        id = groups[id].parent = groups[groups[id].parent].parent;
    return id;
}

static uint64_t allowed_devices(const bp_session *session, const candidate *job, uint32_t node) {
    uint64_t allowed = 0;
    for (uint32_t d = 0; d < session->device_count; d++)
        allowed |= verdict_of(job, d, node)->supported ? BIT(d) : 0;
    return allowed;
}

/* The base of a node's operand if it has this role, and is the first operand with that base. */
static bp_value operand_base(const candidate *job, uint32_t node, int index, uint32_t role) {
    const bp_tensor *tensors = job->graph->tensors;
    bp_value base = tensors[node_operand(&job->graph->nodes[node], index)].base;
    if (tensors[base].role != role)
        return 0;
    for (int earlier = 0; earlier < index; earlier++)
        if (tensors[node_operand(&job->graph->nodes[node], earlier)].base == base)
            return 0;
    return base;
}

/* Joins the groups of a node's state, and returns their root; 0 if it has none. */
static bp_resource join_state(state_group *groups, const candidate *job, uint32_t node) {
    bp_resource root = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_STATE);
        bp_resource other = base ? group_root(groups, job->graph->tensors[base].slot) : 0;
        if (other && root && other != root) {
            bp_resource next = groups[root].next;
            groups[root].next = groups[other].next;
            groups[other].next = next;
            groups[other].parent = root;
            groups[root].allowed &= groups[other].allowed;
        } else if (other) {
            root = other;
        }
    }
    return root;
}

static void group_state(assigner *state) {
    const bp_session *session = state->session;
    for (bp_resource id = 0; id < session->resource_count; id++) {
        uint32_t placed = session->resources[id].last_residence;
        state->groups[id] = (state_group){
            id, id, placed ? BIT(session->residences[placed].device) : ~state->banned[id]};
    }
    for (uint32_t g = 0; g < state->work->count; g++) {
        const candidate *job = &state->work->candidates[g];
        for (uint32_t n = 0; n < job->graph->contents.node_count; n++) {
            bp_resource root = join_state(state->groups, job, n);
            if (root)
                state->groups[root].allowed &= allowed_devices(session, job, n);
        }
    }
}

/* What running a node on a device would add there. With `commit`, adds it. */
static bp_status settle(assigner *state, const candidate *job, uint32_t node, bp_resource root,
                        uint32_t device, bool commit, uint64_t *bytes, bp_error *error) {
    *bytes = 0;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        if (!base || find_residence(state->session, job, base, device))
            continue;
        residence copy =
            propose(state, job->graph->tensors[base].slot, device, packing_of(job, device, base));
        *bytes += cost_of(state, &copy);
        if (commit)
            TRY(add_residence(state, copy, error));
    }
    for (bp_resource id = root; id;
         id = state->groups[id].next == root ? 0 : state->groups[id].next) {
        if (state->session->resources[id].last_residence)
            continue;
        residence copy = propose(state, id, device, NULL);
        *bytes += cost_of(state, &copy);
        if (commit)
            TRY(add_residence(state, copy, error));
    }
    return BP_OK;
}

/* Whether a node has weights at all, and on which devices all of them already are. */
static bool find_weights(const bp_session *session, const candidate *job, uint32_t node,
                         uint64_t *holders) {
    bool found = false;
    *holders = UINT64_MAX;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        found |= base != 0;
        for (uint32_t d = 0; base && d < session->device_count; d++)
            if (!find_residence(session, job, base, d))
                *holders &= ~BIT(d);
    }
    return found;
}

static uint64_t unplaced_bytes(const placement *work) {
    uint64_t total = 0;
    for (bp_resource id = 1; id < work->session->resource_count; id++) {
        const resource *what = &work->session->resources[id];
        bool used = false;
        for (uint32_t g = 0; g < work->count; g++) {
            const bp_graph *graph = work->candidates[g].graph;
            used |= id < graph->resource_capacity && graph->resource_values[id];
        }
        if (used && (!what->last_residence || what->last_residence >= work->first_new_residence))
            total += what->tensor.size;
    }
    return total;
}

static bp_status explain_refusal(const assigner *state, const candidate *job, uint32_t node,
                                 uint64_t allowed, bp_error *error) {
    const bp_session *session = state->session;
    char list[800] = "";
    for (uint32_t d = 0; d < session->device_count; d++) {
        const bp_verdict *verdict = verdict_of(job, d, node);
        char *end = list + strlen(list);
        size_t left = sizeof list - strlen(list);
        const char *name = session->devices[d].usage.device, *comma = d ? "; " : "";
        if (allowed & BIT(d))
            format_into(end, left, "%s%s has %s, less %s for scratch", comma, name,
                        format_size(state->work->room[d]).text,
                        format_size(state->work->reserve[d]).text);
        else
            format_into(end, left, "%s%s: %s", comma, name,
                        verdict->supported ? "the node's state is, or must be, elsewhere"
                                           : verdict->reason);
    }
    if (allowed)
        return FAIL(error, BP_OUT_OF_MEMORY,
                    "the weights and state need %s, which doesn't fit (%s)",
                    format_size(unplaced_bytes(state->work)).text, list);
    return FAIL(error, BP_UNSUPPORTED, "no device can run node %u, %s (%s)", node,
                bp_op_name(job->graph->nodes[node].op), list);
}

/* The first of `devices` with room for the node, or -1. */
static int first_with_room(assigner *state, const candidate *job, uint32_t node, bp_resource root,
                           uint64_t devices) {
    const placement *work = state->work;
    for (uint32_t d = 0; d < state->session->device_count; d++) {
        uint64_t bytes;
        if (!(devices & BIT(d)) || settle(state, job, node, root, d, false, &bytes, NULL) != BP_OK)
            continue;
        if (!bytes || work->taken[d] + bytes + work->reserve[d] <= work->room[d])
            return (int)d;
        /* Small weights that would still fit aren't worth crossing back for. */
        if (work->taken[d])
            state->full |= BIT(d);
    }
    return -1;
}

static bp_status assign_node(assigner *state, candidate *job, uint32_t node, bp_error *error) {
    bp_resource root = join_state(state->groups, job, node);
    uint64_t allowed = allowed_devices(state->session, job, node) &
                       (root ? state->groups[root].allowed : UINT64_MAX);
    uint64_t holders, usable = allowed & ~state->work->avoided, bytes;
    bool has_weights = find_weights(state->session, job, node, &holders);
    const uint64_t choices[] = {usable & (has_weights ? holders : BIT(state->home)),
                                usable & ~state->full, usable, allowed};
    int device = -1;
    for (size_t i = 0; device < 0 && i < COUNT_OF(choices); i++)
        device = first_with_room(state, job, node, root, choices[i]);
    uint32_t placed = state->session->resources[root].last_residence;
    if (device < 0 && placed >= state->work->first_new_residence) {
        uint32_t cramped = state->session->residences[placed].device;
        state->banned[root] |= BIT(cramped);
        state->start_over = cramped + 1 < state->session->device_count;
    }
    if (device < 0)
        return explain_refusal(state, job, node, allowed, error);
    /* A node that was only declined at home is a detour; the work goes on there afterwards. */
    bool declined = !(allowed & BIT(state->home));
    job->device[node] = (uint8_t)device;
    job->wanted[node] =
        (uint8_t)(declined && !verdict_of(job, state->home, node)->supported ? state->home
                                                                             : (uint32_t)device);
    if (has_weights && !declined)
        state->home = (uint32_t)device;
    if (root)
        state->groups[root].allowed = BIT(device);
    return settle(state, job, node, root, (uint32_t)device, true, &bytes, error);
}

static bp_status assign_once(assigner *state, bp_error *error) {
    placement *work = state->work;
    uint32_t device_count = state->session->device_count, first = 0;
    drop_residences(state->session, work->first_new_residence);
    group_state(state);
    state->full = 0;
    state->start_over = false;
    uint64_t total = unplaced_bytes(work), elsewhere = 0;
    for (uint32_t d = 0; d < device_count; d++) {
        work->taken[d] = 0;
        state->unpacked[d] = total - MIN(total, elsewhere) > work->room[d] / 10 * 9;
        elsewhere += MIN(work->room[d], total);
        if (first == d && work->avoided & BIT(d) && d + 1 < device_count)
            first++;
    }
    for (uint32_t g = 0; g < work->count; g++) {
        state->home = first;
        for (uint32_t n = 0; n < work->candidates[g].graph->contents.node_count; n++)
            TRY(assign_node(state, &work->candidates[g], n, error));
    }
    return BP_OK;
}

bp_status assign_devices(placement *work, bp_error *error) {
    size_t count = work->session->resource_count;
    assigner state = {.work = work,
                      .session = work->session,
                      .groups = NEW_ARRAY(state_group, count),
                      .banned = NEW_ARRAY(uint64_t, count)};
    bp_status status = state.groups && state.banned ? assign_once(&state, error) : NO_MEMORY(error);
    /* Each new start bans one more device for some state, so this ends. */
    while (state.start_over)
        status = assign_once(&state, error);
    free(state.groups);
    free(state.banned);
    return status;
}
