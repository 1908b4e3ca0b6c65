/* Runs any op of kernels/elementwise.c. Strided and broadcast rows are gathered first, so that the
 * kernel sees plain runs. */
#include "lowering.h"
#include "operands.h"

/* An item is up to this many values of one row. */
#define RUN 1024

/* Returns the values where they are if they are contiguous, and otherwise in `spare`. */
static const float *gather(operand x, row_index row, int64_t first, int64_t count, float *spare) {
    const float *values = row_at(x, row);
    bool broadcasts = x.shape[3] == 1;
    if (!broadcasts && x.stride[3] == sizeof(float))
        return values + first;

    for (int64_t i = 0; i < count; i++)
        spare[i] = strided_value(x, values, broadcasts ? 0 : first + i);
    return spare;
}

static void run_elementwise(const task *work) {
    elementwise_kernel *kernel = work->kernels->for_elementwise_op(work->node->op);
    operand y = output_of(work);
    int64_t runs_per_row = CEIL_DIV(y.shape[3], RUN);
    float spare[2][RUN];

    FOR_ITEMS (item, work) {
        row_index row = split_row(y.shape, item / runs_per_row);
        int64_t first = item % runs_per_row * RUN;
        int64_t count = MIN(y.shape[3] - first, RUN);

        const float *a = gather(input_of(work, 0), row, first, count, spare[0]);
        const float *b = a;
        if (work->node->input[1])
            b = gather(input_of(work, 1), row, first, count, spare[1]);
        kernel(&work->node->params, a, b, (float *)row_at(y, row) + first, count);
    }
}

static bp_status lower_elementwise(lowering *state, bp_error *error) {
    const bp_tensor *y = output_tensor(state);
    int64_t runs = bp_tensor_rows(y) * CEIL_DIV(y->shape[3], RUN);
    return add_only_step(state, runs, MIN(y->shape[3], RUN), error);
}

const cpu_op elementwise_op = {.lower = lower_elementwise, .run = run_elementwise};
