/* Drives the lowering: slices nodes, chooses and builds kernels, and lays out scratch. */
#include "plugins/common/blocks.h"
#include "plugins/common/lowering/fusion.h"
#include "plugins/common/lowering/lowering.h"
#include "plugins/common/lowering/split_layout.h"
#include "plugins/common/runtime/partition.h"
#include "support/layout.h"

const char *kernel_name(kernel function) {
#define KERNEL_NAME(name) #name,
    static const char *const names[] = {SHARED_KERNELS(KERNEL_NAME) "matrix_tiles", "flash"};
    return names[function];
}

void describe_kernel(const kernel_key *key, char *text, size_t size) {
    bool is_typed =
        key->type || (key->function >= KERNEL_matvec_codes && key->function < KERNEL_flash);
    format_into(text, size, "%s%s%s", kernel_name(key->function), is_typed ? " for " : "",
                !is_typed                     ? ""
                : key->type == ANY_TYPE       ? "blocks"
                : key->type == ANY_PLAIN_TYPE ? "floats"
                                              : type_name(key->type));
}

uint64_t tensor_span(const bp_tensor *tensor) {
    int64_t blocks = tensor->shape[3] / bp_block_values(tensor->type);
    int64_t span = tensor->layout ? split_row_bytes(tensor)
                                  : (blocks - 1) * tensor->stride[3] + bp_block_bytes(tensor->type);
    for (int axis = 0; axis < 3; axis++)
        span += (tensor->shape[axis] - 1) * tensor->stride[axis];
    return (uint64_t)span;
}

static void set_split_strides(bp_tensor *weight) {
    for (int axis = 2; axis >= 0; axis--)
        weight->stride[axis] = axis == 2 ? split_row_bytes(weight)
                                         : weight->stride[axis + 1] * weight->shape[axis + 1];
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

/* A weight that streams keeps GGUF's layout. For many tokens, a split copy in scratch pays. */
static bp_status split_weight(lowering *work, bp_node *product, uint32_t origin) {
    enum { LEAST_TOKENS = 16 };
    bp_tensor weight = *tensor_of(work, product->input[1]);
    if (product->op > BP_OP_MATMUL_INDEXED || weight.role != BP_ROLE_WEIGHT || weight.layout ||
        !tail_bytes(weight.type) || !bp_tensor_is_contiguous(&weight) ||
        bp_tensor_rows(tensor_of(work, product->output)) < LEAST_TOKENS)
        return BP_OK;
    weight.role = BP_ROLE_SCRATCH;
    weight.layout = LAYOUT_SPLIT;
    weight.base = (uint32_t)work->list->tensor_count;
    weight.offset = 0;
    set_split_strides(&weight);
    weight.size = tensor_span(&weight);
    bp_node split = {.op = OP_SPLIT_ROWS, .input = {product->input[1]}};
    TRY(add_tensor(work, weight, &split.output));
    product->input[1] = split.output;
    return add_slices(work, &split, origin);
}

static bp_status slice_nodes(lowering *work, const bp_partition *partition, uint32_t first,
                             uint32_t end) {
    work->list->tensor_count = partition->tensor_count;
    work->list->count = work->node_count = 0;
    for (uint32_t n = first; n < end; n++) {
        bp_node node = {0};
        memcpy(&node, bp_node_at(partition, n), MIN(sizeof node, partition->node_stride));
        TRY(split_weight(work, &node, n));
        TRY(add_slices(work, &node, n));
    }
    return BP_OK;
}

static void end_lowering(lowering *work) {
    free(work->nodes);
    free(work->origins);
    free(work->readers);
}

/* Every node has a plain kernel to fall back on, so that one decides. */
static bp_status judge_node(lowering *work, const bp_partition *partition, uint32_t index) {
    TRY(slice_nodes(work, partition, index, index + 1));
    return lower_node(work, (uint32_t)work->node_count - 1);
}

bp_status judge_launches(const gpu_backend *backend, const bp_partition *partition,
                         bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    launch_list list = {0};
    bp_error cause;
    lowering work = {.backend = backend, .list = &list, .error = &cause};
    judge_known_nodes(partition, verdicts, verdict_stride);
    bp_status status = copy_tensors(partition, &list, error);
    for (uint32_t n = 0; status == BP_OK && n < partition->node_count; n++) {
        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        bp_status judged = verdict->supported ? judge_node(&work, partition, n) : BP_OK;
        if (judged == BP_UNSUPPORTED) {
            verdict->supported = 0;
            format_into(verdict->reason, sizeof verdict->reason, "%s", cause.message);
        } else if (judged != BP_OK) {
            status = FAIL(error, judged, "%s", cause.message);
        }
    }
    end_lowering(&work);
    free_launches(&list);
    return status;
}

static bp_status lower_partition(lowering *work, const bp_partition *partition) {
    TRY(slice_nodes(work, partition, 0, partition->node_count));
    free(work->readers);
    work->readers =
        count_readers(work->nodes, work->node_count, work->list->tensors, work->list->tensor_count);
    if (!work->readers)
        return NO_MEMORY(work->error);
    for (uint32_t index = 0, taken; index < work->node_count; index += MAX(taken, 1)) {
        TRY(lower_products(work, index, &taken));
        if (!taken)
            TRY(lower_short_top_k(work, index, &taken));
        if (!taken)
            TRY(lower_node(work, index));
    }
    return BP_OK;
}

static bp_status find_kernel(gpu_backend *backend, const kernel_key *key, known_kernel **found,
                             bp_error *error) {
    for (*found = backend->kernels; *found != backend->kernels + backend->kernel_count; ++*found)
        if (memcmp(&(*found)->key, key, sizeof *key) == 0)
            return BP_OK;
    if (!RESERVE(backend->kernels, backend->kernel_capacity, backend->kernel_count + 1))
        return NO_MEMORY(error);
    known_kernel added = {.key = *key};
    added.verdict = backend->build(backend->device, key, &added.built, error);
    if (added.verdict != BP_OK && added.verdict != BP_UNSUPPORTED && added.verdict != BP_INVALID)
        return added.verdict;
    *found = &backend->kernels[backend->kernel_count++];
    **found = added;
    return BP_OK;
}

/* Each refusal rules out a kernel for good, so this ends. */
static bp_status lower_and_build(gpu_backend *backend, lowering *work,
                                 const bp_partition *partition, bool builds) {
    for (bool complete = false; !complete;) {
        TRY(lower_partition(work, partition));
        complete = true;
        for (size_t i = 0; builds && complete && i < work->list->count; i++) {
            known_kernel *known;
            TRY(find_kernel(backend, &work->list->launches[i].key, &known, work->error));
            work->list->launches[i].built = known->built;
            complete = known->verdict == BP_OK;
        }
    }
    return BP_OK;
}

/* The host reserves scratch for its largest batch, but it is smaller ones that split their work,
 * and their layouts have other gaps. So a plan with tiles asks for no less than its values' peak,
 * which only grows with the batch, and the most partial sums on top. */
static bp_status leave_room(const lowering *work, const layout_block *blocks, bp_needs *needs) {
    const launch_list *list = work->list;
    int64_t *changes = NEW_ARRAY(int64_t, list->count + 1), alive = 0, peak = 0;
    if (!changes)
        return NO_MEMORY(work->error);
    for (size_t t = 0; t < list->tensor_count; t++) {
        int64_t size = list->tensors[t].slot == AMONG_PARTIALS ? 0 : (int64_t)blocks[t].size;
        changes[blocks[t].first] += size;
        changes[blocks[t].last + 1] -= size;
    }
    for (size_t step = 0; step < list->count; step++) {
        alive += changes[step];
        peak = MAX(peak, alive);
    }
    free(changes);
    uint64_t wanted = (uint64_t)peak + work->backend->processors * MOST_PARTIAL_BYTES;
    uint32_t last = needs->scratch_count - 1;
    for (uint32_t i = 0; i < last; i++)
        wanted -= MIN(wanted, needs->scratch_bytes[i]);
    needs->scratch_bytes[last] =
        MAX(needs->scratch_bytes[last],
            needs->max_allocation ? MIN(wanted, needs->max_allocation) : wanted);
    return BP_OK;
}

/* Fusion changes which values exist and when, so the host's layout doesn't hold. */
static bp_status lay_out(const lowering *work, bp_needs *needs) {
    launch_list *list = work->list;
    layout_block *blocks = NEW_ARRAY(layout_block, list->tensor_count);
    if (!blocks)
        return NO_MEMORY(work->error);
    for (uint32_t step = 0; step < list->count; step++) {
        for (int slot = 0; slot < MOST_SLOTS; slot++) {
            uint32_t base = list->tensors[list->launches[step].tensors[slot]].base;
            if (base && list->tensors[base].role == BP_ROLE_SCRATCH)
                layout_touch(&blocks[base], list->tensors[base].size, step);
        }
    }
    bp_status status = layout_blocks(blocks, list->tensor_count, GPU_ALIGNMENT, needs, work->error);
    if (status == BP_OK && work->has_tiles && needs->scratch_count)
        status = leave_room(work, blocks, needs);
    for (size_t t = 0; t < list->tensor_count; t++) {
        if (blocks[t].size) {
            list->tensors[t].slot = blocks[t].buffer;
            list->tensors[t].scratch_offset = blocks[t].offset;
        }
    }
    list->scratch_count = needs->scratch_count;
    free(blocks);
    return status;
}

bp_status prepare_launches(gpu_backend *backend, const bp_partition *partition, uint32_t flags,
                           bp_needs *needs, launch_list *list, bp_error *error) {
    lowering work = {.backend = backend, .list = list, .error = error};
    TRY(copy_tensors(partition, list, error));
    bp_status status = lower_and_build(backend, &work, partition,
                                       backend->build && !(flags & BP_PREPARE_SIZES_ONLY));
    end_lowering(&work);
    TRY(status);
    TRY(lay_out(&work, needs));
    list->bound = NEW_ARRAY(bound_buffer, list->binding_count + list->scratch_count);
    return list->bound ? BP_OK : NO_MEMORY(error);
}

void free_launches(launch_list *list) {
    free(list->tensors);
    free(list->launches);
    free(list->bound);
}

bool update_bindings(launch_list *list, const bp_dispatch *dispatch) {
    bool changed = false;
    for (uint32_t i = 0; i < list->binding_count + list->scratch_count; i++) {
        const bp_binding *given =
            i < list->binding_count
                ? bp_binding_at(dispatch, dispatch->bindings, i)
                : bp_binding_at(dispatch, dispatch->scratch, i - list->binding_count);
        uint64_t serial = *(const uint64_t *)(const void *)given->buffer;
        changed |=
            list->bound[i].serial != serial || list->bound[i].binding.offset != given->offset;
        list->bound[i] = (bound_buffer){{given->buffer, given->offset}, serial};
    }
    return changed;
}

void forget_bindings(launch_list *list) {
    list->bound[0].serial = 0;
}

bp_binding locate_tensor(const launch_list *list, uint32_t tensor) {
    const bp_tensor *view = &list->tensors[tensor], *base = &list->tensors[view->base];
    bool is_scratch = base->role == BP_ROLE_SCRATCH;
    bp_binding found = list->bound[(is_scratch ? list->binding_count : 0) + base->slot].binding;
    found.offset += (is_scratch ? base->scratch_offset : 0) + view->offset;
    return found;
}
