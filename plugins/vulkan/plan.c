/* A plan's arguments and descriptors. Its command buffers are recorded when its bindings change. */
#include "vulkan.h"

/* The uniform block of shaders/dialect.glsl. */
typedef struct {
    uint32_t skipped[MOST_SLOTS];
    uint32_t groups, unused[3];
    kernel_arguments arguments;
} launch_block;

#define BLOCK_STRIDE ROUND_UP(sizeof(launch_block), GPU_ALIGNMENT)

struct bp_plan {
    launch_list list;
    bp_buffer *blocks;
    VkDescriptorPool pool;
    VkDescriptorSet *sets;
    command_list commands;
    bp_event last_run;
};

/* Bindings keep the alignment, so what a descriptor skips doesn't depend on them. */
static uint64_t skipped_bytes(const launch_list *list, uint32_t tensor) {
    return list->tensors[tensor].offset % GPU_ALIGNMENT;
}

static bp_status upload_blocks(bp_device *device, bp_plan *plan, bp_error *error) {
    bp_transfer transfer = {.bytes = plan->list.count * BLOCK_STRIDE};
    TRY(vulkan_alloc(device, transfer.bytes, &plan->blocks, error));
    char *blocks = NEW_ARRAY(char, transfer.bytes);
    if (!blocks)
        return NO_MEMORY(error);
    for (size_t i = 0; i < plan->list.count; i++) {
        const launch *call = &plan->list.launches[i];
        launch_block block = {.groups = call->groups, .arguments = call->arguments};
        for (int slot = 0; slot < MOST_SLOTS; slot++)
            block.skipped[slot] = (uint32_t)skipped_bytes(&plan->list, call->tensors[slot]);
        memcpy(blocks + i * BLOCK_STRIDE, &block, sizeof block);
    }
    bp_event done;
    transfer.buffer = plan->blocks;
    bp_status status = vulkan_set_tensor(device, &transfer, blocks, &done, error);
    free(blocks);
    TRY(status);
    return vulkan_event_wait(device, done, BP_WAIT_FOREVER, error);
}

static bp_status allocate_sets(bp_device *device, bp_plan *plan, bp_error *error) {
    uint32_t count = (uint32_t)plan->list.count;
    const VkDescriptorPoolSize sizes[] = {
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, count},
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * PRODUCT_SLOTS}};
    VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = count,
                                       .poolSizeCount = COUNT_OF(sizes),
                                       .pPoolSizes = sizes};
    plan->sets = NEW_ARRAY(VkDescriptorSet, count);
    if (!plan->sets)
        return NO_MEMORY(error);
    TRY(VK(device, CreateDescriptorPool, error, &pool, NULL, &plan->pool));
    for (uint32_t i = 0; i < count; i++) {
        VkDescriptorSetAllocateInfo info = {
            .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
            .descriptorPool = plan->pool,
            .descriptorSetCount = 1,
            .pSetLayouts = &device->set_layouts[layout_of(plan->list.launches[i].key.function)]};
        TRY(VK(device, AllocateDescriptorSets, error, &info, &plan->sets[i]));
    }
    return BP_OK;
}

static bp_status build(bp_device *device, bp_plan *plan, const bp_partition *partition,
                       uint32_t flags, bp_needs *needs, bp_error *error) {
    TRY(prepare_launches(&device->backend, partition, flags, needs, &plan->list, error));
    needs->private_bytes = plan->list.count * BLOCK_STRIDE;
    if (flags & BP_PREPARE_SIZES_ONLY)
        return BP_OK;
    TRY(upload_blocks(device, plan, error));
    return allocate_sets(device, plan, error);
}

bp_status vulkan_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    bp_status status = build(device, plan, partition, flags, needs, error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        vulkan_release(device, plan);
    return status;
}

void vulkan_release(bp_device *device, bp_plan *plan) {
    free_commands(device, &plan->commands);
    device->vk->DestroyDescriptorPool(device->handle, plan->pool, NULL);
    if (plan->blocks)
        vulkan_free(device, plan->blocks);
    free_launches(&plan->list);
    free(plan->sets);
    free(plan);
}

static void write_descriptors(bp_device *device, bp_plan *plan, size_t index) {
    const launch *call = &plan->list.launches[index];
    uint32_t slots = layout_of(call->key.function) == LAYOUT_PRODUCT ? PRODUCT_SLOTS : NODE_SLOTS;
    VkDescriptorBufferInfo ranges[1 + MOST_SLOTS] = {
        {plan->blocks->handle, index * BLOCK_STRIDE, sizeof(launch_block)}};
    VkWriteDescriptorSet writes[1 + MOST_SLOTS];
    for (uint32_t slot = 0; slot < slots; slot++) {
        /* An empty slot needs a buffer too, and the launch's own result adds no hazard. */
        uint32_t tensor =
            call->tensors[call->tensors[slot] ? slot : (uint32_t)__builtin_ctz(call->written)];
        bp_binding at = locate_tensor(&plan->list, tensor);
        uint64_t skipped = skipped_bytes(&plan->list, tensor);
        ranges[1 + slot] = (VkDescriptorBufferInfo){
            at.buffer->handle, at.offset - skipped,
            ROUND_UP(skipped + tensor_span(&plan->list.tensors[tensor]), 16)};
    }
    for (uint32_t i = 0; i <= slots; i++)
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = plan->sets[index],
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                               : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                           .pBufferInfo = &ranges[i]};
    device->vk->UpdateDescriptorSets(device->handle, 1 + slots, writes, 0, NULL);
}

/* A command buffer can't be submitted or changed while it is pending. */
static bp_status bind(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      bp_error *error) {
    TRY(wait_for_queue(device, plan->last_run, BP_WAIT_FOREVER, error));
    if (!update_bindings(&plan->list, dispatch))
        return BP_OK;
    for (size_t i = 0; i < plan->list.count; i++)
        write_descriptors(device, plan, i);
    bp_status status =
        record_launches(device, &plan->list, plan->sets, VK_NULL_HANDLE, &plan->commands, error);
    if (status != BP_OK)
        forget_bindings(&plan->list);
    return status;
}

bp_status vulkan_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    TRY(bind(device, plan, dispatch, error));
    TRY(queue_commands(device, plan->commands.buffers, plan->commands.count, &plan->last_run,
                       error));
    *done = plan->last_run;
    return BP_OK;
}

static bp_status time_launches(bp_device *device, bp_plan *plan, VkQueryPool queries,
                               command_list *commands, uint64_t *ticks, bp_error *error) {
    uint32_t count = (uint32_t)plan->list.count + 1;
    bp_event done;
    TRY(record_launches(device, &plan->list, plan->sets, queries, commands, error));
    TRY(queue_commands(device, commands->buffers, commands->count, &done, error));
    TRY(wait_for_queue(device, done, BP_WAIT_FOREVER, error));
    return VK(device, GetQueryPoolResults, error, queries, 0, count, count * sizeof *ticks, ticks,
              sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
}

bp_status vulkan_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)plan->list.count + 1};
    VkQueryPool queries;
    command_list commands = {0};
    TRY(bind(device, plan, dispatch, error));
    TRY(VK(device, CreateQueryPool, error, &info, NULL, &queries));
    uint64_t *ticks = NEW_ARRAY(uint64_t, info.queryCount),
             valid = UINT64_MAX >> (64 - device->adapter->timestamp_bits);
    bp_status status =
        ticks ? time_launches(device, plan, queries, &commands, ticks, error) : NO_MEMORY(error);
    for (size_t i = 0; status == BP_OK && i < plan->list.count; i++)
        node_ns[plan->list.launches[i].node] +=
            (uint64_t)((double)((ticks[i + 1] - ticks[i]) & valid) *
                       device->adapter->properties.limits.timestampPeriod);
    free(ticks);
    free_commands(device, &commands);
    device->vk->DestroyQueryPool(device->handle, queries, NULL);
    return status;
}
