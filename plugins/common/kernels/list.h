/* Each is a function run_NAME(context) of all.h. */
// clang-format off
#define PLAIN_KERNELS(X) \
    X(elementwise) X(rope) X(channel_scan) X(row_sums) X(cumsum) X(top_k) X(argsort) X(copy) \
    X(gather) X(plain_product) X(merge_splits) X(short_top_k) X(weighted_sum) X(split_rows) \
    X(causal_conv) X(head_scan) X(gated_delta) X(gated_norm) X(survey_parts) X(shortlist) \
    X(pick_experts) X(score_blocks) X(select_blocks) X(hash_ngrams) \
    X(route) X(to_halves) X(to_codes) X(join_tiles) X(finish_heads) X(cut_queries) X(aligned_norm) \
    X(few_pairs)
#define BASELINE_KERNELS(X) PLAIN_KERNELS(X) X(attention) X(matvec_codes) X(matvec_floats) X(tiles)
/* The first needs shuffles, and the last is worth running only with an instruction for dot_codes. */
#define SHARED_KERNELS(X) X(few_rows) BASELINE_KERNELS(X) X(code_tiles)
// clang-format on

/* The most threads that each kind of kernel takes. */
#define MOST_PLAIN_THREADS 256
#define MOST_ATTENTION_THREADS 128
#define MOST_TILE_THREADS 256
