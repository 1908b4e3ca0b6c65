/* Feeding and rewinding a context. */
#include <backplane/model.h>
#include <math.h>

#include "tests/support/harness.h"

enum { VOCABULARY = 400, LONGEST_TEXT = 200 };

typedef struct {
    bp_host *host;
    bp_model *model;
    const bp_context_options *options;
    bp_context *context;
} running_model;

static running_model start(const char *path, const bp_context_options *options) {
    running_model run = {.options = options};
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &run.host));
    assert_ok(bp_model_open(path, &run.model, &test_error));
    assert_ok(bp_context_create(run.host, run.model, options, &run.context, &test_error));
    return run;
}

static void stop(running_model run) {
    bp_context_destroy(run.context);
    bp_model_close(run.model);
    stop_host(run.host);
}

static const float *feed(bp_context *context, const int32_t *ids, size_t count, uint32_t rows) {
    const float *logits;
    assert_ok(bp_context_feed(context, ids, count, rows, &logits, &test_error));
    return logits;
}

static void assert_like_a_fresh_context(const running_model *run, const int32_t *ids, size_t count,
                                        const float *logits) {
    bp_context *fresh;
    assert_ok(bp_context_create(run->host, run->model, run->options, &fresh, &test_error));

    const float *wanted = feed(fresh, ids, count, 1);
    for (int i = 0; i < VOCABULARY; i++)
        assert_float_equal(logits[i], wanted[i], 1e-4);
    bp_context_destroy(fresh);
}

TEST(any_way_of_feeding_gives_the_same_logits) {
    const int32_t ids[10] = {5, 90, 17, 200, 3, 3, 64, 150, 9, 31};
    const bp_context_options options = {.size = sizeof options, .length = 10, .batch = 4};
    running_model run = start(TEST_MODELS "/llama", &options);

    float one_by_one[10];
    for (size_t i = 0; i < 10; i++)
        one_by_one[i] = feed(run.context, ids + i, 1, 1)[7];

    const float *logits;
    assert_fails(bp_context_feed(run.context, ids, 1, 1, &logits, &test_error), BP_INVALID,
                 "11 tokens don't fit");

    for (uint32_t rows = 1; rows <= 4; rows++) {
        assert_ok(bp_context_rewind(run.context, rows, &test_error));
        assert_fails(
            bp_context_feed(run.context, (int32_t[]){1, 99999}, 2, 1, &logits, &test_error),
            BP_INVALID, "outside");

        logits = feed(run.context, ids + rows, 10 - rows, rows);
        for (size_t i = 0; i < rows; i++)
            assert_true(fabsf(logits[i * VOCABULARY + 7] - one_by_one[10 - rows + i]) < 2e-3F);
    }
    stop(run);
}

TEST(weights_are_packed_bit_by_bit_with_the_same_results) {
    const int32_t id = 9;
    running_model run = start(TEST_MODELS "/llama-q6_k.gguf", NULL);
    bp_session *session = bp_context_session(run.context);
    float first = feed(run.context, &id, 1, 1)[7];

    uint32_t remaining;
    assert_ok(bp_session_pack(session, 0, &remaining, &test_error));
    assert_int_equal(remaining, 15); /* Every matrix but the embedding table. */

    for (int step = 0; remaining; step++) {
        assert_true(step < 100000);
        assert_ok(bp_context_rewind(run.context, 0, &test_error));
        assert_true(feed(run.context, &id, 1, 1)[7] == first);
        assert_ok(bp_session_pack(session, 0, &remaining, &test_error));
    }
    stop(run);
}

static uint32_t random_below(uint64_t *random, uint32_t limit) {
    return (uint32_t)(next_random(random) % limit);
}

static void assert_feed_is_cancelled(bp_context *context, const int32_t *ids, size_t count) {
    const float *logits;
    bp_session_cancel(bp_context_session(context));
    assert_fails(bp_context_feed(context, ids, count, 1, &logits, &test_error), BP_CANCELLED,
                 "cancelled");
}

static void rewind_at_random(const char *path) {
    const bp_context_options options = {.size = sizeof options,
                                        .length = LONGEST_TEXT,
                                        .batch = 24,
                                        .activations = BP_ACTIVATIONS_F32};
    running_model run = start(path, &options);
    int32_t ids[LONGEST_TEXT];
    uint64_t random = 1;
    uint32_t used = 0;

    for (uint32_t round = 0; round < 40; round++) {
        uint32_t furthest_back = round % 3 ? 30 : LONGEST_TEXT;
        used -= random_below(&random, MIN(used, furthest_back) + 1);
        used = MIN(used, LONGEST_TEXT - 1);
        assert_ok(bp_context_rewind(run.context, used, &test_error));

        uint32_t count = 1 + random_below(&random, MIN(LONGEST_TEXT - used, 90));
        for (uint32_t i = 0; i < count; i++)
            ids[used + i] = (int32_t)random_below(&random, VOCABULARY);
        if (round % 4 == 3)
            assert_feed_is_cancelled(run.context, ids + used, count);

        const float *logits = feed(run.context, ids + used, count, 1);
        used += count;
        assert_memory_equal(bp_context_tokens(run.context), ids, used * sizeof *ids);
        assert_like_a_fresh_context(&run, ids, used, logits);
    }
    stop(run);
}

/* Rings, recurrent state and LongRoPE can't simply drop tokens. */
TEST(random_rewinds_give_the_logits_of_a_fresh_context) {
    rewind_at_random(TEST_MODELS "/gemma3");
    rewind_at_random(TEST_MODELS "/mamba");
    rewind_at_random(TEST_MODELS "/phi");
}

/* A fresh context's logits on both sides of the boundary are held to Transformers' elsewhere. */
TEST(longrope_gives_each_row_what_its_own_prefix_would) {
    enum { BOUNDARY = 64, FIRST = BOUNDARY - 3, ROWS = 6 };
    const bp_context_options options = {
        .size = sizeof options, .length = 128, .batch = 16, .activations = BP_ACTIVATIONS_F32};
    running_model run = start(TEST_MODELS "/phi", &options);
    int32_t ids[FIRST + ROWS];
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = (int32_t)(i * i % VOCABULARY);

    const float *rows = feed(run.context, ids, FIRST + ROWS, ROWS);
    for (size_t i = 0; i < ROWS; i++)
        assert_like_a_fresh_context(&run, ids, FIRST + i + 1, rows + i * VOCABULARY);

    assert_ok(bp_context_rewind(run.context, FIRST, &test_error));
    for (size_t at = FIRST; at < FIRST + ROWS; at++)
        assert_like_a_fresh_context(&run, ids, at + 1, feed(run.context, ids + at, 1, 1));
    stop(run);
}

TEST(a_source_from_a_later_version_is_refused) {
    const float value = 1;
    bp_source source = {.size = sizeof source, .reserved = 1, .data = &value};
    bp_session *session;
    bp_resource weight;
    assert_ok(bp_session_create(NULL, &session, &test_error));
    assert_fails(bp_session_add_weight(session, "w", BP_TYPE_F32, bp_shape1(1), &source, &weight,
                                       &test_error),
                 BP_UNSUPPORTED, "newer");
    bp_session_destroy(session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_way_of_feeding_gives_the_same_logits),
        cmocka_unit_test(weights_are_packed_bit_by_bit_with_the_same_results),
        cmocka_unit_test(random_rewinds_give_the_logits_of_a_fresh_context),
        cmocka_unit_test(longrope_gives_each_row_what_its_own_prefix_would),
        cmocka_unit_test(a_source_from_a_later_version_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
