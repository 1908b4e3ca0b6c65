/* Asks a device about a graph. Its plugin is shown only what it can understand: no op or type that
 * is newer than its abi_minor, and no field beyond its node_size or tensor_size. The host decides
 * this, since an old plugin may say yes to a whole range of op numbers.
 *
 * The device must be acquired, and the graph valid and of this version's strides. */
#ifndef CORE_SURVEY_H
#define CORE_SURVEY_H

#include "device.h"

/* The plugin's verdict on each node. */
bp_status device_supports(host_device *device, const bp_partition *graph, bp_verdict *verdicts,
                          uint32_t verdict_stride, bp_error *error);
/* How it would pack each tensor. `packings` starts as zeros, and a weight that stays as it is keeps
 * them. */
bp_status device_choose_packings(host_device *device, const bp_partition *graph,
                                 bp_packing *packings, bp_error *error);

/* Both of those, and then deny_ops and max_allocation. `packings` may be null. */
bp_status device_survey(host_device *device, const bp_partition *graph, bp_verdict *verdicts,
                        bp_packing *packings, bp_error *error);

bool device_denies(const host_device *device, uint32_t op);

#endif
