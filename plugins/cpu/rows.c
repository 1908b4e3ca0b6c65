/* Ops that work on each row by itself: norms, softmax, sums, orderings and rope. */
#include "cpu.h"

/* Larger for a value that comes later in ascending order. NaN is lowest, and -0 equals 0. */
static uint32_t order_key(float value) {
    uint32_t bits = bits_of_float(value + 0.0F);
    return isnan(value) ? 0 : bits >> 31 ? ~bits : bits | 0x80000000U;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at) {
    uint64_t moved = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] <= moved)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* The indices of the first `kept` values in order. The index is the low half of each key, which
 * settles ties. The heap holds the best so far, with the worst of them on top. */
static void order_row(const float *x, int64_t count, bool descending, int64_t kept, uint64_t *heap,
                      int32_t *indices) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t key =
            (uint64_t)(descending ? ~order_key(x[i]) : order_key(x[i])) << 32 | (uint64_t)i;
        if (i < kept) {
            heap[kept - 1 - i] = key;
            sift_down(heap, kept, kept - 1 - i);
        } else if (key < heap[0]) {
            heap[0] = key;
            sift_down(heap, kept, 0);
        }
    }
    while (kept--) {
        indices[kept] = (int32_t)(heap[0] & INT32_MAX);
        heap[0] = heap[kept];
        sift_down(heap, kept, 0);
    }
}

static void sum_row(uint32_t op, const float *x, int64_t count, float *y) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += x[i];
        if (op == BP_OP_CUMSUM)
            y[i] = (float)sum;
    }
    if (op != BP_OP_CUMSUM)
        y[0] = (float)(op == BP_OP_MEAN ? sum / (double)count : sum);
}

static void run_rows(const task *work) {
    operand x = input_of(work, 0), y = output_of(work);
    uint32_t op = work->node->op;
    FOR_ITEMS (row, work) {
        const float *values = nth_row(x, row);
        void *result = y.data + row * y.stride[2];
        if (op <= BP_OP_LAYER_NORM)
            work->kernels->normalize(work->node, values, (const float *)input_of(work, 1).data,
                                     (const float *)input_of(work, 2).data, result, x.shape[3]);
        else if (op == BP_OP_SOFTMAX)
            work->kernels->softmax(values, result, x.shape[3]);
        else if (op <= BP_OP_CUMSUM)
            sum_row(op, values, x.shape[3], result);
        else
            order_row(values, x.shape[3], op != BP_OP_ARGSORT || work->node->params.descending,
                      y.shape[3], (uint64_t *)work->own, result);
    }
}

static void run_weighted_sum(const task *work) {
    operand x = input_of(work, 0), addend = input_of(work, 2);
    FOR_ITEMS (token, work) {
        const float *weights = nth_row(input_of(work, 1), token);
        float *y = nth_row(output_of(work), token);
        if (addend.data)
            memcpy(y, nth_row(addend, token), (size_t)x.shape[3] * sizeof *y);
        else
            memset(y, 0, (size_t)x.shape[3] * sizeof *y);
        for (int64_t part = 0; part < x.shape[2]; part++)
            work->kernels->add_scaled(row_at(x, (row_index){0, token, part}), weights[part], y,
                                      x.shape[3]);
    }
}

bool lower_rows(bp_plan *plan, uint32_t node) {
    const bp_tensor *x = node_input(plan, node, 0), *y = node_output(plan, node);
    if (plan->partition.nodes[node].op == BP_OP_WEIGHTED_SUM)
        return add_step(plan, (step){.run = run_weighted_sum, .node = node, .items = x->shape[1]},
                        x->shape[2] * x->shape[3]);
    need_workspace(plan, 0, y->type == BP_TYPE_I32 ? y->shape[3] * 8 : 0);
    return add_step(plan, (step){.run = run_rows, .node = node, .items = bp_tensor_rows(x)},
                    x->shape[3]);
}

static void run_rope(const task *work) {
    operand x = input_of(work, 0), y = output_of(work);
    const bp_rope_params *rope = &work->node->params.rope;
    const float *factors = (const float *)input_of(work, 2).data;
    float *cosines = (float *)work->own, *sines = cosines + rope->dims;
    bool halves = rope->pairing == BP_ROPE_HALVES;
    FOR_ITEMS (token, work) {
        float position = (float)((const int32_t *)input_of(work, 1).data)[token];
        for (uint32_t pair = 0; pair < rope->dims / 2; pair++) {
            float angle =
                position * (work->step->frequencies[pair] / (factors ? factors[pair] : 1));
            uint32_t first = halves ? pair : 2 * pair,
                     second = first + (halves ? rope->dims / 2 : 1);
            cosines[first] = cosines[second] = cosf(angle) * rope->magnitude;
            sines[second] = sinf(angle) * rope->magnitude;
            sines[first] = -sines[second];
        }
        for (int64_t head = 0; head < x.shape[2]; head++) {
            const float *from = row_at(x, (row_index){0, token, head});
            float *to = row_at(y, (row_index){0, token, head});
            work->kernels->rotate(rope, cosines, sines, from, to);
            for (int64_t d = rope->dims; d < x.shape[3]; d++)
                to[d] = from[d];
        }
    }
}

/* How far a pair turns for each position, before any frequency factor. */
static float rope_frequency(const bp_rope_params *rope, uint32_t pair) {
    double width = (double)rope->ramp_end - rope->ramp_start;
    double ramp = width > 0 ? fmin(fmax(((double)pair - rope->ramp_start) / width, 0), 1) : 1;
    return (float)(pow(rope->base, -2.0 * pair / rope->dims) *
                   (1 - ramp + ramp * rope->position_scale));
}

bool lower_rope(bp_plan *plan, uint32_t node) {
    const bp_rope_params *rope = &plan->partition.nodes[node].params.rope;
    const int64_t *shape = node_output(plan, node)->shape;
    need_workspace(plan, 0, (int64_t)rope->dims * 8);
    if (!add_step(plan, (step){.run = run_rope, .node = node, .items = shape[1]},
                  (shape[2] + 16) * shape[3]))
        return false;
    float *frequencies = plan->steps[plan->step_count - 1].frequencies =
        NEW_ARRAY(float, rope->dims / 2);
    for (uint32_t pair = 0; frequencies && pair < rope->dims / 2; pair++)
        frequencies[pair] = rope_frequency(rope, pair);
    return frequencies != NULL;
}
