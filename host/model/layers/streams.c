/* Hyper-connections. The residual is several streams side by side. Each part of a layer reads a mix
 * of them, and adds its result to each with a weight of its own. */
#include "builder.h"

typedef struct {
    tensor_role norm, down, up, write, down_write;
} stream_roles;

static const stream_roles readers[] = {
    [BEFORE_MIXER] = {TENSOR_MIXER_STREAMS_NORM, TENSOR_MIXER_STREAMS_DOWN, TENSOR_MIXER_STREAMS_UP,
                      TENSOR_MIXER_STREAMS_WRITE, TENSOR_MIXER_STREAMS_DOWN_WRITE},
    [BEFORE_FEED_FORWARD] = {TENSOR_FEED_FORWARD_STREAMS_NORM, TENSOR_FEED_FORWARD_STREAMS_DOWN,
                             TENSOR_FEED_FORWARD_STREAMS_UP, TENSOR_FEED_FORWARD_STREAMS_WRITE,
                             TENSOR_FEED_FORWARD_STREAMS_DOWN_WRITE},
    [BEFORE_LOGITS] = {TENSOR_OUTPUT_STREAMS_NORM, TENSOR_OUTPUT_STREAMS_DOWN,
                       .up = TENSOR_OUTPUT_STREAMS_UP},
    [BEFORE_GUESSES] = {TENSOR_PREDICTOR_STREAMS_NORM, TENSOR_PREDICTOR_STREAMS_DOWN,
                        .up = TENSOR_PREDICTOR_STREAMS_UP},
};

bp_value spread_streams(builder *b, bp_value x) {
    bp_value ones = use_filled(b, "stream_ones", b->model->streams.count, 1, 1);
    return join_heads(b, bp_binary(b->graph, BP_OP_MUL, split_heads(b, x, 1), ones));
}

bp_value norm_streams(builder *b, bp_value streams, tensor_role role) {
    int64_t count = b->model->streams.count;
    weight_request request = {.role = role,
                              .may_be_flat = true,
                              .changes.shift = b->model->layout->centres_norms ? 1 : 0};
    bp_value scales = use_floats(b, request, count, b->model->width);
    return bp_gated_norm(b->graph, split_heads(b, streams, count), scales, 0,
                         (bp_gated_norm_params){.epsilon = b->model->epsilon});
}

static bp_value mean_of_streams(builder *b, bp_value streams) {
    int64_t count = b->model->streams.count;
    bp_value row = use_filled(b, "stream_mean", 1, count, 1 / (float)count);

    /* Every token has that same row of weights. */
    bp_shape shape = bp_shape2(bp_graph_shape(b->graph, streams).dim[1], count);
    bp_value shares = bp_view(b->graph, row, shape, bp_shape4(0, 0, 0, sizeof(float)), 0);
    return bp_weighted_sum(b->graph, streams, shares, 0);
}

stream_reading read_streams(builder *b, bp_value streams, stream_reader reader) {
    const stream_roles *roles = &readers[reader];
    int64_t count = b->model->streams.count, rank = b->model->streams.rank;
    bp_value normed = norm_streams(b, streams, roles->norm);
    bp_value flat = join_heads(b, normed);

    stream_reading reading = {0};
    weight_request down = {.role = roles->down, .rows = rank};
    if (roles->write) {
        down.joined = (joined_tensor){roles->down_write, 0, rank + count};
        weight_request write = {.role = roles->write, .rows = count, .joined = down.joined};
        write.joined.first = rank;
        reading.gates = multiply(b, flat, write, 0, count);
    }

    bp_value y = scale_by(b, multiply(b, flat, down, 0, rank), 1 / (float)count);
    y = linear(b, bp_unary(b->graph, BP_OP_SILU, y), roles->up, count * b->model->width);
    reading.mix =
        mean_of_streams(b, bp_binary(b->graph, BP_OP_GLU, split_heads(b, y, count), normed));
    return reading;
}

bp_value write_streams(builder *b, bp_value streams, bp_value gates, bp_value y) {
    int64_t count = b->model->streams.count;
    gates = split_heads(b, scale_by(b, gates, 1 / (float)count), count);
    y = bp_binary(b->graph, BP_OP_GLU, gates, split_heads(b, scale_by(b, y, 2), 1));
    return add(b, streams, join_heads(b, y));
}
