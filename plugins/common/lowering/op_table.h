/* The ops that the GPU plugins implement, a row each. */
#ifndef COMMON_OP_TABLE_H
#define COMMON_OP_TABLE_H

#include "launches.h"

/* Where operands are numbered, the output comes after the inputs. */
#define OUTPUT_OPERAND BP_MAX_INPUTS
#define AXIS(axis) ((axis) + 1)

/* One way to halve a node that is too large for one launch. */
typedef struct {
    /* By operand: the AXIS along which it is halved, or 0 to keep it whole. An axis of size 1 is
     * kept too, as it broadcasts. */
    uint8_t axes[BP_MAX_INPUTS + 1];
    bool by_id; /* the halves are stretches of a table, and each serves some ids */
} cut;

#define MOST_CUTS 4

typedef struct {
    cut ways[MOST_CUTS]; /* the first that applies is taken */
} cut_list;

typedef struct {
    uint32_t op;
    kernel function; /* runs the node alone, whatever its shapes */
    const cut_list *cuts;
    /* Null, or tells the kernel of the node's parameters. `tensors` is what its operands index. */
    void (*describe)(const bp_node *node, const bp_tensor *tensors, node_arguments *arguments);
    bool is_gate; /* activate(op, first) * second, which a pair of products can take in */
} gpu_op;

/* A node, or the part of one that fits in a launch. */
typedef struct {
    bp_node node;
    const gpu_op *row;
    uint32_t origin;   /* the node's index in the partition */
    uint32_t first_id; /* that this stretch of a table, or of the experts, holds */
} node_slice;

/* Null for an op that isn't implemented. */
const gpu_op *find_gpu_op(uint32_t op);

/* The lowering's own step, which copies a weight into the split layout. No graph can ask for it. */
extern const gpu_op split_rows_op;

static inline bool is_product(const gpu_op *row) {
    return row->function == KERNEL_plain_product;
}

rope_arguments describe_rope(const bp_node *node);

#endif
