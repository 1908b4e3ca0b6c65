/* The calls that tie a graph to its session. */
#include "host/core/run/session.h"

bp_status bp_graph_create(bp_session *session, bp_graph **graph, bp_error *error) {
    *graph = NEW_ARRAY(bp_graph, 1);
    if (!*graph)
        return NO_MEMORY(error);

    bp_status status = graph_init(*graph, error);
    (*graph)->session = session;
    if (status != BP_OK) {
        bp_graph_destroy(*graph);
        *graph = NULL;
    }
    return status;
}

void bp_graph_destroy(bp_graph *graph) {
    if (!graph)
        return;

    if (graph->session->results_of == graph)
        graph->session->results_of = NULL;
    graph_free(graph);
    free(graph);
}

bp_value bp_graph_use(bp_graph *graph, bp_resource id) {
    const bp_session *session = graph->session;
    bool exists = id && id < session->resource_count;
    return graph_use_resource(graph, id, exists ? &session->resources[id].tensor : NULL);
}
