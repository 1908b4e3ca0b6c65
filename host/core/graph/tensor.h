/* Describes tensors and views: their shapes, strides and sizes. */
#ifndef CORE_TENSOR_H
#define CORE_TENSOR_H

#include <backplane/backplane.h>
#include <stdbool.h>

/* The axis along a row. Only this one is cut into blocks. */
#define ROW_AXIS (BP_RANK - 1)

/* Fills in a contiguous tensor, or says why the type or shape is impossible. */
bp_status describe_tensor(bp_tensor *tensor, uint32_t type, bp_shape shape, bp_error *error);
/* Fills in a view that starts `offset` bytes after `from`, whose base holds `base_size` bytes. */
bp_status describe_view(bp_tensor *view, const bp_tensor *from, uint64_t base_size, bp_shape shape,
                        bp_shape strides, uint64_t offset, bp_error *error);

bool has_contiguous_rows(const bp_tensor *tensor);

static inline bp_shape shape_of(const bp_tensor *tensor) {
    return bp_shape4(tensor->shape[0], tensor->shape[1], tensor->shape[2], tensor->shape[3]);
}

static inline bp_shape strides_of(const bp_tensor *tensor) {
    return bp_shape4(tensor->stride[0], tensor->stride[1], tensor->stride[2], tensor->stride[3]);
}

/* "[2, 3]", without leading ones. The text lives until the end of the statement. */
typedef struct {
    char text[96];
} shape_text;
shape_text format_shape(const int64_t shape[BP_RANK]);

#endif
