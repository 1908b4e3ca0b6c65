/* Linear layers, norms and convolutions. */
#include "builder.h"

int64_t features_of(const builder *b, bp_value x) {
    return bp_graph_shape(b->graph, x).dim[3];
}

uint32_t precision_beside(const builder *b, const weight *matrix) {
    bool is_quantized = matrix && bp_block_values(matrix->type) > 1;
    switch (b->net->options.activations) {
    case BP_ACTIVATIONS_F32: return BP_PRECISION_F32;
    case BP_ACTIVATIONS_F16: return BP_PRECISION_F16;
    case BP_ACTIVATIONS_Q8: return BP_PRECISION_Q8;
    default: return is_quantized ? BP_PRECISION_Q8 : BP_PRECISION_F16;
    }
}

bp_value add(builder *b, bp_value x, bp_value y) {
    return bp_binary(b->graph, BP_OP_ADD, x, y);
}

bp_value scale_by(builder *b, bp_value x, float factor) {
    if (factor == 0 || factor == 1)
        return x;
    return bp_scale(b->graph, x, factor, 0);
}

bp_value split_heads(builder *b, bp_value x, int64_t heads) {
    bp_shape shape = bp_graph_shape(b->graph, x);
    return bp_reshape(b->graph, x, bp_shape3(shape.dim[2], heads, shape.dim[3] / heads));
}

bp_value join_heads(builder *b, bp_value x) {
    bp_shape shape = bp_graph_shape(b->graph, x);
    return bp_reshape(b->graph, x, bp_shape2(shape.dim[1], shape.dim[2] * shape.dim[3]));
}

static bp_status read_column_order(builder *b, const model_tensor *order, void *target) {
    const bp_model *files = b->net->weights.files;
    weight *stored = weight_of_tensor(files, order);
    if (!stored)
        return NO_MEMORY(b->error);

    b->net->weights.is_used[order - files->tensors] = true;
    bp_status status = read_weight(stored, 0, order->report.bytes, target, b->error);
    free(stored);
    return status;
}

/* Gives x's features the order of the matrix's columns, where GPTQ has changed that. */
static bp_value in_order_of_columns(builder *b, bp_value x, const weight *matrix) {
    const model_tensor *order = matrix ? find_column_order(b->net->weights.files, matrix) : NULL;
    if (!order)
        return x;
    if (b->net->options.is_for_gguf) {
        b->status = FAIL(b->error, BP_UNSUPPORTED,
                         "GPTQ has reordered the columns of %s, so it can't be converted; start "
                         "from the model's f16 or bf16 version",
                         matrix->name);
        return 0;
    }

    void *fresh;
    bp_value ids = use_constants(b, order->report.name, BP_TYPE_I32, order->report.shape, &fresh);
    if (fresh && !has_failed(b))
        b->status = read_column_order(b, order, fresh);

    /* Each feature counts as a row of one value. */
    const bp_shape shape = bp_graph_shape(b->graph, x);
    const int64_t tokens = shape.dim[0] * shape.dim[1] * shape.dim[2];
    bp_value rows = bp_reshape(b->graph, x, bp_shape3(tokens, shape.dim[3], 1));
    return bp_reshape(b->graph, bp_get_rows(b->graph, rows, ids), shape);
}

bp_value multiply(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count) {
    matrix.columns = features_of(b, x);
    weight *whole = get_weight(b, matrix);
    sum_squares(b, whole, x, 0);
    bp_value ordered = in_order_of_columns(b, x, whole);
    bp_value y = multiply_pieces(b, ordered, whole, first, count);
    return adapt_product(b, x, y, matrix, first);
}

bp_value use_bias(builder *b, weight_request matrix) {
    if (is_folder(b) && !b->model->has_bias[matrix.role])
        return 0;

    /* Transformers starts a bias that it doesn't find at zero. */
    matrix.is_bias = true;
    matrix.is_optional = true;
    matrix.joined.rows = 0;
    return use_floats(b, matrix, 1, matrix.rows);
}

bp_value add_bias(builder *b, bp_value y, weight_request matrix, int64_t first) {
    bp_value bias = use_bias(b, matrix);
    if (!bias)
        return y;

    int64_t count = features_of(b, y);
    if (count < matrix.rows)
        bias = bp_slice(b->graph, bias, 3, first, count);
    return add(b, y, bias);
}

bp_value linear_part(builder *b, bp_value x, weight_request matrix, int64_t first, int64_t count) {
    return add_bias(b, multiply(b, x, matrix, first, count), matrix, first);
}

bp_value linear(builder *b, bp_value x, tensor_role role, int64_t outputs) {
    return linear_part(b, x, (weight_request){.role = role, .rows = outputs}, 0, outputs);
}

bp_value rms_norm(builder *b, bp_value x, tensor_role role, float factor) {
    weight_request scales = {
        .role = role,
        .changes = {.shift = b->model->layout->centres_norms ? 1 : 0, .factor = factor}};
    return bp_rms_norm(b->graph, x, use_floats(b, scales, 1, features_of(b, x)), b->model->epsilon);
}

static bp_value layer_norm(builder *b, bp_value x, tensor_role role) {
    int64_t size = features_of(b, x);
    bp_value scales = use_floats(b, (weight_request){.role = role}, 1, size);
    weight_request shifts = {
        .role = role, .is_bias = true, .is_optional = b->model->norms_may_lack_bias};
    bp_value bias = use_floats(b, shifts, 1, size);
    return bp_layer_norm(b->graph, x, scales, bias, b->model->epsilon);
}

bp_value norm(builder *b, bp_value x, tensor_role role) {
    if (b->model->norm == NORM_LAYER)
        return layer_norm(b, x, role);
    return rms_norm(b, x, role, 0);
}

bp_value convolve_with(builder *b, int slot, bp_value x, bp_value taps, bp_value bias,
                       bp_conv_params params) {
    int64_t kept = (features_of(b, taps) - 1) * MAX(params.dilation, 1);
    char name[32] = "conv_state";
    if (slot)
        format_into(name, sizeof name, "conv_state_%d", slot);

    bp_shape shape = bp_shape3(b->net->options.slots, kept, features_of(b, x));
    bp_value earlier = use_state(b, slot, name, BP_TYPE_F32, shape);
    return bp_causal_conv(b->graph, earlier, x, taps, bias, b->ends->runs, params);
}

bp_value convolve_tokens(builder *b, int slot, bp_value x, weight_request filter, int64_t width,
                         bp_conv_params params) {
    filter.rows = features_of(b, x);
    bp_value taps = use_floats(b, filter, filter.rows, width);
    bp_value bias = use_bias(b, filter);
    return convolve_with(b, slot, x, taps, bias, params);
}

bp_value keep_needed(builder *b, bp_value x) {
    graph_shape shape = b->ends->shape;
    int64_t last_layer = b->model->layer_count - (b->net->has_predictor ? 0 : 1);
    if (b->layer < last_layer || shape.rows == shape.tokens || b->has_only_wanted)
        return x;
    return bp_get_rows(b->graph, x, b->ends->wanted);
}
