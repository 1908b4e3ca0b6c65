/* The Vulkan plugin's entry point, settings and devices. */
#include "plugins/common/runtime/partition.h"
#include "plugins/common/runtime/probe.h"
#include "plugins/common/runtime/split_layout.h"
#include "vulkan.h"

#define MOST_ADAPTERS 64

static const bp_setting vulkan_settings[] = {
    {.key = "variant",
     .type = BP_SETTING_CHOICE,
     .choices = "baseline,subgroups,dot,matrices",
     .default_value = "matrices",
     .help = "The most advanced kernels to use, where the device has their features."},
    {.key = "team",
     .type = BP_SETTING_INTEGER,
     .minimum = 4,
     .maximum = 32,
     .default_value = "32",
     .help = "The most threads that share a row of weights."},
    {.key = "fusion",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Run a product and the ops around it as one kernel."},
    {.key = "specialize",
     .type = BP_SETTING_CHOICE,
     .choices = "never,auto,always",
     .default_value = "auto",
     .help = "Compile kernels again for their arguments; auto does so for generating one text."},
    {.key = "submit_dispatches",
     .type = BP_SETTING_INTEGER,
     .maximum = INT32_MAX,
     .default_value = "0",
     .help = "The most kernels in one command buffer; 0 is the driver's default."},
    {.key = "submit_bytes",
     .type = BP_SETTING_SIZE,
     .default_value = "auto",
     .help = "The most memory that one command buffer touches."},
    {.key = "submit_us",
     .type = BP_SETTING_INTEGER,
     .maximum = INT32_MAX,
     .default_value = "0",
     .help = "The longest estimated time of one command buffer; 0 is the driver's default."},
    {.key = "validation",
     .type = BP_SETTING_BOOL,
     .default_value = "no",
     .help = "Turn on the validation layer and its synchronisation checks; findings are warnings."},
};

static void vulkan_close(bp_instance *instance) {
    close_vulkan(&instance->vk);
    free(instance->adapters);
    free(instance);
}

static bp_status find_adapters(bp_instance *instance, uint32_t *count, bp_error *error) {
    TRY(open_vulkan(&instance->vk, instance->services, error));

    VkPhysicalDevice handles[MOST_ADAPTERS];
    *count = MOST_ADAPTERS;
    if (instance->vk.EnumeratePhysicalDevices(instance->vk.instance, count, handles) < 0 || !*count)
        return FAIL(error, BP_NOT_FOUND, "no Vulkan driver finds a device");

    instance->adapters = NEW_ARRAY(adapter, *count);
    if (!instance->adapters)
        return NO_MEMORY(error);

    variant most_variant = (variant)setting_of(instance->services, "variant");
    for (uint32_t i = 0; i < *count; i++) {
        instance->adapters[i] = (adapter){.handle = handles[i], .most_variant = most_variant};
        examine_adapter(instance, &instance->adapters[i]);
    }
    return BP_OK;
}

static bp_status vulkan_open(const bp_services *services, bp_instance **result,
                             uint32_t *device_count, bp_error *error) {
    bp_instance *instance = NEW_ARRAY(bp_instance, 1);
    if (!instance)
        return NO_MEMORY(error);
    instance->services = services;

    bp_status status = find_adapters(instance, device_count, error);
    if (status == BP_OK)
        *result = instance;
    else
        vulkan_close(instance);
    return status;
}

static bp_status vulkan_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                    bp_error *error) {
    (void)error;
    const adapter *card = &instance->adapters[index];
    bp_device_info known = card->info;
    if (!*known.unusable)
        count_memory(&instance->vk, card, &known);

    give_device_info(info, known);
    return BP_OK;
}

static int vulkan_simplify(bp_instance *instance, uint32_t index) {
    adapter *card = &instance->adapters[index];
    if (!card->has_subgroups)
        return 0;

    variant simpler = VARIANT_BASELINE;
    if (card->has_matrices)
        simpler = VARIANT_DOT;
    else if (card->has_dot)
        simpler = VARIANT_SUBGROUPS;

    *card = (adapter){.handle = card->handle, .most_variant = simpler};
    examine_adapter(instance, card);
    return 1;
}

static void vulkan_device_close(bp_device *device) {
    if (device->queue.handle && device->queue.failure == BP_OK)
        device->vk->QueueWaitIdle(device->queue.handle);

    close_queue(device);
    close_pipelines(device);
    end_staging(&device->staging);
    if (device->staging_buffer)
        vulkan_free(device, device->staging_buffer);
    device->vk->DestroyDevice(device->handle, NULL);
    free(device);
}

static uint64_t setting_or(const bp_services *services, const char *key, uint64_t fallback) {
    uint64_t value = (uint64_t)setting_of(services, key);
    return value ? value : fallback;
}

/* The driver's usual budget, with whatever the settings change. */
static submit_budget choose_budget(const bp_services *services, const driver_quirks *quirks) {
    submit_budget budget = {
        .dispatches = setting_or(services, "submit_dispatches", quirks->budget.dispatches),
        .bytes = setting_or(services, "submit_bytes", quirks->budget.bytes),
        .microseconds = setting_or(services, "submit_us", quirks->budget.microseconds)};

    char message[300];
    format_into(message, sizeof message,
                "a command buffer holds at most %ju kernels, %s and %ju us: %s",
                (uintmax_t)budget.dispatches, format_size(budget.bytes).text,
                (uintmax_t)budget.microseconds, quirks->reason);
    services->log(services->context, BP_LOG_DEBUG, message);
    return budget;
}

static VkPhysicalDeviceMemoryProperties read_memory_types(const vulkan_api *vk,
                                                          const adapter *card) {
    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    vk->GetPhysicalDeviceMemoryProperties2(card->handle, &memory);
    return memory.memoryProperties;
}

static bp_status vulkan_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                    bp_error *error) {
    const adapter *card = &instance->adapters[index];
    if (*card->info.unusable)
        return FAIL(error, BP_UNSUPPORTED, "%s", card->info.unusable);

    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    device->vk = &instance->vk;
    device->services = instance->services;
    device->adapter = card;
    device->memory = read_memory_types(device->vk, card);
    device->budget = choose_budget(device->services, card->quirks);
    device->staging = (staging_ring){.device = device, .wait = wait_for_queue};

    bp_status status = create_device(device->vk, card, &device->handle, error);
    if (status != BP_OK) {
        free(device);
        return status;
    }

    status = open_queue(device, error);
    if (status == BP_OK)
        status = open_pipelines(device, error);
    if (status == BP_OK)
        *result = device;
    else
        vulkan_device_close(device);
    return status;
}

static bp_status vulkan_supports(bp_device *device, const bp_partition *partition,
                                 bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    return judge_launches(&device->backend, partition, verdicts, verdict_stride, error);
}

static bp_status vulkan_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                               bp_error *error) {
    return probe_limits(bp_plugin_v1(), device, device->adapter->info.max_allocation, memory_rate,
                        compute_rate, error);
}

static const char *vulkan_counter(bp_device *device, uint32_t index, uint64_t *value) {
    static const char *const names[] = {"live_command_buffers", "staging_bytes", "recordings",
                                        "barriers", "kernels"};
    if (index >= COUNT_OF(names))
        return NULL;

    const uint64_t values[] = {device->command_buffers, device->staging_buffer ? STAGING_BYTES : 0,
                               device->recordings, device->barriers, device->backend.kernel_count};
    *value = values[index];
    return names[index];
}

static const void *vulkan_extension(bp_device *device, const char *name) {
    static const bp_timing_extension timing = {vulkan_measure};
    static const bp_limits_extension limits = {vulkan_limits};
    static const bp_counters_extension counters = {vulkan_counter};
    static const bp_trial_extension trial = {.simplify = vulkan_simplify};

    const named_extension all[] = {
        {BP_PACKING_EXTENSION, &split_packing},
        {BP_TIMING_EXTENSION, device && device->adapter->timestamp_bits ? &timing : NULL},
        {BP_LIMITS_EXTENSION, &limits},
        {BP_COUNTERS_EXTENSION, &counters},
        {BP_TRIAL_EXTENSION, &trial}};
    return find_extension(all, COUNT_OF(all), name);
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = "vulkan",
        .description = "any GPU with Vulkan 1.1",
        .settings = vulkan_settings,
        .setting_count = COUNT_OF(vulkan_settings),
        .open = vulkan_open,
        .close = vulkan_close,
        .device_info = vulkan_device_info,
        .device_open = vulkan_device_open,
        .device_close = vulkan_device_close,
        .alloc = vulkan_alloc,
        .free = vulkan_free,
        .set_tensor = vulkan_set_tensor,
        .get_tensor = vulkan_get_tensor,
        .supports = vulkan_supports,
        .prepare = vulkan_prepare,
        .compute = vulkan_compute,
        .release = vulkan_release,
        .event_wait = vulkan_event_wait,
        .extension = vulkan_extension,
    };
    return &table;
}
