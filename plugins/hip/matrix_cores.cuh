/* AMD's matrix cores: WMMA on RDNA 3 and 4, and MFMA on CDNA. With each, a wave multiplies 16
 * tokens by 16 rows of weights over 16 columns of f16, and adds the results to sums of f32.
 *
 * A lane gives some columns of token `lane % 16`, and the same columns of that row. It gets some of
 * that row's sums. */

#if defined(__GFX11__)
#define WAVE_LANES 32
#define FRAGMENT_COLUMNS 16
#define multiply_fragments __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define WAVE_LANES 32
#define FRAGMENT_COLUMNS 8
#define multiply_fragments __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define WAVE_LANES 64
#define FRAGMENT_COLUMNS 4
#define multiply_fragments(a, b, sums) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, 0, 0, 0)
#endif

#ifdef WAVE_LANES
#define HAS_MATRIX_CORES 1
#define LANE_SUMS (16 * 16 / WAVE_LANES)

typedef _Float16 half_fragment __attribute__((vector_size(2 * FRAGMENT_COLUMNS)));
typedef float sum_fragment __attribute__((vector_size(4 * LANE_SUMS)));

/* Which 16 lanes of its wave a thread is among. */
DEVICE int lane_set() {
    return THREAD % WAVE_LANES / 16;
}

/* The lane's part of 16 columns that start at a quad. On RDNA 3, both sets give all of them. */
DEVICE half_fragment load_fragment(const uint4 *columns) {
    constexpr size_t bytes = sizeof(half_fragment);
    const char *own = (const char *)columns + lane_set() * bytes % 32;

    half_fragment fragment;
    __builtin_memcpy(&fragment, __builtin_assume_aligned(own, bytes < 16 ? bytes : 16), bytes);
    return fragment;
}

/* The token, of the 16, that one of a lane's sums is for. */
DEVICE int token_of_sum(int index) {
    if (FRAGMENT_COLUMNS == 16)
        return 2 * index + lane_set();
    return LANE_SUMS * lane_set() + index;
}
#endif
