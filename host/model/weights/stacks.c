/* Weights that are stacks of matrices or shards, which files store in many ways. */
#include "table.h"

static bp_status add_stack(weight_table *table, weight_request request, short_text name,
                           bp_shape shape, weight **added, bp_error *error) {
    const model_tensor *tensor;
    TRY(claim_tensor(table, name, shape, &tensor, error));
    TRY(add_weight(table, request, shape, 1, added, error));
    set_part(table, *added, 0, tensor, 0);

    if (request.as_floats)
        (*added)->type = BP_TYPE_F32;
    return check_changes(*added, tensor, error);
}

/* Each matrix of the weight is some rows of one in `tensor`, which has `stored_rows` for each. */
static bp_status add_part_of_each(weight_table *table, weight_request request, bp_shape shape,
                                  const model_tensor *tensor, int64_t first, int64_t stored_rows,
                                  weight **added, bp_error *error) {
    TRY(add_weight(table, request, shape, (size_t)shape.dim[1], added, error));

    int64_t row_bytes = bp_row_bytes(tensor->type, request.columns);
    for (int64_t i = 0; i < shape.dim[1]; i++)
        set_part(table, *added, (size_t)i, tensor, (i * stored_rows + first) * row_bytes);
    return BP_OK;
}

static short_text gate_up_name(const weight_table *table, weight_request request) {
    request.role = TENSOR_EXPERT_GATE_UP;
    return stacked_name(table, request);
}

/* One tensor holds each expert's gate, followed by its up matrix. */
static bp_status add_half_of_experts(weight_table *table, weight_request request, bp_shape shape,
                                     weight **added, bp_error *error) {
    const model_tensor *tensor;
    TRY(claim_tensor(table, gate_up_name(table, request),
                     bp_shape3(shape.dim[1], 2 * request.rows, request.columns), &tensor, error));

    int64_t first = request.role == TENSOR_EXPERT_UP ? request.rows : 0;
    return add_part_of_each(table, request, shape, tensor, first, 2 * request.rows, added, error);
}

static bp_status check_same_type(const weight *whole, size_t part, const model_tensor *tensor,
                                 bp_error *error) {
    if (!part || tensor->type == whole->type)
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED, "the tensor %s has another type than the first of its kind",
                tensor->report.name);
}

static bp_status add_separate_experts(weight_table *table, weight_request request, bp_shape shape,
                                      weight **added, bp_error *error) {
    size_t count = (size_t)shape.dim[1];
    TRY(add_weight(table, request, shape, count, added, error));

    for (size_t i = 0; i < count; i++) {
        const model_tensor *tensor;
        TRY(claim_tensor(table, expert_name(table, request, i),
                         bp_shape2(request.rows, request.columns), &tensor, error));
        TRY(check_same_type(*added, i, tensor, error));
        set_part(table, *added, i, tensor, 0);
    }
    return BP_OK;
}

/* As gpt-oss has them, where the gate's outputs alternate with up's one by one. In Qwen3-VL all
 * of the gate's come first. The matrices are transposed, unless they are quantized. */
static bp_status add_interleaved_experts(weight_table *table, weight_request request,
                                         bp_shape shape, weight **added, bp_error *error) {
    bool alternates = request.role != TENSOR_EXPERT_DOWN;
    short_text name = alternates ? gate_up_name(table, request) : stacked_name(table, request);
    const model_tensor *tensor = locate(table, name);
    bool is_by_row = !request.is_bias && tensor && bp_block_values(tensor->type) > 1;

    int64_t outputs = alternates ? 2 * request.rows : request.rows;
    bp_shape stored = bp_shape3(shape.dim[1], request.columns, outputs);
    if (request.is_bias)
        stored = bp_shape2(shape.dim[2], outputs);
    else if (is_by_row)
        stored = bp_shape3(shape.dim[1], outputs, request.columns);
    TRY(claim_tensor(table, name, stored, &tensor, error));

    int64_t run = is_by_row ? request.columns : 1;
    if (!table->layout->interleaves_experts)
        run *= request.rows;
    TRY(add_weight(table, request, shape, 1, added, error));
    set_part(table, *added, 0, tensor,
             request.role == TENSOR_EXPERT_UP ? bp_row_bytes(tensor->type, run) : 0);
    (*added)->changes.alternation = alternates ? run : 0;
    (*added)->changes.transposed = !request.is_bias && !is_by_row;

    if (request.as_floats)
        (*added)->type = BP_TYPE_F32;
    return check_changes(*added, tensor, error);
}

/* Published Qwen3-VL folders keep their stacks as [experts, inputs, outputs], and Transformers
 * tells that by their shapes. */
static bool is_transposed_stack(const weight_table *table, weight_request request) {
    short_text name = request.role == TENSOR_EXPERT_DOWN ? stacked_name(table, request)
                                                         : gate_up_name(table, request);
    const model_tensor *tensor = locate(table, name);
    return starts_with(table->files->architecture, "qwen3_vl_moe") && !request.is_bias && tensor &&
           tensor->report.shape.dim[3] != request.columns;
}

bp_status find_experts(weight_table *table, weight_request request, int64_t count, weight **found,
                       bp_error *error) {
    *found = known_weight(table, request);
    if (*found)
        return BP_OK;

    bp_shape shape = bp_shape3(count, request.rows, request.columns);
    if (request.is_bias)
        shape = bp_shape2(count, request.rows);
    if (is_folder(table) &&
        (table->layout->interleaves_experts || is_transposed_stack(table, request)))
        return add_interleaved_experts(table, request, shape, found, error);

    short_text name = stacked_name(table, request);
    if (request.is_bias && !locate(table, name))
        return BP_OK;
    if (!request.is_bias && request.role != TENSOR_EXPERT_DOWN &&
        locate(table, gate_up_name(table, request)))
        return add_half_of_experts(table, request, shape, found, error);
    if (!is_folder(table) || locate(table, name))
        return add_stack(table, request, name, shape, found, error);
    return add_separate_experts(table, request, shape, found, error);
}

bp_status find_head_matrices(weight_table *table, weight_request request, int64_t heads,
                             weight **found, bp_error *error) {
    *found = known_weight(table, request);
    if (*found)
        return BP_OK;

    bp_shape shape = bp_shape3(heads, request.rows, request.columns);
    if (request.changes.transposed)
        shape = bp_shape3(heads, request.columns, request.rows);
    if (!is_folder(table))
        return add_stack(table, request, gguf_name(table, request), shape, found, error);

    const model_tensor *tensor;
    weight_request joined = {.role = request.joined.role, .layer = request.layer};
    TRY(claim_tensor(table, stored_name(table, joined),
                     bp_shape2(heads * request.joined.rows, request.columns), &tensor, error));
    TRY(add_part_of_each(table, request, shape, tensor, request.joined.first, request.joined.rows,
                         found, error));
    (*found)->changes = request.changes;
    return check_changes(*found, tensor, error);
}

static short_text shard_name(const weight_table *table, weight_request request, size_t shard) {
    short_text whole = stored_name(table, request), name;
    int stem = (int)(strlen(whole.text) - strlen("weight"));
    format_into(name.text, sizeof name.text, "%.*sshard_%zu.weight", stem, whole.text, shard);
    return name;
}

bp_status find_sharded_table(weight_table *table, weight_request request, weight **found,
                             bp_error *error) {
    const model_tensor *first = locate(table, shard_name(table, request, 0));
    const model_tensor *stored = first ? first : locate(table, stored_name(table, request));
    if (stored && stored->fp8.columns && stored->fp8.columns != request.columns)
        return FAIL(
            error, BP_INVALID,
            "the rows of the tensor %s have %jd values, but the model's settings call for %jd",
            stored->report.name, (intmax_t)stored->fp8.columns, (intmax_t)request.columns);
    if (stored && stored->fp8.columns)
        request.columns = stored->report.shape.dim[3];

    if (!first || known_weight(table, request))
        return find_weight(table, request, found, error);

    size_t count = 1;
    while (locate(table, shard_name(table, request, count)))
        count++;
    TRY(add_weight(table, request, bp_shape2(0, request.columns), count, found, error));

    /* Only the last shard may be shorter. */
    int64_t rows = first->report.shape.dim[2];
    (*found)->part_bytes = (uint64_t)(rows * bp_row_bytes(first->type, request.columns));
    for (size_t i = 0; i < count; i++) {
        short_text name = shard_name(table, request, i);
        const model_tensor *shard = locate(table, name);
        if (i == count - 1)
            rows = MIN(rows, shard->report.shape.dim[2]);

        TRY(claim_tensor(table, name, bp_shape2(rows, request.columns), &shard, error));
        TRY(check_same_type(*found, i, shard, error));
        set_part(table, *found, i, shard, 0);
        (*found)->shape.dim[2] += rows;
    }
    return BP_OK;
}
