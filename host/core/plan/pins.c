/* The [placement] section: shell patterns over the names of weights and state, each with a device.
 */
#include <fnmatch.h>

#include "host/core/run/session.h"

bp_status apply_pins(bp_session *session, bp_error *error) {
    size_t cursor = 0;
    placement_rule rule;
    while (next_placement_rule(session->host, &cursor, &rule)) {
        /* If those are all lost, anywhere is better than nowhere. */
        uint64_t devices = rule.devices & session->active;
        bool matches = false;
        for (size_t id = 1; id < session->resource_count; id++) {
            if (fnmatch(rule.pattern, session->resources[id].name, FNM_CASEFOLD) == 0) {
                session->resources[id].pinned_to = devices;
                matches = true;
            }
        }
        if (!matches)
            return FAIL(
                error, BP_INVALID,
                "%s: the pattern '%s' in [placement] matches no tensor; it must match a whole "
                "name such as %s, with * for any text",
                rule.origin, rule.pattern,
                session->resource_count > 1 ? session->resources[session->resource_count / 2].name
                                            : "a weight's");
    }
    return BP_OK;
}
