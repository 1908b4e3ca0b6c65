/* Model files. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_FILES_H
#define BACKPLANE_MODEL_FILES_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A model's files, with their metadata and their list of tensors. Threads may share one. */
typedef struct bp_model bp_model;

/* Opens a GGUF file (any of its shards), a Hugging Face folder, or a name like hf:OWNER/NAME, which
 * it first fetches as bp_pull does. It reads no weights, and also opens models that can't be run.
 * The caller closes *model, which is null after a failure.
 *
 * If a file is later overwritten or cut, calls that need its weights fail with BP_FAILED. Renaming,
 * deleting or replacing it by a rename does no harm.
 *
 * BP_NOT_FOUND: a file is missing. BP_INVALID: one is damaged, or passes a limit.
 * BP_UNSUPPORTED: it is in another format. */
BP_EXPORT bp_status bp_model_open(const char *path, bp_model **model, bp_error *error);

/* Destroy whatever was made from the model first. Null is allowed. */
BP_EXPORT void bp_model_close(bp_model *model);

/* The reports and their strings belong to the model, and last until it is closed. Strings come from
 * the file as they are, and may hold control characters. */

typedef struct bp_model_report {
    const char *format;       /* "gguf" or "safetensors" */
    const char *architecture; /* general.architecture, or a folder's model_type; may be empty */
    uint64_t parameters;      /* the values in all tensors */
    uint64_t file_bytes;      /* of the files that hold tensors */
} bp_model_report;

typedef struct bp_metadata_report {
    const char *key;   /* a GGUF key, or one at the top of config.json */
    const char *value; /* as text; an array shows its length and first items */
} bp_metadata_report;

typedef struct bp_tensor_report {
    const char *name;      /* as the file has it */
    const char *type_name; /* such as "q4_k", or "number 57" for an unknown GGUF type */
    bp_shape shape;        /* the outermost axis first, padded in front with ones */
    uint64_t bytes;        /* 0 for a type whose size is unknown */
} bp_tensor_report;

/* Never null. */
BP_EXPORT const bp_model_report *bp_model_about(const bp_model *model);

/* Each gives the entries in the files' order, and null past the last. */
BP_EXPORT const bp_metadata_report *bp_model_metadata(const bp_model *model, uint32_t index);
BP_EXPORT const bp_tensor_report *bp_model_tensor(const bp_model *model, uint32_t index);

/* Non-zero if `path` leads, by any name or link, to a part of the model: a shard or their index, or
 * a folder's settings, tokenizer or chat template. Ask before you write to a path. */
BP_EXPORT int bp_model_uses_file(const bp_model *model, const char *path);

/* What a model is for. Engines run those that generate, and embedders the others. */
enum { BP_TASK_GENERATE, BP_TASK_EMBED, BP_TASK_RERANK };

/* One of BP_TASK_*, as far as the files tell. It doesn't check that the model can be run. */
BP_EXPORT uint32_t bp_model_task(const bp_model *model);

#ifdef __cplusplus
}
#endif
#endif
