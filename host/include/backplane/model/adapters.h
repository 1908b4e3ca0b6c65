/* LoRA adapters. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_ADAPTERS_H
#define BACKPLANE_MODEL_ADAPTERS_H

#include "../backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A small change to a model's matrices, which an engine applies to the requests that name it.
 * Threads and engines may share one. docs/adapters.md says which kinds are read. */
typedef struct bp_adapter bp_adapter;

/* Reads a PEFT folder or a GGUF adapter into memory, so its files may change afterwards. Whether it
 * suits a model is found by bp_engine_create. The caller closes *adapter, which is null after a
 * failure.
 *
 * BP_NOT_FOUND: a file is missing. BP_INVALID: one is damaged, or is no adapter.
 * BP_UNSUPPORTED: it is another kind of adapter, which the message names. */
BP_EXPORT bp_status bp_adapter_open(const char *path, bp_adapter **adapter, bp_error *error);

/* Destroy the engines that have it first. Null is allowed. */
BP_EXPORT void bp_adapter_close(bp_adapter *adapter);

/* Non-zero if `path` leads, by any name or link, to one of its files. Ask before you write to a
 * path. */
BP_EXPORT int bp_adapter_uses_file(const bp_adapter *adapter, const char *path);

#ifdef __cplusplus
}
#endif
#endif
