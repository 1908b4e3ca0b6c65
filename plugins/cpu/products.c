/* matmul and matmul_indexed: prepare the activations once, then deal out strips of weights. */
#include "cpu.h"

/* A chunk's activations stay in a core's L2 cache while the strips pass by. */
#define ACTIVATION_BYTES_PER_CHUNK (384 * 1024)
/* Long enough for prefetching to pay, and short enough for threads to finish together. */
#define WEIGHT_BYTES_PER_CHUNK (2048 * 1024)
/* Up to so many tiles of tokens, memory sets the pace, and each chunk starts by waiting for it. */
#define FEW_TILES 4

static int64_t strip_rows(const cpu_kernels *kernels) {
    return (int64_t)STRIP_PANELS * kernels->lanes;
}

static void prepare_activations(const task *work) {
    operand x = input_of(work, 0);
    const product_shape *shape = &work->step->product;
    FOR_ITEMS (row, work) {
        char *prepared = work->shared + row * shape->x_row_bytes;
        if (shape->form == X_BLOCKS) {
            work->kernels->quantize(input_of(work, 1).tensor->type, nth_row(x, row), x.shape[3],
                                    (activation_block *)prepared);
            if (shape->unpacks.is_wide)
                work->kernels->widen((activation_block *)prepared, x.shape[3]);
        } else {
            memset(prepared + shape->x_row_bytes - 4, 0, 4);
            work->kernels->encode(BP_TYPE_BF16, nth_row(x, row), prepared, x.shape[3]);
        }
    }
}

static const void *activation_row(const task *work, int64_t row) {
    const product_shape *shape = &work->step->product;
    return shape->form == X_AS_GIVEN ? nth_row(input_of(work, 0), row)
                                     : work->shared + row * shape->x_row_bytes;
}

/* Decodes a strip to f32 panels in the thread's workspace. */
static const char *expand_strip(const task *work, const bp_tensor *weight, const char *matrix,
                                int64_t first_row, int64_t rows) {
    int64_t columns = weight->shape[3], lanes = work->kernels->lanes;
    float *panels = (float *)work->own, *values = panels + strip_rows(work->kernels) * columns;
    char *bytes = (char *)(values + columns);
    for (int64_t r = 0; r < strip_rows(work->kernels); r++) {
        if (r < rows && weight->layout)
            unpack_row(weight->type, columns, lanes, matrix, first_row + r, bytes);
        if (r < rows)
            work->kernels->decode(
                weight->type, weight->layout ? bytes : matrix + (first_row + r) * weight->stride[2],
                values, columns);
        for (int64_t column = 0; column < columns; column++)
            panels[(r / lanes * columns + column) * lanes + r % lanes] = values[column];
    }
    return work->own;
}

static const char *strip_at(const task *work, const bp_tensor *weight, const char *matrix,
                            int64_t first_row, int64_t rows) {
    int64_t lanes = work->kernels->lanes;
    if (work->step->product.expand)
        return expand_strip(work, weight, matrix, first_row, rows);
    if (weight->layout)
        return matrix + first_row / lanes * panel_bytes(weight->type, weight->shape[3], lanes);
    pack_strip(work->kernels, weight, matrix + first_row * weight->stride[2], rows, work->own);
    return work->own;
}

/* Output rows that share a matrix: `count` from `first`, or those that `list` names. Each output
 * row reads activation row (output row / `outputs_per_input`). */
typedef struct {
    const int64_t *list;
    int64_t first, count, outputs_per_input;
} token_set;

/* How a chunk's strips are asked for before they are needed. Nothing past the chunk is, as another
 * thread has probably taken that. */
typedef struct {
    int64_t half_bytes; /* of a strip */
    int64_t lead;       /* 0, or how far ahead within each half */
    int64_t tokens;     /* whose tiles share the asking */
} fetch_rule;

static fetch_rule choose_fetching(const task *work, const bp_tensor *weight, int64_t tokens) {
    const cpu_kernels *kernels = work->kernels;
    const product_shape *shape = &work->step->product;
    int64_t half_bytes =
        kernels->lanes * (weight->layout ? ROUND_UP(weight->stride[2], 4) : weight->stride[2]);
    bool is_lone = weight->layout && !shape->expand && tokens <= kernels->tile_tokens;
    int64_t tiles =
        shape->form == X_BLOCKS ? kernels->fetching_tiles : MIN(kernels->fetching_tiles, 2);
    return (fetch_rule){half_bytes, is_lone ? MIN(kernels->lead_bytes, half_bytes) : 0,
                        MIN(tokens, tiles * kernels->tile_tokens)};
}

/* Nothing has asked for a chunk's first strip yet. */
static void fetch_first_strip(fetch_rule rule, const char *strip, int64_t bytes) {
    for (int64_t at = 0; at < (rule.lead ? rule.lead : bytes); at += 64) {
        __builtin_prefetch(strip + at, 0, 2);
        if (rule.lead)
            __builtin_prefetch(strip + rule.half_bytes + at, 0, 2);
    }
}

/* For the tile of `tokens` that follows `done` others. */
static prefetching fetch_ahead(fetch_rule rule, const char *strip, bool has_next, int64_t done,
                               int64_t tokens) {
    int64_t half = rule.half_bytes;
    if (rule.lead)
        return (prefetching){{strip + rule.lead, strip + half + rule.lead},
                             WHOLE_SHARE,
                             .turn = half - rule.lead,
                             .jump = has_next ? half : -rule.lead};
    if (!has_next || done >= rule.tokens)
        return (prefetching){0};
    const char *start = strip + 2 * half + half * done / rule.tokens;
    return (prefetching){.streams = {start, start + half},
                         .share = (uint32_t)CEIL_DIV(WHOLE_SHARE * tokens, rule.tokens)};
}

static void multiply_strips(const task *work, const char *matrix, int64_t strip_group,
                            token_set set) {
    const bp_tensor *weight = input_of(work, 1).tensor;
    const product_shape *shape = &work->step->product;
    float *y = (float *)output_of(work).data;
    int64_t step_rows = strip_rows(work->kernels),
            start = strip_group * shape->strips_per_chunk * step_rows;
    int64_t end = MIN(start + shape->strips_per_chunk * step_rows, weight->shape[2]);
    const fetch_rule fetching = choose_fetching(work, weight, set.count);
    const char *source = matrix + start / work->kernels->lanes * fetching.half_bytes;
    char *unpacked = shape->unpacks.group_bytes && set.count >= shape->unpacks.least_tokens
                         ? work->own + shape->unpacked_offset
                         : NULL;
    fetch_first_strip(fetching, source,
                      MIN(end - start, step_rows) * bp_row_bytes(weight->type, weight->shape[3]));
    for (int64_t row = start; row < end; row += step_rows) {
        product_tile tile = {.columns = weight->shape[3], .rows = (int)MIN(end - row, step_rows)};
        /* Rows that only one token will read aren't worth packing first. */
        if (!weight->layout && !shape->expand && shape->form != X_BF16 && set.count == 1 &&
            tile.rows == step_rows)
            tile.row_stride = weight->stride[2];
        tile.strip = tile.row_stride ? matrix + row * tile.row_stride
                                     : strip_at(work, weight, matrix, row, tile.rows);
        if (unpacked)
            work->kernels->unpack(weight->type, tile.columns, tile.strip, unpacked);
        for (int64_t done = 0; done < set.count; done += tile.tokens) {
            tile.tokens = (int)MIN(set.count - done, work->kernels->tile_tokens);
            tile.unpacked = tile.tokens == work->kernels->tile_tokens ? unpacked : NULL;
            for (int t = 0; t < ROUND_UP(tile.tokens, 2); t++) {
                int64_t index = done + MIN(t, tile.tokens - 1);
                int64_t output = set.list ? set.list[index] : set.first + index;
                tile.x[t] = activation_row(
                    work, set.outputs_per_input > 1 ? output / set.outputs_per_input : output);
                tile.y[t] = y + output * weight->shape[2] + row;
                __builtin_prefetch(tile.y[t], 1);
                __builtin_prefetch(tile.y[t] + tile.rows - 1, 1);
            }
            tile.ahead =
                fetch_ahead(fetching, source, row + 2 * step_rows <= end, done, tile.tokens);
            shape->kernel(&tile);
        }
        source += 2 * fetching.half_bytes;
    }
}

static int64_t strip_groups(const cpu_kernels *kernels, const bp_tensor *weight,
                            const product_shape *shape) {
    return CEIL_DIV(weight->shape[2], shape->strips_per_chunk * strip_rows(kernels));
}

/* Consecutive rows of x that one matrix serves. */
static int64_t rows_per_matrix(const bp_tensor *x, const bp_tensor *weight) {
    return weight->shape[1] > 1 ? x->shape[2] * (x->shape[1] / weight->shape[1])
                                : bp_tensor_rows(x) / weight->shape[0];
}

static void run_matmul(const task *work) {
    operand x = input_of(work, 0), weight = input_of(work, 1);
    const product_shape *shape = &work->step->product;
    int64_t groups = strip_groups(work->kernels, weight.tensor, shape),
            run = rows_per_matrix(x.tensor, weight.tensor);
    int64_t blocks = CEIL_DIV(run, shape->tokens_per_chunk), block = work->chunk / groups;
    int64_t first = block % blocks * shape->tokens_per_chunk;
    token_set set = {.first = block / blocks * run + first,
                     .count = MIN(run - first, shape->tokens_per_chunk)};
    row_index at = split_row(x.shape, set.first);
    multiply_strips(work,
                    weight.data + matrix_offset(weight.tensor,
                                                at.a / (x.shape[0] / weight.shape[0]),
                                                at.b / (x.shape[1] / weight.shape[1])),
                    work->chunk % groups, set);
}

/* Output rows sorted by expert. Lives in the shared workspace. */
typedef struct {
    int64_t *used; /* the experts that have rows, ended by -1 */
    int64_t *ends; /* by expert: where its rows end */
    int64_t *outputs;
} routes;

static routes routes_of(const task *work) {
    int64_t *memory = (int64_t *)(work->shared + work->step->product.routes_offset),
            experts = input_of(work, 1).shape[1];
    return (routes){memory, memory + experts, memory + 2 * experts};
}

static void route_tokens(const task *work) {
    operand ids = input_of(work, 2), y = output_of(work);
    int64_t experts = input_of(work, 1).shape[1], outputs = bp_tensor_values(ids.tensor), used = 0,
            total = 0;
    routes table = routes_of(work);
    memset(table.ends, 0, (size_t)experts * sizeof *table.ends);
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t output = 0; output < outputs; output++) {
            int32_t expert =
                ((const int32_t *)nth_row(ids, output / ids.shape[3]))[output % ids.shape[3]];
            if (expert < 0 || expert >= experts)
                memset(nth_row(y, output), 0, (size_t)y.stride[2]);
            else if (pass == 0)
                table.ends[expert]++;
            else
                table.outputs[table.ends[expert]++] = output;
        }
        /* Counts become starts, which the second pass moves on to ends. */
        for (int64_t expert = 0; pass == 0 && expert < experts; expert++) {
            int64_t count = table.ends[expert];
            table.ends[expert] = total;
            total += count;
            table.used[expert] = -1;
            if (count)
                table.used[used++] = expert;
        }
    }
}

static void run_indexed(const task *work) {
    operand weight = input_of(work, 1);
    routes table = routes_of(work);
    int64_t groups = strip_groups(work->kernels, weight.tensor, &work->step->product),
            expert = table.used[work->chunk / groups];
    if (expert < 0)
        return;
    int64_t start = expert ? table.ends[expert - 1] : 0;
    token_set set = {.list = table.outputs + start,
                     .count = table.ends[expert] - start,
                     .outputs_per_input = output_of(work).shape[2] / input_of(work, 0).shape[2]};
    multiply_strips(work, weight.data + matrix_offset(weight.tensor, 0, expert),
                    work->chunk % groups, set);
}

static product_shape choose_form(const cpu_kernels *kernels, const bp_tensor *weight,
                                 uint32_t precision, int64_t tokens) {
    int64_t columns = weight->shape[3];
    product_shape shape = {.kernel = kernels->product_for(weight->type),
                           .x_row_bytes = columns * 4};
    if (bp_block_values(weight->type) > 1 && precision == BP_PRECISION_Q8) {
        shape.form = X_BLOCKS;
        shape.x_row_bytes = columns / 32 * (int64_t)sizeof(activation_block);
    } else if (bp_block_values(weight->type) > 1) {
        shape.kernel = kernels->product_for(BP_TYPE_F32);
        shape.expand = true;
    } else if (weight->type == BP_TYPE_BF16 && precision == BP_PRECISION_Q8 &&
               kernels->product_bf16 && tokens > kernels->tile_tokens) {
        shape.kernel = kernels->product_bf16;
        shape.form = X_BF16;
        shape.x_row_bytes = ROUND_UP(columns, 2) * 2;
    }
    return shape;
}

static void choose_chunks(const bp_device *device, const bp_tensor *weight, int64_t tokens,
                          int64_t matrices, product_shape *shape) {
    const cpu_kernels *kernels = &device->kernels;
    /* Each block of tokens packs or unpacks its strips again, and decoding them to f32 is dearer
     * still. */
    int64_t fitting = shape->expand ? tokens
                                    : MAX(ACTIVATION_BYTES_PER_CHUNK / shape->x_row_bytes,
                                          weight->layout && !shape->unpacks.group_bytes ? 24 : 128);
    int64_t blocks = CEIL_DIV(tokens, fitting);
    shape->tokens_per_chunk = ROUND_UP(CEIL_DIV(tokens, blocks), kernels->tile_tokens);
    int64_t strips = CEIL_DIV(weight->shape[2], strip_rows(kernels)) * blocks * matrices;
    int64_t by_size = WEIGHT_BYTES_PER_CHUNK /
                      (strip_rows(kernels) * bp_row_bytes(weight->type, weight->shape[3]));
    int64_t chunks_per_thread = tokens > (int64_t)FEW_TILES * kernels->tile_tokens ? 16 : 4;
    shape->strips_per_chunk = MAX(MIN(by_size, strips / (chunks_per_thread * device->threads)), 1);
}

/* Q4_1 and Q4_K use only the part of an activation block that every format has. */
static bool already_prepared(const bp_plan *plan, uint32_t x, uint32_t type, int64_t row_bytes) {
    bool any_blocks =
        (type == BP_TYPE_Q4_1 || type == BP_TYPE_Q4_K) && bp_block_values(plan->prepared_type) > 1;
    return plan->prepared_tensor == x && plan->partition.tensors[x].role != BP_ROLE_STATE &&
           plan->prepared_row_bytes == row_bytes && (plan->prepared_type == type || any_blocks);
}

bool lower_product(bp_plan *plan, uint32_t index) {
    const bp_node *node = &plan->partition.nodes[index];
    const cpu_kernels *kernels = &plan->device->kernels;
    const bp_tensor *x = node_input(plan, index, 0), *weight = node_input(plan, index, 1);
    bool indexed = node->op == BP_OP_MATMUL_INDEXED;
    int64_t outputs = bp_tensor_rows(node_output(plan, index)), columns = weight->shape[3];
    int64_t matrices =
                indexed ? MIN(weight->shape[1], outputs) : outputs / rows_per_matrix(x, weight),
            tokens = outputs / matrices;
    product_shape shape = choose_form(kernels, weight, node->precision, tokens);
    unpacking offered = kernels->unpacking_for(weight->type);
    if (shape.form == X_BLOCKS && outputs >= offered.least_tokens)
        shape.unpacks = offered;
    if (shape.unpacks.is_wide)
        shape.x_row_bytes += columns / 32 * WIDE_BLOCK_BYTES;
    choose_chunks(plan->device, weight, tokens, matrices, &shape);

    shape.routes_offset =
        shape.form == X_AS_GIVEN ? 0 : ROUND_UP(bp_tensor_rows(x) * shape.x_row_bytes, 64);
    int64_t own = shape.expand ? (strip_rows(kernels) + 2) * columns * 4
                  : weight->layout
                      ? 0
                      : STRIP_PANELS * panel_bytes(weight->type, columns, kernels->lanes);
    shape.unpacked_offset = ROUND_UP(own, 64);
    own = shape.unpacked_offset + columns / 32 * shape.unpacks.group_bytes;
    need_workspace(plan, shape.routes_offset + (indexed ? (2 * weight->shape[1] + outputs) * 8 : 0),
                   own);

    step base = {.node = index, .access = WRITES_SHARED, .items = 1, .product = shape}, next = base;
    next.run = route_tokens;
    if (indexed && !add_step(plan, next, 1))
        return false;
    if (shape.form != X_AS_GIVEN &&
        !already_prepared(plan, node->input[0], weight->type, shape.x_row_bytes)) {
        next.run = prepare_activations;
        next.items = bp_tensor_rows(x);
        if (!add_step(plan, next, columns))
            return false;
        plan->prepared_tensor = node->input[0];
        plan->prepared_type = weight->type;
        plan->prepared_row_bytes = shape.x_row_bytes;
    }
    base.run = indexed ? run_indexed : run_matmul;
    base.access = indexed || shape.form != X_AS_GIVEN ? READS_SHARED : 0;
    base.items = matrices * strip_groups(kernels, weight, &shape) *
                 (indexed ? 1 : CEIL_DIV(tokens, shape.tokens_per_chunk));
    base.items_per_chunk = 1;
    return add_step(plan, base, 1);
}
