/* AMD's cards run the shared kernels, and one of their own where they have matrix cores. */
#include "plugins/cuda/kernels/portable.cuh"

#ifdef HAS_DOT
SHARED_KERNEL(code_tiles, TILE_THREADS)
SHARED_KERNEL(extra_code_tiles, TILE_THREADS)
#endif

#include "matrix_cores.cuh"
#ifdef HAS_MATRIX_CORES
#include "matrix_tiles.cuh"
#endif
