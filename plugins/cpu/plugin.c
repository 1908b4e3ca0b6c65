/* The CPU plugin's table. Every call finishes its work before it returns, so its events are all
 * the completed one. */
#include <sys/mman.h>
#include <unistd.h>

#include "cpu.h"
#include "system.h"

#define HUGE_PAGE (2 * MIB)

static const bp_setting cpu_settings[] = {
    {.key = "threads",
     .type = BP_SETTING_INTEGER,
     .default_value = "0",
     .maximum = 1024,
     .help = "Threads to compute with; 0 is one for each physical core that this process may use."},
    {.key = "level",
     .type = BP_SETTING_CHOICE,
     .default_value = "auto",
     .choices = "auto, plain, avx2, avx512, avx512-bf16, neon",
     .help = "The highest instruction set to use."},
    {.key = "pack",
     .type = BP_SETTING_CHOICE,
     .default_value = "auto",
     .choices = "auto, yes, no",
     .help =
         "Copy weights into a faster layout: yes at once, auto bit by bit after the first token."},
    {.key = "spin_us",
     .type = BP_SETTING_INTEGER,
     .default_value = "1000",
     .maximum = 1000000,
     .help = "Microseconds that an idle thread spins before it sleeps."},
};

struct bp_instance {
    bp_device model; /* what each opened device starts as */
    uint64_t spin_ns;
};

static bp_status cpu_open(const bp_services *services, bp_instance **instance,
                          uint32_t *device_count, bp_error *error) {
    *instance = NEW_ARRAY(bp_instance, 1);
    if (!*instance)
        return NO_MEMORY(error);
    uint32_t threads = (uint32_t)services->setting_number(services->context, "threads");
    cpu_set_t allowed;
    if (!threads)
        threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? system_thread_count("", &allowed)
                      : (uint32_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    (*instance)->model = (bp_device){
        .kernels = choose_kernels((int)services->setting_number(services->context, "level")),
        .threads = threads,
        .pack = (int)services->setting_number(services->context, "pack")};
    (*instance)->spin_ns = (uint64_t)services->setting_number(services->context, "spin_us") * 1000;
    *device_count = 1;
    return BP_OK;
}

static void cpu_close(bp_instance *instance) {
    free(instance);
}

static bp_status cpu_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                 bp_error *error) {
    (void)index;
    (void)error;
    uint64_t threads = instance->model.threads;
    char name[80];
    system_processor_name("", name, sizeof name);
    format_into(info->description, sizeof info->description, "%s (%s, %u thread%s)", name,
                instance->model.kernels.name, instance->model.threads, threads == 1 ? "" : "s");
    system_memory("", &info->memory_total, &info->memory_free);
    info->kind = BP_KIND_CPU;
    info->alignment = 64;
    info->memory_is_host = 1;
    /* Typical of a desktop: a few cores use up the memory's bandwidth. */
    info->memory_rate = info->link_rate = MIN(threads, 4) * 15000000000U;
    info->compute_rate = threads * (uint64_t)instance->model.kernels.lanes * 6000000000U;
    return BP_OK;
}

static bp_status cpu_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                 bp_error *error) {
    (void)index;
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    *device = instance->model;
    bp_status status = pool_create(device->threads, instance->spin_ns, &device->pool, error);
    if (status == BP_OK)
        *result = device;
    else
        free(device);
    return status;
}

static void cpu_device_close(bp_device *device) {
    pool_destroy(device->pool);
    free(device);
}

/* Huge pages spare the TLB, which streaming weights would otherwise miss every 4 KiB. */
static char *map_huge_pages(bp_buffer *buffer, uint64_t bytes) {
    void *mapping =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    buffer->mapping = mapping;
    buffer->mapping_bytes = bytes + HUGE_PAGE;
    char *aligned = (char *)mapping + (-(uintptr_t)mapping & (HUGE_PAGE - 1));
    (void)madvise(aligned, bytes, MADV_HUGEPAGE);
    return aligned;
}

bp_status cpu_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error) {
    (void)device;
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (buffer && bytes < SIZE_MAX / 2)
        buffer->memory = bytes < HUGE_PAGE ? aligned_alloc(64, ROUND_UP(bytes, 64))
                                           : map_huge_pages(buffer, bytes);
    if (!buffer || !buffer->memory) {
        free(buffer);
        return FAIL(error, BP_OUT_OF_MEMORY, "cannot allocate %s of host memory",
                    format_size(bytes).text);
    }
    *result = buffer;
    return BP_OK;
}

static bp_status cpu_import(bp_device *device, const void *memory, uint64_t bytes,
                            bp_buffer **buffer, bp_error *error) {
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

/* Whole pages are handed back rather than written, so a long cache takes memory only as it fills.
 */
static void write_zeros(const bp_buffer *buffer, char *start, uint64_t bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE),
             head = MIN(-(uintptr_t)start & (page - 1), bytes),
             whole = (bytes - head) / page * page;
    if (buffer->mapping && whole >= MIB / 4 && madvise(start + head, whole, MADV_DONTNEED) == 0) {
        (void)madvise(start + head, whole, MADV_NOHUGEPAGE);
        memset(start, 0, head);
        memset(start + head + whole, 0, bytes - head - whole);
    } else {
        memset(start, 0, bytes);
    }
}

static bp_status cpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                                bp_event *done, bp_error *error) {
    *done = (bp_event){0};
    if (transfer->buffer->imported || (transfer->packed && !source))
        return FAIL(error, BP_INVALID, "cannot write to imported memory, or zero a packed weight");
    if (transfer->packed)
        pack_piece(device, transfer, source);
    else if (source)
        memcpy(transfer->buffer->memory + transfer->offset, source, transfer->bytes);
    else
        write_zeros(transfer->buffer, transfer->buffer->memory + transfer->offset, transfer->bytes);
    return BP_OK;
}

static bp_status cpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                                bp_event *done, bp_error *error) {
    (void)device;
    *done = (bp_event){0};
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back");
    memcpy(target, transfer->buffer->memory + transfer->offset, transfer->bytes);
    return BP_OK;
}

static bp_status cpu_supports(bp_device *device, const bp_partition *partition,
                              bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    (void)device;
    (void)error;
    judge_known_nodes(partition, verdicts, verdict_stride);
    return BP_OK;
}

static bp_status cpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                                bp_error *error) {
    (void)device;
    (void)event;
    (void)timeout_ns;
    (void)error;
    return BP_OK;
}

static void cpu_watch(bp_device *device, bp_plan *plan, const uint32_t *flag) {
    (void)device;
    plan->cancel = flag;
}

static const void *cpu_extension(bp_device *device, const char *name) {
    (void)device;
    static const bp_import_extension import = {cpu_import};
    static const bp_packing_extension packing = {cpu_choose_packing};
    static const bp_cancel_extension cancel = {cpu_watch};
    static const bp_timing_extension timing = {cpu_measure};
    static const bp_limits_extension limits = {cpu_measure_limits};
    static const named_extension all[] = {{BP_IMPORT_EXTENSION, &import},
                                          {BP_PACKING_EXTENSION, &packing},
                                          {BP_CANCEL_EXTENSION, &cancel},
                                          {BP_TIMING_EXTENSION, &timing},
                                          {BP_LIMITS_EXTENSION, &limits}};
    return find_extension(all, COUNT_OF(all), name);
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = "cpu",
        .description = "the host's processor",
        .settings = cpu_settings,
        .setting_count = COUNT_OF(cpu_settings),
        .open = cpu_open,
        .close = cpu_close,
        .device_info = cpu_device_info,
        .device_open = cpu_device_open,
        .device_close = cpu_device_close,
        .alloc = cpu_alloc,
        .free = cpu_free,
        .set_tensor = cpu_set_tensor,
        .get_tensor = cpu_get_tensor,
        .supports = cpu_supports,
        .prepare = cpu_prepare,
        .compute = cpu_compute,
        .release = cpu_release,
        .event_wait = cpu_event_wait,
        .extension = cpu_extension,
    };
    return &table;
}
