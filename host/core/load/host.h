/* The host: from settings and plugin files to the devices that sessions may use. It knows nothing
 * of sessions. This header brings in what the folder offers:
 *
 *   devices/device.h  a device, and calls on it
 *   devices/survey.h  which nodes a device can run
 *   devices/budget.h  how much of its memory is left */
#ifndef CORE_HOST_H
#define CORE_HOST_H

#include "devices/budget.h"
#include "devices/choice.h"
#include "devices/device.h"
#include "devices/survey.h"

#define COPY_LIST_COUNT 1024

/* Once it is open, only its copies and its devices' locked and atomic fields change. */
struct bp_host {
    host_config config;
    plugin_list plugins;
    device_list devices;

    host_device *chosen[MAX_DEVICES_IN_USE]; /* in order of preference */
    uint32_t chosen_count;
    pthread_mutex_t budget_lock;
    bp_offer offer;

    /* The weights that sessions share, in lists by hash. run/devices/copies.h looks after them. */
    struct counted_copy *copies[COPY_LIST_COUNT]; /* under the lock on budgets */
    uint64_t superseded_count;                    /* atomic */

    /* Why no session can be made, under BP_HOST_DIAGNOSE. */
    bp_status status;
    bp_error problem;
};

/* Tries a host's devices before the last choice among them, and may change their rates or make them
 * unusable. It fails if the settings forbid going on without such a device. */
typedef bp_status host_trials(bp_host *host, bp_error *error);

/* bp_host_open, with trials that may be null. They need the reference, which core doesn't know. */
bp_status open_host_with(host_trials *trials, const bp_host_options *options, bp_host **host,
                         bp_error *error);

/* Chooses anew, by what is known of the devices now. Only for trials. */
bp_status host_choose(bp_host *host, bp_error *error);

/* Whether the settings forbid going on without it. */
bool host_needs_device(const bp_host *host, const host_device *device);

__attribute__((format(printf, 3, 4))) void host_log(const bp_host *host, uint32_t level,
                                                    const char *format, ...);
/* A key of [host]. */
const setting *host_setting(const bp_host *host, const char *key);

/* Held from reading device_room and account_room until device_charge has taken what was decided, so
 * that two sessions can't both spend the same room. Take it before any device's lock. Giving memory
 * back needs no lock, unless sessions may share it. */
void host_lock_budgets(bp_host *host);
void host_unlock_budgets(bp_host *host);

/* A line of [placement]. */
typedef struct {
    const char *pattern; /* over the names of weights and state */
    const char *device_name;
    const char *origin;
    uint64_t devices; /* a bit for each place in `chosen`, the card's other routes included */
} placement_rule;

/* Gives the rules in order; a later one wins. *cursor starts at 0. False after the last. */
bool next_placement_rule(const bp_host *host, size_t *cursor, placement_rule *rule);

#endif
