/* Searches for plans that fit, and then carries them out, all or nothing. */
#include "host/core/run/session.h"

/* Each retry bans nodes or keeps more memory back, so real cases settle in two or three. */
#define MOST_ATTEMPTS 200
#define MOST_SHORTAGES 24

/* What the new plans would add on a device: larger pools, and memory of their own. */
static uint64_t working_bytes(const placement *work, uint32_t d) {
    uint64_t total = 0;
    for (int kind = 0; kind < POOL_COUNT; kind++) {
        for (int i = 0; i < BP_MAX_SCRATCH_BUFFERS; i++) {
            uint64_t held = work->session->devices[d].pools[kind].bytes[i], needed = held;
            for (uint32_t g = 0; g < work->count; g++)
                if (work->candidates[g].plan)
                    needed = MAX(needed, work->candidates[g].plan->pool_bytes[d][kind][i]);
            total += needed - held;
        }
    }
    for (uint32_t g = 0; g < work->count; g++) {
        const graph_plan *plan = work->candidates[g].plan;
        for (uint32_t s = 0; plan && s < plan->stage_count; s++)
            total += plan->stages[s].device == d ? plan->stages[s].needs.private_bytes : 0;
    }
    return total;
}

static bool streams_to(const placement *work, uint32_t d) {
    for (uint32_t g = 0; g < work->count; g++)
        if (work->candidates[g].plan && work->candidates[g].plan->pool_bytes[d][POOL_RING][0])
            return true;
    return false;
}

/* Scratch is known only once the stages are sized. Where it doesn't fit beside the weights, this
 * keeps that much back and asks for another attempt. */
static bp_status check_fit(placement *work, bool *retry, bp_error *error) {
    uint32_t count = work->session->device_count;
    uint64_t kept[MAX_DEVICES_IN_USE], overdrawn = 0;
    for (uint32_t d = 0; d < count; d++) {
        kept[d] = work->ledgers[d].reserve;
        work->ledgers[d].reserve = working_bytes(work, d);
    }
    for (uint32_t d = 0; d < count; d++)
        overdrawn |= work->ledgers[d].reserve && room_left(work, d) < 0 ? BIT(d) : 0;
    *retry = overdrawn;
    for (uint32_t d = 0; overdrawn && d < count; d++) {
        ledger *bytes = &work->ledgers[d];
        bool holds_nothing = overdrawn & BIT(d) && !bytes->taken && bytes->reserve <= kept[d];
        if (holds_nothing && work->avoided & BIT(d))
            return FAIL(
                error, BP_OUT_OF_MEMORY,
                "%s has %s left, but the graph needs %s of scratch there; use smaller batches",
                work->session->devices[d].usage.device,
                format_size(MIN(bytes->room, bytes->shared_room)).text,
                format_size(bytes->reserve).text);
        if (holds_nothing && streams_to(work, d))
            work->may_stream = false;
        else if (holds_nothing)
            work->avoided |= BIT(d);
        bytes->reserve = holds_nothing ? 0 : MAX(bytes->reserve, kept[d]);
    }
    return BP_OK;
}

static void discard_plans(placement *work) {
    for (uint32_t g = 0; g < work->count; g++) {
        destroy_plan(work->session, work->candidates[g].plan);
        work->candidates[g].plan = NULL;
    }
}

static bp_status build_plans(placement *work, uint32_t flags, bool *retry, bp_error *error) {
    discard_plans(work);
    for (uint32_t g = 0; g < work->count; g++) {
        candidate *job = &work->candidates[g];
        /* A plan for later only sets its memory aside. */
        bool is_for_later = job->is_eventual && g + 1 < work->count && !job[1].is_needless;
        bp_status status =
            job->is_needless
                ? BP_OK
                : build_plan(work, job, is_for_later ? BP_PREPARE_SIZES_ONLY : flags, error);
        *retry = status == BP_UNSUPPORTED;
        if (status != BP_OK)
            return *retry ? BP_OK : status;
    }
    return check_fit(work, retry, error);
}

static bp_status find_plans(placement *work, bool prepares, bp_error *error) {
    work->may_stream = true;
    work->avoided = 0;
    for (uint32_t d = 0; d < work->session->device_count; d++)
        work->ledgers[d].reserve = 0;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        bool retry = false;
        if (attempt || work->session->shortage.asked || !recall_assignment(work))
            TRY(assign_devices(work, error));
        TRY(build_plans(work, BP_PREPARE_SIZES_ONLY, &retry, error));
        if (!retry && prepares)
            TRY(build_plans(work, 0, &retry, error));
        if (!retry)
            return BP_OK;
    }
    return FAIL(error, BP_FAILED,
                "found no way to split the graph in %d attempts; try fewer devices", MOST_ATTEMPTS);
}

static bp_status report_fallbacks(bp_session *session, const candidate *job, bp_error *error) {
    for (uint32_t n = 0; n < job->graph->contents.node_count; n++) {
        const choice *chosen = &job->nodes[n];
        uint32_t op = job->graph->nodes[n].op;
        bool *warned = &session->warned_about[op % COUNT_OF(session->warned_about)];
        if (chosen->why != WHY_DECLINED || chosen->device < chosen->wanted || *warned)
            continue;
        const char *wanted = session->devices[chosen->wanted].usage.device,
                   *reason = verdict_of(job, chosen->wanted, n)->reason;
        if (host_setting(session->host, "strict")->number)
            return FAIL(error, BP_UNSUPPORTED,
                        "%s declined %s (%s), and host.strict forbids moving it to a slower device",
                        wanted, bp_op_name(op), reason);
        host_log(session->host, BP_LOG_WARNING, "%s runs on %s, because %s declined it: %s",
                 bp_op_name(op), session->devices[chosen->device].usage.device, wanted, reason);
        *warned = true;
    }
    return BP_OK;
}

/* A vector needs its host copy to stream at all. A matrix is only faster with one. */
static bp_status note_streamed(bp_session *session, const candidate *job, bool wants,
                               bp_error *error) {
    const graph_plan *plan = job->plan;
    for (uint32_t s = plan->first_streamed; s < plan->stage_count; s++) {
        const stage *part = &plan->stages[s];
        for (uint32_t i = 0; i < part->binding_count; i++) {
            if (part->locations[i].pool != POOL_RING)
                continue;
            bp_resource id = plan->tensors[part->locations[i].value].slot;
            resource *weight = &session->resources[id];
            if (wants)
                weight->wants_host_copy |=
                    !weight->host_copy.memory && !is_vector(weight) &&
                    (!weight->source.data || session->devices[part->device].pin);
            else if (is_vector(weight) && !bytes_in_host(weight))
                TRY(make_host_copy(session, id, error));
        }
    }
    return BP_OK;
}

static bp_status carry_out(placement *work, bp_error *error) {
    bp_session *session = work->session;
    const candidate *end = work->candidates + work->count;
    for (const candidate *job = work->candidates; job != end; job++)
        TRY(job->plan ? report_fallbacks(session, job, error) : BP_OK);
    for (const candidate *job = work->candidates; job != end; job++) {
        TRY(job->plan ? reserve_for_plan(session, job->plan, error) : BP_OK);
        TRY(job->plan ? note_streamed(session, job, false, error) : BP_OK);
    }
    TRY(commit_residences(session, work->first_new_residence, error));
    for (const candidate *job = work->candidates; job != end; job++)
        TRY(job->is_eventual ? note_streamed(session, job, true, error) : BP_OK);
    return BP_OK;
}

/* `ceilings` has the most that each device may be asked to hold in all. */
static void open_ledgers(placement *work, const uint64_t *ceilings) {
    for (uint32_t d = 0; d < work->session->device_count; d++) {
        host_device *device = work->session->devices[d].shared;
        uint64_t room = device_room(device), used = device->budget - room;
        work->ledgers[d].room =
            ceilings && ceilings[d] ? MIN(room, ceilings[d] - MIN(used, ceilings[d])) : room;
        work->ledgers[d].shared_room = account_room(device);
    }
}

/* Others may have taken memory since the device said what was free. */
static bp_status place_all(placement *work, bp_error *error) {
    bp_session *session = work->session;
    uint64_t ceilings[MAX_DEVICES_IN_USE] = {0};
    session->shortage.asked = 0;
    for (int shortages = 0;; shortages++) {
        open_ledgers(work, ceilings);
        TRY(find_plans(work, true, error));
        if (work->count && work->candidates->is_eventual)
            TRY(remember_assignments(work, error));
        session->shortage.asked = 0;
        bp_status status = carry_out(work, error);
        if (status != BP_OUT_OF_MEMORY || !session->shortage.asked || shortages == MOST_SHORTAGES)
            return status;
        uint32_t d = session->shortage.device;
        ceilings[d] = session->shortage.held + session->shortage.asked / 4 * 3 + 1;
        host_log(session->host, BP_LOG_WARNING, "planning again with %s there, after %s",
                 format_size(ceilings[d]).text, error->message);
        discard_plans(work);
        for (d = 0; !session->plan_count && d < session->device_count; d++)
            empty_pools(session, d);
    }
}

static bp_status begin_placement(placement *work, bp_session *session, bp_graph *const *graphs,
                                 uint32_t count, bp_error *error) {
    *work = (placement){.session = session, .first_new_residence = session->residence_count};
    TRY(begin_call(session, error));
    for (uint32_t g = 0; g < count; g++) {
        if (graphs[g]->session != session)
            return FAIL(error, BP_INVALID, "graph %u belongs to another session", g);
        TRY(seal(graphs[g], error));
    }
    work->candidates = NEW_ARRAY(candidate, 2 * (size_t)count);
    return work->candidates ? apply_pins(session, error) : NO_MEMORY(error);
}

static bp_status add_candidate(placement *work, const bp_graph *graph, bool is_eventual,
                               bp_error *error) {
    candidate *job = &work->candidates[work->count++];
    *job = (candidate){.graph = graph, .is_eventual = is_eventual};
    return survey(work->session, job, error);
}

static void end_placement(placement *work) {
    for (uint32_t g = 0; g < work->count; g++)
        free_candidate(work->session, &work->candidates[g]);
    free(work->candidates);
}

bp_status place_graphs(bp_session *session, bp_graph *const *graphs, uint32_t count,
                       bool looks_ahead, bp_error *error) {
    placement work;
    bp_status status = begin_placement(&work, session, graphs, count, error);
    session->results_of = NULL;
    looks_ahead &= __builtin_popcountll(session->active) > 1;
    for (uint32_t g = 0; status == BP_OK && g < count; g++)
        for (int twin = looks_ahead; status == BP_OK && twin >= 0 && !cached_plan(graphs[g]);
             twin--)
            status = add_candidate(&work, graphs[g], twin, error);
    if (status == BP_OK)
        status = place_all(&work, error);
    if (status != BP_OK) {
        drop_residences(session, work.first_new_residence);
        forget_assignments(session);
    }
    for (uint32_t g = 0; status == BP_OK && g < work.count; g++) {
        candidate *job = &work.candidates[g];
        if (job->plan && job->plan->stages->is_prepared) {
            cache_plan(session, job->plan);
            job->plan = NULL;
        }
    }
    end_placement(&work);
    for (uint32_t g = 0; status == BP_OK && g < count; g++)
        cached_plan(graphs[g]);
    return status;
}

bp_status bp_session_place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                           bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(session, place_graphs(session, graphs, count, true, error), error);
}

struct bp_preview {
    placement work;
    bp_usage usages[MAX_DEVICES_IN_USE];
};

static bp_status fill_preview(bp_preview *preview, bp_session *session, bp_graph *const *graphs,
                              uint32_t count, bp_error *error) {
    placement *work = &preview->work;
    TRY(begin_placement(work, session, graphs, count, error));
    for (uint32_t g = 0; g < 2 * count; g++)
        TRY(add_candidate(work, graphs[g / 2], g % 2 == 0, error));
    open_ledgers(work, NULL);
    TRY(find_plans(work, false, error));
    for (uint32_t d = 0; d < session->device_count; d++) {
        preview->usages[d] = session->devices[d].usage;
        preview->usages[d].scratch_bytes += working_bytes(work, d);
    }
    for (size_t i = work->first_new_residence; i < session->residence_count; i++)
        count_residence(session, &session->residences[i],
                        &preview->usages[session->residences[i].device]);
    return BP_OK;
}

bp_status bp_session_preview(bp_session *session, bp_graph *const *graphs, uint32_t count,
                             bp_preview **preview, bp_error *error) {
    ENSURE_ERROR(error);
    *preview = NEW_ARRAY(bp_preview, 1);
    if (!*preview)
        return NO_MEMORY(error);
    bp_status status = fill_preview(*preview, session, graphs, count, error);
    drop_residences(session, (*preview)->work.first_new_residence);
    if (status != BP_OK) {
        bp_preview_destroy(*preview);
        *preview = NULL;
    }
    return end_call(session, status, error);
}

void bp_preview_destroy(bp_preview *preview) {
    if (preview)
        end_placement(&preview->work);
    free(preview);
}

const bp_usage *bp_preview_usage(const bp_preview *preview, uint32_t index) {
    return index < preview->work.session->device_count ? &preview->usages[index] : NULL;
}

const bp_partition_report *bp_preview_partition(const bp_preview *preview, uint32_t graph,
                                                uint32_t index) {
    const graph_plan *plan =
        graph < preview->work.count / 2 ? preview->work.candidates[(size_t)2 * graph].plan : NULL;
    return plan && index < plan->stage_count ? &plan->stages[index].report : NULL;
}
