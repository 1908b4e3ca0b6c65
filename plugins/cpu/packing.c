/* Chooses which weights to keep as panels, and packs them as they are uploaded. */
#include "cpu.h"
#include "plugins/common/runtime/partition.h"

static bp_packing packing_for(const bp_device *device, const bp_tensor *weight) {
    const int64_t lanes = device->kernels.lanes, strip_rows = STRIP_PANELS * lanes;
    const int64_t matrices = weight->shape[0] * weight->shape[1], rows = weight->shape[2];
    if (!device->kernels.for_weights(weight->type).multiply || rows < strip_rows)
        return (bp_packing){0};

    /* A piece must hold whole strips, and strips start anew with each matrix. */
    int64_t unit_rows = matrices > 1 && rows % strip_rows ? rows : strip_rows;
    return (bp_packing){.layout = (uint32_t)lanes,
                        .flags = device->pack == PACK_AUTO ? BP_PACKING_CAN_WAIT : 0,
                        .size = (uint64_t)(matrices * packed_matrix_bytes(weight, lanes)),
                        .unit = (uint64_t)(unit_rows * weight->stride[2])};
}

void cpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    if (device->pack == PACK_NO)
        return;

    /* Without memory for this, weights stay as they are, which is only slower. */
    bool *packable = NEW_ARRAY(bool, graph->tensor_count);
    if (!packable)
        return;

    find_packable_weights(graph, packable);
    for (uint32_t t = 1; t < graph->tensor_count; t++)
        if (packable[t])
            packings[t] = packing_for(device, bp_tensor_at(graph, t));
    free(packable);
}

/* Rows and strips are counted through all the weight's matrices. */
typedef struct {
    const cpu_kernels *kernels;
    const bp_tensor *weight;
    const char *source; /* from first_row */
    char *target;       /* of the whole weight */
    int64_t strip_rows, strips_per_matrix;
    int64_t first_row, first_strip;
} piece;

static int64_t strips_before(const piece *part, int64_t row) {
    const int64_t rows = part->weight->shape[2];
    return row / rows * part->strips_per_matrix + CEIL_DIV(row % rows, part->strip_rows);
}

static void pack_one_strip(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)step;
    (void)thread;
    const piece *part = context;
    const bp_tensor *weight = part->weight;
    const int64_t rows = weight->shape[2], lanes = weight->layout;

    int64_t strip = part->first_strip + chunk;
    int64_t matrix = strip / part->strips_per_matrix;
    int64_t row = strip % part->strips_per_matrix * part->strip_rows;
    const char *from = part->source + (matrix * rows + row - part->first_row) * weight->stride[2];
    int64_t strip_bytes = STRIP_PANELS * panel_bytes(weight->type, weight->shape[3], lanes);

    pack_strip(part->kernels->pack_panel, lanes, weight, from, rows - row,
               part->target + strip * strip_bytes);
}

void pack_piece(bp_device *device, const bp_transfer *transfer, const char *source) {
    const bp_tensor *weight = transfer->packed;
    piece part = {.kernels = &device->kernels,
                  .weight = weight,
                  .source = source,
                  .target = transfer->buffer->memory + transfer->offset,
                  .strip_rows = STRIP_PANELS * (int64_t)weight->layout,
                  .first_row = (int64_t)transfer->packed_position / weight->stride[2]};
    part.strips_per_matrix = CEIL_DIV(weight->shape[2], part.strip_rows);
    part.first_strip = strips_before(&part, part.first_row);

    int64_t end_row = part.first_row + (int64_t)transfer->bytes / weight->stride[2];
    pool_step strips = {.chunks = (uint64_t)(strips_before(&part, end_row) - part.first_strip)};
    pool_job job = {.steps = &strips, .step_count = 1, .run = pack_one_strip, .context = &part};
    pool_run(device->pool, &job);
}
