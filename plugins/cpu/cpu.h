/* The CPU plugin's device, and the entry points that its table gathers. docs/cpu.md is the guide.
 *
 * This folder speaks plugin.h and owns the threads. ops/ lowers nodes to steps, kernels/ has the
 * inner loops for each instruction set, and weights/ knows how values lie in memory. Includes run
 * in that order. */
#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "kernels/kernels.h"
#include "pool.h"

/* Each in the order of its setting's choices. */
typedef enum {
    LEVEL_AUTO,
    LEVEL_PLAIN,
    LEVEL_AVX2,
    LEVEL_AVX2_VNNI,
    LEVEL_AVX512,
    LEVEL_AVX512_BF16,
    LEVEL_AMX,
    LEVEL_NEON,
    LEVEL_NEON_I8MM
} cpu_level;
typedef enum { PACK_AUTO, PACK_YES, PACK_NO } pack_choice;

struct bp_device {
    cpu_kernels kernels;
    cpu_pool *pool;
    uint32_t threads;
    pack_choice pack;
    uint64_t nodes; /* a bit for each NUMA node to spread large buffers over; 0 leaves them be */
};

#define BUFFER_ALIGNMENT 64

struct bp_buffer {
    char *memory;
    void *mapping; /* what to unmap, if it came from mmap */
    size_t mapping_bytes;
    bool imported;
};

/* dispatch.c. The best table that this processor runs, up to `cap`. */
cpu_kernels choose_kernels(cpu_level cap);

/* memory.c */
bp_status cpu_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error);
bp_status cpu_import(bp_device *device, const void *memory, uint64_t bytes, bp_buffer **buffer,
                     bp_error *error);
void cpu_free(bp_device *device, bp_buffer *buffer);
bp_status cpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error);
bp_status cpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error);

/* packing.c */
void cpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings);
/* Packs the piece of a weight that a transfer holds, on all the device's threads. */
void pack_piece(bp_device *device, const bp_transfer *transfer, const char *source);

/* plan.c */
bp_status cpu_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                       uint32_t verdict_stride, bp_error *error);
bp_status cpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **plan, bp_error *error);
void cpu_release(bp_device *device, bp_plan *plan);

/* run.c */
bp_status cpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error);
bp_status cpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error);
void cpu_watch(bp_device *device, bp_plan *plan, const uint32_t *flag);

/* limits.c */
bp_status cpu_measure_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                             bp_error *error);

#endif
