/* The plain reference of every op: slow, in double, and sharing no code with any plugin. */
#ifndef CHECK_REFERENCE_H
#define CHECK_REFERENCE_H

#include "support/util.h"

/* Runs a node on host memory in GGUF's layout. `bases` gives each base tensor's bytes, by tensor
 * index. False if memory ran out. */
bool reference_run(const bp_partition *partition, const bp_node *node, void *const *bases);

/* `count` values, from or to contiguous bytes. Only types that ops can write are encoded. */
void reference_decode(uint32_t type, const void *bytes, int64_t count, double *values);
void reference_encode(uint32_t type, const double *values, int64_t count, void *bytes);

#endif
