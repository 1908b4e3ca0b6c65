/* /status: which device holds what and why, and what each model is doing. */
#include "job.h"

#define COUNT(number) ((json_int_t)(number))

static json_t *write_activity(bp_engine *engine) {
    bp_engine_status now = {.size = sizeof now};
    bp_engine_get_status(engine, &now);
    json_t *present = json_pack("{s:i, s:i, s:i, s:i, s:i}", "reading", now.reading, "generating",
                                now.generating, "waiting", now.waiting, "used_tokens",
                                now.used_tokens, "remembered_tokens", now.remembered_tokens);
    json_t *totals = json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "read_tokens",
                               COUNT(now.read_tokens), "cached_tokens", COUNT(now.cached_tokens),
                               "generated_tokens", COUNT(now.generated_tokens), "steps",
                               COUNT(now.steps), "busy_ns", COUNT(now.busy_ns), "set_aside",
                               COUNT(now.set_aside), "lost_devices", COUNT(now.lost_devices));
    return with_fields(present, totals);
}

static json_t *write_usage(const bp_usage *usage) {
    return json_pack("{s:o, s:I, s:I, s:I, s:I, s:I}", "device", string_from_text(usage->device),
                     "weight_bytes", COUNT(usage->weight_bytes), "state_bytes",
                     COUNT(usage->state_bytes), "scratch_bytes", COUNT(usage->scratch_bytes),
                     "budget_bytes", COUNT(usage->budget_bytes), "nodes_run",
                     COUNT(usage->nodes_run));
}

static json_t *write_partition(const bp_partition_report *part) {
    return json_pack("{s:o, s:o, s:i, s:i, s:I, s:I, s:I, s:I}", "device",
                     string_from_text(part->device), "reason", string_from_text(part->reason),
                     "first_node", part->first_node, "node_count", part->node_count, "bytes_in",
                     COUNT(part->bytes_in), "bytes_out", COUNT(part->bytes_out), "streamed_bytes",
                     COUNT(part->streamed_bytes), "estimated_ns", COUNT(part->estimated_ns));
}

static json_t *write_layout(const model_view *view) {
    bp_engine_layout *layout = layout_of(view);
    if (!layout)
        return NULL;

    json_t *devices = json_array(), *partitions = json_array();
    for (uint32_t i = 0; i < layout->device_count; i++)
        devices = with_item(devices, write_usage(layout->devices[i]));
    for (uint32_t i = 0; i < layout->partition_count; i++)
        partitions = with_item(partitions, write_partition(layout->partitions[i]));
    bp_free(layout);
    return json_pack("{s:o, s:o}", "devices", devices, "partitions", partitions);
}

static json_t *write_embedder(const model_view *view) {
    const bp_embedder_report *about = bp_embedder_about(view->embedder);
    return json_pack("{s:i, s:i, s:o}", "batch", about->batch, "dimensions", about->dimensions,
                     "layout", write_layout(view));
}

static json_t *write_engine(const model_view *view) {
    const bp_engine_report *about = bp_engine_about(view->engine);
    return json_pack("{s:i, s:i, s:i, s:o, s:o}", "batch", about->batch, "sequences",
                     about->sequences, "cache_tokens", about->cache_tokens, "status",
                     write_activity(view->engine), "layout", write_layout(view));
}

static void list_model(void *user, const model_view *view) {
    json_t **models = user;
    const model_facts *facts = &view->model->facts;
    json_t *model =
        json_pack("{s:o, s:s, s:o, s:s, s:I, s:I, s:i, s:i, s:i, s:I}", "id",
                  string_from_text(view->model->name), "state", view->state, "architecture",
                  string_from_text(facts->architecture), "weight_type", facts->weight_type,
                  "parameters", COUNT(facts->parameters), "file_bytes", COUNT(facts->file_bytes),
                  "length", view->length, "trained_length", facts->trained_length, "replies",
                  view->replies, "loads", COUNT(view->loads));

    model = with_field(model, "task", json_string(name_of_task(facts->task)));
    model = with_field(model, "embedder", view->embedder ? write_embedder(view) : json_null());
    json_t *engine = view->engine ? write_engine(view) : json_null();
    *models = with_item(*models, with_field(model, "engine", engine));
}

static json_t *write_devices(const bp_host *host) {
    json_t *devices = json_array();
    for (uint32_t i = 0; bp_host_device(host, i); i++) {
        const bp_device_report *device = bp_host_device(host, i);
        devices = with_item(
            devices, json_pack("{s:o, s:o, s:o, s:i, s:I}", "name", string_from_text(device->name),
                               "description", string_from_text(device->info->description), "reason",
                               string_from_text(device->reason), "preference", device->preference,
                               "memory_bytes", COUNT(device->info->memory_total)));
    }
    return devices;
}

bp_status answer_status(job *work, bp_error *error) {
    const site *served = work->served;
    json_t *models = json_array();
    catalog_visit(served->models, list_model, (void *)&models);

    return send_json(work,
                     json_pack("{s:s, s:I, s:i, s:o, s:o}", "version", bp_version(), "uptime_ns",
                               COUNT(now_ns() - served->start_ns), "connections",
                               http_connection_count(served->http), "devices",
                               write_devices(served->host), "models", models),
                     error);
}
