/* What this folder offers: the plan for one graph (graph_plan.h), built from its assignment. */
#ifndef CORE_PLAN_STAGES_H
#define CORE_PLAN_STAGES_H

#include "graph_plan.h"
#include "host/core/plan/facts/facts.h"

/* Cuts the graph into stages, routes values between them, and has each plugin size its scratch in a
 * dry run. BP_UNSUPPORTED means that a device refused a stage, as the survey now says. The caller
 * destroys *plan, even after a failure. */
bp_status build_plan(const plan_facts *facts, graph_survey *survey,
                     const graph_assignment *assigned, const residence_table *residences,
                     graph_plan **plan, bp_error *error);

#endif
