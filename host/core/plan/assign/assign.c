#include "assign.h"

#include "walk.h"

/* A later strategy must gain this much, as the first has the fewest crossings. */
#define LEAST_GAIN 1.02

typedef struct {
    const plan_facts *facts;
    const device_order *order;
    device_set usable;
    bool may_stream;
    candidate *candidates;
    uint32_t candidate_count;
    memory_ledger *ledger;
    residence_table *residences;

    /* By resource. */
    tier_choice *tiers;
    state_group *groups;
    device_set *banned; /* for state: where it left no room for the weights that it meets */
} assigner;

/* Adds the time of each crossing to the node after it, and returns the graph's whole time. */
static double charge_crossings(const plan_facts *facts, candidate *walked) {
    node_choice *choices = walked->assignment.nodes;
    double total = 0;

    for (uint32_t n = 0; n < walked->assignment.node_count; n++) {
        uint32_t previous = choices[n ? n - 1 : 0].device;
        if (n == 0 || choices[n].device != previous) {
            const device_rates *from = &facts->devices[previous].rates;
            const device_rates *to = &facts->devices[choices[n].device].rates;
            double copying = (double)walked->survey->crossings[n] / MIN(to->link, from->link);
            choices[n].seconds += (float)(to->latency + copying);
        }
        total += choices[n].seconds;
    }
    return total;
}

/* Lower is better. A graph with two candidates is judged by the eventual one. */
static double finish_assignments(const assigner *job, const stream_ring *ring) {
    double score = 1;
    uint32_t judged = 0;

    for (uint32_t i = 0; i < job->candidate_count; i++) {
        candidate *walked = &job->candidates[i];
        walked->assignment.ring_device = ring->device;
        walked->assignment.slot_bytes = ring->slot_bytes;
        double seconds = charge_crossings(job->facts, walked);

        if (walked->is_eventual == job->facts->looks_ahead && judged < MOST_JUDGED_GRAPHS) {
            score *= seconds;
            judged++;
        }
    }
    return score;
}

static bp_status walk_all_graphs(const assigner *job, strategy how, walker *walks,
                                 bp_error *error) {
    const plan_facts *facts = job->facts;
    *walks = (walker){.facts = facts,
                      .order = job->order,
                      .usable = job->usable,
                      .how = how,
                      .tiers = job->tiers,
                      .groups = job->groups,
                      .ring = choose_ring(facts, job->order, job->may_stream ? job->usable : 0)};

    TRY(start_housing(&walks->homes, facts, job->order, job->ledger, job->residences, error));
    TRY(choose_tiers(facts, job->order, job->usable, job->ledger, how, job->tiers, error));
    group_state(facts, job->banned, job->groups);

    for (uint32_t i = 0; i < job->candidate_count; i++) {
        candidate *next = &job->candidates[i];
        TRY(walk_graph(walks, next->survey, next->is_eventual, next->assignment.nodes, error));
    }
    return BP_OK;
}

/* Keeps a group of state off the device where it was in the way. False if that was the last. */
static bool move_state_on(const assigner *job, bp_resource group) {
    uint32_t device = job->residences->entries[newest_residence(job->residences, group)].device;
    job->banned[group] |= device_bit(device);
    return job->order->ranks[device] + 1U < job->order->count;
}

typedef struct {
    double score;
    bool was_refused; /* it failed only because some node found no device */
} strategy_result;

static bp_status follow_strategy(const assigner *job, strategy how, strategy_result *result,
                                 bp_error *error) {
    memset(job->banned, 0, job->facts->resource_count * sizeof *job->banned);

    /* Each new start bans one more device for some state, so this ends. */
    walker walks;
    bp_status status;
    do
        status = walk_all_graphs(job, how, &walks, error);
    while (walks.cramped_group && move_state_on(job, walks.cramped_group));

    *result = (strategy_result){.was_refused = walks.was_refused};
    if (status == BP_OK)
        result->score = finish_assignments(job, &walks.ring);
    return status;
}

static bool fits_on_best_device(const assigner *job) {
    uint32_t best = best_device(job->order, job->usable);
    for (size_t i = job->facts->residences->count; i < job->residences->count; i++) {
        const residence *added = &job->residences->entries[i];
        if (added->device != best && !is_vector(&job->facts->resources[added->resource]))
            return false;
    }
    return true;
}

static bp_status follow_best_strategy(const assigner *job, bp_error *error) {
    strategy_result result;
    TRY(follow_strategy(job, IN_ORDER, &result, error));
    if (fits_on_best_device(job))
        return BP_OK;

    strategy best = IN_ORDER;
    double best_score = result.score;
    for (strategy how = IN_ORDER + 1; how < STRATEGY_COUNT; how++) {
        bp_status status = follow_strategy(job, how, &result, error);
        /* What fits in one order may not fit in another, which only rules that one out. */
        if (result.was_refused)
            continue;
        TRY(status);

        if (result.score * LEAST_GAIN < best_score) {
            best_score = result.score;
            best = how;
        }
    }

    bool is_in_place = best == STRATEGY_COUNT - 1;
    if (is_in_place)
        return BP_OK;
    return follow_strategy(job, best, &result, error);
}

bp_status assign_devices(const plan_facts *facts, const device_order *order, assign_limits limits,
                         candidate *candidates, uint32_t candidate_count, memory_ledger *ledger,
                         residence_table *residences, bp_error *error) {
    assigner job = {.facts = facts,
                    .order = order,
                    .usable = facts->open & ~limits.avoided,
                    .may_stream = !limits.forbids_streaming,
                    .candidates = candidates,
                    .candidate_count = candidate_count,
                    .ledger = ledger,
                    .residences = residences,
                    .tiers = NEW_ARRAY(tier_choice, facts->resource_count),
                    .groups = NEW_ARRAY(state_group, facts->resource_count),
                    .banned = NEW_ARRAY(device_set, facts->resource_count)};

    bp_status status;
    if (job.tiers && job.groups && job.banned)
        status = follow_best_strategy(&job, error);
    else
        status = NO_MEMORY(error);

    free(job.tiers);
    free(job.groups);
    free(job.banned);
    return status;
}
