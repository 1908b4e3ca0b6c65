/* The size of scratch is known only once nodes have their devices, and a plugin may refuse a stage
 * that it had accepted node by node. So the planner tries again with what it has learnt, until the
 * plans fit. */
#include "planner.h"

#include "assign/assign.h"
#include "precedent.h"
#include "ranking.h"
#include "stages/stages.h"

/* Each retry bans nodes or keeps more memory back, so real cases settle in two or three. */
#define MOST_ATTEMPTS 200

/* The memory that is kept for the plans of later graphs is at most this part of a device's room. */
#define SPARE_PLAN_SHARE 64

typedef struct {
    const plan_facts *facts;
    placement *planned;
    candidate *candidates;
    uint32_t candidate_count;
    memory_ledger ledger;
    assign_limits limits;
} search;

uint64_t widen_for_placement(pool_sizes *pools, const placement *planned, uint32_t device) {
    uint64_t added = 0;
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        const planned_graph *graph = &planned->graphs[g];
        added += widen_pools(pools, &graph->now->pools[device]);
        if (graph->later)
            added += widen_pools(pools, &graph->later->pools[device]);
    }
    return added;
}

uint64_t working_bytes(const plan_facts *facts, const placement *planned, uint32_t device) {
    pool_sizes pools = facts->devices[device].pools;
    uint64_t bytes = widen_for_placement(&pools, planned, device);

    for (uint32_t g = 0; g < planned->graph_count; g++) {
        bytes += private_bytes_on(planned->graphs[g].now, device);
        bytes += private_bytes_on(planned->graphs[g].later, device);
    }
    return bytes;
}

/* Graphs of other shapes will follow, and some plugins hold memory for each plan. */
static uint64_t bytes_for_later_plans(const search *job, uint32_t device) {
    uint64_t largest = 0;
    for (uint32_t g = 0; g < job->planned->graph_count; g++)
        largest = MAX(largest, private_bytes_on(job->planned->graphs[g].now, device));

    uint64_t most = whole_room(&job->facts->devices[device]) / SPARE_PLAN_SHARE;
    return MIN(largest * job->facts->later_plans, most);
}

static bool streams_to(const placement *planned, uint32_t device) {
    pool_sizes pools = {0};
    widen_for_placement(&pools, planned, device);
    return pools.bytes[POOL_RING][0] != 0;
}

/* For a device whose scratch doesn't fit, though it holds nothing else: first it loses its ring,
 * then all work that can go elsewhere. */
static bp_status relieve_device(search *job, uint32_t d, bp_error *error) {
    const device_facts *device = &job->facts->devices[d];
    if (set_has(job->limits.avoided, d))
        return FAIL(error, BP_OUT_OF_MEMORY,
                    "%s has %s left, but the graph needs %s of scratch there; use smaller batches",
                    device->name, format_size(whole_room(device)).text,
                    format_size(job->ledger.reserve[d]).text);

    if (streams_to(job->planned, d))
        job->limits.forbids_streaming = true;
    else
        job->limits.avoided |= device_bit(d);

    job->ledger.reserve[d] = 0;
    return BP_OK;
}

/* Where scratch doesn't fit beside the weights, this keeps that much back for the next attempt. */
static bp_status check_fit(search *job, bool *fits, bp_error *error) {
    uint32_t count = job->facts->device_count;
    memory_ledger *ledger = &job->ledger;
    const memory_ledger before = *ledger;
    for (uint32_t d = 0; d < count; d++)
        ledger->reserve[d] =
            working_bytes(job->facts, job->planned, d) + bytes_for_later_plans(job, d);

    device_set overdrawn = 0;
    for (uint32_t d = 0; d < count; d++) {
        if (ledger->reserve[d] && room_left(ledger, d) < 0)
            overdrawn |= device_bit(d);
    }
    *fits = !overdrawn;

    for (uint32_t d = 0; overdrawn && d < count; d++) {
        bool has_nothing_to_give = !ledger->taken[d] && ledger->reserve[d] <= before.reserve[d];
        if (set_has(overdrawn, d) && has_nothing_to_give)
            TRY(relieve_device(job, d, error));
        else
            ledger->reserve[d] = MAX(ledger->reserve[d], before.reserve[d]);
    }
    return BP_OK;
}

static void destroy_plans(placement *planned) {
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        destroy_plan(planned->graphs[g].now);
        destroy_plan(planned->graphs[g].later);
        planned->graphs[g] = (planned_graph){0};
    }
}

static bool has_same_devices(const graph_assignment *one, const graph_assignment *other) {
    for (uint32_t n = 0; n < one->node_count; n++) {
        if (one->nodes[n].device != other->nodes[n].device)
            return false;
    }
    return true;
}

static bp_status build_candidate(const search *job, const candidate *chosen, graph_plan **plan,
                                 bp_error *error) {
    return build_plan(job->facts, chosen->survey, &chosen->assignment, &job->planned->residences,
                      plan, error);
}

static bp_status build_graph_plans(const search *job, uint32_t g, bp_error *error) {
    planned_graph *plans = &job->planned->graphs[g];
    if (!job->facts->looks_ahead)
        return build_candidate(job, &job->candidates[g], &plans->now, error);

    const candidate *eventual = &job->candidates[(size_t)2 * g];
    const candidate *present = eventual + 1;
    if (has_same_devices(&eventual->assignment, &present->assignment))
        return build_candidate(job, eventual, &plans->now, error);

    TRY(build_candidate(job, eventual, &plans->later, error));
    return build_candidate(job, present, &plans->now, error);
}

/* Builds plans from the candidates' assignments, and says whether those will do. */
static bp_status try_assignments(search *job, bool *will_do, bp_error *error) {
    *will_do = false;
    destroy_plans(job->planned);

    for (uint32_t g = 0; g < job->facts->graph_count; g++) {
        bp_status status = build_graph_plans(job, g, error);
        if (status == BP_UNSUPPORTED)
            return BP_OK;
        TRY(status);
    }
    return check_fit(job, will_do, error);
}

static bp_status follow_precedent(search *job, bool *will_do, bp_error *error) {
    const graph_assignment *precedent = job->facts->precedent;
    graph_assignment *assigned = &job->candidates->assignment;
    memcpy(assigned->nodes, precedent->nodes, precedent->node_count * sizeof *precedent->nodes);
    assigned->ring_device = precedent->ring_device;
    assigned->slot_bytes = precedent->slot_bytes;

    TRY(copy_residences(&job->planned->residences, job->facts->residences, error));
    return try_assignments(job, will_do, error);
}

static bp_status search_for_plans(search *job, bp_error *error) {
    bool will_do = false;
    if (job->candidate_count == 1 && precedent_holds(job->facts))
        TRY(follow_precedent(job, &will_do, error));

    for (int attempt = 0; !will_do; attempt++) {
        if (attempt == MOST_ATTEMPTS)
            return FAIL(error, BP_FAILED,
                        "found no way to split the graph in %d attempts; try fewer devices",
                        MOST_ATTEMPTS);

        TRY(assign_devices(job->facts, &job->planned->order, job->limits, job->candidates,
                           job->candidate_count, &job->ledger, &job->planned->residences, error));
        TRY(try_assignments(job, &will_do, error));
    }
    return BP_OK;
}

static bp_status add_candidate(search *job, graph_survey *survey, bool is_eventual,
                               bp_error *error) {
    uint32_t node_count = survey->graph->contents.node_count;
    node_choice *nodes = NEW_ARRAY(node_choice, node_count);
    if (!nodes)
        return NO_MEMORY(error);

    job->candidates[job->candidate_count++] =
        (candidate){.survey = survey,
                    .is_eventual = is_eventual,
                    .assignment = {.nodes = nodes, .node_count = node_count}};
    return BP_OK;
}

static bp_status add_candidates(search *job, bp_error *error) {
    const plan_facts *facts = job->facts;
    job->candidates = NEW_ARRAY(candidate, 2 * (size_t)facts->graph_count);
    if (!job->candidates)
        return NO_MEMORY(error);

    for (uint32_t g = 0; g < facts->graph_count; g++) {
        if (facts->looks_ahead)
            TRY(add_candidate(job, &facts->surveys[g], true, error));
        TRY(add_candidate(job, &facts->surveys[g], false, error));
    }
    return BP_OK;
}

static bp_status start_placement(const plan_facts *facts, placement *planned, bp_error *error) {
    *planned = (placement){.graphs = NEW_ARRAY(planned_graph, facts->graph_count)};
    if (!planned->graphs)
        return NO_MEMORY(error);
    planned->graph_count = facts->graph_count;

    /* Graphs that only use what is placed keep the order that placed it, and so its ring. */
    if (facts->earlier_order && !unplaced_bytes(facts))
        planned->order = *facts->earlier_order;
    else
        planned->order = rank_devices(facts);

    return init_residences(&planned->residences, facts->resource_count, error);
}

bp_status plan_graphs(const plan_facts *facts, placement *planned, bp_error *error) {
    TRY(start_placement(facts, planned, error));

    search job = {.facts = facts,
                  .planned = planned,
                  .ledger = {.devices = facts->devices, .device_count = facts->device_count}};
    bp_status status = add_candidates(&job, error);
    if (status == BP_OK)
        status = search_for_plans(&job, error);

    for (uint32_t i = 0; i < job.candidate_count; i++)
        free(job.candidates[i].assignment.nodes);
    free(job.candidates);
    return status;
}

void free_placement(placement *planned) {
    destroy_plans(planned);
    free(planned->graphs);
    free_residences(&planned->residences);
    *planned = (placement){0};
}
