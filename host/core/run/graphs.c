/* The public calls that tie a graph to its session: making, placing, previewing and running it. */
#include "session.h"
#include "store/packing.h"

/* What the caller's bp_graph really points at. */
typedef struct {
    bp_graph graph;
    bp_session *session;
    uint64_t plan_serial; /* of the plan that it last used */
} session_graph;

struct bp_preview {
    placement planned;
    bp_usage usages[MAX_DEVICES_IN_USE];
    uint32_t device_count;
};

static session_graph *whole_of(const bp_graph *graph) {
    return (session_graph *)graph;
}

bp_status bp_graph_create(bp_session *session, bp_graph **graph, bp_error *error) {
    *graph = NULL;
    session_graph *created = NEW_ARRAY(session_graph, 1);
    if (!created)
        return NO_MEMORY(error);

    created->session = session;
    bp_status status = graph_init(&created->graph, error);
    if (status == BP_OK)
        *graph = &created->graph;
    else
        bp_graph_destroy(&created->graph);
    return status;
}

void bp_graph_destroy(bp_graph *graph) {
    if (!graph)
        return;

    session_graph *whole = whole_of(graph);
    if (whole->session->results_of == graph)
        whole->session->results_of = NULL;

    graph_free(graph);
    free(whole);
}

bp_value bp_graph_use(bp_graph *graph, bp_resource id) {
    const stored_resource *used = find_resource(&whole_of(graph)->session->store, id);
    return graph_use_resource(graph, id, used ? &used->tensor : NULL);
}

/* The cached plan for a graph that is sealed, which it then remembers; null if there is none. */
static const cached_plan *adopt_plan(session_graph *whole) {
    const cached_plan *found =
        find_plan(&whole->session->plans.cache, &whole->graph, whole->plan_serial);
    if (found)
        whole->plan_serial = found->serial;
    return found;
}

/* Null if it has had none, or that has been dropped. */
static const graph_plan *last_plan_of(const bp_graph *graph) {
    const session_graph *whole = whole_of(graph);
    const cached_plan *found = plan_with_serial(&whole->session->plans.cache, whole->plan_serial);
    return found ? found->plan : NULL;
}

static bp_status check_resources(const tensor_store *store, const bp_graph *graph,
                                 bp_error *error) {
    for (bp_resource id = 1; id < graph->resource_capacity; id++) {
        if (graph->resource_values[id] && !find_resource(store, id))
            return FAIL(error, BP_INVALID, "the graph uses %s, which has been released",
                        store->resources[id].name);
    }
    return BP_OK;
}

static bp_status make_request(bp_session *session, bp_graph *const *graphs, uint32_t count,
                              bool expects_more, place_request *request, bp_error *error) {
    TRY(begin_call(session, error));
    for (uint32_t g = 0; g < count; g++) {
        if (whole_of(graphs[g])->session != session)
            return FAIL(error, BP_INVALID, "graph %u belongs to another session", g);
        TRY(graph_seal(graphs[g], error));
        TRY(check_resources(&session->store, graphs[g], error));
    }

    /* With one device nothing streams, so later would be no different from now. */
    bool may_stream = __builtin_popcountll(session->devices.open) > 1;
    uint32_t observer_flags = session->runner.queues.observer.flags;
    *request = (place_request){.graphs = (const bp_graph *const *)graphs,
                               .count = count,
                               .looks_ahead = expects_more && may_stream,
                               .expects_more = expects_more,
                               .isolates_nodes = (observer_flags & BP_OBSERVE_EACH_NODE) != 0,
                               .run_memory = &session->runner.lanes[0].memory};
    return BP_OK;
}

static bp_status place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                       bool expects_more, bp_error *error) {
    session->results_of = NULL;
    place_request request;
    TRY(make_request(session, graphs, count, expects_more, &request, error));
    TRY(place_graphs(&session->plans, &request, error));

    for (uint32_t g = 0; g < count; g++)
        adopt_plan(whole_of(graphs[g]));
    return BP_OK;
}

bp_status bp_session_place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                           bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(session, place(session, graphs, count, true, error), error);
}

static bp_status fill_preview(bp_preview *preview, bp_session *session, bp_graph *const *graphs,
                              uint32_t count, bp_error *error) {
    place_request request;
    TRY(make_request(session, graphs, count, true, &request, error));

    preview->device_count = session->devices.count;
    return preview_graphs(&session->plans, &request, &preview->planned, preview->usages, error);
}

bp_status bp_session_preview(bp_session *session, bp_graph *const *graphs, uint32_t count,
                             bp_preview **preview, bp_error *error) {
    ENSURE_ERROR(error);
    *preview = NEW_ARRAY(bp_preview, 1);
    if (!*preview)
        return NO_MEMORY(error);

    bp_status status = fill_preview(*preview, session, graphs, count, error);
    if (status != BP_OK) {
        bp_preview_destroy(*preview);
        *preview = NULL;
    }
    return end_call(session, status, error);
}

void bp_preview_destroy(bp_preview *preview) {
    if (preview)
        free_placement(&preview->planned);
    free(preview);
}

const bp_usage *bp_preview_usage(const bp_preview *preview, uint32_t index) {
    return index < preview->device_count ? &preview->usages[index] : NULL;
}

static const graph_plan *previewed_plan(const bp_preview *preview, uint32_t graph) {
    if (graph >= preview->planned.graph_count)
        return NULL;
    return eventual_plan(&preview->planned.graphs[graph]);
}

static const bp_partition_report *report_of(const graph_plan *plan, uint32_t index) {
    return plan && index < plan->stage_count ? &plan->stages[index].report : NULL;
}

const bp_partition *bp_preview_graph(const bp_preview *preview, uint32_t graph) {
    const graph_plan *plan = previewed_plan(preview, graph);
    return plan ? &plan->graph : NULL;
}

const bp_partition_report *bp_preview_partition(const bp_preview *preview, uint32_t graph,
                                                uint32_t index) {
    return report_of(previewed_plan(preview, graph), index);
}

const bp_partition_report *bp_graph_partition(const bp_graph *graph, uint32_t index) {
    return report_of(last_plan_of(graph), index);
}

/* Placing may free the staging memory, and copying inputs overwrites it. */
static bp_status check_inputs(const bp_session *session, const bp_graph *graph, bp_error *error) {
    for (size_t i = 0; i < graph->input_count; i++) {
        if (is_staged(&session->runner, graph->input_data[i]))
            return FAIL(
                error, BP_INVALID,
                "an input is bound to an earlier result, which this run overwrites; copy it first");
    }
    return BP_OK;
}

/* Finds or makes a graph's executable, and has the executor ready for it. With `may_overlap`, runs
 * of the same executable may still be in flight. */
static bp_status get_ready(bp_graph *graph, bool may_overlap, const executable **prepared,
                           bp_error *error) {
    session_graph *whole = whole_of(graph);
    bp_session *session = whole->session;
    session->results_of = NULL;
    TRY(check_inputs(session, graph, error));
    TRY(graph_seal(graph, error));

    if (may_have_successors(&session->store)) {
        TRY(begin_call(session, error));
        catch_up_on_copies(session);
    }

    const cached_plan *cached = adopt_plan(whole);
    if (!cached || cached->is_stale) {
        TRY(place(session, &graph, 1, false, error));
        cached = adopt_plan(whole);
    } else if (!may_overlap || session->runner.running != &cached->prepared) {
        TRY(begin_call(session, error));
    }

    *prepared = &cached->prepared;
    return BP_OK;
}

static bp_status run_graph(bp_graph *graph, uint64_t *node_ns, bp_error *error) {
    bp_session *session = whole_of(graph)->session;
    const executable *prepared;
    TRY(get_ready(graph, !node_ns, &prepared, error));
    TRY(execute_plan(&session->runner, prepared, graph->input_data, node_ns, error));

    session->results_of = graph;
    return BP_OK;
}

static bp_status submit_graph(bp_graph *graph, bp_error *error) {
    const executable *prepared;
    TRY(get_ready(graph, true, &prepared, error));
    return submit_plan(&whole_of(graph)->session->runner, prepared, graph->input_data, error);
}

bp_status bp_graph_profile(bp_graph *graph, uint64_t *node_ns, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(whole_of(graph)->session, run_graph(graph, node_ns, error), error);
}

bp_status bp_graph_run(bp_graph *graph, bp_error *error) {
    return bp_graph_profile(graph, NULL, error);
}

bp_status bp_graph_submit(bp_graph *graph, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(whole_of(graph)->session, submit_graph(graph, error), error);
}

const void *bp_graph_result(const bp_graph *graph, bp_value output) {
    const bp_session *session = whole_of(graph)->session;
    if (session->results_of != graph)
        return NULL;

    const graph_plan *plan = last_plan_of(graph);
    if (!plan || output >= plan->graph.tensor_count ||
        plan->tensors[output].role != BP_ROLE_OUTPUT || !plan->staged[output].size)
        return NULL;
    return session->runner.results + plan->staged[output].offset;
}
