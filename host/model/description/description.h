/* What a model computes, as plain data: its sizes, and the parts of each layer. An architecture
 * fills it in with readers.h, and layers/ builds a graph from it. Wherever there is a choice, zero
 * means what Llama does. This folder touches no weights. */
#ifndef MODEL_DESCRIPTION_H
#define MODEL_DESCRIPTION_H

#include <backplane/model.h>
#include <jansson.h>

#include "tensors.h"

#define MOST_ROPE_PAIRS 512

/* The part of a layer that carries information between tokens. */
typedef enum {
    MIXER_ATTENTION,
    MIXER_NONE,
    /* These are recurrent. */
    MIXER_STATE_SPACE, /* Mamba's */
    MIXER_MAMBA2,
    MIXER_DELTA_NET,
    MIXER_SHORT_CONVOLUTION
} mixer_kind;

typedef enum {
    FEED_FORWARD_GATED,             /* down(activation(gate x) * up x) */
    FEED_FORWARD_PLAIN,             /* down(activation(up x)) */
    FEED_FORWARD_EXPERTS,           /* a weighted sum of a few small ones, which a router picks */
    FEED_FORWARD_GATED_AND_EXPERTS, /* both side by side, each between norms of its own */
    FEED_FORWARD_NONE
} feed_forward_kind;

typedef enum { ROPE_MAIN, ROPE_LOCAL, ROPE_NONE } rope_choice;
typedef enum { NORM_RMS, NORM_LAYER } norm_kind;
typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_RELU2,
    ACTIVATION_GELU,
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATION_NONE
} activation_kind;

typedef struct {
    mixer_kind mixer;
    feed_forward_kind feed_forward;
    rope_choice rope;
    bool has_window;
    int64_t kv_heads, head_size, feed_forward_size; /* each 0 for the model's */
    bool keys_are_values;                           /* one matrix gives both */
    bool shares_cache; /* it has no keys or values, and reads those of `cache_layer` */
    int64_t cache_layer;
    bool reads_ngrams;
    bool skips_mixer_norm;
} layer_description;

/* Latent attention caches one short vector for each token, from which every head's key and value
 * follow, and one key for RoPE that all heads share. */
typedef struct {
    int64_t size;       /* 0 for ordinary attention */
    int64_t query_rank; /* 0 if Q is one matrix */
} latent_description;

/* An indexer scores each block of tokens, and attention sees only the best blocks. */
typedef struct {
    int64_t heads; /* 0 for none */
    int64_t head_size;
    int64_t block, budget; /* both in tokens */
} indexer_description;

typedef struct {
    int64_t heads, kv_heads;
    int64_t key_size, value_size; /* of one head */
    int64_t window;               /* tokens that a layer with a window sees; 0 if none has one */
    float score_scale;            /* 0 for 1 / sqrt(key_size) */
    bool norms_heads;             /* each head of Q and K has an RMS norm */
    float query_norm_factor;      /* multiplies a folder's weights of Q's norm; 0 for none */
    bool norms_values;            /* so has each head of V, with no weights */
    bool is_gated;                /* each head of Q is followed by a gate for that head's result */
    bool has_sinks;
    bool is_bidirectional; /* a token sees later ones too, and half of its window lies ahead */
    /* Q is multiplied by 1 + growth * log(1 + floor(position / growth_length)). */
    float growth;
    int64_t growth_length;
    latent_description latent;
    indexer_description indexer;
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
    int64_t original_length;  /* YaRN's; 0 for any other RoPE */
    float all_dims_magnitude; /* YaRN's for mscale_all_dim; 0 if that isn't set */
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
    bool is_plain;             /* the experts have no gate matrix */
    int64_t latent_size;       /* the width that they work at; 0 for the model's */
    bp_swiglu_params clamping; /* zeros for the model's own activation */

    bool scores_by_sigmoid;      /* and not by softmax */
    bool biases_choice;          /* a bias sways which are chosen, but not their shares */
    int64_t groups, groups_used; /* the choice is among the best groups; 0 for no groups */
    bool normalises_shares;      /* those of the chosen experts are scaled to a sum of 1 */
    float share_epsilon;         /* is added to that sum */
    float share_scale;           /* 0 for none */

    int64_t shared_size; /* of an expert that every token goes through; 0 for none */
    bool gates_shared;   /* a sigmoid weighs its result */
} experts_description;

typedef struct {
    int64_t inner_size, convolution_width, state_size;
    int64_t step_rank;               /* Mamba */
    int64_t heads, groups;           /* Mamba-2 */
    float least_step, greatest_step; /* each 0 for no limit */
} state_space_description;

typedef struct {
    int64_t key_heads, value_heads, key_size, value_size, convolution_width;
    bool gates_by_sigmoid; /* and not by SiLU */
} delta_net_description;

/* Hyper-connections: several residual streams, which each part of a layer reads a mix of. */
typedef struct {
    int64_t count; /* 0 for the usual one */
    int64_t rank;
} streams_description;

#define MOST_NGRAM_LAYERS 4
#define LONGEST_NGRAM 8
#define MOST_NGRAM_HEADS 64

/* How one layer hashes the last few tokens into rows of its table, one row for each head. */
typedef struct {
    uint64_t multipliers[LONGEST_NGRAM];
    uint64_t sizes[MOST_NGRAM_HEADS], offsets[MOST_NGRAM_HEADS];
} ngram_hash;

typedef struct {
    int64_t length; /* of the longest n-gram */
    int64_t heads, head_size, convolution_width;
    int64_t end_token;                    /* no n-gram reaches back past it */
    ngram_hash hashes[MOST_NGRAM_LAYERS]; /* for the layers that read n-grams, in order */
} ngrams_description;

/* In the order in which sentence-transformers' older files join them. */
typedef enum {
    POOL_FIRST,
    POOL_MAX,
    POOL_MEAN,
    POOL_SUM_OVER_ROOT, /* the sum, divided by the root of the number of tokens */
    POOL_WEIGHTED_MEAN, /* each token counts as much as its position, from 1 */
    POOL_LAST,
    POOLING_KINDS
} pooling_kind;

#define MOST_HEAD_LAYERS 2

typedef struct {
    tensor_role role;
    int64_t size;
    activation_kind activation;
    bool is_normed; /* after that, by TENSOR_CLASSIFIER_NORM */
} head_layer;

/* How a model that doesn't generate turns its tokens' last hidden states into a vector or a score.
 */
typedef struct {
    uint32_t task;  /* BP_TASK_*; for generating, all else is zero */
    int64_t length; /* the most tokens in a text, unless the caller asks for more */

    /* The results of all poolings are joined, and go through the head's layers. */
    pooling_kind poolings[POOLING_KINDS];
    size_t pooling_count;
    bool skips_prompt; /* its tokens aren't pooled */
    head_layer head[MOST_HEAD_LAYERS];
    size_t head_count;

    int64_t dimensions; /* that are kept of a vector; 0 for all */
    bool normalizes;
    activation_kind score_activation;

    /* A language model may rerank by how much likelier it finds "yes" than "no" as the answer to a
     * question. See settle_question. */
    bool answers;
    int32_t answer_tokens[2];
    char *question; /* on the heap, with "{query}" and "{document}"; null to give it a pair */

    /* What sentence-transformers' files say, in one object that a GGUF file can hold too:
     * "modules" as in bp_model, "settings" from config_sentence_transformers.json, the tokenizer's
     * "length", and the score's "activation". Any may be missing. */
    json_t *recipe;
} embedding_description;

typedef struct {
    const char *gguf_architecture;
    const tensor_layout *layout;

    int64_t layer_count;
    layer_description *layers; /* on the heap */
    /* These follow the others, and guess further tokens. The first is the predictor. */
    int64_t prediction_layers;
    bool may_have_predictor; /* if the files hold one, `layers[layer_count]` describes it */
    int64_t width;
    int64_t trained_length;

    float embedding_scale;      /* 0 for none */
    bool has_learned_positions; /* then no position exists past the trained length */
    int64_t unused_positions;   /* rows that a folder's table has before the first position's */
    int64_t token_types;        /* each has an embedding that is added; 0 for none */
    bool norms_embedding;
    bool may_tie_output;      /* without an output matrix, the embedding table serves as one */
    float logit_cap;          /* 0 for none */
    float logit_scale;        /* 0 for none */
    float residual_scale;     /* of what each part adds to the residual; 0 for none */
    bool scales_layers;       /* each layer has a number that multiplies its result */
    int64_t layer_input_size; /* of each layer's own embedding of the token; 0 for none */

    norm_kind norm;
    float epsilon;
    bool norms_results;   /* the mixer and the feed-forward part have a norm after them too */
    bool norms_residuals; /* the only norms are of the residual, after each part has added to it */
    bool norms_may_lack_bias;
    activation_kind activation;
    /* Which of a folder's matrices add a bias, if it holds one. In GGUF any may. */
    bool has_bias[TENSOR_ROLE_COUNT];

    attention_description attention;
    rope_description rope;
    feed_forward_description feed_forward;
    experts_description experts;
    state_space_description state_space;
    delta_net_description delta_net;
    int64_t short_convolution_width;
    streams_description streams;
    ngrams_description ngrams;
    embedding_description embedding;
} model_description;

/* Whether a layer's state sums up all tokens, so that none can be taken back. */
bool is_recurrent(const model_description *model);
/* How far a token sees each way in a bidirectional layer with a window; 0 if there is none. */
int64_t reach_of_windows(const model_description *model);

/* The texts that may go before an input, by name. Null if there are none. */
json_t *named_prompts(const embedding_description *embedding);
/* Empty if there is none. */
const char *default_prompt(const embedding_description *embedding);
/* Whether only the first or the last token of a text gives the result. */
bool pools_one_token(const embedding_description *embedding);

static inline bool is_weighted_sum(pooling_kind kind) {
    return kind == POOL_MEAN || kind == POOL_SUM_OVER_ROOT || kind == POOL_WEIGHTED_MEAN;
}

/* Also after a failure. */
void free_description(model_description *model);

#endif
