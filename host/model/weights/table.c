/* Finds a model's tensors by their roles, and checks their types and shapes. */
#include "table.h"

bp_status open_weight_table(weight_table *table, const bp_model *files, const tensor_layout *layout,
                            bp_error *error) {
    *table = (weight_table){.files = files, .layout = layout};
    table->index = json_object();
    table->is_used = NEW_ARRAY(bool, files->tensor_count);
    if (!table->index || !table->is_used)
        return NO_MEMORY(error);
    return BP_OK;
}

void close_weight_table(weight_table *table) {
    for (size_t i = 0; i < table->count; i++)
        free(table->weights[i]);
    free((void *)table->weights);
    free(table->is_used);
    json_decref(table->index);
}

/* Axes of size 1 don't count, as formats place them differently. */
static short_text describe_shape(bp_shape shape) {
    short_text words = {""};
    for (int axis = 0; axis < BP_RANK; axis++) {
        size_t used = strlen(words.text);
        if (shape.dim[axis] != 1 || (axis == BP_RANK - 1 && !used))
            format_into(words.text + used, sizeof words.text - used, "%s%jd", used ? ", " : "",
                        (intmax_t)shape.dim[axis]);
    }
    return words;
}

bp_status check_type(const model_tensor *tensor, bp_error *error) {
    if (bp_block_values(tensor->type) && tensor->type != BP_TYPE_I32)
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED,
                "the tensor %s has the type %s, which isn't supported; get the model in one such "
                "as q4_k_m, iq4_xs, q8_0 or f16",
                tensor->report.name, tensor->report.type_name);
}

bp_status claim_tensor(weight_table *table, short_text name, bp_shape shape,
                       const model_tensor **claimed, bp_error *error) {
    const model_tensor *tensor = locate(table, name);
    if (!tensor)
        return FAIL(error, BP_INVALID,
                    "the tensor %s is missing; the model is incomplete, so download it again",
                    name.text);
    TRY(check_type(tensor, error));

    short_text stored = describe_shape(tensor->report.shape), wanted = describe_shape(shape);
    if (strcmp(stored.text, wanted.text) != 0 || shape.dim[3] % bp_block_values(tensor->type))
        return FAIL(error, BP_INVALID,
                    "the tensor %s has the shape [%s], but the model's settings call for [%s]; the "
                    "model is damaged or wrongly converted, so get another copy",
                    tensor->report.name, stored.text, wanted.text);

    table->is_used[tensor - table->files->tensors] = true;
    *claimed = tensor;
    return BP_OK;
}

weight *known_weight(const weight_table *table, weight_request request) {
    const json_t *place = json_object_get(table->index, gguf_name(table, request).text);
    if (!place)
        return NULL;
    return table->weights[json_integer_value(place)];
}

/* `extra` bytes follow the weight. */
static bp_status add_named(weight_table *table, short_text name, bp_shape shape, size_t extra,
                           weight **added, bp_error *error) {
    weight *whole = calloc(1, sizeof *whole + extra);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!whole || !RESERVE(table->weights, table->capacity, table->count + 1) ||
        json_object_set_new(table->index, name.text, json_integer((json_int_t)table->count)) != 0) {
        free(whole);
        return NO_MEMORY(error);
    }

    format_into(whole->name, sizeof whole->name, "%s", name.text);
    whole->shape = shape;
    table->weights[table->count++] = whole;
    *added = whole;
    return BP_OK;
}

bp_status add_weight(weight_table *table, weight_request request, bp_shape shape, size_t part_count,
                     weight **added, bp_error *error) {
    TRY(add_named(table, gguf_name(table, request), shape, part_count * sizeof(stored_part), added,
                  error));
    (*added)->part_count = part_count;
    return BP_OK;
}

void set_part(const weight_table *table, weight *whole, size_t index, const model_tensor *tensor,
              int64_t skipped_bytes) {
    whole->type = tensor->type;
    whole->stored_type = tensor->type;
    whole->fp8 = tensor->fp8;
    whole->parts[index] =
        (stored_part){&table->files->files[tensor->file], tensor->offset + (uint64_t)skipped_bytes};
}

static folder_changes changes_for(const weight_table *table, weight_request request) {
    folder_changes changes = {0};
    if (is_folder(table)) {
        changes = request.changes;
        changes.transposed =
            table->layout->transposes && !is_global(request.role) && !request.as_floats;
    }

    if (request.scale != 0)
        changes.factor = request.scale;
    return changes;
}

bp_status check_changes(const weight *whole, const model_tensor *tensor, bp_error *error) {
    const folder_changes *changes = &whole->changes;
    int64_t block = bp_block_values(tensor->type);
    if (block > 1 && (whole->type == BP_TYPE_F32 || changes->transposed ||
                      changes->dealt.size % block || changes->dealt.first % block))
        return FAIL(error, BP_UNSUPPORTED, "the tensor %s is quantized as %s, but must hold floats",
                    tensor->report.name, tensor->report.type_name);
    return BP_OK;
}

/* The request for the tensor that holds a weight, which may be a joined one. */
static weight_request find_holder(const weight_table *table, weight_request request) {
    weight_request joined = request;
    joined.role = request.joined.role;
    joined.rows = request.joined.rows;
    return joined.rows && has_tensor(table, joined) ? joined : request;
}

static bp_status add_stored_weight(weight_table *table, weight_request request, weight **added,
                                   bp_error *error) {
    weight_request holder = find_holder(table, request);
    short_text name = stored_name(table, holder);
    const model_tensor *tensor = locate(table, name);
    if (!tensor && request.is_optional)
        return BP_OK;
    if (tensor && !request.rows)
        holder.rows = request.rows = tensor->report.shape.dim[2];

    folder_changes changes = changes_for(table, request);
    bp_shape stored = bp_shape2(holder.rows, request.columns);
    if (changes.transposed)
        stored = bp_shape2(request.columns, holder.rows);
    if (request.may_be_flat && tensor && tensor->report.shape.dim[2] == 1)
        stored = bp_shape1(request.rows * request.columns);
    TRY(claim_tensor(table, name, stored, &tensor, error));

    int64_t first = holder.role == request.role ? 0 : request.joined.first;
    TRY(add_weight(table, request, bp_shape2(request.rows, request.columns), 1, added, error));
    set_part(table, *added, 0, tensor, first * bp_row_bytes(tensor->type, request.columns));
    (*added)->changes = changes;
    if (request.as_floats)
        (*added)->type = BP_TYPE_F32;
    return check_changes(*added, tensor, error);
}

bp_status find_weight(weight_table *table, weight_request request, weight **found,
                      bp_error *error) {
    *found = known_weight(table, request);
    if (*found)
        return BP_OK;
    if (!request.values)
        return add_stored_weight(table, request, found, error);

    TRY(add_weight(table, request, bp_shape2(request.rows, request.columns), 0, found, error));
    (*found)->type = BP_TYPE_F32;
    (*found)->values = request.values;
    return BP_OK;
}

bp_status pick_rows(weight_table *table, weight_request request, tensor_role matrix,
                    const int32_t *rows, bp_error *error) {
    if (known_weight(table, request))
        return BP_OK;

    short_text name = stored_name(table, (weight_request){.role = matrix});
    const model_tensor *tensor = locate(table, name);
    int64_t row_count = tensor ? tensor->report.shape.dim[2] : 0;
    TRY(claim_tensor(table, name, bp_shape2(row_count, request.columns), &tensor, error));
    for (int64_t i = 0; i < request.rows; i++)
        if (rows[i] < 0 || rows[i] >= row_count)
            return FAIL(error, BP_INVALID, "the tensor %s has no row %d", name.text, rows[i]);

    weight *picked;
    TRY(add_weight(table, request, bp_shape2(request.rows, request.columns), (size_t)request.rows,
                   &picked, error));
    for (int64_t i = 0; i < request.rows; i++)
        set_part(table, picked, (size_t)i, tensor,
                 rows[i] * bp_row_bytes(tensor->type, request.columns));
    return BP_OK;
}

bp_status find_constants(weight_table *table, const char *name, uint32_t type, bp_shape shape,
                         weight **found, void **to_fill, bp_error *error) {
    const json_t *place = json_object_get(table->index, name);
    *to_fill = NULL;
    if (place) {
        *found = table->weights[json_integer_value(place)];
        return BP_OK;
    }

    short_text copied;
    format_into(copied.text, sizeof copied.text, "%s", name);
    size_t bytes = (size_t)(shape.dim[2] * bp_row_bytes(type, shape.dim[3]));
    TRY(add_named(table, copied, shape, bytes, found, error));

    *to_fill = *found + 1;
    (*found)->type = type;
    (*found)->values = *to_fill;
    return BP_OK;
}
