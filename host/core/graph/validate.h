/* The one place where nodes are checked, so that plugins needn't check them. */
#ifndef CORE_VALIDATE_H
#define CORE_VALIDATE_H

#include <backplane/backplane.h>

/* Checks a node against its op's row. If it makes a new tensor, `output` describes that. */
bp_status validate_node(const bp_node *node, const bp_tensor *tensors, bp_tensor *output,
                        bp_error *error);
/* Checks a flat graph that came from outside by the rules that a graph keeps as it is built. */
bp_status validate_partition(const bp_partition *graph, bp_error *error);

#endif
