/* Rounds steps up to a few shapes, and keeps the graphs for those, so that plans are replayed. */
#include "runner.h"

/* A page table is this wide, or wider by powers of TABLE_GROWTH. */
#define LEAST_TABLE_PAGES (USUAL_LENGTH / PAGE_TOKENS)
#define TABLE_GROWTH 4
/* Below this many tokens a GPU mostly waits for the weights, so more padding is free. */
#define FEW_TOKENS 64

uint32_t power_of_two_from(uint32_t count) {
    uint32_t power = 1;
    while (power < count)
        power *= 2;
    return power;
}

uint32_t round_tokens(uint32_t count) {
    uint32_t granule = power_of_two_from(count) / (count <= FEW_TOKENS ? 4 : 8);
    return granule ? ROUND_UP(count, granule) : count;
}

static uint32_t round_table(const model_runner *runner, uint32_t length) {
    uint64_t pages = LEAST_TABLE_PAGES;
    while (pages * PAGE_TOKENS < length)
        pages *= TABLE_GROWTH;
    return (uint32_t)MIN(pages, CEIL_DIV(runner->setup.options.length, PAGE_TOKENS));
}

static graph_shape pad_shape(const model_runner *runner, graph_shape shape) {
    const bp_engine_options *options = &runner->setup.options;
    if (shape.tokens == shape.sequences) {
        uint32_t count = MIN(round_tokens(shape.tokens), options->sequences);
        shape.tokens = shape.sequences = shape.rows = count;
        return shape;
    }

    /* Guesses give a few tokens any number of rows. */
    bool has_few_rows = shape.rows > shape.sequences && shape.tokens <= runner->guessing_tokens;
    shape.tokens = MAX(shape.tokens, MIN(round_tokens(shape.tokens), options->batch));
    shape.sequences = MIN(power_of_two_from(shape.sequences), options->sequences);
    shape.rows = MIN(MAX(shape.rows, shape.sequences), shape.tokens);
    if (has_few_rows)
        shape.rows = shape.tokens;
    return shape;
}

graph_shape choose_shape(const model_runner *runner, const step_plan *step, uint32_t results) {
    uint32_t longest = 0;
    bool is_adapted = false;
    for (uint32_t i = 0; i < step->part_count; i++) {
        longest = MAX(longest, step->parts[i].text->computed + step->parts[i].count);
        is_adapted |= step->parts[i].text->adapter != 0;
    }

    graph_shape shape = {.tokens = step->tokens,
                         .sequences = step->part_count,
                         .table_pages = round_table(runner, longest),
                         .rows = MAX(step->rows, 1),
                         .results = results,
                         .is_adapted = is_adapted,
                         .has_images = step_has_images(step)};

    /* On a CPU, one token of padding costs more than a new plan. */
    if (runner->placed.is_on_cpu)
        return shape;
    return pad_shape(runner, shape);
}

graph_shape shape_for_one_token(const model_runner *runner, uint32_t results) {
    return (graph_shape){.tokens = 1,
                         .sequences = 1,
                         .table_pages = round_table(runner, 1),
                         .rows = 1,
                         .results = results,
                         .is_adapted = runner->setup.options.adapter_count != 0};
}

static bp_status replace_graph(model_runner *runner, kept_graph *kept, graph_shape shape,
                               bp_error *error) {
    if (shape.has_images)
        TRY(open_sight(runner, error));
    if (runner->last_run == kept->ends.graph)
        runner->last_run = NULL;
    bp_graph_destroy(kept->ends.graph);

    bp_status status = build_graph(&runner->net, shape, &kept->ends, error);
    if (status == BP_OK)
        status = bind_inputs(&runner->inputs, &kept->ends, error);
    if (status == BP_OK && shape.has_images)
        status = bind_image_inputs(&runner->sight.inputs, &kept->ends, error);
    if (status != BP_OK) {
        bp_graph_destroy(kept->ends.graph);
        *kept = (kept_graph){0};
    }
    return status;
}

kept_graph *choose_kept_graph(kept_graph graphs[MOST_GRAPHS], graph_shape shape) {
    kept_graph *stalest = graphs;
    for (kept_graph *kept = graphs; kept < graphs + MOST_GRAPHS; kept++) {
        if (memcmp(&kept->ends.shape, &shape, sizeof shape) == 0)
            return kept;
        if (kept->last_use < stalest->last_use)
            stalest = kept;
    }
    return stalest;
}

bp_status find_graph(model_runner *runner, graph_shape shape, network_graph **graph,
                     bp_error *error) {
    kept_graph *found = choose_kept_graph(runner->graphs, shape);
    if (memcmp(&found->ends.shape, &shape, sizeof shape) != 0)
        TRY(replace_graph(runner, found, shape, error));

    found->last_use = ++runner->graph_uses;
    *graph = &found->ends;
    return BP_OK;
}

bp_status ready_graph(model_runner *runner, step_plan *step, graph_shape shape,
                      network_graph **graph, bp_error *error) {
    TRY(find_graph(runner, shape, graph, error));
    fill_inputs(&runner->inputs, step, shape);
    if (runner->net.has_predictor)
        fill_state_rows(&runner->inputs, step, shape, runner->setup.options.sequences);
    return fill_images(runner, step, shape, error);
}

bp_status find_predicting_graph(model_runner *runner, network_graph **graph, bp_error *error) {
    graph_shape shape = shape_for_one_token(runner, GIVES_LOGITS);
    shape.predicts = 1;
    shape.is_adapted = 0;
    return find_graph(runner, shape, graph, error);
}

bp_status find_placed_graphs(model_runner *runner, bp_graph *graphs[MOST_PLACED_GRAPHS],
                             uint32_t *count, bp_error *error) {
    const bp_engine_options *options = &runner->setup.options;
    graph_shape single = shape_for_one_token(runner, GIVES_LOGITS);
    graph_shape largest = single;
    largest.tokens = options->batch;
    largest.sequences = options->sequences;
    largest.has_images = (options->flags & BP_ENGINE_IMAGES) != 0;
    largest.rows = (uint32_t)runner->net.options.kept_rows;
    if (options->flags & BP_ENGINE_ALL_LOGITS)
        largest.rows = options->batch;

    graph_shape widest = single;
    widest.tokens = widest.sequences = widest.rows = options->sequences;

    const graph_shape shapes[] = {largest, single, widest};
    for (*count = 0; *count < (options->sequences > 1 ? 3 : 2); ++*count) {
        network_graph *ends;
        TRY(find_graph(runner, shapes[*count], &ends, error));
        graphs[*count] = ends->graph;
    }

    if (runner->net.has_predictor) {
        network_graph *ends;
        TRY(find_predicting_graph(runner, &ends, error));
        graphs[(*count)++] = ends->graph;
    }
    if (runner->copier.graph)
        graphs[(*count)++] = runner->copier.graph;
    if (largest.has_images)
        TRY(find_usual_graph(runner->sight.encoding.encoder, &graphs[(*count)++], error));
    return BP_OK;
}
