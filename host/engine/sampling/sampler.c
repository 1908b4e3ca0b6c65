/* Samplers: their options and their state, and the way from logits to a token. */
#include <float.h>

#include "candidates.h"
#include "host/model/description/sampling.h"
#include "shortlist.h"

#define DEFAULT_REPEAT_WINDOW 64

struct sampling_space {
    float *logits; /* an adjusted copy of a row */
    candidate *candidates;
    uint32_t vocabulary_size;
    bias_list model_biases;
};

struct bp_sampler {
    bp_sampler_options options; /* as settle_options leaves them */
    uint32_t vocabulary_size;
    uint64_t random;
    bias_list biases, model_biases;
    token_history history; /* has no slots unless a penalty needs it */
    bool has_lost_history; /* for lack of memory, in a call that can't say so */
    sampling_space *space; /* made by the first bp_sample */
};

/* Spaces ------------------------------------------------------------------------------------- */

bp_status create_sampling_space(uint32_t vocabulary_size, sampling_space **space, bp_error *error) {
    *space = NEW_ARRAY(sampling_space, 1);
    if (!*space)
        return NO_MEMORY(error);

    (*space)->vocabulary_size = vocabulary_size;
    (*space)->logits = NEW_ARRAY(float, vocabulary_size);
    (*space)->candidates = NEW_ARRAY(candidate, vocabulary_size);
    if (!(*space)->logits || !(*space)->candidates) {
        destroy_sampling_space(*space);
        *space = NULL;
        return NO_MEMORY(error);
    }
    return BP_OK;
}

void destroy_sampling_space(sampling_space *space) {
    if (!space)
        return;

    free(space->logits);
    free(space->candidates);
    free(space->model_biases.items);
    free(space);
}

static bp_status load_model_biases(const bp_model *model, uint32_t vocabulary_size, bias_list *list,
                                   bp_error *error) {
    token_rules rules;
    bp_status status = read_token_rules(model, vocabulary_size, &rules, error);
    if (status == BP_OK)
        status = set_biases(list, rules.biases, rules.count, error);
    free(rules.biases);
    return status;
}

bp_status obey_model(sampling_space *space, const bp_model *model, bp_error *error) {
    return load_model_biases(model, space->vocabulary_size, &space->model_biases, error);
}

/* Samplers ----------------------------------------------------------------------------------- */

static bp_status check_biases(const bp_sampler_options *options, uint32_t vocabulary_size,
                              bp_error *error) {
    if (options->bias_count && !options->biases)
        return FAIL(error, BP_INVALID, "the sampler's options count biases, but point to none");

    for (size_t i = 0; i < options->bias_count; i++) {
        bp_logit_bias given = options->biases[i];
        if (given.id < 0 || (uint32_t)given.id >= vocabulary_size)
            return FAIL(error, BP_INVALID,
                        "a logit bias is for token %d, but the model's tokens are from 0 to %u",
                        given.id, vocabulary_size - 1);
        if (!(given.bias < INFINITY))
            return FAIL(error, BP_INVALID, "the logit bias of token %d must be finite or -infinity",
                        given.id);
    }
    return BP_OK;
}

static bp_status check_options(const bp_sampler_options *options, uint32_t vocabulary_size,
                               bp_error *error) {
    if (options->reserved || options->flags & ~(uint64_t)BP_SAMPLER_UNMASKED)
        return FAIL(error, BP_UNSUPPORTED, "the sampler's options use fields of a newer Backplane");
    if (!(options->temperature >= 0 && options->temperature < INFINITY &&
          options->repeat_penalty >= 0 && options->repeat_penalty < INFINITY))
        return FAIL(error, BP_INVALID,
                    "the temperature and the repeat penalty must be finite, and not negative");
    if (!isfinite(options->presence_penalty) || !isfinite(options->frequency_penalty))
        return FAIL(error, BP_INVALID, "the presence and frequency penalties must be finite");
    if (!(options->top_p >= 0 && options->top_p <= 1 && options->min_p >= 0 && options->min_p <= 1))
        return FAIL(error, BP_INVALID, "top-p and min-p must be from 0 to 1");
    if (!vocabulary_size)
        return FAIL(error, BP_INVALID, "the vocabulary can't be empty");
    return check_biases(options, vocabulary_size, error);
}

/* Gives each step that is off the one value with which it changes nothing. */
static void settle_options(bp_sampler_options *options, uint32_t vocabulary_size) {
    if (!options->repeat_window)
        options->repeat_window = DEFAULT_REPEAT_WINDOW;
    if (options->repeat_penalty == 0)
        options->repeat_penalty = 1;
    if (options->top_p == 0)
        options->top_p = 1;
    if (!options->top_k || options->top_k >= vocabulary_size)
        options->top_k = UINT32_MAX;

    if (options->temperature == 0) {
        options->temperature = 1;
        options->top_k = 1;
    }
}

static bp_status set_up(bp_sampler *sampler, const bp_sampler_options *given, bp_error *error) {
    bp_sampler_options *options = &sampler->options;
    TRY(copy_sized(options, sizeof *options, given, error));
    TRY(check_options(options, sampler->vocabulary_size, error));
    settle_options(options, sampler->vocabulary_size);
    sampler->random = options->seed;

    TRY(set_biases(&sampler->biases, options->biases, options->bias_count, error));
    options->biases = NULL;

    bool has_penalty = options->repeat_penalty != 1 || options->presence_penalty != 0 ||
                       options->frequency_penalty != 0;
    if (has_penalty && !reserve_history(&sampler->history))
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status bp_sampler_create(const bp_sampler_options *options, uint32_t vocabulary_size,
                            bp_sampler **sampler, bp_error *error) {
    *sampler = NEW_ARRAY(bp_sampler, 1);
    if (!*sampler)
        return NO_MEMORY(error);

    (*sampler)->vocabulary_size = vocabulary_size;
    bp_status status = set_up(*sampler, options, error);
    if (status != BP_OK) {
        bp_sampler_destroy(*sampler);
        *sampler = NULL;
    }
    return status;
}

void bp_sampler_destroy(bp_sampler *sampler) {
    if (!sampler)
        return;

    destroy_sampling_space(sampler->space);
    free(sampler->biases.items);
    free(sampler->model_biases.items);
    free(sampler->history.slots);
    free(sampler);
}

bp_status bp_sampler_suppress(bp_sampler *sampler, const bp_model *model, bp_error *error) {
    return load_model_biases(model, sampler->vocabulary_size, &sampler->model_biases, error);
}

void bp_sampler_observe(bp_sampler *sampler, int32_t id) {
    if (sampler->options.repeat_penalty == 1 || id < 0 || (uint32_t)id >= sampler->vocabulary_size)
        return;

    if (reserve_history(&sampler->history))
        add_to_history(&sampler->history, id, false);
    else
        sampler->has_lost_history = true;
}

float shortlist_scale(const bp_sampler *sampler) {
    return fminf(1 / sampler->options.temperature, FLT_MAX);
}

/* Log-probabilities -------------------------------------------------------------------------- */

static bp_token_chance chance_of(int32_t id, float logit, float best, double sum) {
    return (bp_token_chance){.id = id, .logprob = (float)((double)logit - best - log(sum))};
}

static void report_from_shortlist(const shortlist *list, float logit, picked_token *picked) {
    picked->token = chance_of(picked->token.id, logit, list->logits[0], list->sum);
    for (size_t i = 0; i < picked->alternative_count; i++)
        picked->alternatives[i] =
            chance_of((int32_t)list->ids[i], list->logits[i], list->logits[0], list->sum);
}

static void report_from_row(const float *row, uint32_t count, picked_token *picked) {
    candidate items[BP_MOST_ALTERNATIVES];
    candidate_list likeliest = gather_likeliest(row, count, BP_MOST_ALTERNATIVES, items);
    sort_likeliest_first(likeliest);

    float best = row[picked->token.id];
    if (likeliest.count)
        best = items[0].logit;
    double sum = 0;
    for (uint32_t id = 0; id < count; id++)
        sum += weight_of(row[id], best, 1);

    picked->token = chance_of(picked->token.id, row[picked->token.id], best, sum);
    picked->alternative_count = MIN(picked->alternative_count, (uint32_t)likeliest.count);
    for (size_t i = 0; i < picked->alternative_count; i++)
        picked->alternatives[i] = chance_of(items[i].id, items[i].logit, best, sum);
}

/* Picking ------------------------------------------------------------------------------------ */

/* One pick, which changes nothing of the sampler's. */
typedef struct {
    sampling_space *space;
    adjustments changes;
    double uniform;
    bool wants_logprobs;
} pick;

static bp_status pick_from_row(const pick *job, const float *row, int32_t *id, bp_error *error) {
    const bp_sampler_options *options = job->changes.options;
    const sampling_space *space = job->space;
    float lowest = options->flags & BP_SAMPLER_UNMASKED ? -FLT_MAX : -INFINITY;
    if (!row_is_sound(row, space->vocabulary_size, lowest))
        return FAIL(error, BP_FAILED,
                    "the logits hold NaN or infinity, so the model's weights are damaged or a "
                    "device computes wrongly; try `backplane check`");

    const float *adjusted = adjust_row(&job->changes, row, space->vocabulary_size, space->logits);
    candidate_list list =
        gather_likeliest(adjusted, space->vocabulary_size, options->top_k, space->candidates);
    if (!list.count)
        return FAIL(error, BP_FAILED,
                    "no token can be picked, as each is suppressed, is ruled out by a bias or a "
                    "constraint, or has a logit of -infinity");

    *id = draw_candidate(list, options, job->uniform);
    return BP_OK;
}

static bp_status pick_from_source(const pick *job, const logits_source *logits,
                                  picked_token *picked, bp_error *error) {
    _Static_assert(sizeof(shortlist) == SHORTLIST_FLOATS * sizeof(float), "the op's layout");
    uint32_t vocabulary_size = job->space->vocabulary_size;
    const shortlist *list = (const shortlist *)logits->shortlist;
    if (list && !shortlist_is_sound(list, vocabulary_size))
        list = NULL;

    int place = -1;
    if (list)
        place = pick_from_shortlist(list, &job->changes, job->uniform);
    if (place >= 0) {
        picked->token.id = (int32_t)list->ids[place];
        if (job->wants_logprobs)
            report_from_shortlist(list, list->logits[place], picked);
        return BP_OK;
    }

    const float *row = logits->row;
    if (!row && logits->fetch_row)
        TRY(logits->fetch_row(logits->user, &row, error));
    TRY(pick_from_row(job, row, &picked->token.id, error));

    if (job->wants_logprobs && list)
        report_from_shortlist(list, row[picked->token.id], picked);
    else if (job->wants_logprobs)
        report_from_row(row, vocabulary_size, picked);
    return BP_OK;
}

bp_status pick_token(bp_sampler *sampler, sampling_space *space, const logits_source *logits,
                     pick_options options, picked_token *picked, bp_error *error) {
    bool keeps_history = sampler->history.slots;
    if (sampler->has_lost_history || (keeps_history && !reserve_history(&sampler->history)))
        return NO_MEMORY(error);

    uint64_t random = sampler->random;
    pick job = {.space = space,
                .changes = {.options = &sampler->options,
                            .history = &sampler->history,
                            .biases = {&sampler->biases, &space->model_biases},
                            .allowed = options.allowed},
                .uniform = (double)(next_random(&random) >> 11) * 0x1p-53,
                .wants_logprobs = options.wants_logprobs};
    if (sampler->model_biases.count)
        job.changes.biases[MODEL_BIASES] = &sampler->model_biases;

    *picked = (picked_token){0};
    if (options.wants_logprobs)
        picked->alternative_count = MIN(options.alternatives, BP_MOST_ALTERNATIVES);
    TRY(pick_from_source(&job, logits, picked, error));

    sampler->random = random;
    if (keeps_history)
        add_to_history(&sampler->history, picked->token.id, true);
    return BP_OK;
}

bp_status bp_sample(bp_sampler *sampler, const float *logits, int32_t *id, bp_error *error) {
    if (!sampler->space)
        TRY(create_sampling_space(sampler->vocabulary_size, &sampler->space, error));

    picked_token picked;
    const logits_source source = {.row = logits};
    TRY(pick_token(sampler, sampler->space, &source, (pick_options){0}, &picked, error));
    *id = picked.token.id;
    return BP_OK;
}
