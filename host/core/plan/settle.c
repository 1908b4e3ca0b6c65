/* Gives a node's weights and state a place on a device. */
#include "assigner.h"

static residence propose(const assigner *state, bp_resource id, uint32_t device,
                         const bp_packing *packing) {
    const resource *what = &state->session->resources[id];
    const session_device *where = &state->session->devices[device];
    uint32_t element =
        bp_block_values(what->tensor.type) == 1 ? bp_block_bytes(what->tensor.type) : 2;
    bool can_import =
        where->import && bytes_in_host(what) && (uintptr_t)bytes_in_host(what) % element == 0;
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

static bool has_machine_after(const bp_session *session, uint32_t device) {
    for (uint32_t d = device + 1; d < session->device_count; d++)
        if (session->active & BIT(d) && *session->devices[d].shared->info.machine)
            return true;
    return false;
}

/* Imported memory is usually page cache, which the system can take back. But another machine's
 * memory is better than reading the disk at each step. */
static uint64_t cost_of(const assigner *state, const residence *copy) {
    const session_device *where = &state->session->devices[copy->device];
    return copy->imported && !where->shared->budget_is_set &&
                   !has_machine_after(state->session, copy->device)
               ? 0
               : ROUND_UP(copy->packing.size, where->alignment);
}

static bp_status add_residence(assigner *state, residence copy, bp_error *error) {
    bp_session *session = state->session;
    if (!RESERVE(session->residences, session->residence_capacity, session->residence_count + 1))
        return NO_MEMORY(error);
    session->resources[copy.resource].last_residence = (uint32_t)session->residence_count;
    session->residences[session->residence_count++] = copy;
    state->work->ledgers[copy.device].taken += cost_of(state, &copy);
    return BP_OK;
}

/* Counts into `bytes` the copies that the node lacks there; or, with null, adds them. */
static bp_status each_new_copy(assigner *state, const candidate *job, uint32_t node,
                               bp_resource root, uint32_t device, uint64_t *bytes,
                               bp_error *error) {
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        if (!base || find_residence(state->session, job, base, device))
            continue;
        residence copy =
            propose(state, job->graph->tensors[base].slot, device, packing_of(job, device, base));
        if (bytes)
            *bytes += cost_of(state, &copy);
        else
            TRY(add_residence(state, copy, error));
    }
    for (bp_resource id = root; id;
         id = state->groups[id].next == root ? 0 : state->groups[id].next) {
        if (state->session->resources[id].last_residence)
            continue;
        residence copy = propose(state, id, device, NULL);
        if (bytes)
            *bytes += cost_of(state, &copy);
        else
            TRY(add_residence(state, copy, error));
    }
    return BP_OK;
}

uint64_t bytes_to_settle(const assigner *state, const candidate *job, uint32_t node,
                         bp_resource root, uint32_t device) {
    uint64_t bytes = 0;
    each_new_copy((assigner *)state, job, node, root, device, &bytes, NULL);
    return bytes;
}

bp_status settle(assigner *state, const candidate *job, uint32_t node, bp_resource root,
                 uint32_t device, bp_error *error) {
    return each_new_copy(state, job, node, root, device, NULL, error);
}

uint64_t holders_of(const bp_session *session, const candidate *job, uint32_t node) {
    uint64_t holders = session->active;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        for (uint32_t d = 0; base && d < session->device_count; d++)
            if (!find_residence(session, job, base, d))
                holders &= ~BIT(d);
    }
    return holders;
}

bp_status explain_refusal(assigner *state, const candidate *job, uint32_t node, uint64_t allowed,
                          bp_error *error) {
    const bp_session *session = state->session;
    char list[800] = "";
    state->was_refused = true;
    for (uint32_t d = 0; d < session->device_count; d++) {
        const bp_verdict *verdict = verdict_of(job, d, node);
        const ledger *bytes = &state->work->ledgers[d];
        char *end = list + strlen(list);
        size_t left = sizeof list - strlen(list);
        const char *name = session->devices[d].usage.device, *comma = *list ? "; " : "";
        if (!(session->active & BIT(d)))
            continue;
        if (!allowed || !verdict->supported)
            format_into(end, left, "%s%s: %s", comma, name,
                        verdict->supported ? "its state, or [placement], keeps it elsewhere"
                                           : verdict->reason);
        else
            format_into(end, left, "%s%s has %s%s%s%s", comma, name,
                        format_size(MIN(bytes->room, bytes->shared_room)).text,
                        bytes->reserve ? ", less " : "",
                        bytes->reserve ? format_size(bytes->reserve).text : "",
                        bytes->reserve ? " for scratch" : "");
    }
    if (allowed)
        return FAIL(error, BP_OUT_OF_MEMORY,
                    "the weights and state need %s, which doesn't fit (%s)",
                    format_size(unplaced_bytes(state->work)).text, list);
    return FAIL(error, BP_UNSUPPORTED, "no device can run node %u, %s (%s)", node,
                bp_op_name(job->graph->nodes[node].op), list);
}
