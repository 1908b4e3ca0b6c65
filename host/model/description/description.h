/* What a model computes, as plain data: its sizes, and the parts of each layer. An architecture
 * fills it in with readers.h, and layers/ builds a graph from it. Wherever there is a choice, zero
 * means what Llama does. This folder touches no weights. */
#ifndef MODEL_DESCRIPTION_H
#define MODEL_DESCRIPTION_H

#include <backplane/backplane.h>

#include "tensors.h"

#define MOST_ROPE_PAIRS 512

/* The part of a layer that carries information between tokens. */
typedef enum { MIXER_ATTENTION, MIXER_STATE_SPACE } mixer_kind;

typedef enum {
    FEED_FORWARD_GATED,   /* down(activation(gate x) * up x) */
    FEED_FORWARD_PLAIN,   /* down(activation(up x)) */
    FEED_FORWARD_EXPERTS, /* a weighted sum of a few gated ones, which a router picks */
    FEED_FORWARD_NONE
} feed_forward_kind;

typedef enum { ROPE_MAIN, ROPE_LOCAL, ROPE_NONE } rope_choice;
typedef enum { NORM_RMS, NORM_LAYER } norm_kind;
typedef enum { ACTIVATION_SILU, ACTIVATION_GELU_TANH } activation_kind;

typedef struct {
    mixer_kind mixer;
    feed_forward_kind feed_forward;
    rope_choice rope;
    bool has_window;
} layer_description;

typedef struct {
    int64_t heads, kv_heads;
    int64_t key_size, value_size; /* of one head */
    int64_t window;               /* tokens that a layer with a window sees; 0 if none has one */
    float score_scale;            /* 0 for 1 / sqrt(key_size) */
    bool norms_heads;             /* each head of Q and K has an RMS norm */
    float query_norm_factor;      /* multiplies a folder's weights of Q's norm; 0 for none */
} attention_description;

/* Divisors of each pair's frequency, which a folder's settings imply and GGUF stores as tensors. */
typedef struct {
    bool is_set;
    float values[MOST_ROPE_PAIRS];
} rope_factors;

typedef struct {
    bp_rope_params main;
    bp_rope_params local; /* it takes no factors */
    /* GGUF reorders the rows of Q and K, so that the two values of a pair are neighbours. */
    bool gguf_pairs_rows;
    rope_factors factors;
    /* LongRoPE: a text of up to this many tokens takes the short factors, and a longer one the
     * long factors. 0 for any other RoPE. */
    int64_t short_length;
    rope_factors short_factors, long_factors;
} rope_description;

typedef struct {
    int64_t size;
    bool joins_gate_and_up; /* TENSOR_UP holds the gate's rows, and then its own */
} feed_forward_description;

typedef struct {
    int64_t count, used, size;
    bool normalises_shares; /* those of the chosen experts are scaled to a sum of 1 */
} experts_description;

typedef struct {
    int64_t inner_size, convolution_width, state_size, step_rank;
} state_space_description;

typedef struct {
    const char *gguf_architecture;
    const tensor_layout *layout;

    int64_t layer_count;
    layer_description *layers; /* on the heap */
    int64_t width;
    int64_t trained_length;

    float embedding_scale;      /* 0 for none */
    bool has_learned_positions; /* then no position exists past the trained length */
    bool may_tie_output;        /* without an output matrix, the embedding table serves as one */
    float logit_cap;            /* 0 for none */

    norm_kind norm;
    float epsilon;
    bool norms_results; /* the mixer and the feed-forward part have a norm after them too */
    activation_kind activation;
    /* Which of a folder's matrices add a bias, if it holds one. In GGUF any may. */
    bool has_bias[TENSOR_ROLE_COUNT];

    attention_description attention;
    rope_description rope;
    feed_forward_description feed_forward;
    experts_description experts;
    state_space_description state_space;
} model_description;

/* Whether a layer's state sums up all tokens, so that none can be taken back. */
bool is_recurrent(const model_description *model);
/* Also after a failure. */
void free_description(model_description *model);

#endif
