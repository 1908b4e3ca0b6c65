/* Reads a Hugging Face folder: config.json and safetensors files. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"

const char *json_text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bp_status parse_json(const char *path, const uint8_t *bytes, uint64_t size, json_t **root,
                            bp_error *error) {
    if (size > LARGEST_JSON)
        return FAIL(error, BP_INVALID, "%s: its JSON passes the limit of %s, so it is damaged",
                    path, format_size(LARGEST_JSON).text);
    size_t mark = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t problem;
    /* Whole numbers as reals, since some configs hold 1e30 written out. */
    *root = json_loadb((const char *)bytes + mark, size - mark,
                       JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &problem);
    if (!*root && !problem.text[0])
        return NO_MEMORY(error);
    if (!*root)
        return FAIL(error, BP_INVALID, "%s: damaged JSON at line %d: %s; download it again", path,
                    problem.line, problem.text);
    return json_is_object(*root) ? BP_OK
                                 : FAIL(error, BP_INVALID, "%s: expected a JSON object", path);
}

bp_status read_json(const char *folder, const char *name, json_t **root, bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", folder, name);
    *root = NULL;
    bp_model *holder = NEW_ARRAY(bp_model, 1);
    bp_status status = holder ? add_file(holder, path, error) : NO_MEMORY(error);
    if (status == BP_OK)
        status = refuse_impostor(holder->files, error);
    if (status == BP_OK)
        status = parse_json(path, holder->files->bytes, holder->files->size, root, error);
    bp_model_close(holder);
    if (status != BP_OK) {
        json_decref(*root);
        *root = NULL;
    }
    return status;
}

static bool whole_number(const json_t *value, double limit, uint64_t *number) {
    double real = json_number_value(value);
    *number = real >= 0 && real <= limit ? (uint64_t)real : 0;
    return json_is_number(value) && (double)*number == real;
}

static bp_status describe_entry(const json_t *entry, model_tensor *tensor, uint64_t *end) {
    static const struct {
        const char *dtype, *name;
        uint32_t type;
    } types[] = {{"F32", "f32", BP_TYPE_F32},         {"F16", "f16", BP_TYPE_F16},
                 {"BF16", "bf16", BP_TYPE_BF16},      {"I32", "i32", BP_TYPE_I32},
                 {"F64", "f64", TYPE_FOREIGN},        {"I64", "i64", TYPE_FOREIGN},
                 {"I8", "i8", TYPE_FOREIGN},          {"U8", "u8", TYPE_FOREIGN},
                 {"BOOL", "bool", TYPE_FOREIGN},      {"F8_E4M3", "f8_e4m3", TYPE_FOREIGN},
                 {"F8_E5M2", "f8_e5m2", TYPE_FOREIGN}};
    tensor->type = TYPE_FOREIGN;
    tensor->report.type_name = "unknown";
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(json_text_at(entry, "dtype"), types[i].dtype) == 0) {
            tensor->type = types[i].type;
            tensor->report.type_name = types[i].name;
        }
    }
    const json_t *shape = json_object_get(entry, "shape"),
                 *offsets = json_object_get(entry, "data_offsets");
    size_t rank = json_array_size(shape);
    uint64_t values = 1;
    tensor->report.shape = bp_shape1(1);
    for (size_t axis = 0; axis < rank; axis++) {
        uint64_t size;
        if (!whole_number(json_array_get(shape, rank - 1 - axis), INT32_MAX, &size) ||
            __builtin_mul_overflow(values, MAX(size, 1), &values) || values >> 48)
            return BP_INVALID;
        /* Axes past the fourth fold into the outermost. */
        tensor->report.shape.dim[axis < BP_RANK ? BP_RANK - 1 - axis : 0] *= (int64_t)size;
    }
    if (!json_is_array(shape) ||
        !whole_number(json_array_get(offsets, 0), 0x1p53, &tensor->offset) ||
        !whole_number(json_array_get(offsets, 1), 0x1p53, end) || *end < tensor->offset)
        return BP_INVALID;
    const int64_t *dim = tensor->report.shape.dim;
    tensor->report.bytes = *end - tensor->offset;
    return tensor->type == TYPE_FOREIGN ||
                   (int64_t)tensor->report.bytes ==
                       bp_row_bytes(tensor->type, dim[0] * dim[1] * dim[2] * dim[3])
               ? BP_OK
               : BP_INVALID;
}

static bp_status add_entries(bp_model *model, json_t *header, uint64_t start, bp_error *error) {
    const model_file *file = &model->files[model->file_count - 1];
    const char *name;
    const json_t *entry;
    uint64_t needed = 0;
    json_object_foreach (header, name, entry) {
        model_tensor *tensor;
        uint64_t end;
        if (strcmp(name, "__metadata__") == 0)
            continue;
        TRY(add_tensor(model, (text_span){name, strlen(name)}, &tensor, error));
        if (describe_entry(entry, tensor, &end) != BP_OK)
            return FAIL(error, BP_INVALID,
                        "%s: the shape and offsets of the tensor %s are impossible, so the file is "
                        "damaged; download it again",
                        file->path, name);
        tensor->offset += start;
        needed = MAX(needed, start + end);
    }
    return needed <= file->size ? BP_OK : refuse_cut_short(file, needed, error);
}

static bp_status read_safetensors(bp_model *model, const char *name, bp_error *error) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", model->path, name);
    for (size_t i = 0; i < model->file_count; i++)
        if (strcmp(model->files[i].path, path) == 0)
            return BP_OK;
    if (model->file_count == MOST_SHARDS)
        return FAIL(error, BP_INVALID, "%s: more than %d shards", model->path, MOST_SHARDS);
    TRY(add_file(model, path, error));
    const model_file *file = &model->files[model->file_count - 1];
    uint64_t length = 0;
    memcpy(&length, file->bytes, MIN(file->size, sizeof length));
    if (length > LARGEST_JSON) {
        TRY(refuse_impostor(file, error));
        return FAIL(error, BP_INVALID,
                    "%s: not a safetensors file: its header would have %ju bytes", path,
                    (uintmax_t)length);
    }
    if (sizeof length + length > file->size)
        return refuse_cut_short(file, sizeof length + length, error);
    json_t *header = NULL;
    bp_status status = parse_json(path, file->bytes + sizeof length, length, &header, error);
    if (status == BP_OK)
        status = add_entries(model, header, sizeof length + length, error);
    json_decref(header);
    return status;
}

static bool folder_has(const bp_model *model, const char *name) {
    char path[PATH_MAX];
    format_into(path, sizeof path, "%s/%s", model->path, name);
    return access(path, F_OK) == 0;
}

static bp_status read_weights(bp_model *model, bp_error *error) {
    if (folder_has(model, "model.safetensors"))
        return read_safetensors(model, "model.safetensors", error);
    json_t *index;
    bp_status status = read_json(model->path, "model.safetensors.index.json", &index, error);
    if (status == BP_NOT_FOUND)
        return FAIL(error, status, "%s: the folder has no model.safetensors%s", model->path,
                    folder_has(model, "pytorch_model.bin")
                        ? ", only a PyTorch checkpoint; get the safetensors version"
                        : "; download the weights too");
    const char *name;
    const json_t *shard;
    json_object_foreach (json_object_get(index, "weight_map"), name, shard) {
        if (status == BP_OK && (!json_is_string(shard) || strchr(json_string_value(shard), '/')))
            status = FAIL(error, BP_INVALID,
                          "%s: the index gives no file of this folder for the tensor %s",
                          model->path, name);
        if (status == BP_OK)
            status = read_safetensors(model, json_string_value(shard), error);
    }
    json_decref(index);
    return status == BP_NOT_FOUND ? WITH_CONTEXT(status, error, "a shard is missing") : status;
}

/* A folder with no config.json will do if it holds just one GGUF model. */
static bp_status open_lone_gguf(bp_model *model, bp_error *error) {
    DIR *listing = opendir(model->path);
    if (!listing)
        return FAIL(error, BP_INVALID, "%s: %s", model->path, strerror(errno));
    char path[PATH_MAX] = "";
    unsigned found = 0, shards;
    size_t stem;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!ends_with(entry->d_name, ".gguf") ||
            (parse_shard_name(entry->d_name, &stem, &shards) &&
             !starts_with(entry->d_name + stem, "00001")))
            continue;
        format_into(path, sizeof path, "%s/%s", model->path, entry->d_name);
        found++;
    }
    closedir(listing);
    if (found > 1)
        return FAIL(error, BP_INVALID, "%s: the folder holds %u GGUF models; name one, such as %s",
                    model->path, found, path);
    return found ? open_gguf(model, path, error)
                 : FAIL(error, BP_NOT_FOUND,
                        "%s: the folder holds no model: neither a config.json nor a .gguf file",
                        model->path);
}

static char *describe_json(const json_t *value) {
    if (json_is_string(value))
        return strdup(json_string_value(value));
    if (json_is_number(value))
        return format_string("%.15g", json_number_value(value));
    char text[1024];
    size_t length = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return length <= sizeof text ? format_string("%.*s", (int)length, text)
                                 : format_string("(%zu bytes of JSON)", length);
}

bp_status open_folder(bp_model *model, bp_error *error) {
    bp_status status = read_json(model->path, "config.json", &model->config, error);
    if (status == BP_NOT_FOUND)
        return open_lone_gguf(model, error);
    TRY(status);
    const char *name;
    const json_t *value;
    json_object_foreach (model->config, name, value) {
        model_key *key;
        TRY(add_key(model, (text_span){name, strlen(name)}, describe_json(value), &key, error));
    }
    format_into(model->architecture, sizeof model->architecture, "%s",
                json_text_at(model->config, "model_type"));
    /* A folder with only a vocabulary can still be tokenized with and inspected. */
    bool has_weights = folder_has(model, "model.safetensors") ||
                       folder_has(model, "model.safetensors.index.json") ||
                       folder_has(model, "pytorch_model.bin");
    return has_weights ? read_weights(model, error) : BP_OK;
}
