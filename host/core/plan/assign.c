/* Gives each node a device. A node with matrices or state is an anchor, and goes where those have
 * room. The nodes between two anchors are cut where the fewest bytes cross. Each strategy of
 * tiers.c is tried, and the one with the best estimate wins. */
#include "assigner.h"

/* A later strategy must gain this much, as the first has the fewest crossings. */
#define LEAST_GAIN 1.02

typedef struct {
    bool has_matrices, has_state, is_cold;
    uint32_t first_device; /* of its tier */
    uint64_t pinned_to;    /* all ones if it isn't pinned */
} anchor;

static anchor anchor_of(const assigner *state, const candidate *job, uint32_t node) {
    anchor found = {.pinned_to = UINT64_MAX};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        const bp_tensor *tensors = job->graph->tensors,
                        *base = &tensors[tensors[node_operand(&job->graph->nodes[node], i)].base];
        const resource *what = is_resource(base) ? &state->session->resources[base->slot] : NULL;
        if (!what || is_vector(what))
            continue;
        *(base->role == BP_ROLE_STATE ? &found.has_state : &found.has_matrices) = true;
        found.first_device = MAX(found.first_device, state->tiers[base->slot].first_device);
        found.is_cold |= state->tiers[base->slot].is_cold;
        found.pinned_to &= what->pinned_to ? what->pinned_to : UINT64_MAX;
    }
    return found;
}

static uint32_t first_of(uint64_t devices) {
    return devices ? (uint32_t)__builtin_ctzll(devices) : 0;
}

/* The first device with room, in the first of the sets that has one; -1 if none has. */
static int first_with_room(assigner *state, const candidate *job, uint32_t node, bp_resource root,
                           const uint64_t *sets, size_t set_count, bool is_anchor) {
    for (size_t i = 0; i < set_count; i++) {
        for (uint64_t left = sets[i]; left; left &= left - 1) {
            uint32_t d = first_of(left);
            uint64_t bytes = bytes_to_settle(state, job, node, root, d);
            if (!bytes || (int64_t)bytes <= room_left(state->work, d))
                return (int)d;
            /* Small matrices that would still fit aren't worth crossing back for. */
            if (is_anchor && state->work->ledgers[d].taken)
                state->full |= BIT(d);
        }
    }
    return -1;
}

static void set_choice(assigner *state, candidate *job, uint32_t node, uint32_t device,
                       uint32_t wanted, int why) {
    bool was_declined = device != wanted && !verdict_of(job, wanted, node)->supported;
    job->nodes[node] = (choice){
        (uint8_t)device, (uint8_t)wanted, (uint8_t)(was_declined ? WHY_DECLINED : why),
        (float)node_seconds(job->graph, node, &state->rates[device]), job->nodes[node].crossing};
}

static bp_status place_anchor(assigner *state, candidate *job, uint32_t node, anchor what,
                              bp_error *error) {
    const bp_session *session = state->session;
    bp_resource root = join_state(state->groups, job, node);
    uint64_t allowed = allowed_devices(session, job, node) & what.pinned_to &
                       (root ? state->groups[root].allowed : UINT64_MAX);
    uint64_t open = session->active & ~state->work->avoided, usable = allowed & open,
             in_tier = ~(BIT(what.first_device) - 1);
    uint64_t holders = what.has_matrices ? holders_of(session, job, node) : 0;
    /* State with no tier of its own stays beside the work around it. */
    bool follows =
        !what.has_matrices && !(state->how == STATE_FIRST && what.first_device < state->tiers_home);
    uint32_t wanted = follows || holders ? state->home : first_of(open & in_tier & ~state->full);
    const uint64_t sets[] = {usable & (follows ? BIT(state->home) : holders),
                             usable & in_tier & ~state->full, usable & in_tier, usable, allowed};
    int found = first_with_room(state, job, node, root, sets, COUNT_OF(sets), true);
    uint32_t placed = session->resources[root].last_residence;
    if (found < 0 && placed >= state->work->first_new_residence) {
        uint32_t cramped = session->residences[placed].device;
        state->banned[root] |= BIT(cramped);
        state->start_over = cramped + 1 < session->device_count;
    }
    if (found < 0)
        return explain_refusal(state, job, node, allowed, error);
    uint32_t device = (uint32_t)found;
    bool is_pinned = what.pinned_to != UINT64_MAX;
    set_choice(state, job, node, device, is_pinned || !(open & BIT(wanted)) ? device : wanted,
               is_pinned            ? WHY_PINNED
               : !what.has_matrices ? (device == state->home ? WHY_NEIGHBOUR : WHY_STATE)
               : device == first_of(session->active) ? WHY_FIRST
               : what.is_cold && what.first_device   ? WHY_RARELY_READ
                                                     : WHY_FULL);
    if (root)
        state->groups[root].allowed = BIT(device);
    if (what.has_matrices && job->nodes[node].why != WHY_DECLINED) {
        state->home = device;
        state->tiers_home = what.first_device;
    }
    TRY(settle(state, job, node, root, device, error));
    if (!root)
        try_streaming(state, job, node);
    return BP_OK;
}

static bp_status place_follower(assigner *state, candidate *job, uint32_t node, uint32_t wanted,
                                uint32_t other, bool streams, bp_error *error) {
    uint64_t allowed = allowed_devices(state->session, job, node),
             usable = allowed & ~state->work->avoided;
    uint64_t holders = holders_of(state->session, job, node);
    if (streams && !(holders & BIT(wanted)) && stream_vectors(state, job, node, wanted)) {
        set_choice(state, job, node, wanted, wanted, WHY_NEIGHBOUR);
        return BP_OK;
    }
    const uint64_t sets[] = {allowed & BIT(wanted), allowed & BIT(other), usable & holders, usable,
                             allowed};
    int device = first_with_room(state, job, node, 0, sets, COUNT_OF(sets), false);
    if (device < 0)
        return explain_refusal(state, job, node, allowed, error);
    set_choice(state, job, node, (uint32_t)device, wanted,
               (uint32_t)device == first_of(state->session->active) ? WHY_FIRST : WHY_NEIGHBOUR);
    return settle(state, job, node, 0, (uint32_t)device, error);
}

/* The nodes from `start` to `end`, between the choices of two anchors. */
static bp_status place_followers(assigner *state, candidate *job, uint32_t start, uint32_t end,
                                 choice before, choice after, bp_error *error) {
    uint32_t cut = start;
    for (uint32_t n = start + 1; before.device != after.device && n <= end; n++)
        cut = job->nodes[n].crossing < job->nodes[cut].crossing ? n : cut;
    for (uint32_t n = start; n < end; n++) {
        choice own = n < cut ? before : after, other = n < cut ? after : before;
        bool streams = before.why == WHY_STREAMED || after.why == WHY_STREAMED;
        TRY(place_follower(state, job, n, own.device, other.device, streams, error));
    }
    return BP_OK;
}

static bp_status assign_graph(assigner *state, candidate *job, bp_error *error) {
    uint32_t start = 0, count = job->graph->contents.node_count;
    uint64_t open = state->session->active & ~state->work->avoided;
    state->home = first_of(open ? open : state->session->active);
    state->tiers_home = 0;
    choice before = {.device = (uint8_t)state->home};
    for (uint32_t n = 0; n < count; n++) {
        anchor what = anchor_of(state, job, n);
        if (!what.has_matrices && !what.has_state)
            continue;
        TRY(place_anchor(state, job, n, what, error));
        TRY(place_followers(state, job, start, n, start ? before : job->nodes[n], job->nodes[n],
                            error));
        before = job->nodes[n];
        start = n + 1;
    }
    return place_followers(state, job, start, count, before, before, error);
}

/* Also charges each crossing to the node after it. */
static double total_seconds(const assigner *state, candidate *job) {
    double total = 0;
    for (uint32_t n = 0; n < job->graph->contents.node_count; n++) {
        choice *here = &job->nodes[n];
        if (!n || here->device != here[-1].device) {
            const device_rates *to = &state->rates[here->device],
                               *from = &state->rates[here[n ? -1 : 0].device];
            here->seconds +=
                (float)(to->latency + (double)here->crossing / MIN(to->link, from->link));
        }
        total += here->seconds;
    }
    return total;
}

static bool has_same_devices(const candidate *a, const candidate *b) {
    for (uint32_t n = 0; n < a->graph->contents.node_count; n++)
        if (a->nodes[n].device != b->nodes[n].device)
            return false;
    return true;
}

/* The score is the product of the graphs' times, so that a short graph counts as a long one does.
 */
static bp_status assign_once(assigner *state, double *score, bp_error *error) {
    placement *work = state->work;
    uint64_t total = unplaced_bytes(work), elsewhere = 0;
    drop_residences(state->session, work->first_new_residence);
    for (uint32_t d = 0; d < state->session->device_count; d++) {
        ledger *bytes = &work->ledgers[d];
        uint64_t room = state->session->active & BIT(d) ? MIN(bytes->room, bytes->shared_room) : 0;
        bytes->taken = 0;
        state->unpacked[d] = total - MIN(total, elsewhere) > room / 10 * 9;
        elsewhere += MIN(room, total);
    }
    state->full = 0;
    state->start_over = state->was_refused = false;
    TRY(choose_tiers(work, state->how, state->tiers, error));
    group_state(state);
    choose_ring(state);
    *score = 1;
    for (candidate *job = work->candidates; job < work->candidates + work->count; job++) {
        TRY(assign_graph(state, job, error));
        double seconds = total_seconds(state, job);
        bool is_twin = job > work->candidates && job[-1].is_eventual;
        job->is_needless = is_twin && has_same_devices(job, job - 1);
        *score *= is_twin || job >= work->candidates + 32 ? 1 : seconds;
    }
    return BP_OK;
}

static bp_status follow_strategy(assigner *state, strategy how, double *score, bp_error *error) {
    memset(state->banned, 0, state->session->resource_count * sizeof *state->banned);
    state->how = how;
    bp_status status;
    /* Each new start bans one more device for some state, so this ends. */
    do
        status = assign_once(state, score, error);
    while (state->start_over);
    return status;
}

static bp_status follow_best_strategy(assigner *state, bp_error *error) {
    double least = 0, score;
    bp_status status = follow_strategy(state, IN_ORDER, &least, error);
    strategy best = IN_ORDER;
    uint64_t used = 0;
    for (size_t i = state->work->first_new_residence; i < state->session->residence_count; i++)
        if (!is_vector(&state->session->resources[state->session->residences[i].resource]))
            used |= BIT(state->session->residences[i].device);
    if (status != BP_OK || !(used & ~BIT(first_of(state->session->active & ~state->work->avoided))))
        return status;
    for (strategy how = HOT_FIRST; how < STRATEGY_COUNT; how++) {
        status = follow_strategy(state, how, &score, error);
        /* What fits in one order may not in another, which only rules that one out. */
        TRY(state->was_refused ? BP_OK : status);
        if (status == BP_OK && score * LEAST_GAIN < least) {
            least = score;
            best = how;
        }
    }
    return best == STRATEGY_COUNT - 1 ? BP_OK : follow_strategy(state, best, &score, error);
}

bp_status assign_devices(placement *work, bp_error *error) {
    size_t count = work->session->resource_count;
    assigner state = {.work = work,
                      .session = work->session,
                      .tiers = NEW_ARRAY(tier_choice, count),
                      .groups = NEW_ARRAY(state_group, count),
                      .banned = NEW_ARRAY(uint64_t, count)};
    for (uint32_t d = 0; d < work->session->device_count; d++)
        state.rates[d] = rates_of(&work->session->devices[d]);
    bp_status status = state.tiers && state.groups && state.banned
                           ? follow_best_strategy(&state, error)
                           : NO_MEMORY(error);
    free(state.tiers);
    free(state.groups);
    free(state.banned);
    return status;
}
