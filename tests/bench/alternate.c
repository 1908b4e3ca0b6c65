/* Times sets of settings, such as two builds of a plugin, against the first. They take short turns
 * in one process, so that a machine's drift cancels in each round's ratio. */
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

typedef struct {
    bp_host *host;
    bp_context *context;
    const float *logits;
    double rates[MOST_ROUNDS], ratios[MOST_ROUNDS];
} variant;

typedef struct {
    bp_model *model;
    variant variants[MOST_VARIANTS];
    uint32_t count, rounds;
    int32_t ids[MOST_TOKENS];
    bp_error error;
} contest;

static bp_status add_variant(contest *c, const char *const *settings) {
    if (c->count == MOST_VARIANTS)
        return FAIL(&c->error, BP_INVALID, "there are more than %d variants", MOST_VARIANTS);
    variant *v = &c->variants[c->count++];
    const bp_host_options host = {.size = sizeof host, .settings = settings};
    const bp_context_options context = {
        .size = sizeof context, .length = MOST_TOKENS, .batch = MOST_TOKENS};
    TRY(bp_host_open(&host, &v->host, &c->error));
    TRY(bp_context_create(v->host, c->model, &context, &v->context, &c->error));
    for (uint32_t remaining = 1; remaining;)
        TRY(bp_session_pack(bp_context_session(v->context), UINT64_MAX, &remaining, &c->error));
    return BP_OK;
}

static bp_status feed(contest *c, variant *v, uint32_t tokens) {
    TRY(bp_context_rewind(v->context, 0, &c->error));
    return bp_context_feed(v->context, c->ids, tokens, 1, &v->logits, &c->error);
}

static bp_status take_turn(contest *c, variant *v, uint32_t tokens, double *rate) {
    uint64_t start = now_ns(), taken = 0, fed = 0;
    for (; taken < TURN_NS; taken = now_ns() - start, fed += tokens)
        TRY(feed(c, v, tokens));
    *rate = (double)fed * 1e9 / (double)taken;
    return BP_OK;
}

/* Shows that a faster variant still computes the same. */
static double logit_error(const contest *c, const variant *v) {
    const float *first = c->variants[0].logits;
    double misses = 0, squares = 0;
    for (uint32_t i = 0; i < bp_context_about(v->context)->vocabulary_size; i++) {
        misses += pow(v->logits[i] - first[i], 2);
        squares += pow(first[i], 2);
    }
    return sqrt(misses / squares);
}

static void print_variant(contest *c, uint32_t index, uint32_t tokens) {
    variant *v = &c->variants[index];
    uint32_t middle = c->rounds / 2, quarter = c->rounds / 4;
    sort_ascending(v->rates, c->rounds);
    sort_ascending(v->ratios, c->rounds);
    printf("%6u %7u %9.1f %6.2f %5.2f-%.2f %7.2f%%\n", tokens, index + 1, v->rates[middle],
           v->ratios[middle], v->ratios[quarter], v->ratios[c->rounds - 1 - quarter],
           100 * logit_error(c, v));
    (void)fflush(stdout);
}

static bp_status time_batch(contest *c, uint32_t tokens) {
    for (uint32_t i = 0; i < WARM_FEEDS * c->count; i++)
        TRY(feed(c, &c->variants[i % c->count], tokens));
    for (uint32_t round = 0; round < c->rounds; round++)
        for (variant *v = c->variants; v < c->variants + c->count; v++) {
            TRY(take_turn(c, v, tokens, &v->rates[round]));
            v->ratios[round] = v->rates[round] / c->variants[0].rates[round];
        }
    for (uint32_t i = 0; i < c->count; i++)
        print_variant(c, i, tokens);
    return BP_OK;
}

static bp_status parse_count(const char *text, unsigned long most, uint32_t *count,
                             bp_error *error) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    REFUSE_UNLESS(!*end && value >= 1 && value <= most, "'%s' is no count from 1 to %lu", text,
                  most);
    *count = (uint32_t)value;
    return BP_OK;
}

static bp_status run(contest *c, char **arguments) {
    TRY(parse_count(arguments[2], MOST_ROUNDS, &c->rounds, &c->error));
    TRY(bp_model_open(arguments[1], &c->model, &c->error));
    for (char **first = arguments + 4, **at = first; first; at++)
        if (!*at || strcmp(*at, "--") == 0) {
            char **next = *at ? at + 1 : NULL;
            *at = NULL;
            TRY(add_variant(c, (const char *const *)first));
            first = next;
        }
    uint64_t random = 1;
    for (uint32_t i = 0; i < MOST_TOKENS; i++)
        c->ids[i] = (int32_t)(next_random(&random) %
                              bp_context_about(c->variants[0].context)->vocabulary_size);
    puts("tokens variant  a second  ratio  quartiles   logits");
    for (char *rest = arguments[3], *word; (word = strsep(&rest, ","));) {
        uint32_t tokens;
        TRY(parse_count(word, MOST_TOKENS, &tokens, &c->error));
        TRY(time_batch(c, tokens));
    }
    return BP_OK;
}

int main(int count, char **arguments) {
    static contest c;
    if (count < 5) {
        (void)fputs(USAGE, stderr);
        return 2;
    }
    bp_status status = run(&c, arguments);
    if (status != BP_OK)
        (void)fprintf(stderr, "alternate: %s\n", c.error.message);
    for (uint32_t i = 0; i < c.count; i++) {
        bp_context_destroy(c.variants[i].context);
        bp_host_close(c.variants[i].host);
    }
    bp_model_close(c.model);
    return status != BP_OK;
}
