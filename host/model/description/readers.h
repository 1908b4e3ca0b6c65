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
} decoder_defaults;

/* The layers and sizes of a transformer, under Llama's keys. */
bp_status read_decoder_sizes(const settings *from, const decoder_defaults *defaults,
                             model_description *model);
/* Refuses any activation but `expected`. */
bp_status read_activation(const settings *from, const char *folder_key, activation_kind expected,
                          model_description *model);
/* The flags attention_bias and mlp_bias. */
bp_status read_attention_bias(const settings *from, model_description *model);
bp_status read_feed_forward_bias(const settings *from, model_description *model);

/* rope.c. Read the sizes first. */

typedef struct {
    double base;
    double local_base; /* if set, a folder gives layers with a window a RoPE of their own */
    bool gguf_pairs_rows;
    bool may_be_partial;      /* partial_rotary_factor counts */
    bool yarn_means_longrope; /* as in early Phi-3 folders */
    int64_t original_length;  /* if set, the default of original_max_position_embeddings */
} rope_rules;

bp_status read_rope(const settings *from, const rope_rules *rules, model_description *model);
/* Takes RoPE out of some layers: by default, of the last of every `usual_interval`. */
bp_status read_layers_without_rope(const settings *from, int64_t usual_interval,
                                   model_description *model);

/* windows.c. Read the RoPE first. */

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
    bool has_switch;             /* there is no window unless use_sliding_window is set */
    bool reads_layer_types;
} window_rules;

bp_status read_windows(const settings *from, const window_rules *rules, model_description *model);

/* unsupported.c. Neither depends on the architecture. */

/* Refuses a folder that is quantized, or was saved for another task than generating text. */
bp_status refuse_unsupported_folder(const settings *from);
/* Refuses settings that would change the result, and that no layer implements. */
bp_status refuse_unsupported_settings(const settings *from, const model_description *model);

#endif
