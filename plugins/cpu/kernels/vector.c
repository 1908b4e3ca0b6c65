/* Kernels over contiguous runs of floats, and this level's table. */
#include "simd.h"

#define EACH_VECTOR_OF(count) for (int64_t i = 0; i < (count); i += LANES)

void LEVEL(decode)(uint32_t type, const void *row, float *values, int64_t count) {
    int64_t i = 0;
    if (type == BP_TYPE_F32) {
        memcpy(values, row, (size_t)count * sizeof(float));
        return;
    }
    for (; type == BP_TYPE_F16 && i + LANES <= count; i += LANES)
        store(values + i, load_f16((const uint16_t *)row + i));
    if (i < count)
        decode_values(type, (const uint16_t *)row + i, values + i, count - i);
}

static void encode(uint32_t type, const float *values, void *row, int64_t count) {
    int64_t i = 0;
    if (type == BP_TYPE_F32) {
        memcpy(row, values, (size_t)count * sizeof(float));
        return;
    }
    for (; type == BP_TYPE_F16 && i + LANES <= count; i += LANES)
        store_f16((uint16_t *)row + i, load(values + i));
    if (i < count)
        encode_values(type, values + i, (uint16_t *)row + i, count - i);
}

INLINE vfloat sigmoid_of(vfloat x) {
    return 1 / (1 + exp_of(-x));
}
INLINE vfloat silu_of(vfloat x) {
    return x / (1 + exp_of(-x));
}
INLINE vfloat relu_of(vfloat x) {
    return choose(x < 0, splat(0), x);
}
INLINE vfloat gelu_tanh_of(vfloat x) {
    return x * sigmoid_of(x * fma_of(x * x, splat(0.0713548163F), splat(1.5957691216F)));
}

static float gelu(float x) {
    return 0.5F * x * erfcf(-x * 0.70710678F);
}

/* `u` and `v` are a vector of each input. An op of one input has it in both. */
#define MAP(op, expression)                                                                        \
    case op:                                                                                       \
        EACH_VECTOR_OF (count) {                                                                   \
            vfloat u = load_some(a + i, count - i, 0), v = load_some(b + i, count - i, 1);         \
            (void)v;                                                                               \
            store_some(y + i, expression, count - i);                                              \
        }                                                                                          \
        break
#define MAP_EACH(op, expression)                                                                   \
    case op:                                                                                       \
        for (int64_t i = 0; i < count; i++)                                                        \
            y[i] = expression;                                                                     \
        break

static void elementwise(const bp_node *node, const float *a, const float *b, float *y,
                        int64_t count) {
    const bp_scale_params scale = node->params.scale;
    const bp_clamp_params clamp = node->params.clamp;
    switch (node->op) {
        MAP(BP_OP_ADD, u + v);
        MAP(BP_OP_SUB, u - v);
        MAP(BP_OP_MUL, u * v);
        MAP(BP_OP_DIV, u / v);
        MAP(BP_OP_SWIGLU, silu_of(u) * v);
        MAP(BP_OP_GEGLU_TANH, gelu_tanh_of(u) * v);
        MAP(BP_OP_REGLU, relu_of(u) * v);
        MAP(BP_OP_SCALE, u * scale.factor + scale.bias);
        MAP(BP_OP_CLAMP,
            choose(u < clamp.low, splat(clamp.low), choose(u > clamp.high, splat(clamp.high), u)));
        MAP(BP_OP_RELU, relu_of(u));
        MAP(BP_OP_GELU_TANH, gelu_tanh_of(u));
        MAP(BP_OP_SILU, silu_of(u));
        MAP(BP_OP_SIGMOID, sigmoid_of(u));
        MAP(BP_OP_TANH, tanh_of(u));
        MAP(BP_OP_EXP, exp_of(u));
        MAP_EACH(BP_OP_GEGLU, gelu(a[i]) * b[i]);
        MAP_EACH(BP_OP_GELU, gelu(a[i]));
        MAP_EACH(BP_OP_LOG, logf(a[i]));
        MAP_EACH(BP_OP_SQRT, sqrtf(a[i]));
        MAP_EACH(BP_OP_SIN, sinf(a[i]));
        MAP_EACH(BP_OP_COS, cosf(a[i]));
        MAP_EACH(BP_OP_SOFTPLUS, a[i] > 20 ? a[i] : log1pf(expf(a[i])));
    default: break;
    }
}

static void normalize(const bp_node *node, const float *x, const float *weight, const float *bias,
                      float *y, int64_t count) {
    vfloat sum = splat(0), squares = splat(0);
    if (node->op == BP_OP_LAYER_NORM)
        EACH_VECTOR_OF (count)
            sum += load_some(x + i, count - i, 0);
    float mean = sum_lanes(sum) / (float)count, epsilon = node->params.epsilon;
    EACH_VECTOR_OF (count) {
        vfloat centred = load_some(x + i, count - i, mean) - mean;
        squares = fma_of(centred, centred, squares);
    }
    float factor = node->op == BP_OP_L2_NORM
                       ? 1 / fmaxf(sqrtf(sum_lanes(squares)), epsilon)
                       : 1 / sqrtf(sum_lanes(squares) / (float)count + epsilon);
    EACH_VECTOR_OF (count) {
        vfloat value = (load_some(x + i, count - i, 0) - mean) * factor;
        if (weight)
            value *= load_some(weight + i, count - i, 0);
        if (bias)
            value += load_some(bias + i, count - i, 0);
        store_some(y + i, value, count - i);
    }
}

static void softmax(const float *x, float *y, int64_t count) {
    vfloat maxima = splat(-3e38F), sums = splat(0);
    EACH_VECTOR_OF (count)
        maxima = max_of(maxima, load_some(x + i, count - i, -INFINITY));
    float largest = max_lanes(maxima);
    double total = 0;
    EACH_VECTOR_OF (count) {
        vfloat weights = exp_of(load_some(x + i, count - i, -INFINITY) - largest);
        store_some(y + i, weights, count - i);
        sums += weights;
        /* Over a whole vocabulary, a float sum would lose the small terms. */
        if (i % 1024 == 0 || i + LANES >= count) {
            total += sum_lanes(sums);
            sums = splat(0);
        }
    }
    float factor = total == 0 ? 0 : (float)(1 / total);
    EACH_VECTOR_OF (count)
        store_some(y + i, load_some(y + i, count - i, 0) * factor, count - i);
}

static void add_scaled(const float *x, float factor, float *y, int64_t count) {
    EACH_VECTOR_OF (count)
        store_some(
            y + i,
            fma_of(load_some(x + i, count - i, 0), splat(factor), load_some(y + i, count - i, 0)),
            count - i);
}

static void rotate(const bp_rope_params *rope, const float *cosines, const float *signed_sines,
                   const float *x, float *y) {
    bool halves = rope->pairing == BP_ROPE_HALVES;
    int64_t run = halves ? rope->dims / 2 : rope->dims;
    for (int64_t start = 0; start < rope->dims; start += run) {
        EACH_VECTOR_OF (run) {
            int64_t at = start + i, left = run - i;
            vfloat own = load_some(x + at, left, 0);
            vfloat partner = halves ? load_some(x + run - start + i, left, 0)
                                    : (vfloat)((vpairs)own << 32 | (vpairs)own >> 32);
            store_some(y + at,
                       fma_of(own, load_some(cosines + at, left, 0),
                              partner * load_some(signed_sines + at, left, 0)),
                       left);
        }
    }
}

static void read_memory(const char *memory, int64_t bytes, int32_t *sink) {
    enum { STREAMS = 4 };
    vuint seen = {0};
    for (int64_t at = 0; at < bytes / STREAMS; at += 64) {
        UNROLLED (stream, STREAMS) {
            __builtin_prefetch(memory + stream * (bytes / STREAMS) + at + 1024);
            seen |= load_words(memory + stream * (bytes / STREAMS) + at);
        }
    }
    *sink = max_int_lanes((vint)seen);
}

static int64_t multiply_registers(int64_t rounds, int32_t *sink) {
    enum { CHAINS = 12 };
    vint sums[CHAINS];
    UNROLLED (i, CHAINS)
        sums[i] = splat_int((int32_t)i);
    vuint weights = (vuint)splat_int(*sink & 0x01010101);
    /* Each sum feeds its own next product, so that none can be hoisted or shared. */
    for (int64_t round = 0; round < rounds; round++)
        UNROLLED (i, CHAINS)
            sums[i] = dot4(false, sums[i], weights, sums[i]);
    UNROLLED (i, CHAINS - 1)
        sums[0] ^= sums[i + 1];
    *sink = max_int_lanes(sums[0]);
    return rounds * CHAINS * LANES * 4;
}

const cpu_kernels LEVEL(kernels) = {
    .name = LEVEL_NAME,
    .lanes = LANES,
    .tile_tokens = TILE_TOKENS,
    .lead_bytes = LEAD_BYTES,
    .fetching_tiles = FETCHING_TILES,
    .product_for = LEVEL(product_for),
    .quantize = LEVEL(quantize),
    .pack_panel = LEVEL(pack_panel),
    .unpacking_for = LEVEL(unpacking_for),
    .widen = LEVEL(widen),
    .unpack = LEVEL(unpack),
    .attend = LEVEL(attend),
    .decode = LEVEL(decode),
    .encode = encode,
    .elementwise = elementwise,
    .normalize = normalize,
    .softmax = softmax,
    .add_scaled = add_scaled,
    .rotate = rotate,
    .read_memory = read_memory,
    .multiply_registers = multiply_registers,
};
