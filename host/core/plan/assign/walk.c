#include "walk.h"

/* One walk. */
typedef struct {
    walker *shared;
    const graph_survey *survey;
    bool is_eventual;
    node_choice *choices;
    uint32_t home;      /* where the last matrix was used */
    uint32_t home_tier; /* the first rank of that matrix's tier */
} cursor;

typedef struct {
    bool has_matrices, has_state, is_cold;
    uint32_t first_rank; /* of its tier */
    device_set ruled_to; /* all devices if no rule applies */
} anchor;

static anchor anchor_of(const cursor *walk, uint32_t node) {
    const bp_graph *graph = walk->survey->graph;
    anchor found = {.ruled_to = ALL_DEVICES};

    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = graph->tensors[node_operand(&graph->nodes[node], i)].base;
        const bp_tensor *tensor = &graph->tensors[base];
        if (!is_resource(tensor))
            continue;

        const resource_facts *resource = resource_of(walk->shared->facts, graph, base);
        if (is_vector(resource))
            continue;

        const tier_choice *tier = &walk->shared->tiers[tensor->slot];
        found.has_state |= tensor->role == BP_ROLE_STATE;
        found.has_matrices |= tensor->role == BP_ROLE_WEIGHT;
        found.is_cold |= tier->is_cold;
        found.first_rank = MAX(found.first_rank, tier->first_rank);
        if (resource->ruled_to)
            found.ruled_to &= resource->ruled_to;
    }
    return found;
}

static tenants tenants_of(const cursor *walk, uint32_t node) {
    const bp_graph *graph = walk->survey->graph;
    return (tenants){.survey = walk->survey,
                     .op = graph->nodes[node].op,
                     .weights = operands_with_role(graph, node, BP_ROLE_WEIGHT),
                     .groups = walk->shared->groups,
                     .group = group_of_node(walk->shared->groups, graph, node)};
}

/* Finds the best device with room, in the first of the sets that has one. Adds the devices that had
 * no room, though they hold something new, to `turned_away`. */
static bool find_room(const walker *shared, const tenants *who, const device_set *sets,
                      size_t set_count, uint32_t *device, device_set *turned_away) {
    const memory_ledger *ledger = shared->homes.ledger;

    for (size_t i = 0; i < set_count; i++) {
        for (device_set left = sets[i]; left; left &= ~device_bit(*device)) {
            *device = best_device(shared->order, left);
            uint64_t bytes = bytes_to_house(&shared->homes, who, *device);
            if (!bytes || (int64_t)bytes <= room_left(ledger, *device))
                return true;

            if (ledger->taken[*device])
                *turned_away |= device_bit(*device);
        }
    }
    return false;
}

/* Why one device didn't take a node, which only those of `allowed` could have. */
static void describe_obstacle(const cursor *walk, uint32_t node, device_set allowed, uint32_t d,
                              char *text, size_t size) {
    const device_facts *device = &walk->shared->facts->devices[d];
    const bp_verdict *verdict = verdict_of(walk->survey, d, node);
    uint64_t reserve = walk->shared->homes.ledger->reserve[d];

    if (!verdict->supported)
        format_into(text, size, "%s: %s", device->name, verdict->reason);
    else if (!allowed)
        format_into(text, size, "%s: its state, or [placement], keeps it elsewhere", device->name);
    else if (!reserve)
        format_into(text, size, "%s has %s", device->name, format_size(whole_room(device)).text);
    else
        format_into(text, size, "%s has %s, less %s for scratch", device->name,
                    format_size(whole_room(device)).text, format_size(reserve).text);
}

/* Unlike a device that lacks an op, this is something that a smaller cache would mend. */
static bp_status check_state_sizes(const cursor *walk, uint32_t node, const char *obstacles,
                                   bp_error *error) {
    const plan_facts *facts = walk->shared->facts;
    const bp_graph *graph = walk->survey->graph;
    operand_list states = operands_with_role(graph, node, BP_ROLE_STATE);

    uint64_t largest = 0;
    for (uint32_t i = 0; i < states.count; i++)
        largest = MAX(largest, graph->tensors[states.bases[i]].size);

    for (uint32_t d = 0; d < facts->device_count; d++) {
        const device_facts *device = &facts->devices[d];
        if (set_has(facts->open, d) && largest > device->max_allocation)
            return FAIL(error, BP_OUT_OF_MEMORY,
                        "a state of %s doesn't fit, as %s allows %s in one allocation (%s)",
                        format_size(largest).text, device->name,
                        format_size(device->max_allocation).text, obstacles);
    }
    return BP_OK;
}

static bp_status refuse_node(const cursor *walk, uint32_t node, device_set allowed,
                             bp_error *error) {
    const plan_facts *facts = walk->shared->facts;
    walk->shared->was_refused = true;

    char obstacles[800] = "";
    for (uint32_t d = 0; d < facts->device_count; d++) {
        if (!set_has(facts->open, d))
            continue;

        char obstacle[256];
        size_t length = strlen(obstacles);
        describe_obstacle(walk, node, allowed, d, obstacle, sizeof obstacle);
        format_into(obstacles + length, sizeof obstacles - length, "%s%s", length ? "; " : "",
                    obstacle);
    }

    if (allowed)
        return FAIL(error, BP_OUT_OF_MEMORY,
                    "the weights and state need %s, which doesn't fit (%s)",
                    format_size(unplaced_bytes(facts)).text, obstacles);

    TRY(check_state_sizes(walk, node, obstacles, error));
    return FAIL(error, BP_UNSUPPORTED, "no device can run node %u, %s (%s)", node,
                bp_op_name(walk->survey->graph->nodes[node].op), obstacles);
}

static void choose(const cursor *walk, uint32_t node, uint32_t device, uint32_t wanted,
                   choice_reason why) {
    if (device != wanted && !verdict_of(walk->survey, wanted, node)->supported)
        why = WHY_DECLINED;

    const device_rates *rates = &walk->shared->facts->devices[device].rates;
    walk->choices[node] =
        (node_choice){.device = (uint8_t)device,
                      .wanted = (uint8_t)wanted,
                      .why = (uint8_t)why,
                      .seconds = (float)node_seconds(walk->survey->graph, node, rates)};
}

/* The reason for being on the best open device, or `otherwise` for any other. */
static choice_reason reason_if_best(const walker *shared, uint32_t device,
                                    choice_reason otherwise) {
    device_set open = shared->facts->open;
    if (device != best_device(shared->order, open))
        return otherwise;

    device_set listed_earlier = open & (device_bit(device) - 1);
    return listed_earlier ? WHY_FASTEST : WHY_FIRST;
}

static choice_reason reason_for_anchor(const cursor *walk, const anchor *what, uint32_t device) {
    if (what->ruled_to != ALL_DEVICES)
        return WHY_RULE;
    if (!what->has_matrices)
        return device == walk->home ? WHY_NEIGHBOUR : WHY_STATE;

    bool was_held_back = what->is_cold && what->first_rank;
    return reason_if_best(walk->shared, device, was_held_back ? WHY_RARELY_READ : WHY_FULL);
}

/* State with no tier of its own stays beside the work around it. */
static bool stays_at_home(const cursor *walk, const anchor *what) {
    bool has_better_tier = walk->shared->how == STATE_FIRST && what->first_rank < walk->home_tier;
    return !what->has_matrices && !has_better_tier;
}

/* Finds an anchor's device among `allowed`, and the one that it would have had if none declined. */
static bool find_anchor_device(const cursor *walk, const anchor *what, const tenants *who,
                               device_set allowed, uint32_t *device, uint32_t *wanted) {
    walker *shared = walk->shared;
    device_set usable = allowed & shared->usable;
    device_set in_tier = ~devices_before_rank(shared->order, what->first_rank);
    /* Small matrices that would still fit on a full device aren't worth crossing back for. */
    device_set filling = in_tier & ~shared->full;

    device_set nearby = 0;
    if (what->has_matrices)
        nearby = holders_of(&shared->homes, who);
    else if (stays_at_home(walk, what))
        nearby = device_bit(walk->home);
    *wanted = nearby ? walk->home : best_device(shared->order, shared->usable & filling);

    /* A weight may be where it is only because a better device declined another use of it, as when
     * a table of embeddings is also the output's matrix. That device then gets a copy of its own.
     */
    device_set better = 0;
    if (what->has_matrices && (usable & nearby))
        better = passed_over_for(&shared->homes, who, best_device(shared->order, usable & nearby));

    const device_set sets[] = {usable & filling & better, usable & nearby, usable & filling,
                               usable & in_tier,          usable,          allowed};
    return find_room(shared, who, sets, COUNT_OF(sets), device, &shared->full);
}

static bp_status place_anchor(cursor *walk, uint32_t node, const anchor *what, bp_error *error) {
    walker *shared = walk->shared;
    tenants who = tenants_of(walk, node);
    device_set accepting = devices_accepting(walk->survey, node);
    device_set allowed = accepting & what->ruled_to;
    if (who.group)
        allowed &= shared->groups[who.group].allowed;

    uint32_t device;
    uint32_t wanted;
    if (!find_anchor_device(walk, what, &who, allowed, &device, &wanted)) {
        if (newest_residence(shared->homes.table, who.group) >= shared->facts->residences->count)
            shared->cramped_group = who.group;
        return refuse_node(walk, node, allowed, error);
    }

    if (what->ruled_to != ALL_DEVICES || !set_has(shared->usable, wanted))
        wanted = device;
    choose(walk, node, device, wanted, reason_for_anchor(walk, what, device));
    if (what->has_matrices && walk->choices[node].why != WHY_DECLINED) {
        walk->home = device;
        walk->home_tier = what->first_rank;
    }

    device_set declining = devices_before(shared->order, device) & shared->usable & ~accepting;
    TRY(house(&shared->homes, &who, device, declining, error));

    if (who.group) {
        shared->groups[who.group].allowed = device_bit(device);
        return BP_OK;
    }

    bool expects_host_copies =
        walk->is_eventual && has_room_for_copies(&shared->homes, &who, device);
    try_streaming(&shared->ring, walk->survey, node, expects_host_copies, &walk->choices[node]);
    return BP_OK;
}

/* `wanted` and `other` are the devices of the anchors on either side. */
static bp_status place_follower(const cursor *walk, uint32_t node, uint32_t wanted, uint32_t other,
                                bool is_beside_streaming, bp_error *error) {
    walker *shared = walk->shared;
    tenants who = tenants_of(walk, node);
    device_set holders = holders_of(&shared->homes, &who);

    if (is_beside_streaming && !set_has(holders, wanted) &&
        stream_vectors(&shared->ring, walk->survey, node, wanted)) {
        choose(walk, node, wanted, wanted, WHY_NEIGHBOUR);
        return BP_OK;
    }

    device_set allowed = devices_accepting(walk->survey, node);
    device_set usable = allowed & shared->usable;
    const device_set sets[] = {allowed & device_bit(wanted), allowed & device_bit(other),
                               usable & holders, usable, allowed};
    uint32_t device;
    device_set turned_away = 0;
    if (!find_room(shared, &who, sets, COUNT_OF(sets), &device, &turned_away))
        return refuse_node(walk, node, allowed, error);

    choose(walk, node, device, wanted, reason_if_best(shared, device, WHY_NEIGHBOUR));
    return house(&shared->homes, &who, device, 0, error);
}

/* The node from `first` to `last` before which the fewest bytes would cross. */
static uint32_t cheapest_cut(const graph_survey *survey, uint32_t first, uint32_t last) {
    uint32_t cut = first;
    for (uint32_t node = first + 1; node <= last; node++) {
        if (survey->crossings[node] < survey->crossings[cut])
            cut = node;
    }
    return cut;
}

/* Places the nodes from `first` up to `end`, which lie between anchors with the given choices. */
static bp_status place_followers(const cursor *walk, uint32_t first, uint32_t end,
                                 node_choice before, node_choice after, bp_error *error) {
    bool is_beside_streaming = before.why == WHY_STREAMED || after.why == WHY_STREAMED;
    uint32_t cut = first;
    if (before.device != after.device)
        cut = cheapest_cut(walk->survey, first, end);

    for (uint32_t node = first; node < cut; node++)
        TRY(place_follower(walk, node, before.device, after.device, is_beside_streaming, error));
    for (uint32_t node = cut; node < end; node++)
        TRY(place_follower(walk, node, after.device, before.device, is_beside_streaming, error));
    return BP_OK;
}

bp_status walk_graph(walker *shared, const graph_survey *survey, bool is_eventual,
                     node_choice *choices, bp_error *error) {
    device_set candidates = shared->usable ? shared->usable : shared->facts->open;
    cursor walk = {.shared = shared,
                   .survey = survey,
                   .is_eventual = is_eventual,
                   .choices = choices,
                   .home = best_device(shared->order, candidates)};
    uint32_t node_count = survey->graph->contents.node_count;
    uint32_t first_follower = 0;
    node_choice last_anchor = {.device = (uint8_t)walk.home};

    for (uint32_t node = 0; node < node_count; node++) {
        anchor what = anchor_of(&walk, node);
        if (!what.has_matrices && !what.has_state)
            continue;

        TRY(place_anchor(&walk, node, &what, error));
        node_choice before = first_follower ? last_anchor : choices[node];
        TRY(place_followers(&walk, first_follower, node, before, choices[node], error));

        last_anchor = choices[node];
        first_follower = node + 1;
    }
    return place_followers(&walk, first_follower, node_count, last_anchor, last_anchor, error);
}
