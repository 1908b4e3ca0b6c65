/* Which device holds which weights and state. A residence is one copy of a resource on one device.
 * A weight may have several, and state has at most one. */
#ifndef CORE_PLAN_RESIDENCES_H
#define CORE_PLAN_RESIDENCES_H

#include <backplane/backplane.h>

#include "device_set.h"
#include "support/util.h"

typedef struct {
    bp_resource resource;
    uint32_t device;
    uint32_t older;     /* the resource's previous residence; 0 for none */
    bool is_imported;   /* the device reads it in place, from the host's memory */
    bool is_cramped;    /* when it was placed, the device had no room for faster copies */
    bp_packing packing; /* its size is set for every layout */
    /* The layout that bp_session_pack may give an imported weight; 0 for none. */
    bp_packing later_packing;
    /* Better devices that declined the op which brought it here, and may want it for another. */
    device_set passed_over;
    uint32_t declined_op;
} residence;

/* Entry 0 is a placeholder, so that index 0 can mean "none". */
typedef struct {
    residence *entries;
    size_t count, capacity;
    uint32_t *newest; /* by resource */
    size_t resource_count;
} residence_table;

/* Makes an empty table for so many resources. Freeing it is safe even if this fails. */
bp_status init_residences(residence_table *table, size_t resource_count, bp_error *error);
void free_residences(residence_table *table);

/* Replaces a table's entries by those of another, which has no more resources than it. */
bp_status copy_residences(residence_table *table, const residence_table *original, bp_error *error);
bp_status add_residence(residence_table *table, residence added, bp_error *error);
/* Mends `newest` and `older` after entries were removed. */
void relink_residences(residence_table *table);

/* 0 if the resource is on no device. */
static inline uint32_t newest_residence(const residence_table *table, bp_resource resource) {
    return resource < table->resource_count ? table->newest[resource] : 0;
}

/* The copy that a device could use if it would choose `layout`; 0 if it has none. */
uint32_t find_residence(const residence_table *table, bp_resource resource, uint32_t device,
                        uint32_t layout);

#endif
