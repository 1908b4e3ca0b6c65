/* Chains of ops that plugins like to fuse. Some also keep a value from the middle, which a careless
 * fusion would never write. A case's variant is its weight type. */
#include "host/check/cases/drawing.h"

typedef struct {
    check_case *c;
    bp_graph *graph;
    uint32_t type, precision;
    int64_t tokens, width;
    int64_t experts, used;
    bool keeps_middles;
} chain;

/* By round. A further round at full precision holds the same chains to a bound that hides nothing.
 */
static const int64_t token_counts[] = {1, 3, 37};
#define ROUNDED_ROUNDS COUNT_OF(token_counts)

/* Each of two products in a row adds its own error. A gate also multiplies the error of one product
 * by the value of another, so single values stray further than their average does. */
static void allow_for_chain(const chain *state, bool is_gated) {
    check_case *c = state->c;
    c->allowed = tolerance_for(state->precision);
    c->allowed.worst *= is_gated ? 5 : 2;
    c->allowed.overall *= 2;
}

static chain start_chain(check_case *c, bool is_gated) {
    chain state = {.c = c,
                   .graph = c->graph,
                   .type = weight_type_at(c->variant),
                   .width = 256,
                   .keeps_middles = c->index % 3 == 2};

    if (c->round < ROUNDED_ROUNDS) {
        state.precision = bp_block_values(state.type) == 1 ? BP_PRECISION_F16 : BP_PRECISION_Q8;
        state.tokens = token_counts[c->round];
        /* Long enough for several groups to share a tile's columns. */
        if (state.tokens > 3 && c->index % 4 == 1)
            state.width = 512;
    } else {
        state.precision = BP_PRECISION_F32;
        state.tokens = PICK_FROM(c, 1, 37);
    }

    allow_for_chain(&state, is_gated);
    return state;
}

/* Passes x on, and sometimes makes it an output too. */
static bp_value middle(const chain *state, bp_value x) {
    if (state->keeps_middles && one_in(state->c, 3))
        bp_graph_output(state->graph, x);
    return x;
}

static bp_value activations(const chain *state) {
    return whole_input(state->c, bp_shape2(state->tokens, state->width), UNIFORM(-2, 2));
}

static bp_value matrices(const chain *state, uint32_t type, int64_t count, int64_t rows,
                         int64_t columns) {
    filling fill = weight_filling(3 * columns);
    return whole_tensor(state->c, BP_ROLE_WEIGHT, type, bp_shape3(count, rows, columns), fill);
}

static bp_value project_as(const chain *state, uint32_t type, bp_value x, int64_t rows) {
    bp_value weight = matrices(state, type, 1, rows, bp_graph_shape(state->graph, x).dim[3]);
    return middle(state, bp_matmul(state->graph, x, weight, state->precision));
}

static bp_value project(const chain *state, bp_value x, int64_t rows) {
    return project_as(state, state->type, x, rows);
}

static bp_value add_bias(const chain *state, bp_value x) {
    int64_t size = bp_graph_shape(state->graph, x).dim[3];
    return bp_binary(state->graph, BP_OP_ADD, x, weight_vector(state->c, size, UNIFORM(-1, 1)));
}

static bp_value normed(const chain *state, bp_value x) {
    int64_t size = bp_graph_shape(state->graph, x).dim[3];
    bp_value weight = weight_vector(state->c, size, UNIFORM(0.5, 1.5));
    return middle(state, bp_rms_norm(state->graph, x, weight, 1e-5F));
}

static void feed_forward(check_case *c) {
    chain state = start_chain(c, true);
    uint32_t gating = (uint32_t)PICK_FROM(c, BP_OP_SWIGLU, BP_OP_SWIGLU, BP_OP_GEGLU_TANH);
    int64_t hidden = 256 * pick(c, 1, 2);

    bp_value x = activations(&state);
    bp_value h = normed(&state, x);
    bp_value gate = project(&state, h, hidden);
    bp_value up = project(&state, h, hidden);

    bool has_bias = one_in(c, 4);
    h = middle(&state, bp_binary(c->graph, gating, gate, up));
    h = project(&state, h, state.width);
    if (has_bias)
        h = add_bias(&state, h);

    /* The residual, and the start of whatever comes next. */
    x = middle(&state, bp_binary(c->graph, BP_OP_ADD, x, h));
    bp_graph_output(c->graph, project(&state, normed(&state, x), 70));
}

/* The norm's weights take its result beyond f16's range, and the gate then squares that. */
static void loud_feed_forward(check_case *c) {
    chain state = start_chain(c, true);
    bp_value loud_weights = weight_vector(c, state.width, UNIFORM(0.5e5, 1.5e5));
    bp_value h = bp_rms_norm(c->graph, activations(&state), loud_weights, 1e-5F);

    bp_value gate = project(&state, h, 256);
    bp_value up = project(&state, h, 256);
    h = bp_binary(c->graph, BP_OP_SWIGLU, gate, up);
    bp_graph_output(c->graph, project(&state, h, state.width));
}

#define CACHE_LENGTH 96

/* The first feeds of a self_attention case are its positions and its sequence. */
static void append_to_cache(check_case *c) {
    int32_t *positions = c->feeds[0].bytes, *sequence = c->feeds[1].bytes;
    int64_t tokens = bp_graph_shape(c->graph, c->feeds[0].base).dim[3];
    int64_t start = pick(c, 0, CACHE_LENGTH - tokens);

    for (int64_t i = 0; i < tokens; i++)
        positions[i] = (int32_t)(start + i);
    sequence[1] = (int32_t)tokens;
    sequence[2] = (int32_t)(start + tokens);
}

/* What varies between the attention layers of real models. */
typedef struct {
    int64_t head_size, heads;
    uint32_t value_type;
    bool has_biases, norms_heads;
    bp_rope_params rope;
} layer_style;

static layer_style pick_style(const chain *state) {
    check_case *c = state->c;
    layer_style style = {.value_type = state->type, .norms_heads = c->index % 5 < 2};
    style.head_size = PICK_FROM(c, 32, 64, 128);
    style.heads = state->width / style.head_size;
    style.has_biases = one_in(c, 4);

    /* As in a Q4_K_M file. */
    if (bp_block_values(state->type) == 256 && one_in(c, 2))
        style.value_type = BP_TYPE_Q6_K;

    style.rope = (bp_rope_params){.dims = (uint32_t)style.head_size, .base = 10000};
    if (one_in(c, 4))
        style.rope.dims /= 2;
    style.rope.pairing = one_in(c, 2);
    return style;
}

static bp_value project_heads(const chain *state, const layer_style *style, uint32_t type,
                              bp_value x, int64_t heads) {
    bp_value y = project_as(state, type, x, heads * style->head_size);
    if (style->has_biases)
        y = add_bias(state, y);
    return bp_reshape(state->graph, y, bp_shape3(state->tokens, heads, style->head_size));
}

/* Writes keys or values into a new KV cache, and returns that. */
static bp_value cached(const chain *state, bp_value x, bp_value positions) {
    bp_shape shape = bp_graph_shape(state->graph, x);
    bp_value cache =
        whole_tensor(state->c, BP_ROLE_STATE, BP_TYPE_F16,
                     bp_shape3(shape.dim[2], CACHE_LENGTH, shape.dim[3]), UNIFORM(-1, 1));
    return bp_set_rows(state->graph, cache, bp_transpose(state->graph, x, 1, 2), positions);
}

static void self_attention(check_case *c) {
    chain state = start_chain(c, false);
    bp_graph *graph = c->graph;
    const layer_style style = pick_style(&state);

    bp_value positions =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(state.tokens), WHOLE(0, 0));
    bp_value sequence = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(4), WHOLE(0, 0));
    c->adjust = append_to_cache;
    bp_value factors = 0;
    if (one_in(c, 3))
        factors = weight_vector(c, style.rope.dims / 2, UNIFORM(1, 4));

    bp_value x = activations(&state);
    bp_value h = normed(&state, x);
    bp_value q = project_heads(&state, &style, state.type, h, style.heads);
    bp_value k = project_heads(&state, &style, state.type, h, style.heads / 2);
    bp_value v = project_heads(&state, &style, style.value_type, h, style.heads / 2);
    if (style.norms_heads) {
        q = normed(&state, q);
        k = normed(&state, k);
    }

    q = middle(&state, bp_rope(graph, q, positions, factors, style.rope));
    k = middle(&state, bp_rope(graph, k, positions, factors, style.rope));
    k = cached(&state, k, positions);
    v = cached(&state, v, positions);

    bp_attention_params params = {.scale = 1 / sqrtf((float)style.head_size), .causal = 1};
    h = middle(&state, bp_attention(graph, q, k, v, sequence, 0, 0, params, BP_PRECISION_F16));
    h = project(&state, bp_reshape(graph, h, bp_shape2(state.tokens, state.width)), state.width);
    bp_graph_output(graph, bp_binary(graph, BP_OP_ADD, x, h));
}

/* The weight of each chosen expert. Models take the softmax before choosing, or after. */
static bp_value expert_shares(const chain *state, bp_value scores, bp_value ids) {
    bp_graph *graph = state->graph;
    bool softmax_comes_first = one_in(state->c, 4);
    if (softmax_comes_first)
        scores = bp_unary(graph, BP_OP_SOFTMAX, scores);

    bp_value table = bp_reshape(graph, scores, bp_shape3(state->tokens, state->experts, 1));
    bp_value shares = middle(state, bp_get_rows(graph, table, ids));
    shares = bp_reshape(graph, shares, bp_shape2(state->tokens, state->used));
    if (softmax_comes_first)
        return shares;
    return bp_unary(graph, BP_OP_SOFTMAX, shares);
}

static bp_value project_by_expert(const chain *state, bp_value x, bp_value ids) {
    bp_value weights = matrices(state, state->type, state->experts, state->width, state->width);
    return bp_matmul_indexed(state->graph, x, weights, ids, state->precision);
}

static void mix_experts(const chain *state, bp_value scores) {
    bp_graph *graph = state->graph;
    bp_value ids = bp_top_k(graph, scores, (uint32_t)state->used);
    bp_value shares = expert_shares(state, scores, ids);

    bp_value x = bp_reshape(graph, activations(state), bp_shape3(state->tokens, 1, state->width));
    x = normed(state, x);
    bp_value gate = middle(state, project_by_expert(state, x, ids));
    bp_value up = middle(state, project_by_expert(state, x, ids));

    x = project_by_expert(state, bp_binary(graph, BP_OP_SWIGLU, gate, up), ids);
    bp_value residual = state->c->index % 2 ? activations(state) : 0;
    bp_graph_output(graph, bp_weighted_sum(graph, x, shares, residual));
}

/* The router's scores are an input: a rounded product could choose other experts, and rightly. */
static void experts(check_case *c) {
    chain state = start_chain(c, true);
    state.experts = 5;
    state.used = 2;
    mix_experts(&state, whole_input(c, bp_shape2(state.tokens, state.experts), UNIFORM(-2, 2)));
}

/* Scores that only the partition sees, so that the products may choose their own experts. They are
 * whole numbers, and so have ties. */
static void many_experts(check_case *c) {
    static const int64_t counts[] = {8, 61, 128, 130};
    chain state = {.c = c,
                   .graph = c->graph,
                   .type = c->index % 2 ? BP_TYPE_Q4_0 : BP_TYPE_Q8_0,
                   .precision = BP_PRECISION_Q8,
                   .tokens = c->index < COUNT_OF(counts) ? 1 : 3,
                   .width = 64,
                   .experts = counts[c->index % COUNT_OF(counts)],
                   .used = PICK_FROM(c, 3, 8)};
    allow_for_chain(&state, true);

    bp_value scores = whole_input(c, bp_shape2(state.tokens, state.experts), WHOLE(-20, 20));
    mix_experts(&state, bp_scale(c->graph, scores, 0.25F, 0));
}

static bp_value combine_somehow(check_case *c, bp_value a, bp_value b) {
    switch (pick(c, 0, 4)) {
    case 0: return bp_unary(c->graph, BP_OP_TANH, a);
    case 1: return bp_rms_norm(c->graph, a, 0, 1);
    case 2: return bp_binary(c->graph, BP_OP_SUB, a, b);
    default: return bp_binary(c->graph, BP_OP_ADD, a, b);
    }
}

/* Values with tangled lifetimes, and state that is read before and after it is written. */
static void tangle(check_case *c) {
    enum { STEPS = 24 };
    bp_shape shape = bp_shape2(PICK_FROM(c, 1, 9, 200), 96);
    bp_value state = whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F32, shape, UNIFORM(-1, 1));
    bp_value values[STEPS] = {state, whole_input(c, shape, UNIFORM(-1, 1))};

    for (int64_t i = 2; i < STEPS; i++) {
        bp_value recent = values[pick(c, MAX(i - 4, 0), i - 1)];
        bp_value any = values[pick(c, 0, i - 1)];
        values[i] = combine_somehow(c, recent, any);

        if (one_in(c, 6))
            bp_copy_to(c->graph, state, values[i]);
        if (one_in(c, 6) || i == STEPS - 1)
            bp_graph_output(c->graph, values[i]);
    }
    c->allowed = tolerance_for(BP_PRECISION_F32);
}

const case_family chain_families[] = {
    {"feed_forward", feed_forward, ROUNDED_ROUNDS + 1, count_weight_types},
    {"self_attention", self_attention, ROUNDED_ROUNDS, count_weight_types},
    {"experts", experts, ROUNDED_ROUNDS + 1, count_weight_types},
    {"many_experts", many_experts, 8, NULL},
    {"loud_feed_forward", loud_feed_forward, ROUNDED_ROUNDS, count_weight_types},
    {"tangle", tangle, 12, NULL},
    {0},
};
