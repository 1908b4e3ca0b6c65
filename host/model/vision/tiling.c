/* Chooses the sizes of an image's tiles, and makes them. The arithmetic is that of the processors
 * in Transformers, down to its rounding. */
#include <math.h>
#include <stdio.h>

#include "family.h"

/* Qwen's processor refuses a longer image, and so was never trained on one. */
#define MOST_ASPECT 200

/* Sides in pixels. Each rule is the same for a wide image as for a tall one. */
typedef struct {
    double longer, shorter;
} sides;

static pixel_size orient_like(pixel_size image, sides chosen) {
    if (image.width >= image.height)
        return (pixel_size){(uint32_t)chosen.longer, (uint32_t)chosen.shorter};
    return (pixel_size){(uint32_t)chosen.shorter, (uint32_t)chosen.longer};
}

static double scale_shorter_side(pixel_size image, double longer) {
    double aspect = (double)image.width / image.height;
    return floor(image.width >= image.height ? longer / aspect : longer * aspect);
}

static void lay_out_tiles(const processor_description *processor, pixel_size image,
                          image_layout *layout) {
    double longer = (double)processor->longest_side, tile = (double)processor->tile_side;
    double shorter = scale_shorter_side(image, longer);
    layout->draft = orient_like(image, (sides){longer, fmax(shorter + fmod(shorter, 2), 1)});

    double along = ceil(fmax(layout->draft.width, layout->draft.height) / tile);
    double across = fmax(ceil(scale_shorter_side(layout->draft, along * tile) / tile), 1);
    if (!processor->shows_parts || along == 1)
        return;

    pixel_size grid = orient_like(layout->draft, (sides){along, across});
    layout->rows = grid.height;
    layout->columns = grid.width;
}

/* `unit` is a token's side. */
static sides keep_within(const processor_description *processor, sides image, double unit) {
    double least = (double)processor->least_pixels, most = (double)processor->most_pixels;
    sides near = {nearbyint(image.longer / unit) * unit, nearbyint(image.shorter / unit) * unit};
    if (near.longer * near.shorter > most) {
        double shrink = sqrt(image.longer * image.shorter / most);
        return (sides){fmax(floor(image.longer / shrink / unit), 1) * unit,
                       fmax(floor(image.shorter / shrink / unit), 1) * unit};
    }
    if (near.longer * near.shorter < least) {
        double growth = sqrt(least / (image.longer * image.shorter));
        return (sides){ceil(image.longer * growth / unit) * unit,
                       ceil(image.shorter * growth / unit) * unit};
    }
    return near;
}

static sides fill_limit(const processor_description *processor, sides image, double unit) {
    double most = (double)processor->most_pixels;
    double growth = sqrt(most / (image.longer * image.shorter));
    sides chosen = {floor(growth * image.longer / unit) * unit,
                    floor(growth * image.shorter / unit) * unit};
    if (chosen.shorter > 0)
        return chosen;
    return (sides){fmin(floor(image.longer / image.shorter), floor(most / unit / unit)) * unit,
                   unit};
}

bp_status lay_out_image(const vision_model *vision, pixel_size size, image_layout *layout,
                        bp_error *error) {
    const processor_description *processor = &vision->processor;
    uint32_t unit = (uint32_t)(vision->tower.patch * vision->tower.merge);
    uint32_t side = (uint32_t)processor->tile_side;
    sides image = {MAX(size.width, size.height), MIN(size.width, size.height)};
    if (processor->sizing == SIZE_WITHIN && image.longer / image.shorter > MOST_ASPECT)
        return FAIL(error, BP_INVALID,
                    "%u by %u pixels are too narrow: the model takes a side of at most %d times "
                    "the other",
                    size.width, size.height, MOST_ASPECT);

    *layout = (image_layout){.tile = {side, side}};
    if (processor->sizing == SIZE_IN_TILES)
        lay_out_tiles(processor, size, layout);
    else if (processor->sizing == SIZE_WITHIN)
        layout->tile = orient_like(size, keep_within(processor, image, unit));
    else if (processor->sizing == SIZE_FILLS_LIMIT)
        layout->tile = orient_like(size, fill_limit(processor, image, unit));

    layout->tile_count = layout->rows * layout->columns + 1;
    layout->token_columns = layout->tile.width / unit;
    layout->tile_tokens = layout->tile.height / unit * layout->token_columns;
    return BP_OK;
}

/* Replaces the picture, unless that fails. */
static bp_status resize_in_place(picture *image, pixel_size size, resize_filter filter,
                                 bp_error *error) {
    if (image->width == size.width && image->height == size.height)
        return BP_OK;

    picture resized;
    TRY(resize_picture(image, size.width, size.height, filter, &resized, error));
    free(image->pixels);
    *image = resized;
    return BP_OK;
}

bp_status make_tiles(const vision_model *vision, bp_image image, const image_layout *layout,
                     image_tiles *tiles, bp_error *error) {
    resize_filter filter = vision->processor.filter;
    pixel_size tile = layout->tile;
    picture *first = layout->rows ? &tiles->parts : &tiles->whole;
    *tiles = (image_tiles){0};
    TRY(decode_image(image, first, error));
    if (layout->draft.width)
        TRY(resize_in_place(first, layout->draft, filter, error));
    if (!layout->rows)
        return resize_in_place(first, tile, filter, error);

    pixel_size grid = {layout->columns * tile.width, layout->rows * tile.height};
    TRY(resize_in_place(&tiles->parts, grid, filter, error));
    return resize_picture(&tiles->parts, tile.width, tile.height, filter, &tiles->whole, error);
}

void free_tiles(image_tiles *tiles) {
    free(tiles->parts.pixels);
    free(tiles->whole.pixels);
    *tiles = (image_tiles){0};
}

const image_words *words_of_vision(const vision_model *vision) {
    return &vision->family->words;
}

/* Only SmolVLM has tiles that show parts. */
char *spell_image(const vision_model *vision, const image_layout *layout) {
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;

    for (uint32_t row = 1; row <= layout->rows; row++) {
        for (uint32_t column = 1; column <= layout->columns; column++)
            (void)fprintf(out, "<fake_token_around_image><row_%u_col_%u>" TILE_MARK, row, column);
        (void)fputs(row == layout->rows ? "\n\n" : "\n", out);
    }

    const vision_family *family = vision->family;
    bool is_whole = fprintf(out, "%s" TILE_MARK "%s", family->before_tile, family->after_tile) > 0;
    if (fclose(out) == 0 && is_whole)
        return text;
    free(text);
    return NULL;
}
