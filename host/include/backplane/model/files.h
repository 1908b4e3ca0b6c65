/* Model files. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_FILES_H
#define BACKPLANE_MODEL_FILES_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_model bp_model;

/* Opens a GGUF file (any shard) or a Hugging Face folder, without reading its weights. It also
 * opens models that can't be run. The files must not change while it is open. */
BP_EXPORT bp_status bp_model_open(const char *path, bp_model **model, bp_error *error);
BP_EXPORT void bp_model_close(bp_model *model);

typedef struct bp_model_report {
    const char *format; /* "gguf" or "safetensors" */
    const char *architecture;
    uint64_t parameters;
    uint64_t file_bytes;
} bp_model_report;

typedef struct bp_metadata_report {
    const char *key;
    const char *value; /* as text; an array shows its length and first items */
} bp_metadata_report;

typedef struct bp_tensor_report {
    const char *name;
    const char *type_name;
    bp_shape shape;
    uint64_t bytes; /* 0 for a type whose size is unknown */
} bp_tensor_report;

BP_EXPORT const bp_model_report *bp_model_about(const bp_model *model);
/* Each returns null past the last entry. */
BP_EXPORT const bp_metadata_report *bp_model_metadata(const bp_model *model, uint32_t index);
BP_EXPORT const bp_tensor_report *bp_model_tensor(const bp_model *model, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
