/* What lets a model see: how it cuts an image into tiles, how its prompt spells them, and the
 * encoder that turns each tile into rows that stand in for tokens' embeddings.
 *
 * An encoder reads a tile as square patches. Each token comes from a square of `merge` by `merge`
 * patches. */
#ifndef MODEL_VISION_H
#define MODEL_VISION_H

#include "host/model/layers/layers.h"
#include "host/model/media/media.h"
#include "host/model/templates/images.h"

/* choose.c */

/* It never changes, so threads may share it. */
typedef struct vision_model vision_model;

typedef struct {
    const char *projector; /* a GGUF file's path; null to look beside the model */
    uint32_t most_tokens;  /* for one image; 0 for the model's own limit */
} vision_options;

/* Reads settings, and no weights. If the model can't see, the failure says why. `files` must
 * outlive *vision, which is null after a failure. */
bp_status open_vision(const bp_model *files, vision_options options, vision_model **vision,
                      bp_error *error);
/* Null is allowed. */
void close_vision(vision_model *vision);

/* Both belong to `vision`. */
const char *path_of_vision(const vision_model *vision);
const image_rules *rules_of_vision(const vision_model *vision);

/* tiling.c */

typedef struct {
    uint32_t width, height;
} pixel_size;

/* How one image is cut up. Its last tile, which may be its only one, shows the whole of it. */
typedef struct {
    pixel_size draft;       /* it is first resized to this; zeros if it isn't */
    uint32_t rows, columns; /* of the tiles that show parts; zeros for none */
    uint32_t tile_count;
    pixel_size tile;
    uint32_t token_columns, tile_tokens; /* a tile's tokens run row by row */
} image_layout;

/* Free it with free_tiles, even after a failure. */
typedef struct {
    picture parts, whole;
} image_tiles;

bp_status lay_out_image(const vision_model *vision, pixel_size size, image_layout *layout,
                        bp_error *error);
/* Decodes and resizes the image that has that layout. */
bp_status make_tiles(const vision_model *vision, bp_image image, const image_layout *layout,
                     image_tiles *tiles, bp_error *error);
void free_tiles(image_tiles *tiles);

const image_words *words_of_vision(const vision_model *vision);
/* What takes the marker's place, as spelled_image has it. Null if memory ran out. */
char *spell_image(const vision_model *vision, const image_layout *layout);

/* encoder.c. An encoder belongs to the thread that is using its session. */

typedef struct image_encoder image_encoder;

/* It joins the session of the language model's network, and takes no memory there until it runs or
 * its graph is placed. */
bp_status open_encoder(const vision_model *vision, const network *language, image_encoder **encoder,
                       bp_error *error);
/* Call the first of these before that network is closed, and the second after. Null is allowed. */
void drop_encoder_graph(image_encoder *encoder);
void close_encoder(image_encoder *encoder);

/* The graph for a tile of a usual photo. Building it checks every weight. It lasts until the
 * encoder is next used. */
bp_status find_usual_graph(image_encoder *encoder, bp_graph **graph, bp_error *error);
/* Encodes `count` tiles at once, from `first` on. Each of their tokens gets a row of
 * image_row_size floats. It fails as bp_graph_run does. */
bp_status encode_tiles(image_encoder *encoder, const image_layout *layout, const image_tiles *tiles,
                       uint32_t first, uint32_t count, float *rows, bp_error *error);

#endif
