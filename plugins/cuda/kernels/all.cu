/* One module holds every kernel for NVIDIA's cards. Each file builds on those above it. */
#if __CUDA_ARCH__ >= 900
#define HAS_EARLY_START 1

/* A kernel may start while those before it still run. Until this returns it writes nothing, and
 * reads only what they leave alone. Every kernel calls it, which is what keeps all of them in
 * order. */
#define wait_for_earlier_kernels() wait_and_release(k.releases_at_once)
/* Before reading some slots, if those kernels may be writing them. It is given a bit for each. */
#define wait_unless_settled(slots)                                                                 \
    if (k.unsettled_slots & (slots))                                                               \
    wait_for_earlier_kernels()
static __device__ __forceinline__ void wait_and_release(bool releases_at_once) {
    if (releases_at_once)
        asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
}
#endif

/* Asks L2 for whole 16-byte pieces. One thread asks for them all. */
static __device__ __forceinline__ void prefetch_weights(const char *at, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#endif
}

#include "portable.cuh"

/* The GTX 16 series has no tensor cores. */
#if __CUDA_ARCH__ == 750
SHARED_KERNEL(code_tiles, TILE_THREADS)
SHARED_KERNEL(extra_code_tiles, TILE_THREADS)
#endif

#include "tensor_cores.cuh"

#include "tile_parts.cuh"

#include "flash_tiles.cuh"

#include "flash.cuh"
#include "gemm.cuh"

#if __CUDA_ARCH__ >= 800
#include "integer_tiles.cuh"
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "hopper/copies.cuh"
#include "hopper/warpgroups.cuh"

#include "hopper/cache_tiles.cuh"
#include "hopper/few_queries.cuh"
#include "hopper/many_queries.cuh"
#include "hopper/panels.cuh"
#include "hopper/stream_inputs.cuh"
#include "hopper/stream_picks.cuh"

#include "hopper/stream.cuh"
#include "hopper/warp_tiles.cuh"

#include "hopper/coded_rows.cuh"
#include "hopper/few_tokens.cuh"
#endif
