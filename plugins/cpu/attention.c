/* Deals attention out by cache head and run of tokens. With too few of those for the threads, it
 * also cuts along the cache, and a second step merges the parts. */
#include "cpu.h"

static int64_t tile_tokens(int64_t group) {
    return MAX(MOST_ATTENTION_QUERIES / group, 1);
}

/* The row of the sequence table that a token belongs to; null if none. */
static const int32_t *sequence_of(operand table, int64_t token) {
    for (int64_t s = 0; s < table.shape[2]; s++) {
        const int32_t *row = nth_row(table, s);
        if (token >= row[0] && token - row[0] < row[1])
            return row;
    }
    return NULL;
}

/* Writes one head of one token from its partial results, which lie `step` floats apart. */
static void finish_head(const task *work, int64_t token, int64_t head, const float *partials,
                        int64_t parts, int64_t part_step) {
    operand out = output_of(work);
    const float *sinks = (const float *)input_of(work, 5).data;
    int64_t size = out.shape[3];
    float *y = row_at(out, (row_index){0, token, head}), largest = sinks ? sinks[head] : -INFINITY;
    for (int64_t p = 0; p < parts; p++)
        largest = fmaxf(largest, partials[p * part_step + size]);
    float total = sinks ? expf(sinks[head] - largest) : 0;
    for (int64_t p = 0; p < parts; p++)
        total +=
            partials[p * part_step + size + 1] * expf(partials[p * part_step + size] - largest);
    if (!parts)
        memset(y, 0, (size_t)size * sizeof *y);
    for (int64_t p = 0; p < parts; p++) {
        const float *partial = partials + p * part_step;
        bp_node scale = {.op = BP_OP_SCALE,
                         .params.scale.factor =
                             total == 0 ? 0 : expf(partial[size] - largest) / total};
        if (p == 0)
            work->kernels->elementwise(&scale, partial, partial, y, size);
        for (int64_t d = 0; p > 0 && d < size; d++)
            y[d] += partial[d] * scale.params.scale.factor;
    }
}

static attention_job describe_job(const task *work, const int32_t *sequence, int64_t cache_head,
                                  int64_t token) {
    operand q = input_of(work, 0), k = input_of(work, 1), v = input_of(work, 2),
            mask = input_of(work, 4);
    int64_t group = q.shape[2] / k.shape[1],
            capacity = (input_of(work, 3).shape[3] - 3) * k.shape[2];
    int64_t length = MIN(MAX(sequence[2], 0), capacity);
    return (attention_job){
        .params = work->node->params.attention,
        .keys = {k.tensor, k.data + cache_head * k.stride[1]},
        .values = {v.tensor, v.data + cache_head * v.stride[1]},
        .pages = sequence + 3,
        .length = length,
        .first_position = length - sequence[1] + (token - sequence[0]),
        .heads = group,
        .queries = row_at(q, (row_index){0, token, cache_head * group}),
        .query_stride = {q.stride[1], q.stride[2]},
        .mask = mask.data ? row_at(mask, (row_index){0, cache_head * group, token}) : NULL,
        .mask_stride = {mask.stride[2], mask.shape[1] > 1 ? mask.stride[1] : 0},
        .mask_length = mask.shape[3],
        .parts = work->step->parts,
        .workspace = (float *)work->own};
}

static void run_attention(const task *work) {
    operand q = input_of(work, 0), table = input_of(work, 3);
    int64_t cache_heads = input_of(work, 1).shape[1], group = q.shape[2] / cache_heads,
            tokens = q.shape[1];
    int64_t parts = work->step->parts, partial_size = output_of(work).shape[3] + 2;
    int64_t run = tile_tokens(group), tiles = CEIL_DIV(tokens, run);
    int64_t part = work->chunk % parts, cache_head = work->chunk / parts / tiles;
    /* Later tokens see more, so they go first and the short work fills in at the end. */
    int64_t start = (tiles - 1 - work->chunk / parts % tiles) * run, end = MIN(start + run, tokens);
    for (int64_t token = start, count; token < end; token += count) {
        const int32_t *sequence = sequence_of(table, token);
        for (count = 1; token + count < end && sequence_of(table, token + count) == sequence;)
            count++;
        float *partials =
            parts > 1
                ? (float *)work->shared +
                      ((part * cache_heads + cache_head) * tokens + token) * group * partial_size
                : (float *)work->own +
                      attention_workspace_floats(q.shape[3], partial_size - 2, group);
        if (sequence) {
            attention_job job = describe_job(work, sequence, cache_head, token);
            job.tokens = count;
            job.part = part;
            job.partials = partials;
            work->kernels->attend(&job);
        }
        for (int64_t row = 0; parts == 1 && row < count * group; row++)
            finish_head(work, token + row / group, cache_head * group + row % group,
                        partials + row * partial_size, sequence != NULL, 0);
    }
}

static void merge_parts(const task *work) {
    operand out = output_of(work);
    int64_t tokens = out.shape[1], group = out.shape[2] / input_of(work, 1).shape[1],
            partial_size = out.shape[3] + 2;
    FOR_ITEMS (row, work) {
        int64_t token = row / group % tokens;
        finish_head(work, token, row / group / tokens * group + row % group,
                    (const float *)work->shared + row * partial_size,
                    sequence_of(input_of(work, 3), token) ? work->step->parts : 0,
                    work->step->items * partial_size);
    }
}

bool lower_attention(bp_plan *plan, uint32_t node) {
    const bp_tensor *q = node_input(plan, node, 0), *out = node_output(plan, node);
    int64_t cache_heads = node_input(plan, node, 1)->shape[1], group = q->shape[2] / cache_heads,
            partial_size = out->shape[3] + 2;
    int64_t run = tile_tokens(group), tiles = cache_heads * CEIL_DIV(q->shape[1], run);
    int64_t threads = plan->device->threads, parts = tiles < threads ? CEIL_DIV(threads, tiles) : 1;
    need_workspace(plan, parts > 1 ? parts * bp_tensor_rows(out) * partial_size * 4 : 0,
                   (attention_workspace_floats(q->shape[3], out->shape[3], group) +
                    run * group * partial_size) *
                       4);
    step attend = {.run = run_attention,
                   .node = node,
                   .access = parts > 1 ? WRITES_SHARED : 0,
                   .items = tiles * parts,
                   .items_per_chunk = 1,
                   .parts = parts};
    step merge = {.run = merge_parts,
                  .node = node,
                  .access = READS_SHARED,
                  .items = bp_tensor_rows(out),
                  .parts = parts};
    return add_step(plan, attend, 1) && (parts == 1 || add_step(plan, merge, parts * partial_size));
}
