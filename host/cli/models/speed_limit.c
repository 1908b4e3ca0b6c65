#include "speed_limit.h"

typedef struct {
    double bytes_read, multiply_adds;
} work;

/* False if the device can't be opened. One that can't measure itself is taken at its word. */
static bool measure_device(bp_host *host, uint32_t index, device_rates *rates) {
    const bp_plugin *plugin;
    bp_device *device;
    bp_error ignored;
    if (bp_host_acquire_device(host, index, &plugin, &device, &ignored) != BP_OK)
        return false;

    const bp_limits_extension *limits = NULL;
    if (plugin->extension)
        limits = plugin->extension(device, BP_LIMITS_EXTENSION);
    bool is_measured = limits && limits->measure(device, &rates->memory_rate, &rates->compute_rate,
                                                 &ignored) == BP_OK;
    bp_host_release_device(host, index);

    const bp_device_report *report = bp_host_device(host, index);
    rates->device = report->name;
    if (!is_measured) {
        rates->memory_rate = report->info->memory_rate;
        rates->compute_rate = report->info->compute_rate;
    }

    note("%s %s %.1f GB/s and %.0f G multiply-adds a second", report->name,
         is_measured ? "measures" : "claims", (double)rates->memory_rate / 1e9,
         (double)rates->compute_rate / 1e9);
    return true;
}

bp_status measure_devices(bp_host *host, device_rates **rates, bp_error *error) {
    uint32_t device_count = 0;
    while (bp_host_device(host, device_count))
        device_count++;

    *rates = NEW_ARRAY(device_rates, device_count + 1);
    if (!*rates)
        return NO_MEMORY(error);

    device_rates *next = *rates;
    for (uint32_t i = 0; i < device_count; i++)
        if (bp_host_device(host, i)->preference && measure_device(host, i, next))
            next++;
    return BP_OK;
}

/* Shapes are [1, experts or heads, rows, columns]. */
static work node_work(const bp_partition *graph, const bp_node *node, step_shape step) {
    const bp_tensor *output = bp_tensor_at(graph, node->output);

    if (node->op == BP_OP_MATMUL || node->op == BP_OP_MATMUL_INDEXED) {
        const bp_tensor *weight = bp_tensor_at(graph, node->input[1]);
        int64_t weights_read = bp_tensor_values(weight);
        if (node->op == BP_OP_MATMUL_INDEXED) {
            int64_t experts_used = MIN(bp_tensor_rows(output), weight->shape[1]);
            weights_read = experts_used * weight->shape[2] * weight->shape[3];
        }
        return (work){(double)bp_row_bytes(weight->type, weights_read),
                      (double)bp_tensor_values(output) * (double)weight->shape[3]};
    }

    if (node->op == BP_OP_ATTENTION) {
        const bp_tensor *keys = bp_tensor_at(graph, node->input[1]);
        const bp_tensor *values = bp_tensor_at(graph, node->input[2]);
        int64_t head_bytes =
            bp_row_bytes(keys->type, keys->shape[3]) + bp_row_bytes(values->type, values->shape[3]);
        int64_t head_values = keys->shape[3] + values->shape[3];
        return (work){step.cache_length * step.sequences * (double)(keys->shape[1] * head_bytes),
                      step.cache_length * (double)(bp_tensor_rows(output) * head_values)};
    }
    return (work){0};
}

static work partition_work(const bp_partition *graph, const bp_partition_report *part,
                           step_shape step) {
    work total = {0};
    for (uint32_t i = 0; i < part->node_count; i++) {
        work one = node_work(graph, bp_node_at(graph, part->first_node + i), step);
        total.bytes_read += one.bytes_read;
        total.multiply_adds += one.multiply_adds;
    }
    return total;
}

/* The largest product has a row for each token. */
static double count_tokens(const bp_partition *graph) {
    int64_t tokens = 0;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        const bp_node *node = bp_node_at(graph, i);
        if (node->op == BP_OP_MATMUL)
            tokens = MAX(tokens, bp_tensor_rows(bp_tensor_at(graph, node->output)));
    }
    return (double)tokens;
}

static const device_rates *find_rates(const device_rates *rates, const char *device) {
    while (rates->device && strcmp(rates->device, device) != 0)
        rates++;
    return rates;
}

double speed_limit(const bp_graph *graph, const device_rates *rates, step_shape step) {
    const bp_partition *contents = bp_graph_contents(graph);
    double seconds = 0;
    for (uint32_t i = 0; bp_graph_partition(graph, i); i++) {
        const bp_partition_report *part = bp_graph_partition(graph, i);
        const device_rates *device = find_rates(rates, part->device);
        if (!device->memory_rate || !device->compute_rate)
            return 0;

        /* Reading and multiplying overlap, so the slower decides. */
        work needed = partition_work(contents, part, step);
        seconds += MAX(needed.bytes_read / (double)device->memory_rate,
                       needed.multiply_adds / (double)device->compute_rate);
    }

    if (seconds <= 0)
        return 0;
    /* A graph may have rows to spare, or hold only the end of a long prompt. */
    return MIN(count_tokens(contents), (double)step.sequences * step.tokens) / seconds;
}
