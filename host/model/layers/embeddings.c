/* What the tokens themselves bring: the first embedding, each layer's own, and those of n-grams. */
#include <float.h>
#include <math.h>

#include "builder.h"
#include "support/half.h"

/* The mixer has the first two. Attention with an indexer needs all four, and so can't read n-grams.
 */
enum { RECENT_TOKENS_SLOT = 2, NGRAM_CONVOLUTION_SLOT };

static weight *get_table(builder *b, tensor_role role, int64_t columns) {
    return get_weight(b, (weight_request){.role = role, .columns = columns});
}

/* Gives [tokens, layers * size]. */
static bp_value embed_for_layers(builder *b, bp_value x) {
    const model_description *model = b->model;
    int64_t size = model->layer_input_size, layers = model->layer_count;
    weight *table = get_table(b, TENSOR_LAYER_EMBEDDINGS, layers * size);
    bp_value own = scale_by(b, look_up_rows(b, table, b->ends->ids), sqrtf((float)size));

    x = linear(b, x, TENSOR_LAYER_PROJECTIONS, layers * size);
    x = split_heads(b, scale_by(b, x, 1 / sqrtf((float)model->width)), layers);
    x = join_heads(b, norm(b, x, TENSOR_LAYER_PROJECTIONS_NORM));
    return scale_by(b, add(b, x, own), (float)M_SQRT1_2);
}

static bp_value add_position(builder *b, bp_value x) {
    const model_description *model = b->model;
    weight_request table = {.role = TENSOR_POSITIONS,
                            .rows = model->trained_length,
                            .columns = model->width,
                            .joined = {TENSOR_PADDED_POSITIONS, model->unused_positions,
                                       model->unused_positions + model->trained_length}};
    return add(b, x,
               bp_get_rows(b->graph, use_weight(b, get_weight(b, table)), b->ends->positions));
}

bp_value embed(builder *b) {
    const model_description *model = b->model;
    weight *table = get_table(b, TENSOR_EMBEDDING, model->width);
    if (table)
        b->net->vocabulary_size = table->shape.dim[2];

    bp_value x = adapt_embedding(b, look_up_rows(b, table, b->ends->ids));
    x = embed_images(b, scale_by(b, x, model->embedding_scale));
    if (model->token_types) {
        table = get_table(b, TENSOR_TOKEN_TYPES, model->width);
        x = add(b, x, look_up_rows(b, table, b->ends->texts.types));
    }
    if (model->has_learned_positions)
        x = add_position(b, x);
    if (model->norms_embedding)
        x = norm(b, x, TENSOR_EMBEDDING_NORM);

    if (model->layer_input_size)
        b->layer_inputs = embed_for_layers(b, x);
    return x;
}

bp_value add_layer_input(builder *b, bp_value x) {
    int64_t size = b->model->layer_input_size;
    bp_value own = keep_needed(b, bp_slice(b->graph, b->layer_inputs, 3, b->layer * size, size));

    bp_value y = activate_gated(b, linear(b, x, TENSOR_LAYER_INPUT_GATE, size), own);
    y = linear(b, y, TENSOR_LAYER_INPUT_OUTPUT, b->model->width);
    return add(b, x, norm(b, y, TENSOR_AFTER_LAYER_INPUT_NORM));
}

/* Column i has the token i places back, or -1 before the start. A convolution with one tap for each
 * column does the shifting, so that earlier tokens are kept like any other recurrent state. */
static bp_value recent_tokens(builder *b) {
    int64_t length = b->model->ngrams.length;
    float *fresh;
    bp_value taps =
        use_constants(b, "ngram_shifts", BP_TYPE_F32, bp_shape2(length, length), (void **)&fresh);
    for (int64_t i = 0; fresh && i < length; i++)
        fresh[i * length + length - 1 - i] = 1;

    bp_value x = bp_copy(b->graph, b->ends->ids, BP_TYPE_F32);
    x = bp_reshape(b->graph, x, bp_shape2(b->ends->shape.tokens, 1));
    x = add(b, x, use_filled(b, "ngram_ones", 1, length, 1));
    x = convolve_with(b, RECENT_TOKENS_SLOT, x, taps, 0, (bp_conv_params){0});
    return bp_copy(b->graph, bp_scale(b->graph, x, 1, -1), BP_TYPE_I32);
}

static bp_value use_hash(builder *b, const ngram_hash *hash) {
    int64_t length = b->model->ngrams.length, heads = b->model->ngrams.heads;
    char name[48];
    format_into(name, sizeof name, "blk.%jd.ngram_hash", (intmax_t)b->layer);
    uint32_t *words;
    bp_value constants =
        use_constants(b, name, BP_TYPE_I32, bp_shape1(2 * length + 2 * heads), (void **)&words);
    if (!words)
        return constants;

    for (int64_t i = 0; i < length; i++) {
        words[2 * i] = (uint32_t)hash->multipliers[i];
        words[2 * i + 1] = (uint32_t)(hash->multipliers[i] >> 32);
    }
    for (int64_t i = 0; i < heads; i++) {
        words[2 * length + i] = (uint32_t)hash->sizes[i];
        words[2 * length + heads + i] = (uint32_t)hash->offsets[i];
    }
    return constants;
}

/* Looks each code of the rows up among the 256 values that it can stand for. */
static bp_value decode_fp8(builder *b, bp_value rows, fp8_rows form) {
    char name[48];
    format_into(name, sizeof name, "blk.%jd.ngram_values", (intmax_t)b->layer);
    float *fresh;
    bp_value values = use_constants(b, name, BP_TYPE_F32, bp_shape2(256, 1), (void **)&fresh);

    /* E4M3 is f16 with fewer bits, and an exponent whose bias is less by 8. */
    for (uint32_t code = 0; fresh && code < 256; code++)
        fresh[code] = 256 * f16_to_float((code & 128) << 8 | (code & 127) << 7) * form.scale;

    const int64_t count = bp_graph_shape(b->graph, rows).dim[2] * form.columns;
    bp_value codes = bp_scale(b->graph, bp_slice(b->graph, rows, 3, 0, form.columns), 1, 128);
    codes = bp_reshape(b->graph, bp_copy(b->graph, codes, BP_TYPE_I32), bp_shape1(count));
    return bp_get_rows(b->graph, values, codes);
}

static bp_value look_up_ngrams(builder *b) {
    const ngrams_description *ngrams = &b->model->ngrams;
    const ngram_hash *hash = ngrams->hashes;
    for (int64_t i = 0; i < b->layer; i++)
        hash += b->model->layers[i].reads_ngrams;

    weight *table =
        get_sharded_table(b, (weight_request){.role = TENSOR_NGRAM_TABLE,
                                              .columns = ngrams->head_size,
                                              .is_first_table = hash == ngrams->hashes});
    for (int64_t i = 0; table && i < ngrams->heads && !has_failed(b); i++)
        if (hash->offsets[i] + hash->sizes[i] > (uint64_t)table->shape.dim[2])
            b->status = FAIL(b->error, BP_INVALID, "the table %s has too few rows for its heads",
                             table->name);

    int64_t tokens = b->ends->shape.tokens;
    bp_value recent = recent_tokens(b);
    bp_value rows = bp_hash_ngrams(b->graph, recent, use_hash(b, hash), (int32_t)ngrams->end_token);
    rows = bp_reshape(b->graph, rows, bp_shape1(tokens * ngrams->heads));
    bp_value x = look_up_rows(b, table, rows);
    if (table && table->fp8.columns)
        x = decode_fp8(b, x, table->fp8);
    return bp_reshape(b->graph, x, bp_shape2(tokens, ngrams->heads * ngrams->head_size));
}

/* sign(x) * sqrt(max(|x|, 1e-6)) */
static bp_value signed_root(builder *b, bp_value x) {
    bp_value sign = bp_clamp(b->graph, scale_by(b, x, 1e20F), -1, 1);
    bp_value size = bp_clamp(b->graph, bp_binary(b->graph, BP_OP_MUL, x, sign), 1e-6F, FLT_MAX);
    return bp_binary(b->graph, BP_OP_MUL, bp_unary(b->graph, BP_OP_SQRT, size), sign);
}

bp_value add_ngrams(builder *b, bp_value streams) {
    const model_description *model = b->model;
    bp_value x = look_up_ngrams(b);
    bp_value key = linear(b, x, TENSOR_NGRAM_KEY, model->streams.count * model->width);
    bp_value value = linear(b, x, TENSOR_NGRAM_VALUE, model->width);

    /* Each stream takes the value as far as it agrees with its key. */
    key = norm_streams(b, key, TENSOR_NGRAM_KEY_NORM);
    bp_value query = norm_streams(b, streams, TENSOR_NGRAM_QUERY_NORM);
    bp_value gate = bp_unary(b->graph, BP_OP_SUM, bp_binary(b->graph, BP_OP_MUL, key, query));
    gate = signed_root(b, scale_by(b, gate, 1 / sqrtf((float)model->width)));
    value = join_heads(b, bp_binary(b->graph, BP_OP_GLU, gate, split_heads(b, value, 1)));

    bp_value y = join_heads(b, norm_streams(b, value, TENSOR_NGRAM_CONVOLUTION_NORM));
    y = convolve_tokens(b, NGRAM_CONVOLUTION_SLOT, y,
                        (weight_request){.role = TENSOR_NGRAM_CONVOLUTION},
                        model->ngrams.convolution_width,
                        (bp_conv_params){BP_OP_SILU, (uint32_t)model->ngrams.length});
    return add(b, streams, add(b, value, y));
}
