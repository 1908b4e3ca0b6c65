/* Reads the header of a safetensors file: its length, and then a JSON object of tensors. */
#include <ctype.h>

#include "readers.h"

static bool read_whole_number(const json_t *value, double limit, uint64_t *number) {
    double real = json_number_value(value);
    if (!json_is_number(value) || real < 0 || real > limit)
        return false;

    *number = (uint64_t)real;
    return (double)*number == real;
}

static void read_type(const json_t *entry, model_tensor *tensor) {
    static const struct {
        const char *dtype;
        uint32_t type;
    } known[] = {
        {"F32", BP_TYPE_F32}, {"F16", BP_TYPE_F16}, {"BF16", BP_TYPE_BF16}, {"I32", BP_TYPE_I32}};

    const char *dtype = json_text_at(entry, "dtype");
    tensor->type = TYPE_FOREIGN;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(dtype, known[i].dtype) == 0)
            tensor->type = known[i].type;

    format_into(tensor->type_name, sizeof tensor->type_name, "%s", *dtype ? dtype : "unknown");
    for (char *letter = tensor->type_name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

/* Axes past the fourth fold into the outermost. */
static bool read_shape(const json_t *sizes, bp_shape *shape) {
    size_t rank = json_array_size(sizes);
    uint64_t value_count = 1;
    *shape = bp_shape1(1);
    for (size_t from_end = 0; from_end < rank; from_end++) {
        uint64_t size;
        if (!read_whole_number(json_array_get(sizes, rank - 1 - from_end), INT32_MAX, &size) ||
            __builtin_mul_overflow(value_count, MAX(size, 1), &value_count) || value_count >> 48)
            return false;

        size_t axis = from_end < BP_RANK ? BP_RANK - 1 - from_end : 0;
        shape->dim[axis] *= (int64_t)size;
    }
    return json_is_array(sizes);
}

/* False if the entry is impossible. */
static bool read_entry(const json_t *entry, model_tensor *tensor) {
    read_type(entry, tensor);
    if (!read_shape(json_object_get(entry, "shape"), &tensor->report.shape))
        return false;

    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t end;
    if (!read_whole_number(json_array_get(offsets, 0), 0x1p53, &tensor->offset) ||
        !read_whole_number(json_array_get(offsets, 1), 0x1p53, &end) || end < tensor->offset)
        return false;
    tensor->report.bytes = end - tensor->offset;

    const int64_t *dim = tensor->report.shape.dim;
    int64_t expected = bp_row_bytes(tensor->type, dim[0] * dim[1] * dim[2] * dim[3]);
    return tensor->type == TYPE_FOREIGN || (int64_t)tensor->report.bytes == expected;
}

static bp_status add_entries(bp_model *model, json_t *header, uint64_t data_start,
                             bp_error *error) {
    const model_file *file = &model->files[model->file_count - 1];
    uint64_t data_end = 0;
    const char *name;
    const json_t *entry;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;

        model_tensor *tensor;
        TRY(add_tensor(model, (text_span){name, strlen(name)}, &tensor, error));
        if (!read_entry(entry, tensor))
            return FAIL(error, BP_INVALID,
                        "%s: the shape and offsets of the tensor %s are impossible, so the file is "
                        "damaged; download it again",
                        file->path, name);

        tensor->offset += data_start;
        data_end = MAX(data_end, tensor->offset + tensor->report.bytes);
    }

    if (data_end > file->size)
        return refuse_cut_short(file, data_end, error);
    return BP_OK;
}

static bp_status read_header_length(const model_file *file, uint64_t *length, bp_error *error) {
    *length = 0;
    TRY(read_exactly(file, 0, MIN(file->size, sizeof *length), length, error));

    if (*length > LARGEST_JSON) {
        TRY(refuse_impostor(file, error));
        return FAIL(error, BP_INVALID,
                    "%s: not a safetensors file: its header would have %ju bytes", file->path,
                    (uintmax_t)*length);
    }
    if (sizeof *length + *length > file->size)
        return refuse_cut_short(file, sizeof *length + *length, error);
    return BP_OK;
}

bp_status read_safetensors(bp_model *model, const char *path, bp_error *error) {
    TRY(add_file(model, path, error));
    const model_file *file = &model->files[model->file_count - 1];
    uint64_t length;
    TRY(read_header_length(file, &length, error));

    char *text = NEW_ARRAY(char, length);
    if (!text)
        return NO_MEMORY(error);

    json_t *header = NULL;
    bp_status status = read_exactly(file, sizeof length, length, text, error);
    if (status == BP_OK)
        status = parse_json_object(path, (text_span){text, length}, JSON_REJECT_DUPLICATES, &header,
                                   error);
    if (status == BP_OK)
        status = add_entries(model, header, sizeof length + length, error);

    json_decref(header);
    free(text);
    return status;
}
