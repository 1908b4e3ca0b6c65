/* Keeps a bounded number of prepared plans, by the contents of their graphs. */
#ifndef CORE_RUN_PLAN_CACHE_H
#define CORE_RUN_PLAN_CACHE_H

#include "host/core/graph/graph.h"
#include "host/core/run/execute/executable.h"

typedef struct {
    graph_plan *plan;
    executable prepared;
    /* A weight's layout has changed, so the plan must be built again before it runs. Its assignment
     * still stands: when weights are packed depends on the clock, and must move no node. */
    bool is_stale;
    uint64_t serial; /* never 0, and never used twice */
    uint64_t last_used;
} cached_plan;

typedef struct {
    session_devices *devices;
    cached_plan *entries;
    uint32_t count, limit;
    uint64_t clock;
} plan_cache;

bp_status open_plan_cache(plan_cache *cache, session_devices *devices, uint32_t limit,
                          bp_error *error);
void close_plan_cache(plan_cache *cache);

/* Null if it has been dropped. */
cached_plan *plan_with_serial(const plan_cache *cache, uint64_t serial);
/* The plan for a sealed graph, which counts as used; null if there is none. Giving the serial of
 * the graph's last plan, rather than 0, saves comparing contents. */
cached_plan *find_plan(plan_cache *cache, const bp_graph *graph, uint64_t last_serial);

/* Takes a plan and its executable over. They replace any for a like graph, or else, if the cache is
 * full, those that were used least recently. */
void add_plan(plan_cache *cache, graph_plan *plan, executable prepared);
/* Where plans hold memory on a device that has no room for another, drops those used least
 * recently. */
void drop_plans_for_room(plan_cache *cache);
void mark_plans_stale(plan_cache *cache);
void drop_plans(plan_cache *cache);
void drop_plans_using(plan_cache *cache, bp_resource id);

#endif
