/* argmax, top_k and argsort. Each finds the first few of a row in order, with a heap. */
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

/* Writes the indices of the first `kept` values in order. */
static void order_row(const float *x, int64_t count, bool descending, int64_t kept, uint64_t *heap,
                      int32_t *indices) {
    /* The heap holds the best so far, with the worst of them on top. */
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = key_of(x[i], i, descending);
        if (i < kept) {
            heap[kept - 1 - i] = key;
            sift_down(heap, kept, kept - 1 - i);
        } else if (key < heap[0]) {
            heap[0] = key;
            sift_down(heap, kept, 0);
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
        order_row(nth_row(x, row), x.shape[3], descending, y.shape[3], (uint64_t *)work->own,
                  nth_row(y, row));
}

static void run_largest(const task *work) {
    order_rows(work, true);
}

static void run_argsort(const task *work) {
    order_rows(work, work->node->params.descending);
}

static bp_status lower_ordering(lowering *state, bp_error *error) {
    const bp_tensor *x = input_tensor(state, 0);
    need_workspace(state, 0, output_tensor(state)->shape[3] * (int64_t)sizeof(uint64_t));
    return add_only_step(state, bp_tensor_rows(x), x->shape[3], error);
}

const cpu_op ordering_ops[] = {
    {BP_OP_ARGMAX, lower_ordering, .run = run_largest},
    {BP_OP_TOP_K, lower_ordering, .run = run_largest},
    {BP_OP_ARGSORT, lower_ordering, .run = run_argsort},
    {0},
};
