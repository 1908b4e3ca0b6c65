/* Chooses among the kernels of kernels/hopper, and divides their work. */
#include "hopper.h"

#include "plugins/common/lowering/products/products.h"

#define MOST_STAGES 8
/* Every token streams the weights for itself, though all but the first find them in L2. */
#define ALWAYS_STREAMED_TOKENS 2
#define MOST_STREAMED_TOKENS 8
#define MOST_ROUTER_TOKENS 24
/* Starting and finishing tiles takes as long as decoding this many weights into them. */
#define TILE_OVERHEAD_WEIGHTS (5 << 20)
#define MOST_TILE_SPLITS 8

static bool has_all_types(int set, const product_arguments *product) {
    for (int i = 0; i < count_branches(product); i++)
        if (!is_in_set(set, product->branches[i].type))
            return false;
    return true;
}

/* A small build that has the product's types, if there is one. The build of the launch just before
 * comes first, as its code is still in the caches. */
static uint32_t choose_type_set(const lowering *work, const product_arguments *product) {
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

/* Streaming: products of a few tokens ---------------------------------------------------------- */

/* A model with experts keeps to the one build for all of its products. */
static uint32_t choose_stream_build(const lowering *work, const product_arguments *product) {
    uint32_t set = choose_type_set(work, product);
    if (set != K_TYPES || !has_blocks(product->branches[0].type))
        return set;

    for (uint32_t i = 0; i < work->slice_count; i++)
        if (node_of(work, i)->op == BP_OP_MATMUL_INDEXED)
            return set;
    return DENSE_K_TYPES;
}

/* Cuts a row into a chunk for each warp of a crew. False if the kernel can't take such rows. */
static bool shape_chunks(uint32_t type, int columns, stream_branch *shape) {
    int block_values = (int)bp_block_values(type);
    int blocks = columns / block_values;
    int payload = has_blocks(type) ? payload_bytes(type) : block_bytes(type);

    shape->chunk_columns = has_blocks(type) ? CHUNK_COLUMNS : CHUNK_FLOAT_COLUMNS;
    if (type == BP_TYPE_F32)
        shape->chunk_columns = CHUNK_F32_COLUMNS;
    shape->chunks = CEIL_DIV(columns, shape->chunk_columns);
    shape->crews = STREAM_WARPS / shape->chunks;
    if (!shape->crews || (!has_blocks(type) && blocks * payload % 16))
        return false;

    shape->row_payload = ROUND_UP(blocks * payload, 16);
    shape->row_tails = ROUND_UP(blocks * tail_bytes(type), 16);
    if (shape->chunks == 1) {
        /* The tails follow the payloads, so one copy takes both. */
        shape->row_payload += shape->row_tails;
        shape->row_tails = 0;
        shape->chunk_payload = shape->row_payload;
        shape->chunk_tails = 0;
    } else {
        shape->chunk_payload = shape->chunk_columns / block_values * payload;
        shape->chunk_tails = shape->chunk_columns / block_values * tail_bytes(type);
    }
    return true;
}

/* Gives each warp's ring as many stages as shared memory holds. False if that is none. */
static bool shape_rings(int barriers_start, stream_branch *shape) {
    int stage_bytes = 2 * (shape->chunk_payload + shape->chunk_tails);
    int barrier_bytes = 8 * STREAM_WARPS;
    int busy_warps = shape->chunks * shape->crews;
    int room = SMALLER_HALF_BYTES - barriers_start - (STREAM_WARPS - busy_warps) * LEAST_RING_BYTES;

    shape->stages = MIN(room / (stage_bytes * busy_warps + barrier_bytes), MOST_STAGES);
    shape->crew_inverse = CEIL_DIV(1 << CREW_INVERSE_BITS, shape->crews);
    shape->ring_bytes = MAX(shape->stages * stage_bytes, LEAST_RING_BYTES);
    shape->rings_start = barriers_start + shape->stages * barrier_bytes;
    return shape->stages > 0;
}

/* Each unit of rounded activations has 64 codes and two scales, or 64 f16 and one. */
static int count_rounded_bytes(const product_arguments *product) {
    int unit_bytes = has_float_codes(product->branches[0].type) ? 132 : 72;
    return ROUND_UP(unit_bytes * CEIL_DIV(product->columns, 64), 16);
}

static int find_barriers(const product_arguments *product, bool rounds) {
    int pick_bytes = product->experts ? MOST_STREAM_PICKS * (int)sizeof(expert_pick) : 0;
    return (rounds ? count_rounded_bytes(product) : 0) + pick_bytes;
}

static bool shape_stream(const product_arguments *product, bool rounds, stream_shape *shape) {
    shape->barriers_start = find_barriers(product, rounds);

    for (int i = 0; i < count_branches(product); i++) {
        uint32_t type = product->branches[i].type;
        if (has_blocks(type) != rounds ||
            !shape_chunks(type, product->columns, &shape->branches[i]) ||
            !shape_rings(shape->barriers_start, &shape->branches[i]))
            return false;
    }
    return true;
}

/* The branch whose groups have the most bytes each. One with no group comes first. */
static int fullest_branch(const product_arguments *product, const stream_shape *shape,
                          const int64_t *groups) {
    int fullest = 0;
    double most = 0;
    for (int i = 0; i < count_branches(product); i++) {
        double bytes = (double)product->branches[i].pairs * shape->branches[i].row_payload;
        double load = bytes / ((double)groups[i] + 1e-9);
        if (load > most) {
            fullest = i;
            most = load;
        }
    }
    return fullest;
}

/* Gives the branches groups of as nearly the same bytes as can be, and no more than `groups`. False
 * if a warp would get more pairs than it has lanes. */
static bool share_groups(const product_arguments *product, int64_t groups, stream_shape *shape) {
    int64_t counts[MOST_BRANCHES] = {0};
    for (int64_t given = 0; given < groups; given++)
        counts[fullest_branch(product, shape, counts)]++;

    int end = 0;
    for (int i = 0; i < MOST_BRANCHES; i++) {
        stream_branch *branch = &shape->branches[i];
        int pairs = product->branches[i].pairs;
        if (pairs) {
            branch->group_pairs = (int)CEIL_DIV(pairs, MAX(counts[i], 1));
            if (branch->group_pairs > TEAM_THREADS * branch->crews)
                return false;
            end += CEIL_DIV(pairs, branch->group_pairs);
        }
        branch->groups_end = end;
    }
    return true;
}

/* Returns the groups for each token: its share of the card, or a few times that. */
static int divide_stream(const product_arguments *product, int64_t processors,
                         stream_shape *shape) {
    /* Tokens that share Q8_0 weights are quicker in both halves of each multiprocessor. */
    bool takes_both_halves =
        !product->experts && product->tokens > 1 && product->branches[0].type == BP_TYPE_Q8_0;
    int64_t places = takes_both_halves ? 2 * processors : processors;
    int64_t wave = MAX(places / product->tokens, 1);

    int64_t groups = wave;
    while (!share_groups(product, groups, shape))
        groups += MAX(wave, groups / 4 / wave * wave);
    return shape->branches[MOST_BRANCHES - 1].groups_end;
}

/* The half of each multiprocessor that the launch before has left. */
static int64_t take_half(lowering *work, int64_t groups) {
    if (groups > work->backend->processors)
        return SMALLER_HALF_BYTES;
    if (!work->list->count)
        return LARGER_HALF_BYTES;

    launch *before = &work->list->launches[work->list->count - 1];
    if (before->key.function != (kernel)KERNEL_stream ||
        16 * before->key.shared_quads != LARGER_HALF_BYTES)
        return LARGER_HALF_BYTES;

    /* That one gets spare groups, so that it leaves no multiprocessor empty. */
    before->groups = work->backend->processors;
    return SMALLER_HALF_BYTES;
}

/* A token's inputs lie end to end, and so make one row with a chunk for each of its experts. The
 * sum over those chunks is then the weighted sum. False if the kernel can't take such a row. */
static bool join_experts(product_arguments *product, stream_shape *shape) {
    stream_branch *branch = &shape->branches[0];
    int used = product->experts_used;
    if (!shape_chunks(product->branches[0].type, product->columns, branch) || branch->chunks != 1 ||
        used > STREAM_WARPS || product->columns % 64 != 0 || product->outputs_per_input != 1 ||
        product->x_stride != 4 * (uint)product->columns)
        return false;

    branch->chunk_columns = product->columns;
    branch->chunks = used;
    branch->crews = STREAM_WARPS / used;
    product->columns *= used;
    product->x_stride *= (uint)used;
    product->tokens /= used;
    shape->barriers_start = find_barriers(product, true);
    return shape_rings(shape->barriers_start, branch);
}

static bp_status add_stream(lowering *work, bool rounds, launch *call, uint32_t index) {
    product_arguments *product = &call->arguments.product;
    stream_shape shape = {0};
    if (product->sums_experts ? !join_experts(product, &shape)
                              : !shape_stream(product, rounds, &shape))
        return BP_UNSUPPORTED;

    int64_t processors = work->backend->processors;
    int groups_per_token = divide_stream(product, processors, &shape);
    int64_t groups = (int64_t)groups_per_token * product->tokens;

    /* Tokens that wait for room would read the weights from memory again. */
    bool is_crowded = groups > 2 * processors || product->tokens > MOST_ROUTER_TOKENS;
    if (!product->experts && product->tokens > ALWAYS_STREAMED_TOKENS && is_crowded)
        return BP_UNSUPPORTED;

    product->groups_per_pass = groups_per_token;
    memcpy(call->own, &shape, sizeof shape);
    kernel_key key = hopper_key(KERNEL_stream, STREAM_THREADS, take_half(work, groups));
    key.type = choose_stream_build(work, product);
    TRY(add_described(work, key, index, groups, call));

    if (product->sums_experts)
        move_choice_into_streams(work);
    return BP_OK;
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
