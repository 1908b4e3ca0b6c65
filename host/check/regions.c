#include "regions.h"

#include <sys/mman.h>
#include <unistd.h>

#define GUARD_BYTES 256

static uint32_t role_of(const region *part) {
    return part->tensor ? part->tensor->role : BP_ROLE_SCRATCH;
}

bool is_weight_region(const region *part) {
    return role_of(part) == BP_ROLE_WEIGHT;
}

uint64_t alignment_of(const target *device) {
    return MAX(device->info->alignment, 16);
}

/* The region and both its guards. */
static uint64_t buffer_bytes(const region *part) {
    return part->binding.offset + part->size + GUARD_BYTES;
}

bp_status allocate_region(const target *device, region *part, uint64_t spacing, bp_error *error) {
    /* An odd multiple of the alignment, so that nothing is aligned further by luck. */
    uint64_t alignment = alignment_of(device);
    uint64_t guard = ROUND_UP(GUARD_BYTES, 2 * alignment) + alignment;
    part->binding.offset = guard * (2 * spacing - 1);

    TRY(allocate_on(device, buffer_bytes(part), &part->binding.buffer, error));
    return fill_region(device, part, error);
}

bp_status import_region(const target *device, region *part, bp_error *error) {
    const bp_import_extension *extension = target_extension(device, BP_IMPORT_EXTENSION);
    if (!extension)
        return FAIL(error, BP_UNSUPPORTED, "it can't import memory");

    /* The weight is read-only, and ends at a page that can't be read, as a mapped file may. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t readable = ROUND_UP(part->size, page);
    char *mapping =
        mmap(NULL, readable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NO_MEMORY(error);
    char *start = mapping + readable - part->size;
    memcpy(start, part->expected, part->size);
    (void)mprotect(mapping, readable, PROT_READ);
    (void)mprotect(mapping + readable, page, PROT_NONE);

    bp_buffer *buffer = NULL;
    bp_status status = extension->import(device->handle, start, part->size, &buffer, error);
    if (status != BP_OK) {
        munmap(mapping, readable + page);
        prefix_error(error, "import");
        return status;
    }

    part->binding = (bp_binding){buffer, 0};
    part->mapping = mapping;
    part->mapping_bytes = readable + page;
    return BP_OK;
}

void free_region(const target *device, region *part) {
    if (part->binding.buffer)
        device->table->free(device->handle, part->binding.buffer);
    if (part->mapping)
        munmap(part->mapping, part->mapping_bytes);

    part->binding.buffer = NULL;
    part->mapping = NULL;
}

/* In about three pieces, as the host streams a large weight. */
static bp_status upload_packed(const target *device, const region *part, bp_error *error) {
    const uint64_t total = part->tensor->size;
    const uint64_t piece = ROUND_UP(CEIL_DIV(total, 3), part->packing_unit);

    for (uint64_t at = 0; at < total; at += piece) {
        bp_transfer transfer = {.size = sizeof transfer,
                                .queue = BP_QUEUE_TRANSFER,
                                .buffer = part->binding.buffer,
                                .offset = part->binding.offset,
                                .bytes = MIN(piece, total - at),
                                .packed = part->packed,
                                .packed_position = at};
        bp_event done = {0};
        TRY(start_write(device, &transfer, (const char *)part->expected + at, &done, error));
        TRY(wait_for(device, done, error));
    }
    return BP_OK;
}

bp_status fill_region(const target *device, const region *part, bp_error *error) {
    const uint64_t total = buffer_bytes(part);
    char *image = malloc(total);
    if (!image)
        return NO_MEMORY(error);

    memset(image, POISON, total);
    if (part->tensor && role_of(part) != BP_ROLE_OUTPUT && !part->packed)
        memcpy(image + part->binding.offset, part->expected, part->size);
    bp_status status = write_bytes(device, part->binding.buffer, 0, total, image, error);
    free(image);
    TRY(status);

    if (part->tensor && part->packed)
        return upload_packed(device, part, error);
    return BP_OK;
}

bp_status allocate_bare_region(const target *device, region *part, bp_error *error) {
    TRY(allocate_on(device, buffer_bytes(part), &part->binding.buffer, error));

    if (part->tensor && part->packed)
        return upload_packed(device, part, error);
    if (is_weight_region(part) || role_of(part) == BP_ROLE_INPUT)
        return write_bytes(device, part->binding.buffer, 0, part->size, part->expected, error);
    return BP_OK;
}

static bool is_poison(const char *bytes, uint64_t count) {
    return bytes[0] == (char)POISON && memcmp(bytes, bytes + 1, count - 1) == 0;
}

/* `image` is the region's whole buffer. */
static bp_status judge_image(const region *part, const char *image, tolerance allowed,
                             bp_error *error) {
    const char *contents = image + part->binding.offset;
    if (!is_poison(image, part->binding.offset) || !is_poison(contents + part->size, GUARD_BYTES))
        return FAIL(error, BP_FAILED, "compute wrote outside %s",
                    part->tensor ? "it" : "a scratch buffer");
    if (!part->tensor || part->packed)
        return BP_OK;

    if (role_of(part) == BP_ROLE_OUTPUT || role_of(part) == BP_ROLE_STATE)
        return compare_tensor(part->tensor, part->expected, contents, allowed, error);
    if (memcmp(contents, part->expected, part->size) != 0)
        return FAIL(error, BP_FAILED, "compute changed it, but it is read-only");
    return BP_OK;
}

bp_status judge_region(const target *device, const region *part, tolerance allowed,
                       bp_error *error) {
    static const char *const role_names[] = {"scratch", "input", "output", "weight", "state"};
    if (part->mapping)
        return BP_OK;

    char *image = malloc(buffer_bytes(part));
    if (!image)
        return NO_MEMORY(error);
    bp_status status =
        read_bytes(device, part->binding.buffer, 0, buffer_bytes(part), image, error);
    if (status == BP_OK)
        status = judge_image(part, image, allowed, error);
    free(image);

    if (status != BP_OK)
        prefix_error(error, "%s %u", role_names[role_of(part)], part->index);
    return status;
}
