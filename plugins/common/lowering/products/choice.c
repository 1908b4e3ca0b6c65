/* Chooses among the shared kernels for a product. */
#include "products.h"

/* Up to here, a few passes over the weights beat a mostly empty tile. */
#define MOST_PASSES_BESIDE_MATRICES 2
#define MOST_PASSES 6
/* Where each token takes a pass of its own, as an expert's do. */
#define MOST_LONE_TOKENS_BESIDE_MATRICES 4
#define MOST_LONE_TOKENS 8

#define LEAST_MATVEC_THREADS 16
#define NARROW_TEAM 16
#define MOST_FEW_PAIR_GROUPS 8 /* for each processor */
/* Shared memory for a unit of 64 rounded activations: codes, sums and scales. */
#define UNIT_QUADS 4
#define UNIT_WORDS 6

/* A larger tile is worth splitting its columns this many ways to fill the device. */
#define SPLITS_FOR_LARGER_TILE 4
/* A tile's weights take as long to decode as this many tokens do to multiply: to integers, and to
 * f16. */
#define DECODING_TOKENS 40
#define F16_DECODING_TOKENS 112
/* Starting and finishing a tile take as long as this many of its columns. */
#define FINISHING_COLUMNS 640
#define JOINING_TIME 120000 /* see estimate_matrix_tiles */

int count_branches(const product_arguments *product) {
    int count = 0;
    while (count < MOST_BRANCHES && product->branches[count].pairs)
        count++;
    return count;
}

/* The units of rounded activations to keep room for. Rounding up lets few builds serve all widths,
 * as far as the device has the memory. */
static uint32_t count_shared_units(const gpu_backend *backend, uint32_t needed, uint32_t threads) {
    uint32_t free_bytes = backend->shared_bytes - MIN(4 * threads, backend->shared_bytes);
    uint32_t room = free_bytes / (4 * UNIT_WORDS + 16 * UNIT_QUADS) / 2 * 2;
    uint32_t units = MIN(ROUND_UP(needed, backend->input_step), room);
    return ROUND_UP(MAX(units, needed), 2);
}

/* Fills in a key that has its function, type and scale. */
static void size_matvec(const gpu_backend *backend, kernel_key *key, int64_t columns,
                        uint32_t threads) {
    key->threads = threads;
    key->team = MIN(backend->team, threads);
    key->shared_words = threads;
    key->shared_quads = 0;
    if (key->function != KERNEL_matvec_codes)
        return;

    uint32_t token_units = (uint32_t)CEIL_DIV(columns, 64);
    uint32_t units = count_shared_units(backend, key->scale * token_units, threads);
    key->shared_words += UNIT_WORDS * units;
    key->shared_quads = UNIT_QUADS * units;

    /* Short rows, such as an expert's last, would leave half of a wide team idle. */
    if (backend->build && token_units <= NARROW_TEAM)
        key->team = MIN(key->team, NARROW_TEAM);
}

static int64_t count_teams(const gpu_backend *backend) {
    int64_t groups = (int64_t)backend->processors * backend->matvec_groups;
    return groups * (backend->matvec_threads / backend->team);
}

/* The class of a product ----------------------------------------------------------------------- */

static bool has_fast_layout(const lowering *work, const bp_node *node) {
    const bp_tensor *x = tensor_of(work, node->input[0]);
    if (!rows_are_aligned(x) || row_step(x) < 0 || row_step(tensor_of(work, node->output)) < 0)
        return false;

    /* Weights may be prefetched before earlier kernels have ended, which is wasted on others. */
    const bp_tensor *weight = tensor_of(work, node->input[1]);
    if (weight->role != BP_ROLE_WEIGHT && !weight->layout)
        return false;
    if (node->op == BP_OP_MATMUL && weight->shape[0] * weight->shape[1] != 1)
        return false;

    bool has_wide_loads = !tail_bytes(weight->type) || weight->layout;
    return has_wide_loads && rows_are_aligned(weight) && weight->shape[3] % 4 == 0;
}

static bool can_use_matrices(const gpu_backend *backend, const bp_node *node,
                             const bp_tensor *weight) {
    kernel_key key = {.function = KERNEL_matrix_tiles,
                      .threads = backend->matrix_tiles.threads,
                      .type = weight->type};
    return node->precision != BP_PRECISION_F32 && weight->type != BP_TYPE_F32 &&
           weight->shape[3] % 64 == 0 && is_usable(backend, &key);
}

static bool can_use_code_tiles(const gpu_backend *backend, const bp_tensor *weight) {
    kernel_key key = {
        .function = KERNEL_code_tiles, .threads = 64, .scale = 1, .type = weight->type};
    return backend->has_dot && is_usable(backend, &key);
}

static bool can_use_code_matvec(const gpu_backend *backend, const bp_tensor *weight) {
    kernel_key key = {.function = KERNEL_matvec_codes, .scale = 1, .type = weight->type};
    size_matvec(backend, &key, weight->shape[3], backend->matvec_threads);
    return is_usable(backend, &key);
}

static int64_t most_matvec_tokens(const gpu_backend *backend, bool has_matrices,
                                  bool shares_passes) {
    if (!has_matrices)
        return shares_passes ? MOST_PASSES * MOST_PASS_TOKENS : MOST_LONE_TOKENS;

    int64_t most = backend->matvec_tokens;
    if (!most)
        most = (int64_t)MOST_PASSES_BESIDE_MATRICES * MOST_PASS_TOKENS;
    return shares_passes ? most : MIN(most, MOST_LONE_TOKENS_BESIDE_MATRICES);
}

/* A router's tiles would be few and slow, so it keeps to passes while each pair of each pass has a
 * team to itself. */
static bool is_small_router(const gpu_backend *backend, const bp_tensor *weight, int64_t tokens) {
    int64_t jobs = CEIL_DIV(weight->shape[2], 2) * CEIL_DIV(tokens, MOST_PASS_TOKENS);
    return weight->type == BP_TYPE_F32 && weight->shape[1] == 1 && jobs <= count_teams(backend);
}

int class_of_product(const void *user, const bp_node *node) {
    const lowering *work = user;
    const gpu_backend *backend = work->backend;
    if (!has_fast_layout(work, node))
        return CLASS_PLAIN;

    const bp_tensor *weight = tensor_of(work, node->input[1]);
    bool may_round = has_integer_codes(weight->type) && node->precision == BP_PRECISION_Q8;
    bool rounds = may_round && can_use_code_matvec(backend, weight);
    bool has_matrices = can_use_matrices(backend, node, weight);
    bool shares_passes = node->op == BP_OP_MATMUL && (rounds || !has_blocks(weight->type));

    int64_t tokens = bp_tensor_rows(tensor_of(work, node->output));
    bool has_few_tokens =
        tokens / weight->shape[1] <= most_matvec_tokens(backend, has_matrices, shares_passes);
    if (has_few_tokens || weight->shape[3] % 32 != 0 ||
        (shares_passes && is_small_router(backend, weight, tokens)))
        return rounds ? CLASS_CODES : CLASS_FLOATS;

    if (has_matrices)
        return may_round && backend->integer_tiles[0].threads ? CLASS_INTEGER_TILES
                                                              : CLASS_MATRIX_TILES;
    if (may_round && can_use_code_tiles(backend, weight))
        return CLASS_CODE_TILES;
    return CLASS_TILES;
}

/* Its kernel ----------------------------------------------------------------------------------- */

/* Where a team has one pair, rounding a second token costs more than reading nibbles again. */
static bool rounding_outweighs_reading(const gpu_backend *backend,
                                       const product_arguments *product) {
    uint32_t type = product->branches[0].type;
    bool has_plain_nibbles = type == BP_TYPE_Q4_0 || type == BP_TYPE_Q4_1 || type == BP_TYPE_Q4_K;
    return product->tokens == 2 && has_plain_nibbles && product->pairs <= count_teams(backend);
}

static bool can_share_passes(const gpu_backend *backend, const product_arguments *product,
                             kernel function) {
    if (product->experts || rounding_outweighs_reading(backend, product))
        return false;

    /* A matrix so small that its tokens can run side by side, as a router's, is quicker so. */
    int64_t groups = CEIL_DIV((int64_t)product->pairs, LEAST_GROUP_PAIRS) * product->tokens;
    if (groups <= backend->processors)
        return false;

    for (int i = 0; i < count_branches(product); i++)
        if (has_blocks(product->branches[i].type) != (function == KERNEL_matvec_codes))
            return false;
    return true;
}

/* As few passes as the device has room for, and those of nearly the same size. */
static bool choose_matvec(const gpu_backend *backend, const product_arguments *product,
                          kernel function, kernel_key *key) {
    int64_t most_tokens = 1;
    if (can_share_passes(backend, product, function))
        most_tokens = MIN(MOST_PASS_TOKENS, backend->team);

    key->function = function;
    for (uint32_t threads = backend->matvec_threads; threads >= LEAST_MATVEC_THREADS;
         threads /= 2) {
        for (int64_t tokens = most_tokens; tokens > 0; tokens--) {
            int64_t passes = CEIL_DIV(product->tokens, tokens);
            key->scale = (uint32_t)CEIL_DIV(product->tokens, passes);
            size_matvec(backend, key, product->columns, threads);
            if (is_usable(backend, key))
                return true;
        }
    }
    return false;
}

/* A router has so few rows that teams would leave most of the device idle, and be long over each.
 */
static bool choose_few_pairs(const gpu_backend *backend, const product_arguments *product,
                             kernel_key *key) {
    for (int i = 0; i < count_branches(product); i++)
        if (product->branches[i].type != BP_TYPE_F32)
            return false;

    key->function = KERNEL_few_pairs;
    int64_t groups = (int64_t)product->pairs * product->tokens;
    return groups <= MOST_FEW_PAIR_GROUPS * (int64_t)backend->processors &&
           size_plain(backend, key);
}

/* Whether a smaller tile would be no better: this one isn't mostly empty, and fills the device. */
static bool is_small_enough(const gpu_backend *backend, const product_arguments *product,
                            const product_choice *tile) {
    int64_t tokens = product->tokens / MAX(product->experts, 1);
    if (tokens <= tile->tile_tokens / 2 && tile->tile_tokens > 32)
        return false;
    if (tile->key.scale == 1)
        return true;

    int64_t groups =
        CEIL_DIV(product->tokens, tile->tile_tokens) * CEIL_DIV(product->pairs, tile->tile_pairs);
    if (!product->experts)
        groups *= MIN(MAX(product->columns / LEAST_SPLIT_COLUMNS, 1), SPLITS_FOR_LARGER_TILE);
    return 4 * groups >= 3 * (int64_t)backend->processors;
}

static bool choose_tiles(const gpu_backend *backend, const product_arguments *product,
                         kernel function, product_choice *chosen) {
    static const struct {
        uint32_t threads, scale;
    } shapes[] = {{MOST_TILE_THREADS, MOST_TILE_SCALE}, {256, 1}, {128, 1}, {64, 1}};

    /* Kernels that are compiled ahead have only the largest. */
    size_t shape_count = backend->build ? COUNT_OF(shapes) : 1;
    bool found = false;
    for (size_t i = 0; i < shape_count; i++) {
        if (backend->has_few_registers && shapes[i].scale > 1)
            continue;

        product_choice tile = {.key = chosen->key,
                               .tile_tokens = (int64_t)shapes[i].threads / 4 * shapes[i].scale,
                               .tile_pairs = 32 * (int64_t)shapes[i].scale};
        tile.key.function = function;
        tile.key.threads = shapes[i].threads;
        tile.key.scale = shapes[i].scale;
        tile.key.shared_quads = (uint32_t)(8 * (2 * tile.tile_pairs + tile.tile_tokens));
        if (!is_usable(backend, &tile.key))
            continue;

        *chosen = tile;
        found = true;
        if (is_small_enough(backend, product, &tile))
            break;
    }
    return found;
}

/* In the time that a processor takes over one token and one column of a tile. */
static int64_t estimate_matrix_tiles(const gpu_backend *backend, const product_arguments *product,
                                     int64_t size) {
    int64_t tiles =
        count_pair_tiles(product, backend->matrix_tiles.pairs) * count_token_tiles(product, size);
    int splits = choose_column_splits(backend, product, KERNEL_matrix_tiles, size, tiles);
    int64_t waves = CEIL_DIV(tiles * splits, backend->processors);

    int64_t time =
        waves * (product->columns / splits + FINISHING_COLUMNS) * (size + F16_DECODING_TOKENS);
    return splits > 1 ? time + JOINING_TIME : time;
}

static int64_t choose_matrix_tile_tokens(const gpu_backend *backend,
                                         const product_arguments *product) {
    int64_t size = backend->matrix_tiles.tokens, least = backend->matrix_tiles.least_tokens;
    if (!least)
        return size;
    if (backend->forced_tile_tokens)
        return MIN(MAX(backend->forced_tile_tokens, least), size);

    /* Groups that have a processor to themselves run in waves, whose last may be mostly empty. */
    if (backend->matrix_tiles.lone_tokens && !product->experts) {
        for (int64_t smaller = size / 2; smaller >= least; smaller /= 2)
            if (estimate_matrix_tiles(backend, product, smaller) <
                estimate_matrix_tiles(backend, product, size))
                size = smaller;
        return size;
    }

    /* Some experts get many more tokens than the average. */
    int64_t tokens = product->tokens;
    if (product->experts)
        tokens = 2 * tokens / product->experts;

    while (size / 2 >= MAX(least, tokens))
        size /= 2;
    return size;
}

static bool choose_matrix_tiles(const gpu_backend *backend, const product_arguments *product,
                                product_choice *chosen) {
    chosen->tile_tokens = choose_matrix_tile_tokens(backend, product);
    chosen->tile_pairs = backend->matrix_tiles.pairs;

    kernel_key *key = &chosen->key;
    key->function = KERNEL_matrix_tiles;
    key->threads = backend->matrix_tiles.threads;
    key->shared_words = backend->matrix_tiles.shared_words;
    key->shared_quads = backend->matrix_tiles.shared_quads +
                        (uint32_t)chosen->tile_tokens * backend->matrix_tiles.token_quads;
    if (backend->matrix_tiles.least_tokens)
        key->scale = (uint32_t)chosen->tile_tokens / backend->matrix_tiles.least_tokens;
    return is_usable(backend, key);
}

/* The size that should end soonest. */
static void choose_integer_tiles(const gpu_backend *backend, const product_arguments *product,
                                 product_choice *chosen) {
    int64_t least = INT64_MAX;
    for (uint32_t i = 0; i < MOST_INTEGER_TILES; i++) {
        int64_t tokens = backend->integer_tiles[i].tokens, pairs = backend->integer_tiles[i].pairs;
        int64_t tiles = count_pair_tiles(product, pairs) * count_token_tiles(product, tokens);
        int64_t time = CEIL_DIV(tiles, backend->processors) * (tokens + DECODING_TOKENS);
        if (backend->forced_tile_tokens)
            time = tokens != backend->forced_tile_tokens;
        if (time >= least)
            continue;

        least = time;
        chosen->tile_tokens = tokens;
        chosen->tile_pairs = pairs;
        chosen->key.function = KERNEL_code_tiles;
        chosen->key.scale = i;
        chosen->key.threads = backend->integer_tiles[i].threads;
        chosen->key.shared_quads = backend->integer_tiles[i].shared_quads;
    }
}

bool choose_product_kernel(const gpu_backend *backend, product_class kind,
                           const product_arguments *product, product_choice *chosen) {
    *chosen = (product_choice){.key = {.team = backend->team, .type = product->branches[0].type}};
    if (kind == CLASS_INTEGER_TILES) {
        choose_integer_tiles(backend, product, chosen);
        return true;
    }
    if (kind == CLASS_MATRIX_TILES)
        return choose_matrix_tiles(backend, product, chosen);
    if (kind == CLASS_CODE_TILES)
        return choose_tiles(backend, product, KERNEL_code_tiles, chosen);
    if (kind == CLASS_TILES)
        return choose_tiles(backend, product, KERNEL_tiles, chosen);

    if (kind == CLASS_FLOATS && choose_few_pairs(backend, product, &chosen->key))
        return true;
    if (kind == CLASS_CODES && choose_matvec(backend, product, KERNEL_matvec_codes, &chosen->key))
        return true;
    return choose_matvec(backend, product, KERNEL_matvec_floats, &chosen->key);
}
