/* A file is a checksum of its data, the key with its zero byte, and the data. */
#include "plugins/common/runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_ENTRY_BYTES (256 * MIB)

static char *path_of(const char *folder, const char *key) {
    return folder
               ? format_string("%s/%016jx.bin", folder, (uintmax_t)hash_bytes(0, key, strlen(key)))
               : NULL;
}

void *read_cached(const char *folder, const char *key, size_t *bytes) {
    char *path = path_of(folder, key), *contents = NULL;
    int file = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    free(path);
    struct stat facts;
    size_t header = sizeof(uint64_t) + strlen(key) + 1, size = 0;
    if (file >= 0 && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode))
        size = (size_t)facts.st_size;
    if (size > header && size <= MOST_ENTRY_BYTES)
        contents = malloc(size);
    bool is_whole = contents && read(file, contents, size) == (ssize_t)size;
    if (file >= 0)
        close(file);
    uint64_t checksum = is_whole ? hash_bytes(0, contents + header, size - header) : 0;
    if (!is_whole || memcmp(contents, &checksum, sizeof checksum) != 0 ||
        memcmp(contents + sizeof checksum, key, header - sizeof checksum) != 0) {
        free(contents);
        return NULL;
    }
    *bytes = size - header;
    return memmove(contents, contents + header, *bytes);
}

void write_cached(const char *folder, const char *key, const void *data, size_t bytes) {
    char *path = path_of(folder, key), *partial = path ? format_string("%s.XXXXXX", path) : NULL;
    if (partial)
        make_parents(partial, 0700, NULL);
    int file = partial ? mkostemp(partial, O_CLOEXEC) : -1;
    if (file >= 0) {
        uint64_t checksum = hash_bytes(0, data, bytes);
        bool is_whole = write(file, &checksum, sizeof checksum) == sizeof checksum &&
                        write(file, key, strlen(key) + 1) == (ssize_t)strlen(key) + 1 &&
                        write(file, data, bytes) == (ssize_t)bytes;
        if (close(file) != 0 || !is_whole || rename(partial, path) != 0)
            unlink(partial);
    }
    free(partial);
    free(path);
}
