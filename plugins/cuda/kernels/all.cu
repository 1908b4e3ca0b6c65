/* One module holds every kernel. Each file builds on those above it. */
#include "common.cuh"

#include "plain.cuh"
#include "tensor_cores.cuh"

#include "attention.cuh"
#include "pairs.cuh"

#include "gemm.cuh"
#include "matvec.cuh"
