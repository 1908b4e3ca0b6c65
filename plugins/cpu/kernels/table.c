/* This level's table, and the bare loops that measure its limits. */
#include "level.h"

static weight_kernels for_weights(uint32_t type) {
    if (is_extra_type(type))
        return LEVEL(for_extra_types)(type);
    if (has_blocks(type))
        return LEVEL(for_blocks)(type);
    return LEVEL(for_floats)(type);
}

static void read_memory(const char *memory, int64_t bytes, int32_t *sink) {
    enum { STREAMS = 4, LINE_BYTES = 64, PREFETCH_BYTES = 1024 };
    const int64_t stream_bytes = bytes / STREAMS;

    vuint seen = {0};
    for (int64_t at = 0; at < stream_bytes; at += LINE_BYTES) {
        UNROLLED (stream, STREAMS) {
            const char *line = memory + stream * stream_bytes + at;
            __builtin_prefetch(line + PREFETCH_BYTES);
            seen |= load_words(line);
        }
    }
    *sink = max_int_lanes((vint)seen);
}

static int64_t multiply_registers(int64_t rounds, int32_t *sink) {
    enum { CHAINS = 12 };
    vint sums[CHAINS];
    UNROLLED (i, CHAINS)
        sums[i] = splat_int((int32_t)i);
    vuint weights = (vuint)splat_int(*sink & 0x01010101);

    /* Each sum feeds its own next product, so that none can be hoisted or shared. */
    for (int64_t round = 0; round < rounds; round++)
        UNROLLED (i, CHAINS)
            sums[i] = dot4(false, sums[i], weights, sums[i]);

    UNROLLED (i, CHAINS - 1)
        sums[0] ^= sums[i + 1];
    *sink = max_int_lanes(sums[0]);
    return rounds * CHAINS * LANES * 4;
}

const cpu_kernels LEVEL(kernels) = {
    .name = LEVEL_NAME,
    .lanes = LANES,
    .tile_tokens = TILE_TOKENS,
    .lead_bytes = LEAD_BYTES,
    .fetching_tiles = FETCHING_TILES,
    .for_weights = for_weights,
    .pack_panel = LEVEL(pack_panel),
    .round_activations = LEVEL(round_activations),
    .widen_activations = LEVEL(widen_activations),
    .attend = LEVEL(attend),
    .convolve = LEVEL(convolve),
    .advance_rows = LEVEL(advance_rows),
    .advance_strip = LEVEL(advance_strip),
    .for_elementwise_op = LEVEL(for_elementwise_op),
    .scale = LEVEL(scale),
    .decode = LEVEL(decode),
    .encode = LEVEL(encode),
    .normalize = LEVEL(normalize),
    .softmax = LEVEL(softmax),
    .sum_squares = LEVEL(sum_squares),
    .sum_exponentials = LEVEL(sum_exponentials),
    .skip_up_to = LEVEL(skip_up_to),
    .add_scaled = LEVEL(add_scaled),
    .rotate = LEVEL(rotate),
    .read_memory = read_memory,
    .multiply_registers = multiply_registers,
};
