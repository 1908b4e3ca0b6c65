/* Records a list of launches into command buffers: cut by the budget, with a barrier only where a
 * launch depends on one since the last. */
#include "vulkan.h"

/* Past this many launches without a barrier, adding one is cheaper than checking. */
#define MOST_UNORDERED 64

static bool overlap(const launch_list *list, uint32_t a, uint32_t b) {
    bp_binding first = locate_tensor(list, a), second = locate_tensor(list, b);
    /* Descriptors start on the alignment, and a validation layer judges by those. */
    return first.buffer == second.buffer &&
           first.offset / GPU_ALIGNMENT * GPU_ALIGNMENT <
               second.offset + tensor_span(&list->tensors[b]) &&
           second.offset / GPU_ALIGNMENT * GPU_ALIGNMENT <
               first.offset + tensor_span(&list->tensors[a]);
}

static bool depends_on(const launch_list *list, const launch *later, const launch *earlier) {
    for (int i = 0; i < MOST_SLOTS; i++)
        for (int j = 0; later->tensors[i] && j < MOST_SLOTS; j++)
            if (earlier->tensors[j] && (later->written >> i | earlier->written >> j) & 1 &&
                overlap(list, later->tensors[i], earlier->tensors[j]))
                return true;
    return false;
}

static bool needs_barrier(const launch_list *list, size_t index, size_t first_unordered) {
    for (size_t i = index; i-- > first_unordered;)
        if (index - i > MOST_UNORDERED ||
            depends_on(list, &list->launches[index], &list->launches[i]))
            return true;
    return false;
}

static submit_budget add_cost(const bp_device *device, submit_budget spent, const launch *call) {
    const bp_device_info *info = &device->adapter->info;
    /* Only two kernels reach the rate of cooperative matrices. */
    uint64_t rate =
        info->compute_rate /
        (device->adapter->has_matrices && call->key.function < KERNEL_matrix_tiles ? 4 : 1);
    return (submit_budget){spent.dispatches + 1, spent.bytes + call->bytes,
                           spent.microseconds + MAX(call->bytes / (info->memory_rate / 1000000),
                                                    call->multiply_adds / (rate / 1000000))};
}

static bool exceeds(submit_budget spent, submit_budget budget) {
    return spent.dispatches > budget.dispatches || spent.bytes > budget.bytes ||
           spent.microseconds > budget.microseconds;
}

static bp_status begin_buffer(bp_device *device, command_list *commands, VkCommandBuffer *buffer,
                              bp_error *error) {
    if (commands->count == commands->allocated) {
        VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = commands->pool,
                                            .commandBufferCount = 1};
        if (!reserve_items(&commands->buffers, &commands->capacity, commands->count + 1,
                           sizeof(VkCommandBuffer)))
            return NO_MEMORY(error);
        TRY(VK(device, AllocateCommandBuffers, error, &info, &commands->buffers[commands->count]));
        commands->allocated++;
        device->command_buffers++;
    }
    *buffer = commands->buffers[commands->count++];
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return vulkan_status(device->vk->BeginCommandBuffer(*buffer, &begin), "BeginCommandBuffer",
                         error);
}

static bp_status record_dispatch(bp_device *device, VkCommandBuffer buffer, const launch *call,
                                 VkDescriptorSet set, bp_error *error) {
    const uint32_t *most = device->adapter->properties.limits.maxComputeWorkGroupCount;
    uint32_t rows = CEIL_DIV(call->groups, (uint64_t)most[0]),
             layers = CEIL_DIV(rows, (uint64_t)most[1]);
    if (layers > most[2])
        return FAIL(error, BP_FAILED, "%u groups are more than the device can start at once",
                    call->groups);
    rows = CEIL_DIV(rows, layers);
    device->vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_of(call));
    device->vk->CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE,
                                      device->pipeline_layouts[layout_of(call->key.function)], 0, 1,
                                      &set, 0, NULL);
    device->vk->CmdDispatch(buffer, CEIL_DIV(call->groups, rows * layers), rows, layers);
    return BP_OK;
}

bp_status record_launches(bp_device *device, const launch_list *list, const VkDescriptorSet *sets,
                          VkQueryPool timestamps, command_list *commands, bp_error *error) {
    const VkPipelineStageFlags compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    const vulkan_api *vk = device->vk;
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = device->adapter->family};
    TRY(commands->pool ? VK(device, ResetCommandPool, error, commands->pool, 0)
                       : VK(device, CreateCommandPool, error, &pool, NULL, &commands->pool));
    commands->count = 0;
    device->recordings++;
    VkCommandBuffer buffer;
    TRY(begin_buffer(device, commands, &buffer, error));
    add_barrier(vk, buffer, compute | VK_PIPELINE_STAGE_TRANSFER_BIT, compute);
    if (timestamps) {
        vk->CmdResetQueryPool(buffer, timestamps, 0, (uint32_t)list->count + 1);
        vk->CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 0);
    }
    submit_budget spent = {0};
    for (size_t i = 0, first_unordered = 0; i < list->count; i++) {
        const launch *call = &list->launches[i];
        if (i && exceeds(add_cost(device, spent, call), device->budget)) {
            TRY(vulkan_status(vk->EndCommandBuffer(buffer), "EndCommandBuffer", error));
            TRY(begin_buffer(device, commands, &buffer, error));
            spent = (submit_budget){0};
        }
        spent = add_cost(device, spent, call);
        if (needs_barrier(list, i, first_unordered)) {
            add_barrier(vk, buffer, compute, compute);
            first_unordered = i;
            device->barriers++;
        }
        TRY(record_dispatch(device, buffer, call, sets[i], error));
        if (timestamps)
            vk->CmdWriteTimestamp(buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps,
                                  (uint32_t)i + 1);
    }
    if (device->adapter->info.memory_is_host)
        add_barrier(vk, buffer, compute, VK_PIPELINE_STAGE_HOST_BIT);
    return vulkan_status(vk->EndCommandBuffer(buffer), "EndCommandBuffer", error);
}

void free_commands(bp_device *device, command_list *commands) {
    device->vk->DestroyCommandPool(device->handle, commands->pool, NULL);
    device->command_buffers -= commands->allocated;
    free(commands->buffers);
}
