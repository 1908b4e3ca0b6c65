/* Asks each device which nodes it can run, and how it would pack the weights. */
#include "host/core/run/session.h"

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
            TRY(device_survey(
                session->devices[d].shared, &job->graph->contents, verdict_of(job, d, 0),
                job->packings + (size_t)d * job->graph->contents.tensor_count, error));
    return BP_OK;
}

void free_candidate(bp_session *session, candidate *job) {
    destroy_plan(session, job->plan);
    free(job->verdicts);
    free(job->packings);
    free(job->nodes);
}
