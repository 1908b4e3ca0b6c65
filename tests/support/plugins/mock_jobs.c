/* The mock's queues. It computes with the reference. */
#include <sys/mman.h>
#include <unistd.h>

#include "host/check/reference/reference.h"
#include "mock.h"

/* Counts the job in or out of all that it uses, so that freeing any of that early is seen. */
static void count_uses(const job *work, int change) {
    for (uint32_t i = 0; i < work->binding_count; i++)
        if (work->bindings[i].buffer)
            work->bindings[i].buffer->jobs += (uint32_t)change;
    if (work->plan)
        work->plan->jobs += (uint32_t)change;
}

bp_status mock_enqueue(bp_device *device, uint32_t queue, job details, const bp_binding *bindings,
                       bp_event *done, bp_error *error) {
    job *added = malloc(sizeof *added + details.binding_count * sizeof *bindings);
    if (!added)
        return NO_MEMORY(error);
    *added = details;
    added->ready_ns = now_ns() + (uint64_t)mock_setting(device->instance, "delay_us") * 1000;
    memcpy(added->bindings, bindings, details.binding_count * sizeof *bindings);

    pthread_mutex_lock(&device->lock);
    count_uses(added, 1);
    job **end = &device->queues[queue];
    while (*end)
        end = &(*end)->next;
    *end = added;
    *done = (bp_event){.count = ++device->queued[queue], .queue = queue};
    pthread_mutex_unlock(&device->lock);
    return BP_OK;
}

/* A second call undoes the first. */
static void scramble(char *bytes, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        bytes[i] ^= MOCK_PACKING_KEY;
}

static void write_zeros(char *memory, uint64_t bytes) {
    if (bytes <= MOCK_TOUCHED_BYTES) {
        memset(memory, 0, bytes);
        return;
    }

    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t head = -(uintptr_t)memory % page;
    uint64_t whole = (bytes - head) / page * page;
    memset(memory, 0, head);
    madvise(memory + head, whole, MADV_DONTNEED);
    memset(memory + head + whole, 0, bytes - head - whole);
}

static void run_transfer(bp_device *device, const job *copy) {
    const bp_transfer *transfer = &copy->transfer;
    uint64_t offset = transfer->offset + transfer->packed_position;
    if (offset + transfer->bytes > transfer->buffer->bytes) {
        device->violations++;
        return;
    }

    char *memory = transfer->buffer->memory + offset;
    if (copy->target)
        memcpy(copy->target, memory, transfer->bytes);
    else if (copy->source)
        memcpy(memory, copy->source, transfer->bytes);
    else if (!has_fault(device, FAULT_NO_ZEROS))
        write_zeros(memory, transfer->bytes);

    if (copy->is_packed)
        scramble(memory, transfer->bytes);
}

static void scramble_packed(const bp_partition *partition, void **bases) {
    for (uint32_t t = 1; t < partition->tensor_count; t++)
        if (bases[t] && partition->tensors[t].layout == MOCK_LAYOUT)
            scramble(bases[t], partition->tensors[t].size);
}

static void sum_rows(const bp_partition *partition, const bp_node *node, void **bases) {
    const bp_tensor *input = &partition->tensors[node->input[0]];
    const uint8_t *bytes = bases[node->input[0]];
    float *sums = bases[node->output];

    for (int64_t row = 0; row < bp_tensor_rows(input); row++) {
        uint32_t sum = 0;
        for (int64_t i = 0; i < input->stride[2]; i++, bytes++)
            sum += *bytes / 16U + *bytes % 16U;
        sums[row] = (float)(sum * node->params.count);
    }
}

static void run_node(bp_device *device, const bp_partition *partition, const bp_node *node,
                     void **bases) {
    if (node->op == MOCK_OP_ROW_SUMS)
        sum_rows(partition, node, bases);
    else if (!reference_run(partition, node, bases))
        device->ran_out = true;

    /* Spoiling changes one value, by up to a quarter. */
    const bp_tensor *output = &partition->tensors[node->output];
    char *result = (char *)bases[output->base] + output->offset;
    if (node->op == mock_setting(device->instance, "spoil"))
        result[2] ^= 0x20;
    if (has_fault(device, FAULT_OVERRUN))
        result[output->size] = 0;
}

/* False if the host put a tensor out of bounds, or out of alignment. */
static bool locate_bases(const job *work, void **bases) {
    const bp_partition *partition = &work->plan->partition;
    const bp_binding *scratch = work->bindings + partition->binding_count;

    for (uint32_t t = 1; t < partition->tensor_count; t++) {
        const bp_tensor *tensor = &partition->tensors[t];
        if (tensor->base != t)
            continue;

        bool is_scratch = tensor->role == BP_ROLE_SCRATCH;
        bp_binding place = is_scratch ? scratch[tensor->slot] : work->bindings[tensor->slot];
        if (is_scratch)
            place.offset += tensor->scratch_offset;

        if (place.offset + tensor->size > place.buffer->bytes || place.offset % MOCK_ALIGNMENT)
            return false;
        bases[t] = place.buffer->memory + place.offset;
    }
    return true;
}

static void run_plan(bp_device *device, const job *work) {
    const bp_partition *partition = &work->plan->partition;
    void **bases = NEW_ARRAY(void *, partition->tensor_count);
    if (!bases) {
        device->ran_out = true;
        return;
    }

    if (locate_bases(work, bases)) {
        scramble_packed(partition, bases);
        for (uint32_t n = 0; n < partition->node_count; n++)
            run_node(device, partition, &partition->nodes[n], bases);
        scramble_packed(partition, bases);
    } else {
        device->violations++;
    }
    free(bases);
}

static void set_access(const job *work, int access) {
    for (uint32_t i = 0; i < work->binding_count; i++)
        if (work->bindings[i].buffer)
            mprotect(work->bindings[i].buffer->memory, work->bindings[i].buffer->bytes, access);
}

static void run_job(bp_device *device, const job *work) {
    set_access(work, PROT_READ | PROT_WRITE);
    if (work->plan)
        run_plan(device, work);
    else
        run_transfer(device, work);
    set_access(work, PROT_NONE);
}

/* False if it would have to sleep, but is in a hurry. */
static bool await_delay(const job *work, bool hurry) {
    uint64_t now = now_ns();
    if (now >= work->ready_ns)
        return true;

    if (!hurry)
        usleep((useconds_t)((work->ready_ns - now) / 1000));
    return !hurry;
}

// NOLINTNEXTLINE(misc-no-recursion): an `after` event is always an earlier one
bool mock_run_until(bp_device *device, bp_event event, bool hurry) {
    while (device->finished[event.queue] < event.count) {
        job *work = device->queues[event.queue];
        if (!work) {
            device->violations++;
            return true;
        }

        if (!has_fault(device, FAULT_IGNORES_AFTER) && !mock_run_until(device, work->after, hurry))
            return false;
        if (!await_delay(work, hurry))
            return false;
        if (!device->is_lost)
            run_job(device, work);

        count_uses(work, -1);
        device->queues[event.queue] = work->next;
        device->finished[event.queue]++;
        free(work);
    }
    return true;
}
