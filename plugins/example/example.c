/* A complete Backplane plugin in plain C: one device that adds, multiplies and takes matrix
 * products. Build it with `cc -O2 -shared -fPIC example.c -o example.so`.
 * SPDX-License-Identifier: MIT */
#include <backplane/plugin.h>
#include <stdlib.h>
#include <string.h>

/* The host only passes these four around, so they hold whatever the plugin likes. */
struct bp_instance {
    int takes_products;
};

struct bp_device {
    const bp_instance *instance;
};

struct bp_buffer {
    char *bytes;
};

struct bp_plan {
    uint32_t node_count;
    bp_node *nodes;
    bp_tensor *tensors;
};

static bp_status out_of_memory(bp_error *error) {
    return bp_fail(error, BP_OUT_OF_MEMORY, "out of memory");
}

/* The plugin and its device ------------------------------------------------------------------ */

static const bp_setting settings[] = {{.key = "products",
                                       .type = BP_SETTING_BOOL,
                                       .default_value = "yes",
                                       .help = "Take matrix products, as well as add and mul."}};

/* A real plugin opens its driver here, and returns BP_NOT_FOUND if there is none. */
static bp_status open_plugin(const bp_services *services, bp_instance **instance,
                             uint32_t *device_count, bp_error *error) {
    *instance = malloc(sizeof **instance);
    if (!*instance)
        return out_of_memory(error);

    (*instance)->takes_products = services->setting_number(services->context, "products") != 0;
    *device_count = 1;
    return BP_OK;
}

static void close_plugin(bp_instance *instance) {
    free(instance);
}

static bp_status describe_device(bp_instance *instance, uint32_t index, bp_device_info *info,
                                 bp_error *error) {
    (void)instance;
    (void)index;
    (void)error;

    /* An accelerator comes before the CPU. Whatever stays zero is unknown. */
    bp_device_info known = {.size = info->size,
                            .kind = BP_KIND_ACCELERATOR,
                            .description = "Plain C loops",
                            .memory_is_host = 1};

    /* An older host's struct may be shorter than ours. */
    memcpy(info, &known, info->size < sizeof known ? info->size : sizeof known);
    return BP_OK;
}

static bp_status open_device(bp_instance *instance, uint32_t index, bp_device **device,
                             bp_error *error) {
    (void)index;
    *device = malloc(sizeof **device);
    if (!*device)
        return out_of_memory(error);

    (*device)->instance = instance;
    return BP_OK;
}

static void close_device(bp_device *device) {
    free(device);
}

/* Memory and events. Each call finishes its work, so its event has a count of 0. ------------- */

static bp_status alloc_buffer(bp_device *device, uint64_t bytes, bp_buffer **buffer,
                              bp_error *error) {
    (void)device;
    if (bytes > PTRDIFF_MAX)
        return out_of_memory(error);

    char *memory = malloc(bytes);
    bp_buffer *handle = malloc(sizeof *handle);
    if (!memory || !handle) {
        free(memory);
        free(handle);
        return out_of_memory(error);
    }

    handle->bytes = memory;
    *buffer = handle;
    return BP_OK;
}

static void free_buffer(bp_device *device, bp_buffer *buffer) {
    (void)device;
    free(buffer->bytes);
    free(buffer);
}

static bp_status set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    (void)device;
    (void)error;
    if (source)
        memcpy(transfer->buffer->bytes + transfer->offset, source, transfer->bytes);
    else
        memset(transfer->buffer->bytes + transfer->offset, 0, transfer->bytes);

    *done = (bp_event){0};
    return BP_OK;
}

static bp_status get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error) {
    (void)device;
    (void)error;
    memcpy(target, transfer->buffer->bytes + transfer->offset, transfer->bytes);
    *done = (bp_event){0};
    return BP_OK;
}

static bp_status wait_for_event(bp_device *device, bp_event event, uint64_t timeout_ns,
                                bp_error *error) {
    (void)device;
    (void)event;
    (void)timeout_ns;
    (void)error;
    return BP_OK;
}

/* Tensors ------------------------------------------------------------------------------------ */

typedef struct {
    const bp_tensor *tensor;
    char *bytes;
} operand;

/* A view lies within its base, and a base within a binding or a scratch buffer. */
static operand locate(const bp_plan *plan, const bp_dispatch *dispatch, uint32_t index) {
    const bp_tensor *tensor = &plan->tensors[index];
    const bp_tensor *base = &plan->tensors[tensor->base];
    int is_scratch = base->role == BP_ROLE_SCRATCH;

    const bp_binding *bindings = is_scratch ? dispatch->scratch : dispatch->bindings;
    const bp_binding *binding = bp_binding_at(dispatch, bindings, base->slot);
    char *bytes = binding->buffer->bytes + binding->offset + tensor->offset;
    if (is_scratch)
        bytes += base->scratch_offset;
    return (operand){tensor, bytes};
}

/* Finds the row of x for a row of `shape`. Where x has a shorter axis, neighbours share a row. */
static const char *row_for(operand x, const int64_t shape[BP_RANK], int64_t row) {
    const char *bytes = x.bytes;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t sharers = shape[axis] / x.tensor->shape[axis];
        bytes += row % shape[axis] / sharers * x.tensor->stride[axis];
        row /= shape[axis];
    }
    return bytes;
}

/* Weight types ------------------------------------------------------------------------------- */

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float read_f32(const char *row, int64_t column) {
    return ((const float *)row)[column];
}

static float read_f16(const char *row, int64_t column) {
    uint32_t half = ((const uint16_t *)row)[column];
    uint32_t sign = (half & 0x8000) << 16, rest = (half & 0x7fff) << 13;

    int is_infinite_or_nan = (half & 0x7c00) == 0x7c00;
    if (is_infinite_or_nan)
        return from_bits(sign | rest | 0x7f800000);
    return from_bits(sign | rest) * 0x1p112F; /* the gap between the two exponents' biases */
}

static float read_bf16(const char *row, int64_t column) {
    return from_bits((uint32_t)((const uint16_t *)row)[column] << 16);
}

/* A block is an f16 scale and 32 signed bytes. */
static float read_q8_0(const char *row, int64_t column) {
    const char *block = row + column / 32 * bp_block_bytes(BP_TYPE_Q8_0);
    return read_f16(block, 0) * (float)(int8_t)block[2 + column % 32];
}

typedef float weight_reader(const char *row, int64_t column);

/* The one list of this plugin's weight types. Null for any other. */
static weight_reader *find_reader(uint32_t type) {
    switch (type) {
    case BP_TYPE_F32: return read_f32;
    case BP_TYPE_F16: return read_f16;
    case BP_TYPE_BF16: return read_bf16;
    case BP_TYPE_Q8_0: return read_q8_0;
    default: return NULL;
    }
}

/* Kernels ------------------------------------------------------------------------------------ */

/* f32 meets any precision that the node allows. */
static void multiply_matrices(uint32_t op, operand x, operand weight, operand output) {
    (void)op;
    weight_reader *read_weight = find_reader(weight.tensor->type);
    const int64_t *shape = output.tensor->shape;
    int64_t columns = shape[3], length = x.tensor->shape[3];

    /* The weight as if each batch had a matrix of its own. */
    const int64_t matrices[BP_RANK] = {shape[0], shape[1], columns, length};

    float *result = (float *)output.bytes;
    for (int64_t row = 0; row < bp_tensor_rows(output.tensor); row++) {
        const float *values = (const float *)row_for(x, shape, row);
        int64_t batch = row / shape[2];

        for (int64_t column = 0; column < columns; column++) {
            const char *weights = row_for(weight, matrices, batch * columns + column);
            double sum = 0;
            for (int64_t k = 0; k < length; k++)
                sum += values[k] * read_weight(weights, k);
            *result++ = (float)sum;
        }
    }
}

/* A row of one value is broadcast. */
static float value_at(operand x, const char *row, int64_t column) {
    if (x.tensor->shape[3] == 1)
        column = 0;
    return *(const float *)(row + column * x.tensor->stride[3]);
}

static void combine(uint32_t op, operand a, operand b, operand output) {
    const int64_t *shape = output.tensor->shape;

    float *result = (float *)output.bytes;
    for (int64_t row = 0; row < bp_tensor_rows(output.tensor); row++) {
        const char *left = row_for(a, shape, row), *right = row_for(b, shape, row);
        for (int64_t column = 0; column < shape[3]; column++) {
            float x = value_at(a, left, column), y = value_at(b, right, column);
            *result++ = op == BP_OP_ADD ? x + y : x * y;
        }
    }
}

typedef void kernel(uint32_t op, operand first, operand second, operand output);

/* The one list of this plugin's ops. Null for any other. */
static kernel *find_kernel(uint32_t op) {
    switch (op) {
    case BP_OP_MATMUL: return multiply_matrices;
    case BP_OP_ADD:
    case BP_OP_MUL: return combine;
    default: return NULL;
    }
}

/* Graphs ------------------------------------------------------------------------------------- */

/* Null for a node that it takes. It asks the lists that `compute` uses, so it can't claim what it
 * doesn't implement, whatever a later ops.h adds. The host has checked the rest of the node. */
static const char *why_decline(const bp_device *device, const bp_partition *partition,
                               const bp_node *node) {
    if (!find_kernel(node->op))
        return "it knows only matmul, add and mul";
    if (node->op == BP_OP_MATMUL && !device->instance->takes_products)
        return "plugin.example.products is off";

    uint32_t first = bp_tensor_at(partition, node->input[0])->type;
    uint32_t second = bp_tensor_at(partition, node->input[1])->type;
    if (first != BP_TYPE_F32 || (node->op != BP_OP_MATMUL && second != BP_TYPE_F32))
        return "it needs f32";
    if (!find_reader(second))
        return "it reads only f32, f16, bf16 and q8_0 weights";
    return NULL;
}

static bp_status supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                          uint32_t verdict_stride, bp_error *error) {
    (void)error;
    for (uint32_t n = 0; n < partition->node_count; n++) {
        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        const char *reason = why_decline(device, partition, bp_node_at(partition, n));

        verdict->supported = !reason;
        if (reason)
            (void)snprintf(verdict->reason, sizeof verdict->reason, "%s", reason);
    }
    return BP_OK;
}

static void release(bp_device *device, bp_plan *plan) {
    (void)device;
    free(plan->nodes);
    free(plan->tensors);
    free(plan);
}

/* Nodes run in order and unfused, so the scratch that the host put in `needs` will do. */
static bp_status prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **plan, bp_error *error) {
    (void)needs;
    if (flags & BP_PREPARE_SIZES_ONLY)
        return BP_OK;

    bp_plan *copy = malloc(sizeof *copy);
    if (!copy)
        return out_of_memory(error);
    copy->node_count = partition->node_count;
    copy->nodes = calloc(partition->node_count, sizeof(bp_node));
    copy->tensors = calloc(partition->tensor_count, sizeof(bp_tensor));
    if (!copy->nodes || !copy->tensors) {
        release(device, copy);
        return out_of_memory(error);
    }

    /* The partition lasts only for this call. */
    for (uint32_t n = 0; n < partition->node_count; n++)
        copy->nodes[n] = *bp_node_at(partition, n);
    for (uint32_t t = 0; t < partition->tensor_count; t++)
        copy->tensors[t] = *bp_tensor_at(partition, t);
    *plan = copy;
    return BP_OK;
}

static bp_status compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    (void)device;
    (void)error;
    for (const bp_node *node = plan->nodes; node < plan->nodes + plan->node_count; node++) {
        operand first = locate(plan, dispatch, node->input[0]);
        operand second = locate(plan, dispatch, node->input[1]);
        operand output = locate(plan, dispatch, node->output);
        find_kernel(node->op)(node->op, first, second, output);
    }

    *done = (bp_event){0};
    return BP_OK;
}

const bp_plugin *bp_plugin_v1(void) {
    static const bp_plugin table = {BP_PLUGIN_HEADER,
                                    .setting_count = sizeof settings / sizeof *settings,
                                    .settings = settings,
                                    .name = "example",
                                    .description = "a plugin to start from",
                                    .open = open_plugin,
                                    .close = close_plugin,
                                    .device_info = describe_device,
                                    .device_open = open_device,
                                    .device_close = close_device,
                                    .alloc = alloc_buffer,
                                    .free = free_buffer,
                                    .set_tensor = set_tensor,
                                    .get_tensor = get_tensor,
                                    .supports = supports,
                                    .prepare = prepare,
                                    .compute = compute,
                                    .release = release,
                                    .event_wait = wait_for_event};
    return &table;
}
