/* An embedder goes on after whatever fails: an allocation, a device, or a caller's patience. */
#include <backplane/engine.h>

#include "tests/support/allocator.h"
#include "tests/support/harness.h"

enum { TEXTS = 3, DIMENSIONS = 32 };

#define ON_THE_CPU SETTINGS("host.devices=cpu", "plugin.cpu.threads=1")

static const bp_embedding_input inputs[TEXTS] = {
    {.text = "Mars is red.", .length = 12}, {.text = "", .length = 0}, {.text = "Hi", .length = 2}};
static float expected[TEXTS * DIMENSIONS];

typedef struct {
    bp_host *host;
    bp_model *model;
    bp_embedder *embedder;
} running_embedder;

static running_embedder start(const char *const *settings) {
    const bp_embedder_options options = {
        .size = sizeof options, .batch = 8, .activations = BP_ACTIVATIONS_F32};
    running_embedder run;
    assert_ok(start_host(settings, &run.host));
    assert_ok(bp_model_open(TEST_MODELS "/bert", &run.model, &test_error));
    assert_ok(bp_embedder_create(run.host, run.model, &options, &run.embedder, &test_error));
    return run;
}

static void stop(running_embedder run) {
    bp_embedder_destroy(run.embedder);
    bp_model_close(run.model);
    stop_host(run.host);
}

static bp_status embed_and_compare(bp_embedder *embedder) {
    float vectors[TEXTS * DIMENSIONS];
    TRY(bp_embed(embedder, inputs, TEXTS, NULL, vectors, NULL, &test_error));

    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        assert_float_equal(vectors[i], expected[i], 1e-5);
    return BP_OK;
}

static int find_expected(void **unused) {
    (void)unused;
    running_embedder run = start(ON_THE_CPU);
    assert_ok(bp_embed(run.embedder, inputs, TEXTS, NULL, expected, NULL, &test_error));
    stop(run);
    return 0;
}

TEST(each_allocation_of_a_call_may_fail) {
    allocator = (allocator_state){0};
    running_embedder run = start(ON_THE_CPU);

    bool was_reached = true;
    for (uint64_t call = 1; was_reached; call++) {
        allocator.failing_call = allocator.calls + call;
        bp_status status = embed_and_compare(run.embedder);
        was_reached = allocator.calls >= allocator.failing_call;
        assert_true(status == BP_OK || (was_reached && status == BP_OUT_OF_MEMORY));
    }

    allocator.failing_call = 0;
    stop(run);
    assert_int_equal(allocator.live, 0);
}

TEST(a_lost_device_changes_no_result) {
    unsigned losses = 0;
    for (unsigned call = 10; call < 130; call += 7) {
        char which_call[48];
        format_into(which_call, sizeof which_call, "plugin.mock.fail_call=%u", call);
        running_embedder run =
            start(SETTINGS(which_call, "plugin.mock.fail_status=5", "plugin.cpu.threads=1"));

        assert_ok(embed_and_compare(run.embedder));
        assert_ok(embed_and_compare(run.embedder));
        losses += bp_session_usage(bp_embedder_session(run.embedder), 0)->budget_bytes == 0;
        stop(run);
    }
    assert_true(losses > 2);
}

static bp_status give_up(void *user, size_t done, bp_error *error) {
    *(size_t *)user = done;
    return FAIL(error, BP_CANCELLED, "enough");
}

TEST(a_failed_check_stops_the_work) {
    enum { MANY = 100000 };
    bp_embedding_input *many = NEW_ARRAY(bp_embedding_input, MANY);
    float *values = NEW_ARRAY(float, MANY);
    assert_true(many && values);

    static const int32_t ids[8] = {2, 9, 9, 9, 9, 9, 9, 3};
    for (size_t i = 0; i < MANY; i++)
        many[i] = (bp_embedding_input){.ids = ids, .length = COUNT_OF(ids)};

    size_t done = MANY;
    const bp_embedding_options options = {
        .size = sizeof options, .dimensions = 1, .check = give_up, .user = &done};
    running_embedder run = start(ON_THE_CPU);
    assert_fails(bp_embed(run.embedder, many, MANY, &options, values, NULL, &test_error),
                 BP_CANCELLED, "enough");
    assert_true(done < MANY && values[MANY - 1] == 0);

    assert_ok(embed_and_compare(run.embedder));
    stop(run);
    free(many);
    free(values);
}

TEST(calls_that_do_not_suit_it_are_refused) {
    running_embedder run = start(ON_THE_CPU);
    float vectors[TEXTS * DIMENSIONS];
    assert_int_equal(bp_model_task(run.model), BP_TASK_EMBED);
    assert_fails(bp_rerank(run.embedder, inputs, inputs, TEXTS, NULL, vectors, NULL, &test_error),
                 BP_UNSUPPORTED, "can't rerank");

    const bp_embedding_options newer = {.size = sizeof newer, .flags = 1 << 20};
    assert_fails(bp_embed(run.embedder, inputs, TEXTS, &newer, vectors, NULL, &test_error),
                 BP_UNSUPPORTED, "newer");

    bp_embedder *inspector;
    assert_ok(bp_embedder_create(NULL, run.model, NULL, &inspector, &test_error));
    assert_int_equal(bp_embedder_about(inspector)->dimensions, DIMENSIONS);
    assert_fails(bp_embed(inspector, inputs, TEXTS, NULL, vectors, NULL, &test_error), BP_INVALID,
                 "no host");
    bp_embedder_destroy(inspector);
    stop(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_of_a_call_may_fail),
        cmocka_unit_test(a_lost_device_changes_no_result),
        cmocka_unit_test(a_failed_check_stops_the_work),
        cmocka_unit_test(calls_that_do_not_suit_it_are_refused),
    };
    return cmocka_run_group_tests(tests, find_expected, NULL);
}
