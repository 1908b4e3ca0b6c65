/* Self-attention, with RoPE and the KV cache. */
#include <math.h>

#include "mixers.h"

enum { KEY_SLOT, VALUE_SLOT };

/* A layer that shares a cache has no keys or values, and most have no gate. */
typedef struct {
    bp_value q, k, v, gate;
} projections;

typedef struct {
    int64_t heads, kv_heads, key_size, value_size;
    int64_t queries;    /* rows of Q's matrix */
    bool skips_queries; /* only the cache is wanted */
} layer_sizes;

static const layer_description *this_layer(const builder *b) {
    return &b->model->layers[b->layer];
}

static layer_sizes sizes_of_layer(const builder *b) {
    const attention_description *usual = &b->model->attention;
    const layer_description *layer = this_layer(b);
    layer_sizes sizes = {
        .heads = usual->heads,
        .kv_heads = layer->kv_heads ? layer->kv_heads : usual->kv_heads,
        .key_size = layer->head_size ? layer->head_size : usual->key_size,
        .value_size = layer->head_size ? layer->head_size : usual->value_size,
    };
    sizes.queries = sizes.heads * sizes.key_size * (usual->is_gated ? 2 : 1);
    return sizes;
}

/* In a folder RoPE pairs each head's halves, and GGUF may have made those rows neighbours. */
static bp_value project_for_rope(builder *b, bp_value x, tensor_role role, int64_t rows) {
    weight_request matrix = {.role = role, .rows = rows};
    if (b->model->rope.gguf_pairs_rows)
        matrix.changes.paired_head = b->model->attention.key_size;
    return linear_part(b, x, matrix, 0, matrix.rows);
}

/* Published files still hold what a layer would need for a cache of its own. */
static void excuse_keys_and_values(builder *b) {
    static const tensor_role roles[] = {TENSOR_K, TENSOR_V, TENSOR_K_NORM};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        weight_request request = {.role = roles[i], .layer = b->layer};
        excuse_tensor(&b->net->weights, request);
        request.is_bias = true;
        excuse_tensor(&b->net->weights, request);
    }
}

static projections project_separately(builder *b, bp_value x, const layer_sizes *sizes) {
    projections out = {0};
    if (!sizes->skips_queries)
        out.q = project_for_rope(b, x, TENSOR_Q, sizes->queries);
    if (this_layer(b)->shares_cache) {
        excuse_keys_and_values(b);
        return out;
    }

    out.k = project_for_rope(b, x, TENSOR_K, sizes->kv_heads * sizes->key_size);
    out.v = out.k;
    if (!this_layer(b)->keys_are_values)
        out.v = linear(b, x, TENSOR_V, sizes->kv_heads * sizes->value_size);
    return out;
}

/* Some GGUF files join the matrices, and keep the biases apart. */
static bp_value project_part(builder *b, bp_value x, weight_request joined, tensor_role part,
                             int64_t first, int64_t count) {
    if (layer_has_tensor(b, (weight_request){.role = TENSOR_QKV, .is_bias = true}))
        return linear_part(b, x, joined, first, count);

    bp_value y = multiply(b, x, joined, first, count);
    return add_bias(b, y, (weight_request){.role = part, .rows = count}, 0);
}

static projections project_jointly(builder *b, bp_value x, const layer_sizes *sizes) {
    int64_t queries = sizes->queries;
    int64_t keys = sizes->kv_heads * sizes->key_size;
    int64_t values = sizes->kv_heads * sizes->value_size;
    weight_request joined = {.role = TENSOR_QKV, .rows = queries + keys + values};

    projections out = {0};
    if (!sizes->skips_queries)
        out.q = project_part(b, x, joined, TENSOR_Q, 0, queries);
    if (this_layer(b)->shares_cache)
        return out;

    out.k = project_part(b, x, joined, TENSOR_K, queries, keys);
    out.v = project_part(b, x, joined, TENSOR_V, queries + keys, values);
    return out;
}

/* Where both forms are missing, the architecture's usual one is what the error should name. */
static bool has_joined_projections(const builder *b) {
    if (layer_has_tensor(b, (weight_request){.role = TENSOR_QKV}))
        return true;

    bool is_usual = b->model->layout->names[TENSOR_QKV] != NULL;
    return is_usual && (is_folder(b) || !layer_has_tensor(b, (weight_request){.role = TENSOR_Q}));
}

/* Each result is [tokens, heads, size]. */
static projections project(builder *b, bp_value x, const layer_sizes *sizes) {
    projections out;
    if (has_joined_projections(b))
        out = project_jointly(b, x, sizes);
    else
        out = project_separately(b, x, sizes);

    if (out.q)
        out.q = split_heads(b, out.q, sizes->heads);
    if (out.q && b->model->attention.is_gated) {
        out.gate = bp_slice(b->graph, out.q, 3, sizes->key_size, sizes->key_size);
        out.q = bp_slice(b->graph, out.q, 3, 0, sizes->key_size);
    }
    if (out.k) {
        out.k = split_heads(b, out.k, sizes->kv_heads);
        out.v = split_heads(b, out.v, sizes->kv_heads);
    }
    return out;
}

static weight_request request_factors(const rope_description *rope, tensor_role role,
                                      const rope_factors *factors) {
    return (weight_request){.role = role,
                            .rows = 1,
                            .columns = rope->main.dims / 2,
                            .as_floats = true,
                            .values = factors->is_set ? factors->values : NULL};
}

static weight_request request_longrope_factors(const rope_description *rope, bool is_long) {
    if (is_long)
        return request_factors(rope, TENSOR_ROPE_LONG_FACTORS, &rope->long_factors);
    return request_factors(rope, TENSOR_ROPE_SHORT_FACTORS, &rope->short_factors);
}

bp_status read_longrope_factors(network *net, bool is_long, float *factors, bp_error *error) {
    weight *stored;
    TRY(find_weight(&net->weights, request_longrope_factors(&net->model->rope, is_long), &stored,
                    error));
    return read_weight(stored, 0, weight_bytes(stored), factors, error);
}

/* The main RoPE's, or 0 if it has none. */
static bp_value use_rope_factors(builder *b) {
    const rope_description *rope = &b->model->rope;
    if (rope->short_length) {
        /* The choice between them changes with the text's length, so the graph takes an input.
         * They are still checked and listed here. */
        get_weight(b, request_longrope_factors(rope, false));
        get_weight(b, request_longrope_factors(rope, true));
        return b->ends->rope_factors;
    }

    weight_request request = request_factors(rope, TENSOR_ROPE_FACTORS, &rope->factors);
    request.is_optional = true;
    return use_weight(b, get_weight(b, request));
}

bp_value apply_rope(builder *b, bp_value x, bp_value positions) {
    rope_choice choice = this_layer(b)->rope;
    if (choice == ROPE_NONE)
        return x;
    if (choice == ROPE_LOCAL)
        return bp_rope(b->graph, x, positions, 0, b->model->rope.local);

    if (!b->rope_factors)
        b->rope_factors = use_rope_factors(b);
    return turn_along_grid(b,
                           bp_rope(b->graph, x, positions, b->rope_factors, b->model->rope.main));
}

/* Gives [tokens, 1, 1]. The half keeps rounding from moving a position across a step. */
static bp_value query_growth(builder *b) {
    const attention_description *sizes = &b->model->attention;
    float length = (float)sizes->growth_length;
    bp_value x = bp_copy(b->graph, b->ends->positions, BP_TYPE_F32);
    x = bp_copy(b->graph, bp_scale(b->graph, x, 1 / length, 1 + 0.5F / length), BP_TYPE_I32);

    x = bp_unary(b->graph, BP_OP_LOG, bp_copy(b->graph, x, BP_TYPE_F32));
    x = bp_scale(b->graph, x, sizes->growth, 1);
    return bp_reshape(b->graph, x, bp_shape3(b->ends->shape.tokens, 1, 1));
}

bp_value attend(builder *b, bp_value q, bp_value keys, bp_value values, bp_value mask,
                int64_t key_size) {
    const attention_description *sizes = &b->model->attention;
    bp_attention_params params = {.scale = sizes->score_scale, .causal = 1};
    if (params.scale == 0)
        params.scale = 1 / sqrtf((float)key_size);
    if (this_layer(b)->has_window)
        params.window = (uint32_t)sizes->window;

    if (sizes->growth != 0 && !b->query_growth)
        b->query_growth = query_growth(b);
    if (b->query_growth)
        q = bp_binary(b->graph, BP_OP_MUL, q, b->query_growth);

    bp_value sinks = 0;
    if (sizes->has_sinks)
        sinks = use_floats(b, (weight_request){.role = TENSOR_SINKS}, 1, sizes->heads);

    bool is_exact = b->net->options.activations == BP_ACTIVATIONS_F32;
    uint32_t precision = is_exact ? BP_PRECISION_F32 : BP_PRECISION_F16;
    if (takes_whole_texts(b))
        return attend_within_texts(b, q, keys, values, sinks, params, precision);

    bp_value y =
        bp_attention(b->graph, q, keys, values, use_page_table(b), mask, sinks, params, precision);
    if (!tiles_see_ahead(b))
        return y;

    params.causal = 0;
    return join_attention(
        b, y,
        bp_attention(b->graph, q, keys, values, use_tile_table(b), mask, sinks, params, precision));
}

static projections norm_and_turn(builder *b, projections heads) {
    const attention_description *sizes = &b->model->attention;
    if (sizes->norms_heads && heads.q)
        heads.q = rms_norm(b, heads.q, TENSOR_Q_NORM, sizes->query_norm_factor);
    if (sizes->norms_heads && heads.k)
        heads.k = rms_norm(b, heads.k, TENSOR_K_NORM, 0);

    if (heads.q)
        heads.q = apply_rope(b, heads.q, b->positions);
    if (heads.k)
        heads.k = apply_rope(b, heads.k, b->positions);
    return heads;
}

/* Replaces the new keys and values with the whole cache. */
static projections add_to_cache(builder *b, projections heads) {
    const layer_description *layer = this_layer(b);
    if (layer->shares_cache) {
        heads.k = read_cache(b, layer->cache_layer, KEY_SLOT);
        heads.v = read_cache(b, layer->cache_layer, VALUE_SLOT);
        return heads;
    }

    heads.k = write_cache(b, KEY_SLOT, "key_cache", heads.k);
    if (b->model->attention.norms_values)
        heads.v = bp_rms_norm(b->graph, heads.v, 0, b->model->epsilon);
    heads.v = write_cache(b, VALUE_SLOT, "value_cache", heads.v);
    return heads;
}

bp_value attention(builder *b, bp_value x) {
    layer_sizes sizes = sizes_of_layer(b);
    projections heads = add_to_cache(b, norm_and_turn(b, project(b, x, &sizes)));

    bp_value mask = 0;
    if (b->model->attention.indexer.heads)
        mask = index_blocks(b, x);
    bp_value y = attend(b, heads.q, heads.k, heads.v, mask, sizes.key_size);
    if (heads.gate)
        y = bp_binary(b->graph, BP_OP_GLU, heads.gate, y);
    return linear(b, keep_needed(b, join_heads(b, y)), TENSOR_ATTENTION_OUTPUT, b->model->width);
}

void cache_attention(builder *b, bp_value x) {
    layer_sizes sizes = sizes_of_layer(b);
    sizes.skips_queries = true;
    add_to_cache(b, norm_and_turn(b, project(b, x, &sizes)));
    if (b->model->attention.indexer.heads)
        cache_block_keys(b, x);
}
