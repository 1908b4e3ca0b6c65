#include "plugins/common/runtime/probe.h"

#define COLUMNS 8192
/* Several times the largest cache. */
#define MOST_WEIGHT_BYTES (512 * MIB)
#define MOST_TOKENS 2048
#define PRODUCT_ROWS 8192
/* A slow device stops at the first size that takes this long. */
#define LONG_ENOUGH_NS 20000000
#define REPEATS 8

enum { X, WEIGHT, Y, SCRATCH, BUFFERS };

typedef struct {
    const bp_plugin *table;
    bp_device *device;
    bp_binding buffers[BUFFERS];
    uint64_t bytes[BUFFERS];
    bp_error *error;
} probe;

static bp_tensor matrix(uint32_t slot, uint32_t type, uint32_t role, int64_t rows,
                        int64_t columns) {
    int64_t row = bp_row_bytes(type, columns);
    return (bp_tensor){.type = type,
                       .role = role,
                       .base = slot + 1,
                       .shape = {1, 1, rows, columns},
                       .stride = {rows * row, rows * row, row, bp_block_bytes(type)},
                       .size = (uint64_t)(rows * row),
                       .slot = slot};
}

/* The fastest of a few batches of runs, in nanoseconds a run. */
static bp_status time_plan(probe *p, bp_plan *plan, uint64_t *best) {
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = p->buffers,
                            .scratch = &p->buffers[SCRATCH]};
    *best = UINT64_MAX;
    for (int batch = 0; batch < 3; batch++) {
        bp_event done = {0};
        bp_status status = BP_OK;
        uint64_t start = now_ns(), runs = *best < LONG_ENOUGH_NS ? REPEATS : 1;
        for (uint64_t run = 0; status == BP_OK && run < runs; run++)
            status = p->table->compute(p->device, plan, &dispatch, &done, p->error);
        TRY(p->table->event_wait(p->device, done, BP_WAIT_FOREVER, p->error));
        TRY(status);
        *best = MIN(*best, (now_ns() - start) / runs + 1);
    }
    return BP_OK;
}

static bp_status time_product(probe *p, int64_t tokens, int64_t rows, uint64_t *ns) {
    const bp_tensor tensors[] = {{0},
                                 matrix(X, BP_TYPE_F32, BP_ROLE_INPUT, tokens, COLUMNS),
                                 matrix(WEIGHT, BP_TYPE_F16, BP_ROLE_WEIGHT, rows, COLUMNS),
                                 matrix(Y, BP_TYPE_F32, BP_ROLE_OUTPUT, tokens, rows)};
    const bp_node node = {.op = BP_OP_MATMUL,
                          .precision = BP_PRECISION_F16,
                          .output = Y + 1,
                          .input = {X + 1, WEIGHT + 1}};
    const bp_partition partition = {sizeof partition,  SCRATCH,         1,     sizeof node,
                                    COUNT_OF(tensors), sizeof *tensors, &node, tensors};
    bp_needs needs = {.size = sizeof needs, .max_allocation = p->bytes[SCRATCH]};
    bp_plan *plan;
    TRY(p->table->prepare(p->device, &partition, 0, &needs, &plan, p->error));
    bp_status status = time_plan(p, plan, ns);
    p->table->release(p->device, plan);
    return status;
}

/* Random bits, as zeros would draw less power and run faster. They are small as f16 and as f32. */
static bp_status fill(probe *p, int which, const uint64_t *noise) {
    for (uint64_t at = 0; at < p->bytes[which]; at += MIB) {
        bp_transfer transfer = {.size = sizeof transfer,
                                .buffer = p->buffers[which].buffer,
                                .offset = at,
                                .bytes = MIN(p->bytes[which] - at, MIB)};
        bp_event done;
        TRY(p->table->set_tensor(p->device, &transfer, noise, &done, p->error));
        TRY(p->table->event_wait(p->device, done, BP_WAIT_FOREVER, p->error));
    }
    return BP_OK;
}

static bp_status run_probe(probe *p, uint64_t *noise, uint64_t *memory_rate,
                           uint64_t *compute_rate) {
    for (uint64_t i = 0, state = 1; i < MIB / sizeof *noise; i++)
        noise[i] = (next_random(&state) & 0x87ff87ff87ff87ffU) | 0x3800380038003800U;
    for (int i = 0; i < BUFFERS; i++)
        TRY(p->table->alloc(p->device, p->bytes[i], &p->buffers[i].buffer, p->error));
    TRY(fill(p, X, noise));
    TRY(fill(p, WEIGHT, noise));
    uint64_t ns = 0, most_rows = p->bytes[WEIGHT] / (2 * COLUMNS);
    for (uint64_t rows = most_rows / 64; rows <= most_rows && ns < LONG_ENOUGH_NS; rows *= 4) {
        TRY(time_product(p, 1, (int64_t)rows, &ns));
        *memory_rate = (uint64_t)(2e9 * COLUMNS * (double)rows / (double)ns);
    }
    ns = 0;
    for (int64_t size = 64; size <= PRODUCT_ROWS && ns < LONG_ENOUGH_NS; size *= 2) {
        TRY(time_product(p, MIN(size, MOST_TOKENS), size, &ns));
        *compute_rate =
            (uint64_t)(1e9 * COLUMNS * (double)(MIN(size, MOST_TOKENS) * size) / (double)ns);
    }
    return BP_OK;
}

bp_status probe_limits(const bp_plugin *table, bp_device *device, uint64_t max_allocation,
                       uint64_t *memory_rate, uint64_t *compute_rate, bp_error *error) {
    const uint64_t activations = (uint64_t)MOST_TOKENS * COLUMNS * 4;
    probe p = {
        table, device, .error = error,
        .bytes = {activations, MIN(MOST_WEIGHT_BYTES, max_allocation), activations, activations}};
    if (p.bytes[WEIGHT] < (uint64_t)PRODUCT_ROWS * COLUMNS * 2)
        return FAIL(error, BP_UNSUPPORTED, "the device's buffers are too small to measure it");
    uint64_t *noise = malloc(MIB);
    bp_status status = noise ? run_probe(&p, noise, memory_rate, compute_rate) : NO_MEMORY(error);
    for (int i = 0; i < BUFFERS && p.buffers[i].buffer; i++)
        table->free(device, p.buffers[i].buffer);
    free(noise);
    return status;
}
