/* Remembers where bp_session_place put each node. Those graphs were fitted together. If one of them
 * leaves the cache, a fresh search for it alone could take more memory than was planned. */
#ifndef CORE_RUN_PRECEDENTS_H
#define CORE_RUN_PRECEDENTS_H

#include "host/core/plan/planner.h"

typedef struct {
    uint64_t hash;
    graph_assignment now;
    graph_assignment eventual; /* once host copies are promised */
} precedent;

typedef struct {
    precedent *entries;
    uint32_t count;
} precedent_list;

/* Fills an empty list. Freeing it is safe even if this fails. */
bp_status record_precedents(const placement *planned, precedent_list *list, bp_error *error);
/* Leaves it empty. */
void free_precedents(precedent_list *list);

/* Null if there is none. */
const graph_assignment *find_precedent(const precedent_list *list, const bp_graph *graph,
                                       bool is_eventual);

#endif
