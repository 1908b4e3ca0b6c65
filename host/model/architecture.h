/* An architecture reads a model's sizes, and builds its graph from the shared layers. */
#ifndef MODEL_ARCHITECTURE_H
#define MODEL_ARCHITECTURE_H

#include "files.h"

#define MOST_ROPE_PAIRS 512

typedef struct {
    int64_t layers, width, ffn, heads, kv_heads, key_size, value_size, trained_length;
    bool length_is_fixed; /* positions are learned, so none exists past the trained length */
    float epsilon;
    bp_rope_params rope;
    bool has_rope_factors; /* worked out from a config, rather than stored as a tensor */
    float rope_factors[MOST_ROPE_PAIRS];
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
    const char *folder_root;   /* a prefix that a folder's tensors may or may not have */
    const char *folder_layers; /* what stands before a layer's number */
    bool folder_transposes;    /* a folder keeps the layers' matrices as [inputs, outputs] */
    bp_status (*read_sizes)(const bp_model *model, model_sizes *sizes, bp_error *error);
    bp_value (*build)(builder *b); /* returns the logits */
} architecture;

extern const architecture llama_architecture, gpt2_architecture;

/* sizes.c. With REQUIRED as the fallback, a missing setting is an error. */
#define REQUIRED (-1)
bp_status read_count(const bp_model *model, names key, int64_t fallback, int64_t *count,
                     bp_error *error);
double read_real(const bp_model *model, names key, double fallback);
bp_status read_rope(const bp_model *model, model_sizes *sizes, bp_error *error);

/* How one file tensor reaches a session. It is the `user` of that weight's source. */
typedef struct {
    const model_file *file;
    const model_tensor *tensor;
    bp_resource resource;
} weight_link;

/* What a context's graphs share. */
typedef struct {
    const bp_model *model;
    const architecture *architecture;
    model_sizes sizes;
    bp_context_options options;
    bp_session *session;
    weight_link *weights; /* by the model's tensor */
    bp_resource *caches;  /* keys and values, by layer */
    bp_resource rope_factors;
    int64_t vocabulary_size;
} network;

/* As with a graph, the first failure sticks, and later steps give 0. */
struct builder {
    network *net;
    const model_sizes *sizes;
    bp_graph *graph;
    int64_t layer;        /* whose tensors are meant; -1 for the model's own */
    int64_t tokens, rows; /* the last `rows` tokens get logits */
    bp_value ids, positions, sequences;
    bp_status status;
    bp_error *error;
};

/* weights.c. `suffix` is "weight" or "bias". */
const model_tensor *locate(const builder *b, names tensor, const char *suffix);
/* Pass 0 rows to take as many as it has. */
bp_value matrix_of(builder *b, names tensor, int64_t rows, int64_t columns);
/* Always f32. An optional one that is missing gives 0. */
bp_value vector_of(builder *b, names tensor, const char *suffix, int64_t size, bool optional);

/* layers.c. Activations are [tokens, features]. */
bp_value embed(builder *b, names table);
/* Adds the bias, where there is one. */
bp_value linear(builder *b, bp_value x, names tensor, int64_t outputs);
bp_value rms_norm(builder *b, bp_value x, names tensor);
bp_value layer_norm(builder *b, bp_value x, names tensor);
bp_value add(builder *b, bp_value x, bp_value y);
bp_value split_heads(builder *b, bp_value x, int64_t heads);
bp_value rotate(builder *b, bp_value heads);
/* Writes this layer's cache, and attends over it. Takes heads, and returns them joined. */
bp_value cached_attention(builder *b, bp_value q, bp_value k, bp_value v);
/* In the last layer, drops the tokens that get no logits. */
bp_value keep_needed(builder *b, bp_value x);
/* Uses the embedding table where the model has no output matrix. */
bp_value project_logits(builder *b, bp_value x, names output, names table);

#endif
