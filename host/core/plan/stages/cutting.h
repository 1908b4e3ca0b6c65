/* Cuts an assigned graph into stages, and explains each. */
#ifndef CORE_PLAN_CUTTING_H
#define CORE_PLAN_CUTTING_H

#include "graph_plan.h"
#include "host/core/plan/facts/facts.h"

/* Adds the plan's stages, with their devices, nodes, reasons and estimates. A stage ends where the
 * device changes, or where its streamed weights fill a slot of the ring. */
bp_status cut_stages(const plan_facts *facts, const graph_survey *survey,
                     const residence_table *residences, graph_plan *plan, bp_error *error);

#endif
