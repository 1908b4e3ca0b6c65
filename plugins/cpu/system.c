#include "system.h"

#include <limits.h>

/* Copies what follows `label` on the first line that holds it. */
static bool read_field(const char *folder, const char *file, const char *label, char *value,
                       size_t size) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, file);
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;

    char line[1024];
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, stream))
        found = strstr(line, label);
    (void)fclose(stream);
    if (!found)
        return false;

    found += strlen(label);
    found += strspn(found, " \t:");
    format_into(value, size, "%.*s", (int)strcspn(found, "\n"), found);
    return true;
}

/* 0 if it is missing, negative or a word such as "max". */
static uint64_t read_number(const char *folder, const char *file, const char *label) {
    char text[64];
    if (!read_field(folder, file, label, text, sizeof text))
        return 0;

    long long number = strtoll(text, NULL, 10);
    return (uint64_t)MAX(number, 0);
}

/* A limit may be set at any level, so this walks from our own cgroup up to the root. */
typedef struct {
    char folder[PATH_MAX];
    size_t root_length;
} cgroup_walk;

/* Version 1 has a tree for each controller, whose line in /proc/self/cgroup has one of `labels`.
 * Version 2 has one tree for all. */
static void start_walk(cgroup_walk *walk, const char *root, const char *controller,
                       const char *const *labels) {
    char path[1024] = "";
    bool is_version_1 = false;
    for (size_t i = 0; labels[i] && !is_version_1; i++)
        is_version_1 = read_field(root, "proc/self/cgroup", labels[i], path, sizeof path);
    if (!is_version_1)
        read_field(root, "proc/self/cgroup", "0::", path, sizeof path);

    format_into(walk->folder, sizeof walk->folder, "%s/sys/fs/cgroup%s", root,
                is_version_1 ? controller : "");
    size_t used = strlen(walk->folder);
    format_into(walk->folder + used, sizeof walk->folder - used, "%s", path);
    walk->root_length = used;
}

/* False at the root. */
static bool walk_up(cgroup_walk *walk) {
    char *slash = strrchr(walk->folder + walk->root_length, '/');
    if (!slash)
        return false;

    *slash = 0;
    return true;
}

/* One cgroup's quota, rounded up to whole cores; UINT32_MAX if it has none. */
static uint64_t quota_of(const char *folder) {
    uint64_t quota = read_number(folder, "cpu.max", "");
    uint64_t period = read_number(folder, "cpu.max", " ");
    if (!quota) {
        quota = read_number(folder, "cpu.cfs_quota_us", "");
        period = read_number(folder, "cpu.cfs_period_us", "");
    }
    return quota && period ? CEIL_DIV(quota, period) : UINT32_MAX;
}

static uint32_t quota_cores(const char *root) {
    static const char *const labels[] = {":cpu,cpuacct:", ":cpuacct,cpu:", ":cpu:", NULL};
    cgroup_walk walk;
    start_walk(&walk, root, "/cpu", labels);

    uint64_t cores = UINT32_MAX;
    do {
        uint64_t quota = quota_of(walk.folder);
        cores = MIN(cores, quota);
    } while (walk_up(&walk));
    return (uint32_t)cores;
}

/* A core goes by the number of its first hardware thread. */
static size_t core_of(const char *root, unsigned cpu) {
    char file[96], siblings[64];
    format_into(file, sizeof file, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                cpu);
    if (!read_field(root, file, "", siblings, sizeof siblings))
        return cpu;
    return strtoul(siblings, NULL, 10) % CPU_SETSIZE;
}

uint32_t system_thread_count(const char *root, const cpu_set_t *allowed) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed))
            CPU_SET(core_of(root, cpu), &cores);

    uint32_t count = (uint32_t)CPU_COUNT(&cores);
    uint32_t quota = quota_cores(root);
    return MAX(MIN(count, quota), 1);
}

void system_memory(const char *root, uint64_t *total, uint64_t *available) {
    *total = read_number(root, "proc/meminfo", "MemTotal") * KIB;
    *available = read_number(root, "proc/meminfo", "MemAvailable") * KIB;

    static const char *const labels[] = {":memory:", NULL};
    cgroup_walk walk;
    start_walk(&walk, root, "/memory", labels);
    do {
        /* Each sum is of version 2's figure and version 1's, and only one of those exists. */
        uint64_t limit = read_number(walk.folder, "memory.max", "") +
                         read_number(walk.folder, "memory.limit_in_bytes", "");
        uint64_t used = read_number(walk.folder, "memory.stat", "anon ") +
                        read_number(walk.folder, "memory.stat", "total_rss ");
        if (limit && limit < *total) {
            /* At least a byte, since 0 would mean that it is unknown. */
            uint64_t left = used < limit ? limit - used : 1;
            *total = limit;
            *available = MIN(*available, left);
        }
    } while (walk_up(&walk));
}

void system_processor_name(const char *root, char *name, size_t size) {
    if (!read_field(root, "proc/cpuinfo", "model name", name, size))
        format_into(name, size, "CPU");
}
