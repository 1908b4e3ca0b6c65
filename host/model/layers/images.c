/* What a graph does for tokens that stand for an image's tiles. */
#include "builder.h"

int64_t image_row_size(const image_rules *rules) {
    return rules->width * (1 + rules->deep_count);
}

void add_image_inputs(const network *net, network_graph *ends) {
    bp_graph *graph = ends->graph;
    const graph_shape shape = ends->shape;
    image_ends *images = &ends->images;
    images->rows = bp_graph_input(graph, BP_TYPE_F32,
                                  bp_shape2(shape.tokens, image_row_size(net->options.images)));
    images->is_text = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(shape.tokens, 1));

    for (int axis = 0; axis < GRID_AXES; axis++)
        images->grid[axis] = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(shape.tokens));
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        images->tables[kind] =
            bp_graph_input(graph, BP_TYPE_I32, bp_graph_shape(graph, ends->page_tables[kind]));
}

/* Null unless the graph takes images. */
static const image_rules *rules_of(const builder *b) {
    return b->ends->shape.has_images ? b->net->options.images : NULL;
}

static bp_value part_of_rows(builder *b, int64_t part) {
    return bp_slice(b->graph, b->ends->images.rows, 3, part * b->model->width, b->model->width);
}

bp_value embed_images(builder *b, bp_value x) {
    if (!rules_of(b))
        return x;
    return add(b, bp_binary(b->graph, BP_OP_MUL, x, b->ends->images.is_text), part_of_rows(b, 0));
}

bp_value add_deep_rows(builder *b, bp_value x) {
    if (!rules_of(b) || b->layer >= rules_of(b)->deep_count)
        return x;
    return add(b, x, keep_needed(b, part_of_rows(b, 1 + b->layer)));
}

/* Of each three pairs, the second is the rows' and the third the columns', while their sections
 * last. */
static bp_value use_axis_factors(builder *b, int axis) {
    const int64_t pairs = b->model->rope.main.dims / 2;
    const int64_t end = MIN(pairs, ROPE_AXES * rules_of(b)->rope_sections[1 + axis]);
    float *fresh;
    bp_value factors = use_constants(b, axis ? "rope_columns" : "rope_rows", BP_TYPE_F32,
                                     bp_shape1(pairs), (void **)&fresh);
    for (int64_t i = 0; fresh && i < pairs; i++)
        fresh[i] = i < end && i % ROPE_AXES == 1 + axis ? 1 : STILL_ROPE_FACTOR;

    if (!b->rope_factors)
        return factors;
    return bp_binary(b->graph, BP_OP_MUL, factors, b->rope_factors);
}

/* Turns add up, so a pair that has been turned by its tile's position goes on by the difference. */
bp_value turn_along_grid(builder *b, bp_value x) {
    if (!rules_of(b) || !rules_of(b)->has_grid_positions)
        return x;

    bp_rope_params params = b->model->rope.main;
    params.magnitude = 1;
    for (int axis = 0; axis < GRID_AXES; axis++)
        x = bp_rope(b->graph, x, b->ends->images.grid[axis], use_axis_factors(b, axis), params);
    return x;
}

bool tiles_see_ahead(const builder *b) {
    /* The tokens that get results are never an image's. */
    if (!rules_of(b) || b->has_only_wanted)
        return false;
    if (rules_of(b)->sight == TILES_SEE_AHEAD_IN_WINDOWS)
        return b->model->layers[b->layer].has_window;
    return rules_of(b)->sight == TILES_SEE_AHEAD;
}

bp_value join_attention(builder *b, bp_value causal, bp_value of_tiles) {
    bp_value is_text =
        bp_reshape(b->graph, b->ends->images.is_text, bp_shape3(b->ends->shape.tokens, 1, 1));
    return add(b, bp_binary(b->graph, BP_OP_MUL, causal, is_text), of_tiles);
}
