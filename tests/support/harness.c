#include "harness.h"

#include <math.h>

#define MOST_SETTINGS 32

bp_error test_error;
const char test_plugin_path[] = "host.plugin_path=" TEST_PLUGINS;
char test_log[1 << 16];
const void *net_owner;

static float expected_outputs[NET_LENGTH][NET_WIDTH];

static void keep_log(void *user, uint32_t level, const char *message) {
    (void)user;
    size_t length = strlen(test_log);
    format_into(test_log + length, sizeof test_log - length, "%s%s\n",
                level == BP_LOG_WARNING ? "warning: " : "", message);
}

bp_status start_host(const char *const *settings, bp_host **host) {
    const char *all[MOST_SETTINGS + 1] = {test_plugin_path, "plugin.cpu.threads=3",
                                          "plugin.cpu.spin_us=0"};
    for (size_t count = 3; settings && *settings; count++) {
        assert_true(count < MOST_SETTINGS);
        all[count] = *settings++;
    }

    test_log[0] = 0;
    bp_host_options options = {
        .size = sizeof options, .config_file = "/dev/null", .settings = all, .log = keep_log};
    return bp_host_open(&options, host, &test_error);
}

void stop_host(bp_host *host) {
    bp_host_close(host);
    assert_null(strstr(test_log, "violation"));
}

static uint64_t read_counter(const bp_plugin *table, bp_device *device, const char *name) {
    const bp_counters_extension *counters = table->extension(device, BP_COUNTERS_EXTENSION);

    for (uint32_t i = 0;; i++) {
        uint64_t value = 0;
        const char *found = counters->read(device, i, &value);
        if (!found)
            fail_msg("there is no counter '%s'", name);
        else if (strcmp(found, name) == 0)
            return value;
    }
}

uint64_t counter_of(bp_host *host, const char *device, const char *name) {
    uint32_t index = 0;
    while (strcmp(bp_host_device(host, index)->name, device) != 0)
        index++;

    const bp_plugin *table;
    bp_device *handle;
    assert_ok(bp_host_acquire_device(host, index, &table, &handle, &test_error));
    uint64_t value = read_counter(table, handle, name);
    bp_host_release_device(host, index);
    return value;
}

const char *devices_of(const bp_graph *graph) {
    static char text[512];
    text[0] = 0;

    for (uint32_t i = 0; bp_graph_partition(graph, i); i++) {
        size_t length = strlen(text);
        format_into(text + length, sizeof text - length, "%s%s", i ? " " : "",
                    bp_graph_partition(graph, i)->device);
    }
    return text;
}

/* From -1 to 1, and the same for the same index. */
static float noise(uint64_t index) {
    return (float)(next_random(&index) % 2001) / 1000 - 1;
}

static bp_status read_matrix(void *user, uint64_t offset, uint64_t bytes, void *target,
                             bp_error *error) {
    (void)error;
    uint64_t first = *(const uint64_t *)user + offset / sizeof(float);
    float *values = target;

    for (uint64_t i = 0; i < bytes / sizeof(float); i++)
        values[i] = noise(first + i) / 8;
    return BP_OK;
}

static bp_status add_layer_tensors(test_net *net, int layer) {
    static uint64_t seeds[NET_LAYERS][2];

    for (int i = 0; i < 2; i++) {
        seeds[layer][i] = (uint64_t)(2 * layer + i + 1) << 32;
        bp_source source = {.size = sizeof source,
                            .read = read_matrix,
                            .user = &seeds[layer][i],
                            .owner = net_owner,
                            .key = seeds[layer][i]};
        TRY(bp_session_add_weight(net->session, "matrix", BP_TYPE_F32,
                                  bp_shape2(NET_WIDTH, NET_WIDTH), &source,
                                  &net->matrices[layer][i], &test_error));
    }

    return bp_session_add_state(net->session, "cache", BP_TYPE_F32,
                                bp_shape2(NET_LENGTH, NET_WIDTH), &net->caches[layer], &test_error);
}

bp_status net_create(bp_host *host, test_net *net) {
    *net = (test_net){.host = host};
    TRY(bp_session_create(host, &net->session, &test_error));

    for (int layer = 0; layer < NET_LAYERS; layer++)
        TRY(add_layer_tensors(net, layer));
    return BP_OK;
}

static bp_value add_layer(const test_net *net, int layer, bp_value x, bp_value positions,
                          bp_value sequence) {
    bp_graph *graph = net->graph;
    bp_value normed = bp_rms_norm(graph, x, 0, 1e-5F);
    bp_value keys =
        bp_matmul(graph, normed, bp_graph_use(graph, net->matrices[layer][0]), BP_PRECISION_F32);
    bp_value cache = bp_set_rows(graph, bp_graph_use(graph, net->caches[layer]), keys, positions);

    bp_value queries = bp_reshape(graph, keys, bp_shape3(net->tokens, 1, NET_WIDTH));
    bp_attention_params params = {.scale = 0.1F, .causal = 1};
    bp_value mixed =
        bp_attention(graph, queries, cache, cache, sequence, 0, 0, params, BP_PRECISION_F32);

    mixed =
        bp_unary(graph, BP_OP_TANH, bp_reshape(graph, mixed, bp_shape2(net->tokens, NET_WIDTH)));
    mixed = bp_matmul(graph, mixed, bp_graph_use(graph, net->matrices[layer][1]), BP_PRECISION_F32);
    return bp_binary(graph, BP_OP_ADD, x, mixed);
}

bp_status net_build(test_net *net, uint32_t tokens) {
    bp_graph_destroy(net->graph);
    TRY(bp_graph_create(net->session, &net->graph, &test_error));
    net->tokens = tokens;

    bp_graph *graph = net->graph;
    bp_value input = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(tokens, NET_WIDTH));
    bp_value positions = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(tokens));
    bp_value sequence = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(COUNT_OF(net->sequence)));

    bp_value x = input;
    for (int layer = 0; layer < NET_LAYERS; layer++)
        x = add_layer(net, layer, x, positions, sequence);
    net->output = bp_graph_output(graph, x);

    TRY(bp_graph_bind(graph, input, net->input, sizeof(float) * tokens * NET_WIDTH, &test_error));
    TRY(bp_graph_bind(graph, positions, net->positions, sizeof(int32_t) * tokens, &test_error));
    return bp_graph_bind(graph, sequence, net->sequence, sizeof net->sequence, &test_error);
}

void net_set_inputs(test_net *net, uint32_t position) {
    for (uint32_t i = 0; i < net->tokens * NET_WIDTH; i++)
        net->input[i] = noise(position * NET_WIDTH + i);
    for (uint32_t token = 0; token < net->tokens; token++)
        net->positions[token] = (int32_t)(position + token);

    /* The number of queries, and the length of the cache with them. */
    net->sequence[1] = (int32_t)net->tokens;
    net->sequence[2] = (int32_t)(position + net->tokens);
}

bp_status net_run(test_net *net, uint32_t position) {
    net_set_inputs(net, position);
    return bp_graph_run(net->graph, &test_error);
}

void net_destroy(test_net *net) {
    bp_graph_destroy(net->graph);
    bp_session_destroy(net->session);
    *net = (test_net){0};
}

void open_net(test_net *net, const char *const *settings) {
    bp_host *host;
    assert_ok(start_host(settings, &host));
    assert_ok(net_create(host, net));
    assert_ok(net_build(net, 5));
}

void close_net(test_net *net) {
    bp_host *host = net->host;
    net_destroy(net);
    stop_host(host);
}

void net_expect(void) {
    test_net net;
    open_net(&net, SETTINGS("host.devices=cpu"));
    assert_ok(net_build(&net, NET_LENGTH));
    assert_ok(net_run(&net, 0));

    memcpy(expected_outputs, bp_graph_result(net.graph, net.output), sizeof expected_outputs);
    close_net(&net);
}

void assert_net_is_right(const test_net *net) {
    const float *outputs = bp_graph_result(net->graph, net->output);
    assert_non_null(outputs);

    const float *actual = outputs + (size_t)(net->tokens - 1) * NET_WIDTH;
    const float *expected = expected_outputs[net->sequence[2] - 1];
    for (uint32_t i = 0; i < NET_WIDTH; i++)
        assert_true(expected[i] != 0 && fabsf(actual[i] - expected[i]) < 1e-4F);
}
