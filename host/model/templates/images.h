/* Images in a prompt. A template writes a marker for each. That makes way for the text that the
 * model wants around the image's tiles, and for a placeholder for each of their tokens. */
#ifndef TEMPLATES_IMAGES_H
#define TEMPLATES_IMAGES_H

#include "host/model/text/text.h"

/* A model's, which are constants. */
typedef struct {
    const char *marker;      /* what its template writes for an image */
    const char *opening;     /* and before that; may be empty */
    const char *closing;     /* and after it */
    const char *placeholder; /* the token that a prompt has for each of a tile's rows */
} image_words;

#define TILE_MARK "\x01"

typedef struct {
    char *text; /* that takes the marker's place, with TILE_MARK for each tile */
    uint32_t tile_count, tile_tokens;
} spelled_image;

typedef struct {
    uint32_t image, tile;
    size_t start; /* among the prompt's ids */
} placed_tile;

typedef struct {
    const image_words *words;
    spelled_image *spelled; /* by number */
    uint32_t count;

    /* Rendering lists these in the prompt's order. The caller frees them, even after a failure. */
    placed_tile *tiles;
    size_t tile_count;
} prompt_images;

/* The part that stands for an image in a message's content. Null if memory ran out. */
json_t *make_image_part(uint32_t number);
/* -1 for any other part. */
int64_t number_of_image_part(const json_t *part);

/* In a message's text, between OWN_TEXT_MARKs, a marker may stand in for such a part. Its image's
 * number follows it. */
#define IMAGE_NUMBER_FORMAT "#%u;"

/* A prompt that is being made. Its owner frees all three, even after a failure. */
typedef struct {
    char *text; /* with a zero at its end */
    uint8_t *origins;
    size_t length;
    int32_t *ids;
    size_t count, capacity;
} prompt_draft;

/* Puts the images into what a template gave for the conversation, and tokenizes the result. It
 * fails unless each image has one marker. */
bp_status place_images(const bp_tokenizer *tokenizer, const json_t *conversation, text_span text,
                       const uint8_t *origins, prompt_images *images, prompt_draft *draft,
                       bp_error *error);

#endif
