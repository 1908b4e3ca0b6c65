/* Cases for the weight types that came with version 1.1 of the ABI. A case's variant is its type.
 * These types share all but their decoders with the basic ones, so they need fewer cases. */
#include "drawing.h"

static uint32_t count_extra_types(void) {
    uint32_t count = 0;
    while (reference_extra_type_at(count))
        count++;
    return count;
}

static uint32_t type_of(const check_case *c) {
    return reference_extra_type_at(c->variant)->type;
}

/* An odd count of blocks leaves payloads and tails at their least aligned. */
static int64_t pick_columns(check_case *c) {
    int64_t block = bp_block_values(type_of(c));
    return block == 256 ? block * pick(c, 1, 3) : block * PICK_FROM(c, 2, 3, 4, 9);
}

static bp_value matrices(check_case *c, uint32_t type, bp_shape shape) {
    return whole_tensor(c, BP_ROLE_WEIGHT, type, shape, weight_filling(shape.dim[3]));
}

/* Reads enough blocks to meet every entry of a codebook. */
static void extra_rows(check_case *c) {
    enum { ROWS = 48, COLUMNS = 3840 };
    bp_value table =
        whole_tensor(c, BP_ROLE_WEIGHT, type_of(c), bp_shape2(ROWS, COLUMNS), UNIFORM(-2, 2));
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(ROWS), DISTINCT(0, ROWS - 1));
    expect_output(c, bp_get_rows(c->graph, table, ids), (tolerance){4e-6, 2e-6, 0});
}

/* Rounding these activations to 8 bits loses nothing, so it can't hide a small mistake. */
static void exact_product(check_case *c, int64_t tokens, int64_t rows, int64_t columns) {
    bp_value x = whole_input(c, bp_shape2(tokens, columns), (filling){FILL_CODES, -1, 1});
    bp_value weight = matrices(c, type_of(c), bp_shape2(rows, columns));
    expect_output(c, bp_matmul(c->graph, x, weight, BP_PRECISION_Q8),
                  tolerance_for(BP_PRECISION_F16));
}

static void extra_token(check_case *c) {
    /* The second is as long as a real model's rows, and ends in an odd block. */
    if (c->round == 0)
        exact_product(c, 1, 77, pick_columns(c));
    else
        exact_product(c, 1, 64, 4864);
}

static void extra_batch(check_case *c) {
    exact_product(c, 2 + c->round, 200, pick_columns(c));
}

static void extra_prompt(check_case *c) {
    static const int64_t token_counts[] = {13, 41, 141};
    exact_product(c, token_counts[c->round], 70, pick_columns(c));
}

/* The largest products that a block can hold, which overflow a sum that is too narrow. */
static void extra_extreme(check_case *c) {
    enum { ROWS = 128, COLUMNS = 256 };
    bp_value x = whole_input(c, bp_shape2(1, COLUMNS), (filling){FILL_EXTREME, -1, 1});

    filling fill = weight_filling(COLUMNS);
    fill.kind = FILL_EXTREME;
    bp_value weight = whole_tensor(c, BP_ROLE_WEIGHT, type_of(c), bp_shape2(ROWS, COLUMNS), fill);
    expect_output(c, bp_matmul(c->graph, x, weight, BP_PRECISION_Q8),
                  tolerance_for(BP_PRECISION_Q8));
}

/* Activations that may not be rounded, and then a matrix that is no weight, so is never packed. */
static void extra_precise(check_case *c) {
    int64_t columns = pick_columns(c);
    uint32_t role = c->round == 2 ? BP_ROLE_INPUT : BP_ROLE_WEIGHT;
    bp_value weight =
        whole_tensor(c, role, type_of(c), bp_shape2(35, columns), weight_filling(columns));
    bp_value x = whole_input(c, bp_shape2(c->round == 1 ? 40 : 1, columns), UNIFORM(-1, 1));
    expect_output(c, bp_matmul(c->graph, x, weight, BP_PRECISION_F32),
                  tolerance_for(BP_PRECISION_F32));
}

static void extra_experts(check_case *c) {
    enum { EXPERTS = 4, USED = 2 };
    int64_t tokens = c->round == 0 ? 1 : 70;
    int64_t columns = pick_columns(c);
    bp_value x = whole_input(c, bp_shape3(tokens, 1, columns), UNIFORM(-1, 1));
    bp_value weights = matrices(c, type_of(c), bp_shape3(EXPERTS, 50, columns));
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, USED), WHOLE(0, EXPERTS - 1));
    expect_output(c, bp_matmul_indexed(c->graph, x, weights, ids, BP_PRECISION_Q8),
                  tolerance_for(BP_PRECISION_Q8));
}

/* Real files mix types among products that share an input, which a plugin may fuse. Signs times
 * codes stay exact in 8 bits through the norm. */
static void extra_mix(check_case *c) {
    enum { WIDTH = 256, ROWS = 64 };
    uint32_t neighbour = reference_extra_type_at((c->variant + 1) % count_extra_types())->type;
    const uint32_t types[] = {type_of(c), neighbour, c->index % 2 ? BP_TYPE_Q4_K : neighbour};

    bp_value x =
        whole_input(c, bp_shape2(c->round == 0 ? 1 : 37, WIDTH), (filling){FILL_EXTREME, -2, 2});
    x = bp_rms_norm(c->graph, x, weight_vector(c, WIDTH, (filling){FILL_CODES, -1, 1}), 1e-5F);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        bp_value weight = matrices(c, types[i], bp_shape2(ROWS, WIDTH));
        expect_output(c, bp_matmul(c->graph, x, weight, BP_PRECISION_Q8),
                      tolerance_for(BP_PRECISION_F16));
    }
}

const case_family extra_type_families[] = {
    {"extra_rows", extra_rows, 1, count_extra_types},
    {"extra_token", extra_token, 2, count_extra_types},
    {"extra_batch", extra_batch, 3, count_extra_types},
    {"extra_prompt", extra_prompt, 3, count_extra_types},
    {"extra_extreme", extra_extreme, 1, count_extra_types},
    {"extra_precise", extra_precise, 3, count_extra_types},
    {"extra_experts", extra_experts, 2, count_extra_types},
    {"extra_mix", extra_mix, 2, count_extra_types},
    {0},
};
