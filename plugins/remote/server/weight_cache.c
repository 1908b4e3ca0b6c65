#include "weight_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "support/output_file.h"

#define HASH_DIGITS 32

#define DISK_SHARE 4
#define MOST_AUTOMATIC_BYTES (32 * GIB)
#define SPARED_BYTES (2 * GIB)

struct cached_file {
    char name[HASH_DIGITS + 1];
    int64_t used_ns; /* a hit sets the file's time */
    uint64_t bytes;
};

typedef struct {
    char text[PATH_MAX];
} file_path;

static file_path path_of(const weight_cache *cache, content_hash hash) {
    file_path path;
    format_into(path.text, sizeof path.text, "%s/%016jx%016jx", cache->folder, (uintmax_t)hash.high,
                (uintmax_t)hash.low);
    return path;
}

static int64_t time_of(const struct stat *about) {
    return (int64_t)((uint64_t)about->st_mtim.tv_sec * 1000000000U +
                     (uint64_t)about->st_mtim.tv_nsec);
}

/* What this run has used stays, or a model larger than the cache would never hit. */
static void evict_unless_used(weight_cache *cache, const struct cached_file *file) {
    file_path path;
    format_into(path.text, sizeof path.text, "%s/%s", cache->folder, file->name);

    struct stat about;
    bool is_gone = stat(path.text, &about) != 0;
    if (!is_gone && time_of(&about) == file->used_ns)
        is_gone = unlink(path.text) == 0;

    if (is_gone)
        cache->used -= file->bytes;
}

static bool make_room(weight_cache *cache, uint64_t bytes) {
    if (bytes > cache->limit)
        return false;

    while (cache->used + bytes > cache->limit && cache->old_count)
        evict_unless_used(cache, &cache->old[--cache->old_count]);
    return cache->used + bytes <= cache->limit;
}

static void count_old_file(weight_cache *cache, int folder, const char *name) {
    bool is_ours = strspn(name, "0123456789abcdef") == HASH_DIGITS && !name[HASH_DIGITS];
    struct stat about;
    if (!is_ours || fstatat(folder, name, &about, 0) != 0)
        return;
    if (!RESERVE(cache->old, cache->old_capacity, cache->old_count + 1))
        return;

    struct cached_file *file = &cache->old[cache->old_count++];
    *file = (struct cached_file){.used_ns = time_of(&about), .bytes = (uint64_t)about.st_size};
    memcpy(file->name, name, HASH_DIGITS);
    cache->used += file->bytes;
}

static int newest_first(const void *a, const void *b) {
    const struct cached_file *first = a, *second = b;
    return (first->used_ns < second->used_ns) - (first->used_ns > second->used_ns);
}

/* 0 if the folder can't be made. */
static uint64_t free_on_disk(const weight_cache *cache) {
    file_path inside = path_of(cache, (content_hash){0});
    struct statvfs disk;
    if (make_parents(inside.text, S_IRWXU, NULL) != BP_OK || statvfs(cache->folder, &disk) != 0)
        return 0;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

static void count_old_files(weight_cache *cache) {
    DIR *listing = opendir(cache->folder);
    if (!listing)
        return;

    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        count_old_file(cache, dirfd(listing), entry->d_name);
    closedir(listing);
}

void open_weight_cache(weight_cache *cache, const char *folder, uint64_t limit) {
    *cache = (weight_cache){.limit = limit};
    if (folder && limit)
        cache->folder = strdup(folder);
    if (!cache->folder)
        return;

    count_old_files(cache);
    if (limit == AUTOMATIC_LIMIT) {
        uint64_t room = free_on_disk(cache) + cache->used;
        cache->limit = MIN(room / DISK_SHARE, MOST_AUTOMATIC_BYTES);
    }

    /* The limit may have been lowered since the last run. */
    if (cache->old_count)
        qsort(cache->old, cache->old_count, sizeof *cache->old, newest_first);
    make_room(cache, 0);
}

void close_weight_cache(weight_cache *cache) {
    free(cache->folder);
    free(cache->old);
}

bool recall_weight(const weight_cache *cache, content_hash hash, void *target, uint64_t bytes) {
    if (!cache->folder)
        return false;

    file_path path = path_of(cache, hash);
    int file = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;

    bool is_sound = read(file, target, bytes) == (ssize_t)bytes &&
                    is_same_hash(hash_content(target, bytes), hash);
    if (is_sound)
        futimens(file, NULL);
    else
        unlink(path.text);
    close(file);
    return is_sound;
}

void keep_weight(weight_cache *cache, content_hash hash, const void *data, uint64_t bytes) {
    if (!cache->folder || !is_same_hash(hash_content(data, bytes), hash))
        return;

    /* A model may hold the same piece twice. */
    file_path path = path_of(cache, hash);
    if (access(path.text, F_OK) == 0 || !make_room(cache, bytes))
        return;

    /* Other ranks and programs may have filled the disk meanwhile. */
    if (free_on_disk(cache) < bytes + SPARED_BYTES)
        return;

    bp_error ignored;
    output_file file;
    if (open_cache_output_file(&file, path.text, &ignored) != BP_OK)
        return;
    (void)fwrite(data, 1, bytes, file.stream);
    if (close_output_file(&file, BP_OK, &ignored) == BP_OK)
        cache->used += bytes;
}
