/* A pick from a shortlist is the whole row's, and the whole row's is a plain sampler's. */
#include <math.h>

#include "host/engine/sampling/sampling.h"
#include "tests/support/harness.h"

enum { VOCABULARY = 700, MASK_WORDS = CEIL_DIV(VOCABULARY, 32), MOST_BIASES = 4, STEPS = 12 };

static uint64_t random_state;

static uint32_t below(uint32_t limit) {
    return (uint32_t)(next_random(&random_state) % limit);
}

static double uniform_from(uint64_t *state) {
    return (double)(next_random(state) >> 11) * 0x1p-53;
}

#define ONE_OF(...) ((const float[]){__VA_ARGS__})[below(COUNT_OF(((const float[]){__VA_ARGS__})))]

/* Rows and shortlists ------------------------------------------------------------------------ */

typedef struct {
    double logit;
    int32_t id;
} ranked;

static int likeliest_first(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->logit == b->logit)
        return a->id - b->id;
    return a->logit < b->logit ? 1 : -1;
}

static void rank(const float *row, ranked *order) {
    for (int32_t id = 0; id < VOCABULARY; id++)
        order[id] = (ranked){row[id], id};
    qsort(order, VOCABULARY, sizeof *order, likeliest_first);
}

static double sum_weights(const ranked *order, size_t count, double scale) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp((order[i].logit - order[0].logit) * scale);
    return sum;
}

typedef struct {
    float row[VOCABULARY];
    ranked order[VOCABULARY];
    float shortlist[SHORTLIST_FLOATS];
    unsigned fetches;
} device;

/* Chances fall with a power of the rank, as a language model's do. A grain makes logits tie. */
static void make_row(device *card, float steepness, float grain) {
    float offset = ONE_OF(-30, 0, 12);
    for (int32_t id = 0; id < VOCABULARY; id++) {
        card->row[id] = offset - steepness * (float)log(uniform_from(&random_state));
        if (grain > 0)
            card->row[id] = roundf(card->row[id] / grain) * grain;
    }
    rank(card->row, card->order);
}

/* The sums are as wrong as a device's may be. */
static void make_shortlist(device *card, float scale) {
    for (size_t i = 0; i < SHORTLIST_LENGTH; i++) {
        card->shortlist[i] = (float)card->order[i].logit;
        card->shortlist[SHORTLIST_LENGTH + i] = (float)card->order[i].id;
    }

    float *sums = card->shortlist + SHORTLIST_FLOATS - 2;
    sums[0] = (float)sum_weights(card->order, VOCABULARY, 1) * ONE_OF(0.9999F, 1.0001F);
    sums[1] = (float)sum_weights(card->order, VOCABULARY, scale) * ONE_OF(0.9999F, 1.0001F);
}

static bp_status fetch_row(void *user, const float **row, bp_error *error) {
    (void)error;
    device *card = user;
    card->fetches++;
    *row = card->row;
    return BP_OK;
}

/* The sampler as its header describes it ------------------------------------------------------ */

typedef struct {
    bp_sampler_options options;
    int32_t picks[STEPS];
    size_t count;
} plain_sampler;

static float plain_logit(const plain_sampler *plain, int32_t id, float logit) {
    const bp_sampler_options *options = &plain->options;
    unsigned picks = 0;
    bool is_recent = false;
    for (size_t i = 0; i < plain->count; i++) {
        picks += plain->picks[i] == id;
        is_recent |= plain->picks[i] == id && plain->count - i <= options->repeat_window;
    }

    if (is_recent && options->repeat_penalty != 0)
        logit = logit > 0 ? logit / options->repeat_penalty : logit * options->repeat_penalty;
    if (picks)
        logit -= options->presence_penalty + options->frequency_penalty * (float)picks;
    for (size_t i = 0; i < options->bias_count; i++)
        logit += options->biases[i].id == id ? options->biases[i].bias : 0;
    return logit;
}

static size_t count_survivors(const bp_sampler_options *options, const ranked *order) {
    size_t count = options->top_k ? MIN(options->top_k, VOCABULARY) : VOCABULARY;
    if (options->top_p > 0) {
        double left = options->top_p * sum_weights(order, count, 1);
        for (count = 0; left > 0; count++)
            left -= exp(order[count].logit - order[0].logit);
    }

    while (exp(order[count - 1].logit - order[0].logit) < options->min_p)
        count--;
    return count;
}

static int32_t plain_pick(plain_sampler *plain, const float *row, const uint32_t *allowed) {
    float adjusted[VOCABULARY];
    for (int32_t id = 0; id < VOCABULARY; id++) {
        adjusted[id] = plain_logit(plain, id, row[id]);
        if (allowed && !(allowed[id / 32] >> id % 32 & 1))
            adjusted[id] = -INFINITY;
    }
    ranked order[VOCABULARY];
    rank(adjusted, order);

    size_t chosen = 0;
    if (plain->options.temperature > 0) {
        double scale = 1.0 / plain->options.temperature;
        double left = uniform_from(&plain->options.seed) *
                      sum_weights(order, count_survivors(&plain->options, order), scale);
        while ((left -= exp((order[chosen].logit - order[0].logit) * scale)) > 0)
            chosen++;
    }
    return plain->picks[plain->count++] = order[chosen].id;
}

/* The tests ---------------------------------------------------------------------------------- */

static bp_sampler_options random_options(bp_logit_bias *biases) {
    bp_sampler_options options = {.size = sizeof options, .biases = biases};
    options.seed = next_random(&random_state);
    options.temperature = ONE_OF(0, 0.05F, 0.7F, 1, 1, 2.5F);
    options.top_k = (uint32_t)ONE_OF(0, 0, 0, 2, 40, 63, 64, 65, 200, 9999);
    options.top_p = ONE_OF(0, 0, 0.313F, 0.9013F, 0.9913F);
    options.min_p = ONE_OF(0, 0, 0, 0.0013F, 0.053F);
    options.repeat_window = (uint32_t)ONE_OF(1, 3, 64);
    options.repeat_penalty = ONE_OF(0, 0, 0, 0.5F, 1.1F, 3);
    options.presence_penalty = ONE_OF(0, 0, 0, -2, 1.5F);
    options.frequency_penalty = ONE_OF(0, 0, 0, -0.5F, 2);

    options.bias_count = below(2) ? 0 : below(MOST_BIASES + 1);
    for (size_t i = 0; i < options.bias_count; i++) {
        biases[i].id = (int32_t)(i * 100 + below(100));
        biases[i].bias = ONE_OF(-INFINITY, -3, 0.25F, 4, 100);
    }
    return options;
}

/* The last token, which has no bias, is always allowed. */
static const uint32_t *random_mask(uint32_t *mask) {
    if (below(4))
        return NULL;

    uint32_t percent = (uint32_t)ONE_OF(0, 2, 50, 99);
    memset(mask, 0, MASK_WORDS * sizeof *mask);
    for (uint32_t id = 0; id < VOCABULARY; id++)
        if (below(100) < percent || id == VOCABULARY - 1)
            mask[id / 32] |= 1U << id % 32;
    return mask;
}

static void assert_logprobs(const device *card, const picked_token *picked) {
    double offset = card->order[0].logit + log(sum_weights(card->order, VOCABULARY, 1));
    assert_true(fabs(picked->token.logprob - (card->row[picked->token.id] - offset)) < 2e-4);

    assert_int_equal(picked->alternative_count, 3);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(picked->alternatives[i].id, card->order[i].id);
        assert_true(fabs(picked->alternatives[i].logprob - (card->order[i].logit - offset)) < 2e-4);
    }
}

/* Picks from the same rows in all three ways. */
static void compare_picks(device *card, const bp_sampler_options *options, bool is_masked) {
    plain_sampler plain = {.options = *options};
    bp_sampler *quick, *whole;
    sampling_space *space;
    assert_ok(bp_sampler_create(options, VOCABULARY, &quick, &test_error));
    assert_ok(bp_sampler_create(options, VOCABULARY, &whole, &test_error));
    assert_ok(create_sampling_space(VOCABULARY, &space, &test_error));

    const logits_source row = {.row = card->row};
    const logits_source list = {.shortlist = card->shortlist, .fetch_row = fetch_row, .user = card};
    for (int step = 0; step < STEPS; step++) {
        uint32_t mask[MASK_WORDS];
        pick_options how = {.wants_logprobs = true, .alternatives = 3};
        if (is_masked)
            how.allowed = random_mask(mask);
        make_shortlist(card, shortlist_scale(quick));

        picked_token from_list, from_row;
        assert_ok(pick_token(quick, space, &list, how, &from_list, &test_error));
        assert_ok(pick_token(whole, space, &row, how, &from_row, &test_error));
        assert_int_equal(from_list.token.id, from_row.token.id);
        assert_int_equal(from_row.token.id, plain_pick(&plain, card->row, how.allowed));
        assert_logprobs(card, &from_list);
        assert_logprobs(card, &from_row);
    }

    destroy_sampling_space(space);
    bp_sampler_destroy(quick);
    bp_sampler_destroy(whole);
}

TEST(a_shortlist_gives_the_token_of_the_whole_row) {
    enum { CASES = 500 };
    device card = {0};
    for (uint64_t seed = 1; seed <= CASES; seed++) {
        random_state = seed;
        bp_logit_bias biases[MOST_BIASES];
        bp_sampler_options options = random_options(biases);
        float steepness = ONE_OF(0.01F, 0.7F, 1.2F, 2, 4);
        make_row(&card, steepness, ONE_OF(0, 0, 0.5F));
        compare_picks(&card, &options, true);
    }

    /* Both ways were well tried. */
    assert_in_range(card.fetches, CASES * STEPS / 10, CASES * STEPS / 2);
}

TEST(common_settings_rarely_fetch_the_row) {
    enum { CASES = 20 };
    static const struct {
        bp_sampler_options options;
        unsigned most_percent;
    } settings[] = {
        {{.temperature = 0}, 0},
        {{.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F}, 0},
        {{.temperature = 1, .top_k = 64, .top_p = 0.95F}, 0},
        {{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .presence_penalty = 1.5F}, 0},
        {{.temperature = 0.6F, .top_p = 0.9F}, 2},
        {{.temperature = 1}, 5},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        device card = {0};
        for (uint64_t seed = 1; seed <= CASES; seed++) {
            random_state = seed;
            bp_sampler_options options = settings[i].options;
            options.size = sizeof options;
            options.seed = next_random(&random_state);
            make_row(&card, 2, 0);
            compare_picks(&card, &options, false);
        }
        assert_in_range(card.fetches, 0, CASES * STEPS * settings[i].most_percent / 100);
    }
}

TEST(a_failed_pick_leaves_the_sampler_as_it_was) {
    device card = {0};
    random_state = 1;
    make_row(&card, 0.01F, 0);
    plain_sampler plain = {.options = {.size = sizeof plain.options, .temperature = 1}};

    bp_sampler *sampler;
    sampling_space *space;
    assert_ok(bp_sampler_create(&plain.options, VOCABULARY, &sampler, &test_error));
    assert_ok(create_sampling_space(VOCABULARY, &space, &test_error));
    const logits_source list = {.shortlist = card.shortlist, .fetch_row = fetch_row, .user = &card};

    picked_token picked;
    float sound = card.row[9];
    make_shortlist(&card, 1);
    card.row[9] = card.shortlist[SHORTLIST_FLOATS - 2] = NAN;
    assert_fails(pick_token(sampler, space, &list, (pick_options){0}, &picked, &test_error),
                 BP_FAILED, "NaN or infinity");

    card.row[9] = sound;
    assert_ok(pick_token(sampler, space, &list, (pick_options){0}, &picked, &test_error));
    assert_int_equal(picked.token.id, plain_pick(&plain, card.row, NULL));
    destroy_sampling_space(space);
    bp_sampler_destroy(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shortlist_gives_the_token_of_the_whole_row),
        cmocka_unit_test(common_settings_rarely_fetch_the_row),
        cmocka_unit_test(a_failed_pick_leaves_the_sampler_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
