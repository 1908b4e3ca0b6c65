/* The graph of every family's encoder: patches, a stack of layers in which each sees all of its
 * tile, and a merger that makes tokens. Activations are [patches, features]. */
#include <math.h>

#include "tower.h"

/* PyTorch's default, which the norms around the patches' matrix have. */
#define PATCH_NORM_EPSILON 1e-5F

/* Basics ------------------------------------------------------------------------------------- */

static int64_t width_of(const tower_builder *b, bp_value x) {
    return features_of(&b->base, x);
}

static bp_value times(tower_builder *b, bp_value x, tower_matrix matrix) {
    matrix.columns = width_of(b, x);
    weight *whole = get_tower_matrix(b, matrix);
    return bp_matmul(b->base.graph, x, use_weight(&b->base, whole),
                     precision_beside(&b->base, whole));
}

static bp_value plus_bias(tower_builder *b, bp_value y, tower_role role) {
    bp_value bias = use_tower_bias(b, role, width_of(b, y));
    return bias ? add(&b->base, y, bias) : y;
}

/* With 0 outputs, it has as many as the matrix has. */
static bp_value dense(tower_builder *b, bp_value x, tower_role role, int64_t outputs) {
    x = times(b, clip_for(b, x, role, "input"), (tower_matrix){.role = role, .rows = outputs});
    return clip_for(b, plus_bias(b, x, role), role, "output");
}

static bp_value norm_by_mean(tower_builder *b, bp_value x, tower_role role, float epsilon) {
    bp_value scales = use_tower_vector(b, role, width_of(b, x), 0);
    return bp_layer_norm(b->base.graph, x, scales, use_tower_bias(b, role, width_of(b, x)),
                         epsilon);
}

static bp_value usual_norm(tower_builder *b, bp_value x, tower_role role) {
    if (!b->tower->is_like_gemma)
        return norm_by_mean(b, x, role, b->tower->epsilon);
    return bp_rms_norm(b->base.graph, x, use_tower_vector(b, role, width_of(b, x), 0),
                       b->tower->epsilon);
}

/* Patches ------------------------------------------------------------------------------------ */

int64_t taps_of_table(table_kind table) {
    static const int64_t taps[] = {
        [TABLE_BY_PATCH] = 1, [TABLE_INTERPOLATED] = 4, [TABLE_BY_AXIS] = 2, [TABLE_BY_PAIR] = 2};
    return taps[table];
}

static bp_value add_positions(tower_builder *b, bp_value x) {
    bp_graph *graph = b->base.graph;
    weight *table =
        get_tower_matrix(b, (tower_matrix){.role = TOWER_POSITIONS, .columns = b->tower->width});
    if (table)
        b->shared->table_rows = table->shape.dim[2];

    bp_shape shape = bp_graph_shape(graph, b->ends->table_shares);
    bp_value rows = bp_get_rows(graph, use_weight(&b->base, table), b->ends->table_rows);
    rows = bp_reshape(graph, rows, bp_shape3(shape.dim[2], shape.dim[3], b->tower->width));
    return bp_weighted_sum(graph, rows, b->ends->table_shares, x);
}

static bp_value embed_patches(tower_builder *b) {
    const tower_description *tower = b->tower;
    bp_value pixels = b->ends->pixels;
    if (tower->norms_patches)
        pixels = norm_by_mean(b, pixels, TOWER_PIXELS_NORM, PATCH_NORM_EPSILON);

    tower_matrix matrix = {.role = TOWER_PATCHES, .rows = tower->width};
    matrix.frame = tower->has_two_frames;
    bp_value x = plus_bias(b, times(b, pixels, matrix), TOWER_PATCHES);
    if (tower->has_two_frames) {
        matrix.frame = 2;
        x = add(&b->base, x, times(b, pixels, matrix));
    }

    if (!tower->norms_patches)
        return add_positions(b, x);
    x = add_positions(b, norm_by_mean(b, x, TOWER_PATCHES_NORM, PATCH_NORM_EPSILON));
    return norm_by_mean(b, x, TOWER_POSITIONS_NORM, PATCH_NORM_EPSILON);
}

/* Attention ---------------------------------------------------------------------------------- */

/* Each half of the pairs runs through all frequencies, which squaring the base gives the first
 * half, and a factor the second. */
static bp_value turn_half_of_pairs(tower_builder *b, bp_value x, bool is_second) {
    const int64_t pairs = b->tower->head_size / 2;
    const float base = b->tower->rope_base;
    float *fresh;
    bp_value factors = use_constants(&b->base, is_second ? "v.rope_columns" : "v.rope_rows",
                                     BP_TYPE_F32, bp_shape1(pairs), (void **)&fresh);
    const float own_factor = is_second ? 1 / base : 1;
    for (int64_t i = 0; fresh && i < pairs; i++)
        fresh[i] = (i >= pairs / 2) == is_second ? own_factor : STILL_ROPE_FACTOR;

    bp_rope_params params = {
        .dims = (uint32_t)b->tower->head_size, .pairing = BP_ROPE_HALVES, .base = base * base};
    return bp_rope(b->base.graph, x, is_second ? b->ends->columns : b->ends->rows, factors, params);
}

static bp_value turn_half_of_values(tower_builder *b, bp_value x, bool is_second) {
    const int64_t half = b->tower->head_size / 2;
    bp_rope_params params = {
        .dims = (uint32_t)half, .pairing = BP_ROPE_HALVES, .base = b->tower->rope_base};
    x = bp_slice(b->base.graph, x, 3, is_second ? half : 0, half);
    return bp_rope(b->base.graph, x, is_second ? b->ends->rows : b->ends->columns, 0, params);
}

static bp_value turn_by_place(tower_builder *b, bp_value x) {
    if (b->tower->rope == GRID_ROPE_NONE)
        return x;
    if (b->tower->rope == GRID_ROPE_BY_PAIRS)
        return turn_half_of_pairs(b, turn_half_of_pairs(b, x, false), true);

    bp_value first = turn_half_of_values(b, x, false);
    return bp_concat(b->base.graph, first, turn_half_of_values(b, x, true), 3);
}

static bool is_exact(const tower_builder *b) {
    return b->base.net->options.activations == BP_ACTIVATIONS_F32;
}

/* Keys or values as a cache has them, with a page for each tile. */
static bp_value as_pages(tower_builder *b, bp_value x) {
    bp_graph *graph = b->base.graph;
    bp_shape shape =
        bp_shape4(b->ends->tiles, b->ends->tile_patches, b->tower->kv_heads, b->tower->head_size);
    x = bp_transpose(graph, bp_reshape(graph, x, shape), 1, 2);
    return bp_copy(graph, x, is_exact(b) ? BP_TYPE_F32 : BP_TYPE_F16);
}

/* Gives Q, K and V, each as [patches, heads, size]. */
static void project_heads(tower_builder *b, bp_value x, bp_value heads[3]) {
    const tower_description *tower = b->tower;
    const int64_t counts[] = {tower->heads, tower->kv_heads, tower->kv_heads};
    bp_value joined = 0;
    if (tower_has(b, TOWER_QKV))
        joined = dense(b, x, TOWER_QKV, 3 * tower->heads * tower->head_size);

    for (int i = 0; i < 3; i++) {
        int64_t size = counts[i] * tower->head_size;
        if (joined)
            heads[i] = bp_slice(b->base.graph, joined, 3, i * size, size);
        else
            heads[i] = dense(b, x, (tower_role)(TOWER_Q + i), size);
        heads[i] = split_heads(&b->base, heads[i], counts[i]);
    }
}

static bp_value attend_within_tiles(tower_builder *b, bp_value x) {
    enum { Q, K, V };
    const tower_description *tower = b->tower;
    bp_value heads[3];
    project_heads(b, x, heads);

    bp_attention_params params = {.scale = 1 / sqrtf((float)tower->head_size)};
    if (tower->is_like_gemma) {
        params.scale = 1;
        heads[Q] = usual_norm(b, heads[Q], TOWER_Q_NORM);
        heads[K] = usual_norm(b, heads[K], TOWER_K_NORM);
        heads[V] = bp_rms_norm(b->base.graph, heads[V], 0, tower->epsilon);
    }

    heads[Q] = turn_by_place(b, heads[Q]);
    heads[K] = as_pages(b, turn_by_place(b, heads[K]));
    heads[V] = as_pages(b, heads[V]);
    x = bp_attention(b->base.graph, heads[Q], heads[K], heads[V], b->ends->sequences, 0, 0, params,
                     is_exact(b) ? BP_PRECISION_F32 : BP_PRECISION_F16);
    return dense(b, join_heads(&b->base, x), TOWER_ATTENTION_OUTPUT, tower->width);
}

/* Layers ------------------------------------------------------------------------------------- */

static bp_value feed_forward(tower_builder *b, bp_value x) {
    bp_value gate = b->tower->is_like_gemma ? dense(b, x, TOWER_GATE, 0) : 0;
    x = dense(b, x, TOWER_UP, 0);
    if (gate)
        x = bp_binary(b->base.graph, BP_OP_GEGLU_TANH, gate, x);
    else
        x = bp_unary(b->base.graph, b->tower->activation, x);
    return dense(b, x, TOWER_DOWN, b->tower->width);
}

static bp_value add_result(tower_builder *b, bp_value x, bp_value y, tower_role norm_after) {
    if (b->tower->is_like_gemma)
        y = usual_norm(b, y, norm_after);
    return add(&b->base, x, y);
}

static bp_value add_tower_layer(tower_builder *b, bp_value x) {
    bp_value y = attend_within_tiles(b, usual_norm(b, x, TOWER_ATTENTION_NORM));
    x = add_result(b, x, y, TOWER_AFTER_ATTENTION_NORM);

    y = feed_forward(b, usual_norm(b, x, TOWER_FEED_FORWARD_NORM));
    return add_result(b, x, y, TOWER_AFTER_FEED_FORWARD_NORM);
}

/* Mergers ------------------------------------------------------------------------------------ */

static int64_t count_tokens(const tower_builder *b) {
    return b->ends->tiles * b->ends->tile_patches / (b->tower->merge * b->tower->merge);
}

static bp_value join_patches(tower_builder *b, bp_value x) {
    int64_t joined = b->tower->merge * b->tower->merge * b->tower->width;
    return bp_reshape(b->base.graph, x, bp_shape2(count_tokens(b), joined));
}

static bp_value through_two_matrices(tower_builder *b, bp_value x, tower_role up, tower_role down) {
    x = bp_unary(b->base.graph, BP_OP_GELU, dense(b, x, up, width_of(b, x)));
    return dense(b, x, down, b->shared->vision->rules.width);
}

static bp_value average_patches(tower_builder *b, bp_value x) {
    bp_graph *graph = b->base.graph;
    const int64_t count = b->tower->merge * b->tower->merge, width = b->tower->width;
    x = bp_reshape(graph, x, bp_shape3(count_tokens(b), count, width));
    x = bp_window(graph, BP_OP_AVG_POOL, x, (bp_window_params){.size = {(uint32_t)count, 1}});
    return bp_reshape(graph, x, bp_shape2(count_tokens(b), width));
}

static bp_value merge_by_mean(tower_builder *b, bp_value x) {
    const tower_description *tower = b->tower;
    bp_graph *graph = b->base.graph;
    x = average_patches(b, x);
    if (tower->is_like_gemma)
        x = scale_by(&b->base, x, sqrtf((float)tower->width));
    if (tower_has(b, TOWER_CENTRE)) {
        x = bp_binary(graph, BP_OP_SUB, x, use_tower_vector(b, TOWER_CENTRE, tower->width, 0));
        x = bp_binary(graph, BP_OP_MUL, x, use_tower_vector(b, TOWER_SPREAD, tower->width, 0));
    }

    /* A folder keeps these weights less 1. */
    bp_value scales = 0;
    if (b->shared->vision->family->names->folder[TOWER_MERGED_NORM])
        scales = use_tower_vector(b, TOWER_MERGED_NORM, tower->width, 1);
    return times(b, bp_rms_norm(graph, x, scales, tower->epsilon),
                 (tower_matrix){.role = TOWER_OUTPUT,
                                .rows = b->shared->vision->rules.width,
                                .is_transposed = tower->transposes_output});
}

static bp_value merge(tower_builder *b, bp_value x) {
    if (b->shared->vision->family->names->folder[TOWER_FINAL_NORM])
        x = usual_norm(b, x, TOWER_FINAL_NORM);

    if (b->tower->merger == MERGER_MEAN)
        return merge_by_mean(b, x);
    if (b->tower->merger == MERGER_FEED_FORWARD)
        return through_two_matrices(b, join_patches(b, x), TOWER_MERGER_UP, TOWER_OUTPUT);
    return dense(b, join_patches(b, x), TOWER_OUTPUT, b->shared->vision->rules.width);
}

static bp_value merge_deep(tower_builder *b, bp_value x, int64_t merger) {
    b->base.layer = merger;
    x = usual_norm(b, join_patches(b, x), TOWER_DEEP_NORM);
    return through_two_matrices(b, x, TOWER_DEEP_UP, TOWER_DEEP_OUTPUT);
}

/* The whole ---------------------------------------------------------------------------------- */

/* A token's row has what the last layer gives, and then what each of DeepStack's does. */
static bp_value add_tower(tower_builder *b) {
    const int64_t deep_count = b->shared->vision->rules.deep_count;
    bp_value x = embed_patches(b), deep[MOST_DEEP_LAYERS];
    int64_t found = 0;
    for (int64_t layer = 0; layer < b->tower->layer_count && !has_failed(&b->base); layer++) {
        b->base.layer = layer;
        x = add_tower_layer(b, x);
        if (found < deep_count && b->tower->deep_layers[found] == layer) {
            deep[found] = merge_deep(b, x, found);
            found++;
        }
    }

    x = merge(b, x);
    for (int64_t i = 0; i < found; i++)
        x = bp_concat(b->base.graph, x, deep[i], 3);
    return x;
}

static void add_tower_inputs(const tower_description *tower, tower_graph *ends) {
    bp_graph *graph = ends->graph;
    const int64_t patches = ends->tiles * ends->tile_patches, taps = taps_of_table(tower->table);
    const int64_t patch_values = CHANNELS * tower->patch * tower->patch;
    ends->pixels = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(patches, patch_values));
    ends->table_rows = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(patches * taps));
    ends->table_shares = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(patches, taps));
    ends->rows = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(patches));
    ends->columns = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(patches));
    ends->sequences =
        bp_graph_input(graph, BP_TYPE_I32, bp_shape2(ends->tiles, SEQUENCE_PAGES + 1));
}

bp_status build_tower(tower_weights *shared, tower_graph *ends, bp_error *error) {
    tower_builder b = {.base = {.net = &shared->net, .graph = ends->graph, .error = error},
                       .shared = shared,
                       .tower = &shared->vision->tower,
                       .ends = ends};
    add_tower_inputs(b.tower, ends);
    ends->output = bp_graph_output(ends->graph, add_tower(&b));

    TRY(b.base.status);
    TRY(bp_graph_status(ends->graph, error));
    return refuse_unused_tower_tensors(shared, error);
}
