/* Makes a runner, and sizes its cache. */
#include "runner.h"

#include "host/engine/sampling/sampling.h"

/* Beyond one for each sequence: a prompt leaves up to this many snapshots. */
#define SPARE_SNAPSHOTS 4
/* Finished texts that are kept, if the cache has room. The limit keeps a search for a prefix quick,
 * and stops short texts from slowly touching all of a large cache in host memory. */
#define LEAST_REMEMBERED 32
#define REMEMBERED_PER_SEQUENCE 4

/* Each takes a row of logits. */
static uint32_t count_guessing_tokens(const runner_setup *setup) {
    const bp_engine_options *options = &setup->options;
    if (setup->is_for_context || options->flags & BP_ENGINE_NO_DRAFTS)
        return 0;
    return MIN(options->batch, options->sequences == 1 ? 16 : MOST_GUESSING_TOKENS);
}

/* As rings.h lays them out. 0 if no predictor is wanted. */
static int64_t count_predictor_states(const runner_setup *setup) {
    const bp_engine_options *options = &setup->options;
    if (count_guessing_tokens(setup) < 2 || options->drafter ||
        options->flags & (BP_ENGINE_NO_PREDICTOR | BP_ENGINE_ALL_LOGITS))
        return 0;
    return (int64_t)options->sequences * RING_ROWS + most_step_tokens(setup);
}

static uint64_t count_snapshots(const runner_setup *setup, uint64_t texts) {
    return setup->is_for_context ? 0 : texts + SPARE_SNAPSHOTS;
}

/* Enough for one batch, and for the windows of as many texts as the cache is likely to hold. A
 * window may begin and end within a page, and a text keeps one more to go back. */
static uint64_t count_window_pages(const runner_setup *setup, uint64_t window) {
    const bp_engine_options *options = &setup->options;
    uint64_t texts = options->cache_tokens / MIN(options->length, USUAL_LENGTH);
    texts = MIN(texts, options->sequences);

    uint64_t windows = texts + count_snapshots(setup, texts) / 2;
    uint32_t slice = MAX(options->batch, longest_tile(setup));
    return windows * (CEIL_DIV(window, PAGE_TOKENS) + 2) + CEIL_DIV(slice, PAGE_TOKENS);
}

static cache_sizes size_cache(const runner_setup *setup, const model_description *model) {
    const bp_engine_options *options = &setup->options;
    uint32_t pages = CEIL_DIV(options->cache_tokens, PAGE_TOKENS);
    cache_sizes sizes = {0};
    if (has_kv_cache(model, false))
        sizes.pages[FULL_PAGES] = pages;

    /* Where pages of their own would save nothing, layers with a window keep all of theirs. */
    if (has_kv_cache(model, true)) {
        uint64_t window_pages = count_window_pages(setup, (uint64_t)model->attention.window);
        if (window_pages < pages) {
            sizes.pages[WINDOW_PAGES] = (uint32_t)window_pages;
            sizes.window = (uint32_t)model->attention.window;
        } else {
            sizes.pages[FULL_PAGES] = pages;
        }
    }

    if (is_recurrent(model))
        sizes.slots = options->sequences + (uint32_t)count_snapshots(setup, options->sequences);
    if (!setup->is_for_context)
        sizes.most_remembered = LEAST_REMEMBERED + REMEMBERED_PER_SEQUENCE * options->sequences;
    return sizes;
}

static bp_status open_its_network(model_runner *runner, bp_error *error) {
    const bp_engine_options *options = &runner->setup.options;
    const cache_sizes *sizes = &runner->cache.sizes;
    network_options for_network = {.pages = {sizes->pages[FULL_PAGES], sizes->pages[WINDOW_PAGES]},
                                   .slots = sizes->slots,
                                   .kept_rows = MAX(options->sequences, runner->guessing_tokens),
                                   .shortlist_length = SHORTLIST_LENGTH,
                                   .activations = options->activations,
                                   .cache = options->cache,
                                   .sums_squares = runner->setup.sums_squares,
                                   .maps_weights = !(options->flags & BP_ENGINE_NO_MMAP),
                                   .predictor_states = count_predictor_states(&runner->setup),
                                   .images = image_rules_of(&runner->setup),
                                   .adapters = {options->adapters, options->adapter_count}};
    return open_network(&runner->net, runner->setup.files, &runner->model, for_network,
                        runner->setup.host, error);
}

static bp_status set_up(model_runner *runner, bp_error *error) {
    const bp_engine_options *options = &runner->setup.options;
    TRY(describe_model(runner->setup.files, &runner->model, NULL, error));
    TRY(open_cache(&runner->cache, size_cache(&runner->setup, &runner->model), error));
    runner->guessing_tokens = count_guessing_tokens(&runner->setup);
    TRY(open_its_network(runner, error));

    graph_shape largest = {.tokens = most_step_tokens(&runner->setup),
                           .sequences = options->sequences,
                           .table_pages = CEIL_DIV(options->length, PAGE_TOKENS)};
    TRY(allocate_inputs(&runner->inputs, largest, error));

    /* Building a graph checks every weight and adapter. */
    network_graph *single;
    TRY(find_graph(runner, shape_for_one_token(runner, GIVES_LOGITS), &single, error));
    if (runner->net.has_predictor)
        TRY(find_predicting_graph(runner, &single, error));

    runner->rings = NEW_ARRAY(state_ring, options->sequences);
    runner->shortlists = NEW_ARRAY(float, runner->net.options.kept_rows *SHORTLIST_FLOATS);
    runner->fetched_row = NEW_ARRAY(float, runner->net.vocabulary_size);
    if (!runner->rings || !runner->shortlists || !runner->fetched_row)
        return NO_MEMORY(error);

    if (runner->setup.is_for_context || !runner->net.paged_count)
        return BP_OK;
    TRY(build_page_copier(&runner->net, &runner->copier, error));
    return bind_copier(&runner->inputs, &runner->copier, error);
}

bp_status open_settled_runner(runner_setup setup, model_runner **runner, bp_error *error) {
    *runner = NEW_ARRAY(model_runner, 1);
    if (!*runner)
        return NO_MEMORY(error);

    (*runner)->setup = setup;
    (*runner)->factors_regime = -1;
    bp_status status = set_up(*runner, error);
    if (status != BP_OK) {
        close_runner(*runner);
        *runner = NULL;
    }
    return status;
}

void close_runner(model_runner *runner) {
    if (!runner)
        return;

    for (size_t i = 0; i < MOST_GRAPHS; i++)
        bp_graph_destroy(runner->graphs[i].ends.graph);
    bp_graph_destroy(runner->copier.graph);
    drop_encoder_graph(runner->sight.encoding.encoder);
    close_network(&runner->net);
    close_sight(&runner->sight);
    free_description(&runner->model);
    close_cache(&runner->cache);

    free_inputs(&runner->inputs);
    free(runner->rings);
    free(runner->shortlists);
    free(runner->fetched_row);
    free(runner);
}
