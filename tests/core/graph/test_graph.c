/* Validation, views and the scratch layout. */
#include "support/layout.h"
#include "tests/support/harness.h"

static bp_host *host;
static bp_session *session;
static bp_graph *g;

static void restart(void) {
    bp_graph_destroy(g);
    assert_ok(bp_graph_create(session, &g, &test_error));
}

static bp_value floats(int64_t a, int64_t b, int64_t c) {
    return bp_graph_input(g, BP_TYPE_F32, bp_shape3(a, b, c));
}

static bp_value integers(int64_t rows, int64_t columns) {
    return bp_graph_input(g, BP_TYPE_I32, bp_shape2(rows, columns));
}

static bp_value state(uint32_t type, bp_shape shape) {
    bp_resource resource;
    assert_ok(bp_session_add_state(session, "state", type, shape, &resource, &test_error));
    return bp_graph_use(g, resource);
}

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        restart();                                                                                 \
        assert_int_equal(call, 0);                                                                 \
        assert_int_not_equal(bp_graph_run(g, &test_error), BP_OK);                                 \
        assert_contains(test_error.message, words);                                                \
    } while (0)

TEST(bad_tensors_and_views_are_refused) {
    assert_refused(floats(1, 0, 3), "empty or too large");
    assert_refused(floats(INT32_MAX, INT32_MAX, INT32_MAX), "empty or too large");
    assert_refused(bp_graph_input(g, BP_TYPE_Q4_K, bp_shape1(100)), "multiple of 256");
    assert_refused(bp_graph_input(g, 15, bp_shape1(256)), "q8_k isn't supported");
    assert_refused(bp_graph_use(g, 12345), "isn't in this session");
    assert_refused(bp_unary(g, BP_OP_TANH, 99), "isn't in this graph");
    assert_refused(bp_slice(g, floats(1, 2, 3), 3, 2, 2), "cannot take");
    assert_refused(bp_slice(g, floats(1, 2, 3), 4, 0, 1), "cannot take");
    assert_refused(bp_reshape(g, floats(1, 2, 3), bp_shape1(7)), "sizes differ");
    assert_refused(bp_reshape(g, bp_transpose(g, floats(1, 2, 3), 2, 3), bp_shape1(6)),
                   "copy it first");
    assert_refused(bp_view(g, floats(1, 2, 3), bp_shape1(6), bp_shape1(4), 4), "outside");
    assert_refused(bp_view(g, floats(1, 2, 3), bp_shape1(2), bp_shape1(-4), 8), "outside");
    assert_refused(bp_view(g, floats(1, 2, 3), bp_shape1(2), bp_shape1(4), UINT64_MAX - 3),
                   "outside");
    assert_refused(bp_view(g, floats(1, 2, 3), bp_shape1(2), bp_shape1(4), 2), "whole blocks");
    assert_refused(bp_transpose(g, bp_graph_input(g, BP_TYPE_Q8_0, bp_shape2(32, 32)), 2, 3),
                   "cannot transpose");
}

TEST(bad_nodes_are_refused) {
    const bp_attention_params plain = {.scale = 1};
    assert_refused(bp_matmul(g, floats(1, 2, 3), floats(1, 5, 4), 0),
                   "node 0: matmul(f32 [2, 3], f32 [5, 4]): the rows");
    assert_refused(bp_matmul(g, floats(3, 2, 4), floats(2, 5, 4), 0), "must divide");
    assert_refused(bp_matmul(g, bp_transpose(g, floats(1, 4, 4), 2, 3), floats(1, 5, 4), 0),
                   "contiguous");
    assert_refused(bp_matmul(g, floats(1, 2, 4), floats(1, 5, 4), 3), "precision");
    assert_refused(bp_matmul(g, floats(1, 2, 4), 0, 0), "input 1 is missing");
    assert_refused(bp_matmul_indexed(g, floats(2, 3, 4), floats(5, 6, 4), integers(2, 2), 0),
                   "expected x");
    assert_refused(bp_attention(g, floats(1, 3, 8), floats(2, 9, 8), floats(2, 9, 8),
                                integers(1, 4), 0, 0, plain, 0),
                   "kv heads");
    assert_refused(bp_attention(g, floats(1, 4, 8), floats(2, 9, 8), floats(2, 9, 8),
                                integers(1, 3), 0, 0, plain, 0),
                   "3 + pages");
    assert_refused(bp_binary(g, BP_OP_ADD, floats(1, 2, 3), floats(1, 3, 3)), "broadcast");
    assert_refused(bp_binary(g, BP_OP_ADD, floats(1, 2, 3), integers(2, 3)), "can't be i32");
    assert_refused(bp_binary(g, BP_OP_TANH, floats(1, 2, 3), floats(1, 2, 3)), "takes no input 1");
    assert_refused(bp_unary(g, 9999, floats(1, 2, 3)), "unknown");
    assert_refused(bp_rms_norm(g, floats(1, 2, 3), floats(1, 1, 4), 0), "one row");
    assert_refused(bp_top_k(g, floats(1, 2, 3), 4), "count");
    assert_refused(
        bp_rope(g, floats(2, 2, 8), integers(1, 2), 0, (bp_rope_params){.dims = 10, .base = 1}),
        "dims");
    assert_refused(bp_copy(g, floats(1, 1, 256), BP_TYPE_Q4_K), "cannot convert");
    assert_refused(bp_concat(g, floats(1, 2, 3), floats(1, 3, 4), 3), "alike");
    assert_refused(
        bp_window(g, BP_OP_MAX_POOL, floats(1, 2, 2), (bp_window_params){.size = {3, 3}}),
        "larger");
    assert_refused(
        bp_graph_add(
            g, &(bp_node){.op = BP_OP_TANH, .input = {floats(1, 1, 1)}, .params.words = {0, 1}},
            sizeof(bp_node)),
        "must be zero");
}

static bp_value copy_over_itself(void) {
    bp_value kept = state(BP_TYPE_F32, bp_shape2(4, 4));
    return bp_copy_to(g, kept, bp_transpose(g, kept, 2, 3));
}

TEST(bad_rankings_are_refused) {
    const bp_routing_params softmax = {.count = 2, .scoring = BP_OP_SOFTMAX};
    const bp_routing_params grouped = {
        .count = 3, .scoring = BP_OP_SIGMOID, .groups = 4, .groups_used = 1};

    assert_refused(bp_shortlist(g, floats(1, 2, 9), floats(1, 1, 3), 4), "scales [rows]");
    assert_refused(bp_shortlist(g, floats(1, 2, 9), floats(1, 1, 2), 10), "count");
    assert_refused(bp_shortlist(g, floats(1, 1, 999), floats(1, 1, 1), 257), "at most 256");
    assert_refused(bp_pick_experts(g, floats(1, 2, 1025), 0, softmax), "at most 1024 experts");
    assert_refused(bp_pick_experts(g, floats(1, 2, 8), floats(1, 1, 8), softmax), "sigmoid");
    assert_refused(bp_pick_experts(g, floats(1, 2, 10), 0, grouped), "groups must be equal");
    assert_refused(bp_pick_experts(g, floats(1, 2, 8), 0, grouped), "groups that are used");
    assert_refused(bp_expert_shares(g, floats(1, 2, 8), integers(2, 3), 0, softmax), "ids");
    assert_refused(bp_select_blocks(g, floats(2, 3, 8), floats(1, 4, 8), integers(1, 4),
                                    (bp_selection_params){0, 1}),
                   "block");
    assert_refused(bp_hash_ngrams(g, integers(5, 3), integers(1, 12), 0), "N - 1 dividing H");
}

static bp_value convolve(bp_value kept, bp_value runs, uint32_t dilation) {
    return bp_causal_conv(g, kept, floats(1, 5, 8), floats(1, 8, 4), 0, runs,
                          (bp_conv_params){.dilation = dilation});
}

static bp_value apply_delta_rule(int64_t qkv_size, float epsilon) {
    bp_value gates = floats(1, 5, 4), rates = floats(1, 1, 4);
    return bp_gated_delta(g, state(BP_TYPE_F32, bp_shape4(2, 4, 2, 3)), floats(1, 5, qkv_size),
                          gates, gates, rates, rates, integers(1, 4),
                          (bp_delta_params){.epsilon = epsilon});
}

TEST(bad_recurrences_are_refused) {
    const bp_shape kept = bp_shape3(2, 3, 8);

    assert_refused(convolve(floats(2, 3, 8), integers(1, 4), 1), "view of state");
    assert_refused(convolve(state(BP_TYPE_F32, kept), integers(1, 3), 1), "runs [count, 4]");
    assert_refused(convolve(state(BP_TYPE_F32, kept), integers(1, 4), 2), "dilation");
    assert_refused(apply_delta_rule(8, 1), "G dividing H");
    assert_refused(apply_delta_rule(26, 1), "G dividing H");
    assert_refused(apply_delta_rule(20, 0), "epsilon");
}

TEST(only_state_is_written_and_never_over_itself) {
    assert_refused(bp_copy_to(g, floats(1, 2, 3), floats(1, 2, 3)), "only state");
    assert_refused(bp_copy_to(g, 0, floats(1, 2, 3)), "missing");
    assert_refused(copy_over_itself(), "shares the target's memory");
    assert_refused(bp_copy_to(g,
                              bp_view(g, state(BP_TYPE_F32, bp_shape1(8)), bp_shape2(2, 3),
                                      bp_shape2(4, 4), 0),
                              floats(1, 2, 3)),
                   "overlap");
    assert_refused(
        bp_set_rows(g, state(BP_TYPE_F16, bp_shape2(9, 4)), floats(1, 2, 5), integers(1, 2)),
        "expected rows");
}

TEST(misuse_of_a_graph_is_an_error) {
    const float data[6] = {1, 2, 3, 4, 5, 6};
    restart();
    assert_fails(bp_graph_run(g, &test_error), BP_INVALID, "no nodes");

    bp_value x = floats(1, 2, 3), y = bp_graph_output(g, bp_transpose(g, x, 2, 3));
    assert_fails(bp_graph_run(g, &test_error), BP_INVALID, "has no data");
    assert_fails(bp_graph_bind(g, x, data, 20, &test_error), BP_INVALID, "takes 24 bytes");
    assert_fails(bp_graph_bind(g, y, data, 24, &test_error), BP_INVALID, "isn't an input");

    assert_ok(bp_graph_bind(g, x, data, 24, &test_error));
    assert_ok(bp_graph_run(g, NULL));
    assert_memory_equal(bp_graph_result(g, y), ((float[]){1, 4, 2, 5, 3, 6}), 24);
    assert_null(bp_graph_result(g, x));

    assert_ok(bp_graph_bind(g, x, bp_graph_result(g, y), 24, &test_error));
    assert_fails(bp_graph_run(g, &test_error), BP_INVALID, "earlier result");
    assert_int_equal(bp_unary(g, BP_OP_TANH, x), 0);
    assert_fails(bp_graph_status(g, &test_error), BP_INVALID, "once it has been placed");
}

TEST(structs_of_other_versions_are_read_by_size) {
    struct {
        bp_source source;
        uint64_t later;
    } longer = {{.size = sizeof longer, .data = &longer}, 0};
    bp_resource weight;
    assert_ok(bp_session_add_weight(session, "w", BP_TYPE_F32, bp_shape1(1), &longer.source,
                                    &weight, &test_error));

    longer.later = 1;
    assert_fails(bp_session_add_weight(session, "w", BP_TYPE_F32, bp_shape1(1), &longer.source,
                                       &weight, &test_error),
                 BP_UNSUPPORTED, "newer");

    longer.source.size = 0;
    assert_fails(bp_session_add_weight(session, "w", BP_TYPE_F32, bp_shape1(1), &longer.source,
                                       &weight, &test_error),
                 BP_INVALID, "size field");
}

static uint64_t address_of(bp_value value, int64_t index) {
    const bp_tensor *tensor = bp_tensor_at(bp_graph_contents(g), value);
    uint64_t address = tensor->offset;
    for (int axis = BP_RANK - 1; axis >= 0; axis--) {
        address += (uint64_t)(index % tensor->shape[axis] * tensor->stride[axis]);
        index /= tensor->shape[axis];
    }
    return address;
}

static uint32_t random_below(uint64_t *random, uint32_t limit) {
    return (uint32_t)(next_random(random) % limit);
}

/* A transposed slice. */
static bp_value random_view(uint64_t *random) {
    bp_value whole = bp_graph_input(g, BP_TYPE_F32, bp_shape4(2, 6, 4, 6));
    uint32_t axis = random_below(random, BP_RANK);
    bp_value slice = bp_slice(g, whole, axis, 0, 1 + random_below(random, 2));
    return bp_transpose(g, slice, axis, random_below(random, BP_RANK));
}

/* Deals the prime factors of `values` out among the axes. */
static bp_shape random_shape(uint64_t *random, int64_t values) {
    bp_shape shape = bp_shape1(1);
    for (int64_t factor = 2; values > 1; factor++)
        for (; values % factor == 0; values /= factor)
            shape.dim[random_below(random, BP_RANK)] *= factor;
    return shape;
}

TEST(a_reshape_keeps_every_element_in_order) {
    uint64_t random = 1;
    unsigned reshaped = 0;
    for (int round = 0; round < 3000; round++) {
        restart();
        bp_value x = random_view(&random);
        int64_t count = bp_tensor_values(bp_tensor_at(bp_graph_contents(g), x));
        bp_value y = bp_reshape(g, x, random_shape(&random, count));
        if (!y)
            continue;

        reshaped++;
        for (int64_t i = 0; i < count; i++)
            assert_int_equal(address_of(x, i), address_of(y, i));
    }
    assert_true(reshaped > 500);
}

static bool clash(const layout_block *a, const layout_block *b) {
    bool are_alive_together = a->size && b->size && a->last >= b->first && b->last >= a->first;
    bool share_bytes = a->buffer == b->buffer && a->offset + a->size > b->offset &&
                       b->offset + b->size > a->offset;
    return are_alive_together && share_bytes;
}

TEST(blocks_alive_together_never_overlap) {
    uint64_t random = 1;
    for (int round = 0; round < 300; round++) {
        layout_block blocks[40];
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            blocks[i] = (layout_block){.first = random_below(&random, 50)};
            blocks[i].last = blocks[i].first + random_below(&random, 8);
            blocks[i].size = random_below(&random, 1000);
        }

        bp_needs needs = {.max_allocation = round % 2 ? 1500 : 0};
        assert_ok(layout_blocks(blocks, COUNT_OF(blocks), 64, &needs, &test_error));

        for (const layout_block *a = blocks; a < blocks + COUNT_OF(blocks); a++) {
            uint64_t buffer_bytes = needs.scratch_bytes[a->buffer];
            assert_true(a->offset % 64 == 0 && a->offset + a->size <= buffer_bytes);
            if (needs.max_allocation)
                assert_true(buffer_bytes <= needs.max_allocation);
            else
                assert_int_equal(a->buffer, 0);

            for (const layout_block *b = blocks; b < a; b++)
                assert_false(clash(a, b));
        }
    }
}

TEST(a_chain_needs_scratch_for_two_values) {
    static float data[1024];
    restart();
    bp_value x = floats(1, 1, 1024);
    assert_ok(bp_graph_bind(g, x, data, sizeof data, &test_error));
    for (int i = 0; i < 100; i++)
        x = bp_unary(g, BP_OP_TANH, x);
    bp_graph_output(g, x);

    assert_ok(bp_graph_run(g, &test_error));
    /* The other two are the input and the output. */
    assert_int_equal(bp_session_usage(session, 0)->scratch_bytes, 4 * sizeof data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_tensors_and_views_are_refused),
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(bad_rankings_are_refused),
        cmocka_unit_test(bad_recurrences_are_refused),
        cmocka_unit_test(only_state_is_written_and_never_over_itself),
        cmocka_unit_test(misuse_of_a_graph_is_an_error),
        cmocka_unit_test(structs_of_other_versions_are_read_by_size),
        cmocka_unit_test(a_reshape_keeps_every_element_in_order),
        cmocka_unit_test(blocks_alive_together_never_overlap),
        cmocka_unit_test(a_chain_needs_scratch_for_two_values),
    };

    assert_ok(start_host(NULL, &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    bp_graph_destroy(g);
    bp_session_destroy(session);
    stop_host(host);
    return failed;
}
