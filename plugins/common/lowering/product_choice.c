#include "plugins/common/lowering/product_choice.h"
#include "plugins/common/lowering/fusion.h"

/* Up to here, a few passes over the weights beat a mostly empty tile. */
#define MOST_PASSES_BESIDE_MATRICES 2
#define MOST_PASSES 6
/* Where each token takes a pass of its own, as an expert's do. */
#define MOST_LONE_TOKENS_BESIDE_MATRICES 4
#define MOST_LONE_TOKENS 8
#define LEAST_GROUP_PAIRS 4
#define NARROW_TEAM 16
/* Shared memory for 64 rounded activations: codes, sums and scales. */
#define UNIT_QUADS 4
#define UNIT_WORDS 6
/* A group with fewer columns would spend most of its time on storing sums. */
#define LEAST_SPLIT_COLUMNS 256
/* A larger tile is worth splitting its columns this many ways to fill the device. */
#define SPLITS_FOR_LARGER_TILE 4

static bool has_fast_layout(const lowering *work, const bp_node *node) {
    const bp_tensor *x = tensor_of(work, node->input[0]), *w = tensor_of(work, node->input[1]);
    bool is_indexed = node->op == BP_OP_MATMUL_INDEXED;
    /* Weights may be prefetched before earlier kernels have ended, which is wasted on others. */
    return (w->role == BP_ROLE_WEIGHT || w->layout) && rows_are_aligned(x) && rows_are_aligned(w) &&
           row_step(x) >= 0 && row_step(tensor_of(work, node->output)) >= 0 &&
           w->shape[3] % 4 == 0 && (is_indexed || w->shape[0] * w->shape[1] == 1) &&
           (bp_block_values(w->type) == 1 || bp_block_bytes(w->type) % 16 == 0 || w->layout);
}

static kernel_key matvec_key(const gpu_backend *backend, kernel_key key, int64_t columns,
                             uint32_t threads) {
    bool rounds = key.function == KERNEL_matvec_codes;
    uint32_t token_units = rounds ? (uint32_t)CEIL_DIV(columns, 64) : 0;
    uint32_t needed = key.scale * token_units;
    uint32_t room = (backend->shared_bytes - MIN(4 * threads, backend->shared_bytes)) /
                    (4 * UNIT_WORDS + 16 * UNIT_QUADS);
    uint32_t units =
        ROUND_UP(MAX(MIN(ROUND_UP(needed, backend->input_step), room / 2 * 2), needed), 2);
    key.threads = threads;
    key.team = MIN(backend->team, threads);
    /* Short rows, such as an expert's last, would leave half of a wide team idle. */
    if (backend->build && rounds && token_units <= NARROW_TEAM)
        key.team = MIN(key.team, NARROW_TEAM);
    key.shared_words = threads + UNIT_WORDS * units;
    key.shared_quads = UNIT_QUADS * units;
    return key;
}

/* A few long rows of floats, such as a router's, would keep only a few processors busy. */
static bool starves_tiles(const gpu_backend *backend, const bp_tensor *weight, int64_t tokens) {
    return !has_blocks(weight->type) && weight->shape[1] == 1 && weight->shape[3] >= 1024 &&
           4 * CEIL_DIV(tokens, 64) * CEIL_DIV(weight->shape[2], 64) <= backend->processors;
}

static int64_t most_matvec_tokens(const gpu_backend *backend, bool has_matrices,
                                  bool shares_passes) {
    if (!has_matrices)
        return shares_passes ? MOST_PASSES * MOST_PASS_TOKENS : MOST_LONE_TOKENS;
    int64_t most = backend->matvec_tokens ? backend->matvec_tokens
                                          : MOST_PASSES_BESIDE_MATRICES * MOST_PASS_TOKENS;
    return shares_passes ? most : MIN(most, MOST_LONE_TOKENS_BESIDE_MATRICES);
}

int class_of_product(const void *user, const bp_node *node) {
    const lowering *work = user;
    const gpu_backend *backend = work->backend;
    const bp_tensor *w = tensor_of(work, node->input[1]);
    if (!has_fast_layout(work, node))
        return CLASS_PLAIN;
    int64_t columns = w->shape[3], tokens = bp_tensor_rows(tensor_of(work, node->output));
    kernel_key matrices = {.function = KERNEL_matrix_tiles,
                           .threads = backend->matrix_tiles.threads,
                           .type = w->type},
               codes = matvec_key(
                   backend,
                   (kernel_key){.function = KERNEL_matvec_codes, .scale = 1, .type = w->type},
                   columns, backend->matvec_threads);
    bool has_matrices = node->precision != BP_PRECISION_F32 && w->type != BP_TYPE_F32 &&
                        columns % 64 == 0 && is_usable(backend, &matrices);
    bool rounds =
        has_blocks(w->type) && node->precision == BP_PRECISION_Q8 && is_usable(backend, &codes);
    bool shares_passes = node->op == BP_OP_MATMUL && (rounds || !has_blocks(w->type));
    kernel_key code_tiles = {
        .function = KERNEL_code_tiles, .threads = 64, .scale = 1, .type = w->type};
    bool has_code_tiles = backend->has_dot && has_blocks(w->type) &&
                          node->precision == BP_PRECISION_Q8 && is_usable(backend, &code_tiles);
    if (columns % 32 == 0 &&
        tokens / w->shape[1] > most_matvec_tokens(backend, has_matrices, shares_passes))
        return has_matrices                        ? CLASS_MATRIX_TILES
               : has_code_tiles                    ? CLASS_CODE_TILES
               : starves_tiles(backend, w, tokens) ? CLASS_PLAIN
                                                   : CLASS_TILES;
    return rounds ? CLASS_CODES : CLASS_FLOATS;
}

/* Where a team has one pair, rounding a second token costs more than reading plain nibbles again.
 */
static bool rounding_outweighs_reading(const gpu_backend *backend, const product_arguments *a) {
    uint32_t type = a->branches[0].type, teams = backend->matvec_threads / backend->team;
    return a->tokens == 2 &&
           (type == BP_TYPE_Q4_0 || type == BP_TYPE_Q4_1 || type == BP_TYPE_Q4_K) &&
           a->pairs <= (int64_t)backend->processors * backend->matvec_groups * teams;
}

/* A matrix so small that its tokens can run side by side, such as a router's, is quicker that way.
 */
static bool can_share_passes(const gpu_backend *backend, const product_arguments *a,
                             kernel function) {
    bool can = !a->experts && !rounding_outweighs_reading(backend, a) &&
               CEIL_DIV((int64_t)a->pairs, LEAST_GROUP_PAIRS) * a->tokens > backend->processors;
    for (int i = 0; i < MOST_BRANCHES && a->branches[i].pairs; i++)
        can &= has_blocks(a->branches[i].type) == (function == KERNEL_matvec_codes);
    return can;
}

/* As few passes as the device has room for, and those of nearly the same size. */
static bool choose_matvec(const gpu_backend *backend, const product_arguments *a, kernel_key *key) {
    uint32_t most =
        can_share_passes(backend, a, key->function) ? MIN(MOST_PASS_TOKENS, backend->team) : 1;
    for (uint32_t threads = backend->matvec_threads; threads >= 16; threads /= 2) {
        for (int64_t tokens = most; tokens > 0; tokens--) {
            key->scale = (uint32_t)CEIL_DIV(a->tokens, CEIL_DIV(a->tokens, tokens));
            *key = matvec_key(backend, *key, a->columns, threads);
            if (is_usable(backend, key))
                return true;
        }
    }
    return false;
}

/* The largest tile that the device takes, unless that would be mostly empty or leave it idle. */
static bool choose_tiles(const gpu_backend *backend, const product_arguments *a,
                         product_choice *chosen) {
    static const uint32_t shapes[][2] = {
        {MOST_TILE_THREADS, MOST_TILE_SCALE}, {256, 1}, {128, 1}, {64, 1}};
    int64_t tokens = a->tokens / MAX(a->experts, 1);
    int64_t splits =
        a->experts ? 1 : MIN(MAX(a->columns / LEAST_SPLIT_COLUMNS, 1), SPLITS_FOR_LARGER_TILE);
    bool found = false;
    for (size_t i = 0; i < (backend->build ? COUNT_OF(shapes) : 1); i++) {
        product_choice tried = {chosen->key, shapes[i][0] / 4 * shapes[i][1], 32 * shapes[i][1]};
        tried.key.threads = shapes[i][0];
        tried.key.scale = shapes[i][1];
        tried.key.shared_quads = (uint32_t)(8 * (2 * tried.tile_pairs + tried.tile_tokens));
        if (!is_usable(backend, &tried.key))
            continue;
        *chosen = tried;
        found = true;
        int64_t groups =
            CEIL_DIV(a->tokens, tried.tile_tokens) * CEIL_DIV(a->pairs, tried.tile_pairs) * splits;
        if ((tokens > tried.tile_tokens / 2 || tried.tile_tokens <= 32) &&
            (tried.key.scale == 1 || 4 * groups >= 3 * (int64_t)backend->processors))
            break;
    }
    return found;
}

static bool choose_matrix_tiles(const gpu_backend *backend, const product_arguments *a,
                                product_choice *chosen) {
    kernel_key *key = &chosen->key;
    key->threads = backend->matrix_tiles.threads;
    key->shared_words = backend->matrix_tiles.shared_words;
    key->shared_quads = backend->matrix_tiles.shared_quads;
    chosen->tile_tokens = backend->matrix_tiles.tokens;
    chosen->tile_pairs = backend->matrix_tiles.pairs;
    /* Some experts get many more tokens than the average. */
    int64_t least = backend->matrix_tiles.least_tokens,
            tokens = a->experts ? 2 * (int64_t)a->tokens / a->experts : a->tokens;
    while (least && chosen->tile_tokens / 2 >= MAX(least, tokens))
        chosen->tile_tokens /= 2;
    key->scale = least ? (uint32_t)(chosen->tile_tokens / least) : 0;
    return is_usable(backend, key);
}

bool choose_product_kernel(const gpu_backend *backend, product_class kind,
                           const product_arguments *a, product_choice *chosen) {
    kernel_key *key = &chosen->key;
    static const kernel functions[] = {[CLASS_CODES] = KERNEL_matvec_codes,
                                       [CLASS_FLOATS] = KERNEL_matvec_floats,
                                       [CLASS_TILES] = KERNEL_tiles,
                                       [CLASS_CODE_TILES] = KERNEL_code_tiles,
                                       [CLASS_MATRIX_TILES] = KERNEL_matrix_tiles};
    *chosen = (product_choice){
        .key = {.function = functions[kind], .team = backend->team, .type = a->branches[0].type}};
    if (kind == CLASS_MATRIX_TILES)
        return choose_matrix_tiles(backend, a, chosen);
    if (kind == CLASS_TILES || kind == CLASS_CODE_TILES)
        return choose_tiles(backend, a, chosen);
    if (kind == CLASS_CODES && choose_matvec(backend, a, key))
        return true;
    key->function = KERNEL_matvec_floats;
    return choose_matvec(backend, a, key);
}

int64_t divide_matvec(const gpu_backend *backend, const kernel_key *key, int64_t all_pairs,
                      product_arguments *a) {
    int64_t passes = CEIL_DIV(a->tokens, (int64_t)key->scale);
    /* Branches that run side by side share the device, as do passes. */
    int64_t share = (int64_t)backend->processors * backend->matvec_groups * a->pairs /
                    MAX(all_pairs, a->pairs) / passes;
    a->tile_tokens = (int)key->scale;
    a->groups_per_pass = (int)MIN(CEIL_DIV(a->pairs, LEAST_GROUP_PAIRS), MAX(share, 1));
    return a->groups_per_pass * passes;
}

int64_t count_pair_tiles(const product_arguments *a, int64_t tile_pairs) {
    int64_t tiles = 0;
    for (int i = 0; i < MOST_BRANCHES; i++)
        tiles += CEIL_DIV(a->branches[i].pairs, tile_pairs);
    return tiles;
}

int64_t divide_tiles(const gpu_backend *backend, const product_choice *chosen, int64_t all_pairs,
                     product_arguments *a) {
    int64_t tiles = count_pair_tiles(a, chosen->tile_pairs) * a->token_tiles;
    int64_t rivals = MAX(CEIL_DIV(all_pairs, chosen->tile_pairs) * a->token_tiles, tiles);
    int64_t splits = MIN(MIN(2 * (int64_t)backend->processors / rivals, MOST_COLUMN_SPLITS),
                         a->columns / LEAST_SPLIT_COLUMNS);
    kernel_key join = {.function = KERNEL_join_tiles};
    bool can_split = !a->experts && splits > 1 && 4 * rivals <= 3 * (int64_t)backend->processors &&
                     (uint64_t)(8 * splits * a->tokens * a->pairs) <= backend->most_span &&
                     size_plain(backend, &join);
    a->column_splits = can_split ? (int)splits : 1;
    return tiles * a->column_splits;
}
