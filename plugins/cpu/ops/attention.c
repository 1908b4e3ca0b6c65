/* Deals attention out in tiles: one head of the KV cache, and a run of tokens. With too few tiles
 * for the threads, it also cuts the cache into parts, and a second step merges their results. */
#include "lowering.h"
#include "operands.h"

enum { QUERIES, KEYS, VALUES, SEQUENCES, MASK, SINKS };

/* A row of the table of sequences. */
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE };

/* The node's detail. */
typedef struct {
    int64_t tokens, cache_heads;
    int64_t group; /* query heads for each head of the cache */
    int64_t tile_tokens, tiles_per_head;
    int64_t parts;
    int64_t partial_floats; /* of one partial result */
    int64_t kernel_floats;  /* of a thread's workspace; a tile's partial results follow them */
} attention_cut;

/* The row of the table that a token belongs to; null if none. */
static const int32_t *sequence_of(const task *work, int64_t token) {
    operand table = input_of(work, SEQUENCES);
    for (int64_t s = 0; s < table.shape[2]; s++) {
        const int32_t *row = nth_row(table, s);
        if (token >= row[FIRST_QUERY] && token - row[FIRST_QUERY] < row[QUERY_COUNT])
            return row;
    }
    return NULL;
}

/* Writes one head of one token from its partial results, which lie `part_step` floats apart. */
static void finish_head(const task *work, int64_t token, int64_t head, const float *partials,
                        int64_t parts, int64_t part_step) {
    operand out = output_of(work);
    const int64_t size = out.shape[3];
    float *y = row_at(out, (row_index){0, token, head});
    if (!parts) {
        memset(y, 0, (size_t)size * sizeof *y);
        return;
    }

    const float *sinks = vector_input(work, SINKS);
    const float *maxima = partials + size + PARTIAL_LARGEST_SCORE;
    const float *totals = partials + size + PARTIAL_TOTAL_WEIGHT;
    float largest = sinks ? sinks[head] : -INFINITY;
    for (int64_t p = 0; p < parts; p++)
        largest = fmaxf(largest, maxima[p * part_step]);

    float total = 0;
    if (sinks)
        total = expf(sinks[head] - largest);
    for (int64_t p = 0; p < parts; p++)
        total += totals[p * part_step] * expf(maxima[p * part_step] - largest);

    for (int64_t p = 0; p < parts; p++) {
        /* A query that sees nothing gives zeros. */
        float share = 0;
        if (total != 0)
            share = expf(maxima[p * part_step] - largest) / total;

        const float *sums = partials + p * part_step;
        if (p == 0) {
            work->kernels->scale(&(bp_params){.scale.factor = share}, sums, sums, y, size);
            continue;
        }
        for (int64_t d = 0; d < size; d++)
            y[d] += sums[d] * share;
    }
}

/* Tokens of one tile that belong to one sequence, or to none. */
typedef struct {
    int64_t cache_head, part;
    int64_t first, count;
    const int32_t *sequence;
} token_run;

static attention_job describe_job(const task *work, const token_run *run, float *partials) {
    const attention_cut *cut = work->detail;
    operand q = input_of(work, QUERIES), k = input_of(work, KEYS), v = input_of(work, VALUES);
    const int32_t *sequence = run->sequence;
    int64_t capacity = (input_of(work, SEQUENCES).shape[3] - FIRST_PAGE) * k.shape[2];
    int64_t length = MIN(MAX(sequence[CACHE_LENGTH], 0), capacity);
    int64_t first_head = run->cache_head * cut->group;

    attention_job job = {
        .params = work->node->params.attention,
        .keys = {k.tensor, k.data + run->cache_head * k.stride[1]},
        .values = {v.tensor, v.data + run->cache_head * v.stride[1]},
        .pages = sequence + FIRST_PAGE,
        .length = length,
        .first_position = length - sequence[QUERY_COUNT] + (run->first - sequence[FIRST_QUERY]),
        .tokens = run->count,
        .heads = cut->group,
        .queries = row_at(q, (row_index){0, run->first, first_head}),
        .query_stride = {q.stride[1], q.stride[2]},
        .part = run->part,
        .parts = cut->parts,
        .partials = partials,
        .workspace = (float *)work->own,
    };

    operand mask = input_of(work, MASK);
    if (mask.data) {
        job.mask = row_at(mask, (row_index){0, first_head, run->first});
        job.mask_stride[0] = mask.stride[2];
        job.mask_stride[1] = offset_along(mask, 1, 1);
        job.mask_length = mask.shape[3];
    }
    return job;
}

/* Partial results that wait to be merged are [part, cache head, token, head of the group]. */
static float *partials_of(const task *work, const token_run *run) {
    const attention_cut *cut = work->detail;
    if (cut->parts == 1)
        return (float *)work->own + cut->kernel_floats;

    int64_t token = (run->part * cut->cache_heads + run->cache_head) * cut->tokens + run->first;
    return (float *)work->shared + token * cut->group * cut->partial_floats;
}

static void attend_run(const task *work, const token_run *run) {
    const attention_cut *cut = work->detail;
    float *partials = partials_of(work, run);
    if (run->sequence) {
        attention_job job = describe_job(work, run, partials);
        work->kernels->attend(&job);
    }
    if (cut->parts > 1)
        return;

    for (int64_t row = 0; row < run->count * cut->group; row++) {
        int64_t token = run->first + row / cut->group;
        int64_t head = run->cache_head * cut->group + row % cut->group;
        finish_head(work, token, head, partials + row * cut->partial_floats, run->sequence ? 1 : 0,
                    0);
    }
}

static void run_attention(const task *work) {
    const attention_cut *cut = work->detail;
    int64_t tile = work->chunk / cut->parts;

    /* Later tokens see more, so they go first, and the short work fills in at the end. */
    int64_t start = (cut->tiles_per_head - 1 - tile % cut->tiles_per_head) * cut->tile_tokens;
    int64_t end = MIN(start + cut->tile_tokens, cut->tokens);

    token_run run = {.cache_head = tile / cut->tiles_per_head, .part = work->chunk % cut->parts};
    for (run.first = start; run.first < end; run.first += run.count) {
        run.sequence = sequence_of(work, run.first);
        run.count = 1;
        while (run.first + run.count < end &&
               sequence_of(work, run.first + run.count) == run.sequence)
            run.count++;
        attend_run(work, &run);
    }
}

static void merge_parts(const task *work) {
    const attention_cut *cut = work->detail;
    const int64_t part_step = work->step->items * cut->partial_floats;

    FOR_ITEMS (row, work) {
        int64_t token = row / cut->group % cut->tokens;
        int64_t head = row / cut->group / cut->tokens * cut->group + row % cut->group;
        const float *partials = (const float *)work->shared + row * cut->partial_floats;
        bool has_sequence = sequence_of(work, token) != NULL;
        finish_head(work, token, head, partials, has_sequence ? cut->parts : 0, part_step);
    }
}

static attention_cut choose_cut(const lowering *state) {
    const bp_tensor *q = input_tensor(state, QUERIES);
    const int64_t value_size = output_tensor(state)->shape[3];

    attention_cut cut = {.tokens = q->shape[1], .cache_heads = input_tensor(state, KEYS)->shape[1]};
    cut.group = q->shape[2] / cut.cache_heads;
    cut.tile_tokens = MAX(MOST_ATTENTION_QUERIES / cut.group, 1);
    cut.tiles_per_head = CEIL_DIV(cut.tokens, cut.tile_tokens);
    cut.parts = CEIL_DIV(state->threads, cut.cache_heads * cut.tiles_per_head);
    cut.partial_floats = value_size + PARTIAL_EXTRAS;
    cut.kernel_floats = attention_workspace_floats(q->shape[3], value_size, cut.group);
    return cut;
}

static bp_status lower_attention(lowering *state, bp_error *error) {
    attention_cut *cut = new_detail(state, sizeof *cut);
    if (!cut)
        return NO_MEMORY(error);
    *cut = choose_cut(state);

    const int64_t float_bytes = sizeof(float);
    int64_t own_floats = cut->kernel_floats + cut->tile_tokens * cut->group * cut->partial_floats;
    need_workspace(state, 0, own_floats * float_bytes);

    step attend = {.run = state->op->run,
                   .items = cut->cache_heads * cut->tiles_per_head * cut->parts,
                   .items_per_chunk = 1};
    if (cut->parts == 1)
        return add_step(state, attend, 1, error);

    int64_t rows = bp_tensor_rows(output_tensor(state));
    int64_t floats_per_row = cut->parts * cut->partial_floats;
    need_workspace(state, rows * floats_per_row * float_bytes, 0);
    attend.access = WRITES_SHARED;
    TRY(add_step(state, attend, 1, error));

    step merge = {.run = merge_parts, .access = READS_SHARED, .items = rows};
    return add_step(state, merge, floats_per_row, error);
}

const cpu_op attention_ops[] = {
    {BP_OP_ATTENTION, lower_attention, .run = run_attention},
    {0},
};
