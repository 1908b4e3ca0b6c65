/* Lowers a group of fused products: describes it, chooses its kernel, and divides its work. */
#ifndef COMMON_PRODUCTS_H
#define COMMON_PRODUCTS_H

#include "plugins/common/lowering/lowering.h"

/* describe.c. Fills in the tensors, arguments and costs of an empty launch. */
void describe_group(const lowering *work, const product_group *group, launch *call);

/* choice.c ------------------------------------------------------------------------------------- */

typedef struct {
    kernel_key key;
    int64_t tile_tokens, tile_pairs; /* 0 for matvec */
} product_choice;

/* A product_class, for fusion_rules. `user` is the lowering. */
int class_of_product(const void *user, const bp_node *node);
bool choose_product_kernel(const gpu_backend *backend, product_class kind,
                           const product_arguments *product, product_choice *chosen);

int count_branches(const product_arguments *product);

/* division.c ----------------------------------------------------------------------------------- */

#define LEAST_GROUP_PAIRS 4
/* A group with fewer columns would spend most of its time on storing sums. */
#define LEAST_SPLIT_COLUMNS 256

/* These two fill in how the work is divided, and return the number of groups. `all_pairs` counts
 * those of the launches that run side by side. The second needs cut_tokens first. */
int64_t divide_matvec(const gpu_backend *backend, const kernel_key *key, int64_t all_pairs,
                      product_arguments *product);
int64_t divide_tiles(const gpu_backend *backend, const product_choice *chosen, int64_t all_pairs,
                     product_arguments *product);
/* How many groups share each tile's columns, where `tiles` alone would leave the device idle. */
int choose_column_splits(const gpu_backend *backend, const product_arguments *product,
                         kernel function, int64_t tile_tokens, int64_t tiles);

/* Each branch starts a new tile. */
int64_t count_pair_tiles(const product_arguments *product, int64_t tile_pairs);
/* Those that have tokens; an estimate, for experts. */
int64_t count_token_tiles(const product_arguments *product, int64_t tile_tokens);

/* preludes.c: the launches that get a product's inputs ready ----------------------------------- */

/* Divides a product's tokens into tiles, which for an indexed one means sorting them by expert. */
bp_status cut_tokens(lowering *work, int64_t tile_tokens, uint32_t index, launch *product);
/* Makes a product read activations that are normed, and rounded to what its kernel takes.
 * *narrowed is 0, or those that an earlier branch of the group left there. */
bp_status narrow_activations(lowering *work, kernel function, uint32_t index, launch *product,
                             uint32_t *narrowed);

#endif
