/* What this folder offers: a device for each node of some graphs, and a residence for each weight
 * and state that they use. It tries each strategy of tiers.h, and keeps the fastest by estimate. */
#ifndef CORE_PLAN_ASSIGN_H
#define CORE_PLAN_ASSIGN_H

#include "host/core/plan/facts/facts.h"
#include "ledger.h"

/* One graph, planned either for now or for when host copies have been promised. */
typedef struct {
    graph_survey *survey;
    bool is_eventual;
    graph_assignment assignment; /* out; the caller provides its nodes */
} candidate;

/* What earlier attempts have shown about scratch, whose size is known only after assigning. The
 * ledger's reserves belong with these. */
typedef struct {
    device_set avoided; /* has no room even for scratch, so gets only what no other can run */
    bool forbids_streaming;
} assign_limits;

/* Fills the candidates' assignments, the ledger's `taken`, and `residences`, which then holds the
 * old ones followed by the new. A graph's eventual candidate, if any, comes just before its other.
 */
bp_status assign_devices(const plan_facts *facts, const device_order *order, assign_limits limits,
                         candidate *candidates, uint32_t candidate_count, memory_ledger *ledger,
                         residence_table *residences, bp_error *error);

#endif
