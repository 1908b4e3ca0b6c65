/* Gathers the facts that the planner is told. */
#ifndef CORE_RUN_BRIEFING_H
#define CORE_RUN_BRIEFING_H

#include "host/core/plan/facts/facts.h"
#include "host/core/run/store/store.h"

typedef struct {
    plan_facts facts; /* points at the next two */
    device_facts *devices;
    resource_facts *resources;
} briefing;

/* Describes the store and its devices as they are, and surveys the graphs, which are sealed. The
 * facts' options and earlier decisions are left to the caller. Freeing the briefing is safe even if
 * this fails. */
bp_status gather_facts(const tensor_store *store, const bp_graph *const *graphs, uint32_t count,
                       briefing *brief, bp_error *error);
void free_briefing(briefing *brief);

/* Looks again at what may have changed: room, pools and host copies. `ceilings` has, by device, the
 * most that all sessions together may hold there, or 0 for no more than its budget. Null stands for
 * zeros. */
void update_facts(briefing *brief, const tensor_store *store, const uint64_t *ceilings);

#endif
