/* Measures every device with the same two graphs, so that its rates compare with any other's. */
#include "host/check/runner.h"
#include "tasks.h"

#define WEIGHT_TYPE BP_TYPE_Q4_K
#define WIDTH 4096

/* 252 MiB, which is twice the largest cache of a desktop's card or processor. */
#define TOKEN_LAYERS 28
#define PROMPT_LAYERS 2
#define PROMPT_TOKENS 512

/* A device that reads less than this in a second would take many seconds over such a prompt. */
#define SLOW_MEMORY_RATE 4e9
#define SHORT_PROMPT_TOKENS 32

typedef struct {
    const target *device;
    bp_session *session; /* only lends its weights to graphs */
    uint64_t *matrix;    /* the bytes of every weight */
} speed_test;

static uint64_t matrix_bytes(void) {
    return (uint64_t)bp_row_bytes(WEIGHT_TYPE, WIDTH) * WIDTH;
}

/* Random, as some cards compress their memory. The mask keeps each block's f16 scales finite. */
static void fill_matrix(uint64_t *words) {
    uint64_t state = 1;
    for (size_t i = 0; i < matrix_bytes() / sizeof *words; i++)
        words[i] = next_random(&state) & 0xbfffbfffbfffbfffU;
}

static bp_status add_layers(const speed_test *test, bp_graph *graph, int64_t tokens, int layers,
                            bp_error *error) {
    const bp_source source = {.size = sizeof source, .data = test->matrix};
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(tokens, WIDTH));

    for (int i = 0; i < layers; i++) {
        bp_resource weight;
        TRY(bp_session_add_weight(test->session, "weight", WEIGHT_TYPE, bp_shape2(WIDTH, WIDTH),
                                  &source, &weight, error));
        x = bp_rms_norm(graph, x, 0, 1e-5F);
        x = bp_matmul(graph, x, bp_graph_use(graph, weight), BP_PRECISION_Q8);
    }

    bp_graph_output(graph, x);
    TRY(bp_graph_status(graph, error));
    if (denies_any_op(test->device, bp_graph_contents(graph)))
        return FAIL(error, BP_UNSUPPORTED, "deny_ops lists an op of the measurement");
    return BP_OK;
}

static bp_status time_layers(const speed_test *test, int64_t tokens, int layers, double *seconds,
                             bp_error *error) {
    bp_graph *graph;
    TRY(bp_graph_create(test->session, &graph, error));

    bp_status status = add_layers(test, graph, tokens, layers, error);
    if (status == BP_OK)
        status = time_graph(test->device, bp_graph_contents(graph), test->matrix, seconds, error);
    bp_graph_destroy(graph);
    return status;
}

static bp_status measure_both(const speed_test *test, uint64_t *memory_rate, uint64_t *compute_rate,
                              bp_error *error) {
    double seconds;
    TRY(time_layers(test, 1, TOKEN_LAYERS, &seconds, error));
    double bytes_per_second = (double)(TOKEN_LAYERS * matrix_bytes()) / seconds;

    int64_t tokens = bytes_per_second < SLOW_MEMORY_RATE ? SHORT_PROMPT_TOKENS : PROMPT_TOKENS;
    TRY(time_layers(test, tokens, PROMPT_LAYERS, &seconds, error));

    *memory_rate = (uint64_t)bytes_per_second;
    *compute_rate = (uint64_t)((double)(tokens * PROMPT_LAYERS * WIDTH * WIDTH) / seconds);
    return BP_OK;
}

bp_status measure_speed(const target *device, uint64_t *memory_rate, uint64_t *compute_rate,
                        bp_error *error) {
    speed_test test = {.device = device, .matrix = malloc(matrix_bytes())};
    if (!test.matrix)
        return NO_MEMORY(error);
    fill_matrix(test.matrix);

    bp_status status = bp_session_create(NULL, &test.session, error);
    if (status == BP_OK)
        status = measure_both(&test, memory_rate, compute_rate, error);

    bp_session_destroy(test.session);
    free(test.matrix);
    return status;
}
