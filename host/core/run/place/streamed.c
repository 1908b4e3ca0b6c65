#include "streamed.h"

#include "host/core/run/store/host_copies.h"

/* Steps through the weights that a plan streams. Start it zeroed but for `plan`. */
typedef struct {
    const graph_plan *plan;
    uint32_t stage, next_binding;
    bp_resource weight; /* the one that it stands at */
} streamed_cursor;

static bool next_streamed(streamed_cursor *at) {
    for (; at->stage < at->plan->stage_count; at->stage++) {
        const stage *part = &at->plan->stages[at->stage];
        while (at->next_binding < part->partition.binding_count) {
            const location *where = &part->locations[at->next_binding++];
            if (is_streamed(where)) {
                at->weight = at->plan->tensors[where->value].slot;
                return true;
            }
        }
        at->next_binding = 0;
    }
    return false;
}

bool lacks_promised_copies(const tensor_store *store, const plan_facts *facts,
                           const placement *planned) {
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        streamed_cursor at = {.plan = planned->graphs[g].now};
        while (next_streamed(&at)) {
            if (facts->resources[at.weight].has_host_copy &&
                !bytes_in_host(&store->resources[at.weight]))
                return true;
        }
    }
    return false;
}

static bp_status copy_vectors_of(tensor_store *store, const plan_facts *facts,
                                 const graph_plan *plan, bp_error *error) {
    streamed_cursor at = {.plan = plan};
    while (next_streamed(&at)) {
        if (is_vector(&facts->resources[at.weight]))
            TRY(copy_vector_to_host(store, at.weight, error));
    }
    return BP_OK;
}

bp_status copy_streamed_vectors(tensor_store *store, const plan_facts *facts,
                                const placement *planned, bp_error *error) {
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        const planned_graph *plans = &planned->graphs[g];
        TRY(copy_vectors_of(store, facts, plans->now, error));
        if (plans->later)
            TRY(copy_vectors_of(store, facts, plans->later, error));
    }
    return BP_OK;
}

void want_streamed_matrices(tensor_store *store, const plan_facts *facts,
                            const placement *planned) {
    for (uint32_t g = 0; g < planned->graph_count; g++) {
        streamed_cursor at = {.plan = eventual_plan(&planned->graphs[g])};
        while (next_streamed(&at)) {
            if (!is_vector(&facts->resources[at.weight]))
                want_host_copy(store, at.weight, at.plan->stages[at.stage].device);
        }
    }
}
