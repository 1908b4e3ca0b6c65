/* Moves weights between GGUF's rows and the panels that kernels/kernels.h describes. */
#include "cpu.h"

/* The bytes that always stay together. */
static int64_t grain_of(uint32_t type) {
    return 2 - bp_block_bytes(type) % 2;
}

/* Where a grain of a row lies in its panel. */
static int64_t panel_position(uint32_t type, int64_t columns, int64_t lanes, int64_t lane,
                              int64_t at) {
    if (type == BP_TYPE_F16)
        return at * lanes + 2 * lane;
    if (lone_bytes(type)) {
        int64_t block = at / bp_block_bytes(type), within = at % bp_block_bytes(type);
        if (within == lone_position(type))
            return 4 * panel_words(type, columns) * lanes +
                   (block * lanes + lane) * lone_bytes(type);
        at -= lone_bytes(type) * block + words_position(type);
    }
    return at / 4 * 4 * lanes + 4 * lane + at % 4;
}

static void copy_grain(uint32_t type, char *to, const char *from) {
    to[0] = from[0];
    to[grain_of(type) - 1] = from[grain_of(type) - 1];
}

void pack_strip(const cpu_kernels *kernels, const bp_tensor *weight, const char *rows,
                int64_t row_count, char *strip) {
    int64_t lanes = kernels->lanes, columns = weight->shape[3], stride = weight->stride[2];
    int64_t size = panel_bytes(weight->type, columns, lanes),
            bytes = bp_row_bytes(weight->type, columns);
    for (int64_t first = 0; first < STRIP_PANELS * lanes; first += lanes, strip += size) {
        int64_t done =
            first + lanes <= row_count
                ? kernels->pack_panel(weight->type, columns, rows + first * stride, stride, strip)
                : 0;
        if (done < bytes)
            memset(strip + done * lanes, 0, (size_t)(size - done * lanes));
        for (int64_t lane = 0; lane < MIN(row_count - first, lanes); lane++)
            for (int64_t at = done; at < bytes; at += grain_of(weight->type))
                copy_grain(weight->type,
                           strip + panel_position(weight->type, columns, lanes, lane, at),
                           rows + (first + lane) * stride + at);
    }
}

void unpack_row(uint32_t type, int64_t columns, int64_t lanes, const char *matrix, int64_t row,
                char *bytes) {
    const char *panel = matrix + row / lanes * panel_bytes(type, columns, lanes);
    for (int64_t at = 0, size = bp_row_bytes(type, columns), lane = row % lanes; at < size;
         at += grain_of(type))
        copy_grain(type, bytes + at, panel + panel_position(type, columns, lanes, lane, at));
}

void cpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    /* Without memory for this, weights stay as they are, which is only slower. */
    bool *packable = device->pack != PACK_NO ? NEW_ARRAY(bool, graph->tensor_count) : NULL;
    if (!packable)
        return;
    find_packable_weights(graph, packable);
    int64_t lanes = device->kernels.lanes, strip_rows = STRIP_PANELS * lanes;
    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        const bp_tensor *weight = bp_tensor_at(graph, t);
        int64_t matrices = weight->shape[0] * weight->shape[1];
        if (!packable[t] || !device->kernels.product_for(weight->type) ||
            weight->shape[2] < strip_rows)
            continue;
        /* A piece must hold whole strips, and strips start anew with each matrix. */
        int64_t unit_rows =
            matrices > 1 && weight->shape[2] % strip_rows ? weight->shape[2] : strip_rows;
        packings[t] =
            (bp_packing){.layout = (uint32_t)lanes,
                         .flags = device->pack == PACK_AUTO ? BP_PACKING_CAN_WAIT : 0,
                         .size = (uint64_t)(matrices * packed_matrix_bytes(weight, lanes)),
                         .unit = (uint64_t)(unit_rows * weight->stride[2])};
    }
    free(packable);
}

typedef struct {
    const cpu_kernels *kernels;
    const bp_tensor *weight;
    const char *source;
    char *target;
    int64_t first_row, first_strip, strips_per_matrix;
} piece;

static void pack_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    (void)index;
    (void)thread;
    const piece *part = context;
    const bp_tensor *weight = part->weight;
    int64_t lanes = weight->layout, strip = part->first_strip + chunk;
    int64_t row = strip % part->strips_per_matrix * STRIP_PANELS * lanes,
            matrix = strip / part->strips_per_matrix;
    pack_strip(
        part->kernels, weight,
        part->source + (matrix * weight->shape[2] + row - part->first_row) * weight->stride[2],
        weight->shape[2] - row,
        part->target + strip * STRIP_PANELS * panel_bytes(weight->type, weight->shape[3], lanes));
}

void pack_piece(bp_device *device, const bp_transfer *transfer, const char *source) {
    const bp_tensor *weight = transfer->packed;
    int64_t rows = weight->shape[2], strip_rows = STRIP_PANELS * (int64_t)weight->layout,
            per_matrix = CEIL_DIV(rows, strip_rows);
    int64_t first = (int64_t)transfer->packed_position / weight->stride[2],
            end = first + (int64_t)transfer->bytes / weight->stride[2];
    piece part = {&device->kernels,
                  weight,
                  source,
                  transfer->buffer->memory + transfer->offset,
                  first,
                  first / rows * per_matrix + first % rows / strip_rows,
                  per_matrix};
    pool_step strips = {.chunks = (uint64_t)(end / rows * per_matrix +
                                             CEIL_DIV(end % rows, strip_rows) - part.first_strip)};
    pool_run(device->pool,
             &(pool_job){.steps = &strips, .step_count = 1, .run = pack_chunk, .context = &part});
}
