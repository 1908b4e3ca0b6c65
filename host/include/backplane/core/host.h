/* The host: settings, plugins and devices. Programs include <backplane/backplane.h>.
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
    BP_HOST_IN_PLACE = 4
};

typedef struct bp_host_options {
    uint32_t size;
    uint32_t flags;
    /* Read instead of the system's and the user's files. The default is $BACKPLANE_CONFIG. */
    const char *config_file;
    /* "section.key=value" strings that override the files, ended by a null. */
    const char *const *settings;
    /* Called from any thread. Without it the library is silent. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_host_options;

/* `options` may be null. */
BP_EXPORT bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error);
BP_EXPORT void bp_host_close(bp_host *host);
BP_EXPORT bp_status bp_host_status(const bp_host *host, bp_error *error);

enum { BP_FILE_LOADED = 0, BP_FILE_SKIPPED = 1, BP_FILE_FAILED = 2 };

typedef struct bp_file_report {
    const char *path;
    const char *name; /* of the plugin; empty for a settings file or a folder */
    const char *reason;
    uint32_t status;
} bp_file_report;

typedef struct bp_device_report {
    const char *name; /* as in "cuda:0" */
    const char *plugin;
    const char *reason; /* why it is or isn't used */
    const bp_device_info *info;
    uint32_t preference; /* its place among the devices in use, from 1; 0 if it isn't used */
} bp_device_report;

typedef struct bp_setting_report {
    const char *section;
    const char *key;
    const char *value;
    const char *origin; /* "default", "FILE:LINE" or "--set" */
    const char *help;
} bp_setting_report;

/* Each returns null past the last entry. Entries last as long as the host. */
BP_EXPORT const bp_file_report *bp_host_config_file(const bp_host *host, uint32_t index);
BP_EXPORT const bp_file_report *bp_host_plugin(const bp_host *host, uint32_t index);
BP_EXPORT const bp_device_report *bp_host_device(const bp_host *host, uint32_t index);
BP_EXPORT const bp_setting_report *bp_host_setting(const bp_host *host, uint32_t index);

/* Opens a device for direct calls, as conformance tests need. The caller keeps to plugin.h's
 * rules, runs no session on the device meanwhile, and ends with bp_host_release_device. Slots that
 * an older plugin lacks are null. */
BP_EXPORT bp_status bp_host_acquire_device(bp_host *host, uint32_t index, const bp_plugin **table,
                                           bp_device **device, bp_error *error);
BP_EXPORT void bp_host_release_device(bp_host *host, uint32_t index);

/* Serves this host's devices until the host that uses them closes, as an MPI rank other than 0
 * must. BP_NOT_FOUND, at once, if there is no such host. */
BP_EXPORT bp_status bp_host_serve(bp_host *host, bp_error *error);
/* For a program that serves them in some other way. */
BP_EXPORT const bp_offer *bp_host_offer(const bp_host *host);

#ifdef __cplusplus
}
#endif
#endif
