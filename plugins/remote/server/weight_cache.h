/* Keeps pieces of weights on disk, so that the next start needn't send them. A file holds one
 * piece, and is named by its hash. Nothing here can fail: any trouble is just a miss. */
#ifndef REMOTE_WEIGHT_CACHE_H
#define REMOTE_WEIGHT_CACHE_H

#include "plugins/remote/protocol/wire.h"

/* All zeros is a cache that keeps nothing. */
typedef struct {
    char *folder;
    uint64_t limit, used;    /* bytes */
    struct cached_file *old; /* what was there at first, the least recently used last */
    size_t old_count, old_capacity;
} weight_cache;

/* A quarter of the room on the folder's disk, but at most 32 GiB. */
#define AUTOMATIC_LIMIT UINT64_MAX

/* With a null folder or a limit of 0, it keeps nothing. Whatever the limit, it leaves the last
 * 2 GiB of the disk free. */
void open_weight_cache(weight_cache *cache, const char *folder, uint64_t limit);
void close_weight_cache(weight_cache *cache);

/* False on a miss. */
bool recall_weight(const weight_cache *cache, content_hash hash, void *target, uint64_t bytes);
void keep_weight(weight_cache *cache, content_hash hash, const void *data, uint64_t bytes);

#endif
