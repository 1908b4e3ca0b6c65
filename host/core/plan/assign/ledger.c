#include "ledger.h"

static int64_t spent_on(const memory_ledger *ledger, uint32_t device) {
    return (int64_t)(ledger->taken[device] + ledger->reserve[device]);
}

int64_t room_left(const memory_ledger *ledger, uint32_t device) {
    const device_facts *facts = &ledger->devices[device];
    int64_t own = (int64_t)facts->room - spent_on(ledger, device);

    int64_t shared = (int64_t)facts->shared_room;
    for (uint32_t d = 0; d < ledger->device_count; d++) {
        if (set_has(facts->sharers, d))
            shared -= spent_on(ledger, d);
    }
    return MIN(own, shared);
}
