/* Divides the work of kernels/hopper/stream.cuh. */
#include "hopper.h"
#include "plugins/common/lowering/products/products.h"

#define MOST_STAGES 8
/* Only f32 weights get here with so many. With more, sharing passes over them is quicker. */
#define MOST_ROUTER_TOKENS 24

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

bp_status add_stream(lowering *work, bool rounds, launch *call, uint32_t index) {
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
