/* Readers for the settings that architectures share. Each fills in a part of a description.
 *
 * A folder leaves out whatever is the default of its class in Transformers, so each reader takes
 * that class's defaults and habits as rules. */
#ifndef MODEL_DESCRIPTION_READERS_H
#define MODEL_DESCRIPTION_READERS_H

#include "description.h"
#include "settings.h"

/* decoder.c */

/* `fallback` for a folder. GGUF has no defaults for sizes, so there it gives REQUIRED. */
int64_t folder_default(const settings *from, int64_t fallback);
/* Also makes the layers, each like Llama's. */
bp_status read_layer_count(const settings *from, const char *folder_key, int64_t fallback,
                           model_description *model);
void set_all_layers(model_description *model, layer_description layer);

typedef struct {
    int64_t layer_count, width, feed_forward_size, heads;
    int64_t kv_heads;  /* 0 for as many as there are heads */
    int64_t head_size; /* 0 for width / heads */
    int64_t trained_length;
    double epsilon;
    /* GGUF may list the KV heads and feed-forward size of each layer. The model gets the largest.
     */
    bool layers_differ;
    bool has_listed_layers; /* a folder has layer_count layers, whatever num_hidden_layers says */
} decoder_defaults;

/* The layers and sizes of a transformer, under Llama's keys. */
bp_status read_decoder_sizes(const settings *from, const decoder_defaults *defaults,
                             model_description *model);
/* Sets aside the layers that predict further tokens. GGUF counts them among the others. */
bp_status read_prediction_layers(const settings *from, int64_t fallback, model_description *model);
/* After that, and the experts: for a family whose predictor is one more layer of attention. */
void allow_predictor(const settings *from, model_description *model);
/* Refuses any activation but `expected`. */
bp_status read_activation(const settings *from, const char *folder_key, activation_kind expected,
                          model_description *model);
/* Takes any that is known, and by default GELU. */
bp_status choose_activation(const settings *from, setting_key key, activation_kind *activation);
/* The flags attention_bias and mlp_bias. */
bp_status read_attention_bias(const settings *from, model_description *model);
bp_status read_feed_forward_bias(const settings *from, model_description *model);

/* layer_lists.c: settings that have an item for each layer. */

typedef struct {
    const char *name;
    layer_description layer;
} layer_type;

/* Sets each layer to the type that a folder's list names. `types` ends with a null name. */
bp_status read_layer_types(const settings *from, const char *folder_key, const layer_type *types,
                           model_description *model);
/* GGUF gives a layer without attention no KV heads. Such a layer gets `mixer`. */
bp_status read_layers_without_heads(const settings *from, mixer_kind mixer,
                                    model_description *model);

/* Gives a layer's item, or null if memory ran out. */
typedef json_t *layer_item(const model_description *model, const layer_description *layer);
bp_status note_layer_list(const settings *from, const char *gguf_key, layer_item *item_of,
                          const model_description *model);
bp_status note_kv_heads(const settings *from, const model_description *model);
bp_status note_feed_forward_sizes(const settings *from, const model_description *model);
/* For what GGUF shows only by its tensors. `name` follows the layer's number. */
const model_tensor *find_layer_tensor(const settings *from, int64_t layer, const char *name);

/* experts.c */

typedef struct {
    const char *count_key; /* a folder's, unless it has num_local_experts */
    int64_t count, used;
    const char *size_key; /* a folder's, if not moe_intermediate_size */
    int64_t size;
} experts_defaults;

/* How many experts there are and are used, and their size. Read it before the decoder's sizes. */
bp_status read_experts(const settings *from, const experts_defaults *defaults,
                       model_description *model);

typedef struct {
    int64_t groups, groups_used; /* 0 if the family has no groups */
    double share_scale;
    bool gguf_normalises; /* what a GGUF file means if it doesn't say */
} routing_defaults;

/* DeepSeek V3's way to choose: by a sigmoid and a bias, among the best groups. */
bp_status read_grouped_routing(const settings *from, const routing_defaults *defaults,
                               model_description *model);
/* Gives experts to all layers but the first few. */
bp_status read_dense_layers(const settings *from, const char *folder_key, int64_t fallback,
                            model_description *model);

/* rope.c. Read the sizes first. */

typedef struct {
    double base;
    double local_base; /* if set, a folder gives layers with a window a RoPE of their own */
    const char *base_key, *local_base_key; /* an older folder's, if not Gemma's */
    bool gguf_pairs_rows;
    bool may_be_partial;      /* partial_rotary_factor counts */
    bool yarn_means_longrope; /* as in early Phi-3 folders */
    int64_t original_length;  /* if set, the default of original_max_position_embeddings */
    double share;             /* if set, the default of partial_rotary_factor */
    int64_t head_size, local_head_size; /* if set, what RoPE sees in place of a whole key */
    const char *parameters;             /* if set, the default of rope_parameters, as JSON */
    bool may_be_proportional;
    /* If set, GGUF holds mscale_all_dim times this, as yarn_log_multiplier. */
    double log_multiplier_unit;
    bool gguf_mscale_is_all_dim; /* GGUF then implies that mscale is the same, and else that it is 1
                                  */
} rope_rules;

bp_status read_rope(const settings *from, const rope_rules *rules, model_description *model);
/* Takes RoPE out of some layers: by default, of the last of every `usual_interval`. */
bp_status read_layers_without_rope(const settings *from, int64_t usual_interval,
                                   model_description *model);

/* windows.c. Read the RoPE first, or call choose_local_rope after both. */

/* Which of a folder's layers have a window, unless layer_types says. */
typedef enum {
    WINDOWS_NOWHERE, /* whatever the folder says */
    WINDOWS_EVERYWHERE,
    WINDOWS_FROM_A_LAYER_ON, /* from max_window_layers on */
    WINDOWS_BY_PERIOD,       /* all but the last of every sliding_window_pattern */
    WINDOWS_WITHOUT_ROPE
} window_placement;

typedef struct {
    window_placement placement;
    int64_t size;
    int64_t first_layer, period; /* for the placements that need one; GGUF implies the period too */
    const char *size_key, *period_key; /* a folder's, if not Gemma's */
    bool period_starts_without;        /* its first layer has no window, rather than its last */
    bool has_switch;                   /* there is no window unless use_sliding_window is set */
    bool reads_layer_types;
    bool has_fixed_period;    /* a folder has no sliding_window_pattern */
    bool ends_without_window; /* whatever a folder says of its last layer */
} window_rules;

bp_status read_windows(const settings *from, const window_rules *rules, model_description *model);
void choose_local_rope(model_description *model);

/* embedding.c */

/* One of BP_TASK_*. An encoder never generates. */
uint32_t find_task(const bp_model *files, bool is_encoder);
/* Whether it can generate too, as a reranker can that has all of its output matrix. */
bool is_whole_language_model(const bp_model *files, uint32_t task);
/* For the description's task, once its architecture has filled in the rest. */
bp_status read_embedding(const settings *from, model_description *model);

/* modules.c */

/* The module of that kind, or null. */
const json_t *find_module(const json_t *modules, const char *kind);
bp_status read_recipe_modules(model_description *model, bp_error *error);
/* From the full name of one of PyTorch's classes. */
bp_status read_torch_activation(const char *class_name, activation_kind *activation,
                                bp_error *error);

/* unsupported.c. Neither depends on the architecture. */

/* Refuses a folder that is quantized, or was saved for another task than the description's. */
bp_status refuse_unsupported_folder(const settings *from, const model_description *model);
/* Refuses settings that would change the result, and that the architecture hasn't read. */
bp_status refuse_unsupported_settings(const settings *from, const model_description *model);
bp_status refuse_per_layer_config(const settings *from);

#endif
