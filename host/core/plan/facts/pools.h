/* Pools are a device's working memory. All plans share them, so each buffer of a pool is as large
 * as the neediest plan asks. */
#ifndef CORE_PLAN_POOLS_H
#define CORE_PLAN_POOLS_H

#include "support/util.h"

/* Of whatever the host lays out, unless a device asks for more. */
#define MIN_ALIGNMENT 256

/* The weights of one stage arrive in one slot of the ring while the other is being read. */
#define RING_SLOTS 2

enum {
    POOL_SCRATCH,  /* values that stay within a stage */
    POOL_EXCHANGE, /* values that enter or leave a stage */
    POOL_RING,     /* streamed weights; each buffer is a slot */
    POOL_COUNT
};

typedef struct {
    uint64_t bytes[POOL_COUNT][BP_MAX_SCRATCH_BUFFERS];
} pool_sizes;

/* Makes each buffer of `sizes` at least as large as in `needed`. Returns the bytes added. */
static inline uint64_t widen_pools(pool_sizes *sizes, const pool_sizes *needed) {
    uint64_t added = 0;
    for (int pool = 0; pool < POOL_COUNT; pool++) {
        for (int buffer = 0; buffer < BP_MAX_SCRATCH_BUFFERS; buffer++) {
            uint64_t bytes = MAX(sizes->bytes[pool][buffer], needed->bytes[pool][buffer]);
            added += bytes - sizes->bytes[pool][buffer];
            sizes->bytes[pool][buffer] = bytes;
        }
    }
    return added;
}

#endif
