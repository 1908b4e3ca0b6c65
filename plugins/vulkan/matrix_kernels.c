/* The sizes of the two kernels on cooperative matrices, as their shaders lay them out. */
#include "vulkan.h"

#define FLASH_KEYS 32
#define FLASH_SLICE_ROWS 64 /* of queries, counting each slice of one */
#define FLASH_SCORE_QUADS (FLASH_SLICE_ROWS * (FLASH_KEYS / 4 + 1))
#define WIDE_HEAD 512
#define MOST_HEAD_SLICES 4

static void describe_matrix_tiles(const adapter *card, gpu_backend *backend) {
    backend->matrix_tiles.threads = card->quirks->has_many_registers ? 128 : 256;
    backend->matrix_tiles.tokens = card->quirks->has_few_registers ? 64 : 128;
    backend->matrix_tiles.least_tokens = 32;
    backend->matrix_tiles.pairs = 64;
    backend->matrix_tiles.shared_quads = 256 * (backend->shared_bytes >= 36 * KIB ? 9 : 8);
}

uint32_t count_head_slices(const adapter *card, uint32_t key_size) {
    if (key_size >= WIDE_HEAD)
        return MOST_HEAD_SLICES;

    uint32_t slice = card->quirks->head_slice;
    if (!slice || key_size % slice != 0)
        return 1;
    return key_size / slice;
}

static uint32_t count_flash_quads(const adapter *card, uint32_t key_size, uint32_t value_size) {
    bool is_wide = key_size >= WIDE_HEAD;
    uint32_t tile_quads = FLASH_KEYS * (key_size / 8 + 1);
    uint32_t quads = (is_wide ? 1 : 2) * tile_quads + FLASH_SCORE_QUADS;

    if (card->quirks->turns_values)
        quads += value_size - FLASH_KEYS;
    if (card->quirks->has_few_registers && !is_wide)
        quads += FLASH_SLICE_ROWS * (key_size / count_head_slices(card, key_size) / 8 + 1);
    return quads;
}

static void describe_flash(const adapter *card, gpu_backend *backend) {
    static const uint32_t types[] = {BP_TYPE_F16, BP_TYPE_Q8_0};
    static const uint32_t sizes[] = {64, 96, 128, 256, 512, 576};
    flash_build *next = backend->flash.builds;

    for (size_t i = 0; i < COUNT_OF(types) * COUNT_OF(sizes); i++) {
        uint32_t size = sizes[i % COUNT_OF(sizes)];
        flash_build build = {.type = types[i / COUNT_OF(sizes)],
                             .key_size = size,
                             .value_size = MIN(size, WIDE_HEAD),
                             .threads = FLASH_SLICE_ROWS / card->matrix[0] * card->subgroup_size,
                             .rows = FLASH_SLICE_ROWS / count_head_slices(card, size),
                             .keys = FLASH_KEYS};
        build.shared_quads = count_flash_quads(card, size, build.value_size);

        /* Keys of q8_0 are rounded to f16, which shows in the scores of wide heads. */
        if (size >= WIDE_HEAD && build.type == BP_TYPE_Q8_0)
            continue;

        /* A key's threads must share its quads evenly. */
        if (size / 8 % (build.threads / build.keys) == 0 &&
            16 * build.shared_quads <= backend->shared_bytes)
            *next++ = build;
    }
}

void describe_matrix_kernels(const adapter *card, gpu_backend *backend) {
    describe_matrix_tiles(card, backend);
    describe_flash(card, backend);
}
