/* Cases for each elementwise op that the reference lists. */
#include "drawing.h"

static uint32_t count_formulas(int input_count) {
    uint32_t count = 0;
    while (reference_formula_at(input_count, count))
        count++;
    return count;
}

static uint32_t count_unary_ops(void) {
    return count_formulas(1);
}

static uint32_t count_binary_ops(void) {
    return count_formulas(2);
}

static void expect_formula(check_case *c, const reference_formula *formula, bp_value a,
                           bp_value b) {
    bp_node node = {.op = formula->op, .input = {a, b}, .params = formula->example};
    tolerance allowed = {4e-6, 2e-6, formula->never_cancels ? 0 : 0.25};
    expect_output(c, bp_graph_add(c->graph, &node, sizeof node), allowed);
}

/* Makes some axes 1, mostly those of the second input. */
static void add_broadcasts(check_case *c, bp_shape *first, bp_shape *second) {
    for (int axis = 0; axis < BP_RANK; axis++) {
        if (!one_in(c, 2))
            continue;
        if (one_in(c, 4))
            first->dim[axis] = 1;
        else
            second->dim[axis] = 1;
    }
}

static void binary(check_case *c) {
    const reference_formula *formula = reference_formula_at(2, c->variant);
    bp_shape first = pick_shape(c), second = first;
    if (c->round > 0)
        add_broadcasts(c, &first, &second);

    bp_value a = strided_input(c, first, UNIFORM(-6, 6));
    bp_value b =
        strided_input(c, second, formula->needs_positive ? UNIFORM(0.25, 4) : UNIFORM(-2, 2));
    expect_formula(c, formula, a, b);
}

static void unary(check_case *c) {
    const reference_formula *formula = reference_formula_at(1, c->variant);

    /* The last round reaches where a careless exponential overflows. */
    double reach = c->round < 2 ? 5 : 200;
    if (formula->widest != 0)
        reach = fmin(reach, formula->widest);

    filling fill = UNIFORM(formula->needs_positive ? 1e-3 : -reach, reach);
    expect_formula(c, formula, strided_input(c, pick_shape(c), fill), 0);
}

const case_family elementwise_families[] = {
    {"binary", binary, .rounds = 5, .count_variants = count_binary_ops},
    {"unary", unary, .rounds = 3, .count_variants = count_unary_ops},
    {0},
};
