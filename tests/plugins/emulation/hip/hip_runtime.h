/* Stands in for HIP's header of that name, so that AMD's kernels compile for this processor. The
 * instructions follow AMD's manuals, and share no code with the kernels. */
#include "tests/plugins/emulation/language.h"

/* The kernels' only assembly is empty. */
#define asm
#define volatile(...)

/* The kernels give it only what all lanes agree on. */
#define __builtin_amdgcn_readfirstlane(value) (value)

/* Selectors below 4 pick bytes of the second word. */
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    const uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned picked = 0;
    for (int shift = 0; shift < 32; shift += 8)
        picked |= (unsigned)(bytes >> 8 * (selectors >> shift & 7) & 255) << shift;
    return picked;
}

#define __builtin_amdgcn_sdot4(a, b, sum, clamps) dot_signed_bytes(a, b, sum)
#define __builtin_amdgcn_sudot4(a_is_signed, a, b_is_signed, b, sum, clamps)                       \
    __builtin_amdgcn_sdot4(a, b, sum, clamps)

/* D = A B + C, all 16 x 16. This lane has sums `first_row`, `first_row + row_step` and so on of its
 * column. For each four of A's columns, and of B's rows, `holders` has the first of the 16 lanes
 * that give them, and `items` their place in those lanes' fragments. */
template <int lanes, typename Fragment, typename Sums>
__attribute__((optimize("O2"))) Sums
multiply_in_wave(Fragment a, Fragment b, Sums sums, const int (&holders)[4], const int (&items)[4],
                 int first_row, int row_step) {
    constexpr int count = sizeof a / sizeof a[0];
    struct operands {
        float a[count], b[count];
    } own;
    for (int i = 0; i < count; i++) {
        own.a[i] = a[i];
        own.b[i] = b[i];
    }

    const auto wave = (const operands *const *)show_to_lanes(&own, lanes);
    for (int i = 0; i < 256 / lanes; i++) {
        for (int four = 0; four < 4; four++) {
            const float *row = wave[holders[four] + first_row + i * row_step]->a + items[four];
            const float *column = wave[holders[four] + emulated.thread % 16]->b + items[four];
            sums[i] +=
                row[0] * column[0] + row[1] * column[1] + row[2] * column[2] + row[3] * column[3];
        }
    }
    meet(lanes);
    return sums;
}

/* RDNA 3 wants the same operands in both halves of a wave. Here each reads those of the other. */
template <typename Fragment, typename Sums>
Sums __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Fragment a, Fragment b, Sums sums) {
    static_assert(sizeof a == 32 && sizeof sums == 32);
    const int half = emulated.thread / 16 % 2;
    const int other = 16 - 16 * half;
    return multiply_in_wave<32>(a, b, sums, {other, other, other, other}, {0, 4, 8, 12}, half, 2);
}

template <typename Fragment, typename Sums>
Sums __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(Fragment a, Fragment b, Sums sums) {
    static_assert(sizeof a == 16 && sizeof sums == 32);
    const int half = emulated.thread / 16 % 2;
    return multiply_in_wave<32>(a, b, sums, {0, 16, 0, 16}, {0, 0, 4, 4}, 8 * half, 1);
}

template <typename Fragment, typename Sums>
Sums __builtin_amdgcn_mfma_f32_16x16x16f16(Fragment a, Fragment b, Sums sums, int, int, int) {
    static_assert(sizeof a == 8 && sizeof sums == 16);
    const int quarter = emulated.thread / 16 % 4;
    return multiply_in_wave<64>(a, b, sums, {0, 16, 32, 48}, {0, 0, 0, 0}, 4 * quarter, 1);
}
