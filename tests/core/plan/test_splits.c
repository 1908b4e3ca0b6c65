/* Seeded random graphs over random mock devices. */
#include <math.h>

#include "tests/support/harness.h"

enum { MOST_ROWS = 24, COLUMNS = 64, STEPS = 40, RUNS = 4 };

typedef struct {
    float values[STEPS][MOST_ROWS * COLUMNS];
    size_t count;
    bool streamed;
} outcome;

static float numbers[COLUMNS * COLUMNS + STEPS];

static bp_value add_weight(bp_session *session, bp_graph *graph, int64_t rows, uint64_t start) {
    bp_source source = {.size = sizeof source, .data = numbers + start};
    bp_resource resource;
    assert_ok(bp_session_add_weight(session, "weight", BP_TYPE_F32, bp_shape2(rows, COLUMNS),
                                    &source, &resource, &test_error));
    return bp_graph_use(graph, resource);
}

/* Some graphs are nearly chains, whose runs can overlap, and the others are tangles. */
static size_t build_graph(bp_session *session, bp_graph *g, uint64_t seed, bp_value *outputs) {
    bp_shape shape = bp_shape2(seed % 2 ? 3 : MOST_ROWS, COLUMNS);
    uint64_t reach = seed % 3 ? STEPS : 2;
    bp_resource state;
    assert_ok(bp_session_add_state(session, "state", BP_TYPE_F32, shape, &state, &test_error));
    bp_value values[STEPS] = {bp_graph_use(g, state), bp_graph_input(g, BP_TYPE_F32, shape)},
             weight = 0;
    assert_ok(
        bp_graph_bind(g, values[1], numbers, (uint64_t)shape.dim[2] * COLUMNS * 4, &test_error));
    size_t count = 0;
    for (uint64_t i = 2; i < STEPS; i++) {
        bp_value a = values[i - 1 - next_random(&seed) % MIN(i, 3)],
                 b = values[i - 1 - next_random(&seed) % MIN(i, reach)];
        uint64_t kind = next_random(&seed) % 8;
        if (kind <= 1 || !weight)
            weight = add_weight(session, g, COLUMNS, i);
        values[i] = kind <= 2   ? bp_matmul(g, a, weight, BP_PRECISION_F32)
                    : kind == 3 ? bp_unary(g, BP_OP_TANH, a)
                    : kind == 4 ? bp_binary(g, BP_OP_SUB, a, bp_slice(g, b, 2, 1, 1))
                    : kind == 5 ? bp_binary(g, BP_OP_ADD, a, b)
                    : kind == 6 ? bp_rms_norm(g, a, add_weight(session, g, 1, i), 1)
                                : bp_unary(g, BP_OP_SIN, b);
        if (next_random(&seed) % 8 == 0 && (i < 8 || reach == STEPS))
            bp_copy_to(g, values[0], values[i]);
        if (next_random(&seed) % 6 == 0 || i == STEPS - 1)
            outputs[count++] = bp_graph_output(g, values[i]);
    }
    return count;
}

static void assert_peaks_are_as_planned(bp_host *host, const bp_preview *preview) {
    const bp_usage *planned;
    for (uint32_t d = 0; (planned = bp_preview_usage(preview, d)); d++) {
        uint64_t bytes = planned->weight_bytes + planned->state_bytes + planned->scratch_bytes;
        assert_true(bytes <= planned->budget_bytes);
        if (starts_with(planned->device, "mock"))
            assert_in_range(counter_of(host, planned->device, "peak_bytes"), 0, bytes);
    }
}

static void run_graph(uint64_t seed, const char *const *settings, outcome *result) {
    bp_host *host;
    bp_session *session;
    bp_graph *g;
    bp_preview *preview;
    bp_value outputs[STEPS];
    assert_ok(start_host(settings, &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    assert_ok(bp_graph_create(session, &g, &test_error));
    result->count = build_graph(session, g, seed, outputs);
    assert_ok(bp_session_preview(session, &g, 1, &preview, &test_error));
    assert_ok(bp_session_place(session, &g, 1, &test_error));
    for (uint32_t run = 0, remaining; run < RUNS; run++) {
        if (run == 1)
            assert_ok(bp_session_pack(session, UINT64_MAX, &remaining, &test_error));
        assert_ok((run + 1 < RUNS ? bp_graph_submit : bp_graph_run)(g, &test_error));
    }
    for (size_t i = 0; i < result->count; i++)
        memcpy(result->values[i], bp_graph_result(g, outputs[i]),
               (size_t)bp_graph_shape(g, outputs[i]).dim[2] * COLUMNS * sizeof(float));
    const bp_partition_report *part;
    for (uint32_t i = 0; (part = bp_graph_partition(g, i)); i++)
        result->streamed |= part->streamed_bytes != 0;
    assert_peaks_are_as_planned(host, preview);
    bp_preview_destroy(preview);
    bp_graph_destroy(g);
    bp_session_destroy(session);
    stop_host(host);
}

static void choose_settings(uint64_t seed, char texts[][64]) {
    static const char *const ops[] = {"tanh", "matmul",   "add,sin", "sub",
                                      "copy", "rms_norm", "",        ""};
    static const int caps[] = {0, 0, 8, 40};
    format_into(texts[0], 64, "plugin.mock.devices=%d", (int)(1 + next_random(&seed) % 3));
    format_into(texts[1], 64, "plugin.mock.max_allocation=%d KiB", caps[next_random(&seed) % 4]);
    format_into(texts[2], 64, "plugin.mock.delay_us=%d", (int)(next_random(&seed) % 3 * 20));
    for (int d = 0; d < 3; d++) {
        format_into(texts[3 + 2 * d], 64, "device.mock:%d.deny_ops=%s", d,
                    ops[next_random(&seed) % COUNT_OF(ops)]);
        format_into(texts[4 + 2 * d], 64, "device.mock:%d.memory=%d KiB", d,
                    (int)(2 + next_random(&seed) % (d ? 80 : 260)));
    }
}

TEST(they_match_one_device_and_stay_within_the_plan) {
    static outcome alone, split;
    unsigned streamed = 0;
    for (uint64_t i = 0, state = 1; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(next_random(&state) % 200) / 500 - 0.2F;
    for (uint64_t seed = 1; seed <= 300; seed++) {
        char t[9][64];
        choose_settings(seed, t);
        alone = split = (outcome){0};
        run_graph(seed, SETTINGS("host.devices=mock"), &alone);
        run_graph(seed, SETTINGS(STREAMING, t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8]),
                  &split);
        streamed += split.streamed;
        for (size_t i = 0; i < alone.count; i++)
            for (size_t j = 0; j < COUNT_OF(alone.values[0]); j++)
                if (!(fabsf(alone.values[i][j] - split.values[i][j]) <=
                      1e-3F * (1 + fabsf(alone.values[i][j]))))
                    fail_msg("seed %ju, output %zu: %g, not %g", (uintmax_t)seed, i,
                             split.values[i][j], alone.values[i][j]);
    }
    assert_in_range(streamed, 10, 290);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_match_one_device_and_stay_within_the_plan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
