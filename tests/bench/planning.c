/* Times the planner on a chain of layers, whose weights take 125 MiB for each 5,000 nodes.
 * Usage: planning NODES [SECTION.KEY=VALUE]... */
#include <backplane/backplane.h>

#include "support/util.h"

enum { WIDTH = 128, TOKENS = 64, NODES_PER_LAYER = 5, REPEATS = 9 };

static bp_status build(bp_session *session, bp_graph *graph, uint32_t nodes, bp_error *error) {
    static const float zeros[WIDTH * WIDTH];
    const bp_source source = {.size = sizeof source, .data = zeros};
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(TOKENS, WIDTH));
    for (uint32_t layer = 0; layer < nodes / NODES_PER_LAYER; layer++) {
        bp_resource weights[3];
        for (int i = 0; i < 3; i++)
            TRY(bp_session_add_weight(session, "weight", BP_TYPE_F32,
                                      bp_shape2(i ? WIDTH : 1, WIDTH), &source, &weights[i],
                                      error));
        bp_value h = bp_rms_norm(graph, x, bp_graph_use(graph, weights[0]), 1e-5F);
        h = bp_unary(graph, BP_OP_SILU, bp_matmul(graph, h, bp_graph_use(graph, weights[1]), 0));
        x = bp_binary(graph, BP_OP_ADD, x, bp_matmul(graph, h, bp_graph_use(graph, weights[2]), 0));
    }
    bp_graph_output(graph, x);
    return bp_graph_status(graph, error);
}

static bp_status time_planning(bp_host *host, uint32_t nodes, bp_error *error) {
    bp_session *session;
    bp_graph *graph = NULL;
    TRY(bp_session_create(host, &session, error));
    bp_status status = bp_graph_create(session, &graph, error);
    status = status == BP_OK ? build(session, graph, nodes, error) : status;
    uint64_t best = UINT64_MAX;
    uint32_t partitions = 0;
    for (int repeat = 0; status == BP_OK && repeat < REPEATS; repeat++) {
        bp_preview *preview;
        uint64_t start = now_ns();
        status = bp_session_preview(session, &graph, 1, &preview, error);
        uint64_t taken = now_ns() - start;
        best = MIN(best, taken);
        while (status == BP_OK && bp_preview_partition(preview, 0, partitions))
            partitions++;
        bp_preview_destroy(preview);
    }
    if (status == BP_OK)
        printf("%6u nodes, %5u partitions: %7.1f ms\n", nodes, partitions, (double)best / 1e6);
    bp_graph_destroy(graph);
    bp_session_destroy(session);
    return status;
}

int main(int argc, char **argv) {
    bp_error error;
    bp_host *host;
    if (argc < 2) {
        (void)fputs("Usage: planning NODES [SECTION.KEY=VALUE]...\n", stderr);
        return 2;
    }
    bp_host_options options = {.size = sizeof options, .settings = (const char *const *)argv + 2};
    bp_status status = bp_host_open(&options, &host, &error);
    if (status == BP_OK)
        status = time_planning(host, (uint32_t)strtoul(argv[1], NULL, 10), &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "planning: %s\n", error.message);
    bp_host_close(host);
    return status != BP_OK;
}
