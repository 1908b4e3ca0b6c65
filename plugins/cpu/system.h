/* What Linux says about the processors and memory that this process may use. */
#ifndef CPU_SYSTEM_H
#define CPU_SYSTEM_H

#include <sched.h>

#include "support/util.h"

/* `root` stands before /proc and /sys, and is empty outside tests. */

/* One thread for each physical core among `allowed`, within the cgroup's quota. Cores that are far
 * slower than the best don't count. */
uint32_t system_thread_count(const char *root, const cpu_set_t *allowed);

/* A bit for each of the first 64 NUMA nodes that has a processor among `allowed`. */
uint64_t system_nodes(const char *root, const cpu_set_t *allowed);

/* Within the cgroup's limits; page cache counts as free. 0 if unknown. */
void system_memory(const char *root, uint64_t *total, uint64_t *available);

/* Its model, or "CPU" if the system doesn't say. */
void system_processor_name(const char *root, char *name, size_t size);

#endif
