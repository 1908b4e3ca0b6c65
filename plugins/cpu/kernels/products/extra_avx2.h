/* Quicker decoders for AVX2, whose permutations are too small for a codebook, and whose gathers are
 * microcode on most processors. Entries are loaded one by one, from a copy of the codebooks that
 * has a byte for each weight, so that nothing is left to decode but their signs. */
#ifndef CPU_PRODUCTS_EXTRA_AVX2_H
#define CPU_PRODUCTS_EXTRA_AVX2_H

#include <pthread.h>

#include "extra_blocks.h"

/* The weights of each entry's two steps. */
static uint32_t wide_codebooks[CODEBOOK_ENTRIES][2];

/* An entry of IQ3 has only one step, and so costs twice as much a weight. It is kept in every lane,
 * so that one instruction both loads it and blends it in. Addresses scale an index by at most
 * eight, so those of IQ3 are prepared four times too large. */
#define IQ3_ENTRIES 768
#define IQ3_INDEX_SHIFT 2
static vfloat spread_codebooks[IQ3_ENTRIES];

INLINE vfloat *spread_codebook(uint32_t type) {
    return spread_codebooks + codebook_start(type) - codebook_start(BP_TYPE_IQ3_XXS);
}

static void widen_codebook(uint32_t type) {
    const int start = codebook_start(type);
    for (int at = start; at < start + codebook_size(type); at++) {
        const vuint entry = (vuint)splat_int(codebooks[at]), none = {0};
        if (is_iq3(type)) {
            spread_codebook(type)[at - start] = (vfloat)signed_sizes(type, 0, entry, none);
            continue;
        }

        for (int step = 0; step < 2; step++) {
            vuint sizes = signed_sizes(type, step, entry, none);
            if (is_iq1(type))
                sizes = levels_of(type, step, entry) << 3;
            wide_codebooks[at][step] = sizes[0];
        }
    }
}

static void widen_codebooks(void) {
#define LIST_TYPE(unused, name, ...) BP_TYPE_##name,
    static const uint32_t types[] = {EXTRA_TYPE_TABLE(LIST_TYPE, 0)};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (has_codebook(types[i]))
            widen_codebook(types[i]);
}

static void prepare_decoders(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, widen_codebooks);
}

/* Codebooks ---------------------------------------------------------------------------------- */

/* `indices` are those of the panel's rows, two apart. Loads that fill a vector need no shuffle. */
INLINE vfloat spread_entry(uint32_t type, const uint16_t *indices, int64_t row) {
    const int64_t index = indices[2 * row];
    if (is_iq3(type))
        return *(const vfloat *)((const char *)spread_codebook(type) +
                                 index * (int64_t)(sizeof(vfloat) >> IQ3_INDEX_SHIFT));

    const void *entry = wide_codebooks[codebook_start(type) + index];
    return (vfloat)_mm256_broadcastq_epi64(_mm_loadl_epi64(entry));
}

INLINE vuint load_iq3_sizes(uint32_t type, const uint16_t *indices) {
    vfloat sizes = spread_entry(type, indices, 0);
#define BLEND_ROW(row) sizes = _mm256_blend_ps(sizes, spread_entry(type, indices, row), 1 << (row))
    BLEND_ROW(1);
    BLEND_ROW(2);
    BLEND_ROW(3);
    BLEND_ROW(4);
    BLEND_ROW(5);
    BLEND_ROW(6);
    BLEND_ROW(7);
    return (vuint)sizes;
}

/* Two lanes from each. */
INLINE vfloat join_quarters(const vfloat parts[4]) {
    return _mm256_blend_ps(_mm256_blend_ps(parts[0], parts[1], 0x0c),
                           _mm256_blend_ps(parts[2], parts[3], 0xc0), 0xf0);
}

/* The weights of one step. Where an entry has two, the compiler shares their loads. */
INLINE vuint load_sizes(uint32_t type, const uint16_t *indices, int step) {
    if (is_iq3(type))
        return load_iq3_sizes(type, indices);

    vfloat parts[2][4];
    UNROLLED (i, 4) {
        const int64_t row = i + (i & 2);
        parts[0][i] = spread_entry(type, indices, row);
        parts[1][i] = spread_entry(type, indices, row + 2);
    }

    const vfloat first = join_quarters(parts[0]), second = join_quarters(parts[1]);
    if (step & 1)
        return (vuint)_mm256_shuffle_ps(first, second, 0xdd);
    return (vuint)_mm256_shuffle_ps(first, second, 0x88);
}

/* One byte of each lane has a bit for each weight of two steps. This leaves those of one step where
 * they are, each in its weight's byte. */
INLINE vuint bits_of_step(vuint bits, int byte, int step) {
    const vuint firsts = {0, 0x04040404, 0x08080808, 0x0c0c0c0c,
                          0, 0x04040404, 0x08080808, 0x0c0c0c0c};
    const __m256i picks = (__m256i)(firsts + 0x01010101U * (uint32_t)byte);
    return (vuint)_mm256_shuffle_epi8((__m256i)bits, picks) & 0x08040201U << 4 * (step & 1);
}

/* A byte for each weight, which has the weight's sign and is never zero. */
INLINE __m256i signs_of_step(uint32_t type, const group_words *group, int step) {
    const int first = type == BP_TYPE_IQ2_XS ? step & ~3 : 0;
    const int byte = type == BP_TYPE_IQ2_XS ? step & 2 : step / 2;
    const vuint signs = signs_of(type, group->header, first, low_of_step(type, group, step));

    /* The sum carries each set bit to the top of its byte. */
    return (__m256i)(bits_of_step(signs, byte, step) + (step & 1 ? 0x01406070U : 0x787c7e7fU));
}

INLINE uint16_t *index_place(uint32_t type, const panel_block *block, int64_t group, int64_t n) {
    const int64_t bit = pairing_bit(type), pair = n / (2 * bit) * bit + n % bit;
    return block->room->indices[group][pair] + (n & bit ? 1 : 0);
}

/* An index is cheaper to load than to extract from a register, but only well after its store. */
INLINE void prepare_block(uint32_t type, const panel_block *block) {
    if (!has_codebook(type))
        return;

    UNROLLED (index, MOST_BLOCK_GROUPS) {
        group_words group;
        load_group_words(type, block, (int)index, &group);
        UNROLLED (n, group_entries(type))
            if (!(n & pairing_bit(type)))
                store(
                    index_place(type, block, index, n),
                    (vfloat)(indices_of(type, &group, n) << (is_iq3(type) ? IQ3_INDEX_SHIFT : 0)));
    }
}

INLINE vuint sizes_of_step(uint32_t type, const panel_block *block, const group_words *group,
                           int step) {
    return load_sizes(type, index_place(type, block, group->index, entry_number(type, step)), step);
}

#if NARROW_SUMS
/* One token's dot product over `count` steps, as dot4 would leave it. The instruction wants
 * unsigned weights, so the signs go straight to the activations. */
#define HAS_SIGNED_ENTRY_DOTS 1
INLINE vint signed_entry_dots(uint32_t type, const panel_block *block, const group_words *group,
                              const activation_block *x, int first, int count) {
    vint dot = {0}, narrow = {0};
    UNROLLED (i, count) {
        const int step = first + (int)i;
        __m256i activations = _mm256_set1_epi32(((const unaligned_word *)x->codes)[step]);
        activations = _mm256_sign_epi8(activations, signs_of_step(type, group, step));
        narrow = dot4(false, narrow, sizes_of_step(type, block, group, step), (vint)activations);

        /* Two steps of the largest sizes still fit in 16 bits. */
        if (multiplies_signed(type) && i % 2) {
            dot += widen_sums(narrow);
            narrow = (vint){0};
        }
    }
    return multiplies_signed(type) ? dot : narrow;
}
#endif

/* Every type --------------------------------------------------------------------------------- */

/* As ternary_digits, with each byte at the top of 16 bits, where products wrap as they should. */
INLINE vuint quick_ternary_digits(vuint bytes, int n) {
    static const uint16_t powers[] = {1, 3, 9, 27, 81};
    const __m256i three = _mm256_set1_epi16(3);
    __m256i power = _mm256_set1_epi16((short)powers[n]);
    __m256i raised_power = _mm256_set1_epi16((short)(powers[n] << 8));
    /* The compiler would replace each product by several shifts and sums. */
    __asm__("" : "+x"(power), "+x"(raised_power));

    __m256i even = _mm256_mullo_epi16((__m256i)bytes, raised_power);
    __m256i odd = _mm256_mullo_epi16((__m256i)(bytes & 0xff00ff00U), power);
    return (vuint)_mm256_mulhi_epu16(even, three) | (vuint)_mm256_mulhi_epu16(odd, three) << 8;
}

INLINE vuint codes_of_step(uint32_t type, const panel_block *block, const group_words *group,
                           int step) {
    if (is_iq1(type))
        return sizes_of_step(type, block, group, step) |
               shared_codes(type, group, step, (vuint){0});
    if (has_codebook(type))
        return (vuint)_mm256_sign_epi8((__m256i)sizes_of_step(type, block, group, step),
                                       signs_of_step(type, group, step));

    const vuint low = low_of_step(type, group, step);
    if (type == BP_TYPE_TQ1_0)
        return quick_ternary_digits(tq1_bytes(group->header, group->index, step, low),
                                    tq1_digit(group->index, step));

    if (type == BP_TYPE_Q1_0) {
        const vuint bits = bits_of_step(low >> 4 * (step & 1), step / 2, 0);
        return (vuint)_mm256_sign_epi8(_mm256_set1_epi8(2), (__m256i)bits);
    }
    return shared_codes(type, group, step, (vuint){0});
}

INLINE void decode_codes(uint32_t type, const panel_block *block, const group_words *group,
                         vuint codes[]) {
    UNROLLED (step, GROUP_STEPS)
        codes[step] = codes_of_step(type, block, group, (int)step);
}

#endif
