/* The device memory of one binding or scratch buffer, set up to catch a plugin's mistakes. A region
 * lies between guard bytes, and whatever the plugin should write starts as poison. */
#ifndef CHECK_REGIONS_H
#define CHECK_REGIONS_H

#include "reference/compare.h"
#include "target.h"

/* NaN in every float type, so that a stray read spoils the result. */
#define POISON 0xff

typedef struct {
    uint64_t size; /* on the device */

    /* These are null or 0 for a scratch buffer. */
    bp_value index;
    const bp_tensor *tensor; /* in GGUF's layout */
    const void *expected;    /* the host's copy of its bytes */

    /* Only for a packed weight. */
    const bp_tensor *packed;
    uint64_t packing_unit;

    bp_binding binding;
    void *mapping; /* of an imported weight, which has no guards */
    size_t mapping_bytes;
} region;

bool is_weight_region(const region *part);

/* The alignment that the device's bindings get. */
uint64_t alignment_of(const target *device);

/* Gives a region a new buffer, and fills it. Another `spacing`, from 1, gives another offset. */
bp_status allocate_region(const target *device, region *part, uint64_t spacing, bp_error *error);
/* For timing: without guards or poison. Only an input or a weight gets its bytes. */
bp_status allocate_bare_region(const target *device, region *part, bp_error *error);
/* Has the device use a weight in host memory instead. BP_UNSUPPORTED if it won't. */
bp_status import_region(const target *device, region *part, bp_error *error);
void free_region(const target *device, region *part);

/* Writes the guards, and between them the host's copy or else poison. */
bp_status fill_region(const target *device, const region *part, bp_error *error);

/* After a compute: the guards must be whole, results right, and all else unchanged. */
bp_status judge_region(const target *device, const region *part, tolerance allowed,
                       bp_error *error);

#endif
