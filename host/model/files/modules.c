/* Reads the modules that sentence-transformers has put around a folder's model. */
#include <limits.h>

#include "readers.h"

#define MOST_MODULES 16
#define LIBRARY_PREFIX "sentence_transformers."
/* As in GGUF, where the first is dense_2. */
#define FIRST_DENSE_NUMBER 2

static bp_status read_list(const char *folder, json_t **list, bp_error *error) {
    utf8_text text;
    TRY(read_folder_text(folder, MODULES_FILE, MIB, &text, error));

    json_error_t problem;
    *list = json_loadb(text.bytes, text.length, 0, &problem);
    free(text.bytes);
    if (!*list && !problem.text[0])
        return NO_MEMORY(error);
    if (!json_array_size(*list) || json_array_size(*list) > MOST_MODULES)
        return FAIL(error, BP_INVALID,
                    "%s/" MODULES_FILE ": it must list 1 to %d modules; download it again", folder,
                    MOST_MODULES);
    return BP_OK;
}

/* The library's own classes have moved between its packages, so only their last name counts. */
static bp_status name_kind(json_t *module, bp_error *error) {
    const char *type = json_text_at(module, "type");
    const char *kind = starts_with(type, LIBRARY_PREFIX) ? strrchr(type, '.') + 1 : type;
    if (json_object_set_new(module, "kind", json_string(kind)) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static void locate_config(const json_t *module, char *name, size_t size) {
    const char *path = json_text_at(module, "path");
    if (*path)
        format_into(name, size, "%s/config.json", path);
    else
        format_into(name, size, "sentence_bert_config.json");
}

static bp_status attach_config(const char *folder, json_t *module, bp_error *error) {
    char name[PATH_MAX];
    locate_config(module, name, sizeof name);

    json_t *config;
    bp_status status = read_json(folder, name, &config, error);
    if (status == BP_NOT_FOUND)
        return BP_OK;
    TRY(status);

    if (json_object_set_new(module, "config", config) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status add_dense_tensors(bp_model *model, const char *subfolder, int number,
                                   bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s/model.safetensors", model->path, subfolder);

    size_t first = model->tensor_count;
    bp_status status = read_safetensors(model, path, error);
    if (status == BP_NOT_FOUND)
        prefix_error(error, "a dense layer is missing, or isn't saved as safetensors");
    TRY(status);

    for (size_t i = first; i < model->tensor_count; i++) {
        bp_tensor_report *report = &model->tensors[i].report;
        char *name = format_string("dense_%d.%s", number, report->name);
        if (!name)
            return NO_MEMORY(error);
        free((void *)report->name);
        report->name = name;
    }
    return BP_OK;
}

bp_status read_modules(bp_model *model, bp_error *error) {
    if (!folder_has(model->path, MODULES_FILE))
        return BP_OK;
    TRY(read_list(model->path, &model->modules, error));

    int dense_number = FIRST_DENSE_NUMBER;
    for (size_t i = 0; i < json_array_size(model->modules); i++) {
        json_t *module = json_array_get(model->modules, i);
        const char *path = json_text_at(module, "path");
        if (!*json_text_at(module, "type") || strchr(path, '/') || path[0] == '.')
            return FAIL(error, BP_INVALID,
                        "%s/" MODULES_FILE ": module %zu must have a type, and lie in this folder",
                        model->path, i);

        TRY(name_kind(module, error));
        TRY(attach_config(model->path, module, error));
        if (model->tensor_count && strcmp(json_text_at(module, "kind"), "Dense") == 0)
            TRY(add_dense_tensors(model, path, dense_number++, error));
    }
    return BP_OK;
}

bool is_module_config(const struct stat *file, const bp_model *model) {
    for (size_t i = 0; i < json_array_size(model->modules); i++) {
        char name[PATH_MAX];
        locate_config(json_array_get(model->modules, i), name, sizeof name);
        if (is_file_at(file, model->path, name))
            return true;
    }
    return false;
}
