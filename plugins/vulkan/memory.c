/* Buffers, and transfers: direct where the device's memory is the host's, and otherwise staged. */
#include "plugins/common/lowering/split_layout.h"
#include "vulkan.h"

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define MAPPED (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT

/* The properties that memory must have, best first. */
typedef struct {
    VkMemoryPropertyFlags flags[4];
    int count;
} preferences;

static bp_status back_buffer(bp_device *device, bp_buffer *buffer, preferences wanted,
                             bp_error *error) {
    VkMemoryRequirements needs;
    device->vk->GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    bp_status status = FAIL(error, BP_OUT_OF_MEMORY, "the device has no suitable memory");
    for (int choice = 0; choice < wanted.count; choice++) {
        for (uint32_t i = 0; status == BP_OUT_OF_MEMORY && i < device->memory.memoryTypeCount;
             i++) {
            VkMemoryType type = device->memory.memoryTypes[i];
            VkMemoryPropertyFlags flags = wanted.flags[choice];
            /* Other properties make memory slow or special. */
            if (!(needs.memoryTypeBits >> i & 1) || (type.propertyFlags & flags) != flags ||
                type.propertyFlags & ~(VkMemoryPropertyFlags)(LOCAL | MAPPED | CACHED) ||
                needs.size > device->memory.memoryHeaps[type.heapIndex].size)
                continue;
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                                         i};
            VkDeviceMemory memory;
            status = VK(device, AllocateMemory, error, &info, NULL, &memory);
            if (status != BP_OK)
                continue;
            buffer->memory = memory;
            buffer->is_cached = type.propertyFlags & CACHED;
            if (flags & MAPPED)
                TRY(VK(device, MapMemory, error, memory, 0, VK_WHOLE_SIZE, 0,
                       (void **)&buffer->mapped));
        }
    }
    TRY(status);
    return VK(device, BindBufferMemory, error, buffer->handle, buffer->memory, 0);
}

static bp_status create_buffer(bp_device *device, uint64_t bytes, preferences wanted,
                               bp_buffer **result, bp_error *error) {
    if (bytes > device->adapter->info.max_allocation)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s passes the driver's cap of %s on one allocation",
                    format_size(bytes).text,
                    format_size(device->adapter->info.max_allocation).text);
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);
    buffer->serial = ++device->allocations;
    /* Kernels reach a tensor's last bytes through whole words. */
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = ROUND_UP(bytes, 16),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    bp_status status = VK(device, CreateBuffer, error, &info, NULL, &buffer->handle);
    if (status == BP_OK)
        status = back_buffer(device, buffer, wanted, error);
    if (status == BP_OK)
        *result = buffer;
    else
        vulkan_free(device, buffer);
    return WITH_CONTEXT(status, error, "%s", format_size(bytes).text);
}

bp_status vulkan_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error) {
    const preferences shared = {{LOCAL | MAPPED | CACHED, LOCAL | MAPPED, LOCAL, MAPPED}, 4},
                      separate = {{LOCAL}, 1};
    return create_buffer(device, bytes, device->adapter->info.memory_is_host ? shared : separate,
                         buffer, error);
}

void vulkan_free(bp_device *device, bp_buffer *buffer) {
    device->vk->DestroyBuffer(device->handle, buffer->handle, NULL);
    device->vk->FreeMemory(device->handle, buffer->memory, NULL);
    free(buffer);
}

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    VkBuffer ring = device->staging_buffer->handle, own = range->buffer->handle;
    return to_device
               ? queue_transfer(device, ring, own,
                                (VkBufferCopy){offset, range->offset, range->bytes}, done, error)
               : queue_transfer(device, own, ring,
                                (VkBufferCopy){range->offset, offset, range->bytes}, done, error);
}

static bp_status open_staging(bp_device *device, bp_error *error) {
    if (!device->staging_buffer)
        TRY(create_buffer(device, STAGING_BYTES, (preferences){{MAPPED | CACHED, MAPPED}, 2},
                          &device->staging_buffer, error));
    device->staging.memory = device->staging_buffer->mapped;
    device->staging.copy = copy_staged;
    return BP_OK;
}

/* Direct transfers keep their place in the queue by waiting for all of it. */
static bp_status finish_queue(bp_device *device, bp_event *done, bp_error *error) {
    *done = (bp_event){0};
    return wait_for_queue(device, (bp_event){.count = device->queue.last_event}, BP_WAIT_FOREVER,
                          error);
}

static bp_status write_directly(bp_device *device, const bp_transfer *transfer, const void *source,
                                bp_event *done, bp_error *error) {
    const bp_tensor *weight = transfer->packed;
    char *target = transfer->buffer->mapped + transfer->offset;
    TRY(finish_queue(device, done, error));
    if (weight)
        split_rows(weight, source, transfer->bytes / (uint64_t)weight->stride[2],
                   target + (int64_t)transfer->packed_position / weight->stride[2] *
                                split_row_bytes(weight));
    else if (source)
        memcpy(target, source, transfer->bytes);
    else
        memset(target, 0, transfer->bytes);
    return BP_OK;
}

/* A fill takes whole words, so the bytes around those are copied. */
static bp_status write_zeros(bp_device *device, const bp_transfer *transfer, bp_event *done,
                             bp_error *error) {
    uint64_t end = transfer->offset + transfer->bytes,
             first = MIN(ROUND_UP(transfer->offset, 4), end), last = MAX(end / 4 * 4, first);
    const uint64_t edges[2][2] = {{transfer->offset, first}, {last, end}};
    for (int i = 0; i < 2; i++) {
        bp_transfer edge = {
            .buffer = transfer->buffer, .offset = edges[i][0], .bytes = edges[i][1] - edges[i][0]};
        if (edge.bytes)
            TRY(staged_write(&device->staging, &edge, &(uint32_t){0}, done, error));
    }
    return first < last ? queue_transfer(device, VK_NULL_HANDLE, transfer->buffer->handle,
                                         (VkBufferCopy){0, first, last - first}, done, error)
                        : BP_OK;
}

bp_status vulkan_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    if (!source)
        TRY(refuse_packed(transfer, error));
    if (transfer->buffer->mapped)
        return write_directly(device, transfer, source, done, error);
    TRY(open_staging(device, error));
    return source ? staged_write(&device->staging, transfer, source, done, error)
                  : write_zeros(device, transfer, done, error);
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
