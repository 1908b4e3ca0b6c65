/* Finds the runs of nodes around a product that a GPU does best as one kernel: a norm, up to three
 * products of its result, and what each feeds. Only neighbours fuse, so nothing is reordered. */
#ifndef COMMON_FUSION_H
#define COMMON_FUSION_H

#include "support/util.h"

#define MOST_BRANCHES 3
#define MOST_ADDENDS 2
#define MOST_FUSED_ROPE_PAIRS 128

/* Tensors go by index. A product is followed by its additions, then its rope, then its store. */
typedef struct {
    uint32_t weight;
    uint32_t addends[MOST_ADDENDS]; /* one row for all tokens, or a row for each */
    bool turns;
    const bp_node *store; /* a set_rows into an f16 cache of [heads, rows, size] */
    uint32_t result;      /* where the values go otherwise */
} product_branch;

typedef struct {
    uint32_t node_count;
    uint32_t x;
    const bp_node *norm; /* an rms_norm of x, or null */
    product_branch branches[MOST_BRANCHES];
    uint32_t branch_count;
    const bp_node *rope; /* one node stands for all, as they must be alike */
    const bp_node *gate; /* joins exactly two bare branches */
} product_group;

typedef struct {
    const bp_partition *partition;
    const uint32_t *readers; /* from count_readers */
    /* Products fuse only with others of the same nonzero class. */
    int (*class_of)(const bp_partition *partition, const bp_node *product);
    bool fuses; /* otherwise each group is one product */
} fusion_rules;

/* By base tensor: how many inputs name it or its views. Null if memory ran out. */
uint32_t *count_readers(const bp_partition *partition);
/* False if no group starts at this node. */
bool find_product_group(const fusion_rules *rules, uint32_t first, product_group *group);

#endif
