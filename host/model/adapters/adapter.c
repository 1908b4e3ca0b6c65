/* Finds an adapter's files, and opens them. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>

#include "readers.h"

#define PEFT_WEIGHTS "adapter_model.safetensors"

static bp_status blame(const bp_adapter *adapter, bp_status status, bp_error *error) {
    if (status == BP_OK && !adapter->pair_count)
        status = FAIL(error, BP_INVALID, "it holds no LoRA matrices");
    if (status != BP_OK)
        prefix_error(error, "the adapter %s", adapter->path);
    return status;
}

static bp_status open_gguf_file(bp_adapter *adapter, bp_error *error) {
    bp_model *file;
    TRY(open_model_files(adapter->path, &file, error));

    bp_status status = read_gguf_adapter(adapter, file, error);
    (void)fstat(file->files->descriptor, &adapter->files[WEIGHTS_FILE]);
    bp_model_close(file);
    return blame(adapter, status, error);
}

static bp_status open_peft_weights(bp_adapter *adapter, const char *path, const json_t *config,
                                   bp_error *error) {
    if (stat(path, &adapter->files[WEIGHTS_FILE]) != 0)
        return FAIL(error, BP_NOT_FOUND, "%s: %s; pickled weights aren't read", path,
                    strerror(errno));

    bp_model *file;
    TRY(open_safetensors_file(path, &file, error));
    bp_status status = read_peft_adapter(adapter, file, config, error);
    bp_model_close(file);
    return status;
}

static bp_status open_peft_folder(bp_adapter *adapter, const char *folder, const char *weights,
                                  bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/" PEFT_CONFIG, folder);
    if (stat(path, &adapter->files[CONFIG_FILE]) != 0)
        return FAIL(error, BP_NOT_FOUND, "%s: the folder holds no adapter: it has no " PEFT_CONFIG,
                    folder);

    json_t *config;
    TRY(read_json(folder, PEFT_CONFIG, &config, error));
    bp_status status = check_peft_config(config, error);
    if (status == BP_OK)
        status = open_peft_weights(adapter, weights, config, error);
    json_decref(config);
    return blame(adapter, status, error);
}

static bp_status open_files(bp_adapter *adapter, bp_error *error) {
    const char *path = adapter->path;
    struct stat about;
    if (stat(path, &about) != 0) {
        bp_status status = errno == ENOENT ? BP_NOT_FOUND : BP_INVALID;
        return FAIL(error, status, "%s: %s; an adapter is a PEFT folder or a GGUF file", path,
                    strerror(errno));
    }

    char other[PATH_MAX];
    if (S_ISDIR(about.st_mode)) {
        format_into(other, sizeof other, "%s/" PEFT_WEIGHTS, path);
        return open_peft_folder(adapter, path, other, error);
    }
    if (!ends_with(path, ".safetensors"))
        return open_gguf_file(adapter, error);

    format_into(other, sizeof other, "%s", path);
    return open_peft_folder(adapter, dirname(other), path, error);
}

bp_status bp_adapter_open(const char *path, bp_adapter **adapter, bp_error *error) {
    bp_adapter *made = *adapter = NEW_ARRAY(bp_adapter, 1);
    if (!made)
        return NO_MEMORY(error);

    made->path = strdup(path);
    made->index = json_object();
    bp_status status = made->path && made->index ? open_files(made, error) : NO_MEMORY(error);
    if (status != BP_OK) {
        bp_adapter_close(made);
        *adapter = NULL;
    }
    return status;
}

void bp_adapter_close(bp_adapter *adapter) {
    if (!adapter)
        return;

    for (size_t i = 0; i < adapter->pair_count; i++) {
        free(adapter->pairs[i].name);
        free(adapter->pairs[i].down);
        free(adapter->pairs[i].up);
    }
    free(adapter->pairs);
    json_decref(adapter->index);
    free(adapter->path);
    free(adapter);
}

int bp_adapter_uses_file(const bp_adapter *adapter, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return false;

    for (int i = 0; i < ADAPTER_FILES; i++)
        if (file.st_dev == adapter->files[i].st_dev && file.st_ino == adapter->files[i].st_ino)
            return true;
    return false;
}
