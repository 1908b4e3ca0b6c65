/* Keeps the findings of trials in the user's cache folder. Nothing here can fail: a record that is
 * missing or damaged reads as a blank one, and one that can't be written is dropped. */
#ifndef TRIAL_RECORDS_H
#define TRIAL_RECORDS_H

#include "host/core/load/host.h"

typedef enum { TASK_MEASURE, TASK_CHECK, TASK_COUNT } trial_task;

/* Of one device with one set of kernels. */
typedef struct {
    uint64_t memory_rate, compute_rate; /* 0 if it declined to be measured */
    uint32_t is_done[TASK_COUNT];
    uint32_t passed_cases;

    /* Both count since the last task that went well. */
    uint32_t failures;
    uint32_t interruptions; /* tasks that the process didn't outlive */
    char fault[156];        /* the last failure */
} trial_record;

/* `folder` may be null. `simplicity` is how often the device's kernels have been simplified. */
trial_record read_record(const char *folder, const host_device *device, uint32_t simplicity);
void write_record(const char *folder, const host_device *device, uint32_t simplicity,
                  const trial_record *record);

/* Waits for the trials of the user's other processes, which would spoil a measurement. Close the
 * descriptor that it gives, unless that is negative. */
int lock_records(const char *folder);

#endif
