/* AMD's cards run the shared kernels, and none of those for NVIDIA's tensor cores. */
#include "plugins/cuda/kernels/portable.cuh"

#ifdef HAS_DOT
SHARED_KERNEL(code_tiles, TILE_THREADS)
SHARED_KERNEL(extra_code_tiles, TILE_THREADS)
#endif
