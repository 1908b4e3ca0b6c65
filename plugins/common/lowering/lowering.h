/* What the files behind launches.h share. */
#ifndef COMMON_LOWERING_H
#define COMMON_LOWERING_H

#include "plugins/common/lowering/launches.h"

/* The lowering's own op, which copies a weight into the split layout. */
#define OP_SPLIT_ROWS BP_VENDOR_BASE

/* The most partial sums that are alive together, for each processor: two of the largest tiles. */
#define MOST_PARTIAL_BYTES (128 * KIB)
/* Their tensors' slot, until scratch is laid out. */
#define AMONG_PARTIALS UINT32_MAX

struct lowering {
    const gpu_backend *backend;
    launch_list *list;
    /* After slicing. A node's `reserved` is the first id that its table holds. */
    bp_node *nodes;
    uint32_t *origins; /* by node: its index in the partition */
    size_t node_count, node_capacity, origin_capacity;
    uint32_t *readers;
    bool has_tiles;
    bp_error *error;
};

static inline const bp_tensor *tensor_of(const lowering *work, uint32_t index) {
    return &work->list->tensors[index];
}

static inline uint32_t class_of_type(uint32_t type) {
    return bp_block_values(type) > 1 ? ANY_TYPE : ANY_PLAIN_TYPE;
}

/* slices.c. Adds a node, in as many slices as the device needs. */
bp_status add_slices(lowering *work, const bp_node *node, uint32_t origin);
/* Moves the list's tensors. */
bp_status add_tensor(lowering *work, bp_tensor tensor, uint32_t *index);

/* lower_nodes.c */
bp_status lower_node(lowering *work, uint32_t index);
/* Counts the nodes that it took, as lower_products does. */
bp_status lower_short_top_k(lowering *work, uint32_t index, uint32_t *taken);
/* False if the device has refused this kernel, or lacks the threads or shared memory for it. */
bool is_usable(const gpu_backend *backend, const kernel_key *key);
/* A plain kernel with as many threads as the device takes. If there is none, the second says so. */
bool size_plain(const gpu_backend *backend, kernel_key *key);
bp_status choose_plain(const lowering *work, kernel_key *key);
/* The launch stays where it is until the next one is added. */
bp_status add_launch(lowering *work, kernel_key key, uint32_t node, int64_t groups, launch **added);
/* The same, for a launch whose tensors and arguments are filled in. */
bp_status add_described(lowering *work, kernel_key key, uint32_t node, int64_t groups,
                        const launch *described);
bp_status add_node_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                          launch **added);
bp_status add_temporary(lowering *work, int64_t bytes, uint32_t *index);
/* A temporary for the partial sums of groups that split a tile or a cache. */
bp_status add_partials(lowering *work, int64_t bytes, uint32_t *index);
bool rows_are_aligned(const bp_tensor *tensor);
rope_arguments describe_rope(const bp_node *node);

/* lower_attention.c */
bp_status lower_attention(lowering *work, uint32_t index);
/* An f16 cache with aligned rows, one head size, and no mask. */
bool suits_tensor_cores(const lowering *work, const bp_node *attention);
/* All but the splits. */
attention_arguments describe_attention(const lowering *work, const bp_node *node,
                                       int64_t block_rows);
/* The cache's length is known only on the device, so its capacity decides. */
int64_t most_visible_keys(const lowering *work, const bp_node *attention);

/* lower_products.c. Lowers the products that start at a node, with what fuses around them, and
 * counts the nodes that it took: none, if it has no fast kernel for them. */
bp_status lower_products(lowering *work, uint32_t first, uint32_t *taken);
/* Divides a product's tokens into tiles, which for an indexed one means sorting them by expert. */
bp_status cut_tokens(lowering *work, int64_t tile_tokens, uint32_t node, launch *product);

/* product_choice.c */
int64_t count_pair_tiles(const product_arguments *a, int64_t tile_pairs);

#endif
