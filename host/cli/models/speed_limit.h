/* The speed that a graph's devices allow, which `bench` compares its results with. */
#ifndef CLI_SPEED_LIMIT_H
#define CLI_SPEED_LIMIT_H

#include "host/cli/terminal/terminal.h"

typedef struct {
    const char *device;    /* null after the last */
    uint64_t memory_rate;  /* bytes a second */
    uint64_t compute_rate; /* multiply-adds a second */
} device_rates;

/* Measures and notes each device that is in use. Call it before a model loads, so that the probe's
 * memory never adds to the model's. The caller frees *rates. */
bp_status measure_devices(bp_host *host, device_rates **rates, bp_error *error);

typedef struct {
    uint32_t sequences, tokens; /* the tokens are each sequence's */
    double cache_length;        /* likewise */
} step_shape;

/* Tokens a second, counting only matrix products and attention. It is 0 if a device's rates are
 * unknown. */
double speed_limit(const bp_graph *graph, const device_rates *rates, step_shape step);

#endif
