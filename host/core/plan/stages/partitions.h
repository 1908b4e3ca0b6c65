/* Makes each stage into a partition that its plugin can take: a small graph of its own, with a
 * binding for every tensor that outlives it. */
#ifndef CORE_PLAN_PARTITIONS_H
#define CORE_PLAN_PARTITIONS_H

#include "routing.h"

/* Fills each stage's partition, locations, loads and stores, and the plan's ring pools. */
bp_status extract_partitions(const plan_facts *facts, const graph_survey *survey,
                             const residence_table *residences, const value_routes *routes,
                             graph_plan *plan, bp_error *error);

#endif
