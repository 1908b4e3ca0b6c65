/* The OpenCL plugin's entry point, settings, devices and memory. */
#include "opencl.h"
#include "plugins/common/runtime/partition.h"
#include "plugins/common/runtime/probe.h"
#include "plugins/common/runtime/split_layout.h"

static const bp_setting opencl_settings[] = {
    {.key = "extensions",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Use subgroups, integer dot products and fp16 where the device has them."},
    {.key = "fusion",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Run a product and the ops around it as one kernel."},
    {.key = "build_options",
     .default_value = "",
     .help = "More options for the driver's compiler."},
};

static void opencl_close(bp_instance *instance) {
    free(instance->adapters);
    free(instance);
}

static bp_status opencl_open(const bp_services *services, bp_instance **result,
                             uint32_t *device_count, bp_error *error) {
    bp_instance *instance = NEW_ARRAY(bp_instance, 1);
    if (!instance)
        return NO_MEMORY(error);
    instance->services = services;

    bp_status status = find_adapters(instance, error);
    *device_count = (uint32_t)instance->adapter_count;
    if (status == BP_OK)
        *result = instance;
    else
        opencl_close(instance);
    return status;
}

static bp_status opencl_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                    bp_error *error) {
    (void)error;
    give_device_info(info, instance->adapters[index].info);
    return BP_OK;
}

static int opencl_simplify(bp_instance *instance, uint32_t index) {
    adapter *card = &instance->adapters[index];
    if (!*card->variant)
        return 0;

    *card = (adapter){.platform = card->platform, .id = card->id, .takes_extensions = false};
    examine_adapter(instance, card);
    return 1;
}

static void opencl_device_close(bp_device *device) {
    close_queues(device);
    end_staging(&device->staging);
    for (size_t i = 0; i < device->backend.kernel_count; i++)
        if (device->backend.kernels[i].built)
            device->cl->ReleaseProgram(device->backend.kernels[i].built);
    if (device->context)
        device->cl->ReleaseContext(device->context);

    free(device->backend.kernels);
    free(device);
}

static gpu_backend describe_backend(bp_device *device) {
    const adapter *card = device->adapter;
    const bp_services *services = device->services;
    bool is_software = card->info.kind == BP_KIND_SOFTWARE;
    bool is_integrated = card->info.memory_is_host && !is_software;

    /* A CPU gains nothing from large groups. */
    uint32_t useful_threads = is_software ? 64 : 256;
    uint32_t threads = MIN(useful_threads, card->most_threads);
    uint32_t kept_by_driver = MIN(card->shared_bytes, 256);

    return (gpu_backend){.processors = card->processors,
                         .most_threads = threads,
                         .team = card->team,
                         .shared_bytes = card->shared_bytes - kept_by_driver,
                         .matvec_threads = threads,
                         .matvec_groups = is_software ? 1 : 2,
                         .input_step = is_integrated ? 64 : 256,
                         .most_span = UINT64_MAX,
                         .has_shuffles = card->has_shuffles,
                         .has_dot = card->accelerates_dot,
                         .fuses = services->setting_number(services->context, "fusion"),
                         .build = build_program,
                         .device = device};
}

static bp_status create_context(bp_device *device, bp_error *error) {
    const adapter *card = device->adapter;
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)card->platform, 0};
    cl_int code;
    device->context = device->cl->CreateContext(properties, 1, &card->id, NULL, NULL, &code);
    return opencl_status(code, "CreateContext", error);
}

static bp_status opencl_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                    bp_error *error) {
    const adapter *card = &instance->adapters[index];
    if (*card->info.unusable)
        return FAIL(error, BP_UNSUPPORTED, "%s", card->info.unusable);

    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    device->cl = &instance->cl;
    device->services = instance->services;
    device->adapter = card;
    device->backend = describe_backend(device);

    bp_status status = create_context(device, error);
    if (status == BP_OK)
        status = open_queues(device, error);
    if (status == BP_OK)
        *result = device;
    else
        opencl_device_close(device);
    return status;
}

static void opencl_free(bp_device *device, bp_buffer *buffer) {
    if (buffer->handle)
        device->cl->ReleaseMemObject(buffer->handle);
    free(buffer);
}

static bp_status allocate_memory(bp_device *device, uint64_t bytes, cl_mem *handle,
                                 bp_error *error) {
    cl_int code;
    *handle = device->cl->CreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &code);

    /* Drivers find a buffer's memory at its first use, which would be too late to say that there is
     * none. So one byte is written now. */
    if (code == CL_SUCCESS)
        code = device->cl->EnqueueWriteBuffer(device->queues[BP_QUEUE_TRANSFER].handle, *handle,
                                              CL_TRUE, 0, 1, "", 0, NULL, NULL);

    /* Here, the vaguest of the errors can mean only one thing. */
    if (code == CL_OUT_OF_RESOURCES)
        code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return opencl_status(code, "CreateBuffer", error);
}

static bp_status opencl_alloc(bp_device *device, uint64_t bytes, bp_buffer **result,
                              bp_error *error) {
    uint64_t cap = device->adapter->info.max_allocation;
    if (bytes > cap)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s passes the driver's cap of %s on one allocation",
                    format_size(bytes).text, format_size(cap).text);

    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);
    buffer->serial = ++device->allocations;

    bp_status status = allocate_memory(device, bytes, &buffer->handle, error);
    if (status != BP_OK) {
        opencl_free(device, buffer);
        prefix_error(error, "%s", format_size(bytes).text);
        return status;
    }

    *result = buffer;
    return BP_OK;
}

static bp_status opencl_supports(bp_device *device, const bp_partition *partition,
                                 bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    return judge_launches(&device->backend, partition, verdicts, verdict_stride, error);
}

static bp_status opencl_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                               bp_error *error) {
    return probe_limits(bp_plugin_v1(), device, device->adapter->info.max_allocation, memory_rate,
                        compute_rate, error);
}

static const char *opencl_counter(bp_device *device, uint32_t index, uint64_t *value) {
    static const char *const names[] = {"compilations", "argument_settings", "kernels"};
    if (index >= COUNT_OF(names))
        return NULL;

    const uint64_t values[] = {device->compilations, device->argument_settings,
                               device->backend.kernel_count};
    *value = values[index];
    return names[index];
}

static const void *opencl_extension(bp_device *device, const char *name) {
    (void)device;
    static const bp_timing_extension timing = {opencl_measure};
    static const bp_limits_extension limits = {opencl_limits};
    static const bp_counters_extension counters = {opencl_counter};
    static const bp_trial_extension trial = {.simplify = opencl_simplify};

    static const named_extension all[] = {{BP_PACKING_EXTENSION, &split_packing},
                                          {BP_TIMING_EXTENSION, &timing},
                                          {BP_LIMITS_EXTENSION, &limits},
                                          {BP_COUNTERS_EXTENSION, &counters},
                                          {BP_TRIAL_EXTENSION, &trial}};
    return find_extension(all, COUNT_OF(all), name);
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = "opencl",
        .description = "any GPU with OpenCL 1.2",
        .settings = opencl_settings,
        .setting_count = COUNT_OF(opencl_settings),
        .open = opencl_open,
        .close = opencl_close,
        .device_info = opencl_device_info,
        .device_open = opencl_device_open,
        .device_close = opencl_device_close,
        .alloc = opencl_alloc,
        .free = opencl_free,
        .set_tensor = opencl_set_tensor,
        .get_tensor = opencl_get_tensor,
        .supports = opencl_supports,
        .prepare = opencl_prepare,
        .compute = opencl_compute,
        .release = opencl_release,
        .event_wait = opencl_event_wait,
        .extension = opencl_extension,
    };
    return &table;
}
