/* Keeps copies of what the engine is doing and where its model is, so that asking never waits for a
 * step. */
#include "engine.h"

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

/* As one allocation; null if memory ran out. */
static bp_engine_layout *copy_layout(const bp_engine_layout *layout) {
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

static bp_engine_layout *describe_layout(model_runner *runner) {
    network_graph *single;
    if (find_graph(runner, shape_for_one_token(runner, GIVES_LOGITS), &single, NULL) != BP_OK)
        return NULL;

    bp_engine_layout layout = {0};
    while (bp_session_usage(runner->net.session, layout.device_count))
        layout.device_count++;
    while (bp_graph_partition(single->graph, layout.partition_count))
        layout.partition_count++;

    const bp_usage **devices = NEW_ARRAY(const bp_usage *, layout.device_count);
    const bp_partition_report **partitions =
        NEW_ARRAY(const bp_partition_report *, layout.partition_count);
    bp_engine_layout *copy = NULL;
    if (devices && partitions) {
        for (uint32_t i = 0; i < layout.device_count; i++)
            devices[i] = bp_session_usage(runner->net.session, i);
        for (uint32_t i = 0; i < layout.partition_count; i++)
            partitions[i] = bp_graph_partition(single->graph, i);

        layout.devices = devices;
        layout.partitions = partitions;
        copy = copy_layout(&layout);
    }

    free(devices);
    free(partitions);
    return copy;
}

static void refresh_usages(bp_engine_layout *layout, const bp_session *session) {
    bp_usage *usages = (bp_usage *)(layout + 1);
    for (uint32_t i = 0; i < layout->device_count; i++) {
        const char *name = usages[i].device;
        usages[i] = *bp_session_usage(session, i);
        usages[i].device = name;
    }
}

static bp_engine_status describe_status(const bp_engine *engine) {
    bp_engine_status status = engine->totals;
    status.set_aside = engine->planner.set_aside_count;
    status.lost_devices = engine->runner->placed.lost_devices;

    const job *each;
    TAILQ_FOREACH (each, &engine->planner.jobs, link) {
        if (!each->is_admitted)
            status.waiting++;
        else if (is_generating(each))
            status.generating++;
        else
            status.reading++;
    }

    const unit_pool *pages = engine->runner->cache.pages;
    const unit_pool *pool = &pages[pages[FULL_PAGES].count ? FULL_PAGES : WINDOW_PAGES];
    uint32_t most = engine->report.cache_tokens;
    status.used_tokens = MIN(pool->live_count * PAGE_TOKENS, most);
    status.remembered_tokens = MIN(pool->held_count * PAGE_TOKENS, most) - status.used_tokens;
    return status;
}

void update_monitor(bp_engine *engine) {
    model_runner *runner = engine->runner;
    if (runner->setup.is_for_context)
        return;

    engine_monitor *monitor = &engine->monitor;
    bp_engine_layout *layout = NULL;
    if (runner->placed.is_loaded && monitor->layout_load != runner->placed.loads)
        layout = describe_layout(runner);
    bp_engine_status status = describe_status(engine);

    pthread_mutex_lock(&engine->lock);
    monitor->status = status;
    if (layout) {
        free(monitor->layout);
        monitor->layout = layout;
        monitor->layout_load = runner->placed.loads;
    }
    if (monitor->layout)
        refresh_usages(monitor->layout, runner->net.session);
    pthread_mutex_unlock(&engine->lock);
}

void bp_engine_get_status(bp_engine *engine, bp_engine_status *status) {
    pthread_mutex_lock(&engine->lock);
    bp_engine_status known = engine->monitor.status;
    known.waiting += engine->driver.queued_count;
    pthread_mutex_unlock(&engine->lock);

    known.size = status->size;
    memcpy(status, &known, MIN(status->size, sizeof known));
}

bp_status bp_engine_get_layout(bp_engine *engine, bp_engine_layout **layout, bp_error *error) {
    const bp_engine_layout empty = {0};
    pthread_mutex_lock(&engine->lock);
    *layout = copy_layout(engine->monitor.layout ? engine->monitor.layout : &empty);
    pthread_mutex_unlock(&engine->lock);
    return *layout ? BP_OK : NO_MEMORY(error);
}
