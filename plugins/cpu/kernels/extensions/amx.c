/* Products through Intel's AMX. An unpacked panel is laid out just as a tile register wants it, so
 * one instruction gives a group's dot products for 16 tokens. Each group has its own scales, so
 * those then go through memory to the vector registers, while the tiles work on later groups. */
#include "amx_tiles.h"
#include "plugins/cpu/kernels/products/tile.h"

#define AMX_TOKENS 16
/* Parts whose dot products are on their way. A part is a group, or a half with its own scale. */
#define PARTS_AHEAD 4

/* Two sets of registers take turns, as the processor doesn't rename them. */
enum { DOTS_TILE = 0, X_TILE = 2, CODES_TILE = 4 };

/* One panel of a strip, times a run of tokens. */
typedef struct {
    const char *unpacked, *x;
    int64_t x_stride, group_bytes;
    int log2_halves;
} panel_job;

/* The facts of an unpacking that the inner loop has as constants. */
typedef struct {
    bool has_offsets, has_biases, has_float_dots;
} dot_form;

static void shape_tiles(int halves) {
    tile_shapes shapes = {.palette = 1};
    UNROLLED (turn, 2) {
        shapes.rows[DOTS_TILE + turn] = shapes.rows[X_TILE + turn] = AMX_TOKENS;
        shapes.rows[CODES_TILE + turn] = (uint8_t)(GROUP_STEPS / halves);
        shapes.row_bytes[DOTS_TILE + turn] = shapes.row_bytes[CODES_TILE + turn] = VECTOR_BYTES;
        shapes.row_bytes[X_TILE + turn] = (uint16_t)(GROUP_VALUES / halves);
    }
    SHAPE_TILES(&shapes);
}

#define TAKE_DOTS(turn)                                                                            \
    do {                                                                                           \
        LOAD_TILE(X_TILE + (turn), x, job->x_stride);                                              \
        LOAD_TILE(CODES_TILE + (turn), codes, unpacked_position(1, 0));                            \
        MULTIPLY_TILES(DOTS_TILE + (turn), X_TILE + (turn), CODES_TILE + (turn));                  \
        STORE_TILE(DOTS_TILE + (turn), dots, VECTOR_BYTES);                                        \
    } while (0)

INLINE void take_dots(const panel_job *job, int64_t part, vint dots[AMX_TOKENS]) {
    const int64_t group = part >> job->log2_halves, half = part & job->log2_halves;
    const int8_t *x = ((const activation_block *)job->x)[group].codes + half * GROUP_VALUES / 2;
    const char *codes =
        job->unpacked + group * job->group_bytes + unpacked_position(half * GROUP_STEPS / 2, 0);
    if (part % 2)
        TAKE_DOTS(1);
    else
        TAKE_DOTS(0);
}

/* The same arithmetic as add_dot of products/groups.h. */
INLINE void add_dots(const panel_job *job, dot_form form, int64_t part, const vint dots[AMX_TOKENS],
                     vfloat sums[AMX_TOKENS]) {
    const int64_t group = part >> job->log2_halves, half = part & job->log2_halves;
    const char *factors =
        job->unpacked + group * job->group_bytes + unpacked_position(GROUP_STEPS + half, 0);
    const vfloat scale = load(factors), unbiasing = scale * -ROUNDING_MAGIC;
    vfloat offset = splat(0);
    if (form.has_offsets)
        offset = load(factors + unpacked_position(1 << job->log2_halves, 0));

    const char *blocks = job->x + group * (int64_t)sizeof(activation_block);
    const size_t sum_at = job->log2_halves ? offsetof(activation_block, scaled_halves) + 4 * half
                                           : offsetof(activation_block, scaled_sum);
    UNROLLED (t, AMX_TOKENS) {
        const activation_block *input = (const activation_block *)(blocks + t * job->x_stride);
        const int32_t start = form.has_float_dots ? ROUNDING_MAGIC_BITS : 0;
        const vint dot = dots[t] + (form.has_biases ? input->bias[half] : start);
        if (form.has_float_dots)
            sums[t] = add_product(sums[t], scale_and_add((vfloat)dot, scale, unbiasing),
                                  splat(input->scale));
        else
            sums[t] = add_product(sums[t], to_float(dot), scale * input->scale);

        if (form.has_offsets)
            sums[t] =
                add_product(sums[t], offset, splat(*(const float *)((const char *)input + sum_at)));
    }
}

INLINE void multiply_panel(const unpacking *unpacks, dot_form form, const product_tile *tile,
                           int64_t panel) {
    const panel_job job = {.unpacked = tile->unpacked + unpacked_position(0, panel),
                           .x = tile->x[0],
                           .x_stride = (const char *)tile->x[1] - (const char *)tile->x[0],
                           .group_bytes = unpacks->group_bytes,
                           .log2_halves = unpacks->halves - 1};
    const int64_t parts = tile->columns / GROUP_VALUES * unpacks->halves;
    const int64_t share = unpacks->packed_bytes / unpacks->halves / STRIP_PANELS;

    vint dots[PARTS_AHEAD][AMX_TOKENS];
    vfloat sums[AMX_TOKENS];
    UNROLLED (t, AMX_TOKENS)
        sums[t] = splat(0);
    ROLLED (part, MIN(parts, PARTS_AHEAD - 1))
        take_dots(&job, part, dots[part]);

    ROLLED (part, parts) {
        const int64_t later = part + PARTS_AHEAD - 1;
        if (later < parts)
            take_dots(&job, later, dots[later % PARTS_AHEAD]);
        if (tile->ahead.share)
            prefetch_share(&tile->ahead, (panel * parts + part) * share, share);
        add_dots(&job, form, part, dots[part % PARTS_AHEAD], sums);
    }

    const int64_t y_step = tile->y[1] - tile->y[0];
    UNROLLED (t, AMX_TOKENS)
        store_some(tile->y[0] + t * y_step + panel * LANES, sums[t], tile->rows - panel * LANES);
}

static void multiply(const unpacking *unpacks, const product_tile *tile) {
    shape_tiles(unpacks->halves);
    const int wanted =
        unpacks->has_offsets | unpacks->has_biases << 1 | unpacks->has_float_dots << 2;
    UNROLLED (bits, 8) {
        if (bits != wanted)
            continue;
        ROLLED (panel, STRIP_PANELS)
            multiply_panel(unpacks, (dot_form){bits & 1, bits & 2, bits & 4}, tile, panel);
    }

    /* Or the system would save the tiles at every switch of threads. */
    RELEASE_TILES();
}

const matrix_unit matrices_amx = {.tokens = AMX_TOKENS, .multiply = multiply};
