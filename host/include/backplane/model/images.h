/* Images, as a conversation may hold them. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_IMAGES_H
#define BACKPLANE_MODEL_IMAGES_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The limits on one image. */
#define BP_MOST_IMAGE_BYTES (128 << 20)
#define BP_MOST_IMAGE_PIXELS (8192 * 8192)
#define BP_LONGEST_IMAGE_SIDE 65500

/* The whole of a JPEG, PNG or WebP file, in the caller's memory. */
typedef struct bp_image {
    const void *bytes;
    size_t size; /* of the file, in bytes */
} bp_image;

/* What an image's header says. */
typedef struct bp_image_report {
    const char *media_type; /* such as "image/png"; a constant */
    uint32_t width, height; /* in pixels, once it is turned as its EXIF data says */
} bp_image_report;

/* Fills `report` without decoding any pixels. Any thread may call it.
 *
 * BP_UNSUPPORTED: the file has another format, which the message names. BP_INVALID: it is empty, is
 * cut short, has a damaged header, or passes a limit. */
BP_EXPORT bp_status bp_image_describe(bp_image image, bp_image_report *report, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
