/* The list of which device holds which weights and state. */
#include "host/core/run/session.h"

uint32_t find_residence(const bp_session *session, const candidate *job, bp_value base,
                        uint32_t device) {
    uint32_t index = session->resources[job->graph->tensors[base].slot].last_residence;
    for (; index; index = session->residences[index].previous) {
        const residence *copy = &session->residences[index];
        if (copy->device == device &&
            (!copy->packing.layout ||
             copy->packing.layout == packing_of(job, device, base)->layout))
            break;
    }
    return index;
}

void drop_residences(bp_session *session, size_t keep) {
    while (session->residence_count > keep) {
        const residence *copy = &session->residences[--session->residence_count];
        session->resources[copy->resource].last_residence = copy->previous;
    }
}

void count_residence(const bp_session *session, const residence *copy, bp_usage *usage) {
    bool is_state = session->resources[copy->resource].tensor.role == BP_ROLE_STATE;
    uint64_t alignment = copy->imported ? 1 : session->devices[copy->device].alignment;
    *(is_state ? &usage->state_bytes : &usage->weight_bytes) +=
        ROUND_UP(copy->packing.size, alignment);
}

void forget_device(bp_session *session, uint32_t device) {
    size_t count = session->residence_count;
    drop_residences(session, 1);
    for (size_t i = 1; i < count; i++) {
        residence copy = session->residences[i];
        resource *what = &session->resources[copy.resource];
        if (copy.device == device) {
            what->was_lost = what->tensor.role == BP_ROLE_STATE;
            what->wants_host_copy = false;
            continue;
        }
        copy.previous = what->last_residence;
        what->last_residence = (uint32_t)session->residence_count;
        session->residences[session->residence_count++] = copy;
    }
}
