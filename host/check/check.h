/* The conformance suite: seeded graphs compared with the reference, and the ABI's contracts. */
#ifndef CHECK_CHECK_H
#define CHECK_CHECK_H

#include <backplane/backplane.h>

#include "support/util.h"

typedef enum { CHECK_PASSED, CHECK_FAILED, CHECK_DECLINED } check_outcome;

typedef struct {
    const char *name;  /* as in "matmul/12" */
    const char *about; /* its ops and shapes */
    const char *detail;
    check_outcome outcome;
    double microseconds; /* of one replay, if timed */
} check_result;

typedef struct {
    uint64_t seed;
    uint32_t op;            /* only cases that hold it; 0 for all */
    const char *only_cases; /* names or families, separated by commas; null for all */
    bool timed;
    /* Comes before each case, so that a crash can be blamed on it. */
    void (*announce)(void *user, const char *name);
    /* Return false to stop. */
    bool (*report)(void *user, const check_result *result);
    void *user;
} check_options;

/* Where in a list for `only_cases` an item names nothing; or null. */
const char *first_unknown_case(const char *list);
/* A case that fails is a result, not a failure of this call. */
bp_status check_device(bp_host *host, uint32_t device_index, const check_options *options,
                       bp_error *error);
/* verify.c. BP_FAILED says how a partition's results differ from the reference's. */
bp_status verify_partition(const bp_partition_values *values, bp_error *error);

#endif
