/* Divides the work of kernels/hopper/few_tokens.cuh. */
#include "hopper.h"
#include "plugins/common/lowering/products/products.h"

#define LEAST_TOKENS 3
#define MOST_TOKENS 16
/* On average, for each expert. With fewer, most experts stream their weights for one token. */
#define LEAST_EXPERT_TOKENS 2
#define MOST_EXPERT_TOKENS 12
/* With an expert's rows no longer than this, starting and ending take much of a group's time. */
#define SHORT_ROW_COLUMNS 1024
#define BLOCK_PAIRS 8
/* Each row of a pass has a lane to fetch it. */
#define MOST_CREWS (FETCHING_WARPS * TEAM_THREADS / (2 * BLOCK_PAIRS))

bool takes_few_tokens(const product_arguments *product) {
    for (int i = 0; i < count_branches(product); i++)
        if (!suits_few_tokens(product->branches[i].type))
            return false;
    if (product->columns % CODED_COLUMNS != 0)
        return false;

    if (product->experts)
        return product->tokens >= LEAST_EXPERT_TOKENS * product->experts &&
               product->tokens <= MOST_EXPERT_TOKENS * product->experts;
    return product->tokens >= LEAST_TOKENS && product->tokens <= MOST_TOKENS;
}

/* The fewest pairs for each group that take no more waves of groups than the most would. */
static int choose_pairs(const product_arguments *product, int64_t places, int pass_pairs) {
    int most = FEW_TOKEN_PAIRS / pass_pairs * pass_pairs;
    if (product->experts && product->columns <= SHORT_ROW_COLUMNS)
        return 2 * most;
    if (product->experts)
        return most;

    int64_t room = ROUND_UP(count_pair_tiles(product, most) * product->token_tiles, places);
    int pairs = pass_pairs;
    while (count_pair_tiles(product, pairs) * product->token_tiles > room)
        pairs += pass_pairs;
    return pairs;
}

/* Returns a group's bytes of shared memory. */
static int shape_groups(const gpu_backend *backend, const product_arguments *product,
                        few_token_shape *shape) {
    /* An expert's groups are soon over, so two share a multiprocessor and hide each other's end. */
    int sharing = product->experts ? 2 : 1;
    int warps = FEW_TOKEN_WARPS / sharing;
    shape->slabs = CEIL_DIV(shape->chunks, warps);
    shape->crew_warps = CEIL_DIV(shape->chunks, shape->slabs);
    shape->crews = MIN(warps / shape->crew_warps, MOST_CREWS);
    shape->pairs =
        choose_pairs(product, (int64_t)backend->processors * sharing, BLOCK_PAIRS * shape->crews);

    int block_bytes = 2 * BLOCK_PAIRS * product->tile_tokens * (int)sizeof(float);
    int shared_bytes = MOST_SHARED_BYTES / sharing;
    shape->totals_start = 2 * shape->crews * shape->crew_warps * block_bytes;
    int factor_bytes = MOST_TOKENS * (int)sizeof(float);
    shape->ring_start = shape->totals_start + shape->pairs / BLOCK_PAIRS * block_bytes +
                        factor_bytes + 8 * FEW_TOKEN_STAGES;
    shape->ring_bytes = shared_bytes - shape->ring_start;
    return shared_bytes;
}

/* Adds the launch that rounds the activations, and has the product read its rows. */
static bp_status add_coded_rows(lowering *work, const few_token_shape *shape, launch *call,
                                uint32_t index) {
    launch rounding = {
        .tensors = {[SLOT_X] = call->tensors[SLOT_X], [SLOT_NORM] = call->tensors[SLOT_NORM]},
        .written = 1U << SLOT_RESULT,
        .arguments = call->arguments};
    memcpy(rounding.own, shape, sizeof *shape);

    const product_arguments *product = &call->arguments.product;
    int64_t rows = product->tokens / product->outputs_per_input;
    int64_t row_bytes = (int64_t)shape->chunks * CODED_BYTES + (int64_t)shape->stretches * 4;
    TRY(add_temporary(work, shape->coded_rows * row_bytes, &rounding.tensors[SLOT_RESULT]));
    call->tensors[SLOT_X] = rounding.tensors[SLOT_RESULT];
    call->tensors[SLOT_NORM] = 0;

    kernel_key key = hopper_key(KERNEL_to_coded_rows, CODED_THREADS, (int64_t)4 * CODED_THREADS);
    return add_described(work, key, index, rows * shape->stretches, &rounding);
}

bp_status add_few_tokens(lowering *work, launch *call, uint32_t type_set, uint32_t first,
                         uint32_t index) {
    const product_arguments *product = &call->arguments.product;
    int usual_tokens =
        product->experts ? product->tokens * 3 / 2 / product->experts : product->tokens;
    bool is_wide = usual_tokens > 8;
    TRY(cut_tokens(work, is_wide ? 16 : 8, first, call));

    few_token_shape shape = {.chunks = product->columns / CODED_COLUMNS};
    shape.coded_rows = ROUND_UP(product->tokens / product->outputs_per_input, CODED_ROWS);
    shape.stretches = CEIL_DIV(shape.chunks, CODED_THREADS / TEAM_THREADS);
    int shared_bytes = shape_groups(work->backend, product, &shape);
    memcpy(call->own, &shape, sizeof shape);
    TRY(add_coded_rows(work, &shape, call, first));

    uint32_t threads = (uint32_t)(shape.crews * shape.crew_warps) * TEAM_THREADS;
    kernel_key key = hopper_key(KERNEL_few_tokens + is_wide, threads, shared_bytes);
    key.type = type_set;
    int64_t groups = count_pair_tiles(product, shape.pairs) * product->token_tiles;
    return add_described(work, key, index, groups, call);
}
