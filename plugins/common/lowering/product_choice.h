/* Chooses among the shared kernels for a product, and divides its work among groups. */
#ifndef COMMON_PRODUCT_CHOICE_H
#define COMMON_PRODUCT_CHOICE_H

#include "plugins/common/lowering/lowering.h"

typedef struct {
    kernel_key key;
    int64_t tile_tokens, tile_pairs; /* 0 for matvec */
} product_choice;

/* A product_class, for fusion_rules. `user` is the lowering. */
int class_of_product(const void *user, const bp_node *node);
bool choose_product_kernel(const gpu_backend *backend, product_class kind,
                           const product_arguments *a, product_choice *chosen);
/* These two fill in how the work is divided, and return the number of groups. `all_pairs` counts
 * those of the launches that run side by side. The second needs the tokens to be cut. */
int64_t divide_matvec(const gpu_backend *backend, const kernel_key *key, int64_t all_pairs,
                      product_arguments *a);
int64_t divide_tiles(const gpu_backend *backend, const product_choice *chosen, int64_t all_pairs,
                     product_arguments *a);

#endif
