/* Arm's NEON with dot products. simd.h says what each name means. */
#ifndef CPU_SIMD_NEON_H
#define CPU_SIMD_NEON_H

#include <arm_neon.h>

#define LEVEL(name) name##_neon
#define LEVEL_NAME "neon"
#define LANES 4
#define TILE_TOKENS 6
#define QUERY_VECTORS 4
#define LEAD_BYTES 0
#define FETCHING_TILES 1
#define Q8_ZERO_POINT 0
#define NARROW_SUMS 0
#define FLOAT_DOTS 0

#include "vectors.h"

INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    return (vuint)vqtbl1q_u8((uint8x16_t)(vuint){a, b, c, d}, (uint8x16_t)indices);
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return vfmaq_f32(c, a, b);
}

INLINE vfloat max_of(vfloat a, vfloat b) {
    return vmaxq_f32(a, b);
}

INLINE float sum_lanes(vfloat v) {
    return vaddvq_f32(v);
}

INLINE float max_lanes(vfloat v) {
    return vmaxvq_f32(v);
}

INLINE int32_t sum_int_lanes(vint v) {
    return vaddvq_s32(v);
}

INLINE int32_t max_int_lanes(vint v) {
    return vmaxvq_s32(v);
}

INLINE vfloat load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE void store_f16(void *to, vfloat v) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

INLINE vfloat low_f16(vuint v) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(v)));
}

INLINE void store_bytes(void *to, vint v) {
    int16x4_t words = vmovn_s32(v);
    int8x8_t bytes = vmovn_s16(vcombine_s16(words, words));
    *(unaligned_word *)to = vget_lane_s32(vreinterpret_s32_s8(bytes), 0);
}

INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    (void)is_signed;
    return vdotq_s32(sum, (int8x16_t)weights, (int8x16_t)activations);
}

#endif
