/* WebP, through libwebp. A still image counts as an animation of one frame. */
#include <webp/demux.h>

#include "codecs.h"

/* Delete *file even after a failure. */
static bp_status open_container(bp_image image, WebPDemuxer **file, bp_error *error) {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    *file = WebPDemuxPartial(&(WebPData){image.bytes, image.size}, &state);
    if (*file && state == WEBP_DEMUX_DONE)
        return BP_OK;

    /* The file says how many bytes follow its first eight. */
    uint32_t stated;
    memcpy(&stated, (const char *)image.bytes + 4, sizeof stated);
    if (stated > image.size - 8)
        return CUT_SHORT(error);
    return FAIL(error, BP_INVALID, "its header is damaged");
}

bp_status read_webp_header(bp_image image, image_header *header, bp_error *error) {
    WebPDemuxer *file;
    bp_status status = open_container(image, &file, error);
    header->width = WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH);
    header->height = WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT);
    if (header->width == UINT32_MAX)
        header->width = header->height = 0;

    WebPChunkIterator exif;
    if (status == BP_OK && WebPDemuxGetChunk(file, "EXIF", 1, &exif)) {
        header->orientation = read_orientation(exif.chunk.bytes, exif.chunk.size);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPDemuxDelete(file);
    return status;
}

/* The container has checked that the frame lies within the picture. */
static bp_status draw_frame(const WebPIterator *frame, const picture *target, bp_error *error) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return FAIL(error, BP_FAILED, "libwebp is of another version than Backplane was built for");

    config.output.colorspace = MODE_RGBA;
    VP8StatusCode outcome = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (outcome == VP8_STATUS_OUT_OF_MEMORY)
        return NO_MEMORY(error);
    if (outcome != VP8_STATUS_OK)
        return FAIL(error, BP_INVALID, "its pixels are damaged");

    const WebPRGBABuffer *decoded = &config.output.u.RGBA;
    memset(target->pixels, 255, (size_t)target->width * target->height * CHANNELS);
    for (size_t y = 0; y < (size_t)frame->height; y++) {
        size_t first = ((size_t)frame->y_offset + y) * target->width + (size_t)frame->x_offset;
        lay_over_white(decoded->rgba + y * (size_t)decoded->stride, (size_t)frame->width,
                       target->pixels + first * CHANNELS);
    }
    WebPFreeDecBuffer(&config.output);
    return BP_OK;
}

static bp_status draw_first_frame(const WebPDemuxer *file, const picture *target, bp_error *error) {
    WebPIterator frame;
    if (!WebPDemuxGetFrame(file, 1, &frame))
        return FAIL(error, BP_INVALID, "it has no frame");

    bp_status status = draw_frame(&frame, target, error);
    WebPDemuxReleaseIterator(&frame);
    return status;
}

bp_status decode_webp(bp_image image, const picture *target, bp_error *error) {
    WebPDemuxer *file;
    bp_status status = open_container(image, &file, error);
    if (status == BP_OK)
        status = draw_first_frame(file, target, error);
    WebPDemuxDelete(file);
    return status;
}
