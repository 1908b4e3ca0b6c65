/* Attention for a batch of sequences over scattered pages. Each must get what it gets alone on one
 * thread, where nothing is cut into parts; `backplane check` holds that to the reference. */
#include "tests/support/harness.h"

enum { PAGE_ROWS = 64, PAGES = 16, PAGES_EACH = 11, SEQUENCES = 24, PADDING = 3 };
enum { FIRST_QUERY, QUERY_COUNT, CACHE_LENGTH, FIRST_PAGE, ROW_WORDS = FIRST_PAGE + PAGES_EACH };

typedef struct {
    int64_t heads, cache_heads, key_size, value_size;
    uint32_t window;
} head_shape;

/* A session whose cache holds the same numbers each time. */
typedef struct {
    bp_host *host;
    bp_session *session;
    head_shape shape;
    bp_resource pool;
} cache;

static float numbers[1 << 20];

static void open_cache(cache *pool, head_shape shape, const char *threads) {
    const bp_shape rows = bp_shape3(shape.cache_heads, (int64_t)PAGES * PAGE_ROWS, shape.key_size);
    pool->shape = shape;
    assert_ok(start_host(SETTINGS("host.devices=cpu", threads), &pool->host));
    assert_ok(bp_session_create(pool->host, &pool->session, &test_error));
    assert_ok(
        bp_session_add_state(pool->session, "pool", BP_TYPE_F16, rows, &pool->pool, &test_error));

    int32_t row_numbers[PAGES * PAGE_ROWS];
    for (size_t i = 0; i < COUNT_OF(row_numbers); i++)
        row_numbers[i] = (int32_t)i;

    bp_graph *graph;
    assert_ok(bp_graph_create(pool->session, &graph, &test_error));
    bp_value values = bp_graph_input(graph, BP_TYPE_F32, rows);
    bp_value ids = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(rows.dim[2]));
    bp_set_rows(graph, bp_graph_use(graph, pool->pool), values, ids);

    uint64_t bytes = sizeof(float) * (uint64_t)(rows.dim[1] * rows.dim[2] * rows.dim[3]);
    assert_ok(bp_graph_bind(graph, values, numbers, bytes, &test_error));
    assert_ok(bp_graph_bind(graph, ids, row_numbers, sizeof row_numbers, &test_error));
    assert_ok(bp_graph_run(graph, &test_error));
    bp_graph_destroy(graph);
}

static void close_cache(const cache *pool) {
    bp_session_destroy(pool->session);
    stop_host(pool->host);
}

/* As in latent attention, the values are the start of the keys. The caller frees the result. */
static float *attend(const cache *pool, const float *queries, int64_t tokens, const int32_t *table,
                     int64_t sequences) {
    const head_shape *shape = &pool->shape;
    bp_graph *graph;
    assert_ok(bp_graph_create(pool->session, &graph, &test_error));
    bp_value q =
        bp_graph_input(graph, BP_TYPE_F32, bp_shape3(tokens, shape->heads, shape->key_size));
    bp_value rows = bp_graph_input(graph, BP_TYPE_I32, bp_shape2(sequences, ROW_WORDS));

    bp_value keys = bp_reshape(graph, bp_graph_use(graph, pool->pool),
                               bp_shape4(shape->cache_heads, PAGES, PAGE_ROWS, shape->key_size));
    keys = bp_transpose(graph, keys, 0, 1);
    bp_value values = bp_slice(graph, keys, 3, 0, shape->value_size);
    bp_attention_params params = {.scale = 0.2F, .causal = 1, .window = shape->window};
    bp_value mixed = bp_graph_output(
        graph, bp_attention(graph, q, keys, values, rows, 0, 0, params, BP_PRECISION_F32));

    const size_t row_bytes = sizeof(float) * (size_t)(tokens * shape->heads);
    assert_ok(bp_graph_bind(graph, q, queries, row_bytes * shape->key_size, &test_error));
    assert_ok(
        bp_graph_bind(graph, rows, table, sizeof *table * ROW_WORDS * sequences, &test_error));
    assert_ok(bp_graph_run(graph, &test_error));

    float *result = malloc(row_bytes * shape->value_size);
    assert_non_null(result);
    memcpy(result, bp_graph_result(graph, mixed), row_bytes * shape->value_size);
    bp_graph_destroy(graph);
    return result;
}

/* Short texts that generate, a long one, slices of prompts, and unused rows. Returns the tokens. */
static int32_t draw_table(uint32_t window, uint64_t seed, int32_t table[SEQUENCES][ROW_WORDS]) {
    int32_t tokens = 0;
    for (int s = 0; s < SEQUENCES; s++) {
        int32_t *row = table[s];
        const int32_t counts[] = {1, 1, 0, 1, 2, 1, 0, 1, 1, 1, 1, 19};
        row[FIRST_QUERY] = tokens;
        row[QUERY_COUNT] = counts[s % COUNT_OF(counts)];
        row[CACHE_LENGTH] = row[QUERY_COUNT] + (int32_t)(next_random(&seed) % 70);
        if (s == 1 || s == 11)
            row[CACHE_LENGTH] += 600;
        tokens += row[QUERY_COUNT];

        int64_t first_seen = row[CACHE_LENGTH] - row[QUERY_COUNT] - (int64_t)window;
        for (int64_t p = 0; p < PAGES_EACH; p++) {
            bool is_freed = window && (p + 1) * PAGE_ROWS <= first_seen;
            row[FIRST_PAGE + p] = is_freed ? -1 : (int32_t)(next_random(&seed) % PAGES);
        }
    }
    return tokens;
}

static void assert_as_if_alone(const cache *alone, const int32_t *row, const float *batch) {
    const head_shape *shape = &alone->shape;
    const int64_t first = row[FIRST_QUERY] * shape->heads, count = row[QUERY_COUNT] * shape->heads;
    int32_t own_row[ROW_WORDS];
    memcpy(own_row, row, sizeof own_row);
    own_row[FIRST_QUERY] = 0;

    float *wanted = attend(alone, numbers + first * shape->key_size, row[QUERY_COUNT], own_row, 1);
    for (int64_t i = 0; i < count * shape->value_size; i++)
        assert_float_equal(batch[first * shape->value_size + i], wanted[i], 1e-5);
    free(wanted);
}

static void assert_batch_changes_nothing(head_shape shape) {
    cache together, alone;
    open_cache(&together, shape, "plugin.cpu.threads=12");
    open_cache(&alone, shape, "plugin.cpu.threads=1");

    int32_t table[SEQUENCES][ROW_WORDS];
    const int32_t tokens = draw_table(shape.window, (uint64_t)shape.key_size, table);
    float *batch = attend(&together, numbers, tokens + PADDING, table[0], SEQUENCES);
    float *again = attend(&together, numbers, tokens + PADDING, table[0], SEQUENCES);

    const size_t token_floats = (size_t)(shape.heads * shape.value_size);
    assert_memory_equal(batch, again, sizeof(float) * token_floats * tokens);
    assert_true(all_zero(batch + token_floats * tokens, sizeof(float) * token_floats * PADDING));
    for (int s = 0; s < SEQUENCES; s++) {
        if (table[s][QUERY_COUNT])
            assert_as_if_alone(&alone, table[s], batch);
    }

    free(batch);
    free(again);
    close_cache(&alone);
    close_cache(&together);
}

TEST(a_sequence_gets_what_it_gets_alone) {
    static const head_shape shapes[] = {
        {8, 2, 64, 64, 0},   {9, 3, 64, 64, 300},   {2, 2, 72, 72, 0},
        {7, 1, 128, 128, 0}, {2, 1, 256, 256, 100}, {16, 1, 576, 512, 0},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        assert_batch_changes_nothing(shapes[i]);
}

int main(void) {
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(next_random(&random) % 2001) / 1000 - 1;

    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sequence_gets_what_it_gets_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
