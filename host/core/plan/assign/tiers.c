#include "tiers.h"

/* Devices whose memory differs by more than this in speed are in different tiers. */
#define TIER_RATIO 2

/* A weight's heat is the share of it that a run reads, so these are hotter than any. */
#define HEAT_OF_STATE_FIRST 2
#define HEAT_OF_FIXED 3

/* A device with no limit counts as this much, so that the sum over a tier can't overflow. */
#define MOST_COUNTED_ROOM (INT64_MAX / (2 * MAX_DEVICES_IN_USE))

/* A resource's claim to fast memory. */
typedef struct {
    bp_resource resource;
    uint32_t first_use; /* counts from 1; 0 if no graph uses it */
    double heat;        /* the least share of it that one of the graphs reads */
    double share;       /* that the graph at hand reads */
} claim;

typedef struct {
    const plan_facts *facts;
    const device_order *order;
    device_set usable;
    const memory_ledger *ledger;
} dealer;

/* The ranks from `first` to `end`, not counting that. */
typedef struct {
    uint32_t first, end;
    int64_t room;
} tier;

static void measure_shares(const bp_graph *graph, claim *claims, uint32_t *uses) {
    for (uint32_t n = 0; n < graph->contents.node_count; n++) {
        const bp_node *node = &graph->nodes[n];
        for (int i = 0; i < OPERAND_COUNT; i++) {
            const bp_tensor *base = &graph->tensors[graph->tensors[node_operand(node, i)].base];
            if (!is_resource(base))
                continue;

            claim *entry = &claims[base->slot];
            if (!entry->first_use)
                *entry = (claim){.resource = base->slot, .first_use = ++*uses, .heat = 1};

            double share = operand_share(graph->tensors, node, i);
            entry->share = MAX(entry->share, share);
        }
    }
}

/* `claims` is by resource. */
static void measure_heat(const plan_facts *facts, claim *claims) {
    uint32_t uses = 0;
    for (uint32_t g = 0; g < facts->graph_count; g++) {
        measure_shares(facts->surveys[g].graph, claims, &uses);

        for (size_t id = 0; id < facts->resource_count; id++) {
            if (claims[id].share > 0)
                claims[id].heat = MIN(claims[id].heat, claims[id].share);
            claims[id].share = 0;
        }
    }
}

static int hottest_first(const void *left, const void *right) {
    const claim *a = left;
    const claim *b = right;
    if (a->heat != b->heat)
        return a->heat > b->heat ? -1 : 1;

    return (a->first_use > b->first_use) - (a->first_use < b->first_use);
}

static bool is_alike(const device_facts *leader, const device_facts *device) {
    return device->kind == leader->kind &&
           device->rates.memory * TIER_RATIO >= leader->rates.memory;
}

/* Each device of a tier but the last may waste as much room as the largest tensor takes. */
static tier tier_from(const dealer *deal, uint32_t first, uint64_t largest) {
    const device_facts *leader = NULL;
    tier found = {.first = first};

    for (found.end = first; found.end < deal->order->count; found.end++) {
        uint32_t d = deal->order->devices[found.end];
        const device_facts *device = &deal->facts->devices[d];
        if (!set_has(deal->usable, d))
            continue;

        if (!leader)
            leader = device;
        else if (is_alike(leader, device))
            found.room = MAX(found.room - (int64_t)largest, 0);
        else
            break;

        int64_t room = room_left(deal->ledger, d);
        found.room += MIN(MAX(room, 0), MOST_COUNTED_ROOM);
    }
    return found;
}

/* Gives a tier the claims that fit, and moves the others to the front. Returns how many those are.
 */
static size_t fill_tier(const dealer *deal, tier filled, claim *claims, size_t count,
                        tier_choice *tiers) {
    const device_order *order = deal->order;
    uint64_t alignment = deal->facts->devices[order->devices[filled.first]].alignment;
    bool is_last = filled.end == order->count;
    size_t left_over = 0;

    for (size_t i = 0; i < count; i++) {
        const resource_facts *resource = &deal->facts->resources[claims[i].resource];
        /* Packing may pad a little. */
        uint64_t size = resource->tensor->size;
        int64_t bytes = (int64_t)ROUND_UP(size + size / 512, alignment);

        /* Once a tensor doesn't fit, the others of its heat go on too, to stay together. */
        bool follows_on = left_over && claims[left_over - 1].heat == claims[i].heat;
        bool stays = bytes <= filled.room && !follows_on;
        if (resource->ruled_to)
            stays = order->ranks[best_device(order, resource->ruled_to)] < filled.end;

        tiers[claims[i].resource].first_rank = (uint8_t)filled.first;
        if (stays || is_last)
            filled.room -= bytes;
        else
            claims[left_over++] = claims[i];
    }
    return left_over;
}

static void deal_claims(const dealer *deal, claim *claims, size_t count, tier_choice *tiers) {
    uint64_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, deal->facts->resources[claims[i].resource].tensor->size);

    uint32_t first = 0;
    while (count) {
        tier next = tier_from(deal, first, largest);
        count = fill_tier(deal, next, claims, count, tiers);
        first = next.end;
    }
}

/* Moves the claims of what is still to be placed to the front, and returns how many there are. */
static size_t gather_claims(const plan_facts *facts, strategy how, claim *claims,
                            tier_choice *tiers) {
    size_t count = 0;
    for (bp_resource id = 1; id < facts->resource_count; id++) {
        const resource_facts *resource = &facts->resources[id];
        claim entry = claims[id];
        if (!entry.first_use || !is_unplaced(facts, id))
            continue;

        tiers[id].is_cold = entry.heat < 1;
        if (resource->ruled_to || is_vector(resource))
            entry.heat = HEAT_OF_FIXED;
        else if (how == STATE_FIRST && resource->tensor->role == BP_ROLE_STATE)
            entry.heat = HEAT_OF_STATE_FIRST;
        claims[count++] = entry;
    }
    return count;
}

bp_status choose_tiers(const plan_facts *facts, const device_order *order, device_set usable,
                       const memory_ledger *ledger, strategy how, tier_choice *tiers,
                       bp_error *error) {
    memset(tiers, 0, facts->resource_count * sizeof *tiers);
    if (how == IN_ORDER)
        return BP_OK;

    claim *claims = NEW_ARRAY(claim, facts->resource_count);
    if (!claims)
        return NO_MEMORY(error);

    measure_heat(facts, claims);
    size_t count = gather_claims(facts, how, claims, tiers);
    qsort(claims, count, sizeof *claims, hottest_first);
    deal_claims(&(dealer){facts, order, usable, ledger}, claims, count, tiers);

    free(claims);
    return BP_OK;
}
