/* One module holds every kernel for NVIDIA's cards. Each file builds on those above it. */
#if __CUDA_ARCH__ >= 900
#define HAS_EARLY_START 1

/* A kernel may start before the one ahead of it has ended. Until this returns it may only look at
 * weights. Every kernel calls it, which is what keeps all of them in order. */
static __device__ __forceinline__ void wait_for_earlier_kernels() {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
}
#endif

/* Asks L2 for whole 16-byte pieces. One thread asks for them all. */
static __device__ __forceinline__ void prefetch_weights(const char *at, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#endif
}

#include "portable.cuh"

#include "tensor_cores.cuh"

#include "flash.cuh"
#include "gemm.cuh"
