/* What the files of one level give to its table. kernels.h says what each does. */
#ifndef CPU_KERNELS_LEVEL_H
#define CPU_KERNELS_LEVEL_H

#include "kernels.h"
#include "simd/simd.h"

/* Steps `i` through a run of floats. The last vector may be partial. */
#define EACH_VECTOR_OF(count) for (int64_t i = 0; i < (count); i += LANES)

INLINE vfloat sigmoid_of(vfloat x) {
    return 1 / (1 + exp_of(-x));
}

INLINE vfloat silu_of(vfloat x) {
    return x / (1 + exp_of(-x));
}

/* products/. Each of the first three gives zeros for the others' types. */
weight_kernels LEVEL(for_blocks)(uint32_t type);
weight_kernels LEVEL(for_extra_types)(uint32_t type);
weight_kernels LEVEL(for_floats)(uint32_t type);
product_kernel LEVEL(product_fp8);
panel_packer LEVEL(pack_panel);
void LEVEL(round_activations)(const block_extras *extras, const float *x, int64_t count,
                              activation_block *blocks);
void LEVEL(widen_activations)(activation_block *blocks, int64_t count);

/* attention/ */
void LEVEL(attend)(const attention_job *job);

/* state_space.c */
void LEVEL(convolve)(const convolution *window, float *y);
void LEVEL(advance_rows)(const recurrence *job);
void LEVEL(advance_strip)(const recurrence *job, float *strip);

/* elementwise.c */
elementwise_kernel *LEVEL(for_elementwise_op)(uint32_t op);
elementwise_kernel LEVEL(scale);

/* rows.c */
void LEVEL(decode)(uint32_t type, const void *row, float *values, int64_t count);
void LEVEL(encode)(uint32_t type, const float *values, void *row, int64_t count);
void LEVEL(normalize)(const norm_rule *rule, const float *x, float *y, int64_t count);
void LEVEL(softmax)(const float *x, float *y, int64_t count);
float LEVEL(sum_squares)(const float *x, int64_t count);
float LEVEL(sum_exponentials)(const float *x, float largest, float scale, int64_t count);
int64_t LEVEL(skip_up_to)(const float *x, float limit, int64_t count);
void LEVEL(add_scaled)(const float *x, float factor, float *y, int64_t count);
void LEVEL(rotate)(const bp_rope_params *rope, const float *cosines, const float *signed_sines,
                   const float *x, float *y);

#endif
