/* copy, get_rows, set_rows, concat and pad. */
#include "cpu.h"

/* A whole number of blocks of every type. */
#define RUN 256

static bool has_plain_rows(operand x) {
    return x.stride[3] == bp_block_bytes(x.tensor->type);
}

static void copy_row(const cpu_kernels *kernels, operand from, const char *source, operand to,
                     char *target) {
    uint32_t from_type = from.tensor->type, to_type = to.tensor->type;
    int64_t columns = from.shape[3];
    if (from_type == to_type && has_plain_rows(from) && has_plain_rows(to)) {
        memcpy(target, source, (size_t)bp_row_bytes(to_type, columns));
        return;
    }
    for (int64_t i = 0; from_type == to_type && i < columns; i++)
        memcpy(target + i * to.stride[3], source + i * from.stride[3], bp_block_bytes(to_type));
    for (int64_t first = 0; from_type != to_type && first < columns; first += RUN) {
        float values[RUN];
        int64_t count = MIN(columns - first, RUN);
        if (has_plain_rows(from))
            kernels->decode(from_type, source + bp_row_bytes(from_type, first), values, count);
        else
            for (int64_t i = 0; i < count; i++)
                decode_values(from_type, source + (first + i) * from.stride[3], values + i, 1);
        if (has_plain_rows(to))
            kernels->encode(to_type, values, target + bp_row_bytes(to_type, first), count);
        else
            for (int64_t i = 0; i < count; i++)
                encode_values(to_type, values + i, target + (first + i) * to.stride[3], 1);
    }
}

static void run_copy(const task *work) {
    operand from = input_of(work, 0), to = output_of(work);
    FOR_ITEMS (row, work)
        copy_row(work->kernels, from, nth_row(from, row), to, nth_row(to, row));
}

/* The table row that an id names, or -1 if it is out of range. */
static int64_t table_row(operand table, operand ids, row_index at) {
    int32_t id = ((const int32_t *)row_at(ids, (row_index){0, at.a, at.b}))[at.c];
    return id >= 0 && id < table.shape[2] ? id : -1;
}

static void run_get_rows(const task *work) {
    operand table = input_of(work, 0), y = output_of(work);
    FOR_ITEMS (item, work) {
        row_index at = split_row(y.shape, item);
        int64_t row = table_row(table, input_of(work, 1), at);
        const char *matrix = table.data + matrix_offset(table.tensor, at.a, at.b);
        if (row < 0) {
            memset(row_at(y, at), 0, (size_t)y.stride[2]);
            continue;
        }
        if (table.tensor->layout)
            unpack_row(table.tensor->type, y.shape[3], table.tensor->layout, matrix, row,
                       work->own);
        work->kernels->decode(table.tensor->type,
                              table.tensor->layout ? work->own : matrix + row * table.stride[2],
                              row_at(y, at), y.shape[3]);
    }
}

static void run_set_rows(const task *work) {
    operand rows = input_of(work, 0), table = output_of(work);
    FOR_ITEMS (item, work) {
        row_index at = split_row(rows.shape, item);
        int64_t row = table_row(table, input_of(work, 1), at);
        if (row >= 0)
            work->kernels->encode(table.tensor->type, row_at(rows, at),
                                  row_at(table, (row_index){at.a, at.b, row}), rows.shape[3]);
    }
}

/* Copies the part of `x` that falls in one output row, when `x` starts at `origin`. */
static void place_row(operand x, const int64_t origin[BP_RANK], row_index at, float *y) {
    row_index inner = {at.a - origin[0], at.b - origin[1], at.c - origin[2]};
    if (inner.a < 0 || inner.a >= x.shape[0] || inner.b < 0 || inner.b >= x.shape[1] ||
        inner.c < 0 || inner.c >= x.shape[2])
        return;
    const void *row = row_at(x, inner);
    for (int64_t i = 0; i < x.shape[3]; i++)
        y[origin[3] + i] = strided_value(x, row, i);
}

static void run_concat(const task *work) {
    operand y = output_of(work);
    int64_t start[BP_RANK] = {0}, second[BP_RANK] = {0};
    second[work->node->params.axis] = input_of(work, 0).shape[work->node->params.axis];
    FOR_ITEMS (row, work) {
        place_row(input_of(work, 0), start, split_row(y.shape, row), nth_row(y, row));
        place_row(input_of(work, 1), second, split_row(y.shape, row), nth_row(y, row));
    }
}

static void run_pad(const task *work) {
    operand y = output_of(work);
    const uint32_t *before = work->node->params.pad.before;
    const int64_t origin[BP_RANK] = {before[0], before[1], before[2], before[3]};
    FOR_ITEMS (row, work) {
        memset(nth_row(y, row), 0, (size_t)y.stride[2]);
        place_row(input_of(work, 0), origin, split_row(y.shape, row), nth_row(y, row));
    }
}

bool lower_movement(bp_plan *plan, uint32_t node) {
    static void (*const functions[])(const task *) = {run_copy, run_get_rows, run_set_rows,
                                                      run_concat, run_pad};
    uint32_t op = plan->partition.nodes[node].op;
    const bp_tensor *first = node_input(plan, node, 0),
                    *rows = op == BP_OP_SET_ROWS ? first : node_output(plan, node);
    need_workspace(plan, 0, first->layout ? first->stride[2] : 0);
    return add_step(
        plan,
        (step){.run = functions[op - BP_OP_COPY], .node = node, .items = bp_tensor_rows(rows)},
        2 * rows->shape[3]);
}
