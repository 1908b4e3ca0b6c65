/* Downloads. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_HUB_H
#define BACKPLANE_MODEL_HUB_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BP_PULL_REFRESH = 1 /* ask the server even if the model is cached */ };

typedef struct bp_pull_options {
    uint32_t size;
    uint32_t flags;
    /* Called often during a download. Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, const char *file, uint64_t done, uint64_t total);
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_pull_options;

/* Fetches "hf:OWNER/NAME[/FILE]" into the Hugging Face cache, and gives its path. */
BP_EXPORT bp_status bp_pull(const char *name, const bp_pull_options *options, char **path,
                            bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
