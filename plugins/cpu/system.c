#include "system.h"

#include <limits.h>
#include <unistd.h>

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

typedef struct {
    uint64_t capacity; /* its speed by the scheduler's measure; 0 if the system doesn't say */
    bool has_level_3;  /* of cache */
} core_facts;

static core_facts facts_of_core(const char *root, unsigned cpu) {
    char folder[PATH_MAX], cache[PATH_MAX];
    format_into(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%u", root, cpu);
    format_into(cache, sizeof cache, "%s/cache/index3", folder);
    return (core_facts){read_number(folder, "cpu_capacity", ""), access(cache, F_OK) == 0};
}

/* Each step waits for its last chunk, so a core that is far slower than the rest costs more than it
 * brings. Such are Arm's little cores, and Intel's low-power ones, which lack the shared cache.
 * Intel's other efficiency cores do pay. */
static uint32_t count_useful_cores(const char *root, const cpu_set_t *cores) {
    core_facts all[CPU_SETSIZE], best = {0};
    size_t count = 0;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cores))
            continue;

        core_facts core = all[count++] = facts_of_core(root, cpu);
        best.capacity = MAX(best.capacity, core.capacity);
        best.has_level_3 |= core.has_level_3;
    }

    uint32_t useful = 0;
    for (size_t i = 0; i < count; i++)
        useful += 2 * all[i].capacity >= best.capacity && all[i].has_level_3 == best.has_level_3;
    return useful;
}

uint32_t system_thread_count(const char *root, const cpu_set_t *allowed) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed))
            CPU_SET(core_of(root, cpu), &cores);

    uint32_t count = count_useful_cores(root, &cores);
    uint32_t quota = quota_cores(root);
    return MAX(MIN(count, quota), 1);
}

static bool node_has_any(const char *root, unsigned node, const cpu_set_t *allowed) {
    char file[64], list[1024];
    format_into(file, sizeof file, "sys/devices/system/node/node%u/cpulist", node);
    if (!read_field(root, file, "", list, sizeof list))
        return false;

    /* As in 0-15,32-47. */
    for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
        unsigned long first = strtoul(at, &at, 10), last = first;
        if (*at == '-')
            last = strtoul(at + 1, &at, 10);

        for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, allowed))
                return true;
    }
    return false;
}

uint64_t system_nodes(const char *root, const cpu_set_t *allowed) {
    char online[256];
    if (!read_field(root, "sys/devices/system/node/online", "", online, sizeof online) ||
        strcmp(online, "0") == 0)
        return 1;

    uint64_t nodes = 0;
    for (unsigned node = 0; node < 64; node++)
        if (node_has_any(root, node, allowed))
            nodes |= (uint64_t)1 << node;
    return nodes;
}

/* 0 if it has none. Past memory.high a process isn't killed, but is slowed to a crawl. */
static uint64_t memory_limit_of(const char *folder) {
    static const char *const files[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    uint64_t least = 0;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        uint64_t limit = read_number(folder, files[i], "");
        if (limit && (!least || limit < least))
            least = limit;
    }
    return least;
}

void system_memory(const char *root, uint64_t *total, uint64_t *available) {
    *total = read_number(root, "proc/meminfo", "MemTotal") * KIB;
    *available = read_number(root, "proc/meminfo", "MemAvailable") * KIB;

    static const char *const labels[] = {":memory:", NULL};
    cgroup_walk walk;
    start_walk(&walk, root, "/memory", labels);
    do {
        uint64_t limit = memory_limit_of(walk.folder);
        /* The sum is of version 2's figure and version 1's, and only one of those exists. */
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
