#include "harness.h"

#include <math.h>

bp_error test_error;
char test_log[1 << 16];

static void keep_log(void *user, uint32_t level, const char *message) {
    (void)user;
    format_into(test_log + strlen(test_log), sizeof test_log - strlen(test_log), "%s%s\n",
                level == BP_LOG_WARNING ? "warning: " : "", message);
}

bp_status start_host(const char *const *settings, bp_host **host) {
    const char *all[32] = {"host.plugin_path=" TEST_PLUGINS, "plugin.cpu.threads=3",
                           "plugin.cpu.spin_us=0"};
    for (size_t i = 3; settings && *settings; i++)
        all[i] = *settings++;
    test_log[0] = 0;
    return bp_host_open(&(bp_host_options){.size = sizeof(bp_host_options),
                                           .config_file = "/dev/null",
                                           .settings = all,
                                           .log = keep_log},
                        host, &test_error);
}

void stop_host(bp_host *host) {
    bp_host_close(host);
    assert_null(strstr(test_log, "violation"));
}

uint64_t counter_of(bp_host *host, const char *device, const char *name) {
    uint32_t index = 0;
    while (strcmp(bp_host_device(host, index)->name, device) != 0)
        index++;
    const bp_plugin *table;
    bp_device *handle;
    assert_ok(bp_host_acquire_device(host, index, &table, &handle, &test_error));
    const bp_counters_extension *counters = table->extension(handle, BP_COUNTERS_EXTENSION);
    uint64_t value = 0;
    for (uint32_t i = 0; strcmp(counters->read(handle, i, &value), name) != 0;)
        i++;
    bp_host_release_device(host, index);
    return value;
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

const char *devices_of(const bp_graph *graph) {
    static char text[512];
    const bp_partition_report *part;
    text[0] = 0;
    for (uint32_t i = 0; (part = bp_graph_partition(graph, i)); i++)
        format_into(text + strlen(text), sizeof text - strlen(text), "%s%s", i ? " " : "",
                    part->device);
    return text;
}

static float noise(uint64_t index) {
    return (float)(next_random(&index) % 2001) / 1000 - 1;
}

static bp_status read_matrix(void *user, uint64_t offset, uint64_t bytes, void *target,
                             bp_error *error) {
    (void)error;
    for (uint64_t i = 0; i < bytes / 4; i++)
        ((float *)target)[i] = noise(*(const uint64_t *)user + offset / 4 + i) / 8;
    return BP_OK;
}

bp_status net_create(bp_host *host, test_net *net) {
    static uint64_t seeds[NET_LAYERS][2];
    *net = (test_net){.host = host};
    TRY(bp_session_create(host, &net->session, &test_error));
    for (int layer = 0; layer < NET_LAYERS; layer++) {
        for (int i = 0; i < 2; i++) {
            seeds[layer][i] = (uint64_t)(2 * layer + i + 1) << 32;
            bp_source source = {
                .size = sizeof source, .read = read_matrix, .user = &seeds[layer][i]};
            TRY(bp_session_add_weight(net->session, "matrix", BP_TYPE_F32,
                                      bp_shape2(NET_WIDTH, NET_WIDTH), &source,
                                      &net->matrices[layer][i], &test_error));
        }
        TRY(bp_session_add_state(net->session, "cache", BP_TYPE_F32,
                                 bp_shape2(NET_LENGTH, NET_WIDTH), &net->caches[layer],
                                 &test_error));
    }
    return BP_OK;
}

bp_status net_build(test_net *net, uint32_t tokens) {
    bp_graph_destroy(net->graph);
    TRY(bp_graph_create(net->session, &net->graph, &test_error));
    bp_graph *g = net->graph;
    bp_value input = bp_graph_input(g, BP_TYPE_F32, bp_shape2(tokens, NET_WIDTH)), x = input;
    bp_value positions = bp_graph_input(g, BP_TYPE_I32, bp_shape1(tokens)),
             sequence = bp_graph_input(g, BP_TYPE_I32, bp_shape1(4));
    for (int layer = 0; layer < NET_LAYERS; layer++) {
        bp_value h = bp_rms_norm(g, x, 0, 1e-5F);
        h = bp_matmul(g, h, bp_graph_use(g, net->matrices[layer][0]), BP_PRECISION_F32);
        bp_value cache = bp_set_rows(g, bp_graph_use(g, net->caches[layer]), h, positions);
        h = bp_attention(g, bp_reshape(g, h, bp_shape3(tokens, 1, NET_WIDTH)), cache, cache,
                         sequence, 0, 0, (bp_attention_params){.scale = 0.1F, .causal = 1},
                         BP_PRECISION_F32);
        h = bp_unary(g, BP_OP_TANH, bp_reshape(g, h, bp_shape2(tokens, NET_WIDTH)));
        x = bp_binary(g, BP_OP_ADD, x,
                      bp_matmul(g, h, bp_graph_use(g, net->matrices[layer][1]), BP_PRECISION_F32));
    }
    net->output = bp_graph_output(g, x);
    net->tokens = tokens;
    TRY(bp_graph_bind(g, input, net->input, (uint64_t)tokens * NET_WIDTH * 4, &test_error));
    TRY(bp_graph_bind(g, positions, net->positions, (uint64_t)tokens * 4, &test_error));
    return bp_graph_bind(g, sequence, net->sequence, sizeof net->sequence, &test_error);
}

void net_set_inputs(test_net *net, uint32_t position) {
    for (uint32_t i = 0; i < net->tokens * NET_WIDTH; i++) {
        net->input[i] = noise(position * NET_WIDTH + i);
        net->positions[i / NET_WIDTH] = (int32_t)(position + i / NET_WIDTH);
    }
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

static float expected[NET_LENGTH][NET_WIDTH];

void net_expect(void) {
    bp_host *host;
    test_net net;
    assert_ok(start_host(SETTINGS("host.devices=cpu"), &host));
    assert_ok(net_create(host, &net));
    assert_ok(net_build(&net, NET_LENGTH));
    assert_ok(net_run(&net, 0));
    memcpy(expected, bp_graph_result(net.graph, net.output), sizeof expected);
    net_destroy(&net);
    stop_host(host);
}

void assert_net_is_right(const test_net *net) {
    const float *actual = bp_graph_result(net->graph, net->output);
    assert_non_null(actual);
    for (uint32_t i = 0; i < NET_WIDTH; i++) {
        float wanted = expected[net->sequence[2] - 1][i];
        assert_true(wanted != 0 &&
                    fabsf(actual[(net->tokens - 1) * NET_WIDTH + i] - wanted) < 1e-4F);
    }
}
