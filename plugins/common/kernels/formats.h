/* Where things lie in each block type.
 *
 * A block has groups of 32 weights, and a weight is scale * (code - zero) - minimum. Its bytes are
 * a payload, which is a multiple of 16, and a tail of what is left over, before or after it. The
 * split layout keeps a row's payloads first and then its tails, so that loads can be 16 bytes wide.
 */

DEVICE bool is_k_type(uint type) {
    return type >= BP_TYPE_Q2_K && type <= BP_TYPE_Q6_K;
}

DEVICE bool has_blocks(uint type) {
    return type != BP_TYPE_F32 && type != BP_TYPE_F16 && type != BP_TYPE_BF16 &&
           type != BP_TYPE_I32;
}

/* Of the groups in a block. */
DEVICE int log2_groups(uint type) {
    return is_k_type(type) || type == BP_TYPE_IQ4_XS ? 3 : 0;
}

DEVICE int block_bytes(uint type) {
    switch (type) {
    case BP_TYPE_F16:
    case BP_TYPE_BF16: return 2;
    case BP_TYPE_MXFP4: return 17;
    case BP_TYPE_Q4_0:
    case BP_TYPE_IQ4_NL: return 18;
    case BP_TYPE_Q4_1: return 20;
    case BP_TYPE_Q5_0: return 22;
    case BP_TYPE_Q5_1: return 24;
    case BP_TYPE_Q8_0: return 34;
    case BP_TYPE_Q2_K: return 84;
    case BP_TYPE_Q3_K: return 110;
    case BP_TYPE_IQ4_XS: return 136;
    case BP_TYPE_Q4_K: return 144;
    case BP_TYPE_Q5_K: return 176;
    case BP_TYPE_Q6_K: return 210;
    default: return 4;
    }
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

DEVICE bool has_minimum(uint type) {
    return type == BP_TYPE_Q4_1 || type == BP_TYPE_Q5_1 || type == BP_TYPE_Q2_K ||
           type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K;
}

/* Whether each half of a group has its own scale and minimum. */
DEVICE bool scales_halves(uint type) {
    return type == BP_TYPE_Q2_K || type == BP_TYPE_Q3_K || type == BP_TYPE_Q6_K;
}

DEVICE bool has_table(uint type) {
    return type == BP_TYPE_IQ4_NL || type == BP_TYPE_IQ4_XS || type == BP_TYPE_MXFP4;
}

DEVICE bool has_signed_codes(uint type) {
    return type == BP_TYPE_Q8_0 || has_table(type);
}

DEVICE int code_zero(uint type) {
    return type == BP_TYPE_Q3_K   ? 4
           : type == BP_TYPE_Q4_0 ? 8
           : type == BP_TYPE_Q5_0 ? 16
           : type == BP_TYPE_Q6_K ? 32
                                  : 0;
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

DEVICE bool has_high_words(uint type) {
    return type == BP_TYPE_Q3_K || type == BP_TYPE_Q5_K || type == BP_TYPE_Q6_K;
}

DEVICE int high_position(uint type, int group) {
    return type == BP_TYPE_Q6_K ? 128 + 32 * (group >> 2) : type == BP_TYPE_Q5_K ? 16 : 0;
}

/* The types with 16 bytes of scales in the payload, and where those are. */
DEVICE bool has_scale_quad(uint type) {
    return is_k_type(type) && type != BP_TYPE_Q3_K;
}

DEVICE int scale_quad_position(uint type) {
    return type == BP_TYPE_Q6_K ? 192 : 0;
}
