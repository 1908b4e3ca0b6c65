/* Measures how fast this device's threads can read memory and multiply. */
#include <unistd.h>

#include "cpu.h"

#define LEAST_PROBE_BYTES (512 * MIB)
#define CHUNK_BYTES (2 * MIB)
#define ROUNDS_PER_CHUNK 200000

typedef struct {
    const cpu_kernels *kernels;
    char *memory;
    int64_t *multiply_adds; /* of one chunk */
} probe;

static void fill_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    (void)index;
    memset(((const probe *)context)->memory + (uint64_t)chunk * CHUNK_BYTES, (int)thread + 1,
           CHUNK_BYTES);
}

static void read_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    (void)index;
    const probe *test = context;
    int32_t sink = (int32_t)thread;
    test->kernels->read_memory(test->memory + (uint64_t)chunk * CHUNK_BYTES, CHUNK_BYTES, &sink);
}

static void multiply_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    (void)index;
    const probe *test = context;
    int32_t sink = (int32_t)thread;
    int64_t done = test->kernels->multiply_registers(ROUNDS_PER_CHUNK, &sink);
    if (chunk == 0)
        *test->multiply_adds = done;
}

static double best_seconds(const bp_device *device, const pool_job *job) {
    uint64_t best = UINT64_MAX;
    for (int attempt = 0; attempt < 8; attempt++) {
        uint64_t start = now_ns();
        pool_run(device->pool, job);
        uint64_t taken = now_ns() - start;
        best = MIN(best, taken);
    }
    return (double)best * 1e-9;
}

bp_status cpu_measure_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                             bp_error *error) {
    bp_buffer *buffer;
    /* Well beyond the last-level cache, which on a server is hundreds of MiB. */
    uint64_t cache = (uint64_t)MAX(sysconf(_SC_LEVEL3_CACHE_SIZE), 0),
             bytes = ROUND_UP(MAX(LEAST_PROBE_BYTES, MIN(16 * cache, 4 * GIB)), CHUNK_BYTES);
    /* One chunk more, for the last prefetches to land in. */
    TRY(cpu_alloc(device, bytes + CHUNK_BYTES, &buffer, error));
    int64_t multiply_adds = 0;
    pool_step chunks = {.chunks = bytes / CHUNK_BYTES};
    pool_job job = {.steps = &chunks,
                    .step_count = 1,
                    .run = fill_chunk,
                    .context = &(probe){&device->kernels, buffer->memory, &multiply_adds}};
    pool_run(device->pool, &job);
    job.run = read_chunk;
    *memory_rate = (uint64_t)((double)bytes / best_seconds(device, &job));
    cpu_free(device, buffer);

    chunks.chunks = (uint64_t)device->threads * 32;
    job.run = multiply_chunk;
    double seconds = best_seconds(device, &job);
    *compute_rate = (uint64_t)((double)multiply_adds * (double)chunks.chunks / seconds);
    return BP_OK;
}
