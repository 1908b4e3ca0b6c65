/* Remembers how a device chose to pack weights. Only its plugin knows what a layout means, so a
 * peer may use a packed weight only in the ways that the plugin saw when it chose the layout. */
#ifndef REMOTE_PACKINGS_H
#define REMOTE_PACKINGS_H

#include "plugins/remote/protocol/wire.h"

/* Starts as zeros. Its owner frees `items`. */
typedef struct {
    struct known_packing *items;
    size_t count, capacity;
} packing_list;

/* `chosen` has an entry for each tensor. */
bp_status remember_packings(packing_list *list, const bp_partition *graph, const bp_packing *chosen,
                            bp_error *error);

/* What uploads of this packed weight must be a multiple of; 0 if it was never packed so. */
uint64_t packing_unit(const packing_list *list, const bp_tensor *weight);
/* Whether the device saw a node like this read such a packed weight as that input. */
bool is_known_use(const packing_list *list, const bp_partition *graph, const bp_node *node,
                  int input);

#endif
