/* Adds each token's own adapter to the result of a matrix. */
#include "builder.h"

static bp_value use_stack(builder *b, adapter_stacks *stacks, bool is_up) {
    bp_resource *resource = is_up ? &stacks->up : &stacks->down;
    if (!*resource && !has_failed(b)) {
        char name[sizeof stacks->name + 8];
        format_into(name, sizeof name, "%s.lora_%c", stacks->name, is_up ? 'b' : 'a');
        bp_shape shape = is_up ? stacks->up_shape : stacks->down_shape;
        bp_source source = {
            .size = sizeof source, .read = is_up ? read_up_stack : read_down_stack, .user = stacks};
        b->status = bp_session_add_weight(b->net->session, name, BP_TYPE_F32, shape, &source,
                                          resource, b->error);
    }
    return bp_graph_use(b->graph, *resource);
}

/* Null if there is nothing to add. */
static adapter_stacks *get_stacks(builder *b, adapted_part part) {
    if (!b->ends->shape.is_adapted || has_failed(b))
        return NULL;

    adapter_stacks *stacks;
    part.matrix.layer = b->layer;
    b->status = find_adapter_stacks(&b->net->adapters, part, &stacks, b->error);
    return b->status == BP_OK && stacks->rank ? stacks : NULL;
}

/* x is [tokens, 1, features], for all tokens or for those that get results. */
static bp_value multiply_own(builder *b, bp_value x, bp_value stack) {
    bool has_all_tokens = bp_graph_shape(b->graph, x).dim[1] == b->ends->shape.tokens;
    bp_value adapters = has_all_tokens ? b->ends->adapters : b->ends->wanted_adapters;
    bool is_exact = b->net->options.activations == BP_ACTIVATIONS_F32;
    return bp_matmul_indexed(b->graph, x, stack, adapters,
                             is_exact ? BP_PRECISION_F32 : BP_PRECISION_F16);
}

static bp_value add_change(builder *b, bp_value y, bp_value narrow, adapter_stacks *stacks) {
    bp_value change = multiply_own(b, narrow, use_stack(b, stacks, true));
    return add(b, y, join_heads(b, change));
}

bp_value adapt_product(builder *b, bp_value x, bp_value y, weight_request matrix, int64_t first) {
    /* The logits have an adapter of their own, even if the embedding gives them. */
    if (matrix.role == TENSOR_EMBEDDING)
        matrix.role = TENSOR_OUTPUT;

    adapter_stacks *stacks = get_stacks(b, (adapted_part){matrix, first, features_of(b, y), false});
    if (!stacks)
        return y;

    bp_value narrow = multiply_own(b, split_heads(b, x, 1), use_stack(b, stacks, false));
    return add_change(b, y, narrow, stacks);
}

bp_value adapt_embedding(builder *b, bp_value y) {
    weight_request table = {
        .role = TENSOR_EMBEDDING, .rows = b->model->width, .columns = b->net->vocabulary_size};
    adapter_stacks *stacks = get_stacks(b, (adapted_part){table, 0, table.rows, true});
    if (!stacks)
        return y;

    bp_value narrow = bp_get_rows(b->graph, use_stack(b, stacks, false), b->ends->ids);
    return add_change(b, y, split_heads(b, narrow, 1), stacks);
}
