/* Deals weights and state out to tiers of devices, so that the bytes which are read most get the
 * fastest memory. Within a tier, assign.c fills the devices in the order of the graph. */
#include "host/core/run/session.h"

/* Devices whose memory differs by more than this in speed are in different tiers. */
#define TIER_RATIO 2

int64_t room_left(const placement *work, uint32_t device) {
    const bp_session *session = work->session;
    const ledger *own = &work->ledgers[device];
    int64_t shared = (int64_t)own->shared_room;
    for (uint32_t d = 0; d < session->device_count; d++)
        if (session->devices[d].shared->account == session->devices[device].shared->account)
            shared -= (int64_t)(work->ledgers[d].taken + work->ledgers[d].reserve);
    return MIN((int64_t)own->room - (int64_t)(own->taken + own->reserve), shared);
}

bool is_unplaced(const placement *work, bp_resource id) {
    const bp_session *session = work->session;
    uint32_t oldest = session->resources[id].last_residence;
    while (oldest >= work->first_new_residence)
        oldest = session->residences[oldest].previous;
    for (uint32_t g = 0; !oldest && g < work->count; g++) {
        const bp_graph *graph = work->candidates[g].graph;
        if (id < graph->resource_capacity && graph->resource_values[id])
            return true;
    }
    return false;
}

uint64_t unplaced_bytes(const placement *work) {
    uint64_t total = 0;
    for (bp_resource id = 1; id < work->session->resource_count; id++)
        total += is_unplaced(work, id) ? work->session->resources[id].tensor.size : 0;
    return total;
}

typedef struct {
    bp_resource id;
    uint32_t first_use; /* from 1 */
    double heat;        /* the least share of it that one of the graphs reads */
    double share;       /* in the graph at hand */
} claim;

static int hottest_first(const void *left, const void *right) {
    const claim *a = left, *b = right;
    return a->heat != b->heat ? (a->heat < b->heat) - (a->heat > b->heat)
                              : (a->first_use > b->first_use) - (a->first_use < b->first_use);
}

static void measure_heat(const placement *work, claim *claims) {
    uint32_t uses = 0;
    for (uint32_t g = 0; g < work->count; g++) {
        const bp_graph *graph = work->candidates[g].graph;
        for (const bp_node *node = graph->nodes; node < graph->nodes + graph->contents.node_count;
             node++) {
            for (int i = 0; i < OPERAND_COUNT; i++) {
                const bp_tensor *base = &graph->tensors[graph->tensors[node_operand(node, i)].base];
                if (!is_resource(base))
                    continue;
                claim *entry = &claims[base->slot];
                if (!entry->first_use)
                    *entry = (claim){base->slot, ++uses, 1, 0};
                entry->share = MAX(entry->share, share_touched(graph, node, i));
            }
        }
        for (claim *entry = claims; entry < claims + work->session->resource_count; entry++) {
            entry->heat = entry->share > 0 ? MIN(entry->heat, entry->share) : entry->heat;
            entry->share = 0;
        }
    }
}

/* The devices from `first` on that are alike, and their room. Each but the last may waste as much
 * as one tensor takes. */
static uint32_t end_of_tier(const placement *work, uint32_t first, uint64_t largest,
                            int64_t *room) {
    const bp_session *session = work->session;
    const session_device *leader = NULL;
    uint32_t d = first;
    for (*room = 0; d < session->device_count; d++) {
        const session_device *device = &session->devices[d];
        if (!(session->active & ~work->avoided & BIT(d)))
            continue;
        if (leader && (device->shared->info.kind != leader->shared->info.kind ||
                       rates_of(device).memory * TIER_RATIO < rates_of(leader).memory))
            break;
        *room = MAX(*room - (leader ? (int64_t)largest : 0), 0) +
                MIN(MAX(room_left(work, d), 0), INT64_MAX / 128);
        leader = leader ? leader : device;
    }
    return d;
}

/* Once a tensor doesn't fit, the others of its heat go on too, which keeps them together. */
static void deal(const placement *work, claim *claims, size_t count, tier_choice *tiers) {
    const bp_session *session = work->session;
    uint64_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, session->resources[claims[i].id].tensor.size);
    for (uint32_t first = 0, end; count; first = end) {
        int64_t room;
        size_t left = 0;
        end = end_of_tier(work, first, largest, &room);
        for (size_t i = 0; i < count; i++) {
            const resource *what = &session->resources[claims[i].id];
            /* Packing may pad a little. */
            int64_t bytes = (int64_t)ROUND_UP(what->tensor.size + what->tensor.size / 512,
                                              session->devices[first].alignment);
            bool stays = what->pinned_to
                             ? (uint32_t)__builtin_ctzll(what->pinned_to) < end
                             : bytes <= room && !(left && claims[left - 1].heat == claims[i].heat);
            tiers[claims[i].id].first_device = (uint8_t)first;
            if (stays || end == session->device_count)
                room -= bytes;
            else
                claims[left++] = claims[i];
        }
        count = left;
    }
}

bp_status choose_tiers(const placement *work, strategy how, tier_choice *tiers, bp_error *error) {
    const bp_session *session = work->session;
    memset(tiers, 0, session->resource_count * sizeof *tiers);
    if (how == IN_ORDER)
        return BP_OK;
    claim *claims = NEW_ARRAY(claim, session->resource_count);
    if (!claims)
        return NO_MEMORY(error);
    measure_heat(work, claims);
    size_t count = 0;
    for (bp_resource id = 1; id < session->resource_count; id++) {
        const resource *what = &session->resources[id];
        if (!claims[id].first_use || !is_unplaced(work, id))
            continue;
        claim entry = claims[id];
        tiers[id].is_cold = entry.heat < 1;
        if (what->pinned_to || is_vector(what))
            entry.heat = 3;
        else if (how == STATE_FIRST && what->tensor.role == BP_ROLE_STATE)
            entry.heat = 2;
        claims[count++] = entry;
    }
    qsort(claims, count, sizeof *claims, hottest_first);
    deal(work, claims, count, tiers);
    free(claims);
    return BP_OK;
}
