/* Times several sets of settings, such as two builds of a plugin, against the first. They take
 * short turns in one process, so that a machine's drift cancels out in each round's ratio. */
#include <backplane/model.h>
#include <math.h>

#include "support/util.h"

#define USAGE "Usage: alternate MODEL ROUNDS TOKENS[,TOKENS]... SETTING... [-- SETTING...]...\n"
#define MOST_VARIANTS 16
#define MOST_ROUNDS 999
#define MOST_TOKENS 512
#define TURN_NS 50000000
/* A GPU's plugin replays a plan only once it has run it. */
#define WARM_FEEDS 2

enum { MODEL_ARGUMENT = 1, ROUNDS_ARGUMENT, TOKENS_ARGUMENT, FIRST_SETTING };

typedef struct {
    bp_host *host;
    bp_context *context;
    const float *logits;
    double rates[MOST_ROUNDS];  /* tokens a second */
    double ratios[MOST_ROUNDS]; /* to the first variant's rate in the same round */
} variant;

typedef struct {
    bp_model *model;
    variant variants[MOST_VARIANTS];
    uint32_t variant_count, rounds;
    int32_t ids[MOST_TOKENS];
} contest;

static bp_status add_variant(contest *all, char **settings, bp_error *error) {
    if (all->variant_count == MOST_VARIANTS)
        return FAIL(error, BP_INVALID, "there are more than %d variants", MOST_VARIANTS);
    variant *added = &all->variants[all->variant_count++];

    const bp_host_options host = {.size = sizeof host, .settings = (const char *const *)settings};
    const bp_context_options context = {
        .size = sizeof context, .length = MOST_TOKENS, .batch = MOST_TOKENS};
    TRY(bp_host_open(&host, &added->host, error));
    TRY(bp_context_create(added->host, all->model, &context, &added->context, error));

    /* Weights that were packed during the timing would spoil it. */
    uint32_t unpacked = 1;
    while (unpacked)
        TRY(bp_session_pack(bp_context_session(added->context), UINT64_MAX, &unpacked, error));
    return BP_OK;
}

/* Each "--" is replaced by the null that ends a variant's settings. */
static bp_status add_variants(contest *all, char **words, bp_error *error) {
    char **settings = words;
    for (; *words; words++) {
        if (strcmp(*words, "--") != 0)
            continue;

        *words = NULL;
        TRY(add_variant(all, settings, error));
        settings = words + 1;
    }
    return add_variant(all, settings, error);
}

static uint32_t vocabulary_size(const contest *all) {
    return bp_context_about(all->variants[0].context)->vocabulary_size;
}

static bp_status feed(const contest *all, variant *runner, uint32_t tokens, bp_error *error) {
    TRY(bp_context_rewind(runner->context, 0, error));
    return bp_context_feed(runner->context, all->ids, tokens, 1, &runner->logits, error);
}

static bp_status take_turn(const contest *all, variant *runner, uint32_t tokens, double *rate,
                           bp_error *error) {
    uint64_t start = now_ns(), elapsed = 0, fed = 0;
    while (elapsed < TURN_NS) {
        TRY(feed(all, runner, tokens, error));
        fed += tokens;
        elapsed = now_ns() - start;
    }

    *rate = (double)fed * 1e9 / (double)elapsed;
    return BP_OK;
}

/* Relative to the first variant's logits, to show that a faster one still computes the same. */
static double logit_error(const contest *all, const variant *runner) {
    const float *first = all->variants[0].logits;
    double squared_error = 0, squared_length = 0;
    for (uint32_t i = 0; i < vocabulary_size(all); i++) {
        squared_error += pow(runner->logits[i] - first[i], 2);
        squared_length += pow(first[i], 2);
    }
    return sqrt(squared_error / squared_length);
}

static void print_variant(contest *all, uint32_t index, uint32_t tokens) {
    variant *runner = &all->variants[index];
    sort_ascending(runner->rates, all->rounds);
    sort_ascending(runner->ratios, all->rounds);

    uint32_t median = all->rounds / 2;
    uint32_t lower_quartile = all->rounds / 4;
    uint32_t upper_quartile = all->rounds - 1 - lower_quartile;
    printf("%6u %7u %9.1f %6.2f %5.2f-%.2f %7.2f%%\n", tokens, index + 1, runner->rates[median],
           runner->ratios[median], runner->ratios[lower_quartile], runner->ratios[upper_quartile],
           100 * logit_error(all, runner));
    (void)fflush(stdout);
}

static bp_status time_batch(contest *all, uint32_t tokens, bp_error *error) {
    for (int warm_feed = 0; warm_feed < WARM_FEEDS; warm_feed++)
        for (uint32_t i = 0; i < all->variant_count; i++)
            TRY(feed(all, &all->variants[i], tokens, error));

    for (uint32_t round = 0; round < all->rounds; round++) {
        for (uint32_t i = 0; i < all->variant_count; i++) {
            variant *runner = &all->variants[i];
            TRY(take_turn(all, runner, tokens, &runner->rates[round], error));
            runner->ratios[round] = runner->rates[round] / all->variants[0].rates[round];
        }
    }

    for (uint32_t i = 0; i < all->variant_count; i++)
        print_variant(all, i, tokens);
    return BP_OK;
}

static bp_status parse_count(const char *text, unsigned long most, uint32_t *count,
                             bp_error *error) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (*end || value < 1 || value > most)
        return FAIL(error, BP_INVALID, "'%s' is no count from 1 to %lu", text, most);

    *count = (uint32_t)value;
    return BP_OK;
}

static bp_status run_contest(contest *all, char **arguments, bp_error *error) {
    TRY(parse_count(arguments[ROUNDS_ARGUMENT], MOST_ROUNDS, &all->rounds, error));
    TRY(bp_model_open(arguments[MODEL_ARGUMENT], &all->model, error));
    TRY(add_variants(all, arguments + FIRST_SETTING, error));

    uint64_t random = 1;
    for (uint32_t i = 0; i < MOST_TOKENS; i++)
        all->ids[i] = (int32_t)(next_random(&random) % vocabulary_size(all));

    puts("tokens variant  a second  ratio  quartiles   logits");
    char *batches = arguments[TOKENS_ARGUMENT];
    while (batches) {
        uint32_t tokens;
        TRY(parse_count(strsep(&batches, ","), MOST_TOKENS, &tokens, error));
        TRY(time_batch(all, tokens, error));
    }
    return BP_OK;
}

int main(int count, char **arguments) {
    if (count <= FIRST_SETTING) {
        (void)fputs(USAGE, stderr);
        return 2;
    }

    static contest all;
    bp_error error;
    bp_status status = run_contest(&all, arguments, &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "alternate: %s\n", error.message);

    for (uint32_t i = 0; i < all.variant_count; i++) {
        bp_context_destroy(all.variants[i].context);
        bp_host_close(all.variants[i].host);
    }
    bp_model_close(all.model);
    return status != BP_OK;
}
