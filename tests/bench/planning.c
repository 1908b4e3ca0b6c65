/* Times the planner on a chain of layers, whose weights take 125 MiB for each 5,000 nodes. */
#include <backplane/backplane.h>

#include "support/util.h"

#define USAGE "Usage: planning NODES [SECTION.KEY=VALUE]...\n"

enum { WIDTH = 128, TOKENS = 64, NODES_PER_LAYER = 5, REPEATS = 9 };

static bp_status add_weight(bp_session *session, int64_t rows, bp_resource *weight,
                            bp_error *error) {
    static const float zeros[WIDTH * WIDTH];
    const bp_source source = {.size = sizeof source, .data = zeros};
    return bp_session_add_weight(session, "weight", BP_TYPE_F32, bp_shape2(rows, WIDTH), &source,
                                 weight, error);
}

/* A feed-forward layer, added to `x`. */
static bp_status add_layer(bp_session *session, bp_graph *graph, bp_value *x, bp_error *error) {
    bp_resource norm, up, down;
    TRY(add_weight(session, 1, &norm, error));
    TRY(add_weight(session, WIDTH, &up, error));
    TRY(add_weight(session, WIDTH, &down, error));

    bp_value hidden = bp_rms_norm(graph, *x, bp_graph_use(graph, norm), 1e-5F);
    hidden = bp_matmul(graph, hidden, bp_graph_use(graph, up), 0);
    hidden = bp_unary(graph, BP_OP_SILU, hidden);
    hidden = bp_matmul(graph, hidden, bp_graph_use(graph, down), 0);
    *x = bp_binary(graph, BP_OP_ADD, *x, hidden);
    return BP_OK;
}

static bp_status build_chain(bp_session *session, bp_graph *graph, uint32_t nodes,
                             bp_error *error) {
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(TOKENS, WIDTH));
    for (uint32_t layer = 0; layer < nodes / NODES_PER_LAYER; layer++)
        TRY(add_layer(session, graph, &x, error));

    bp_graph_output(graph, x);
    return bp_graph_status(graph, error);
}

static bp_status print_best_time(bp_session *session, bp_graph *graph, uint32_t nodes,
                                 bp_error *error) {
    uint64_t best_ns = UINT64_MAX;
    uint32_t partitions = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        bp_preview *preview;
        uint64_t start = now_ns();
        TRY(bp_session_preview(session, &graph, 1, &preview, error));
        uint64_t elapsed = now_ns() - start;
        best_ns = MIN(best_ns, elapsed);

        while (bp_preview_partition(preview, 0, partitions))
            partitions++;
        bp_preview_destroy(preview);
    }

    printf("%6u nodes, %5u partitions: %7.1f ms\n", nodes, partitions, (double)best_ns / 1e6);
    return BP_OK;
}

static bp_status time_planning(bp_host *host, uint32_t nodes, bp_error *error) {
    bp_session *session;
    TRY(bp_session_create(host, &session, error));

    bp_graph *graph = NULL;
    bp_status status = bp_graph_create(session, &graph, error);
    if (status == BP_OK)
        status = build_chain(session, graph, nodes, error);
    if (status == BP_OK)
        status = print_best_time(session, graph, nodes, error);

    bp_graph_destroy(graph);
    bp_session_destroy(session);
    return status;
}

int main(int count, char **arguments) {
    if (count < 2) {
        (void)fputs(USAGE, stderr);
        return 2;
    }
    uint32_t nodes = (uint32_t)strtoul(arguments[1], NULL, 10);
    bp_host_options options = {.size = sizeof options,
                               .settings = (const char *const *)arguments + 2};

    bp_error error;
    bp_host *host;
    bp_status status = bp_host_open(&options, &host, &error);
    if (status == BP_OK)
        status = time_planning(host, nodes, &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "planning: %s\n", error.message);

    bp_host_close(host);
    return status != BP_OK;
}
