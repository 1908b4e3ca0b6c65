/* Keeps what is slow to work out on disk between runs. The cache only saves time, so nothing here
 * can fail: an entry that is missing or damaged is a miss, and one that can't be written is
 * dropped.
 *
 * `key` is a text that names all that went into the entry. A null `folder` turns the cache off. */
#ifndef SUPPORT_DISK_CACHE_H
#define SUPPORT_DISK_CACHE_H

#include "support/util.h"

/* The caller frees the result, which is null on a miss. */
void *read_cached(const char *folder, const char *key, size_t *bytes);
void write_cached(const char *folder, const char *key, const void *data, size_t bytes);

#endif
