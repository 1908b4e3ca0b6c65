/* Measures how fast this device's threads can read memory and multiply. */
#include <unistd.h>

#include "cpu.h"

#define LEAST_PROBE_BYTES (512 * MIB)
#define MOST_PROBE_BYTES (4 * GIB)
#define CHUNK_BYTES (2 * MIB)
#define ROUNDS_PER_CHUNK 200000
#define ATTEMPTS 8

typedef struct {
    const cpu_kernels *kernels;
    char *memory;
    int64_t *multiply_adds; /* out: of one chunk */
} probe;

static void fill_chunk(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)step;
    const probe *test = context;
    memset(test->memory + (uint64_t)chunk * CHUNK_BYTES, (int)thread + 1, CHUNK_BYTES);
}

static void read_chunk(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)step;
    const probe *test = context;
    int32_t sink = (int32_t)thread;
    test->kernels->read_memory(test->memory + (uint64_t)chunk * CHUNK_BYTES, CHUNK_BYTES, &sink);
}

static void multiply_chunk(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)step;
    const probe *test = context;
    int32_t sink = (int32_t)thread;
    int64_t done = test->kernels->multiply_registers(ROUNDS_PER_CHUNK, &sink);
    if (chunk == 0)
        *test->multiply_adds = done;
}

static double best_seconds(const bp_device *device, const pool_job *job) {
    uint64_t best = UINT64_MAX;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t start = now_ns();
        pool_run(device->pool, job);
        uint64_t taken = now_ns() - start;
        best = MIN(best, taken);
    }
    return (double)best * 1e-9;
}

/* Well beyond the last-level cache, which on a server is hundreds of MiB. */
static uint64_t probe_bytes(void) {
    long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    uint64_t wanted = MIN(16 * (uint64_t)MAX(cache_bytes, 0), MOST_PROBE_BYTES);
    return ROUND_UP(MAX(wanted, LEAST_PROBE_BYTES), CHUNK_BYTES);
}

static bp_status measure_memory(bp_device *device, uint64_t *rate, bp_error *error) {
    /* One chunk more, for the last prefetches to land in. */
    const uint64_t bytes = probe_bytes();
    bp_buffer *buffer;
    TRY(cpu_alloc(device, bytes + CHUNK_BYTES, &buffer, error));

    probe test = {.kernels = &device->kernels, .memory = buffer->memory};
    pool_step all = {.chunks = bytes / CHUNK_BYTES};
    pool_job job = {.steps = &all, .step_count = 1, .run = fill_chunk, .context = &test};
    pool_run(device->pool, &job);

    job.run = read_chunk;
    *rate = (uint64_t)((double)bytes / best_seconds(device, &job));
    cpu_free(device, buffer);
    return BP_OK;
}

static uint64_t measure_multiplying(const bp_device *device) {
    int64_t multiply_adds = 0;
    probe test = {.kernels = &device->kernels, .multiply_adds = &multiply_adds};
    pool_step all = {.chunks = (uint64_t)device->threads * 32};
    pool_job job = {.steps = &all, .step_count = 1, .run = multiply_chunk, .context = &test};

    double seconds = best_seconds(device, &job);
    return (uint64_t)((double)multiply_adds * (double)all.chunks / seconds);
}

bp_status cpu_measure_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                             bp_error *error) {
    TRY(measure_memory(device, memory_rate, error));
    *compute_rate = measure_multiplying(device);
    return BP_OK;
}
