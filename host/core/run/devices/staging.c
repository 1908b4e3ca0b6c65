#include "staging.h"

#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

device_set pinning_devices(const session_devices *devices) {
    device_set pinning = 0;
    for (uint32_t d = 0; d < devices->count; d++) {
        if (devices->all[d].pin)
            pinning |= device_bit(d);
    }
    return pinning & devices->open;
}

void pin_staging(const session_devices *devices, staging *area, device_set pin_on) {
    pin_on &= pinning_devices(devices);

    for (uint32_t d = 0; d < devices->count; d++) {
        const session_device *device = &devices->all[d];
        if (!set_has(pin_on, d))
            continue;

        bp_error ignored;
        bp_status status =
            DEVICE_CALL(device->shared, device->pin->pin, &ignored, area->memory, area->bytes);
        if (status == BP_OK)
            area->pinned_on |= device_bit(d);
    }
}

bp_status reserve_staging(const session_devices *devices, staging *area, uint64_t bytes,
                          device_set pin_on, bp_error *error) {
    if (bytes <= area->bytes)
        return BP_OK;
    free_staging(devices, area);

    /* Rounding up to a huge page would waste too much of a small area. */
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t alignment = bytes < 8 * HUGE_PAGE ? page : HUGE_PAGE;
    area->memory = aligned_alloc(alignment, ROUND_UP(bytes, alignment));
    if (!area->memory)
        return NO_MEMORY(error);

    area->bytes = ROUND_UP(bytes, page);
    if (bytes >= HUGE_PAGE)
        (void)madvise(area->memory, area->bytes, MADV_HUGEPAGE);
    pin_staging(devices, area, pin_on);
    return BP_OK;
}

void unpin_staging(const session_devices *devices, staging *area, device_set unpin_on) {
    for (uint32_t d = 0; d < devices->count; d++) {
        const session_device *device = &devices->all[d];
        if (set_has(area->pinned_on & unpin_on, d))
            DEVICE_DO(device->shared, device->pin->unpin, area->memory);
    }
    area->pinned_on &= ~unpin_on;
}

void free_staging(const session_devices *devices, staging *area) {
    unpin_staging(devices, area, ALL_DEVICES);
    free(area->memory);
    *area = (staging){0};
}
