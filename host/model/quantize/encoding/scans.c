/* The plain passes over a tensor's values, and this build's table of vector code. */
#include "lanes.h"
#include "support/half.h"

typedef uint16_t halves __attribute__((vector_size(LANES * sizeof(uint16_t))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

/* As f16_to_float. */
static floats widen_f16(words bits) {
    const ints size = (ints)(bits & 0x7fff);
    const ints bias = (int32_t)F32_EXTRA_BIAS + ((size >= F16_INFINITY_BITS) & F32_EXTRA_BIAS);
    const floats normal = (floats)((size << F32_EXTRA_FRACTION_BITS) + bias);
    const floats subnormal = __builtin_convertvector(size, floats) * 0x1p-24F;

    const floats unsigned_value = pick(size < F16_SMALLEST_NORMAL_BITS, subnormal, normal);
    return (floats)((words)unsigned_value | (bits & F16_SIGN_BIT) << 16);
}

static void widen_halves(uint32_t type, const uint8_t *bytes, size_t count, float *values) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        halves stored;
        memcpy(&stored, bytes + i * sizeof(uint16_t), sizeof stored);
        const words bits = __builtin_convertvector(stored, words);
        floats wide = (floats)(bits << 16);
        if (type == BP_TYPE_F16)
            wide = widen_f16(bits);
        memcpy(values + i, &wide, sizeof wide);
    }

    for (; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
        values[i] = type == BP_TYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
    }
}

/* Without their signs, floats are in the order of their bits, with NaN on top. */
static float find_largest(const float *values, size_t count) {
    floats tops = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const floats sizes = magnitude(load_floats(values + i));
        tops = pick((ints)sizes > (ints)tops, sizes, tops);
    }

    uint32_t largest = 0;
    for (int lane = 0; lane < LANES; lane++)
        largest = MAX(largest, bits_of_float(tops[lane]));
    for (; i < count; i++)
        largest = MAX(largest, bits_of_float(values[i]) & INT32_MAX);
    return float_from_bits(largest);
}

const vector_code IN_THIS_BUILD(vector_code) = {
    IN_THIS_BUILD(encode_levels), IN_THIS_BUILD(encode_entries), widen_halves, find_largest};
