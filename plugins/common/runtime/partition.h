/* What in-tree plugins need to know about any partition. */
#ifndef COMMON_PARTITION_H
#define COMMON_PARTITION_H

#include "support/util.h"

/* Looks a node up in a plugin's own table. Returns null if the plugin runs it, and otherwise a
 * constant text that says why not. */
typedef const char *node_judge(const void *context, const bp_partition *partition,
                               const bp_node *node);

#define UNKNOWN_OP "this plugin doesn't know the op"
#define UNKNOWN_TYPE "this plugin doesn't know the type"

/* The body of a plugin's `supports`. A node with a type or a precision that ops.h doesn't define is
 * declined without asking `judge`. */
void judge_nodes(const bp_partition *partition, bp_verdict *verdicts, uint32_t verdict_stride,
                 node_judge *judge, const void *context);

/* Whether `test` holds for the type of the node's output, and for that of each input. */
bool all_types_pass(const bp_partition *partition, const bp_node *node, bool (*test)(uint32_t));

/* Makes a copy at this version's strides, which outlives `prepare`. Call free_partition on it,
 * even after a failure. */
bp_status copy_partition(const bp_partition *from, bp_partition *copy, bp_error *error);
void free_partition(bp_partition *copy);

/* Sets packable[t] for each weight that may take another layout: a product reads it, nothing but
 * products and get_rows do, and none reads it through a view. */
void find_packable_weights(const bp_partition *graph, bool *packable);

typedef struct {
    const char *name;
    const void *table;
} named_extension;

/* The body of a plugin's `extension`. */
static inline const void *find_extension(const named_extension *all, size_t count,
                                         const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(all[i].name, name) == 0)
            return all[i].table;
    return NULL;
}

#endif
