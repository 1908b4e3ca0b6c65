/* run --verify. The prompt and one more token run twice: in their real partitions, and then a node
 * at a time, where rounding errors can't pile up and hide a fault. */
#include "verify.h"

#include "host/check/check.h"

/* One of the two passes. */
typedef struct {
    bool by_node;
    uint64_t compared;
    bp_error first_difference; /* empty if there is none */
} verify_pass;

static bp_status blame_node(const bp_partition_values *values, const char *difference,
                            bp_error *error) {
    const bp_partition_report *part = values->partition;
    const char *op = bp_op_name(bp_node_at(values->graph, part->first_node)->op);
    return FAIL(error, BP_FAILED,
                "%s computes node %u (%s) wrongly: %s. To keep that op off it, add this to your "
                "settings, and tell its plugin's authors:\n[device.%s]\ndeny_ops = %s",
                part->device, part->first_node, op, difference, part->device, op);
}

static bp_status compare_partition(void *user, const bp_partition_values *values, bp_error *error) {
    verify_pass *pass = user;
    const bp_partition_report *part = values->partition;
    show_progress(pass->by_node ? "verifying nodes" : "verifying partitions",
                  (double)part->first_node / values->graph->node_count, part->device);

    bp_error cause;
    bp_status status = verify_partition(values, &cause);
    pass->compared++;
    if (status == BP_OK)
        return BP_OK;
    if (status != BP_FAILED)
        return FAIL(error, status, "%s", cause.message);
    if (pass->by_node)
        return blame_node(values, cause.message, error);

    /* The run goes on, because the second pass may find the very node. */
    bp_error *first = &pass->first_difference;
    if (!*first->message)
        format_into(first->message, sizeof first->message, "nodes %u to %u on %s: %s",
                    part->first_node, part->first_node + part->node_count - 1, part->device,
                    cause.message);
    return BP_OK;
}

static bp_status feed(bp_engine *engine, bp_sequence *sequence, const int32_t *ids, size_t count,
                      bp_error *error) {
    int32_t likeliest;
    const bp_feed tokens = {.size = sizeof tokens,
                            .rows = 1,
                            .sequence = sequence,
                            .ids = ids,
                            .count = count,
                            .likeliest = &likeliest};
    return bp_engine_feed(engine, &tokens, 1, error);
}

static bp_status run_pass(bp_engine *engine, const bp_prompt *prompt, verify_pass *pass,
                          bp_error *error) {
    bp_observer observer = {.size = sizeof observer,
                            .flags = pass->by_node ? BP_OBSERVE_EACH_NODE : 0,
                            .values = compare_partition,
                            .user = pass};
    TRY(bp_session_observe(bp_engine_session(engine), &observer, error));

    bp_sequence *sequence;
    TRY(bp_sequence_create(engine, &sequence, error));
    bp_status status = feed(engine, sequence, prompt->ids, prompt->count, error);
    if (status == BP_OK && prompt->count < bp_engine_about(engine)->length)
        status = feed(engine, sequence, prompt->ids, 1, error);
    bp_sequence_destroy(sequence);
    return status;
}

bp_status verify_run(bp_engine *engine, const bp_prompt *prompt, bp_error *error) {
    verify_pass partitions = {.by_node = false}, nodes = {.by_node = true};
    TRY(run_pass(engine, prompt, &partitions, error));
    TRY(run_pass(engine, prompt, &nodes, error));

    if (*partitions.first_difference.message)
        return FAIL(error, BP_FAILED,
                    "each node is right when it runs alone, but together they differ from the "
                    "reference (%s). Try --precision f32, as rounding can change which experts are "
                    "chosen; if it stays, try --set plugin.NAME.fusion=no",
                    partitions.first_difference.message);

    note("verified: %ju partitions and %ju nodes match the reference",
         (uintmax_t)partitions.compared, (uintmax_t)nodes.compared);
    return bp_session_observe(bp_engine_session(engine), NULL, error);
}
