/* Self-attention, with RoPE and the KV cache. */
#include <math.h>

#include "builder.h"

enum { KEY_SLOT, VALUE_SLOT };

typedef struct {
    bp_value q, k, v;
} projections;

/* Only a conversion reorders rows. A folder runs as it is, with RoPE pairing each head's halves. */
static bp_value project_for_rope(builder *b, bp_value x, tensor_role role, int64_t heads) {
    int64_t size = b->model->attention.key_size;
    weight_request matrix = {.role = role, .rows = heads * size};
    if (b->net->options.is_for_gguf && b->model->rope.gguf_pairs_rows)
        matrix.changes.paired_head = size;
    return linear_part(b, x, matrix, 0, matrix.rows);
}

static projections project_separately(builder *b, bp_value x) {
    const attention_description *sizes = &b->model->attention;
    projections out;
    out.q = project_for_rope(b, x, TENSOR_Q, sizes->heads);
    out.k = project_for_rope(b, x, TENSOR_K, sizes->kv_heads);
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

static projections project_jointly(builder *b, bp_value x) {
    const attention_description *sizes = &b->model->attention;
    int64_t queries = sizes->heads * sizes->key_size;
    int64_t keys = sizes->kv_heads * sizes->key_size;
    int64_t values = sizes->kv_heads * sizes->value_size;
    weight_request joined = {.role = TENSOR_QKV, .rows = queries + keys + values};

    projections out;
    out.q = project_part(b, x, joined, TENSOR_Q, 0, queries);
    out.k = project_part(b, x, joined, TENSOR_K, queries, keys);
    out.v = project_part(b, x, joined, TENSOR_V, queries + keys, values);
    return out;
}

/* Where both forms are missing, the architecture's usual one is what the error should name. */
static bool has_joined_projections(const builder *b) {
    if (layer_has_tensor(b, (weight_request){.role = TENSOR_QKV}))
        return true;

    bool is_usual = b->model->layout->names[TENSOR_QKV] != NULL;
    bool is_folder = b->net->weights.files->config != NULL;
    return is_usual && (is_folder || !layer_has_tensor(b, (weight_request){.role = TENSOR_Q}));
}

/* Each result is [tokens, heads, size]. */
static projections project(builder *b, bp_value x) {
    projections out;
    if (has_joined_projections(b))
        out = project_jointly(b, x);
    else
        out = project_separately(b, x);

    const attention_description *sizes = &b->model->attention;
    int64_t tokens = b->ends->shape.tokens;
    out.q = bp_reshape(b->graph, out.q, bp_shape3(tokens, sizes->heads, sizes->key_size));
    out.k = bp_reshape(b->graph, out.k, bp_shape3(tokens, sizes->kv_heads, sizes->key_size));
    out.v = bp_reshape(b->graph, out.v, bp_shape3(tokens, sizes->kv_heads, sizes->value_size));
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

static projections apply_rope(builder *b, projections x) {
    rope_choice choice = b->model->layers[b->layer].rope;
    if (choice == ROPE_NONE)
        return x;

    bp_rope_params params = b->model->rope.local;
    bp_value factors = 0;
    if (choice == ROPE_MAIN) {
        params = b->model->rope.main;
        factors = use_rope_factors(b);
    }

    x.q = bp_rope(b->graph, x.q, b->ends->positions, factors, params);
    x.k = bp_rope(b->graph, x.k, b->ends->positions, factors, params);
    return x;
}

static bp_value attend(builder *b, bp_value q, bp_value keys, bp_value values) {
    const attention_description *sizes = &b->model->attention;
    bp_attention_params params = {.scale = sizes->score_scale, .causal = 1};
    if (params.scale == 0)
        params.scale = 1 / sqrtf((float)sizes->key_size);
    if (b->model->layers[b->layer].has_window)
        params.window = (uint32_t)sizes->window;

    bool is_exact = b->net->options.activations == BP_ACTIVATIONS_F32;
    return bp_attention(b->graph, q, keys, values, use_page_table(b), 0, 0, params,
                        is_exact ? BP_PRECISION_F32 : BP_PRECISION_F16);
}

bp_value attention(builder *b, bp_value x) {
    const attention_description *sizes = &b->model->attention;
    projections heads = project(b, x);
    if (sizes->norms_heads) {
        heads.q = rms_norm(b, heads.q, TENSOR_Q_NORM, sizes->query_norm_factor);
        heads.k = rms_norm(b, heads.k, TENSOR_K_NORM, 0);
    }
    heads = apply_rope(b, heads);

    bp_value keys = write_cache(b, KEY_SLOT, "key_cache", heads.k);
    bp_value values = write_cache(b, VALUE_SLOT, "value_cache", heads.v);
    bp_value y = attend(b, heads.q, keys, values);

    y = bp_reshape(b->graph, y, bp_shape2(b->ends->shape.tokens, sizes->heads * sizes->value_size));
    return linear(b, keep_needed(b, y), TENSOR_ATTENTION_OUTPUT, b->model->width);
}
