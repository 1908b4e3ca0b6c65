/* Chooses a batch size, and finds a context that would fit, by previewing other contexts. */
#include "context.h"

#define LARGEST_CHOSEN_BATCH 2048
#define LEAST_GAIN 1.05
#define LENGTH_STEP 16

bp_status bp_context_preview(bp_context *context, bp_preview **preview, bp_error *error) {
    bp_graph *graphs[2];
    *preview = NULL;
    TRY(largest_graphs(context, graphs, error));
    bp_status status = bp_session_preview(context->net.session, graphs, 2, preview, error);
    if (status == BP_OUT_OF_MEMORY)
        suggest_length(context, error);
    return status;
}

typedef struct {
    bool fits, streams;
    double cost; /* a prompt token's time, times a generated one's */
} outlook;

static outlook look_at(bp_context *context) {
    bp_graph *graphs[2];
    bp_preview *preview;
    outlook seen = {.cost = 1.0 / context->report.batch};
    if (largest_graphs(context, graphs, NULL) != BP_OK ||
        bp_session_preview(context->net.session, graphs, 2, &preview, NULL) != BP_OK)
        return seen;
    seen.fits = true;
    for (uint32_t g = 0; g < 2; g++) {
        const bp_partition_report *part;
        double total = 0;
        for (uint32_t i = 0; (part = bp_preview_partition(preview, g, i)); i++) {
            total += (double)part->estimated_ns;
            seen.streams |= part->streamed_bytes != 0;
        }
        seen.cost *= total;
    }
    bp_preview_destroy(preview);
    return seen;
}

static outlook look_at_variant(const bp_context *context, uint32_t length, uint32_t batch) {
    bp_context_options options = context->net.options;
    bp_context *variant;
    options.length = length;
    options.batch = batch;
    if (create_context(context->host, context->net.model, &options, &variant, NULL) != BP_OK)
        return (outlook){0};
    outlook seen = look_at(variant);
    bp_context_destroy(variant);
    return seen;
}

void suggest_length(const bp_context *context, bp_error *error) {
    uint32_t length = context->report.length, batch = context->report.batch;
    if (!error || look_at_variant(context, length, batch).fits)
        return;
    uint32_t fitting = 0, too_many = CEIL_DIV(length, LENGTH_STEP);
    while (too_many - fitting > 1) {
        uint32_t middle = fitting + (too_many - fitting) / 2;
        *(look_at_variant(context, middle * LENGTH_STEP, batch).fits ? &fitting : &too_many) =
            middle;
    }
    bp_error cause = *error;
    char advice[96] = "no context would fit, so use a smaller model, fewer bits or more devices";
    if (fitting)
        format_into(advice, sizeof advice, "a context of %u would fit", fitting * LENGTH_STEP);
    bp_fail(error, BP_OUT_OF_MEMORY,
            "cannot load the model with a context of %u tokens and batches of %u: %s; %s", length,
            batch, cause.message, advice);
}

/* Weights stream once for each batch, so a larger one pays for that, but leaves them less room. */
static uint32_t best_batch(bp_context *context) {
    uint32_t best = context->report.batch, most = MIN(context->report.length, LARGEST_CHOSEN_BATCH);
    if (best >= most || !context->host || !bp_session_usage(context->net.session, 1))
        return best;
    outlook first = look_at(context);
    double least = first.cost;
    for (uint32_t batch = best; first.streams && batch < most;) {
        batch = MIN(2 * batch, most);
        outlook seen = look_at_variant(context, context->report.length, batch);
        if (seen.fits && seen.cost * LEAST_GAIN < least) {
            least = seen.cost;
            best = batch;
        }
    }
    return best;
}

bp_status bp_context_create(bp_host *host, const bp_model *model, const bp_context_options *options,
                            bp_context **context, bp_error *error) {
    bp_context_options own;
    *context = NULL;
    TRY(copy_sized(&own, sizeof own, options, error));
    own.size = sizeof own;
    TRY(create_context(host, model, &own, context, error));
    own.batch = own.batch ? own.batch : best_batch(*context);
    if (own.batch <= (*context)->report.batch || own.batch > (*context)->report.length)
        return BP_OK;
    /* The first keeps the devices open meanwhile. */
    bp_context *first = *context;
    bp_status status = create_context(host, model, &own, context, error);
    bp_context_destroy(first);
    return status;
}
