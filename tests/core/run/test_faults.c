/* Fails each allocation and each plugin call in turn. The failing request must say why, the same
 * request must then work, and nothing may leak. The libraries and both plugins are linked to the
 * counting allocator. */
#include <backplane/model.h>
#include <math.h>

#include "tests/support/allocator.h"
#include "tests/support/harness.h"

static unsigned failures;

/* Repeats a request that fails, after `undo`. There is only one fault, so the second try must
 * succeed. */
#define REQUEST_OR_UNDO(call, undo)                                                                \
    do {                                                                                           \
        test_error.message[0] = 0;                                                                 \
        if ((call) != BP_OK) {                                                                     \
            assert_true(test_error.message[0]);                                                    \
            failures++;                                                                            \
            undo;                                                                                  \
            assert_ok(call);                                                                       \
        }                                                                                          \
    } while (0)
#define REQUEST(call) REQUEST_OR_UNDO(call, (void)0)

/* A fault while a plugin or device starts is no error: the host says so and goes on without it. */
static bool went_on_without(const bp_host *host) {
    for (uint32_t i = 0; bp_host_device(host, i); i++) {
        if (strstr(bp_host_device(host, i)->reason, "cannot query"))
            return true;
    }

    /* Planning again with less may find nothing, which has then been counted as the failure. */
    return strstr(test_log, "failed to start") || strstr(test_log, "going on without") ||
           (strstr(test_log, "planning again") && !failures);
}

static void run_net(bp_host *host) {
    test_net net;
    REQUEST_OR_UNDO(net_create(host, &net), net_destroy(&net));
    REQUEST(net_build(&net, 1));
    REQUEST(bp_session_place(net.session, &net.graph, 1, &test_error));

    /* A larger graph than the placed one makes the pools grow. */
    REQUEST(net_build(&net, 4));
    REQUEST(net_run(&net, 0));
    assert_net_is_right(&net);

    REQUEST(net_build(&net, 1));
    REQUEST(net_run(&net, 4));
    assert_net_is_right(&net);
    net_destroy(&net);
}

#define SPLIT                                                                                      \
    "plugin.mock.devices=2", "device.mock.memory=48 KiB", "plugin.mock.decline=39",                \
        "plugin.cpu.pack=yes"

static void use_split_net(void) {
    bp_host *host;
    REQUEST(start_host(SETTINGS(SPLIT), &host));

    /* With the CPU plugin gone, nothing has room for the net. */
    if (!strstr(test_log, "cpu-counted.so: it failed to start")) {
        bp_session *probe;
        REQUEST(bp_session_create(host, &probe, &test_error));
        run_net(host);
        bp_session_destroy(probe);
    }

    failures += went_on_without(host);
    stop_host(host);
}

static void fail_each_allocation(void (*scenario)(void), unsigned at_least) {
    allocator = (allocator_state){0};
    scenario();
    uint64_t calls = allocator.calls;
    assert_true(calls >= at_least);

    unsigned unnoticed = 0;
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

static void stream_net(bp_host *host, test_net *net) {
    uint32_t remaining;
    REQUEST_OR_UNDO(net_create(host, net), net_destroy(net));
    REQUEST(net_build(net, 8));
    REQUEST(bp_session_place(net->session, &net->graph, 1, &test_error));
    REQUEST(bp_session_pack(net->session, UINT64_MAX, &remaining, &test_error));

    REQUEST(net_run(net, 0));
    assert_net_is_right(net);
}

static void use_shared_nets(void) {
    /* The host's own faults are tried above, and would leave it without a device that these need.
     */
    const uint64_t failing_call = allocator.failing_call;
    bp_host *host;
    bp_session *opener;
    allocator.failing_call = 0;
    assert_ok(start_host(
        SETTINGS(STREAMING, "placement.matrix=cpu", "plugin.mock.pack=no", "plugin.cpu.pack=no"),
        &host));
    assert_ok(bp_session_create(host, &opener, &test_error));
    allocator.calls = 0;
    allocator.failing_call = failing_call;

    test_net nets[2];
    net_owner = nets;
    stream_net(host, &nets[0]);
    stream_net(host, &nets[1]);
    net_owner = NULL;

    net_destroy(&nets[0]);
    net_destroy(&nets[1]);
    failures += went_on_without(host);
    bp_session_destroy(opener);
    stop_host(host);
}

TEST(each_allocation_of_sessions_that_share_weights) {
    fail_each_allocation(use_shared_nets, 300);
}

/* All that it takes to generate text. */
typedef struct {
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_context *context;
    bp_sampler *sampler;
    bp_text_stream *stream;
} generator;

static void open_generator(generator *parts, const char *path) {
    REQUEST(
        start_host(SETTINGS("host.devices=cpu", "host.disable=mock,mock-counted"), &parts->host));
    REQUEST(bp_model_open(path, &parts->model, &test_error));
    REQUEST(bp_tokenizer_create(parts->model, &parts->tokenizer, &test_error));
    REQUEST(bp_text_stream_create(parts->tokenizer, &parts->stream, &test_error));

    const bp_context_options sizes = {.size = sizeof sizes, .length = 16};
    REQUEST(bp_context_create(parts->host, parts->model, &sizes, &parts->context, &test_error));

    const bp_sampler_options sampling = {.size = sizeof sampling, .repeat_penalty = 2};
    uint32_t vocabulary_size = bp_context_about(parts->context)->vocabulary_size;
    REQUEST(bp_sampler_create(&sampling, vocabulary_size, &parts->sampler, &test_error));
}

static void close_generator(generator *parts) {
    bp_text_stream_destroy(parts->stream);
    bp_sampler_destroy(parts->sampler);
    bp_context_destroy(parts->context);
    bp_tokenizer_destroy(parts->tokenizer);
    bp_model_close(parts->model);
    stop_host(parts->host);
}

/* The logits must be those of the run without a fault. */
static const float *feed_prompt(const generator *parts) {
    int32_t *ids;
    size_t count;
    const float *logits;
    REQUEST(
        bp_tokenize(parts->tokenizer, "the cache", 9, BP_TOKENIZE_BOS, &ids, &count, &test_error));
    REQUEST(bp_context_feed(parts->context, ids, count, 1, &logits, &test_error));
    bp_free(ids);

    static float expected;
    if (!allocator.failing_call)
        expected = logits[0];
    assert_true(fabsf(logits[0] - expected) < 1e-4F);
    assert_int_equal(bp_context_about(parts->context)->used, count);
    return logits;
}

static void assert_a_step_allocates_nothing(const generator *parts, const float *logits) {
    uint64_t calls_before = allocator.calls;
    int32_t id;
    size_t length;

    assert_ok(bp_sample(parts->sampler, logits, &id, &test_error));
    assert_non_null(bp_text_stream_push(parts->stream, id, &length));
    assert_ok(bp_context_feed(parts->context, &id, 1, 1, &logits, &test_error));
    assert_int_equal(allocator.calls, calls_before);
}

static void use_model(const char *path) {
    generator parts;
    open_generator(&parts, path);
    const float *logits = feed_prompt(&parts);
    int32_t id;
    REQUEST(bp_sample(parts.sampler, logits, &id, &test_error));

    uint32_t remaining;
    REQUEST(
        bp_session_pack(bp_context_session(parts.context), UINT64_MAX, &remaining, &test_error));
    assert_int_equal(remaining, 0);

    REQUEST(bp_context_feed(parts.context, &id, 1, 1, &logits, &test_error));
    assert_a_step_allocates_nothing(&parts, logits);
    close_generator(&parts);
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

    REQUEST(bp_model_open(TEST_MODELS "/phi", &model, &test_error));
    REQUEST(bp_quantize(model, path, &how, &bytes, &test_error));

    REQUEST(bp_tokenizer_create(model, &tokenizer, &test_error));
    REQUEST(
        bp_chat_template_create(tokenizer, "{{ messages[0].role * 9999 }}", &chat, &test_error));
    REQUEST(bp_chat_render(chat, "[{\"role\": \"user\"}]", &prompt, &test_error));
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

static bool has_lost_a_cache(const test_net *net) {
    for (int layer = 0; layer < NET_LAYERS; layer++) {
        if (bp_session_lost_state(net->session, net->caches[layer]))
            return true;
    }
    return false;
}

/* The session goes on without the device, and says which caches went with it. */
static void run_net_through_loss(bp_host *host) {
    test_net net;
    REQUEST_OR_UNDO(net_create(host, &net), net_destroy(&net));

    for (uint32_t position = 0; position < 3;) {
        assert_ok(net_build(&net, 1));
        bp_status status = net_run(&net, position);
        if (status == BP_OK) {
            assert_net_is_right(&net);
            position++;
            continue;
        }

        assert_int_equal(status, BP_DEVICE_LOST);
        assert_contains(test_log, "warning: a device was lost");
        failures++;
        if (has_lost_a_cache(&net))
            position = 0;
    }
    net_destroy(&net);
}

/* Returns whether the scenario made so many calls. */
static bool fail_one_call(unsigned call, bp_status status, void (*scenario)(bp_host *host)) {
    char which[64], how[64];
    format_into(which, sizeof which, "plugin.mock.fail_call=%u", call);
    format_into(how, sizeof how, "plugin.mock.fail_status=%d", status);
    allocator = (allocator_state){0};
    failures = 0;

    bp_host *host;
    assert_ok(start_host(SETTINGS(SPLIT, which, how), &host));
    scenario(host);

    bool was_reached = strstr(test_log, "failing now") != NULL;
    assert_int_equal(failures + went_on_without(host), was_reached);
    stop_host(host);
    assert_int_equal(allocator.live, 0);
    return was_reached;
}

static void fail_each_call(bp_status status, void (*scenario)(bp_host *host)) {
    unsigned call = 1;
    while (fail_one_call(call, status, scenario))
        call++;
    assert_true(call > 40);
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
        cmocka_unit_test(each_allocation_of_sessions_that_share_weights),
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
