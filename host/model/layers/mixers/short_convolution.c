/* LFM2's mixer: a convolution over the last few tokens, with a gate before it and one after. */
#include "mixers.h"

enum { CONVOLUTION_SLOT };

bp_value short_convolution(builder *b, bp_value x) {
    int64_t width = b->model->width;
    weight_request joined = {.role = TENSOR_SHORT_INPUT, .rows = 3 * width};
    bp_value gate_before = linear_part(b, x, joined, 0, width);
    bp_value gate_after = linear_part(b, x, joined, width, width);
    bp_value y = linear_part(b, x, joined, 2 * width, width);

    y = bp_binary(b->graph, BP_OP_MUL, gate_before, y);
    y = convolve_tokens(b, CONVOLUTION_SLOT, y, (weight_request){.role = TENSOR_SHORT_CONVOLUTION},
                        b->model->short_convolution_width, (bp_conv_params){0});
    y = bp_binary(b->graph, BP_OP_MUL, gate_after, y);
    return linear(b, keep_needed(b, y), TENSOR_SHORT_OUTPUT, width);
}
