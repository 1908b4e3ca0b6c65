/* Sorts, shortlists, and the choice of experts or of blocks. Each finds the first few of a row in
 * order, with a heap. */
#include "lowering.h"
#include "operands.h"

/* Larger for a value that comes later in ascending order. NaN is lowest, and -0 equals 0. */
static uint32_t rank_of(float value) {
    if (isnan(value))
        return 0;

    const uint32_t sign = 0x80000000U;
    uint32_t bits = bits_of_float(value + 0.0F);
    return bits & sign ? ~bits : bits | sign;
}

/* Smaller for a value that comes earlier. The index is the low half, which settles ties. */
static uint64_t key_of(float value, int64_t index, bool descending) {
    uint32_t rank = rank_of(value);
    return (uint64_t)(descending ? ~rank : rank) << 32 | (uint64_t)index;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at) {
    uint64_t moved = heap[at];
    while (2 * at + 1 < count) {
        int64_t child = 2 * at + 1;
        bool right_is_larger = child + 1 < count && heap[child + 1] > heap[child];
        child += right_is_larger;
        if (heap[child] <= moved)
            break;

        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moved;
}

/* Writes the indices of the first `kept` values in order. The heap is the thread's workspace. */
static void order_row(const task *work, const float *x, int64_t count, bool descending,
                      int64_t kept, int32_t *indices) {
    /* The heap holds the best so far, with the worst of them on top. */
    uint64_t *heap = (uint64_t *)work->own;
    for (int64_t i = 0; i < kept; i++) {
        heap[kept - 1 - i] = key_of(x[i], i, descending);
        sift_down(heap, kept, kept - 1 - i);
    }

    for (int64_t i = kept; i < count;) {
        /* Few values of a long row beat the worst that is kept. */
        if (descending)
            i += work->kernels->skip_up_to(x + i, x[heap[0] & INT32_MAX], count - i);

        for (int64_t end = MIN(i + work->kernels->lanes, count); i < end; i++) {
            uint64_t key = key_of(x[i], i, descending);
            if (key < heap[0]) {
                heap[0] = key;
                sift_down(heap, kept, 0);
            }
        }
    }

    for (int64_t last = kept - 1; last >= 0; last--) {
        indices[last] = (int32_t)(heap[0] & INT32_MAX);
        heap[0] = heap[last];
        sift_down(heap, last, 0);
    }
}

static void order_rows(const task *work, bool descending) {
    operand x = input_of(work, 0), y = output_of(work);
    FOR_ITEMS (row, work)
        order_row(work, nth_row(x, row), x.shape[3], descending, y.shape[3], nth_row(y, row));
}

static void run_largest(const task *work) {
    order_rows(work, true);
}

static void run_argsort(const task *work) {
    order_rows(work, work->node->params.descending);
}

static void run_shortlist(const task *work) {
    operand x = input_of(work, 0);
    const float *scales = vector_input(work, 1);
    const int64_t length = x.shape[3], count = work->node->params.count;

    FOR_ITEMS (row, work) {
        const float *values = nth_row(x, row);
        float *y = nth_row(output_of(work), row);
        int32_t indices[BP_MAX_SHORTLIST];
        order_row(work, values, length, true, count, indices);
        for (int64_t rank = 0; rank < count; rank++) {
            y[rank] = values[indices[rank]];
            y[count + rank] = (float)indices[rank];
        }

        float *sums = y + 2 * count;
        sums[0] = sums[1] = work->kernels->sum_exponentials(values, y[0], 1, length);
        if (scales[row] != 1)
            sums[1] = work->kernels->sum_exponentials(values, y[0], scales[row], length);
    }
}

/* Moves the keys of the best groups to the front, in the order of their experts, and lists those
 * groups. */
static void keep_best_groups(const task *work, float *keys, int64_t size, int32_t *kept) {
    const bp_routing_params *params = &work->node->params.routing;
    float totals[BP_MAX_ROUTED_EXPERTS / 2];
    for (int64_t group = 0; group < params->groups; group++) {
        const float *own = keys + group * size;
        int32_t best[2];
        order_row(work, own, size, true, 2, best);
        totals[group] = own[best[0]] + own[best[1]];
    }

    order_row(work, totals, params->groups, true, params->groups_used, kept);
    const uint64_t worst =
        key_of(totals[kept[params->groups_used - 1]], kept[params->groups_used - 1], true);

    int64_t count = 0;
    for (int32_t group = 0; group < (int32_t)params->groups; group++) {
        if (key_of(totals[group], group, true) > worst)
            continue;
        memmove(keys + count * size, keys + group * size, (size_t)size * sizeof *keys);
        kept[count++] = group;
    }
}

static void pick_by_scores(const task *work, const float *logits, int64_t experts, int32_t *ids) {
    const bp_routing_params *params = &work->node->params.routing;
    const float *bias = vector_input(work, 1);
    const int64_t size = experts / params->groups;

    float keys[BP_MAX_ROUTED_EXPERTS];
    work->kernels->for_elementwise_op(BP_OP_SIGMOID)(&work->node->params, logits, logits, keys,
                                                     experts);
    if (bias)
        work->kernels->add_scaled(bias, 1, keys, experts);

    int32_t groups[BP_MAX_ROUTED_EXPERTS / 2] = {0};
    if (params->groups > 1)
        keep_best_groups(work, keys, size, groups);

    order_row(work, keys, params->groups_used * size, true, params->count, ids);
    for (int64_t i = 0; i < params->count; i++)
        ids[i] = (int32_t)(groups[ids[i] / size] * size + ids[i] % size);
}

static void run_pick_experts(const task *work) {
    /* Scores by themselves are in the order of their logits. */
    if (!vector_input(work, 1) && work->node->params.routing.groups == 1) {
        order_rows(work, true);
        return;
    }

    operand logits = input_of(work, 0);
    FOR_ITEMS (token, work)
        pick_by_scores(work, nth_row(logits, token), logits.shape[3],
                       nth_row(output_of(work), token));
}

static void share_out(const task *work, const float *scores, int64_t experts, const int32_t *ids,
                      float *y) {
    const bp_routing_params *params = &work->node->params.routing;
    const float *scales = vector_input(work, 2);

    float total = params->epsilon;
    for (int64_t i = 0; i < params->count; i++) {
        y[i] = 0;
        if (ids[i] < 0 || ids[i] >= experts)
            continue;
        total += scores[ids[i]];
        y[i] = scores[ids[i]] * (scales ? scales[ids[i]] : 1);
    }

    float divisor = params->normalizes && total != 0 ? total : 1;
    for (int64_t i = 0; i < params->count; i++)
        y[i] = y[i] / divisor * params->factor;
}

static void run_expert_shares(const task *work) {
    const bp_params *params = &work->node->params;
    const int64_t experts = input_of(work, 0).shape[3];

    FOR_ITEMS (token, work) {
        const float *logits = nth_row(input_of(work, 0), token);
        float scores[BP_MAX_ROUTED_EXPERTS];
        if (params->routing.scoring == BP_OP_SOFTMAX)
            work->kernels->softmax(logits, scores, experts);
        else
            work->kernels->for_elementwise_op(BP_OP_SIGMOID)(params, logits, logits, scores,
                                                             experts);

        share_out(work, scores, experts, nth_row(input_of(work, 1), token),
                  nth_row(output_of(work), token));
    }
}

/* A row of the table of sequences. */
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE };

/* The positions up to the token's own, and its sequence's pages. 0 if it has no sequence. */
static int64_t count_visible(const task *work, int64_t token, const int32_t **pages) {
    operand table = input_of(work, 2);
    for (int64_t index = 0; index < table.shape[2]; index++) {
        const int32_t *sequence = nth_row(table, index);
        int64_t query = token - sequence[FIRST_QUERY];
        if (query < 0 || query >= sequence[QUERY_COUNT])
            continue;

        int64_t length = MIN(sequence[CACHE_LENGTH], output_of(work).shape[3]);
        *pages = sequence + FIRST_PAGE;
        return MAX(length - sequence[QUERY_COUNT] + query + 1, 0);
    }
    return 0;
}

/* In several chains, which the compiler can put side by side. */
static float dot(const float *a, const float *b, int64_t count) {
    enum { CHAINS = 16 };
    float sums[CHAINS] = {0};
    int64_t done = 0;
    for (; done + CHAINS <= count; done += CHAINS)
        for (int i = 0; i < CHAINS; i++)
            sums[i] += a[done + i] * b[done + i];

    float sum = 0;
    for (; done < count; done++)
        sum += a[done] * b[done];
    for (int i = 0; i < CHAINS; i++)
        sum += sums[i];
    return sum;
}

static float score_key(const task *work, int64_t token, const int32_t *pages, int64_t position) {
    operand q = input_of(work, 0), keys = input_of(work, 1);
    const int64_t page = pages[position / keys.shape[2]];
    if (page < 0 || page >= keys.shape[0])
        return 0;

    float *key = (float *)work->own;
    work->kernels->decode(keys.tensor->type,
                          row_at(keys, (row_index){page, 0, position % keys.shape[2]}), key,
                          q.shape[3]);

    float score = 0;
    for (int64_t head = 0; head < q.shape[2]; head++) {
        float product = dot(row_at(q, (row_index){0, token, head}), key, q.shape[3]);
        score += product < 0 ? 0 : product;
    }
    return score;
}

static void fill_floats(float *values, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

/* The mask's row holds the scores until the blocks are chosen. Their list follows the heap. */
static void select_for_token(const task *work, int64_t token) {
    const int64_t size = work->node->params.selection.block,
                  count = work->node->params.selection.count;
    const int64_t capacity = output_of(work).shape[3];
    float *mask = nth_row(output_of(work), token);
    const int32_t *pages = NULL;
    const int64_t visible = count_visible(work, token, &pages), blocks = visible / size;

    fill_floats(mask, visible, 0);
    fill_floats(mask + visible, capacity - visible, -INFINITY);
    if (blocks <= count)
        return;

    for (int64_t block = 0; block < blocks; block++)
        mask[block] = score_key(work, token, pages, (block + 1) * size - 1);
    int32_t *chosen = (int32_t *)((uint64_t *)work->own + count);
    order_row(work, mask, blocks, true, count, chosen);

    fill_floats(mask, blocks * size, -INFINITY);
    for (int64_t i = 0; i < count; i++)
        fill_floats(mask + chosen[i] * size, size, 0);
}

static void run_select_blocks(const task *work) {
    FOR_ITEMS (token, work)
        select_for_token(work, token);
}

static bp_status lower_select_blocks(lowering *state, bp_error *error) {
    const int64_t *y = output_tensor(state)->shape;
    int64_t count = MIN(state->node->params.selection.count, y[3]);
    int64_t key_bytes = input_tensor(state, 0)->shape[3] * (int64_t)sizeof(float);

    need_workspace(state, 0, MAX(key_bytes, count * (int64_t)(sizeof(uint64_t) + sizeof(int32_t))));
    return add_only_step(state, y[2], 16 * y[3], error);
}

static bp_status lower_ordering(lowering *state, bp_error *error) {
    const bp_tensor *x = input_tensor(state, 0);
    int64_t most_kept = output_tensor(state)->shape[3];
    if (state->node->op == BP_OP_PICK_EXPERTS)
        most_kept = x->shape[3];

    need_workspace(state, 0, most_kept * (int64_t)sizeof(uint64_t));
    return add_only_step(state, bp_tensor_rows(x), x->shape[3], error);
}

const cpu_op ordering_ops[] = {
    {BP_OP_ARGMAX, lower_ordering, .run = run_largest},
    {BP_OP_TOP_K, lower_ordering, .run = run_largest},
    {BP_OP_ARGSORT, lower_ordering, .run = run_argsort},
    {BP_OP_SHORTLIST, lower_ordering, .run = run_shortlist},
    {BP_OP_PICK_EXPERTS, lower_ordering, .run = run_pick_experts},
    {BP_OP_EXPERT_SHARES, lower_ordering, .run = run_expert_shares},
    {BP_OP_SELECT_BLOCKS, lower_select_blocks, .run = run_select_blocks},
    {0},
};
