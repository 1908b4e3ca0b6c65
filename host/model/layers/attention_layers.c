/* The steps of self-attention, and its cache. */
#include <math.h>

#include "architecture.h"

static bool ends_period(const builder *b, int64_t period) {
    return period && b->layer % period == period - 1;
}

static bool is_windowed(const builder *b) {
    return b->sizes->window && !ends_period(b, b->sizes->window_period);
}

heads split_heads(builder *b, bp_value q, bp_value k, bp_value v) {
    const model_sizes *s = b->sizes;
    heads x;
    x.q = bp_reshape(b->graph, q, bp_shape3(b->tokens, s->heads, s->key_size));
    x.k = bp_reshape(b->graph, k, bp_shape3(b->tokens, s->kv_heads, s->key_size));
    x.v = bp_reshape(b->graph, v, bp_shape3(b->tokens, s->kv_heads, s->value_size));
    return x;
}

static bp_value project_turning(builder *b, bp_value x, names tensor, int64_t count) {
    const model_sizes *s = b->sizes;
    weight_request matrix = {.name = tensor,
                             .rows = count * s->key_size,
                             .changes.paired_head =
                                 b->net->converts && s->gguf_pairs_rows ? s->key_size : 0};
    return linear_part(b, x, matrix, 0, matrix.rows);
}

heads project_heads(builder *b, bp_value x) {
    const model_sizes *s = b->sizes;
    bp_value q = project_turning(b, x, NAMES("attn_q", "self_attn.q_proj"), s->heads);
    bp_value k = project_turning(b, x, NAMES("attn_k", "self_attn.k_proj"), s->kv_heads);
    return split_heads(
        b, q, k, linear(b, x, NAMES("attn_v", "self_attn.v_proj"), s->kv_heads * s->value_size));
}

heads norm_heads(builder *b, heads x) {
    x.q = scaled_rms_norm(b, x.q, NAMES("attn_q_norm", "self_attn.q_norm"), b->sizes->query_factor);
    x.k = rms_norm(b, x.k, NAMES("attn_k_norm", "self_attn.k_norm"));
    return x;
}

heads rotate_heads(builder *b, heads x) {
    if (ends_period(b, b->sizes->rope_period))
        return x;
    bp_rope_params rope = is_windowed(b) ? b->sizes->window_rope : b->sizes->rope;
    bp_value factors = rope_factors(b);
    x.q = bp_rope(b->graph, x.q, b->positions, factors, rope);
    x.k = bp_rope(b->graph, x.k, b->positions, factors, rope);
    return x;
}

static uint32_t cache_type(const bp_context_options *options) {
    if (options->cache == BP_CACHE_Q8_0)
        return BP_TYPE_Q8_0;
    return options->cache == BP_CACHE_AUTO && options->activations == BP_ACTIVATIONS_F32
               ? BP_TYPE_F32
               : BP_TYPE_F16;
}

/* A cache is one page of [heads, rows, size], so that each head reads as one stream. A ring is that
 * page over and over. */
static bp_value write_cache(builder *b, int side, bp_value x, bool is_ring) {
    uint32_t type = cache_type(&b->net->options);
    int64_t size = features_of(b, x);
    if (size % bp_block_values(type))
        REFUSE(b, BP_UNSUPPORTED,
               "a q8_0 cache needs heads of a multiple of 32 values, but these have %jd; use f16",
               (intmax_t)size);
    bp_value cache = layer_state(
        b, side, side ? "value_cache" : "key_cache", type,
        bp_shape3(b->sizes->kv_heads, is_ring ? b->net->ring_rows : b->net->options.length, size));
    return bp_set_rows(b->graph, cache, bp_transpose(b->graph, x, 1, 2),
                       is_ring ? b->ring_positions : b->positions);
}

bp_value attend(builder *b, heads x, names output) {
    const model_sizes *s = b->sizes;
    bool is_ring = is_windowed(b) && b->net->ring_rows;
    bp_value keys = write_cache(b, 0, x.k, is_ring), values = write_cache(b, 1, x.v, is_ring);
    bp_attention_params params = {.scale = s->score_scale != 0 ? s->score_scale
                                                               : 1 / sqrtf((float)s->key_size),
                                  .causal = 1,
                                  .window = is_windowed(b) ? (uint32_t)s->window : 0};
    uint32_t precision =
        b->net->options.activations == BP_ACTIVATIONS_F32 ? BP_PRECISION_F32 : BP_PRECISION_F16;
    bp_value sequence =
        is_ring || !b->net->ring_rows ? b->sequence : bp_slice(b->graph, b->sequence, 3, 0, 4);
    bp_value y = bp_attention(b->graph, x.q, keys, values, sequence, 0, 0, params, precision);
    y = bp_reshape(b->graph, y, bp_shape2(b->tokens, s->heads * s->value_size));
    return linear(b, keep_needed(b, y), output, s->width);
}
