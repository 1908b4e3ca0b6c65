/* Lists and describes the models, in each API's shape. */
#include "job.h"

/* Ollama says when it will unload a model. Here that has no set time. */
#define NEVER "9999-12-31T00:00:00Z"

typedef struct {
    json_t *(*write)(const model_view *view);
    const served_model *only; /* or null for all */
    bool wants_loaded;
    json_t *list;
} listing;

static void list_model(void *user, const model_view *view) {
    listing *wanted = user;
    bool is_loaded = view->engine || view->embedder;
    if ((!wanted->only || wanted->only == view->model) && (is_loaded || !wanted->wants_loaded))
        wanted->list = with_item(wanted->list, wanted->write(view));
}

static json_t *list_models(const job *work, listing wanted) {
    wanted.list = json_array();
    catalog_visit(work->served->models, list_model, &wanted);
    return wanted.list;
}

static json_t *describe_model(const job *work, const served_model *model,
                              json_t *(*write)(const model_view *view)) {
    json_t *list = list_models(work, (listing){.write = write, .only = model});
    json_t *description = json_incref(json_array_get(list, 0));
    json_decref(list);
    return description;
}

/* OpenAI and Anthropic ----------------------------------------------------------------------- */

/* They share the route, so it has the fields of both, and vLLM's for the context. */
static json_t *write_model(const model_view *view) {
    const served_model *model = view->model;
    json_t *name = string_from_text(model->name);
    return json_pack("{s:O, s:s, s:I, s:s, s:s, s:o, s:o, s:s, s:i, s:i, s:s}", "id", name,
                     "object", "model", "created", (json_int_t)model->facts.modified, "owned_by",
                     "backplane", "type", "model", "display_name", name, "created_at",
                     string_from_time(model->facts.modified), "lifecycle", "active",
                     "max_input_tokens", view->length, "max_model_len", view->length, "task",
                     name_of_task(model->facts.task));
}

bp_status answer_models(job *work, bp_error *error) {
    catalog_refresh(work->served->models);
    json_t *list = list_models(work, (listing){.write = write_model});
    json_t *first = json_array_get(list, 0),
           *last = json_array_get(list, json_array_size(list) - 1);
    return send_json(work,
                     json_pack("{s:s, s:o, s:b, s:O?, s:O?}", "object", "list", "data", list,
                               "has_more", false, "first_id", json_object_get(first, "id"),
                               "last_id", json_object_get(last, "id")),
                     error);
}

bp_status answer_model(job *work, bp_error *error) {
    served_model *model;
    TRY(catalog_find(work->served->models, name_in_path(work), ANY_TASK, &model, error));
    return send_json(work, describe_model(work, model, write_model), error);
}

/* Ollama ------------------------------------------------------------------------------------- */

static json_t *write_details(const model_facts *facts) {
    double millions = (double)facts->parameters / 1e6;
    json_t *size =
        millions < 1000 ? json_sprintf("%.2fM", millions) : json_sprintf("%.1fB", millions / 1000);
    json_t *family = string_from_text(facts->architecture);
    return json_pack("{s:s, s:s, s:O, s:[o], s:o, s:s}", "parent_model", "", "format",
                     facts->format, "family", family, "families", family, "parameter_size", size,
                     "quantization_level", facts->weight_type);
}

/* Clients use it only to tell models apart, so the weights aren't read for it. */
static json_t *write_digest(const served_model *model) {
    char digest[65];
    uint64_t hash = (uint64_t)model->facts.modified;
    for (size_t at = 0; at < 64; at += 16) {
        hash = hash_bytes(hash, model->path, strlen(model->path));
        format_into(digest + at, sizeof digest - at, "%016jx", (uintmax_t)hash);
    }
    return json_string(digest);
}

static json_t *write_tag(const model_view *view) {
    const served_model *model = view->model;
    json_t *name = string_from_text(model->name);
    return json_pack("{s:O, s:o, s:o, s:I, s:o, s:o}", "name", name, "model", name, "modified_at",
                     string_from_time(model->facts.modified), "size",
                     (json_int_t)model->facts.file_bytes, "digest", write_digest(model), "details",
                     write_details(&model->facts));
}

bp_status answer_ollama_tags(job *work, bp_error *error) {
    catalog_refresh(work->served->models);
    json_t *list = list_models(work, (listing){.write = write_tag});
    return send_json(work, json_pack("{s:o}", "models", list), error);
}

static json_t *write_running(const model_view *view) {
    bp_engine_layout *layout = layout_of(view);
    if (!layout)
        return NULL;

    uint64_t bytes = 0, card_bytes = 0;
    for (uint32_t i = 0; i < layout->device_count; i++) {
        const bp_usage *usage = layout->devices[i];
        uint64_t held = usage->weight_bytes + usage->state_bytes + usage->scratch_bytes;
        bytes += held;
        if (!strstr(usage->device, "cpu"))
            card_bytes += held;
    }
    bp_free(layout);

    return with_fields(write_tag(view), json_pack("{s:I, s:I, s:s, s:i}", "size", (json_int_t)bytes,
                                                  "size_vram", (json_int_t)card_bytes, "expires_at",
                                                  NEVER, "context_length", view->length));
}

bp_status answer_ollama_running(job *work, bp_error *error) {
    json_t *list = list_models(work, (listing){.write = write_running, .wants_loaded = true});
    return send_json(work, json_pack("{s:o}", "models", list), error);
}

/* Clients size their prompts by the context here, so it is the one that they will get. */
static json_t *write_shown(const model_view *view) {
    const model_facts *facts = &view->model->facts;
    const char *family = facts->architecture;
    json_t *info = json_pack("{s:s, s:o, s:I, s+:i, s+:i, s+:i}", "general.architecture", family,
                             "general.basename", string_from_text(view->model->name),
                             "general.parameter_count", (json_int_t)facts->parameters, family,
                             ".context_length", view->length, family, ".embedding_length",
                             facts->width, family, ".vocab_size", facts->vocabulary_size);
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o}", "modelfile", "", "template", "",
                     "parameters", json_sprintf("num_ctx %u", view->length), "details",
                     write_details(facts), "model_info", info, "modified_at",
                     string_from_time(facts->modified));
}

/* Null if the template refuses it. */
static bp_prompt *render_sample(const bp_chat_template *chat, bool thinks) {
    char conversation[256];
    format_into(conversation, sizeof conversation,
                "{\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}], "
                "\"enable_thinking\": %s, \"reasoning_effort\": \"%s\"}",
                thinks ? "true" : "false", thinks ? "high" : "low");

    bp_prompt *prompt;
    return bp_chat_render(chat, conversation, &prompt, NULL) == BP_OK ? prompt : NULL;
}

/* The engine gives tools to any model that can chat. */
static json_t *write_capabilities(const served_model *model) {
    if (model->facts.task != BP_TASK_GENERATE)
        return json_pack("[s]", model->facts.task == BP_TASK_EMBED ? "embedding" : "rerank");

    const bp_chat_template *chat = model->chat;
    if (!chat)
        return json_pack("[s]", "completion");

    bp_prompt *thinking = render_sample(chat, true), *direct = render_sample(chat, false);
    bool thinks = thinking && direct &&
                  (strcmp(thinking->text, direct->text) != 0 || strcasestr(direct->text, "think"));
    bp_free(thinking);
    bp_free(direct);

    bool sees = bp_engine_about(model->inspector)->image_encoder != NULL;
    return json_pack("[s, s, s*, s*]", "completion", "tools", thinks ? "thinking" : NULL,
                     sees ? "vision" : NULL);
}

bp_status answer_ollama_show(job *work, bp_error *error) {
    if (!work->asked.model)
        TRY(read_text(work->asked.body, "name", &work->asked.model, error));
    TRY(claim_model(work, ANY_TASK, MODEL_OPEN, 0, error));

    const served_model *model = work->claim.model;
    json_t *shown = describe_model(work, work->named, write_shown);
    return send_json(work, with_field(shown, "capabilities", write_capabilities(model)), error);
}
