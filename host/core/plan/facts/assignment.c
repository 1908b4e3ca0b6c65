#include "assignment.h"

bp_status copy_assignment(const graph_assignment *original, graph_assignment *copy,
                          bp_error *error) {
    *copy = *original;
    copy->nodes = NEW_ARRAY(node_choice, original->node_count);
    if (!copy->nodes)
        return NO_MEMORY(error);

    memcpy(copy->nodes, original->nodes, original->node_count * sizeof *copy->nodes);
    return BP_OK;
}
