/* Finds and checks the tensors that make up one quantized matrix. */
#include "quantized.h"

#define SO_IT_IS_DAMAGED "; the model is damaged or wrongly converted, so get another copy"

typedef struct {
    char text[LONGEST_NAME + 32];
} long_text;

static long_text rename_tensor(const model_tensor *tensor, const char *old_suffix,
                               const char *suffix) {
    long_text name;
    format_into(name.text, sizeof name.text, "%.*s%s",
                (int)(strlen(tensor->report.name) - strlen(old_suffix)), tensor->report.name,
                suffix);
    return name;
}

const model_tensor *find_sibling(const tensor_search *search, const model_tensor *tensor,
                                 const char *old_suffix, const char *suffix) {
    return find_tensor(search->model, rename_tensor(tensor, old_suffix, suffix).text);
}

source_tensor take_tensor(tensor_search *search, const model_tensor *tensor) {
    if (!tensor)
        return (source_tensor){0};

    search->is_taken[tensor - search->model->tensors] = true;
    bool is_float = bp_block_values(tensor->type) == 1 && tensor->type != BP_TYPE_I32;
    return (source_tensor){&search->model->files[tensor->file], tensor->offset,
                           is_float ? tensor->type : TYPE_FOREIGN};
}

bool has_dtype(const model_tensor *tensor, const char *name) {
    return strcmp(tensor->type_name, name) == 0;
}

/* Axes of 1 don't count, as tools place them differently. */
static long_text describe_shape(bp_shape shape) {
    long_text words = {"1"};
    size_t used = 0;
    for (int axis = 0; axis < BP_RANK; axis++) {
        if (shape.dim[axis] == 1)
            continue;
        format_into(words.text + used, sizeof words.text - used, "%s%jd", used ? ", " : "",
                    (intmax_t)shape.dim[axis]);
        used = strlen(words.text);
    }
    return words;
}

static bool has_shape(const model_tensor *part, bp_shape wanted) {
    return strcmp(describe_shape(part->report.shape).text, describe_shape(wanted).text) == 0;
}

bp_status check_part(const tensor_search *search, const model_tensor *part, bp_shape wanted,
                     int64_t value_bytes) {
    if (!has_shape(part, wanted))
        return FAIL(search->error, BP_INVALID,
                    "the tensor %s has the shape [%s], but its weight and the model's settings "
                    "call for [%s]" SO_IT_IS_DAMAGED,
                    part->report.name, describe_shape(part->report.shape).text,
                    describe_shape(wanted).text);

    const int64_t *dim = wanted.dim;
    int64_t bytes = dim[0] * dim[1] * dim[2] * dim[3] * value_bytes;
    if (!bytes || part->report.bytes != (uint64_t)bytes)
        return FAIL(search->error, BP_INVALID,
                    "the tensor %s has %ju bytes of %s, which doesn't suit its shape and "
                    "use" SO_IT_IS_DAMAGED,
                    part->report.name, (uintmax_t)part->report.bytes, part->type_name);
    return BP_OK;
}

static scale_tile fit_tile(const assembly *parts, scale_tile tile) {
    return (scale_tile){tile.rows ? tile.rows : parts->rows,
                        tile.columns ? tile.columns : parts->columns};
}

static bp_shape shape_of_scales(const assembly *parts, scale_tile tile) {
    int64_t down = CEIL_DIV(parts->rows, tile.rows),
            across = CEIL_DIV(parts->columns, tile.columns);
    if (parts->layout == CODES_GPTQ || parts->layout == CODES_AWQ)
        return bp_shape2(across, down);
    return bp_shape3(parts->shares_scales ? 1 : parts->matrices, down, across);
}

bp_status take_scales(tensor_search *search, const model_tensor *scales, const scale_tile *tiles,
                      size_t tile_count, assembly *parts) {
    if (!tile_count)
        return FAIL(search->error, BP_INVALID,
                    "the model has scales such as %s, but its quantization_config doesn't say what "
                    "they serve" SO_IT_IS_DAMAGED,
                    scales->report.name);

    /* If none suits, the message is about the first. */
    parts->shares_scales = has_shape(scales, bp_shape1(1));
    for (size_t i = tile_count; i-- > 0;) {
        scale_tile tile = fit_tile(parts, tiles[i]);
        if (has_shape(scales, shape_of_scales(parts, tile)) || (i == 0 && !parts->tile.rows))
            parts->tile = tile;
    }

    parts->scales = take_tensor(search, scales);
    return check_part(search, scales, shape_of_scales(parts, parts->tile),
                      element_bytes(&parts->scales));
}

bp_status add_assembly(tensor_search *search, const model_tensor *codes, const char *old_suffix,
                       const char *suffix, assembly parts) {
    const int64_t block = bp_block_values(parts.type);
    const bool is_order = parts.type == BP_TYPE_I32;
    if (parts.columns % block || parts.columns > INT32_MAX)
        return FAIL(search->error, BP_UNSUPPORTED,
                    "the rows of the tensor %s have %jd values, but must be whole blocks of %jd; "
                    "get the original model, or a GGUF version",
                    codes->report.name, (intmax_t)parts.columns, (intmax_t)block);

    assembly_list *list = &search->model->assemblies;
    char *name = strdup(rename_tensor(codes, old_suffix, suffix).text);
    if (!name || !RESERVE(list->items, list->capacity, list->count + 1) ||
        !RESERVE(search->added, search->added_capacity, search->added_count + 1)) {
        free(name);
        return NO_MEMORY(search->error);
    }

    if (is_order)
        parts.matrices = parts.rows = 1;
    if (list->count)
        parts.offset = list->items[list->count - 1].offset + list->items[list->count - 1].bytes;
    parts.bytes = (uint64_t)(parts.matrices * parts.rows * bp_row_bytes(parts.type, parts.columns));
    list->items[list->count++] = parts;

    model_tensor *added = &search->added[search->added_count++];
    *added = (model_tensor){.type = parts.type,
                            .fp8 = parts.fp8,
                            .file = (uint32_t)search->model->file_count,
                            .offset = parts.offset};
    added->report.name = name;
    added->report.shape = bp_shape3(parts.matrices, parts.rows, parts.columns);
    added->report.bytes = parts.bytes;
    format_into(added->type_name, sizeof added->type_name, "%s",
                parts.fp8.columns ? "f8_e4m3" : bp_type_name(parts.type));
    return BP_OK;
}
