/* Runs the encoder: cuts tiles into its inputs, and keeps its latest graph. */
#include <math.h>

#include "tower.h"

/* The size of image that memory is set aside for. */
#define USUAL_WIDTH 1600
#define USUAL_HEIGHT 1200

struct image_encoder {
    tower_weights shared;
    tower_graph ends;
    float levels[CHANNELS][256]; /* what the encoder takes for each byte */
};

bp_status open_encoder(const vision_model *vision, const network *language, image_encoder **encoder,
                       bp_error *error) {
    static const tensor_layout no_layout;
    image_encoder *made = *encoder = NEW_ARRAY(image_encoder, 1);
    if (!made)
        return NO_MEMORY(error);

    const processor_description *processor = &vision->processor;
    for (int channel = 0; channel < CHANNELS; channel++)
        for (int byte = 0; byte < 256; byte++)
            made->levels[channel][byte] =
                (float)(byte * processor->factors[channel] + processor->offsets[channel]);

    made->shared.vision = vision;
    made->shared.net = (network){.options = language->options, .session = language->session};
    bp_status status =
        open_weight_table(&made->shared.net.weights, vision->files, &no_layout, error);
    if (status != BP_OK) {
        close_encoder(made);
        *encoder = NULL;
    }
    return status;
}

void drop_encoder_graph(image_encoder *encoder) {
    if (!encoder)
        return;

    bp_graph_destroy(encoder->ends.graph);
    encoder->ends = (tower_graph){0};
}

void close_encoder(image_encoder *encoder) {
    if (!encoder)
        return;

    for (size_t i = 0; i < encoder->shared.weight_count; i++)
        free(encoder->shared.weights[i]);
    free((void *)encoder->shared.weights);
    close_weight_table(&encoder->shared.net.weights);
    free(encoder);
}

/* Graphs ------------------------------------------------------------------------------------- */

static int64_t side_of_table(const tower_weights *shared) {
    return (int64_t)sqrt((double)shared->table_rows);
}

static bp_status check_table(const tower_weights *shared, const image_layout *layout,
                             bp_error *error) {
    const tower_description *tower = &shared->vision->tower;
    int64_t across = MAX(layout->tile.width, layout->tile.height) / tower->patch;
    bool fits = shared->table_rows >= 2 * across;
    if (tower->table == TABLE_BY_PATCH)
        fits = shared->table_rows == across * across;
    if (tower->table == TABLE_INTERPOLATED)
        fits = shared->table_rows == side_of_table(shared) * side_of_table(shared);

    if (!fits)
        return FAIL(error, BP_INVALID,
                    "the image encoder's %jd positions don't suit a tile of %u by %u pixels",
                    (intmax_t)shared->table_rows, layout->tile.width, layout->tile.height);
    return BP_OK;
}

/* The session keeps the plans of earlier shapes, so building a graph again costs little. */
static bp_status find_tower_graph(image_encoder *encoder, const image_layout *layout, int64_t tiles,
                                  bp_error *error) {
    tower_weights *shared = &encoder->shared;
    tower_graph *ends = &encoder->ends;
    int64_t merge = shared->vision->tower.merge, patches = layout->tile_tokens * merge * merge;
    if (ends->tiles == tiles && ends->tile_patches == patches)
        return check_table(shared, layout, error);

    drop_encoder_graph(encoder);
    TRY(bp_graph_create(shared->net.session, &ends->graph, error));
    ends->tiles = tiles;
    ends->tile_patches = patches;
    bp_status status = build_tower(shared, ends, error);
    if (status == BP_OK)
        return check_table(shared, layout, error);

    drop_encoder_graph(encoder);
    prefix_error(error, "%s", shared->vision->files->path);
    return status;
}

bp_status find_usual_graph(image_encoder *encoder, bp_graph **graph, bp_error *error) {
    image_layout layout;
    TRY(lay_out_image(encoder->shared.vision, (pixel_size){USUAL_WIDTH, USUAL_HEIGHT}, &layout,
                      error));
    TRY(find_tower_graph(encoder, &layout, 1, error));
    *graph = encoder->ends.graph;
    return BP_OK;
}

/* Inputs ------------------------------------------------------------------------------------- */

/* See tower_graph. */
typedef struct {
    float *pixels, *table_shares;
    int32_t *table_rows, *rows, *columns, *sequences;
} tower_inputs;

/* A patch's place among those of its tile. */
typedef struct {
    int64_t row, column;
    int64_t rows, columns;
} patch_place;

/* The two rows, or columns, of a square table that a patch lies between. */
typedef struct {
    int64_t index[2];
    float share[2];
} neighbours;

static neighbours find_neighbours(int64_t place, int64_t count, int64_t side) {
    float exact = (float)place * (float)(side - 1) / (float)MAX(count - 1, 1);
    int64_t below = MIN((int64_t)exact, side - 1);
    float beyond = exact - (float)below;
    return (neighbours){{below, MIN(below + 1, side - 1)}, {1 - beyond, beyond}};
}

static void look_up_position(const tower_weights *shared, patch_place at, int32_t *rows,
                             float *shares) {
    table_kind table = shared->vision->tower.table;
    for (int64_t tap = 0; tap < taps_of_table(table); tap++)
        shares[tap] = 1;

    if (table == TABLE_BY_PATCH) {
        rows[0] = (int32_t)(at.row * at.columns + at.column);
    } else if (table == TABLE_BY_AXIS) {
        rows[0] = (int32_t)at.column;
        rows[1] = (int32_t)(shared->table_rows / 2 + at.row);
    } else if (table == TABLE_BY_PAIR) {
        rows[0] = (int32_t)(2 * at.column);
        rows[1] = (int32_t)(2 * at.row + 1);
    } else {
        int64_t side = side_of_table(shared);
        neighbours down = find_neighbours(at.row, at.rows, side);
        neighbours across = find_neighbours(at.column, at.columns, side);
        for (int tap = 0; tap < 4; tap++) {
            rows[tap] = (int32_t)(down.index[tap / 2] * side + across.index[tap % 2]);
            shares[tap] = down.share[tap / 2] * across.share[tap % 2];
        }
    }
}

static void copy_patch(const image_encoder *encoder, const uint8_t *corner, size_t stride,
                       float *values) {
    const tower_description *tower = &encoder->shared.vision->tower;
    const size_t side = (size_t)tower->patch;
    const size_t pixel_step = tower->channels_last ? CHANNELS : 1;
    const size_t channel_step = tower->channels_last ? 1 : side * side;
    for (size_t y = 0; y < side; y++)
        for (size_t x = 0; x < side; x++, values += pixel_step)
            for (size_t channel = 0; channel < CHANNELS; channel++)
                values[channel * channel_step] =
                    encoder->levels[channel][corner[y * stride + x * CHANNELS + channel]];
}

/* `slot` is the tile's place in the graph. */
static void fill_tile(const image_encoder *encoder, const image_layout *layout,
                      const image_tiles *tiles, uint32_t tile, int32_t slot,
                      const tower_inputs *inputs) {
    const tower_description *tower = &encoder->shared.vision->tower;
    const picture *source = tile + 1 == layout->tile_count ? &tiles->whole : &tiles->parts;
    const size_t stride = (size_t)source->width * CHANNELS;
    const uint8_t *corner = source->pixels;
    if (source == &tiles->parts)
        corner += (size_t)(tile / layout->columns) * layout->tile.height * stride +
                  (size_t)(tile % layout->columns) * layout->tile.width * CHANNELS;

    const int64_t patches = encoder->ends.tile_patches, taps = taps_of_table(tower->table);
    const int64_t side = tower->patch, merge = tower->merge;
    for (int64_t i = 0; i < patches; i++) {
        int64_t token = i / (merge * merge), within = i % (merge * merge);
        patch_place at = {.row = token / layout->token_columns * merge + within / merge,
                          .column = token % layout->token_columns * merge + within % merge,
                          .rows = layout->tile.height / side,
                          .columns = layout->tile.width / side};

        int64_t index = slot * patches + i;
        inputs->rows[index] = (int32_t)at.row;
        inputs->columns[index] = (int32_t)at.column;
        look_up_position(&encoder->shared, at, inputs->table_rows + index * taps,
                         inputs->table_shares + index * taps);
        copy_patch(encoder, corner + (size_t)(at.row * side) * stride + at.column * side * CHANNELS,
                   stride, inputs->pixels + index * side * side * CHANNELS);
    }

    int32_t *sequence = inputs->sequences + (size_t)slot * (SEQUENCE_PAGES + 1);
    sequence[SEQUENCE_FIRST_QUERY] = (int32_t)(slot * patches);
    sequence[SEQUENCE_QUERY_COUNT] = sequence[SEQUENCE_LENGTH] = (int32_t)patches;
    sequence[SEQUENCE_PAGES] = slot;
}

/* Running ------------------------------------------------------------------------------------ */

/* Every input, and the output, is a matrix of four-byte values. */
static size_t bytes_of(const bp_graph *graph, bp_value value) {
    bp_shape shape = bp_graph_shape(graph, value);
    return (size_t)(shape.dim[2] * shape.dim[3]) * 4;
}

/* Null if that fails. */
static void *allocate_input(bp_graph *graph, bp_value input) {
    void *memory = malloc(bytes_of(graph, input));
    if (memory && bp_graph_bind(graph, input, memory, bytes_of(graph, input), NULL) == BP_OK)
        return memory;
    free(memory);
    return NULL;
}

/* Devices may read the weights where they are mapped. */
static bp_status run_tower(const image_encoder *encoder, float *rows, bp_error *error) {
    const tower_graph *ends = &encoder->ends;
    const bp_model *files = encoder->shared.vision->files;
    TRY(hold_files(files, error));
    TRY(release_files(files, bp_graph_run(ends->graph, error), error));

    memcpy(rows, bp_graph_result(ends->graph, ends->output), bytes_of(ends->graph, ends->output));
    return BP_OK;
}

bp_status encode_tiles(image_encoder *encoder, const image_layout *layout, const image_tiles *tiles,
                       uint32_t first, uint32_t count, float *rows, bp_error *error) {
    TRY(find_tower_graph(encoder, layout, count, error));
    const tower_graph *ends = &encoder->ends;
    tower_inputs inputs = {.pixels = allocate_input(ends->graph, ends->pixels),
                           .table_shares = allocate_input(ends->graph, ends->table_shares),
                           .table_rows = allocate_input(ends->graph, ends->table_rows),
                           .rows = allocate_input(ends->graph, ends->rows),
                           .columns = allocate_input(ends->graph, ends->columns),
                           .sequences = allocate_input(ends->graph, ends->sequences)};

    bp_status status;
    if (inputs.pixels && inputs.table_shares && inputs.table_rows && inputs.rows &&
        inputs.columns && inputs.sequences) {
        for (uint32_t i = 0; i < count; i++)
            fill_tile(encoder, layout, tiles, first + i, (int32_t)i, &inputs);
        status = run_tower(encoder, rows, error);
    } else {
        status = NO_MEMORY(error);
    }

    free(inputs.pixels);
    free(inputs.table_shares);
    free(inputs.table_rows);
    free(inputs.rows);
    free(inputs.columns);
    free(inputs.sequences);
    return status;
}
