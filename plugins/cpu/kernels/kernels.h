/* The inner loops. This folder and those below it are compiled once for each level (instruction
 * set), over the vectors of simd/simd.h, and each build fills one cpu_kernels. But a file of
 * extensions/ is compiled for one level only, and adds to its table. */
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "plugins/cpu/weights/weights.h"

/* Products ----------------------------------------------------------------------------------- */

#define MOST_TILE_TOKENS 6

/* A group of activations in 8 bits, with the sums that undo a weight type's offsets. */
typedef struct {
    int8_t codes[GROUP_VALUES];
    float scale;
    float scaled_sum; /* scale times the sum of the codes */
    union {
        int32_t bias[2];        /* what a dot product starts from, to take a zero point off */
        float scaled_halves[2]; /* scaled_sum, for each half */
    };
} activation_block;

/* A group of activations with 16 bits for each code. */
#define WIDE_BLOCK_BYTES 64

/* What a weight type needs in the union of an activation_block. */
typedef struct {
    enum { NO_EXTRAS, ONE_BIAS, BIAS_FOR_EACH_HALF, SCALED_HALVES } kind;
    int32_t zero_point; /* a bias is `dot_start` less this times the sum of the codes */
    int32_t dot_start;
    bool is_narrow; /* or else it is two such sums of 16 bits, each for half of the codes */
} block_extras;

/* What a tile asks memory for while it works: `share` out of WHOLE_SHARE of a strip's bytes, as two
 * streams. Where the level has lead_bytes, a whole share moves on by `jump` on reaching `turn`. */
typedef struct {
    const char *streams[2];
    uint32_t share;
    int64_t turn, jump;
} prefetching;

#define WHOLE_SHARE 256

/* One strip of weights times a few tokens. */
typedef struct {
    const char *strip;
    /* If nonzero, there is one token, and the strip is whole and still rows in GGUF's layout. */
    int64_t row_stride;
    const char *unpacked; /* null, or the same strip unpacked; only for a full tile of tokens */
    prefetching ahead;
    int64_t columns;
    int rows; /* of the strip that are real */
    int tokens;
    /* Activations and results, by token. An odd count above 1 is followed by a repeat of its last.
     * A run that is longer than these shows only its start. */
    const void *x[MOST_TILE_TOKENS];
    float *y[MOST_TILE_TOKENS];
} product_tile;

typedef void product_kernel(const product_tile *tile);

/* Unpacking a strip gives each code a byte or two, and each scale a float. Many tokens then share
 * the work of decoding it. */
typedef struct {
    void (*unpack)(int64_t columns, const char *strip, char *unpacked); /* null for floats */
    int64_t least_tokens;                                               /* from which it pays */
    int64_t group_bytes; /* of one group of a whole strip */
    bool is_wide;        /* codes take 16 bits, and so must the activations' */

    /* For a matrix_unit, whose kernels aren't compiled for each type. products/dots.h has more. */
    int64_t packed_bytes; /* of that group before it is unpacked */
    int halves;           /* the parts of a group that have a scale of their own: 1 or 2 */
    bool has_offsets, has_biases, has_float_dots;
} unpacking;

/* Instructions that multiply small matrices. They take an unpacked strip and a run of consecutive
 * tokens, and give the very bits that the level's own kernels would. */
typedef struct {
    int tokens; /* in a tile, which must be full */
    void (*multiply)(const unpacking *form, const product_tile *tile);

    /* For a unit that has layouts of its own; otherwise zeros. The first reorders an unpacked strip
     * in place. The second copies the first or the second of a pair of tokens into their `pair`,
     * which follows the blocks of the first, and has `pair_bytes` for each group. */
    void (*arrange)(const unpacking *form, int64_t columns, char *unpacked);
    void (*pair_up)(const activation_block *blocks, int64_t groups, int64_t which, void *pair);
    int64_t pair_bytes;
} matrix_unit;

/* The product for one type of weight. Float types take floats, and the others activation_blocks. */
typedef struct {
    product_kernel *multiply; /* null if the type is no weight's */
    block_extras extras;
    unpacking unpacks;
} weight_kernels;

/* Attention ---------------------------------------------------------------------------------- */

/* The most keys, and queries, that are worked on together. */
#define ATTENTION_KEYS 48
#define MOST_ATTENTION_QUERIES 64

/* The keys, or the values, of one head of a KV cache. */
typedef struct {
    const bp_tensor *tensor;
    const char *head;
} cache_side;

/* Some tokens of one sequence, with all the query heads that share one head of the cache. */
typedef struct {
    bp_attention_params params;
    cache_side keys, values;
    const int32_t *pages;
    int64_t length;         /* positions that exist */
    int64_t first_position; /* of the first token */
    int64_t tokens, heads;
    const char *queries, *mask;              /* at the first token and head; the mask may be null */
    int64_t query_stride[2], mask_stride[2]; /* token, head */
    int64_t mask_length;
    int64_t part, parts; /* which slice of each token's positions to cover */
    float *partials;     /* out: one for each token and head */
    float *workspace;
} attention_job;

/* A partial result is the weighted sum of values, and after it these. */
enum { PARTIAL_LARGEST_SCORE, PARTIAL_TOTAL_WEIGHT, PARTIAL_EXTRAS };

/* Floats from one decoded row to the next. At a power of two, a column's rows would crowd into a
 * few sets of the L1 cache. */
static inline int64_t attention_pitch(int64_t size) {
    return ROUND_UP(size, MOST_LANES) + MOST_LANES;
}

static inline int64_t attention_workspace_floats(int64_t key_size, int64_t value_size) {
    int64_t rows = ATTENTION_KEYS + 1 + MOST_ATTENTION_QUERIES;
    return rows * (attention_pitch(key_size) + attention_pitch(value_size)) +
           (int64_t)MOST_ATTENTION_QUERIES * (ATTENTION_KEYS + PARTIAL_EXTRAS);
}

/* Convolutions and recurrences --------------------------------------------------------------- */

/* One token's window over some channels. */
typedef struct {
    int64_t width, channels;
    const float *const *inputs; /* a row for each tap */
    const float *taps;          /* [width, channels] */
    const float *bias;          /* may be null */
    bool has_silu;
} convolution;

/* What one token does to each row h of a head's state, whose input is x and whose result is y:
 *     h = decay * h + (gain * x - erasure * (h . into)) * into
 *     y = out_scale * (h . out_of)
 * A selective scan has no erasure. */
typedef struct {
    const float *into, *out_of;
    const float *x; /* this and y have a value for each row */
    float *y;
    float decay, gain, erasure, out_scale;
} state_change;

/* Some rows of one head's state, and the tokens that they pass through. */
typedef struct {
    const state_change *changes;
    int64_t tokens, rows, size;
    /* Null, or each column has a decay of its own, exp(gain * rate), and there is no erasure. */
    const float *rates;
    const float *before; /* [rows, size], as is `after`, which may be the same */
    float *after;
} recurrence;

/* The rows of a strip of state. A strip is transposed, so that a lane holds a row. */
static inline int64_t state_strip_rows(int lanes) {
    return lanes == 16 ? 64 : 2 * lanes;
}

/* Contiguous runs of floats ------------------------------------------------------------------ */

/* An op of one input gets it as both `a` and `b`. */
typedef void elementwise_kernel(const bp_params *params, const float *a, const float *b, float *y,
                                int64_t count);

typedef struct {
    bool centres;  /* takes the mean off first */
    bool averages; /* divides by the root mean square, rather than by the length */
    float epsilon;
    const float *weight, *bias; /* either may be null */
} norm_rule;

/* One level's table -------------------------------------------------------------------------- */

typedef struct {
    const char *name;
    /* simd/simd.h explains these four. */
    int lanes;
    int tile_tokens;
    int lead_bytes;
    int fetching_tiles;

    weight_kernels (*for_weights)(uint32_t type);
    /* BF16 weights times bf16 activations, padded to an even count. Null at most levels. */
    product_kernel *product_bf16;
    const matrix_unit *matrices; /* likewise */
    panel_packer *pack_panel;
    void (*round_activations)(const block_extras *extras, const float *x, int64_t count,
                              activation_block *blocks);
    /* Follows the blocks of a row with the same codes in 16 bits. */
    void (*widen_activations)(activation_block *blocks, int64_t count);

    void (*attend)(const attention_job *job);

    void (*convolve)(const convolution *window, float *y);
    void (*advance_rows)(const recurrence *job);
    /* The same for many tokens, without rates. It works in `strip`, [size, state_strip_rows], and
     * leaves `before` and `after` to its caller. */
    void (*advance_strip)(const recurrence *job, float *strip);

    /* Null for an op that isn't elementwise. */
    elementwise_kernel *(*for_elementwise_op)(uint32_t op);
    elementwise_kernel *scale;
    void (*decode)(uint32_t type, const void *row, float *values, int64_t count);
    void (*encode)(uint32_t type, const float *values, void *row, int64_t count);
    void (*normalize)(const norm_rule *rule, const float *x, float *y, int64_t count);
    void (*softmax)(const float *x, float *y, int64_t count);
    float (*sum_squares)(const float *x, int64_t count);
    /* Of exp((x - largest) * scale). NaN if any value isn't finite. */
    float (*sum_exponentials)(const float *x, float largest, float scale, int64_t count);
    /* How many leading values are surely no more than `limit`. It may stop a vector short. */
    int64_t (*skip_up_to)(const float *x, float limit, int64_t count);
    /* y += factor * x */
    void (*add_scaled)(const float *x, float factor, float *y, int64_t count);
    /* `cosines` and `signed_sines` have an entry for each of RoPE's dims. */
    void (*rotate)(const bp_rope_params *rope, const float *cosines, const float *signed_sines,
                   const float *x, float *y);

    /* Bare loops for measuring limits. Each leaves a result in `sink`, so that it isn't optimised
     * away. The second returns the multiply-adds that it did. */
    void (*read_memory)(const char *memory, int64_t bytes, int32_t *sink);
    int64_t (*multiply_registers)(int64_t rounds, int32_t *sink);
} cpu_kernels;

/* A build holds only those of its own processor family. */
extern const cpu_kernels kernels_plain, kernels_avx2, kernels_avx2_vnni, kernels_avx512,
    kernels_neon;
product_kernel product_bf16_avx512;
extern const matrix_unit matrices_amx, matrices_i8mm;

#endif
