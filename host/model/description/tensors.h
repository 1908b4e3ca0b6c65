/* The roles that a model's tensors play, and where a folder keeps them. weights/names.c has each
 * role's name in GGUF, and its usual name in a folder, which is Llama's. */
#ifndef MODEL_TENSORS_H
#define MODEL_TENSORS_H

#include <stdbool.h>

typedef enum {
    /* The model's own. */
    TENSOR_EMBEDDING,
    TENSOR_POSITIONS,
    TENSOR_PADDED_POSITIONS, /* the same, after some rows that no token takes */
    TENSOR_TOKEN_TYPES,
    TENSOR_EMBEDDING_NORM,
    TENSOR_OUTPUT_NORM,
    TENSOR_OUTPUT,
    TENSOR_ROPE_FACTORS,
    TENSOR_ROPE_SHORT_FACTORS,
    TENSOR_ROPE_LONG_FACTORS,
    TENSOR_LAYER_EMBEDDINGS,
    TENSOR_LAYER_PROJECTIONS,
    TENSOR_LAYER_PROJECTIONS_NORM,
    /* What follows the pooling of an embedding model or a reranker. */
    TENSOR_FIRST_DENSE,
    TENSOR_SECOND_DENSE,
    TENSOR_CLASSIFIER,
    TENSOR_CLASSIFIER_NORM,
    TENSOR_CLASSIFIER_OUTPUT,
    /* The norms of each layer. */
    TENSOR_MIXER_NORM,
    TENSOR_AFTER_MIXER_NORM,
    TENSOR_FEED_FORWARD_NORM,
    TENSOR_AFTER_FEED_FORWARD_NORM,
    TENSOR_AFTER_GATED_NORM, /* these three where a layer has both that part and experts */
    TENSOR_EXPERTS_NORM,
    TENSOR_AFTER_EXPERTS_NORM,
    TENSOR_LAYER_SCALE,
    /* A layer's own embedding. */
    TENSOR_LAYER_INPUT_GATE,
    TENSOR_LAYER_INPUT_OUTPUT,
    TENSOR_AFTER_LAYER_INPUT_NORM,
    /* Attention. */
    TENSOR_Q,
    TENSOR_K,
    TENSOR_V,
    TENSOR_QKV, /* all three in one matrix */
    TENSOR_Q_NORM,
    TENSOR_K_NORM,
    TENSOR_ATTENTION_OUTPUT,
    TENSOR_SINKS,
    /* Latent attention. */
    TENSOR_Q_DOWN,
    TENSOR_Q_DOWN_NORM,
    TENSOR_Q_UP,
    TENSOR_LATENT,
    TENSOR_LATENT_NORM,
    TENSOR_LATENT_KEYS,
    TENSOR_LATENT_VALUES,
    TENSOR_LATENT_KEYS_VALUES, /* both in one matrix */
    /* The indexer. */
    TENSOR_INDEX_Q,
    TENSOR_INDEX_K,
    TENSOR_INDEX_QK, /* both in one matrix */
    TENSOR_INDEX_Q_NORM,
    TENSOR_INDEX_K_NORM,
    /* Feed-forward. */
    TENSOR_GATE,
    TENSOR_UP,
    TENSOR_GATE_UP, /* both in one matrix, which GGUF keeps apart */
    TENSOR_DOWN,
    /* Experts. */
    TENSOR_ROUTER,
    TENSOR_ROUTER_NORM,
    TENSOR_CHOICE_BIAS,
    TENSOR_EXPERT_SCALES,
    TENSOR_EXPERT_GATE,
    TENSOR_EXPERT_UP,
    TENSOR_EXPERT_GATE_UP, /* both in one tensor */
    TENSOR_EXPERT_DOWN,
    TENSOR_INTO_EXPERTS, /* to the experts' own width, and back */
    TENSOR_OUT_OF_EXPERTS,
    TENSOR_SHARED_ROUTER,
    TENSOR_SHARED_GATE,
    TENSOR_SHARED_UP,
    TENSOR_SHARED_DOWN,
    /* State space. */
    TENSOR_SSM_INPUT,
    TENSOR_SSM_CONVOLUTION,
    TENSOR_SSM_SELECTION,
    TENSOR_SSM_STEP,
    TENSOR_SSM_DECAY,
    TENSOR_SSM_SKIP,
    TENSOR_SSM_STEP_BIAS,
    TENSOR_SSM_NORM,
    TENSOR_SSM_OUTPUT,
    /* The gated delta net also takes the state space's convolution, decay, step bias, norm and
     * output. */
    TENSOR_DELTA_QKV,
    TENSOR_DELTA_GATE,
    TENSOR_DELTA_QKV_GATE, /* both in one matrix */
    TENSOR_DELTA_STRENGTH,
    TENSOR_DELTA_STEP,
    TENSOR_DELTA_STRENGTH_STEP, /* both in one matrix */
    /* The short convolution. */
    TENSOR_SHORT_INPUT,
    TENSOR_SHORT_CONVOLUTION,
    TENSOR_SHORT_OUTPUT,
    /* Hyper-connections: before the mixer, the feed-forward part and the logits. */
    TENSOR_MIXER_STREAMS_NORM,
    TENSOR_MIXER_STREAMS_DOWN,
    TENSOR_MIXER_STREAMS_UP,
    TENSOR_MIXER_STREAMS_WRITE,
    TENSOR_MIXER_STREAMS_DOWN_WRITE, /* both in one matrix */
    TENSOR_FEED_FORWARD_STREAMS_NORM,
    TENSOR_FEED_FORWARD_STREAMS_DOWN,
    TENSOR_FEED_FORWARD_STREAMS_UP,
    TENSOR_FEED_FORWARD_STREAMS_WRITE,
    TENSOR_FEED_FORWARD_STREAMS_DOWN_WRITE,
    TENSOR_OUTPUT_STREAMS_NORM,
    TENSOR_OUTPUT_STREAMS_DOWN,
    TENSOR_OUTPUT_STREAMS_UP,
    /* Embeddings of n-grams. */
    TENSOR_NGRAM_TABLE,
    TENSOR_NGRAM_KEY,
    TENSOR_NGRAM_VALUE,
    TENSOR_NGRAM_KEY_NORM,
    TENSOR_NGRAM_QUERY_NORM,
    TENSOR_NGRAM_CONVOLUTION_NORM,
    TENSOR_NGRAM_CONVOLUTION,
    /* What the predictor has beyond an ordinary layer. */
    TENSOR_PREDICTOR_TOKEN_NORM,
    TENSOR_PREDICTOR_STATE_NORM,
    TENSOR_PREDICTOR_INPUT,       /* it takes the token's embedding, and then the state before it */
    TENSOR_PREDICTOR_TOKEN_INPUT, /* the same in two matrices */
    TENSOR_PREDICTOR_STATE_INPUT,
    TENSOR_PREDICTOR_OUTPUT_NORM,
    TENSOR_PREDICTOR_STREAMS_NORM,
    TENSOR_PREDICTOR_STREAMS_DOWN,
    TENSOR_PREDICTOR_STREAMS_UP,
    TENSOR_ROLE_COUNT
} tensor_role;

typedef struct {
    const char *usual, *older;
} renaming;

/* How an architecture's files differ from Llama's. All zeros means that they don't. */
typedef struct {
    const char *roots[4];     /* prefixes that a folder's tensors may have, besides "model." */
    const char *layer_prefix; /* what stands before a layer's number, if not "layers." */
    const char *names[TENSOR_ROLE_COUNT];      /* a folder's, without root, layer and ".weight" */
    const char *gguf_names[TENSOR_ROLE_COUNT]; /* likewise */
    const char *experts_prefix; /* what stands before the experts' names, if not "mlp.experts." */
    /* Parts of names that published folders spell otherwise than Transformers does. */
    renaming renamings[4];
    /* A folder's experts are [inputs, outputs], and the gate's outputs alternate with up's. */
    bool interleaves_experts;
    bool transposes;            /* a folder keeps the layers' matrices as [inputs, outputs] */
    bool centres_norms;         /* a folder keeps a norm's weights less 1 */
    bool keeps_predictor_apart; /* a folder has it under "mtp.", and not after the last layer */
    const char *unused[12]; /* shell patterns for tensors, of either format, that needn't be run */
} tensor_layout;

#endif
