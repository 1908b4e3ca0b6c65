/* JPEG, through libjpeg-turbo. Left to itself, that would print its warnings and exit on errors. */
#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

#include "codecs.h"

/* Each scan of a progressive file goes over the whole picture. Real ones have about ten. */
#define MOST_SCANS 100
#define EXIF_MARKER (JPEG_APP0 + 1)
#define END_MARKER "\xff\xd9"

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bp_status status;
    bp_error *error;

    /* One of these is wanted. */
    image_header *header;
    const picture *target;
} jpeg_reading;

static void give_up(j_common_ptr jpeg) {
    jpeg_reading *reading = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);

    if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        reading->status = CUT_SHORT(reading->error);
    else if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        reading->status = NO_MEMORY(reading->error);
    else
        reading->status = FAIL(reading->error, BP_INVALID, "%s", message);
    longjmp(reading->escape, 1);
}

/* After these warnings the library would make up the pixels that are missing. */
static void judge_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        give_up(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    jpeg_reading *reading = jpeg->client_data;
    if (reading->jpeg.input_scan_number <= MOST_SCANS)
        return;

    reading->status = FAIL(reading->error, BP_INVALID, "it has more than %d scans", MOST_SCANS);
    longjmp(reading->escape, 1);
}

static void finish_header(jpeg_reading *reading) {
    const struct jpeg_decompress_struct *jpeg = &reading->jpeg;
    image_header *header = reading->header;
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !header->orientation;
         marker = marker->next)
        header->orientation = read_orientation(marker->data, marker->data_length);

    if (!memmem(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer, END_MARKER, 2))
        reading->status = CUT_SHORT(reading->error);
}

/* Inks are stored as Adobe does, where 255 is none. */
static void convert_inks(const uint8_t *inks, size_t count, uint8_t *rgb) {
    for (size_t i = 0; i < count; i++, inks += 4, rgb += CHANNELS)
        for (int channel = 0; channel < CHANNELS; channel++)
            rgb[channel] = (uint8_t)((inks[channel] * inks[3] + 127) / 255);
}

static void read_pixels(jpeg_reading *reading) {
    struct jpeg_decompress_struct *jpeg = &reading->jpeg;
    const picture *target = reading->target;
    bool has_inks = jpeg->out_color_space == JCS_CMYK;
    if (!has_inks)
        jpeg->out_color_space = JCS_RGB;

    reading->progress.progress_monitor = count_scans;
    jpeg->progress = &reading->progress;
    jpeg_start_decompress(jpeg);

    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, target->width * 4, 1);
    for (size_t y = 0; y < target->height; y++) {
        JSAMPROW row = target->pixels + y * target->width * CHANNELS;
        jpeg_read_scanlines(jpeg, has_inks ? inks : &row, 1);
        if (has_inks)
            convert_inks(inks[0], target->width, row);
    }
}

static void read_until_failure(jpeg_reading *reading, bp_image image) {
    if (setjmp(reading->escape))
        return;

    jpeg_create_decompress(&reading->jpeg);
    jpeg_mem_src(&reading->jpeg, image.bytes, image.size);
    if (reading->header)
        jpeg_save_markers(&reading->jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(&reading->jpeg, TRUE);

    if (reading->header)
        finish_header(reading);
    else
        read_pixels(reading);
}

static bp_status read_jpeg(jpeg_reading *reading, bp_image image) {
    reading->jpeg.client_data = reading;
    reading->jpeg.err = jpeg_std_error(&reading->errors);
    reading->errors.error_exit = give_up;
    reading->errors.emit_message = judge_message;
    read_until_failure(reading, image);

    if (reading->header) {
        reading->header->width = reading->jpeg.image_width;
        reading->header->height = reading->jpeg.image_height;
    }
    jpeg_destroy_decompress(&reading->jpeg);
    return reading->status;
}

bp_status read_jpeg_header(bp_image image, image_header *header, bp_error *error) {
    return read_jpeg(&(jpeg_reading){.header = header, .error = error}, image);
}

bp_status decode_jpeg(bp_image image, const picture *target, bp_error *error) {
    return read_jpeg(&(jpeg_reading){.target = target, .error = error}, image);
}
