/* C's float functions. Vulkan allows its own sin, cos and tanh, and its rounding to f16, errors far
 * above the ops' tolerances. */

#define expf exp
#define exp2f exp2
#define logf log
#define sqrtf sqrt
#define fabsf abs
#define fminf min
#define fmaxf max

float f16_to_float(uint bits) {
    return unpackHalf2x16(bits).x;
}

uint pack_halves(float low, float high) {
    return packHalf2x16(vec2(low, high));
}

/* In integers, as some drivers round ties away from zero even in roundEven. */
uint float_to_f16(float value) {
    uint bits = floatBitsToUint(value);
    uint size = bits & 0x7fffffffu;

    uint shift = clamp(126u - (size >> 23), 14u, 25u);
    uint digits = (size & 0x7fffffu) | 0x800000u;
    uint subnormal = (digits + (1u << (shift - 1u)) - 1u + (digits >> shift & 1u)) >> shift;
    uint normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;

    uint rounded = size < 0x38800000u ? subnormal : normal;
    rounded = size >= 0x47800000u ? 0x7c00u : rounded; /* infinity */
    rounded = size > 0x7f800000u ? 0x7e00u : rounded;  /* NaN */
    return (bits >> 16 & 0x8000u) | rounded;
}

/* Vulkan lets exp's error grow with x. So this takes off whole powers of two first, in two parts
 * whose products are exact. */
#define HAS_ACCURATE_EXP 1
float accurate_exp(float x) {
    float power = clamp(roundEven(x * 1.44269504), -126.0, 127.0);
    precise float rest = x - power * 0.693359375 + power * 2.12194440e-4;

    /* From bits, or the compiler would join the two powers again. */
    return exp(rest) * intBitsToFloat((int(power) + 127) << 23);
}

float tanhf(float x) {
    float square = x * x;
    if (square < 0.04)
        return x * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * (17.0 / 315.0))));

    float capped = x > 20.0 ? 20.0 : x;
    return 1.0 - 2.0 / (exp(2.0 * capped) + 1.0);
}

float log1pf(float x) {
    if (abs(x) < 0.03)
        return x * (1.0 + x * (-0.5 + x * (1.0 / 3.0 - x * 0.25)));
    return log(1.0 + x);
}

/* Abramowitz and Stegun, 7.1.26: within 1.5e-7. */
float erfcf(float x) {
    float t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float tail = t * exp(-x * x) *
                 (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return x < 0.0 ? 2.0 - tail : tail;
}

/* Takes off whole quarter turns in three parts, whose products are exact, and then sums Taylor's
 * series. */
vec2 sine_cosine(float angle) {
    float quarters = roundEven(angle * 0.63661977);
    precise float x = angle - quarters * 1.5703125 - quarters * 4.837512969970703125e-4 - quarters * 7.54978995e-8;

    float s = x * x;
    vec2 both = vec2(x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0))),
                     1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0))));

    int quadrant = int(quarters);
    both = (quadrant & 1) != 0 ? vec2(both.y, -both.x) : both;
    return (quadrant & 2) != 0 ? -both : both;
}
