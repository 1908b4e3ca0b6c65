/* Turns graphs into plans, all or nothing, and keeps the plans in a bounded cache. */
#include "session.h"

/* Each retry bans nodes or keeps more memory back, so real cases settle in two or three. */
#define MOST_ATTEMPTS 200

static void decline(bp_verdict *verdict, const char *reason) {
    verdict->supported = 0;
    format_into(verdict->reason, sizeof verdict->reason, "%s", reason);
}

/* The host's own reasons to keep a node off a device, whatever its plugin says. */
static void apply_host_limits(const session_device *device, const candidate *job,
                              const bp_packing *packings, uint32_t index, bp_verdict *verdict) {
    const bp_node *node = &job->graph->nodes[index];
    size_t known = MIN(device->table->node_size, sizeof *node);
    verdict->reason[sizeof verdict->reason - 1] = 0;
    if (!verdict->supported && !*verdict->reason)
        decline(verdict, "its plugin doesn't support it");
    if (!all_zero((const char *)node + known, sizeof *node - known))
        decline(verdict, "its plugin is too old for this node's fields");
    if (*device->shared->deny_ops && list_has(device->shared->deny_ops, bp_op_name(node->op)))
        decline(verdict, "deny_ops lists it");
    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = job->graph->tensors[node_operand(node, i)].base;
        if (MAX(job->graph->tensors[base].size, packings[base].size) >
            device->shared->max_allocation)
            decline(verdict, "a tensor is larger than one allocation may be");
    }
}

static bp_status survey_device(const session_device *device, uint32_t d, candidate *job,
                               bp_error *error) {
    const bp_partition *contents = &job->graph->contents;
    bp_packing *packings = job->packings + (size_t)d * contents->tensor_count;
    bp_verdict *verdicts = verdict_of(job, d, 0);
    /* An older plugin must not see a node that it can't read: it gets one with no op instead. */
    bp_partition visible = *contents;
    bp_node *nodes = NEW_ARRAY(bp_node, contents->node_count);
    if (!nodes)
        return NO_MEMORY(error);
    size_t known = MIN(device->table->node_size, sizeof *nodes);
    for (uint32_t n = 0; n < contents->node_count; n++) {
        memcpy(&nodes[n], &job->graph->nodes[n], known);
        if (!all_zero((const char *)&job->graph->nodes[n] + known, sizeof *nodes - known))
            nodes[n].op = 0;
    }
    visible.nodes = nodes;
    bp_status status = DEVICE_CALL(device->shared, device->table->supports, error, &visible,
                                   verdicts, sizeof *verdicts);
    if (status == BP_OK && device->packing)
        DEVICE_DO(device->shared, device->packing->choose, &visible, packings);
    free(nodes);
    TRY(status);
    for (bp_value t = 0; t < contents->tensor_count; t++)
        if (job->graph->tensors[t].role != BP_ROLE_WEIGHT || !packings[t].layout ||
            !packings[t].size || !packings[t].unit)
            packings[t] = (bp_packing){0};
    for (uint32_t n = 0; n < contents->node_count; n++)
        apply_host_limits(device, job, packings, n, &verdicts[n]);
    return BP_OK;
}

static bp_status survey(bp_session *session, candidate *job, bp_error *error) {
    size_t nodes = job->graph->contents.node_count;
    job->verdicts = NEW_ARRAY(bp_verdict, session->device_count * nodes);
    job->packings =
        NEW_ARRAY(bp_packing, (size_t)session->device_count * job->graph->contents.tensor_count);
    job->device = NEW_ARRAY(uint8_t, nodes);
    job->wanted = NEW_ARRAY(uint8_t, nodes);
    if (!job->verdicts || !job->packings || !job->device || !job->wanted)
        return NO_MEMORY(error);
    for (uint32_t d = 0; d < session->device_count; d++)
        TRY(survey_device(&session->devices[d], d, job, error));
    return BP_OK;
}

/* What the new plans would add on a device: larger pools, and memory of their own. */
static uint64_t working_bytes(const placement *work, uint32_t d) {
    uint64_t total = 0;
    for (int kind = 0; kind < POOL_COUNT; kind++) {
        for (int i = 0; i < BP_MAX_SCRATCH_BUFFERS; i++) {
            uint64_t held = work->session->devices[d].pools[kind].bytes[i], needed = held;
            for (uint32_t g = 0; g < work->count; g++)
                needed = MAX(needed, work->candidates[g].plan->pool_bytes[d][kind][i]);
            total += needed - held;
        }
    }
    for (uint32_t g = 0; g < work->count; g++) {
        const graph_plan *plan = work->candidates[g].plan;
        for (uint32_t s = 0; s < plan->stage_count; s++)
            total += plan->stages[s].device == d ? plan->stages[s].needs.private_bytes : 0;
    }
    return total;
}

/* Scratch is known only once the stages are prepared. Where it doesn't fit beside the weights, this
 * keeps that much back and asks for another attempt. */
static bp_status check_fit(placement *work, bool *retry, bp_error *error) {
    for (uint32_t d = 0; d < work->session->device_count; d++) {
        uint64_t working = working_bytes(work, d), bit = (uint64_t)1 << d;
        if (work->taken[d] + working <= work->room[d])
            continue;
        if (!work->taken[d] && work->avoided & bit)
            return FAIL(
                error, BP_OUT_OF_MEMORY,
                "%s has %s left, but the graph needs %s of scratch there; use smaller batches",
                work->session->devices[d].usage.device, format_size(work->room[d]).text,
                format_size(working).text);
        work->avoided |= work->taken[d] ? 0 : bit;
        work->reserve[d] = working;
        *retry = true;
    }
    return BP_OK;
}

static void discard_attempt(placement *work) {
    for (uint32_t g = 0; g < work->count; g++) {
        destroy_plan(work->session, work->candidates[g].plan);
        work->candidates[g].plan = NULL;
    }
    drop_residences(work->session, work->first_new_residence);
}

static bp_status find_plans(placement *work, bp_error *error) {
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        bool retry = false;
        discard_attempt(work);
        TRY(assign_devices(work, error));
        for (uint32_t g = 0; !retry && g < work->count; g++) {
            bp_status status = build_plan(work->session, &work->candidates[g], error);
            retry = status == BP_UNSUPPORTED;
            if (!retry)
                TRY(status);
        }
        if (!retry)
            TRY(check_fit(work, &retry, error));
        if (!retry)
            return BP_OK;
    }
    return FAIL(error, BP_FAILED,
                "found no way to split the graph in %d attempts; try fewer devices", MOST_ATTEMPTS);
}

static bp_status report_fallbacks(bp_session *session, const candidate *job, bp_error *error) {
    for (uint32_t n = 0; n < job->graph->contents.node_count; n++) {
        uint32_t op = job->graph->nodes[n].op;
        bool *warned = &session->warned_about[op % COUNT_OF(session->warned_about)];
        if (job->device[n] <= job->wanted[n] || *warned)
            continue;
        const char *wanted = session->devices[job->wanted[n]].usage.device,
                   *reason = verdict_of(job, job->wanted[n], n)->reason;
        if (host_setting(session->host, "strict")->number)
            return FAIL(error, BP_UNSUPPORTED,
                        "%s declined %s (%s), and host.strict forbids moving it to a slower device",
                        wanted, bp_op_name(op), reason);
        host_log(session->host, BP_LOG_WARNING, "%s runs on %s, because %s declined it: %s",
                 bp_op_name(op), session->devices[job->device[n]].usage.device, wanted, reason);
        *warned = true;
    }
    return BP_OK;
}

static void cache_plan(bp_session *session, graph_plan *added) {
    uint32_t slot = 0;
    if (session->plan_count < session->plan_limit) {
        slot = session->plan_count++;
    } else {
        for (uint32_t i = 1; i < session->plan_count; i++)
            if (session->plans[i]->last_used < session->plans[slot]->last_used)
                slot = i;
        destroy_plan(session, session->plans[slot]);
    }
    added->serial = added->last_used = ++session->clock;
    charge_plan(session, added);
    session->plans[slot] = added;
}

static bp_status place_all(placement *work, bp_error *error) {
    bp_session *session = work->session;
    for (uint32_t d = 0; d < session->device_count; d++)
        work->room[d] = device_room(session->devices[d].shared);
    for (uint32_t g = 0; g < work->count; g++)
        TRY(survey(session, &work->candidates[g], error));
    TRY(find_plans(work, error));
    for (uint32_t g = 0; g < work->count; g++)
        TRY(report_fallbacks(session, &work->candidates[g], error));
    for (uint32_t g = 0; g < work->count; g++)
        TRY(reserve_for_plan(session, work->candidates[g].plan, error));
    return commit_residences(session, work->first_new_residence, error);
}

static bp_status seal(bp_graph *graph, bp_error *error) {
    TRY(bp_graph_status(graph, error));
    if (!graph->contents.node_count)
        return FAIL(error, BP_INVALID, "the graph has no nodes");
    if (!graph->sealed)
        graph->hash =
            hash_bytes(hash_bytes(0, graph->nodes, graph->contents.node_count * sizeof(bp_node)),
                       graph->tensors, graph->contents.tensor_count * sizeof(bp_tensor));
    graph->sealed = true;
    return BP_OK;
}

graph_plan *last_plan_of(const bp_graph *graph) {
    for (uint32_t i = 0; i < graph->session->plan_count; i++)
        if (graph->session->plans[i]->serial == graph->plan_serial)
            return graph->session->plans[i];
    return NULL;
}

static graph_plan *cached_plan(bp_graph *graph) {
    bp_session *session = graph->session;
    graph_plan *found = last_plan_of(graph);
    for (uint32_t i = 0; !found && i < session->plan_count; i++) {
        graph_plan *plan = session->plans[i];
        if (plan->hash == graph->hash && plan->node_count == graph->contents.node_count &&
            plan->tensor_count == graph->contents.tensor_count &&
            memcmp((const void *)plan->nodes, (const void *)graph->nodes,
                   plan->node_count * sizeof(bp_node)) == 0 &&
            memcmp(plan->tensors, graph->tensors, plan->tensor_count * sizeof(bp_tensor)) == 0)
            found = plan;
    }
    if (found) {
        graph->plan_serial = found->serial;
        found->last_used = ++session->clock;
    }
    return found;
}

static bp_status place_graphs(bp_session *session, bp_graph *const *graphs, uint32_t count,
                              bp_error *error) {
    if (!session->host)
        return FAIL(error, BP_INVALID, "a session without a host can't run graphs");
    for (uint32_t g = 0; g < count; g++) {
        if (graphs[g]->session != session)
            return FAIL(error, BP_INVALID, "graph %u belongs to another session", g);
        TRY(seal(graphs[g], error));
    }
    placement work = {.session = session,
                      .first_new_residence = session->residence_count,
                      .candidates = NEW_ARRAY(candidate, count)};
    if (!work.candidates)
        return NO_MEMORY(error);
    session->results_of = NULL;
    for (uint32_t g = 0; g < count; g++)
        if (!cached_plan(graphs[g]))
            work.candidates[work.count++].graph = graphs[g];
    bp_status status = place_all(&work, error);
    if (status != BP_OK)
        discard_attempt(&work);
    for (uint32_t g = 0; g < work.count; g++) {
        candidate *job = &work.candidates[g];
        if (job->plan)
            cache_plan(session, job->plan);
        free(job->verdicts);
        free(job->packings);
        free(job->device);
        free(job->wanted);
    }
    free(work.candidates);
    for (uint32_t g = 0; g < count; g++)
        cached_plan(graphs[g]);
    return status;
}

bp_status bp_session_place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                           bp_error *error) {
    ENSURE_ERROR(error);
    return spend_cancel(session, place_graphs(session, graphs, count, error));
}

bp_status plan_for(bp_graph *graph, graph_plan **result, bp_error *error) {
    TRY(seal(graph, error));
    *result = cached_plan(graph);
    if (!*result) {
        TRY(place_graphs(graph->session, &graph, 1, error));
        *result = last_plan_of(graph);
    }
    return BP_OK;
}

const bp_partition_report *bp_graph_partition(const bp_graph *graph, uint32_t index) {
    const graph_plan *plan = last_plan_of(graph);
    return plan && index < plan->stage_count ? &plan->stages[index].report : NULL;
}
