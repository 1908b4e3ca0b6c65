/* ssm_scan, selective_scan and gated_delta. An item is a strip of one head's rows of state, through
 * all the runs, so items are equal however the tokens are shared among those. */
#include "lowering.h"
#include "operands.h"

/* Tokens that are described together. */
#define TOKENS_AT_ONCE 64
/* With fewer, transposing a strip costs more than it saves. */
#define LEAST_STRIP_TOKENS 12

enum { SCAN_STATE, SCAN_X, SCAN_DT, SCAN_A, SCAN_B, SCAN_C, SCAN_RUNS, SCAN_SLOTS = SCAN_RUNS };
enum { DELTA_QKV = 1, DELTA_DT, DELTA_BETA, DELTA_A, DELTA_DT_BIAS };

typedef struct {
    int64_t sequence; /* only ssm_scan has an axis of them */
    int64_t head, first_row, rows;
} strip;

static float *results_of(const task *work, const strip *own, int64_t token) {
    return (float *)row_at(output_of(work), (row_index){own->sequence, token, own->head}) +
           own->first_row;
}

static float value_of_head(const task *work, int input, const strip *own, int64_t token) {
    const float *values = row_at(input_of(work, input), (row_index){0, own->sequence, token});
    return values[own->head];
}

/* Null unless each column of the state has a rate of its own. */
static const float *column_rates(const task *work, const strip *own) {
    operand a = input_of(work, SCAN_A);
    if (work->node->op == BP_OP_GATED_DELTA || a.shape[3] == 1)
        return NULL;
    return row_at(a, (row_index){0, 0, own->head});
}

static void describe_scan(const task *work, const strip *own, int64_t first, int64_t count,
                          state_change *changes) {
    operand x = input_of(work, SCAN_X), a = input_of(work, SCAN_A);
    operand b = input_of(work, SCAN_B), c = input_of(work, SCAN_C);
    const int64_t group = own->head / (x.shape[2] / b.shape[2]);
    const float *rate = row_at(a, (row_index){0, 0, own->head});

    for (int64_t i = 0; i < count; i++) {
        const int64_t token = first + i;
        const float *values = row_at(x, (row_index){own->sequence, token, own->head});
        changes[i] = (state_change){.into = row_at(b, (row_index){own->sequence, token, group}),
                                    .out_of = row_at(c, (row_index){own->sequence, token, group}),
                                    .x = values + own->first_row,
                                    .y = results_of(work, own, token),
                                    .gain = value_of_head(work, SCAN_DT, own, token),
                                    .out_scale = 1};
        if (a.shape[3] == 1)
            changes[i].decay = expf(changes[i].gain * *rate);
    }
}

static float softplus(float x) {
    if (x > 20)
        return x;
    return log1pf(expf(x));
}

/* Queries and keys stay as they are, and their lengths go into the factors. */
static void describe_delta(const task *work, const strip *own, int64_t first, int64_t count,
                           state_change *changes) {
    const bp_delta_params *params = &work->node->params.delta;
    operand qkv = input_of(work, DELTA_QKV), state = input_of(work, SCAN_STATE);
    const int64_t heads = state.shape[1], value_size = state.shape[2], size = state.shape[3];
    const int64_t key_heads = (qkv.shape[3] - heads * value_size) / (2 * size);
    const float rate = value_of_head(work, DELTA_A, own, 0);
    const float dt_bias = value_of_head(work, DELTA_DT_BIAS, own, 0);

    int64_t key_head = own->head / (heads / key_heads);
    if (params->head_order == BP_HEADS_TILED)
        key_head = own->head % key_heads;

    for (int64_t i = 0; i < count; i++) {
        const int64_t token = first + i;
        const float *row = row_at(qkv, (row_index){0, 0, token});
        const float *query = row + key_head * size, *key = query + key_heads * size;
        float query_squared = work->kernels->sum_squares(query, size) + params->epsilon;
        float key_squared = work->kernels->sum_squares(key, size) + params->epsilon;

        float decay = expf(rate * softplus(value_of_head(work, DELTA_DT, own, token) + dt_bias));
        float beta = 1 / (1 + expf(-value_of_head(work, DELTA_BETA, own, token)));
        changes[i] = (state_change){.into = key,
                                    .out_of = query,
                                    .x = row + 2 * key_heads * size + own->head * value_size +
                                         own->first_row,
                                    .y = results_of(work, own, token),
                                    .decay = decay,
                                    .gain = beta / sqrtf(key_squared),
                                    .erasure = beta * decay / key_squared,
                                    .out_scale = 1 / sqrtf(query_squared * (float)size)};
    }
}

static void transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            to[column * to_stride + row] = from[row * from_stride + column];
}

/* `transposed` is null, or holds the state while the tokens pass. */
static void pass_tokens(const task *work, const strip *own, sequence_run run, recurrence job,
                        float *transposed) {
    state_change changes[TOKENS_AT_ONCE];
    job.changes = changes;

    for (int64_t done = 0; done < run.tokens; done += TOKENS_AT_ONCE) {
        job.tokens = MIN(run.tokens - done, TOKENS_AT_ONCE);
        if (work->node->op == BP_OP_GATED_DELTA)
            describe_delta(work, own, run.first + done, job.tokens, changes);
        else
            describe_scan(work, own, run.first + done, job.tokens, changes);

        if (transposed)
            work->kernels->advance_strip(&job, transposed);
        else
            work->kernels->advance_rows(&job);
        job.before = job.after;
    }
}

/* The thread's workspace has two strips: one stands in for a missing slot, and one is transposed.
 */
static void carry_strip(const task *work, const strip *own, sequence_run run) {
    operand state = input_of(work, SCAN_STATE);
    const int64_t size = state.shape[3], most_rows = state_strip_rows(work->kernels->lanes);
    float *transposed = (float *)work->own, *spare = transposed + most_rows * size;

    recurrence job = {.rows = own->rows,
                      .size = size,
                      .rates = column_rates(work, own),
                      .before = spare,
                      .after = spare};
    if (run.start_slot >= 0)
        job.before = row_at(state, (row_index){run.start_slot, own->head, own->first_row});
    else
        memset(spare, 0, (size_t)(own->rows * size) * sizeof(float));
    if (run.end_slot >= 0)
        job.after = row_at(state, (row_index){run.end_slot, own->head, own->first_row});

    if (job.rates || run.tokens < LEAST_STRIP_TOKENS) {
        pass_tokens(work, own, run, job, NULL);
        return;
    }

    if (own->rows < most_rows)
        memset(transposed, 0, (size_t)(most_rows * size) * sizeof(float));
    transpose(job.before, size, transposed, most_rows, own->rows, size);
    pass_tokens(work, own, run, job, transposed);
    transpose(transposed, most_rows, job.after, size, size, own->rows);
}

static strip strip_at(const task *work, int64_t item) {
    const int64_t head_rows = output_of(work).shape[3];
    const int64_t most_rows = state_strip_rows(work->kernels->lanes);
    const int64_t strips = CEIL_DIV(head_rows, most_rows), first_row = item % strips * most_rows;
    return (strip){.head = item / strips,
                   .first_row = first_row,
                   .rows = MIN(head_rows - first_row, most_rows)};
}

static void run_sequences(const task *work) {
    const int64_t *y = output_of(work).shape;
    const int32_t *slots = vector_input(work, SCAN_SLOTS);

    FOR_ITEMS (item, work) {
        strip own = strip_at(work, item);
        for (own.sequence = 0; own.sequence < y[0]; own.sequence++) {
            int64_t slot = slots ? slots[own.sequence] : own.sequence;
            slot = slot_or_none(slot, input_of(work, SCAN_STATE).shape[0]);
            carry_strip(work, &own, (sequence_run){0, y[1], slot, slot});
        }
    }
}

/* Tokens in no run keep these zeros. A chunk's items are neighbours in each token's results. */
static void clear_results(const task *work) {
    const strip first = strip_at(work, first_item(work)), last = strip_at(work, end_item(work) - 1);
    for (int64_t token = 0; token < output_of(work).shape[1]; token++) {
        float *start = results_of(work, &first, token);
        float *end = results_of(work, &last, token) + last.rows;
        memset(start, 0, (size_t)(end - start) * sizeof(float));
    }
}

static void run_batch(const task *work) {
    operand runs = input_of(work, SCAN_RUNS);
    const int64_t batch = output_of(work).shape[1], slots = input_of(work, SCAN_STATE).shape[0];
    clear_results(work);

    for (int64_t index = 0; index < runs.shape[2]; index++) {
        sequence_run run = run_at(runs, index, batch, slots);
        if (!run.tokens)
            continue;

        FOR_ITEMS (item, work) {
            strip own = strip_at(work, item);
            carry_strip(work, &own, run);
        }
    }
}

static bp_status lower_recurrence(lowering *state, bp_error *error) {
    enum { LINE_FLOATS = 16 };
    const int64_t *kept = input_tensor(state, SCAN_STATE)->shape, *y = output_tensor(state)->shape;
    const int64_t heads = kept[1], head_rows = kept[2], size = kept[3];
    const int64_t most_rows = state_strip_rows(state->kernels->lanes);
    const int64_t cost = y[0] * y[1] * MIN(head_rows, most_rows) * size;

    need_workspace(state, 0, 2 * most_rows * size * (int64_t)sizeof(float));
    step strips = {.run = state->op->run,
                   .access = WRITES_FIRST_INPUT,
                   .items = heads * CEIL_DIV(head_rows, most_rows)};

    /* Mamba's heads have one row each, and threads mustn't write to the same cache lines. */
    if (head_rows < LINE_FLOATS)
        strips.items_per_chunk = 2 * LINE_FLOATS / head_rows;
    return add_step(state, strips, cost, error);
}

const cpu_op recurrence_ops[] = {
    {BP_OP_SSM_SCAN, lower_recurrence, .run = run_sequences},
    {BP_OP_SELECTIVE_SCAN, lower_recurrence, .run = run_batch},
    {BP_OP_GATED_DELTA, lower_recurrence, .run = run_batch},
    {0},
};
