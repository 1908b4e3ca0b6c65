/* Tensors, ops and the flat graphs that plugins run. docs/ops.md gives each op's exact meaning.
 *
 * Numbers here are never reused, and an op's inputs and parameters never change: a new meaning is
 * a new op. The functions here only read their arguments, so any thread may call them.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_OPS_H
#define BACKPLANE_OPS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the plugin ABI: this header and plugin.h. The minor rises with each release that
 * adds to them, and a plugin is offered no op or type that is newer than the minor it states. */
#define BP_ABI_MAJOR 1
#define BP_ABI_MINOR 1

/* Every tensor has four axes, outermost first; those that it doesn't need lead, with size 1. */
#define BP_RANK 4
#define BP_MAX_INPUTS 8

/* Element types, numbered and laid out as in GGUF. */
enum {
    BP_TYPE_F32 = 0,
    BP_TYPE_F16 = 1,
    BP_TYPE_Q4_0 = 2,
    BP_TYPE_Q4_1 = 3,
    BP_TYPE_Q5_0 = 6,
    BP_TYPE_Q5_1 = 7,
    BP_TYPE_Q8_0 = 8,
    BP_TYPE_Q2_K = 10,
    BP_TYPE_Q3_K = 11,
    BP_TYPE_Q4_K = 12,
    BP_TYPE_Q5_K = 13,
    BP_TYPE_Q6_K = 14,
    BP_TYPE_IQ4_NL = 20,
    BP_TYPE_IQ4_XS = 23,
    BP_TYPE_I32 = 26,
    BP_TYPE_BF16 = 30,
    BP_TYPE_MXFP4 = 39,

    /* Since 1.1. */
    BP_TYPE_IQ2_XXS = 16,
    BP_TYPE_IQ2_XS = 17,
    BP_TYPE_IQ3_XXS = 18,
    BP_TYPE_IQ1_S = 19,
    BP_TYPE_IQ3_S = 21,
    BP_TYPE_IQ2_S = 22,
    BP_TYPE_IQ1_M = 29,
    BP_TYPE_TQ1_0 = 34,
    BP_TYPE_TQ2_0 = 35,
    BP_TYPE_NVFP4 = 40,
    BP_TYPE_Q1_0 = 41,
    BP_TYPE_Q2_0 = 42,

    /* Since 1.1, and not GGUF's: blocks for weights whose files keep their scales apart. A name
     * ends in how many values share an f32 scale. docs/weight-types.md has the layouts. */
    BP_TYPE_INT4_32 = 512,
    BP_TYPE_INT4_128 = 513,
    BP_TYPE_INT8_64 = 514,
    BP_TYPE_FP8_64 = 515,
    BP_TYPE_NVFP4_64 = 516
};

/* A row is stored as whole blocks. A block of a plain type, such as f32, is one value. */
typedef struct bp_block {
    uint32_t values;
    uint32_t bytes;
} bp_block;

static inline bp_block bp_make_block(uint32_t values, uint32_t bytes) {
    bp_block block = {values, bytes};
    return block;
}

/* Zeros for a type that this header lacks. That a type is listed here doesn't mean that a plugin
 * can read it: `supports` must ask the plugin's own list, or a rebuild would claim new types. */
static inline bp_block bp_block_of(uint32_t type) {
    switch (type) {
    case BP_TYPE_F32: return bp_make_block(1, 4);
    case BP_TYPE_F16: return bp_make_block(1, 2);
    case BP_TYPE_Q4_0: return bp_make_block(32, 18);
    case BP_TYPE_Q4_1: return bp_make_block(32, 20);
    case BP_TYPE_Q5_0: return bp_make_block(32, 22);
    case BP_TYPE_Q5_1: return bp_make_block(32, 24);
    case BP_TYPE_Q8_0: return bp_make_block(32, 34);
    case BP_TYPE_Q2_K: return bp_make_block(256, 84);
    case BP_TYPE_Q3_K: return bp_make_block(256, 110);
    case BP_TYPE_Q4_K: return bp_make_block(256, 144);
    case BP_TYPE_Q5_K: return bp_make_block(256, 176);
    case BP_TYPE_Q6_K: return bp_make_block(256, 210);
    case BP_TYPE_IQ4_NL: return bp_make_block(32, 18);
    case BP_TYPE_IQ4_XS: return bp_make_block(256, 136);
    case BP_TYPE_I32: return bp_make_block(1, 4);
    case BP_TYPE_BF16: return bp_make_block(1, 2);
    case BP_TYPE_MXFP4: return bp_make_block(32, 17);
    case BP_TYPE_IQ2_XXS: return bp_make_block(256, 66);
    case BP_TYPE_IQ2_XS: return bp_make_block(256, 74);
    case BP_TYPE_IQ3_XXS: return bp_make_block(256, 98);
    case BP_TYPE_IQ1_S: return bp_make_block(256, 50);
    case BP_TYPE_IQ3_S: return bp_make_block(256, 110);
    case BP_TYPE_IQ2_S: return bp_make_block(256, 82);
    case BP_TYPE_IQ1_M: return bp_make_block(256, 56);
    case BP_TYPE_TQ1_0: return bp_make_block(256, 54);
    case BP_TYPE_TQ2_0: return bp_make_block(256, 66);
    case BP_TYPE_NVFP4: return bp_make_block(64, 36);
    case BP_TYPE_Q1_0: return bp_make_block(128, 18);
    case BP_TYPE_Q2_0: return bp_make_block(64, 18);
    case BP_TYPE_INT4_32: return bp_make_block(32, 20);
    case BP_TYPE_INT4_128: return bp_make_block(128, 68);
    case BP_TYPE_INT8_64: return bp_make_block(64, 68); // NOLINT(bugprone-branch-clone)
    case BP_TYPE_FP8_64: return bp_make_block(64, 68);
    case BP_TYPE_NVFP4_64: return bp_make_block(64, 40);
    default: return bp_make_block(0, 0);
    }
}

static inline uint32_t bp_block_values(uint32_t type) {
    return bp_block_of(type).values;
}

static inline uint32_t bp_block_bytes(uint32_t type) {
    return bp_block_of(type).bytes;
}

/* Bytes in a row of `values`, which must be a whole number of blocks. */
static inline int64_t bp_row_bytes(uint32_t type, int64_t values) {
    int64_t block = bp_block_values(type);
    return block ? values / block * bp_block_bytes(type) : 0;
}

/* Inputs are listed in order; those in brackets may be absent. */
enum {
    BP_OP_MATMUL = 1,         /* x, weight */
    BP_OP_MATMUL_INDEXED = 2, /* x, experts, ids */
    BP_OP_ATTENTION = 3,      /* q, k, v, sequences, [mask], [sinks] */
    BP_OP_SELECT_BLOCKS = 4,  /* q, k, sequences; since 1.1 */

    BP_OP_ADD = 16, /* a, b */
    BP_OP_SUB = 17,
    BP_OP_MUL = 18,
    BP_OP_DIV = 19,
    BP_OP_SWIGLU = 20, /* gate, up */
    BP_OP_GEGLU = 21,
    BP_OP_GEGLU_TANH = 22,
    BP_OP_REGLU = 23,
    BP_OP_GLU = 24,            /* since 1.1 */
    BP_OP_CLAMPED_SWIGLU = 25, /* since 1.1 */

    BP_OP_SCALE = 32, /* x */
    BP_OP_CLAMP = 33,
    BP_OP_RELU = 34,
    BP_OP_GELU = 35,
    BP_OP_GELU_TANH = 36,
    BP_OP_SILU = 37,
    BP_OP_SIGMOID = 38,
    BP_OP_TANH = 39,
    BP_OP_EXP = 40,
    BP_OP_LOG = 41,
    BP_OP_SQRT = 42,
    BP_OP_SIN = 43,
    BP_OP_COS = 44,
    BP_OP_SOFTPLUS = 45,
    BP_OP_RELU2 = 46,    /* since 1.1 */
    BP_OP_SOFT_CAP = 47, /* since 1.1 */

    BP_OP_RMS_NORM = 64,   /* x, [weight] */
    BP_OP_L2_NORM = 65,    /* x */
    BP_OP_LAYER_NORM = 66, /* x, [weight], [bias] */
    BP_OP_SOFTMAX = 67,    /* x */
    BP_OP_SUM = 68,
    BP_OP_MEAN = 69,
    BP_OP_CUMSUM = 70,
    BP_OP_ARGMAX = 71,
    BP_OP_TOP_K = 72,
    BP_OP_ARGSORT = 73,
    BP_OP_WEIGHTED_SUM = 74,  /* x, weights, [addend] */
    BP_OP_SHORTLIST = 75,     /* x, scales; since 1.1 */
    BP_OP_GATED_NORM = 76,    /* x, weight, [gate]; since 1.1 */
    BP_OP_PICK_EXPERTS = 77,  /* logits, [bias]; since 1.1 */
    BP_OP_EXPERT_SHARES = 78, /* logits, ids, [scales]; since 1.1 */

    BP_OP_ROPE = 80, /* x, positions, [factors] */

    BP_OP_COPY = 96,         /* x; the output may be a view of state */
    BP_OP_GET_ROWS = 97,     /* table, ids */
    BP_OP_SET_ROWS = 98,     /* rows, ids; the output is a view of state */
    BP_OP_CONCAT = 99,       /* a, b */
    BP_OP_PAD = 100,         /* x */
    BP_OP_HASH_NGRAMS = 101, /* tokens, constants; since 1.1 */

    BP_OP_SSM_CONV = 112, /* x, weight, [bias] */
    BP_OP_SSM_SCAN = 113, /* state (also written), x, dt, a, b, c, [slots] */

    /* Since 1.1. Each also writes its state. */
    BP_OP_CAUSAL_CONV = 114,    /* state, x, weight, runs, [bias] */
    BP_OP_SELECTIVE_SCAN = 115, /* state, x, dt, a, b, c, runs */
    BP_OP_GATED_DELTA = 116,    /* state, qkv, dt, beta, a, dt_bias, runs */

    BP_OP_IM2COL = 128, /* x */
    BP_OP_MAX_POOL = 129,
    BP_OP_AVG_POOL = 130
};

/* A row of `runs` describes the tokens that one sequence has in a batch. */
enum {
    BP_RUN_FIRST = 0,      /* its first token */
    BP_RUN_TOKENS = 1,     /* how many; with 0, the row is unused */
    BP_RUN_START_SLOT = 2, /* of the state that it starts from; out of range for zeros */
    BP_RUN_END_SLOT = 3,   /* where it leaves its state; out of range to keep nothing */
    BP_RUN_FIELDS = 4
};

/* The longest shortlist, and the most experts that a router chooses among. */
#define BP_MAX_SHORTLIST 256
#define BP_MAX_ROUTED_EXPERTS 1024

/* Numbers from here up are for a plugin's own ops and types (since 1.1). Their upper 16 bits are an
 * id from 1 to 0xffff that keeps vendors apart: use your PCI vendor id, or pick one at random. So
 * op 7 of vendor 0xabcd is 0xabcdU * BP_VENDOR_BASE + 7. */
#define BP_VENDOR_BASE 0x10000

/* Whether an op's or a type's number is a vendor's. */
static inline int bp_is_vendor(uint32_t number) {
    return number >= BP_VENDOR_BASE;
}

/* The number of a vendor's type. It holds the size of the type's blocks, which is all that the host
 * needs to know: 2 to the power of `values_log2` (0 to 15) values, in `bytes` (1 to 4095). */
static inline uint32_t bp_vendor_type(uint32_t id, uint32_t values_log2, uint32_t bytes) {
    return id << 16 | values_log2 << 12 | bytes;
}

/* The blocks of such a type. The other functions here know only the types listed above. */
static inline bp_block bp_vendor_block(uint32_t type) {
    return bp_make_block(1U << (type >> 12 & 0xf), type & 0xfff);
}

/* The lowest precision that the activations of a product or of attention may take. */
enum { BP_PRECISION_F32 = 0, BP_PRECISION_F16 = 1, BP_PRECISION_Q8 = 2 };

enum {
    BP_ROLE_SCRATCH = 0, /* written and read within the partition; nobody else sees it */
    BP_ROLE_INPUT = 1,   /* read-only; may change between runs */
    BP_ROLE_OUTPUT = 2,  /* written here, read afterwards; later nodes may read it too */
    BP_ROLE_WEIGHT = 3,  /* read-only, and the same at every run; may be evicted between runs */
    BP_ROLE_STATE = 4    /* read and written; outlives the run */
};

/* A base tensor owns contiguous bytes. A view names part of a base, and has its type, layout and
 * role. `size`, `slot` and `scratch_offset` are set on bases only. */
typedef struct bp_tensor {
    uint32_t type;   /* a BP_TYPE_*, or a vendor's */
    uint32_t layout; /* 0 for GGUF's, or a number that this device's packing extension chose */
    uint32_t role;   /* a BP_ROLE_* */
    uint32_t base;   /* its own index, unless it is a view */
    int64_t shape[BP_RANK];  /* in values; each from 1 to INT32_MAX */
    int64_t stride[BP_RANK]; /* in bytes, never negative; the last steps one block */
    uint64_t offset;         /* bytes from the start of the base */
    uint64_t size;           /* bytes */
    uint64_t scratch_offset; /* scratch: where the host's layout puts it in its buffer */
    uint32_t slot;           /* which binding holds it; for scratch, which scratch buffer */
    uint32_t reserved;
} bp_tensor;

typedef struct bp_attention_params {
    float scale;     /* of q . k; usually 1 / sqrt(head size) */
    float soft_cap;  /* 0 for none */
    uint32_t causal; /* 0 or 1 */
    uint32_t window; /* 0 for none */
} bp_attention_params;

typedef struct bp_selection_params {
    uint32_t block; /* positions in a block */
    uint32_t count; /* whole blocks that a query may see */
} bp_selection_params;

/* Which values RoPE rotates together: neighbours, or those that are dims / 2 apart. */
enum { BP_ROPE_ADJACENT = 0, BP_ROPE_HALVES = 1 };

typedef struct bp_rope_params {
    uint32_t dims;        /* leading values of each head that are rotated; even */
    uint32_t pairing;     /* a BP_ROPE_* */
    float base;           /* of the frequencies, often called theta */
    float position_scale; /* 1 for none */
    float magnitude;      /* 1 for none */
    float ramp_start;     /* YaRN: the pairs over which position_scale fades in; 0, 0 for none */
    float ramp_end;
} bp_rope_params;

/* Each pair is height, then width. */
typedef struct bp_window_params {
    uint32_t size[2];
    uint32_t stride[2];
    uint32_t padding[2];
    uint32_t dilation[2];
} bp_window_params;

/* x * factor + bias */
typedef struct bp_scale_params {
    float factor, bias;
} bp_scale_params;

typedef struct bp_clamp_params {
    float low, high;
} bp_clamp_params;

/* How many zeros to put on each side of each axis. */
typedef struct bp_pad_params {
    uint32_t before[BP_RANK], after[BP_RANK];
} bp_pad_params;

typedef struct bp_swiglu_params {
    float alpha; /* multiplies the gate inside its sigmoid */
    float limit; /* the most that the gate may be, and that `up` may be either way */
} bp_swiglu_params;

typedef struct bp_gated_norm_params {
    float epsilon;
    uint32_t activation;  /* of the gate: BP_OP_SILU or BP_OP_SIGMOID */
    uint32_t gates_first; /* 1 if the gate comes before the norm, and 0 if after */
} bp_gated_norm_params;

/* How a mixture of experts routes its tokens. Both of its ops take the whole of this. */
typedef struct bp_routing_params {
    uint32_t count;       /* experts for each token */
    uint32_t scoring;     /* BP_OP_SOFTMAX or BP_OP_SIGMOID */
    uint32_t groups;      /* of neighbouring experts; 1 for none */
    uint32_t groups_used; /* for each token */
    uint32_t normalizes;  /* 1 to divide a token's shares by their sum plus epsilon, or else 0 */
    float epsilon;
    float factor; /* multiplies the shares; 1 for none */
} bp_routing_params;

typedef struct bp_conv_params {
    uint32_t activation; /* BP_OP_SILU, or 0 for none */
    uint32_t dilation;   /* tokens from one tap to the next */
} bp_conv_params;

/* Which of G key heads serves value head h of H: number h / (H / G), or number h % G. */
enum { BP_HEADS_GROUPED = 0, BP_HEADS_TILED = 1 };

typedef struct bp_delta_params {
    float epsilon;       /* added to the squared length of each query and key */
    uint32_t head_order; /* a BP_HEADS_* */
} bp_delta_params;

/* Words that an op doesn't use are zero. */
typedef union bp_params {
    uint32_t words[12];
    bp_attention_params attention;
    bp_rope_params rope;
    bp_window_params window; /* im2col, pools */
    bp_scale_params scale;
    bp_clamp_params clamp;
    bp_pad_params pad;
    bp_swiglu_params swiglu;
    bp_selection_params selection;
    bp_gated_norm_params gated_norm;
    bp_routing_params routing;
    bp_conv_params conv;
    bp_delta_params delta;
    float cap;           /* soft cap */
    int32_t end_token;   /* hash_ngrams */
    float epsilon;       /* norms */
    uint32_t count;      /* top-k, shortlist */
    uint32_t descending; /* argsort */
    uint32_t axis;       /* concat */
    uint32_t type;       /* copy: the output's type */
} bp_params;

/* Tensor 0 is a placeholder, so an index of 0 means "absent". */
typedef struct bp_node {
    uint32_t op;        /* a BP_OP_*, or a vendor's */
    uint32_t precision; /* a BP_PRECISION_*, for an op that takes one */
    uint32_t output;    /* the index of a tensor */
    uint32_t reserved;
    uint32_t input[BP_MAX_INPUTS]; /* likewise */
    bp_params params;
} bp_node;

/* A validated list of nodes, whose results are those of running it in order. A base comes before
 * its views. Both arrays are free of pointers; index them with the two functions below. */
typedef struct bp_partition {
    uint32_t size;
    uint32_t binding_count; /* bases that aren't scratch; their slots run from 0 */
    uint32_t node_count;
    uint32_t node_stride;  /* bytes from one node to the next, which a later host may raise */
    uint32_t tensor_count; /* with the placeholder */
    uint32_t tensor_stride;
    const bp_node *nodes;
    const bp_tensor *tensors;
} bp_partition;

/* The results of these two point into the partition. */
static inline const bp_node *bp_node_at(const bp_partition *partition, uint32_t index) {
    const void *node = (const char *)partition->nodes + (size_t)index * partition->node_stride;
    return (const bp_node *)node;
}

static inline const bp_tensor *bp_tensor_at(const bp_partition *partition, uint32_t index) {
    const void *tensor =
        (const char *)partition->tensors + (size_t)index * partition->tensor_stride;
    return (const bp_tensor *)tensor;
}

/* A row runs along the last axis. */
static inline int64_t bp_tensor_rows(const bp_tensor *tensor) {
    return tensor->shape[0] * tensor->shape[1] * tensor->shape[2];
}

static inline int64_t bp_tensor_values(const bp_tensor *tensor) {
    return bp_tensor_rows(tensor) * tensor->shape[3];
}

/* Whether its values lie in order, with no gaps. */
static inline int bp_tensor_is_contiguous(const bp_tensor *tensor) {
    const int last = BP_RANK - 1;
    if (tensor->shape[last] > 1 && tensor->stride[last] != bp_block_bytes(tensor->type))
        return 0;

    int64_t expected = bp_row_bytes(tensor->type, tensor->shape[last]);
    for (int axis = last - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1 && tensor->stride[axis] != expected)
            return 0;
        expected *= tensor->shape[axis];
    }
    return 1;
}

#ifdef __cplusplus
}
#endif
#endif
