/* The encoders' builds for each instruction set, of which `quantize` shows only one. */
#include <math.h>

#include "host/model/quantize/encoding/blocks.h"
#include "support/half.h"
#include "tests/support/harness.h"

/* No whole number of batches. */
enum { COUNT = 3 * MOST_BLOCK_VALUES };

static size_t list_builds(const vector_code *builds[3]) {
    size_t count = 0;
    builds[count++] = &vector_code_plain;
#ifdef WITH_X86_KERNELS
    if (__builtin_cpu_supports("avx2"))
        builds[count++] = &vector_code_avx2;
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        builds[count++] = &vector_code_avx512;
#endif
    return count;
}

/* From -1 to 1. */
static float draw(uint64_t *random) {
    return (float)(next_random(random) >> 40) * 0x1p-23F - 1;
}

static void encode_with(const vector_code *build, const weight_format *format, const float *values,
                        const float *importance, uint8_t *bytes) {
    if (format->grid.method == FIT_ENTRIES)
        assert_true(build->encode_entries(format, values, importance, COUNT, bytes));
    else
        assert_true(build->encode_levels(format, values, importance, COUNT, bytes));
}

static void every_build_writes_the_same_bytes(void **state) {
    (void)state;
    float values[COUNT], importance[COUNT];
    uint64_t random = 1;
    for (int i = 0; i < COUNT; i++) {
        values[i] = i < 40 ? 0 : draw(&random) * expf(2 * draw(&random));
        importance[i] = expf(13 * draw(&random));
    }

    const vector_code *builds[3];
    const size_t build_count = list_builds(builds);
    for (size_t i = 0; weight_format_at(i / 2); i++) {
        const weight_format *format = weight_format_at(i / 2);
        uint8_t bytes[COUNT_OF(builds)][2 * COUNT] = {{0}};
        for (size_t build = 0; format->layout && build < build_count; build++) {
            encode_with(builds[build], format, values, i % 2 ? importance : NULL, bytes[build]);
            assert_false(all_zero(bytes[build], sizeof *bytes));
            assert_memory_equal(bytes[build], bytes[0], sizeof *bytes);
        }
    }
}

static void every_build_widens_every_half(void **state) {
    (void)state;
    enum { HALVES = UINT16_MAX };
    static uint16_t halves[HALVES];
    static float values[HALVES];
    for (int i = 0; i < HALVES; i++)
        halves[i] = (uint16_t)i;

    const vector_code *builds[3];
    for (size_t build = 0, count = list_builds(builds); build < count; build++) {
        builds[build]->widen_halves(BP_TYPE_BF16, (const uint8_t *)halves, HALVES, values);
        for (int i = 0; i < HALVES; i++)
            assert_int_equal(bits_of_float(values[i]), bits_of_float(bf16_to_float(halves[i])));

        builds[build]->widen_halves(BP_TYPE_F16, (const uint8_t *)halves, HALVES, values);
        for (int i = 0; i < HALVES; i++)
            assert_int_equal(bits_of_float(values[i]), bits_of_float(f16_to_float(halves[i])));

        assert_true(builds[build]->largest_magnitude(values, F16_INFINITY_BITS - 1) == 65472);
        assert_true(isnan(builds[build]->largest_magnitude(values, F16_SIGN_BIT + 100)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_build_writes_the_same_bytes),
        cmocka_unit_test(every_build_widens_every_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
