/* The kernels of kernels/hopper, which need Hopper's instructions and its large shared memory. */
#ifndef CUDA_HOPPER_H
#define CUDA_HOPPER_H

#include "driver.h"

#define MOST_SHARED_BYTES (224 * 1024)
/* The driver keeps 1 KiB for each group, so one of each of these fills a multiprocessor's 228 KiB.
 * Kernels that stream take them in turn, which leaves none room for two groups in one place. */
#define LARGER_HALF_BYTES (113 * 1024 + 128)
#define SMALLER_HALF_BYTES (113 * 1024 - 128)
/* Every token streams the weights for itself, though all but the first find them in L2. */
#define ALWAYS_STREAMED_TOKENS 2

static inline kernel_key hopper_key(int function, uint32_t threads, int64_t shared_bytes) {
    return (kernel_key){.function = (kernel)function,
                        .threads = threads,
                        .shared_quads = (uint32_t)CEIL_DIV(shared_bytes, 16)};
}

/* A small build that has the product's types, if there is one. The build of the launch just before
 * comes first, as its code is still in the caches. */
uint32_t choose_type_set(const lowering *work, const product_arguments *product);

/* hopper_stream.c. BP_UNSUPPORTED if the kernel can't take the product. */
bp_status add_stream(lowering *work, bool rounds, launch *call, uint32_t index);

/* few_tokens.c, for a product whose activations may be rounded to 8 bits. */
bool takes_few_tokens(const product_arguments *product);
bp_status add_few_tokens(lowering *work, launch *call, uint32_t type_set, uint32_t first,
                         uint32_t index);

/* hopper_picks.c, after the launch that adds up a token's experts. */
void move_choice_into_streams(lowering *work);

/* hopper_attention.c, for gpu_backend. */
bp_status add_hopper_attention(lowering *work, uint32_t index);

/* Adds them if the module has them. */
int add_hopper_kernels(const driver_calls *driver, void *module, card_kernels *kernels,
                       gpu_backend *backend);

#endif
