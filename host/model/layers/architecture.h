/* An architecture reads a model's sizes, and builds its graph from the shared layers. Doing so also
 * lists every setting and weight as GGUF has it, which is all that converting a folder needs. */
#ifndef MODEL_ARCHITECTURE_H
#define MODEL_ARCHITECTURE_H

#include "host/model/files/weight.h"

#define MOST_ROPE_PAIRS 512

enum { ROPE_FACTORS, ROPE_FACTORS_SHORT, ROPE_FACTORS_LONG, ROPE_FACTOR_KINDS };

typedef struct {
    int64_t layers, width, ffn, heads, kv_heads, key_size, value_size, trained_length;
    bool length_is_fixed; /* positions are learned, so none exists past the trained length */
    bool is_recurrent;    /* its state sums up all tokens, so none can be taken back */
    float epsilon;
    float query_factor; /* a folder's scale of scores, over the one that GGUF implies */
    float score_scale;  /* 0 for the usual */
    float logit_cap;
    /* With a period, the last layer of each sees everything, or has no rope. */
    int64_t window, window_period, rope_period;
    int64_t experts, experts_used;
    bool shares_add_up; /* those of the chosen experts are scaled to a sum of 1 */
    int64_t inner, conv_width, state_size, step_rank;

    bp_rope_params rope, window_rope;
    bool gguf_pairs_rows; /* GGUF reorders Q and K, so that a rope's partners are neighbours */
    int64_t short_length; /* LongRoPE: the longest context that takes the short factors */
    float rope_factors[ROPE_FACTOR_KINDS][MOST_ROPE_PAIRS]; /* of a folder; zeros if it has none */
} model_sizes;

/* What a setting or tensor is called in GGUF and in a Hugging Face folder. Null if it has no name.
 */
typedef struct {
    const char *gguf, *folder;
} names;
#define NAMES(gguf, folder) ((names){gguf, folder})

typedef struct builder builder;

typedef struct {
    const char *name;
    const char *folder_type;     /* another model_type that means the same */
    const char *folder_roots[4]; /* prefixes that a folder's tensors may have */
    const char *folder_layers;   /* what stands before a layer's number, if not "layers." */
    bool folder_transposes;      /* a folder keeps the layers' matrices as [inputs, outputs] */
    bool folder_centres_norms;   /* a folder keeps a norm's weights less 1 */
    void (*read_sizes)(builder *b, model_sizes *sizes);
    bp_value (*build)(builder *b); /* returns the logits */
} architecture;

extern const architecture llama_architecture, smollm3_architecture, qwen2_architecture,
    qwen3_architecture, qwen3moe_architecture, gemma3_architecture, phi3_architecture,
    gpt2_architecture, mamba_architecture;

/* What a context's graphs share. */
typedef struct {
    const bp_model *model;
    const json_t *config; /* a folder's settings of its text model; null for GGUF */
    const architecture *architecture;
    model_sizes sizes;
    bp_context_options options;
    bool converts; /* weights are wanted as GGUF orders them, and nothing will run */
    bp_session *session;
    json_t *settings; /* by GGUF's key, without the architecture's name */
    weight **weights;
    size_t weight_count, weight_capacity;
    json_t *weight_index;
    bp_resource *states; /* two for each layer */
    int64_t vocabulary_size;
    int64_t ring_rows; /* of a windowed layer's cache; 0 if it is as long as the others */
} network;

/* As with a graph, the first failure sticks, and later steps give 0. */
struct builder {
    network *net;
    const model_sizes *sizes;
    bp_graph *graph;
    int64_t layer;        /* whose tensors are meant; -1 for the model's own */
    int64_t tokens, rows; /* the last `rows` tokens get logits */
    bp_value ids, positions, ring_positions;
    bp_value sequence; /* first query, query count, cache length, and a 0 for each page */
    bp_status status;
    bp_error *error;
};

#define REFUSE(b, ...)                                                                             \
    ((b)->status = (b)->status != BP_OK ? (b)->status : FAIL((b)->error, __VA_ARGS__))
/* Leaves the builder at the model's own tensors. */
#define EACH_LAYER(b, x)                                                                           \
    for ((b)->layer = 0; ((x) && (b)->layer < (b)->sizes->layers) || ((b)->layer = -1, false);     \
         (b)->layer++)

/* network.c. `net` starts with its model and options. Without a host, it can only be built. */
bp_status open_network(network *net, bp_host *host, bp_error *error);
void close_network(network *net);
/* Leaves the graph and its inputs in `b`. The caller destroys the graph, even after a failure. */
bp_status build_network(network *net, uint32_t tokens, uint32_t rows, builder *b, bp_value *logits,
                        bp_error *error);
int64_t sequence_words(const network *net);

/* sizes.c. With REQUIRED as the fallback, a missing setting is an error. A count may be 0 only if
 * its fallback is. What is read is noted for GGUF, unless it is 0. */
#define REQUIRED (-1)
int64_t b_read_count(builder *b, names key, int64_t fallback);
double b_read_real(builder *b, names key, double fallback);
bool b_read_flag(builder *b, names key, bool fallback);
/* Takes over the value. */
void b_note_setting(builder *b, const char *key, json_t *value);
double json_number_or(const json_t *object, const char *key, double fallback);
const model_key *gguf_setting(const builder *b, const char *key);
/* Refuses a folder whose text under `key` is there, but isn't `wanted`. */
void b_require_text(builder *b, const char *key, const char *wanted);
/* Those of a transformer with RMS norms. Sizes that are already set serve as defaults. */
void read_decoder_sizes(builder *b, model_sizes *sizes);

/* rope.c. `sizes->rope.base` is the default, if it is set. */
void read_rope(builder *b, model_sizes *sizes);
bp_value rope_factors(builder *b);

/* weights.c */
typedef struct {
    names name;
    const char *suffix;    /* ".weight" unless given */
    int64_t rows, columns; /* 0 rows takes as many as it has */
    bool is_optional;
    bool as_floats;
    folder_changes changes; /* ignored for GGUF */
    const float *values;    /* worked out from a folder's settings, rather than stored */
} weight_request;

bool has_tensor(const builder *b, names tensor);
/* Null after a failure, or if it is optional and missing. */
weight *find_weight(builder *b, weight_request request);
/* `half` is 0 or 1 where a folder may keep two kinds in one tensor `joined`; otherwise -1. */
weight *find_experts(builder *b, names tensor, const char *joined, int half, int64_t rows,
                     int64_t columns);
bp_value use_weight(builder *b, weight *whole);
/* Some rows as a weight of their own, so that devices pack and fuse them like any other. */
bp_value use_rows(builder *b, weight *whole, int64_t first, int64_t count);
bp_value matrix_of(builder *b, names tensor, int64_t rows, int64_t columns);

/* layers.c. Activations are [tokens, features]. */
#define TOKEN_TABLE NAMES("token_embd", "embed_tokens")
#define ATTENTION_NORM NAMES("attn_norm", "input_layernorm")
#define FEED_FORWARD_NORM NAMES("ffn_norm", "post_attention_layernorm")
#define OUTPUT_NORM NAMES("output_norm", "norm")
int64_t features_of(const builder *b, bp_value x);
bp_value embed(builder *b, names table);
bp_value add(builder *b, bp_value x, bp_value y);
/* Adds the bias, where there is one. */
bp_value linear(builder *b, bp_value x, names tensor, int64_t outputs);
/* The same for a matrix that holds several, with `count` outputs from `first` on. */
bp_value linear_part(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count);
bp_value rms_norm(builder *b, bp_value x, names tensor);
/* `factor` goes into a folder's weights. */
bp_value scaled_rms_norm(builder *b, bp_value x, names tensor, float factor);
bp_value layer_norm(builder *b, bp_value x, names tensor);
bp_value feed_forward(builder *b, bp_value x, uint32_t gating);
/* Adds the chosen experts' results to `x`, which they take through `norm`. */
bp_value add_experts(builder *b, bp_value x, names norm);
/* This layer's first or second state. */
bp_value layer_state(builder *b, int side, const char *name, uint32_t type, bp_shape shape);
/* In the last layer, drops the tokens that get no logits. */
bp_value keep_needed(builder *b, bp_value x);
/* Uses the embedding table where the model has no output matrix. */
bp_value project_logits(builder *b, bp_value x, names table);

/* attention_layers.c. Each is [tokens, heads, size]. */
typedef struct {
    bp_value q, k, v;
} heads;
#define ATTENTION_OUTPUT NAMES("attn_output", "self_attn.o_proj")
heads split_heads(builder *b, bp_value q, bp_value k, bp_value v);
heads project_heads(builder *b, bp_value x);
heads norm_heads(builder *b, heads x);
heads rotate_heads(builder *b, heads x);
/* Writes this layer's cache, attends over it, and projects the tokens that are needed. */
bp_value attend(builder *b, heads x, names output);

#endif
