/* Divides a product's work among groups. */
#include "products.h"

/* Tiles in f32 take far longer over a column. */
#define LEAST_FLOAT_SPLIT_COLUMNS 64
/* A group of matrix tiles leaves gaps that a second on its processor fills. With so many columns,
 * that is worth joining their sums. */
#define LEAST_PAIRED_COLUMNS 4096

int64_t divide_matvec(const gpu_backend *backend, const kernel_key *key, int64_t all_pairs,
                      product_arguments *product) {
    if (key->function == KERNEL_few_pairs)
        return (int64_t)product->pairs * product->tokens;

    int64_t passes = CEIL_DIV(product->tokens, (int64_t)key->scale);
    product->tile_tokens = (int)key->scale;

    /* Branches that run side by side share the device, as do passes. */
    int64_t room = (int64_t)backend->processors * backend->matvec_groups;
    int64_t share = room * product->pairs / MAX(all_pairs, product->pairs) / passes;
    product->groups_per_pass = (int)MIN(CEIL_DIV(product->pairs, LEAST_GROUP_PAIRS), MAX(share, 1));
    return product->groups_per_pass * passes;
}

int64_t count_pair_tiles(const product_arguments *product, int64_t tile_pairs) {
    int64_t tiles = 0;
    for (int i = 0; i < MOST_BRANCHES; i++)
        tiles += CEIL_DIV(product->branches[i].pairs, tile_pairs);
    return tiles;
}

int64_t count_token_tiles(const product_arguments *product, int64_t tile_tokens) {
    if (!product->experts)
        return CEIL_DIV(product->tokens, tile_tokens);

    /* An expert's last tile is half full on average. */
    int64_t experts = MIN(product->experts, product->tokens);
    return MAX(product->tokens / tile_tokens + experts / 2, experts);
}

int choose_column_splits(const gpu_backend *backend, const product_arguments *product,
                         kernel function, int64_t tile_tokens, int64_t tiles) {
    int64_t processors = backend->processors;
    bool has_matrices = function == KERNEL_matrix_tiles;
    bool pairs_up = has_matrices && product->columns >= LEAST_PAIRED_COLUMNS;
    if (product->experts || 4 * tiles > (pairs_up ? 4 : 3) * processors)
        return 1;

    int64_t lone_tokens = backend->matrix_tiles.lone_tokens;
    bool is_alone = has_matrices && lone_tokens && tile_tokens >= lone_tokens;
    int64_t splits = MIN((is_alone ? 1 : 2) * processors / tiles, MOST_COLUMN_SPLITS);
    int least_columns = function == KERNEL_tiles ? LEAST_FLOAT_SPLIT_COLUMNS : LEAST_SPLIT_COLUMNS;
    splits = MIN(splits, product->columns / least_columns);

    int64_t split_bytes = (int64_t)8 * product->tokens * product->pairs;
    splits = MIN(splits, room_for_partials(backend) / split_bytes);

    kernel_key join = {.function = KERNEL_join_tiles};
    return splits > 1 && size_plain(backend, &join) ? (int)splits : 1;
}

int64_t divide_tiles(const gpu_backend *backend, const product_choice *chosen, int64_t all_pairs,
                     product_arguments *product) {
    int64_t tiles = count_pair_tiles(product, chosen->tile_pairs) * product->token_tiles;
    int64_t all_tiles = CEIL_DIV(all_pairs, chosen->tile_pairs) * product->token_tiles;

    product->column_splits = choose_column_splits(backend, product, chosen->key.function,
                                                  chosen->tile_tokens, MAX(all_tiles, tiles));
    return tiles * product->column_splits;
}
