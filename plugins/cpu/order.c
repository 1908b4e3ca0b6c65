/* Lets neighbouring steps run together where none touches what another writes, as with the Q, K
 * and V products. Threads then go from one to the next without waiting. */
#include "plan.h"

/* Bounds the search for conflicts. A wait every so often costs little. */
#define MOST_STEPS_TOGETHER 8

static bool share_memory(const bp_tensor *tensors, uint32_t one, uint32_t other) {
    if (!one || !other)
        return false;

    const bp_tensor *a = &tensors[tensors[one].base], *b = &tensors[tensors[other].base];
    if (a->role != BP_ROLE_SCRATCH || b->role != BP_ROLE_SCRATCH)
        return a == b;

    /* Scratch tensors with different lifetimes may have been given the same bytes. */
    return a->slot == b->slot && a->scratch_offset < b->scratch_offset + b->size &&
           b->scratch_offset < a->scratch_offset + a->size;
}

static bool touches(const bp_partition *partition, const step *user, uint32_t tensor) {
    const bp_node *node = &partition->nodes[user->node];
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        if (share_memory(partition->tensors, tensor, node->input[i]))
            return true;

    return share_memory(partition->tensors, tensor, node->output);
}

static bool disturbs(const bp_partition *partition, const step *writer, const step *other) {
    if ((writer->access & WRITES_SHARED) && (other->access & (READS_SHARED | WRITES_SHARED)))
        return true;

    const bp_node *node = &partition->nodes[writer->node];
    if ((writer->access & WRITES_FIRST_INPUT) && touches(partition, other, node->input[0]))
        return true;
    return touches(partition, other, node->output);
}

/* Whether a step may run together with those from `first` up to it. */
static bool may_join(const bp_partition *partition, const step *first, const step *next) {
    if (next - first >= MOST_STEPS_TOGETHER)
        return false;

    for (const step *earlier = first; earlier < next; earlier++)
        if (disturbs(partition, earlier, next) || disturbs(partition, next, earlier))
            return false;
    return true;
}

void order_steps(const bp_partition *partition, const step_list *list, pool_step *order) {
    size_t first_together = 0;
    uint64_t chunks = 0;
    for (size_t s = 0; s < list->count; s++) {
        const step *next = &list->steps[s];
        if (!may_join(partition, &list->steps[first_together], next))
            first_together = s;

        order[s].first = chunks;
        order[s].chunks = (uint64_t)CEIL_DIV(next->items, next->items_per_chunk);
        order[s].waits_for = order[first_together].first;
        chunks += order[s].chunks;
    }
}
