/* Submits work through a fixed ring of command buffers and fences. */
#include <sched.h>

#include "vulkan.h"

/* A larger copy starts at once, so that it overlaps filling the next. */
#define MOST_GATHERED_BYTES (256 * KIB)
#define MOST_GATHERED 32
/* Sleeping on a fence costs a discrete card tens of microseconds a token. */
#define SPIN_NS 10000000

void add_barrier(const vulkan_api *vk, VkCommandBuffer commands, VkPipelineStageFlags earlier,
                 VkPipelineStageFlags later) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    if (earlier & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_SHADER_WRITE_BIT;
    if (earlier & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
    if (later & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.dstAccessMask |=
            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
            (earlier & VK_PIPELINE_STAGE_TRANSFER_BIT ? VK_ACCESS_UNIFORM_READ_BIT : 0);
    if (later & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    if (later & VK_PIPELINE_STAGE_HOST_BIT)
        barrier.dstAccessMask |= VK_ACCESS_HOST_READ_BIT;
    vk->CmdPipelineBarrier(commands, earlier, later, 0, 1, &barrier, 0, NULL, 0, NULL);
}

bp_status open_queue(bp_device *device, bp_error *error) {
    work_queue *queue = &device->queue;
    device->vk->GetDeviceQueue(device->handle, device->adapter->family, 0, &queue->handle);
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = device->adapter->family};
    TRY(VK(device, CreateCommandPool, error, &pool, NULL, &queue->pool));
    VkCommandBufferAllocateInfo buffer = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = queue->pool,
                                          .commandBufferCount = 1};
    VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    for (submission *slot = queue->ring; slot < queue->ring + SUBMISSIONS; slot++) {
        TRY(VK(device, AllocateCommandBuffers, error, &buffer, &slot->commands));
        device->command_buffers++;
        TRY(VK(device, CreateFence, error, &fence, NULL, &slot->fence));
    }
    return BP_OK;
}

void close_queue(bp_device *device) {
    for (int i = 0; i < SUBMISSIONS; i++)
        device->vk->DestroyFence(device->handle, device->queue.ring[i].fence, NULL);
    device->vk->DestroyCommandPool(device->handle, device->queue.pool, NULL);
}

/* Work that already has an event can't be taken back, so any failure ends the queue. What was
 * submitted must still stop before its memory goes. */
static bp_status note_failure(bp_device *device, bp_status status, bp_error *error) {
    work_queue *queue = &device->queue;
    if (status == BP_OK || status == BP_PENDING)
        return status;
    if (queue->failure == BP_OK) {
        queue->failure = BP_DEVICE_LOST;
        queue->cause = *error;
        device->vk->QueueWaitIdle(queue->handle);
    }
    *error = queue->cause;
    return queue->failure;
}

static bp_status watch_fence(bp_device *device, VkFence fence, uint64_t timeout_ns,
                             bp_error *error) {
    VkResult result = device->vk->GetFenceStatus(device->handle, fence);
    uint64_t start = now_ns(),
             spin = device->adapter->info.memory_is_host ? 0 : MIN(timeout_ns, SPIN_NS);
    while (result == VK_NOT_READY && now_ns() - start < spin)
        result = device->vk->GetFenceStatus(device->handle, fence);
    if (result == VK_NOT_READY && timeout_ns > spin)
        result = device->vk->WaitForFences(device->handle, 1, &fence, VK_TRUE,
                                           timeout_ns == BP_WAIT_FOREVER ? timeout_ns
                                                                         : timeout_ns - spin);
    return result == VK_NOT_READY || result == VK_TIMEOUT
               ? BP_PENDING
               : vulkan_status(result, "WaitForFences", error);
}

/* Lets go of the lock meanwhile. */
static bp_status await_submission(bp_device *device, submission *slot, uint64_t timeout_ns,
                                  bp_error *error) {
    work_queue *queue = &device->queue;
    slot->waiters++;
    pthread_mutex_unlock(&queue->lock);
    bp_status status = watch_fence(device, slot->fence, timeout_ns, error);
    pthread_mutex_lock(&queue->lock);
    slot->waiters--;
    if (status == BP_OK)
        queue->completed_event = MAX(queue->completed_event, slot->last_event);
    return status;
}

/* The next submission, once its last use has ended. */
static bp_status claim_submission(bp_device *device, submission **claimed, bp_error *error) {
    work_queue *queue = &device->queue;
    submission *slot = *claimed = &queue->ring[queue->submitted % SUBMISSIONS];
    if (queue->failure != BP_OK || !slot->last_event)
        return queue->failure;
    TRY(await_submission(device, slot, BP_WAIT_FOREVER, error));
    while (slot->waiters) {
        pthread_mutex_unlock(&queue->lock);
        sched_yield();
        pthread_mutex_lock(&queue->lock);
    }
    slot->last_event = 0;
    return VK(device, ResetFences, error, 1, &slot->fence);
}

/* Sends the gathered transfers, and then the list. */
static bp_status submit(bp_device *device, const VkCommandBuffer *list, size_t count,
                        bp_error *error) {
    const vulkan_api *vk = device->vk;
    work_queue *queue = &device->queue;
    submission *slot;
    TRY(claim_submission(device, &slot, error));
    VkCommandBuffer batch[2] = {slot->commands};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .commandBufferCount = queue->is_recording,
                         .pCommandBuffers = batch};
    if (queue->is_recording) {
        add_barrier(vk, slot->commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT);
        TRY(vulkan_status(vk->EndCommandBuffer(slot->commands), "EndCommandBuffer", error));
    }
    queue->is_recording = false;
    queue->gathered = 0;
    for (size_t i = 0; i < MAX(count, 1); i++, info.commandBufferCount = 0) {
        if (count)
            batch[info.commandBufferCount++] = list[i];
        TRY(vulkan_status(
            vk->QueueSubmit(queue->handle, 1, &info, i + 1 >= count ? slot->fence : VK_NULL_HANDLE),
            "QueueSubmit", error));
    }
    slot->last_event = queue->last_event += count > 0;
    queue->submitted++;
    return BP_OK;
}

static bp_status gather(bp_device *device, VkBuffer from, VkBuffer to, VkBufferCopy range,
                        bp_error *error) {
    const vulkan_api *vk = device->vk;
    work_queue *queue = &device->queue;
    submission *slot;
    TRY(claim_submission(device, &slot, error));
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    if (!queue->is_recording)
        TRY(vulkan_status(vk->BeginCommandBuffer(slot->commands, &begin), "BeginCommandBuffer",
                          error));
    queue->is_recording = true;
    add_barrier(vk, slot->commands,
                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                VK_PIPELINE_STAGE_TRANSFER_BIT);
    if (from)
        vk->CmdCopyBuffer(slot->commands, from, to, 1, &range);
    else
        vk->CmdFillBuffer(slot->commands, to, range.dstOffset, range.size, 0);
    queue->last_event++;
    return ++queue->gathered < MOST_GATHERED && range.size <= MOST_GATHERED_BYTES
               ? BP_OK
               : submit(device, NULL, 0, error);
}

static bp_status end_call(bp_device *device, bp_status status, bp_event *done, bp_error *error) {
    status = note_failure(device, status, error);
    if (status == BP_OK && done)
        *done = (bp_event){.count = device->queue.last_event};
    pthread_mutex_unlock(&device->queue.lock);
    return status;
}

bp_status queue_transfer(bp_device *device, VkBuffer from, VkBuffer to, VkBufferCopy range,
                         bp_event *done, bp_error *error) {
    pthread_mutex_lock(&device->queue.lock);
    return end_call(device, gather(device, from, to, range, error), done, error);
}

bp_status queue_commands(bp_device *device, const VkCommandBuffer *list, size_t count,
                         bp_event *done, bp_error *error) {
    pthread_mutex_lock(&device->queue.lock);
    return end_call(device, submit(device, list, count, error), done, error);
}

static bp_status await_event(bp_device *device, uint64_t count, uint64_t timeout_ns,
                             bp_error *error) {
    work_queue *queue = &device->queue;
    TRY(queue->failure);
    if (count <= queue->completed_event)
        return BP_OK;
    if (count > queue->last_event - queue->gathered)
        TRY(submit(device, NULL, 0, error));
    submission *first = NULL;
    for (submission *slot = queue->ring; slot < queue->ring + SUBMISSIONS; slot++)
        if (slot->last_event >= count && (!first || slot->last_event < first->last_event))
            first = slot;
    return first ? await_submission(device, first, timeout_ns, error) : BP_OK;
}

bp_status wait_for_queue(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    pthread_mutex_lock(&device->queue.lock);
    return end_call(device, await_event(device, event.count, timeout_ns, error), NULL, error);
}
