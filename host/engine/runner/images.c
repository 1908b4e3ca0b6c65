/* Gives a step's graph the images among its tokens, and has them encoded when they are first read.
 * So an image that lies in a cached prefix costs nothing, and one whose text is computed again
 * comes back with it. */
#include "runner.h"

/* One tile leaves a card mostly idle. A CPU is busy with one, and requests that are generating
 * shouldn't wait for more. */
#define TILES_ON_A_CARD 8

const image_rules *image_rules_of(const runner_setup *setup) {
    const vision_model *vision = setup->images ? vision_of_store(setup->images) : NULL;
    return vision ? rules_of_vision(vision) : NULL;
}

uint32_t longest_tile(const runner_setup *setup) {
    const image_rules *rules = image_rules_of(setup);
    return rules ? (uint32_t)rules->longest_block : 0;
}

uint32_t most_step_tokens(const runner_setup *setup) {
    return MAX(setup->options.batch, setup->options.sequences + longest_tile(setup));
}

/* Setting up --------------------------------------------------------------------------------- */

static void free_image_inputs(image_inputs *inputs) {
    free(inputs->rows);
    free(inputs->is_text);
    for (int axis = 0; axis < GRID_AXES; axis++)
        free(inputs->grid[axis]);
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        free(inputs->tables[kind]);
    *inputs = (image_inputs){0};
}

static bp_status allocate_image_inputs(const runner_setup *setup, image_inputs *inputs,
                                       bp_error *error) {
    const size_t tokens = most_step_tokens(setup);
    const size_t table_width = SEQUENCE_PAGES + CEIL_DIV(setup->options.length, PAGE_TOKENS);
    inputs->rows = NEW_ARRAY(float, tokens *(size_t)image_row_size(image_rules_of(setup)));
    inputs->is_text = NEW_ARRAY(float, tokens);
    bool has_all = inputs->rows && inputs->is_text;

    for (int axis = 0; axis < GRID_AXES; axis++) {
        inputs->grid[axis] = NEW_ARRAY(int32_t, tokens);
        has_all = has_all && inputs->grid[axis];
    }
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        inputs->tables[kind] = NEW_ARRAY(int32_t, setup->options.sequences * table_width);
        has_all = has_all && inputs->tables[kind];
    }
    return has_all ? BP_OK : NO_MEMORY(error);
}

bp_status open_sight(model_runner *runner, bp_error *error) {
    runner_sight *sight = &runner->sight;
    if (sight->encoding.encoder)
        return BP_OK;

    free_image_inputs(&sight->inputs);
    TRY(allocate_image_inputs(&runner->setup, &sight->inputs, error));
    sight->encoding.most_tiles = TILES_ON_A_CARD;
    return open_encoder(vision_of_store(runner->setup.images), &runner->net,
                        &sight->encoding.encoder, error);
}

void close_sight(runner_sight *sight) {
    close_encoder(sight->encoding.encoder);
    free_image_inputs(&sight->inputs);
}

bp_status bind_image_inputs(const image_inputs *inputs, const network_graph *ends,
                            bp_error *error) {
    const image_ends *images = &ends->images;
    TRY(bind_matrix(ends->graph, images->rows, inputs->rows, error));
    TRY(bind_matrix(ends->graph, images->is_text, inputs->is_text, error));
    for (int axis = 0; axis < GRID_AXES; axis++)
        TRY(bind_matrix(ends->graph, images->grid[axis], inputs->grid[axis], error));
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        TRY(bind_matrix(ends->graph, images->tables[kind], inputs->tables[kind], error));
    return BP_OK;
}

/* Steps -------------------------------------------------------------------------------------- */

bool step_has_images(const step_plan *step) {
    for (const step_part *part = step->parts; part < step->parts + step->part_count; part++)
        for (uint32_t i = 0; part->images && i < part->count; i++)
            if (is_image_token(part->text->tokens[part->text->computed + i]))
                return true;
    return false;
}

/* The tokens that a part has of one tile. */
typedef struct {
    stored_image *image;
    uint32_t tile;
    size_t skipped, count; /* of the tile's tokens */
    size_t first;          /* among the step's */
} tile_slice;

static bp_status fill_tile_rows(model_runner *runner, tile_slice slice, bp_error *error) {
    runner_sight *sight = &runner->sight;
    const uint64_t encoded_before = sight->encoding.encoded_tiles;
    if (runner->placed.uses_cpu)
        sight->encoding.most_tiles = 1;

    const float *rows;
    TRY(find_tile_rows(runner->setup.images, slice.image, slice.tile, &sight->encoding, &rows,
                       error));
    if (sight->encoding.encoded_tiles != encoded_before)
        runner->placed.is_packed = false;

    const size_t size = (size_t)image_row_size(runner->net.options.images);
    memcpy(sight->inputs.rows + slice.first * size, rows + slice.skipped * size,
           slice.count * size * sizeof(float));
    memset(sight->inputs.is_text + slice.first, 0, slice.count * sizeof(float));
    for (size_t i = 0; i < slice.count; i++)
        runner->inputs.ids[slice.first + i] = runner->net.options.images->stand_in;
    return BP_OK;
}

/* The tile's tokens are a sequence of their own, which ends with them. The scheduler gives a part
 * only one such tile, and up to its end. */
static void fill_tile_table(model_runner *runner, graph_shape shape, size_t sequence,
                            tile_slice slice, size_t tile_end) {
    const size_t width = SEQUENCE_PAGES + (size_t)shape.table_pages;
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        int32_t *row = runner->sight.inputs.tables[kind] + sequence * width;
        memcpy(row, runner->inputs.page_tables[kind] + sequence * width, width * sizeof *row);
        row[SEQUENCE_FIRST_QUERY] = (int32_t)slice.first;
        row[SEQUENCE_QUERY_COUNT] = (int32_t)slice.count;
        row[SEQUENCE_LENGTH] = (int32_t)tile_end;
    }
}

static void fill_grid(model_runner *runner, tile_slice slice, int32_t position) {
    const uint32_t columns = slice.image->layout.token_columns;
    for (size_t i = 0; i < slice.count; i++) {
        runner->inputs.positions[slice.first + i] = position;
        runner->sight.inputs.grid[0][slice.first + i] = (int32_t)((slice.skipped + i) / columns);
        runner->sight.inputs.grid[1][slice.first + i] = (int32_t)((slice.skipped + i) % columns);
    }
}

/* With positions along a grid, a tile takes up only as many as its longer side has tokens. */
static int32_t count_saved_positions(const image_rules *rules, const image_layout *layout) {
    if (!rules->has_grid_positions)
        return 0;

    uint32_t rows = layout->tile_tokens / layout->token_columns;
    return (int32_t)(layout->tile_tokens - MAX(rows, layout->token_columns));
}

static bp_status fill_part(model_runner *runner, graph_shape shape, const step_part *part,
                           size_t sequence, size_t first_token, bp_error *error) {
    const image_rules *rules = runner->net.options.images;
    const prompt_images *in_prompt = &part->images->in_prompt;
    const size_t start = part->text->computed, end = start + part->count;
    int32_t saved = 0;
    for (size_t i = 0; i < in_prompt->tile_count && in_prompt->tiles[i].start < end; i++) {
        const placed_tile *tile = &in_prompt->tiles[i];
        stored_image *image = part->images->images[tile->image];
        const size_t tile_end = tile->start + image->layout.tile_tokens;
        const size_t from = MAX(tile->start, start);
        if (tile_end > start) {
            tile_slice slice = {image, tile->tile, from - tile->start, MIN(tile_end, end) - from,
                                first_token + from - start};
            TRY(fill_tile_rows(runner, slice, error));
            fill_tile_table(runner, shape, sequence, slice, tile_end);
            if (rules->has_grid_positions)
                fill_grid(runner, slice, (int32_t)tile->start - saved);
        }

        saved += count_saved_positions(rules, &image->layout);
        for (size_t at = MAX(tile_end, start); saved && at < end; at++)
            runner->inputs.positions[first_token + at - start] = (int32_t)at - saved;
    }
    return BP_OK;
}

static void clear_image_inputs(const model_runner *runner, graph_shape shape) {
    const image_inputs *inputs = &runner->sight.inputs;
    const size_t size = (size_t)image_row_size(runner->net.options.images);
    memset(inputs->rows, 0, shape.tokens * size * sizeof(float));
    for (uint32_t i = 0; i < shape.tokens; i++)
        inputs->is_text[i] = 1;

    const size_t table_words = shape.sequences * (SEQUENCE_PAGES + (size_t)shape.table_pages);
    for (int axis = 0; axis < GRID_AXES; axis++)
        memset(inputs->grid[axis], 0, shape.tokens * sizeof(int32_t));
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        memset(inputs->tables[kind], 0, table_words * sizeof(int32_t));
}

bp_status fill_images(model_runner *runner, const step_plan *step, graph_shape shape,
                      bp_error *error) {
    if (shape.has_images)
        clear_image_inputs(runner, shape);

    size_t token = 0;
    for (uint32_t i = 0; i < step->part_count; i++) {
        if (step->parts[i].images)
            TRY(fill_part(runner, shape, &step->parts[i], i, token, error));
        token += step->parts[i].count;
    }
    return BP_OK;
}
