/* The host: settings, plugins and devices. Programs include <backplane/backplane.h>.
 *
 * A program opens one host and makes its sessions from it. Once it is open, any number of threads
 * may call the functions here at once, except bp_host_close.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_HOST_H
#define BACKPLANE_CORE_HOST_H

#include "../plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_host bp_host;

enum {
    /* Open even if host.require or host.devices can't be met; bp_host_status then says why. */
    BP_HOST_DIAGNOSE = 1,
    /* Load each plugin in a forked child first, and leave out one that crashes or hangs there. Use
     * it only while the process has one thread. */
    BP_HOST_PROBE = 2,
    /* Ignore `isolate`, as a worker process must. */
    BP_HOST_IN_PLACE = 4,
    /* Don't log what became of each plugin, because the program shows bp_host_plugin itself. */
    BP_HOST_QUIET_VERDICTS = 8,
    /* Neither run trials nor heed earlier ones, whatever host.trials says. */
    BP_HOST_NO_TRIALS = 16
};

/* The strings need last only until bp_host_open returns, and `user` until bp_host_close does. */
typedef struct bp_host_options {
    uint32_t size;  /* sizeof(bp_host_options) */
    uint32_t flags; /* any of BP_HOST_* */
    /* Read instead of the system's and the user's files. The default is $BACKPLANE_CONFIG. */
    const char *config_file;
    /* "section.key=value" strings that override the files, ended by a null. */
    const char *const *settings;
    /* Takes a BP_LOG_* level and a message that lasts for the call. It is called from any thread,
     * and must not call the library. Without it the library is silent. Messages quote files and
     * plugins, so escape control characters before you show them on a terminal. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user; /* passed to `log` */
} bp_host_options;

/* Reads the settings, loads the plugins and chooses the devices to use. `options` may be null. The
 * caller closes *host, which is null after a failure.
 *
 * A GPU's first use adds some seconds, for a trial of its speed and its results. The findings are
 * kept in the user's cache folder; host.trials turns this off.
 *
 * BP_INVALID is for a bad setting or settings file. BP_NOT_FOUND is for a `config_file`, a required
 * plugin or a named device that is missing, or for no usable device at all. A plugin that doesn't
 * load is no failure: bp_host_plugin says what became of it. */
BP_EXPORT bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error);

/* Closes the plugins and frees the host. Destroy its sessions and release its devices first. */
BP_EXPORT void bp_host_close(bp_host *host);

/* BP_OK, or the failure that BP_HOST_DIAGNOSE let pass. A host that has one makes no sessions. */
BP_EXPORT bp_status bp_host_status(const bp_host *host, bp_error *error);

/* Reports ------------------------------------------------------------------------------------ */

enum {
    BP_FILE_LOADED = 0,
    BP_FILE_SKIPPED = 1, /* absent, disabled or with no devices: nothing is wrong with it */
    BP_FILE_FAILED = 2
};

typedef struct bp_file_report {
    const char *path;
    const char *name;   /* of the plugin; empty for a settings file or a folder */
    const char *reason; /* for its status, and what to do about a failure */
    uint32_t status;    /* one of BP_FILE_* */
} bp_file_report;

typedef struct bp_device_report {
    const char *name;   /* as in "cuda:0" or "rank1/cuda:0" */
    const char *plugin; /* as in "cuda" or "rank1/cuda" */
    const char *reason; /* why it is or isn't used */
    const bp_device_info
        *info; /* as its plugin described it, but for a trial's rates and settings' caps */
    uint32_t preference;  /* its place among the devices in use, from 1; 0 if it isn't used */
    uint64_t memory_cap;  /* the most bytes that settings let it take; 0 if they don't say */
    const char *trial;    /* what its trial found, for people; empty if it had none */
    uint32_t is_measured; /* 1 if the memory_rate and compute_rate of `info` are a trial's */
    uint32_t reserved;
} bp_device_report;

typedef struct bp_setting_report {
    const char *section; /* as in "plugin.cpu" */
    const char *key;
    const char *value;  /* as it was written, except that paths are absolute */
    const char *origin; /* "default", "FILE:LINE" or "--set" */
    const char *help;
} bp_setting_report;

/* Each of these four counts from 0, and returns null past the last entry. Entries and their strings
 * belong to the host, and last as long as it does. */

/* The settings files that were looked for, in the order of reading. */
BP_EXPORT const bp_file_report *bp_host_config_file(const bp_host *host, uint32_t index);
/* The plugin files that were found, and the folders of host.plugin_path that couldn't be listed. */
BP_EXPORT const bp_file_report *bp_host_plugin(const bp_host *host, uint32_t index);
/* Every device of every plugin that loaded, whether it is used or not. */
BP_EXPORT const bp_device_report *bp_host_device(const bp_host *host, uint32_t index);
/* Every key that the host, a plugin or a device has, with its value. */
BP_EXPORT const bp_setting_report *bp_host_setting(const bp_host *host, uint32_t index);

/* Devices without a session ------------------------------------------------------------------ */

/* Opens a device for direct calls, as conformance tests need. `index` is as for bp_host_device. The
 * caller keeps to plugin.h's rules, and runs no session on the device meanwhile. The table belongs
 * to the host, and slots that an older plugin lacks are null.
 *
 * BP_INVALID if there is no such device; otherwise it fails as the plugin's device_open does. */
BP_EXPORT bp_status bp_host_acquire_device(bp_host *host, uint32_t index, const bp_plugin **table,
                                           bp_device **device, bp_error *error);

/* Ends one bp_host_acquire_device that succeeded. Free the device's buffers and plans first. */
BP_EXPORT void bp_host_release_device(bp_host *host, uint32_t index);

/* Serves this host's devices until the host that uses them closes, as an MPI rank other than 0
 * must. BP_NOT_FOUND, at once, if there is no such host. Only one thread may serve. */
BP_EXPORT bp_status bp_host_serve(bp_host *host, bp_error *error);

/* The same devices, for a program that serves them in some other way. It belongs to the host. */
BP_EXPORT const bp_offer *bp_host_offer(const bp_host *host);

#ifdef __cplusplus
}
#endif
#endif
