/* Loops over a grid, and sums across threads. */

/* A finite floor for running maxima, so that subtracting one never gives NaN. */
#define LOWEST (-3e38F)
#define MINUS_INFINITY bits_float(0xff800000U)

#define GRID_LOOP(index, count)                                                                    \
    for (int index = GROUP * THREADS + THREAD; index < (count); index += GROUPS * THREADS)
#define EACH_GROUP(index, count) for (int index = GROUP; index < (count); index += GROUPS)
#define EACH_THREAD(index, count) for (int index = THREAD; index < (count); index += THREADS)

#ifndef HAS_EARLY_START
#define wait_for_earlier_kernels()
#define wait_unless_settled(slots)
#endif

#ifndef FEW_REGISTERS
#define FEW_REGISTERS false
#define hold_back_loads()
#endif

#ifndef afresh
#define afresh(x) (x)
#endif

#ifndef rough_inverse
#define rough_inverse(x) (1.0F / (x))
#define rough_sine_cosine sine_cosine
#endif

/* FOR_TYPE calls action(type) with a constant, if the type is a float or a basic one. FOR_TYPE_OF
 * does so for those or else for the extra ones. A kernel that is built for one type has one branch.
 */
#ifdef TYPE
#define BRANCHES 1
#define FOR_TYPE(branch, action) action(UINT(TYPE));
#define FOR_TYPE_OF(is_extra, branch, action) action(UINT(TYPE));
#define HAS_BLOCKS(type) (TYPE >= ANY_TYPE && has_blocks(type))
#define TYPE_OR(given) (TYPE < ANY_PLAIN_TYPE ? UINT(TYPE) : (given))
#else
#define BRANCHES MOST_BRANCHES
#define HAS_BLOCKS(type) has_blocks(type)
#define TYPE_OR(given) (given)
// clang-format off
#define TYPE_CASE(action, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) \
    case BP_TYPE_##name: action(BP_TYPE_##name); break;
#define FOR_TYPE(branch, action) \
    switch (PRODUCT.branches[branch].type) { \
        FLOAT_TYPE_TABLE(TYPE_CASE, action) BASIC_TYPE_TABLE(TYPE_CASE, action) }
#define FOR_TYPE_OF(is_extra, branch, action) \
    if (is_extra) { switch (PRODUCT.branches[branch].type) { EXTRA_TYPE_TABLE(TYPE_CASE, action) } } \
    else { FOR_TYPE(branch, action) }
// clang-format on
#endif

#define FOLD_SUM 0
#define FOLD_MAX 1
#define FOLD_MAX_BITS 2

DEVICE uint combine(int how, uint a, uint b) {
    if (how == FOLD_MAX_BITS)
        return max(a, b);
    if (how == FOLD_SUM)
        return float_bits(bits_float(a) + bits_float(b));
    return float_bits(fmaxf(bits_float(a), bits_float(b)));
}

/* Every thread of a team gets the result. The whole group must call these folds, which use its
 * first THREADS shared words. */
DEVICE uint fold_team(context k, int how, uint value) {
#ifdef HAS_SHUFFLES
    UNROLLED (level, 5)
        if (1 << level < TEAM)
            value = combine(how, value, lane_xor(value, 1 << level));
#else
    int first = THREAD & ~(TEAM - 1);
    GROUP_BARRIER();
    SHARED_WORD(THREAD) = value;
    GROUP_BARRIER();

    value = SHARED_WORD(first);
    UNROLLED (lane, TEAM - 1)
        value = combine(how, value, SHARED_WORD(first + 1 + lane));
#endif
    return value;
}

DEVICE uint fold_group(context k, int how, uint value) {
    value = fold_team(k, how, value);

    GROUP_BARRIER();
    if (THREAD % TEAM == 0)
        SHARED_WORD(THREAD / TEAM) = value;
    GROUP_BARRIER();

    value = SHARED_WORD(0);
    PARTLY_UNROLLED
        for (int team = 1; team < THREADS / TEAM; team++)
            value = combine(how, value, SHARED_WORD(team));
    return value;
}

DEVICE float sum_team(context k, float value) {
    return bits_float(fold_team(k, FOLD_SUM, float_bits(value)));
}

DEVICE float sum_group(context k, float value) {
    return bits_float(fold_group(k, FOLD_SUM, float_bits(value)));
}

/* Leaves in shared word i the sum of the values of threads 0 to i: floats, or else counts. */
DEVICE void scan_group(context k, uint value, bool are_floats) {
    GROUP_BARRIER();
    SHARED_WORD(THREAD) = value;
    GROUP_BARRIER();

    for (int back = 1; back < THREADS; back *= 2) {
        uint before = THREAD >= back ? SHARED_WORD(THREAD - back) : 0U;
        value = are_floats ? combine(FOLD_SUM, before, value) : before + value;
        GROUP_BARRIER();
        SHARED_WORD(THREAD) = value;
        GROUP_BARRIER();
    }
}

DEVICE int ceil_div(int count, int size) {
    return (count - 1) / size + 1;
}

DEVICE float4 quad_floats(uint4 bits) {
    return make_float4(bits_float(bits.x), bits_float(bits.y), bits_float(bits.z),
                       bits_float(bits.w));
}

DEVICE uint4 quad_bits(float4 v) {
    return make_uint4(float_bits(v.x), float_bits(v.y), float_bits(v.z), float_bits(v.w));
}

DEVICE float4 zero_floats() {
    return make_float4(0.0F, 0.0F, 0.0F, 0.0F);
}

DEVICE float4 scale_floats(float4 v, float factor) {
    return make_float4(v.x * factor, v.y * factor, v.z * factor, v.w * factor);
}

DEVICE float4 multiply_floats(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

DEVICE float4 add_scaled(float4 sum, float factor, float4 v) {
    return make_float4(sum.x + factor * v.x, sum.y + factor * v.y, sum.z + factor * v.z,
                       sum.w + factor * v.w);
}

DEVICE float add_dot(float sum, float4 a, float4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

/* The largest magnitude so far. As bits, so that a NaN wins and reaches the result. */
DEVICE uint largest_size(uint largest, float4 v) {
    return max(max(largest, max(float_bits(v.x) & 0x7fffffffU, float_bits(v.y) & 0x7fffffffU)),
               max(float_bits(v.z) & 0x7fffffffU, float_bits(v.w) & 0x7fffffffU));
}

/* Tensor cores take f16, which ends at 65,504 and loses digits below 2^-14. So a row is divided by
 * this before it is rounded, and its results are multiplied by it. A power of two loses nothing.
 * `largest` is from largest_size. The scale is 1 for a row that is safe as it is. */
DEVICE float f16_row_scale(uint largest) {
    int exponent = INT(largest >> 23) - 127;
    bool is_safe = exponent >= -8 && exponent < 15;
    bool is_beyond_help = largest == 0U || exponent == 128; /* zeros, an infinity or a NaN */
    int shift = is_safe || is_beyond_help ? 0 : max(exponent - 14, -64);
    return bits_float(UINT(127 + shift) << 23);
}

/* Exact, where a device's own division may not be. */
DEVICE float invert_power_of_two(float power) {
    return bits_float((254U << 23) - float_bits(power));
}

DEVICE float pick_float(float4 v, int index) {
    float later = index == 2 ? v.z : v.w;
    float rest = index == 1 ? v.y : later;
    return index == 0 ? v.x : rest;
}
