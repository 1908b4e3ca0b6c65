/* Submits work through a fixed ring of command buffers and fences. */
#include <sched.h>

#include "vulkan.h"

/* A larger copy is submitted at once, so that it runs while the next is being staged. */
#define MOST_GATHERED_BYTES (256 * KIB)
#define MOST_GATHERED_TRANSFERS 32

/* Sleeping on a discrete card's fence costs tens of microseconds a token, so a wait spins first. */
#define SPIN_NS 10000000

void add_barrier(const vulkan_api *vk, VkCommandBuffer commands, VkPipelineStageFlags earlier,
                 VkPipelineStageFlags later) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER};
    if (earlier & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_SHADER_WRITE_BIT;
    if (earlier & VK_PIPELINE_STAGE_TRANSFER_BIT)
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;

    if (later & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) {
        barrier.dstAccessMask |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
        /* Only a transfer writes the launches' uniform blocks. */
        if (earlier & VK_PIPELINE_STAGE_TRANSFER_BIT)
            barrier.dstAccessMask |= VK_ACCESS_UNIFORM_READ_BIT;
    }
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
    for (int i = 0; i < SUBMISSIONS; i++) {
        TRY(VK(device, AllocateCommandBuffers, error, &buffer, &queue->ring[i].commands));
        device->command_buffers++;
        TRY(VK(device, CreateFence, error, &fence, NULL, &queue->ring[i].fence));
    }
    return BP_OK;
}

void close_queue(bp_device *device) {
    for (int i = 0; i < SUBMISSIONS; i++)
        device->vk->DestroyFence(device->handle, device->queue.ring[i].fence, NULL);
    device->vk->DestroyCommandPool(device->handle, device->queue.pool, NULL);
}

static bp_status wait_for_fence(bp_device *device, VkFence fence, uint64_t timeout_ns,
                                bp_error *error) {
    const vulkan_api *vk = device->vk;
    VkResult result = vk->GetFenceStatus(device->handle, fence);

    uint64_t spin_ns = 0;
    if (!device->adapter->info.memory_is_host)
        spin_ns = MIN(timeout_ns, SPIN_NS);
    uint64_t start = now_ns();
    while (result == VK_NOT_READY && now_ns() - start < spin_ns)
        result = vk->GetFenceStatus(device->handle, fence);

    if (result == VK_NOT_READY && timeout_ns > spin_ns) {
        uint64_t sleep_ns = timeout_ns == BP_WAIT_FOREVER ? timeout_ns : timeout_ns - spin_ns;
        result = vk->WaitForFences(device->handle, 1, &fence, VK_TRUE, sleep_ns);
    }

    if (result == VK_NOT_READY || result == VK_TIMEOUT)
        return BP_PENDING;
    return vulkan_status(result, "WaitForFences", error);
}

/* From here on, the static functions are called with the queue's lock held. */

/* Lets go of the lock while it waits. */
static bp_status await_submission(bp_device *device, submission *slot, uint64_t timeout_ns,
                                  bp_error *error) {
    work_queue *queue = &device->queue;
    slot->waiters++;
    pthread_mutex_unlock(&queue->lock);

    bp_status status = wait_for_fence(device, slot->fence, timeout_ns, error);

    pthread_mutex_lock(&queue->lock);
    slot->waiters--;
    if (status == BP_OK)
        queue->completed_event = MAX(queue->completed_event, slot->last_event);
    return status;
}

/* Gives the slot of the next submission, once its last use has ended. */
static bp_status claim_slot(bp_device *device, submission **claimed, bp_error *error) {
    work_queue *queue = &device->queue;
    submission *slot = &queue->ring[queue->submission_count % SUBMISSIONS];
    *claimed = slot;
    TRY(queue->failure);
    if (!slot->last_event)
        return BP_OK;

    TRY(await_submission(device, slot, BP_WAIT_FOREVER, error));
    while (slot->waiters) {
        pthread_mutex_unlock(&queue->lock);
        sched_yield();
        pthread_mutex_lock(&queue->lock);
    }

    slot->last_event = 0;
    return VK(device, ResetFences, error, 1, &slot->fence);
}

static bp_status submit_batch(bp_device *device, const VkCommandBuffer *batch, uint32_t size,
                              VkFence fence, bp_error *error) {
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .commandBufferCount = size,
                         .pCommandBuffers = batch};
    VkResult result = device->vk->QueueSubmit(device->queue.handle, 1, &info, fence);
    return vulkan_status(result, "QueueSubmit", error);
}

/* Sends the gathered transfers, and then the list, which may be empty. */
static bp_status submit(bp_device *device, const VkCommandBuffer *list, size_t count,
                        bp_error *error) {
    const vulkan_api *vk = device->vk;
    work_queue *queue = &device->queue;
    submission *slot;
    TRY(claim_slot(device, &slot, error));

    /* The transfers go in one batch with the first of the list. */
    VkCommandBuffer batch[2] = {0};
    uint32_t batch_size = 0;
    if (queue->is_recording) {
        add_barrier(vk, slot->commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT);
        TRY(vulkan_status(vk->EndCommandBuffer(slot->commands), "EndCommandBuffer", error));
        batch[batch_size++] = slot->commands;
    }
    queue->is_recording = false;
    queue->gathered_transfers = 0;
    if (count > 0)
        batch[batch_size++] = list[0];

    /* Only the last batch signals the fence. */
    TRY(submit_batch(device, batch, batch_size, count <= 1 ? slot->fence : VK_NULL_HANDLE, error));
    for (size_t i = 1; i < count; i++)
        TRY(submit_batch(device, &list[i], 1, i + 1 == count ? slot->fence : VK_NULL_HANDLE,
                         error));

    /* The transfers got their events as they were gathered. */
    if (count > 0)
        queue->last_event++;
    slot->last_event = queue->last_event;
    queue->submission_count++;
    return BP_OK;
}

static bp_status gather_transfer(bp_device *device, VkBuffer from, VkBuffer to, VkBufferCopy range,
                                 bp_error *error) {
    const vulkan_api *vk = device->vk;
    work_queue *queue = &device->queue;
    submission *slot;
    TRY(claim_slot(device, &slot, error));

    if (!queue->is_recording) {
        VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                          .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
        TRY(vulkan_status(vk->BeginCommandBuffer(slot->commands, &begin), "BeginCommandBuffer",
                          error));
        queue->is_recording = true;
    }

    add_barrier(vk, slot->commands,
                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                VK_PIPELINE_STAGE_TRANSFER_BIT);
    if (from)
        vk->CmdCopyBuffer(slot->commands, from, to, 1, &range);
    else
        vk->CmdFillBuffer(slot->commands, to, range.dstOffset, range.size, 0);
    queue->last_event++;
    queue->gathered_transfers++;

    if (queue->gathered_transfers >= MOST_GATHERED_TRANSFERS || range.size > MOST_GATHERED_BYTES)
        return submit(device, NULL, 0, error);
    return BP_OK;
}

/* The earliest submission whose fence covers an event, or null. */
static submission *submission_with(work_queue *queue, uint64_t event) {
    submission *earliest = NULL;
    for (int i = 0; i < SUBMISSIONS; i++) {
        submission *slot = &queue->ring[i];
        if (slot->last_event >= event && (!earliest || slot->last_event < earliest->last_event))
            earliest = slot;
    }
    return earliest;
}

static bp_status await_event(bp_device *device, uint64_t event, uint64_t timeout_ns,
                             bp_error *error) {
    work_queue *queue = &device->queue;
    TRY(queue->failure);
    if (event <= queue->completed_event)
        return BP_OK;

    uint64_t last_submitted_event = queue->last_event - queue->gathered_transfers;
    if (event > last_submitted_event)
        TRY(submit(device, NULL, 0, error));

    submission *slot = submission_with(queue, event);
    if (!slot)
        return BP_OK;
    return await_submission(device, slot, timeout_ns, error);
}

/* Work that already has an event can't be taken back, so any failure ends the queue for good. */
static bp_status note_failure(bp_device *device, bp_status status, bp_error *error) {
    work_queue *queue = &device->queue;
    if (status == BP_OK || status == BP_PENDING)
        return status;

    if (queue->failure == BP_OK) {
        queue->failure = BP_DEVICE_LOST;
        queue->cause = *error;
        /* What was submitted must still stop before its memory is freed. */
        device->vk->QueueWaitIdle(queue->handle);
    }

    *error = queue->cause;
    return queue->failure;
}

/* Gives the call its event, if it wants one, and lets go of the lock. */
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
    bp_status status = gather_transfer(device, from, to, range, error);
    return end_call(device, status, done, error);
}

bp_status queue_commands(bp_device *device, const VkCommandBuffer *list, size_t count,
                         bp_event *done, bp_error *error) {
    pthread_mutex_lock(&device->queue.lock);
    bp_status status = submit(device, list, count, error);
    return end_call(device, status, done, error);
}

bp_status wait_for_queue(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    pthread_mutex_lock(&device->queue.lock);
    bp_status status = await_event(device, event.count, timeout_ns, error);
    return end_call(device, status, NULL, error);
}
