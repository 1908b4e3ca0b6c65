/* Kernels for any size, stride and type. The hot shapes of products and attention have others. */

DEVICE float apply(const node_arguments &a, float u, float v) {
    switch (a.op) {
    case BP_OP_ADD: return u + v;
    case BP_OP_SUB: return u - v;
    case BP_OP_MUL: return u * v;
    case BP_OP_DIV: return u / v;
    case BP_OP_SCALE: return u * a.params.scale.factor + a.params.scale.bias;
    case BP_OP_CLAMP:
        return u < a.params.clamp.low    ? a.params.clamp.low
               : u > a.params.clamp.high ? a.params.clamp.high
                                         : u;
    case BP_OP_SIGMOID: return 1 / (1 + expf(-u));
    case BP_OP_TANH: return tanhf(u);
    case BP_OP_EXP: return expf(u);
    case BP_OP_LOG: return logf(u);
    case BP_OP_SQRT: return sqrtf(u);
    case BP_OP_SIN: return sinf(u);
    case BP_OP_COS: return cosf(u);
    case BP_OP_SOFTPLUS: return u > 20 ? u : log1pf(expf(u));
    default: return activate(a.op, u) * v;
    }
}

PLAIN_KERNEL(elementwise) {
    wait_for_earlier_kernels();
    GRID_LOOP (i, rows_of(a.out) * a.out.shape[3]) {
        row_index at = split_row(a.out, i / a.out.shape[3]);
        int64_t column = i % a.out.shape[3];
        ((float *)a.out.address)[i] = apply(a, element(a.in[0], at, column),
                                            a.in[1].address ? element(a.in[1], at, column) : 1);
    }
}

#define EACH_ROW_OF_BLOCK(row, tensor)                                                             \
    for (int64_t row = blockIdx.x; row < rows_of(tensor); row += gridDim.x)

/* Norms, softmax, sum and mean. */
PLAIN_KERNEL(row_sums) {
    wait_for_earlier_kernels();
    const float *weight = (const float *)a.in[1].address, *bias = (const float *)a.in[2].address;
    int64_t count = a.in[0].shape[3];
    bool softmax = a.op == BP_OP_SOFTMAX;
    EACH_ROW_OF_BLOCK (row, a.out) {
        const float *x = row_at(a.in[0], split_row(a.out, row));
        float *y = (float *)a.out.address + row * a.out.shape[3], centre = softmax ? LOWEST : 0,
              total = 0;
        if (a.op >= BP_OP_LAYER_NORM) {
            BLOCK_LOOP (i, count)
                centre = softmax ? fmaxf(centre, x[i]) : centre + x[i];
            centre = softmax ? fold_block(centre, larger_value{})
                             : fold_block(centre) / (a.op == BP_OP_SUM ? 1 : count);
        }
        if (a.op >= BP_OP_SUM) {
            if (threadIdx.x == 0)
                *y = centre;
            continue;
        }
        BLOCK_LOOP (i, count)
            total += softmax ? expf(x[i] - centre) : (x[i] - centre) * (x[i] - centre);
        total = fold_block(total);
        float divisor = softmax                 ? (total == 0 ? 1 : total)
                        : a.op == BP_OP_L2_NORM ? fmaxf(sqrtf(total), a.params.epsilon)
                                                : sqrtf(total / count + a.params.epsilon);
        BLOCK_LOOP (i, count)
            y[i] = (softmax ? expf(x[i] - centre) : x[i] - centre) / divisor *
                       (weight ? weight[i] : 1) +
                   (bias ? bias[i] : 0);
    }
}

/* A warp scans its row a stretch at a time. */
PLAIN_KERNEL(cumsum) {
    wait_for_earlier_kernels();
    int64_t count = a.out.shape[3];
    WARP_LOOP (row, rows_of(a.out)) {
        const float *x = row_at(a.in[0], split_row(a.out, row));
        double carried = 0;
        for (int64_t i = lane_id(); i - lane_id() < count; i += WARP) {
            float sum = i < count ? x[i] : 0;
            for (int distance = 1; distance < WARP; distance *= 2) {
                float before = __shfl_up_sync(0xffffffff, sum, distance);
                sum += lane_id() >= distance ? before : 0;
            }
            if (i < count)
                ((float *)a.out.address)[row * count + i] = (float)(carried + sum);
            carried += __shfl_sync(0xffffffff, sum, WARP - 1);
        }
    }
}

/* Larger for what comes first. NaN is below everything, and the index settles ties. */
DEVICE unsigned long long order_key(const float *x, int64_t i, bool descending) {
    uint32_t bits = x[i] == 0 ? 0 : __float_as_uint(x[i]), key = x[i] != x[i] ? 0
                                                                 : bits >> 31 ? ~bits
                                                                              : bits | 0x80000000U;
    return (unsigned long long)(descending ? key : ~key) << 32 | (uint32_t)(INT32_MAX - i);
}

/* Also argmax. Each pass finds the best that is behind the last one found. */
PLAIN_KERNEL(top_k) {
    wait_for_earlier_kernels();
    EACH_ROW_OF_BLOCK (row, a.out) {
        const float *x = row_at(a.in[0], split_row(a.out, row));
        unsigned long long last = ~0ULL;
        for (int k = 0; k < a.out.shape[3]; k++) {
            unsigned long long best = 0;
            BLOCK_LOOP (i, a.in[0].shape[3]) {
                unsigned long long key = order_key(x, i, true);
                best = key < last && key > best ? key : best;
            }
            last = fold_block(best, larger_value{});
            if (threadIdx.x == 0)
                ((int32_t *)a.out.address)[row * a.out.shape[3] + k] = INT32_MAX - (int32_t)last;
        }
    }
}

/* Each value counts those that come before it. */
PLAIN_KERNEL(argsort) {
    wait_for_earlier_kernels();
    int64_t count = a.out.shape[3];
    GRID_LOOP (i, rows_of(a.out) * count) {
        const float *x = row_at(a.in[0], split_row(a.out, i / count));
        unsigned long long own = order_key(x, i % count, a.params.descending);
        int64_t rank = 0;
        for (int64_t j = 0; j < count; j++)
            rank += order_key(x, j, a.params.descending) > own;
        ((int32_t *)a.out.address)[i - i % count + rank] = (int32_t)(i % count);
    }
}

/* Covers ROPE_PAIRS pairs of each head. Pairs past the rope's dims are copied. */
KERNEL(rope, PLAIN_THREADS, 1, rope_arguments) {
    wait_for_earlier_kernels();
    const node_arguments &n = a.node;
    const float *factors = (const float *)n.in[2].address;
    int size = n.out.shape[3], turning = n.params.rope.dims / 2,
        pairs = min((size + 1) / 2 - a.first_pair, ROPE_PAIRS);
    GRID_LOOP (i, rows_of(n.out) * pairs) {
        row_index at = split_row(n.out, i / pairs);
        int pair = a.first_pair + (int)(i % pairs);
        bool apart = pair < turning && n.params.rope.pairing == BP_ROPE_HALVES;
        int first = apart ? pair : 2 * pair, second = min(first + (apart ? turning : 1), size - 1);
        float2 value = {row_at(n.in[0], at)[first], row_at(n.in[0], at)[second]};
        if (pair < turning)
            value = turn(value,
                         ((const int32_t *)n.in[1].address)[at.b] *
                             (a.frequencies[i % pairs] / (factors ? factors[pair] : 1)),
                         n.params.rope.magnitude);
        row_at(n.out, at)[first] = value.x;
        row_at(n.out, at)[second] = value.y;
    }
}

DEVICE int stored_block_values(uint32_t type) {
    return type == BP_TYPE_Q8_0 || type == BP_TYPE_Q4_0 ? 32 : 1;
}

DEVICE void copy_block(const operand &from, row_index source, const operand &to, row_index target,
                       int64_t block) {
    float values[32];
    int count = stored_block_values(to.type);
    bool from_blocks = from.type != BP_TYPE_F32 && from.type != BP_TYPE_F16 &&
                       from.type != BP_TYPE_BF16 && from.type != BP_TYPE_I32;
    if (from.type == BP_TYPE_I32 && to.type == BP_TYPE_I32) {
        element<int32_t>(to, target, block) = element<int32_t>(from, source, block);
        return;
    }
    for (int i = 0; i < count; i++)
        values[i] =
            from_blocks
                ? decode_value(from.type, row_at<uint8_t>(from, source), block)
                : decode_value(from.type, &element<uint8_t>(from, source, block * count + i), 0);
    encode_block(to.type, values, &element<uint8_t>(to, target, block));
}

PLAIN_KERNEL(copy) {
    wait_for_earlier_kernels();
    int64_t blocks = a.out.shape[3] / stored_block_values(a.out.type);
    GRID_LOOP (i, rows_of(a.out) * blocks)
        copy_block(a.in[0], split_row(a.out, i / blocks), a.out, split_row(a.out, i / blocks),
                   i % blocks);
}

PLAIN_KERNEL(set_rows) {
    wait_for_earlier_kernels();
    int64_t blocks = a.out.shape[3] / stored_block_values(a.out.type);
    GRID_LOOP (i, rows_of(a.in[0]) * blocks) {
        row_index at = split_row(a.in[0], i / blocks);
        int32_t id = row_at<int32_t>(a.in[1], {0, at.a, at.b})[at.c];
        if (id >= 0 && id < a.out.shape[2])
            copy_block(a.in[0], at, a.out, {at.a, at.b, id}, i % blocks);
    }
}

/* `outside` where the index is out of range. */
DEVICE float value_or(const operand &x, const int64_t (&index)[BP_RANK], float outside) {
    UNROLLED (axis, BP_RANK)
        if (index[axis] < 0 || index[axis] >= x.shape[axis])
            return outside;
    return element(x, {index[0], index[1], index[2]}, index[3]);
}

DEVICE float window_value(const node_arguments &a, row_index at, int64_t column, int64_t i,
                          int64_t j, float outside) {
    const bp_window_params &w = a.params.window;
    return value_or(a.in[0],
                    {at.a, at.b, at.c * w.stride[0] + i * w.dilation[0] - w.padding[0],
                     column * w.stride[1] + j * w.dilation[1] - w.padding[1]},
                    outside);
}

DEVICE float gathered(const node_arguments &a, row_index at, int64_t column) {
    const operand &x = a.in[0];
    const uint32_t *size = a.params.window.size, *before = a.params.pad.before;
    float result = 0;
    switch (a.op) {
    case BP_OP_GET_ROWS: {
        int32_t id = row_at<int32_t>(a.in[1], {0, at.a, at.b})[at.c];
        return id >= 0 && id < x.shape[2]
                   ? value_at(x, row_at<uint8_t>(x, {at.a, at.b, id}), column)
                   : 0;
    }
    case BP_OP_CONCAT: {
        int64_t index[BP_RANK] = {at.a, at.b, at.c, column};
        bool second = index[a.params.axis] >= x.shape[a.params.axis];
        index[a.params.axis] -= second ? x.shape[a.params.axis] : 0;
        return value_or(a.in[second], index, 0);
    }
    case BP_OP_PAD:
        return value_or(
            x, {at.a - before[0], at.b - before[1], at.c - before[2], column - before[3]}, 0);
    case BP_OP_SSM_CONV:
        for (int tap = 0; tap < a.in[1].shape[3]; tap++)
            result +=
                row_at(a.in[1], {0, 0, column})[tap] * row_at(x, {0, at.b, at.c + tap})[column];
        return result + (a.in[2].address ? ((const float *)a.in[2].address)[column] : 0);
    case BP_OP_IM2COL:
        return window_value(a, {at.a, column / size[1] / size[0], at.b}, at.c,
                            column / size[1] % size[0], column % size[1], 0);
    case BP_OP_MAX_POOL:
        result = -INFINITY;
        for (uint32_t tap = 0; tap < size[0] * size[1]; tap++)
            result =
                fmaxf(result, window_value(a, at, column, tap / size[1], tap % size[1], -INFINITY));
        return result;
    default:
        for (uint32_t tap = 0; tap < size[0] * size[1]; tap++)
            result += window_value(a, at, column, tap / size[1], tap % size[1], 0);
        return result / (size[0] * size[1]);
    }
}

/* The ops in which each output looks up a few inputs. */
PLAIN_KERNEL(gather) {
    wait_for_earlier_kernels();
    GRID_LOOP (i, rows_of(a.out) * a.out.shape[3])
        ((float *)a.out.address)[i] =
            gathered(a, split_row(a.out, i / a.out.shape[3]), i % a.out.shape[3]);
}

/* A warp for each channel, and a lane for each of its states, so that any state size works. */
PLAIN_KERNEL(ssm_scan) {
    wait_for_earlier_kernels();
    const operand &state = a.in[0];
    int64_t heads = a.out.shape[2], channels = a.out.shape[3], size = state.shape[3];
    WARP_LOOP (item, a.out.shape[0] * heads * channels) {
        int64_t s = item / channels / heads, head = item / channels % heads, p = item % channels,
                group = head / (heads / a.in[4].shape[2]);
        int64_t slot = a.in[6].address ? ((const int32_t *)a.in[6].address)[s] : s;
        for (int64_t n = lane_id(); n - lane_id() < size; n += WARP) {
            bool kept = n < size && slot >= 0 && slot < state.shape[0];
            float h = kept ? row_at(state, {slot, head, p})[n] : 0;
            for (int64_t t = 0; t < a.out.shape[1]; t++) {
                float dt = row_at(a.in[2], {0, s, t})[head], share = 0,
                      *y = row_at(a.out, {s, t, head}) + p;
                if (n < size) {
                    h = h * expf(dt * element(a.in[3], {0, 0, head}, n)) +
                        dt * row_at(a.in[1], {s, t, head})[p] * row_at(a.in[4], {s, t, group})[n];
                    share = h * row_at(a.in[5], {s, t, group})[n];
                }
                share = fold_lanes(share);
                if (lane_id() == 0)
                    *y = n ? *y + share : share;
            }
            if (kept)
                row_at(state, {slot, head, p})[n] = h;
        }
    }
}

DEVICE float warp_dot(const float *x, const operand &w, const uint8_t *row) {
    float sum = 0;
    for (int64_t i = lane_id(); i < w.shape[3]; i += WARP)
        sum += x[i] * value_at(w, row, i);
    return fold_lanes(sum);
}

/* A warp for each output, in f32. */
PLAIN_KERNEL(plain_product) {
    wait_for_earlier_kernels();
    const operand &x = a.in[0], &w = a.in[1];
    WARP_LOOP (i, rows_of(a.out) * a.out.shape[3]) {
        row_index at = split_row(a.out, i / a.out.shape[3]);
        int64_t matrix = a.op == BP_OP_MATMUL ? at.b / (x.shape[1] / w.shape[1])
                                              : row_at<int32_t>(a.in[2], {0, 0, at.b})[at.c];
        float sum = matrix >= 0 && matrix < w.shape[1]
                        ? warp_dot(row_at(x, at), w,
                                   row_at<uint8_t>(w, {at.a / (x.shape[0] / w.shape[0]), matrix,
                                                       i % a.out.shape[3]}))
                        : 0;
        if (lane_id() == 0)
            ((float *)a.out.address)[i] = sum;
    }
}
