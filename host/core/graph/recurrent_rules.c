/* The checks and costs of the ops that carry state from one token to the next. */
#include "op_rules.h"
#include "support/util.h"

static bp_status check_state(const node_check *node, bp_error *error) {
    const bp_tensor *state = node->inputs[0];

    if (state->role != BP_ROLE_STATE || !bp_tensor_is_contiguous(state))
        return FAIL(error, BP_INVALID, "the state must be a contiguous view of state");
    for (int i = 1; i < BP_MAX_INPUTS; i++)
        if (node->inputs[i] && node->inputs[i]->base == state->base)
            return FAIL(error, BP_INVALID, "an input shares the state's memory");
    return BP_OK;
}

static bp_status check_runs(const bp_tensor *runs, bp_error *error) {
    if (!has_shape(runs, 1, 1, runs->shape[2], BP_RUN_FIELDS))
        return FAIL(error, BP_INVALID, "expected runs [count, %d]", BP_RUN_FIELDS);
    return BP_OK;
}

/* Convolutions ------------------------------------------------------------------------------- */

bp_status check_ssm_conv(node_check *node, bp_error *error) {
    const int64_t *x = node->inputs[0]->shape;
    const bp_tensor *weight = node->inputs[1], *bias = node->inputs[2];
    int64_t channels = x[3], width = weight->shape[3];

    if (x[0] != 1 || width > x[2] || !has_shape(weight, 1, 1, channels, width) ||
        !is_vector_of(bias, channels))
        return FAIL(
            error, BP_INVALID,
            "expected x [sequences, width - 1 + tokens, C], weight [C, width] and bias [C]");

    node->shape[2] -= width - 1;
    return BP_OK;
}

bp_status check_causal_conv(node_check *node, bp_error *error) {
    const bp_conv_params *params = &node->params->conv;
    const bp_tensor *state = node->inputs[0], *x = node->inputs[1], *weight = node->inputs[2];
    int64_t channels = x->shape[3], width = weight->shape[3];

    TRY(check_state(node, error));
    TRY(check_runs(node->inputs[3], error));
    if (params->activation && params->activation != BP_OP_SILU)
        return FAIL(error, BP_INVALID, "the activation must be silu, or none");
    if (!has_shape(state, 1, state->shape[1], (width - 1) * params->dilation, channels) ||
        !has_shape(x, 1, 1, x->shape[2], channels) || !has_shape(weight, 1, 1, channels, width) ||
        !is_vector_of(node->inputs[4], channels))
        return FAIL(error, BP_INVALID,
                    "expected state [slots, (width - 1) * dilation, C], x [tokens, C], weight [C, "
                    "width] and bias [C]");

    memcpy(node->shape, x->shape, sizeof node->shape);
    return BP_OK;
}

/* Each run in use has a token, and touches one slot or two. */
static double share_of_slots(const bp_tensor *runs, int64_t tokens, int64_t slots) {
    return 2.0 * (double)MIN(runs->shape[2], tokens) / (double)slots;
}

void cost_causal_conv(node_work *work) {
    const bp_tensor *state = work->operands[0], *x = work->operands[1];

    work->shares[0] = share_of_slots(work->operands[3], x->shape[2], state->shape[1]);
    work->multiply_adds *= (double)work->operands[2]->shape[3];
}

/* Scans -------------------------------------------------------------------------------------- */

/* What both scans ask. `outer` names the axes before a token's own, for messages. */
static bp_status check_scan(node_check *node, const char *outer, bp_error *error) {
    const bp_tensor *state = node->inputs[0], *dt = node->inputs[2], *a = node->inputs[3],
                    *b = node->inputs[4], *c = node->inputs[5];
    const int64_t *x = node->inputs[1]->shape;
    int64_t sequences = x[0], tokens = x[1], heads = x[2];
    int64_t groups = b->shape[2], state_size = state->shape[3];

    TRY(check_state(node, error));
    if (state->shape[1] != heads || state->shape[2] != x[3] ||
        !has_shape(dt, 1, sequences, tokens, heads) || !has_shape(a, 1, 1, heads, a->shape[3]) ||
        !is_one_or(a->shape[3], state_size))
        return FAIL(error, BP_INVALID,
                    "expected state [slots, H, P, N], x [%s, H, P], dt [%s, H] and a [H, 1 or N]",
                    outer, outer);
    if (!has_shape(b, sequences, tokens, groups, state_size) ||
        !has_shape(c, sequences, tokens, groups, state_size) || heads % groups)
        return FAIL(error, BP_INVALID, "expected b and c [%s, groups, N], with groups dividing H",
                    outer);

    memcpy(node->shape, x, sizeof node->shape);
    return BP_OK;
}

bp_status check_ssm_scan(node_check *node, bp_error *error) {
    const bp_tensor *state = node->inputs[0], *slots = node->inputs[6];
    int64_t sequences = node->inputs[1]->shape[0];

    TRY(check_scan(node, "S, T", error));
    if (!is_vector_of(slots, sequences) || (!slots && sequences > state->shape[0]))
        return FAIL(error, BP_INVALID, "expected slots [S], or a slot of state for each sequence");
    return BP_OK;
}

bp_status check_selective_scan(node_check *node, bp_error *error) {
    if (node->inputs[1]->shape[0] != 1)
        return FAIL(error, BP_INVALID, "expected x [T, H, P]");

    TRY(check_runs(node->inputs[6], error));
    return check_scan(node, "T", error);
}

bp_status check_gated_delta(node_check *node, bp_error *error) {
    const bp_delta_params *params = &node->params->delta;
    const int64_t *state = node->inputs[0]->shape, *qkv = node->inputs[1]->shape;
    int64_t tokens = qkv[2], heads = state[1], value_size = state[2], key_size = state[3];

    TRY(check_state(node, error));
    TRY(check_runs(node->inputs[6], error));
    if (!(params->epsilon > 0) || params->head_order > BP_HEADS_TILED)
        return FAIL(error, BP_INVALID, "epsilon or the order of heads is out of range");

    int64_t before_values = qkv[3] - heads * value_size;
    int64_t key_heads = before_values / (2 * key_size);
    if (qkv[0] != 1 || qkv[1] != 1 || key_heads < 1 || before_values % (2 * key_size) ||
        heads % key_heads)
        return FAIL(
            error, BP_INVALID,
            "expected state [slots, H, P, N] and qkv [T, 2 * G * N + H * P], with G dividing H");
    if (!has_shape(node->inputs[2], 1, 1, tokens, heads) ||
        !has_shape(node->inputs[3], 1, 1, tokens, heads) || !is_vector_of(node->inputs[4], heads) ||
        !is_vector_of(node->inputs[5], heads))
        return FAIL(error, BP_INVALID, "expected dt and beta [T, H], and a and dt_bias [H]");

    const int64_t shape[BP_RANK] = {1, tokens, heads, value_size};
    memcpy(node->shape, shape, sizeof shape);
    return BP_OK;
}

/* Each value of the state decays, is added to, and is read. */
void cost_scan(node_work *work) {
    const bp_tensor *state = work->operands[0], *y = work->operands[OUTPUT_OPERAND];

    work->shares[0] = share_of_slots(work->operands[6], y->shape[1], state->shape[0]);
    work->multiply_adds *= 3.0 * (double)state->shape[3];
}
