/* Ops that need no more than one node to test. */
#include <math.h>

#include "case.h"

static const tolerance exact = {0, 0, 0}, close_to_exact = {4e-6, 2e-6, 0};

static bp_shape pick_shape(check_case *c) {
    bp_shape shape;
    shape.dim[3] = PICK_FROM(c, 1, 3, 16, 31, 64, 257, 1025);
    shape.dim[2] = shape.dim[3] < 64 ? PICK_FROM(c, 1, 7, 33, 513) : pick(c, 1, 9);
    shape.dim[1] = pick(c, 1, 3);
    shape.dim[0] = shape.dim[2] < 33 ? pick(c, 1, 2) : 1;
    return shape;
}

static bp_value any_input(check_case *c, bp_shape shape, filling fill) {
    return strided_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, fill);
}

static bp_value row_input(check_case *c, bp_shape shape, filling fill) {
    return row_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, fill);
}

static bp_value optional_vector(check_case *c, int64_t size, filling fill) {
    return one_in(c, 3) ? 0 : whole_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape1(size), fill);
}

static void finish(check_case *c, bp_value result, tolerance allowed) {
    bp_graph_output(c->graph, result);
    c->allowed = allowed;
}

static void binary(check_case *c) {
    uint32_t op = BP_OP_ADD + c->index % 8;
    bp_shape shapes[2] = {pick_shape(c)};
    shapes[1] = shapes[0];
    for (int axis = 0; c->index >= 8 && axis < BP_RANK; axis++)
        if (one_in(c, 2))
            shapes[!one_in(c, 4)].dim[axis] = 1;
    bp_value a = any_input(c, shapes[0], UNIFORM(-6, 6));
    finish(c,
           bp_binary(c->graph, op, a,
                     any_input(c, shapes[1], op == BP_OP_DIV ? UNIFORM(0.25, 4) : UNIFORM(-2, 2))),
           (tolerance){4e-6, 2e-6, 0.25});
}

static void unary(check_case *c) {
    uint32_t op = BP_OP_SCALE + c->index % 14;
    /* The last round reaches where a careless exponential overflows. */
    double reach =
        c->index >= 28 && op != BP_OP_SIN && op != BP_OP_COS ? (op == BP_OP_EXP ? 80 : 200) : 5;
    bp_value x = any_input(c, pick_shape(c),
                           UNIFORM(op == BP_OP_LOG || op == BP_OP_SQRT ? 1e-3 : -reach, reach));
    bp_value y = op == BP_OP_SCALE   ? bp_scale(c->graph, x, -1.75F, 0.3F)
                 : op == BP_OP_CLAMP ? bp_clamp(c->graph, x, -1, 2.5F)
                                     : bp_unary(c->graph, op, x);
    finish(c, y, (tolerance){4e-6, 2e-6, op == BP_OP_EXP ? 0 : 0.25});
}

static bp_shape pick_rows(check_case *c) {
    return one_in(c, 3) ? bp_shape2(2, PICK_FROM(c, 2048, 4099, 20011)) : pick_shape(c);
}

static void norm(check_case *c) {
    bp_shape shape = pick_rows(c);
    /* An offset finds a variance taken as a difference of squares; tiny values find a lost epsilon.
     */
    bp_value x = row_input(c, shape,
                           c->index % 4 == 0                       ? UNIFORM(-0.002, 0.002)
                           : c->index % 4 == 1 && shape.dim[3] > 3 ? UNIFORM(19, 21)
                                                                   : UNIFORM(-3, 3));
    bp_value weight = c->index % 3 == 2 ? 0 : optional_vector(c, shape.dim[3], UNIFORM(0.5, 1.5)),
             y;
    if (c->index % 3 == 0)
        y = bp_rms_norm(c->graph, x, weight, 1e-5F);
    else if (c->index % 3 == 1)
        y = bp_layer_norm(c->graph, x, weight, optional_vector(c, shape.dim[3], UNIFORM(-1, 1)),
                          1e-5F);
    else
        y = bp_l2_norm(c->graph, x, 0.01F);
    finish(c, y, c->index % 3 == 1 ? (tolerance){1e-4, 3e-5, 0.25} : (tolerance){2e-5, 5e-6, 0});
}

/* Puts infinities, and for orderings NaN, into the only feed. */
static void add_extremes(check_case *c) {
    const bp_partition *graph = bp_graph_contents(c->graph);
    float *values = c->feeds[0].bytes;
    bool orders = bp_node_at(graph, 0)->op != BP_OP_SOFTMAX;
    for (int64_t i = 0; i < bp_tensor_values(bp_tensor_at(graph, c->feeds[0].base)); i++)
        if (one_in(c, 6))
            values[i] = !orders || one_in(c, 2) ? -INFINITY : one_in(c, 2) ? NAN : -0.0F;
}

static void softmax(check_case *c) {
    finish(c,
           bp_unary(c->graph, BP_OP_SOFTMAX,
                    row_input(c, pick_rows(c), c->index % 3 ? UNIFORM(-5, 5) : UNIFORM(100, 120))),
           (tolerance){2e-5, 5e-6, 0});
    c->adjust = c->index % 2 ? add_extremes : NULL;
}

static void sums(check_case *c) {
    finish(c,
           bp_unary(c->graph, BP_OP_SUM + c->index % 3, row_input(c, pick_rows(c), UNIFORM(-1, 2))),
           (tolerance){2e-5, 5e-6, 0.25});
}

static void ordering(check_case *c) {
    bp_shape shape = pick_rows(c);
    bp_value x = row_input(c, shape, c->index / 4 % 2 ? WHOLE(-4, 4) : UNIFORM(-9, 9));
    uint32_t kind = c->index % 4;
    finish(c,
           kind == 0   ? bp_unary(c->graph, BP_OP_ARGMAX, x)
           : kind == 1 ? bp_top_k(c->graph, x, (uint32_t)pick(c, 1, MIN(shape.dim[3], 70)))
                       : bp_argsort(c->graph, x, kind == 2),
           exact);
    c->adjust = c->index >= 16 ? add_extremes : NULL;
}

static void rope(check_case *c) {
    int64_t size = PICK_FROM(c, 2, 24, 64, 81, 128), tokens = PICK_FROM(c, 1, 3, 33),
            farthest = c->index % 4 == 3 ? 100000 : 100;
    bp_rope_params params = {.pairing = c->index % 2, .base = c->index % 3 ? 10000 : 500000};
    params.dims = (uint32_t)(one_in(c, 3) ? 2 * pick(c, 1, size / 2) : size / 2 * 2);
    if (one_in(c, 2))
        params = (bp_rope_params){params.dims, params.pairing,         params.base, 0.25F, 1.14F,
                                  2,           one_in(c, 3) ? 2 : 9.5F};
    bp_value x = row_input(c, bp_shape3(tokens, pick(c, 1, 5), size), UNIFORM(-1, 1));
    bp_value positions =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(tokens), WHOLE(0, farthest));
    /* The angle is an f32 product, so its error grows with the position. */
    double angle_error = 1e-5 + 3e-7 * (double)farthest;
    finish(
        c,
        bp_rope(c->graph, x, positions, optional_vector(c, params.dims / 2, UNIFORM(1, 8)), params),
        (tolerance){angle_error, angle_error / 4, 0.25});
}

/* A block's rounding may differ by one code in a rare value. */
static tolerance stored_as(uint32_t type) {
    return type == BP_TYPE_Q8_0   ? (tolerance){2e-2, 1e-3, 0}
           : type == BP_TYPE_Q4_0 ? (tolerance){0.3, 1e-2, 0}
                                  : exact;
}

static void copy(check_case *c) {
    static const uint32_t pairs[][2] = {
        {BP_TYPE_F32, BP_TYPE_F32},  {BP_TYPE_F32, BP_TYPE_F16},  {BP_TYPE_F32, BP_TYPE_BF16},
        {BP_TYPE_F16, BP_TYPE_F32},  {BP_TYPE_F16, BP_TYPE_F16},  {BP_TYPE_BF16, BP_TYPE_F32},
        {BP_TYPE_BF16, BP_TYPE_F16}, {BP_TYPE_I32, BP_TYPE_I32},  {BP_TYPE_I32, BP_TYPE_F32},
        {BP_TYPE_F32, BP_TYPE_I32},  {BP_TYPE_F32, BP_TYPE_Q8_0}, {BP_TYPE_F32, BP_TYPE_Q4_0},
        {BP_TYPE_F16, BP_TYPE_Q8_0}, {BP_TYPE_Q8_0, BP_TYPE_F32}, {BP_TYPE_Q4_0, BP_TYPE_F32},
        {BP_TYPE_Q8_0, BP_TYPE_F16}, {BP_TYPE_Q4_K, BP_TYPE_F32}, {BP_TYPE_Q5_K, BP_TYPE_F32},
        {BP_TYPE_Q6_K, BP_TYPE_F32}, {BP_TYPE_Q5_0, BP_TYPE_F32}, {BP_TYPE_Q3_K, BP_TYPE_F32},
        {BP_TYPE_MXFP4, BP_TYPE_F32}};
    uint32_t from = pairs[c->index % COUNT_OF(pairs)][0], to = pairs[c->index % COUNT_OF(pairs)][1],
             round = c->index / COUNT_OF(pairs);
    int64_t block = MAX(bp_block_values(from), bp_block_values(to));
    bp_shape shape = pick_shape(c);
    shape.dim[3] = ROUND_UP(shape.dim[3], block);
    shape.dim[2] = MIN(shape.dim[2], block > 1 ? 33 : 513);
    /* The second round reaches f16's subnormals, and the third its overflow and that of i32. */
    double reach = block > 1 || round == 0 ? 9 : round == 1 ? 1e-4 : to == BP_TYPE_I32 ? 4e9 : 1e5;
    bp_value x =
        strided_tensor(c, BP_ROLE_INPUT, from, shape,
                       from == BP_TYPE_I32 ? WHOLE(INT32_MIN, INT32_MAX) : UNIFORM(-reach, reach));
    c->allowed = bp_block_values(from) == 256 ? close_to_exact : stored_as(to);
    if (one_in(c, 2))
        bp_graph_output(c->graph, bp_copy(c->graph, x, to));
    else
        bp_copy_to(c->graph, strided_tensor(c, BP_ROLE_STATE, to, shape, UNIFORM(-1, 1)), x);
}

static bp_value row_ids(check_case *c, bp_shape table, int64_t count, filling fill) {
    int64_t outer = one_in(c, 2) ? table.dim[0] : 1;
    bp_shape shape = bp_shape3(outer, one_in(c, 2) ? table.dim[1] : 1, count);
    return (fill.kind == FILL_DISTINCT ? whole_tensor : row_tensor)(c, BP_ROLE_INPUT, BP_TYPE_I32,
                                                                    shape, fill);
}

static bp_shape pick_table(check_case *c, uint32_t type) {
    bp_shape shape = pick_shape(c);
    shape.dim[2] = pick(c, 1, 40);
    shape.dim[3] = ROUND_UP(shape.dim[3], bp_block_values(type));
    return shape;
}

static void get_rows(check_case *c) {
    uint32_t type = weight_types[c->index % WEIGHT_TYPE_COUNT];
    bp_shape shape = pick_table(c, type);
    bp_value table =
        row_tensor(c, one_in(c, 2) ? BP_ROLE_WEIGHT : BP_ROLE_INPUT, type, shape, UNIFORM(-2, 2));
    finish(c,
           bp_get_rows(c->graph, table,
                       row_ids(c, shape, pick(c, 1, 33), WHOLE(-2, shape.dim[2] + 1))),
           close_to_exact);
}

static void set_rows(check_case *c) {
    uint32_t type = weight_types[c->index % 5];
    bp_shape shape = pick_table(c, type), rows = shape;
    rows.dim[2] = pick(c, 1, shape.dim[2] + 2);
    bp_value table = row_tensor(c, BP_ROLE_STATE, type, shape, UNIFORM(-2, 2)),
             x = row_input(c, rows, UNIFORM(-2, 2));
    bp_set_rows(c->graph, table, x, row_ids(c, shape, rows.dim[2], DISTINCT(-1, shape.dim[2])));
    c->allowed = stored_as(type);
}

static void concat(check_case *c) {
    bp_shape shape = pick_shape(c);
    bp_value a = any_input(c, shape, UNIFORM(-1, 1));
    shape.dim[c->index % 4] = pick(c, 1, 4);
    finish(c, bp_concat(c->graph, a, any_input(c, shape, UNIFORM(-1, 1)), c->index % 4), exact);
}

static void pad(check_case *c) {
    bp_pad_params params;
    for (int axis = 0; axis < BP_RANK; axis++) {
        params.before[axis] = (uint32_t)pick(c, 0, axis);
        params.after[axis] = (uint32_t)pick(c, 0, 1 + axis / 2);
    }
    finish(c, bp_pad(c->graph, any_input(c, pick_shape(c), UNIFORM(-1, 1)), params), exact);
}

static void weighted_sum(check_case *c) {
    int64_t tokens = PICK_FROM(c, 1, 5, 70), parts = PICK_FROM(c, 1, 2, 8, 11),
            size = PICK_FROM(c, 1, 37, 256, 2048);
    bp_value x = row_input(c, bp_shape3(tokens, parts, size), UNIFORM(-1, 1));
    bp_value weights = row_input(c, bp_shape2(tokens, parts), UNIFORM(-1, 1));
    bp_value addend = c->index % 2 ? row_input(c, bp_shape2(tokens, size), UNIFORM(-1, 1)) : 0;
    finish(c, bp_weighted_sum(c->graph, x, weights, addend), tolerance_for(BP_PRECISION_F32));
}

static void ssm_conv(check_case *c) {
    int64_t width = PICK_FROM(c, 1, 2, 4, 9), channels = PICK_FROM(c, 1, 37, 256),
            tokens = PICK_FROM(c, 1, 5, 70);
    bp_value x =
        row_input(c, bp_shape3(pick(c, 1, 3), width - 1 + tokens, channels), UNIFORM(-1, 1));
    bp_value weight =
        row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(channels, width), UNIFORM(-1, 1));
    finish(c, bp_ssm_conv(c->graph, x, weight, optional_vector(c, channels, UNIFORM(-1, 1))),
           tolerance_for(BP_PRECISION_F32));
}

static void ssm_scan(check_case *c) {
    bool has_heads = c->index % 2; /* as in Mamba-2; otherwise each channel is a head of size 1 */
    int64_t sequences = pick(c, 1, 3), tokens = PICK_FROM(c, 1, 4, 33),
            groups = has_heads ? pick(c, 1, 2) : 1, size = PICK_FROM(c, 1, 16, 21, 128);
    int64_t heads = groups * (has_heads ? pick(c, 1, 3) : pick(c, 1, 40)),
            head_size = has_heads ? PICK_FROM(c, 5, 16) : 1;
    bp_value state = whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F32,
                                  bp_shape4(sequences + 1, heads, head_size, size), UNIFORM(-1, 1));
    bp_value x = row_input(c, bp_shape4(sequences, tokens, heads, head_size), UNIFORM(-1, 1));
    bp_value dt = row_input(c, bp_shape3(sequences, tokens, heads), UNIFORM(0.01, 1));
    bp_value a = row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(heads, has_heads ? 1 : size),
                            UNIFORM(-3, -0.1));
    bp_value b = row_input(c, bp_shape4(sequences, tokens, groups, size), UNIFORM(-1, 1));
    bp_value out = row_input(c, bp_shape4(sequences, tokens, groups, size), UNIFORM(-1, 1));
    bp_value slots = one_in(c, 2) ? whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32,
                                                 bp_shape1(sequences), DISTINCT(-1, sequences + 1))
                                  : 0;
    finish(c, bp_ssm_scan(c->graph, state, x, dt, a, b, out, slots),
           tolerance_for(BP_PRECISION_F32));
}

static void window(check_case *c) {
    uint32_t op = BP_OP_IM2COL + c->index % 3;
    bp_shape shape = bp_shape3(pick(c, 1, 5), 1, 1);
    shape.dim[0] = 1 + c->index % 2;
    bp_window_params params = {.size = {1, 1}};
    for (int axis = one_in(c, 4); axis < 2; axis++) {
        params.size[axis] = (uint32_t)PICK_FROM(c, 1, 2, 3, 7);
        params.stride[axis] = (uint32_t)pick(c, 1, 3);
        params.padding[axis] = (uint32_t)pick(c, 0, params.size[axis] - 1);
        params.dilation[axis] = op == BP_OP_IM2COL ? (uint32_t)pick(c, 1, 2) : 1;
        shape.dim[2 + axis] = (int64_t)params.size[axis] * params.dilation[axis] + pick(c, 0, 20);
    }
    finish(c, bp_window(c->graph, op, any_input(c, shape, UNIFORM(-2, 1)), params),
           op == BP_OP_AVG_POOL ? tolerance_for(BP_PRECISION_F32) : exact);
}

const case_family simple_families[] = {{"binary", 40, binary},
                                       {"unary", 42, unary},
                                       {"norm", 36, norm},
                                       {"softmax", 12, softmax},
                                       {"sums", 18, sums},
                                       {"ordering", 32, ordering},
                                       {"weighted_sum", 10, weighted_sum},
                                       {"rope", 24, rope},
                                       {"copy", 66, copy},
                                       {"get_rows", 32, get_rows},
                                       {"set_rows", 20, set_rows},
                                       {"concat", 8, concat},
                                       {"pad", 6, pad},
                                       {"ssm_conv", 10, ssm_conv},
                                       {"ssm_scan", 14, ssm_scan},
                                       {"window", 24, window},
                                       {0}};
