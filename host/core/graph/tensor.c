#include "tensor.h"

#include "support/util.h"
#include "type_table.h"

/* Keeps every byte offset far from overflow. */
#define MOST_VALUES ((int64_t)1 << 48)

shape_text format_shape(const int64_t shape[BP_RANK]) {
    int first = 0;
    while (first < ROW_AXIS && shape[first] == 1)
        first++;

    shape_text result = {"["};
    for (int axis = first; axis < BP_RANK; axis++) {
        size_t used = strlen(result.text);
        format_into(result.text + used, sizeof result.text - used, "%jd%s", (intmax_t)shape[axis],
                    axis == ROW_AXIS ? "]" : ", ");
    }
    return result;
}

bool has_contiguous_rows(const bp_tensor *tensor) {
    return tensor->stride[ROW_AXIS] == type_block(tensor->type).bytes;
}

bp_status describe_tensor(bp_tensor *tensor, uint32_t type, bp_shape shape, bp_error *error) {
    bp_block block = type_block(type);
    if (!block.bytes && bp_type_name(type))
        return FAIL(error, BP_UNSUPPORTED, "the type %s isn't supported", bp_type_name(type));
    if (!block.bytes)
        return FAIL(error, BP_UNSUPPORTED, "type number %u is unknown", type);

    int64_t values = 1;
    for (int axis = 0; axis < BP_RANK; axis++) {
        if (shape.dim[axis] < 1 || shape.dim[axis] > MIN(INT32_MAX, MOST_VALUES / values))
            return FAIL(error, BP_INVALID, "the shape %s is empty or too large",
                        format_shape(shape.dim).text);
        values *= shape.dim[axis];
    }
    if (shape.dim[ROW_AXIS] % block.values)
        return FAIL(error, BP_INVALID,
                    "rows of %s hold a multiple of %u values, but the shape is %s",
                    type_label(type).text, block.values, format_shape(shape.dim).text);

    *tensor = (bp_tensor){.type = type, .size = (uint64_t)type_bytes(type, values)};
    memcpy(tensor->shape, shape.dim, sizeof shape.dim);
    tensor->stride[3] = block.bytes;
    tensor->stride[2] = type_bytes(type, shape.dim[3]);
    tensor->stride[1] = tensor->stride[2] * shape.dim[2];
    tensor->stride[0] = tensor->stride[1] * shape.dim[1];
    return BP_OK;
}

bp_status describe_view(bp_tensor *view, const bp_tensor *from, uint64_t base_size, bp_shape shape,
                        bp_shape strides, uint64_t offset, bp_error *error) {
    TRY(describe_tensor(view, from->type, shape, error));

    bp_block block = type_block(from->type);
    bp_shape blocks = shape;
    blocks.dim[ROW_AXIS] /= block.values;

    /* Each term of `end` is also compared with the size, so an overflow can't pass unseen. */
    uint64_t end = from->offset + offset + block.bytes;
    bool is_inside = offset <= base_size;
    bool is_aligned = offset % block.bytes == 0;
    for (int axis = 0; axis < BP_RANK; axis++) {
        /* An axis of size 1 keeps the contiguous stride, so that like graphs compare equal. */
        uint64_t steps = (uint64_t)blocks.dim[axis] - 1;
        if (!steps)
            continue;

        uint64_t stride = (uint64_t)strides.dim[axis];
        bool parts_blocks = axis == ROW_AXIS && block.values > 1 && stride != block.bytes;
        is_inside &= stride <= base_size / steps;
        is_aligned &= stride % block.bytes == 0 && !parts_blocks;
        end += steps * stride;
        view->stride[axis] = strides.dim[axis];
    }

    if (!is_inside || end > base_size)
        return FAIL(error, BP_INVALID, "a view of shape %s reaches outside its tensor of %ju bytes",
                    format_shape(shape.dim).text, (uintmax_t)base_size);
    if (!is_aligned)
        return FAIL(error, BP_INVALID,
                    "a view of %s must start and step by whole blocks of %u bytes, and keep "
                    "each row's blocks together",
                    type_label(from->type).text, block.bytes);

    view->base = from->base;
    view->role = from->role;
    view->offset = from->offset + offset;
    view->size = 0;
    return BP_OK;
}
