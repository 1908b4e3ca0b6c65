/* Fails each allocation and each plugin call in turn. The failing request must say why, the same
 * request must then work, and nothing may leak. The libraries and both plugins are linked to the
 * counting allocator. */
#include <backplane/model.h>
#include <math.h>

#include "tests/support/allocator.h"
#include "tests/support/harness.h"

static unsigned failures;

/* Repeats a request that fails. There is only one fault, so the second try must succeed. */
#define REQUEST(call, undo)                                                                        \
    do {                                                                                           \
        test_error.message[0] = 0;                                                                 \
        if ((call) != BP_OK) {                                                                     \
            assert_true(test_error.message[0]);                                                    \
            failures++;                                                                            \
            undo;                                                                                  \
            assert_ok(call);                                                                       \
        }                                                                                          \
    } while (0)

/* A fault while a plugin or device starts is no error: the host says so and goes on without it. */
static bool went_on_without(const bp_host *host) {
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(host, i)); i++)
        if (strstr(device->reason, "cannot query"))
            return true;
    /* Planning again with less may find nothing, which has then been counted as the failure. */
    return strstr(test_log, "failed to start") || strstr(test_log, "going on without") ||
           (strstr(test_log, "planning again") && !failures);
}

static void run_net(bp_host *host) {
    test_net net;
    REQUEST(net_create(host, &net), net_destroy(&net));
    REQUEST(net_build(&net, 1), );
    REQUEST(bp_session_place(net.session, &net.graph, 1, &test_error), );
    /* A larger graph than the placed one makes the pools grow. */
    REQUEST(net_build(&net, 4), );
    REQUEST(net_run(&net, 0), );
    assert_net_is_right(&net);
    REQUEST(net_build(&net, 1), );
    REQUEST(net_run(&net, 4), );
    assert_net_is_right(&net);
    net_destroy(&net);
}

#define SPLIT                                                                                      \
    "plugin.mock.devices=2", "device.mock.memory=48 KiB", "plugin.mock.decline=39",                \
        "plugin.cpu.pack=yes"

static void use_split_net(void) {
    bp_host *host;
    REQUEST(start_host(SETTINGS(SPLIT), &host), );
    /* With the CPU plugin gone, nothing has room for the net. */
    if (!strstr(test_log, "cpu-counted.so: it failed to start")) {
        bp_session *probe;
        REQUEST(bp_session_create(host, &probe, &test_error), );
        run_net(host);
        bp_session_destroy(probe);
    }
    failures += went_on_without(host);
    stop_host(host);
}

static void fail_each_allocation(void (*scenario)(void), unsigned at_least) {
    unsigned unnoticed = 0;
    allocator = (allocator_state){0};
    scenario();
    uint64_t calls = allocator.calls;
    assert_true(calls >= at_least);
    for (uint64_t call = 1; call <= calls; call++) {
        allocator = (allocator_state){.failing_call = call};
        failures = 0;
        scenario();
        assert_int_equal(allocator.live, 0);
        assert_true(failures <= 1);
        unnoticed += !failures;
    }
    allocator.failing_call = 0;
    /* Only a plugin's choice of packing may do without memory: it then doesn't pack. Three
     * devices are each asked three times. */
    assert_in_range(unnoticed, 0, 9);
}

TEST(each_allocation_of_a_split_graph) {
    fail_each_allocation(use_split_net, 500);
}

static void use_model(const char *path) {
    static float first_logit;
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_context *context;
    bp_sampler *sampler;
    bp_text_stream *stream;
    int32_t *ids, id;
    size_t count;
    const float *logits;
    REQUEST(start_host(SETTINGS("host.devices=cpu", "host.disable=mock,mock-counted"), &host), );
    REQUEST(bp_model_open(path, &model, &test_error), );
    REQUEST(bp_tokenizer_create(model, &tokenizer, &test_error), );
    REQUEST(bp_tokenize(tokenizer, "the cache", 9, BP_TOKENIZE_BOS, &ids, &count, &test_error), );
    REQUEST(
        bp_context_create(host, model,
                          &(bp_context_options){.size = sizeof(bp_context_options), .length = 16},
                          &context, &test_error), );
    REQUEST(bp_context_feed(context, ids, count, 1, &logits, &test_error), );
    first_logit = allocator.failing_call ? first_logit : logits[0];
    assert_true(fabsf(logits[0] - first_logit) < 1e-4F && bp_context_about(context)->used == count);
    REQUEST(bp_sampler_create(
                &(bp_sampler_options){.size = sizeof(bp_sampler_options), .repeat_penalty = 2},
                bp_context_about(context)->vocabulary_size, &sampler, &test_error), );
    REQUEST(bp_text_stream_create(tokenizer, &stream, &test_error), );

    assert_ok(bp_sample(sampler, logits, &id, &test_error));
    uint32_t remaining;
    REQUEST(bp_session_pack(bp_context_session(context), UINT64_MAX, &remaining, &test_error), );
    assert_int_equal(remaining, 0);
    REQUEST(bp_context_feed(context, &id, 1, 1, &logits, &test_error), );

    uint64_t before = allocator.calls;
    assert_ok(bp_sample(sampler, logits, &id, &test_error));
    assert_non_null(bp_text_stream_push(stream, id, &count));
    assert_ok(bp_context_feed(context, &id, 1, 1, &logits, &test_error));
    assert_int_equal(allocator.calls, before); /* A decode step allocates nothing. */

    bp_text_stream_destroy(stream);
    bp_sampler_destroy(sampler);
    bp_context_destroy(context);
    bp_free(ids);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    stop_host(host);
}

static void use_gguf(void) {
    use_model(TEST_MODELS "/llama-f16.gguf");
}

static void use_folder(void) {
    use_model(TEST_MODELS "/gpt2");
}

TEST(each_allocation_of_a_gguf_model) {
    fail_each_allocation(use_gguf, 200);
}

TEST(each_allocation_of_a_folder) {
    fail_each_allocation(use_folder, 200);
}

static void convert_and_chat(void) {
    static const char path[] = TEST_MODELS "/converted";
    const bp_quantize_options how = {.size = sizeof how, .threads = 1, .mix = "q8_0"};
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_chat_template *chat;
    bp_prompt *prompt;
    uint64_t bytes;
    REQUEST(bp_model_open(TEST_MODELS "/phi", &model, &test_error), );
    REQUEST(bp_quantize(model, path, &how, &bytes, &test_error), );
    REQUEST(bp_tokenizer_create(model, &tokenizer, &test_error), );
    REQUEST(
        bp_chat_template_create(tokenizer, "{{ messages[0].role * 9999 }}", &chat, &test_error), );
    REQUEST(bp_chat_render(chat, "[{\"role\": \"user\"}]", &prompt, &test_error), );
    assert_int_equal(prompt->length, 4 * 9999);
    assert_int_equal(remove(path), 0);
    bp_free(prompt);
    bp_chat_template_destroy(chat);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
}

TEST(each_allocation_of_converting_and_chatting) {
    fail_each_allocation(convert_and_chat, 200);
}

/* The session goes on without the device, and says which caches went with it. */
static void run_net_through_loss(bp_host *host) {
    test_net net;
    REQUEST(net_create(host, &net), net_destroy(&net));
    for (uint32_t position = 0; position < 3; position++) {
        assert_ok(net_build(&net, 1));
        bp_status status = net_run(&net, position);
        if (status == BP_OK) {
            assert_net_is_right(&net);
            continue;
        }
        assert_int_equal(status, BP_DEVICE_LOST);
        assert_contains(test_log, "warning: a device was lost");
        failures++;
        bool lost_state = false;
        for (int layer = 0; layer < NET_LAYERS; layer++)
            lost_state |= bp_session_lost_state(net.session, net.caches[layer]);
        position = lost_state ? UINT32_MAX : position - 1;
    }
    net_destroy(&net);
}

static void fail_each_call(bp_status status, void (*scenario)(bp_host *host)) {
    for (unsigned call = 1;; call++) {
        char which[64], how[64];
        bp_host *host;
        format_into(which, sizeof which, "plugin.mock.fail_call=%u", call);
        format_into(how, sizeof how, "plugin.mock.fail_status=%d", status);
        allocator = (allocator_state){0};
        failures = 0;
        assert_ok(start_host(SETTINGS(SPLIT, which, how), &host));
        scenario(host);
        bool reached = strstr(test_log, "failing now");
        assert_int_equal(failures + went_on_without(host), reached);
        stop_host(host);
        assert_int_equal(allocator.live, 0);
        if (!reached) {
            assert_true(call > 40);
            return;
        }
    }
}

TEST(each_plugin_call_failing) {
    fail_each_call(BP_FAILED, run_net);
}

TEST(each_plugin_call_out_of_memory) {
    fail_each_call(BP_OUT_OF_MEMORY, run_net);
}

TEST(each_plugin_call_losing_the_device) {
    fail_each_call(BP_DEVICE_LOST, run_net_through_loss);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_of_a_split_graph),
        cmocka_unit_test(each_allocation_of_a_gguf_model),
        cmocka_unit_test(each_allocation_of_a_folder),
        cmocka_unit_test(each_allocation_of_converting_and_chatting),
        cmocka_unit_test(each_plugin_call_failing),
        cmocka_unit_test(each_plugin_call_out_of_memory),
        cmocka_unit_test(each_plugin_call_losing_the_device),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
