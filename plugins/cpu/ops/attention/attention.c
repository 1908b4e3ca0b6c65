/* Runs the pieces of attention's schedule. */
#include "schedule.h"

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
        if (p == 0)
            work->kernels->scale(&(bp_params){.scale.factor = share}, sums, sums, y, size);
        else
            work->kernels->add_scaled(sums, share, y, size);
    }
}

typedef struct {
    const tile *tokens;
    int64_t cache_head, part;
} piece;

static void attend_piece(const task *work, const piece *at, float *partials) {
    const attention_cut *cut = work->detail;
    operand q = input_of(work, QUERIES), k = input_of(work, KEYS), v = input_of(work, VALUES);
    const tile *tokens = at->tokens;
    int64_t first_head = at->cache_head * cut->group;

    attention_job job = {
        .params = work->node->params.attention,
        .keys = {k.tensor, k.data + at->cache_head * k.stride[1]},
        .values = {v.tensor, v.data + at->cache_head * v.stride[1]},
        .pages = tokens->sequence + FIRST_PAGE,
        .length = length_of(cut, tokens->sequence),
        .first_position = first_position_of(cut, tokens),
        .tokens = tokens->count,
        .heads = cut->group,
        .queries = row_at(q, (row_index){0, tokens->first, first_head}),
        .query_stride = {q.stride[1], q.stride[2]},
        .part = at->part,
        .parts = tokens->parts,
        .partials = partials,
        .workspace = (float *)work->own,
    };

    operand mask = input_of(work, MASK);
    if (mask.data) {
        job.mask = row_at(mask, (row_index){0, first_head, tokens->first});
        job.mask_stride[0] = mask.stride[2];
        job.mask_stride[1] = offset_along(mask, 1, 1);
        job.mask_length = mask.shape[3];
    }
    work->kernels->attend(&job);
}

/* `slots` has one for each part. */
static void finish_tile(const task *work, const piece *at, const float *slots, int64_t parts) {
    const attention_cut *cut = work->detail;
    for (int64_t token = 0; token < at->tokens->count; token++) {
        for (int64_t head = 0; head < cut->group; head++) {
            const float *partials = slots + (token * cut->group + head) * cut->partial_floats;
            finish_head(work, at->tokens->first + token, at->cache_head * cut->group + head,
                        partials, parts, cut->slot_floats);
        }
    }
}

static void run_piece(const task *work, const schedule *plan, const piece *at) {
    const attention_cut *cut = work->detail;
    const tile *tokens = at->tokens;
    if (tokens->parts == 1) {
        float *own_slot = (float *)work->own + cut->kernel_floats;
        if (tokens->sequence)
            attend_piece(work, at, own_slot);
        finish_tile(work, at, own_slot, tokens->sequence ? 1 : 0);
        return;
    }

    int64_t first_slot = tokens->first_slot + at->cache_head * tokens->parts;
    float *slots = plan->slots + first_slot * cut->slot_floats;
    attend_piece(work, at, slots + at->part * cut->slot_floats);

    /* Whichever thread ends last merges the parts, always in the same order. */
    if (__atomic_sub_fetch(&plan->parts_left[first_slot], 1, __ATOMIC_ACQ_REL) == 0)
        finish_tile(work, at, slots, tokens->parts);
}

/* The tile that lies at a point of the first head's line. */
static const tile *tile_at(const schedule *plan, int64_t point) {
    int64_t low = 0, high = *plan->tile_count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (plan->tiles[middle].start <= point)
            low = middle;
        else
            high = middle;
    }
    return &plan->tiles[low];
}

/* Runs a head's pieces whose middles lie from `start` up to `end` on that head's line. */
static void run_stretch(const task *work, const schedule *plan, int64_t cache_head, int64_t start,
                        int64_t end) {
    const tile *tiles_end = plan->tiles + *plan->tile_count;
    piece at = {.tokens = tile_at(plan, start), .cache_head = cache_head};

    for (; at.tokens < tiles_end && at.tokens->start < end; at.tokens++) {
        const tile *tokens = at.tokens;
        for (at.part = 0; at.part < tokens->parts; at.part++) {
            int64_t middle = tokens->start + tokens->cost * (2 * at.part + 1) / (2 * tokens->parts);
            if (middle >= start && middle < end)
                run_piece(work, plan, &at);
        }
    }
}

static void run_attention(const task *work) {
    const attention_cut *cut = work->detail;
    const schedule plan = schedule_of(work);
    const tile *last = &plan.tiles[*plan.tile_count - 1];
    const int64_t head_cost = last->start + last->cost;

    /* A prompt's later tokens see more, so they go first, and short work fills in at the end. */
    const int64_t stretch = CEIL_DIV(head_cost * cut->cache_heads, cut->chunks);
    const int64_t start = (cut->chunks - 1 - work->chunk) * stretch, end = start + stretch;

    for (int64_t head = start / head_cost; head < cut->cache_heads && head * head_cost < end;
         head++)
        run_stretch(work, &plan, head, start - head * head_cost, end - head * head_cost);
}

static bp_status lower_attention(lowering *state, bp_error *error) {
    attention_cut *cut = new_detail(state, sizeof *cut);
    if (!cut)
        return NO_MEMORY(error);
    *cut = choose_cut(state);

    int64_t own_bytes = (cut->kernel_floats + cut->slot_floats) * (int64_t)sizeof(float);
    need_workspace(state, schedule_bytes(cut), own_bytes);
    TRY(add_step(state, (step){.run = make_schedule, .access = WRITES_SHARED, .items = 1}, 1,
                 error));

    step attend = {
        .run = state->op->run, .access = WRITES_SHARED, .items = cut->chunks, .items_per_chunk = 1};
    return add_step(state, attend, 1, error);
}

const cpu_op attention_ops[] = {
    {BP_OP_ATTENTION, lower_attention, .run = run_attention},
    {0},
};
