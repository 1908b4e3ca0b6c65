/* The kernels of kernels/hopper, which need Hopper's instructions and its large shared memory. */
#ifndef CUDA_HOPPER_H
#define CUDA_HOPPER_H

#include "driver.h"

/* Adds them if the module has them. */
int add_hopper_kernels(const driver_calls *driver, void *module, card_kernels *kernels,
                       gpu_backend *backend);

#endif
