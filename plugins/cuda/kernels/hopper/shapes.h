/* What hopper.c tells the kernels of this folder, beyond a node's or a product's arguments. */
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

#define STREAM_WARPS 16
#define STREAM_THREADS (32 * STREAM_WARPS)
/* The stretch of a row that one warp takes: of integer codes, of narrow floats, and of f32. */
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
} stream_shape;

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
#define FETCHING_WARPS 4
#define FEW_TOKEN_STAGES 8 /* at most */
/* A chunk of rounded activations: its codes, and a scale and a sum for each group. */
#define CODED_COLUMNS 256
#define CODED_BYTES (CODED_COLUMNS + 64)
#define CODED_THREADS 256

DEVICE bool suits_few_tokens(uint type) {
    return type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K || type == BP_TYPE_Q6_K ||
           type == BP_TYPE_Q4_0 || type == BP_TYPE_Q8_0;
}

typedef struct {
    int chunks, slabs; /* of a row */
    int stretches;     /* of a row, for each of which to_coded_rows has a group */
    int crews, crew_warps;
    int pairs;                                /* of a group */
    int totals_start, ring_start, ring_bytes; /* in shared memory */
} few_token_shape;

#define FEW_QUERIES 8
#define FEW_QUERY_WARPS 8
#define FEW_QUERY_KEYS (16 * FEW_QUERY_WARPS)
/* A second round costs less than joining two slices. */
#define LEAST_SLICE_KEYS (2 * FEW_QUERY_KEYS)
/* A warp's shared memory: eight queries, 16 keys and their values; in the end, its slice. */
#define FEW_QUERY_WARP_QUADS(size) (5 * (size))
/* A slice's values for one query, then its largest score and its sum of weights. */
#define SLICE_FLOATS(size) ((size) + 4)

#endif
