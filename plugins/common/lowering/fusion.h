/* Finds the runs of nodes around a product that a GPU does best as one kernel: a norm, up to three
 * products of its result, and what each feeds. Only neighbours fuse, so nothing is reordered. */
#ifndef COMMON_FUSION_H
#define COMMON_FUSION_H

#include "launches.h"
#include "op_table.h"

/* Tensors go by index. A product is followed by its additions, its rope and its store, in that
 * order. */
typedef struct {
    uint32_t weight;
    /* One row for all tokens, or a row for each. Only the first branch has a second. */
    uint32_t addends[2];
    bool turns;
    const bp_node *store; /* a set_rows into an f16 cache of [heads, rows, size] */
    uint32_t result;      /* where the values go otherwise */
} product_branch;

typedef struct {
    uint32_t node_count;
    uint32_t x;
    const bp_node *norm; /* an rms_norm of x, or null */
    const bp_node
        *product;      /* the first; an indexed one is followed by nothing but a gate or a sum */
    uint32_t first_id; /* of that product's slice of the experts */
    product_branch branches[MOST_BRANCHES];
    uint32_t branch_count;
    const bp_node *rope; /* one node stands for all, as they must be alike */
    const bp_node *gate; /* joins exactly two bare branches */
    const bp_node *sum;  /* the weighted sum of an indexed product's results */
} product_group;

typedef struct {
    const node_slice *slices;
    size_t slice_count;
    const bp_tensor *tensors;
    const uint32_t *readers; /* from count_readers */
    /* Products fuse only with others of the same nonzero class. */
    int (*class_of)(const void *user, const bp_node *product);
    const void *user;
    bool fuses; /* otherwise each group is one product */
} fusion_rules;

/* By base tensor: how many inputs name it or its views. Null if memory ran out. */
uint32_t *count_readers(const node_slice *slices, size_t slice_count, const bp_tensor *tensors,
                        size_t tensor_count);
/* The bytes from each row to the next, if that is the same throughout; 0 for one row; else -1. */
int64_t row_step(const bp_tensor *tensor);
/* Whether a tensor is sure to stay the same while `count` nodes run, from `first` on. */
bool stays_the_same(const fusion_rules *rules, uint32_t index, uint32_t first, uint32_t count);
bool are_same_rope(const bp_node *a, const bp_node *b);
/* Whether it is a contiguous [tokens, heads, size] with the first two exchanged. */
bool is_by_head(const bp_tensor *rows, int64_t tokens);
/* False if no group starts at this node. */
bool find_product_group(const fusion_rules *rules, uint32_t first, product_group *group);
/* If a top-k is followed by the softmax of the values that it chose, that result; otherwise 0. */
uint32_t find_shares(const fusion_rules *rules, uint32_t top_k);

#endif
