/* matmul_indexed sorts the rows of its output by expert, so that each expert is read only once. */
#include "products.h"

/* In the shared workspace. */
typedef struct {
    int64_t *used;    /* the experts that have rows, and then -1 */
    int64_t *ends;    /* by expert: where in `outputs` its rows end */
    int64_t *outputs; /* rows of the output */
} routes;

int64_t routes_bytes(int64_t experts, int64_t outputs) {
    return (2 * experts + outputs) * (int64_t)sizeof(int64_t);
}

static routes routes_of(const task *work) {
    const product *job = work->detail;
    int64_t experts = input_of(work, PRODUCT_WEIGHT).shape[1];
    int64_t *memory = (int64_t *)(work->shared + job->routes_offset);
    return (routes){memory, memory + experts, memory + 2 * experts};
}

/* -1 if the id is out of range. */
static int64_t expert_of(operand ids, int64_t experts, int64_t output) {
    const int32_t *row = nth_row(ids, output / ids.shape[3]);
    int32_t expert = row[output % ids.shape[3]];
    return expert >= 0 && expert < experts ? expert : -1;
}

/* A counting sort. */
void route_tokens(const task *work) {
    operand ids = input_of(work, PRODUCT_IDS), y = output_of(work);
    const int64_t experts = input_of(work, PRODUCT_WEIGHT).shape[1];
    const int64_t outputs = bp_tensor_values(ids.tensor);
    routes table = routes_of(work);

    memset(table.ends, 0, (size_t)experts * sizeof *table.ends);
    for (int64_t output = 0; output < outputs; output++) {
        int64_t expert = expert_of(ids, experts, output);
        if (expert < 0)
            memset(nth_row(y, output), 0, (size_t)y.stride[2]);
        else
            table.ends[expert]++;
    }

    /* Counts become starts, which the last loop moves on to ends. */
    int64_t start = 0, used_count = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        int64_t count = table.ends[expert];
        table.ends[expert] = start;
        start += count;

        table.used[expert] = -1;
        if (count)
            table.used[used_count++] = expert;
    }

    for (int64_t output = 0; output < outputs; output++) {
        int64_t expert = expert_of(ids, experts, output);
        if (expert >= 0)
            table.outputs[table.ends[expert]++] = output;
    }
}

void run_indexed(const task *work) {
    const product *job = work->detail;
    routes table = routes_of(work);
    int64_t expert = table.used[work->chunk / job->strip_groups];
    if (expert < 0)
        return;

    int64_t start = expert ? table.ends[expert - 1] : 0;
    token_set set = {
        .list = table.outputs + start,
        .count = table.ends[expert] - start,
        .outputs_per_input = output_of(work).shape[2] / input_of(work, PRODUCT_X).shape[2],
    };

    operand weight = input_of(work, PRODUCT_WEIGHT);
    const char *matrix = weight.data + matrix_offset(weight.tensor, 0, expert);
    multiply_strips(work, matrix, work->chunk % job->strip_groups, set);
}
