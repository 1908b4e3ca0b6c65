/* libbackplane: loads plugins, and runs tensor graphs across their devices.
 *
 * A host outlives its sessions, and a session its graphs. Threads may share a host; a session and
 * its graphs belong to one thread at a time. Every `error` may be null, and so may the argument of
 * every close or destroy function. Set `size` in the structs that you pass, and zero what you don't
 * use: a flag or a field of a later version gives BP_UNSUPPORTED. Structs that come back by pointer
 * belong to the library, and may grow at the end.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_BACKPLANE_H
#define BACKPLANE_BACKPLANE_H

#include "plugin.h"

#include "core/graph.h"
#include "core/host.h"
#include "core/inspect.h"
#include "core/nodes.h"
#include "core/session.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Any thread may call these four. The strings that they return are constants. */

/* The library's release, as in "1.0.0". */
BP_EXPORT const char *bp_version(void);
/* In lower case, as in "q4_k". GGUF's types that Backplane can't compute with have names too. Null
 * for an unknown type, or a vendor's. */
BP_EXPORT const char *bp_type_name(uint32_t type);
/* In lower case, as in "rms_norm". Every vendor's op is "vendor". Null for an unknown op. */
BP_EXPORT const char *bp_op_name(uint32_t op);
/* The reverse, in any letter case. 0 if there is no such op. */
BP_EXPORT uint32_t bp_op_by_name(const char *name);

#ifdef __cplusplus
}
#endif
#endif
