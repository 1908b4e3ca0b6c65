/* Loses a device at each plugin call of a generation in turn. */
#include <backplane/model.h>

#include "tests/support/harness.h"

enum { PROMPT = 40, GENERATED = 3, STEPS = 1 + GENERATED };

/* Feeds a prompt and then single tokens, and keeps the first logit of each step. */
static bp_status feed_steps(bp_context *context, float logits[STEPS]) {
    int32_t ids[PROMPT + GENERATED];
    for (int32_t i = 0; i < PROMPT + GENERATED; i++)
        ids[i] = 7 * i + 3;

    size_t fed = 0;
    for (int step = 0; step < STEPS; step++) {
        size_t count = step == 0 ? PROMPT : 1;
        const float *row;
        TRY(bp_context_feed(context, ids + fed, count, 1, &row, &test_error));
        logits[step] = row[0];
        fed += count;
    }
    return BP_OK;
}

static bp_status generate(const bp_model *model, const char *const *settings, float logits[STEPS]) {
    const bp_context_options options = {
        .size = sizeof options, .length = 64, .batch = 16, .activations = BP_ACTIVATIONS_F32};
    bp_host *host;
    bp_context *context = NULL;

    bp_status status = start_host(settings, &host);
    if (status == BP_OK)
        status = bp_context_create(host, model, &options, &context, &test_error);
    if (status == BP_OK)
        status = feed_steps(context, logits);

    bp_context_destroy(context);
    stop_host(host);
    return status;
}

/* Whether it got to the end, which it must do with the right logits. */
static bool survives_loss_at(unsigned call, const bp_model *model, const char *const *settings,
                             const float expected[STEPS]) {
    char which_call[64];
    format_into(which_call, sizeof which_call, "plugin.mock.fail_call=%u", call);
    const char *all[16] = {which_call, "plugin.mock.fail_status=5"};
    for (size_t i = 0; settings[i]; i++)
        all[2 + i] = settings[i];

    float logits[STEPS] = {0};
    if (generate(model, all, logits) != BP_OK) {
        assert_contains(test_error.message, "mock");
        return false;
    }

    for (int step = 0; step < STEPS; step++)
        assert_float_equal(logits[step], expected[step], 1e-4);
    return true;
}

/* Returns how many generations failed. */
static unsigned lose_at_each_call(const char *path, const char *const *settings) {
    bp_model *model;
    float expected[STEPS] = {0};
    assert_ok(bp_model_open(path, &model, &test_error));
    assert_ok(generate(model, SETTINGS("host.devices=cpu"), expected));

    unsigned recovered = 0;
    unsigned failed = 0;
    unsigned call = 0;
    do {
        failed += !survives_loss_at(++call, model, settings, expected);
        recovered += strstr(test_log, "warning: a device was lost") != NULL;
    } while (strstr(test_log, "failing now"));

    bp_model_close(model);
    assert_true(recovered + failed > 20);
    return failed;
}

TEST(across_two_cards_and_the_cpu) {
    const char *const *settings = SETTINGS("plugin.mock.devices=2", "device.mock.memory=140 KiB");
    assert_int_equal(lose_at_each_call(TEST_MODELS "/llama-f16.gguf", settings), 0);
    assert_int_equal(lose_at_each_call(TEST_MODELS "/mamba", settings), 0);
}

TEST(while_weights_stream) {
    const char *const *settings = SETTINGS(STREAMING, "placement.*_exps*=cpu");
    assert_int_equal(lose_at_each_call(TEST_MODELS "/qwen3moe", settings), 0);
}

TEST(with_nowhere_to_go) {
    const char *path = TEST_MODELS "/llama-f16.gguf";
    assert_true(lose_at_each_call(path, SETTINGS("host.devices=mock")) > 20);
    assert_true(lose_at_each_call(path, SETTINGS("host.strict=yes")) > 20);
    assert_true(lose_at_each_call(path, SETTINGS("host.devices=mock", "plugin.mock.devices=2",
                                                 "device.mock.memory=250 KiB")) > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(across_two_cards_and_the_cpu),
        cmocka_unit_test(while_weights_stream),
        cmocka_unit_test(with_nowhere_to_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
