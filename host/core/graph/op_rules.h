/* What the checks of ops share, and those that the table takes from files of their own. */
#ifndef CORE_OP_RULES_H
#define CORE_OP_RULES_H

#include "op_table.h"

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
