/* The families that have recurrent layers, and what they share. */
#ifndef MODEL_HYBRIDS_H
#define MODEL_HYBRIDS_H

#include "host/model/architectures/architecture.h"

/* mamba.c */

/* A folder's names for the settings of Mamba-2, and its class's defaults. */
typedef struct {
    const char *heads_key, *groups_key, *state_key, *convolution_key, *limits_key;
    int64_t heads, groups, state_size;
} mamba2_rules;

/* Set the inner size of a folder's mixer first. */
bp_status read_mamba2(const settings *from, const mamba2_rules *rules, model_description *model);

/* ngrams.c */

/* Which of Qwen 4's layers read n-grams, and how each hashes them. Read the layers first. */
bp_status read_ngrams(const settings *from, model_description *model);

/* qwen35.c */

/* The sizes and layers of a gated delta net beside gated attention. */
bp_status read_qwen35_layers(const settings *from, const decoder_defaults *defaults,
                             const rope_rules *rope, model_description *model);
/* Read it before the layers. */
bp_status read_qwen35_experts(const settings *from, int64_t count, int64_t used,
                              model_description *model);

#define QWEN35_LAYOUT                                                                              \
    .layout.roots = TEXT_MODEL_ROOTS,                                                              \
    .layout.names[TENSOR_SSM_CONVOLUTION] = "linear_attn.conv1d",                                  \
    .layout.names[TENSOR_SSM_DECAY] = "linear_attn.A_log",                                         \
    .layout.names[TENSOR_SSM_STEP_BIAS] = "linear_attn.dt_bias",                                   \
    .layout.names[TENSOR_SSM_NORM] = "linear_attn.norm",                                           \
    .layout.names[TENSOR_SSM_OUTPUT] = "linear_attn.out_proj",                                     \
    .layout.names[TENSOR_SHARED_GATE] = "mlp.shared_expert.gate_proj",                             \
    .layout.names[TENSOR_SHARED_UP] = "mlp.shared_expert.up_proj",                                 \
    .layout.names[TENSOR_SHARED_DOWN] = "mlp.shared_expert.down_proj",                             \
    .layout.names[TENSOR_PREDICTOR_TOKEN_NORM] = "pre_fc_norm_embedding",                          \
    .layout.names[TENSOR_PREDICTOR_STATE_NORM] = "pre_fc_norm_hidden",                             \
    .layout.names[TENSOR_PREDICTOR_INPUT] = "fc",                                                  \
    .layout.names[TENSOR_PREDICTOR_OUTPUT_NORM] = "norm", .layout.keeps_predictor_apart = true,    \
    .layout.gguf_names[TENSOR_FEED_FORWARD_NORM] = "post_attention_norm",                          \
    .layout.centres_norms = true,                                                                  \
    .layout.unused = {"*visual.*", "mtp.*", "model.mtp.*", "*.ple_embedding.layer_multipliers",    \
                      "*.ple_embedding.ngram_heads_*"}

#endif
