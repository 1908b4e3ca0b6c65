/* Cases for ops that work on each row by itself: norms, softmax, sums and RoPE. */
#include "drawing.h"

/* Where results are never small by cancelling, the tolerance needs no floor. */
static const tolerance in_proportion = {2e-5, 5e-6, 0};

static filling norm_filling(const check_case *c, int64_t columns) {
    /* Tiny values find a lost epsilon. */
    if (c->index % 4 == 0)
        return UNIFORM(-0.002, 0.002);

    /* An offset finds a variance taken as a difference of squares. */
    if (c->index % 4 == 1 && columns > 3)
        return UNIFORM(19, 21);
    return UNIFORM(-3, 3);
}

static void norm(check_case *c) {
    enum { RMS, LAYER, L2, KINDS };
    bp_shape shape = pick_row_shape(c);
    bp_value x = row_input(c, shape, norm_filling(c, shape.dim[3]));
    if (c->index % KINDS == L2) {
        expect_output(c, bp_l2_norm(c->graph, x, 0.01F), in_proportion);
        return;
    }

    bp_value weight = optional_vector(c, shape.dim[3], UNIFORM(0.5, 1.5));
    if (c->index % KINDS == RMS) {
        expect_output(c, bp_rms_norm(c->graph, x, weight, 1e-5F), in_proportion);
        return;
    }

    bp_value bias = optional_vector(c, shape.dim[3], UNIFORM(-1, 1));
    expect_output(c, bp_layer_norm(c->graph, x, weight, bias, 1e-5F),
                  (tolerance){1e-4, 3e-5, 0.25});
}

static void gated_norm(check_case *c) {
    bp_gated_norm_params params = {.epsilon = 1e-5F,
                                   .activation = c->index % 3 ? BP_OP_SILU : BP_OP_SIGMOID,
                                   .gates_first = c->index % 2};
    int64_t size = PICK_FROM(c, 1, 37, 128, 1100);
    int64_t groups = pick(c, 1, 5);
    bp_shape shape = bp_shape3(PICK_FROM(c, 1, 9), groups, size);

    bp_value x = row_input(c, shape, norm_filling(c, size));
    bp_shape weight_shape = bp_shape2(one_in(c, 2) ? groups : 1, size);
    bp_value weight = row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, weight_shape, UNIFORM(0.5, 1.5));
    bp_value gate = 0;
    if (c->index % 5 != 4)
        gate = row_input(c, shape, UNIFORM(-4, 4));
    expect_output(c, bp_gated_norm(c->graph, x, weight, gate, params), in_proportion);
}

static void mask_some_values(check_case *c) {
    float *values = c->feeds[0].bytes;
    const int64_t count = count_first_feed(c);
    for (int64_t i = 0; i < count; i++)
        if (one_in(c, 6))
            values[i] = -INFINITY;
}

static void softmax(check_case *c) {
    filling fill = c->index % 3 ? UNIFORM(-5, 5) : UNIFORM(100, 120);
    bp_value x = row_input(c, pick_row_shape(c), fill);
    expect_output(c, bp_unary(c->graph, BP_OP_SOFTMAX, x), in_proportion);
    if (c->index % 2)
        c->adjust = mask_some_values;
}

static void sums(check_case *c) {
    static const uint32_t ops[] = {BP_OP_SUM, BP_OP_MEAN, BP_OP_CUMSUM};
    bp_value x = row_input(c, pick_row_shape(c), UNIFORM(-1, 2));
    bp_value y = bp_unary(c->graph, ops[c->index % COUNT_OF(ops)], x);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

static void weighted_sum(check_case *c) {
    int64_t tokens = PICK_FROM(c, 1, 5, 70);
    int64_t parts = PICK_FROM(c, 1, 2, 8, 11);
    int64_t size = PICK_FROM(c, 1, 37, 256, 2048);

    bp_value x = row_input(c, bp_shape3(tokens, parts, size), UNIFORM(-1, 1));
    bp_value weights = row_input(c, bp_shape2(tokens, parts), UNIFORM(-1, 1));
    bp_value addend = 0;
    if (c->index % 2)
        addend = row_input(c, bp_shape2(tokens, size), UNIFORM(-1, 1));
    expect_output(c, bp_weighted_sum(c->graph, x, weights, addend),
                  tolerance_for(BP_PRECISION_F32));
}

/* The last rounds keep a value from the middle, which a careless fusion would never write. */
static bp_value add_biases(check_case *c, bp_value y, bp_value ids, int64_t experts) {
    bp_shape shape = bp_graph_shape(c->graph, y);
    bp_value table = row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(experts, shape.dim[3]),
                                UNIFORM(-1, 1));
    bp_value flat_ids = bp_reshape(c->graph, ids, bp_shape1(shape.dim[1] * shape.dim[2]));
    bp_value rows = bp_get_rows(c->graph, table, flat_ids);
    if (c->index == 3)
        bp_graph_output(c->graph, rows);

    y = bp_binary(c->graph, BP_OP_ADD, y, bp_reshape(c->graph, rows, shape));
    if (c->index == 4)
        bp_graph_output(c->graph, y);
    return y;
}

/* What lies between the products of gpt-oss's experts, which plugins like to fuse. */
static void expert_biases(check_case *c) {
    const int64_t experts = 6, tokens = c->index ? 7 : 1, used = 4 + c->index;
    bp_shape shape = bp_shape3(tokens, used, PICK_FROM(c, 37, 288));
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, used), WHOLE(-1, experts));
    bp_value gate = whole_input(c, shape, UNIFORM(-2, 2));
    bp_value up = whole_input(c, shape, UNIFORM(-2, 2));
    bp_value shares = row_input(c, bp_shape2(tokens, used), UNIFORM(0, 1));

    gate = add_biases(c, gate, ids, experts);
    up = add_biases(c, up, ids, experts);
    bp_value y = bp_clamped_swiglu(c->graph, gate, up, (bp_swiglu_params){1.702F, 2});
    y = add_biases(c, y, ids, experts);
    expect_output(c, bp_weighted_sum(c->graph, y, shares, 0), tolerance_for(BP_PRECISION_F32));
}

static bp_rope_params pick_rope(check_case *c, int64_t head_size) {
    bp_rope_params params = {.dims = (uint32_t)(head_size / 2 * 2),
                             .pairing = c->index % 2,
                             .base = c->index % 3 ? 10000 : 500000};
    if (one_in(c, 3))
        params.dims = (uint32_t)(2 * pick(c, 1, head_size / 2));
    if (!one_in(c, 2))
        return params;

    /* YaRN, or with an empty ramp, linear scaling. */
    params.position_scale = 0.25F;
    params.magnitude = 1.14F;
    params.ramp_start = 2;
    params.ramp_end = 9.5F;
    if (one_in(c, 3))
        params.ramp_end = params.ramp_start;
    return params;
}

static void rope(check_case *c) {
    int64_t head_size = PICK_FROM(c, 2, 24, 64, 81, 128);
    int64_t tokens = PICK_FROM(c, 1, 3, 33);
    int64_t farthest = c->index % 4 == 3 ? 100000 : 100;
    bp_rope_params params = pick_rope(c, head_size);

    bp_value x = row_input(c, bp_shape3(tokens, pick(c, 1, 5), head_size), UNIFORM(-1, 1));
    bp_value positions =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(tokens), WHOLE(0, farthest));
    bp_value factors = optional_vector(c, params.dims / 2, UNIFORM(1, 8));

    /* The angle is an f32 product, so its error grows with the position. */
    double angle_error = 1e-5 + 3e-7 * (double)farthest;
    expect_output(c, bp_rope(c->graph, x, positions, factors, params),
                  (tolerance){angle_error, angle_error / 4, 0.25});
}

const case_family row_families[] = {
    {"norm", norm, .rounds = 36},
    {"gated_norm", gated_norm, .rounds = 10},
    {"softmax", softmax, .rounds = 12},
    {"sums", sums, .rounds = 18},
    {"weighted_sum", weighted_sum, .rounds = 10},
    {"expert_biases", expert_biases, .rounds = 5},
    {"rope", rope, .rounds = 24},
    {0},
};
