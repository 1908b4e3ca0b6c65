#include "records.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "support/cache/disk_cache.h"

/* Raise it when the tasks or the layout of a record change. */
#define RECORD_VERSION 1
#define KEY_BYTES 2048

/* The holder may have been stopped, so the wait has an end. */
#define LOCK_POLL_US 50000
#define MOST_LOCK_POLLS 1200

static uint64_t hash_plugin_settings(const host_plugin *plugin) {
    const settings *all = &plugin->config->settings;
    uint64_t hash = 0;
    for (const setting *key = all->declared; key < all->declared + all->declared_count; key++)
        if (strcmp(key->section, plugin->section) == 0 && strcmp(key->report.key, "isolate") != 0)
            hash = hash_bytes(hash, key->value, strlen(key->value) + 1);
    return hash;
}

/* All that could change a finding. Much of a GPU's driver comes with the kernel. */
static void write_key(const host_device *device, uint32_t simplicity, char key[KEY_BYTES]) {
    struct stat file = {0};
    struct utsname system = {0};
    (void)stat(device->plugin->file.path, &file);
    (void)uname(&system);

    const bp_device_info *info = &device->info;
    format_into(key, KEY_BYTES, "%d %s\n%s %jd %jd %jx\n%s %u\n%s %jx\n%s\n%s\n%s", RECORD_VERSION,
                bp_version(), device->plugin_name, (intmax_t)file.st_size, (intmax_t)file.st_mtime,
                (uintmax_t)hash_plugin_settings(device->plugin), info->description, simplicity,
                info->pci_address, (uintmax_t)hash_bytes(0, info->uuid, sizeof info->uuid),
                info->driver, system.release, device->deny_ops);
}

trial_record read_record(const char *folder, const host_device *device, uint32_t simplicity) {
    char key[KEY_BYTES];
    write_key(device, simplicity, key);

    trial_record record = {0};
    size_t bytes = 0;
    void *cached = read_cached(folder, key, &bytes);
    if (cached && bytes == sizeof record)
        memcpy(&record, cached, bytes);
    free(cached);

    record.fault[sizeof record.fault - 1] = 0;
    return record;
}

void write_record(const char *folder, const host_device *device, uint32_t simplicity,
                  const trial_record *record) {
    char key[KEY_BYTES];
    write_key(device, simplicity, key);
    write_cached(folder, key, record, sizeof *record);
}

int lock_records(const char *folder) {
    if (!folder)
        return -1;

    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/lock", folder);
    if (make_parents(path, S_IRWXU, NULL) != BP_OK)
        return -1;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR);

    for (int polls = 0; file >= 0 && polls < MOST_LOCK_POLLS; polls++) {
        if (flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(LOCK_POLL_US);
    }
    return file;
}
