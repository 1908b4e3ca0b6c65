/* Runs one case straight through a plugin's table, and compares its results with the reference's.
 * The plan is then replayed twice: with new inputs, and with new buffers. */
#ifndef CHECK_RUNNER_H
#define CHECK_RUNNER_H

#include "cases/cases.h"
#include "target.h"

/* BP_UNSUPPORTED if the device declines the case; any other failure says what was wrong. Unless
 * `microseconds` is null, it also times a replay. */
bp_status run_case(const target *device, check_case *c, double *microseconds, bp_error *error);

/* Times one run of any graph, and judges nothing. Its inputs are zeros, and each of its weights is
 * read from the start of `weight_bytes`. BP_UNSUPPORTED if the device declines it. */
bp_status time_graph(const target *device, const bp_partition *graph, const void *weight_bytes,
                     double *seconds, bp_error *error);

#endif
