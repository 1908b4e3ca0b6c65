/* Copies of where a model is, which any thread may then read. */
#include "runner.h"

static size_t count_layout_bytes(const bp_engine_layout *layout) {
    size_t bytes = sizeof *layout;
    for (uint32_t i = 0; i < layout->device_count; i++)
        bytes += sizeof(void *) + sizeof(bp_usage) + strlen(layout->devices[i]->device) + 1;
    for (uint32_t i = 0; i < layout->partition_count; i++)
        bytes += sizeof(void *) + sizeof(bp_partition_report) +
                 strlen(layout->partitions[i]->device) + strlen(layout->partitions[i]->reason) + 2;
    return bytes;
}

static const char *append_text(char **cursor, const char *text) {
    char *start = *cursor;
    *cursor = stpcpy(start, text) + 1;
    return start;
}

bp_engine_layout *copy_layout(const bp_engine_layout *layout) {
    static const bp_engine_layout empty = {0};
    if (!layout)
        layout = &empty;

    bp_engine_layout *copy = malloc(count_layout_bytes(layout));
    if (!copy)
        return NULL;

    bp_usage *usages = (bp_usage *)(copy + 1);
    bp_partition_report *reports = (bp_partition_report *)(usages + layout->device_count);
    const bp_usage **devices = (const bp_usage **)(reports + layout->partition_count);
    const bp_partition_report **partitions =
        (const bp_partition_report **)(devices + layout->device_count);
    char *texts = (char *)(partitions + layout->partition_count);
    *copy = (bp_engine_layout){layout->device_count, layout->partition_count, devices, partitions};

    for (uint32_t i = 0; i < layout->device_count; i++) {
        usages[i] = *layout->devices[i];
        usages[i].device = append_text(&texts, usages[i].device);
        devices[i] = &usages[i];
    }
    for (uint32_t i = 0; i < layout->partition_count; i++) {
        reports[i] = *layout->partitions[i];
        reports[i].device = append_text(&texts, reports[i].device);
        reports[i].reason = append_text(&texts, reports[i].reason);
        partitions[i] = &reports[i];
    }
    return copy;
}

bp_engine_layout *describe_layout(const bp_session *session, const bp_graph *graph) {
    bp_engine_layout layout = {0};
    while (bp_session_usage(session, layout.device_count))
        layout.device_count++;
    while (bp_graph_partition(graph, layout.partition_count))
        layout.partition_count++;

    const bp_usage **devices = NEW_ARRAY(const bp_usage *, layout.device_count);
    const bp_partition_report **partitions =
        NEW_ARRAY(const bp_partition_report *, layout.partition_count);
    bp_engine_layout *copy = NULL;
    if (devices && partitions) {
        for (uint32_t i = 0; i < layout.device_count; i++)
            devices[i] = bp_session_usage(session, i);
        for (uint32_t i = 0; i < layout.partition_count; i++)
            partitions[i] = bp_graph_partition(graph, i);

        layout.devices = devices;
        layout.partitions = partitions;
        copy = copy_layout(&layout);
    }

    free(devices);
    free(partitions);
    return copy;
}
