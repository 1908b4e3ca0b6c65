/* Replaces an imported weight by a copy in its device's own, faster layout. */
#ifndef CORE_RUN_PACKING_H
#define CORE_RUN_PACKING_H

#include "store.h"

static inline bool awaits_packing(const residence *home) {
    return home->is_imported && home->later_packing.layout;
}

/* Plans that use the residence must then be built again. After a failure it stays as it was, and
 * unless that was a cancellation it no longer awaits packing. */
bp_status pack_residence(tensor_store *store, size_t index, bp_error *error);

#endif
