/* The weight types that the plugins implement, and where things lie in each one's blocks.
 *
 * A block has groups of 32 weights, and a weight is scale * (code - zero) - minimum. Its bytes are
 * a payload, which is a multiple of 16, and a tail of what is left over, before or after it. The
 * split layout keeps a row's payloads first and then its tails, so that loads can be 16 bytes wide.
 * docs/weight-types.md has each layout, and codes.h decodes them. */

/* The columns after a type's name and label are:
 *   bytes    of a block
 *   zero     the code that stands for 0
 *   largest  magnitude of a code, before `zero` is taken off
 *   wide     a block has eight groups, rather than one
 *   k        it is a K-quant: the tail comes last, and neighbouring groups share their bytes
 *   minimum  groups have one
 *   halves   each half of a group has its own scale and minimum
 *   sign     decoded codes are signed bytes
 *   high     the codes' high bits lie apart in the payload
 * `with` is passed through to X. */
// clang-format off
#define BLOCK_TYPE_TABLE(X, with) \
    X(with, Q4_0,   q4_0,    18,  8,  15, NO,  NO,  NO,  NO,  NO,  NO) \
    X(with, Q4_1,   q4_1,    20,  0,  15, NO,  NO,  YES, NO,  NO,  NO) \
    X(with, Q5_0,   q5_0,    22, 16,  31, NO,  NO,  NO,  NO,  NO,  NO) \
    X(with, Q5_1,   q5_1,    24,  0,  31, NO,  NO,  YES, NO,  NO,  NO) \
    X(with, Q8_0,   q8_0,    34,  0, 128, NO,  NO,  NO,  NO,  YES, NO) \
    X(with, Q2_K,   q2_k,    84,  0,   3, YES, YES, YES, YES, NO,  NO) \
    X(with, Q3_K,   q3_k,   110,  4,   7, YES, YES, NO,  YES, NO,  YES) \
    X(with, Q4_K,   q4_k,   144,  0,  15, YES, YES, YES, NO,  NO,  NO) \
    X(with, Q5_K,   q5_k,   176,  0,  31, YES, YES, YES, NO,  NO,  YES) \
    X(with, Q6_K,   q6_k,   210, 32,  63, YES, YES, NO,  YES, NO,  YES) \
    X(with, IQ4_NL, iq4_nl,  18,  0, 127, NO,  NO,  NO,  NO,  YES, NO) \
    X(with, IQ4_XS, iq4_xs, 136,  0, 127, YES, NO,  NO,  NO,  YES, NO) \
    X(with, MXFP4,  mxfp4,   17,  0,  12, NO,  NO,  NO,  NO,  YES, NO)

/* A float is a block of one value. */
#define WEIGHT_TYPE_TABLE(X, with) \
    X(with, F32,    f32,      4,  0,   0, NO,  NO,  NO,  NO,  NO,  NO) \
    X(with, F16,    f16,      2,  0,   0, NO,  NO,  NO,  NO,  NO,  NO) \
    X(with, BF16,   bf16,     2,  0,   0, NO,  NO,  NO,  NO,  NO,  NO) \
    BLOCK_TYPE_TABLE(X, with)

/* Each column becomes a few comparisons. Kernel languages have no tables that every driver would
 * fold for a constant type, and a switch is slow for a type that is read at run time. */
// NOLINTBEGIN(bugprone-macro-parentheses): these are pieces of expressions
#define IF_YES(name) || type == BP_TYPE_##name
#define IF_NO(name)
#define EVERY_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_YES(name)
#define WIDE_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##wide(name)
#define K_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##k(name)
#define MINIMUM_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##minimum(name)
#define HALVES_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##halves(name)
#define SIGN_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##sign(name)
#define HIGH_ROW(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) IF_##high(name)
#define BYTES_CASE(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) case BP_TYPE_##name: return bytes;
#define ZERO_TERM(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) + (type == BP_TYPE_##name ? (zero) : 0)
#define LARGEST_TERM(w, name, l, bytes, zero, largest, wide, k, minimum, halves, sign, high) + (type == BP_TYPE_##name ? (largest) : 0)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

DEVICE bool is_implemented_type(uint type) {
    return type == BP_TYPE_I32 WEIGHT_TYPE_TABLE(EVERY_ROW, 0);
}

DEVICE bool has_blocks(uint type) {
    return type != BP_TYPE_F32 && type != BP_TYPE_F16 && type != BP_TYPE_BF16 &&
           type != BP_TYPE_I32;
}

DEVICE bool is_k_type(uint type) {
    return false BLOCK_TYPE_TABLE(K_ROW, 0);
}

/* Of the groups in a block. */
DEVICE int log2_groups(uint type) {
    bool is_wide = false BLOCK_TYPE_TABLE(WIDE_ROW, 0);
    return is_wide ? 3 : 0;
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

DEVICE int tail_bytes(uint type) {
    return has_blocks(type) ? block_bytes(type) & 15 : 0;
}

DEVICE int payload_bytes(uint type) {
    return block_bytes(type) & ~15;
}

DEVICE int payload_position(uint type) {
    return is_k_type(type) ? 0 : tail_bytes(type);
}

DEVICE int tail_position(uint type) {
    return is_k_type(type) ? payload_bytes(type) : 0;
}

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
