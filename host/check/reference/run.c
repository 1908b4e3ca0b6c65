/* Finds a node's op in the tables, and moves its operands to and from dense arrays. */
#include "dense.h"

static const reference_op *const tables[] = {reference_products,    reference_row_ops,
                                             reference_orderings,   reference_movements,
                                             reference_state_space, reference_image_ops};

static const reference_op *find_op(uint32_t op) {
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const reference_op *entry = tables[i]; entry->op; entry++)
            if (entry->op == op)
                return entry;

    return find_elementwise_op(op);
}

bool reference_knows(const bp_partition *partition, const bp_node *node) {
    EACH (i, BP_MAX_INPUTS)
        if (node->input[i] && !reference_find_type(bp_tensor_at(partition, node->input[i])->type))
            return false;

    const reference_type *output = reference_find_type(bp_tensor_at(partition, node->output)->type);
    return output && output->encode && find_op(node->op);
}

static char *row_bytes(const bp_tensor *tensor, void *const *bases, int64_t a, int64_t b,
                       int64_t c) {
    char *start = (char *)bases[tensor->base] + tensor->offset;
    return start + a * tensor->stride[0] + b * tensor->stride[1] + c * tensor->stride[2];
}

/* How many of a row's values lie together: all, or else one. */
static int64_t contiguous_run(const bp_tensor *tensor) {
    return tensor->stride[3] == bp_block_bytes(tensor->type) ? tensor->shape[3] : 1;
}

static void gather(dense x, void *const *bases) {
    const bp_tensor *tensor = x.tensor;
    const int64_t run = contiguous_run(tensor);
    EACH_ROW (x) {
        const char *bytes = row_bytes(tensor, bases, a, b, c);
        double *values = row(x, a, b, c);
        for (int64_t d = 0; d < x.shape[3]; d += run)
            reference_decode(tensor->type, bytes + d * tensor->stride[3], run, values + d);
    }
}

static void encode_row(const bp_tensor *tensor, char *bytes, const double *values) {
    const int64_t run = contiguous_run(tensor);
    for (int64_t d = 0; d < tensor->shape[3]; d += run)
        reference_encode(tensor->type, values + d, run, bytes + d * tensor->stride[3]);
}

static void scatter(dense x, void *const *bases) {
    EACH_ROW (x)
        encode_row(x.tensor, row_bytes(x.tensor, bases, a, b, c), row(x, a, b, c));
}

void store_row(const operands *node, int64_t a, int64_t b, int64_t c, const double *values) {
    encode_row(node->y.tensor, row_bytes(node->y.tensor, node->bases, a, b, c), values);
}

/* False if memory ran out. */
static bool allocate_dense(const bp_partition *partition, uint32_t index, dense *x) {
    x->tensor = bp_tensor_at(partition, index);
    x->shape = x->tensor->shape;
    if (!index)
        return true;

    x->values = NEW_ARRAY(double, bp_tensor_values(x->tensor));
    return x->values != NULL;
}

static bool allocate_operands(const bp_partition *partition, const bp_node *node, operands *all) {
    EACH (i, BP_MAX_INPUTS)
        if (!allocate_dense(partition, node->input[i], &all->in[i]))
            return false;

    all->spare_row = NEW_ARRAY(double, all->in[0].shape[3]);
    return all->spare_row && allocate_dense(partition, node->output, &all->y);
}

static void evaluate(const reference_op *entry, const operands *all) {
    EACH (i, BP_MAX_INPUTS)
        if (all->in[i].values)
            gather(all->in[i], all->bases);

    entry->compute(all);

    if (entry->writes != STORES_ROWS_ITSELF)
        scatter(all->y, all->bases);
    if (entry->writes == WRITES_OUTPUT_AND_FIRST_INPUT)
        scatter(all->in[0], all->bases);
}

bool reference_run(const bp_partition *partition, const bp_node *node, void *const *bases) {
    if (!reference_knows(partition, node))
        return false;

    operands all = {.op = node->op, .params = &node->params, .bases = bases};
    bool has_memory = allocate_operands(partition, node, &all);
    if (has_memory)
        evaluate(find_op(node->op), &all);

    EACH (i, BP_MAX_INPUTS)
        free(all.in[i].values);
    free(all.y.values);
    free(all.spare_row);
    return has_memory;
}
