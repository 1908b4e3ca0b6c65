/* Sums the squares of what each matrix is multiplied by, for an importance matrix. The sums are
 * state, so they stay on the matrix's device, and no activation has to outlive its layer. */
#include "builder.h"

/* Each row's squares, and then a 1, whose sum counts the rows. */
static bp_value square_and_count(builder *b, bp_value x) {
    bp_value ones = bp_scale(b->graph, bp_slice(b->graph, x, 3, 0, 1), 0, 1);
    return bp_concat(b->graph, bp_binary(b->graph, BP_OP_MUL, x, x), ones, 3);
}

static bp_value transposed(builder *b, bp_value x) {
    return bp_copy(b->graph, bp_transpose(b->graph, x, 2, 3), BP_TYPE_F32);
}

/* For x [tokens, 1 or used, features], says how often each of its rows went to each expert. */
static bp_value count_visits(builder *b, bp_value x, bp_value chosen, int64_t experts) {
    float *fresh;
    bp_value identity =
        use_constants(b, "each_expert", BP_TYPE_F32, bp_shape2(experts, experts), (void **)&fresh);
    for (int64_t i = 0; fresh && i < experts; i++)
        fresh[i * experts + i] = 1;

    const int64_t tokens = bp_graph_shape(b->graph, x).dim[1], used = features_of(b, chosen);
    bp_value ids = bp_reshape(b->graph, chosen, bp_shape1(tokens * used));
    bp_value visits = bp_get_rows(b->graph, identity, ids);
    if (bp_graph_shape(b->graph, x).dim[2] == used)
        return visits;

    visits = transposed(b, bp_reshape(b->graph, visits, bp_shape3(tokens, used, experts)));
    return bp_reshape(b->graph, bp_unary(b->graph, BP_OP_SUM, visits), bp_shape2(tokens, experts));
}

static bp_value sum_by_expert(builder *b, bp_value x, bp_value chosen, int64_t experts) {
    const bp_shape shape = bp_graph_shape(b->graph, x);
    bp_value visits = count_visits(b, x, chosen, experts);
    bp_value squares = bp_reshape(b->graph, square_and_count(b, x),
                                  bp_shape2(shape.dim[1] * shape.dim[2], shape.dim[3] + 1));
    return bp_matmul(b->graph, transposed(b, visits), transposed(b, squares), BP_PRECISION_F32);
}

void sum_squares(builder *b, weight *matrix, bp_value x, bp_value chosen) {
    if (!b->net->options.sums_squares || !matrix || has_failed(b))
        return;
    /* The graph has transposed this one, so its columns aren't what x meets. */
    if (features_of(b, x) != matrix->shape.dim[3])
        return;

    const bp_shape shape = bp_shape2(matrix->shape.dim[1], matrix->shape.dim[3] + 1);
    if (!matrix->squares) {
        char name[sizeof matrix->name + 16];
        format_into(name, sizeof name, "%s, squares", matrix->name);
        b->status = bp_session_add_state(b->net->session, name, BP_TYPE_F32, shape,
                                         &matrix->squares, b->error);
    }

    bp_value sums;
    if (chosen) {
        sums = sum_by_expert(b, x, chosen, shape.dim[2]);
    } else {
        const bp_shape given = bp_graph_shape(b->graph, x);
        const int64_t rows = given.dim[1] * given.dim[2] / shape.dim[2];
        const bp_shape by_matrix = bp_shape3(shape.dim[2], rows, shape.dim[3]);
        sums = transposed(b, bp_reshape(b->graph, square_and_count(b, x), by_matrix));
        sums = bp_reshape(b->graph, bp_unary(b->graph, BP_OP_SUM, sums), shape);
    }

    bp_value kept = bp_graph_use(b->graph, matrix->squares);
    bp_copy_to(b->graph, kept, add(b, kept, sums));
}
