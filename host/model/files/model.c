/* An opened model: the lists of keys and tensors that both formats fill in. */
#include <errno.h>

#include "readers.h"

static bp_status copy_name(text_span name, const char **copy, bp_error *error) {
    if (name.length > LONGEST_NAME)
        return FAIL(error, BP_INVALID,
                    "a name of %zu bytes passes the limit of %d, so the file is damaged",
                    name.length, LONGEST_NAME);

    *copy = format_string("%.*s", (int)name.length, name.bytes);
    if (!*copy)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status add_key(bp_model *model, text_span name, char *value, model_key **key, bp_error *error) {
    if (!value || !RESERVE(model->keys, model->key_capacity, model->key_count + 1)) {
        free(value);
        return NO_MEMORY(error);
    }

    *key = &model->keys[model->key_count++];
    (*key)->report.value = value;
    return copy_name(name, &(*key)->report.key, error);
}

bp_status add_tensor(bp_model *model, text_span name, model_tensor **tensor, bp_error *error) {
    if (model->tensor_count == MOST_TENSORS)
        return FAIL(error, BP_INVALID, "more than %d tensors, so the file is damaged",
                    MOST_TENSORS);
    if (!RESERVE(model->tensors, model->tensor_capacity, model->tensor_count + 1))
        return NO_MEMORY(error);

    *tensor = &model->tensors[model->tensor_count++];
    (*tensor)->file = (uint32_t)model->file_count - 1;
    return copy_name(name, &(*tensor)->report.name, error);
}

static int compare_names(const void *left, const void *right) {
    const model_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->report.name, (*b)->report.name);
}

const model_tensor *find_tensor(const bp_model *model, const char *name) {
    const model_tensor *wanted = &(model_tensor){.report.name = name};
    const model_tensor **found = bsearch(&wanted, model->by_name, model->tensor_count,
                                         sizeof(model_tensor *), compare_names);
    return found ? *found : NULL;
}

const model_key *find_key(const bp_model *model, const char *name) {
    for (size_t i = 0; i < model->key_count; i++)
        if (strcmp(model->keys[i].report.key, name) == 0)
            return &model->keys[i];
    return NULL;
}

static bp_status index_tensors(bp_model *model, bp_error *error) {
    free((void *)model->by_name);
    model->by_name = NEW_ARRAY(const model_tensor *, model->tensor_count);
    if (!model->by_name)
        return NO_MEMORY(error);

    for (size_t i = 0; i < model->tensor_count; i++)
        model->by_name[i] = &model->tensors[i];
    qsort(model->by_name, model->tensor_count, sizeof(model_tensor *), compare_names);

    for (size_t i = 1; i < model->tensor_count; i++)
        if (compare_names(&model->by_name[i - 1], &model->by_name[i]) == 0)
            return FAIL(error, BP_INVALID,
                        "%s: the tensor %s appears twice, so the model is damaged", model->path,
                        model->by_name[i]->report.name);
    return BP_OK;
}

/* Only now do the tensors stay where they are, so that their reports can point into them. */
static void fill_reports(bp_model *model) {
    model->report.format = model->config ? "safetensors" : "gguf";
    model->report.architecture = model->architecture;

    for (size_t i = 0; i < model->tensor_count; i++) {
        model_tensor *tensor = &model->tensors[i];
        const int64_t *dim = tensor->report.shape.dim;
        tensor->report.type_name = tensor->type_name;
        if (!ends_with(tensor->report.name, COLUMN_ORDER_SUFFIX))
            model->report.parameters +=
                (uint64_t)dim[0] * (uint64_t)dim[1] * (uint64_t)dim[2] * (uint64_t)dim[3];
    }
}

static bp_status start_model(const char *path, bp_model **model, bp_error *error) {
    *model = NEW_ARRAY(bp_model, 1);
    if (!*model)
        return NO_MEMORY(error);

    (*model)->path = strdup(path);
    (*model)->holders = NEW_ARRAY(file_holders, 1);
    if (!(*model)->path || !(*model)->holders)
        return NO_MEMORY(error);

    *(*model)->holders = (file_holders){.lock = PTHREAD_MUTEX_INITIALIZER};
    return BP_OK;
}

static bp_status complete_lists(bp_model *model, bp_error *error) {
    TRY(index_tensors(model, error));
    TRY(assemble_tensors(model, error));
    if (model->assemblies.count)
        TRY(index_tensors(model, error));

    fill_reports(model);
    return BP_OK;
}

/* Completes a model whose reading ended in `status`, or else closes it. */
static bp_status finish_model(bp_model **model, bp_status status, bp_error *error) {
    if (status == BP_OK)
        status = complete_lists(*model, error);
    if (status != BP_OK) {
        bp_model_close(*model);
        *model = NULL;
    }
    return status;
}

static bp_status read_file_or_folder(bp_model *model, bp_error *error) {
    struct stat about;
    if (stat(model->path, &about) != 0) {
        bp_status status = errno == ENOENT ? BP_NOT_FOUND : BP_INVALID;
        return FAIL(error, status,
                    "%s: %s; a model is a GGUF file, a Hugging Face folder or hf:OWNER/NAME",
                    model->path, strerror(errno));
    }

    if (S_ISDIR(about.st_mode))
        TRY(open_folder(model, error));
    else
        TRY(open_gguf(model, model->path, error));

    for (size_t i = 0; i < model->file_count; i++)
        TRY(check_unchanged(&model->files[i], error));
    return BP_OK;
}

bp_status open_model_files(const char *path, bp_model **model, bp_error *error) {
    bp_status status = start_model(path, model, error);
    if (status == BP_OK)
        status = read_file_or_folder(*model, error);
    return finish_model(model, status, error);
}

bp_status open_safetensors_file(const char *path, bp_model **model, bp_error *error) {
    bp_status status = start_model(path, model, error);
    if (status == BP_OK)
        status = read_safetensors(*model, path, error);
    return finish_model(model, status, error);
}

bp_status open_gguf_header(const char *path, bp_model **model, bool *is_cut_short,
                           bp_error *error) {
    *is_cut_short = false;
    bp_status status = start_model(path, model, error);
    if (status == BP_OK)
        status = read_gguf_header(*model, path, is_cut_short, error);
    return finish_model(model, status, error);
}

void bp_model_close(bp_model *model) {
    if (!model)
        return;

    for (size_t i = 0; i < model->file_count; i++)
        close_file(&model->files[i]);
    for (size_t i = 0; i < model->key_count; i++) {
        free((void *)model->keys[i].report.key);
        free((void *)model->keys[i].report.value);
    }
    for (size_t i = 0; i < model->tensor_count; i++)
        free((void *)model->tensors[i].report.name);

    json_decref(model->config);
    json_decref(model->modules);
    free(model->assemblies.items);
    free(model->files);
    free(model->keys);
    free(model->tensors);
    free((void *)model->by_name);
    free(model->holders);
    free(model->path);
    free(model);
}

const bp_model_report *bp_model_about(const bp_model *model) {
    return &model->report;
}

const bp_metadata_report *bp_model_metadata(const bp_model *model, uint32_t index) {
    return index < model->key_count ? &model->keys[index].report : NULL;
}

const bp_tensor_report *bp_model_tensor(const bp_model *model, uint32_t index) {
    return index < model->tensor_count ? &model->tensors[index].report : NULL;
}

void bp_free(void *memory) {
    free(memory);
}
