/* Keeps copies of what the engine is doing and where its model is, so that asking never waits for a
 * step. */
#include "engine.h"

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
    network_graph *single;
    if (runner->placed.is_loaded && monitor->layout_load != runner->placed.loads &&
        find_graph(runner, shape_for_one_token(runner, GIVES_LOGITS), &single, NULL) == BP_OK)
        layout = describe_layout(runner->net.session, single->graph);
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
    pthread_mutex_lock(&engine->lock);
    *layout = copy_layout(engine->monitor.layout);
    pthread_mutex_unlock(&engine->lock);
    return *layout ? BP_OK : NO_MEMORY(error);
}
