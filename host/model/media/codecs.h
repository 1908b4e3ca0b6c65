/* What the reader of each format offers. Only this folder includes it. */
#ifndef MEDIA_CODECS_H
#define MEDIA_CODECS_H

#include "media.h"

/* As the file stores it. */
typedef struct {
    uint32_t width, height;
    uint32_t orientation; /* EXIF's, from 1 to 8; or 0 */
} image_header;

/* A reader of headers also refuses a file that plainly lacks its end. A decoder gets a picture of
 * the header's size. The caller names the format in their messages. */

bp_status read_jpeg_header(bp_image image, image_header *header, bp_error *error);
bp_status decode_jpeg(bp_image image, const picture *target, bp_error *error);

bp_status read_png_header(bp_image image, image_header *header, bp_error *error);
bp_status decode_png(bp_image image, const picture *target, bp_error *error);

bp_status read_webp_header(bp_image image, image_header *header, bp_error *error);
bp_status decode_webp(bp_image image, const picture *target, bp_error *error);

#define CUT_SHORT(error) FAIL(error, BP_INVALID, "it is cut short")

/* pictures.c */

/* From pixels of four bytes, whose last is the opacity. */
void lay_over_white(const uint8_t *rgba, size_t count, uint8_t *rgb);

/* orientation.c */

/* 0 unless the bytes are EXIF data that names one. */
uint32_t read_orientation(const uint8_t *exif, size_t size);
bool swaps_sides(uint32_t orientation);
/* A failure leaves it as it was. */
bp_status turn_upright(picture *stored, uint32_t orientation, bp_error *error);

#endif
