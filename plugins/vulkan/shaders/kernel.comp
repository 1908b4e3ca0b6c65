#version 450
/* Compiled once for each kernel and variant; RUN names the kernel's function. */
#include "dialect.glsl"

#ifdef WITH_MATRICES
/* The device's f16 product: (M x K) times (K x N), summed in f32. */
layout(constant_id = 7) const int M = 16;
layout(constant_id = 8) const int N = 16;
layout(constant_id = 9) const int K = 16;
layout(constant_id = 10) const int SUBGROUP_SIZE = 32;

/* Older compilers know only NVIDIA's matrices, which ../spirv/translation.c turns into everyone's. It tells
 * the three kinds apart by M and N. */
#define left_matrix fcoopmatNV<16, gl_ScopeSubgroup, M, K>
#define right_matrix fcoopmatNV<16, gl_ScopeSubgroup, K, N>
#define sum_matrix fcoopmatNV<32, gl_ScopeSubgroup, M, N>
#define BY_ROWS false
#define BY_COLUMNS true
#define load_matrix coopMatLoadNV
#define store_matrix coopMatStoreNV
#define multiply_matrices coopMatMulAddNV

/* NVIDIA's matrices can only be divided element by element, so the translation makes that a product.
 * Without `precise`, older optimizers crash on it. */
sum_matrix multiply_elements(sum_matrix a, sum_matrix b) {
    precise sum_matrix product = a / b;
    return product;
}

#include "flash.glsl"
#include "matrix_tiles.glsl"
#endif

void main() {
    if (GROUP < GROUPS)
        RUN(0);
}
