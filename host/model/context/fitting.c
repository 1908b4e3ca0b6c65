/* Chooses a batch size, and finds a context that would fit, by previewing other contexts. */
#include "context.h"

#define LARGEST_CHOSEN_BATCH 2048
#define LEAST_GAIN 1.05
#define LENGTH_STEP 16

bp_status bp_context_preview(bp_context *context, bp_preview **preview, bp_error *error) {
    *preview = NULL;
    bp_graph *graphs[2];
    TRY(find_largest_graphs(context, graphs, error));

    bp_status status = bp_session_preview(context->net.session, graphs, 2, preview, error);
    if (status == BP_OUT_OF_MEMORY)
        suggest_length(context, error);
    return status;
}

typedef struct {
    bool fits;
    bool streams; /* some weights cross to a device at each run */
    double cost;  /* a prompt token's time, times a generated one's */
} outlook;

static void add_graph(outlook *seen, const bp_preview *preview, uint32_t graph) {
    double total_ns = 0;
    for (uint32_t i = 0;; i++) {
        const bp_partition_report *partition = bp_preview_partition(preview, graph, i);
        if (!partition)
            break;
        total_ns += (double)partition->estimated_ns;
        seen->streams |= partition->streamed_bytes != 0;
    }
    seen->cost *= total_ns;
}

static outlook look_at(bp_context *context) {
    bp_graph *graphs[2];
    bp_preview *preview;
    if (find_largest_graphs(context, graphs, NULL) != BP_OK ||
        bp_session_preview(context->net.session, graphs, 2, &preview, NULL) != BP_OK)
        return (outlook){.fits = false};

    outlook seen = {.fits = true, .cost = 1.0 / context->report.batch};
    add_graph(&seen, preview, 0);
    add_graph(&seen, preview, 1);
    bp_preview_destroy(preview);
    return seen;
}

static outlook look_at_variant(const bp_context *context, uint32_t length, uint32_t batch) {
    bp_context_options options = context->options;
    options.length = length;
    options.batch = batch;

    bp_context *variant;
    if (create_context(context->host, context->files, &options, &variant, NULL) != BP_OK)
        return (outlook){.fits = false};

    outlook seen = look_at(variant);
    bp_context_destroy(variant);
    return seen;
}

/* Bisects over multiples of LENGTH_STEP, below the context's own length. 0 if none fits. */
static uint32_t longest_that_fits(const bp_context *context) {
    uint32_t fitting = 0, too_many = CEIL_DIV(context->report.length, LENGTH_STEP);
    while (too_many - fitting > 1) {
        uint32_t middle = fitting + (too_many - fitting) / 2;
        if (look_at_variant(context, middle * LENGTH_STEP, context->report.batch).fits)
            fitting = middle;
        else
            too_many = middle;
    }
    return fitting * LENGTH_STEP;
}

void suggest_length(const bp_context *context, bp_error *error) {
    uint32_t length = context->report.length, batch = context->report.batch;
    if (!error || look_at_variant(context, length, batch).fits)
        return;

    char advice[96] = "no context would fit, so use a smaller model, fewer bits or more devices";
    uint32_t fitting = longest_that_fits(context);
    if (fitting)
        format_into(advice, sizeof advice, "a context of %u would fit", fitting);

    bp_error cause = *error;
    bp_fail(error, BP_OUT_OF_MEMORY,
            "cannot load the model with a context of %u tokens and batches of %u: %s; %s", length,
            batch, cause.message, advice);
}

/* Weights stream once for each batch, so a larger one pays for that, but leaves them less room. */
static uint32_t best_batch(bp_context *context) {
    uint32_t best = context->report.batch;
    uint32_t most = MIN(context->report.length, LARGEST_CHOSEN_BATCH);
    bool has_several_devices = context->host && bp_session_usage(context->net.session, 1);
    if (best >= most || !has_several_devices)
        return best;

    outlook first = look_at(context);
    if (!first.streams)
        return best;

    double least_cost = first.cost;
    uint32_t batch = best;
    while (batch < most) {
        batch = MIN(2 * batch, most);
        outlook seen = look_at_variant(context, context->report.length, batch);
        if (seen.fits && seen.cost * LEAST_GAIN < least_cost) {
            least_cost = seen.cost;
            best = batch;
        }
    }
    return best;
}

bp_status bp_context_create(bp_host *host, const bp_model *model, const bp_context_options *options,
                            bp_context **context, bp_error *error) {
    *context = NULL;
    bp_context_options own;
    TRY(copy_sized(&own, sizeof own, options, error));
    own.size = sizeof own;

    TRY(create_context(host, model, &own, context, error));
    if (own.batch)
        return BP_OK;

    own.batch = best_batch(*context);
    if (own.batch == (*context)->report.batch)
        return BP_OK;

    /* The first keeps the devices open meanwhile. */
    bp_context *first = *context;
    bp_status status = create_context(host, model, &own, context, error);
    bp_context_destroy(first);
    return status;
}
