/* The conformance suite. It runs seeded graphs on a device and compares the results with the
 * reference's, and it tests the promises of plugin.h. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include <backplane/backplane.h>

#include "support/util.h"

typedef enum { CHECK_PASSED, CHECK_FAILED, CHECK_DECLINED, CHECK_OUTCOMES } check_outcome;

/* Its texts last only for the call of `report`. */
typedef struct {
    const char *name;   /* as in "matmul/12" */
    const char *about;  /* its ops and shapes */
    const char *detail; /* why it failed or was declined; otherwise empty */
    check_outcome outcome;
    bool is_contract;    /* it tests a promise of plugin.h, and computes nothing */
    double microseconds; /* of one replay, if timed */
} check_result;

typedef struct {
    uint64_t seed;
    uint32_t op;            /* only cases that hold it; 0 for all */
    const char *only_cases; /* cases, families or types, separated by commas; null for all */
    bool timed;
    /* Comes before each case, so that a crash can be blamed on it. */
    void (*announce)(void *user, const char *name);
    /* Comes after each case. */
    void (*report)(void *user, const check_result *result);
    void *user;
} check_options;

/* The first item that names no case, within a list for `only_cases`; or null. */
const char *first_unknown_case(const char *list);

/* How many cases the options select for each device. Makes none of their calls. */
bp_status count_cases(const check_options *options, uint32_t *count, bp_error *error);

/* Runs them on one device. A case that fails is a result, not a failure of this call. */
bp_status check_device(bp_host *host, uint32_t device_index, const check_options *options,
                       bp_error *error);

/* Compares what a device made of a real partition with what the reference makes of it. BP_FAILED
 * says how they differ. */
bp_status verify_partition(const bp_partition_values *values, bp_error *error);

#endif
