/* AMD's cards run the shared kernels, and none of those for NVIDIA's tensor cores. */
#include "plugins/cuda/kernels/portable.cuh"
