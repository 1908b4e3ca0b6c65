/* The reference against PyTorch, NumPy and the gguf package, through tests/fixtures/ops.json. */
#include <jansson.h>
#include <math.h>

#include "host/check/reference/reference.h"
#include "plugins/common/blocks.h"
#include "tests/support/harness.h"

#define MOST_TENSORS 16
/* Above the number of any op or type. */
#define NUMBERS 256

static uint32_t type_in(const json_t *operand) {
    return (uint32_t)json_integer_value(json_object_get(operand, "type"));
}

static bp_shape shape_in(const json_t *operand) {
    const json_t *sizes = json_object_get(operand, "shape");
    bp_shape shape;
    for (size_t axis = 0; axis < BP_RANK; axis++)
        shape.dim[axis] = json_integer_value(json_array_get(sizes, axis));
    return shape;
}

/* On the heap. */
static void *bytes_in(const json_t *operand, const char *key) {
    const char *hex = json_string_value(json_object_get(operand, key));
    uint8_t *bytes = NEW_ARRAY(uint8_t, strlen(hex) / 2);
    for (size_t i = 0; hex[2 * i]; i++) {
        const char digits[] = {hex[2 * i], hex[2 * i + 1], 0};
        bytes[i] = (uint8_t)strtoul(digits, NULL, 16);
    }
    return bytes;
}

static void assert_floats_close(uint32_t op, const float *actual, const float *wanted,
                                int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        bool is_close = fabsf(actual[i] - wanted[i]) <= 2e-6F * (fabsf(wanted[i]) + 1);
        if (isinf(wanted[i]))
            is_close = actual[i] == wanted[i];
        if (!is_close)
            fail_msg("%s: value %jd is %.9g, not %.9g", bp_op_name(op), (intmax_t)i, actual[i],
                     wanted[i]);
    }
}

static void assert_as_expected(uint32_t op, const bp_tensor *tensor, const void *actual,
                               const json_t *operand) {
    bp_shape shape = shape_in(operand);
    assert_memory_equal(tensor->shape, shape.dim, sizeof shape.dim);
    assert_int_equal(tensor->type, type_in(operand));

    void *wanted = bytes_in(operand, "expected");
    if (tensor->type == BP_TYPE_F32)
        assert_floats_close(op, actual, wanted, bp_tensor_values(tensor));
    else
        assert_memory_equal(actual, wanted, tensor->size);
    free(wanted);
}

/* One fixture's graph. Its operands are the inputs, and then the output. */
typedef struct {
    bp_graph *graph;
    const json_t *operands;
    bp_value values[MOST_TENSORS]; /* by operand */
    void *bases[MOST_TENSORS];     /* by tensor */
} fixture_graph;

/* An operand that has bytes becomes state, so that the op may write any of them. */
static void add_operands(bp_session *session, fixture_graph *built) {
    for (size_t i = 0; i < json_array_size(built->operands); i++) {
        const json_t *operand = json_array_get(built->operands, i);
        if (!json_object_get(operand, "bytes"))
            continue;

        bp_resource resource;
        assert_ok(bp_session_add_state(session, "operand", type_in(operand), shape_in(operand),
                                       &resource, &test_error));
        built->values[i] = bp_graph_use(built->graph, resource);
        built->bases[built->values[i]] = bytes_in(operand, "bytes");
    }
}

static void add_node(uint32_t op, const json_t *params, fixture_graph *built) {
    const size_t last = json_array_size(built->operands) - 1;
    bp_node node = {.op = op, .output = built->values[last]};
    for (size_t i = 0; i < last; i++)
        node.input[i] = built->values[i];
    for (size_t i = 0; i < json_array_size(params); i++)
        node.params.words[i] = (uint32_t)json_integer_value(json_array_get(params, i));

    bp_value output = bp_graph_add(built->graph, &node, sizeof node);
    assert_ok(bp_graph_status(built->graph, &test_error));
    built->values[last] = output;
    if (!node.output)
        built->bases[output] = malloc(bp_tensor_at(bp_graph_contents(built->graph), output)->size);
}

static void check_fixture(bp_session *session, uint32_t op, const json_t *fixture) {
    fixture_graph built = {.operands = json_object_get(fixture, "operands")};
    assert_ok(bp_graph_create(session, &built.graph, &test_error));
    add_operands(session, &built);
    add_node(op, json_object_get(fixture, "params"), &built);

    const bp_partition *contents = bp_graph_contents(built.graph);
    assert_true(reference_run(contents, bp_node_at(contents, 0), built.bases));

    const size_t count = json_array_size(built.operands);
    assert_non_null(json_object_get(json_array_get(built.operands, count - 1), "expected"));
    for (size_t i = 0; i < count; i++) {
        const json_t *operand = json_array_get(built.operands, i);
        bp_value value = built.values[i];
        if (json_object_get(operand, "expected"))
            assert_as_expected(op, bp_tensor_at(contents, value), built.bases[value], operand);
    }

    for (size_t t = 0; t < MOST_TENSORS; t++)
        free(built.bases[t]);
    bp_graph_destroy(built.graph);
}

TEST(every_op_and_type_matches_its_fixtures) {
    json_t *fixtures = json_load_file(TEST_FIXTURES "/ops.json", 0, NULL);
    bp_session *session;
    assert_ok(bp_session_create(NULL, &session, &test_error));

    bool has_op[NUMBERS] = {0}, has_type[NUMBERS] = {0};
    for (size_t i = 0; i < json_array_size(fixtures); i++) {
        const json_t *fixture = json_array_get(fixtures, i);
        uint32_t op = bp_op_by_name(json_string_value(json_object_get(fixture, "op")));
        check_fixture(session, op, fixture);
        has_op[op] = true;
        has_type[type_in(json_array_get(json_object_get(fixture, "operands"), 0))] = true;
    }

    for (uint32_t number = 0; number < NUMBERS; number++) {
        if (bp_op_name(number) && !has_op[number])
            fail_msg("%s has no fixture", bp_op_name(number));
    }
    for (uint32_t i = 0; reference_weight_type_at(i); i++)
        if (!has_type[reference_weight_type_at(i)->type])
            fail_msg("%s has no fixture", bp_type_name(reference_weight_type_at(i)->type));
    bp_session_destroy(session);
    json_decref(fixtures);
}

TEST(what_the_tables_lack_is_refused) {
    bp_tensor tensors[3] = {{0}};
    bp_partition partition = {.tensors = tensors, .tensor_stride = sizeof *tensors};
    bp_node node = {.op = BP_OP_RELU, .input = {1}, .output = 2};
    assert_true(reference_knows(&partition, &node));

    tensors[1].type = BP_VENDOR_BASE;
    assert_false(reference_run(&partition, &node, NULL));

    tensors[1].type = BP_TYPE_F32;
    node.op = BP_VENDOR_BASE;
    assert_false(reference_run(&partition, &node, NULL));
}

/* The plugins' conversions of one 16-bit type. */
typedef struct {
    uint32_t type;
    float (*widen)(uint32_t bits);
    uint32_t (*narrow)(float value);
} conversions;

static uint32_t narrow_to_f16(float value) {
    return float_to_f16(value);
}

static uint32_t narrow_to_bf16(float value) {
    return round_to_bf16(value);
}

static void assert_both_round_alike(conversions plugins, float sample) {
    double value = sample;
    uint16_t encoded;
    reference_encode(plugins.type, &value, 1, &encoded);
    if (!isnan(sample))
        assert_int_equal(encoded, plugins.narrow(sample));
}

/* Every 16-bit value, the point halfway to the next, and the floats on each side of that. */
static void assert_conversions_agree(conversions plugins) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t neighbours[2] = {(uint16_t)bits, (uint16_t)(bits + 1)};
        double values[2];
        reference_decode(plugins.type, neighbours, 2, values);
        float decoded = plugins.widen(bits);
        assert_true(decoded == values[0] || (isnan(decoded) && isnan(values[0])));

        float middle = (float)((values[0] + values[1]) / 2);
        assert_both_round_alike(plugins, decoded);
        assert_both_round_alike(plugins, middle);
        assert_both_round_alike(plugins, nextafterf(middle, 0));
        assert_both_round_alike(plugins, nextafterf(middle, 2 * middle));
    }
}

TEST(the_plugins_convert_16_bit_floats_as_the_reference_does) {
    assert_conversions_agree((conversions){BP_TYPE_F16, f16_to_float, narrow_to_f16});
    assert_conversions_agree((conversions){BP_TYPE_BF16, bf16_to_float, narrow_to_bf16});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_and_type_matches_its_fixtures),
        cmocka_unit_test(what_the_tables_lack_is_refused),
        cmocka_unit_test(the_plugins_convert_16_bit_floats_as_the_reference_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
