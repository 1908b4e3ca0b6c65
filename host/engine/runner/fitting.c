/* Settles the options that were left to us, by previewing runners of other sizes. */
#include "runner.h"

#define DEFAULT_BATCH 512
#define DEFAULT_SEQUENCES 16
#define MOST_SEQUENCES 1024
#define LARGEST_CHOSEN_BATCH 2048
#define LEAST_GAIN 1.05
#define LENGTH_STEP 16
/* Where memory is short, a sequence is added only for each this many tokens of the cache. */
#define TOKENS_PER_SEQUENCE 1024
/* Rows of the cache are numbered in 32 bits. */
#define MOST_CACHE_TOKENS (INT32_MAX / PAGE_TOKENS * PAGE_TOKENS)

static bp_status preview_graphs(model_runner *runner, bp_preview **preview, bp_error *error) {
    *preview = NULL;
    bp_graph *graphs[MOST_PLACED_GRAPHS];
    uint32_t count;
    TRY(find_placed_graphs(runner, graphs, &count, error));
    return bp_session_preview(runner->net.session, graphs, count, preview, error);
}

bp_status preview_runner(model_runner *runner, bp_preview **preview, bp_error *error) {
    bp_status status = preview_graphs(runner, preview, error);
    if (status == BP_OUT_OF_MEMORY)
        suggest_length(runner, error);
    return status;
}

typedef struct {
    bool fits;
    bool streams; /* some weights cross to a device at each run */
    uint32_t partitions;
    double cost;        /* a prompt token's time, times a generated one's */
    uint64_t placement; /* a hash of each device's bytes of weights, and of the graphs' cuts */
} outlook;

static void add_graph(outlook *seen, const bp_preview *preview, uint32_t graph) {
    double total_ns = 0;
    for (uint32_t i = 0; bp_preview_partition(preview, graph, i); i++) {
        const bp_partition_report *partition = bp_preview_partition(preview, graph, i);
        total_ns += (double)partition->estimated_ns;
        seen->placement = hash_bytes(seen->placement, partition->device, strlen(partition->device));
        seen->partitions++;
        seen->streams |= partition->streamed_bytes != 0;
    }
    seen->cost *= total_ns;
}

static outlook look_at(model_runner *runner) {
    bp_preview *preview;
    if (preview_graphs(runner, &preview, NULL) != BP_OK)
        return (outlook){.fits = false};

    outlook seen = {.fits = true, .cost = 1.0 / runner->setup.options.batch};
    add_graph(&seen, preview, 0);
    add_graph(&seen, preview, 1);
    for (uint32_t i = 0; bp_preview_usage(preview, i); i++)
        seen.placement = hash_bytes(seen.placement, &bp_preview_usage(preview, i)->weight_bytes,
                                    sizeof(uint64_t));
    bp_preview_destroy(preview);
    return seen;
}

static outlook look_at_variant(runner_setup setup, bp_engine_options options) {
    setup.options = options;
    model_runner *variant;
    if (open_settled_runner(setup, &variant, NULL) != BP_OK)
        return (outlook){.fits = false};

    outlook seen = look_at(variant);
    close_runner(variant);
    return seen;
}

/* What the caller asked for, and the cache that it would get if memory were plenty. */
typedef struct {
    runner_setup setup;
    uint32_t trained_length;
    uint32_t cache_tokens;
    bool may_have_predictor;
} wishes;

/* Fills in the defaults for a cache of this size. */
static bp_engine_options options_for(const wishes *wished, uint32_t cache_tokens) {
    bp_engine_options options = wished->setup.options;
    options.cache_tokens = cache_tokens;
    if (!options.length)
        options.length = MIN(wished->trained_length, cache_tokens);
    if (!options.batch)
        options.batch = MAX(DEFAULT_BATCH, options.sequences);

    if (!options.sequences && cache_tokens < wished->cache_tokens)
        options.sequences = MIN(CEIL_DIV(cache_tokens, TOKENS_PER_SEQUENCE), DEFAULT_SEQUENCES);
    else if (!options.sequences)
        options.sequences = DEFAULT_SEQUENCES;

    options.batch = MIN(options.batch, cache_tokens);
    options.sequences = MIN(options.sequences, options.batch);
    return options;
}

/* Bisects for the largest cache below `too_large` that fits; `fitting` is known to, or is 0. With
 * `like`, things must also go where they do there. */
static uint32_t find_largest_cache(const wishes *wished, uint32_t fitting, uint32_t too_large,
                                   const outlook *like) {
    while (too_large - fitting > MAX(LENGTH_STEP, like ? fitting / 32 : 0)) {
        uint32_t middle = ROUND_UP(fitting + (too_large - fitting) / 2, LENGTH_STEP);
        outlook seen = look_at_variant(wished->setup, options_for(wished, middle));
        if (seen.fits && (!like || seen.placement == like->placement))
            fitting = middle;
        else
            too_large = middle;
    }
    return fitting;
}

void suggest_length(const model_runner *runner, bp_error *error) {
    const bp_engine_options *options = &runner->setup.options;
    if (!error || look_at_variant(runner->setup, *options).fits)
        return;

    wishes shorter = {.setup = runner->setup, .trained_length = options->length};
    shorter.setup.options.length = 0;
    uint32_t fitting = find_largest_cache(&shorter, 0, options->length, NULL);

    char advice[96] = "no context would fit, so use a smaller model, fewer bits or more devices";
    if (fitting)
        format_into(advice, sizeof advice, "a context of %u would fit", fitting);

    bp_error cause = *error;
    bp_fail(error, BP_OUT_OF_MEMORY,
            "cannot load the model with a context of %u tokens and batches of %u: %s; %s",
            options->length, options->batch, cause.message, advice);
}

/* Weights stream once for each batch, so a larger one pays for that, but leaves them less room.
 * `best` starts as the outlook of `options`. */
static uint32_t best_batch(runner_setup setup, bp_engine_options options, outlook *best) {
    uint32_t chosen = options.batch;
    uint32_t most = MIN(options.cache_tokens, LARGEST_CHOSEN_BATCH);
    while (options.batch < most) {
        options.batch = MIN(2 * options.batch, most);
        outlook seen = look_at_variant(setup, options);
        if (seen.fits && seen.cost * LEAST_GAIN < best->cost) {
            *best = seen;
            chosen = options.batch;
        }
    }
    return chosen;
}

/* `least` has the smallest cache that is worth pushing weights aside for. */
static bp_engine_options choose_options(wishes wished, model_runner *least) {
    const bp_engine_options *asked = &wished.setup.options;
    uint32_t least_tokens = least->setup.options.cache_tokens;
    bool may_stream = !asked->batch && bp_session_usage(least->net.session, 1);
    bool is_cache_settled = least_tokens == wished.cache_tokens;
    if (is_cache_settled && !may_stream && asked->length)
        return least->setup.options;

    outlook base = look_at(least);
    if (!base.fits && !asked->length && !asked->cache_tokens) {
        uint32_t fitting = find_largest_cache(&wished, 0, least_tokens, NULL);
        return options_for(&wished, fitting ? fitting : least_tokens);
    }
    if (!base.fits)
        return least->setup.options;

    if (base.streams && may_stream)
        wished.setup.options.batch = best_batch(wished.setup, least->setup.options, &base);

    bp_engine_options whole = options_for(&wished, wished.cache_tokens);
    if (is_cache_settled)
        return whole;
    outlook seen = look_at_variant(wished.setup, whole);
    if (seen.fits && seen.placement == base.placement)
        return whole;

    /* Some room is left for the scratch of shapes that weren't previewed. */
    uint32_t largest = find_largest_cache(&wished, least_tokens, wished.cache_tokens, &base);
    uint32_t chosen = (largest - largest / 16) / PAGE_TOKENS * PAGE_TOKENS;
    return options_for(&wished, MAX(chosen, least_tokens));
}

static bp_status check_options(const bp_engine_options *options, const model_description *model,
                               bp_error *error) {
    if (options->flags &
            ~(uint32_t)(BP_ENGINE_NO_MMAP | BP_ENGINE_ALL_LOGITS | BP_ENGINE_NO_DRAFTS |
                        BP_ENGINE_IMAGES | BP_ENGINE_NO_PREDICTOR) ||
        options->activations > BP_ACTIVATIONS_Q8 || options->cache > BP_CACHE_Q8_0)
        return FAIL(error, BP_UNSUPPORTED, "the options use values of a newer Backplane");

    int64_t longest = model->has_learned_positions ? model->trained_length : MOST_CACHE_TOKENS;
    if (options->length > longest)
        return FAIL(error, BP_INVALID,
                    "a context of %u tokens is too long: the model has %jd positions",
                    options->length, (intmax_t)model->trained_length);

    if (options->drafter && options->flags & BP_ENGINE_NO_DRAFTS)
        return FAIL(error, BP_INVALID, "an engine without drafts can't have a drafter");
    if (options->sequences > MOST_SEQUENCES)
        return FAIL(error, BP_INVALID, "%u sequences are too many: the most is %d",
                    options->sequences, MOST_SEQUENCES);
    if (options->cache_tokens && options->cache_tokens < options->length)
        return FAIL(error, BP_INVALID, "a cache of %u tokens can't hold a context of %u",
                    options->cache_tokens, options->length);
    return BP_OK;
}

static uint32_t wish_for_cache(const bp_engine_options *options, uint32_t trained_length) {
    if (options->cache_tokens)
        return MIN(options->cache_tokens, MOST_CACHE_TOKENS);

    uint64_t sequences = options->sequences ? options->sequences : DEFAULT_SEQUENCES;
    uint64_t longest = options->length ? options->length : trained_length;
    uint64_t usual = options->length ? options->length : MIN(trained_length, USUAL_LENGTH);

    /* Each text ends within a page of its own. */
    uint64_t tokens = (sequences - 1) * ROUND_UP(usual, PAGE_TOKENS) + usual;
    return (uint32_t)MIN(MAX(tokens, longest), MOST_CACHE_TOKENS);
}

static bp_status gather_wishes(runner_setup setup, wishes *wished, bp_error *error) {
    model_description model = {0};
    bp_status status = describe_model(setup.files, &model, NULL, error);
    if (status == BP_OK)
        status = check_options(&setup.options, &model, error);
    uint32_t trained_length = (uint32_t)MIN(model.trained_length, MOST_CACHE_TOKENS);
    bool may_have_predictor = model.may_have_predictor;
    free_description(&model);
    TRY(status);

    /* Several contexts may come, and the first shouldn't take all the memory. */
    if (setup.is_for_context && !setup.options.length)
        setup.options.length = MIN(trained_length, USUAL_LENGTH);

    *wished = (wishes){setup, trained_length, wish_for_cache(&setup.options, trained_length),
                       may_have_predictor};
    return BP_OK;
}

static uint32_t least_cache(const wishes *wished) {
    const bp_engine_options *asked = &wished->setup.options;
    if (asked->cache_tokens || !wished->setup.host)
        return wished->cache_tokens;
    if (asked->length)
        return asked->length;
    return MIN(wished->trained_length, USUAL_LENGTH);
}

/* Guesses aren't worth another device, or streaming. */
static bool has_room_for_predictor(model_runner *with, model_runner *without) {
    if (!with->setup.host)
        return true;

    outlook seen = look_at(with), plain = look_at(without);
    return seen.fits && seen.partitions <= plain.partitions && seen.streams <= plain.streams;
}

/* Opens a runner with the least cache. A model is whole without its predictor, so one that is
 * damaged or has no room is struck from the wishes. */
static bp_status open_least_runner(wishes *wished, model_runner **runner, bp_error *error) {
    runner_setup setup = wished->setup;
    setup.options = options_for(wished, least_cache(wished));
    bp_status status = open_settled_runner(setup, runner, error);
    if (!wished->may_have_predictor || status == BP_OUT_OF_MEMORY ||
        (status == BP_OK && !(*runner)->net.has_predictor))
        return status;

    model_runner *with = *runner;
    setup.options.flags |= BP_ENGINE_NO_PREDICTOR;
    status = open_settled_runner(setup, runner, error);
    if (status == BP_OK && with && has_room_for_predictor(with, *runner)) {
        close_runner(*runner);
        *runner = with;
        return BP_OK;
    }

    close_runner(with);
    wished->setup.options.flags |= BP_ENGINE_NO_PREDICTOR;
    return status;
}

bp_status open_runner(runner_setup setup, model_runner **runner, bp_error *error) {
    *runner = NULL;
    wishes wished;
    TRY(gather_wishes(setup, &wished, error));

    TRY(open_least_runner(&wished, runner, error));
    if (!setup.host)
        return BP_OK;

    bp_engine_options first = (*runner)->setup.options;
    setup.options = choose_options(wished, *runner);
    if (setup.options.cache_tokens == first.cache_tokens && setup.options.batch == first.batch)
        return BP_OK;

    /* The first keeps the devices open meanwhile. */
    model_runner *least = *runner;
    bp_status status = open_settled_runner(setup, runner, error);
    close_runner(least);
    return status;
}
