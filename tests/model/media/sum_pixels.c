/* sum_pixels FILE [WIDTH HEIGHT FILTER]: prints an image's size and the checksum of its pixels,
 * as they are decoded, and then perhaps resized. */
#include <fcntl.h>
#include <sha2.h>
#include <stdio.h>
#include <unistd.h>

#include "host/model/media/media.h"
#include "support/text_file.h"

static bp_status decode_file(const char *path, picture *decoded, bp_error *error) {
    char *bytes = NULL;
    size_t size = 0;
    int descriptor = open(path, O_RDONLY);
    bp_status status = read_descriptor(descriptor, GIB, &bytes, &size, error);
    if (status == BP_OK)
        status = decode_image((bp_image){bytes, size}, decoded, error);
    close(descriptor);
    free(bytes);
    return status;
}

static uint32_t number_from(const char *text) {
    return (uint32_t)strtoul(text, NULL, 10);
}

int main(int argc, char **argv) {
    bp_error error;
    picture decoded = {0}, resized = {0};
    bp_status status = decode_file(argv[1], &decoded, &error);
    if (status == BP_OK && argc == 5)
        status = resize_picture(&decoded, number_from(argv[2]), number_from(argv[3]),
                                (resize_filter)number_from(argv[4]), &resized, &error);

    const picture *last = resized.pixels ? &resized : &decoded;
    char digest[SHA256_DIGEST_STRING_LENGTH];
    if (status == BP_OK)
        printf("%u %u %.16s\n", last->width, last->height,
               SHA256Data(last->pixels, (size_t)last->width * last->height * CHANNELS, digest));
    else
        printf("%s\n", error.message);

    free(decoded.pixels);
    free(resized.pixels);
    return status != BP_OK;
}
