/* Loses a device at each plugin call of a generation in turn. */
#include <backplane/model.h>

#include "tests/support/harness.h"

enum { PROMPT = 40, GENERATED = 3 };

static bp_status generate(bp_host *host, const bp_model *model, float *firsts) {
    const bp_context_options options = {
        .size = sizeof options, .length = 64, .batch = 16, .activations = BP_ACTIVATIONS_F32};
    bp_context *context;
    int32_t ids[PROMPT + GENERATED];
    for (int32_t i = 0; i < PROMPT + GENERATED; i++)
        ids[i] = 7 * i + 3;
    bp_status status = bp_context_create(host, model, &options, &context, &test_error);
    for (int step = 0; status == BP_OK && step <= GENERATED; step++) {
        const float *logits;
        status = step
                     ? bp_context_feed(context, ids + PROMPT + step - 1, 1, 1, &logits, &test_error)
                     : bp_context_feed(context, ids, PROMPT, 1, &logits, &test_error);
        firsts[step] = status == BP_OK ? logits[0] : 0;
    }
    bp_context_destroy(context);
    return status;
}

/* Returns how many generations failed. */
static unsigned lose_at_each_call(const char *path, const char *const *settings) {
    float wanted[GENERATED + 1], firsts[GENERATED + 1];
    bp_host *host;
    bp_model *model;
    unsigned recovered = 0, failed = 0;
    assert_ok(bp_model_open(path, &model, &test_error));
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &host));
    assert_ok(generate(host, model, wanted));
    stop_host(host);
    for (unsigned call = 1, reached = true; reached; call++) {
        char which[64];
        const char *all[16] = {which, "plugin.mock.fail_status=5"};
        for (size_t i = 0; settings[i]; i++)
            all[2 + i] = settings[i];
        format_into(which, sizeof which, "plugin.mock.fail_call=%u", call);
        bp_status status = start_host(all, &host);
        if (status == BP_OK)
            status = generate(host, model, firsts);
        if (status != BP_OK)
            assert_contains(test_error.message, "mock");
        for (int i = 0; status == BP_OK && i <= GENERATED; i++)
            assert_float_equal(firsts[i], wanted[i], 1e-4);
        reached = strstr(test_log, "failing now") != NULL;
        recovered += strstr(test_log, "warning: a device was lost") != NULL;
        failed += status != BP_OK;
        stop_host(host);
    }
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
    assert_int_equal(
        lose_at_each_call(TEST_MODELS "/qwen3moe", SETTINGS(STREAMING, "placement.*_exps*=cpu")),
        0);
}

TEST(with_nowhere_to_go) {
    const char *path = TEST_MODELS "/llama-f16.gguf";
    assert_true(lose_at_each_call(path, SETTINGS("host.devices=mock")) > 20);
    assert_true(lose_at_each_call(path, SETTINGS("host.strict=yes")) > 20);
    assert_true(lose_at_each_call(path, SETTINGS("host.devices=mock", "plugin.mock.devices=2",
                                                 "device.mock.memory=250 KiB")) > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(across_two_cards_and_the_cpu),
                                       cmocka_unit_test(while_weights_stream),
                                       cmocka_unit_test(with_nowhere_to_go)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
