/* PNG, through libpng. Left to itself, that would print its warnings and errors. */
#include <png.h>

#include "codecs.h"

#define SIGNATURE_BYTES 8
/* A chunk is its length, its name, its data and a checksum. */
#define CHUNK_FRAME_BYTES 12

/* libpng would reach EXIF data that follows the pixels only by decoding those. */
bp_status read_png_header(bp_image image, image_header *header, bp_error *error) {
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= image.size;) {
        const uint8_t *chunk = (const uint8_t *)image.bytes + at;
        const uint8_t *name = chunk + 4, *data = chunk + 8;
        size_t length = png_get_uint_32(chunk);
        if (length > image.size - at - CHUNK_FRAME_BYTES)
            break;

        if (at == SIGNATURE_BYTES) {
            if (memcmp(name, "IHDR", 4) != 0 || length < 8)
                return FAIL(error, BP_INVALID, "it doesn't start with its header");
            header->width = png_get_uint_32(data);
            header->height = png_get_uint_32(data + 4);
        }
        if (memcmp(name, "eXIf", 4) == 0)
            header->orientation = read_orientation(data, length);
        if (memcmp(name, "IEND", 4) == 0)
            return BP_OK;
        at += CHUNK_FRAME_BYTES + length;
    }
    return CUT_SHORT(error);
}

typedef struct {
    bp_image unread;
    const picture *target;
    uint8_t *rgba; /* only for a file with transparency */
    bp_status status;
    bp_error *error;
} png_reading;

static void give_up(png_structp png, png_const_charp message) {
    png_reading *reading = png_get_error_ptr(png);
    if (strcasestr(message, "memory"))
        reading->status = NO_MEMORY(reading->error);
    else
        reading->status = FAIL(reading->error, BP_INVALID, "%s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void give_bytes(png_structp png, png_bytep target, size_t count) {
    bp_image *unread = png_get_io_ptr(png);
    if (count > unread->size)
        png_error(png, "it is cut short");

    memcpy(target, unread->bytes, count);
    *unread = (bp_image){(const uint8_t *)unread->bytes + count, unread->size - count};
}

static void read_pixels(png_structp png, png_infop info, png_reading *reading) {
    /* Texts and colour profiles are skipped, as they may unpack to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_read_fn(png, &reading->unread, give_bytes);
    png_read_info(png, info);

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    const picture *target = reading->target;
    size_t row_bytes = png_get_rowbytes(png, info);
    if (png_get_channels(png, info) > CHANNELS)
        reading->rgba = png_malloc(png, row_bytes * target->height);

    uint8_t *rows = reading->rgba ? reading->rgba : target->pixels;
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < target->height; y++)
            png_read_row(png, rows + y * row_bytes, NULL);

    if (reading->rgba)
        lay_over_white(reading->rgba, (size_t)target->width * target->height, target->pixels);
}

static void read_until_failure(png_structp png, png_infop info, png_reading *reading) {
    if (!setjmp(png_jmpbuf(png)))
        read_pixels(png, info, reading);
}

bp_status decode_png(bp_image image, const picture *target, bp_error *error) {
    png_reading reading = {.unread = image, .target = target, .error = error};
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    if (info)
        read_until_failure(png, info, &reading);
    else
        reading.status = NO_MEMORY(error);

    png_free(png, reading.rgba);
    png_destroy_read_struct(&png, &info, NULL);
    return reading.status;
}
