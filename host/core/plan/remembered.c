/* Remembers where bp_session_place put each node. Packing weights drops all plans, and a fresh
 * search could then take more memory than was planned. */
#include "host/core/run/session.h"

void forget_assignments(bp_session *session) {
    while (session->assignment_count)
        free(session->assignments[--session->assignment_count].nodes);
    free(session->assignments);
    session->assignments = NULL;
}

bp_status remember_assignments(const placement *work, bp_error *error) {
    bp_session *session = work->session;
    forget_assignments(session);
    session->assignments = NEW_ARRAY(known_assignment, work->count);
    for (uint32_t g = 0; session->assignments && g < work->count; g++) {
        const candidate *job = &work->candidates[g];
        uint32_t count = job->graph->contents.node_count;
        choice *nodes = NEW_ARRAY(choice, count);
        if (!nodes)
            break;
        session->assignments[session->assignment_count++] =
            (known_assignment){job->graph->hash, work->slot_bytes, count, job->is_eventual,
                               memcpy(nodes, job->nodes, count * sizeof *nodes)};
    }
    return session->assignment_count == work->count ? BP_OK : NO_MEMORY(error);
}

static bool still_holds(const bp_session *session, const candidate *job,
                        const known_assignment *known) {
    for (uint32_t n = 0; n < known->node_count; n++) {
        uint32_t device = known->nodes[n].device;
        if (!verdict_of(job, device, n)->supported)
            return false;
        for (int i = 0; i < OPERAND_COUNT; i++) {
            const bp_tensor *tensors = job->graph->tensors;
            bp_value base = tensors[node_operand(&job->graph->nodes[n], i)].base;
            if (!is_resource(&tensors[base]) || find_residence(session, job, base, device))
                continue;
            const resource *streamed = &session->resources[tensors[base].slot];
            if (!bytes_in_host(streamed) || (known->is_eventual && streamed->wants_host_copy))
                return false;
        }
    }
    return true;
}

bool recall_assignment(placement *work) {
    const bp_session *session = work->session;
    candidate *job = work->candidates;
    for (uint32_t i = 0; work->count == 1 && i < session->assignment_count; i++) {
        const known_assignment *known = &session->assignments[i];
        if (known->hash == job->graph->hash &&
            known->node_count == job->graph->contents.node_count &&
            still_holds(session, job, known)) {
            memcpy(job->nodes, known->nodes, known->node_count * sizeof *job->nodes);
            work->slot_bytes = known->slot_bytes;
            return true;
        }
    }
    return false;
}
