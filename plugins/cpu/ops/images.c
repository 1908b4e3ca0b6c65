/* im2col and the pools. An item is a row of the output. */
#include "lowering.h"
#include "operands.h"

/* One window on one channel of one image. `top` and `left` count windows, not pixels. */
typedef struct {
    int64_t image, channel, top, left;
} window_place;

/* The pixel under tap (i, j) of a window; null in the padding. */
static const float *pixel_at(operand x, const bp_window_params *window, window_place at, int64_t i,
                             int64_t j) {
    int64_t row = at.top * window->stride[0] + i * window->dilation[0] - window->padding[0];
    int64_t column = at.left * window->stride[1] + j * window->dilation[1] - window->padding[1];
    if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3])
        return NULL;

    const char *plane = x.data + at.image * x.stride[0] + at.channel * x.stride[1];
    return (const float *)(plane + row * x.stride[2] + column * x.stride[3]);
}

static void run_im2col(const task *work) {
    operand x = input_of(work, 0), out = output_of(work);
    const bp_window_params *window = &work->node->params.window;

    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        float *y = row_at(out, at);
        for (int64_t channel = 0; channel < x.shape[1]; channel++) {
            window_place place = {.image = at.a, .channel = channel, .top = at.b, .left = at.c};
            for (int64_t i = 0; i < window->size[0]; i++) {
                for (int64_t j = 0; j < window->size[1]; j++) {
                    const float *value = pixel_at(x, window, place, i, j);
                    *y++ = value ? *value : 0;
                }
            }
        }
    }
}

typedef struct {
    float largest, average;
} window_summary;

static window_summary summarize(operand x, const bp_window_params *window, window_place place) {
    float largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < window->size[0]; i++) {
        for (int64_t j = 0; j < window->size[1]; j++) {
            const float *value = pixel_at(x, window, place, i, j);
            if (!value)
                continue;
            largest = *value > largest ? *value : largest;
            sum += *value;
        }
    }
    return (window_summary){largest, sum / (float)(window->size[0] * window->size[1])};
}

static void pool_rows(const task *work, bool takes_largest) {
    operand x = input_of(work, 0), out = output_of(work);
    FOR_ITEMS (row, work) {
        row_index at = split_row(out.shape, row);
        float *y = row_at(out, at);
        for (int64_t left = 0; left < out.shape[3]; left++) {
            window_place place = {.image = at.a, .channel = at.b, .top = at.c, .left = left};
            window_summary summary = summarize(x, &work->node->params.window, place);
            y[left] = takes_largest ? summary.largest : summary.average;
        }
    }
}

static void run_max_pool(const task *work) {
    pool_rows(work, true);
}

static void run_avg_pool(const task *work) {
    pool_rows(work, false);
}

static bp_status lower_im2col(lowering *state, bp_error *error) {
    const bp_tensor *y = output_tensor(state);
    return add_only_step(state, bp_tensor_rows(y), 4 * y->shape[3], error);
}

static bp_status lower_pool(lowering *state, bp_error *error) {
    const bp_tensor *y = output_tensor(state);
    return add_only_step(state, bp_tensor_rows(y), 32 * y->shape[3], error);
}

const cpu_op image_ops[] = {
    {BP_OP_IM2COL, lower_im2col, .run = run_im2col},
    {BP_OP_MAX_POOL, lower_pool, .run = run_max_pool},
    {BP_OP_AVG_POOL, lower_pool, .run = run_avg_pool},
    {0},
};
