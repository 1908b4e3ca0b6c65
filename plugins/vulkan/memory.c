/* Buffers and transfers. A transfer is a plain copy where the device's memory is the host's, and
 * otherwise goes through the staging ring. */
#include "plugins/common/runtime/split_layout.h"
#include "vulkan.h"

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define MAPPED (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT

/* Each list has the sets of properties that will do, best first, and ends with 0. */
static const VkMemoryPropertyFlags integrated_memory[] = {LOCAL | MAPPED | CACHED, LOCAL | MAPPED,
                                                          LOCAL, MAPPED, 0};
static const VkMemoryPropertyFlags discrete_memory[] = {LOCAL, 0};
static const VkMemoryPropertyFlags staging_memory[] = {MAPPED | CACHED, MAPPED, 0};

static bool type_suits(const bp_device *device, uint32_t index, const VkMemoryRequirements *needs,
                       VkMemoryPropertyFlags wanted) {
    VkMemoryType type = device->memory.memoryTypes[index];
    bool is_allowed = needs->memoryTypeBits & (1U << index);
    bool is_large_enough = needs->size <= device->memory.memoryHeaps[type.heapIndex].size;

    /* Any other property makes memory slow or special. */
    bool is_ordinary = !(type.propertyFlags & ~(VkMemoryPropertyFlags)(LOCAL | MAPPED | CACHED));
    return is_allowed && is_large_enough && is_ordinary && (type.propertyFlags & wanted) == wanted;
}

/* Tries each type of memory with those properties, until one has room. */
static bp_status allocate_memory(bp_device *device, bp_buffer *buffer,
                                 const VkMemoryRequirements *needs, VkMemoryPropertyFlags wanted,
                                 bp_error *error) {
    for (uint32_t index = 0; index < device->memory.memoryTypeCount; index++) {
        if (!type_suits(device, index, needs, wanted))
            continue;

        VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                     .allocationSize = needs->size,
                                     .memoryTypeIndex = index};
        VkDeviceMemory memory;
        bp_status status = VK(device, AllocateMemory, error, &info, NULL, &memory);
        if (status == BP_OUT_OF_MEMORY)
            continue;
        TRY(status);

        buffer->memory = memory;
        buffer->is_cached = device->memory.memoryTypes[index].propertyFlags & CACHED;
        return BP_OK;
    }
    return BP_OUT_OF_MEMORY;
}

static bp_status attach_memory(bp_device *device, bp_buffer *buffer,
                               const VkMemoryPropertyFlags *choices, bp_error *error) {
    VkMemoryRequirements needs;
    device->vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);

    /* This message stands only if the driver is never asked. */
    bp_status status = FAIL(error, BP_OUT_OF_MEMORY, "the device has no suitable memory");
    VkMemoryPropertyFlags chosen = 0;
    for (size_t i = 0; choices[i] && status == BP_OUT_OF_MEMORY; i++) {
        chosen = choices[i];
        status = allocate_memory(device, buffer, &needs, chosen, error);
    }
    TRY(status);

    if (chosen & MAPPED)
        TRY(VK(device, MapMemory, error, buffer->memory, 0, VK_WHOLE_SIZE, 0,
               (void **)&buffer->mapped));
    return VK(device, BindBufferMemory, error, buffer->handle, buffer->memory, 0);
}

static bp_status create_buffer(bp_device *device, uint64_t bytes,
                               const VkMemoryPropertyFlags *choices, bp_buffer **result,
                               bp_error *error) {
    uint64_t cap = device->adapter->info.max_allocation;
    if (bytes > cap)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s passes the driver's cap of %s on one allocation",
                    format_size(bytes).text, format_size(cap).text);

    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);
    buffer->serial = ++device->allocations;

    /* Kernels read a tensor's last bytes as part of a whole 16. */
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = ROUND_UP(bytes, 16),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    bp_status status = VK(device, CreateBuffer, error, &info, NULL, &buffer->handle);
    if (status == BP_OK)
        status = attach_memory(device, buffer, choices, error);
    if (status != BP_OK) {
        vulkan_free(device, buffer);
        prefix_error(error, "%s", format_size(bytes).text);
        return status;
    }

    *result = buffer;
    return BP_OK;
}

bp_status vulkan_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error) {
    bool is_integrated = device->adapter->info.memory_is_host;
    return create_buffer(device, bytes, is_integrated ? integrated_memory : discrete_memory, buffer,
                         error);
}

void vulkan_free(bp_device *device, bp_buffer *buffer) {
    device->vk->DestroyBuffer(device->handle, buffer->handle, NULL);
    device->vk->FreeMemory(device->handle, buffer->memory, NULL);
    free(buffer);
}

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    VkBuffer ring = device->staging_buffer->handle;
    VkBuffer buffer = range->buffer->handle;
    if (to_device) {
        VkBufferCopy copy = {.srcOffset = offset, .dstOffset = range->offset, .size = range->bytes};
        return queue_transfer(device, ring, buffer, copy, done, error);
    }

    VkBufferCopy copy = {.srcOffset = range->offset, .dstOffset = offset, .size = range->bytes};
    return queue_transfer(device, buffer, ring, copy, done, error);
}

/* An integrated GPU may never need the ring, so it is made on first use. */
static bp_status open_staging(bp_device *device, bp_error *error) {
    if (device->staging_buffer)
        return BP_OK;

    TRY(create_buffer(device, STAGING_BYTES, staging_memory, &device->staging_buffer, error));
    device->staging.memory = device->staging_buffer->mapped;
    device->staging.copy = copy_staged;
    return BP_OK;
}

/* A direct transfer keeps its place in the queue by waiting for all that is before it. It is
 * complete when the call returns, so its event is 0. */
static bp_status finish_queue(bp_device *device, bp_event *done, bp_error *error) {
    *done = (bp_event){0};
    bp_event last = {.count = device->queue.last_event};
    return wait_for_queue(device, last, BP_WAIT_FOREVER, error);
}

static void write_packed_rows(const bp_transfer *transfer, const void *source, char *weight_start) {
    const bp_tensor *weight = transfer->packed;
    uint64_t row_bytes = (uint64_t)weight->stride[2];
    uint64_t first_row = transfer->packed_position / row_bytes;
    char *target = weight_start + first_row * (uint64_t)split_row_bytes(weight);
    split_rows(weight, source, transfer->bytes / row_bytes, target);
}

static bp_status write_directly(bp_device *device, const bp_transfer *transfer, const void *source,
                                bp_event *done, bp_error *error) {
    TRY(finish_queue(device, done, error));

    char *target = transfer->buffer->mapped + transfer->offset;
    if (transfer->packed)
        write_packed_rows(transfer, source, target);
    else if (source)
        memcpy(target, source, transfer->bytes);
    else
        memset(target, 0, transfer->bytes);
    return BP_OK;
}

/* For less than a word. */
static bp_status stage_zeros(bp_device *device, bp_buffer *buffer, uint64_t start, uint64_t end,
                             bp_event *done, bp_error *error) {
    if (start == end)
        return BP_OK;

    const uint32_t zeros = 0;
    bp_transfer transfer = {.buffer = buffer, .offset = start, .bytes = end - start};
    return staged_write(&device->staging, &transfer, &zeros, done, error);
}

/* Vulkan fills only whole words, so the bytes on either side of those are copied. */
static bp_status write_zeros(bp_device *device, const bp_transfer *transfer, bp_event *done,
                             bp_error *error) {
    uint64_t end = transfer->offset + transfer->bytes;
    uint64_t words_start = MIN(ROUND_UP(transfer->offset, 4), end);
    uint64_t words_end = MAX(end / 4 * 4, words_start);

    TRY(stage_zeros(device, transfer->buffer, transfer->offset, words_start, done, error));
    TRY(stage_zeros(device, transfer->buffer, words_end, end, done, error));
    if (words_start == words_end)
        return BP_OK;

    VkBufferCopy words = {.dstOffset = words_start, .size = words_end - words_start};
    return queue_transfer(device, VK_NULL_HANDLE, transfer->buffer->handle, words, done, error);
}

bp_status vulkan_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    if (!source)
        TRY(refuse_packed(transfer, error));
    if (transfer->buffer->mapped)
        return write_directly(device, transfer, source, done, error);

    TRY(open_staging(device, error));
    if (source)
        return staged_write(&device->staging, transfer, source, done, error);
    return write_zeros(device, transfer, done, error);
}

bp_status vulkan_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error) {
    TRY(refuse_packed(transfer, error));

    /* The processor reads uncached memory far more slowly than the device copies it. */
    if (!transfer->buffer->mapped || !transfer->buffer->is_cached) {
        TRY(open_staging(device, error));
        return staged_read(&device->staging, transfer, target, done, error);
    }

    TRY(finish_queue(device, done, error));
    memcpy(target, transfer->buffer->mapped + transfer->offset, transfer->bytes);
    return BP_OK;
}

bp_status vulkan_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error) {
    return staged_wait(&device->staging, event, timeout_ns, error);
}
