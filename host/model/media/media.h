/* From an image's file to its pixels, at any size. This folder knows no model. Any thread may call
 * it. bp_image_describe is here too. */
#ifndef MODEL_MEDIA_H
#define MODEL_MEDIA_H

#include <backplane/model.h>

#include "support/util.h"

#define CHANNELS 3

/* Rows of red, green and blue bytes, from the top, with no gaps. Its owner frees `pixels`. */
typedef struct {
    uint32_t width, height;
    uint8_t *pixels;
} picture;

/* Numbered as in Pillow, and so in a model's preprocessor_config.json. */
typedef enum { FILTER_LANCZOS = 1, FILTER_BILINEAR = 2, FILTER_BICUBIC = 3 } resize_filter;

/* After a failure, each of these leaves no pixels to free. */

bp_status allocate_picture(picture *blank, uint32_t width, uint32_t height, bp_error *error);
/* Gives the picture upright, and over white where it is transparent. Of an animation it gives the
 * first frame. It fails as bp_image_describe does, and also if the pixels are damaged. */
bp_status decode_image(bp_image image, picture *decoded, bp_error *error);
/* Gives the very bytes that PyTorch does with antialiasing, and so Transformers' processors. */
bp_status resize_picture(const picture *source, uint32_t width, uint32_t height,
                         resize_filter filter, picture *resized, bp_error *error);

#endif
