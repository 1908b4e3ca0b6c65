/* The shared layers. Only this folder includes it.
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
    bp_status status;
    bp_error *error;
} builder;

/* builder.c: weights and state. A request's layer is always the builder's. */

bool has_failed(const builder *b);
bool layer_has_tensor(const builder *b, weight_request request);
/* Null after a failure, or if it is optional and missing. */
weight *get_weight(builder *b, weight_request request);
weight *get_experts(builder *b, weight_request request);
/* Gives 0 for null. */
bp_value use_weight(builder *b, weight *whole);
/* Some rows as a weight of their own, so that devices pack and fuse them like any other. */
bp_value use_rows(builder *b, weight *whole, int64_t first, int64_t count);
/* A small weight, widened to f32. */
bp_value use_floats(builder *b, weight_request request, int64_t rows, int64_t columns);
/* `slot` is below STATES_PER_LAYER. */
bp_value use_state(builder *b, int slot, const char *name, uint32_t type, bp_shape shape);

/* basics.c */

int64_t features_of(const builder *b, bp_value x);
/* The lowest precision that a product with this matrix may give its activations. */
uint32_t precision_beside(const builder *b, const weight *matrix);
bp_value add(builder *b, bp_value x, bp_value y);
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
/* In the last layer, drops the tokens that get no results. */
bp_value keep_needed(builder *b, bp_value x);

/* kv_cache.c */

/* Writes x [tokens, heads, size] to one of the layer's caches, and gives that as attention takes
 * it. */
bp_value write_cache(builder *b, int slot, const char *name, bp_value x);
/* The attention op's `sequences` for this layer. */
bp_value use_page_table(const builder *b);

/* The mixers. Each takes all tokens, and gives only the needed ones. */

bp_value attention(builder *b, bp_value x);
bp_value state_space(builder *b, bp_value x);

/* feed_forward.c */

bp_value gated_feed_forward(builder *b, bp_value x);
bp_value plain_feed_forward(builder *b, bp_value x);
/* Applies the norm itself, and adds the chosen experts' results to `x`. */
bp_value add_experts(builder *b, bp_value x);

#endif
