/* The two tasks of a trial. Each takes an open device, and leaves out what its deny_ops lists.
 * BP_OUT_OF_MEMORY says nothing about the device; any other failure but BP_UNSUPPORTED does. */
#ifndef TRIAL_TASKS_H
#define TRIAL_TASKS_H

#include "host/check/target.h"

/* What measuring takes of a device's memory, and its largest buffer. */
#define MEASURING_BYTES (320 * MIB)
#define MEASURING_BUFFER_BYTES (32 * MIB)

/* speed.c. Times products of 4-bit weights, as a model's layers have them: of one token for the
 * bytes read a second, and of a prompt for the multiply-adds. BP_UNSUPPORTED if it declines them.
 */
bp_status measure_speed(const target *device, uint64_t *memory_rate, uint64_t *compute_rate,
                        bp_error *error);

/* sample.c. Runs the cases of `backplane check` that reach a model's usual kernels, and counts
 * those that it doesn't decline. The message of a failure starts with the case's name. */
bp_status check_sample(const target *device, uint32_t *passed, bp_error *error);

static inline bool denies_any_op(const target *device, const bp_partition *graph) {
    const bp_offer *offer = device->offer;
    for (uint32_t n = 0; n < graph->node_count; n++)
        if (offer->denies(offer->context, device->index, bp_node_at(graph, n)->op))
            return true;
    return false;
}

#endif
