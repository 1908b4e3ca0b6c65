/* Buffers, and copies to and from them. */
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpu.h"

#define HUGE_PAGE (2 * MIB)
/* Zeroing less than this isn't worth a system call. */
#define LEAST_DISCARDED_BYTES (256 * KIB)

/* Huge pages spare the TLB, which streaming weights would otherwise miss every 4 KiB. */
static void map_huge_pages(bp_buffer *buffer, uint64_t bytes) {
    size_t padded = bytes + HUGE_PAGE;
    char *mapping = mmap(NULL, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return;

    buffer->mapping = mapping;
    buffer->mapping_bytes = padded;
    buffer->memory = mapping + (-(uintptr_t)mapping & (HUGE_PAGE - 1));
    (void)madvise(buffer->memory, bytes, MADV_HUGEPAGE);
}

/* Any thread may draw any chunk, so no node is the right one for a page. Spread evenly, they use
 * every node's bandwidth, and the kernel doesn't keep moving them. */
static void spread_over_nodes(const bp_buffer *buffer, uint64_t nodes) {
    /* The kernel reads one bit fewer than it is told. */
    (void)syscall(SYS_mbind, buffer->mapping, buffer->mapping_bytes, (unsigned long)MPOL_INTERLEAVE,
                  &nodes, 8 * sizeof nodes + 1, 0UL);
}

bp_status cpu_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error) {
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);

    if (bytes < HUGE_PAGE)
        buffer->memory = aligned_alloc(BUFFER_ALIGNMENT, ROUND_UP(bytes, BUFFER_ALIGNMENT));
    else if (bytes < SIZE_MAX / 2)
        map_huge_pages(buffer, bytes);
    if (buffer->mapping && device->nodes)
        spread_over_nodes(buffer, device->nodes);

    if (!buffer->memory) {
        free(buffer);
        return FAIL(error, BP_OUT_OF_MEMORY, "cannot allocate %s of host memory",
                    format_size(bytes).text);
    }
    *result = buffer;
    return BP_OK;
}

bp_status cpu_import(bp_device *device, const void *memory, uint64_t bytes, bp_buffer **buffer,
                     bp_error *error) {
    (void)device;
    (void)bytes;
    *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!*buffer)
        return NO_MEMORY(error);

    **buffer = (bp_buffer){.memory = (char *)memory, .imported = true};
    return BP_OK;
}

void cpu_free(bp_device *device, bp_buffer *buffer) {
    (void)device;
    if (buffer->mapping)
        munmap(buffer->mapping, buffer->mapping_bytes);
    else if (!buffer->imported)
        free(buffer->memory);
    free(buffer);
}

/* Whole pages are handed back rather than written, so a KV cache takes memory only as it fills. */
static void write_zeros(const bp_buffer *buffer, char *start, uint64_t bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t head = MIN(-(uintptr_t)start & (page - 1), bytes);
    uint64_t whole = (bytes - head) / page * page;

    bool discards = buffer->mapping && whole >= LEAST_DISCARDED_BYTES;
    if (!discards || madvise(start + head, whole, MADV_DONTNEED) != 0) {
        memset(start, 0, bytes);
        return;
    }

    (void)madvise(start + head, whole, MADV_NOHUGEPAGE);
    memset(start, 0, head);
    memset(start + head + whole, 0, bytes - head - whole);
}

bp_status cpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error) {
    *done = (bp_event){0};
    if (transfer->buffer->imported || (transfer->packed && !source))
        return FAIL(error, BP_INVALID, "cannot write to imported memory, or zero a packed weight");

    char *target = transfer->buffer->memory + transfer->offset;
    if (transfer->packed)
        pack_piece(device, transfer, source);
    else if (source)
        memcpy(target, source, transfer->bytes);
    else
        write_zeros(transfer->buffer, target, transfer->bytes);
    return BP_OK;
}

bp_status cpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error) {
    (void)device;
    *done = (bp_event){0};
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back");

    memcpy(target, transfer->buffer->memory + transfer->offset, transfer->bytes);
    return BP_OK;
}
