/* The table of ops, after the checks and costs that its rows name. docs/ops.md gives the meanings.
 */
#include "op_table.h"

#include <math.h>
#include <strings.h>

#include "support/util.h"
#include "tensor.h"
#include "type_table.h"

/* Products and attention --------------------------------------------------------------------- */

static bp_status check_matmul(node_check *node, bp_error *error) {
    const int64_t *x = node->inputs[0]->shape;
    const int64_t *weight = node->inputs[1]->shape;

    if (x[3] != weight[3])
        return FAIL(error, BP_INVALID, "the rows of x and of the weight differ in length");
    if (x[0] % weight[0] || x[1] % weight[1])
        return FAIL(error, BP_INVALID, "the weight's batch sizes must divide those of x");

    node->shape[3] = weight[2];
    return BP_OK;
}

static void cost_matmul(node_work *work) {
    work->multiply_adds *= (double)work->operands[1]->shape[3];
}

static bp_status check_matmul_indexed(node_check *node, bp_error *error) {
    const int64_t *x = node->inputs[0]->shape;
    const int64_t *experts = node->inputs[1]->shape;
    const bp_tensor *ids = node->inputs[2];
    int64_t used = ids->shape[3];

    if (x[0] != 1 || experts[0] != 1 || x[3] != experts[3] || !is_one_or(x[2], used) ||
        !has_shape(ids, 1, 1, x[1], used))
        return FAIL(
            error, BP_INVALID,
            "expected x [tokens, 1 or used, K], experts [experts, N, K] and ids [tokens, used]");

    node->shape[2] = used;
    node->shape[3] = experts[2];
    return BP_OK;
}

static void cost_matmul_indexed(node_work *work) {
    int64_t picks = bp_tensor_rows(work->operands[OUTPUT_OPERAND]);
    int64_t experts = work->operands[1]->shape[1];

    cost_matmul(work);
    work->shares[1] = (double)picks / (double)experts;
}

/* In a row of `sequences`. */
enum { FIELDS_BEFORE_PAGES = 3 };

static bp_status check_sequences(const int64_t *sequences, int64_t page_rows, bp_error *error) {
    int64_t pages = sequences[3] - FIELDS_BEFORE_PAGES;

    if (sequences[0] != 1 || sequences[1] != 1 || pages < 1)
        return FAIL(error, BP_INVALID, "expected sequences [count, 3 + pages]");
    if (pages * page_rows > INT32_MAX)
        return FAIL(error, BP_INVALID, "a sequence has too many positions");
    return BP_OK;
}

static bp_status check_attention_params(const bp_attention_params *params, bp_error *error) {
    if (!isfinite(params->scale) || !isfinite(params->soft_cap) || params->soft_cap < 0 ||
        params->causal > 1 || params->window > INT32_MAX)
        return FAIL(error, BP_INVALID,
                    "the scale, soft cap, causal flag or window is out of range");
    return BP_OK;
}

static bp_status check_attention(node_check *node, bp_error *error) {
    const int64_t *q = node->inputs[0]->shape;
    const bp_tensor *keys = node->inputs[1], *values = node->inputs[2];
    const int64_t *k = keys->shape;
    const bp_tensor *mask = node->inputs[4], *sinks = node->inputs[5];
    int64_t tokens = q[1], heads = q[2];

    if (q[0] != 1 || q[3] != k[3] || !has_shape(values, k[0], k[1], k[2], values->shape[3]))
        return FAIL(error, BP_INVALID,
                    "expected q [tokens, heads, D], k [pages, kv heads, rows, D] and v [pages, kv "
                    "heads, rows, DV]");
    if (heads % k[1])
        return FAIL(error, BP_INVALID, "the kv heads must divide the query heads");
    if (!find_type(keys->type)->is_writable || !find_type(values->type)->is_writable)
        return FAIL(error, BP_INVALID, "k and v must be f32, f16, bf16, q8_0 or q4_0");

    TRY(check_sequences(node->inputs[3]->shape, k[2], error));
    if (mask &&
        (mask->shape[0] != 1 || !is_one_or(mask->shape[1], heads) || mask->shape[2] != tokens))
        return FAIL(error, BP_INVALID, "expected a mask [1 or heads, tokens, positions]");
    if (!is_vector_of(sinks, heads))
        return FAIL(error, BP_INVALID, "expected sinks [heads]");
    TRY(check_attention_params(&node->params->attention, error));

    node->shape[3] = values->shape[3];
    return BP_OK;
}

static double bytes_of(const bp_tensor *tensor) {
    return (double)type_bytes(tensor->type, bp_tensor_values(tensor));
}

/* Two products over half of what a sequence can reach, at about a quarter of the rate for 8 bits.
 * The keys may be a pool that is far larger than the table of sequences can name. */
static void cost_attention(node_work *work) {
    const bp_tensor *keys = work->operands[1], *values = work->operands[2];
    const int64_t *table = work->operands[3]->shape;
    double tokens = (double)work->operands[0]->shape[1];
    double pool = (double)keys->shape[0] * (double)keys->shape[2];

    double reach = MIN((double)((table[3] - FIELDS_BEFORE_PAGES) * keys->shape[2]), pool);
    double window = work->params->attention.window;
    double seen = window > 0 ? MIN(reach, window + tokens) : reach;
    double sequences = MIN((double)table[2], tokens);

    double share = MIN(sequences * seen / pool, 1);
    work->shares[1] = share;
    work->shares[2] = share;
    work->skipped_bytes = share * (bytes_of(keys) + bytes_of(values)) / 2;
    work->multiply_adds *= 4.0 * seen;
}

static bp_status check_select_blocks(node_check *node, bp_error *error) {
    const bp_selection_params *params = &node->params->selection;
    const int64_t *q = node->inputs[0]->shape, *sequences = node->inputs[2]->shape;
    const bp_tensor *keys = node->inputs[1];

    if (q[0] != 1 || !has_shape(keys, keys->shape[0], 1, keys->shape[2], q[3]))
        return FAIL(error, BP_INVALID, "expected q [tokens, heads, D] and k [pages, 1, rows, D]");
    if (!find_type(keys->type)->is_float)
        return FAIL(error, BP_INVALID, "k must be f32, f16 or bf16");
    if (!params->block || params->block > INT32_MAX || !params->count || params->count > INT32_MAX)
        return FAIL(error, BP_INVALID, "the block or the count is out of range");
    TRY(check_sequences(sequences, keys->shape[2], error));

    node->shape[1] = 1;
    node->shape[2] = q[1];
    node->shape[3] = (sequences[3] - FIELDS_BEFORE_PAGES) * keys->shape[2];
    return BP_OK;
}

/* Each query meets one key of each block, over half of what its sequence can reach. */
static void cost_select_blocks(node_work *work) {
    const bp_tensor *q = work->operands[0], *keys = work->operands[1];
    double blocks =
        (double)work->operands[OUTPUT_OPERAND]->shape[3] / work->params->selection.block / 2;
    double sequences = (double)MIN(work->operands[2]->shape[2], q->shape[1]);

    work->shares[1] = sequences * blocks / (double)bp_tensor_rows(keys);
    work->multiply_adds += (double)bp_tensor_values(q) * blocks;
}

/* Elementwise ops ---------------------------------------------------------------------------- */

static bp_status check_broadcast(node_check *node, bp_error *error) {
    for (int axis = 0; axis < BP_RANK; axis++) {
        int64_t a = node->inputs[0]->shape[axis], b = node->inputs[1]->shape[axis];
        if (a != 1 && !is_one_or(b, a))
            return FAIL(error, BP_INVALID, "the shapes don't broadcast");
        node->shape[axis] = MAX(a, b);
    }
    return BP_OK;
}

/* Here and below, a negated comparison refuses NaN as well. */
static bp_status check_clamp(node_check *node, bp_error *error) {
    if (!(node->params->clamp.low <= node->params->clamp.high))
        return FAIL(error, BP_INVALID, "the low bound is above the high one");
    return BP_OK;
}

static bp_status check_soft_cap(node_check *node, bp_error *error) {
    if (!(node->params->cap > 0) || isinf(node->params->cap))
        return FAIL(error, BP_INVALID, "the cap must be positive and finite");
    return BP_OK;
}

static bp_status check_clamped_swiglu(node_check *node, bp_error *error) {
    if (!isfinite(node->params->swiglu.alpha) || !(node->params->swiglu.limit >= 0))
        return FAIL(error, BP_INVALID, "alpha must be finite, and the limit not negative");
    return check_broadcast(node, error);
}

/* Ops over rows ------------------------------------------------------------------------------ */

static bp_status check_norm(node_check *node, bp_error *error) {
    int64_t length = node->shape[3];

    if (!is_vector_of(node->inputs[1], length) || !is_vector_of(node->inputs[2], length))
        return FAIL(error, BP_INVALID, "the weight and bias must be one row as long as those of x");
    if (!(node->params->epsilon >= 0))
        return FAIL(error, BP_INVALID, "epsilon is negative");
    return BP_OK;
}

static bp_status check_gated_norm(node_check *node, bp_error *error) {
    const bp_gated_norm_params *params = &node->params->gated_norm;
    const int64_t *x = node->shape;
    const bp_tensor *weight = node->inputs[1], *gate = node->inputs[2];

    if (!has_shape(weight, 1, 1, weight->shape[2], x[3]) || !is_one_or(weight->shape[2], x[2]) ||
        !has_shape(gate, x[0], x[1], x[2], x[3]))
        return FAIL(error, BP_INVALID, "expected x and a gate [T, G, N], and a weight [1 or G, N]");
    if (params->activation != BP_OP_SILU && params->activation != BP_OP_SIGMOID)
        return FAIL(error, BP_INVALID, "the activation must be silu or sigmoid");
    if (!(params->epsilon >= 0) || params->gates_first > 1)
        return FAIL(error, BP_INVALID, "epsilon or gates_first is out of range");
    return BP_OK;
}

static bp_status check_reduce(node_check *node, bp_error *error) {
    (void)error;
    node->shape[3] = 1;
    return BP_OK;
}

static bp_status check_argmax(node_check *node, bp_error *error) {
    node->type = BP_TYPE_I32;
    return check_reduce(node, error);
}

static bp_status check_top_k(node_check *node, bp_error *error) {
    if (node->params->count < 1 || node->params->count > node->shape[3])
        return FAIL(error, BP_INVALID, "the count must be from 1 to the row's length");

    node->type = BP_TYPE_I32;
    node->shape[3] = node->params->count;
    return BP_OK;
}

static bp_status check_argsort(node_check *node, bp_error *error) {
    if (node->params->descending > 1)
        return FAIL(error, BP_INVALID, "descending must be 0 or 1");

    node->type = BP_TYPE_I32;
    return BP_OK;
}

static bp_status check_shortlist(node_check *node, bp_error *error) {
    enum { MOST_EXACT_IN_FLOAT = 1 << 24 };
    const int64_t *x = node->inputs[0]->shape;
    int64_t count = node->params->count;

    if (x[0] != 1 || x[1] != 1 || x[3] > MOST_EXACT_IN_FLOAT ||
        !is_vector_of(node->inputs[1], x[2]))
        return FAIL(error, BP_INVALID, "expected x [rows, at most 2^24] and scales [rows]");
    if (count < 1 || count > MIN(x[3], BP_MAX_SHORTLIST))
        return FAIL(error, BP_INVALID,
                    "the count must be from 1 to the row's length, and at most %d",
                    BP_MAX_SHORTLIST);

    node->shape[3] = 2 * count + 2;
    return BP_OK;
}

static bp_status check_routing(node_check *node, bp_error *error) {
    const bp_routing_params *params = &node->params->routing;
    const int64_t *logits = node->inputs[0]->shape;
    int64_t experts = logits[3], groups = params->groups;

    if (logits[0] != 1 || logits[1] != 1 || experts > BP_MAX_ROUTED_EXPERTS)
        return FAIL(error, BP_INVALID, "expected logits [tokens, at most %d experts]",
                    BP_MAX_ROUTED_EXPERTS);
    if (params->scoring != BP_OP_SOFTMAX && params->scoring != BP_OP_SIGMOID)
        return FAIL(error, BP_INVALID, "the scoring must be softmax or sigmoid");
    if (!groups || experts % groups || (groups > 1 && groups == experts) ||
        params->groups_used > groups)
        return FAIL(error, BP_INVALID,
                    "the groups must be equal, of two experts or more, and no fewer than are used");
    if (params->count < 1 || params->count > experts / groups * params->groups_used)
        return FAIL(error, BP_INVALID,
                    "the count must be from 1 to the experts of the groups that are used");
    if (params->normalizes > 1 || !(params->epsilon >= 0) || !isfinite(params->factor))
        return FAIL(error, BP_INVALID, "normalizes, epsilon or the factor is out of range");

    node->shape[3] = params->count;
    return BP_OK;
}

static bp_status check_pick_experts(node_check *node, bp_error *error) {
    const bp_routing_params *params = &node->params->routing;
    const bp_tensor *bias = node->inputs[1];

    if (!is_vector_of(bias, node->shape[3]))
        return FAIL(error, BP_INVALID, "expected a bias [experts]");
    if (params->scoring == BP_OP_SOFTMAX && (bias || params->groups > 1))
        return FAIL(error, BP_INVALID, "a bias or groups need the sigmoid's scores");

    node->type = BP_TYPE_I32;
    return check_routing(node, error);
}

static bp_status check_expert_shares(node_check *node, bp_error *error) {
    if (!has_shape(node->inputs[1], 1, 1, node->shape[2], node->params->routing.count) ||
        !is_vector_of(node->inputs[2], node->shape[3]))
        return FAIL(error, BP_INVALID, "expected ids [tokens, count] and scales [experts]");
    return check_routing(node, error);
}

static bp_status check_weighted_sum(node_check *node, bp_error *error) {
    const int64_t *x = node->inputs[0]->shape;
    const bp_tensor *weights = node->inputs[1], *addend = node->inputs[2];

    if (x[0] != 1 || !has_shape(weights, 1, 1, x[1], x[2]) || !has_shape(addend, 1, 1, x[1], x[3]))
        return FAIL(error, BP_INVALID,
                    "expected x [tokens, U, N], weights [tokens, U] and an addend [tokens, N]");

    node->shape[1] = 1;
    node->shape[2] = x[1];
    return BP_OK;
}

static bp_status check_rope(node_check *node, bp_error *error) {
    const bp_rope_params *params = &node->params->rope;
    const int64_t *x = node->inputs[0]->shape;
    const bp_tensor *positions = node->inputs[1], *factors = node->inputs[2];

    if (x[0] != 1 || !is_vector_of(positions, x[1]))
        return FAIL(error, BP_INVALID, "expected x [tokens, heads, D] and positions [tokens]");
    if (params->dims < 2 || params->dims % 2 || params->dims > x[3])
        return FAIL(error, BP_INVALID, "dims must be even, and at most the head size");
    if (!is_vector_of(factors, params->dims / 2))
        return FAIL(error, BP_INVALID, "expected factors [dims / 2]");

    bool is_in_range = params->pairing <= BP_ROPE_HALVES && params->base > 0 &&
                       params->position_scale > 0 && params->magnitude > 0 &&
                       params->ramp_start <= params->ramp_end;
    if (!is_in_range)
        return FAIL(error, BP_INVALID,
                    "the pairing, base, position scale, magnitude or ramp is out of range");
    return BP_OK;
}

/* Ops that move values ----------------------------------------------------------------------- */

static bool can_convert(uint32_t from, uint32_t to) {
    if (from == BP_TYPE_I32 || to == BP_TYPE_I32)
        return from == to || from == BP_TYPE_F32 || to == BP_TYPE_F32;

    return find_type(to)->is_float || (find_type(to)->is_writable && find_type(from)->is_float);
}

static bp_status check_copy(node_check *node, bp_error *error) {
    uint32_t from = node->inputs[0]->type, to = node->params->type;
    const bp_tensor *target = node->target;

    if (!can_convert(from, to))
        return FAIL(error, BP_INVALID, "it cannot convert %s to %s", type_label(from).text,
                    type_label(to).text);
    if (target &&
        (target->type != to || memcmp(target->shape, node->shape, sizeof node->shape) != 0))
        return FAIL(error, BP_INVALID, "the target has another shape or type");

    node->type = to;
    return BP_OK;
}

static bp_status check_get_rows(node_check *node, bp_error *error) {
    const int64_t *ids = node->inputs[1]->shape;

    if (ids[0] != 1 || !is_one_or(ids[1], node->shape[0]) || !is_one_or(ids[2], node->shape[1]))
        return FAIL(error, BP_INVALID,
                    "for a table [A, B, rows, D], expected ids [1 or A, 1 or B, count]");

    node->shape[2] = ids[3];
    return BP_OK;
}

static double ratio_of_rows(const bp_tensor *part, const bp_tensor *table) {
    return (double)bp_tensor_rows(part) / (double)bp_tensor_rows(table);
}

static void cost_get_rows(node_work *work) {
    work->shares[0] = ratio_of_rows(work->operands[OUTPUT_OPERAND], work->operands[0]);
}

static bp_status check_set_rows(node_check *node, bp_error *error) {
    const bp_tensor *table = node->target, *rows = node->inputs[0];
    int64_t count = node->inputs[1]->shape[3];

    if (!table || !find_type(table->type)->is_writable || !has_contiguous_rows(table))
        return FAIL(error, BP_INVALID,
                    "the target must be f32, f16, bf16, q8_0 or q4_0 state with contiguous rows");
    if (!has_shape(rows, table->shape[0], table->shape[1], count, table->shape[3]))
        return FAIL(error, BP_INVALID,
                    "for a table [A, B, rows, D], expected rows [A, B, count, D]");
    return check_get_rows(node, error);
}

static void cost_set_rows(node_work *work) {
    work->multiply_adds = (double)bp_tensor_values(work->operands[0]);
    work->shares[OUTPUT_OPERAND] = ratio_of_rows(work->operands[0], work->operands[OUTPUT_OPERAND]);
}

static bp_status check_concat(node_check *node, bp_error *error) {
    uint32_t joined = node->params->axis;
    const int64_t *second = node->inputs[1]->shape;

    if (joined >= BP_RANK)
        return FAIL(error, BP_INVALID, "there is no axis %u", joined);
    for (uint32_t axis = 0; axis < BP_RANK; axis++)
        if (axis != joined && node->shape[axis] != second[axis])
            return FAIL(error, BP_INVALID, "the other axes must be alike");

    node->shape[joined] += second[joined];
    return BP_OK;
}

static bp_status check_pad(node_check *node, bp_error *error) {
    const bp_pad_params *pad = &node->params->pad;

    (void)error;
    for (int axis = 0; axis < BP_RANK; axis++)
        node->shape[axis] += (int64_t)pad->before[axis] + pad->after[axis];
    return BP_OK;
}

static bp_status check_hash_ngrams(node_check *node, bp_error *error) {
    const int64_t *tokens = node->inputs[0]->shape;
    const bp_tensor *constants = node->inputs[1];
    int64_t longest = tokens[3], heads = constants->shape[3] / 2 - longest;

    if (tokens[0] != 1 || tokens[1] != 1 || longest < 2 || heads < 1 || heads % (longest - 1) ||
        !is_vector_of(constants, 2 * (longest + heads)))
        return FAIL(error, BP_INVALID,
                    "expected tokens [T, N] and constants [2 * N + 2 * H], with N - 1 dividing H");
    if (node->params->end_token < 0)
        return FAIL(error, BP_INVALID, "the end token is negative");

    node->type = BP_TYPE_I32;
    node->shape[3] = heads;
    return BP_OK;
}

/* Windows over images ------------------------------------------------------------------------ */

/* How many places the window takes down the image (side 0) or across it (side 1). */
static bp_status count_places(const node_check *node, int side, int64_t *places, bp_error *error) {
    enum { TOO_LARGE = 32768 };
    const bp_window_params *window = &node->params->window;
    int64_t size = window->size[side], stride = window->stride[side];
    int64_t dilation = window->dilation[side], padding = window->padding[side];

    if (!size || !stride || !dilation)
        return FAIL(error, BP_INVALID, "a size, stride or dilation is 0");
    if (size >= TOO_LARGE || stride >= TOO_LARGE || dilation >= TOO_LARGE || padding >= TOO_LARGE)
        return FAIL(error, BP_INVALID, "a size, stride, dilation or padding is %d or more",
                    TOO_LARGE);

    int64_t padded_length = node->inputs[0]->shape[2 + side] + 2 * padding;
    int64_t reach = (size - 1) * dilation + 1;
    if (reach > padded_length)
        return FAIL(error, BP_INVALID, "the window is larger than the padded image");

    *places = (padded_length - reach) / stride + 1;
    return BP_OK;
}

static bp_status check_im2col(node_check *node, bp_error *error) {
    const bp_window_params *window = &node->params->window;
    int64_t channels = node->inputs[0]->shape[1];

    for (int side = 0; side < 2; side++)
        TRY(count_places(node, side, &node->shape[1 + side], error));

    node->shape[3] = channels * window->size[0] * window->size[1];
    return BP_OK;
}

static bp_status check_pool(node_check *node, bp_error *error) {
    const bp_window_params *window = &node->params->window;

    for (int side = 0; side < 2; side++) {
        TRY(count_places(node, side, &node->shape[2 + side], error));
        if (window->dilation[side] != 1 || window->padding[side] >= window->size[side])
            return FAIL(error, BP_INVALID,
                        "a pool takes no dilation, and padding smaller than its window");
    }
    return BP_OK;
}

/* The table ---------------------------------------------------------------------------------- */

/* The rest of the row of an elementwise op. */
#define UNARY .inputs = {F32_VALUES}
#define BINARY .inputs = {F32_VALUES, F32_VALUES}, .check = check_broadcast

/* A new op sets .abi_minor, so that older plugins are never offered it. */
// clang-format off
static const op_row ops[] = {
    {BP_OP_MATMUL, "matmul", .inputs = {F32_ROWS, WEIGHT_ROWS},
     .takes_precision = true, .check = check_matmul, .cost = cost_matmul},
    {BP_OP_MATMUL_INDEXED, "matmul_indexed", .inputs = {F32_ROWS, WEIGHT_ROWS, I32_ROWS},
     .takes_precision = true, .check = check_matmul_indexed, .cost = cost_matmul_indexed},
    {BP_OP_ATTENTION, "attention",
     .inputs = {F32_ROWS, WEIGHT_ROWS, WEIGHT_ROWS, I32_ROWS, F32_ROWS, F32_ROWS},
     .optional_inputs = 2, .params_size = sizeof(bp_attention_params),
     .takes_precision = true, .check = check_attention, .cost = cost_attention},
    {BP_OP_SELECT_BLOCKS, "select_blocks", .inputs = {F32_ROWS, WEIGHT_ROWS, I32_ROWS},
     .params_size = sizeof(bp_selection_params),
     .check = check_select_blocks, .cost = cost_select_blocks, .abi_minor = 1},

    {BP_OP_ADD, "add", BINARY},
    {BP_OP_SUB, "sub", BINARY},
    {BP_OP_MUL, "mul", BINARY},
    {BP_OP_DIV, "div", BINARY},
    {BP_OP_SWIGLU, "swiglu", BINARY},
    {BP_OP_GEGLU, "geglu", BINARY},
    {BP_OP_GEGLU_TANH, "geglu_tanh", BINARY},
    {BP_OP_REGLU, "reglu", BINARY},
    {BP_OP_GLU, "glu", BINARY, .abi_minor = 1},
    {BP_OP_CLAMPED_SWIGLU, "clamped_swiglu", .inputs = {F32_VALUES, F32_VALUES},
     .params_size = sizeof(bp_swiglu_params), .check = check_clamped_swiglu, .abi_minor = 1},

    {BP_OP_SCALE, "scale", UNARY, .params_size = sizeof(bp_scale_params)},
    {BP_OP_CLAMP, "clamp", UNARY, .params_size = sizeof(bp_clamp_params), .check = check_clamp},
    {BP_OP_RELU, "relu", UNARY},
    {BP_OP_GELU, "gelu", UNARY},
    {BP_OP_GELU_TANH, "gelu_tanh", UNARY},
    {BP_OP_SILU, "silu", UNARY},
    {BP_OP_SIGMOID, "sigmoid", UNARY},
    {BP_OP_TANH, "tanh", UNARY},
    {BP_OP_EXP, "exp", UNARY},
    {BP_OP_LOG, "log", UNARY},
    {BP_OP_SQRT, "sqrt", UNARY},
    {BP_OP_SIN, "sin", UNARY},
    {BP_OP_COS, "cos", UNARY},
    {BP_OP_SOFTPLUS, "softplus", UNARY},
    {BP_OP_RELU2, "relu2", UNARY, .abi_minor = 1},
    {BP_OP_SOFT_CAP, "soft_cap", UNARY,
     .params_size = sizeof(float), .check = check_soft_cap, .abi_minor = 1},

    {BP_OP_RMS_NORM, "rms_norm", .inputs = {F32_ROWS, F32_ROWS}, .optional_inputs = 1,
     .params_size = sizeof(float), .check = check_norm},
    {BP_OP_L2_NORM, "l2_norm", .inputs = {F32_ROWS},
     .params_size = sizeof(float), .check = check_norm},
    {BP_OP_LAYER_NORM, "layer_norm", .inputs = {F32_ROWS, F32_ROWS, F32_ROWS}, .optional_inputs = 2,
     .params_size = sizeof(float), .check = check_norm},
    {BP_OP_SOFTMAX, "softmax", .inputs = {F32_ROWS}},
    {BP_OP_SUM, "sum", .inputs = {F32_ROWS}, .check = check_reduce},
    {BP_OP_MEAN, "mean", .inputs = {F32_ROWS}, .check = check_reduce},
    {BP_OP_CUMSUM, "cumsum", .inputs = {F32_ROWS}},
    {BP_OP_ARGMAX, "argmax", .inputs = {F32_ROWS}, .check = check_argmax},
    {BP_OP_TOP_K, "top_k", .inputs = {F32_ROWS},
     .params_size = sizeof(uint32_t), .check = check_top_k},
    {BP_OP_ARGSORT, "argsort", .inputs = {F32_ROWS},
     .params_size = sizeof(uint32_t), .check = check_argsort},
    {BP_OP_WEIGHTED_SUM, "weighted_sum", .inputs = {F32_ROWS, F32_ROWS, F32_ROWS},
     .optional_inputs = 1, .check = check_weighted_sum},
    {BP_OP_SHORTLIST, "shortlist", .inputs = {F32_ROWS, F32_ROWS},
     .params_size = sizeof(uint32_t), .check = check_shortlist, .abi_minor = 1},
    {BP_OP_GATED_NORM, "gated_norm", .inputs = {F32_ROWS, F32_ROWS, F32_ROWS}, .optional_inputs = 1,
     .params_size = sizeof(bp_gated_norm_params), .check = check_gated_norm, .abi_minor = 1},
    {BP_OP_PICK_EXPERTS, "pick_experts", .inputs = {F32_ROWS, F32_ROWS}, .optional_inputs = 1,
     .params_size = sizeof(bp_routing_params), .check = check_pick_experts, .abi_minor = 1},
    {BP_OP_EXPERT_SHARES, "expert_shares", .inputs = {F32_ROWS, I32_ROWS, F32_ROWS},
     .optional_inputs = 1, .params_size = sizeof(bp_routing_params),
     .check = check_expert_shares, .abi_minor = 1},
    {BP_OP_ROPE, "rope", .inputs = {F32_ROWS, I32_ROWS, F32_ROWS}, .optional_inputs = 1,
     .params_size = sizeof(bp_rope_params), .check = check_rope},

    {BP_OP_COPY, "copy", .inputs = {ANY_VALUES},
     .params_size = sizeof(uint32_t), .may_write_state = true, .check = check_copy},
    {BP_OP_GET_ROWS, "get_rows", .inputs = {WEIGHT_ROWS, I32_ROWS},
     .check = check_get_rows, .cost = cost_get_rows},
    {BP_OP_SET_ROWS, "set_rows", .inputs = {F32_ROWS, I32_ROWS},
     .may_write_state = true, .check = check_set_rows, .cost = cost_set_rows},
    {BP_OP_CONCAT, "concat", .inputs = {F32_VALUES, F32_VALUES},
     .params_size = sizeof(uint32_t), .check = check_concat},
    {BP_OP_PAD, "pad", .inputs = {F32_VALUES},
     .params_size = sizeof(bp_pad_params), .check = check_pad},
    {BP_OP_HASH_NGRAMS, "hash_ngrams", .inputs = {I32_ROWS, I32_ROWS},
     .params_size = sizeof(int32_t), .check = check_hash_ngrams, .abi_minor = 1},

    {BP_OP_SSM_CONV, "ssm_conv", .inputs = {F32_ROWS, F32_ROWS, F32_ROWS}, .optional_inputs = 1,
     .check = check_ssm_conv},
    {BP_OP_SSM_SCAN, "ssm_scan",
     .inputs = {F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, I32_ROWS},
     .optional_inputs = 1, .check = check_ssm_scan},
    {BP_OP_CAUSAL_CONV, "causal_conv", .inputs = {F32_ROWS, F32_ROWS, F32_ROWS, I32_ROWS, F32_ROWS},
     .optional_inputs = 1, .params_size = sizeof(bp_conv_params),
     .check = check_causal_conv, .cost = cost_causal_conv, .abi_minor = 1},
    {BP_OP_SELECTIVE_SCAN, "selective_scan",
     .inputs = {F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, I32_ROWS},
     .check = check_selective_scan, .cost = cost_scan, .abi_minor = 1},
    {BP_OP_GATED_DELTA, "gated_delta",
     .inputs = {F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, F32_ROWS, I32_ROWS},
     .params_size = sizeof(bp_delta_params),
     .check = check_gated_delta, .cost = cost_scan, .abi_minor = 1},

    {BP_OP_IM2COL, "im2col", .inputs = {F32_VALUES},
     .params_size = sizeof(bp_window_params), .check = check_im2col},
    {BP_OP_MAX_POOL, "max_pool", .inputs = {F32_VALUES},
     .params_size = sizeof(bp_window_params), .check = check_pool},
    {BP_OP_AVG_POOL, "avg_pool", .inputs = {F32_VALUES},
     .params_size = sizeof(bp_window_params), .check = check_pool},

    /* Only its own plugin knows what a vendor's op takes, so the host lets anything through. */
    {BP_VENDOR_BASE, "vendor",
     .inputs = {ANY_VALUES, ANY_VALUES, ANY_VALUES, ANY_VALUES,
                ANY_VALUES, ANY_VALUES, ANY_VALUES, ANY_VALUES},
     .optional_inputs = BP_MAX_INPUTS - 1, .params_size = sizeof(bp_params),
     .takes_precision = true, .may_write_state = true, .has_given_output = true, .abi_minor = 1},
};
// clang-format on

_Static_assert(COUNT_OF(ops) <= MOST_OPS, "raise MOST_OPS");

const op_row *find_op(uint32_t op) {
    if (bp_is_vendor(op))
        op = BP_VENDOR_BASE;

    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (ops[i].op == op)
            return &ops[i];
    return NULL;
}

size_t op_index(uint32_t op) {
    return (size_t)(find_op(op) - ops);
}

const char *bp_op_name(uint32_t op) {
    const op_row *row = find_op(op);
    return row ? row->name : NULL;
}

uint32_t bp_op_by_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (strcasecmp(ops[i].name, name) == 0)
            return ops[i].op;
    return 0;
}

const char *nearest_op_name(const char *name) {
    const char *nearest = ops[0].name;
    for (size_t i = 1; i < COUNT_OF(ops); i++)
        if (edit_distance(name, ops[i].name) < edit_distance(name, nearest))
            nearest = ops[i].name;
    return nearest;
}

static node_work measure_work(const bp_tensor *tensors, const bp_node *node) {
    node_work work = {.params = &node->params,
                      .multiply_adds = (double)bp_tensor_values(&tensors[node->output])};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        work.operands[i] = &tensors[node_operand(node, i)];
        work.shares[i] = 1;
    }

    const op_row *row = find_op(node->op);
    if (row->cost)
        row->cost(&work);

    /* Ids may name one row or expert many times. */
    for (int i = 0; i < OPERAND_COUNT; i++)
        work.shares[i] = MIN(work.shares[i], 1);
    return work;
}

double operand_share(const bp_tensor *tensors, const bp_node *node, int operand) {
    return measure_work(tensors, node).shares[operand];
}

node_cost estimate_cost(const bp_tensor *tensors, const bp_node *node) {
    node_work work = measure_work(tensors, node);

    double bytes = 0;
    for (int i = 0; i < OPERAND_COUNT; i++)
        if (node_operand(node, i))
            bytes += bytes_of(work.operands[i]) * work.shares[i];
    return (node_cost){.bytes = bytes - work.skipped_bytes, .multiply_adds = work.multiply_adds};
}
