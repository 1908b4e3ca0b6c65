/* backplane list */
#include "files.h"

static void add_model(void *user, const bp_download_report *model) {
    json_t **models = user;
    json_t *entry = json_pack("{so so sI}", "name", json_text(model->name), "path",
                              json_text(model->path), "bytes", (json_int_t)model->bytes);
    if (json_array_append_new(*models, entry) != 0) {
        json_decref(*models);
        *models = NULL;
    }
}

/* Only the models go to standard output, so that scripts can read their names. */
static void print_models(const json_t *models) {
    size_t index, width = 0;
    const json_t *model;
    json_array_foreach (models, index, model)
        width = MAX(width, json_string_length(json_object_get(model, "name")));

    json_array_foreach (models, index, model) {
        uint64_t bytes = (uint64_t)json_integer_value(json_object_get(model, "bytes"));
        print_line("%-*s  %10s", (int)width, json_string_value(json_object_get(model, "name")),
                   format_size(bytes).text);
    }

    if (!json_array_size(models))
        note("no models are downloaded; `backplane pull hf:OWNER/NAME` fetches one");
}

static bp_status list(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));

    json_t *models = json_array();
    bp_status status = bp_download_list(add_model, (void *)&models, error);
    if (status == BP_OK && !models)
        status = NO_MEMORY(error);

    if (status == BP_OK && line->json)
        status = print_json(json_pack("{sO}", "models", models), error);
    else if (status == BP_OK)
        print_models(models);
    json_decref(models);
    return status;
}

const command list_command = {
    .name = "list",
    .summary = "list the downloaded models, with their sizes",
    .run = list,
};
