/* The packed layout of the GPU plugins, which kernels/formats.h describes. A row's payloads
 * and its tails are each padded to 16 bytes. */
#ifndef COMMON_SPLIT_LAYOUT_H
#define COMMON_SPLIT_LAYOUT_H

#include "support/util.h"

#define LAYOUT_SPLIT 1
/* A row must fit in a piece of the staging ring. */
#define MOST_SPLIT_ROW_BYTES (1 * MIB)

int64_t split_row_bytes(const bp_tensor *weight);

extern const bp_packing_extension split_packing;
void split_rows(const bp_tensor *weight, const char *from, uint64_t rows, char *to);

#endif
