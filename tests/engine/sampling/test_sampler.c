/* Sampling, and the sampling that a model recommends. */
#include <backplane/model.h>
#include <math.h>

#include "tests/support/harness.h"
#include "tests/support/scratch.h"

enum { VOCABULARY = 1000, DRAWS = 20000 };

static bp_sampler *make_sampler(bp_sampler_options options, uint32_t vocabulary_size) {
    bp_sampler *sampler;
    options.size = sizeof options;
    assert_ok(bp_sampler_create(&options, vocabulary_size, &sampler, &test_error));
    return sampler;
}

static int32_t sample(bp_sampler *sampler, const float *logits) {
    int32_t id;
    assert_ok(bp_sample(sampler, logits, &id, &test_error));
    return id;
}

/* Four tokens have chances of 0.4, 0.3, 0.2 and 0.1, and the rest next to none. */
static void assert_draws(bp_sampler_options options, const double wanted[4]) {
    static const int32_t likely[4] = {700, 3, 999, 64};
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = i % 2 ? -INFINITY : -90 + (float)i / 100;
    for (int i = 0; i < 4; i++)
        logits[likely[i]] = 5 + logf(0.4F - 0.1F * (float)i);

    unsigned counts[VOCABULARY] = {0};
    bp_sampler *sampler = make_sampler(options, VOCABULARY);
    for (int i = 0; i < DRAWS; i++)
        counts[sample(sampler, logits)]++;
    bp_sampler_destroy(sampler);

    for (int i = 0; i < 4; i++) {
        double tolerance = wanted[i] != 0 ? 0.015 : 0;
        assert_true(fabs((double)counts[likely[i]] / DRAWS - wanted[i]) <= tolerance);
    }
}

TEST(each_sampler_gives_its_distribution) {
    assert_draws((bp_sampler_options){0}, (double[]){1, 0, 0, 0});
    assert_draws((bp_sampler_options){.temperature = 1}, (double[]){0.4, 0.3, 0.2, 0.1});
    assert_draws((bp_sampler_options){.temperature = 0.5F, .top_k = 40},
                 (double[]){16.0 / 30, 9.0 / 30, 4.0 / 30, 1.0 / 30});
    assert_draws((bp_sampler_options){.temperature = 1, .top_k = 2},
                 (double[]){4.0 / 7, 3.0 / 7, 0, 0});
    assert_draws((bp_sampler_options){.temperature = 1, .top_p = 0.75F},
                 (double[]){4.0 / 9, 3.0 / 9, 2.0 / 9, 0});
    assert_draws((bp_sampler_options){.temperature = 1, .min_p = 0.6F},
                 (double[]){4.0 / 7, 3.0 / 7, 0, 0});
    assert_draws((bp_sampler_options){.temperature = 1, .top_k = 3, .top_p = 0.75F},
                 (double[]){4.0 / 7, 3.0 / 7, 0, 0});
    assert_draws((bp_sampler_options){.repeat_penalty = 2, .repeat_window = 2},
                 (double[]){1.0 / 3, 1.0 / 3, 1.0 / 3, 0});
}

/* Of equal logits, the lowest id ranks first. */
static uint32_t rank_of(const float *logits, uint32_t count, uint32_t id) {
    uint32_t rank = 0;
    for (uint32_t other = 0; other < count; other++)
        rank += logits[other] > logits[id] || (logits[other] == logits[id] && other < id);
    return rank;
}

/* The temperature is so high that all that top-k keeps are equally likely. Many logits tie. */
TEST(top_k_keeps_exactly_the_likeliest) {
    for (uint64_t seed = 1; seed <= 40; seed++) {
        uint64_t random = seed;
        uint32_t count = 20 + (uint32_t)(next_random(&random) % (VOCABULARY - 20));
        uint32_t kept = 1 + (uint32_t)(next_random(&random) % 20);
        float logits[VOCABULARY];
        for (uint32_t i = 0; i < count; i++)
            logits[i] = (float)(next_random(&random) % 200);

        bool drawn[VOCABULARY] = {0};
        bp_sampler *sampler =
            make_sampler((bp_sampler_options){.temperature = 1e9F, .top_k = kept}, count);
        for (int draw = 0; draw < 400; draw++)
            drawn[sample(sampler, logits)] = true;
        bp_sampler_destroy(sampler);

        for (uint32_t i = 0; i < count; i++)
            assert_int_equal(drawn[i], rank_of(logits, count, i) < kept);
    }
}

TEST(a_penalty_may_cover_the_whole_text) {
    const float logits[3] = {3, 2, 0};
    const uint32_t windows[2] = {0, UINT32_MAX};
    for (int32_t i = 0; i < 2; i++) {
        bp_sampler *sampler =
            make_sampler((bp_sampler_options){.repeat_penalty = 2, .repeat_window = windows[i]}, 3);
        bp_sampler_observe(sampler, 0);
        for (int later = 0; later < 1000; later++)
            bp_sampler_observe(sampler, 2);

        assert_int_equal(sample(sampler, logits), i);
        bp_sampler_destroy(sampler);
    }
}

TEST(presence_and_frequency_count_only_picked_tokens) {
    const float logits[3] = {3, 1.25F, 0};
    const bp_sampler_options options = {
        .repeat_penalty = 1.001F, .presence_penalty = 1, .frequency_penalty = 0.5F};
    bp_sampler *sampler = make_sampler(options, 3);
    for (int i = 0; i < 9; i++)
        bp_sampler_observe(sampler, 0);

    const int32_t wanted[] = {0, 0, 1, 0, 0, 2};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_int_equal(sample(sampler, logits), wanted[i]);
    bp_sampler_destroy(sampler);
}

TEST(a_penalty_remembers_every_token_of_a_long_text) {
    const float logits[VOCABULARY] = {0};
    bp_sampler *sampler = make_sampler((bp_sampler_options){.presence_penalty = 1}, VOCABULARY);
    for (int32_t id = 0; id <= VOCABULARY; id++)
        assert_int_equal(sample(sampler, logits), id % VOCABULARY);
    bp_sampler_destroy(sampler);
}

TEST(biases_add_up_and_are_checked) {
    bp_logit_bias biases[] = {{2, 2}, {0, -INFINITY}, {2, 2}};
    bp_sampler_options options = {.size = sizeof options, .biases = biases, .bias_count = 3};
    bp_sampler *sampler = make_sampler(options, 3);
    assert_int_equal(sample(sampler, (float[]){9, 3, 0}), 2);
    assert_int_equal(sample(sampler, (float[]){9, 5, 0}), 1);
    bp_sampler_destroy(sampler);

    assert_fails(bp_sampler_create(&options, 2, &sampler, &test_error), BP_INVALID, "token 2");
    biases[1].bias = NAN;
    assert_fails(bp_sampler_create(&options, 3, &sampler, &test_error), BP_INVALID, "token 0");
}

static void assert_refused_anywhere(bp_sampler_options options, float bad) {
    enum { COUNT = 100 };
    bp_sampler *sampler = make_sampler(options, COUNT);
    for (int32_t at = 0; at < COUNT; at++) {
        float logits[COUNT] = {0};
        logits[at] = bad;
        bp_sampler_observe(sampler, at);

        int32_t id;
        assert_fails(bp_sample(sampler, logits, &id, &test_error), BP_FAILED, "NaN or infinity");
    }
    bp_sampler_destroy(sampler);
}

TEST(logits_that_are_not_finite_are_errors) {
    const bp_sampler_options ways[] = {
        {0}, {.temperature = 1}, {.temperature = 1, .top_k = 5, .repeat_penalty = 2}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        bp_sampler_options options = ways[i];
        assert_refused_anywhere(options, NAN);
        assert_refused_anywhere(options, INFINITY);

        options.flags = BP_SAMPLER_UNMASKED;
        assert_refused_anywhere(options, -INFINITY);
    }
}

TEST(masking_every_token_is_an_error) {
    bp_sampler *sampler;
    int32_t id;
    assert_ok(bp_sampler_create(NULL, 2, &sampler, &test_error));
    assert_int_equal(sample(sampler, (float[]){0, 0}), 0);
    assert_int_equal(sample(sampler, (float[]){-INFINITY, -1e30F}), 1);
    assert_fails(bp_sample(sampler, (float[]){-INFINITY, -INFINITY}, &id, &test_error), BP_FAILED,
                 "no token");
    bp_sampler_destroy(sampler);
}

TEST(bad_or_later_options_are_errors) {
    bp_sampler *sampler;
    bp_sampler_options options = {.size = sizeof options, .top_p = 2};
    assert_fails(bp_sampler_create(&options, 9, &sampler, &test_error), BP_INVALID, "top-p");

    options = (bp_sampler_options){.size = sizeof options, .reserved = 1};
    assert_fails(bp_sampler_create(&options, 9, &sampler, &test_error), BP_UNSUPPORTED, "newer");

    options = (bp_sampler_options){.size = sizeof options, .flags = 2};
    assert_fails(bp_sampler_create(&options, 9, &sampler, &test_error), BP_UNSUPPORTED, "newer");
}

static const bp_sampler_options own_defaults = {
    .size = sizeof own_defaults, .temperature = 0.8F, .top_k = 40, .min_p = 0.05F, .seed = 7};

static bp_status recommend(const char *path, bp_sampler_options *options) {
    bp_model *model;
    assert_ok(bp_model_open(path, &model, &test_error));
    *options = own_defaults;
    bp_status status = bp_model_sampling(model, options, &test_error);
    bp_model_close(model);
    return status;
}

static bp_status recommend_from(const char *generation_config, bp_sampler_options *options) {
    write_text("generation_config.json", generation_config);
    return recommend(".", options);
}

static void convert_folder(const char *path) {
    bp_model *model;
    uint64_t bytes;
    bp_quantize_options how = {.size = sizeof how, .mix = "f16", .threads = 1};
    assert_ok(bp_model_open(".", &model, &test_error));
    assert_ok(bp_quantize(model, path, &how, &bytes, &test_error));
    bp_model_close(model);
}

TEST(a_recommendation_overwrites_what_it_states_and_survives_conversion) {
    bp_sampler_options options;
    copy_folder("llama");
    assert_ok(recommend(".", &options));
    assert_memory_equal(&options, &own_defaults, sizeof options);

    bp_sampler_options wanted = own_defaults;
    wanted.temperature = 0.6F;
    wanted.top_k = 20;
    wanted.top_p = 0.9F;
    wanted.repeat_penalty = 1.05F;
    wanted.repeat_window = UINT32_MAX;
    wanted.presence_penalty = 1.5F;
    wanted.frequency_penalty = -0.25F;
    assert_ok(recommend_from("{\"do_sample\": true, \"temperature\": 0.6, \"top_k\": \"20\", "
                             "\"presence_penalty\": 1.5, \"frequency_penalty\": -0.25, "
                             "\"top_p\": 0.9, \"min_p\": null, \"repetition_penalty\": 1.05}",
                             &options));
    assert_memory_equal(&options, &wanted, sizeof options);

    /* GGUF says "the whole text" by the trained length. */
    wanted.repeat_window = 128;
    convert_folder("m.gguf");
    assert_ok(recommend("m.gguf", &options));
    assert_memory_equal(&options, &wanted, sizeof options);
}

TEST(a_recommendation_may_be_greedy_impossible_or_beyond_the_sampler) {
    bp_sampler_options options;
    copy_folder("llama");
    assert_ok(recommend_from("{\"do_sample\": false, \"temperature\": 0.6}", &options));
    assert_true(options.temperature == 0);

    assert_fails(recommend_from("{\"top_k\": 3, \"top_p\": 7}", &options), BP_INVALID, "top_p");
    assert_memory_equal(&options, &own_defaults, sizeof options);
    assert_fails(recommend_from("{\"temperature\": NaN}", &options), BP_INVALID, "temperature");

    assert_fails(recommend_from("{\"top_k\": 3, \"num_beams\": 4}", &options), BP_UNSUPPORTED,
                 "num_beams");
    assert_int_equal(options.top_k, 3);
}

static int32_t pick_by_rules(const char *path) {
    bp_model *model;
    bp_sampler *sampler = make_sampler((bp_sampler_options){0}, 5);
    assert_ok(bp_model_open(path, &model, &test_error));
    assert_ok(bp_sampler_suppress(sampler, model, &test_error));
    bp_model_close(model);

    int32_t id = sample(sampler, (float[]){5, 4, 3, 2, 1});
    bp_sampler_destroy(sampler);
    return id;
}

TEST(rules_for_single_tokens_are_obeyed) {
    bp_sampler_options options;
    copy_folder("llama");
    assert_ok(recommend_from("{\"suppress_tokens\": [0], \"bad_words_ids\": [[1], [2], [77]], "
                             "\"eos_token_id\": [2]}",
                             &options));
    assert_int_equal(pick_by_rules("."), 2);
    convert_folder("m.gguf");
    assert_int_equal(pick_by_rules("m.gguf"), 2);

    assert_ok(recommend_from("{\"sequence_bias\": [[[0], -2.0], [[3], 2.5]]}", &options));
    assert_int_equal(pick_by_rules("."), 3);

    assert_fails(recommend_from("{\"bad_words_ids\": [[0], [1, 2]]}", &options), BP_UNSUPPORTED,
                 "bad_words_ids");
    assert_int_equal(pick_by_rules("."), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sampler_gives_its_distribution),
        cmocka_unit_test(top_k_keeps_exactly_the_likeliest),
        cmocka_unit_test(a_penalty_may_cover_the_whole_text),
        cmocka_unit_test(presence_and_frequency_count_only_picked_tokens),
        cmocka_unit_test(a_penalty_remembers_every_token_of_a_long_text),
        cmocka_unit_test(biases_add_up_and_are_checked),
        cmocka_unit_test_setup_teardown(rules_for_single_tokens_are_obeyed, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test(logits_that_are_not_finite_are_errors),
        cmocka_unit_test(masking_every_token_is_an_error),
        cmocka_unit_test(bad_or_later_options_are_errors),
        cmocka_unit_test_setup_teardown(
            a_recommendation_overwrites_what_it_states_and_survives_conversion, enter_scratch,
            leave_scratch),
        cmocka_unit_test_setup_teardown(
            a_recommendation_may_be_greedy_impossible_or_beyond_the_sampler, enter_scratch,
            leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
