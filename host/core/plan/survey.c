/* Asks each device which nodes it can run, and how it would pack the weights. */
#include "host/core/run/session.h"

static void decline(bp_verdict *verdict, const char *reason) {
    verdict->supported = 0;
    format_into(verdict->reason, sizeof verdict->reason, "%s", reason);
}

/* The host's own reasons to keep a node off a device, whatever its plugin says. */
static void apply_host_limits(const session_device *device, const candidate *job,
                              const bp_packing *packings, uint32_t index, bp_verdict *verdict) {
    const bp_node *node = &job->graph->nodes[index];
    size_t known = MIN(device->table->node_size, sizeof *node);
    verdict->reason[sizeof verdict->reason - 1] = 0;
    if (!verdict->supported && !*verdict->reason)
        decline(verdict, "its plugin doesn't support it");
    if (!all_zero((const char *)node + known, sizeof *node - known))
        decline(verdict, "its plugin is too old for this node's fields");
    if (*device->shared->deny_ops && list_has(device->shared->deny_ops, bp_op_name(node->op)))
        decline(verdict, "deny_ops lists it");
    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = job->graph->tensors[node_operand(node, i)].base;
        if (MAX(job->graph->tensors[base].size, packings[base].size) >
            device->shared->max_allocation)
            decline(verdict, "a tensor is larger than one allocation may be");
    }
}

static bp_status survey_device(const session_device *device, uint32_t d, candidate *job,
                               bp_error *error) {
    const bp_partition *contents = &job->graph->contents;
    bp_packing *packings = job->packings + (size_t)d * contents->tensor_count;
    bp_verdict *verdicts = verdict_of(job, d, 0);
    /* An older plugin must not see a node that it can't read: it gets one with no op instead. */
    bp_partition visible = *contents;
    bp_node *nodes = NEW_ARRAY(bp_node, contents->node_count);
    if (!nodes)
        return NO_MEMORY(error);
    size_t known = MIN(device->table->node_size, sizeof *nodes);
    for (uint32_t n = 0; n < contents->node_count; n++) {
        memcpy(&nodes[n], &job->graph->nodes[n], known);
        if (!all_zero((const char *)&job->graph->nodes[n] + known, sizeof *nodes - known))
            nodes[n].op = 0;
    }
    visible.nodes = nodes;
    bp_status status = DEVICE_CALL(device->shared, device->table->supports, error, &visible,
                                   verdicts, sizeof *verdicts);
    if (status == BP_OK && device->packing)
        DEVICE_DO(device->shared, device->packing->choose, &visible, packings);
    free(nodes);
    TRY(status);
    for (bp_value t = 0; t < contents->tensor_count; t++)
        if (job->graph->tensors[t].role != BP_ROLE_WEIGHT || !packings[t].layout ||
            !packings[t].size || !packings[t].unit)
            packings[t] = (bp_packing){0};
    for (uint32_t n = 0; n < contents->node_count; n++)
        apply_host_limits(device, job, packings, n, &verdicts[n]);
    return BP_OK;
}

bp_status survey(bp_session *session, candidate *job, bp_error *error) {
    size_t nodes = job->graph->contents.node_count;
    job->verdicts = NEW_ARRAY(bp_verdict, session->device_count * nodes);
    job->packings =
        NEW_ARRAY(bp_packing, (size_t)session->device_count * job->graph->contents.tensor_count);
    job->nodes = NEW_ARRAY(choice, nodes);
    if (!job->verdicts || !job->packings || !job->nodes || !count_crossings(job))
        return NO_MEMORY(error);
    for (uint32_t d = 0; d < session->device_count; d++)
        if (session->active & BIT(d))
            TRY(survey_device(&session->devices[d], d, job, error));
    return BP_OK;
}

void free_candidate(bp_session *session, candidate *job) {
    destroy_plan(session, job->plan);
    free(job->verdicts);
    free(job->packings);
    free(job->nodes);
}
