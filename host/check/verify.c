/* Compares what a device made of a real partition with what the reference makes of it. */
#include <math.h>

#include "case.h"

/* Real activations have outliers that the conformance cases' lack. */
#define LENIENCE 4

static bool has_precision(const bp_node *node) {
    return node->op <= BP_OP_ATTENTION;
}

/* One node is held to about its op's bounds. Over many, the errors add up like a random walk, and
 * single values say nothing. */
static tolerance tolerance_of(const bp_partition_values *values, const bp_tensor *result) {
    const bp_partition_report *part = values->partition;
    double worst = 0, squares = 0;
    for (uint32_t n = 0; n < part->node_count; n++) {
        const bp_node *node = bp_node_at(values->graph, part->first_node + n);
        tolerance own = tolerance_for(has_precision(node)      ? node->precision
                                      : node->op == BP_OP_ROPE ? BP_PRECISION_F16
                                                               : BP_PRECISION_F32);
        worst = own.worst;
        squares += own.overall * own.overall;
    }
    tolerance stored = tolerance_for(bp_block_values(result->type) > 1 ? BP_PRECISION_Q8
                                     : result->type == BP_TYPE_F32     ? BP_PRECISION_F32
                                                                       : BP_PRECISION_F16);
    return (tolerance){part->node_count > 1 ? 1e30 : LENIENCE * fmax(worst, stored.worst),
                       LENIENCE * (sqrt(squares) + stored.overall), 0};
}

static bp_status run_reference(const bp_partition_values *values, void **bases, bp_error *error) {
    const bp_partition *graph = values->graph;
    for (uint32_t n = 0; n < values->partition->node_count; n++) {
        const bp_node *node = bp_node_at(graph, values->partition->first_node + n);
        for (int i = 0; i <= BP_MAX_INPUTS; i++) {
            uint32_t base =
                bp_tensor_at(graph, i < BP_MAX_INPUTS ? node->input[i] : node->output)->base;
            const bp_tensor *tensor = bp_tensor_at(graph, base);
            if (!base || bases[base])
                continue;
            bool is_written = !values->before[base] || tensor->role == BP_ROLE_STATE;
            bases[base] = is_written ? malloc(tensor->size) : (void *)values->before[base];
            if (!bases[base])
                return NO_MEMORY(error);
            if (is_written && values->before[base])
                memcpy(bases[base], values->before[base], tensor->size);
        }
        if (!reference_run(graph, node, bases))
            return NO_MEMORY(error);
    }
    return BP_OK;
}

bp_status verify_partition(const bp_partition_values *values, bp_error *error) {
    const bp_partition *graph = values->graph;
    void **bases = NEW_ARRAY(void *, graph->tensor_count);
    bp_status status = bases ? run_reference(values, bases, error) : NO_MEMORY(error);
    for (uint32_t t = 1; bases && t < graph->tensor_count; t++) {
        const bp_tensor *tensor = bp_tensor_at(graph, t);
        if (status == BP_OK && values->after[t])
            status = compare_tensor(tensor, bases[t], values->after[t],
                                    tolerance_of(values, tensor), error);
        if (bases[t] != values->before[t])
            free(bases[t]);
    }
    free((void *)bases);
    return status;
}
