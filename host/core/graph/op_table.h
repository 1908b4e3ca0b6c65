/* What the host knows about each op: its name, its inputs, its rules and its cost. */
#ifndef CORE_OP_TABLE_H
#define CORE_OP_TABLE_H

#include "op_rules.h"

static inline uint32_t node_operand(const bp_node *node, int operand) {
    return operand == OUTPUT_OPERAND ? node->output : node->input[operand];
}

/* What an op takes as one input. "Rows" must be contiguous; other inputs may have any strides. */
typedef enum {
    NO_INPUT,
    F32_VALUES,
    F32_ROWS,
    I32_ROWS,
    WEIGHT_ROWS, /* any type but i32 */
    ANY_VALUES
} input_kind;

typedef struct {
    uint32_t op;
    const char *name;
    input_kind inputs[BP_MAX_INPUTS];
    int optional_inputs; /* how many of the last may be absent */
    size_t params_size;
    bool takes_precision;
    bool may_write_state;  /* its output may be a view of state */
    bool has_given_output; /* the program says what type and shape its output has */
    uint32_t abi_minor;    /* the version of the plugin ABI that brought it */
    /* Both are optional. The inputs are of the right kinds by the time `check` is called. */
    bp_status (*check)(node_check *node, bp_error *error);
    void (*cost)(node_work *work);
} op_row;

/* Null for an unknown op. All vendors' ops share one row. */
const op_row *find_op(uint32_t op);
/* For "did you mean". */
const char *nearest_op_name(const char *name);

/* A small number for a known op, for arrays with an entry for each. */
#define MOST_OPS 256
size_t op_index(uint32_t op);

typedef struct {
    double bytes; /* read or written */
    double multiply_adds;
} node_cost;

/* Of a valid node, with any KV cache half full. */
node_cost estimate_cost(const bp_tensor *tensors, const bp_node *node);
/* How much of an operand one run may touch, from 0 to 1: of a table, only the rows looked up. */
double operand_share(const bp_tensor *tensors, const bp_node *node, int operand);

#endif
