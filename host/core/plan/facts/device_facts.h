/* What the planner is told about a device, and how it estimates time from that. */
#ifndef CORE_PLAN_DEVICE_FACTS_H
#define CORE_PLAN_DEVICE_FACTS_H

#include "device_set.h"
#include "host/core/graph/graph.h"
#include "host/core/load/host.h"
#include "pools.h"

typedef struct {
    double memory;  /* bytes a second */
    double compute; /* multiply-adds a second */
    double link;    /* bytes a second from the host */
    double latency; /* seconds for each visit */
    bool is_stated; /* the plugin gave a rate of memory or of arithmetic; otherwise both are guesses
                     */
} device_rates;

typedef struct {
    /* Only ever asked questions: which nodes it runs, and how much scratch they would need. */
    host_device *asked;
    const char *name;
    uint32_t kind;
    bool has_host_memory;
    bool is_remote;  /* on another machine */
    bool can_import; /* reads weights in place, from the host's memory */
    bool can_pin;
    device_rates rates;

    uint64_t alignment;
    uint64_t max_allocation;
    uint64_t room;        /* left of its own budget */
    bool has_user_budget; /* which imported weights count against too */
    device_set sharers;   /* the devices that draw on the same memory, with itself */
    uint64_t shared_room; /* left of that memory */
    pool_sizes pools;     /* allocated already, and not part of the room */
} device_facts;

/* A rate that a plugin leaves out is taken to be that of a modest device of its kind. */
device_rates rates_of(const bp_device_info *info);

/* The time to read a node's operands or to do its arithmetic, whichever is longer. */
double work_seconds(const bp_graph *graph, uint32_t node, const device_rates *rates);
/* The same, with the overhead of starting the node. */
double node_seconds(const bp_graph *graph, uint32_t node, const device_rates *rates);

/* What the device could take if no other took from the memory that they share. */
static inline uint64_t whole_room(const device_facts *device) {
    return MIN(device->room, device->shared_room);
}

#endif
