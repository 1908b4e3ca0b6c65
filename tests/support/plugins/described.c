/* The mock as a card or processor of a described machine, under its file's name, for testing
 * trials. It states one speed and has another, and its best kernels may be wrong.
 *
 * Large graphs aren't computed. They only move the clock on, by the time that such a device would
 * take. The clock is that of tests/trial/still_clock.c, so a busy machine changes no result. */
#include <dlfcn.h>
#include <signal.h>

#include "mock.h"

#ifndef MOCK_PATH
#define MOCK_PATH ""
#endif

/* Larger than any of a trial's checks uses, and smaller than the matrices that it times. */
#define LARGE_BYTES (8 * MIB)
#define MOST_DEVICES 4
#define MOST_SETTINGS 48

#define NUMBER(name, value, text)                                                                  \
    { .key = (name), .type = BP_SETTING_INTEGER, .default_value = (value), .help = (text) }

static const bp_setting own_settings[] = {
    NUMBER("bus", "10", "The PCI bus of the first device."),
    NUMBER("true_gb", "100", "The GB that it really reads in a second."),
    NUMBER("true_g", "1000", "The billions of multiply-adds that it really does in a second."),
    NUMBER("kernel_sets", "1",
           "How many it has. Each takes prompts a quarter as fast as the last."),
    NUMBER("wrong_sets", "0", "How many of the best compute the op `spoil` wrongly."),
    NUMBER("most_rows", "1", "It declines more rows in a small graph, to keep checks short."),
};

static char name_of_file[32];
static bp_plugin mock;
static bp_services mock_services;
static const bp_services *host_services;
static int64_t simplicity[MOST_DEVICES];
static uint32_t opened_index;
static uint64_t work_ns; /* of the large plan that was prepared last */

static int64_t setting(const char *key) {
    return host_services->setting_number(host_services->context, key);
}

/* What isn't a setting leaves the key of a cached trial alone. */
static bool is_set(const char *variable) {
    const char *plugin = getenv(variable);
    return plugin && strcmp(plugin, name_of_file) == 0;
}

static int64_t setting_for_mock(void *context, const char *key) {
    (void)context;
    if (strcmp(key, "spoil") == 0 && simplicity[opened_index] >= setting("wrong_sets"))
        return 0;
    return setting(key);
}

static void log_event(const char *event, uint32_t index) {
    char message[64];
    format_into(message, sizeof message, "%s %u", event, index);
    host_services->log(host_services->context, BP_LOG_INFO, message);
}

static bp_status open_plugin(const bp_services *services, bp_instance **instance, uint32_t *count,
                             bp_error *error) {
    host_services = services;
    mock_services = *services;
    mock_services.setting_number = setting_for_mock;
    return mock.open(&mock_services, instance, count, error);
}

static bp_status device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                             bp_error *error) {
    TRY(mock.device_info(instance, index, info, error));

    const char *driver = getenv("DESCRIBED_DRIVER");
    format_into(info->driver, sizeof info->driver, "%s", driver ? driver : "driver 1");
    format_into(info->description, sizeof info->description, "less %jd kernel sets",
                (intmax_t)simplicity[index]);
    format_into(info->pci_address, sizeof info->pci_address, "0000:%02jx:00.0",
                (uintmax_t)setting("bus") + index);
    memset(info->uuid, 0, sizeof info->uuid);
    return BP_OK;
}

static bp_status device_open(bp_instance *instance, uint32_t index, bp_device **device,
                             bp_error *error) {
    log_event("opened", index);
    if (is_set("DESCRIBED_BUSY"))
        return FAIL(error, BP_FAILED, "another program has the card to itself");
    if (is_set("DESCRIBED_CRASH"))
        (void)raise(SIGKILL);

    opened_index = index;
    return mock.device_open(instance, index, device, error);
}

static bp_status allocate(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error) {
    if (is_set("DESCRIBED_FULL"))
        return FAIL(error, BP_OUT_OF_MEMORY, "the card is full");

    /* A large buffer is never touched, so a byte stands for it. */
    return mock.alloc(device, bytes < LARGE_BYTES ? bytes : 1, buffer, error);
}

static bp_status set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    if (transfer->buffer->bytes > 1)
        return mock.set_tensor(device, transfer, source, done, error);

    *done = (bp_event){0};
    return BP_OK;
}

/* 0 unless its weights are large. */
static uint64_t time_of(const bp_partition *partition) {
    double bytes_per_ns = (double)setting("true_gb");
    double multiply_adds_per_ns = (double)(setting("true_g") >> 2 * simplicity[opened_index]);

    double ns = 0;
    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = bp_node_at(partition, n);
        const bp_tensor *weight = bp_tensor_at(partition, node->input[1]);
        if (node->op != BP_OP_MATMUL || weight->size < LARGE_BYTES)
            continue;

        int64_t tokens = bp_tensor_rows(bp_tensor_at(partition, node->input[0]));
        if (tokens == 1)
            ns += (double)weight->size / bytes_per_ns;
        else
            ns += (double)(tokens * bp_tensor_values(weight)) / multiply_adds_per_ns;
    }
    return (uint64_t)ns;
}

static bp_status supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                          uint32_t stride, bp_error *error) {
    TRY(mock.supports(device, partition, verdicts, stride, error));
    if (time_of(partition))
        return BP_OK;

    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_tensor *output = bp_tensor_at(partition, bp_node_at(partition, n)->output);
        if (bp_tensor_rows(output) > setting("most_rows"))
            *bp_verdict_at(verdicts, stride, n) = (bp_verdict){.reason = "it has too many rows"};
    }
    return BP_OK;
}

static bp_status prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **plan, bp_error *error) {
    work_ns = time_of(partition);
    TRY(mock.prepare(device, partition, flags, needs, plan, error));

    /* As when a driver refuses the kernel that a dry run had counted on. */
    if (is_set("DESCRIBED_REFUSAL") && !(flags & BP_PREPARE_SIZES_ONLY))
        needs->private_bytes++;
    return BP_OK;
}

static bp_status compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    static bool has_stumbled;
    if (is_set("DESCRIBED_STUMBLE") && !has_stumbled) {
        has_stumbled = true;
        return FAIL(error, BP_DEVICE_LOST, "the driver was reset");
    }
    if (!work_ns)
        return mock.compute(device, plan, dispatch, done, error);

    uint64_t *clock_ns = dlsym(RTLD_DEFAULT, "still_clock_ns");
    *clock_ns += work_ns;
    *done = (bp_event){0};
    return BP_OK;
}

static int simplify(bp_instance *instance, uint32_t index) {
    (void)instance;
    if (simplicity[index] + 1 == setting("kernel_sets"))
        return 0;

    simplicity[index]++;
    return 1;
}

static void rest(bp_instance *instance, uint32_t index) {
    (void)instance;
    log_event("rested", index);
}

static const void *extension(bp_device *device, const char *name) {
    static const bp_trial_extension trial = {simplify, rest};
    if (strcmp(name, BP_TRIAL_EXTENSION) == 0)
        return &trial;
    return mock.extension(device, name);
}

const bp_plugin *bp_plugin_v1(void) {
    const bp_plugin *(*entry_point)(void);
    void *symbol = dlsym(dlopen(MOCK_PATH, RTLD_NOW), "bp_plugin_v1");
    memcpy(&entry_point, &symbol, sizeof entry_point);
    mock = *entry_point();

    static bp_setting settings[MOST_SETTINGS];
    memcpy(settings, mock.settings, mock.setting_count * sizeof *settings);
    memcpy(settings + mock.setting_count, own_settings, sizeof own_settings);

    Dl_info self;
    dladdr(name_of_file, &self);
    const char *leaf = strrchr(self.dli_fname, '/') + 1;
    format_into(name_of_file, sizeof name_of_file, "%.*s", (int)strcspn(leaf, "."), leaf);

    static bp_plugin table;
    table = mock;
    table.name = name_of_file;
    table.settings = settings;
    table.setting_count += COUNT_OF(own_settings);
    table.open = open_plugin;
    table.device_info = device_info;
    table.device_open = device_open;
    table.alloc = allocate;
    table.set_tensor = set_tensor;
    table.supports = supports;
    table.prepare = prepare;
    table.compute = compute;
    table.extension = extension;
    return &table;
}
