/* The weight types that the plugins implement, and where things lie in each one's blocks.
 *
 * A block has groups of 32 weights, and a weight is scale * (code - zero) - minimum. Its bytes are
 * a payload, and a short tail before or after it. The split layout keeps a row's payloads first and
 * then its tails, so that loads can be wide. docs/weight-types.md has each layout, and codes.h and
 * extra_types/ decode them.
 *
 * A kernel that holds many decoders is slow to build, and slower to run. So the types come in two
 * sets, basic and extra, and each has its own builds of the kernels. A dialect chooses with
 * WITH_EXTRA_TYPES and WITHOUT_BASIC_TYPES. */
#ifndef KERNEL_FORMATS_H
#define KERNEL_FORMATS_H

/* The columns after a type's name and label are:
 *   bytes    of a block
 *   zero     the code that stands for 0
 *   largest  magnitude of a code, before `zero` is taken off
 *   groups   in a block, as a power of two
 *   k        it is laid out as a K-quant: the tail is last, and neighbouring groups share bytes
 *   minimum  groups have one
 *   halves   each half of a group has its own scale and minimum
 *   sign     decoded codes are signed bytes
 *   high     the codes' high bits lie apart in the payload
 * `with` is passed through to X. */
// clang-format off
#ifdef WITHOUT_BASIC_TYPES
#define BASIC_TYPE_TABLE(X, with)
#else
#define BASIC_TYPE_TABLE(X, with) \
    X(with, Q4_0,     q4_0,      18,  8,  15, 0, NO,  NO,  NO,  NO,  NO) \
    X(with, Q4_1,     q4_1,      20,  0,  15, 0, NO,  YES, NO,  NO,  NO) \
    X(with, Q5_0,     q5_0,      22, 16,  31, 0, NO,  NO,  NO,  NO,  NO) \
    X(with, Q5_1,     q5_1,      24,  0,  31, 0, NO,  YES, NO,  NO,  NO) \
    X(with, Q8_0,     q8_0,      34,  0, 128, 0, NO,  NO,  NO,  YES, NO) \
    X(with, Q2_K,     q2_k,      84,  0,   3, 3, YES, YES, YES, NO,  NO) \
    X(with, Q3_K,     q3_k,     110,  4,   7, 3, YES, NO,  YES, NO,  YES) \
    X(with, Q4_K,     q4_k,     144,  0,  15, 3, YES, YES, NO,  NO,  NO) \
    X(with, Q5_K,     q5_k,     176,  0,  31, 3, YES, YES, NO,  NO,  YES) \
    X(with, Q6_K,     q6_k,     210, 32,  63, 3, YES, NO,  YES, NO,  YES) \
    X(with, IQ4_NL,   iq4_nl,    18,  0, 127, 0, NO,  NO,  NO,  YES, NO) \
    X(with, IQ4_XS,   iq4_xs,   136,  0, 127, 3, NO,  NO,  NO,  YES, NO) \
    X(with, MXFP4,    mxfp4,     17,  0,  12, 0, NO,  NO,  NO,  YES, NO)
#endif

#ifdef WITH_EXTRA_TYPES
#define EXTRA_TYPE_TABLE(X, with) \
    X(with, IQ1_S,    iq1_s,     50,  9,  18, 3, NO,  NO,  NO,  NO,  NO) \
    X(with, IQ1_M,    iq1_m,     56,  9,  18, 3, NO,  NO,  YES, NO,  NO) \
    X(with, IQ2_XXS,  iq2_xxs,   66,  0,  43, 3, NO,  NO,  NO,  YES, NO) \
    X(with, IQ2_XS,   iq2_xs,    74,  0,  43, 3, NO,  NO,  YES, YES, NO) \
    X(with, IQ2_S,    iq2_s,     82,  0,  43, 3, NO,  NO,  YES, YES, NO) \
    X(with, IQ3_XXS,  iq3_xxs,   98,  0,  62, 3, NO,  NO,  NO,  YES, NO) \
    X(with, IQ3_S,    iq3_s,    110,  0,  15, 3, NO,  NO,  NO,  YES, NO) \
    X(with, TQ1_0,    tq1_0,     54,  1,   2, 3, NO,  NO,  NO,  NO,  NO) \
    X(with, TQ2_0,    tq2_0,     66,  1,   3, 3, YES, NO,  NO,  NO,  NO) \
    X(with, Q1_0,     q1_0,      18,  1,   2, 2, NO,  NO,  NO,  NO,  NO) \
    X(with, Q2_0,     q2_0,      18,  1,   3, 1, NO,  NO,  NO,  NO,  NO) \
    X(with, NVFP4,    nvfp4,     36,  0,  12, 1, NO,  NO,  YES, YES, NO) \
    X(with, NVFP4_64, nvfp4_64,  40,  0,  12, 1, NO,  NO,  YES, YES, NO) \
    X(with, INT4_32,  int4_32,   20,  0,  15, 0, NO,  YES, NO,  NO,  NO) \
    X(with, INT4_128, int4_128,  68,  0,  15, 2, NO,  YES, NO,  NO,  NO) \
    X(with, INT8_64,  int8_64,   68,  0, 128, 1, NO,  NO,  NO,  YES, NO) \
    X(with, FP8_64,   fp8_64,    68,  0,   0, 1, NO,  NO,  NO,  NO,  NO)
#else
#define EXTRA_TYPE_TABLE(X, with)
#endif

/* A float is a block of one value. */
#define FLOAT_TYPE_TABLE(X, with) \
    X(with, F32,      f32,        4,  0,   0, 0, NO,  NO,  NO,  NO,  NO) \
    X(with, F16,      f16,        2,  0,   0, 0, NO,  NO,  NO,  NO,  NO) \
    X(with, BF16,     bf16,       2,  0,   0, 0, NO,  NO,  NO,  NO,  NO)

#define BLOCK_TYPE_TABLE(X, with) BASIC_TYPE_TABLE(X, with) EXTRA_TYPE_TABLE(X, with)
#define WEIGHT_TYPE_TABLE(X, with) FLOAT_TYPE_TABLE(X, with) BLOCK_TYPE_TABLE(X, with)

/* Each column becomes a few comparisons. Kernel languages have no tables that every driver would
 * fold for a constant type, and a switch is slow for a type that is read at run time. */
// NOLINTBEGIN(bugprone-macro-parentheses): these are pieces of expressions
#define IF_YES(name) || type == BP_TYPE_##name
#define IF_NO(name)
#define EVERY_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_YES(name)
#define K_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_##k(name)
#define MINIMUM_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_##minimum(name)
#define HALVES_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_##halves(name)
#define SIGN_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_##sign(name)
#define HIGH_ROW(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) IF_##high(name)
#define BYTES_CASE(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) case BP_TYPE_##name: return bytes;
#define ZERO_TERM(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) + (type == BP_TYPE_##name ? (zero) : 0)
#define GROUPS_TERM(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) | (type == BP_TYPE_##name ? (groups) : 0)
#define LARGEST_TERM(w, name, l, bytes, zero, largest, groups, k, minimum, halves, sign, high) + (type == BP_TYPE_##name ? (largest) : 0)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

/* Costs a build for the basic types nothing. */
#ifdef WITH_EXTRA_TYPES
#define IS_EXTRA(name) (type == BP_TYPE_##name)
#else
#define IS_EXTRA(name) false
#endif

/* The first expression for a basic type and the second for an extra one, as far as each is built.
 */
#if defined(WITHOUT_BASIC_TYPES)
#define BY_TYPE_SET(basic, extra) (extra)
#elif defined(WITH_EXTRA_TYPES)
#define BY_TYPE_SET(basic, extra) (is_extra_type(type) ? (extra) : (basic))
#else
#define BY_TYPE_SET(basic, extra) (basic)
#endif

DEVICE bool is_implemented_type(uint type) {
    return type == BP_TYPE_I32 WEIGHT_TYPE_TABLE(EVERY_ROW, 0);
}

DEVICE bool has_blocks(uint type) {
    return type != BP_TYPE_F32 && type != BP_TYPE_F16 && type != BP_TYPE_BF16 &&
           type != BP_TYPE_I32;
}

DEVICE bool is_extra_type(uint type) {
    return false EXTRA_TYPE_TABLE(EVERY_ROW, 0);
}

/* Its codes are floats of eight bits, so it has no integer products. */
DEVICE bool has_float_codes(uint type) {
    return IS_EXTRA(FP8_64);
}

DEVICE bool has_integer_codes(uint type) {
    return has_blocks(type) && !has_float_codes(type);
}

DEVICE bool is_k_type(uint type) {
    return false BLOCK_TYPE_TABLE(K_ROW, 0);
}

/* Of the groups in a block. */
DEVICE int log2_groups(uint type) {
    return 0 BLOCK_TYPE_TABLE(GROUPS_TERM, 0);
}

DEVICE bool has_minimum(uint type) {
    return false BLOCK_TYPE_TABLE(MINIMUM_ROW, 0);
}

DEVICE bool scales_halves(uint type) {
    return false BLOCK_TYPE_TABLE(HALVES_ROW, 0);
}

DEVICE bool has_signed_codes(uint type) {
    return false BLOCK_TYPE_TABLE(SIGN_ROW, 0);
}

DEVICE bool has_high_words(uint type) {
    return false BLOCK_TYPE_TABLE(HIGH_ROW, 0);
}

DEVICE int block_bytes(uint type) {
    switch (type) {
        WEIGHT_TYPE_TABLE(BYTES_CASE, 0) // NOLINT(bugprone-branch-clone): sizes may be equal
    default: return 4;
    }
}

DEVICE int code_zero(uint type) {
    return 0 BLOCK_TYPE_TABLE(ZERO_TERM, 0);
}

DEVICE int largest_code(uint type) {
    return 0 BLOCK_TYPE_TABLE(LARGEST_TERM, 0);
}

/* A multiple of 16, except where that would leave some groups' codes in the tail. */
DEVICE int payload_bytes(uint type) {
    return block_bytes(type) & (IS_EXTRA(IQ2_XS) || IS_EXTRA(IQ3_S) ? ~3 : ~15);
}

DEVICE int tail_bytes(uint type) {
    return has_blocks(type) ? block_bytes(type) - payload_bytes(type) : 0;
}

/* In the split layout, a row's tails start on a multiple of 16 too. */
DEVICE int split_tails_position(uint type, int blocks) {
    return (blocks * payload_bytes(type) + 15) & ~15;
}

DEVICE bool has_tail_last(uint type) {
    return is_k_type(type) || IS_EXTRA(IQ1_M) || IS_EXTRA(TQ1_0);
}

DEVICE int payload_position(uint type) {
    return has_tail_last(type) ? 0 : tail_bytes(type);
}

DEVICE int tail_position(uint type) {
    return has_tail_last(type) ? payload_bytes(type) : 0;
}

/* The rest is of the basic types. extra_types/layouts.h says the same of the others. */

/* Its codes are looked up from nibbles. */
DEVICE bool has_table(uint type) {
    return has_signed_codes(type) && type != BP_TYPE_Q8_0;
}

/* Where a group's low bits start in the payload. */
DEVICE int low_position(uint type, int group) {
    switch (type) {
    case BP_TYPE_Q2_K: return 16 + 32 * (group >> 2);
    case BP_TYPE_Q3_K: return 32 + 32 * (group >> 2);
    case BP_TYPE_Q4_K: return 16 + 32 * (group >> 1);
    case BP_TYPE_Q5_K: return 48 + 32 * (group >> 1);
    case BP_TYPE_Q6_K: return 64 * (group >> 2) + 32 * (group & 1);
    case BP_TYPE_IQ4_XS: return 16 * group;
    default: return 0;
    }
}

/* With four, a group's second half is in the upper nibbles of its first. */
DEVICE int low_words(uint type) {
    return is_k_type(type) || type == BP_TYPE_Q8_0 ? 8 : 4;
}

DEVICE int high_position(uint type, int group) {
    if (type == BP_TYPE_Q6_K)
        return 128 + 32 * (group >> 2);
    return type == BP_TYPE_Q5_K ? 16 : 0;
}

/* The types with 16 bytes of scales in the payload, and where those are. */
DEVICE bool has_scale_quad(uint type) {
    return is_k_type(type) && type != BP_TYPE_Q3_K;
}

DEVICE int scale_quad_position(uint type) {
    return type == BP_TYPE_Q6_K ? 192 : 0;
}

#endif
