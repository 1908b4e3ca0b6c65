/* A plan has a block of arguments and a descriptor set for each launch. Its command buffers are
 * recorded when its bindings change, and submitted as they are for every other run. */
#include "vulkan.h"

#include "plugins/common/kernels/extra_types/codebooks.h"

/* The uniform block of shaders/dialect.glsl. */
typedef struct {
    uint32_t skipped[MOST_SLOTS];
    uint32_t groups, unused[3];
    kernel_arguments arguments;
} launch_block;

#define BLOCK_STRIDE ROUND_UP(sizeof(launch_block), GPU_ALIGNMENT)
#define CODEBOOK_BYTES (CODEBOOK_ENTRIES * sizeof(uint32_t))

/* The choices of the setting. */
enum { SPECIALIZE_NEVER, SPECIALIZE_AUTO, SPECIALIZE_ALWAYS };

struct bp_plan {
    launch_list list;
    bp_buffer *blocks;
    VkDescriptorPool pool;
    launch_state *states;
    command_list commands;
    bp_event last_run;
};

/* A descriptor must start on the alignment, so a kernel skips this many bytes to reach its tensor.
 * Bindings keep the alignment too, so the number doesn't depend on them. */
static uint64_t skipped_bytes(const launch_list *list, uint32_t tensor) {
    return list->tensors[tensor].offset % GPU_ALIGNMENT;
}

/* The codebooks follow the blocks, a word for each entry, if any launch may read them. */
static uint64_t codebook_bytes(const launch_list *list) {
    for (size_t i = 0; i < list->count; i++)
        if (is_for_extra_types(&list->launches[i].key))
            return CODEBOOK_BYTES;
    return 0;
}

static launch_block block_of(const launch_list *list, const launch *call) {
    launch_block block = {.groups = call->groups, .arguments = call->arguments};
    for (int slot = 0; slot < MOST_SLOTS; slot++)
        block.skipped[slot] = (uint32_t)skipped_bytes(list, call->tensors[slot]);
    return block;
}

static void write_blocks(const launch_list *list, char *blocks) {
    for (size_t i = 0; i < list->count; i++) {
        launch_block block = block_of(list, &list->launches[i]);
        memcpy(blocks + i * BLOCK_STRIDE, &block, sizeof block);
    }

    uint32_t *entries = (void *)(blocks + list->count * BLOCK_STRIDE);
    const uint64_t entry_count = codebook_bytes(list) / sizeof *entries;
    for (uint64_t i = 0; i < entry_count; i++)
        entries[i] = codebooks[i];
}

static bp_status upload_blocks(bp_device *device, bp_plan *plan, bp_error *error) {
    uint64_t bytes = plan->list.count * BLOCK_STRIDE + codebook_bytes(&plan->list);
    TRY(vulkan_alloc(device, bytes, &plan->blocks, error));

    char *blocks = NEW_ARRAY(char, bytes);
    if (!blocks)
        return NO_MEMORY(error);
    write_blocks(&plan->list, blocks);

    /* This plugin has taken its copy of the source by the time that the call returns. */
    bp_transfer transfer = {.buffer = plan->blocks, .bytes = bytes};
    bp_event done;
    bp_status status = vulkan_set_tensor(device, &transfer, blocks, &done, error);
    free(blocks);
    TRY(status);
    return vulkan_event_wait(device, done, BP_WAIT_FOREVER, error);
}

static bp_status allocate_sets(bp_device *device, bp_plan *plan, bp_error *error) {
    uint32_t count = (uint32_t)plan->list.count;
    plan->states = NEW_ARRAY(launch_state, count);
    if (!plan->states)
        return NO_MEMORY(error);

    const VkDescriptorPoolSize sizes[] = {
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, count},
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * storage_buffers_of(LAYOUT_EXTRA)}};
    VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = count,
                                       .poolSizeCount = COUNT_OF(sizes),
                                       .pPoolSizes = sizes};
    TRY(VK(device, CreateDescriptorPool, error, &pool, NULL, &plan->pool));

    for (uint32_t i = 0; i < count; i++) {
        int layout = layout_of(&plan->list.launches[i].key);
        VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = plan->pool,
                                            .descriptorSetCount = 1,
                                            .pSetLayouts = &device->set_layouts[layout]};
        TRY(VK(device, AllocateDescriptorSets, error, &info, &plan->states[i].set));
    }
    return BP_OK;
}

/* Generating one text is all short kernels, and always the same ones. Any other shape of batch is
 * too seldom the same to be worth compiling for. */
static bool is_for_one_token(const launch_list *list) {
    bool has_products = false;
    for (size_t i = 0; i < list->count; i++) {
        const product_arguments *product = &list->launches[i].arguments.product;
        if (!is_product_kernel(list->launches[i].key.function))
            continue;
        if (product->tokens > MAX(product->experts_used, 1))
            return false;
        has_products = true;
    }
    return has_products;
}

/* The next launch with the same kernel and arguments, or the list's count. */
static size_t find_twin(const launch_list *list, size_t index) {
    const launch_block block = block_of(list, &list->launches[index]);
    for (size_t i = index + 1; i < list->count; i++) {
        if (list->launches[i].built != list->launches[index].built)
            continue;
        const launch_block other = block_of(list, &list->launches[i]);
        /* The very bits are folded. */
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c)
        if (memcmp(&block, &other, sizeof block) == 0)
            return i;
    }
    return list->count;
}

/* Launches that recur from layer to layer share a pipeline that has their arguments built in. If
 * the driver refuses that, the general one serves. */
static bp_status choose_pipelines(bp_device *device, bp_plan *plan, bp_error *error) {
    const launch_list *list = &plan->list;
    const int64_t choice = setting_of(device->services, "specialize");
    const bool is_worth_it = choice == SPECIALIZE_AUTO &&
                             device->adapter->info.kind != BP_KIND_SOFTWARE &&
                             is_for_one_token(list);

    for (size_t i = 0; i < list->count; i++) {
        const launch *call = &list->launches[i];
        launch_state *state = &plan->states[i];
        if (!is_worth_it && choice != SPECIALIZE_ALWAYS) {
            state->pipeline = pipeline_of(call);
            continue;
        }

        const size_t twin = find_twin(list, i);
        if (!state->pipeline && (twin < list->count || choice == SPECIALIZE_ALWAYS)) {
            const launch_block block = block_of(list, call);
            bp_status status = specialize_pipeline(device, call, &block, &state->pipeline, error);
            if (status == BP_DEVICE_LOST)
                return status;
            state->owns_pipeline = status == BP_OK;
        }
        if (!state->pipeline)
            state->pipeline = pipeline_of(call);
        if (twin < list->count)
            plan->states[twin].pipeline = state->pipeline;
    }
    return BP_OK;
}

static bp_status build_plan(bp_device *device, bp_plan *plan, const bp_partition *partition,
                            uint32_t flags, bp_needs *needs, bp_error *error) {
    TRY(prepare_launches(&device->backend, partition, flags, needs, &plan->list, error));
    needs->private_bytes = plan->list.count * BLOCK_STRIDE + codebook_bytes(&plan->list);
    if (flags & BP_PREPARE_SIZES_ONLY)
        return BP_OK;

    TRY(upload_blocks(device, plan, error));
    TRY(allocate_sets(device, plan, error));
    return choose_pipelines(device, plan, error);
}

bp_status vulkan_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);

    bp_status status = build_plan(device, plan, partition, flags, needs, error);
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

    for (size_t i = 0; plan->states && i < plan->list.count; i++)
        if (plan->states[i].owns_pipeline)
            device->vk->DestroyPipeline(device->handle, plan->states[i].pipeline, NULL);

    free_launches(&plan->list);
    free(plan->states);
    free(plan);
}

static VkDescriptorBufferInfo range_of_slot(const launch_list *list, const launch *call,
                                            uint32_t slot) {
    /* An empty slot needs a buffer too. The launch's own result adds no hazard. */
    uint32_t tensor = call->tensors[slot];
    if (!tensor)
        tensor = call->tensors[__builtin_ctz(call->written)];

    bp_binding place = locate_tensor(list, tensor);
    uint64_t skipped = skipped_bytes(list, tensor);
    return (VkDescriptorBufferInfo){
        .buffer = place.buffer->handle,
        .offset = place.offset - skipped,
        .range = ROUND_UP(skipped + tensor_span(&list->tensors[tensor]), 16)};
}

/* Binding 0 is the launch's block, and the slots follow. */
static void write_descriptors(bp_device *device, bp_plan *plan, size_t index) {
    const launch *call = &plan->list.launches[index];
    uint32_t slots = storage_buffers_of(layout_of(&call->key));

    VkDescriptorBufferInfo ranges[1 + MOST_SLOTS];
    ranges[0] = (VkDescriptorBufferInfo){.buffer = plan->blocks->handle,
                                         .offset = index * BLOCK_STRIDE,
                                         .range = sizeof(launch_block)};
    for (uint32_t slot = 0; slot < slots; slot++)
        ranges[1 + slot] = range_of_slot(&plan->list, call, slot);
    if (is_for_extra_types(&call->key))
        ranges[1 + PRODUCT_SLOTS] =
            (VkDescriptorBufferInfo){.buffer = plan->blocks->handle,
                                     .offset = plan->list.count * BLOCK_STRIDE,
                                     .range = CODEBOOK_BYTES};

    VkWriteDescriptorSet writes[1 + MOST_SLOTS];
    for (uint32_t binding = 0; binding <= slots; binding++)
        writes[binding] =
            (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = plan->states[index].set,
                                   .dstBinding = binding,
                                   .descriptorCount = 1,
                                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                   .pBufferInfo = &ranges[binding]};
    writes[0].descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
    device->vk->UpdateDescriptorSets(device->handle, 1 + slots, writes, 0, NULL);
}

static bp_status bind_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                           bp_error *error) {
    /* A command buffer can be neither changed nor submitted again while it is running. */
    TRY(wait_for_queue(device, plan->last_run, BP_WAIT_FOREVER, error));
    if (!update_bindings(&plan->list, dispatch))
        return BP_OK;

    for (size_t i = 0; i < plan->list.count; i++)
        write_descriptors(device, plan, i);

    bp_status status =
        record_launches(device, &plan->list, plan->states, VK_NULL_HANDLE, &plan->commands, error);
    if (status != BP_OK)
        forget_bindings(&plan->list);
    return status;
}

bp_status vulkan_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    TRY(bind_plan(device, plan, dispatch, error));
    TRY(queue_commands(device, plan->commands.buffers, plan->commands.count, &plan->last_run,
                       error));
    *done = plan->last_run;
    return BP_OK;
}

static bp_status collect_times(bp_device *device, const launch_list *list, VkQueryPool timestamps,
                               uint64_t *node_ns, bp_error *error) {
    uint32_t count = (uint32_t)list->count + 1;
    uint64_t *ticks = NEW_ARRAY(uint64_t, count);
    if (!ticks)
        return NO_MEMORY(error);
    bp_status status =
        VK(device, GetQueryPoolResults, error, timestamps, 0, count, count * sizeof *ticks, ticks,
           sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);

    /* The clock may have fewer than 64 bits, and wrap around. */
    uint64_t valid_bits = UINT64_MAX >> (64 - device->adapter->timestamp_bits);
    double tick_ns = device->adapter->properties.limits.timestampPeriod;
    for (size_t i = 0; i < list->count && status == BP_OK; i++) {
        uint64_t elapsed = (ticks[i + 1] - ticks[i]) & valid_bits;
        node_ns[list->launches[i].node] += (uint64_t)((double)elapsed * tick_ns);
    }

    free(ticks);
    return status;
}

static bp_status run_with_timestamps(bp_device *device, bp_plan *plan, VkQueryPool timestamps,
                                     command_list *commands, bp_error *error) {
    bp_event done;
    TRY(record_launches(device, &plan->list, plan->states, timestamps, commands, error));
    TRY(queue_commands(device, commands->buffers, commands->count, &done, error));
    return wait_for_queue(device, done, BP_WAIT_FOREVER, error);
}

bp_status vulkan_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    TRY(bind_plan(device, plan, dispatch, error));

    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)plan->list.count + 1};
    VkQueryPool timestamps;
    TRY(VK(device, CreateQueryPool, error, &info, NULL, &timestamps));

    command_list commands = {0};
    bp_status status = run_with_timestamps(device, plan, timestamps, &commands, error);
    if (status == BP_OK)
        status = collect_times(device, &plan->list, timestamps, node_ns, error);

    free_commands(device, &commands);
    device->vk->DestroyQueryPool(device->handle, timestamps, NULL);
    return status;
}
