/* Chooses among the kernels of kernels/hopper, and divides their work. */
#include "hopper.h"

#include "gpu.h"
#include "plugins/common/blocks.h"
#include "plugins/common/lowering/lowering.h"

/* The driver keeps 1 KiB for each group, so one of each of these fills a multiprocessor's 228 KiB.
 * Kernels that stream take them in turn, which leaves none room for two groups in one place. */
#define LARGER_HALF_BYTES (113 * 1024 + 128)
#define SMALLER_HALF_BYTES (113 * 1024 - 128)
#define MOST_SHARED_BYTES (224 * 1024)
#define MOST_STAGES 8
/* Every token streams the weights for itself, though all but the first find them in L2. */
#define ALWAYS_STREAMED_TOKENS 2
#define MOST_STREAMED_TOKENS 8
/* Starting and finishing tiles takes as long as decoding this many weights into them. */
#define TILE_OVERHEAD_WEIGHTS (5 << 20)
#define MOST_TILE_SPLITS 8
/* Beyond this, reading the cache once for each eight rows costs more than flash attention. */
#define MOST_FEW_QUERY_ROWS 64

#define TILE_NAME(tokens) "warp_tiles_" #tokens,
static const char *const names[] = {"stream",          "few_queries_64",
                                    "few_queries_128", "few_queries_256",
                                    "to_panels",       WARP_TILE_SIZES(TILE_NAME)};
static kernel_key key_for(int function, uint32_t threads, int64_t shared_bytes) {
    return (kernel_key){.function = (kernel)function,
                        .threads = threads,
                        .shared_quads = (uint32_t)CEIL_DIV(shared_bytes, 16)};
}

static bool shape_chunks(uint32_t type, int columns, int barriers_start, stream_branch *shape) {
    int values = (int)bp_block_values(type), blocks = columns / values;
    int payload = values > 1 ? payload_bytes(type) : block_bytes(type);
    shape->chunk_columns = values > 1 ? CHUNK_COLUMNS : CHUNK_FLOAT_BYTES / payload;
    shape->chunks = CEIL_DIV(columns, shape->chunk_columns);
    shape->crews = STREAM_WARPS / shape->chunks;
    if (!shape->crews || blocks * payload % 16)
        return false;
    shape->row_payload = blocks * payload;
    shape->row_tails = ROUND_UP(blocks * tail_bytes(type), 16);
    shape->chunk_payload = shape->chunk_columns / values * payload;
    shape->chunk_tails = shape->chunk_columns / values * tail_bytes(type);
    if (shape->chunks == 1) {
        /* The tails follow the payloads, so one copy takes both. */
        shape->chunk_payload = shape->row_payload += shape->row_tails;
        shape->chunk_tails = shape->row_tails = 0;
    }
    int stage = 2 * (shape->chunk_payload + shape->chunk_tails), barriers = 8 * STREAM_WARPS;
    int busy = shape->chunks * shape->crews;
    int room = SMALLER_HALF_BYTES - barriers_start - (STREAM_WARPS - busy) * LEAST_RING_BYTES;
    shape->stages = MIN(room / (stage * busy + barriers), MOST_STAGES);
    shape->ring_bytes = MAX(shape->stages * stage, LEAST_RING_BYTES);
    shape->rings_start = barriers_start + shape->stages * barriers;
    return shape->stages > 0;
}

/* Gives the branches groups of as nearly the same bytes as can be, and no more than `groups`. False
 * if a warp would get more pairs than it has lanes. */
static bool share_groups(const product_arguments *a, int64_t groups, stream_shape *shape) {
    int64_t counts[MOST_BRANCHES] = {0};
    for (; groups > 0; groups--) {
        int fullest = 0;
        double most = 0;
        for (int i = 0; i < MOST_BRANCHES && a->branches[i].pairs; i++) {
            const stream_branch *each = &shape->branches[i];
            double load =
                (double)a->branches[i].pairs * each->row_payload / ((double)counts[i] + 1e-9);
            fullest = load > most ? i : fullest;
            most = MAX(most, load);
        }
        counts[fullest]++;
    }
    for (int i = 0, end = 0; i < MOST_BRANCHES; i++) {
        stream_branch *each = &shape->branches[i];
        int pairs = a->branches[i].pairs;
        if (pairs) {
            each->group_pairs = (int)CEIL_DIV(pairs, MAX(counts[i], 1));
            if (each->group_pairs > TEAM_THREADS * each->crews)
                return false;
            end += CEIL_DIV(pairs, each->group_pairs);
        }
        each->groups_end = end;
    }
    return true;
}

/* If so, that launch gets spare groups, so that it leaves no multiprocessor empty. */
static bool follows_larger_half(lowering *work) {
    launch *before = work->list->count ? &work->list->launches[work->list->count - 1] : NULL;
    if (!before || before->key.function != (kernel)KERNEL_stream ||
        16 * before->key.shared_quads != LARGER_HALF_BYTES)
        return false;
    before->groups = work->backend->processors;
    return true;
}

static bp_status add_stream(lowering *work, bool rounds, launch *call, uint32_t node) {
    product_arguments *a = &call->arguments.product;
    /* Each unit of rounded activations has 64 codes and two scales. */
    stream_shape shape = {.barriers_start =
                              rounds ? ROUND_UP(72 * CEIL_DIV(a->columns, 64), 16) : 0};
    for (int i = 0; i < MOST_BRANCHES && a->branches[i].pairs; i++)
        if (has_blocks(a->branches[i].type) != rounds ||
            !shape_chunks(a->branches[i].type, a->columns, shape.barriers_start,
                          &shape.branches[i]))
            return BP_UNSUPPORTED;
    /* Tokens share the card. Those that share Q8_0 weights too are quicker in both its halves. */
    int64_t processors = work->backend->processors,
            halves = !a->experts && a->tokens > 1 && a->branches[0].type == BP_TYPE_Q8_0 ? 2 : 1;
    int64_t wave = MAX(halves * processors / a->tokens, 1), groups = wave;
    while (!share_groups(a, groups, &shape))
        groups += MAX(wave, groups / 4 / wave * wave);
    int groups_per_token = shape.branches[MOST_BRANCHES - 1].groups_end;
    groups = (int64_t)groups_per_token * a->tokens;
    /* Tokens that wait for room would read the weights from memory again. */
    if (!a->experts && a->tokens > ALWAYS_STREAMED_TOKENS && groups > 2 * processors)
        return BP_UNSUPPORTED;
    a->groups_per_pass = groups_per_token;
    memcpy(call->own, &shape, sizeof shape);
    bool is_smaller = groups > processors || follows_larger_half(work);
    return add_described(
        work,
        key_for(KERNEL_stream, STREAM_THREADS, is_smaller ? SMALLER_HALF_BYTES : LARGER_HALF_BYTES),
        node, groups, call);
}

/* Measured on an H100, in cycles, with the multiprocessor full. */
typedef struct {
    int64_t tokens, groups_per_processor;
    int64_t step, finish, join;
} tile_size;
static const tile_size tile_sizes[] = {{16, 2, 2200, 4000, 1000},
                                       {64, 2, 2600, 8000, 2000},
                                       {128, 1, 1900, 17000, 5000},
                                       {256, 1, 2800, 22000, 9000}};

static int64_t count_tiles(const product_arguments *a, const tile_size *size) {
    /* An expert's last tile is half full on average. */
    int64_t experts = MIN(a->experts, a->tokens);
    return count_pair_tiles(a, WARP_TILE_PAIRS) *
           (experts ? MAX(a->tokens / size->tokens + experts / 2, experts)
                    : CEIL_DIV(a->tokens, size->tokens));
}

/* The size of tile, and the number of groups that share one, that should end soonest. */
static const tile_size *choose_tile(const gpu_backend *backend, const product_arguments *a,
                                    warp_tile_shape *shape) {
    const size_t forced = backend->device->instance->tile_choice;
    const tile_size *best = tile_sizes;
    int64_t least = INT64_MAX;
    for (size_t i = forced ? forced - 1 : 0; i < (forced ? forced : COUNT_OF(tile_sizes)); i++) {
        const tile_size *size = &tile_sizes[i];
        int64_t tiles = count_tiles(a, size),
                room = size->groups_per_processor * backend->processors;
        int64_t most_splits = a->experts || tiles > MOST_MEETINGS
                                  ? 1
                                  : MIN(MIN(shape->steps, MOST_TILE_SPLITS), room / tiles);
        for (int splits = 1; splits <= MAX(most_splits, 1); splits++) {
            int64_t cycles =
                CEIL_DIV(tiles, room) * (CEIL_DIV(shape->steps, splits) * size->step +
                                         size->finish + (splits > 1 ? splits * size->join : 0));
            if (cycles < least) {
                least = cycles;
                best = size;
                shape->splits = splits;
            }
        }
    }
    return best;
}

static bp_status add_warp_tiles(lowering *work, launch *call, uint32_t first, uint32_t node) {
    product_arguments *a = &call->arguments.product;
    warp_tile_shape shape = {.steps = CEIL_DIV(a->columns, WARP_TILE_STEP)};
    const tile_size *size = choose_tile(work->backend, a, &shape);
    TRY(cut_tokens(work, size->tokens, first, call));
    shape.panel_rows = ROUND_UP(a->tokens, 8) + (a->experts ? 8 * a->token_tiles : 0);
    memcpy(call->own, &shape, sizeof shape);

    launch panels = {.tensors = {[SLOT_X] = call->tensors[SLOT_X],
                                 [SLOT_NORM] = call->tensors[SLOT_NORM],
                                 [SLOT_EXPERTS] = a->experts ? call->tensors[SLOT_EXPERTS] : 0},
                     .written = 1U << SLOT_RESULT,
                     .arguments = call->arguments};
    memcpy(panels.own, &shape, sizeof shape);
    int64_t row_bytes = (int64_t)2 * shape.steps * PANEL_BYTES + (int64_t)sizeof(float);
    TRY(add_temporary(work, shape.panel_rows * row_bytes, &panels.tensors[SLOT_RESULT]));
    /* Short rows get fewer threads, so that more of them are under way together. */
    kernel_key key =
        key_for(KERNEL_to_panels, (uint32_t)MIN(ROUND_UP(8 * shape.steps, 32), MOST_PLAIN_THREADS),
                (int64_t)4 * MOST_PLAIN_THREADS);
    TRY(add_described(work, key, first,
                      a->token_tiles * MIN(size->tokens, CEIL_DIV(a->tokens, MAX(a->experts, 1))),
                      &panels));

    int64_t groups = count_pair_tiles(a, WARP_TILE_PAIRS) * a->token_tiles * shape.splits;
    call->tensors[SLOT_X] = panels.tensors[SLOT_RESULT];
    call->tensors[SLOT_TILE_PARTIALS] = 0;
    if (shape.splits > 1) {
        TRY(add_partials(work, groups * size->tokens * WARP_TILE_PAIRS * 8,
                         &call->tensors[SLOT_TILE_PARTIALS]));
        call->written |= 1U << SLOT_TILE_PARTIALS;
    }
    key = key_for(KERNEL_warp_tiles + (int)(size - tile_sizes), WARP_TILE_THREADS,
                  PANEL_STAGES(size->tokens) * (size->tokens * PANEL_BYTES + 16));
    return add_described(work, key, node, groups, call);
}

/* How many tokens stream through a large matrix in the time of its tiles, as an H100 measures. */
static int64_t tokens_worth_a_tile(uint32_t type) {
    switch (type) {
    case BP_TYPE_Q4_0:
    case BP_TYPE_Q4_1:
    case BP_TYPE_Q2_K:
    case BP_TYPE_Q4_K:
    case BP_TYPE_Q5_K: return 4;
    default: return has_blocks(type) ? 3 : ALWAYS_STREAMED_TOKENS;
    }
}

static bool streaming_beats_tiles(const product_arguments *a) {
    int64_t weights = 2 * (int64_t)a->pairs * a->columns;
    return !a->experts && a->tokens <= MOST_STREAMED_TOKENS &&
           a->tokens * weights <=
               tokens_worth_a_tile(a->branches[0].type) * (weights + TILE_OVERHEAD_WEIGHTS);
}

static bp_status add_product(lowering *work, product_class kind, launch *call, uint32_t first,
                             uint32_t node) {
    if (kind != CLASS_MATRIX_TILES)
        return kind == CLASS_TILES ? BP_UNSUPPORTED
                                   : add_stream(work, kind == CLASS_CODES, call, node);
    const product_arguments *a = &call->arguments.product;
    bool rounds = has_blocks(a->branches[0].type) && work->nodes[node].precision == BP_PRECISION_Q8;
    bp_status status = !work->backend->device->instance->tile_choice && streaming_beats_tiles(a)
                           ? add_stream(work, rounds, call, node)
                           : BP_UNSUPPORTED;
    return status == BP_UNSUPPORTED ? add_warp_tiles(work, call, first, node) : status;
}

static bp_status add_attention(lowering *work, uint32_t index) {
    const bp_node *node = &work->nodes[index];
    const bp_tensor *out = tensor_of(work, node->output);
    int64_t size = out->shape[3], heads = tensor_of(work, node->input[1])->shape[1];
    if (!suits_tensor_cores(work, node) || (size != 64 && size != 128 && size != 256) ||
        !rows_are_aligned(out) || (size < 256 && bp_tensor_rows(out) / heads > MOST_FEW_QUERY_ROWS))
        return BP_UNSUPPORTED;
    attention_arguments a = describe_attention(work, node, FEW_QUERIES);
    a.value_blocks = 1;
    int64_t blocks = a.row_blocks * heads * tensor_of(work, node->input[3])->shape[2];
    a.splits = (int)MAX(MIN(CEIL_DIV(most_visible_keys(work, node), LEAST_SLICE_KEYS),
                            MIN(work->backend->processors, MOST_MEETINGS) / blocks),
                        1);
    launch *call;
    TRY(add_node_launch(work,
                        key_for(KERNEL_few_queries + (int)size / 128, 32 * FEW_QUERY_WARPS,
                                FEW_QUERY_WARPS * FEW_QUERY_WARP_QUADS(size) * 16),
                        index, blocks * a.splits, &call));
    call->arguments.node.attention = a;
    if (a.splits == 1)
        return BP_OK;
    call->written |= 1U << SLOT_PARTIALS;
    return add_partials(work, blocks * a.splits * FEW_QUERIES * SLICE_FLOATS(size) * 4,
                        &call->tensors[SLOT_PARTIALS]);
}

int add_hopper_kernels(const driver_calls *driver, void *module, card_kernels *kernels,
                       gpu_backend *backend) {
    _Static_assert(KERNEL_stream + COUNT_OF(names) == MOST_FUNCTIONS, "each has a place");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        void **function = &kernels->functions[KERNEL_stream + i];
        int code = find_kernel_function(driver, module, names[i], function);
        if (code == DRIVER_NOT_FOUND && i == 0)
            return 0;
        if (!code)
            code = driver->set_function_attribute(*function, FUNCTION_MOST_SHARED_BYTES,
                                                  MOST_SHARED_BYTES);
        if (code)
            return code;
    }
    /* What runs beside a kernel that streams must divide a multiprocessor's memory as that does.
     * The other products need their L1 cache. */
    for (int i = 0; i < KERNEL_to_panels; i++) {
        bool needs_cache = i >= KERNEL_matvec_codes && i < KERNEL_stream;
        int code = needs_cache ? 0
                               : driver->set_function_attribute(kernels->functions[i],
                                                                FUNCTION_SHARED_CARVEOUT, 100);
        if (code)
            return code;
    }
    backend->add_own_product = add_product;
    backend->add_own_attention = add_attention;
    backend->matvec_tokens = ALWAYS_STREAMED_TOKENS;
    return 0;
}
