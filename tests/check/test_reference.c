/* The reference against PyTorch, NumPy and the gguf package, through tests/fixtures/ops.json. */
#include <jansson.h>
#include <math.h>

#include "host/check/reference.h"
#include "plugins/common/blocks.h"
#include "tests/support/harness.h"

#define MOST_TENSORS 16

static json_int_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void *bytes_of(const json_t *tensor, const char *key) {
    const char *hex = json_string_value(json_object_get(tensor, key));
    uint8_t *bytes = NEW_ARRAY(uint8_t, strlen(hex) / 2);
    for (size_t i = 0; hex[2 * i]; i++)
        bytes[i] = (uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static bp_shape shape_in(const json_t *tensor) {
    bp_shape shape;
    for (size_t axis = 0; axis < BP_RANK; axis++)
        shape.dim[axis] =
            json_integer_value(json_array_get(json_object_get(tensor, "shape"), axis));
    return shape;
}

static void expect(const char *name, const bp_tensor *tensor, const void *actual,
                   const json_t *fixture) {
    bp_shape shape = shape_in(fixture);
    assert_memory_equal(tensor->shape, shape.dim, sizeof shape.dim);
    assert_int_equal(tensor->type, number_at(fixture, "type"));
    float *wanted = bytes_of(fixture, "expected");
    if (tensor->type != BP_TYPE_F32)
        assert_memory_equal(actual, wanted, tensor->size);
    for (int64_t i = 0; tensor->type == BP_TYPE_F32 && i < bp_tensor_values(tensor); i++)
        if (!(fabsf(((const float *)actual)[i] - wanted[i]) <= 2e-6F * (fabsf(wanted[i]) + 1)))
            fail_msg("%s: value %jd is %.9g, not %.9g", name, (intmax_t)i,
                     ((const float *)actual)[i], wanted[i]);
    free(wanted);
}

/* The operands are the inputs and then the output. One with bytes is state, so any may be written.
 */
static uint32_t check_fixture(bp_session *session, const json_t *fixture) {
    const json_t *operands = json_object_get(fixture, "operands"), *operand;
    bp_node node = {.op = bp_op_by_name(json_string_value(json_object_get(fixture, "op")))};
    for (size_t i = 0; i < json_array_size(json_object_get(fixture, "params")); i++)
        node.params.words[i] =
            (uint32_t)json_integer_value(json_array_get(json_object_get(fixture, "params"), i));
    bp_graph *graph;
    void *bases[MOST_TENSORS] = {0};
    bp_value values[MOST_TENSORS] = {0};
    size_t i, last = json_array_size(operands) - 1;
    assert_ok(bp_graph_create(session, &graph, &test_error));
    json_array_foreach (operands, i, operand) {
        bp_resource resource;
        if (!json_object_get(operand, "bytes"))
            continue;
        assert_ok(bp_session_add_state(session, "operand", (uint32_t)number_at(operand, "type"),
                                       shape_in(operand), &resource, &test_error));
        values[i] = *(i == last ? &node.output : &node.input[i]) = bp_graph_use(graph, resource);
        bases[values[i]] = bytes_of(operand, "bytes");
    }
    values[last] = bp_graph_add(graph, &node, sizeof node);
    assert_ok(bp_graph_status(graph, &test_error));
    const bp_partition *contents = bp_graph_contents(graph);
    if (!node.output)
        bases[values[last]] = malloc(bp_tensor_at(contents, values[last])->size);
    assert_true(reference_run(contents, bp_node_at(contents, 0), bases));
    assert_non_null(json_object_get(json_array_get(operands, last), "expected"));
    json_array_foreach (operands, i, operand) {
        if (json_object_get(operand, "expected"))
            expect(bp_op_name(node.op), bp_tensor_at(contents, values[i]), bases[values[i]],
                   operand);
    }
    for (i = 0; i < MOST_TENSORS; i++)
        free(bases[i]);
    bp_graph_destroy(graph);
    return node.op;
}

TEST(every_op_matches_its_fixtures) {
    json_t *fixtures = json_load_file(TEST_FIXTURES "/ops.json", 0, NULL);
    bp_host *host;
    bp_session *session;
    bool seen[256] = {0};
    assert_ok(start_host(NULL, &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    for (size_t i = 0; i < json_array_size(fixtures); i++)
        seen[check_fixture(session, json_array_get(fixtures, i))] = true;
    for (uint32_t op = 0; op < COUNT_OF(seen); op++)
        if (bp_op_name(op) && !seen[op])
            fail_msg("%s has no fixture", bp_op_name(op));
    bp_session_destroy(session);
    stop_host(host);
    json_decref(fixtures);
}

/* Every 16-bit value, the point halfway to the next, and the floats on each side of that. */
TEST(both_conversions_of_halves_agree) {
    for (uint32_t bits = 0; bits < 2 << 16; bits++) {
        uint32_t type = bits >> 16 ? BP_TYPE_BF16 : BP_TYPE_F16;
        uint16_t halves[2] = {(uint16_t)bits, (uint16_t)(bits + 1)}, encoded;
        double values[2];
        reference_decode(type, halves, 2, values);
        float decoded = type == BP_TYPE_F16 ? f16_to_float(halves[0]) : bf16_to_float(halves[0]);
        assert_true(decoded == values[0] || (isnan(decoded) && isnan(values[0])));
        float middle = (float)((values[0] + values[1]) / 2),
              samples[] = {decoded, middle, nextafterf(middle, 0), nextafterf(middle, 2 * middle)};
        for (size_t i = 0; i < COUNT_OF(samples) && !isnan(samples[i]); i++) {
            reference_encode(type, &(double){samples[i]}, 1, &encoded);
            assert_int_equal(encoded, type == BP_TYPE_F16 ? float_to_f16(samples[i])
                                                          : round_to_bf16(samples[i]));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_matches_its_fixtures),
        cmocka_unit_test(both_conversions_of_halves_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
