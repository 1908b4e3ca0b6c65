/* A survey is a graph with what each device says about it: which nodes it can run, and how it
 * would pack each weight. */
#ifndef CORE_PLAN_SURVEY_H
#define CORE_PLAN_SURVEY_H

#include "device_facts.h"
#include "residences.h"

typedef struct {
    const bp_graph *graph;
    uint32_t device_count;
    bp_verdict *verdicts; /* [device][node]; a closed device declines all */
    bp_packing *packings; /* [device][tensor] */
    uint64_t *crossings;  /* by node: the bytes that a cut just before it would have to copy */
} graph_survey;

/* Asks the devices of `open`. Freeing the survey is safe even if this fails. */
bp_status survey_graph(const bp_graph *graph, const device_facts *devices, uint32_t device_count,
                       device_set open, graph_survey *survey, bp_error *error);
void free_survey(graph_survey *survey);

/* Records that a device accepted some nodes, from `first_node` on, but then refused to prepare them
 * as `partition`. `failure` is what the call said. */
void note_refusal(graph_survey *survey, const device_facts *devices, uint32_t device,
                  uint32_t first_node, const bp_partition *partition, const bp_error *failure);

static inline bp_verdict *verdict_of(const graph_survey *survey, uint32_t device, uint32_t node) {
    return &survey->verdicts[(size_t)device * survey->graph->contents.node_count + node];
}

static inline bp_packing *packing_of(const graph_survey *survey, uint32_t device, bp_value base) {
    return &survey->packings[(size_t)device * survey->graph->contents.tensor_count + base];
}

device_set devices_accepting(const graph_survey *survey, uint32_t node);

/* The copy of one of the graph's weights or states that a device would use; 0 if it has none. */
uint32_t residence_for(const graph_survey *survey, const residence_table *table, bp_value base,
                       uint32_t device);

/* Some of a node's operands, by their base tensors, each once. */
typedef struct {
    bp_value bases[OPERAND_COUNT];
    uint32_t count;
} operand_list;

operand_list operands_with_role(const bp_graph *graph, uint32_t node, uint32_t role);

static inline bool is_resource(const bp_tensor *tensor) {
    return tensor->role == BP_ROLE_WEIGHT || tensor->role == BP_ROLE_STATE;
}

#endif
