/* Settles how to generate, from the command line and the model's own defaults. */
#include <ctype.h>
#include <math.h>

#include "generation.h"

sampling_choices no_sampling_choices(void) {
    return (sampling_choices){.temperature = NAN,
                              .top_p = NAN,
                              .min_p = NAN,
                              .repeat_penalty = NAN,
                              .presence_penalty = NAN,
                              .frequency_penalty = NAN,
                              .top_k = NOT_GIVEN,
                              .seed = ANY_SEED};
}

generation_choices default_generation(uint32_t limit) {
    return (generation_choices){
        .limit = limit, .alternatives = NOT_GIVEN, .sampling = no_sampling_choices()};
}

static bp_status check_choices(const generation_choices *choices, bool prints_json,
                               bp_error *error) {
    if (choices->sampling.top_p > 1 || choices->sampling.min_p > 1)
        return FAIL(error, CLI_USAGE, "--top-p and --min-p take a number from 0 to 1");
    if (!!choices->schema_file + !!choices->regex + !!choices->grammar_file > 1)
        return FAIL(error, CLI_USAGE, "give only one of --json-schema, --regex and --grammar-file");

    for (size_t i = 0; i < choices->stops.count; i++)
        if (!choices->stops.items[i][0])
            return FAIL(error, CLI_USAGE, "--stop takes a text that isn't empty");

    if (choices->alternatives == NOT_GIVEN)
        return BP_OK;
    if (choices->alternatives > BP_MOST_ALTERNATIVES)
        return FAIL(error, CLI_USAGE, "--logprobs takes a number from 0 to %d",
                    BP_MOST_ALTERNATIVES);
    if (!prints_json)
        return FAIL(error, CLI_USAGE, "--logprobs needs --json");
    return BP_OK;
}

/* Takes 42=-1.5, and also llama.cpp's 42-1.5 and 42+1.5. */
static bp_status parse_bias(const char *text, bp_logit_bias *bias, bp_error *error) {
    char *sign, *end;
    long long id = strtoll(text, &sign, 10);
    const char *number = sign + (*sign == '=');
    float value = strtof(number, &end);

    bool has_id = isdigit((unsigned char)*text) && id <= INT32_MAX && strspn(sign, "=+-");
    if (!has_id || end == number || *end || !(value < INFINITY))
        return FAIL(error, CLI_USAGE,
                    "--logit-bias takes a token's id and a number, as in 42=1.5 or 42=-inf, not "
                    "'%s'; `backplane tokenize` gives ids",
                    text);

    *bias = (bp_logit_bias){.id = (int32_t)id, .bias = value};
    return BP_OK;
}

static bp_status read_constraint_file(const char *path, utf8_text *text, bp_error *error) {
    if (path[strspn(path, " \n")] == '{')
        return FAIL(error, CLI_USAGE,
                    "a schema or a grammar is given as a file; in bash, write <(echo '{...}')");

    TRY(read_input_file(path, text, error));
    if (strlen(text->bytes) != text->length)
        return FAIL(error, BP_INVALID, "%s: a schema or a grammar can't hold a zero byte", path);
    return BP_OK;
}

bp_status read_generation(const generation_choices *choices, bool prints_json, generation *setup,
                          bp_error *error) {
    setup->choices = choices;
    TRY(check_choices(choices, prints_json, error));
    for (size_t i = 0; i < choices->biases.count; i++)
        TRY(parse_bias(choices->biases.items[i], &setup->biases[i], error));

    if (choices->regex) {
        setup->constraint_kind = BP_CONSTRAINT_REGEX;
    } else if (choices->schema_file) {
        setup->constraint_kind = BP_CONSTRAINT_JSON_SCHEMA;
        TRY(read_constraint_file(choices->schema_file, &setup->constraint, error));
    } else if (choices->grammar_file) {
        setup->constraint_kind = BP_CONSTRAINT_GRAMMAR;
        TRY(read_constraint_file(choices->grammar_file, &setup->constraint, error));
    }
    return BP_OK;
}

static void override_if_given(float *value, float choice) {
    if (!isnan(choice))
        *value = choice;
}

void apply_sampling_choices(const sampling_choices *choices, bp_sampler_options *sampling) {
    override_if_given(&sampling->temperature, choices->temperature);
    override_if_given(&sampling->top_p, choices->top_p);
    override_if_given(&sampling->min_p, choices->min_p);
    override_if_given(&sampling->repeat_penalty, choices->repeat_penalty);
    override_if_given(&sampling->presence_penalty, choices->presence_penalty);
    override_if_given(&sampling->frequency_penalty, choices->frequency_penalty);
    if (choices->top_k != NOT_GIVEN)
        sampling->top_k = choices->top_k;
    if (choices->seed != ANY_SEED)
        sampling->seed = choices->seed;

    /* The library reads 0 as "off", but a user who asks for it means the likeliest token alone. */
    if (choices->top_p == 0)
        sampling->top_k = 1;
}

bp_request_options request_options(const generation *setup) {
    const generation_choices *choices = setup->choices;
    bp_request_options options = {.size = sizeof options,
                                  .sampling = &setup->sampling,
                                  .most_tokens = choices->limit,
                                  .stops = choices->stops.items,
                                  .stop_count = (uint32_t)choices->stops.count,
                                  .constraint_kind = setup->constraint_kind,
                                  .constraint =
                                      choices->regex ? choices->regex : setup->constraint.bytes,
                                  .adapter = setup->runner->adapter};

    if (choices->ignore_eos)
        options.flags |= BP_REQUEST_IGNORE_END;
    if (choices->alternatives != NOT_GIVEN) {
        options.flags |= BP_REQUEST_LOGPROBS;
        options.alternatives = choices->alternatives;
    }
    return options;
}

/* Makes a request for any prompt, and drops it. */
static bp_status try_options(bp_engine *engine, bp_request_options options, bp_error *error) {
    static const int32_t any_token = 0;
    options.ids = &any_token;
    options.count = 1;

    bp_request *request;
    TRY(bp_request_create(engine, &options, &request, error));
    bp_request_destroy(request);
    return BP_OK;
}

static bp_status try_generation(const generation *setup, bp_error *error) {
    const generation_choices *choices = setup->choices;
    if (choices->stops.count && !setup->runner->tokenizer)
        return FAIL(error, BP_UNSUPPORTED, "--stop needs the model's tokenizer");

    bp_request_options unconstrained = request_options(setup);
    unconstrained.constraint_kind = BP_CONSTRAINT_NONE;
    unconstrained.constraint = NULL;
    TRY(try_options(setup->runner->engine, unconstrained, error));
    if (!setup->constraint_kind)
        return BP_OK;

    const char *file = choices->schema_file ? choices->schema_file : choices->grammar_file;
    bp_status status = try_options(setup->runner->engine, request_options(setup), error);
    if (status != BP_OK)
        prefix_error(error, "%s", file ? file : "--regex");
    return status;
}

bp_status settle_generation(generation *setup, const runner *opened, bp_error *error) {
    setup->runner = opened;
    setup->sampling = default_sampling();
    setup->sampling.seed = random_seed();
    setup->sampling.biases = setup->biases;
    setup->sampling.bias_count = setup->choices->biases.count;

    /* A step that we lack doesn't keep the model's other defaults from applying. */
    bp_status status = bp_model_sampling(opened->model, &setup->sampling, error);
    if (status == BP_UNSUPPORTED)
        note("warning: %s", error->message);
    else
        TRY(status);

    apply_sampling_choices(&setup->choices->sampling, &setup->sampling);
    return try_generation(setup, error);
}
