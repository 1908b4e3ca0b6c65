/* Finds the files of a model in a folder: config.json with safetensors, or one GGUF model. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>

#include "readers.h"

#define SINGLE_FILE "model.safetensors"
#define SHARD_INDEX "model.safetensors.index.json"

static bp_status read_shard_once(bp_model *model, const char *name, bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", model->path, name);
    for (size_t i = 0; i < model->file_count; i++)
        if (strcmp(model->files[i].path, path) == 0)
            return BP_OK;

    if (model->file_count == MOST_SHARDS)
        return FAIL(error, BP_INVALID, "%s: more than %d shards", model->path, MOST_SHARDS);
    return read_safetensors(model, path, error);
}

static bp_status read_listed_shards(bp_model *model, json_t *weight_map, bp_error *error) {
    if (!json_object_size(weight_map))
        return FAIL(error, BP_INVALID,
                    "%s: the index of its shards has no weight_map; download it again",
                    model->path);

    const char *tensor;
    const json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        if (!json_is_string(shard) || strchr(json_string_value(shard), '/'))
            return FAIL(error, BP_INVALID,
                        "%s: the index gives no file of this folder for the tensor %s", model->path,
                        tensor);

        bp_status status = read_shard_once(model, json_string_value(shard), error);
        if (status == BP_NOT_FOUND)
            prefix_error(error, "a shard is missing");
        TRY(status);
    }
    return BP_OK;
}

/* The file that holds the weights or lists their shards; null if the folder has none. */
static const char *name_weights_file(const bp_model *model) {
    const char *chosen = json_text_at(model->config, "transformers_weights");
    if (*chosen)
        return chosen;
    if (folder_has(model->path, SINGLE_FILE))
        return SINGLE_FILE;
    if (folder_has(model->path, SHARD_INDEX))
        return SHARD_INDEX;
    return NULL;
}

static bp_status read_weights(bp_model *model, const char *name, bp_error *error) {
    if (strchr(name, '/'))
        return FAIL(error, BP_INVALID, "%s: transformers_weights must name a file of this folder",
                    model->path);
    if (!ends_with(name, ".index.json"))
        return read_shard_once(model, name, error);

    json_t *index;
    TRY(read_json(model->path, name, &index, error));
    bp_status status = read_listed_shards(model, json_object_get(index, "weight_map"), error);
    json_decref(index);
    return status;
}

/* A short text for `inspect`, on the heap. */
static char *describe_json(const json_t *value) {
    if (json_is_string(value))
        return strdup(json_string_value(value));
    if (json_is_number(value))
        return format_string("%.15g", json_number_value(value));

    char text[1024];
    size_t length = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (length > sizeof text)
        return format_string("(%zu bytes of JSON)", length);
    return format_string("%.*s", (int)length, text);
}

static bp_status list_config(bp_model *model, bp_error *error) {
    format_into(model->architecture, sizeof model->architecture, "%s",
                json_text_at(model->config, "model_type"));

    const char *name;
    const json_t *value;
    json_object_foreach (model->config, name, value) {
        model_key *key;
        TRY(add_key(model, (text_span){name, strlen(name)}, describe_json(value), &key, error));
    }
    return BP_OK;
}

/* GGUF files of one kind in a folder. A set of shards counts once. */
typedef struct {
    unsigned count;
    char path[PATH_MAX]; /* of one of them */
} gguf_files;

static bool starts_gguf(const char *name) {
    if (name[0] == '.' || !ends_with(name, ".gguf"))
        return false;

    size_t stem;
    unsigned shards;
    return !parse_shard_name(name, &stem, &shards) || starts_with(name + stem, "00001");
}

/* An image encoder or an importance matrix beside a model doesn't count. */
static bp_status find_gguf_models(const char *folder, gguf_files *models, bp_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL(error, BP_INVALID, "%s: %s", folder, strerror(errno));

    gguf_files companions = {0};
    *models = (gguf_files){0};
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *name = entry->d_name;
        if (!starts_gguf(name))
            continue;

        bool is_companion = strcasestr(name, "mmproj") || starts_with(name, "imatrix") ||
                            ends_with(name, ".imatrix.gguf");
        gguf_files *kind = is_companion ? &companions : models;
        format_into(kind->path, sizeof kind->path, "%s/%s", folder, name);
        kind->count++;
    }
    closedir(listing);

    if (!models->count)
        *models = companions;
    return BP_OK;
}

static bp_status open_without_safetensors(bp_model *model, bp_error *error) {
    gguf_files found;
    TRY(find_gguf_models(model->path, &found, error));
    if (found.count > 1)
        return FAIL(error, BP_INVALID, "%s: the folder holds %u GGUF models; name one, such as %s",
                    model->path, found.count, found.path);

    /* Repositories of GGUF files often hold a stub of a config.json too. */
    if (found.count == 1) {
        json_decref(model->config);
        model->config = NULL;
        return open_gguf(model, found.path, error);
    }

    /* A folder with only a vocabulary can still be tokenized with and inspected. */
    if (model->config) {
        TRY(list_config(model, error));
        return read_modules(model, error);
    }

    TRY(refuse_foreign_folder(model->path, error));
    if (name_weights_file(model))
        return FAIL(error, BP_NOT_FOUND,
                    "%s: the folder holds no model: its weights have no config.json; download "
                    "that too",
                    model->path);
    return FAIL(error, BP_NOT_FOUND,
                "%s: the folder holds no model: neither a config.json nor a .gguf file",
                model->path);
}

bp_status open_folder(bp_model *model, bp_error *error) {
    bp_status status = read_json(model->path, "config.json", &model->config, error);
    if (status != BP_OK && status != BP_NOT_FOUND)
        return status;

    const char *weights = name_weights_file(model);
    if (!model->config || !weights)
        return open_without_safetensors(model, error);

    TRY(list_config(model, error));
    TRY(read_weights(model, weights, error));
    return read_modules(model, error);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool is_file_at(const struct stat *file, const char *folder, const char *name) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);

    struct stat other;
    return stat(path, &other) == 0 && is_same_file(file, &other);
}

static bool is_named_template(const struct stat *file, const bp_model *model) {
    char folder[PATH_MAX];
    format_into(folder, sizeof folder, "%s/additional_chat_templates", model->path);
    DIR *listing = opendir(folder);
    if (!listing)
        return false;

    bool is_found = false;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        is_found |= ends_with(entry->d_name, ".jinja") && is_file_at(file, folder, entry->d_name);
    closedir(listing);
    return is_found;
}

int bp_model_uses_file(const bp_model *model, const char *path) {
    static const char *const parts[] = {
        "config.json",        "generation_config.json",
        SHARD_INDEX,          "tokenizer.json",
        "tokenizer.model",    "tokenizer_config.json",
        "vocab.json",         "merges.txt",
        "chat_template.json", "special_tokens_map.json",
        "added_tokens.json",  "chat_template.jinja",
        MODULES_FILE,         "config_sentence_transformers.json",
    };
    struct stat file;
    if (stat(path, &file) != 0)
        return false;

    for (size_t i = 0; i < model->file_count; i++) {
        struct stat shard;
        if (fstat(model->files[i].descriptor, &shard) == 0 && is_same_file(&file, &shard))
            return true;
    }
    if (!model->config)
        return false;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (is_file_at(&file, model->path, parts[i]))
            return true;

    const char *weights = name_weights_file(model);
    return (weights && is_file_at(&file, model->path, weights)) ||
           is_named_template(&file, model) || is_module_config(&file, model);
}
