#include "placer.h"

#include "briefing.h"
#include "host/core/run/devices/buffers.h"
#include "host/core/run/store/host_copies.h"
#include "host/core/run/store/loading.h"
#include "streamed.h"

/* Each refusal bans some nodes, and each shortage lowers a ceiling, so real cases need few. */
#define MOST_REFUSALS 200
#define MOST_SHORTAGES 24

/* Why a placement has to be planned again. */
typedef enum { NO_SETBACK, COPIES_ARE_MISSING, STAGE_WAS_REFUSED, MEMORY_WAS_SHORT } setback;

/* One request on its way. */
typedef struct {
    placer *owner;
    session_devices *devices;
    const place_request *request;
    briefing brief;

    /* What setbacks have taught. Refusals are in the briefing's surveys. */
    uint64_t ceilings[MAX_DEVICES_IN_USE];
    int refusals, shortages;

    /* The attempt at hand. */
    placement planned;
    executable *prepared; /* by graph */
    precedent_list precedents;
    pending_load load;
} placing;

bp_status open_placer(placer *owner, tensor_store *store, bp_error *error) {
    const bp_host *host = store->devices->host;
    uint32_t limit = 0;
    if (host)
        limit = (uint32_t)host_setting(host, "plan_cache")->number;

    *owner = (placer){.store = store};
    return open_plan_cache(&owner->cache, store->devices, limit, error);
}

void close_placer(placer *owner) {
    close_plan_cache(&owner->cache);
    free_precedents(&owner->precedents);
}

void forget_placements(placer *owner) {
    drop_plans(&owner->cache);
    free_precedents(&owner->precedents);
    owner->order.count = 0;
}

static bp_status brief_planner(const placer *owner, const place_request *request, briefing *brief,
                               bp_error *error) {
    TRY(gather_facts(owner->store, request->graphs, request->count, brief, error));

    brief->facts.looks_ahead = request->looks_ahead;
    brief->facts.isolates_nodes = request->isolates_nodes;
    brief->facts.later_plans = request->expects_more ? owner->cache.limit : 0;
    brief->facts.earlier_order = owner->order.count ? &owner->order : NULL;
    return BP_OK;
}

static const graph_assignment *precedent_for(placer *owner, const place_request *request) {
    if (request->count != 1 || request->looks_ahead)
        return NULL;

    const cached_plan *stale = find_plan(&owner->cache, request->graphs[0], 0);
    if (stale)
        return &stale->plan->assignment;
    return find_precedent(&owner->precedents, request->graphs[0], !awaits_promise(owner->store));
}

static void discard_attempt(placing *job) {
    for (uint32_t g = 0; g < job->planned.graph_count; g++)
        release_executable(job->devices, &job->prepared[g]);

    free_placement(&job->planned);
    free_precedents(&job->precedents);
}

static bp_status prepare_plans(placing *job, setback *found, bp_error *error) {
    const plan_facts *facts = &job->brief.facts;

    for (uint32_t g = 0; g < job->planned.graph_count; g++) {
        graph_plan *plan = job->planned.graphs[g].now;
        bp_status status = prepare_executable(job->devices, plan, &job->prepared[g], error);
        if (status == BP_UNSUPPORTED) {
            const stage *part = &plan->stages[job->prepared[g].prepared_count];
            note_refusal(&facts->surveys[g], facts->devices, part->device, part->report.first_node,
                         &part->partition, error);
            *found = STAGE_WAS_REFUSED;
        }
        TRY(status);
    }
    return BP_OK;
}

/* A plan for later isn't prepared yet, but its memory is set aside. */
static bp_status allocate_memory(placing *job, bp_error *error) {
    for (uint32_t d = 0; d < job->devices->count; d++) {
        pool_sizes needed = {0};
        widen_for_placement(&needed, &job->planned, d);
        TRY(grow_pools(&job->devices->all[d], &needed, error));
    }

    uint64_t staging_bytes = 0;
    for (uint32_t g = 0; g < job->planned.graph_count; g++) {
        const planned_graph *plans = &job->planned.graphs[g];
        staging_bytes = MAX(staging_bytes, plans->now->staging_bytes);
        staging_bytes = MAX(staging_bytes, eventual_plan(plans)->staging_bytes);
    }
    TRY(reserve_staging(job->devices, job->request->run_memory, staging_bytes, ALL_DEVICES, error));

    TRY(accept_residences(job->owner->store, &job->load, &job->planned, error));
    return allocate_load(job->owner->store, &job->load, error);
}

/* The device that refused an allocation which its budget allowed; `count` if none did. */
static uint32_t short_device(const session_devices *devices) {
    uint32_t d = 0;
    while (d < devices->count && !devices->all[d].shortage.asked)
        d++;
    return d;
}

/* Plans, and takes the memory. A failure with a setback may be got round. */
static bp_status plan_and_allocate(placing *job, setback *found, bp_error *error) {
    tensor_store *store = job->owner->store;
    const plan_facts *facts = &job->brief.facts;
    TRY(begin_load(store, facts, &job->load, error));
    update_facts(&job->brief, store, job->ceilings);
    TRY(plan_graphs(facts, &job->planned, error));

    if (lacks_promised_copies(store, facts, &job->planned)) {
        *found = COPIES_ARE_MISSING;
        return FAIL(error, BP_FAILED, "weights that should stream aren't in host memory");
    }

    TRY(prepare_plans(job, found, error));
    TRY(report_fallbacks(&job->owner->fallbacks, job->devices->host, facts, &job->planned, error));
    if (facts->looks_ahead)
        TRY(record_precedents(&job->planned, &job->precedents, error));

    for (uint32_t d = 0; d < job->devices->count; d++)
        job->devices->all[d].shortage.asked = 0;
    bp_status status = allocate_memory(job, error);
    if (short_device(job->devices) < job->devices->count)
        *found = MEMORY_WAS_SHORT;
    return status;
}

/* Other programs may have taken memory since the device said what was free. */
static void lower_ceiling(placing *job, const bp_error *failure) {
    uint32_t d = short_device(job->devices);
    const memory_shortage *shortage = &job->devices->all[d].shortage;
    job->ceilings[d] = shortage->held + shortage->asked / 4 * 3 + 1;
    host_log(job->devices->host, BP_LOG_WARNING, "planning again with %s there, after %s",
             format_size(job->ceilings[d]).text, failure->message);

    job->brief.facts.precedent = NULL;
    if (!job->owner->cache.count)
        empty_all_pools(job->devices);
}

/* Succeeds if another attempt is worth making. */
static bp_status learn_from(placing *job, setback found, bp_status failure, bp_error *error) {
    if (found == COPIES_ARE_MISSING)
        return keep_urgent_promises(job->owner->store, error);

    if (found == STAGE_WAS_REFUSED && job->refusals++ < MOST_REFUSALS)
        return BP_OK;

    if (found == MEMORY_WAS_SHORT && job->shortages++ < MOST_SHORTAGES) {
        lower_ceiling(job, error);
        return BP_OK;
    }
    return failure;
}

/* The lock keeps two sessions from planning on the same room. It isn't held while weights load. */
static bp_status settle_on_plans(placing *job, bp_error *error) {
    for (;;) {
        setback found = NO_SETBACK;
        host_lock_budgets(job->devices->host);
        bp_status status = plan_and_allocate(job, &found, error);
        if (status != BP_OK) {
            undo_load(job->owner->store, &job->load);
            discard_attempt(job);
        }
        host_unlock_budgets(job->devices->host);

        if (status == BP_OK)
            return BP_OK;
        TRY(learn_from(job, found, status, error));
    }
}

static bp_status load_weights(placing *job, bp_error *error) {
    tensor_store *store = job->owner->store;
    bp_status status = copy_streamed_vectors(store, &job->brief.facts, &job->planned, error);
    if (status == BP_OK)
        status = finish_load(store, &job->load, error);

    if (status != BP_OK) {
        host_lock_budgets(job->devices->host);
        undo_load(store, &job->load);
        host_unlock_budgets(job->devices->host);
    }
    return status;
}

/* Hands the attempt's results to the placer. Nothing can fail from here on. */
static void keep_results(placing *job) {
    placer *owner = job->owner;
    owner->order = job->planned.order;

    if (job->request->looks_ahead) {
        want_streamed_matrices(owner->store, &job->brief.facts, &job->planned);
        free_precedents(&owner->precedents);
        owner->precedents = job->precedents;
        job->precedents = (precedent_list){0};
    }

    for (uint32_t g = 0; g < job->planned.graph_count; g++) {
        add_plan(&owner->cache, job->planned.graphs[g].now, job->prepared[g]);
        job->planned.graphs[g].now = NULL;
        job->prepared[g] = (executable){0};
    }
}

static bp_status carry_out(placing *job, bp_error *error) {
    TRY(brief_planner(job->owner, job->request, &job->brief, error));
    job->brief.facts.precedent = precedent_for(job->owner, job->request);

    job->prepared = NEW_ARRAY(executable, job->request->count);
    if (!job->prepared)
        return NO_MEMORY(error);

    TRY(settle_on_plans(job, error));
    TRY(load_weights(job, error));
    keep_results(job);
    return BP_OK;
}

static bp_status place_unplanned(placer *owner, const place_request *request, bp_error *error) {
    placing job = {.owner = owner, .devices = owner->store->devices, .request = request};
    bp_status status = carry_out(&job, error);

    discard_attempt(&job);
    free(job.prepared);
    free_briefing(&job.brief);
    return status;
}

bp_status place_graphs(placer *owner, const place_request *request, bp_error *error) {
    const bp_graph **graphs = NEW_ARRAY(const bp_graph *, request->count);
    if (!graphs)
        return NO_MEMORY(error);

    place_request unplanned = *request;
    unplanned.graphs = graphs;
    unplanned.count = 0;
    for (uint32_t g = 0; g < request->count; g++) {
        cached_plan *cached = find_plan(&owner->cache, request->graphs[g], 0);
        if (cached && !cached->is_stale)
            continue;

        /* What a stale plan holds on the devices makes way for its successor. */
        if (cached)
            release_executable(owner->store->devices, &cached->prepared);
        graphs[unplanned.count++] = request->graphs[g];
    }

    bp_status status = BP_OK;
    if (unplanned.count) {
        drop_plans_for_room(&owner->cache);
        status = place_unplanned(owner, &unplanned, error);
    }
    free((void *)graphs);
    return status;
}

/* Takes the first steps of a load, so as to plan with the copies that other sessions hold. */
static bp_status plan_on_trial(tensor_store *store, briefing *brief, pending_load *load,
                               placement *planned, bp_usage *usages, bp_error *error) {
    TRY(begin_load(store, &brief->facts, load, error));
    update_facts(brief, store, NULL);
    TRY(plan_graphs(&brief->facts, planned, error));
    TRY(accept_residences(store, load, planned, error));

    for (uint32_t d = 0; d < store->devices->count; d++) {
        usages[d] = store->devices->all[d].usage;
        usages[d].scratch_bytes += working_bytes(&brief->facts, planned, d);
    }
    for (size_t i = load->earlier_residences.count; i < store->residences.count; i++) {
        const residence *added = &store->residences.entries[i];
        count_residence(store, added, 1, &usages[added->device]);
    }
    return BP_OK;
}

bp_status preview_graphs(placer *owner, const place_request *request, placement *planned,
                         bp_usage *usages, bp_error *error) {
    bp_host *host = owner->store->devices->host;
    briefing brief = {0};
    *planned = (placement){0};

    bp_status status = brief_planner(owner, request, &brief, error);
    if (status == BP_OK) {
        pending_load load;
        host_lock_budgets(host);
        status = plan_on_trial(owner->store, &brief, &load, planned, usages, error);
        undo_load(owner->store, &load);
        host_unlock_budgets(host);
    }

    free_briefing(&brief);
    return status;
}

void evict_resource(placer *owner, bp_resource id) {
    tensor_store *store = owner->store;
    drop_plans_using(&owner->cache, id);

    for (uint32_t index; (index = newest_residence(&store->residences, id));) {
        const residence *home = &store->residences.entries[index];
        count_residence(store, home, -1, &store->devices->all[home->device].usage);

        host_lock_budgets(store->devices->host);
        remove_residence(store, index);
        host_unlock_budgets(store->devices->host);

        for (uint32_t i = 0; i < owner->cache.count; i++)
            renumber_residences(owner->cache.entries[i].plan, index);
    }
}
