/* What the plugin tells the kernels of this folder, beyond a node's or a product's arguments. */
#ifndef CUDA_HOPPER_SHAPES_H
#define CUDA_HOPPER_SHAPES_H

/* A kernel that holds every type's decoder is so large that it takes microseconds longer, whichever
 * it runs. So the products also come in builds for a few common types. The extra types are
 * only in the last three builds. */
enum {
    BASIC_TYPES,
    K_TYPES,
    SIMPLE_TYPES,
    CODEBOOK_TYPES,
    OTHER_EXTRA_TYPES,
    FP8_TYPES,
    TYPE_SETS
};
#define EACH_BASIC_SET(X, with) X(with, BASIC_TYPES) X(with, K_TYPES) X(with, SIMPLE_TYPES)
#define EACH_TYPE_SET(X, with)                                                                     \
    EACH_BASIC_SET(X, with) X(with, CODEBOOK_TYPES) X(with, OTHER_EXTRA_TYPES) X(with, FP8_TYPES)

DEVICE bool is_extra_set(int set) {
    return set >= CODEBOOK_TYPES;
}

DEVICE int set_of_extra_type(uint type) {
    if (has_float_codes(type))
        return FP8_TYPES;
    return has_codebook(type) ? CODEBOOK_TYPES : OTHER_EXTRA_TYPES;
}

DEVICE bool is_in_set(int set, uint type) {
    if (is_extra_set(set) || is_extra_type(type))
        return is_extra_type(type) && set == set_of_extra_type(type);
    if (type == BP_TYPE_F32)
        return true; /* for routers */
    if (set == K_TYPES)
        return type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K || type == BP_TYPE_Q6_K;
    if (set == SIMPLE_TYPES)
        return type == BP_TYPE_F16 || type == BP_TYPE_BF16 || type == BP_TYPE_Q4_0 ||
               type == BP_TYPE_Q8_0;
    return true;
}

/* The streaming kernel has one more build, for K types alone in a model without experts. */
#define DENSE_K_TYPES TYPE_SETS

#define CREW_INVERSE_BITS 16
#define STREAM_WARPS 16
#define STREAM_THREADS (32 * STREAM_WARPS)
/* The stretch of a row that one warp takes: of blocks, of narrow floats, and of f32. */
#define CHUNK_COLUMNS 2048
#define CHUNK_FLOAT_COLUMNS 1024
#define CHUNK_F32_COLUMNS 512

/* In the end a warp's ring holds two sums for each lane, and its squares. */
#define LEAST_RING_BYTES (8 * 32 + 16)

/* A group serves one branch. Its warps form crews, with a warp for each chunk of a row. */
typedef struct {
    int groups_end; /* among a token's groups */
    int group_pairs;
    int chunks, crews;
    int crew_inverse; /* multiplying by it divides a thread's number by `crews` */
    int chunk_columns;
    int row_payload, row_tails; /* bytes */
    int chunk_payload, chunk_tails;
    int stages; /* of each warp's ring; a stage holds a pair's chunks */
    int ring_bytes;
    int rings_start; /* in shared memory, after the activations and the barriers */
} stream_branch;

typedef struct {
    stream_branch branches[MOST_BRANCHES];
    int barriers_start;
    int picks_experts; /* from the router's scores, which are then in the slot of the ids */
} stream_shape;

/* The most experts that a group can choose among, and that it can choose. */
#define MOST_STREAM_EXPERTS 128
#define MOST_STREAM_PICKS STREAM_WARPS

/* Those of a token lie in shared memory, before the barriers. */
typedef struct {
    int expert;
    float score;
} expert_pick;

#define WARP_TILE_THREADS 256
#define WARP_TILE_PAIRS 64
#define WARP_TILE_STEP 128 /* columns */
#define PANEL_BYTES 128    /* of each token, for half a step */
#define PANEL_STAGES(tokens) ((tokens) == 256 ? 5 : 8)
#define WARP_TILE_SIZES(X) X(16) X(64) X(128) X(256)
#define MOST_PANEL_THREADS 512
#define HELD_FOURS 8 /* of activations, that a thread of to_panels keeps in registers */
#define SLOT_TILE_PARTIALS SLOT_NORM

typedef struct {
    int panel_rows;
    int steps;
    int splits; /* of the steps, among groups */
} warp_tile_shape;

#define FEW_TOKEN_WARPS 16
#define FEW_TOKEN_PAIRS 128 /* the usual most of a group, and the most that it finishes at once */
#define FETCHING_WARPS 4
#define FEW_TOKEN_STAGES 8 /* at most */
/* A chunk of rounded activations: its codes, and a scale and a sum for each group. */
#define CODED_COLUMNS 256
#define CODED_BYTES (CODED_COLUMNS + 64)
#define CODED_ROWS 8 /* whose chunks are interleaved */
#define CODED_THREADS 256

DEVICE bool suits_few_tokens(uint type) {
    return type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K || type == BP_TYPE_Q6_K ||
           type == BP_TYPE_Q4_0 || type == BP_TYPE_Q8_0;
}

typedef struct {
    int chunks, slabs; /* of a row */
    int stretches;     /* of a row, for each of which to_coded_rows has a group */
    int coded_rows;    /* a multiple of CODED_ROWS */
    int crews, crew_warps;
    int pairs;                                /* of a group */
    int totals_start, ring_start, ring_bytes; /* in shared memory */
} few_token_shape;

/* Attention's builds, the smallest first: the cache's type, and the values of a key and of a value.
 * Where those two differ, few queries need the values to be the start of the keys. */
// clang-format off
#define MANY_QUERY_BUILDS(X) \
    X(F16, 64, 64) X(F16, 128, 128) X(F16, 256, 256) X(F16, 512, 512) X(F16, 576, 512)
#define FEW_QUERY_BUILDS(X) \
    MANY_QUERY_BUILDS(X) X(F16, 80, 80) X(F16, 96, 96) \
    X(Q8_0, 64, 64) X(Q8_0, 128, 128) X(Q8_0, 256, 256) X(Q8_0, 512, 512)
// clang-format on
#define MOST_HOPPER_BUILDS 11 /* of one kernel */

#define FEW_QUERIES 8
#define FEW_QUERY_WARPS 8
#define FEW_QUERY_KEYS(size) ((size) <= 128 ? 128 : (size) <= 256 ? 64 : 32)
#define FEW_QUERY_ROW_BYTES(type, size) ((type) == BP_TYPE_F16 ? 2 * (size) : (size) / 32 * 34)
#define FEW_QUERY_TILE_BYTES(type, size)                                                           \
    (FEW_QUERY_KEYS(size) * FEW_QUERY_ROW_BYTES(type, size) + 16 * FEW_QUERY_WARPS)
/* But for latent attention, the ring fits in half of a multiprocessor. */
#define FEW_QUERY_STAGES(type, size) ((type) == BP_TYPE_F16 && (size) > 64 ? 3 : 5)
#define FEW_QUERY_EXCHANGE_BYTES 6480

#define MANY_QUERY_THREADS 384
#define MANY_QUERY_ROWS(value_size) ((value_size) > 256 ? 64 : 128)
#define MANY_QUERY_KEYS(key_size) ((key_size) > 128 ? 64 : 128)
#define MANY_QUERY_STAGES(value_size) ((value_size) > 256 ? 2 : 4)
#define MANY_QUERY_RUN 64 /* keys, that must lie in one page */

typedef struct {
    int values_are_keys;
    int is_merged_later; /* by merge_splits */
} query_shape;

#endif
