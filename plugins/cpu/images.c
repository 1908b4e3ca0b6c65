/* im2col and the pools. */
#include "cpu.h"

/* The pixel under tap (i, j) of the window for an output position; null in the padding. */
static const float *pixel(operand x, const bp_window_params *window, row_index image_row,
                          int64_t column, uint32_t i, uint32_t j) {
    int64_t row =
        image_row.c * window->stride[0] + (int64_t)i * window->dilation[0] - window->padding[0];
    column = column * window->stride[1] + (int64_t)j * window->dilation[1] - window->padding[1];
    if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3])
        return NULL;
    return (const float *)(x.data + image_row.a * x.stride[0] + image_row.b * x.stride[1] +
                           row * x.stride[2] + column * x.stride[3]);
}

static void run_im2col(const task *work) {
    operand x = input_of(work, 0), out = output_of(work);
    const bp_window_params *window = &work->node->params.window;
    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        float *y = row_at(out, at);
        for (int64_t channel = 0; channel < x.shape[1]; channel++) {
            for (uint32_t i = 0; i < window->size[0]; i++) {
                for (uint32_t j = 0; j < window->size[1]; j++) {
                    const float *value =
                        pixel(x, window, (row_index){at.a, channel, at.b}, at.c, i, j);
                    *y++ = value ? *value : 0;
                }
            }
        }
    }
}

static void run_pool(const task *work) {
    operand x = input_of(work, 0), out = output_of(work);
    const bp_window_params *window = &work->node->params.window;
    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        float *y = row_at(out, at);
        for (int64_t column = 0; column < out.shape[3]; column++) {
            float largest = -INFINITY, sum = 0;
            for (uint32_t i = 0; i < window->size[0]; i++) {
                for (uint32_t j = 0; j < window->size[1]; j++) {
                    const float *value = pixel(x, window, at, column, i, j);
                    largest = value && *value > largest ? *value : largest;
                    sum += value ? *value : 0;
                }
            }
            y[column] = work->node->op == BP_OP_MAX_POOL
                            ? largest
                            : sum / (float)(window->size[0] * window->size[1]);
        }
    }
}

bool lower_image(bp_plan *plan, uint32_t node) {
    const bp_tensor *y = node_output(plan, node);
    bool is_pool = plan->partition.nodes[node].op != BP_OP_IM2COL;
    return add_step(
        plan,
        (step){.run = is_pool ? run_pool : run_im2col, .node = node, .items = bp_tensor_rows(y)},
        y->shape[3] * (is_pool ? 32 : 4));
}
