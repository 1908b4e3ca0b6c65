#version 450
/* Compiled once for each kernel and variant; RUN names the kernel's function. */
#include "dialect.glsl"

#ifdef WITH_MATRICES
/* The device's f16 product: (M x K) times (K x N), summed in f32. */
layout(constant_id = 7) const int M = 16;
layout(constant_id = 8) const int N = 16;
layout(constant_id = 9) const int K = 16;
layout(constant_id = 10) const int SUBGROUP_SIZE = 32;
#define left_matrix coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define right_matrix coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define sum_matrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#include "flash.glsl"
#include "matrix_tiles.glsl"
#endif

void main() {
    if (GROUP < GROUPS)
        RUN(0);
}
