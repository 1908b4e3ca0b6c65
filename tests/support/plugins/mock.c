#include "mock.h"

#include <signal.h>
#include <sys/mman.h>

#include "host/check/reference/reference.h"

#define NUMBER(name, value, text)                                                                  \
    { .key = (name), .type = BP_SETTING_INTEGER, .default_value = (value), .help = (text) }

static const bp_setting mock_settings[] = {
    NUMBER("devices", "1", "How many devices."),
    {.key = "kind",
     .type = BP_SETTING_CHOICE,
     .default_value = "discrete",
     .choices = "cpu, discrete, integrated, software, accelerator",
     .help = "Their kind."},
    NUMBER("software", "0", "How many of the first are software devices instead."),
    {.key = "description", .default_value = "Mock device", .help = "What they call themselves."},
    {.key = "memory",
     .type = BP_SETTING_SIZE,
     .default_value = "1 GiB",
     .help = "Each one's memory."},
    {.key = "true_memory",
     .type = BP_SETTING_SIZE,
     .default_value = "0",
     .help = "Where allocations fail, if that is less than it says."},
    {.key = "machine", .default_value = "", .help = "The other machine that it claims to be on."},
    NUMBER("shares_memory", "0", "1 if its memory is the host's."),
    NUMBER("memory_rate", "0", "Bytes a second that it claims to read."),
    NUMBER("compute_rate", "0", "Multiply-adds a second that it claims."),
    NUMBER("link_rate", "0", "Bytes a second from the host that it claims."),
    NUMBER("link_latency", "0", "Nanoseconds that it claims a visit takes."),
    {.key = "ids",
     .type = BP_SETTING_CHOICE,
     .default_value = "both",
     .choices = "both, uuid, same, zero",
     .help = "What tells its devices apart."},
    {.key = "max_allocation",
     .type = BP_SETTING_SIZE,
     .default_value = "0",
     .help = "Its largest buffer."},
    {.key = "decline", .default_value = "", .help = "Numbers of the ops that it declines."},
    {.key = "pack",
     .type = BP_SETTING_BOOL,
     .default_value = "yes",
     .help = "Pack the weights of products."},
    NUMBER("plan_bytes", "0", "The memory that it claims for each plan."),
    NUMBER("refuse", "0", "An op that it accepts, but then can't prepare."),
    NUMBER("spoil", "0", "An op that it computes wrongly."),
    NUMBER("delay_us", "0", "How long each job takes."),
    NUMBER("fail_call", "0", "The call, counting from 1, that fails."),
    NUMBER("fail_status", "1", "The status that it fails with."),
    NUMBER("fail_signal", "0", "A signal that it raises instead, as a broken driver would."),
    {.key = "fault",
     .type = BP_SETTING_CHOICE,
     .default_value = "none",
     .choices = "none, overrun, stale-bindings, no-zeros, ignores-after, accepts-all",
     .help = "A contract to break."},
};

/* The choices of the setting `ids`, in order. */
enum { IDS_BOTH, IDS_UUID, IDS_SAME, IDS_ZERO };

static uint64_t amount_of(const bp_instance *instance, const char *key) {
    return (uint64_t)mock_setting(instance, key);
}

static const char *text_of(const bp_instance *instance, const char *key) {
    return instance->services->setting_text(instance->services->context, key);
}

/* Every call that can fail comes through here. `device` may be null. */
static bp_status count_call(bp_instance *instance, bp_device *device, bp_error *error) {
    uint64_t call = __atomic_add_fetch(&instance->calls, 1, __ATOMIC_RELAXED);
    if (device && __atomic_load_n(&device->is_lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device is lost");
    if (call != amount_of(instance, "fail_call"))
        return BP_OK;

    if (mock_setting(instance, "fail_signal"))
        (void)raise((int)mock_setting(instance, "fail_signal"));
    instance->services->log(instance->services->context, BP_LOG_DEBUG, "failing now");

    bp_status status = (bp_status)mock_setting(instance, "fail_status");
    if (device && status == BP_DEVICE_LOST)
        __atomic_store_n(&device->is_lost, true, __ATOMIC_RELAXED);
    return FAIL(error, status, "injected failure");
}

/* Devices ------------------------------------------------------------------------------------ */

static bp_status mock_open(const bp_services *services, bp_instance **result,
                           uint32_t *device_count, bp_error *error) {
    bp_instance instance = {.services = services};
    TRY(count_call(&instance, NULL, error));

    *device_count = (uint32_t)mock_setting(&instance, "devices");
    if (!*device_count)
        return FAIL(error, BP_NOT_FOUND, "the mock was told to have none");

    *result = malloc(sizeof instance);
    if (!*result)
        return NO_MEMORY(error);
    **result = instance;
    return BP_OK;
}

static void mock_close(bp_instance *instance) {
    free(instance);
}

static void give_ids(const bp_instance *instance, uint32_t index, bp_device_info *info) {
    int64_t ids = mock_setting(instance, "ids");
    if (ids == IDS_SAME)
        index = 0;

    uint32_t bus = ids == IDS_ZERO ? 0 : 10 + index;
    if (ids != IDS_UUID)
        format_into(info->pci_address, sizeof info->pci_address, "0000:%02x:00.0", bus);
    if (ids != IDS_ZERO)
        memset(info->uuid, 0xa0 + (int)index, sizeof info->uuid);
}

static bp_status mock_device_info(bp_instance *instance, uint32_t index, bp_device_info *info,
                                  bp_error *error) {
    TRY(count_call(instance, NULL, error));

    info->kind = BP_KIND_CPU + (uint32_t)mock_setting(instance, "kind");
    if (index < mock_setting(instance, "software"))
        info->kind = BP_KIND_SOFTWARE;
    format_into(info->description, sizeof info->description, "%s",
                text_of(instance, "description"));
    format_into(info->machine, sizeof info->machine, "%s", text_of(instance, "machine"));
    give_ids(instance, index, info);

    info->memory_total = amount_of(instance, "memory");
    info->memory_free = info->memory_total;
    info->memory_is_host = (uint32_t)mock_setting(instance, "shares_memory");
    info->max_allocation = amount_of(instance, "max_allocation");
    info->alignment = MOCK_ALIGNMENT;

    info->memory_rate = amount_of(instance, "memory_rate");
    info->compute_rate = amount_of(instance, "compute_rate");
    info->link_rate = amount_of(instance, "link_rate");
    info->link_latency = amount_of(instance, "link_latency");
    return BP_OK;
}

static bp_status mock_device_open(bp_instance *instance, uint32_t index, bp_device **device,
                                  bp_error *error) {
    (void)index;
    TRY(count_call(instance, NULL, error));

    *device = NEW_ARRAY(bp_device, 1);
    if (!*device)
        return NO_MEMORY(error);
    **device = (bp_device){.instance = instance, .lock = PTHREAD_MUTEX_INITIALIZER};
    return BP_OK;
}

static void mock_device_close(bp_device *device) {
    const bp_services *services = device->instance->services;
    bool is_busy = device->queues[BP_QUEUE_COMPUTE] || device->queues[BP_QUEUE_TRANSFER];

    if (is_busy || device->buffers || device->plans || device->pins || device->violations)
        services->log(services->context, BP_LOG_WARNING,
                      "violation: the host leaked something, or broke a rule");
    free(device);
}

/* Memory ------------------------------------------------------------------------------------- */

static bool has_room(const bp_device *device, uint64_t bytes) {
    uint64_t memory = amount_of(device->instance, "true_memory");
    if (!memory)
        memory = amount_of(device->instance, "memory");

    uint64_t largest = amount_of(device->instance, "max_allocation");
    return bytes <= memory - device->bytes && (!largest || bytes <= largest);
}

static bp_status mock_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer,
                            bp_error *error) {
    TRY(count_call(device->instance, device, error));
    if (!has_room(device, bytes))
        return FAIL(error, BP_OUT_OF_MEMORY, "the mock is out of memory");

    *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!*buffer)
        return NO_MEMORY(error);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        free(*buffer);
        return NO_MEMORY(error);
    }

    /* As floats these are NaN, so whatever reads them before writing shows it. */
    memset(memory, 0xff, MIN(bytes, MOCK_TOUCHED_BYTES));
    mprotect(memory, bytes, PROT_NONE);
    **buffer = (bp_buffer){.memory = memory, .bytes = bytes};

    device->buffers++;
    device->allocations++;
    device->bytes += bytes;
    device->peak_bytes = MAX(device->peak_bytes, device->bytes);
    return BP_OK;
}

static void mock_free(bp_device *device, bp_buffer *buffer) {
    pthread_mutex_lock(&device->lock);
    if (buffer->jobs)
        device->violations++;
    pthread_mutex_unlock(&device->lock);

    device->buffers--;
    device->bytes -= buffer->bytes;
    munmap(buffer->memory, buffer->bytes);
    free(buffer);
}

static bp_status queue_transfer(bp_device *device, const bp_transfer *transfer, const void *source,
                                void *target, bp_event *done, bp_error *error) {
    TRY(count_call(device->instance, device, error));
    device->transfers++;
    if (!transfer->bytes)
        device->violations++;

    job copy = {.after = transfer->after,
                .transfer = *transfer,
                .is_packed = transfer->packed != NULL,
                .source = source,
                .target = target,
                .binding_count = 1};
    bp_binding buffer = {.buffer = transfer->buffer};
    return mock_enqueue(device, transfer->queue, copy, &buffer, done, error);
}

static bp_status mock_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                                 bp_event *done, bp_error *error) {
    return queue_transfer(device, transfer, source, NULL, done, error);
}

static bp_status mock_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                                 bp_event *done, bp_error *error) {
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "it is packed");
    return queue_transfer(device, transfer, NULL, target, done, error);
}

/* Graphs ------------------------------------------------------------------------------------- */

static bool is_told_to_decline(const bp_instance *instance, uint32_t op) {
    const char *list = text_of(instance, "decline");
    while (*list) {
        char *end;
        unsigned long listed = strtoul(list, &end, 10);
        if (end == list)
            return false;
        if (listed == op)
            return true;
        list = end + strspn(end, ", ");
    }
    return false;
}

/* The host checks nothing about a vendor's op but that its tensors exist. */
static bool is_sound_row_sum(const bp_partition *partition, const bp_node *node) {
    const bp_tensor *input = bp_tensor_at(partition, node->input[0]);
    const bp_tensor *output = bp_tensor_at(partition, node->output);

    return node->op == MOCK_OP_ROW_SUMS && input->type == MOCK_TYPE_NIBBLES &&
           input->base == node->input[0] && output->type == BP_TYPE_F32 &&
           output->base == node->output && bp_tensor_values(output) == bp_tensor_rows(input);
}

static const char *judge_by_reference(const void *context, const bp_partition *partition,
                                      const bp_node *node) {
    (void)context;
    return reference_knows(partition, node) ? NULL : UNKNOWN_OP;
}

static bp_status mock_supports(bp_device *device, const bp_partition *partition,
                               bp_verdict *verdicts, uint32_t stride, bp_error *error) {
    TRY(count_call(device->instance, device, error));
    judge_nodes(partition, verdicts, stride, judge_by_reference, NULL);

    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = bp_node_at(partition, n);
        bp_verdict *verdict = bp_verdict_at(verdicts, stride, n);

        if (is_sound_row_sum(partition, node) || has_fault(device, FAULT_ACCEPTS_ALL))
            *verdict = (bp_verdict){.supported = 1};
        if (is_told_to_decline(device->instance, node->op))
            *verdict = (bp_verdict){.reason = "the mock was told to decline it"};
    }
    return BP_OK;
}

static void free_plan(bp_plan *plan) {
    free_partition(&plan->partition);
    free(plan->first_bindings);
    free(plan);
}

static bp_status mock_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                              bp_needs *needs, bp_plan **result, bp_error *error) {
    TRY(count_call(device->instance, device, error));
    for (uint32_t n = 0; n < partition->node_count; n++)
        if (bp_node_at(partition, n)->op == mock_setting(device->instance, "refuse"))
            return FAIL(error, BP_UNSUPPORTED, "its kernel didn't compile");

    needs->private_bytes = amount_of(device->instance, "plan_bytes");
    if (flags & BP_PREPARE_SIZES_ONLY)
        return BP_OK;

    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    bp_status status = copy_partition(partition, &plan->partition, error);
    if (status != BP_OK) {
        free_plan(plan);
        return status;
    }

    plan->scratch_count = needs->scratch_count;
    device->plans++;
    device->prepares++;
    *result = plan;
    return BP_OK;
}

static void mock_release(bp_device *device, bp_plan *plan) {
    if (plan->jobs)
        device->violations++;
    device->plans--;
    free_plan(plan);
}

static bp_status mock_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                              bp_event *done, bp_error *error) {
    TRY(count_call(device->instance, device, error));

    uint32_t slot_count = plan->partition.binding_count;
    uint32_t count = slot_count + plan->scratch_count;
    bp_binding *bindings = NEW_ARRAY(bp_binding, count);
    if (!bindings)
        return NO_MEMORY(error);
    for (uint32_t i = 0; i < slot_count; i++)
        bindings[i] = *bp_binding_at(dispatch, dispatch->bindings, i);
    for (uint32_t i = 0; i < plan->scratch_count; i++)
        bindings[slot_count + i] = *bp_binding_at(dispatch, dispatch->scratch, i);

    if (plan->first_bindings && has_fault(device, FAULT_STALE_BINDINGS))
        for (uint32_t i = 0; i < count; i++)
            bindings[i].offset = plan->first_bindings[i].offset;

    device->computes++;
    job run = {.after = dispatch->after, .plan = plan, .binding_count = count};
    bp_status status = mock_enqueue(device, BP_QUEUE_COMPUTE, run, bindings, done, error);

    if (plan->first_bindings)
        free(bindings);
    else
        plan->first_bindings = bindings;
    return status;
}

static bp_status mock_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                                 bp_error *error) {
    pthread_mutex_lock(&device->lock);
    bool is_complete = mock_run_until(device, event, timeout_ns == 0);
    bool ran_out = device->ran_out;
    device->ran_out = false;
    pthread_mutex_unlock(&device->lock);

    if (ran_out)
        return NO_MEMORY(error);
    if (!is_complete)
        return BP_PENDING;
    return count_call(device->instance, device, error);
}

/* Extensions --------------------------------------------------------------------------------- */

static bp_status mock_pin(bp_device *device, void *memory, uint64_t bytes, bp_error *error) {
    enum { SMALLEST_PAGE = 4096 };
    (void)error;

    if ((uintptr_t)memory % SMALLEST_PAGE || bytes % SMALLEST_PAGE)
        device->violations++;
    device->pins++;
    return BP_OK;
}

static void mock_unpin(bp_device *device, void *memory) {
    (void)memory;
    device->pins--;
}

static void mock_choose(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    if (!mock_setting(device->instance, "pack"))
        return;
    bool *packable = NEW_ARRAY(bool, graph->tensor_count);
    if (!packable)
        return;

    find_packable_weights(graph, packable);
    for (uint32_t t = 0; t < graph->tensor_count; t++) {
        const bp_tensor *weight = bp_tensor_at(graph, t);
        if (packable[t])
            packings[t] = (bp_packing){
                .layout = MOCK_LAYOUT, .size = weight->size, .unit = (uint64_t)weight->stride[2]};
    }
    free(packable);
}

static const char *mock_counter(bp_device *device, uint32_t index, uint64_t *value) {
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {{"buffers", device->buffers},       {"plans", device->plans},
                    {"peak_bytes", device->peak_bytes}, {"allocations", device->allocations},
                    {"prepares", device->prepares},     {"computes", device->computes},
                    {"transfers", device->transfers},   {"violations", device->violations}};
    if (index >= COUNT_OF(counters))
        return NULL;

    *value = counters[index].value;
    return counters[index].name;
}

static const void *mock_extension(bp_device *device, const char *name) {
    static const bp_pin_extension pin = {mock_pin, mock_unpin};
    static const bp_packing_extension packing = {mock_choose};
    static const bp_counters_extension counters = {mock_counter};
    static const named_extension all[] = {{BP_PIN_EXTENSION, &pin},
                                          {BP_PACKING_EXTENSION, &packing},
                                          {BP_COUNTERS_EXTENSION, &counters}};

    (void)device;
    return find_extension(all, COUNT_OF(all), name);
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {
        BP_PLUGIN_HEADER,
        .name = "mock",
        .settings = mock_settings,
        .setting_count = COUNT_OF(mock_settings),
        .open = mock_open,
        .close = mock_close,
        .device_info = mock_device_info,
        .device_open = mock_device_open,
        .device_close = mock_device_close,
        .alloc = mock_alloc,
        .free = mock_free,
        .set_tensor = mock_set_tensor,
        .get_tensor = mock_get_tensor,
        .supports = mock_supports,
        .prepare = mock_prepare,
        .compute = mock_compute,
        .release = mock_release,
        .event_wait = mock_event_wait,
        .extension = mock_extension,
    };
    return &table;
}
