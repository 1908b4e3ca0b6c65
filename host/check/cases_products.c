/* matmul and matmul_indexed. */
#include <math.h>

#include "case.h"

static uint32_t type_of_case(const check_case *c) {
    return weight_types[c->index % WEIGHT_TYPE_COUNT];
}

static int64_t pick_columns(check_case *c, uint32_t type) {
    int64_t block = bp_block_values(type);
    return block == 1    ? PICK_FROM(c, 1, 7, 32, 33, 64, 127, 256, 300)
           : block == 32 ? 32 * PICK_FROM(c, 1, 2, 3, 8, 9, 16, 18)
                         : 256 * pick(c, 1, 3);
}

static uint32_t pick_precision(check_case *c) {
    uint32_t precision = (uint32_t)PICK_FROM(c, BP_PRECISION_F32, BP_PRECISION_F16, BP_PRECISION_Q8,
                                             BP_PRECISION_Q8);
    c->allowed = tolerance_for(precision);
    return precision;
}

static void product(check_case *c, bp_value x, int64_t rows, uint32_t precision) {
    int64_t columns = bp_graph_shape(c->graph, x).dim[3];
    bp_value weight = whole_tensor(c, BP_ROLE_WEIGHT, type_of_case(c), bp_shape2(rows, columns),
                                   weight_filling(columns));
    bp_graph_output(c->graph, bp_matmul(c->graph, x, weight, precision));
}

static void matmul(check_case *c) {
    static const int64_t token_counts[] = {1,  1,  2,  3,  4,  5,  6,  7,   8,   9,
                                           13, 16, 17, 31, 33, 64, 65, 129, 256, 513};
    int64_t tokens = token_counts[c->index / WEIGHT_TYPE_COUNT % COUNT_OF(token_counts)];
    int64_t rows =
        tokens > 64 ? PICK_FROM(c, 5, 32, 35, 64) : PICK_FROM(c, 1, 15, 32, 33, 64, 100, 128, 257);
    bp_value x = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32,
                            bp_shape2(tokens, pick_columns(c, type_of_case(c))), UNIFORM(-1, 1));
    product(c, x, rows, pick_precision(c));
}

/* Rounding these activations to 8 bits loses nothing, so it can't hide a small mistake. */
static void matmul_exact(check_case *c) {
    int64_t tokens = PICK_FROM(c, 1, 1, 3, 12, 40), columns = 256 * pick(c, 1, 4);
    bp_value x = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(tokens, columns),
                              (filling){FILL_CODES, -1, 1});
    product(c, x, PICK_FROM(c, 32, 64, 77), BP_PRECISION_Q8);
    c->allowed = tolerance_for(BP_PRECISION_F16);
}

/* The largest products that a block can hold, which overflow a sum that is too narrow. */
static void matmul_extreme(check_case *c) {
    enum { COLUMNS = 256 };
    filling weights = weight_filling(COLUMNS);
    weights.kind = FILL_EXTREME;
    bp_value x = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32,
                              bp_shape2(c->index < WEIGHT_TYPE_COUNT ? 1 : 40, COLUMNS),
                              (filling){FILL_EXTREME, -1, 1});
    bp_value weight =
        whole_tensor(c, BP_ROLE_WEIGHT, type_of_case(c), bp_shape2(128, COLUMNS), weights);
    bp_graph_output(c->graph, bp_matmul(c->graph, x, weight, BP_PRECISION_Q8));
    c->allowed = tolerance_for(BP_PRECISION_Q8);
}

/* Rows as long, or as many, as real models have. */
static void matmul_large(check_case *c) {
    static const int64_t sizes[][3] = {{1, 4096, 96},  {1, 14336, 64},  {1, 256, 4200},
                                       {26, 4096, 32}, {140, 512, 160}, {3, 14336, 24}};
    const int64_t *size = sizes[c->index / WEIGHT_TYPE_COUNT];
    product(
        c, whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(size[0], size[1]), UNIFORM(-1, 1)),
        size[2], BP_PRECISION_Q8);
    c->allowed = tolerance_for(BP_PRECISION_Q8);
}

static void matmul_batched(check_case *c) {
    uint32_t type = type_of_case(c), role = (uint32_t)PICK_FROM(c, BP_ROLE_WEIGHT, BP_ROLE_WEIGHT,
                                                                BP_ROLE_INPUT, BP_ROLE_STATE);
    int64_t columns = pick_columns(c, type), outer = pick(c, 1, 2), inner = pick(c, 1, 3);
    bp_shape shape = bp_shape4(outer, inner, PICK_FROM(c, 3, 32, 45), columns);
    bp_value weight = row_tensor(c, role, type, shape, weight_filling(columns));
    shape.dim[0] *= pick(c, 1, 2);
    shape.dim[1] *= pick(c, 1, 3);
    shape.dim[2] = PICK_FROM(c, 1, 2, 11);
    bp_value x = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, UNIFORM(-1, 1));
    bp_graph_output(c->graph, bp_matmul(c->graph, x, weight, pick_precision(c)));
}

static void matmul_indexed(check_case *c) {
    uint32_t type = type_of_case(c);
    int64_t columns = pick_columns(c, type), experts = PICK_FROM(c, 1, 4, 9), used = pick(c, 1, 4),
            tokens = PICK_FROM(c, 1, 1, 2, 7, 70);
    bp_value weights = whole_tensor(c, BP_ROLE_WEIGHT, type,
                                    bp_shape3(experts, PICK_FROM(c, 7, 32, 50, 64), columns),
                                    weight_filling(columns));
    bp_value x = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32,
                            bp_shape3(tokens, one_in(c, 2) ? used : 1, columns), UNIFORM(-1, 1));
    int64_t stray = one_in(c, 3);
    bp_value ids = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, used),
                              WHOLE(-stray, experts - 1 + stray));
    bp_graph_output(c->graph, bp_matmul_indexed(c->graph, x, weights, ids, pick_precision(c)));
}

/* Activations outside f16's range, which a precision never excuses. Rows differ in size, so each
 * needs a scale of its own. */
static filling loud_or_quiet_rows(check_case *c) {
    filling fill = c->index % 5 == 4 ? ROW_SIZES(-24, -21) : ROW_SIZES(14, 20);

    /* Errors count against the results of the largest rows, as they would for those rows alone. */
    c->allowed.floor = exp2(fill.high);
    return fill;
}

static uint32_t pick_rounding_precision(check_case *c) {
    uint32_t precision = (uint32_t)pick(c, BP_PRECISION_F16, BP_PRECISION_Q8);
    c->allowed = tolerance_for(precision);
    return precision;
}

static void loud_matmul(check_case *c) {
    static const int64_t sizes[][2] = {{1, 256}, {3, 512}, {26, 2048}, {140, 256}};
    int64_t tokens = sizes[c->index / WEIGHT_TYPE_COUNT][0];
    int64_t columns = sizes[c->index / WEIGHT_TYPE_COUNT][1];
    uint32_t precision = pick_rounding_precision(c);

    bp_value x = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(tokens, columns),
                              loud_or_quiet_rows(c));
    product(c, x, 64, precision);
}

/* As long as the widest layers' rows, which a kernel may have to read in several turns. */
static void loud_long_rows(check_case *c) {
    uint32_t precision = pick_rounding_precision(c);
    bp_value x =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(26, 28672), loud_or_quiet_rows(c));
    product(c, x, 8, precision);
}

static void loud_matmul_indexed(check_case *c) {
    enum { EXPERTS = 4, USED = 3, ROWS = 64, COLUMNS = 256 };
    int64_t tokens = c->index < WEIGHT_TYPE_COUNT ? 1 : 70;
    int64_t inputs = one_in(c, 2) ? USED : 1;
    uint32_t precision = pick_rounding_precision(c);

    bp_value x = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape3(tokens, inputs, COLUMNS),
                              loud_or_quiet_rows(c));
    bp_value weights = whole_tensor(c, BP_ROLE_WEIGHT, type_of_case(c),
                                    bp_shape3(EXPERTS, ROWS, COLUMNS), weight_filling(COLUMNS));
    bp_value ids =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, USED), WHOLE(0, EXPERTS - 1));
    bp_graph_output(c->graph, bp_matmul_indexed(c->graph, x, weights, ids, precision));
}

/* An embedding table that is also the output matrix must serve both in one layout. */
static void tied_table(check_case *c) {
    int64_t columns = pick_columns(c, type_of_case(c)), rows = PICK_FROM(c, 64, 99, 128),
            tokens = pick(c, 1, 9);
    bp_value table = whole_tensor(c, BP_ROLE_WEIGHT, type_of_case(c), bp_shape2(rows, columns),
                                  weight_filling(columns));
    bp_value ids = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(tokens), WHOLE(-1, rows));
    bp_value x =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(tokens, columns), UNIFORM(-1, 1));
    bp_graph_output(c->graph, bp_scale(c->graph, bp_get_rows(c->graph, table, ids), 100, 0));
    bp_graph_output(c->graph, bp_matmul(c->graph, x, table, pick_precision(c)));
}

const case_family product_families[] = {{"matmul", 320, matmul},
                                        {"matmul_exact", 64, matmul_exact},
                                        {"matmul_extreme", 32, matmul_extreme},
                                        {"matmul_large", 96, matmul_large},
                                        {"matmul_batched", 48, matmul_batched},
                                        {"matmul_indexed", 64, matmul_indexed},
                                        {"tied_table", 32, tied_table},
                                        {"loud_matmul", 64, loud_matmul},
                                        {"loud_long_rows", 6, loud_long_rows},
                                        {"loud_matmul_indexed", 32, loud_matmul_indexed},
                                        {0}};
