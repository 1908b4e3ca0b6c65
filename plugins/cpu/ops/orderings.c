/* Sorts, shortlists and the routing of experts. Each finds the first few of a row in order, with a
 * heap. */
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
    {0},
};
