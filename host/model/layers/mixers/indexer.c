/* Qwen 4's indexer. A block of tokens has one key: the mean of its tokens' keys, normed, and turned
 * to the block's first position. Every token writes the key of the block that would end with it,
 * and only those at the real ends are read. */
#include "mixers.h"

/* Attention has the first two. */
enum { RECENT_SLOT = 2, BLOCK_KEY_SLOT };

static bp_value mean_of_block(builder *b, bp_value keys) {
    const indexer_description *sizes = &b->model->attention.indexer;
    if (sizes->block == 1)
        return keys;

    bp_value taps =
        use_filled(b, "indexer_mean", sizes->head_size, sizes->block, 1 / (float)sizes->block);
    return convolve_with(b, RECENT_SLOT, keys, taps, 0, (bp_conv_params){0});
}

/* One matrix may hold the rows of the queries, and then those of the key. */
static bp_value project(builder *b, bp_value x, tensor_role role) {
    const indexer_description *sizes = &b->model->attention.indexer;
    int64_t queries = sizes->heads * sizes->head_size;
    bool is_key = role == TENSOR_INDEX_K;
    weight_request matrix = {
        .role = role,
        .rows = is_key ? sizes->head_size : queries,
        .joined = {TENSOR_INDEX_QK, is_key ? queries : 0, queries + sizes->head_size}};
    return multiply(b, x, matrix, 0, matrix.rows);
}

static bp_value write_block_keys(builder *b, bp_value k) {
    float to_start = (float)(1 - b->model->attention.indexer.block);
    bp_value starts = bp_copy(b->graph, b->ends->positions, BP_TYPE_F32);
    starts = bp_copy(b->graph, bp_scale(b->graph, starts, 1, to_start), BP_TYPE_I32);

    k = rms_norm(b, split_heads(b, mean_of_block(b, k), 1), TENSOR_INDEX_K_NORM, 0);
    return write_float_cache(b, BLOCK_KEY_SLOT, "index_cache", apply_rope(b, k, starts));
}

void cache_block_keys(builder *b, bp_value x) {
    write_block_keys(b, project(b, x, TENSOR_INDEX_K));
}

bp_value index_blocks(builder *b, bp_value x) {
    const indexer_description *sizes = &b->model->attention.indexer;
    bp_value q = project(b, x, TENSOR_INDEX_Q);
    bp_value k = project(b, x, TENSOR_INDEX_K);

    q = rms_norm(b, split_heads(b, q, sizes->heads), TENSOR_INDEX_Q_NORM, 0);
    q = apply_rope(b, q, b->ends->positions);
    bp_value keys = write_block_keys(b, k);

    bp_selection_params params = {(uint32_t)sizes->block, (uint32_t)(sizes->budget / sizes->block)};
    return bp_select_blocks(b->graph, q, keys, use_page_table(b), params);
}
