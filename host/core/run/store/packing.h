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

/* Whether some session has replaced a shared import since this store last followed suit. It is
 * cheap enough for every run. */
static inline bool may_have_successors(const tensor_store *store) {
    const bp_host *host = store->devices->host;
    return host &&
           __atomic_load_n(&host->superseded_count, __ATOMIC_RELAXED) != store->superseded_count;
}

/* Takes the copies that other sessions have replaced this store's imports by. No run may be in
 * flight. True if a layout changed, so that plans must be built again. */
bool follow_successors(tensor_store *store);

#endif
