/* libbackplane-model: language models over libbackplane. Its conventions are backplane.h's.
 *
 * An object outlives whatever is made from it. Threads may share a model, an adapter, a tokenizer
 * and a chat template; any other object belongs to one thread at a time.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_H
#define BACKPLANE_MODEL_H

#include "backplane.h"

#include "model/adapters.h"
#include "model/chat.h"
#include "model/context.h"
#include "model/files.h"
#include "model/hub.h"
#include "model/images.h"
#include "model/quantize.h"
#include "model/sampling.h"
#include "model/tokens.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frees memory that this library handed to the caller, such as what bp_pull, bp_tokenize and
 * bp_chat_render return. Null is allowed, and any thread may call it. */
BP_EXPORT void bp_free(void *memory);

#ifdef __cplusplus
}
#endif
#endif
