/* Puts the weights on devices, at first and after one is lost. */
#include "host/engine/sampling/sampling.h"
#include "runner.h"

void note_lost_device(model_runner *runner) {
    const network *net = &runner->net;
    for (int64_t i = 0; i < STATES_PER_LAYER * (runner->model.layer_count + 1); i++)
        if (net->states[i] && bp_session_lost_state(net->session, net->states[i]))
            forget_all(&runner->cache);

    runner->placed.is_loaded = false;
    runner->placed.is_packed = false;
    runner->placed.lost_devices++;
}

bool is_cpu(const bp_host *host, const char *name) {
    for (uint32_t i = 0; bp_host_device(host, i); i++)
        if (strcmp(bp_host_device(host, i)->name, name) == 0)
            return bp_host_device(host, i)->info->kind == BP_KIND_CPU;
    return false;
}

static bool runs_on_cpu(const model_runner *runner, const bp_graph *graph) {
    for (uint32_t i = 0; bp_graph_partition(graph, i); i++)
        if (!is_cpu(runner->setup.host, bp_graph_partition(graph, i)->device))
            return false;
    return true;
}

/* The embedding comes first, and costs a CPU next to nothing. */
static bool leaves_work_to_cpu(const model_runner *runner, const bp_graph *graph) {
    for (uint32_t i = 1; bp_graph_partition(graph, i); i++)
        if (is_cpu(runner->setup.host, bp_graph_partition(graph, i)->device))
            return true;
    return runs_on_cpu(runner, graph);
}

/* Whether the device that makes the logits would also make their shortlists, and so spare them a
 * journey. An older plugin can't. */
static bool should_shortlist(model_runner *runner, const bp_graph *single) {
    uint32_t last = 0;
    while (bp_graph_partition(single, last + 1))
        last++;

    const bp_partition_report *output = bp_graph_partition(single, last);
    if (runner->setup.is_for_context || runner->net.vocabulary_size < SHORTLIST_LENGTH || !output ||
        is_cpu(runner->setup.host, output->device))
        return false;

    network_graph *ends;
    bp_preview *preview;
    if (find_graph(runner, shape_for_one_token(runner, GIVES_SHORTLISTS), &ends, NULL) != BP_OK ||
        bp_session_preview(runner->net.session, &ends->graph, 1, &preview, NULL) != BP_OK)
        return false;

    bool adds_partition = bp_preview_partition(preview, 0, last + 1) != NULL;
    bp_preview_destroy(preview);
    return !adds_partition;
}

static bp_status place_weights(model_runner *runner, bp_error *error) {
    placement_state *placed = &runner->placed;
    bp_graph *graphs[MOST_PLACED_GRAPHS];
    uint32_t count;
    TRY(find_placed_graphs(runner, graphs, &count, error));

    bp_status status = bp_session_place(runner->net.session, graphs, count, error);
    if (status == BP_OUT_OF_MEMORY && !placed->loads)
        suggest_length(runner, error);
    else if (status == BP_OUT_OF_MEMORY)
        prefix_error(error, "the devices that are left can't hold the model");
    TRY(status);

    placed->is_on_cpu = runs_on_cpu(runner, graphs[0]);
    placed->uses_cpu = leaves_work_to_cpu(runner, graphs[1]);
    placed->has_shortlists = should_shortlist(runner, graphs[1]);
    placed->is_loaded = true;
    placed->loads++;
    return BP_OK;
}

bp_status load_runner(model_runner *runner, bp_error *error) {
    if (runner->placed.is_loaded)
        return BP_OK;

    TRY(hold_files(runner->setup.files, error));
    bp_status status = place_weights(runner, error);
    while (status == BP_DEVICE_LOST) {
        note_lost_device(runner);
        status = place_weights(runner, error);
    }
    return release_files(runner->setup.files, status, error);
}
