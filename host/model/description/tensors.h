/* The roles that a model's tensors play, and where a folder keeps them. layers/weights.c has each
 * role's name in GGUF, and its usual name in a folder, which is Llama's. */
#ifndef MODEL_TENSORS_H
#define MODEL_TENSORS_H

#include <stdbool.h>

typedef enum {
    /* The model's own. */
    TENSOR_EMBEDDING,
    TENSOR_POSITIONS,
    TENSOR_OUTPUT_NORM,
    TENSOR_OUTPUT,
    TENSOR_ROPE_FACTORS,
    TENSOR_ROPE_SHORT_FACTORS,
    TENSOR_ROPE_LONG_FACTORS,
    /* The norms of each layer. */
    TENSOR_MIXER_NORM,
    TENSOR_AFTER_MIXER_NORM,
    TENSOR_FEED_FORWARD_NORM,
    TENSOR_AFTER_FEED_FORWARD_NORM,
    /* Attention. */
    TENSOR_Q,
    TENSOR_K,
    TENSOR_V,
    TENSOR_QKV, /* all three in one matrix */
    TENSOR_Q_NORM,
    TENSOR_K_NORM,
    TENSOR_ATTENTION_OUTPUT,
    /* Feed-forward. */
    TENSOR_GATE,
    TENSOR_UP,
    TENSOR_DOWN,
    TENSOR_ROUTER,
    TENSOR_EXPERT_GATE,
    TENSOR_EXPERT_UP,
    TENSOR_EXPERT_GATE_UP, /* both in one tensor */
    TENSOR_EXPERT_DOWN,
    /* State space. */
    TENSOR_SSM_INPUT,
    TENSOR_SSM_CONVOLUTION,
    TENSOR_SSM_SELECTION,
    TENSOR_SSM_STEP,
    TENSOR_SSM_DECAY,
    TENSOR_SSM_SKIP,
    TENSOR_SSM_OUTPUT,
    TENSOR_ROLE_COUNT
} tensor_role;

/* How an architecture's files differ from Llama's. All zeros means that they don't. */
typedef struct {
    const char *roots[4];     /* prefixes that a folder's tensors may have, besides "model." */
    const char *layer_prefix; /* what stands before a layer's number, if not "layers." */
    const char *names[TENSOR_ROLE_COUNT]; /* a folder's, without root, layer and ".weight" */
    bool transposes;       /* a folder keeps the layers' matrices as [inputs, outputs] */
    bool centres_norms;    /* a folder keeps a norm's weights less 1 */
    const char *unused[8]; /* shell patterns for tensors, of either format, that needn't be run */
} tensor_layout;

#endif
