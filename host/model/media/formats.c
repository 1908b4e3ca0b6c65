/* Tells an image's format by its first bytes, checks the limits, and has it decoded. */
#include "codecs.h"

typedef struct {
    const char *name;
    size_t offset;
    const char *signature;
    size_t length;

    /* Null for a format that is known only so that it can be refused by name. */
    const char *media_type;
    bp_status (*read_header)(bp_image image, image_header *header, bp_error *error);
    bp_status (*decode)(bp_image image, const picture *target, bp_error *error);
} image_format;

#define AT(place, text) .offset = (place), .signature = (text), .length = sizeof(text) - 1

/* The first row that fits counts. */
static const image_format formats[] = {
    {"JPEG", AT(0, "\xff\xd8"), "image/jpeg", read_jpeg_header, decode_jpeg},
    {"PNG", AT(0, "\x89PNG"), "image/png", read_png_header, decode_png},
    {"WebP", AT(8, "WEBP"), "image/webp", read_webp_header, decode_webp},
    {"GIF", AT(0, "GIF8")},
    {"BMP", AT(0, "BM")},
    {"TIFF", AT(0, "II*\0")},
    {"TIFF", AT(0, "MM\0*")},
    {"TIFF", AT(0, "II+\0")},
    {"AVIF", AT(4, "ftypavi")},
    {"HEIC", AT(4, "ftyphe")},
    {"HEIF", AT(4, "ftypmif")},
    {"HEIF", AT(4, "ftypmsf")},
    {"MP4 or QuickTime", AT(4, "ftyp")},
    {"JPEG XL", AT(0, "\xff\x0a")},
    {"JPEG XL", AT(4, "JXL ")},
    {"JPEG 2000", AT(4, "jP  ")},
    {"JPEG 2000", AT(0, "\xff\x4f\xff\x51")},
    {"ICO", AT(0, "\0\0\1\0")},
    {"PSD", AT(0, "8BPS")},
    {"QOI", AT(0, "qoif")},
    {"OpenEXR", AT(0, "v/1\1")},
    {"PBM", AT(0, "P4\n")},
    {"PGM", AT(0, "P5\n")},
    {"PPM", AT(0, "P6\n")},
    {"PDF", AT(0, "%PDF")},
    {"SVG", AT(0, "<svg")},
    {"SVG or other XML", AT(0, "<?xml")},
    {"HTML", AT(0, "<!DOCTYPE")},
    {"HTML", AT(0, "<!doctype")},
    {"HTML", AT(0, "<html")},
};

static bool has_signature(bp_image image, const image_format *format) {
    const char *bytes = image.bytes;
    return image.size >= format->offset + format->length &&
           memcmp(bytes + format->offset, format->signature, format->length) == 0;
}

static bp_status find_format(bp_image image, const image_format **found, bp_error *error) {
    if (!image.size)
        return FAIL(error, BP_INVALID, "the file is empty");
    if (image.size > BP_MOST_IMAGE_BYTES)
        return FAIL(error, BP_INVALID, "a file of %s is too large; the limit is %s",
                    format_size(image.size).text, format_size(BP_MOST_IMAGE_BYTES).text);

    const image_format *format = formats;
    while (format < formats + COUNT_OF(formats) && !has_signature(image, format))
        format++;
    if (format == formats + COUNT_OF(formats))
        return FAIL(error, BP_UNSUPPORTED, "the file isn't a JPEG, PNG or WebP image");
    if (!format->decode)
        return FAIL(error, BP_UNSUPPORTED,
                    "the file is %s, which isn't supported; convert it to JPEG, PNG or WebP",
                    format->name);

    *found = format;
    return BP_OK;
}

static bp_status blame_file(const image_format *format, bp_status status, bp_error *error) {
    if (status != BP_OK)
        prefix_error(error, "cannot read the %s file", format->name);
    return status;
}

static bp_status examine(bp_image image, const image_format **format, image_header *header,
                         bp_error *error) {
    *header = (image_header){0};
    TRY(find_format(image, format, error));
    bp_status status = (*format)->read_header(image, header, error);

    /* This is the better reason, even if something else is wrong too. */
    if ((uint64_t)header->width * header->height > (uint64_t)BP_MOST_IMAGE_PIXELS ||
        MAX(header->width, header->height) > BP_LONGEST_IMAGE_SIDE)
        return FAIL(error, BP_INVALID,
                    "%u by %u pixels are too many; the limit is %d in all, and %d on a side",
                    header->width, header->height, BP_MOST_IMAGE_PIXELS, BP_LONGEST_IMAGE_SIDE);

    if (status == BP_OK && (!header->width || !header->height))
        status = FAIL(error, BP_INVALID, "it has no pixels");
    return blame_file(*format, status, error);
}

bp_status bp_image_describe(bp_image image, bp_image_report *report, bp_error *error) {
    const image_format *format;
    image_header header;
    TRY(examine(image, &format, &header, error));

    bool swaps = swaps_sides(header.orientation);
    *report = (bp_image_report){.media_type = format->media_type,
                                .width = swaps ? header.height : header.width,
                                .height = swaps ? header.width : header.height};
    return BP_OK;
}

bp_status decode_image(bp_image image, picture *decoded, bp_error *error) {
    const image_format *format;
    image_header header;
    *decoded = (picture){0};
    TRY(examine(image, &format, &header, error));
    TRY(allocate_picture(decoded, header.width, header.height, error));

    bp_status status = blame_file(format, format->decode(image, decoded, error), error);
    if (status == BP_OK)
        status = turn_upright(decoded, header.orientation, error);
    if (status != BP_OK) {
        free(decoded->pixels);
        decoded->pixels = NULL;
    }
    return status;
}
