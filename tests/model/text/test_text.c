/* Sampling, streaming text, and feeding a context. */
#include <backplane/model.h>
#include <math.h>
#include <utf8proc.h>

#include "tests/support/harness.h"

enum { VOCABULARY = 1000, DRAWS = 20000 };
static const int32_t likely[4] = {700, 3, 999, 64};

/* Four tokens have chances of 0.4, 0.3, 0.2 and 0.1, and the rest next to none. */
static void assert_draws(bp_sampler_options options, const double wanted[4]) {
    float logits[VOCABULARY];
    unsigned counts[VOCABULARY] = {0};
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = i % 2 ? -INFINITY : -90 + (float)i / 100;
    for (int i = 0; i < 4; i++)
        logits[likely[i]] = 5 + logf(0.4F - 0.1F * (float)i);
    bp_sampler *sampler;
    options.size = sizeof options;
    assert_ok(bp_sampler_create(&options, VOCABULARY, &sampler, &test_error));
    for (int i = 0; i < DRAWS; i++) {
        int32_t id;
        assert_ok(bp_sample(sampler, logits, &id, &test_error));
        counts[id]++;
    }
    for (int i = 0; i < 4; i++)
        assert_true(fabs((double)counts[likely[i]] / DRAWS - wanted[i]) <= (wanted[i] ? 0.015 : 0));
    bp_sampler_destroy(sampler);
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

/* So hot that all that top-k keeps are as likely. Many logits tie, and then the lowest ids win. */
TEST(top_k_keeps_exactly_the_likeliest) {
    for (uint64_t seed = 1; seed <= 40; seed++) {
        uint64_t random = seed;
        uint32_t count = 20 + (uint32_t)(next_random(&random) % (VOCABULARY - 20)),
                 kept = 1 + (uint32_t)(next_random(&random) % 20);
        float logits[VOCABULARY];
        bool drawn[VOCABULARY] = {0};
        for (uint32_t i = 0; i < count; i++)
            logits[i] = (float)(next_random(&random) % 200);
        bp_sampler *sampler;
        bp_sampler_options options = {.size = sizeof options, .temperature = 1e9F, .top_k = kept};
        assert_ok(bp_sampler_create(&options, count, &sampler, &test_error));
        for (int32_t draw = 0, id; draw < 400; draw++) {
            assert_ok(bp_sample(sampler, logits, &id, &test_error));
            drawn[id] = true;
        }
        for (uint32_t i = 0; i < count; i++) {
            uint32_t rank = 0;
            for (uint32_t other = 0; other < count; other++)
                rank += logits[other] > logits[i] || (logits[other] == logits[i] && other < i);
            assert_int_equal(drawn[i], rank < kept);
        }
        bp_sampler_destroy(sampler);
    }
}

TEST(bad_logits_and_options_are_errors) {
    bp_sampler *sampler;
    int32_t id;
    float logits[100] = {0};
    assert_fails(
        bp_sampler_create(&(bp_sampler_options){.size = sizeof(bp_sampler_options), .top_p = 2},
                          100, &sampler, &test_error),
        BP_INVALID, "top-p");
    assert_ok(bp_sampler_create(NULL, 100, &sampler, &test_error));
    assert_ok(bp_sample(sampler, logits, &id, &test_error));
    assert_int_equal(id, 0);
    logits[40] = NAN;
    assert_fails(bp_sample(sampler, logits, &id, &test_error), BP_FAILED, "NaN");
    bp_sampler_destroy(sampler);
}

static bool is_utf8(const char *text, size_t length) {
    int32_t code;
    for (ptrdiff_t size; length; text += size, length -= (size_t)size)
        if ((size = utf8proc_iterate((const uint8_t *)text, (ptrdiff_t)length, &code)) < 0)
            return false;
    return true;
}

TEST(any_bytes_tokenize_and_stream_as_whole_characters) {
    static const char *const pieces[] = {
        "a", " the", "\n",       "\xc3\xa9",     "\xe6\x97\xa5", "\xf0\x9f\xa6\x99",
        "7", "\xff", "\xe6\x97", "\xed\xa0\x80", "\x80"};
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_text_stream *stream;
    assert_ok(bp_model_open(TEST_MODELS "/gpt2", &model, &test_error));
    assert_ok(bp_tokenizer_create(model, &tokenizer, &test_error));
    assert_ok(bp_text_stream_create(tokenizer, &stream, &test_error));
    for (uint64_t round = 0, random = 1; round < 500; round++) {
        char text[128] = "", raw[128] = "", streamed[512] = "";
        for (int i = 0; i < 12; i++)
            format_into(text + strlen(text), 8, "%s",
                        pieces[next_random(&random) % (round % 2 ? COUNT_OF(pieces) : 7)]);
        int32_t *ids;
        size_t count, length;
        assert_ok(bp_tokenize(tokenizer, text, strlen(text), 0, &ids, &count, &test_error));
        for (size_t i = 0; i <= count; i++) {
            const char *piece = i < count ? bp_text_stream_push(stream, ids[i], &length)
                                          : bp_text_stream_finish(stream, &length);
            assert_true(is_utf8(piece, length));
            format_into(streamed + strlen(streamed), 64, "%s", piece);
            piece = bp_token_bytes(tokenizer, i < count ? ids[i] : -1, &length);
            format_into(raw + strlen(raw), length + 1, "%.*s", (int)length, piece ? piece : "");
        }
        assert_string_equal(raw, text);
        assert_true(is_utf8(text, strlen(text)) ? strcmp(streamed, text) == 0
                                                : strstr(streamed, "\xef\xbf\xbd") != NULL);
        bp_free(ids);
    }
    bp_text_stream_destroy(stream);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
}

TEST(any_way_of_feeding_gives_the_same_logits) {
    const int32_t ids[10] = {5, 90, 17, 200, 3, 3, 64, 150, 9, 31};
    bp_host *host;
    bp_model *model;
    bp_context *context;
    const float *logits;
    float one_by_one[10];
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &host));
    assert_ok(bp_model_open(TEST_MODELS "/llama", &model, &test_error));
    assert_ok(bp_context_create(
        host, model,
        &(bp_context_options){.size = sizeof(bp_context_options), .length = 10, .batch = 4},
        &context, &test_error));
    for (size_t i = 0; i < 10; i++) {
        assert_ok(bp_context_feed(context, ids + i, 1, 1, &logits, &test_error));
        one_by_one[i] = logits[7];
    }
    assert_fails(bp_context_feed(context, ids, 1, 1, &logits, &test_error), BP_INVALID,
                 "11 tokens don't fit");
    for (uint32_t rows = 1; rows <= 4; rows++) {
        assert_ok(bp_context_rewind(context, rows, &test_error));
        assert_fails(bp_context_feed(context, (int32_t[]){1, 99999}, 2, 1, &logits, &test_error),
                     BP_INVALID, "outside");
        assert_ok(bp_context_feed(context, ids + rows, 10 - rows, rows, &logits, &test_error));
        for (size_t i = 0; i < rows; i++)
            assert_true(fabsf(logits[i * bp_context_about(context)->vocabulary_size + 7] -
                              one_by_one[10 - rows + i]) < 2e-3F);
    }
    bp_context_destroy(context);
    bp_model_close(model);
    stop_host(host);
}

TEST(weights_are_packed_bit_by_bit_with_the_same_results) {
    bp_host *host;
    bp_model *model;
    bp_context *context;
    const float *logits;
    uint32_t remaining;
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &host));
    assert_ok(bp_model_open(TEST_MODELS "/llama-q6_k.gguf", &model, &test_error));
    assert_ok(bp_context_create(host, model, NULL, &context, &test_error));
    assert_ok(bp_context_feed(context, &(int32_t){9}, 1, 1, &logits, &test_error));
    float first = logits[7];
    assert_ok(bp_session_pack(bp_context_session(context), 0, &remaining, &test_error));
    assert_int_equal(remaining, 15); /* Every matrix but the embedding table. */
    for (int step = 0; remaining; step++) {
        assert_true(step < 100000);
        assert_ok(bp_context_rewind(context, 0, &test_error));
        assert_ok(bp_context_feed(context, &(int32_t){9}, 1, 1, &logits, &test_error));
        assert_true(logits[7] == first);
        assert_ok(bp_session_pack(bp_context_session(context), 0, &remaining, &test_error));
    }
    bp_context_destroy(context);
    bp_model_close(model);
    stop_host(host);
}

/* Rings and recurrent state can't simply drop tokens. Some feeds are cancelled on the way. */
TEST(random_rewinds_give_the_logits_of_a_fresh_context) {
    enum { LENGTH = 200 };
    static const char *const paths[] = {TEST_MODELS "/gemma3", TEST_MODELS "/mamba"};
    const bp_context_options options = {
        .size = sizeof options, .length = LENGTH, .batch = 24, .activations = BP_ACTIVATIONS_F32};
    bp_host *host;
    uint64_t random = 1;
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &host));
    for (size_t m = 0; m < COUNT_OF(paths); m++) {
        bp_model *model;
        bp_context *context, *fresh;
        int32_t ids[LENGTH];
        assert_ok(bp_model_open(paths[m], &model, &test_error));
        assert_ok(bp_context_create(host, model, &options, &context, &test_error));
        for (uint32_t round = 0, used = 0; round < 40; round++) {
            const float *logits, *wanted;
            used -= (uint32_t)(next_random(&random) % (MIN(used, round % 3 ? 30 : LENGTH) + 1));
            used = MIN(used, LENGTH - 1);
            uint32_t count = 1 + (uint32_t)(next_random(&random) % MIN(LENGTH - used, 90));
            for (uint32_t i = 0; i < count; i++)
                ids[used + i] = (int32_t)(next_random(&random) % 400);
            assert_ok(bp_context_rewind(context, used, &test_error));
            if (round % 4 == 3) {
                bp_session_cancel(bp_context_session(context));
                assert_fails(bp_context_feed(context, ids + used, count, 1, &logits, &test_error),
                             BP_CANCELLED, "cancelled");
            }
            assert_ok(bp_context_feed(context, ids + used, count, 1, &logits, &test_error));
            used += count;
            assert_memory_equal(bp_context_tokens(context), ids, used * sizeof *ids);
            assert_ok(bp_context_create(host, model, &options, &fresh, &test_error));
            assert_ok(bp_context_feed(fresh, ids, used, 1, &wanted, &test_error));
            for (int i = 0; i < 400; i++)
                assert_float_equal(logits[i], wanted[i], 1e-4);
            bp_context_destroy(fresh);
        }
        bp_context_destroy(context);
        bp_model_close(model);
    }
    stop_host(host);
}

TEST(what_a_later_version_may_define_is_refused) {
    bp_sampler *sampler;
    bp_sampler_options sampling = {.size = sizeof sampling, .reserved = 1};
    assert_fails(bp_sampler_create(&sampling, 9, &sampler, &test_error), BP_UNSUPPORTED, "newer");
    char *path;
    bp_pull_options pulling = {.size = sizeof pulling, .flags = 2};
    assert_fails(bp_pull("", &pulling, &path, &test_error), BP_UNSUPPORTED, "newer");

    bp_session *session;
    bp_resource weight;
    bp_source source = {.size = sizeof source, .reserved = 1, .data = likely};
    assert_ok(bp_session_create(NULL, &session, &test_error));
    assert_fails(bp_session_add_weight(session, "w", BP_TYPE_F32, bp_shape1(1), &source, &weight,
                                       &test_error),
                 BP_UNSUPPORTED, "newer");
    bp_session_destroy(session);

    bp_model *model;
    bp_tokenizer *tokenizer;
    int32_t *ids;
    size_t count;
    assert_ok(bp_model_open(TEST_MODELS "/gpt2", &model, &test_error));
    assert_ok(bp_tokenizer_create(model, &tokenizer, &test_error));
    assert_fails(bp_tokenize(tokenizer, "a", 1, 4, &ids, &count, &test_error), BP_UNSUPPORTED,
                 "newer");
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sampler_gives_its_distribution),
        cmocka_unit_test(top_k_keeps_exactly_the_likeliest),
        cmocka_unit_test(bad_logits_and_options_are_errors),
        cmocka_unit_test(what_a_later_version_may_define_is_refused),
        cmocka_unit_test(any_bytes_tokenize_and_stream_as_whole_characters),
        cmocka_unit_test(weights_are_packed_bit_by_bit_with_the_same_results),
        cmocka_unit_test(any_way_of_feeding_gives_the_same_logits),
        cmocka_unit_test(random_rewinds_give_the_logits_of_a_fresh_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
