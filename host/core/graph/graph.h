/* A graph: a validated list of nodes over tensors. It is a plain value, which knows nothing of
 * sessions, plans or devices. This header brings in all that the folder offers:
 *
 *   op_table.h    each op's name, inputs, rules and cost
 *   type_table.h  each element type
 *   tensor.h      shapes, strides and sizes
 *   validate.h    checks of a node, and of a graph that came from outside */
#ifndef CORE_GRAPH_H
#define CORE_GRAPH_H

#include <backplane/backplane.h>

#include "op_table.h"
#include "support/util.h"
#include "tensor.h"
#include "type_table.h"
#include "validate.h"

struct bp_graph {
    bp_partition contents; /* points at the next two arrays, and holds their counts */
    bp_node *nodes;
    bp_tensor *tensors;
    size_t node_capacity, tensor_capacity;

    bp_value *resource_values; /* by weight or state: its tensor here, or 0 */
    size_t resource_capacity;

    const void **input_data; /* by the slot of an input: the memory that is bound to it */
    size_t input_count, input_capacity;

    bool sealed;
    uint64_t hash; /* of the contents, once sealed */

    /* The first failure. After one, nothing more is added. */
    bp_status status;
    bp_error error;
};

/* Starts an empty graph in the caller's struct. graph_free is safe even if this fails. */
bp_status graph_init(bp_graph *graph, bp_error *error);
void graph_free(bp_graph *graph);

/* The value for weight or state `id`, which `description` describes. A null description stands for
 * an id that doesn't exist, and fails the graph. */
bp_value graph_use_resource(bp_graph *graph, bp_resource id, const bp_tensor *description);

/* Ends the building and sets `hash`, or reports the first failure. It may be called again. */
bp_status graph_seal(bp_graph *graph, bp_error *error);

/* For the files of this folder. Each records any failure in the graph, and then returns 0. */

/* The tensor that something new will be made from; valid until the next is added. */
const bp_tensor *graph_operand(bp_graph *graph, bp_value value);
/* A tensor with no base becomes its own. */
bp_value graph_add_tensor(bp_graph *graph, bp_tensor tensor);

#endif
