/* The [placement] section: shell patterns over the names of weights and state, each with a device.
 */
#include <fnmatch.h>

#include "host/core/run/session.h"

#define SECTION "placement"

bp_status declare_pins(bp_host *host, bp_error *error) {
    settings *all = &host->settings;
    /* In the order of their last mention, as later patterns win. */
    for (size_t i = 0; i < all->assignment_count; i++) {
        const assignment *entry = &all->assignments[i];
        bool is_last = strcmp(entry->section, SECTION) == 0;
        for (const assignment *later = entry + 1;
             is_last && later < all->assignments + all->assignment_count; later++)
            is_last = strcmp(later->section, SECTION) != 0 || strcmp(later->key, entry->key) != 0;
        bp_setting key = {.key = entry->key,
                          .default_value = "",
                          .help = "Keep the tensors whose names match on this device."};
        if (is_last)
            TRY(settings_declare(all, SECTION, NULL, &key, error));
    }
    return BP_OK;
}

/* A device's other routes serve as well as the one that is named. */
static uint64_t devices_named(const bp_host *host, const char *name) {
    uint64_t devices = 0;
    for (uint32_t d = 0; d < host->chosen_count; d++) {
        const host_device *route = host->chosen[d];
        bool matches = false;
        for (; route && !host->chosen[d]->is_spare; route = route->next_route)
            matches |= device_has_name(route, name);
        for (uint32_t other = 0; matches && other < host->chosen_count; other++)
            for (route = host->chosen[d]; route; route = route->next_route)
                devices |= route == host->chosen[other] ? BIT(other) : 0;
    }
    return devices;
}

/* An empty value takes back what an earlier file said. */
static bool is_pin(const setting *entry) {
    return strcmp(entry->section, SECTION) == 0 && *entry->value;
}

bp_status check_pins(const bp_host *host, bp_error *error) {
    for (size_t i = 0; i < host->settings.declared_count; i++) {
        const setting *pin = &host->settings.declared[i];
        if (is_pin(pin) && !devices_named(host, pin->value))
            return FAIL(
                error, BP_NOT_FOUND,
                "%s: [placement] puts '%s' on '%s', which isn't a device in use; `backplane "
                "devices` lists them",
                pin->report.origin, pin->report.key, pin->value);
    }
    return BP_OK;
}

bp_status apply_pins(bp_session *session, bp_error *error) {
    const settings *all = &session->host->settings;
    for (const setting *pin = all->declared; pin < all->declared + all->declared_count; pin++) {
        if (!is_pin(pin))
            continue;
        /* If those are all lost, anywhere is better than nowhere. */
        uint64_t devices = devices_named(session->host, pin->value) & session->active;
        bool matches = false;
        for (size_t id = 1; id < session->resource_count; id++) {
            if (fnmatch(pin->report.key, session->resources[id].name, FNM_CASEFOLD) == 0) {
                session->resources[id].pinned_to = devices;
                matches = true;
            }
        }
        if (!matches)
            return FAIL(
                error, BP_INVALID,
                "%s: the pattern '%s' in [placement] matches no tensor; it must match a whole "
                "name such as %s, with * for any text",
                pin->report.origin, pin->report.key,
                session->resource_count > 1 ? session->resources[session->resource_count / 2].name
                                            : "a weight's");
    }
    return BP_OK;
}
