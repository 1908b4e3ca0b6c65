/* copy, get_rows, set_rows, concat and pad. An item is a row. */
#include "lowering.h"
#include "operands.h"

/* Values converted at a time: a whole number of blocks of every type. */
#define RUN 256

static bool has_contiguous_rows(operand x) {
    return x.stride[3] == bp_block_bytes(x.tensor->type);
}

static void copy_same_type(operand from, const char *source, operand to, char *target) {
    uint32_t type = from.tensor->type;
    if (has_contiguous_rows(from) && has_contiguous_rows(to)) {
        memcpy(target, source, (size_t)bp_row_bytes(type, from.shape[3]));
        return;
    }

    for (int64_t i = 0; i < from.shape[3]; i++)
        memcpy(target + i * to.stride[3], source + i * from.stride[3], bp_block_bytes(type));
}

static void read_run(const cpu_kernels *kernels, operand x, const char *row, int64_t first,
                     int64_t count, float *values) {
    uint32_t type = x.tensor->type;
    if (has_contiguous_rows(x)) {
        kernels->decode(type, row + bp_row_bytes(type, first), values, count);
        return;
    }

    for (int64_t i = 0; i < count; i++)
        decode_values(type, row + (first + i) * x.stride[3], values + i, 1);
}

static void write_run(const cpu_kernels *kernels, operand x, char *row, int64_t first,
                      int64_t count, const float *values) {
    uint32_t type = x.tensor->type;
    if (has_contiguous_rows(x)) {
        kernels->encode(type, values, row + bp_row_bytes(type, first), count);
        return;
    }

    for (int64_t i = 0; i < count; i++)
        encode_values(type, values + i, row + (first + i) * x.stride[3], 1);
}

static void run_copy(const task *work) {
    operand from = input_of(work, 0), to = output_of(work);
    FOR_ITEMS (row, work) {
        const char *source = nth_row(from, row);
        char *target = nth_row(to, row);
        if (from.tensor->type == to.tensor->type) {
            copy_same_type(from, source, to, target);
            continue;
        }

        for (int64_t first = 0; first < from.shape[3]; first += RUN) {
            float values[RUN];
            int64_t count = MIN(from.shape[3] - first, RUN);
            read_run(work->kernels, from, source, first, count, values);
            write_run(work->kernels, to, target, first, count, values);
        }
    }
}

/* The row of the table that an id names, or -1 if it is out of range. */
static int64_t table_row(operand table, operand ids, row_index at) {
    const int32_t *row_of_ids = row_at(ids, (row_index){0, at.a, at.b});
    int32_t id = row_of_ids[at.c];
    return id >= 0 && id < table.shape[2] ? id : -1;
}

/* A row's bytes in GGUF's layout. A table is packed if it is also the output matrix. */
static const char *bytes_of_row(const task *work, operand table, row_index at, int64_t row) {
    const char *matrix = table.data + matrix_offset(table.tensor, at.a, at.b);
    if (!table.tensor->layout)
        return matrix + row * table.stride[2];

    restore_row(table.tensor, matrix, row, work->own);
    return work->own;
}

static void run_get_rows(const task *work) {
    operand table = input_of(work, 0), y = output_of(work);
    FOR_ITEMS (item, work) {
        row_index at = split_row(y.shape, item);
        int64_t row = table_row(table, input_of(work, 1), at);
        if (row < 0)
            memset(row_at(y, at), 0, (size_t)y.stride[2]);
        else
            work->kernels->decode(table.tensor->type, bytes_of_row(work, table, at, row),
                                  row_at(y, at), y.shape[3]);
    }
}

static void run_set_rows(const task *work) {
    operand rows = input_of(work, 0), table = output_of(work);
    FOR_ITEMS (item, work) {
        row_index at = split_row(rows.shape, item);
        int64_t row = table_row(table, input_of(work, 1), at);
        if (row < 0)
            continue;

        void *target = row_at(table, (row_index){at.a, at.b, row});
        work->kernels->encode(table.tensor->type, row_at(rows, at), target, rows.shape[3]);
    }
}

static bool is_within(int64_t index, int64_t count) {
    return index >= 0 && index < count;
}

/* Copies the part of `x` that falls in the output's row `at`, when `x` starts at `origin`. */
static void place_row(operand x, const int64_t origin[BP_RANK], row_index at, float *y) {
    row_index inner = {at.a - origin[0], at.b - origin[1], at.c - origin[2]};
    if (!is_within(inner.a, x.shape[0]) || !is_within(inner.b, x.shape[1]) ||
        !is_within(inner.c, x.shape[2]))
        return;

    const void *row = row_at(x, inner);
    for (int64_t i = 0; i < x.shape[3]; i++)
        y[origin[3] + i] = strided_value(x, row, i);
}

static void run_concat(const task *work) {
    operand first = input_of(work, 0), second = input_of(work, 1), y = output_of(work);
    uint32_t axis = work->node->params.axis;
    int64_t first_origin[BP_RANK] = {0}, second_origin[BP_RANK] = {0};
    second_origin[axis] = first.shape[axis];

    FOR_ITEMS (row, work) {
        row_index at = split_row(y.shape, row);
        place_row(first, first_origin, at, row_at(y, at));
        place_row(second, second_origin, at, row_at(y, at));
    }
}

static void run_pad(const task *work) {
    operand y = output_of(work);
    const uint32_t *before = work->node->params.pad.before;
    const int64_t origin[BP_RANK] = {before[0], before[1], before[2], before[3]};

    FOR_ITEMS (row, work) {
        row_index at = split_row(y.shape, row);
        memset(row_at(y, at), 0, (size_t)y.stride[2]);
        place_row(input_of(work, 0), origin, at, row_at(y, at));
    }
}

static bp_status move_rows_of(lowering *state, const bp_tensor *x, bp_error *error) {
    return add_only_step(state, bp_tensor_rows(x), 2 * x->shape[3], error);
}

static bp_status lower_by_output_rows(lowering *state, bp_error *error) {
    return move_rows_of(state, output_tensor(state), error);
}

static bp_status lower_by_input_rows(lowering *state, bp_error *error) {
    return move_rows_of(state, input_tensor(state, 0), error);
}

static bp_status lower_get_rows(lowering *state, bp_error *error) {
    const bp_tensor *table = input_tensor(state, 0);
    if (table->layout)
        need_workspace(state, 0, table->stride[2]);
    return lower_by_output_rows(state, error);
}

static bool can_write_output(const cpu_kernels *kernels, const bp_partition *partition,
                             const bp_node *node) {
    (void)kernels;
    return can_encode(bp_tensor_at(partition, node->output)->type);
}

/* Each longer n-gram adds one token to the hash of the last. */
static void hash_token(const int32_t *tokens, const int32_t *constants, int64_t longest,
                       int64_t heads, int32_t end_token, int32_t *ids) {
    const int32_t *sizes = constants + 2 * longest, *offsets = sizes + heads;
    const int64_t heads_each = heads / (longest - 1);
    uint64_t hash = 0;
    bool has_ended = false;

    for (int64_t back = 0; back < longest; back++) {
        int32_t token = has_ended || tokens[back] < 0 ? end_token : tokens[back];
        uint64_t multiplier =
            (uint64_t)(uint32_t)constants[2 * back + 1] << 32 | (uint32_t)constants[2 * back];
        hash ^= (uint64_t)token * multiplier;
        if (back == 0)
            continue;

        has_ended = token == end_token;
        for (int64_t head = (back - 1) * heads_each; head < back * heads_each; head++) {
            ids[head] = -1;
            if (sizes[head] > 0)
                ids[head] = (int32_t)(hash % (uint32_t)sizes[head] + (uint32_t)offsets[head]);
        }
    }
}

static void run_hash_ngrams(const task *work) {
    operand tokens = input_of(work, 0), y = output_of(work);
    FOR_ITEMS (row, work)
        hash_token(nth_row(tokens, row), vector_input(work, 1), tokens.shape[3], y.shape[3],
                   work->node->params.end_token, nth_row(y, row));
}

static bp_status lower_hash_ngrams(lowering *state, bp_error *error) {
    const int64_t *y = output_tensor(state)->shape;
    return add_only_step(state, y[2], 16 * y[3], error);
}

const cpu_op movement_ops[] = {
    {BP_OP_COPY, lower_by_output_rows, .run = run_copy, .applies = can_write_output},
    {BP_OP_GET_ROWS, lower_get_rows, .run = run_get_rows},
    {BP_OP_SET_ROWS, lower_by_input_rows, .run = run_set_rows, .applies = can_write_output},
    {BP_OP_CONCAT, lower_by_output_rows, .run = run_concat},
    {BP_OP_PAD, lower_by_output_rows, .run = run_pad},
    {BP_OP_HASH_NGRAMS, lower_hash_ngrams, .run = run_hash_ngrams},
    {0},
};
