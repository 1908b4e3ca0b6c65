/* Where a group of each extra type has its bits. Besides the block's tail, it has some code words
 * and some side words in the payload. Side words hold its signs, its scales, or the top bits of its
 * indices, and neighbouring groups may share one. */
#if defined(WITH_EXTRA_TYPES) && !defined(KERNEL_EXTRA_LAYOUTS_H)
#define KERNEL_EXTRA_LAYOUTS_H

#define MOST_SIDE_WORDS 3

DEVICE bool is_iq1(uint type) {
    return type == BP_TYPE_IQ1_S || type == BP_TYPE_IQ1_M;
}

DEVICE bool is_iq2(uint type) {
    return type == BP_TYPE_IQ2_XXS || type == BP_TYPE_IQ2_XS || type == BP_TYPE_IQ2_S;
}

DEVICE bool is_iq3(uint type) {
    return type == BP_TYPE_IQ3_XXS || type == BP_TYPE_IQ3_S;
}

DEVICE bool is_nvfp4(uint type) {
    return type == BP_TYPE_NVFP4 || type == BP_TYPE_NVFP4_64;
}

DEVICE bool is_int4(uint type) {
    return type == BP_TYPE_INT4_32 || type == BP_TYPE_INT4_128;
}

/* Its code words hold indices of entries, each of which stands for four weights or for eight. */
DEVICE bool has_codebook(uint type) {
    return is_iq1(type) || is_iq2(type) || is_iq3(type);
}

/* Its tail starts with an f32 scale. */
DEVICE bool has_f32_unit(uint type) {
    return is_int4(type) || type == BP_TYPE_INT8_64 || type == BP_TYPE_FP8_64 ||
           type == BP_TYPE_NVFP4_64;
}

/* Of a group: 1, 2, 4 or 8. */
DEVICE int code_words(uint type) {
    if (is_iq1(type) || type == BP_TYPE_IQ2_XXS || type == BP_TYPE_IQ2_S || type == BP_TYPE_Q1_0)
        return 1;
    if (has_codebook(type) || type == BP_TYPE_Q2_0)
        return 2;
    return is_nvfp4(type) || is_int4(type) ? 4 : 8;
}

/* Which of them serves weights 4 * i onward. */
DEVICE int code_word_of(uint type, int i) {
    if (is_nvfp4(type))
        return (i >> 1 & 2) | (i & 1);
    return code_words(type) == 2 ? i >> 2 : i & (code_words(type) - 1);
}

/* Within the payload. Each four words lie together. */
DEVICE int code_position(uint type, int group, int word) {
    switch (type) {
    case BP_TYPE_IQ2_XXS: return 8 * group;
    case BP_TYPE_TQ2_0: return 32 * (group >> 2) + 4 * word;
    case BP_TYPE_TQ1_0: return group < 5 ? 4 * word : 32 + 4 * (word & 3);
    default: return 4 * (code_words(type) * group + word);
    }
}

DEVICE int side_words(uint type) {
    if (type == BP_TYPE_IQ2_S || type == BP_TYPE_IQ3_S)
        return 3;
    return has_codebook(type) ? 1 : 0;
}

/* Where there are three, they hold signs, the top bits of indices, and scales. */
DEVICE int side_position(uint type, int group, int side) {
    switch (type) {
    case BP_TYPE_IQ2_XXS: return 8 * group + 4;
    case BP_TYPE_IQ2_XS: return 64 + (group & 4);
    case BP_TYPE_IQ2_S: return side == 0 ? 32 + 4 * group : 56 + 8 * side + (group & 4);
    case BP_TYPE_IQ3_XXS: return 64 + 4 * group;
    case BP_TYPE_IQ3_S:
        if (side == 2)
            return 104;
        return side == 0 ? 72 + 4 * group : 64 + (group & 4);
    default: return 32 + 4 * (group >> 1);
    }
}

DEVICE int codebook_size(uint type) {
    if (is_iq1(type))
        return 2048;
    if (type == BP_TYPE_IQ2_S)
        return 1024;
    return type == BP_TYPE_IQ2_XS || type == BP_TYPE_IQ3_S ? 512 : 256;
}

/* Among the entries of codebooks.h. */
DEVICE int codebook_start(uint type) {
    switch (type) {
    case BP_TYPE_IQ2_XXS: return 0;
    case BP_TYPE_IQ2_XS: return 256;
    case BP_TYPE_IQ2_S: return 768;
    case BP_TYPE_IQ3_XXS: return 1792;
    case BP_TYPE_IQ3_S: return 2048;
    default: return 2560;
    }
}

#endif
