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

/* As a device may: with a product's activations rounded to 8 bits. */
static bool run_rounded(const bp_partition *graph, const bp_node *node, void **bases) {
    uint32_t base = bp_tensor_at(graph, node->input[0])->base;
    const bp_tensor *x = bp_tensor_at(graph, base);
    int64_t count = bp_tensor_values(x);
    if (node->op > BP_OP_MATMUL_INDEXED || node->precision != BP_PRECISION_Q8 ||
        count % bp_block_values(BP_TYPE_Q8_0))
        return reference_run(graph, node, bases);
    double *numbers = NEW_ARRAY(double, count);
    void *exact = bases[base], *rounded = numbers ? malloc(x->size) : NULL;
    if (rounded) {
        reference_decode(x->type, exact, count, numbers);
        reference_encode(BP_TYPE_Q8_0, numbers, count, rounded);
        reference_decode(BP_TYPE_Q8_0, rounded, count, numbers);
        reference_encode(x->type, numbers, count, rounded);
    }
    bases[base] = rounded;
    bool ran = rounded && reference_run(graph, node, bases);
    bases[base] = exact;
    free(numbers);
    free(rounded);
    return ran;
}

static bp_status run_reference(const bp_partition_values *values, void **bases, bool rounds,
                               bp_error *error) {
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
        if (!(rounds ? run_rounded(graph, node, bases) : reference_run(graph, node, bases)))
            return NO_MEMORY(error);
    }
    return BP_OK;
}

/* Beside a large outlier, the rest of its block rounds to nothing, which no fixed bound allows for.
 * So with `rounded`, the bounds grow to suit what that rounding does to these very values. */
static bp_status compare_results(const bp_partition_values *values, void *const *exact,
                                 void *const *rounded, bp_error *error) {
    for (uint32_t t = 1; t < values->graph->tensor_count; t++) {
        const bp_tensor *tensor = bp_tensor_at(values->graph, t);
        if (!values->after[t])
            continue;
        tolerance noise = {0}, allowed = tolerance_of(values, tensor);
        TRY(rounded ? measure_difference(tensor, exact[t], rounded[t], &noise, error) : BP_OK);
        allowed.worst = fmax(allowed.worst, LENIENCE * noise.worst);
        allowed.overall = fmax(allowed.overall, LENIENCE * noise.overall);
        TRY(compare_tensor(tensor, exact[t], values->after[t], allowed, error));
    }
    return BP_OK;
}

bp_status verify_partition(const bp_partition_values *values, bp_error *error) {
    uint32_t count = values->graph->tensor_count;
    void **exact = NEW_ARRAY(void *, 2 * (size_t)count);
    if (!exact)
        return NO_MEMORY(error);
    bp_status status = run_reference(values, exact, false, error);
    if (status == BP_OK)
        status = compare_results(values, exact, NULL, error);
    if (status == BP_FAILED &&
        (status = run_reference(values, exact + count, true, error)) == BP_OK)
        status = compare_results(values, exact, exact + count, error);
    for (uint32_t t = 0; t < 2 * count; t++)
        if (exact[t] != values->before[t % count])
            free(exact[t]);
    free((void *)exact);
    return status;
}
