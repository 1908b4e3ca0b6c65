#include "plugins/common/runtime/probe.h"

#define COLUMNS 8192
#define WEIGHT_ROW_BYTES (COLUMNS * sizeof(uint16_t))
/* Several times the largest cache of any card. */
#define MOST_WEIGHT_BYTES (512 * MIB)
#define MOST_TOKENS 2048
#define MOST_COMPUTE_ROWS 8192
#define ACTIVATION_BYTES ((uint64_t)MOST_TOKENS * COLUMNS * sizeof(float))
#define NOISE_BYTES MIB

/* Products grow until one takes this long, so that a slow device is done soon too. */
#define LONG_ENOUGH_NS 20000000
#define BATCHES 3
#define RUNS_IN_A_BATCH 8

/* The slots of the product. A slot's tensor has the next number, as tensor 0 means "none". */
enum { INPUT, WEIGHT, OUTPUT, SCRATCH, BUFFERS };

typedef struct {
    const bp_plugin *table;
    bp_device *device;
    bp_binding buffers[BUFFERS];
    uint64_t bytes[BUFFERS];
    bp_error *error;
} prober;

static bp_tensor describe_matrix(uint32_t slot, uint32_t type, uint32_t role, int64_t rows,
                                 int64_t columns) {
    int64_t row_bytes = bp_row_bytes(type, columns);
    int64_t bytes = rows * row_bytes;
    return (bp_tensor){.type = type,
                       .role = role,
                       .base = slot + 1,
                       .shape = {1, 1, rows, columns},
                       .stride = {bytes, bytes, row_bytes, bp_block_bytes(type)},
                       .size = (uint64_t)bytes,
                       .slot = slot};
}

static bp_status run_batch(prober *probe, bp_plan *plan, uint64_t runs) {
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = probe->buffers,
                            .scratch = &probe->buffers[SCRATCH]};
    bp_event done = {0};
    bp_status status = BP_OK;
    for (uint64_t run = 0; run < runs && status == BP_OK; run++)
        status = probe->table->compute(probe->device, plan, &dispatch, &done, probe->error);

    /* Even after a failure, the earlier runs must end before the plan is released. */
    TRY(probe->table->event_wait(probe->device, done, BP_WAIT_FOREVER, probe->error));
    return status;
}

/* The time of one run in the fastest batch. It is never 0, so that it can be divided by. */
static bp_status time_plan(prober *probe, bp_plan *plan, uint64_t *best_ns) {
    *best_ns = UINT64_MAX;
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t runs = *best_ns < LONG_ENOUGH_NS ? RUNS_IN_A_BATCH : 1;
        uint64_t start = now_ns();
        TRY(run_batch(probe, plan, runs));

        uint64_t run_ns = (now_ns() - start) / runs + 1;
        *best_ns = MIN(*best_ns, run_ns);
    }
    return BP_OK;
}

static bp_status time_product(prober *probe, int64_t tokens, int64_t rows, uint64_t *ns) {
    const bp_tensor tensors[] = {
        {0},
        describe_matrix(INPUT, BP_TYPE_F32, BP_ROLE_INPUT, tokens, COLUMNS),
        describe_matrix(WEIGHT, BP_TYPE_F16, BP_ROLE_WEIGHT, rows, COLUMNS),
        describe_matrix(OUTPUT, BP_TYPE_F32, BP_ROLE_OUTPUT, tokens, rows),
    };
    const bp_node node = {.op = BP_OP_MATMUL,
                          .precision = BP_PRECISION_F16,
                          .output = OUTPUT + 1,
                          .input = {INPUT + 1, WEIGHT + 1}};
    const bp_partition partition = {.size = sizeof partition,
                                    .binding_count = SCRATCH,
                                    .node_count = 1,
                                    .node_stride = sizeof node,
                                    .tensor_count = COUNT_OF(tensors),
                                    .tensor_stride = sizeof *tensors,
                                    .nodes = &node,
                                    .tensors = tensors};

    bp_needs needs = {.size = sizeof needs, .max_allocation = probe->bytes[SCRATCH]};
    bp_plan *plan;
    TRY(probe->table->prepare(probe->device, &partition, 0, &needs, &plan, probe->error));

    bp_status status = time_plan(probe, plan, ns);
    probe->table->release(probe->device, plan);
    return status;
}

static bp_status fill_buffer(prober *probe, int slot, const uint64_t *noise) {
    for (uint64_t offset = 0; offset < probe->bytes[slot]; offset += NOISE_BYTES) {
        bp_transfer transfer = {.size = sizeof transfer,
                                .buffer = probe->buffers[slot].buffer,
                                .offset = offset,
                                .bytes = MIN(probe->bytes[slot] - offset, NOISE_BYTES)};
        bp_event done;
        TRY(probe->table->set_tensor(probe->device, &transfer, noise, &done, probe->error));
        TRY(probe->table->event_wait(probe->device, done, BP_WAIT_FOREVER, probe->error));
    }
    return BP_OK;
}

/* Zeros would draw less power and run faster than real data, so the operands are random. */
static bp_status fill_operands(prober *probe) {
    uint64_t *noise = malloc(NOISE_BYTES);
    if (!noise)
        return NO_MEMORY(probe->error);

    /* The masks fix the exponents, so that the values are small both as f16 and as f32. */
    uint64_t state = 1;
    for (size_t i = 0; i < NOISE_BYTES / sizeof *noise; i++)
        noise[i] = (next_random(&state) & 0x87ff87ff87ff87ffU) | 0x3800380038003800U;

    bp_status status = fill_buffer(probe, INPUT, noise);
    if (status == BP_OK)
        status = fill_buffer(probe, WEIGHT, noise);
    free(noise);
    return status;
}

static bp_status measure_memory(prober *probe, uint64_t *rate) {
    uint64_t most_rows = probe->bytes[WEIGHT] / WEIGHT_ROW_BYTES;
    uint64_t ns = 0;
    for (uint64_t rows = most_rows / 64; rows <= most_rows && ns < LONG_ENOUGH_NS; rows *= 4) {
        TRY(time_product(probe, 1, (int64_t)rows, &ns));
        *rate = (uint64_t)(1e9 * (double)(rows * WEIGHT_ROW_BYTES) / (double)ns);
    }
    return BP_OK;
}

static bp_status measure_arithmetic(prober *probe, uint64_t *rate) {
    uint64_t ns = 0;
    for (int64_t rows = 64; rows <= MOST_COMPUTE_ROWS && ns < LONG_ENOUGH_NS; rows *= 2) {
        int64_t tokens = MIN(rows, MOST_TOKENS);
        TRY(time_product(probe, tokens, rows, &ns));
        *rate = (uint64_t)(1e9 * COLUMNS * (double)(tokens * rows) / (double)ns);
    }
    return BP_OK;
}

static bp_status measure_both(prober *probe, uint64_t *memory_rate, uint64_t *compute_rate) {
    for (int slot = 0; slot < BUFFERS; slot++)
        TRY(probe->table->alloc(probe->device, probe->bytes[slot], &probe->buffers[slot].buffer,
                                probe->error));
    TRY(fill_operands(probe));

    TRY(measure_memory(probe, memory_rate));
    return measure_arithmetic(probe, compute_rate);
}

bp_status probe_limits(const bp_plugin *table, bp_device *device, uint64_t max_allocation,
                       uint64_t *memory_rate, uint64_t *compute_rate, bp_error *error) {
    prober probe = {.table = table,
                    .device = device,
                    .bytes = {[INPUT] = ACTIVATION_BYTES,
                              [WEIGHT] = MIN(MOST_WEIGHT_BYTES, max_allocation),
                              [OUTPUT] = ACTIVATION_BYTES,
                              [SCRATCH] = ACTIVATION_BYTES},
                    .error = error};
    if (probe.bytes[WEIGHT] < MOST_COMPUTE_ROWS * WEIGHT_ROW_BYTES)
        return FAIL(error, BP_UNSUPPORTED, "the device's buffers are too small to measure it");

    bp_status status = measure_both(&probe, memory_rate, compute_rate);
    for (int slot = 0; slot < BUFFERS && probe.buffers[slot].buffer; slot++)
        table->free(device, probe.buffers[slot].buffer);
    return status;
}
