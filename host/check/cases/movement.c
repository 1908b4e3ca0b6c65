/* Cases for copy, get_rows, set_rows, concat and pad. */
#include "drawing.h"

/* Decoding a block may round, where it multiplies by two scales. */
static const tolerance close_to_exact = {4e-6, 2e-6, 0};

/* In a block, a rare value may round to the next code. */
static tolerance stored_as(uint32_t type) {
    if (type == BP_TYPE_Q8_0)
        return (tolerance){2e-2, 1e-3, 0};
    if (type == BP_TYPE_Q4_0)
        return (tolerance){0.3, 1e-2, 0};
    return EXACT;
}

typedef struct {
    uint32_t from, to;
} conversion;

/* get_rows covers the decoding of every other weight type. */
static const conversion conversions[] = {
    {BP_TYPE_F32, BP_TYPE_F32},  {BP_TYPE_F32, BP_TYPE_F16},  {BP_TYPE_F32, BP_TYPE_BF16},
    {BP_TYPE_F16, BP_TYPE_F32},  {BP_TYPE_F16, BP_TYPE_F16},  {BP_TYPE_BF16, BP_TYPE_F32},
    {BP_TYPE_BF16, BP_TYPE_F16}, {BP_TYPE_I32, BP_TYPE_I32},  {BP_TYPE_I32, BP_TYPE_F32},
    {BP_TYPE_F32, BP_TYPE_I32},  {BP_TYPE_F32, BP_TYPE_Q8_0}, {BP_TYPE_F32, BP_TYPE_Q4_0},
    {BP_TYPE_F16, BP_TYPE_Q8_0}, {BP_TYPE_Q8_0, BP_TYPE_F32}, {BP_TYPE_Q4_0, BP_TYPE_F32},
    {BP_TYPE_Q8_0, BP_TYPE_F16}, {BP_TYPE_Q4_K, BP_TYPE_F32}, {BP_TYPE_Q5_K, BP_TYPE_F32},
    {BP_TYPE_Q6_K, BP_TYPE_F32}, {BP_TYPE_Q5_0, BP_TYPE_F32}, {BP_TYPE_Q3_K, BP_TYPE_F32},
    {BP_TYPE_MXFP4, BP_TYPE_F32}};

static uint32_t count_conversions(void) {
    return COUNT_OF(conversions);
}

static filling copy_filling(const check_case *c, conversion types, bool has_blocks) {
    if (types.from == BP_TYPE_I32)
        return WHOLE(INT32_MIN, INT32_MAX);
    if (has_blocks || c->round == 0)
        return UNIFORM(-9, 9);

    /* The second round reaches f16's subnormals, and the third its overflow, or that of i32. */
    if (c->round == 1)
        return UNIFORM(-1e-4, 1e-4);
    return types.to == BP_TYPE_I32 ? UNIFORM(-4e9, 4e9) : UNIFORM(-1e5, 1e5);
}

static void copy(check_case *c) {
    conversion types = conversions[c->variant];
    int64_t block = MAX(bp_block_values(types.from), bp_block_values(types.to));
    bp_shape shape = pick_shape(c);
    shape.dim[3] = ROUND_UP(shape.dim[3], block);
    if (block > 1)
        shape.dim[2] = MIN(shape.dim[2], 33);

    bp_value x =
        strided_tensor(c, BP_ROLE_INPUT, types.from, shape, copy_filling(c, types, block > 1));
    c->allowed = bp_block_values(types.from) == 256 ? close_to_exact : stored_as(types.to);

    if (one_in(c, 2))
        bp_graph_output(c->graph, bp_copy(c->graph, x, types.to));
    else
        bp_copy_to(c->graph, strided_tensor(c, BP_ROLE_STATE, types.to, shape, UNIFORM(-1, 1)), x);
}

static bp_shape pick_table(check_case *c, uint32_t type) {
    bp_shape shape = pick_shape(c);
    shape.dim[2] = pick(c, 1, 40);
    shape.dim[3] = ROUND_UP(shape.dim[3], bp_block_values(type));
    return shape;
}

/* Each outer axis is the table's, or broadcasts. */
static bp_shape pick_ids_shape(check_case *c, bp_shape table, int64_t count) {
    bool has_outer = one_in(c, 2);
    bool has_inner = one_in(c, 2);
    return bp_shape3(has_outer ? table.dim[0] : 1, has_inner ? table.dim[1] : 1, count);
}

static void get_rows(check_case *c) {
    uint32_t type = weight_type_at(c->variant);
    bp_shape shape = pick_table(c, type);
    bool is_weight = one_in(c, 2);
    bp_value table =
        row_tensor(c, is_weight ? BP_ROLE_WEIGHT : BP_ROLE_INPUT, type, shape, UNIFORM(-2, 2));

    /* Some ids are out of range, on either side. */
    bp_shape ids_shape = pick_ids_shape(c, shape, pick(c, 1, 33));
    bp_value ids =
        row_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, ids_shape, WHOLE(-2, shape.dim[2] + 1));
    expect_output(c, bp_get_rows(c->graph, table, ids), close_to_exact);
}

static void set_rows(check_case *c) {
    uint32_t type = storable_type_at(c->variant);
    bp_shape shape = pick_table(c, type), rows = shape;
    rows.dim[2] = pick(c, 1, shape.dim[2] + 2);
    bp_value table = row_tensor(c, BP_ROLE_STATE, type, shape, UNIFORM(-2, 2));
    bp_value x = row_input(c, rows, UNIFORM(-2, 2));

    bp_shape ids_shape = pick_ids_shape(c, shape, rows.dim[2]);
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, ids_shape, DISTINCT(-1, shape.dim[2]));
    bp_set_rows(c->graph, table, x, ids);
    c->allowed = stored_as(type);
}

static void concat(check_case *c) {
    uint32_t axis = c->index % BP_RANK;
    bp_shape shape = pick_shape(c);
    bp_value a = strided_input(c, shape, UNIFORM(-1, 1));

    shape.dim[axis] = pick(c, 1, 4);
    bp_value b = strided_input(c, shape, UNIFORM(-1, 1));
    expect_output(c, bp_concat(c->graph, a, b, axis), EXACT);
}

static void pad(check_case *c) {
    bp_pad_params params;
    for (int axis = 0; axis < BP_RANK; axis++) {
        params.before[axis] = (uint32_t)pick(c, 0, axis);
        params.after[axis] = (uint32_t)pick(c, 0, 1 + axis / 2);
    }

    bp_value x = strided_input(c, pick_shape(c), UNIFORM(-1, 1));
    expect_output(c, bp_pad(c->graph, x, params), EXACT);
}

/* Some tokens are absent or end a text, and the constants are any bits at all. */
static void hash_ngrams(check_case *c) {
    int64_t longest = 2 + c->index;
    int64_t heads = (longest - 1) * pick(c, 2, 9);
    int64_t largest = c->index % 2 ? INT32_MAX : 6;

    bp_value tokens =
        row_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(37, longest), WHOLE(-1, largest));
    bp_value constants =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(2 * (longest + heads)),
                     WHOLE(INT32_MIN, INT32_MAX));
    expect_output(c, bp_hash_ngrams(c->graph, tokens, constants, 3), EXACT);
}

const case_family movement_families[] = {
    {"copy", copy, .rounds = 3, .count_variants = count_conversions},
    {"get_rows", get_rows, .rounds = 2, .count_variants = count_weight_types},
    {"set_rows", set_rows, .rounds = 4, .count_variants = count_storable_types},
    {"concat", concat, .rounds = 8},
    {"pad", pad, .rounds = 6},
    {"hash_ngrams", hash_ngrams, .rounds = 3},
    {0},
};
