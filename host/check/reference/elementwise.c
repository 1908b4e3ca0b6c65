/* The elementwise ops. A row of `formulas` gives one its reference, and its cases in `check`. */
#include "dense.h"

static double add(double a, double b) {
    return a + b;
}

static double subtract(double a, double b) {
    return a - b;
}

static double multiply(double a, double b) {
    return a * b;
}

static double divide(double a, double b) {
    return a / b;
}

static double scale(double x, const bp_params *params) {
    return x * params->scale.factor + params->scale.bias;
}

/* Not with fmin and fmax, which would lose a NaN. */
static double clamp(double x, const bp_params *params) {
    if (x < params->clamp.low)
        return params->clamp.low;
    return x > params->clamp.high ? params->clamp.high : x;
}

static double relu(double x) {
    return x < 0 ? 0 : x;
}

static double gelu(double x) {
    return 0.5 * x * erfc(-x / sqrt(2));
}

static double gelu_tanh(double x) {
    return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static double relu2(double x) {
    return relu(x) * relu(x);
}

static double soft_cap(double x, const bp_params *params) {
    return params->cap * tanh(x / params->cap);
}

static double clamped_swiglu(double gate, double up, const bp_params *params) {
    const float limit = params->swiglu.limit;
    const bp_params either_way = {.clamp = {-limit, limit}};
    if (gate > limit)
        gate = limit;
    return gate * sigmoid(gate * params->swiglu.alpha) * (clamp(up, &either_way) + 1);
}

static const reference_formula formulas[] = {
    {BP_OP_ADD, .binary = add},
    {BP_OP_SUB, .binary = subtract},
    {BP_OP_MUL, .binary = multiply},
    {BP_OP_DIV, .binary = divide, .needs_positive = true},
    {BP_OP_SWIGLU, .gate = silu},
    {BP_OP_GEGLU, .gate = gelu},
    {BP_OP_GEGLU_TANH, .gate = gelu_tanh},
    {BP_OP_REGLU, .gate = relu},
    {BP_OP_GLU, .gate = sigmoid},
    {BP_OP_CLAMPED_SWIGLU, .binary_with_params = clamped_swiglu, .example.swiglu = {1.702F, 1.5F}},
    {BP_OP_SCALE, .with_params = scale, .example.scale = {-1.75F, 0.3F}},
    {BP_OP_CLAMP, .with_params = clamp, .example.clamp = {-1, 2.5F}},
    {BP_OP_RELU, .unary = relu},
    {BP_OP_GELU, .unary = gelu},
    {BP_OP_GELU_TANH, .unary = gelu_tanh},
    {BP_OP_SILU, .unary = silu},
    {BP_OP_SIGMOID, .unary = sigmoid},
    {BP_OP_TANH, .unary = tanh},
    {BP_OP_EXP, .unary = exp, .never_cancels = true, .widest = 80},
    {BP_OP_LOG, .unary = log, .needs_positive = true},
    {BP_OP_SQRT, .unary = sqrt, .needs_positive = true},
    {BP_OP_SIN, .unary = sin, .widest = 5},
    {BP_OP_COS, .unary = cos, .widest = 5},
    {BP_OP_SOFTPLUS, .unary = softplus},
    {BP_OP_RELU2, .unary = relu2},
    {BP_OP_SOFT_CAP, .with_params = soft_cap, .example.cap = 3},
};

static int count_inputs(const reference_formula *formula) {
    return formula->binary || formula->binary_with_params || formula->gate ? 2 : 1;
}

const reference_formula *reference_formula_at(int input_count, uint32_t index) {
    uint32_t passed = 0;
    for (size_t i = 0; i < COUNT_OF(formulas); i++) {
        if (count_inputs(&formulas[i]) != input_count)
            continue;
        if (passed == index)
            return &formulas[i];
        passed++;
    }
    return NULL;
}

static const reference_formula *find_formula(uint32_t op) {
    for (size_t i = 0; i < COUNT_OF(formulas); i++)
        if (formulas[i].op == op)
            return &formulas[i];
    return NULL;
}

static double apply(const reference_formula *formula, const bp_params *params, double a, double b) {
    if (formula->unary)
        return formula->unary(a);
    if (formula->with_params)
        return formula->with_params(a, params);
    if (formula->binary_with_params)
        return formula->binary_with_params(a, b, params);
    if (formula->gate)
        return formula->gate(a) * b;
    return formula->binary(a, b);
}

static void elementwise(const operands *node) {
    const reference_formula *formula = find_formula(node->op);
    dense first = node->in[0], second = node->in[count_inputs(formula) - 1];

    EACH_ROW (node->y) {
        const double *u = row(first, a, b, c), *v = row(second, a, b, c);
        double *y = row(node->y, a, b, c);
        EACH (d, node->y.shape[3])
            y[d] = apply(formula, node->params, u[d % first.shape[3]], v[d % second.shape[3]]);
    }
}

const reference_op *find_elementwise_op(uint32_t op) {
    static const reference_op any_of_them = {.compute = elementwise};
    return find_formula(op) ? &any_of_them : NULL;
}
