/* Cameras store a photo as the sensor saw it, and note in its EXIF data how to turn it. */
#include "codecs.h"

/* EXIF data is a TIFF file, which some formats put after this. */
#define EXIF_PREFIX "Exif\0"
#define ORIENTATION_TAG 0x0112
#define ENTRY_BYTES 12
#define TYPE_LONG 4
/* Turning goes by squares of this many pixels on a side, which stay in the processor's cache. */
#define SQUARE 64

typedef struct {
    const uint8_t *bytes;
    size_t size;
} tiff_data;

/* 0 past the end. */
static uint32_t read_unsigned(tiff_data tiff, size_t offset, size_t width) {
    if (offset > tiff.size || width > tiff.size - offset)
        return 0;

    bool is_big_endian = tiff.bytes[0] == 'M';
    uint32_t value = 0;
    for (size_t i = 0; i < width; i++)
        value = value << 8 | tiff.bytes[offset + (is_big_endian ? i : width - 1 - i)];
    return value;
}

uint32_t read_orientation(const uint8_t *exif, size_t size) {
    tiff_data tiff = {exif, size};
    if (size >= sizeof EXIF_PREFIX && memcmp(exif, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0)
        tiff = (tiff_data){exif + sizeof EXIF_PREFIX, size - sizeof EXIF_PREFIX};
    if (read_unsigned(tiff, 2, 2) != 42)
        return 0;

    /* An entry has a tag, a type, a count and a value. */
    size_t directory = read_unsigned(tiff, 4, 4);
    size_t count = read_unsigned(tiff, directory, 2);
    for (size_t i = 0; i < count; i++) {
        size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (read_unsigned(tiff, entry, 2) != ORIENTATION_TAG)
            continue;

        size_t width = read_unsigned(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2;
        uint32_t orientation = read_unsigned(tiff, entry + 8, width);
        return orientation <= 8 ? orientation : 0;
    }
    return 0;
}

bool swaps_sides(uint32_t orientation) {
    return orientation >= 5;
}

/* Where the upright picture's first pixel is stored, and the bytes to its two neighbours. */
typedef struct {
    const uint8_t *first;
    ptrdiff_t right, down;
} pixel_walk;

static pixel_walk plan_walk(const picture *stored, uint32_t orientation) {
    static const struct {
        bool is_right, is_bottom;
    } corners[] = {[2] = {true, false}, [3] = {true, true}, [4] = {false, true},
                   [6] = {false, true}, [7] = {true, true}, [8] = {true, false}};

    const uint8_t *first = stored->pixels;
    ptrdiff_t along_row = CHANNELS, along_column = (ptrdiff_t)stored->width * CHANNELS;
    if (corners[orientation].is_right) {
        first += along_row * (stored->width - 1);
        along_row = -along_row;
    }
    if (corners[orientation].is_bottom) {
        first += along_column * (stored->height - 1);
        along_column = -along_column;
    }

    if (swaps_sides(orientation))
        return (pixel_walk){first, along_column, along_row};
    return (pixel_walk){first, along_row, along_column};
}

static void copy_square(pixel_walk walk, const picture *upright, uint32_t left, uint32_t top) {
    for (uint32_t y = top; y < MIN(top + SQUARE, upright->height); y++) {
        uint8_t *row = upright->pixels + (size_t)y * upright->width * CHANNELS;
        for (uint32_t x = left; x < MIN(left + SQUARE, upright->width); x++)
            memcpy(row + (size_t)x * CHANNELS, walk.first + y * walk.down + x * walk.right,
                   CHANNELS);
    }
}

bp_status turn_upright(picture *stored, uint32_t orientation, bp_error *error) {
    if (orientation <= 1)
        return BP_OK;

    picture upright;
    if (swaps_sides(orientation))
        TRY(allocate_picture(&upright, stored->height, stored->width, error));
    else
        TRY(allocate_picture(&upright, stored->width, stored->height, error));

    pixel_walk walk = plan_walk(stored, orientation);
    for (uint32_t top = 0; top < upright.height; top += SQUARE)
        for (uint32_t left = 0; left < upright.width; left += SQUARE)
            copy_square(walk, &upright, left, top);

    free(stored->pixels);
    *stored = upright;
    return BP_OK;
}
