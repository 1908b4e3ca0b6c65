/* The images of requests, and what the encoder has made of them. An engine has one store, in which
 * the same file is the same image, so that it is decoded and encoded once.
 *
 * In the cache's texts, an image's tokens have a negative id that no other image has. So texts with
 * different images never pass for each other. */
#ifndef ENGINE_IMAGES_H
#define ENGINE_IMAGES_H

#include <backplane/engine.h>
#include <sys/queue.h>

#include "host/model/templates/templates.h"
#include "host/model/vision/vision.h"

/* store.c. Any thread may call these, except where they say otherwise. */

typedef struct image_store image_store;

typedef struct stored_image {
    /* These never change. */
    bp_image file; /* a copy */
    uint64_t pixels;
    image_layout layout;
    int32_t id;

    /* With the store's lock. */
    TAILQ_ENTRY(stored_image) link;
    uint32_t holders;
    bool is_sound; /* it has been decoded once */

    /* Once it is sound, with the engine's turn. */
    image_tiles tiles; /* kept until all are encoded, if there is room */
    float *rows;       /* for the tokens of all tiles */
    bool *is_encoded;  /* for each tile */
} stored_image;

/* A model that can't see gets a store too, which refuses every image with the reason. That is a
 * failure here only if the options demand an encoder. Destroy *store even after a failure. */
bp_status create_image_store(const bp_model *files, const bp_engine_options *options,
                             image_store **store, bp_error *error);
/* Once no image is held. Null is allowed. */
void destroy_image_store(image_store *store);
/* Null if the model can't see. */
const vision_model *vision_of_store(const image_store *store);

/* Reads only the file's header. The image stays until it is released, and then while there is room.
 */
bp_status hold_image(image_store *store, bp_image file, stored_image **image, bp_error *error);
void release_image(image_store *store, stored_image *image);
/* Decodes it, unless it is known to be sound. */
bp_status check_image(image_store *store, stored_image *image, bp_error *error);

typedef struct {
    image_encoder *encoder;
    uint32_t most_tiles;    /* that are worth encoding at once */
    uint64_t encoded_tiles; /* so far */
} tile_encoding;

/* With the engine's turn: gives the rows of a sound image's tile, which it encodes if need be. They
 * last while the image is held. */
bp_status find_tile_rows(image_store *store, stored_image *image, uint32_t tile,
                         tile_encoding *encoding, const float **rows, bp_error *error);

/* requests.c */

/* Start it with only its store, and release it even after a failure. */
typedef struct request_images {
    image_store *store;
    stored_image **images; /* in the conversation's order */
    prompt_images in_prompt;
} request_images;

/* Holds each image that the conversation has, or that it takes from the options, and leaves a
 * numbered part in its place. Then `in_prompt` is ready for rendering. */
bp_status gather_images(json_t *conversation, const bp_request_options *options,
                        request_images *found, bp_error *error);
/* Decodes those that are new, so that a bad one is refused before the request starts. */
bp_status check_images(const request_images *found, bp_error *error);
void release_images(request_images *found);

/* Once the prompt is rendered: gives the images' tokens among its ids those of their images. */
void mark_image_tokens(const request_images *found, int32_t *ids);

#endif
