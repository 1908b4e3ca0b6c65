/* Every op's name, operands and shape rule. This is the one place where nodes are checked. */
#include <math.h>
#include <strings.h>

#include "graph.h"

/* Keeps every byte offset far from overflow. */
#define MOST_VALUES ((int64_t)1 << 48)

typedef struct {
    const bp_node *node;
    const bp_params *params;
    const bp_tensor *in[BP_MAX_INPUTS]; /* null where absent */
    const bp_tensor *target;            /* the state that it writes, if any */
    uint32_t type;                      /* out: of a new output; f32 at first */
    int64_t *shape;                     /* out: that of the first input at first */
    bp_error *error;
} node_check;

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(check->error, BP_INVALID, __VA_ARGS__);                                    \
    } while (0)

static bool has_shape(const bp_tensor *tensor, int64_t a, int64_t b, int64_t c, int64_t d) {
    return !tensor || (tensor->shape[0] == a && tensor->shape[1] == b && tensor->shape[2] == c &&
                       tensor->shape[3] == d);
}

static bool is_float(uint32_t type) {
    return type == BP_TYPE_F32 || type == BP_TYPE_F16 || type == BP_TYPE_BF16;
}

static bool can_store(uint32_t type) {
    return is_float(type) || type == BP_TYPE_Q8_0 || type == BP_TYPE_Q4_0;
}

static bool one_or(int64_t size, int64_t other) {
    return size == 1 || size == other;
}

static bp_status check_matmul(node_check *check) {
    const int64_t *x = check->in[0]->shape, *w = check->in[1]->shape;
    REQUIRE(x[3] == w[3], "the rows of x and of the weight differ in length");
    REQUIRE(x[0] % w[0] == 0 && x[1] % w[1] == 0,
            "the weight's batch sizes must divide those of x");
    check->shape[3] = w[2];
    return BP_OK;
}

static bp_status check_matmul_indexed(node_check *check) {
    const int64_t *x = check->in[0]->shape, *w = check->in[1]->shape, *ids = check->in[2]->shape;
    REQUIRE(x[0] == 1 && w[0] == 1 && x[3] == w[3] && has_shape(check->in[2], 1, 1, x[1], ids[3]) &&
                one_or(x[2], ids[3]),
            "expected x [tokens, 1 or used, K], experts [experts, N, K] and ids [tokens, used]");
    check->shape[2] = ids[3];
    check->shape[3] = w[2];
    return BP_OK;
}

static bp_status check_attention(node_check *check) {
    const int64_t *q = check->in[0]->shape, *k = check->in[1]->shape, *v = check->in[2]->shape,
                  *table = check->in[3]->shape;
    const bp_tensor *mask = check->in[4];
    const bp_attention_params *params = &check->params->attention;
    REQUIRE(q[0] == 1 && q[3] == k[3] && has_shape(check->in[2], k[0], k[1], k[2], v[3]),
            "expected q [tokens, heads, D], k [pages, kv heads, rows, D] and v [pages, kv heads, "
            "rows, DV]");
    REQUIRE(q[2] % k[1] == 0, "the kv heads must divide the query heads");
    REQUIRE(can_store(check->in[1]->type) && can_store(check->in[2]->type),
            "k and v must be f32, f16, bf16, q8_0 or q4_0");
    REQUIRE(table[0] == 1 && table[1] == 1 && table[3] > 3,
            "expected sequences [count, 3 + pages]");
    REQUIRE((table[3] - 3) * k[2] <= INT32_MAX, "a sequence has too many positions");
    REQUIRE(!mask ||
                (mask->shape[0] == 1 && one_or(mask->shape[1], q[2]) && mask->shape[2] == q[1]),
            "expected a mask [1 or heads, tokens, positions]");
    REQUIRE(has_shape(check->in[5], 1, 1, 1, q[2]), "expected sinks [heads]");
    REQUIRE(isfinite(params->scale) && isfinite(params->soft_cap) && params->soft_cap >= 0 &&
                params->causal <= 1 && params->window <= INT32_MAX,
            "the scale, soft cap, causal flag or window is out of range");
    check->shape[3] = v[3];
    return BP_OK;
}

static bp_status check_broadcast(node_check *check) {
    for (int axis = 0; axis < BP_RANK; axis++) {
        int64_t a = check->in[0]->shape[axis], b = check->in[1]->shape[axis];
        REQUIRE(a == 1 || one_or(b, a), "the shapes don't broadcast");
        check->shape[axis] = MAX(a, b);
    }
    return BP_OK;
}

static bp_status check_clamp(node_check *check) {
    REQUIRE(check->params->clamp.low <= check->params->clamp.high,
            "the low bound is above the high one");
    return BP_OK;
}

static bp_status check_norm(node_check *check) {
    REQUIRE(has_shape(check->in[1], 1, 1, 1, check->shape[3]) &&
                has_shape(check->in[2], 1, 1, 1, check->shape[3]),
            "the weight and bias must be one row as long as those of x");
    REQUIRE(check->params->epsilon >= 0, "epsilon is negative");
    return BP_OK;
}

static bp_status check_reduce(node_check *check) {
    check->shape[3] = 1;
    return BP_OK;
}

static bp_status check_order(node_check *check) {
    uint32_t op = check->node->op;
    check->type = BP_TYPE_I32;
    REQUIRE(op != BP_OP_ARGSORT || check->params->descending <= 1, "descending must be 0 or 1");
    REQUIRE(op != BP_OP_TOP_K ||
                (check->params->count >= 1 && check->params->count <= check->shape[3]),
            "the count must be from 1 to the row's length");
    if (op != BP_OP_ARGSORT)
        check->shape[3] = op == BP_OP_TOP_K ? check->params->count : 1;
    return BP_OK;
}

static bp_status check_rope(node_check *check) {
    const bp_rope_params *params = &check->params->rope;
    REQUIRE(check->shape[0] == 1 && has_shape(check->in[1], 1, 1, 1, check->shape[1]),
            "expected x [tokens, heads, D] and positions [tokens]");
    REQUIRE(params->dims >= 2 && params->dims % 2 == 0 && params->dims <= check->shape[3],
            "dims must be even, and at most the head size");
    REQUIRE(has_shape(check->in[2], 1, 1, 1, params->dims / 2), "expected factors [dims / 2]");
    REQUIRE(params->pairing <= BP_ROPE_HALVES && params->base > 0 && params->position_scale > 0 &&
                params->magnitude > 0 && params->ramp_start <= params->ramp_end,
            "the pairing, base, position scale, magnitude or ramp is out of range");
    return BP_OK;
}

static bp_status check_copy(node_check *check) {
    uint32_t from = check->in[0]->type, to = check->params->type;
    const int64_t *shape = check->shape;
    bool with_integers = from == BP_TYPE_I32 || to == BP_TYPE_I32;
    bool allowed = with_integers ? from == to || from == BP_TYPE_F32 || to == BP_TYPE_F32
                                 : is_float(to) || (can_store(to) && is_float(from));
    REQUIRE(allowed, "it cannot convert %s to %s", bp_type_name(from),
            bp_type_name(to) ? bp_type_name(to) : "an unknown type");
    REQUIRE(!check->target || (check->target->type == to &&
                               has_shape(check->target, shape[0], shape[1], shape[2], shape[3])),
            "the target has another shape or type");
    check->type = to;
    return BP_OK;
}

static bp_status check_get_rows(node_check *check) {
    const int64_t *ids = check->in[1]->shape;
    REQUIRE(ids[0] == 1 && one_or(ids[1], check->shape[0]) && one_or(ids[2], check->shape[1]),
            "for a table [A, B, rows, D], expected ids [1 or A, 1 or B, count]");
    check->shape[2] = ids[3];
    return BP_OK;
}

static bp_status check_set_rows(node_check *check) {
    const bp_tensor *table = check->target;
    REQUIRE(table && can_store(table->type) && table->stride[3] == bp_block_bytes(table->type),
            "the target must be f32, f16, bf16, q8_0 or q4_0 state with contiguous rows");
    REQUIRE(has_shape(check->in[0], table->shape[0], table->shape[1], check->in[1]->shape[3],
                      table->shape[3]),
            "for a table [A, B, rows, D], expected rows [A, B, count, D]");
    return check_get_rows(check);
}

static bp_status check_concat(node_check *check) {
    uint32_t joined = check->params->axis;
    REQUIRE(joined < BP_RANK, "there is no axis %u", joined);
    for (uint32_t axis = 0; axis < BP_RANK; axis++)
        REQUIRE(axis == joined || check->shape[axis] == check->in[1]->shape[axis],
                "the other axes must be alike");
    check->shape[joined] += check->in[1]->shape[joined];
    return BP_OK;
}

static bp_status check_pad(node_check *check) {
    for (int axis = 0; axis < BP_RANK; axis++)
        check->shape[axis] +=
            (int64_t)check->params->pad.before[axis] + check->params->pad.after[axis];
    return BP_OK;
}

static bp_status check_weighted_sum(node_check *check) {
    const int64_t *x = check->in[0]->shape;
    REQUIRE(x[0] == 1 && has_shape(check->in[1], 1, 1, x[1], x[2]) &&
                has_shape(check->in[2], 1, 1, x[1], x[3]),
            "expected x [tokens, U, N], weights [tokens, U] and an addend [tokens, N]");
    check->shape[1] = 1;
    check->shape[2] = x[1];
    return BP_OK;
}

static bp_status check_ssm_conv(node_check *check) {
    int64_t channels = check->shape[3], width = check->in[1]->shape[3];
    REQUIRE(check->shape[0] == 1 && has_shape(check->in[1], 1, 1, channels, width) &&
                has_shape(check->in[2], 1, 1, 1, channels) && width <= check->shape[2],
            "expected x [sequences, width - 1 + tokens, C], weight [C, width] and bias [C]");
    check->shape[2] -= width - 1;
    return BP_OK;
}

static bp_status check_ssm_scan(node_check *check) {
    const int64_t *state = check->in[0]->shape, *x = check->in[1]->shape, *a = check->in[3]->shape;
    int64_t groups = check->in[4]->shape[2];
    REQUIRE(check->in[0]->role == BP_ROLE_STATE && bp_tensor_is_contiguous(check->in[0]),
            "the state must be a contiguous view of state");
    for (int i = 1; i < BP_MAX_INPUTS; i++)
        REQUIRE(!check->in[i] || check->in[i]->base != check->in[0]->base,
                "an input shares the state's memory");
    REQUIRE(x[2] == state[1] && x[3] == state[2] && has_shape(check->in[2], 1, x[0], x[1], x[2]) &&
                has_shape(check->in[3], 1, 1, x[2], a[3]) && one_or(a[3], state[3]),
            "expected state [slots, H, P, N], x [S, T, H, P], dt [S, T, H] and a [H, 1 or N]");
    REQUIRE(has_shape(check->in[4], x[0], x[1], groups, state[3]) &&
                has_shape(check->in[5], x[0], x[1], groups, state[3]) && x[2] % groups == 0,
            "expected b and c [S, T, groups, N], with groups dividing H");
    REQUIRE(check->in[6] ? has_shape(check->in[6], 1, 1, 1, x[0]) : x[0] <= state[0],
            "expected slots [S], or a slot of state for each sequence");
    memcpy(check->shape, x, BP_RANK * sizeof *x);
    return BP_OK;
}

static bp_status check_window(node_check *check) {
    const bp_window_params *window = &check->params->window;
    bool is_pool = check->node->op != BP_OP_IM2COL;
    int64_t steps[2];
    for (int i = 0; i < 2; i++) {
        REQUIRE(window->size[i] && window->stride[i] && window->dilation[i],
                "a size, stride or dilation is 0");
        REQUIRE((window->size[i] | window->stride[i] | window->dilation[i] | window->padding[i]) <
                    1 << 15,
                "a size, stride, dilation or padding is 32768 or more");
        REQUIRE(!is_pool || (window->dilation[i] == 1 && window->padding[i] < window->size[i]),
                "a pool takes no dilation, and padding smaller than its window");
        int64_t spare = check->shape[2 + i] + 2 * (int64_t)window->padding[i] -
                        ((int64_t)(window->size[i] - 1) * window->dilation[i] + 1);
        REQUIRE(spare >= 0, "the window is larger than the padded image");
        steps[i] = spare / window->stride[i] + 1;
    }
    if (!is_pool)
        check->shape[3] = check->shape[1] * window->size[0] * window->size[1];
    memcpy(check->shape + (is_pool ? 2 : 1), steps, sizeof steps);
    return BP_OK;
}

/* `operands` has a letter for each input: F is f32, I is i32 and W is any type but i32, all with
 * contiguous rows; S is f32 and A is any type, with any strides. Lower case is optional. */
typedef struct {
    uint32_t op;
    uint32_t params_size;
    const char *name;
    const char *operands;
    bp_status (*check)(node_check *check);
} op_rule;

static const op_rule rules[] = {
    {BP_OP_MATMUL, 0, "matmul", "FW", check_matmul},
    {BP_OP_MATMUL_INDEXED, 0, "matmul_indexed", "FWI", check_matmul_indexed},
    {BP_OP_ATTENTION, sizeof(bp_attention_params), "attention", "FWWIff", check_attention},
    {BP_OP_ADD, 0, "add", "SS", check_broadcast},
    {BP_OP_SUB, 0, "sub", "SS", check_broadcast},
    {BP_OP_MUL, 0, "mul", "SS", check_broadcast},
    {BP_OP_DIV, 0, "div", "SS", check_broadcast},
    {BP_OP_SWIGLU, 0, "swiglu", "SS", check_broadcast},
    {BP_OP_GEGLU, 0, "geglu", "SS", check_broadcast},
    {BP_OP_GEGLU_TANH, 0, "geglu_tanh", "SS", check_broadcast},
    {BP_OP_REGLU, 0, "reglu", "SS", check_broadcast},
    {BP_OP_SCALE, sizeof(bp_scale_params), "scale", "S", NULL},
    {BP_OP_CLAMP, sizeof(bp_clamp_params), "clamp", "S", check_clamp},
    {BP_OP_RELU, 0, "relu", "S", NULL},
    {BP_OP_GELU, 0, "gelu", "S", NULL},
    {BP_OP_GELU_TANH, 0, "gelu_tanh", "S", NULL},
    {BP_OP_SILU, 0, "silu", "S", NULL},
    {BP_OP_SIGMOID, 0, "sigmoid", "S", NULL},
    {BP_OP_TANH, 0, "tanh", "S", NULL},
    {BP_OP_EXP, 0, "exp", "S", NULL},
    {BP_OP_LOG, 0, "log", "S", NULL},
    {BP_OP_SQRT, 0, "sqrt", "S", NULL},
    {BP_OP_SIN, 0, "sin", "S", NULL},
    {BP_OP_COS, 0, "cos", "S", NULL},
    {BP_OP_SOFTPLUS, 0, "softplus", "S", NULL},
    {BP_OP_RMS_NORM, sizeof(float), "rms_norm", "Ff", check_norm},
    {BP_OP_L2_NORM, sizeof(float), "l2_norm", "F", check_norm},
    {BP_OP_LAYER_NORM, sizeof(float), "layer_norm", "Fff", check_norm},
    {BP_OP_SOFTMAX, 0, "softmax", "F", NULL},
    {BP_OP_SUM, 0, "sum", "F", check_reduce},
    {BP_OP_MEAN, 0, "mean", "F", check_reduce},
    {BP_OP_CUMSUM, 0, "cumsum", "F", NULL},
    {BP_OP_ARGMAX, 0, "argmax", "F", check_order},
    {BP_OP_TOP_K, sizeof(uint32_t), "top_k", "F", check_order},
    {BP_OP_ARGSORT, sizeof(uint32_t), "argsort", "F", check_order},
    {BP_OP_WEIGHTED_SUM, 0, "weighted_sum", "FFf", check_weighted_sum},
    {BP_OP_ROPE, sizeof(bp_rope_params), "rope", "FIf", check_rope},
    {BP_OP_COPY, sizeof(uint32_t), "copy", "A", check_copy},
    {BP_OP_GET_ROWS, 0, "get_rows", "WI", check_get_rows},
    {BP_OP_SET_ROWS, 0, "set_rows", "FI", check_set_rows},
    {BP_OP_CONCAT, sizeof(uint32_t), "concat", "SS", check_concat},
    {BP_OP_PAD, sizeof(bp_pad_params), "pad", "S", check_pad},
    {BP_OP_SSM_CONV, 0, "ssm_conv", "FFf", check_ssm_conv},
    {BP_OP_SSM_SCAN, 0, "ssm_scan", "FFFFFFi", check_ssm_scan},
    {BP_OP_IM2COL, sizeof(bp_window_params), "im2col", "S", check_window},
    {BP_OP_MAX_POOL, sizeof(bp_window_params), "max_pool", "S", check_window},
    {BP_OP_AVG_POOL, sizeof(bp_window_params), "avg_pool", "S", check_window},
};

static const op_rule *rule_for(uint32_t op) {
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].op == op)
            return &rules[i];
    return NULL;
}

const char *bp_op_name(uint32_t op) {
    const op_rule *rule = rule_for(op);
    return rule ? rule->name : NULL;
}

uint32_t bp_op_by_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (strcasecmp(rules[i].name, name) == 0)
            return rules[i].op;
    return 0;
}

const char *nearest_op_name(const char *name) {
    const char *nearest = rules[0].name;
    for (size_t i = 1; i < COUNT_OF(rules); i++)
        if (edit_distance(name, rules[i].name) < edit_distance(name, nearest))
            nearest = rules[i].name;
    return nearest;
}

const char *bp_type_name(uint32_t type) {
    return type_name(type);
}

shape_text format_shape(const int64_t shape[BP_RANK]) {
    shape_text result = {"["};
    int axis = 0;
    while (axis < BP_RANK - 1 && shape[axis] == 1)
        axis++;
    for (; axis < BP_RANK; axis++) {
        size_t used = strlen(result.text);
        format_into(result.text + used, sizeof result.text - used, "%jd%s", (intmax_t)shape[axis],
                    axis == BP_RANK - 1 ? "]" : ", ");
    }
    return result;
}

bp_status describe_tensor(bp_tensor *tensor, uint32_t type, bp_shape shape, bp_error *error) {
    int64_t block = bp_block_values(type), values = 1;
    if (!block && bp_type_name(type))
        return FAIL(error, BP_UNSUPPORTED, "the type %s isn't supported", bp_type_name(type));
    if (!block)
        return FAIL(error, BP_UNSUPPORTED, "type number %u is unknown", type);
    for (int axis = 0; axis < BP_RANK; axis++) {
        if (shape.dim[axis] < 1 || shape.dim[axis] > MIN(INT32_MAX, MOST_VALUES / values))
            return FAIL(error, BP_INVALID, "the shape %s is empty or too large",
                        format_shape(shape.dim).text);
        values *= shape.dim[axis];
    }
    if (shape.dim[3] % block)
        return FAIL(error, BP_INVALID,
                    "rows of %s hold a multiple of %d values, but the shape is %s",
                    bp_type_name(type), (int)block, format_shape(shape.dim).text);
    *tensor = (bp_tensor){.type = type, .size = (uint64_t)bp_row_bytes(type, values)};
    memcpy(tensor->shape, shape.dim, sizeof shape.dim);
    tensor->stride[3] = bp_block_bytes(type);
    tensor->stride[2] = bp_row_bytes(type, shape.dim[3]);
    tensor->stride[1] = tensor->stride[2] * shape.dim[2];
    tensor->stride[0] = tensor->stride[1] * shape.dim[1];
    return BP_OK;
}

static bp_status check_operand(node_check *check, int index, char letter) {
    const bp_tensor *tensor = check->in[index];
    bool optional = letter >= 'a';
    int kind = optional ? letter - 'a' + 'A' : letter;
    REQUIRE(letter || !tensor, "it takes no input %d", index);
    REQUIRE(tensor || !letter || optional, "input %d is missing", index);
    if (!tensor || kind == 'A')
        return BP_OK;
    REQUIRE(kind == 'W' ? tensor->type != BP_TYPE_I32
                        : tensor->type == (kind == 'I' ? BP_TYPE_I32 : BP_TYPE_F32),
            "input %d can't be %s", index, bp_type_name(tensor->type));
    REQUIRE(kind == 'S' || tensor->stride[3] == bp_block_bytes(tensor->type),
            "the rows of input %d must be contiguous; copy it first", index);
    return BP_OK;
}

/* Whether two elements might share bytes. It passes any transposed slice of a contiguous tensor. */
static bool may_overlap_itself(const bp_tensor *view) {
    int64_t steps[BP_RANK] = {view->shape[0], view->shape[1], view->shape[2],
                              view->shape[3] / bp_block_values(view->type)};
    for (int axis = 0; axis < BP_RANK; axis++) {
        int64_t inner_span = bp_block_bytes(view->type);
        for (int other = 0; other < BP_RANK; other++)
            if (other != axis && view->stride[other] <= view->stride[axis])
                inner_span += (steps[other] - 1) * view->stride[other];
        if (steps[axis] > 1 && view->stride[axis] < inner_span)
            return true;
    }
    return false;
}

static bp_status check_target(node_check *check) {
    uint32_t op = check->node->op;
    REQUIRE(op == BP_OP_COPY || op == BP_OP_SET_ROWS, "it makes its own output");
    REQUIRE(check->target->role == BP_ROLE_STATE, "only state can be written in place");
    REQUIRE(!may_overlap_itself(check->target), "the target's elements overlap each other");
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        REQUIRE(!check->in[i] || check->in[i]->base != check->target->base,
                "input %d shares the target's memory; copy it first", i);
    return BP_OK;
}

static bp_status apply_rule(node_check *check, const op_rule *rule) {
    const bp_node *node = check->node;
    size_t operand_count = strlen(rule->operands);
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        TRY(check_operand(check, i, (char)((size_t)i < operand_count ? rule->operands[i] : 0)));
    REQUIRE(node->precision <= (node->op <= BP_OP_ATTENTION ? BP_PRECISION_Q8 : 0),
            "it takes no precision %u", node->precision);
    REQUIRE(!node->reserved && all_zero((const char *)&node->params + rule->params_size,
                                        sizeof node->params - rule->params_size),
            "parameters that it doesn't use must be zero");
    if (check->target)
        TRY(check_target(check));
    return rule->check ? rule->check(check) : BP_OK;
}

bp_status validate_node(const bp_node *node, const bp_tensor *tensors, bp_tensor *output,
                        bp_error *error) {
    const op_rule *rule = rule_for(node->op);
    if (!rule)
        return FAIL(error, BP_UNSUPPORTED, "op number %u is unknown", node->op);
    bp_shape shape = shape_of(&tensors[node->input[0]]);
    node_check check = {.node = node,
                        .params = &node->params,
                        .target = node->output ? &tensors[node->output] : NULL,
                        .shape = shape.dim,
                        .error = error};
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        check.in[i] = node->input[i] ? &tensors[node->input[i]] : NULL;
    bp_status status = apply_rule(&check, rule);
    if (status == BP_OK && !node->output)
        status = describe_tensor(output, check.type, shape, error);
    if (status == BP_OK)
        return BP_OK;
    char call[400] = "";
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        if (check.in[i])
            format_into(call + strlen(call), sizeof call - strlen(call), "%s%s %s",
                        *call ? ", " : "", bp_type_name(check.in[i]->type),
                        format_shape(check.in[i]->shape).text);
    return WITH_CONTEXT(status, error, "%s(%s)", rule->name, call);
}
