/* What the C tests share: assertions, hosts with the mock plugin, and a small network to run. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <backplane/backplane.h>
#include <cmocka.h>

#include "support/util.h"

#define TEST(name) static void name(__attribute__((unused)) void **unused)

/* Assertions */

/* For calls to fill, and for the assertions to read. */
extern bp_error test_error;

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != BP_OK)                                                                       \
            fail_msg("%s: %s", #call, test_error.message);                                         \
    } while (0)

#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(test_error.message, words);                                                \
    } while (0)

#define assert_contains(text, words)                                                               \
    do {                                                                                           \
        if (!strstr(text, words))                                                                  \
            fail_msg("'%s' lacks '%s'", text, words);                                              \
    } while (0)

/* Hosts */

#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A CPU so slow, and a card so near, that even tiny matrices are worth streaming. */
#define STREAMING                                                                                  \
    "plugin.cpu.threads=1", "plugin.cpu.level=plain", "plugin.mock.link_rate=1000000000000",       \
        "plugin.mock.link_latency=1"

/* The setting that finds the mock and the CPU plugin. */
extern const char test_plugin_path[];
/* Everything that hosts have logged since the last start_host. */
extern char test_log[1 << 16];

/* With the mock and the CPU plugin, and no settings file. `settings` may be null. */
bp_status start_host(const char *const *settings, bp_host **host);
/* Also checks that no mock device saw a leak or a broken rule. */
void stop_host(bp_host *host);
/* Of a device that a session holds open. */
uint64_t counter_of(bp_host *host, const char *device, const char *name);
/* Those of a graph's partitions, as in "mock:0 cpu:0". The next call overwrites the text. */
const char *devices_of(const bp_graph *graph);

/* A small transformer: each layer has a norm, two products, a cache write and attention. */

enum {
    NET_LAYERS = 4,
    NET_WIDTH = 64,
    NET_LENGTH = 16,
    NET_MATRIX_BYTES = NET_WIDTH * NET_WIDTH * 4
};

typedef struct {
    bp_host *host;
    bp_session *session;
    bp_resource matrices[NET_LAYERS][2], caches[NET_LAYERS];

    bp_graph *graph;
    bp_value output;
    uint32_t tokens;

    /* The graph's inputs are bound to these. */
    float input[NET_LENGTH * NET_WIDTH];
    int32_t positions[NET_LENGTH], sequence[4];
} test_net;

/* The owner that nets give their weights from now on. With one, they share them. */
extern const void *net_owner;

bp_status net_create(bp_host *host, test_net *net);
/* Replaces the graph by one for so many tokens. */
bp_status net_build(test_net *net, uint32_t tokens);
/* Feeds the built graph's tokens from `position`. */
void net_set_inputs(test_net *net, uint32_t position);
bp_status net_run(test_net *net, uint32_t position);
void net_destroy(test_net *net);

/* These start and stop a host too. The first builds a graph of five tokens. */
void open_net(test_net *net, const char *const *settings);
void close_net(test_net *net);

/* Works out the right outputs on the CPU alone. Call it once, before the next. */
void net_expect(void);
/* Compares the last token's output with the CPU's, after the same number of tokens. */
void assert_net_is_right(const test_net *net);

#endif
