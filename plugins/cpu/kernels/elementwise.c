/* The elementwise ops. A row of ELEMENTWISE_OPS is all that this plugin needs to run one. */
#include "level.h"

INLINE vfloat relu_of(vfloat x) {
    return choose(x < 0, splat(0), x);
}

/* (1 + tanh(z)) / 2 is sigmoid(2z), so the constants are twice the usual ones. */
INLINE vfloat gelu_tanh_of(vfloat x) {
    return x * sigmoid_of(x * fma_of(x * x, splat(0.0713548163F), splat(1.5957691216F)));
}

INLINE vfloat clamp_of(vfloat x, bp_clamp_params range) {
    vfloat below_high = choose(x > range.high, splat(range.high), x);
    return choose(x < range.low, splat(range.low), below_high);
}

INLINE vfloat clamped_swiglu_of(vfloat gate, vfloat up, bp_swiglu_params params) {
    gate = clamp_of(gate, (bp_clamp_params){-INFINITY, params.limit});
    up = clamp_of(up, (bp_clamp_params){-params.limit, params.limit});
    return gate * sigmoid_of(gate * params.alpha) * (up + 1);
}

/* The normal distribution's tail is by formula 26.2.17 of Abramowitz and Stegun, which errs by less
 * than 7.5e-8. The terms include its 1 / sqrt(2 pi). */
INLINE vfloat gelu_of(vfloat x) {
    static const float terms[] = {0.530702714F, -0.726576013F, 0.710706871F, -0.142248368F,
                                  0.127414796F};
    vfloat t = 1 / fma_of(choose(x < 0, -x, x), splat(0.2316419F), splat(1));
    vfloat series = splat(terms[0]);
    UNROLLED (i, (int64_t)COUNT_OF(terms) - 1)
        series = fma_of(series, t, splat(terms[i + 1]));

    vfloat tail = series * t * exp_of(x * x * -0.5F);
    return x * choose(x < 0, tail, 1 - tail);
}

/* max(x, 0) + log(1 + u) for u = exp(-|x|). The logarithm is 2 atanh(u / (2 + u)), whose series
 * converges quickly, as that ratio is at most a third. */
INLINE vfloat softplus_of(vfloat x) {
    vfloat u = exp_of(choose(x > 0, -x, x));
    vfloat ratio = u / (2 + u);

    vfloat series = splat(0);
    UNROLLED (i, 7)
        series = fma_of(series, ratio * ratio, splat(2.0F / (float)(13 - 2 * i)));
    return fma_of(series, ratio, relu_of(x));
}

/* Each row gives an op's name after BP_OP_, and its result from the inputs `a` and `b` and the
 * node's `params`. The inputs are vfloats in a row of VECTORS, and floats in a row of SCALARS. */
#define ELEMENTWISE_OPS(VECTORS, SCALARS)                                                          \
    VECTORS(ADD, (a + b))                                                                          \
    VECTORS(SUB, (a - b))                                                                          \
    VECTORS(MUL, (a * b))                                                                          \
    VECTORS(DIV, (a / b))                                                                          \
    VECTORS(SWIGLU, (silu_of(a) * b))                                                              \
    VECTORS(GEGLU, (gelu_of(a) * b))                                                               \
    VECTORS(GEGLU_TANH, (gelu_tanh_of(a) * b))                                                     \
    VECTORS(REGLU, (relu_of(a) * b))                                                               \
    VECTORS(GLU, (sigmoid_of(a) * b))                                                              \
    VECTORS(CLAMPED_SWIGLU, clamped_swiglu_of(a, b, params.swiglu))                                \
    VECTORS(SCALE, (a * params.scale.factor + params.scale.bias))                                  \
    VECTORS(CLAMP, clamp_of(a, params.clamp))                                                      \
    VECTORS(RELU, relu_of(a))                                                                      \
    VECTORS(GELU, gelu_of(a))                                                                      \
    VECTORS(GELU_TANH, gelu_tanh_of(a))                                                            \
    VECTORS(SILU, silu_of(a))                                                                      \
    VECTORS(SIGMOID, sigmoid_of(a))                                                                \
    VECTORS(TANH, tanh_of(a))                                                                      \
    VECTORS(EXP, exp_of(a))                                                                        \
    SCALARS(LOG, logf(a))                                                                          \
    SCALARS(SQRT, sqrtf(a))                                                                        \
    SCALARS(SIN, sinf(a))                                                                          \
    SCALARS(COS, cosf(a))                                                                          \
    VECTORS(SOFTPLUS, softplus_of(a))                                                              \
    VECTORS(RELU2, (relu_of(a) * relu_of(a)))                                                      \
    VECTORS(SOFT_CAP, (tanh_of(a / params.cap) * params.cap))

#define MAYBE_UNUSED __attribute__((unused))

/* The parameters are copied, or else each store would make the compiler read them again. */
#define DEFINE_ON_VECTORS(name, result)                                                            \
    static void run_##name(const bp_params *given, const float *first, const float *second,        \
                           float *y, int64_t count) {                                              \
        MAYBE_UNUSED const bp_params params = *given;                                              \
        EACH_VECTOR_OF (count) {                                                                   \
            vfloat a = load_some(first + i, count - i, 0);                                         \
            MAYBE_UNUSED vfloat b = load_some(second + i, count - i, 1);                           \
            store_some(y + i, result, count - i);                                                  \
        }                                                                                          \
    }

#define DEFINE_ON_SCALARS(name, result)                                                            \
    static void run_##name(const bp_params *given, const float *first, const float *second,        \
                           float *y, int64_t count) {                                              \
        MAYBE_UNUSED const bp_params params = *given;                                              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            float a = first[i];                                                                    \
            MAYBE_UNUSED float b = second[i];                                                      \
            y[i] = result;                                                                         \
        }                                                                                          \
    }

ELEMENTWISE_OPS(DEFINE_ON_VECTORS, DEFINE_ON_SCALARS)

elementwise_kernel *LEVEL(for_elementwise_op)(uint32_t op) {
#define LIST_KERNEL(name, result) [BP_OP_##name] = run_##name,
    static elementwise_kernel *const by_op[] = {ELEMENTWISE_OPS(LIST_KERNEL, LIST_KERNEL)};
    return op < COUNT_OF(by_op) ? by_op[op] : NULL;
}

void LEVEL(scale)(const bp_params *params, const float *a, const float *b, float *y,
                  int64_t count) {
    run_SCALE(params, a, b, y, count);
}
