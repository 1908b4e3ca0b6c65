/* An assignment gives each node of a graph its device. */
#ifndef CORE_PLAN_ASSIGNMENT_H
#define CORE_PLAN_ASSIGNMENT_H

#include "support/util.h"

/* Why a node is where it is. A stage is explained by the highest of its nodes' reasons. */
typedef enum {
    WHY_NEIGHBOUR,
    WHY_FIRST,
    WHY_FASTEST,
    WHY_FULL,
    WHY_RARELY_READ,
    WHY_STATE,
    WHY_RULE,
    WHY_STREAMED,
    WHY_DECLINED
} choice_reason;

typedef struct {
    uint8_t device;
    uint8_t wanted; /* where it would run if no device declined anything */
    uint8_t why;    /* a choice_reason */
    float seconds;  /* estimated, with any crossing to its device */
} node_choice;

typedef struct {
    node_choice *nodes;
    uint32_t node_count;

    /* The ring that its weights stream through. Slots of 0 bytes mean that there is none. */
    uint32_t ring_device;
    uint64_t slot_bytes;
} graph_assignment;

/* Free the copy's `nodes`. */
bp_status copy_assignment(const graph_assignment *original, graph_assignment *copy,
                          bp_error *error);

#endif
