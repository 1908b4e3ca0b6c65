/* Compiled kernels on disk. The cache only saves time, so nothing here can fail: a file that is
 * missing, damaged or another's is a miss, and a folder that can't be written stays as it is. */
#ifndef COMMON_DISK_CACHE_H
#define COMMON_DISK_CACHE_H

#include "support/util.h"

/* `key` is text that names all that went into the entry. `folder` may be null. The caller frees the
 * result, which is null on a miss. */
void *read_cached(const char *folder, const char *key, size_t *bytes);
void write_cached(const char *folder, const char *key, const void *data, size_t bytes);

#endif
