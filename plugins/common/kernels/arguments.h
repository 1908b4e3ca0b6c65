/* What the lowering tells a kernel. Fields are four bytes, and each struct is a multiple of 16, so
 * C and every kernel language agree on the layout. */
#ifndef COMMON_KERNEL_ARGUMENTS_H
#define COMMON_KERNEL_ARGUMENTS_H

/* A node's inputs take slots from 0. */
#define SLOT_PARTIALS 6
#define SLOT_OUT 7
#define NODE_SLOTS 8

/* Attention's inputs. */
#define SLOT_QUERIES 0
#define SLOT_KEYS 1
#define SLOT_VALUES 2
#define SLOT_SEQUENCES 3
#define SLOT_MASK 4
#define SLOT_SINKS 5

/* A fused product's slots. Each further branch has BRANCH_SLOTS more, from SLOT_WEIGHT on. */
#define SLOT_X 0
#define SLOT_NORM 1
#define SLOT_PARTNER 2  /* holds the second row of the first branch's pairs */
#define SLOT_RESIDUAL 3 /* the first branch's second addend */
#define SLOT_CACHE_ROWS 4
#define SLOT_EXPERT_SHARES 4 /* an indexed product has no cache either */
#define SLOT_POSITIONS 5
#define SLOT_EXPERTS 5 /* ids, or routes; an indexed product has no rope */
#define SLOT_FACTORS 6
#define SLOT_WEIGHT 7
#define SLOT_ADDEND 8
#define SLOT_RESULT 9
#define BRANCH_SLOTS 3
#define PRODUCT_SLOTS 10
#define MOST_SLOTS 16

/* Kernels that are seldom hot are built for one of these, rather than for a type. */
#define ANY_PLAIN_TYPE 1000
#define ANY_TYPE 1001 /* of the basic ones */
#define ANY_EXTRA_TYPE 1002

/* An indexed product's routes are three words for each tile of tokens (its expert, and its stretch
 * of the list), and then the list of output rows, sorted by expert. */
#define ROUTE_WORDS 3

#define MOST_BRANCHES 3
#define JOINED_SLICES 8 /* of attention, whose loads are under way together */
#define MOST_COLUMN_SPLITS 32
#define JOINED_SPLITS 8    /* whose loads are under way together */
#define MOST_PASS_TOKENS 4 /* add_side lists them */
#define PLAIN_PRODUCT_TOKENS 8
#define PLAIN_PRODUCT_LANES 16
#define MOST_TILE_SCALE 2
#define CODED_QUADS 3
#define FEW_ROWS 4
#define CREW_KEYS 4 /* few_rows: the keys whose loads are under way together */
#define BLOCK_WORDS                                                                                \
    3 /* a block of queries: its sequence, its first row and the end of its rows                   \
       */
#define ATTENTION_ROWS 8
#define ATTENTION_KEYS 16
#define ATTENTION_VALUES 128

#define MOST_CONV_TOKENS 8 /* that a group of causal_conv takes */
#define PADDING_TOKENS 4   /* that a group of a scan clears, if they are in no run */
#define CHANNEL_CREW 4     /* channel_scan: the threads that share a row of state */
#define LEAST_HEAD_CREW 8  /* head_scan and gated_delta: likewise */
#define MOST_HEAD_CREW 32
#define MOST_HEAD_THREADS 128
#define LANE_COLUMNS 16 /* of each of its crew's rows, that a thread holds */
#define CREW_ROWS 2
#define STAGED_QUADS 9 /* for each thread */

/* A shortlist's threads look at THREAD_ENTRIES values at a time, and a segment is those of
 * SEGMENT_THREADS neighbours. */
#define THREAD_ENTRIES 16
#define SEGMENT_THREADS 4
#define PART_SUMS 3      /* a part's largest value, and its two sums */
#define MOST_RANKED 1024 /* experts */
#define MOST_SHORTLIST 256

/* The slots of pick_experts, which also does the work of expert_shares. */
#define SLOT_LOGITS 0
#define SLOT_EXPERT_BIAS 1
#define SLOT_EXPERT_SCALES 2
#define SLOT_SHARES 3
#define SLOT_PICKS SLOT_OUT

/* The further slots of aligned_norm, which may also do the sum and the product that follow it. */
#define SLOT_NORM_ADDEND 2
#define SLOT_NORM_FACTOR 3

/* Tables of experts' biases that elementwise or weighted_sum adds to its first input, and to its
 * second, with an id for each row. */
#define SLOT_FIRST_BIASES 3
#define SLOT_SECOND_BIASES 4
#define SLOT_BIAS_IDS 5

/* An axis of size 1 has a stride of 0, so it broadcasts. An absent operand is all zeros. */
STRUCT(operand) {
    INT4(shape);
    UINT4(stride);
    uint type;
    int is_present;
    int is_split;   /* in the layout that formats.h describes */
    int is_aligned; /* each row starts on 16 bytes */
};

STRUCT(rope_arguments) {
    int pairs;
    int is_apart;
    int has_factors;
    float log2_step; /* of the frequency, from one pair to the next */
    float position_scale;
    float magnitude;
    float ramp_start;
    float ramp_width;
};

STRUCT(attention_arguments) {
    float scale;
    float soft_cap;
    int is_causal;
    int window;
    int capacity; /* positions that a sequence's pages hold */
    int splits;   /* slices of the cache */
    int row_blocks;
    int value_blocks;
};

/* For the ops of recurrent layers. */
STRUCT(mixer_arguments) {
    uint activation; /* an op, or 0 */
    int gates_first;
    int dilation;
    int tiles_heads;
    int crew;        /* threads that share a row */
    int tile_tokens; /* causal_conv */
    int blocks;      /* into which a token's results are cut, a group for each */
    int run_groups;  /* scans: those that take runs. The rest clear the padding. */
};

/* For shortlists, and the choice of experts or of blocks. */
STRUCT(ranking_arguments) {
    int count;
    uint scoring;
    int groups;
    int groups_used;
    int normalizes;
    float factor;
    int parts;        /* of a row, a group for each */
    int part_threads; /* of those groups */
    int block;        /* select_blocks: its positions */
    int unused_0, unused_1, unused_2;
};

STRUCT(node_arguments) {
    operand operands[NODE_SLOTS];
    rope_arguments rope;
    attention_arguments attention;
    mixer_arguments mixer;
    ranking_arguments ranking;
    INT4(shift);  /* pad, concat: where the last input starts in the output */
    INT4(window); /* height, width, and their strides */
    INT4(reach);  /* the window's padding and dilation */
    uint op;
    float first; /* a scale's factor, a clamp's low, a norm's epsilon */
    float second;
    int is_descending;
    /* A table that is too large comes in slices. The first writes zeros for ids that aren't its
     * own, and the others leave those alone. */
    int first_id;
    int sorted_run; /* argsort */
    int block_rows; /* cut_queries */
    int end_token;  /* hash_ngrams */
    int copies_fours;
    int unused_0, unused_1, unused_2;
};

/* Products work on pairs of weight rows: neighbours, a rope's partners, or a gate and its up. */
STRUCT(branch_arguments) {
    uint type;
    int rows;
    int pairs;
    uint row_bytes;
    uint result_stride; /* between tokens, or between a cache's rows */
    uint addend_stride;
    int has_addend;
    int turns;
    int head_size; /* nonzero if the results go to an f16 cache */
    int cache_rows;
    uint head_stride;
    uint expert_bytes;
    int stores_pairs; /* its pairs are neighbours, and their results are aligned */
    int unused_0, unused_1, unused_2;
};

/* A branch of finish_heads, whose input is [tokens, count, size]. */
STRUCT(head_arguments) {
    int count;
    int size;
    int crew;       /* threads that share a head */
    int groups_end; /* among the launch's groups */
    uint token_stride;
    uint head_stride;
    int is_normed;
    int has_weight;
    float epsilon;
    int turns;
    uint type;          /* of the results */
    int cache_rows;     /* nonzero if the results go to a cache */
    uint result_stride; /* between tokens, or between a cache's rows */
    uint result_head_stride;
    int unused_0, unused_1;
};

STRUCT(product_arguments) {
    branch_arguments branches[MOST_BRANCHES];
    head_arguments heads[MOST_BRANCHES];
    rope_arguments rope;
    int columns;
    int tokens; /* of an indexed product: its output rows */
    uint x_stride;
    uint gate; /* an op, or 0 */
    int is_normed;
    int has_norm_weight;
    float epsilon;
    int pairs; /* of all branches */
    int has_residual;
    uint residual_stride;
    int groups_per_pass; /* matvec */
    int token_tiles;
    int experts; /* 0 unless it is indexed */
    int experts_used;
    int outputs_per_input;
    uint ids_stride;
    int first_id;      /* as for a node */
    int tile_tokens;   /* or those of a pass */
    int column_splits; /* groups that share a tile */
    int sums_experts;  /* a token's results are weighed by their shares, and added up */
};

#endif
