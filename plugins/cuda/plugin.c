/* The CUDA plugin's table: cards, devices and memory. */
#include "gpu.h"

static const bp_setting gpu_settings[] = {
    {.key = "graphs",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Capture each partition as a graph, and replay it."},
    {.key = "fusion",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Run a product and the ops around it as one kernel."},
    {.key = "early_start",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Let a kernel load weights while the one before it ends (Hopper and later)."},
};

static bp_status gpu_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    driver_calls driver;
    int count = 0;
    TRY(open_driver(&driver, error));
    TRY(driver_status(&driver, driver.device_count(&count), "counting the cards", error));
    if (count <= 0)
        return FAIL(error, BP_NOT_FOUND, "the driver lists no card");
    bp_instance *instance = *result = calloc(1, sizeof *instance + (size_t)count * sizeof(card));
    if (!instance)
        return NO_MEMORY(error);
    instance->driver = driver;
    instance->graphs = services->setting_number(services->context, "graphs");
    instance->fusion = services->setting_number(services->context, "fusion");
    instance->early_start = services->setting_number(services->context, "early_start");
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

static uint64_t attribute_of(const driver_calls *driver, const card *chosen, int attribute) {
    int value = 0;
    driver->attribute(&value, attribute, chosen->handle);
    return (uint64_t)value;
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
    if (code == DRIVER_NO_BINARY)
        return FAIL(error, BP_UNSUPPORTED,
                    "the kernels were built for " CUDA_TARGETS
                    ", but the card needs %d%d; see configure's --with-cuda-targets",
                    (int)attribute_of(driver, chosen, ATTRIBUTE_MAJOR),
                    (int)attribute_of(driver, chosen, ATTRIBUTE_MINOR));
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
    info->memory_is_host = attribute_of(driver, chosen, ATTRIBUTE_INTEGRATED) != 0;
    info->kind = info->memory_is_host ? BP_KIND_INTEGRATED : BP_KIND_DISCRETE;
    info->memory_total = total;
    info->memory_free = free_bytes;
    info->alignment = ALIGNMENT;
    info->memory_rate = attribute_of(driver, chosen, ATTRIBUTE_MEMORY_KHZ) * 1000 * 2 *
                        attribute_of(driver, chosen, ATTRIBUTE_BUS_BITS) / 8;
    /* f16 multiply-adds of a multiprocessor in a cycle: data-centre parts have minor version 0. */
    uint64_t major = attribute_of(driver, chosen, ATTRIBUTE_MAJOR),
             each = attribute_of(driver, chosen, ATTRIBUTE_MINOR) || major > 10 ? 256
                    : major >= 9                                                ? 2048
                                                                                : 1024;
    info->compute_rate = each * attribute_of(driver, chosen, ATTRIBUTE_MULTIPROCESSORS) *
                         attribute_of(driver, chosen, ATTRIBUTE_CLOCK_KHZ) * 1000;
    info->link_rate = 20000000000U;
    return BP_OK;
}

static bp_status create_objects(bp_device *device, void *module, bp_error *error) {
#define KERNEL_NAME(name) "kernel_" #name,
    static const char *const names[] = {KERNELS(KERNEL_NAME)};
    for (int i = 0; i < KERNEL_COUNT; i++)
        TRY(DRIVER(device, function, error, &device->functions[i], module, names[i]));
    TRY(DRIVER(device, function_attribute, error, &device->architecture,
               FUNCTION_SOURCE_ARCHITECTURE, device->functions[KERNEL_gemm]));
    TRY(DRIVER(device, set_function_attribute, error, device->functions[KERNEL_gemm],
               FUNCTION_MOST_SHARED_BYTES, (int)gemm_shared_bytes(device)));
    /* A multiprocessor must drain before its memory is divided anew, so keep to one division. */
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (i != KERNEL_gemm)
            TRY(DRIVER(device, set_function_attribute, error, device->functions[i],
                       FUNCTION_SHARED_CARVEOUT, 50));
    for (queue *line = device->queues; line < device->queues + 2; line++) {
        TRY(DRIVER(device, create_stream, error, &line->stream, STREAM_NON_BLOCKING));
        for (int i = 0; i < EVENT_RING; i++)
            TRY(DRIVER(device, create_event, error, &line->events[i], EVENT_NO_TIMING));
    }
    return DRIVER(device, create_stream, error, &device->capture_stream, STREAM_NON_BLOCKING);
}

static bp_status destroy_objects(bp_device *device) {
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
    free(device);
}

static bp_status gpu_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                 bp_error *error) {
    card *chosen = &instance->cards[index];
    TRY(load_kernels(&instance->driver, chosen, &(size_t){0}, error));
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    *device = (bp_device){
        .instance = instance,
        .driver = &instance->driver,
        .context = chosen->context,
        .multiprocessors = (int)attribute_of(&instance->driver, chosen, ATTRIBUTE_MULTIPROCESSORS)};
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
    (void)device;
    (void)error;
    judge_known_nodes(partition, verdicts, verdict_stride);
    return BP_OK;
}

static bp_status gpu_pin(bp_device *device, void *memory, uint64_t bytes, bp_error *error) {
    return IN_CONTEXT(device, error, DRIVER(device, pin, error, memory, bytes, REGISTER_PORTABLE));
}

static void gpu_unpin(bp_device *device, void *memory) {
    IN_CONTEXT(device, NULL, DRIVER(device, unpin, NULL, memory));
}

static const char *gpu_counter(bp_device *device, uint32_t index, uint64_t *value) {
    *value = index ? device->replays : device->captures;
    return index == 0 ? "captures" : index == 1 ? "replays" : NULL;
}

static const void *gpu_extension(bp_device *device, const char *name) {
    (void)device;
    static const bp_pin_extension pin = {gpu_pin, gpu_unpin};
    static const bp_packing_extension packing = {gpu_choose_packing};
    static const bp_timing_extension timing = {gpu_measure};
    static const bp_counters_extension counters = {gpu_counter};
    if (strcmp(name, BP_PIN_EXTENSION) == 0)
        return &pin;
    if (strcmp(name, BP_PACKING_EXTENSION) == 0)
        return &packing;
    if (strcmp(name, BP_TIMING_EXTENSION) == 0)
        return &timing;
    return strcmp(name, BP_COUNTERS_EXTENSION) == 0 ? &counters : NULL;
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = "cuda",
        .description = "NVIDIA cards; built for " CUDA_TARGETS,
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
