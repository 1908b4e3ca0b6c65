/* The shared layers. Only this folder and vision/ include it.
 *
 * Activations are [tokens, features]. As with the graph's own functions, the first failure is kept,
 * and every later step gives 0. So a layer reads as a formula, with no checks between its steps. */
#ifndef MODEL_BUILDER_H
#define MODEL_BUILDER_H

#include "layers.h"

typedef struct {
    network *net;
    const model_description *model;
    bp_graph *graph;
    const network_graph *ends;
    int64_t layer; /* the one being built */
    /* The layers that share a cache leave nothing behind, so they skip tokens that get no results.
     */
    bool has_only_wanted;
    bp_value positions; /* of the tokens that the layer takes */
    /* These are worked out once for all layers, if the model has them. */
    bp_value layer_inputs, rope_factors, query_growth;
    bp_status status;
    bp_error *error;
} builder;

/* builder.c: weights and state. A request's layer is always the builder's. */

bool has_failed(const builder *b);
bool is_folder(const builder *b);
bool layer_has_tensor(const builder *b, weight_request request);
/* Null after a failure, or if it is optional and missing. */
weight *get_weight(builder *b, weight_request request);
weight *get_experts(builder *b, weight_request request);
weight *get_head_matrices(builder *b, weight_request request);
weight *get_sharded_table(builder *b, weight_request request);
/* Gives 0 for null. */
bp_value use_weight(builder *b, weight *whole);
/* Some units as a weight of their own, so that devices pack and fuse them like any other. */
bp_value use_units(builder *b, weight *whole, int64_t first, int64_t count);
/* A small weight, widened to f32. */
bp_value use_floats(builder *b, weight_request request, int64_t rows, int64_t columns);
/* Rows that are no part of the model. See find_constants. */
bp_value use_constants(builder *b, const char *name, uint32_t type, bp_shape shape, void **to_fill);
bp_value use_filled(builder *b, const char *name, int64_t rows, int64_t columns, float value);
/* `slot` is below STATES_PER_LAYER. */
bp_value use_state(builder *b, int slot, const char *name, uint32_t type, bp_shape shape);

/* basics.c */

int64_t features_of(const builder *b, bp_value x);
/* The lowest precision that a product with this matrix may give its activations. */
uint32_t precision_beside(const builder *b, const weight *matrix);
bp_value add(builder *b, bp_value x, bp_value y);
/* A factor of 0 or 1 leaves `x` as it is. */
bp_value scale_by(builder *b, bp_value x, float factor);
/* From [tokens, features] to [tokens, heads, size], and back. */
bp_value split_heads(builder *b, bp_value x, int64_t heads);
bp_value join_heads(builder *b, bp_value x);
/* `count` of a matrix's outputs, from `first` on, without its bias. */
bp_value multiply(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count);
/* A matrix's bias, or 0 if it has none. */
bp_value use_bias(builder *b, weight_request matrix);
/* Adds the part of that bias from `first` on. */
bp_value add_bias(builder *b, bp_value y, weight_request matrix, int64_t first);
/* Both steps, for part of a matrix or for all of it. */
bp_value linear_part(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count);
bp_value linear(builder *b, bp_value x, tensor_role role, int64_t outputs);
/* `factor` multiplies a folder's weights, unless it is 0. */
bp_value rms_norm(builder *b, bp_value x, tensor_role role, float factor);
/* Of the model's own kind. */
bp_value norm(builder *b, bp_value x, tensor_role role);
/* Convolves each channel over the tokens, with `slot` keeping the last few. The bias may be 0. */
bp_value convolve_with(builder *b, int slot, bp_value x, bp_value taps, bp_value bias,
                       bp_conv_params params);
/* The same, with a filter of the model's that has `width` taps. */
bp_value convolve_tokens(builder *b, int slot, bp_value x, weight_request filter, int64_t width,
                         bp_conv_params params);
/* In the last layer, which may be the predictor, drops the tokens that get no results. */
bp_value keep_needed(builder *b, bp_value x);

/* cutting.c. The weights may be null. */

uint64_t find_largest_piece(const bp_host *host);
/* By `count` of the matrix's rows, from `first` on. */
bp_value multiply_pieces(builder *b, bp_value x, weight *matrix, int64_t first, int64_t count);
bp_value look_up_rows(builder *b, weight *table, bp_value ids);
bp_value multiply_by_experts(builder *b, bp_value x, weight *stack, bp_value chosen);

/* adapting.c. Each gives `y` as it is, unless the graph is adapted. */

/* `y` is the product of `x` with the matrix's rows from `first` on. */
bp_value adapt_product(builder *b, bp_value x, bp_value y, weight_request matrix, int64_t first);
/* `y` has the tokens' rows of the embedding. */
bp_value adapt_embedding(builder *b, bp_value y);

/* importance.c */

/* If the network sums squares, adds x's to the matrix's. `chosen` is 0 unless it holds experts. */
void sum_squares(builder *b, weight *matrix, bp_value x, bp_value chosen);

/* images.c. The three that take `x` give it as it is, unless the graph has images. */

void add_image_inputs(const network *net, network_graph *ends);
/* Puts the encoder's rows in place of the embeddings of images' tokens. */
bp_value embed_images(builder *b, bp_value x);
/* DeepStack, after a layer. */
bp_value add_deep_rows(builder *b, bp_value x);
/* Makes the main RoPE into M-RoPE. */
bp_value turn_along_grid(builder *b, bp_value x);
/* If so in this layer, attention that isn't causal gives their results, and zeros for text. */
bool tiles_see_ahead(const builder *b);
bp_value join_attention(builder *b, bp_value causal, bp_value of_tiles);

/* kv_cache.c */

/* Writes x [tokens, heads, size] to one of the layer's caches, and gives that as attention takes
 * it. A graph of whole texts has no cache, and gets x itself. */
bp_value write_cache(builder *b, int slot, const char *name, bp_value x);
/* Likewise, for heads that are `start` and then `end`. */
bp_value write_cache_in_parts(builder *b, int slot, const char *name, bp_value start, bp_value end);
/* Likewise, for a cache that is never quantized. */
bp_value write_float_cache(builder *b, int slot, const char *name, bp_value x);
/* The same view of a cache that an earlier layer has written. */
bp_value read_cache(builder *b, int64_t layer, int slot);
/* The attention op's `sequences` for this layer. */
bp_value use_page_table(const builder *b);
/* Likewise for tiles that see ahead. */
bp_value use_tile_table(const builder *b);

/* embeddings.c */

bp_value embed(builder *b);
/* Each adds to the residual what it makes of the tokens themselves. */
bp_value add_layer_input(builder *b, bp_value x);
bp_value add_ngrams(builder *b, bp_value streams);

/* The mixers. Each takes all tokens, and gives only the needed ones. */

bp_value attention(builder *b, bp_value x);
bp_value latent_attention(builder *b, bp_value x);
bp_value state_space(builder *b, bp_value x);
bp_value mamba2(builder *b, bp_value x);
bp_value delta_net(builder *b, bp_value x);
bp_value short_convolution(builder *b, bp_value x);
/* These only write the layer's cache. */
void cache_attention(builder *b, bp_value x);
void cache_latent_attention(builder *b, bp_value x);

/* predictor.c. `embedded` is what embed gave, and a state is what follows the last layer: normed,
 * or else the streams. */

bool files_hold_predictor(const network *net);
/* For a graph of the model's own layers, which gives `states` for all its tokens. */
void fill_predictors_cache(builder *b, bp_value embedded, bp_value states);
/* For a graph that predicts: what its one layer takes, and what comes of that layer's result. */
bp_value enter_predictor(builder *b, bp_value embedded);
bp_value leave_predictor(builder *b, bp_value x);

/* feed_forward/dense.c */

bp_value activate_by(builder *b, bp_value x, activation_kind activation);
/* Both take the model's. */
bp_value activate(builder *b, bp_value x);
bp_value activate_gated(builder *b, bp_value gate, bp_value up);
bp_value gated_feed_forward(builder *b, bp_value x);
bp_value plain_feed_forward(builder *b, bp_value x);
/* The sigmoid of `share` weighs its result, unless that is 0. */
bp_value shared_expert(builder *b, bp_value x, bp_value share);

/* feed_forward/experts.c. Both apply the norms themselves. */

/* Adds the experts' results to `addend`, which may be 0. */
bp_value mix_experts(builder *b, bp_value x, bp_value addend);
bp_value gated_and_experts(builder *b, bp_value x);

/* texts.c */

static inline bool takes_whole_texts(const builder *b) {
    return b->ends->shape.results == GIVES_POOLED;
}

void add_text_inputs(const network *net, network_graph *ends);
/* Gives the batch's own keys or values [tokens, heads, size] as attention takes them. */
bp_value view_as_pages(builder *b, bp_value x);
/* `params` are those that a causal layer would have. */
bp_value attend_within_texts(builder *b, bp_value q, bp_value keys, bp_value values, bp_value sinks,
                             bp_attention_params params, uint32_t precision);
/* From the last hidden states to a row for each text. */
bp_value apply_head(builder *b, bp_value x);

/* streams.c. The streams are [tokens, count * width]. */

typedef enum { BEFORE_MIXER, BEFORE_FEED_FORWARD, BEFORE_LOGITS, BEFORE_GUESSES } stream_reader;

typedef struct {
    bp_value mix;   /* the part's input, which needs no norm */
    bp_value gates; /* for writing its result back */
} stream_reading;

bp_value spread_streams(builder *b, bp_value x);
/* Norms each stream with weights of its own, and gives [tokens, count, width]. */
bp_value norm_streams(builder *b, bp_value streams, tensor_role role);
stream_reading read_streams(builder *b, bp_value streams, stream_reader reader);
bp_value write_streams(builder *b, bp_value streams, bp_value gates, bp_value y);

#endif
