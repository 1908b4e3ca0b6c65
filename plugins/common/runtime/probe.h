/* Measures a GPU for the limits extension, through its plugin's own table. An f16 product of one
 * token is bound by memory, and one of many tokens by arithmetic, so those two give the rates. */
#ifndef COMMON_PROBE_H
#define COMMON_PROBE_H

#include "support/util.h"

/* The rates are in bytes and in multiply-adds a second. No buffer will pass `max_allocation`. */
bp_status probe_limits(const bp_plugin *table, bp_device *device, uint64_t max_allocation,
                       uint64_t *memory_rate, uint64_t *compute_rate, bp_error *error);

#endif
