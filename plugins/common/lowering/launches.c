/* The list of launches: adding to it, and finding its tensors in a dispatch's buffers. */
#include "lowering.h"
#include "plugins/common/runtime/split_layout.h"

uint64_t tensor_span(const bp_tensor *tensor) {
    int64_t blocks = tensor->shape[3] / bp_block_values(tensor->type);
    int64_t span = (blocks - 1) * tensor->stride[3] + bp_block_bytes(tensor->type);
    if (tensor->layout)
        span = split_row_bytes(tensor);

    for (int axis = 0; axis < 3; axis++)
        span += (tensor->shape[axis] - 1) * tensor->stride[axis];
    return (uint64_t)span;
}

bool rows_are_aligned(const bp_tensor *tensor) {
    for (int axis = 0; axis < 3; axis++)
        if (tensor->shape[axis] > 1 && tensor->stride[axis] % 16 != 0)
            return false;
    return tensor->offset % 16 == 0;
}

bp_status add_tensor(lowering *work, bp_tensor tensor, uint32_t *index) {
    launch_list *list = work->list;
    if (!RESERVE(list->tensors, list->tensor_capacity, list->tensor_count + 1))
        return NO_MEMORY(work->error);

    *index = (uint32_t)list->tensor_count++;
    list->tensors[*index] = tensor;
    return BP_OK;
}

bp_status add_temporary(lowering *work, int64_t bytes, uint32_t *index) {
    bp_tensor temporary = {.role = BP_ROLE_SCRATCH,
                           .base = (uint32_t)work->list->tensor_count,
                           .shape = {1, 1, 1, CEIL_DIV(bytes, 4)},
                           .stride[3] = 4,
                           .size = ROUND_UP((uint64_t)bytes, 4)};
    return add_tensor(work, temporary, index);
}

bp_status add_partials(lowering *work, int64_t bytes, uint32_t *index) {
    TRY(add_temporary(work, bytes, index));
    work->list->tensors[*index].slot = AMONG_PARTIALS;
    return BP_OK;
}

bp_status add_described(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                        const launch *described) {
    launch_list *list = work->list;
    if (groups > INT32_MAX)
        return FAIL(work->error, BP_UNSUPPORTED, "it needs more groups than one launch can have");
    if (!RESERVE(list->launches, list->capacity, list->count + 1))
        return NO_MEMORY(work->error);

    launch *call = &list->launches[list->count++];
    *call = *described;
    call->key = key;
    call->groups = (uint32_t)groups;
    call->node = work->slices[index].origin;
    return BP_OK;
}

bp_status add_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                     launch **added) {
    static const launch empty;
    TRY(add_described(work, key, index, groups, &empty));
    *added = &work->list->launches[work->list->count - 1];
    return BP_OK;
}

void describe_operand(const lowering *work, launch *call, int slot, uint32_t tensor) {
    call->tensors[slot] = tensor;
    if (!tensor)
        return;

    const bp_tensor *source = tensor_of(work, tensor);
    operand *target = &call->arguments.node.operands[slot];
    *target = (operand){.type = source->type,
                        .is_present = 1,
                        .is_split = source->layout != 0,
                        .is_aligned = rows_are_aligned(source)};
    for (int axis = 0; axis < BP_RANK; axis++) {
        target->shape[axis] = (int)source->shape[axis];
        target->stride[axis] = source->shape[axis] > 1 ? (uint)source->stride[axis] : 0;
    }
}

/* Only a few rows of a table are touched, so get_rows counts its output and set_rows its inputs. */
static uint64_t estimate_bytes(const lowering *work, const bp_node *node, const launch *call) {
    uint64_t bytes = 0;
    for (int slot = 0; slot < NODE_SLOTS; slot++) {
        uint32_t op_that_skips_it = slot == SLOT_OUT ? BP_OP_SET_ROWS : BP_OP_GET_ROWS;
        if (call->tensors[slot] && node->op != op_that_skips_it)
            bytes += tensor_span(tensor_of(work, call->tensors[slot]));
    }
    return bytes;
}

bp_status add_node_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                          launch **added) {
    const node_slice *slice = &work->slices[index];
    const bp_node *node = &slice->node;
    TRY(add_launch(work, key, index, groups, added));
    launch *call = *added;

    for (int slot = 0; slot < SLOT_OUT; slot++)
        describe_operand(work, call, slot, node->input[slot]);
    describe_operand(work, call, SLOT_OUT, node->output);
    call->bytes = estimate_bytes(work, node, call);

    call->written = 1U << SLOT_OUT;

    call->arguments.node.op = node->op;
    call->arguments.node.first_id = (int)slice->first_id;
    if (slice->row->describe)
        slice->row->describe(node, work->list->tensors, &call->arguments.node);
    return BP_OK;
}

void free_launches(launch_list *list) {
    free(list->tensors);
    free(list->launches);
    free(list->bound);
}

/* Returns whether that changed it. */
static bool update_binding(bound_buffer *bound, const bp_binding *given) {
    uint64_t serial = *(const uint64_t *)(const void *)given->buffer;
    bool changed = bound->serial != serial || bound->binding.offset != given->offset;
    *bound = (bound_buffer){{given->buffer, given->offset}, serial};
    return changed;
}

bool update_bindings(launch_list *list, const bp_dispatch *dispatch) {
    bool changed = false;
    for (uint32_t i = 0; i < list->binding_count; i++)
        changed |= update_binding(&list->bound[i], bp_binding_at(dispatch, dispatch->bindings, i));

    bound_buffer *scratch = list->bound + list->binding_count;
    for (uint32_t i = 0; i < list->scratch_count; i++)
        changed |= update_binding(&scratch[i], bp_binding_at(dispatch, dispatch->scratch, i));
    return changed;
}

void forget_bindings(launch_list *list) {
    list->bound[0].serial = 0;
}

bp_binding locate_tensor(const launch_list *list, uint32_t tensor) {
    const bp_tensor *view = &list->tensors[tensor];
    const bp_tensor *base = &list->tensors[view->base];

    bp_binding found;
    if (base->role == BP_ROLE_SCRATCH) {
        found = list->bound[list->binding_count + base->slot].binding;
        found.offset += base->scratch_offset;
    } else {
        found = list->bound[base->slot].binding;
    }

    found.offset += view->offset;
    return found;
}

bool is_read_once(const lowering *work, uint32_t result) {
    const bp_tensor *tensor = tensor_of(work, result);
    return tensor->base == result && tensor->role == BP_ROLE_SCRATCH && work->readers[result] == 1;
}
