/* Finds a model's chat templates, wherever its files keep them. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>

#include "gguf_keys.h"
#include "tokenizer.h"

#define MORE_TEMPLATES "additional_chat_templates"
#define TEMPLATE_SUFFIX ".jinja"

static bp_status add_source(json_t *templates, text_span name, text_span source, bp_error *error) {
    json_t *string = json_stringn_nocheck(source.bytes, source.length);
    if (json_object_setn_new_nocheck(templates, name.bytes, name.length, string) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status read_keys(const bp_model *model, json_t *templates, bp_error *error) {
    for (const model_key *key = model->keys; key < model->keys + model->key_count; key++) {
        if (key->type != GGUF_STRING || key->is_array)
            continue;

        const char *name;
        if (strcmp(key->report.key, TEMPLATE_KEY) == 0)
            name = "default";
        else if (starts_with(key->report.key, TEMPLATE_KEY "."))
            name = key->report.key + strlen(TEMPLATE_KEY ".");
        else
            continue;

        const uint8_t *cursor = key->data;
        TRY(add_source(templates, span_of_string(name), next_string(&cursor), error));
    }
    return BP_OK;
}

static bp_status read_file(const char *folder, const char *file, text_span name, json_t *templates,
                           bp_error *error) {
    utf8_text source;
    bp_status status = read_folder_text(folder, file, LONGEST_TEMPLATE, &source, error);
    if (status == BP_NOT_FOUND)
        return BP_OK;
    TRY(status);

    status = add_source(templates, name, (text_span){source.bytes, source.length}, error);
    free(source.bytes);
    return status;
}

static int is_template_file(const struct dirent *entry) {
    return entry->d_name[0] != '.' && ends_with(entry->d_name, TEMPLATE_SUFFIX);
}

static bp_status read_more_files(const char *model_folder, json_t *templates, bp_error *error) {
    char folder[PATH_MAX];
    format_into(folder, sizeof folder, "%s/" MORE_TEMPLATES, model_folder);
    struct dirent **entries;
    int count = scandir(folder, &entries, is_template_file, alphasort);
    if (count < 0 && (errno == ENOENT || errno == ENOTDIR))
        return BP_OK;
    if (count < 0)
        return FAIL(error, BP_FAILED, "%s: %s", folder, strerror(errno));

    bp_status status = BP_OK;
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        text_span name = {file, strlen(file) - strlen(TEMPLATE_SUFFIX)};
        if (status == BP_OK)
            status = read_file(folder, file, name, templates, error);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* The setting is one template, a list of {name, template}, or an object of them by name. */
static bp_status add_setting(json_t *setting, json_t *templates, bp_error *error) {
    if (json_is_string(setting))
        return add_source(templates, span_of_string("default"), span_of_json(setting), error);

    for (size_t i = 0; i < json_array_size(setting); i++) {
        const json_t *entry = json_array_get(setting, i);
        const json_t *source = json_object_get(entry, "template");
        if (json_is_string(source))
            TRY(add_source(templates, span_of_string(json_text_at(entry, "name")),
                           span_of_json(source), error));
    }

    const char *name;
    const json_t *source;
    json_object_foreach (setting, name, source) {
        if (json_is_string(source))
            TRY(add_source(templates, span_of_string(name), span_of_json(source), error));
    }
    return BP_OK;
}

static bp_status read_setting(const char *folder, const char *file, json_t *templates,
                              bp_error *error) {
    json_t *root;
    TRY(read_optional_json(folder, file, &root, error));

    bp_status status = add_setting(json_object_get(root, "chat_template"), templates, error);
    json_decref(root);
    return status;
}

/* As in Transformers, template files replace all that the settings hold. */
static bp_status read_folder(const char *folder, json_t *templates, bp_error *error) {
    TRY(read_file(folder, "chat_template.jinja", span_of_string("default"), templates, error));
    TRY(read_more_files(folder, templates, error));

    if (!json_object_size(templates))
        TRY(read_setting(folder, "tokenizer_config.json", templates, error));
    if (!json_object_size(templates))
        TRY(read_setting(folder, "chat_template.json", templates, error));
    return BP_OK;
}

bp_status read_chat_templates(const bp_model *model, json_t **templates, bp_error *error) {
    *templates = json_object();
    if (!*templates)
        return NO_MEMORY(error);

    bp_status status;
    if (model->config)
        status = read_folder(model->path, *templates, error);
    else
        status = read_keys(model, *templates, error);

    if (status != BP_OK) {
        json_decref(*templates);
        *templates = NULL;
    }
    return status;
}
