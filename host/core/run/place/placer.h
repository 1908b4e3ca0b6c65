/* What this folder offers: the placer, which briefs the planner and carries its placement out, all
 * or nothing. The prepared plans go into a cache (plan_cache.h). */
#ifndef CORE_RUN_PLACER_H
#define CORE_RUN_PLACER_H

#include "fallbacks.h"
#include "host/core/run/store/store.h"
#include "plan_cache.h"
#include "precedents.h"

typedef struct {
    tensor_store *store;
    plan_cache cache;
    precedent_list precedents;
    device_order order; /* of the last placement; its count is 0 if there was none */
    fallback_log fallbacks;
} placer;

typedef struct {
    const bp_graph *const *graphs; /* sealed */
    uint32_t count;
    bool looks_ahead; /* as in the planner's facts, with the next */
    bool isolates_nodes;
    bool expects_more;   /* graphs of other shapes will follow these */
    staging *run_memory; /* is made large enough for a run of any of them */
} place_request;

/* Closing the placer is safe even if this fails. */
bp_status open_placer(placer *owner, tensor_store *store, bp_error *error);
void close_placer(placer *owner);
/* Drops every plan and decision, as when a device is lost. */
void forget_placements(placer *owner);

/* Gives each of the graphs a fresh plan in the cache, unless it has one. No run may be in flight.
 */
bp_status place_graphs(placer *owner, const place_request *request, bp_error *error);
/* Only plans. Freeing the placement is safe even if this fails. `usages` has an entry for each
 * device, and gets what it would hold. */
bp_status preview_graphs(placer *owner, const place_request *request, placement *planned,
                         bp_usage *usages, bp_error *error);

/* Drops a resource's residences, and the plans that use it. No run may be in flight. */
void evict_resource(placer *owner, bp_resource id);

#endif
