/* What in-tree plugins need to know about any partition. */
#ifndef COMMON_PARTITION_H
#define COMMON_PARTITION_H

#include "support/util.h"

/* Declines what ops.h doesn't define: an op, type or precision of a later version or of a vendor.
 */
void judge_known_nodes(const bp_partition *partition, bp_verdict *verdicts,
                       uint32_t verdict_stride);

/* A copy at this version's strides that outlives `prepare`. Free it with free_partition. */
bp_status copy_partition(const bp_partition *from, bp_partition *copy, bp_error *error);
void free_partition(bp_partition *copy);

/* Sets packable[t] for each weight that only whole-tensor uses read: as the weight of a product at
 * least once, and otherwise as the table of get_rows. */
void find_packable_weights(const bp_partition *graph, bool *packable);

typedef struct {
    const char *name;
    const void *table;
} named_extension;

static inline const void *find_extension(const named_extension *all, size_t count,
                                         const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(all[i].name, name) == 0)
            return all[i].table;
    return NULL;
}

#endif
