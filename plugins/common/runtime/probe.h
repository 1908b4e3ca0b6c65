/* The limits extension for a GPU plugin, through its own table: an f16 product of one token gives
 * the rate of memory, and one of many tokens the rate of arithmetic. */
#ifndef COMMON_PROBE_H
#define COMMON_PROBE_H

#include "support/util.h"

bp_status probe_limits(const bp_plugin *table, bp_device *device, uint64_t max_allocation,
                       uint64_t *memory_rate, uint64_t *compute_rate, bp_error *error);

#endif
