/* Drives the lowering: slices the nodes, chooses and builds their kernels, and lays out scratch. */
#include "lowering.h"
#include "plugins/common/runtime/partition.h"
#include "plugins/common/runtime/split_layout.h"

/* With fewer tokens, copying a streamed weight into the split layout costs more than it saves. */
#define LEAST_TOKENS_TO_SPLIT 16

static void set_split_strides(bp_tensor *weight) {
    weight->stride[2] = split_row_bytes(weight);
    weight->stride[1] = weight->stride[2] * weight->shape[2];
    weight->stride[0] = weight->stride[1] * weight->shape[1];
}

static bp_status copy_tensors(const bp_partition *partition, launch_list *list, bp_error *error) {
    if (!RESERVE(list->tensors, list->tensor_capacity, partition->tensor_count))
        return NO_MEMORY(error);
    list->tensor_count = partition->tensor_count;
    list->binding_count = partition->binding_count;

    for (uint32_t t = 0; t < partition->tensor_count; t++) {
        bp_tensor *tensor = &list->tensors[t];
        memcpy(tensor, bp_tensor_at(partition, t), MIN(sizeof *tensor, partition->tensor_stride));
        if (tensor->layout)
            set_split_strides(tensor);
    }
    return BP_OK;
}

/* A weight that streams from the host keeps GGUF's layout, which only slow kernels read. */
static bool gains_from_split_copy(const lowering *work, const bp_node *product) {
    const bp_tensor *weight = tensor_of(work, product->input[1]);
    return weight->role == BP_ROLE_WEIGHT && !weight->layout && tail_bytes(weight->type) &&
           bp_tensor_is_contiguous(weight) &&
           bp_tensor_rows(tensor_of(work, product->output)) >= LEAST_TOKENS_TO_SPLIT;
}

/* Makes the product read a copy of its weight in scratch, in the split layout. */
static bp_status add_split_copy(lowering *work, node_slice *product) {
    bp_tensor copy = *tensor_of(work, product->node.input[1]);
    copy.role = BP_ROLE_SCRATCH;
    copy.layout = LAYOUT_SPLIT;
    copy.base = (uint32_t)work->list->tensor_count;
    copy.offset = 0;
    set_split_strides(&copy);
    copy.size = tensor_span(&copy);

    node_slice split = {
        .node.input = {product->node.input[1]}, .row = &split_rows_op, .origin = product->origin};
    TRY(add_tensor(work, copy, &split.node.output));
    product->node.input[1] = split.node.output;
    return add_slices(work, split);
}

/* Starts afresh, with the partition's nodes from `first` to before `end`. */
static bp_status slice_nodes(lowering *work, const bp_partition *partition, uint32_t first,
                             uint32_t end) {
    work->list->tensor_count = partition->tensor_count;
    work->list->count = 0;
    work->slice_count = 0;

    for (uint32_t n = first; n < end; n++) {
        node_slice whole = {.origin = n};
        memcpy(&whole.node, bp_node_at(partition, n),
               MIN(sizeof whole.node, partition->node_stride));
        whole.row = find_gpu_op(whole.node.op);
        if (!whole.row)
            return FAIL(work->error, BP_UNSUPPORTED, UNKNOWN_OP);

        if (is_product(whole.row) && gains_from_split_copy(work, &whole.node))
            TRY(add_split_copy(work, &whole));
        TRY(add_slices(work, whole));
    }
    return BP_OK;
}

static void end_lowering(lowering *work) {
    free(work->slices);
    free(work->readers);
}

static const char *look_up_node(const void *context, const bp_partition *partition,
                                const bp_node *node) {
    (void)context;
    if (!find_gpu_op(node->op))
        return UNKNOWN_OP;
    if (!all_types_pass(partition, node, is_implemented_type))
        return UNKNOWN_TYPE;
    return NULL;
}

/* Every node has a plain kernel to fall back on, so that one decides. */
static bp_status judge_node(lowering *work, const bp_partition *partition, uint32_t index) {
    TRY(slice_nodes(work, partition, index, index + 1));
    return lower_node(work, (uint32_t)work->slice_count - 1);
}

bp_status judge_launches(const gpu_backend *backend, const bp_partition *partition,
                         bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    judge_nodes(partition, verdicts, verdict_stride, look_up_node, NULL);

    launch_list list = {0};
    bp_error cause;
    lowering work = {.backend = backend, .list = &list, .error = &cause};
    bp_status status = copy_tensors(partition, &list, error);

    for (uint32_t n = 0; status == BP_OK && n < partition->node_count; n++) {
        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        if (!verdict->supported)
            continue;

        bp_status judged = judge_node(&work, partition, n);
        verdict->supported = judged == BP_OK;
        if (judged == BP_UNSUPPORTED)
            format_into(verdict->reason, sizeof verdict->reason, "%s", cause.message);
        else if (judged != BP_OK)
            status = FAIL(error, judged, "%s", cause.message);
    }

    end_lowering(&work);
    free_launches(&list);
    return status;
}

/* Lowers the longest run of nodes from `first` that one kernel takes, and counts them. */
static bp_status lower_run(lowering *work, uint32_t first, uint32_t *taken) {
    static bp_status (*const fusions[])(lowering *, uint32_t, uint32_t *) = {
        lower_products, lower_short_top_k, lower_biased, lower_heads, lower_norm};
    for (size_t i = 0; i < COUNT_OF(fusions); i++) {
        TRY(fusions[i](work, first, taken));
        if (*taken)
            return BP_OK;
    }

    if (node_of(work, first)->op == BP_OP_PICK_EXPERTS)
        return lower_routing(work, first, taken);

    *taken = 1;
    return lower_node(work, first);
}

static bp_status lower_partition(lowering *work, const bp_partition *partition) {
    TRY(slice_nodes(work, partition, 0, partition->node_count));

    free(work->readers);
    work->readers = count_readers(work->slices, work->slice_count, work->list->tensors,
                                  work->list->tensor_count);
    if (!work->readers)
        return NO_MEMORY(work->error);

    uint32_t taken = 0;
    for (uint32_t first = 0; first < work->slice_count; first += taken)
        TRY(lower_run(work, first, &taken));
    return BP_OK;
}

/* Starts again whenever the driver refuses a kernel. That rules the kernel out, so this ends. */
static bp_status lower_and_build(gpu_backend *backend, lowering *work,
                                 const bp_partition *partition) {
    bool are_built = false;
    while (!are_built) {
        TRY(lower_partition(work, partition));

        are_built = true;
        for (size_t i = 0; are_built && i < work->list->count; i++)
            TRY(build_once(backend, &work->list->launches[i], &are_built, work->error));
    }
    return BP_OK;
}

bp_status prepare_launches(gpu_backend *backend, const bp_partition *partition, uint32_t flags,
                           bp_needs *needs, launch_list *list, bp_error *error) {
    TRY(copy_tensors(partition, list, error));

    lowering work = {.backend = backend, .list = list, .error = error};
    bp_status status;
    if (backend->build && !(flags & BP_PREPARE_SIZES_ONLY))
        status = lower_and_build(backend, &work, partition);
    else
        status = lower_partition(&work, partition);
    if (status == BP_OK)
        status = lay_out_scratch(&work, needs);
    end_lowering(&work);
    TRY(status);

    list->bound = NEW_ARRAY(bound_buffer, list->binding_count + list->scratch_count);
    if (!list->bound)
        return NO_MEMORY(error);
    return BP_OK;
}
