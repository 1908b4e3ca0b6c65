/* Cases for ops that rank the values of a row: sorts, shortlists, and the choice of experts or of
 * blocks. */
#include "drawing.h"

static float pick_awkward_value(check_case *c) {
    if (one_in(c, 2))
        return -INFINITY;
    if (one_in(c, 2))
        return NAN;
    return -0.0F;
}

static void add_awkward_values(check_case *c) {
    float *values = c->feeds[0].bytes;
    const int64_t count = count_first_feed(c);
    for (int64_t i = 0; i < count; i++)
        if (one_in(c, 6))
            values[i] = pick_awkward_value(c);
}

static void ordering(check_case *c) {
    enum { ARGMAX, TOP_K, DESCENDING, ASCENDING, KINDS };
    uint32_t kind = c->index % KINDS, round = c->index / KINDS;

    /* A few whole numbers make many ties. */
    bp_shape shape = pick_row_shape(c);
    bp_value x = row_input(c, shape, round % 2 ? WHOLE(-4, 4) : UNIFORM(-9, 9));
    if (round >= 4)
        c->adjust = add_awkward_values;

    bp_value y;
    if (kind == ARGMAX)
        y = bp_unary(c->graph, BP_OP_ARGMAX, x);
    else if (kind == TOP_K)
        y = bp_top_k(c->graph, x, (uint32_t)pick(c, 1, MIN(shape.dim[3], 70)));
    else
        y = bp_argsort(c->graph, x, kind == DESCENDING);
    expect_output(c, y, EXACT);
}

/* In a sorted row, all the best values lie together. */
static void make_values_rise(check_case *c) {
    float *values = c->feeds[0].bytes;
    const int64_t count = count_first_feed(c);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)i / 256;
}

static void mask_one_value(check_case *c) {
    float *values = c->feeds[0].bytes;
    values[pick(c, 0, count_first_feed(c) - 1)] = -INFINITY;
}

static void shortlist(check_case *c) {
    const struct {
        int64_t rows, length;
        uint32_t count;
        filling fill;
        void (*adjust)(check_case *c);
    } kinds[] = {
        {1, 1, 1, UNIFORM(-9, 9), NULL},
        {5, 64, 64, UNIFORM(-9, 9), add_awkward_values},
        {33, 300, 7, UNIFORM(100, 120), NULL},
        {2, 9001, 64, WHOLE(-4, 4), NULL},
        {3, 4100, BP_MAX_SHORTLIST, UNIFORM(-9, 9), mask_one_value},
        {2, 20011, 64, UNIFORM(0, 1), make_values_rise},
        {2, 8200, 40, WHOLE(-90, 0), add_awkward_values},
        {1, 151936, 64, UNIFORM(-20, 20), NULL},
    };
    const uint32_t count = kinds[c->index].count;
    const int64_t rows = kinds[c->index].rows;

    bp_value x = row_input(c, bp_shape2(rows, kinds[c->index].length), kinds[c->index].fill);
    bp_value scales = whole_input(c, bp_shape1(rows), UNIFORM(0.1, 3));
    c->adjust = kinds[c->index].adjust;

    /* Each part is judged alone, or large indices would hide errors in the others. Those are
     * whole numbers, so they are judged exactly. */
    bp_value y = bp_shortlist(c->graph, x, scales, count);
    bp_value indices = bp_slice(c->graph, y, 3, count, count);
    bp_graph_output(c->graph, bp_copy(c->graph, indices, BP_TYPE_I32));
    bp_graph_output(c->graph, bp_slice(c->graph, y, 3, 0, count));
    expect_output(c, bp_slice(c->graph, y, 3, 2 * (int64_t)count, 2),
                  tolerance_for(BP_PRECISION_F32));
}

enum { ROUTED_GROUPS = 8 };

/* Puts the bias on a lattice, with an offset for each group. With a few whole logits, scores then
 * either tie exactly or differ by far more than their rounding. */
static void space_out_bias(check_case *c) {
    float *bias = c->feeds[0].bytes;
    const int64_t experts = count_first_feed(c);
    for (int64_t i = 0; i < experts; i++) {
        int64_t group = i * ROUTED_GROUPS / experts;
        bias[i] = bias[i] / 32 + (float)group / 512;
    }
}

static void routing(check_case *c) {
    enum { SOFTMAX, SIGMOID, BIASED, GROUPED, KINDS };
    const uint32_t kind = c->index % KINDS, round = c->index / KINDS;
    const int64_t sizes[] = {16, 72, 256, 520};
    const int64_t experts = sizes[round];

    bp_routing_params params = {.scoring = kind == SOFTMAX ? BP_OP_SOFTMAX : BP_OP_SIGMOID,
                                .normalizes = round != 1,
                                .epsilon = round % 2 ? 0.01F : 0,
                                .factor = 2.5F};
    params.count = (uint32_t)pick(c, 1, MIN(experts / 4, 40));
    if (kind == GROUPED) {
        params.groups = ROUTED_GROUPS;
        params.groups_used = (uint32_t)pick(c, 2, 4);
    }

    bp_value bias = 0;
    filling fill = UNIFORM(-6, 6);
    if (kind >= BIASED) {
        bias = whole_input(c, bp_shape1(experts), WHOLE(-32, 8));
        c->adjust = space_out_bias;
        fill = WHOLE(0, 3);
    }

    int64_t tokens = PICK_FROM(c, 1, 19);
    bp_value logits = row_input(c, bp_shape2(tokens, experts), fill);
    bp_value scales = optional_vector(c, experts, UNIFORM(0.5, 1.5));

    /* The last round's shares are of any ids, which a plugin can't fuse with the picking. */
    bp_value ids = bp_graph_output(c->graph, bp_pick_experts(c->graph, logits, bias, params));
    if (round == COUNT_OF(sizes) - 1)
        ids = row_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(tokens, params.count),
                         WHOLE(-40, experts + 40));
    expect_output(c, bp_expert_shares(c->graph, logits, ids, scales, params),
                  (tolerance){2e-5, 5e-6, 0});
}

enum { SELECTING_TOKENS = 9, PAGE_ROWS = 16 };

/* Two sequences, whose pages are any, and then a token that is in neither. */
static void draw_sequences(check_case *c) {
    const bp_value table = c->feeds[0].base;
    const int64_t capacity = (bp_graph_shape(c->graph, table).dim[3] - 3) * PAGE_ROWS;
    int32_t *first = row_in_feed(c, table, 0, 0, 0), *second = row_in_feed(c, table, 0, 0, 1);

    first[0] = 1;
    first[1] = SELECTING_TOKENS - 2;
    first[2] = (int32_t)pick(c, capacity / 2, capacity + 5);
    second[0] = 0;
    second[1] = 2;
    second[2] = (int32_t)pick(c, 0, 20);
}

/* Whole numbers make every score exact, and many of them tie. */
static void select_blocks(check_case *c) {
    const uint32_t types[] = {BP_TYPE_F16, BP_TYPE_F32, BP_TYPE_BF16, BP_TYPE_F16};
    const bp_selection_params selections[] = {{4, 3}, {1, 40}, {5, 1}, {2, 300}};
    const int64_t pages = c->index % 2 ? 50 : 3;
    int64_t size = PICK_FROM(c, 3, 16, 128);

    bp_value table =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(2, 3 + pages), WHOLE(-1, pages));
    c->adjust = draw_sequences;
    bp_value q = row_input(c, bp_shape3(SELECTING_TOKENS, pick(c, 1, 5), size), WHOLE(-2, 2));
    bp_value keys = row_tensor(c, BP_ROLE_STATE, types[c->index],
                               bp_shape4(pages, 1, PAGE_ROWS, size), WHOLE(-2, 2));
    expect_output(c, bp_select_blocks(c->graph, q, keys, table, selections[c->index]), EXACT);
}

const case_family ordering_families[] = {
    {"ordering", ordering, .rounds = 32},
    {"shortlist", shortlist, .rounds = 8},
    {"routing", routing, .rounds = 16},
    {"select_blocks", select_blocks, .rounds = 4},
    {0},
};
