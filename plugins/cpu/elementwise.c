/* Elementwise ops. Strided and broadcast rows are gathered, so that the kernel sees plain runs. */
#include "cpu.h"

#define RUN 1024

static const float *gather(operand x, row_index row, int64_t first, int64_t count, float *spare) {
    const float *values = row_at(x, row);
    if (x.shape[3] > 1 && x.stride[3] == sizeof(float))
        return values + first;
    for (int64_t i = 0; i < count; i++)
        spare[i] = strided_value(x, values, x.shape[3] > 1 ? first + i : 0);
    return spare;
}

static void run_elementwise(const task *work) {
    operand y = output_of(work);
    int64_t runs = CEIL_DIV(y.shape[3], RUN);
    float spare[2][RUN];
    FOR_ITEMS (item, work) {
        row_index row = split_row(y.shape, item / runs);
        int64_t first = item % runs * RUN, count = MIN(y.shape[3] - first, RUN);
        const float *a = gather(input_of(work, 0), row, first, count, spare[0]);
        const float *b =
            work->node->input[1] ? gather(input_of(work, 1), row, first, count, spare[1]) : a;
        work->kernels->elementwise(work->node, a, b, (float *)row_at(y, row) + first, count);
    }
}

bool lower_elementwise(bp_plan *plan, uint32_t node) {
    const bp_tensor *y = node_output(plan, node);
    return add_step(plan,
                    (step){.run = run_elementwise,
                           .node = node,
                           .items = bp_tensor_rows(y) * CEIL_DIV(y->shape[3], RUN)},
                    MIN(y->shape[3], RUN));
}
