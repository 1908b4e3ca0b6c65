/* The input is an image's file. */
#include "fuzz.h"
#include "host/model/media/media.h"

/* A larger one would only take longer. */
#define MOST_PIXELS (1 << 20)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bp_image image = {data, size};
    bp_image_report about;
    picture decoded, resized;
    if (bp_image_describe(image, &about, NULL) != BP_OK ||
        (uint64_t)about.width * about.height > MOST_PIXELS ||
        decode_image(image, &decoded, NULL) != BP_OK)
        return 0;

    /* A prompt is made from the header, and its tiles from the pixels. */
    if (decoded.width != about.width || decoded.height != about.height)
        abort();

    resize_filter filter = (resize_filter)(FILTER_LANCZOS + size % 3);
    if (resize_picture(&decoded, 1 + size % 61, 1 + size % 47, filter, &resized, NULL) == BP_OK)
        free(resized.pixels);
    free(decoded.pixels);
    return 0;
}
