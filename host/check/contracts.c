#include "contracts.h"

#include <pthread.h>

/* Larger than a staging ring, and no multiple of anything. */
#define LARGE_BYTES (40 * MIB + 12345)
#define SMALL_BYTES 4099
/* The largest page of any processor, as only whole pages can be pinned. */
#define PAGE_BYTES 65536
#define POLLING_PATIENCE_NS 20000000000U

#define QUEUES 2

static const bp_event at_once = {0};

/* A buffer, a pattern to write to it, and room to read it back. */
typedef struct {
    const target *device;
    bp_buffer *buffer;
    uint64_t size;
    uint8_t *pattern, *result;
    bp_event last[QUEUES];
} bench;

typedef bp_status bench_check(bench *b, bp_error *error);

static uint64_t size_that_fits(const bp_device_info *info, uint64_t size) {
    if (info->max_allocation)
        size = MIN(size, info->max_allocation);
    if (info->memory_free)
        size = MIN(size, info->memory_free / 2);
    return size;
}

static bp_status use_bench(bench *b, bench_check *check, bp_error *error) {
    if (!b->pattern || !b->result)
        return NO_MEMORY(error);
    for (uint64_t i = 0; i < b->size; i++)
        b->pattern[i] = (uint8_t)(1 + i * 7 % 251);
    memset(b->result, 0, b->size);

    TRY(allocate_on(b->device, b->size, &b->buffer, error));
    bp_status status = check(b, error);

    /* Only an idle buffer may be freed, and a check that failed may have left copies queued. */
    bp_error ignored = {""};
    for (int queue = 0; queue < QUEUES; queue++)
        wait_for(b->device, b->last[queue], &ignored);
    b->device->table->free(b->device->handle, b->buffer);
    return status;
}

static bp_status on_bench(const target *device, uint64_t size, bench_check *check,
                          bp_error *error) {
    bench b = {.device = device, .size = size_that_fits(device->info, size)};
    b.pattern = malloc(b.size);
    b.result = aligned_alloc(PAGE_BYTES, ROUND_UP(b.size, PAGE_BYTES));

    bp_status status = use_bench(&b, check, error);
    free(b.pattern);
    free(b.result);
    return status;
}

static bp_status record_event(bench *b, uint32_t queue, bp_event done, bp_error *error) {
    bp_event before = b->last[queue];
    if (done.count)
        b->last[queue] = done;

    if (done.queue >= QUEUES)
        return FAIL(error, BP_FAILED, "an event names the queue %u", done.queue);
    if (done.count && done.queue == before.queue && done.count <= before.count)
        return FAIL(error, BP_FAILED, "event counts must rise, but %ju followed %ju",
                    (uintmax_t)done.count, (uintmax_t)before.count);
    return BP_OK;
}

static bp_transfer from_start(const bench *b, uint32_t queue, bp_event after, uint64_t bytes) {
    return (bp_transfer){.size = sizeof(bp_transfer),
                         .queue = queue,
                         .after = after,
                         .buffer = b->buffer,
                         .bytes = bytes};
}

static bp_status queue_write(bench *b, uint32_t queue, const void *source, uint64_t bytes,
                             bp_error *error) {
    bp_transfer transfer = from_start(b, queue, at_once, bytes);
    bp_event done = {0};
    TRY(start_write(b->device, &transfer, source, &done, error));
    return record_event(b, queue, done, error);
}

static bp_status queue_read(bench *b, uint32_t queue, bp_event after, uint64_t bytes,
                            bp_error *error) {
    bp_transfer transfer = from_start(b, queue, after, bytes);
    bp_event done = {0};
    TRY(start_read(b->device, &transfer, b->result, &done, error));
    return record_event(b, queue, done, error);
}

/* Fails with the words of `promise` unless the result starts with these bytes. */
static bp_status expect_result(const bench *b, const void *wanted, uint64_t bytes,
                               const char *promise, bp_error *error) {
    if (memcmp(b->result, wanted, bytes) != 0)
        return FAIL(error, BP_FAILED, "%s", promise);
    return BP_OK;
}

/* Memory and events -------------------------------------------------------------------------- */

static bp_status odd_ranges(bench *b, bp_error *error) {
    TRY(write_bytes(b->device, b->buffer, 0, b->size, b->pattern, error));
    TRY(write_bytes(b->device, b->buffer, 3, 5, b->pattern + 101, error));
    TRY(write_bytes(b->device, b->buffer, b->size - 1, 1, b->pattern, error));
    TRY(read_bytes(b->device, b->buffer, 1, b->size - 1, b->result + 1, error));

    memcpy(b->pattern + 3, b->pattern + 101, 5);
    b->pattern[b->size - 1] = b->pattern[0];
    b->pattern[0] = 0;
    return expect_result(b, b->pattern, b->size,
                         "copies at odd offsets and of odd sizes must touch exactly their bytes",
                         error);
}

static bp_status zero_fill(bench *b, bp_error *error) {
    TRY(write_bytes(b->device, b->buffer, 0, b->size, b->pattern, error));
    TRY(write_bytes(b->device, b->buffer, 7, 1001, NULL, error));
    TRY(read_bytes(b->device, b->buffer, 0, b->size, b->result, error));

    memset(b->pattern + 7, 0, 1001);
    return expect_result(b, b->pattern, b->size,
                         "set_tensor with no source must write zeros, to exactly its range", error);
}

static bp_status in_order(bench *b, bp_error *error) {
    /* More copies than any ring has slots, with no wait between them. */
    enum { COPIES = 300 };
    const uint64_t bytes = b->size / 2;

    for (uint32_t queue = 0; queue < QUEUES; queue++) {
        const uint8_t *source = b->pattern + queue;
        for (int i = 0; i < COPIES; i++)
            TRY(queue_write(b, queue, source + i, bytes, error));
        TRY(queue_read(b, queue, at_once, bytes, error));
        TRY(wait_for(b->device, b->last[queue], error));

        if (memcmp(b->result, source + COPIES - 1, bytes) != 0)
            return FAIL(error, BP_FAILED, "queue %u must run its copies in order", queue);
    }
    return BP_OK;
}

static bp_status across_queues(bench *b, bp_error *error) {
    const uint64_t bytes = b->size - 1;
    for (uint32_t queue = 0; queue < QUEUES; queue++) {
        uint32_t other = 1 - queue;
        TRY(queue_write(b, queue, b->pattern + queue, bytes, error));
        TRY(queue_read(b, other, b->last[queue], bytes, error));
        TRY(wait_for(b->device, b->last[other], error));

        TRY(expect_result(b, b->pattern + queue, bytes,
                          "a copy must wait for its `after` event on the other queue", error));
    }
    return BP_OK;
}

static bp_status poll_once(const bench *b, bp_event event, bp_error *error) {
    return b->device->table->event_wait(b->device->handle, event, 0, error);
}

static bp_status poll_until_complete(const bench *b, bp_event event, bp_error *error) {
    const uint64_t start = now_ns();
    while (now_ns() - start < POLLING_PATIENCE_NS) {
        bp_status status = poll_once(b, event, error);
        if (status != BP_PENDING)
            return status;
    }
    return FAIL(error, BP_FAILED, "queued work must finish though it is only polled");
}

static bp_status polling(bench *b, bp_error *error) {
    if (poll_once(b, at_once, error) != BP_OK)
        return FAIL(error, BP_FAILED, "an event with a count of 0 must be complete");

    TRY(queue_write(b, BP_QUEUE_TRANSFER, b->pattern, b->size, error));
    TRY(queue_read(b, BP_QUEUE_TRANSFER, at_once, b->size, error));
    TRY(poll_until_complete(b, b->last[BP_QUEUE_TRANSFER], error));
    TRY(expect_result(b, b->pattern, b->size, "a poll said that a read was complete before it was",
                      error));

    if (poll_once(b, b->last[BP_QUEUE_TRANSFER], error) != BP_OK)
        return FAIL(error, BP_FAILED, "a completed event must stay complete");
    return BP_OK;
}

typedef struct {
    const target *device;
    bp_event event;
    bp_status status;
    bp_error error;
} waiter;

static void *wait_elsewhere(void *argument) {
    waiter *job = argument;
    job->status = wait_for(job->device, job->event, &job->error);
    return NULL;
}

static bp_status overlapping_wait(bench *b, bp_error *error) {
    TRY(queue_write(b, BP_QUEUE_TRANSFER, b->pattern, b->size, error));

    waiter job = {.device = b->device, .event = b->last[BP_QUEUE_TRANSFER]};
    pthread_t thread;
    if (pthread_create(&thread, NULL, wait_elsewhere, &job) != 0)
        return FAIL(error, BP_FAILED, "cannot start a thread");
    bp_status status = queue_read(b, BP_QUEUE_TRANSFER, at_once, b->size, error);
    pthread_join(thread, NULL);
    TRY(status);
    if (job.status != BP_OK)
        return FAIL(error, BP_FAILED, "waiting must work from another thread: %s",
                    job.error.message);

    TRY(wait_for(b->device, b->last[BP_QUEUE_TRANSFER], error));
    return expect_result(b, b->pattern, b->size, "a wait on another thread spoiled a copy", error);
}

/* Sends the pattern from the result's memory, and reads it back there. */
static bp_status copy_through_result(bench *b, bp_error *error) {
    memcpy(b->result, b->pattern, b->size);
    TRY(write_bytes(b->device, b->buffer, 0, b->size, b->result, error));

    memset(b->result, 0, b->size);
    TRY(read_bytes(b->device, b->buffer, 0, b->size, b->result, error));
    return expect_result(b, b->pattern, b->size, "pinned memory must copy like any other", error);
}

static bp_status pinned_copies(bench *b, bp_error *error) {
    const bp_pin_extension *extension = target_extension(b->device, BP_PIN_EXTENSION);
    if (!extension)
        return copy_through_result(b, error);

    bp_status status =
        extension->pin(b->device->handle, b->result, ROUND_UP(b->size, PAGE_BYTES), error);
    if (status != BP_OK) {
        prefix_error(error, "pin");
        return status;
    }

    status = copy_through_result(b, error);
    extension->unpin(b->device->handle, b->result);
    return status;
}

/* The device as a whole ---------------------------------------------------------------------- */

static bp_status sane_info(const target *device, bp_error *error) {
    const bp_device_info *info = device->info;
    if (info->kind < BP_KIND_CPU || info->kind > BP_KIND_ACCELERATOR || !*info->description)
        return FAIL(error, BP_FAILED, "device_info must give a kind and a description");
    if (info->memory_free > info->memory_total)
        return FAIL(error, BP_FAILED, "device_info gives more free memory than total memory");
    return BP_OK;
}

static bp_status out_of_memory(const target *device, bp_error *error) {
    bp_buffer *buffer = NULL;
    bp_error cause = {""};
    bp_status status = device->table->alloc(device->handle, (uint64_t)1 << 60, &buffer, &cause);
    if (status == BP_OK)
        device->table->free(device->handle, buffer);
    if (status != BP_OUT_OF_MEMORY || !*cause.message)
        return FAIL(error, BP_FAILED,
                    "an impossible alloc must give BP_OUT_OF_MEMORY and a message, not status %d",
                    status);

    status = on_bench(device, SMALL_BYTES, odd_ranges, error);
    if (status != BP_OK)
        prefix_error(error, "after running out of memory");
    return status;
}

static bp_tensor one_value(uint32_t index, uint32_t role, uint32_t type) {
    return (bp_tensor){.type = type,
                       .role = role,
                       .base = index,
                       .shape = {1, 1, 1, 1},
                       .stride = {4, 4, 4, 4},
                       .size = 4,
                       .slot = index - 1};
}

static bp_status unknowns(const target *device, bp_error *error) {
    enum { INPUT = 1, OUTPUT, STRANGE, UNASSIGNED_NUMBER = 0xfff0 };
    const bp_tensor tensors[] = {
        [INPUT] = one_value(INPUT, BP_ROLE_INPUT, BP_TYPE_F32),
        [OUTPUT] = one_value(OUTPUT, BP_ROLE_OUTPUT, BP_TYPE_F32),
        [STRANGE] = one_value(STRANGE, BP_ROLE_INPUT, UNASSIGNED_NUMBER),
    };
    const bp_node nodes[] = {
        {.op = 0, .output = OUTPUT, .input = {INPUT}},
        {.op = UNASSIGNED_NUMBER, .output = OUTPUT, .input = {INPUT}},
        {.op = BP_OP_MATMUL, .output = OUTPUT, .input = {INPUT, STRANGE}},
    };
    const bp_partition partition = {.size = sizeof partition,
                                    .binding_count = COUNT_OF(tensors) - 1,
                                    .node_count = COUNT_OF(nodes),
                                    .node_stride = sizeof *nodes,
                                    .tensor_count = COUNT_OF(tensors),
                                    .tensor_stride = sizeof *tensors,
                                    .nodes = nodes,
                                    .tensors = tensors};

    bp_verdict verdicts[COUNT_OF(nodes)] = {{0}};
    TRY(device->table->supports(device->handle, &partition, verdicts, sizeof *verdicts, error));
    for (size_t n = 0; n < COUNT_OF(nodes); n++)
        if (verdicts[n].supported)
            return FAIL(error, BP_FAILED, "supports must decline %s that it doesn't know",
                        nodes[n].op == BP_OP_MATMUL ? "a type" : "an op");

    if (target_extension(device, "no-such-extension-1"))
        return FAIL(error, BP_FAILED, "extension must return null for a name that it doesn't know");
    return BP_OK;
}

/* The table ---------------------------------------------------------------------------------- */

/* A contract has one of the two functions. */
static const struct {
    const char *name;
    bp_status (*of_device)(const target *device, bp_error *error);
    bench_check *of_bench;
    uint64_t bytes;
} contracts[] = {
    {"contract/info", .of_device = sane_info},
    {"contract/odd_ranges", .of_bench = odd_ranges, .bytes = SMALL_BYTES},
    {"contract/zero_fill", .of_bench = zero_fill, .bytes = SMALL_BYTES},
    {"contract/out_of_memory", .of_device = out_of_memory},
    {"contract/in_order", .of_bench = in_order, .bytes = 100000},
    {"contract/across_queues", .of_bench = across_queues, .bytes = LARGE_BYTES},
    {"contract/polling", .of_bench = polling, .bytes = LARGE_BYTES},
    {"contract/overlapping_wait", .of_bench = overlapping_wait, .bytes = 4 * MIB},
    {"contract/pinned_copies", .of_bench = pinned_copies, .bytes = MIB},
    {"contract/unknowns", .of_device = unknowns},
};

const char *contract_name(uint32_t index) {
    return index < COUNT_OF(contracts) ? contracts[index].name : NULL;
}

bp_status check_contract(uint32_t index, const target *device, bp_error *error) {
    if (contracts[index].of_device)
        return contracts[index].of_device(device, error);
    return on_bench(device, contracts[index].bytes, contracts[index].of_bench, error);
}
