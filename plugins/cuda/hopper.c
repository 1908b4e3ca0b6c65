/* Chooses among the kernels of kernels/hopper, and divides the work of its tiles. */
#include "hopper.h"

#include "plugins/common/lowering/products/products.h"

#define MOST_STREAMED_TOKENS 8
/* Starting and finishing tiles takes as long as decoding this many weights into them. */
#define TILE_OVERHEAD_WEIGHTS (5 << 20)
#define MOST_TILE_SPLITS 8

static bool has_all_types(int set, const product_arguments *product) {
    for (int i = 0; i < count_branches(product); i++)
        if (!is_in_set(set, product->branches[i].type))
            return false;
    return true;
}

uint32_t choose_type_set(const lowering *work, const product_arguments *product) {
    if (work->list->count) {
        const kernel_key *before = &work->list->launches[work->list->count - 1].key;
        if (before->function == (kernel)KERNEL_stream && before->type != BASIC_TYPES &&
            before->type != DENSE_K_TYPES && has_all_types((int)before->type, product))
            return before->type;
    }

    for (int set = K_TYPES; set < TYPE_SETS; set++)
        if (has_all_types(set, product))
            return (uint32_t)set;
    return BASIC_TYPES;
}

/* Tiles: products of more tokens --------------------------------------------------------------- */

typedef struct {
    int64_t tokens, groups_per_processor;
    int64_t step, finish, join; /* cycles on an H100, with the multiprocessor full */
} tile_size;

static const tile_size tile_sizes[] = {{16, 2, 2200, 4000, 1000},
                                       {64, 2, 2600, 8000, 2000},
                                       {128, 1, 1900, 17000, 5000},
                                       {256, 1, 2800, 22000, 9000}};

static int64_t estimate_cycles(const tile_size *size, int64_t waves, int steps, int splits) {
    int64_t cycles = CEIL_DIV(steps, splits) * size->step + size->finish;
    if (splits > 1)
        cycles += splits * size->join;
    return waves * cycles;
}

/* The size of tile, and the number of groups that share one, that should end soonest. */
static const tile_size *choose_tile(const gpu_backend *backend, const product_arguments *product,
                                    warp_tile_shape *shape) {
    const tile_size *best = tile_sizes;
    int64_t least = INT64_MAX;

    for (size_t i = 0; i < COUNT_OF(tile_sizes); i++) {
        if (backend->forced_tile_tokens && tile_sizes[i].tokens != backend->forced_tile_tokens)
            continue;

        const tile_size *size = &tile_sizes[i];
        int64_t tiles =
            count_pair_tiles(product, WARP_TILE_PAIRS) * count_token_tiles(product, size->tokens);
        int64_t room = size->groups_per_processor * backend->processors;
        int64_t most_splits = 1;
        if (!product->experts && tiles <= MOST_MEETINGS)
            most_splits = MAX(MIN(MIN(shape->steps, MOST_TILE_SPLITS), room / tiles), 1);

        for (int splits = 1; splits <= most_splits; splits++) {
            int64_t cycles = estimate_cycles(size, CEIL_DIV(tiles, room), shape->steps, splits);
            if (cycles < least) {
                least = cycles;
                best = size;
                shape->splits = splits;
            }
        }
    }
    return best;
}

/* Adds the launch that makes panels of the activations, and has the product read those. */
static bp_status add_panels(lowering *work, const warp_tile_shape *shape, launch *call,
                            uint32_t index) {
    const product_arguments *product = &call->arguments.product;
    launch panels = {
        .tensors = {[SLOT_X] = call->tensors[SLOT_X], [SLOT_NORM] = call->tensors[SLOT_NORM]},
        .written = 1U << SLOT_RESULT,
        .arguments = call->arguments};
    if (product->experts)
        panels.tensors[SLOT_EXPERTS] = call->tensors[SLOT_EXPERTS];
    memcpy(panels.own, shape, sizeof *shape);

    /* A row has two panels for each step, and a scale. */
    int64_t row_bytes = (int64_t)2 * shape->steps * PANEL_BYTES + (int64_t)sizeof(float);
    TRY(add_temporary(work, shape->panel_rows * row_bytes, &panels.tensors[SLOT_RESULT]));
    call->tensors[SLOT_X] = panels.tensors[SLOT_RESULT];

    /* Sixteen columns a thread are quickest. Longer rows take more of its registers. */
    int wanted = ROUND_UP(shape->steps * WARP_TILE_STEP / 16, TEAM_THREADS);
    uint32_t threads = (uint32_t)MIN(wanted, MOST_PANEL_THREADS);
    kernel_key key = hopper_key(KERNEL_to_panels, threads, (int64_t)4 * MOST_PANEL_THREADS);
    int64_t usual_tokens = CEIL_DIV(product->tokens, MAX(product->experts, 1));
    int64_t groups = product->token_tiles * MIN(product->tile_tokens, usual_tokens);
    return add_described(work, key, index, groups, &panels);
}

static bp_status add_warp_tiles(lowering *work, launch *call, uint32_t first, uint32_t index) {
    product_arguments *product = &call->arguments.product;
    warp_tile_shape shape = {.steps = CEIL_DIV(product->columns, WARP_TILE_STEP)};
    const tile_size *size = choose_tile(work->backend, product, &shape);
    TRY(cut_tokens(work, size->tokens, first, call));

    /* Each tile starts on a multiple of eight rows. */
    shape.panel_rows = ROUND_UP(product->tokens, 8);
    if (product->experts)
        shape.panel_rows += 8 * product->token_tiles;
    memcpy(call->own, &shape, sizeof shape);
    TRY(add_panels(work, &shape, call, first));

    int64_t tiles = count_pair_tiles(product, WARP_TILE_PAIRS) * product->token_tiles;
    int64_t groups = tiles * shape.splits;
    call->tensors[SLOT_TILE_PARTIALS] = 0;
    if (shape.splits > 1) {
        TRY(add_partials(work, groups * size->tokens * WARP_TILE_PAIRS * 8,
                         &call->tensors[SLOT_TILE_PARTIALS]));
        call->written |= 1U << SLOT_TILE_PARTIALS;
    }

    kernel_key key = hopper_key(KERNEL_warp_tiles + (int)(size - tile_sizes), WARP_TILE_THREADS,
                                PANEL_STAGES(size->tokens) * (size->tokens * PANEL_BYTES + 16));
    key.type = choose_type_set(work, product);
    return add_described(work, key, index, groups, call);
}

/* Which of the two a product gets -------------------------------------------------------------- */

/* How many tokens stream through a large matrix in the time of its tiles, as an H100 measures. */
static int64_t tokens_worth_a_tile(uint32_t type) {
    switch (type) {
    case BP_TYPE_Q4_0:
    case BP_TYPE_Q4_1:
    case BP_TYPE_Q2_K:
    case BP_TYPE_Q4_K:
    case BP_TYPE_Q5_K: return 4;
    default: return has_integer_codes(type) ? 3 : ALWAYS_STREAMED_TOKENS;
    }
}

static bool streaming_beats_tiles(const product_arguments *product) {
    if (product->experts || product->tokens > MOST_STREAMED_TOKENS)
        return false;

    int64_t weights = 2 * (int64_t)product->pairs * product->columns;
    return product->tokens * weights <=
           tokens_worth_a_tile(product->branches[0].type) * (weights + TILE_OVERHEAD_WEIGHTS);
}

static bp_status add_product(lowering *work, product_class kind, launch *call, uint32_t first,
                             uint32_t index) {
    if (kind == CLASS_TILES)
        return BP_UNSUPPORTED;

    const product_arguments *product = &call->arguments.product;
    bool are_tiles_forced = work->backend->forced_tile_tokens != 0;
    bool rounds = has_integer_codes(product->branches[0].type) &&
                  node_of(work, index)->precision == BP_PRECISION_Q8;
    bool has_few_tokens = rounds && !are_tiles_forced && takes_few_tokens(product);
    if (product->sums_experts && (has_few_tokens || kind != CLASS_CODES))
        return BP_UNSUPPORTED;
    if (has_few_tokens)
        return add_few_tokens(work, call, choose_type_set(work, product), first, index);

    /* Beside FP8, activations are rounded only to f16. */
    bool narrows = has_float_codes(product->branches[0].type) &&
                   node_of(work, index)->precision != BP_PRECISION_F32;
    if (kind != CLASS_MATRIX_TILES)
        return add_stream(work, kind == CLASS_CODES || narrows, call, index);

    if (!are_tiles_forced && streaming_beats_tiles(product)) {
        bp_status status = add_stream(work, rounds || narrows, call, index);
        if (status != BP_UNSUPPORTED)
            return status;
    }
    return add_warp_tiles(work, call, first, index);
}

/* Setting up ----------------------------------------------------------------------------------- */

/* What runs beside a kernel that streams must divide a multiprocessor's memory as that does. */
static int share_with_streams(const driver_calls *driver, void *function) {
    return driver->set_function_attribute(function, FUNCTION_SHARED_CARVEOUT, 100);
}

static int find_own_kernel(const driver_calls *driver, void *module, int number, const char *name,
                           void **function) {
    int code = find_kernel_function(driver, module, name, function);
    if (!code)
        code = driver->set_function_attribute(*function, FUNCTION_MOST_SHARED_BYTES,
                                              MOST_SHARED_BYTES);

    /* The tiles and their panels need their L1 cache. */
    if (!code && number < KERNEL_to_panels)
        code = share_with_streams(driver, *function);
    return code;
}

static int find_own_kernels(const driver_calls *driver, void *module, card_kernels *kernels) {
#define SET_NAME(name, set) name "_" #set,
#define TILE_NAMES(tokens) {EACH_TYPE_SET(SET_NAME, "warp_tiles_" #tokens)},
#define FEW_QUERY_NAME(type, key_size, value_size) "few_queries_" #type "_" #key_size,
#define MANY_QUERY_NAME(type, key_size, value_size) "many_queries_" #type "_" #key_size,
    static const char *const names[][MOST_HOPPER_BUILDS] = {
        {EACH_TYPE_SET(SET_NAME, "stream") "stream_DENSE_K_TYPES"},
        {FEW_QUERY_BUILDS(FEW_QUERY_NAME)},
        {MANY_QUERY_BUILDS(MANY_QUERY_NAME)},
        {"to_coded_rows"},
        {EACH_BASIC_SET(SET_NAME, "few_tokens_8")},
        {EACH_BASIC_SET(SET_NAME, "few_tokens_16")},
        {"to_panels"},
        WARP_TILE_SIZES(TILE_NAMES)};
    _Static_assert(KERNEL_stream + COUNT_OF(names) == MOST_FUNCTIONS, "each has a place");

    for (int number = KERNEL_stream; number < MOST_FUNCTIONS; number++) {
        const char *const *builds = names[number - KERNEL_stream];
        for (int set = 0; set < MOST_HOPPER_BUILDS && builds[set]; set++) {
            int code = find_own_kernel(driver, module, number, builds[set],
                                       &kernels->hopper[number - KERNEL_stream][set]);
            if (code)
                return code;
        }
    }
    return 0;
}

int add_hopper_kernels(const driver_calls *driver, void *module, card_kernels *kernels,
                       gpu_backend *backend) {
    int code = find_own_kernels(driver, module, kernels);
    if (code == DRIVER_NOT_FOUND && !kernels->hopper[0][BASIC_TYPES])
        return 0; /* the module wasn't built for Hopper */

    /* The shared kernels for fast products, which follow these, need their L1 cache too. */
    for (int i = 0; i < KERNEL_matvec_codes && !code; i++)
        code = share_with_streams(driver, kernels->functions[i]);
    if (!code)
        code = driver->set_function_attribute(kernels->functions[KERNEL_merge_splits],
                                              FUNCTION_MOST_SHARED_BYTES, SMALLER_HALF_BYTES);
    if (code)
        return code;

    backend->add_own_product = add_product;
    backend->add_own_attention = add_hopper_attention;
    backend->matvec_tokens = ALWAYS_STREAMED_TOKENS;
    return 0;
}
