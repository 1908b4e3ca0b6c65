/* Chooses a product's kernel and chunks. No choice that depends on the weight's layout may change
 * the result, because the moment at which a weight is packed depends on timing. */
#include "products.h"

/* A chunk's activations stay in a core's L2 cache while the strips pass by. */
#define ACTIVATION_BYTES_PER_CHUNK (384 * 1024)
/* Long enough for prefetching to pay, and short enough for threads to finish together. */
#define WEIGHT_BYTES_PER_CHUNK (2048 * 1024)
/* Up to so many tiles of tokens, memory sets the pace, and each chunk starts by waiting for it. */
#define FEW_TILES 4
/* With fewer tokens, a matrix unit doesn't repay unpacking. */
#define LEAST_MATRIX_TOKENS 24

static void use_rounded_activations(product *job, weight_kernels offered, int64_t columns,
                                    int64_t outputs) {
    const int64_t groups = columns / GROUP_VALUES;
    job->form = X_BLOCKS;
    job->extras = offered.extras;
    job->x_row_bytes = groups * (int64_t)sizeof(activation_block);

    /* An odd number of cache lines keeps the rows of a tile out of each other's sets. */
    if (job->matrices) {
        job->x_row_bytes = ROUND_UP(job->x_row_bytes + groups * job->matrices->pair_bytes, 64) | 64;
        offered.unpacks.least_tokens = MIN(offered.unpacks.least_tokens, LEAST_MATRIX_TOKENS);
    }

    if (outputs >= offered.unpacks.least_tokens)
        job->unpacks = offered.unpacks;
    if (job->unpacks.is_wide)
        job->x_row_bytes += groups * WIDE_BLOCK_BYTES;
}

/* The tokens of an expert lie scattered, and those of a batch may start in the middle of a pair. */
static bool suits_matrices(const lowering *state, const product *job, int64_t outputs) {
    return state->node->op == BP_OP_MATMUL && job->matrix_tokens == outputs &&
           outputs >= LEAST_MATRIX_TOKENS;
}

static void choose_kernel(const lowering *state, product *job) {
    const cpu_kernels *kernels = state->kernels;
    const bp_tensor *weight = input_tensor(state, PRODUCT_WEIGHT);
    const int64_t columns = weight->shape[3];
    const bool may_round = state->node->precision == BP_PRECISION_Q8;

    weight_kernels offered = kernels->for_weights(weight->type);
    job->kernel = offered.multiply;
    job->form = X_AS_GIVEN;
    job->x_row_bytes = columns * (int64_t)sizeof(float);

    if (has_integer_codes(weight->type) && may_round) {
        const int64_t outputs = bp_tensor_rows(output_tensor(state));
        if (suits_matrices(state, job, outputs))
            job->matrices = kernels->matrices;
        use_rounded_activations(job, offered, columns, outputs);
    } else if (has_integer_codes(weight->type)) {
        job->kernel = kernels->for_weights(BP_TYPE_F32).multiply;
        job->expands = true;
    } else if (weight->type == BP_TYPE_BF16 && may_round && kernels->product_bf16 &&
               job->matrix_tokens > kernels->tile_tokens) {
        job->kernel = kernels->product_bf16;
        job->form = X_BF16;
        job->x_row_bytes = bp_row_bytes(BP_TYPE_BF16, ROUND_UP(columns, 2));
    }
}

/* Each block of tokens prepares its strips again. So the dearer that is, the larger the blocks. */
static int64_t most_tokens_per_chunk(const product *job, const bp_tensor *weight) {
    if (job->expands)
        return job->matrix_tokens;

    bool strips_are_ready = weight->layout && !job->unpacks.unpack;
    int64_t least = strips_are_ready ? 24 : 128;
    return MAX(ACTIVATION_BYTES_PER_CHUNK / job->x_row_bytes, least);
}

static void choose_chunks(const lowering *state, int64_t matrices, product *job) {
    const cpu_kernels *kernels = state->kernels;
    const bp_tensor *weight = input_tensor(state, PRODUCT_WEIGHT);
    const int64_t tokens = job->matrix_tokens;

    /* Blocks hold whole tiles, so a token is in the same size of tile however they are cut. */
    int64_t blocks = CEIL_DIV(tokens, most_tokens_per_chunk(job, weight));
    int64_t tile_tokens = job->matrices ? job->matrices->tokens : kernels->tile_tokens;
    job->tokens_per_chunk = ROUND_UP(CEIL_DIV(tokens, blocks), tile_tokens);
    job->token_blocks = CEIL_DIV(tokens, job->tokens_per_chunk);

    int64_t strips = CEIL_DIV(weight->shape[2], strip_rows(kernels));
    int64_t strip_bytes = strip_rows(kernels) * bp_row_bytes(weight->type, weight->shape[3]);
    int64_t chunks_per_thread = tokens > (int64_t)FEW_TILES * kernels->tile_tokens ? 16 : 4;
    int64_t most_by_size = WEIGHT_BYTES_PER_CHUNK / strip_bytes;
    int64_t most_by_threads = strips * blocks * matrices / (chunks_per_thread * state->threads);
    job->strips_per_chunk = MAX(MIN(most_by_size, most_by_threads), 1);
    job->strip_groups = CEIL_DIV(strips, job->strips_per_chunk);
}

static void lay_out_workspace(lowering *state, product *job) {
    const bp_tensor *weight = input_tensor(state, PRODUCT_WEIGHT);
    if (job->form != X_AS_GIVEN) {
        int64_t rows = bp_tensor_rows(input_tensor(state, PRODUCT_X));
        job->routes_offset = ROUND_UP(rows * job->x_row_bytes, 64);
    }

    job->unpacked_offset = ROUND_UP(staging_bytes(state->kernels, weight, job->expands), 64);
    int64_t unpacked_bytes = weight->shape[3] / GROUP_VALUES * job->unpacks.group_bytes;
    need_workspace(state, job->routes_offset, job->unpacked_offset + unpacked_bytes);
}

/* `matrices` is how many the tokens are shared between. Null if memory ran out. */
static const product *describe_product(lowering *state, int64_t matrices) {
    product *job = new_detail(state, sizeof *job);
    if (!job)
        return NULL;

    job->x = state->node->input[PRODUCT_X];
    job->matrix_tokens = bp_tensor_rows(output_tensor(state)) / matrices;
    choose_kernel(state, job);
    choose_chunks(state, matrices, job);
    lay_out_workspace(state, job);
    return job;
}

static bool has_extras(const block_extras *present, const block_extras *wanted) {
    if (wanted->kind == NO_EXTRAS)
        return true;
    return present->kind == wanted->kind && present->zero_point == wanted->zero_point &&
           present->dot_start == wanted->dot_start && present->is_narrow == wanted->is_narrow;
}

/* Products of the same activations, such as Q, K and V, prepare them only once. */
static bool is_already_prepared(const lowering *state, const product *job) {
    const product *earlier = state->prepared;
    if (!earlier || earlier->x != job->x)
        return false;

    /* State may have been written since. */
    if (input_tensor(state, PRODUCT_X)->role == BP_ROLE_STATE)
        return false;
    return earlier->form == job->form && earlier->matrices == job->matrices &&
           earlier->x_row_bytes == job->x_row_bytes && has_extras(&earlier->extras, &job->extras);
}

static bp_status add_preparation(lowering *state, const product *job, bp_error *error) {
    if (job->form == X_AS_GIVEN || is_already_prepared(state, job))
        return BP_OK;

    const bp_tensor *x = input_tensor(state, PRODUCT_X);
    step prepare = {
        .run = prepare_activations, .access = WRITES_SHARED, .items = bp_tensor_rows(x)};
    TRY(add_step(state, prepare, x->shape[3], error));

    state->prepared = job;
    return BP_OK;
}

/* Runs of consecutive rows of x that each meet one matrix. */
static int64_t count_batches(const bp_tensor *x, const bp_tensor *weight) {
    if (weight->shape[1] == 1)
        return weight->shape[0];
    return x->shape[0] * weight->shape[1];
}

static bp_status lower_matmul(lowering *state, bp_error *error) {
    int64_t batches =
        count_batches(input_tensor(state, PRODUCT_X), input_tensor(state, PRODUCT_WEIGHT));
    const product *job = describe_product(state, batches);
    if (!job)
        return NO_MEMORY(error);
    TRY(add_preparation(state, job, error));

    step multiply = {.run = state->op->run,
                     .access = job->form == X_AS_GIVEN ? 0 : READS_SHARED,
                     .items = batches * job->token_blocks * job->strip_groups,
                     .items_per_chunk = 1};
    return add_step(state, multiply, 1, error);
}

static bp_status lower_indexed(lowering *state, bp_error *error) {
    int64_t experts = input_tensor(state, PRODUCT_WEIGHT)->shape[1];
    int64_t outputs = bp_tensor_rows(output_tensor(state));
    int64_t most_used = MIN(experts, outputs);
    const product *job = describe_product(state, most_used);
    if (!job)
        return NO_MEMORY(error);

    need_workspace(state, job->routes_offset + routes_bytes(experts, outputs), 0);
    step route = {.run = route_tokens, .access = WRITES_SHARED, .items = 1};
    TRY(add_step(state, route, 1, error));
    TRY(add_preparation(state, job, error));

    step multiply = {.run = state->op->run,
                     .access = READS_SHARED,
                     .items = most_used * job->strip_groups,
                     .items_per_chunk = 1};
    return add_step(state, multiply, 1, error);
}

static bool has_product_kernel(const cpu_kernels *kernels, const bp_partition *partition,
                               const bp_node *node) {
    const bp_tensor *weight = bp_tensor_at(partition, node->input[PRODUCT_WEIGHT]);
    return kernels->for_weights(weight->type).multiply != NULL;
}

const cpu_op product_ops[] = {
    {BP_OP_MATMUL, lower_matmul, .run = run_matmul, .applies = has_product_kernel},
    {BP_OP_MATMUL_INDEXED, lower_indexed, .run = run_indexed, .applies = has_product_kernel},
    {0},
};
