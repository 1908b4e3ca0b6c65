/* What timing decides must not change a bit of the CPU's results: whether a weight has been packed
 * yet, and which thread draws which chunk. */
#include <fenv.h>

#include "host/check/reference/reference.h"
#include "tests/support/harness.h"

/* Whole strips and a partial one, at every level. */
#define ROWS 35
#define EXPERTS 3
#define MOST_PRODUCTS 32

/* Each kind of tile, alone and after full ones, and enough tokens for every type to be unpacked. */
static const int64_t token_counts[] = {1, 2, 3, 5, 7, 13, 25, 145};

/* A level that the processor lacks gives the best that it has. */
static const char *const levels[] = {"plugin.cpu.level=plain", "plugin.cpu.level=avx2",
                                     "plugin.cpu.level=avx2-vnni", "plugin.cpu.level=avx512",
                                     "plugin.cpu.level=auto"};

/* One graph, with many products of the same two weights. */
typedef struct {
    uint64_t random;
    uint32_t type;
    int64_t columns;
    void *weights, *activations;
    int32_t ids[EXPERTS + 1];
    bp_session *session;
    bp_graph *graph;
    bp_value matrix, experts;
    bp_value outputs[MOST_PRODUCTS];
    size_t output_count;
} products;

static void *random_values(uint64_t *random, uint32_t type, int64_t count) {
    int64_t size = bp_row_bytes(type, count);
    uint8_t *bytes = malloc((size_t)size);
    assert_non_null(bytes);

    if (bp_block_values(type) > 1) {
        /* Without this bit, no scale is infinite or NaN. */
        for (int64_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)(next_random(random) & ~0x40U);
        return bytes;
    }

    for (int64_t i = 0; i < count; i++) {
        double value = (double)(next_random(random) >> 11) * 0x1p-52 - 1;
        reference_encode(type, &value, 1, bytes + bp_row_bytes(type, i));
    }
    return bytes;
}

static bp_value add_weight(products *all, bp_shape shape) {
    bp_source source = {.size = sizeof source, .data = all->weights};
    bp_resource weight;
    assert_ok(bp_session_add_weight(all->session, "weight", all->type, shape, &source, &weight,
                                    &test_error));
    return bp_graph_use(all->graph, weight);
}

static bp_value add_input(products *all, uint32_t type, bp_shape shape, const void *values) {
    bp_value input = bp_graph_input(all->graph, type, shape);
    uint64_t bytes = (uint64_t)bp_row_bytes(type, shape.dim[1] * shape.dim[2] * shape.dim[3]);
    assert_ok(bp_graph_bind(all->graph, input, values, bytes, &test_error));
    return input;
}

static void add_matmul(products *all, int64_t tokens, uint32_t precision) {
    bp_value x = add_input(all, BP_TYPE_F32, bp_shape2(tokens, all->columns), all->activations);
    bp_value y = bp_matmul(all->graph, x, all->matrix, precision);
    all->outputs[all->output_count++] = bp_graph_output(all->graph, y);
}

/* One expert gets two tokens, and the others one each. */
static void add_indexed(products *all) {
    int64_t tokens = COUNT_OF(all->ids);
    for (int64_t token = 0; token < tokens; token++)
        all->ids[token] = (int32_t)(token % EXPERTS);

    bp_value x = add_input(all, BP_TYPE_F32, bp_shape3(tokens, 1, all->columns), all->activations);
    bp_value ids = add_input(all, BP_TYPE_I32, bp_shape2(tokens, 1), all->ids);
    bp_value y = bp_matmul_indexed(all->graph, x, all->experts, ids, BP_PRECISION_Q8);
    all->outputs[all->output_count++] = bp_graph_output(all->graph, y);
}

static void open_products(products *all, bp_host *host, uint32_t type, int64_t columns,
                          int64_t most_tokens) {
    *all = (products){.random = type, .type = type, .columns = columns};
    all->weights = random_values(&all->random, type, columns * EXPERTS * ROWS);
    all->activations = random_values(&all->random, BP_TYPE_F32, most_tokens * columns);

    assert_ok(bp_session_create(host, &all->session, &test_error));
    assert_ok(bp_graph_create(all->session, &all->graph, &test_error));
    all->matrix = add_weight(all, bp_shape2(ROWS, columns));
    all->experts = add_weight(all, bp_shape3(EXPERTS, ROWS, columns));

    for (size_t i = 0; i < COUNT_OF(token_counts) && token_counts[i] <= most_tokens; i++)
        add_matmul(all, token_counts[i], BP_PRECISION_Q8);
    add_matmul(all, 1, BP_PRECISION_F32);
    add_matmul(all, 3, BP_PRECISION_F32);
    add_indexed(all);
}

static void close_products(products *all) {
    bp_graph_destroy(all->graph);
    bp_session_destroy(all->session);
    free(all->weights);
    free(all->activations);
}

/* Runs the graph, and returns a hash of all its outputs. */
static uint64_t run_products(const products *all) {
    assert_ok(bp_graph_run(all->graph, &test_error));

    uint64_t hash = 0;
    for (size_t i = 0; i < all->output_count; i++) {
        const bp_tensor *output = bp_tensor_at(bp_graph_contents(all->graph), all->outputs[i]);
        hash = hash_bytes(hash, bp_graph_result(all->graph, all->outputs[i]), output->size);
    }
    return hash;
}

static void assert_packing_changes_nothing(const char *level, uint32_t type, int64_t columns,
                                           int64_t most_tokens) {
    bp_host *host;
    products all;
    assert_ok(start_host(SETTINGS("host.devices=cpu", level), &host));
    open_products(&all, host, type, columns, most_tokens);

    uint32_t still_mapped;
    uint64_t mapped = run_products(&all);
    assert_ok(bp_session_pack(all.session, 0, &still_mapped, &test_error));
    assert_int_equal(still_mapped, 2);

    assert_ok(bp_session_pack(all.session, UINT64_MAX, &still_mapped, &test_error));
    assert_int_equal(still_mapped, 0);
    if (run_products(&all) != mapped)
        fail_msg("packing changes %s with %jd columns under %s", bp_type_name(type),
                 (intmax_t)columns, level);

    close_products(&all);
    stop_host(host);
}

TEST(packed_and_mapped_weights_give_the_same_bits) {
    for (size_t level = 0; level < COUNT_OF(levels); level++) {
        for (uint32_t type = 0; type < BP_VENDOR_BASE; type++) {
            if (bp_block_values(type) > 1)
                assert_packing_changes_nothing(levels[level], type, 512, 145);
        }
    }
}

/* Rows that end within a vector, and rows so long that the two layouts share tokens out to chunks
 * differently. */
TEST(so_do_float_weights_of_any_length) {
    static const uint32_t types[] = {BP_TYPE_F32, BP_TYPE_F16, BP_TYPE_BF16};
    static const int64_t lengths[] = {3, 64, 303, 4098};

    for (size_t level = 0; level < COUNT_OF(levels); level++)
        for (size_t type = 0; type < COUNT_OF(types); type++)
            for (size_t length = 0; length < COUNT_OF(lengths); length++)
                assert_packing_changes_nothing(levels[level], types[type], lengths[length], 25);
}

static uint64_t run_with(const char *threads, int rounding) {
    bp_host *host;
    products all;
    assert_ok(start_host(SETTINGS("host.devices=cpu", threads), &host));
    open_products(&all, host, BP_TYPE_F16, 303, 25);

    /* The pool's threads start within this run, and so inherit the mode. */
    assert_int_equal(fesetround(rounding), 0);
    uint64_t hash = run_products(&all);
    assert_int_equal(fegetround(), rounding);
    assert_int_equal(fesetround(FE_TONEAREST), 0);

    close_products(&all);
    stop_host(host);
    return hash;
}

/* With one thread the caller draws every chunk, and with more the workers draw some. */
TEST(no_thread_brings_its_own_rounding) {
    uint64_t wanted = run_with("plugin.cpu.threads=1", FE_TONEAREST);
    assert_int_equal(run_with("plugin.cpu.threads=1", FE_UPWARD), wanted);
    assert_int_equal(run_with("plugin.cpu.threads=5", FE_UPWARD), wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_and_mapped_weights_give_the_same_bits),
        cmocka_unit_test(so_do_float_weights_of_any_length),
        cmocka_unit_test(no_thread_brings_its_own_rounding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
