/* An encoder and its processor as plain data, and the families that fill those in. Only this folder
 * includes it. Wherever there is a choice, zero means what SigLIP does. */
#ifndef VISION_FAMILY_H
#define VISION_FAMILY_H

#include "host/model/description/settings.h"
#include "vision.h"

#define MOST_DEEP_LAYERS 16

/* The processor ------------------------------------------------------------------------------ */

typedef enum {
    SIZE_FIXED,      /* one square tile */
    SIZE_IN_TILES,   /* square tiles, at a fixed length of the longer side */
    SIZE_WITHIN,     /* one tile of nearly the image's own size, within limits */
    SIZE_FILLS_LIMIT /* one tile of as many pixels as are allowed */
} sizing_kind;

typedef struct {
    sizing_kind sizing;
    resize_filter filter;
    int64_t tile_side, longest_side;   /* in pixels, for the first two kinds */
    bool shows_parts;                  /* for the second */
    int64_t least_pixels, most_pixels; /* for the last two */

    /* The encoder takes a byte times the first, plus the second. */
    double factors[CHANNELS], offsets[CHANNELS];
} processor_description;

/* The encoder -------------------------------------------------------------------------------- */

/* How a patch finds its rows in the table of learned positions. */
typedef enum {
    TABLE_BY_PATCH,     /* it has one for each patch */
    TABLE_INTERPOLATED, /* it is a square, which is stretched over the tile */
    TABLE_BY_AXIS,      /* it has those of all columns, and then those of all rows */
    TABLE_BY_PAIR       /* it has a column's and a row's in turn */
} table_kind;

/* RoPE turns half of a head by the patch's row, and half by its column. */
typedef enum {
    GRID_ROPE_NONE,
    GRID_ROPE_BY_PAIRS, /* the row has the first half of the pairs */
    GRID_ROPE_BY_VALUES /* the column has the first half of the values */
} grid_rope_kind;

/* How a square of patches becomes one token. */
typedef enum {
    MERGER_MATRIX,       /* they are joined, and go through a matrix */
    MERGER_FEED_FORWARD, /* likewise through two */
    MERGER_MEAN          /* their mean is normed, and goes through a matrix */
} merger_kind;

typedef struct {
    int64_t patch, merge; /* sides of squares: in pixels, and in patches */
    bool has_two_frames;  /* it was made for video, and sees an image twice */
    bool channels_last;   /* of a patch's values */
    bool norms_patches;   /* before and after their matrix, and after their positions */
    table_kind table;

    int64_t layer_count, width, heads, kv_heads, head_size;
    float epsilon;
    uint32_t activation; /* a BP_OP_* */
    grid_rope_kind rope;
    float rope_base;
    /* Gemma's layers have RMS norms, also of their results and their heads, and a gated
     * feed-forward part. They have no final norm, and don't scale their scores. */
    bool is_like_gemma;

    merger_kind merger;
    bool transposes_output; /* the merger's matrix is stored as [inputs, outputs] */
    /* DeepStack: what these layers give is merged too, for the language model's first layers. */
    int64_t deep_layers[MOST_DEEP_LAYERS];
} tower_description;

/* Its tensors -------------------------------------------------------------------------------- */

typedef enum {
    TOWER_PATCHES,
    TOWER_POSITIONS,
    TOWER_PIXELS_NORM,
    TOWER_PATCHES_NORM,
    TOWER_POSITIONS_NORM,
    TOWER_FINAL_NORM,
    TOWER_CENTRE,
    TOWER_SPREAD,
    TOWER_MERGED_NORM,
    TOWER_MERGER_UP,
    TOWER_OUTPUT,
    /* Each of DeepStack's mergers has these, */
    TOWER_DEEP_NORM,
    TOWER_DEEP_UP,
    TOWER_DEEP_OUTPUT,
    /* and each layer the rest. */
    TOWER_ATTENTION_NORM,
    TOWER_Q,
    TOWER_K,
    TOWER_V,
    TOWER_QKV,
    TOWER_Q_NORM,
    TOWER_K_NORM,
    TOWER_ATTENTION_OUTPUT,
    TOWER_AFTER_ATTENTION_NORM,
    TOWER_FEED_FORWARD_NORM,
    TOWER_GATE,
    TOWER_UP,
    TOWER_DOWN,
    TOWER_AFTER_FEED_FORWARD_NORM,
    TOWER_ROLE_COUNT
} tower_role;

typedef struct {
    /* What a folder's tensors start with, perhaps after "model.". */
    const char *roots[3];
    const char *layer_prefix;
    const char *folder[TOWER_ROLE_COUNT]; /* without root, layer and ".weight" */
    const char *gguf_output;              /* GGUF's other names are the same for all families */
} tower_names;

/* Families ----------------------------------------------------------------------------------- */

/* A projector file keeps the first three in one place. */
typedef struct {
    settings whole, tower, processor;
    settings text; /* the language model's */
    const model_description *language;
    uint32_t most_tokens; /* as in vision_options */
} vision_settings;

typedef struct {
    const char *model_types[2];   /* of folders */
    const char *projector_type;   /* of GGUF's projector files */
    const char *architectures[4]; /* of the GGUF models that those go with */
    const tower_names *names;
    image_words words;
    const char *before_tile, *after_tile; /* around a tile that shows the whole image */
    bp_status (*describe)(const vision_settings *from, vision_model *vision);
} vision_family;

struct vision_model {
    const vision_family *family;
    const bp_model *files; /* that hold the encoder */
    bp_model *projector;   /* the same, if they are a file of its own */
    processor_description processor;
    tower_description tower;
    image_rules rules;
};

extern const vision_family smolvlm_vision, gemma3_vision; /* siglip.c */
extern const vision_family qwen3vl_vision, qwen35_vision; /* qwen.c */
extern const vision_family gemma4_vision, unified_vision; /* gemma4.c */

/* readers.c */

/* What a folder means by leaving a setting out. */
typedef struct {
    int64_t layer_count, width, heads, patch;
} tower_defaults;

/* Also reads the norms' epsilon and the activation. */
bp_status read_tower_sizes(const vision_settings *from, const tower_defaults *defaults,
                           tower_description *tower);
bp_status read_grid_rope(const vision_settings *from, double base, tower_description *tower);
/* Reads the filter, and how bytes are scaled. `normalizes` is a folder's default for that. */
bp_status read_pixel_rules(const vision_settings *from, resize_filter filter, bool normalizes,
                           processor_description *processor);
/* A number within one of the processor's sizes, such as {"longest_edge": 2048}. */
bp_status read_size_field(const vision_settings *from, const char *size, const char *field,
                          int64_t fallback, int64_t *value);

/* beside.c */

/* "gemma3", say; empty unless it is a projector with an encoder of images. */
void read_projector_type(const bp_model *projector, char *type, size_t size);
/* Opens the projector that lies beside a GGUF model and that `fits` accepts. */
typedef bool (*projector_test)(const bp_model *projector, const void *user);
bp_status open_projector_beside(const bp_model *files, projector_test fits, const void *user,
                                bp_model **projector, bp_error *error);

#endif
