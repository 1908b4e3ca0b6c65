/* Settles how to sample, from the command line and the model's own defaults. */
#include <math.h>

#include "generation.h"

generation_choices default_generation(uint32_t limit) {
    return (generation_choices){.limit = limit,
                                .temperature = NAN,
                                .top_p = NAN,
                                .min_p = NAN,
                                .repeat_penalty = NAN,
                                .top_k = NOT_GIVEN,
                                .seed = random_seed()};
}

bp_status check_generation(const generation_choices *choices, bp_error *error) {
    if (choices->top_p > 1 || choices->min_p > 1)
        return FAIL(error, CLI_USAGE, "--top-p and --min-p take a number from 0 to 1");

    for (size_t i = 0; i < choices->stops.count; i++)
        if (!choices->stops.items[i][0])
            return FAIL(error, CLI_USAGE, "--stop takes a text that isn't empty");
    return BP_OK;
}

static void override_if_given(float *value, float choice) {
    if (!isnan(choice))
        *value = choice;
}

bp_status choose_sampling(const generation_choices *choices, const bp_model *model,
                          bp_sampler_options *sampling, bp_error *error) {
    *sampling = (bp_sampler_options){.size = sizeof *sampling,
                                     .flags = BP_SAMPLER_UNMASKED,
                                     .temperature = 0.8F,
                                     .top_k = 40,
                                     .top_p = 0.95F,
                                     .min_p = 0.05F,
                                     .repeat_penalty = 1,
                                     .seed = choices->seed};

    /* A step that we lack doesn't keep the model's other defaults from applying. */
    bp_status status = bp_model_sampling(model, sampling, error);
    if (status == BP_UNSUPPORTED)
        note("warning: %s", error->message);
    else
        TRY(status);

    override_if_given(&sampling->temperature, choices->temperature);
    override_if_given(&sampling->top_p, choices->top_p);
    override_if_given(&sampling->min_p, choices->min_p);
    override_if_given(&sampling->repeat_penalty, choices->repeat_penalty);
    if (choices->top_k != NOT_GIVEN)
        sampling->top_k = choices->top_k;

    /* The library reads 0 as "off", but a user who asks for it means the likeliest token alone. */
    if (choices->top_p == 0)
        sampling->top_k = 1;
    return BP_OK;
}
