/* Makes pictures, and fills them. */
#include "codecs.h"

bp_status allocate_picture(picture *blank, uint32_t width, uint32_t height, bp_error *error) {
    *blank = (picture){width, height, malloc((size_t)width * height * CHANNELS)};
    if (!blank->pixels)
        return FAIL(error, BP_OUT_OF_MEMORY, "out of host memory for %u by %u pixels", width,
                    height);
    return BP_OK;
}

void lay_over_white(const uint8_t *rgba, size_t count, uint8_t *rgb) {
    for (size_t i = 0; i < count; i++, rgba += 4, rgb += CHANNELS) {
        uint32_t opacity = rgba[3];
        for (int channel = 0; channel < CHANNELS; channel++)
            rgb[channel] = (uint8_t)((rgba[channel] * opacity + 255 * (255 - opacity) + 127) / 255);
    }
}
