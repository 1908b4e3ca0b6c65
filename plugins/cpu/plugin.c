/* The CPU plugin's table. Every call finishes its work before it returns, so its events are all
 * the completed one. */
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cpu.h"
#include "plugins/common/runtime/partition.h"
#include "system.h"

static const bp_setting cpu_settings[] = {
    {.key = "threads",
     .type = BP_SETTING_INTEGER,
     .default_value = "0",
     .maximum = 1024,
     .help = "Threads to compute with; 0 is one for each physical core that this process may use."},
    {.key = "level",
     .type = BP_SETTING_CHOICE,
     .default_value = "auto",
     .choices = "auto, plain, avx2, avx2-vnni, avx512, avx512-bf16, amx, neon, neon-i8mm",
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

/* For the planner's estimates. They are typical of a desktop, where a few cores use up the
 * memory's bandwidth. */
#define BYTES_PER_THREAD_SECOND 15000000000U
#define THREADS_THAT_FILL_MEMORY 4
#define MULTIPLY_ADDS_PER_LANE_SECOND 6000000000U

struct bp_instance {
    bp_device prototype; /* what each opened device starts as */
    uint64_t spin_ns;
};

static int64_t setting(const bp_services *services, const char *key) {
    return services->setting_number(services->context, key);
}

static uint32_t choose_threads(const bp_services *services) {
    uint32_t given = (uint32_t)setting(services, "threads");
    if (given)
        return given;

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return system_thread_count("", &allowed);

    /* The machine has more processors than a cpu_set_t holds. */
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return (uint32_t)MAX(online, 1);
}

/* None if the threads all run on one node, or if the user has set a policy, as with numactl. */
static uint64_t choose_nodes(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 0;
    uint64_t nodes = system_nodes("", &allowed);
    if (__builtin_popcountll(nodes) < 2)
        return 0;

    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT)
        return 0;
    return nodes;
}

static bp_status cpu_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    bp_instance *instance = NEW_ARRAY(bp_instance, 1);
    if (!instance)
        return NO_MEMORY(error);

    instance->prototype.kernels = choose_kernels((cpu_level)setting(services, "level"));
    instance->prototype.threads = choose_threads(services);
    instance->prototype.nodes = choose_nodes();
    instance->prototype.pack = (pack_choice)setting(services, "pack");
    instance->spin_ns = (uint64_t)setting(services, "spin_us") * 1000;

    *result = instance;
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
    const bp_device *device = &instance->prototype;

    char name[80];
    system_processor_name("", name, sizeof name);
    format_into(info->description, sizeof info->description, "%s (%s, %u thread%s)", name,
                device->kernels.name, device->threads, device->threads == 1 ? "" : "s");
    format_into(info->driver, sizeof info->driver, "none needed");
    info->kind = BP_KIND_CPU;

    system_memory("", &info->memory_total, &info->memory_free);
    info->alignment = BUFFER_ALIGNMENT;
    info->memory_is_host = 1;

    uint64_t threads = device->threads;
    info->memory_rate = MIN(threads, THREADS_THAT_FILL_MEMORY) * BYTES_PER_THREAD_SECOND;
    info->link_rate = info->memory_rate;
    info->compute_rate = threads * (uint64_t)device->kernels.lanes * MULTIPLY_ADDS_PER_LANE_SECOND;
    return BP_OK;
}

static bp_status cpu_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                 bp_error *error) {
    (void)index;
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    *device = instance->prototype;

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

static bp_status cpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                                bp_error *error) {
    (void)device;
    (void)event;
    (void)timeout_ns;
    (void)error;
    return BP_OK;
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
