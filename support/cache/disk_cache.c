/* An entry's file is named by the hash of its key. It holds a checksum of the data, the key with
 * its zero byte, and then the data. */
#include "support/cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/output_file.h"

#define MOST_ENTRY_BYTES (256 * MIB)

static void name_entry(const char *folder, const char *key, char path[PATH_MAX]) {
    format_into(path, PATH_MAX, "%s/%016jx.bin", folder,
                (uintmax_t)hash_bytes(0, key, strlen(key)));
}

/* The whole of a regular file, on the heap, or null. */
static char *read_entry(int file, size_t *size) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) ||
        (uint64_t)about.st_size > MOST_ENTRY_BYTES)
        return NULL;

    *size = (size_t)about.st_size;
    char *entry = malloc(*size + 1);
    if (entry && read(file, entry, *size) == (ssize_t)*size)
        return entry;
    free(entry);
    return NULL;
}

static size_t header_bytes(const char *key) {
    return sizeof(uint64_t) + strlen(key) + 1;
}

static bool is_intact(const char *entry, size_t size, const char *key) {
    size_t header = header_bytes(key);
    if (size <= header)
        return false;

    uint64_t checksum = hash_bytes(0, entry + header, size - header);
    return memcmp(entry, &checksum, sizeof checksum) == 0 &&
           memcmp(entry + sizeof checksum, key, strlen(key) + 1) == 0;
}

void *read_cached(const char *folder, const char *key, size_t *bytes) {
    if (!folder)
        return NULL;

    /* Without O_NONBLOCK, a FIFO in the entry's place would hang the call. */
    char path[PATH_MAX];
    name_entry(folder, key, path);
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return NULL;

    size_t size = 0;
    char *entry = read_entry(file, &size);
    close(file);
    if (!entry || !is_intact(entry, size, key)) {
        free(entry);
        return NULL;
    }

    *bytes = size - header_bytes(key);
    return memmove(entry, entry + header_bytes(key), *bytes);
}

void write_cached(const char *folder, const char *key, const void *data, size_t bytes) {
    if (!folder)
        return;

    char path[PATH_MAX];
    output_file file;
    name_entry(folder, key, path);
    if (open_cache_output_file(&file, path, NULL) != BP_OK)
        return;

    uint64_t checksum = hash_bytes(0, data, bytes);
    (void)fwrite(&checksum, sizeof checksum, 1, file.stream);
    (void)fwrite(key, 1, strlen(key) + 1, file.stream);
    (void)fwrite(data, 1, bytes, file.stream);
    close_output_file(&file, BP_OK, NULL);
}
