/* Cases for matmul and matmul_indexed. A case's variant is its weight type. */
#include "drawing.h"

static int64_t pick_columns(check_case *c) {
    int64_t block = bp_block_values(weight_type_at(c->variant));
    if (block == 1)
        return PICK_FROM(c, 1, 7, 32, 33, 64, 127, 256, 300);
    if (block == 32)
        return block * PICK_FROM(c, 1, 2, 3, 8, 9, 16, 18);
    return block * pick(c, 1, 3);
}

static uint32_t pick_precision(check_case *c) {
    return (uint32_t)PICK_FROM(c, BP_PRECISION_F32, BP_PRECISION_F16, BP_PRECISION_Q8,
                               BP_PRECISION_Q8);
}

static bp_value matrices(check_case *c, int64_t count, int64_t rows, int64_t columns) {
    return whole_tensor(c, BP_ROLE_WEIGHT, weight_type_at(c->variant),
                        bp_shape3(count, rows, columns), weight_filling(columns));
}

/* Multiplies x by a new weight. */
static bp_value project(check_case *c, bp_value x, int64_t rows, uint32_t precision) {
    int64_t columns = bp_graph_shape(c->graph, x).dim[3];
    return bp_matmul(c->graph, x, matrices(c, 1, rows, columns), precision);
}

/* Around the sizes at which plugins change kernels. */
static const int64_t token_counts[] = {1,  1,  2,  3,  4,  5,  6,  7,   8,   9,
                                       13, 16, 17, 31, 33, 64, 65, 129, 256, 513};

static void matmul(check_case *c) {
    int64_t tokens = token_counts[c->round];
    int64_t rows;
    if (tokens > 64)
        rows = PICK_FROM(c, 5, 32, 35, 64);
    else
        rows = PICK_FROM(c, 1, 15, 32, 33, 64, 100, 128, 257);

    bp_value x = row_input(c, bp_shape2(tokens, pick_columns(c)), UNIFORM(-1, 1));
    uint32_t precision = pick_precision(c);
    expect_output(c, project(c, x, rows, precision), tolerance_for(precision));
}

/* Rounding these activations to 8 bits loses nothing, so it can't hide a small mistake. */
static void matmul_exact(check_case *c) {
    int64_t tokens = PICK_FROM(c, 1, 1, 3, 12, 40);
    int64_t columns = 256 * pick(c, 1, 4);
    int64_t rows = PICK_FROM(c, 32, 64, 77);

    bp_value x = whole_input(c, bp_shape2(tokens, columns), (filling){FILL_CODES, -1, 1});
    expect_output(c, project(c, x, rows, BP_PRECISION_Q8), tolerance_for(BP_PRECISION_F16));
}

/* The largest products that a block can hold, which overflow a sum that is too narrow. */
static void matmul_extreme(check_case *c) {
    enum { ROWS = 128, COLUMNS = 256 };
    int64_t tokens = c->round == 0 ? 1 : 40;
    bp_value x = whole_input(c, bp_shape2(tokens, COLUMNS), (filling){FILL_EXTREME, -1, 1});

    filling fill = weight_filling(COLUMNS);
    fill.kind = FILL_EXTREME;
    bp_value weight =
        whole_tensor(c, BP_ROLE_WEIGHT, weight_type_at(c->variant), bp_shape2(ROWS, COLUMNS), fill);
    expect_output(c, bp_matmul(c->graph, x, weight, BP_PRECISION_Q8),
                  tolerance_for(BP_PRECISION_Q8));
}

typedef struct {
    int64_t tokens, columns, rows;
} product_size;

/* Rows as long, or as many, as real models have. */
static const product_size large_sizes[] = {{1, 4096, 96},  {1, 14336, 64},  {1, 256, 4200},
                                           {26, 4096, 32}, {140, 512, 160}, {3, 14336, 24}};

static void matmul_large(check_case *c) {
    product_size size = large_sizes[c->round];
    bp_value x = whole_input(c, bp_shape2(size.tokens, size.columns), UNIFORM(-1, 1));
    expect_output(c, project(c, x, size.rows, BP_PRECISION_Q8), tolerance_for(BP_PRECISION_Q8));
}

static void matmul_batched(check_case *c) {
    uint32_t role =
        (uint32_t)PICK_FROM(c, BP_ROLE_WEIGHT, BP_ROLE_WEIGHT, BP_ROLE_INPUT, BP_ROLE_STATE);
    int64_t columns = pick_columns(c);
    int64_t outer = pick(c, 1, 2);
    int64_t inner = pick(c, 1, 3);
    bp_shape shape = bp_shape4(outer, inner, PICK_FROM(c, 3, 32, 45), columns);
    bp_value weight =
        row_tensor(c, role, weight_type_at(c->variant), shape, weight_filling(columns));

    /* Several batches of x may share each matrix. */
    shape.dim[0] *= pick(c, 1, 2);
    shape.dim[1] *= pick(c, 1, 3);
    shape.dim[2] = PICK_FROM(c, 1, 2, 11);
    bp_value x = row_input(c, shape, UNIFORM(-1, 1));

    uint32_t precision = pick_precision(c);
    expect_output(c, bp_matmul(c->graph, x, weight, precision), tolerance_for(precision));
}

/* A token has one row of x for all its experts, or one for each. */
static int64_t pick_rows_per_token(check_case *c, int64_t used) {
    bool has_one_each = one_in(c, 2);
    return has_one_each ? used : 1;
}

static void matmul_indexed(check_case *c) {
    int64_t columns = pick_columns(c);
    int64_t experts = PICK_FROM(c, 1, 4, 9);
    int64_t used = pick(c, 1, 4);
    int64_t tokens = PICK_FROM(c, 1, 1, 2, 7, 70);
    bp_value weights = matrices(c, experts, PICK_FROM(c, 7, 32, 50, 64), columns);

    int64_t inputs = pick_rows_per_token(c, used);
    bp_value x = row_input(c, bp_shape3(tokens, inputs, columns), UNIFORM(-1, 1));

    bool has_strays = one_in(c, 3);
    filling choices = has_strays ? WHOLE(-1, experts) : WHOLE(0, experts - 1);
    bp_value ids = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, used), choices);

    uint32_t precision = pick_precision(c);
    expect_output(c, bp_matmul_indexed(c->graph, x, weights, ids, precision),
                  tolerance_for(precision));
}

/* A few tokens each, for experts with many short rows, as a layer's last product has. */
static void tall_experts(check_case *c) {
    enum { EXPERTS = 3, USED = 2, COLUMNS = 256 };
    static const uint32_t types[] = {BP_TYPE_Q4_K, BP_TYPE_Q6_K, BP_TYPE_Q8_0};
    const int64_t tokens = c->index % 2 ? 14 : 5, rows = PICK_FROM(c, 290, 601);

    bp_value weights = whole_tensor(c, BP_ROLE_WEIGHT, types[c->index % COUNT_OF(types)],
                                    bp_shape3(EXPERTS, rows, COLUMNS), weight_filling(COLUMNS));
    bp_value x = whole_input(c, bp_shape3(tokens, USED, COLUMNS), UNIFORM(-1, 1));
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, USED), WHOLE(0, EXPERTS - 1));
    expect_output(c, bp_matmul_indexed(c->graph, x, weights, ids, BP_PRECISION_Q8),
                  tolerance_for(BP_PRECISION_Q8));
}

/* An embedding table that is also the output matrix must serve both in one layout. */
static void tied_table(check_case *c) {
    int64_t columns = pick_columns(c);
    int64_t rows = PICK_FROM(c, 64, 99, 128);
    int64_t tokens = pick(c, 1, 9);
    bp_value table = matrices(c, 1, rows, columns);
    bp_value ids = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(tokens), WHOLE(-1, rows));
    bp_value x = whole_input(c, bp_shape2(tokens, columns), UNIFORM(-1, 1));

    /* Scaled up, or else the tolerance's floor would excuse anything. */
    bp_graph_output(c->graph, bp_scale(c->graph, bp_get_rows(c->graph, table, ids), 100, 0));

    uint32_t precision = pick_precision(c);
    expect_output(c, bp_matmul(c->graph, x, table, precision), tolerance_for(precision));
}

/* "Loud" cases have activations outside f16's range, which no precision excuses. Rows differ in
 * size, so each needs a scale of its own. */
typedef struct {
    uint32_t precision;
    filling activations;
    tolerance allowed;
} loudness;

static loudness pick_loudness(check_case *c) {
    loudness loud = {.activations = c->index % 5 == 4 ? ROW_SIZES(-24, -21) : ROW_SIZES(14, 20)};
    loud.precision = (uint32_t)pick(c, BP_PRECISION_F16, BP_PRECISION_Q8);

    /* Errors count against the results of the largest rows, as they would for those rows alone. */
    loud.allowed = tolerance_for(loud.precision);
    loud.allowed.floor = exp2(loud.activations.high);
    return loud;
}

static void loud_product(check_case *c, product_size size) {
    loudness loud = pick_loudness(c);
    bp_value x = whole_input(c, bp_shape2(size.tokens, size.columns), loud.activations);
    expect_output(c, project(c, x, size.rows, loud.precision), loud.allowed);
}

static const product_size loud_sizes[] = {
    {1, 256, 64}, {3, 512, 64}, {26, 2048, 64}, {140, 256, 64}};

static void loud_matmul(check_case *c) {
    loud_product(c, loud_sizes[c->round]);
}

/* For cases too slow to run with every type. */
static uint32_t count_first_types(void) {
    return 6;
}

/* As long as the widest layers' rows, which a kernel may have to read in several turns. */
static void loud_long_rows(check_case *c) {
    loud_product(c, (product_size){26, 28672, 8});
}

static void loud_matmul_indexed(check_case *c) {
    enum { EXPERTS = 4, USED = 3, ROWS = 64, COLUMNS = 256 };
    int64_t tokens = c->round == 0 ? 1 : 70;
    int64_t inputs = pick_rows_per_token(c, USED);
    loudness loud = pick_loudness(c);

    bp_value x = whole_input(c, bp_shape3(tokens, inputs, COLUMNS), loud.activations);
    bp_value weights = matrices(c, EXPERTS, ROWS, COLUMNS);
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, USED), WHOLE(0, EXPERTS - 1));
    expect_output(c, bp_matmul_indexed(c->graph, x, weights, ids, loud.precision), loud.allowed);
}

const case_family product_families[] = {
    {"matmul", matmul, COUNT_OF(token_counts), count_weight_types},
    {"matmul_exact", matmul_exact, 4, count_weight_types},
    {"matmul_extreme", matmul_extreme, 2, count_weight_types},
    {"matmul_large", matmul_large, COUNT_OF(large_sizes), count_weight_types},
    {"matmul_batched", matmul_batched, 3, count_weight_types},
    {"matmul_indexed", matmul_indexed, 4, count_weight_types},
    {"tall_experts", tall_experts, 4, NULL},
    {"tied_table", tied_table, 2, count_weight_types},
    {"loud_matmul", loud_matmul, COUNT_OF(loud_sizes), count_weight_types},
    {"loud_long_rows", loud_long_rows, 1, count_first_types},
    {"loud_matmul_indexed", loud_matmul_indexed, 2, count_weight_types},
    {0},
};
