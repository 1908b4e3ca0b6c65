/* im2col and the pools. */
#include "dense.h"

/* One window on one channel of one image. `top` and `left` count windows, not pixels. */
typedef struct {
    int64_t image, channel, top, left;
} window;

static int64_t count_taps(const operands *node) {
    return (int64_t)node->params->window.size[0] * node->params->window.size[1];
}

/* The pixel under one of a window's taps, which are counted row by row. */
static double pixel(const operands *node, window at, int64_t tap, double padding) {
    const bp_window_params *params = &node->params->window;
    dense x = node->in[0];
    int64_t i = tap / params->size[1], j = tap % params->size[1];
    int64_t line = at.top * params->stride[0] + i * params->dilation[0] - params->padding[0];
    int64_t column = at.left * params->stride[1] + j * params->dilation[1] - params->padding[1];

    if (line < 0 || line >= x.shape[2] || column < 0 || column >= x.shape[3])
        return padding;
    return row(x, at.image, at.channel, line)[column];
}

static void im2col(const operands *node) {
    const int64_t taps = count_taps(node);
    EACH_ROW (node->y) {
        EACH (channel, node->in[0].shape[1]) {
            window at = {.image = a, .channel = channel, .top = b, .left = c};
            EACH (tap, taps)
                row(node->y, a, b, c)[channel * taps + tap] = pixel(node, at, tap, 0);
        }
    }
}

static void pool(const operands *node, double (*summarize)(const operands *, window)) {
    EACH_ROW (node->y) {
        EACH (left, node->y.shape[3]) {
            window at = {.image = a, .channel = b, .top = c, .left = left};
            row(node->y, a, b, c)[left] = summarize(node, at);
        }
    }
}

static double largest_in(const operands *node, window at) {
    double largest = -INFINITY;
    EACH (tap, count_taps(node))
        largest = fmax(largest, pixel(node, at, tap, -INFINITY));
    return largest;
}

static double average_of(const operands *node, window at) {
    double sum = 0;
    EACH (tap, count_taps(node))
        sum += pixel(node, at, tap, 0);
    return sum / (double)count_taps(node);
}

static void max_pool(const operands *node) {
    pool(node, largest_in);
}

static void avg_pool(const operands *node) {
    pool(node, average_of);
}

const reference_op reference_image_ops[] = {
    {BP_OP_IM2COL, .compute = im2col},
    {BP_OP_MAX_POOL, .compute = max_pool},
    {BP_OP_AVG_POOL, .compute = avg_pool},
    {0},
};
