/* Records a list of launches into command buffers. A new buffer starts when the budget is spent. A
 * barrier goes only before a launch that depends on one since the last barrier. */
#include "vulkan.h"

/* Past this many launches without a barrier, adding one is cheaper than checking. */
#define MOST_UNORDERED 64

#define COMPUTE_STAGE VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
#define MILLION 1000000

/* Barriers ----------------------------------------------------------------------------------- */

typedef struct {
    const bp_buffer *buffer;
    uint64_t start, end;
} buffer_range;

/* Its descriptor starts on the alignment, and a validation layer judges hazards by that. */
static buffer_range range_of(const launch_list *list, uint32_t tensor) {
    bp_binding place = locate_tensor(list, tensor);
    return (buffer_range){.buffer = place.buffer,
                          .start = place.offset / GPU_ALIGNMENT * GPU_ALIGNMENT,
                          .end = place.offset + tensor_span(&list->tensors[tensor])};
}

static bool overlap(buffer_range a, buffer_range b) {
    return a.buffer == b.buffer && a.start < b.end && b.start < a.end;
}

static bool writes(const launch *call, int slot) {
    return call->written & (1U << slot);
}

/* Whether they touch the same bytes, and at least one of them writes those. */
static bool depends_on(const launch_list *list, const launch *later, const launch *earlier) {
    for (int i = 0; i < MOST_SLOTS; i++) {
        if (!later->tensors[i])
            continue;

        buffer_range used = range_of(list, later->tensors[i]);
        for (int j = 0; j < MOST_SLOTS; j++) {
            bool may_conflict = earlier->tensors[j] && (writes(later, i) || writes(earlier, j));
            if (may_conflict && overlap(used, range_of(list, earlier->tensors[j])))
                return true;
        }
    }
    return false;
}

static bool needs_barrier(const launch_list *list, size_t index, size_t first_unordered) {
    if (index - first_unordered > MOST_UNORDERED)
        return true;

    /* Backwards, as a launch most often depends on the one just before it. */
    for (size_t i = index; i-- > first_unordered;)
        if (depends_on(list, &list->launches[index], &list->launches[i]))
            return true;
    return false;
}

/* The budget --------------------------------------------------------------------------------- */

static uint64_t estimate_microseconds(const adapter *card, const launch *call) {
    bool uses_matrices =
        call->key.function == KERNEL_matrix_tiles || call->key.function == KERNEL_flash;
    uint64_t compute_rate = card->info.compute_rate;
    if (card->has_matrices && !uses_matrices)
        compute_rate /= MATRIX_SPEEDUP;

    uint64_t for_memory = call->bytes / (card->info.memory_rate / MILLION);
    uint64_t for_arithmetic = call->multiply_adds / (compute_rate / MILLION);
    return MAX(for_memory, for_arithmetic);
}

static submit_budget add_cost(const adapter *card, submit_budget spent, const launch *call) {
    spent.dispatches++;
    spent.bytes += call->bytes;
    spent.microseconds += estimate_microseconds(card, call);
    return spent;
}

static bool exceeds(submit_budget spent, submit_budget budget) {
    return spent.dispatches > budget.dispatches || spent.bytes > budget.bytes ||
           spent.microseconds > budget.microseconds;
}

/* Command buffers ---------------------------------------------------------------------------- */

static bp_status empty_list(bp_device *device, command_list *commands, bp_error *error) {
    if (commands->pool) {
        TRY(VK(device, ResetCommandPool, error, commands->pool, 0));
    } else {
        VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .queueFamilyIndex = device->adapter->family};
        TRY(VK(device, CreateCommandPool, error, &pool, NULL, &commands->pool));
    }

    commands->count = 0;
    return BP_OK;
}

static bp_status allocate_buffer(bp_device *device, command_list *commands, bp_error *error) {
    if (!reserve_items(&commands->buffers, &commands->capacity, commands->allocated + 1,
                       sizeof(VkCommandBuffer)))
        return NO_MEMORY(error);

    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = commands->pool,
                                        .commandBufferCount = 1};
    TRY(VK(device, AllocateCommandBuffers, error, &info, &commands->buffers[commands->allocated]));
    commands->allocated++;
    device->command_buffers++;
    return BP_OK;
}

static bp_status begin_buffer(bp_device *device, command_list *commands, VkCommandBuffer *buffer,
                              bp_error *error) {
    if (commands->count == commands->allocated)
        TRY(allocate_buffer(device, commands, error));
    *buffer = commands->buffers[commands->count++];

    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return vulkan_status(device->vk->BeginCommandBuffer(*buffer, &begin), "BeginCommandBuffer",
                         error);
}

static bp_status end_buffer(bp_device *device, VkCommandBuffer buffer, bp_error *error) {
    return vulkan_status(device->vk->EndCommandBuffer(buffer), "EndCommandBuffer", error);
}

static bp_status record_dispatch(bp_device *device, VkCommandBuffer buffer, const launch *call,
                                 const launch_state *state, bp_error *error) {
    /* Each dimension of a grid is limited, so many groups are spread evenly over all three. */
    const uint32_t *most = device->adapter->properties.limits.maxComputeWorkGroupCount;
    uint32_t all_rows = CEIL_DIV(call->groups, (uint64_t)most[0]);
    uint32_t layers = CEIL_DIV(all_rows, (uint64_t)most[1]);
    if (layers > most[2])
        return FAIL(error, BP_FAILED, "%u groups are more than the device can start at once",
                    call->groups);
    uint32_t rows = CEIL_DIV(all_rows, layers);
    uint32_t columns = CEIL_DIV(call->groups, rows * layers);

    const vulkan_api *vk = device->vk;
    VkPipelineLayout layout = device->pipeline_layouts[layout_of(&call->key)];
    vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, state->pipeline);
    vk->CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &state->set, 0,
                              NULL);
    vk->CmdDispatch(buffer, columns, rows, layers);
    return BP_OK;
}

static void write_timestamp(const vulkan_api *vk, VkCommandBuffer buffer, VkQueryPool timestamps,
                            size_t index) {
    vk->CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps,
                          (uint32_t)index);
}

bp_status record_launches(bp_device *device, const launch_list *list, const launch_state *states,
                          VkQueryPool timestamps, command_list *commands, bp_error *error) {
    const vulkan_api *vk = device->vk;
    const adapter *card = device->adapter;
    TRY(empty_list(device, commands, error));
    device->recordings++;

    VkCommandBuffer buffer;
    TRY(begin_buffer(device, commands, &buffer, error));
    add_barrier(vk, buffer, COMPUTE_STAGE | VK_PIPELINE_STAGE_TRANSFER_BIT, COMPUTE_STAGE);
    if (timestamps) {
        vk->CmdResetQueryPool(buffer, timestamps, 0, (uint32_t)list->count + 1);
        write_timestamp(vk, buffer, timestamps, 0);
    }

    submit_budget spent = {0};
    size_t first_unordered = 0;
    for (size_t i = 0; i < list->count; i++) {
        const launch *call = &list->launches[i];
        if (i > 0 && exceeds(add_cost(card, spent, call), device->budget)) {
            TRY(end_buffer(device, buffer, error));
            TRY(begin_buffer(device, commands, &buffer, error));
            spent = (submit_budget){0};
        }
        spent = add_cost(card, spent, call);

        if (needs_barrier(list, i, first_unordered)) {
            add_barrier(vk, buffer, COMPUTE_STAGE, COMPUTE_STAGE);
            first_unordered = i;
            device->barriers++;
        }

        TRY(record_dispatch(device, buffer, call, &states[i], error));
        if (timestamps)
            write_timestamp(vk, buffer, timestamps, i + 1);
    }

    /* The host reads such a device's results in place. */
    if (card->info.memory_is_host)
        add_barrier(vk, buffer, COMPUTE_STAGE, VK_PIPELINE_STAGE_HOST_BIT);
    return end_buffer(device, buffer, error);
}

void free_commands(bp_device *device, command_list *commands) {
    device->vk->DestroyCommandPool(device->handle, commands->pool, NULL);
    device->command_buffers -= commands->allocated;
    free(commands->buffers);
}
