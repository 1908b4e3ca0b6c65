/* A prepared partition. plan.c makes it, and run.c runs it. */
#ifndef CPU_PLAN_H
#define CPU_PLAN_H

#include "cpu.h"
#include "ops/ops.h"

struct bp_plan {
    const bp_device *device;
    bp_partition partition;
    step_list list;
    pool_step *order;        /* by step */
    uint32_t workspace_slot; /* among the scratch buffers, if the steps need any */
    const uint32_t *cancel;

    /* Set for each run. */
    char **data;     /* by tensor */
    char *workspace; /* the shared part, and then each thread's own */
};

/* order.c. Numbers the chunks of the steps, and says what each step waits for. */
void order_steps(const bp_partition *partition, const step_list *list, pool_step *order);

#endif
