/* The mock's queues. It computes with the reference. */
#include <sys/mman.h>
#include <unistd.h>

#include "host/check/reference/reference.h"
#include "mock.h"

bp_status mock_enqueue(bp_device *device, uint32_t queue, job details, const bp_binding *bindings,
                       bp_event *done, bp_error *error) {
    job *added = malloc(sizeof *added + details.binding_count * sizeof *bindings);
    if (!added)
        return NO_MEMORY(error);
    *added = details;
    added->ready_ns = now_ns() + (uint64_t)mock_setting(device->instance, "delay_us") * 1000;
    memcpy(added->bindings, bindings, details.binding_count * sizeof *bindings);
    pthread_mutex_lock(&device->lock);
    for (uint32_t i = 0; i < details.binding_count; i++)
        if (bindings[i].buffer)
            bindings[i].buffer->jobs++;
    if (details.plan)
        details.plan->jobs++;
    job **end = &device->queues[queue];
    while (*end)
        end = &(*end)->next;
    *end = added;
    *done = (bp_event){.count = ++device->queued[queue], .queue = queue};
    pthread_mutex_unlock(&device->lock);
    return BP_OK;
}

static void scramble(char *bytes, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        bytes[i] ^= MOCK_PACKING_KEY;
}

static void run_transfer(bp_device *device, const job *copy) {
    const bp_transfer *transfer = &copy->transfer;
    uint64_t offset = transfer->offset + transfer->packed_position;
    char *memory = transfer->buffer->memory + offset;
    if (offset + transfer->bytes > transfer->buffer->bytes)
        device->violations++;
    else if (copy->target)
        memcpy(copy->target, memory, transfer->bytes);
    else if (copy->source)
        memcpy(memory, copy->source, transfer->bytes);
    else if (mock_setting(device->instance, "fault") != FAULT_NO_ZEROS)
        memset(memory, 0, transfer->bytes);
    if (copy->is_packed)
        scramble(memory, transfer->bytes);
}

static void scramble_packed(const bp_partition *partition, void **bases) {
    for (uint32_t t = 1; t < partition->tensor_count; t++)
        if (bases[t] && partition->tensors[t].layout == MOCK_LAYOUT)
            scramble(bases[t], partition->tensors[t].size);
}

static void run_nodes(bp_device *device, const bp_partition *partition, void **bases) {
    scramble_packed(partition, bases);
    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = &partition->nodes[n];
        const bp_tensor *output = &partition->tensors[node->output];
        char *result = (char *)bases[output->base] + output->offset;
        device->ran_out |= !reference_run(partition, node, bases);
        /* One value, by up to a quarter. */
        if (node->op == mock_setting(device->instance, "spoil"))
            result[2] ^= 0x20;
        if (mock_setting(device->instance, "fault") == FAULT_OVERRUN)
            result[output->size] = 0;
    }
    scramble_packed(partition, bases);
}

static void run_plan(bp_device *device, const job *work) {
    const bp_partition *partition = &work->plan->partition;
    void **bases = NEW_ARRAY(void *, partition->tensor_count);
    device->ran_out |= !bases;
    if (!bases)
        return;
    bool sound = true;
    for (uint32_t t = 1; sound && t < partition->tensor_count; t++) {
        const bp_tensor *tensor = &partition->tensors[t];
        if (tensor->base != t)
            continue;
        bool is_scratch = tensor->role == BP_ROLE_SCRATCH;
        bp_binding place =
            work->bindings[tensor->slot + (is_scratch ? partition->binding_count : 0)];
        place.offset += is_scratch ? tensor->scratch_offset : 0;
        sound = place.offset + tensor->size <= place.buffer->bytes && place.offset % 512 == 0;
        bases[t] = place.buffer->memory + place.offset;
    }
    if (sound)
        run_nodes(device, partition, bases);
    device->violations += !sound;
    free(bases);
}

static void set_access(const job *work, int access) {
    for (uint32_t i = 0; i < work->binding_count; i++)
        if (work->bindings[i].buffer)
            mprotect(work->bindings[i].buffer->memory, work->bindings[i].buffer->bytes, access);
}

// NOLINTNEXTLINE(misc-no-recursion): an `after` event is always an earlier one
bool mock_run_until(bp_device *device, bp_event event, bool hurry) {
    while (device->finished[event.queue] < event.count) {
        job *work = device->queues[event.queue];
        if (!work) {
            device->violations++;
            return true;
        }
        if (mock_setting(device->instance, "fault") != FAULT_IGNORES_AFTER &&
            !mock_run_until(device, work->after, hurry))
            return false;
        uint64_t now = now_ns();
        if (now < work->ready_ns && hurry)
            return false;
        if (now < work->ready_ns)
            usleep((useconds_t)((work->ready_ns - now) / 1000));
        if (!device->lost) {
            set_access(work, PROT_READ | PROT_WRITE);
            if (work->plan)
                run_plan(device, work);
            else
                run_transfer(device, work);
            set_access(work, PROT_NONE);
        }
        for (uint32_t i = 0; i < work->binding_count; i++)
            if (work->bindings[i].buffer)
                work->bindings[i].buffer->jobs--;
        if (work->plan)
            work->plan->jobs--;
        device->queues[event.queue] = work->next;
        device->finished[event.queue]++;
        free(work);
    }
    return true;
}
