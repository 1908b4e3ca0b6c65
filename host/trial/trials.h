/* Tries each GPU on its first use: measures it, so that the fastest devices and routes are chosen,
 * and checks its results, so that a broken driver or kernel isn't. This folder stands above core
 * and the conformance suite, and defines bp_host_open.
 *
 *   trials.c    which device is tried next, and what becomes of one that fails
 *   verdicts.c  tells the user
 *   tasks.h     measuring and checking one device
 *   records.h   the findings on disk */
#ifndef TRIAL_TRIALS_H
#define TRIAL_TRIALS_H

#include "records.h"

/* How far one device has come. */
typedef struct {
    host_device *device;
    uint32_t index;      /* among the host's */
    uint32_t simplicity; /* how often its kernels have been simplified */

    bool has_record;
    trial_record record;             /* of its present kernels */
    bool is_put_off[TASK_COUNT];     /* to a later start, as the device is busy or full */
    char obstacle[160];              /* why */
    char fault[160];                 /* why it last gave up kernels; empty if it never did */
    bool has_failed_now, is_refused; /* in this process; with no kernels left */
} candidate;

/* verdicts.c. Writes a device's report, and logs it. */
void announce_verdict(const bp_host *host, const candidate *tried);
/* The reason of a device that is refused. */
void explain_refusal(const candidate *tried, char *text, size_t size);

#endif
