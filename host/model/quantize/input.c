/* Lists a model's tensors and metadata as GGUF names them. A folder goes through its architecture,
 * which says what each tensor and setting means. A GGUF file needs no such knowledge. */
#include <limits.h>

#include "conversion.h"
#include "host/model/text/text.h"
#include "quantize.h"

static bp_status refuse_type(const bp_model *model, const char *tensor, const char *type,
                             bp_error *error) {
    return FAIL(error, BP_UNSUPPORTED,
                "%s: the tensor %s has the type %s, which isn't supported; start from the "
                "model's f16 or bf16 version",
                model->path, tensor, type);
}

static bp_status check_tensor_types(const bp_model *model, bp_error *error) {
    for (size_t i = 0; i < model->tensor_count; i++) {
        const model_tensor *tensor = &model->tensors[i];
        if (!bp_block_values(tensor->type) || tensor->fp8.columns)
            return refuse_type(model, tensor->report.name, tensor->report.type_name, error);
    }
    return BP_OK;
}

bp_status check_quantizable(const bp_model *model, bp_error *error) {
    if (!model->config)
        return check_tensor_types(model, error);
    TRY(check_runnable(model, error));

    /* Only its refusals matter here, and none depends on the number of logits. */
    json_t *keys = NULL;
    bp_status status = describe_tokenizer(model, 0, &keys, error);
    json_decref(keys);
    return status;
}

/* The folder's own name, or the repository's for one in the download cache. */
static bp_status add_model_name(const bp_model *model, json_t *keys, bp_error *error) {
    char path[PATH_MAX];
    if (!realpath(model->path, path))
        return BP_OK;

    char *repository = strstr(path, "/models--");
    char *snapshots = repository ? strstr(repository, "/snapshots/") : NULL;
    if (snapshots)
        *snapshots = 0;

    const char *name = strrchr(path, '/') + 1;
    while (snapshots && strstr(name, "--"))
        name = strstr(name, "--") + strlen("--");

    if (json_object_set_new(keys, "general.name", json_string_nocheck(name)) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static void add_output_tensor(tensor_list *tensors, const char *name, const weight *source) {
    tensors->items[tensors->count++] =
        (output_tensor){.name = name, .source = source, .type = source->type};
}

static bp_status list_folder(model_input *input, bp_error *error) {
    const gguf_listing *folder = &input->folder;
    TRY(list_as_gguf(input->model, &input->folder, error));
    input->keys = folder->keys;
    TRY(add_model_name(input->model, input->keys, error));

    json_t *text_keys;
    TRY(describe_tokenizer(input->model, (size_t)folder->vocabulary_size, &text_keys, error));
    if (json_object_update_new(input->keys, text_keys) != 0)
        return NO_MEMORY(error);

    input->tensors.items = NEW_ARRAY(output_tensor, folder->weight_count);
    if (!input->tensors.items)
        return NO_MEMORY(error);
    for (size_t i = 0; i < folder->weight_count; i++) {
        const weight *source = folder->weights[i];
        if (source->fp8.columns)
            return refuse_type(input->model, source->name, "f8_e4m3", error);
        add_output_tensor(&input->tensors, source->name, source);
    }
    return BP_OK;
}

static bp_status list_gguf(model_input *input, bp_error *error) {
    const bp_model *model = input->model;
    if (!model->tensor_count)
        return FAIL(error, BP_INVALID, "%s holds no weights, only a vocabulary", model->path);
    TRY(check_tensor_types(model, error));

    input->stored = NEW_ARRAY(weight *, model->tensor_count + 1);
    input->tensors.items = NEW_ARRAY(output_tensor, model->tensor_count);
    if (!input->stored || !input->tensors.items)
        return NO_MEMORY(error);

    for (size_t i = 0; i < model->tensor_count; i++) {
        input->stored[i] = weight_of_tensor(model, &model->tensors[i]);
        if (!input->stored[i])
            return NO_MEMORY(error);
        add_output_tensor(&input->tensors, model->tensors[i].report.name, input->stored[i]);
    }
    return BP_OK;
}

bp_status open_input(const bp_model *model, model_input *input, bp_error *error) {
    *input = (model_input){.model = model};
    if (model->config)
        return list_folder(input, error);
    return list_gguf(input, error);
}

void close_input(model_input *input) {
    free_listing(&input->folder);
    for (size_t i = 0; input->stored && input->stored[i]; i++)
        free(input->stored[i]);
    free((void *)input->stored);

    for (size_t i = 0; i < input->tensors.count; i++)
        free(input->tensors.items[i].importance);
    free(input->tensors.items);
}

int64_t read_input_count(const model_input *input, const char *key) {
    const char *prefix = input->model->architecture;
    if (input->keys)
        prefix = json_text_at(input->keys, "general.architecture");

    char name[160];
    format_into(name, sizeof name, "%s.%s", prefix, key);
    double count;
    if (input->keys)
        count = json_number_value(json_object_get(input->keys, name));
    else
        count = number_or(input->model, name, 0);
    return count > 0 && count < INT32_MAX ? (int64_t)count : 0;
}

/* Norms, routers, classifiers, tables of positions and convolutions are small, and errors in them
 * do much harm. */
bool is_quantized_matrix(const output_tensor *tensor) {
    static const char *const spared[] = {"_norm.",      "_norm_", "gate_inp",      "position_embd",
                                         "token_types", "conv1d", "shortconv.conv"};
    for (size_t i = 0; i < COUNT_OF(spared); i++)
        if (strstr(tensor->name, spared[i]))
            return false;

    return ends_with(tensor->name, ".weight") && !starts_with(tensor->name, "cls.") &&
           tensor->source->shape.dim[2] > 1 && tensor->source->type != BP_TYPE_I32;
}

output_tensor *find_output_tensor(const tensor_list *tensors, const char *name) {
    for (size_t i = 0; i < tensors->count; i++)
        if (strcmp(tensors->items[i].name, name) == 0)
            return &tensors->items[i];
    return NULL;
}

output_tensor *find_output_matrix(const tensor_list *tensors) {
    output_tensor *output = find_output_tensor(tensors, "output.weight");
    return output ? output : find_output_tensor(tensors, "token_embd.weight");
}
