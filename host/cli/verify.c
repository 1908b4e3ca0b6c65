/* run --verify. The prompt and one more token run twice: in their real partitions, and then a node
 * at a time, where rounding errors can't pile up and hide a fault. */
#include "cli.h"
#include "host/check/check.h"

typedef struct {
    cli *c;
    bool by_node;
    uint64_t compared;
    bp_error first_difference; /* of whole partitions */
} verifier;

static bp_status on_values(void *user, const bp_partition_values *values, bp_error *error) {
    verifier *state = user;
    const bp_partition_report *part = values->partition;
    show_progress(state->c, state->by_node ? "verifying nodes" : "verifying partitions",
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

static bp_status run_pass(cli *c, verifier *state) {
    bp_observer observer = {.size = sizeof observer,
                            .flags = state->by_node ? BP_OBSERVE_EACH_NODE : 0,
                            .values = on_values,
                            .user = state};
    const float *logits;
    TRY(bp_session_observe(bp_context_session(c->context), &observer, c->error));
    TRY(bp_context_feed(c->context, c->ids, c->id_count, 1, &logits, c->error));
    if (c->id_count < bp_context_about(c->context)->length)
        TRY(bp_context_feed(c->context, c->ids, 1, 1, &logits, c->error));
    return bp_context_rewind(c->context, 0, c->error);
}

bp_status verify_run(cli *c) {
    verifier state = {.c = c};
    TRY(run_pass(c, &state));
    uint64_t partitions = state.compared;
    state.by_node = true;
    TRY(run_pass(c, &state));
    if (*state.first_difference.message)
        return FAIL(c->error, BP_FAILED,
                    "each node is right when it runs alone, but together they differ from the "
                    "reference (%s). "
                    "Try --precision f32, as rounding can change which experts are chosen; if it "
                    "stays, try --set plugin.NAME.fusion=no",
                    state.first_difference.message);
    note(c, "verified: %ju partitions and %ju nodes match the reference", (uintmax_t)partitions,
         (uintmax_t)(state.compared - partitions));
    return bp_session_observe(bp_context_session(c->context), NULL, c->error);
}
