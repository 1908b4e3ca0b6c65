/* Cases for im2col and the pools. */
#include "drawing.h"

enum { HEIGHT, WIDTH };

/* Draws the window along one axis, and returns a size of image that holds it. */
static int64_t pick_axis(check_case *c, bp_window_params *params, int axis, bool may_dilate) {
    params->size[axis] = (uint32_t)PICK_FROM(c, 1, 2, 3, 7);
    params->stride[axis] = (uint32_t)pick(c, 1, 3);
    params->padding[axis] = (uint32_t)pick(c, 0, params->size[axis] - 1);
    params->dilation[axis] = 1;
    if (may_dilate)
        params->dilation[axis] = (uint32_t)pick(c, 1, 2);

    return (int64_t)params->size[axis] * params->dilation[axis] + pick(c, 0, 20);
}

static void window(check_case *c) {
    static const uint32_t ops[] = {BP_OP_IM2COL, BP_OP_MAX_POOL, BP_OP_AVG_POOL};
    const uint32_t op = ops[c->index % COUNT_OF(ops)];
    const bool may_dilate = op == BP_OP_IM2COL;
    int64_t channels = pick(c, 1, 5);

    bp_window_params params = {.size = {1, 1}};
    bool has_one_dimension = one_in(c, 4);
    int64_t height = 1;
    if (!has_one_dimension)
        height = pick_axis(c, &params, HEIGHT, may_dilate);
    int64_t width = pick_axis(c, &params, WIDTH, may_dilate);

    bp_shape shape = bp_shape4(1 + c->index % 2, channels, height, width);
    bp_value x = strided_input(c, shape, UNIFORM(-2, 1));
    tolerance allowed = op == BP_OP_AVG_POOL ? tolerance_for(BP_PRECISION_F32) : EXACT;
    expect_output(c, bp_window(c->graph, op, x, params), allowed);
}

const case_family image_families[] = {
    {"window", window, .rounds = 24},
    {0},
};
