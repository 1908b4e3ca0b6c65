/* Runs a step. The model's files are held meanwhile, since devices may read weights where they are
 * mapped. */
#include "host/engine/sampling/sampling.h"
#include "runner.h"

/* Packing weights gets a nanosecond for each of this many spent computing. So the first token is
 * never held up, and a short run never pays for a copy that it wouldn't gain from. */
#define COMPUTE_PER_PACKING 4

static bp_status pack_some_weights(model_runner *runner, bp_error *error) {
    placement_state *placed = &runner->placed;
    if (placed->is_packed || placed->packing_credit_ns <= 0 || runner->is_in_flight)
        return BP_OK;

    uint64_t start = now_ns();
    uint32_t remaining;
    bp_status status = bp_session_pack(runner->net.session, (uint64_t)placed->packing_credit_ns,
                                       &remaining, error);
    placed->packing_credit_ns -= (int64_t)(now_ns() - start);
    placed->is_packed = !remaining;

    /* A weight that couldn't be packed still works. */
    return status == BP_CANCELLED || status == BP_DEVICE_LOST ? status : BP_OK;
}

/* Packing helps generation, and pinning helps prompts of several batches. */
static bool earns_packing(const model_runner *runner, const step_plan *step) {
    for (uint32_t i = 0; i < step->part_count; i++)
        if (step->parts[i].count == 1)
            return true;
    return step->tokens == runner->setup.options.batch && !step->rows;
}

static bp_status choose_rope_factors(model_runner *runner, uint32_t regime, bp_error *error) {
    if (!runner->model.rope.short_length || runner->factors_regime == regime)
        return BP_OK;

    runner->factors_regime = -1;
    TRY(read_longrope_factors(&runner->net, regime == LONG_REGIME, runner->inputs.rope_factors,
                              error));
    runner->factors_regime = regime;
    return BP_OK;
}

static uint32_t choose_results(const model_runner *runner, const step_plan *step, uint32_t wanted) {
    /* A graph must give something, and this is the least. */
    if (!step->rows || !wanted)
        return GIVES_HIDDEN;
    if (!(wanted & GIVES_SHORTLISTS))
        return wanted;

    bool can_shortlist = runner->placed.has_shortlists && !(wanted & GIVES_LOGITS) &&
                         step->rows <= runner->net.options.kept_rows;
    return can_shortlist ? wanted : (wanted & GIVES_HIDDEN) | GIVES_LOGITS;
}

static step_results collect_results(model_runner *runner, const network_graph *ends) {
    step_results results = {.logits = bp_graph_result(ends->graph, ends->logits),
                            .hidden = bp_graph_result(ends->graph, ends->hidden)};

    /* These must outlast a fetch of logits, even one that loses the device. */
    if (ends->shortlists) {
        memcpy(runner->shortlists, bp_graph_result(ends->graph, ends->shortlists),
               (size_t)ends->shape.rows * SHORTLIST_FLOATS * sizeof(float));
        results.shortlists = runner->shortlists;
    }
    return results;
}

static bp_status compute(model_runner *runner, step_plan *step, uint32_t wanted,
                         step_results *results, bp_error *error) {
    TRY(choose_rope_factors(runner, step->parts[0].text->regime, error));
    for (uint32_t i = 0; i < step->part_count; i++)
        if (fill_copier(&runner->inputs, &step->parts[i]))
            TRY(bp_graph_submit(runner->copier.graph, error));
    TRY(predict_guesses(runner, step, error));

    network_graph *ends;
    graph_shape shape = choose_shape(runner, step, choose_results(runner, step, wanted));
    TRY(ready_graph(runner, step, shape, &ends, error));

    /* The next slice of a prompt can start on one device while this one is on another. */
    if (!step->rows)
        return bp_graph_submit(ends->graph, error);

    TRY(bp_graph_run(ends->graph, error));
    runner->last_run = ends->graph;
    *results = collect_results(runner, ends);
    return BP_OK;
}

static bp_status pack_and_compute(model_runner *runner, step_plan *step, uint32_t wanted,
                                  step_results *results, bp_error *error) {
    TRY(pack_some_weights(runner, error));

    uint64_t start = now_ns();
    TRY(compute(runner, step, wanted, results, error));
    if (!runner->placed.is_packed && earns_packing(runner, step))
        runner->placed.packing_credit_ns += (int64_t)(now_ns() - start) / COMPUTE_PER_PACKING;
    return BP_OK;
}

/* Any call that could use a device waits for the runs in flight. */
static bp_status wait_for_runs(const model_runner *runner, bp_error *error) {
    const bp_resource *state = runner->net.states;
    while (!*state)
        state++;

    char nothing;
    return bp_session_read_state(runner->net.session, *state, 0, 0, &nothing, error);
}

/* Once nothing is running: lets the files go, and tells the cache how things went. */
static bp_status conclude(model_runner *runner, const step_plan *step, bp_status status,
                          bp_error *error) {
    bool has_lost_device = status == BP_DEVICE_LOST;
    if (status != BP_OK && !has_lost_device)
        has_lost_device = wait_for_runs(runner, NULL) == BP_DEVICE_LOST;

    if (runner->is_in_flight)
        status = release_files(runner->setup.files, status, error);
    runner->is_in_flight = false;

    end_step(&runner->cache, step, status == BP_OK ? STEP_DONE : STEP_FAILED);
    if (has_lost_device)
        note_lost_device(runner);
    return status;
}

bp_status run_step(model_runner *runner, step_plan *step, uint32_t wanted, step_results *results,
                   bp_error *error) {
    *results = (step_results){0};
    runner->last_run = NULL;

    /* Holding the files anew is how a long prompt learns that a writer is waiting. */
    bp_status status = hold_files(runner->setup.files, error);
    if (status != BP_OK)
        return conclude(runner, step, status, error);

    status = pack_and_compute(runner, step, wanted, results, error);
    if (runner->is_in_flight)
        status = release_files(runner->setup.files, status, error);
    runner->is_in_flight = true;
    if (status != BP_OK || step->rows)
        return conclude(runner, step, status, error);

    end_step(&runner->cache, step, STEP_SUBMITTED);
    return BP_OK;
}

bp_status finish_steps(model_runner *runner, bp_error *error) {
    if (!runner->is_in_flight)
        return BP_OK;
    return conclude(runner, &(step_plan){0}, wait_for_runs(runner, error), error);
}

bp_status fetch_logits(model_runner *runner, uint32_t row, const float **logits, bp_error *error) {
    if (!runner->placed.is_loaded)
        return FAIL(error, BP_DEVICE_LOST, "the logits were lost with a device");

    uint64_t bytes = (uint64_t)runner->net.vocabulary_size * sizeof(float);
    bp_status status = bp_session_read_state(runner->net.session, runner->net.kept_logits,
                                             row * bytes, bytes, runner->fetched_row, error);
    if (status == BP_DEVICE_LOST)
        note_lost_device(runner);
    *logits = runner->fetched_row;
    return status;
}
