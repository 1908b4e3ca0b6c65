#include "system.h"

#include <limits.h>

/* Copies what follows `label` on the first line that holds it. */
static bool read_field(const char *folder, const char *file, const char *label, char *value,
                       size_t size) {
    char path[PATH_MAX], line[1024];
    format_into(path, sizeof path, "%s/%s", folder, file);
    FILE *stream = fopen(path, "re");
    const char *found = NULL;
    while (stream && !found && fgets(line, sizeof line, stream))
        found = strstr(line, label);
    if (stream)
        (void)fclose(stream);
    if (!found)
        return false;
    found += strlen(label) + strspn(found + strlen(label), " \t:");
    format_into(value, size, "%.*s", (int)strcspn(found, "\n"), found);
    return true;
}

/* 0 if it is missing, negative or a word such as "max". */
static uint64_t read_number(const char *folder, const char *file, const char *label) {
    char text[64];
    long long number =
        read_field(folder, file, label, text, sizeof text) ? strtoll(text, NULL, 10) : 0;
    return (uint64_t)MAX(number, 0);
}

/* A limit may be set at any level, so walk from our own cgroup up to the root. Version 1 has a
 * tree for each controller, and version 2 one for all. */
typedef struct {
    char folder[PATH_MAX];
    size_t root_length;
} cgroup_walk;

static void start_walk(cgroup_walk *walk, const char *root, const char *controller,
                       const char *const *labels) {
    char path[1024] = "";
    bool version_1 = false;
    for (; *labels && !version_1; labels++)
        version_1 = read_field(root, "proc/self/cgroup", *labels, path, sizeof path);
    if (!version_1)
        read_field(root, "proc/self/cgroup", "0::", path, sizeof path);
    format_into(walk->folder, sizeof walk->folder, "%s/sys/fs/cgroup%s", root,
                version_1 ? controller : "");
    walk->root_length = strlen(walk->folder);
    format_into(walk->folder + walk->root_length, sizeof walk->folder - walk->root_length, "%s",
                path);
}

static bool walk_up(cgroup_walk *walk) {
    char *slash = strrchr(walk->folder + walk->root_length, '/');
    if (slash)
        *slash = 0;
    return slash != NULL;
}

static uint32_t quota_cores(const char *root) {
    cgroup_walk walk;
    uint64_t cores = UINT32_MAX;
    start_walk(&walk, root, "/cpu",
               (const char *const[]){":cpu,cpuacct:", ":cpuacct,cpu:", ":cpu:", NULL});
    do {
        uint64_t quota = read_number(walk.folder, "cpu.max", ""),
                 period = read_number(walk.folder, "cpu.max", " ");
        if (!quota) {
            quota = read_number(walk.folder, "cpu.cfs_quota_us", "");
            period = read_number(walk.folder, "cpu.cfs_period_us", "");
        }
        if (quota && period)
            cores = MIN(cores, CEIL_DIV(quota, period));
    } while (walk_up(&walk));
    return (uint32_t)cores;
}

uint32_t system_thread_count(const char *root, const cpu_set_t *allowed) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char file[96], siblings[64];
        format_into(file, sizeof file, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                    cpu);
        /* A core goes by its first hardware thread. */
        if (CPU_ISSET(cpu, allowed))
            CPU_SET(read_field(root, file, "", siblings, sizeof siblings)
                        ? strtoul(siblings, NULL, 10) % CPU_SETSIZE
                        : cpu,
                    &cores);
    }
    uint32_t count = (uint32_t)CPU_COUNT(&cores), quota = quota_cores(root);
    return MAX(MIN(count, quota), 1);
}

void system_memory(const char *root, uint64_t *total, uint64_t *available) {
    *total = read_number(root, "proc/meminfo", "MemTotal") * KIB;
    *available = read_number(root, "proc/meminfo", "MemAvailable") * KIB;
    cgroup_walk walk;
    start_walk(&walk, root, "/memory", (const char *const[]){":memory:", NULL});
    do {
        uint64_t limit = read_number(walk.folder, "memory.max", "") +
                         read_number(walk.folder, "memory.limit_in_bytes", "");
        uint64_t used = read_number(walk.folder, "memory.stat", "anon ") +
                        read_number(walk.folder, "memory.stat", "total_rss ");
        if (limit && limit < *total) {
            *total = limit;
            *available = MIN(*available, limit - MIN(used, limit - 1));
        }
    } while (walk_up(&walk));
}

void system_processor_name(const char *root, char *name, size_t size) {
    if (!read_field(root, "proc/cpuinfo", "model name", name, size))
        format_into(name, size, "CPU");
}
