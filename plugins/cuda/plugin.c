/* The table of the CUDA and HIP plugins: cards, devices and memory. */
#include "gpu.h"
#include "plugins/common/lowering/split_layout.h"
#include "plugins/common/runtime/link.h"
#include "plugins/common/runtime/partition.h"
#include "plugins/common/runtime/probe.h"

/* What every card gives a block without being asked for more. */
#define SHARED_BYTES (48 * KIB)

static const bp_setting gpu_settings[] = {
    {.key = "graphs",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Capture each partition as a graph, and replay it."},
    {.key = "fusion",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Run a product and the ops around it as one kernel."},
#ifndef FOR_HIP
    {.key = "early_start",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Let a kernel load weights while the one before it ends (Hopper and later)."},
    {.key = "tile_tokens",
     .type = BP_SETTING_CHOICE,
     .choices = "auto,16,64,128,256",
     .default_value = "auto",
     .help = "The tokens in a tile of a product on Hopper, for tuning and testing."},
#endif
};

static bp_status gpu_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    driver_calls driver;
    int count = 0;
    TRY(open_driver(&driver, error));
    if (driver_status(&driver, driver.init(0), "starting the driver", error) != BP_OK)
        return BP_NOT_FOUND;
    TRY(driver_status(&driver, driver.device_count(&count), "counting the cards", error));
    if (count <= 0)
        return FAIL(error, BP_NOT_FOUND, "the driver lists no card");
    bp_instance *instance = *result = calloc(1, sizeof *instance + (size_t)count * sizeof(card));
    if (!instance)
        return NO_MEMORY(error);
    instance->driver = driver;
    instance->services = services;
    instance->graphs = services->setting_number(services->context, "graphs");
    instance->fusion = services->setting_number(services->context, "fusion");
    instance->early_start = services->setting_number(services->context, "early_start");
    instance->tile_choice = (size_t)services->setting_number(services->context, "tile_tokens");
    *device_count = instance->card_count = (uint32_t)count;
    return BP_OK;
}

static void gpu_close(bp_instance *instance) {
    const driver_calls *driver = &instance->driver;
    for (const card *each = instance->cards; each < instance->cards + instance->card_count;
         each++) {
        if (each->module && driver->push_context(each->context) == 0) {
            driver->unload_module(each->module);
            driver->pop_context(&(void *){NULL});
        }
        if (each->context)
            driver->release_context(each->handle);
    }
    free(instance);
}

/* Only a context can say how much memory is free, and whether our kernels suit the card. */
static bp_status load_kernels(const driver_calls *driver, card *chosen, size_t *free_bytes,
                              bp_error *error) {
    if (!chosen->context)
        TRY(driver_status(driver, driver->retain_context(&chosen->context, chosen->handle),
                          "opening the card", error));
    TRY(driver_status(driver, driver->push_context(chosen->context), "opening the card", error));
    int code = chosen->module ? 0 : driver->load_module(&chosen->module, kernel_image);
    if (!code)
        code = driver->free_memory(free_bytes, &(size_t){0});
    driver->pop_context(&(void *){NULL});
    if (code == DRIVER_NO_BINARY || code == DRIVER_BAD_IMAGE)
        return FAIL(error, BP_UNSUPPORTED,
                    "the kernels were built for " TARGETS
                    ", but the card needs %s; see configure's --with-" PLUGIN_NAME "-targets",
                    describe_card(driver, chosen->handle).target);
    return driver_status(driver, code, "loading the kernels", error);
}

static bp_status gpu_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                 bp_error *error) {
    const driver_calls *driver = &instance->driver;
    card *chosen = &instance->cards[index];
    size_t total = 0, free_bytes = 0;
    TRY(driver_status(driver, driver->device(&chosen->handle, (int)index), "finding the card",
                      error));
    driver->name(info->description, sizeof info->description, chosen->handle);
    driver->pci_address(info->pci_address, sizeof info->pci_address, chosen->handle);
    driver->uuid(info->uuid, chosen->handle);
    driver->total_memory(&total, chosen->handle);
    if (load_kernels(driver, chosen, &free_bytes, error) != BP_OK)
        format_into(info->unusable, sizeof info->unusable, "%s", error->message);
    card_facts facts = describe_card(driver, chosen->handle);
    info->memory_is_host = facts.is_integrated != 0;
    info->kind = info->memory_is_host ? BP_KIND_INTEGRATED : BP_KIND_DISCRETE;
    info->memory_total = total;
    info->memory_free = free_bytes;
    info->alignment = GPU_ALIGNMENT;
    info->memory_rate = (uint64_t)facts.memory_khz * 1000 * 2 * (uint64_t)facts.bus_bits / 8;
    /* Decoding weights on the way leaves about a third of the peak. */
    info->compute_rate = (uint64_t)facts.multiply_adds * (uint64_t)facts.processors *
                         (uint64_t)facts.clock_khz * 1000 / 3;
    /* The cards with the widest tensor cores have PCIe 5. */
    info->link_rate =
        link_rate_of(info->pci_address, facts.multiply_adds >= 2048 ? 45000000000U : 20000000000U);
    return BP_OK;
}

static bp_status create_objects(bp_device *device, void *module, bp_error *error) {
    for (kernel i = 0; i < KERNEL_code_tiles; i++)
        TRY(device_status(device,
                          find_kernel_function(device->driver, module, kernel_name(i),
                                               &device->kernels.functions[i]),
                          "loading the kernels", error));
    TRY(device_status(device,
                      find_kernel_function(device->driver, module, "matvec_passes",
                                           &device->kernels.functions[KERNEL_matvec_passes]),
                      "loading the kernels", error));
    TRY(device_status(
        device, add_vendor_kernels(device->driver, module, &device->kernels, &device->backend),
        "loading the kernels", error));
    TRY(open_staging(device, error));
    for (queue *line = device->queues; line < device->queues + 2; line++) {
        TRY(DRIVER(device, create_stream, error, &line->stream, STREAM_NON_BLOCKING));
        for (int i = 0; i < EVENT_RING; i++)
            TRY(DRIVER(device, create_event, error, &line->events[i], EVENT_NO_TIMING));
    }
    if (device->backend.add_own_product) {
        TRY(DRIVER(device, allocate, error, &device->meetings, MOST_MEETINGS * sizeof(uint32_t)));
        TRY(DRIVER(device, fill, error, device->meetings, 0, MOST_MEETINGS * sizeof(uint32_t),
                   device->queues[BP_QUEUE_COMPUTE].stream));
    }
    return DRIVER(device, create_stream, error, &device->capture_stream, STREAM_NON_BLOCKING);
}

static bp_status destroy_objects(bp_device *device) {
    if (device->meetings)
        device->driver->deallocate(device->meetings);
    if (device->staging.memory)
        device->driver->free_pinned(device->staging.memory);
    for (const queue *line = device->queues; line < device->queues + 2 && line->stream; line++) {
        for (int i = 0; i < EVENT_RING && line->events[i]; i++)
            device->driver->destroy_event(line->events[i]);
        device->driver->destroy_stream(line->stream);
    }
    return device->capture_stream ? DRIVER(device, destroy_stream, NULL, device->capture_stream)
                                  : BP_OK;
}

static void gpu_device_close(bp_device *device) {
    IN_CONTEXT(device, NULL, destroy_objects(device));
    free(device->pinned);
    free(device);
}

static bp_status gpu_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                 bp_error *error) {
    card *chosen = &instance->cards[index];
    TRY(load_kernels(&instance->driver, chosen, &(size_t){0}, error));
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    *device =
        (bp_device){.instance = instance,
                    .driver = &instance->driver,
                    .context = chosen->context,
                    .captures_graphs = instance->graphs,
                    .backend = {.processors = (uint32_t)MAX(
                                    describe_card(&instance->driver, chosen->handle).processors, 1),
                                .most_threads = MOST_MATVEC_THREADS,
                                .team = TEAM_THREADS,
                                .shared_bytes = SHARED_BYTES,
                                .matvec_threads = MOST_MATVEC_THREADS,
                                .input_step = 1,
                                .most_span = UINT64_MAX,
                                .has_shuffles = true,
                                .fuses = instance->fusion,
                                .device = device}};
    bp_status status = IN_CONTEXT(device, error, create_objects(device, chosen->module, error));
    if (status == BP_OK)
        *result = device;
    else
        gpu_device_close(device);
    return status;
}

static bp_status gpu_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error) {
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);
    buffer->serial = ++device->allocations;
    bp_status status =
        IN_CONTEXT(device, error, DRIVER(device, allocate, error, &buffer->address, bytes));
    if (status == BP_OK)
        *result = buffer;
    else
        free(buffer);
    return WITH_CONTEXT(status, error, "%s", format_size(bytes).text);
}

static void gpu_free(bp_device *device, bp_buffer *buffer) {
    IN_CONTEXT(device, NULL, DRIVER(device, deallocate, NULL, buffer->address));
    free(buffer);
}

static bp_status gpu_supports(bp_device *device, const bp_partition *partition,
                              bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    return judge_launches(&device->backend, partition, verdicts, verdict_stride, error);
}

static bp_status count_used_memory(bp_device *device, uint64_t *used) {
    size_t free_bytes = 0, total = 0;
    TRY(DRIVER(device, free_memory, NULL, &free_bytes, &total));
    *used = total - free_bytes;
    return BP_OK;
}

static const char *gpu_counter(bp_device *device, uint32_t index, uint64_t *value) {
    static const char *const names[] = {"captures", "replays", "live_graphs", "card_bytes_in_use"};
    uint64_t values[] = {device->captures, device->replays, device->live_graphs, 0};
    if (index >= COUNT_OF(names))
        return NULL;
    IN_CONTEXT(device, NULL, count_used_memory(device, &values[3]));
    *value = values[index];
    return names[index];
}

static bp_status gpu_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                            bp_error *error) {
    return probe_limits(bp_plugin_v1(), device, UINT64_MAX, memory_rate, compute_rate, error);
}

static const void *gpu_extension(bp_device *device, const char *name) {
    (void)device;
    static const bp_pin_extension pin = {gpu_pin, gpu_unpin};
    static const bp_timing_extension timing = {gpu_measure};
    static const bp_limits_extension limits = {gpu_limits};
    static const bp_counters_extension counters = {gpu_counter};
    static const named_extension all[] = {{BP_PIN_EXTENSION, &pin},
                                          {BP_PACKING_EXTENSION, &split_packing},
                                          {BP_TIMING_EXTENSION, &timing},
                                          {BP_LIMITS_EXTENSION, &limits},
                                          {BP_COUNTERS_EXTENSION, &counters}};
    return find_extension(all, COUNT_OF(all), name);
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = PLUGIN_NAME,
        .description = VENDOR " cards; built for " TARGETS,
        .settings = gpu_settings,
        .setting_count = COUNT_OF(gpu_settings),
        .open = gpu_open,
        .close = gpu_close,
        .device_info = gpu_device_info,
        .device_open = gpu_device_open,
        .device_close = gpu_device_close,
        .alloc = gpu_alloc,
        .free = gpu_free,
        .set_tensor = gpu_set_tensor,
        .get_tensor = gpu_get_tensor,
        .supports = gpu_supports,
        .prepare = gpu_prepare,
        .compute = gpu_compute,
        .release = gpu_release,
        .event_wait = gpu_event_wait,
        .extension = gpu_extension,
    };
    return &table;
}
