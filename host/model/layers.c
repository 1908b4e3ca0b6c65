/* The layers that architectures share. */
#include <math.h>

#include "architecture.h"

static int64_t features_of(const builder *b, bp_value x) {
    return bp_graph_shape(b->graph, x).dim[3];
}

static uint32_t precision_beside(const builder *b, bp_value weight) {
    uint32_t type = bp_tensor_at(bp_graph_contents(b->graph), weight)->type;
    switch (b->net->options.activations) {
    case BP_ACTIVATIONS_F32: return BP_PRECISION_F32;
    case BP_ACTIVATIONS_F16: return BP_PRECISION_F16;
    case BP_ACTIVATIONS_Q8: return BP_PRECISION_Q8;
    default: return bp_block_values(type) > 1 ? BP_PRECISION_Q8 : BP_PRECISION_F16;
    }
}

bp_value embed(builder *b, names table) {
    bp_value rows = matrix_of(b, table, 0, b->sizes->width);
    b->net->vocabulary_size = bp_graph_shape(b->graph, rows).dim[2];
    return bp_get_rows(b->graph, rows, b->ids);
}

bp_value add(builder *b, bp_value x, bp_value y) {
    return bp_binary(b->graph, BP_OP_ADD, x, y);
}

bp_value linear(builder *b, bp_value x, names tensor, int64_t outputs) {
    if (!x)
        return 0;
    bp_value weight = matrix_of(b, tensor, outputs, features_of(b, x)),
             bias = vector_of(b, tensor, "bias", outputs, true);
    bp_value y = bp_matmul(b->graph, x, weight, precision_beside(b, weight));
    return bias ? add(b, y, bias) : y;
}

bp_value rms_norm(builder *b, bp_value x, names tensor) {
    return x ? bp_rms_norm(b->graph, x, vector_of(b, tensor, "weight", features_of(b, x), false),
                           b->sizes->epsilon)
             : 0;
}

bp_value layer_norm(builder *b, bp_value x, names tensor) {
    if (!x)
        return 0;
    bp_value weight = vector_of(b, tensor, "weight", features_of(b, x), false);
    return bp_layer_norm(b->graph, x, weight,
                         vector_of(b, tensor, "bias", features_of(b, x), false), b->sizes->epsilon);
}

bp_value split_heads(builder *b, bp_value x, int64_t heads) {
    return bp_reshape(b->graph, x, bp_shape3(b->tokens, heads, features_of(b, x) / heads));
}

static bp_value rope_factors(builder *b) {
    network *net = b->net;
    int64_t pairs = b->sizes->rope.dims / 2, layer = b->layer;
    if (b->sizes->has_rope_factors) {
        bp_source source = {.size = sizeof source, .data = b->sizes->rope_factors};
        if (b->status == BP_OK && !net->rope_factors)
            b->status =
                bp_session_add_weight(net->session, "rope factors", BP_TYPE_F32, bp_shape1(pairs),
                                      &source, &net->rope_factors, b->error);
        return bp_graph_use(b->graph, net->rope_factors);
    }
    b->layer = -1;
    bp_value stored = vector_of(b, NAMES("rope_freqs", NULL), "weight", pairs, true);
    b->layer = layer;
    return stored;
}

bp_value rotate(builder *b, bp_value heads) {
    return bp_rope(b->graph, heads, b->positions, rope_factors(b), b->sizes->rope);
}

/* A cache is one page of [heads, length, size], so that each head reads as one stream. */
static bp_value write_cache(builder *b, int side, bp_value heads) {
    bp_resource *cache = &b->net->caches[2 * b->layer + side];
    if (heads && b->status == BP_OK && !*cache) {
        char name[48];
        uint32_t type =
            b->net->options.activations == BP_ACTIVATIONS_F32 ? BP_TYPE_F32 : BP_TYPE_F16;
        format_into(name, sizeof name, "%s cache %jd", side ? "value" : "key", (intmax_t)b->layer);
        b->status = bp_session_add_state(
            b->net->session, name, type,
            bp_shape3(b->sizes->kv_heads, b->net->options.length, features_of(b, heads)), cache,
            b->error);
    }
    return bp_set_rows(b->graph, bp_graph_use(b->graph, *cache),
                       bp_transpose(b->graph, heads, 1, 2), b->positions);
}

bp_value cached_attention(builder *b, bp_value q, bp_value k, bp_value v) {
    bp_value keys = write_cache(b, 0, k), values = write_cache(b, 1, v);
    bp_attention_params params = {.scale = 1 / sqrtf((float)b->sizes->key_size), .causal = 1};
    uint32_t precision =
        b->net->options.activations == BP_ACTIVATIONS_F32 ? BP_PRECISION_F32 : BP_PRECISION_F16;
    bp_value heads = bp_attention(b->graph, q, keys, values, b->sequences, 0, 0, params, precision);
    return bp_reshape(b->graph, heads,
                      bp_shape2(b->tokens, b->sizes->heads * b->sizes->value_size));
}

bp_value keep_needed(builder *b, bp_value x) {
    return b->layer == b->sizes->layers - 1 && b->rows < b->tokens
               ? bp_slice(b->graph, x, 2, b->tokens - b->rows, b->rows)
               : x;
}

bp_value project_logits(builder *b, bp_value x, names output, names table) {
    bool tied = !locate(b, output, "weight");
    const json_t *config = b->net->model->config;
    /* A folder says whether it is tied; one that isn't must not quietly run on the wrong matrix. */
    if (json_is_boolean(json_object_get(config, "tie_word_embeddings")))
        tied = json_is_true(json_object_get(config, "tie_word_embeddings"));
    return linear(b, x, tied ? table : output, b->net->vocabulary_size);
}
