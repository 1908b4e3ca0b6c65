/* run --verify. The prompt and one more token run twice: in their real partitions, and then a node
 * at a time, where rounding errors can't pile up and hide a fault. */
#include "verify.h"
#include "host/check/check.h"

typedef struct {
    bool by_node;
    uint64_t compared;
    bp_error first_difference; /* of whole partitions */
} verifier;

static bp_status on_values(void *user, const bp_partition_values *values, bp_error *error) {
    verifier *state = user;
    const bp_partition_report *part = values->partition;
    show_progress(state->by_node ? "verifying nodes" : "verifying partitions",
                  (double)part->first_node / values->graph->node_count, part->device);
    bp_error cause;
    bp_status status = verify_partition(values, &cause);
    state->compared++;
    if (status != BP_FAILED)
        return status == BP_OK ? BP_OK : FAIL(error, status, "%s", cause.message);
    const char *op = bp_op_name(bp_node_at(values->graph, part->first_node)->op);
    if (state->by_node)
        return FAIL(
            error, BP_FAILED,
            "%s computes node %u (%s) wrongly: %s. To keep that op off it, add this to your "
            "settings, and tell its plugin's authors:\n[device.%s]\ndeny_ops = %s",
            part->device, part->first_node, op, cause.message, part->device, op);
    if (!*state->first_difference.message)
        bp_fail(&state->first_difference, BP_FAILED, "nodes %u to %u on %s: %s", part->first_node,
                part->first_node + part->node_count - 1, part->device, cause.message);
    return BP_OK;
}

static bp_status run_pass(bp_context *context, token_list prompt, verifier *state,
                          bp_error *error) {
    bp_observer observer = {.size = sizeof observer,
                            .flags = state->by_node ? BP_OBSERVE_EACH_NODE : 0,
                            .values = on_values,
                            .user = state};
    const float *logits;
    TRY(bp_session_observe(bp_context_session(context), &observer, error));
    TRY(bp_context_feed(context, prompt.ids, prompt.count, 1, &logits, error));
    if (prompt.count < bp_context_about(context)->length)
        TRY(bp_context_feed(context, prompt.ids, 1, 1, &logits, error));
    return bp_context_rewind(context, 0, error);
}

bp_status verify_run(bp_context *context, token_list prompt, bp_error *error) {
    verifier state = {0};
    TRY(run_pass(context, prompt, &state, error));
    uint64_t partitions = state.compared;
    state.by_node = true;
    TRY(run_pass(context, prompt, &state, error));
    if (*state.first_difference.message)
        return FAIL(error, BP_FAILED,
                    "each node is right when it runs alone, but together they differ from the "
                    "reference (%s). "
                    "Try --precision f32, as rounding can change which experts are chosen; if it "
                    "stays, try --set plugin.NAME.fusion=no",
                    state.first_difference.message);
    note("verified: %ju partitions and %ju nodes match the reference", (uintmax_t)partitions,
         (uintmax_t)(state.compared - partitions));
    return bp_session_observe(bp_context_session(context), NULL, error);
}
