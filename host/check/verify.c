/* Compares what a device made of a real partition with what the reference makes of it. */
#include <math.h>

#include "check.h"
#include "reference/compare.h"

/* Real activations have outliers that the conformance cases lack. */
#define LENIENCE 4
#define NO_LIMIT 1e30

/* Activations that a product at q8 may round together. */
#define ROUNDED_TOGETHER 32

static bool is_product(const bp_node *node) {
    return node->op == BP_OP_MATMUL || node->op == BP_OP_MATMUL_INDEXED;
}

static tolerance tolerance_of_node(const bp_node *node) {
    if (is_product(node) || node->op == BP_OP_ATTENTION)
        return tolerance_for(node->precision);

    /* RoPE's angle is an f32 product, so its error grows with the position. */
    return tolerance_for(node->op == BP_OP_ROPE ? BP_PRECISION_F16 : BP_PRECISION_F32);
}

static tolerance tolerance_of_storing(uint32_t type) {
    if (bp_block_values(type) > 1)
        return tolerance_for(BP_PRECISION_Q8);
    return tolerance_for(type == BP_TYPE_F32 ? BP_PRECISION_F32 : BP_PRECISION_F16);
}

static const bp_node *nth_node(const bp_partition_values *values, uint32_t n) {
    return bp_node_at(values->graph, values->partition->first_node + n);
}

/* One node is held to about its op's bounds. Over many, the errors add up like a random walk, and
 * single values say nothing. */
static tolerance tolerance_of_result(const bp_partition_values *values, const bp_tensor *result) {
    const uint32_t node_count = values->partition->node_count;
    double squares = 0;
    for (uint32_t n = 0; n < node_count; n++) {
        double overall = tolerance_of_node(nth_node(values, n)).overall;
        squares += overall * overall;
    }

    tolerance storing = tolerance_of_storing(result->type);
    tolerance allowed = {.worst = NO_LIMIT,
                         .overall = LENIENCE * (sqrt(squares) + storing.overall)};
    if (node_count == 1)
        allowed.worst =
            LENIENCE * fmax(tolerance_of_node(nth_node(values, 0)).worst, storing.worst);
    return allowed;
}

/* The scale is kept in double. Q8_0's own, an f16, can't serve activations of every size. */
static void round_to_8_bits(const float *x, int64_t count, float *rounded) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(x[i]));

    double scale = largest > 0 ? largest / 127 : 1;
    for (int64_t i = 0; i < count; i++)
        rounded[i] = (float)(round(x[i] / scale) * scale);
}

/* Runs a product as a device may at q8: with its activations rounded. False if memory ran out. */
static bool run_rounded(const bp_partition *graph, const bp_node *node, void **bases) {
    const uint32_t base = bp_tensor_at(graph, node->input[0])->base;
    const int64_t count = bp_tensor_values(bp_tensor_at(graph, base));
    float *exact = bases[base];
    float *rounded = NEW_ARRAY(float, count);
    if (!rounded)
        return false;
    for (int64_t i = 0; i < count; i += ROUNDED_TOGETHER)
        round_to_8_bits(exact + i, MIN(count - i, ROUNDED_TOGETHER), rounded + i);

    bases[base] = rounded;
    bool ran = reference_run(graph, node, bases);
    bases[base] = exact;
    free(rounded);
    return ran;
}

/* Gives an operand its bytes: those from before the run, or new ones if a node may write them. */
static bp_status provide_operand(const bp_partition_values *values, uint32_t operand, void **bases,
                                 bp_error *error) {
    const uint32_t base = bp_tensor_at(values->graph, operand)->base;
    if (!base || bases[base])
        return BP_OK;

    const bp_tensor *tensor = bp_tensor_at(values->graph, base);
    const void *before = values->before[base];
    if (before && tensor->role != BP_ROLE_STATE) {
        bases[base] = (void *)before;
        return BP_OK;
    }

    bases[base] = malloc(tensor->size);
    if (!bases[base])
        return NO_MEMORY(error);
    if (before)
        memcpy(bases[base], before, tensor->size);
    return BP_OK;
}

static void free_operands(const bp_partition_values *values, void **bases) {
    for (uint32_t t = 0; t < values->graph->tensor_count; t++)
        if (bases[t] != values->before[t])
            free(bases[t]);
}

static bp_status run_reference(const bp_partition_values *values, bool rounds, void **bases,
                               bp_error *error) {
    for (uint32_t n = 0; n < values->partition->node_count; n++) {
        const bp_node *node = nth_node(values, n);
        if (!reference_knows(values->graph, node))
            return FAIL(error, BP_UNSUPPORTED, "the reference can't compute node %u (%s)",
                        values->partition->first_node + n, bp_op_name(node->op));

        for (int i = 0; i < BP_MAX_INPUTS; i++)
            TRY(provide_operand(values, node->input[i], bases, error));
        TRY(provide_operand(values, node->output, bases, error));

        bool ran;
        if (rounds && is_product(node) && node->precision == BP_PRECISION_Q8)
            ran = run_rounded(values->graph, node, bases);
        else
            ran = reference_run(values->graph, node, bases);
        if (!ran)
            return NO_MEMORY(error);
    }
    return BP_OK;
}

/* Given `rounded`, the bounds grow to suit what rounding does to these very values. */
static bp_status compare_results(const bp_partition_values *values, void *const *exact,
                                 void *const *rounded, bp_error *error) {
    for (uint32_t t = 1; t < values->graph->tensor_count; t++) {
        if (!values->after[t])
            continue;

        const bp_tensor *tensor = bp_tensor_at(values->graph, t);
        tolerance allowed = tolerance_of_result(values, tensor);
        if (rounded) {
            tolerance noise;
            TRY(measure_difference(tensor, exact[t], rounded[t], &noise, error));
            allowed.worst = fmax(allowed.worst, LENIENCE * noise.worst);
            allowed.overall = fmax(allowed.overall, LENIENCE * noise.overall);
        }
        TRY(compare_tensor(tensor, exact[t], values->after[t], allowed, error));
    }
    return BP_OK;
}

static bp_status run_and_compare(const bp_partition_values *values, void **exact, void **rounded,
                                 bp_error *error) {
    TRY(run_reference(values, false, exact, error));
    bp_status status = compare_results(values, exact, NULL, error);
    if (status != BP_FAILED)
        return status;

    /* Beside a large outlier, the rest of its block rounds to nothing, which no fixed bound allows
     * for. So the device gets a second chance. */
    TRY(run_reference(values, true, rounded, error));
    return compare_results(values, exact, rounded, error);
}

bp_status verify_partition(const bp_partition_values *values, bp_error *error) {
    const size_t count = values->graph->tensor_count;
    void **exact = NEW_ARRAY(void *, 2 * count);
    if (!exact)
        return NO_MEMORY(error);
    void **rounded = exact + count;

    bp_status status = run_and_compare(values, exact, rounded, error);
    free_operands(values, exact);
    free_operands(values, rounded);
    free(exact);
    return status;
}
