/* What the checks and costs of ops work with, and those that the table takes from files of their
 * own. */
#ifndef CORE_OP_RULES_H
#define CORE_OP_RULES_H

#include <backplane/backplane.h>
#include <stdbool.h>

/* A node's operands are its inputs and then its output. */
#define OUTPUT_OPERAND BP_MAX_INPUTS
#define OPERAND_COUNT (BP_MAX_INPUTS + 1)

/* A node under test, and the output that it will make. */
typedef struct {
    const bp_params *params;
    const bp_tensor *inputs[BP_MAX_INPUTS]; /* null where absent */
    const bp_tensor *target;                /* the state that it writes, if any */
    uint32_t type;                          /* of the output: f32, unless the check changes it */
    int64_t shape[BP_RANK];                 /* likewise: that of the first input */
} node_check;

/* The work in a valid node. Unless its op says otherwise, it touches all of every operand, and does
 * one multiply-add for each value of its output. */
typedef struct {
    const bp_tensor *operands[OPERAND_COUNT];
    const bp_params *params;
    double shares[OPERAND_COUNT]; /* of each operand, that it may touch */
    double skipped_bytes;         /* of those, that a typical run doesn't */
    double multiply_adds;
} node_work;

/* An input that is absent passes. */
static inline bool has_shape(const bp_tensor *tensor, int64_t a, int64_t b, int64_t c, int64_t d) {
    return !tensor || (tensor->shape[0] == a && tensor->shape[1] == b && tensor->shape[2] == c &&
                       tensor->shape[3] == d);
}

static inline bool is_vector_of(const bp_tensor *tensor, int64_t length) {
    return has_shape(tensor, 1, 1, 1, length);
}

static inline bool is_one_or(int64_t size, int64_t other) {
    return size == 1 || size == other;
}

/* recurrent_rules.c */
bp_status check_ssm_conv(node_check *node, bp_error *error);
bp_status check_ssm_scan(node_check *node, bp_error *error);
bp_status check_causal_conv(node_check *node, bp_error *error);
bp_status check_selective_scan(node_check *node, bp_error *error);
bp_status check_gated_delta(node_check *node, bp_error *error);
void cost_causal_conv(node_work *work);
/* Of selective_scan and gated_delta. */
void cost_scan(node_work *work);

#endif
