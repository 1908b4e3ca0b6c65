/* The values of a matrix's stacked adapters, padded with zeros to one rank. */
#include "adapted.h"

/* Kernels load this many floats at once. */
#define RANK_MULTIPLE 8

/* Where a folder has the row or column that GGUF has at `place`. `stride` is its distance from the
 * next, in values. */
static int64_t place_in_folder(const weight_request *matrix, int64_t place, int64_t stride) {
    int64_t value = place_before_changes(&matrix->changes, matrix->columns, place * stride);
    return stride == 1 ? value % matrix->columns : value / matrix->columns;
}

/* For each of the model's `count` rows or columns, where the other format has it. */
static bp_status order_foreign(const weight_request *matrix, int64_t count, int64_t stride,
                               bool is_model_gguf, int32_t **order, bp_error *error) {
    *order = NEW_ARRAY(int32_t, count);
    if (!*order)
        return NO_MEMORY(error);

    for (int32_t in_gguf = 0; in_gguf < count; in_gguf++) {
        int32_t in_folder = (int32_t)place_in_folder(matrix, in_gguf, stride);
        if (is_model_gguf)
            (*order)[in_gguf] = in_folder;
        else
            (*order)[in_folder] = in_gguf;
    }
    return BP_OK;
}

bp_status lay_out_stacks(adapter_stacks *stacks, bool is_model_gguf, bp_error *error) {
    const weight_request *matrix = &stacks->part.matrix;
    int64_t adapters = stacks->adapter_count, rank = 0;
    for (int64_t i = 0; i < adapters; i++)
        if (stacks->matches[i].pair)
            rank = MAX(rank, ROUND_UP(stacks->matches[i].pair->rank, RANK_MULTIPLE));

    stacks->rank = rank;
    stacks->down_shape = bp_shape3(adapters, rank, matrix->columns);
    stacks->up_shape = bp_shape3(adapters, stacks->part.count, rank);
    if (stacks->part.is_embedding) {
        stacks->down_shape = bp_shape2(matrix->columns, adapters * rank);
        stacks->up_shape.dim[3] = adapters * rank;
    }

    if (!rank || (!matrix->changes.paired_head && !matrix->changes.dealt.groups))
        return BP_OK;
    TRY(order_foreign(matrix, matrix->rows, matrix->columns, is_model_gguf, &stacks->foreign_rows,
                      error));
    return order_foreign(matrix, matrix->columns, 1, is_model_gguf, &stacks->foreign_columns,
                         error);
}

static float down_value(const adapter_stacks *stacks, int64_t at) {
    int64_t length = stacks->down_shape.dim[3];
    int64_t stacked_rank = at / length, input = at % length;
    if (stacks->part.is_embedding) {
        stacked_rank = at % length;
        input = at / length;
    }

    const matched_pair *match = &stacks->matches[stacked_rank / stacks->rank];
    int64_t rank = stacked_rank % stacks->rank;
    if (!match->pair || rank >= match->pair->rank)
        return 0;

    if (match->is_foreign && stacks->foreign_columns)
        input = stacks->foreign_columns[input];
    return match->pair->down[rank * match->pair->inputs + input];
}

static float up_value(const adapter_stacks *stacks, int64_t at) {
    int64_t length = stacks->up_shape.dim[3];
    int64_t stacked_row = at / length, rank = at % length;
    int64_t adapter = stacked_row / stacks->part.count;
    if (stacks->part.is_embedding)
        rank -= adapter * stacks->rank;

    const matched_pair *match = &stacks->matches[adapter];
    if (!match->pair || rank < 0 || rank >= match->pair->rank)
        return 0;

    int64_t row = stacks->part.first + stacked_row % stacks->part.count;
    if (match->is_foreign && stacks->foreign_rows)
        row = stacks->foreign_rows[row];
    return match->pair->up[(match->first_row + row) * match->pair->rank + rank];
}

static void read_values(const adapter_stacks *stacks,
                        float (*value_at)(const adapter_stacks *stacks, int64_t at),
                        uint64_t offset, uint64_t bytes, char *target) {
    for (uint64_t done = 0; done < bytes; done += sizeof(float)) {
        float value = value_at(stacks, (int64_t)((offset + done) / sizeof value));
        memcpy(target + done, &value, sizeof value);
    }
}

bp_status read_down_stack(void *user, uint64_t offset, uint64_t bytes, void *target,
                          bp_error *error) {
    (void)error;
    read_values(user, down_value, offset, bytes, target);
    return BP_OK;
}

bp_status read_up_stack(void *user, uint64_t offset, uint64_t bytes, void *target,
                        bp_error *error) {
    (void)error;
    read_values(user, up_value, offset, bytes, target);
    return BP_OK;
}
