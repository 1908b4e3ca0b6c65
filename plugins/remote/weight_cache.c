/* A file holds one piece of a weight, and is named by its hash. A damaged file is a miss. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server.h"

#define HASH_DIGITS 32

struct cached_file {
    char name[HASH_DIGITS + 1];
    struct timespec used;
    uint64_t bytes;
};

typedef struct {
    char text[PATH_MAX];
} path;

static path path_of(const weight_cache *cache, content_hash hash) {
    path made;
    format_into(made.text, sizeof made.text, "%s/%016jx%016jx", cache->folder, (uintmax_t)hash.high,
                (uintmax_t)hash.low);
    return made;
}

static int newest_first(const void *left, const void *right) {
    struct timespec a = ((const struct cached_file *)left)->used,
                    b = ((const struct cached_file *)right)->used;
    return a.tv_sec != b.tv_sec ? (a.tv_sec < b.tv_sec) - (a.tv_sec > b.tv_sec)
                                : (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

/* What this run has used stays, or a model larger than the cache would never hit. */
static bool make_room(weight_cache *cache, uint64_t bytes) {
    while (bytes <= cache->limit && cache->used + bytes > cache->limit && cache->old_count) {
        const struct cached_file *oldest = &cache->old[--cache->old_count];
        path name;
        struct stat now;
        format_into(name.text, sizeof name.text, "%s/%s", cache->folder, oldest->name);
        if (stat(name.text, &now) != 0 ||
            (newest_first(oldest, &(struct cached_file){.used = now.st_mtim}) == 0 &&
             unlink(name.text) == 0))
            cache->used -= oldest->bytes;
    }
    return cache->used + bytes <= cache->limit;
}

void open_weight_cache(weight_cache *cache, const char *folder, uint64_t limit) {
    *cache = (weight_cache){.folder = folder && limit ? strdup(folder) : NULL, .limit = limit};
    DIR *listing = cache->folder ? opendir(cache->folder) : NULL;
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat about;
        if (strspn(entry->d_name, "0123456789abcdef") != HASH_DIGITS ||
            entry->d_name[HASH_DIGITS] || fstatat(dirfd(listing), entry->d_name, &about, 0) != 0 ||
            !RESERVE(cache->old, cache->old_capacity, cache->old_count + 1))
            continue;
        struct cached_file *file = &cache->old[cache->old_count++];
        *file = (struct cached_file){.used = about.st_mtim, .bytes = (uint64_t)about.st_size};
        memcpy(file->name, entry->d_name, HASH_DIGITS);
        cache->used += file->bytes;
    }
    closedir(listing);
    if (cache->old_count)
        qsort(cache->old, cache->old_count, sizeof *cache->old, newest_first);
    make_room(cache, 0);
}

void close_weight_cache(weight_cache *cache) {
    free(cache->folder);
    free(cache->old);
}

static bool has_hash(const void *data, uint64_t bytes, content_hash hash) {
    content_hash found = hash_content(data, bytes);
    return found.low == hash.low && found.high == hash.high;
}

bool recall_weight(const weight_cache *cache, content_hash hash, void *target, uint64_t bytes) {
    int file =
        cache->folder ? open(path_of(cache, hash).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0)
        return false;
    bool is_whole = read(file, target, bytes) == (ssize_t)bytes && has_hash(target, bytes, hash);
    if (is_whole)
        futimens(file, NULL);
    else
        unlink(path_of(cache, hash).text);
    close(file);
    return is_whole;
}

void keep_weight(weight_cache *cache, content_hash hash, const void *data, uint64_t bytes) {
    if (!cache->folder || !has_hash(data, bytes, hash) || !make_room(cache, bytes))
        return;
    path name = path_of(cache, hash);
    make_parents(name.text, 0700, NULL);
    /* In place, since a reader checks the hash, and a crash then leaves no stray file. */
    int file = open(name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    bool is_whole = write(file, data, bytes) == (ssize_t)bytes;
    if (close(file) == 0 && is_whole)
        cache->used += bytes;
    else
        unlink(name.text);
}
