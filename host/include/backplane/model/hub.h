/* Downloads from the Hugging Face hub, and the cache that keeps them. Programs include
 * <backplane/model.h>.
 *
 * A name is hf:OWNER/NAME, then optionally @REVISION (a branch, tag or commit), then optionally
 * :TYPE (a GGUF model, as in :Q4_K_M) or /FILE. These functions read huggingface_hub's environment
 * variables, such as HF_HOME and HF_TOKEN. Any number of threads and processes may call them at
 * once. Callbacks are called on the caller's thread.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_HUB_H
#define BACKPLANE_MODEL_HUB_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Ask the server for a newer revision even if the model is cached, and repair any cached file
     * that doesn't match its checksum. */
    BP_PULL_REFRESH = 1,

    /* Parts to leave out. Without weights, the path that is returned opens as a model that may have
     * no tensors, which is enough for a tokenizer and a chat template. */
    BP_PULL_NO_WEIGHTS = 2,
    BP_PULL_NO_TOKENIZER = 4,

    /* What the model is wanted for. One that is unfit is refused before its weights are fetched. */
    BP_PULL_TO_RUN = 8,
    BP_PULL_TO_TOKENIZE = 16,
    BP_PULL_TO_CHAT = 32, /* with its own chat template */
    BP_PULL_TO_QUANTIZE = 64
};

typedef struct bp_pull_options {
    uint32_t size;  /* sizeof this struct */
    uint32_t flags; /* BP_PULL_* */
    /* Optional. Called at least once a second while a file is fetched or checked, and during any
     * wait, when `total` is 0. `file` has no control characters. Return nonzero to stop with
     * BP_CANCELLED; a later call resumes the download. */
    int (*progress)(void *user, const char *file, uint64_t done, uint64_t total);
    /* Optional. Told of retries, repairs, and the use of the cache when the server is down. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user; /* passed to both */
} bp_pull_options;

/* Makes sure that a model or file is in the cache, and gives its path, which the caller frees with
 * bp_free. `options` may be null. What is wholly cached needs no network.
 *
 * BP_NOT_FOUND: the hub has no such model, refuses access, or HF_HUB_OFFLINE forbids asking it.
 * BP_INVALID: the name is malformed, or fits several models. BP_UNSUPPORTED: the model is unfit.
 * BP_FAILED: the network or the disk failed. No message holds a token or a password. */
BP_EXPORT bp_status bp_pull(const char *name, const bp_pull_options *options, char **path,
                            bp_error *error);

/* A downloaded model. It and its strings last only as long as the callback that gets it. */
typedef struct bp_download_report {
    const char *name; /* as bp_pull and bp_download_remove take it */
    const char *path; /* of its folder or GGUF file */
    uint64_t bytes;   /* of its files, some of which other revisions may share */
} bp_download_report;

/* Calls `each` for every model in the cache, whichever tool put it there, by repository in
 * alphabetical order. A cache that doesn't exist is empty. */
BP_EXPORT bp_status bp_download_list(void (*each)(void *user, const bp_download_report *model),
                                     void *user, bp_error *error);

/* Deletes a model from the cache, and sets *freed_bytes. Files that another model shares stay.
 *
 * BP_NOT_FOUND: it isn't cached. BP_INVALID: the name is malformed, or its type fits several
 * models. BP_FAILED: its repository is being downloaded, or a file can't be deleted. */
BP_EXPORT bp_status bp_download_remove(const char *name, uint64_t *freed_bytes, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
