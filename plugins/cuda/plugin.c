/* The entry point of the CUDA and HIP plugins, with their settings, cards, devices and memory. */
#include "gpu.h"
#include "plugins/common/runtime/link.h"
#include "plugins/common/runtime/partition.h"
#include "plugins/common/runtime/probe.h"
#include "plugins/common/runtime/split_layout.h"

/* The shared memory that every card gives a group without being asked for more. */
#define SHARED_BYTES (48 * KIB)

/* The bytes a second that 16 lanes carry in practice. */
#define PCIE_4_RATE 20000000000U
#define PCIE_5_RATE 45000000000U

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
     .help = "The tokens in a tile of a product, for tuning and testing."},
    {.key = "integer_tiles",
     .type = BP_SETTING_CHOICE,
     .choices = "auto,no,yes",
     .default_value = "auto",
     .help = "Multiply prompts as 8-bit integers, from sm_80 on; auto does so on a GeForce."},
#endif
};

/* The driver and its cards ------------------------------------------------------------------- */

static bp_status gpu_open(const bp_services *services, bp_instance **result, uint32_t *device_count,
                          bp_error *error) {
    driver_calls driver;
    TRY(open_driver(&driver, error));
    if (driver_status(&driver, driver.init(0), "starting the driver", error) != BP_OK)
        return BP_NOT_FOUND;

    int count = 0;
    TRY(driver_status(&driver, driver.device_count(&count), "counting the cards", error));
    if (count <= 0)
        return FAIL(error, BP_NOT_FOUND, "the driver lists no card");

    bp_instance *instance = calloc(1, sizeof *instance + (size_t)count * sizeof(card));
    if (!instance)
        return NO_MEMORY(error);
    instance->driver = driver;
    instance->services = services;
    instance->graphs = services->setting_number(services->context, "graphs");
    instance->fusion = services->setting_number(services->context, "fusion");
    instance->early_start = services->setting_number(services->context, "early_start");
    static const uint32_t tile_choices[] = {0, 16, 64, 128, 256};
    instance->tile_tokens =
        tile_choices[services->setting_number(services->context, "tile_tokens")];
    instance->integer_tiles = (int)services->setting_number(services->context, "integer_tiles");
    instance->card_count = (uint32_t)count;

    *result = instance;
    *device_count = instance->card_count;
    return BP_OK;
}

static void gpu_rest(bp_instance *instance, uint32_t index) {
    const driver_calls *driver = &instance->driver;
    card *gpu = &instance->cards[index];
    if (gpu->module && driver->push_context(gpu->context) == 0) {
        driver->unload_module(gpu->module);
        leave_context(driver);
    }
    if (gpu->context)
        driver->release_context(gpu->handle);

    gpu->module = NULL;
    gpu->context = NULL;
}

static void gpu_close(bp_instance *instance) {
    for (uint32_t i = 0; i < instance->card_count; i++)
        gpu_rest(instance, i);
    free(instance);
}

/* Less the kernels that it has given up. */
static card_facts facts_of(const driver_calls *driver, const card *gpu) {
    card_facts facts = describe_card(driver, gpu->handle);
    facts.best_kernels -= gpu->simplicity;
    return facts;
}

static int gpu_simplify(bp_instance *instance, uint32_t index) {
    card *gpu = &instance->cards[index];
    if (facts_of(&instance->driver, gpu).best_kernels == KERNELS_PLAIN)
        return 0;

    gpu->simplicity++;
    return 1;
}

/* Gives the card a context and loads the kernels, unless that has been done. Nothing less can tell
 * whether the kernels suit the card, or how much of its memory is free. */
static bp_status open_card(const driver_calls *driver, card *gpu, size_t *free_bytes,
                           bp_error *error) {
    if (!gpu->context)
        TRY(driver_status(driver, driver->retain_context(&gpu->context, gpu->handle),
                          "opening the card", error));
    TRY(driver_status(driver, driver->push_context(gpu->context), "opening the card", error));

    int code = 0;
    size_t total_bytes = 0;
    if (!gpu->module)
        code = driver->load_module(&gpu->module, kernel_image);
    if (!code)
        code = driver->free_memory(free_bytes, &total_bytes);
    leave_context(driver);

    if (code == DRIVER_NO_BINARY || code == DRIVER_BAD_IMAGE)
        return FAIL(error, BP_UNSUPPORTED,
                    "the kernels were built for " TARGETS
                    ", but the card needs %s; see configure's --with-" PLUGIN_NAME "-targets",
                    describe_card(driver, gpu->handle).target);
    return driver_status(driver, code, "loading the kernels", error);
}

static void estimate_rates(const card_facts *facts, bp_device_info *info) {
    uint64_t memory_hz = (uint64_t)facts->memory_khz * 1000;
    info->memory_rate = memory_hz * (uint64_t)facts->transfers * (uint64_t)facts->bus_bits / 8;

    /* Decoding weights on the way leaves about a third of the peak. */
    uint64_t clock_hz = (uint64_t)facts->clock_khz * 1000;
    info->compute_rate =
        (uint64_t)facts->multiply_adds * (uint64_t)facts->processors * clock_hz / 3;

    /* The cards with the widest tensor cores have PCIe 5. */
    uint64_t likely_link_rate = facts->multiply_adds >= 2048 ? PCIE_5_RATE : PCIE_4_RATE;
    info->link_rate = link_rate_of(info->pci_address, likely_link_rate);
}

static void note_simplicity(kernel_set kernels, bp_device_info *info) {
    static const char *const notes[] = {[KERNELS_PLAIN] = "plain kernels",
                                        [KERNELS_DOT] = "no tensor cores",
                                        [KERNELS_MATRICES] = "the kernels of older cards"};
    size_t used = strlen(info->description);
    format_into(info->description + used, sizeof info->description - used, " (%s)", notes[kernels]);
}

static bp_status gpu_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                 bp_error *error) {
    const driver_calls *driver = &instance->driver;
    card *gpu = &instance->cards[index];
    TRY(driver_status(driver, driver->device(&gpu->handle, (int)index), "finding the card", error));
    driver->name(info->description, sizeof info->description, gpu->handle);
    driver->pci_address(info->pci_address, sizeof info->pci_address, gpu->handle);
    driver->uuid(info->uuid, gpu->handle);

    size_t total_bytes = 0, free_bytes = 0;
    driver->total_memory(&total_bytes, gpu->handle);
    if (open_card(driver, gpu, &free_bytes, error) != BP_OK)
        format_into(info->unusable, sizeof info->unusable, "%s", error->message);
    info->memory_total = total_bytes;
    info->memory_free = free_bytes;
    info->alignment = GPU_ALIGNMENT;

    card_facts facts = facts_of(driver, gpu);
    if (gpu->simplicity)
        note_simplicity(facts.best_kernels, info);
    format_into(info->driver, sizeof info->driver, "%s", facts.driver);
    info->memory_is_host = facts.is_integrated != 0;
    info->kind = facts.is_integrated ? BP_KIND_INTEGRATED : BP_KIND_DISCRETE;
    estimate_rates(&facts, info);
    return BP_OK;
}

/* Devices ------------------------------------------------------------------------------------ */

/* Returns the driver's error code. */
static int find_kernels(bp_device *device, const card *gpu) {
    const driver_calls *driver = device->driver;
    card_facts facts = facts_of(driver, gpu);
    void *module = gpu->module;
    void **functions = device->kernels.functions;

    int code = 0;
    for (kernel shared = 0; shared < KERNEL_code_tiles && !code; shared++)
        code = find_kernel_function(driver, module, kernel_name(shared), &functions[shared]);
    if (!code)
        code =
            find_kernel_function(driver, module, "matvec_passes", &functions[KERNEL_matvec_passes]);
    for (kernel product = KERNEL_matvec_codes; product <= KERNEL_tiles && !code; product++)
        code = find_extra_kernel(driver, module, product, &device->kernels);

    if (device->instance->integer_tiles != INTEGERS_AUTO)
        facts.prefers_integers = device->instance->integer_tiles == INTEGERS_YES;
    if (!code)
        code = add_vendor_kernels(driver, module, &facts, &device->kernels, &device->backend);
    return code;
}

static bp_status create_driver_objects(bp_device *device, const card *gpu, bp_error *error) {
    TRY(device_status(device, find_kernels(device, gpu), "loading the kernels", error));
    TRY(open_queues(device, error));

    /* Only a vendor's own kernels have groups that meet. */
    if (device->backend.add_own_product) {
        size_t bytes = MOST_MEETINGS * sizeof(uint32_t);
        TRY(DRIVER(device, allocate, error, &device->meetings, bytes));
        TRY(DRIVER(device, fill, error, device->meetings, 0, bytes,
                   device->queues[BP_QUEUE_COMPUTE].stream));
    }

    return DRIVER(device, create_stream, error, &device->capture_stream, STREAM_NON_BLOCKING);
}

static void destroy_driver_objects(bp_device *device) {
    if (device->meetings)
        device->driver->deallocate(device->meetings);
    close_queues(device);
    if (device->capture_stream)
        device->driver->destroy_stream(device->capture_stream);
}

static void gpu_device_close(bp_device *device) {
    if (enter_context(device, NULL) == BP_OK) {
        destroy_driver_objects(device);
        leave_context(device->driver);
    }
    end_staging(&device->staging);
    free(device->pinned);
    free(device);
}

/* What holds for every card. add_vendor_kernels fills in the rest. */
static gpu_backend describe_backend(bp_device *device, const card *gpu) {
    card_facts facts = describe_card(device->driver, gpu->handle);
    return (gpu_backend){.processors = (uint32_t)MAX(facts.processors, 1),
                         .most_threads = MOST_MATVEC_THREADS,
                         .team = TEAM_THREADS,
                         .shared_bytes = SHARED_BYTES,
                         .matvec_threads = MOST_MATVEC_THREADS,
                         .input_step = 1,
                         .most_span = UINT64_MAX,
                         .has_shuffles = true,
                         .fuses = device->instance->fusion,
                         .device = device};
}

static bp_status gpu_device_open(bp_instance *instance, uint32_t index, bp_device **result,
                                 bp_error *error) {
    card *gpu = &instance->cards[index];
    size_t free_bytes = 0;
    TRY(open_card(&instance->driver, gpu, &free_bytes, error));

    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    device->instance = instance;
    device->driver = &instance->driver;
    device->context = gpu->context;
    device->captures_graphs = instance->graphs;
    device->backend = describe_backend(device, gpu);
    device->backend.forced_tile_tokens = instance->tile_tokens;

    bp_status status = enter_context(device, error);
    if (status == BP_OK) {
        status = create_driver_objects(device, gpu, error);
        leave_context(device->driver);
    }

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

    bp_status status = enter_context(device, error);
    if (status == BP_OK) {
        status = DRIVER(device, allocate, error, &buffer->address, bytes);
        leave_context(device->driver);
    }
    if (status != BP_OK) {
        free(buffer);
        prefix_error(error, "%s", format_size(bytes).text);
        return status;
    }

    *result = buffer;
    return BP_OK;
}

static void gpu_free(bp_device *device, bp_buffer *buffer) {
    if (enter_context(device, NULL) == BP_OK) {
        DRIVER(device, deallocate, NULL, buffer->address);
        leave_context(device->driver);
    }
    free(buffer);
}

static bp_status gpu_supports(bp_device *device, const bp_partition *partition,
                              bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    return judge_launches(&device->backend, partition, verdicts, verdict_stride, error);
}

/* Extensions --------------------------------------------------------------------------------- */

/* By all processes together; 0 if the driver can't say. */
static uint64_t card_bytes_in_use(bp_device *device) {
    if (enter_context(device, NULL) != BP_OK)
        return 0;

    size_t free_bytes = 0, total_bytes = 0;
    bp_status status = DRIVER(device, free_memory, NULL, &free_bytes, &total_bytes);
    leave_context(device->driver);
    return status == BP_OK ? total_bytes - free_bytes : 0;
}

static const char *gpu_counter(bp_device *device, uint32_t index, uint64_t *value) {
    static const char *const names[] = {"captures", "replays", "live_graphs", "card_bytes_in_use"};
    if (index >= COUNT_OF(names))
        return NULL;

    const uint64_t values[] = {device->captures, device->replays, device->live_graphs,
                               card_bytes_in_use(device)};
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
    static const bp_trial_extension trial = {gpu_simplify, gpu_rest};

    static const named_extension all[] = {
        {BP_PIN_EXTENSION, &pin},           {BP_PACKING_EXTENSION, &split_packing},
        {BP_TIMING_EXTENSION, &timing},     {BP_LIMITS_EXTENSION, &limits},
        {BP_COUNTERS_EXTENSION, &counters}, {BP_TRIAL_EXTENSION, &trial}};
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
