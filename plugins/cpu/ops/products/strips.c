/* Runs one chunk of a product: gets each strip into a form that the kernel reads, and passes the
 * tokens over it a tile at a time. */
#include "products.h"

#define LINE_BYTES 64

/* Activations -------------------------------------------------------------------------------- */

void prepare_activations(const task *work) {
    const product *job = work->detail;
    const cpu_kernels *kernels = work->kernels;
    operand x = input_of(work, PRODUCT_X);

    FOR_ITEMS (row, work) {
        char *prepared = work->shared + row * job->x_row_bytes;
        if (job->form == X_BF16) {
            /* An odd count of columns is padded with a zero. */
            memset(prepared + job->x_row_bytes - sizeof(uint16_t), 0, sizeof(uint16_t));
            kernels->encode(BP_TYPE_BF16, nth_row(x, row), prepared, x.shape[3]);
            continue;
        }

        activation_block *blocks = (activation_block *)prepared;
        kernels->round_activations(&job->extras, nth_row(x, row), x.shape[3], blocks);
        if (job->unpacks.is_wide)
            kernels->widen_activations(blocks, x.shape[3]);
        if (job->matrices && job->matrices->pair_up) {
            const int64_t groups = x.shape[3] / GROUP_VALUES;
            activation_block *first = (activation_block *)(prepared - row % 2 * job->x_row_bytes);
            job->matrices->pair_up(blocks, groups, row % 2, first + groups);
        }
    }
}

static const void *activation_row(const task *work, int64_t row) {
    const product *job = work->detail;
    if (job->form == X_AS_GIVEN)
        return nth_row(input_of(work, PRODUCT_X), row);
    return work->shared + row * job->x_row_bytes;
}

/* Weights ------------------------------------------------------------------------------------ */

int64_t staging_bytes(const cpu_kernels *kernels, const bp_tensor *weight, bool expands) {
    const int64_t columns = weight->shape[3];
    if (expands) /* the strip, one row of floats, and that row's bytes */
        return (strip_rows(kernels) + 2) * columns * (int64_t)sizeof(float);
    if (weight->layout)
        return 0;
    return STRIP_PANELS * panel_bytes(weight->type, columns, kernels->lanes);
}

static void decode_row(const task *work, const bp_tensor *weight, const char *matrix, int64_t row,
                       float *values) {
    const int64_t columns = weight->shape[3];
    if (!weight->layout) {
        work->kernels->decode(weight->type, matrix + row * weight->stride[2], values, columns);
        return;
    }

    char *bytes = (char *)(values + columns);
    restore_row(weight, matrix, row, bytes);
    work->kernels->decode(weight->type, bytes, values, columns);
}

/* Decodes a strip to f32 panels in the thread's workspace. The last real row fills it up. */
static void expand_strip(const task *work, const bp_tensor *weight, const char *matrix,
                         int64_t first_row, int64_t rows) {
    const int64_t columns = weight->shape[3], lanes = work->kernels->lanes;
    float *panels = (float *)work->own;
    float *values = panels + strip_rows(work->kernels) * columns;

    for (int64_t r = 0; r < strip_rows(work->kernels); r++) {
        if (r < rows)
            decode_row(work, weight, matrix, first_row + r, values);

        float *lane = panels + r / lanes * columns * lanes + r % lanes;
        for (int64_t column = 0; column < columns; column++)
            lane[column * lanes] = values[column];
    }
}

/* Sets the tile's strip, whose `rows` are set already. */
static void stage_strip(const task *work, const bp_tensor *weight, const char *matrix,
                        int64_t first_row, int64_t tokens, product_tile *tile) {
    const product *job = work->detail;
    const cpu_kernels *kernels = work->kernels;
    if (job->expands) {
        expand_strip(work, weight, matrix, first_row, tile->rows);
        tile->strip = work->own;
        return;
    }

    if (weight->layout) {
        int64_t panel_size = panel_bytes(weight->type, weight->shape[3], kernels->lanes);
        tile->strip = matrix + first_row / kernels->lanes * panel_size;
        return;
    }

    /* Rows that only one token will read aren't worth packing first. */
    const char *rows = matrix + first_row * weight->stride[2];
    if (tokens == 1 && tile->rows == strip_rows(kernels) && job->form != X_BF16) {
        tile->strip = rows;
        tile->row_stride = weight->stride[2];
        return;
    }

    pack_strip(kernels->pack_panel, kernels->lanes, weight, rows, tile->rows, work->own);
    tile->strip = work->own;
}

/* Prefetching -------------------------------------------------------------------------------- */

/* How a chunk's strips are asked for before they are needed. Nothing past the chunk is, as another
 * thread has probably taken that. */
typedef struct {
    int64_t half_bytes; /* of a strip */
    int64_t lead;       /* 0, or how far ahead within each half */
    int64_t tokens;     /* whose tiles share the asking */
} fetch_rule;

static fetch_rule choose_fetching(const task *work, const bp_tensor *weight, int64_t tokens) {
    const cpu_kernels *kernels = work->kernels;
    const product *job = work->detail;
    int64_t row_bytes = weight->layout ? ROUND_UP(weight->stride[2], 4) : weight->stride[2];
    fetch_rule rule = {.half_bytes = kernels->lanes * row_bytes};

    bool is_lone_tile = weight->layout && !job->expands && tokens <= kernels->tile_tokens;
    if (is_lone_tile)
        rule.lead = MIN(kernels->lead_bytes, rule.half_bytes);

    int64_t tiles = kernels->fetching_tiles;
    if (job->form != X_BLOCKS)
        tiles = MIN(tiles, 2);
    rule.tokens = MIN(tokens, tiles * kernels->tile_tokens);
    return rule;
}

/* Nothing has asked for a chunk's first strip yet. */
static void fetch_first_strip(fetch_rule rule, const char *strip, int64_t bytes) {
    if (!rule.lead) {
        for (int64_t at = 0; at < bytes; at += LINE_BYTES)
            __builtin_prefetch(strip + at, 0, 2);
        return;
    }

    for (int64_t at = 0; at < rule.lead; at += LINE_BYTES) {
        __builtin_prefetch(strip + at, 0, 2);
        __builtin_prefetch(strip + rule.half_bytes + at, 0, 2);
    }
}

/* For the tile of `tokens` that follows `done` others. */
static prefetching fetch_ahead(fetch_rule rule, const char *strip, bool has_next, int64_t done,
                               int64_t tokens) {
    const int64_t half = rule.half_bytes;
    if (rule.lead)
        return (prefetching){.streams = {strip + rule.lead, strip + half + rule.lead},
                             .share = WHOLE_SHARE,
                             .turn = half - rule.lead,
                             .jump = has_next ? half : -rule.lead};
    if (!has_next || done >= rule.tokens)
        return (prefetching){0};

    const char *start = strip + 2 * half + half * done / rule.tokens;
    return (prefetching){.streams = {start, start + half},
                         .share = (uint32_t)CEIL_DIV(WHOLE_SHARE * tokens, rule.tokens)};
}

/* Chunks ------------------------------------------------------------------------------------- */

/* What the tiles of one strip share. */
typedef struct {
    fetch_rule fetching;
    const char *source; /* the strip where it is stored */
    bool has_next;
    char *unpacked; /* room for that, or null */
    float *y;       /* where its results lie in the first row of the output */
    int64_t y_step;
} strip_pass;

/* Points the tile at its tokens, which follow `done` others of the set. */
static void choose_tokens(const task *work, const token_set *set, int64_t done,
                          const strip_pass *pass, product_tile *tile) {
    tile->tokens = (int)MIN(set->count - done, work->kernels->tile_tokens);

    for (int t = 0; t < ROUND_UP(tile->tokens, 2); t++) {
        int64_t index = done + MIN(t, tile->tokens - 1);
        int64_t output = set->list ? set->list[index] : set->first + index;
        int64_t input = set->outputs_per_input > 1 ? output / set->outputs_per_input : output;
        tile->x[t] = activation_row(work, input);
        tile->y[t] = pass->y + output * pass->y_step;

        __builtin_prefetch(tile->y[t], 1);
        __builtin_prefetch(tile->y[t] + tile->rows - 1, 1);
    }
}

/* Gives the tokens that it has done, which are whole tiles of the matrix unit's. */
static int64_t multiply_by_matrices(const task *work, const token_set *set, strip_pass pass,
                                    product_tile tile) {
    const product *job = work->detail;
    const matrix_unit *unit = job->matrices;
    if (unit->arrange)
        unit->arrange(&job->unpacks, tile.columns, pass.unpacked);

    int64_t done = 0;
    tile.unpacked = pass.unpacked;
    for (; done + unit->tokens <= set->count; done += unit->tokens) {
        choose_tokens(work, set, done, &pass, &tile);
        tile.ahead = fetch_ahead(pass.fetching, pass.source, pass.has_next, done, unit->tokens);
        unit->multiply(&job->unpacks, &tile);
    }
    return done;
}

static void multiply_strip(const task *work, const token_set *set, strip_pass pass,
                           product_tile *tile) {
    const product *job = work->detail;
    if (pass.unpacked)
        job->unpacks.unpack(tile->columns, tile->strip, pass.unpacked);

    int64_t done = 0;
    if (pass.unpacked && job->matrices)
        done = multiply_by_matrices(work, set, pass, *tile);

    /* A unit that rearranges the strip leaves no full tile. */
    for (; done < set->count; done += tile->tokens) {
        choose_tokens(work, set, done, &pass, tile);
        tile->unpacked = tile->tokens == work->kernels->tile_tokens ? pass.unpacked : NULL;
        tile->ahead = fetch_ahead(pass.fetching, pass.source, pass.has_next, done, tile->tokens);
        job->kernel(tile);
    }
}

void multiply_strips(const task *work, const char *matrix, int64_t strip_group, token_set set) {
    const product *job = work->detail;
    const bp_tensor *weight = input_of(work, PRODUCT_WEIGHT).tensor;
    const int64_t rows = weight->shape[2], columns = weight->shape[3];
    const int64_t height = strip_rows(work->kernels);
    const int64_t start = strip_group * job->strips_per_chunk * height;
    const int64_t end = MIN(start + job->strips_per_chunk * height, rows);
    float *y = (float *)output_of(work).data;

    strip_pass pass = {.fetching = choose_fetching(work, weight, set.count), .y_step = rows};
    if (job->unpacks.unpack && set.count >= job->unpacks.least_tokens)
        pass.unpacked = work->own + job->unpacked_offset;

    pass.source = matrix + start / work->kernels->lanes * pass.fetching.half_bytes;
    fetch_first_strip(pass.fetching, pass.source,
                      MIN(end - start, height) * bp_row_bytes(weight->type, columns));

    for (int64_t row = start; row < end; row += height) {
        product_tile tile = {.columns = columns, .rows = (int)MIN(end - row, height)};
        stage_strip(work, weight, matrix, row, set.count, &tile);

        pass.has_next = row + 2 * height <= end;
        pass.y = y + row;
        multiply_strip(work, &set, pass, &tile);
        pass.source += 2 * pass.fetching.half_bytes;
    }
}

void run_matmul(const task *work) {
    const product *job = work->detail;
    int64_t block = work->chunk / job->strip_groups;
    int64_t batch = block / job->token_blocks;
    int64_t first = block % job->token_blocks * job->tokens_per_chunk;
    token_set set = {.first = batch * job->matrix_tokens + first,
                     .count = MIN(job->matrix_tokens - first, job->tokens_per_chunk)};

    /* Neighbouring batches share a matrix. */
    operand x = input_of(work, PRODUCT_X), weight = input_of(work, PRODUCT_WEIGHT);
    row_index at = split_row(x.shape, set.first);
    int64_t a = at.a / (x.shape[0] / weight.shape[0]), b = at.b / (x.shape[1] / weight.shape[1]);
    const char *matrix = weight.data + matrix_offset(weight.tensor, a, b);

    multiply_strips(work, matrix, work->chunk % job->strip_groups, set);
}
