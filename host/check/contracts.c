/* The promises of plugin.h about memory, events and what a plugin doesn't know. */
#include <pthread.h>

#include "case.h"

/* Larger than a staging ring, and no multiple of anything. */
#define LARGE_BYTES (40 * MIB + 12345)

#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(error, BP_FAILED, __VA_ARGS__);                                            \
    } while (0)

/* A buffer, a pattern to write to it, and room to read it back. */
typedef struct {
    const target *device;
    bp_buffer *buffer;
    uint64_t size;
    uint8_t *pattern, *result;
    bp_event last[2]; /* by queue */
} bench;

typedef bp_status bench_check(bench *b, bp_error *error);

static bp_status on_bench(const target *device, uint64_t size, bench_check *check,
                          bp_error *error) {
    const bp_device_info *info = device->info;
    size = MIN(size, MIN(info->max_allocation ? info->max_allocation : size,
                         info->memory_free ? info->memory_free / 2 : size));
    bench b = {.device = device,
               .size = size,
               .pattern = malloc(size),
               .result = aligned_alloc(65536, ROUND_UP(size, 65536))};
    bp_status status =
        b.pattern && b.result
            ? WITH_CONTEXT(device->table->alloc(device->handle, size, &b.buffer, error), error,
                           "alloc")
            : NO_MEMORY(error);
    if (status == BP_OK) {
        for (uint64_t i = 0; i < size; i++) {
            b.pattern[i] = (uint8_t)(1 + i * 7 % 251);
            b.result[i] = 0;
        }
        status = check(&b, error);
        for (int queue = 0; queue < 2; queue++)
            device->table->event_wait(device->handle, b.last[queue], BP_WAIT_FOREVER,
                                      &(bp_error){""});
        device->table->free(device->handle, b.buffer);
    }
    free(b.pattern);
    free(b.result);
    return status;
}

/* Queues a write of `source`, or with `read` a read into the bench's result. */
static bp_status queue_copy(bench *b, uint32_t queue, bp_event after, bool read, const void *source,
                            uint64_t bytes, bp_error *error) {
    const bp_plugin *table = b->device->table;
    bp_transfer transfer = {.size = sizeof transfer,
                            .queue = queue,
                            .after = after,
                            .buffer = b->buffer,
                            .bytes = bytes};
    bp_event done = {0}, before = b->last[queue];
    TRY(read ? table->get_tensor(b->device->handle, &transfer, b->result, &done, error)
             : table->set_tensor(b->device->handle, &transfer, source, &done, error));
    b->last[queue] = done.count ? done : before;
    EXPECT(done.queue <= BP_QUEUE_TRANSFER, "an event names the queue %u", done.queue);
    EXPECT(!done.count || done.queue != before.queue || done.count > before.count,
           "event counts must rise, but %ju followed %ju", (uintmax_t)done.count,
           (uintmax_t)before.count);
    return BP_OK;
}

static bp_status wait_on(bench *b, uint32_t queue, bp_error *error) {
    return b->device->table->event_wait(b->device->handle, b->last[queue], BP_WAIT_FOREVER, error);
}

static bp_status odd_ranges(bench *b, bp_error *error) {
    TRY(write_bytes(b->device, b->buffer, 0, b->size, b->pattern, error));
    TRY(write_bytes(b->device, b->buffer, 3, 5, b->pattern + 101, error));
    TRY(write_bytes(b->device, b->buffer, b->size - 1, 1, b->pattern, error));
    memcpy(b->pattern + 3, b->pattern + 101, 5);
    b->pattern[b->size - 1] = b->pattern[0];
    TRY(read_bytes(b->device, b->buffer, 1, b->size - 1, b->result + 1, error));
    EXPECT(b->result[0] == 0 && memcmp(b->result + 1, b->pattern + 1, b->size - 1) == 0,
           "copies at odd offsets and of odd sizes must touch exactly their bytes");
    return BP_OK;
}

static bp_status zero_fill(bench *b, bp_error *error) {
    TRY(write_bytes(b->device, b->buffer, 0, b->size, b->pattern, error));
    TRY(write_bytes(b->device, b->buffer, 7, 1001, NULL, error));
    memset(b->pattern + 7, 0, 1001);
    TRY(read_bytes(b->device, b->buffer, 0, b->size, b->result, error));
    EXPECT(memcmp(b->result, b->pattern, b->size) == 0,
           "set_tensor with no source must write zeros, to exactly its range");
    return BP_OK;
}

static bp_status in_order(bench *b, bp_error *error) {
    for (uint32_t queue = 0; queue < 2; queue++) {
        /* More copies than any ring has slots, with no wait between them. */
        for (uint64_t i = 0; i < 300; i++)
            TRY(queue_copy(b, queue, (bp_event){0}, false, b->pattern + i + queue, b->size / 2,
                           error));
        TRY(queue_copy(b, queue, (bp_event){0}, true, NULL, b->size / 2, error));
        TRY(wait_on(b, queue, error));
        EXPECT(memcmp(b->result, b->pattern + 299 + queue, b->size / 2) == 0,
               "queue %u must run its copies in order", queue);
    }
    return BP_OK;
}

static bp_status across_queues(bench *b, bp_error *error) {
    for (uint32_t queue = 0; queue < 2; queue++) {
        TRY(queue_copy(b, queue, (bp_event){0}, false, b->pattern + queue, b->size - 1, error));
        TRY(queue_copy(b, !queue, b->last[queue], true, NULL, b->size - 1, error));
        TRY(wait_on(b, !queue, error));
        EXPECT(memcmp(b->result, b->pattern + queue, b->size - 1) == 0,
               "a copy must wait for its `after` event on the other queue");
    }
    return BP_OK;
}

static bp_status polling(bench *b, bp_error *error) {
    const bp_plugin *table = b->device->table;
    EXPECT(table->event_wait(b->device->handle, (bp_event){0}, 0, error) == BP_OK,
           "an event with a count of 0 must be complete");
    TRY(queue_copy(b, BP_QUEUE_TRANSFER, (bp_event){0}, false, b->pattern, b->size, error));
    TRY(queue_copy(b, BP_QUEUE_TRANSFER, (bp_event){0}, true, NULL, b->size, error));
    bp_status status = BP_PENDING;
    for (uint64_t start = now_ns(); status == BP_PENDING && now_ns() - start < 20000000000U;)
        status = table->event_wait(b->device->handle, b->last[BP_QUEUE_TRANSFER], 0, error);
    EXPECT(status != BP_PENDING, "queued work must finish though it is only polled");
    TRY(status);
    EXPECT(memcmp(b->result, b->pattern, b->size) == 0,
           "a poll said that a read was complete before it was");
    EXPECT(table->event_wait(b->device->handle, b->last[BP_QUEUE_TRANSFER], 0, error) == BP_OK,
           "a completed event must stay complete");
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
    job->status = job->device->table->event_wait(job->device->handle, job->event, BP_WAIT_FOREVER,
                                                 &job->error);
    return NULL;
}

static bp_status overlapping_wait(bench *b, bp_error *error) {
    TRY(queue_copy(b, BP_QUEUE_TRANSFER, (bp_event){0}, false, b->pattern, b->size, error));
    waiter job = {.device = b->device, .event = b->last[BP_QUEUE_TRANSFER]};
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, wait_elsewhere, &job) == 0, "cannot start a thread");
    bp_status status = queue_copy(b, BP_QUEUE_TRANSFER, (bp_event){0}, true, NULL, b->size, error);
    pthread_join(thread, NULL);
    TRY(status);
    EXPECT(job.status == BP_OK, "event_wait must work from another thread: %s", job.error.message);
    TRY(wait_on(b, BP_QUEUE_TRANSFER, error));
    EXPECT(memcmp(b->result, b->pattern, b->size) == 0, "a wait on another thread spoiled a copy");
    return BP_OK;
}

static bp_status pinned_copies(bench *b, bp_error *error) {
    const bp_pin_extension *extension = extension_of(b->device, BP_PIN_EXTENSION);
    if (extension)
        TRY(WITH_CONTEXT(
            extension->pin(b->device->handle, b->result, ROUND_UP(b->size, 65536), error), error,
            "pin"));
    memcpy(b->result, b->pattern, b->size);
    bp_status status = write_bytes(b->device, b->buffer, 0, b->size, b->result, error);
    memset(b->result, 0, b->size);
    if (status == BP_OK)
        status = read_bytes(b->device, b->buffer, 0, b->size, b->result, error);
    if (extension)
        extension->unpin(b->device->handle, b->result);
    TRY(status);
    EXPECT(memcmp(b->result, b->pattern, b->size) == 0, "pinned memory must copy like any other");
    return BP_OK;
}

#define ON_BENCH(name, size)                                                                       \
    static bp_status check_##name(const target *device, bp_error *error) {                         \
        return on_bench(device, size, name, error);                                                \
    }
ON_BENCH(odd_ranges, 4099)
ON_BENCH(zero_fill, 4099)
ON_BENCH(in_order, 100000)
ON_BENCH(across_queues, LARGE_BYTES)
ON_BENCH(polling, LARGE_BYTES)
ON_BENCH(overlapping_wait, 4 * MIB)
ON_BENCH(pinned_copies, MIB)

static bp_status check_out_of_memory(const target *device, bp_error *error) {
    bp_buffer *buffer = NULL;
    bp_error cause = {""};
    bp_status status = device->table->alloc(device->handle, (uint64_t)1 << 60, &buffer, &cause);
    if (status == BP_OK)
        device->table->free(device->handle, buffer);
    EXPECT(status == BP_OUT_OF_MEMORY && *cause.message,
           "an impossible alloc must give BP_OUT_OF_MEMORY and a message, not status %d", status);
    return WITH_CONTEXT(check_odd_ranges(device, error), error, "after running out of memory");
}

static bp_status check_unknowns(const target *device, bp_error *error) {
    bp_tensor tensors[4] = {{0}};
    for (uint32_t t = 1; t < 4; t++)
        tensors[t] = (bp_tensor){.type = t == 3 ? 0xfff0 : BP_TYPE_F32,
                                 .role = t == 2 ? BP_ROLE_OUTPUT : BP_ROLE_INPUT,
                                 .base = t,
                                 .shape = {1, 1, 1, 1},
                                 .stride = {4, 4, 4, 4},
                                 .size = 4,
                                 .slot = t - 1};
    const bp_node nodes[] = {{.op = 0, .output = 2, .input = {1}},
                             {.op = 0xfff0, .output = 2, .input = {1}},
                             {.op = BP_OP_MATMUL, .output = 2, .input = {1, 3}}};
    bp_partition partition = {
        sizeof partition, 3,     COUNT_OF(nodes), sizeof *nodes, COUNT_OF(tensors),
        sizeof *tensors,  nodes, tensors};
    bp_verdict verdicts[COUNT_OF(nodes)] = {{0}};
    TRY(device->table->supports(device->handle, &partition, verdicts, sizeof *verdicts, error));
    for (size_t n = 0; n < COUNT_OF(nodes); n++)
        EXPECT(!verdicts[n].supported, "supports must decline %s that it doesn't know",
               n == 2 ? "a type" : "an op");
    EXPECT(!extension_of(device, "no-such-extension-1"),
           "extension must return null for a name that it doesn't know");
    return BP_OK;
}

static bp_status check_info(const target *device, bp_error *error) {
    const bp_device_info *info = device->info;
    EXPECT(info->kind >= BP_KIND_CPU && info->kind <= BP_KIND_ACCELERATOR && *info->description,
           "device_info must give a kind and a description");
    EXPECT(info->memory_free <= info->memory_total,
           "device_info gives more free memory than total memory");
    return BP_OK;
}

const contract contracts[] = {{"contract/info", check_info},
                              {"contract/odd_ranges", check_odd_ranges},
                              {"contract/zero_fill", check_zero_fill},
                              {"contract/out_of_memory", check_out_of_memory},
                              {"contract/in_order", check_in_order},
                              {"contract/across_queues", check_across_queues},
                              {"contract/polling", check_polling},
                              {"contract/overlapping_wait", check_overlapping_wait},
                              {"contract/pinned_copies", check_pinned_copies},
                              {"contract/unknowns", check_unknowns},
                              {0}};
