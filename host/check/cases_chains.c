/* Chains that plugins like to fuse. Some also keep a value from the middle, which a careless
 * fusion would never write. */
#include <math.h>

#include "case.h"

typedef struct {
    check_case *c;
    bp_graph *graph;
    uint32_t type, precision;
    int64_t tokens, width;
    bool keeps_middles;
} chain;

static chain start_chain(check_case *c, bool gated) {
    chain state = {.c = c,
                   .graph = c->graph,
                   .type = weight_types[c->index % WEIGHT_TYPE_COUNT],
                   .precision = BP_PRECISION_Q8,
                   .width = 256};
    static const int64_t token_counts[] = {1, 3, 37};
    state.tokens = token_counts[c->index / WEIGHT_TYPE_COUNT % COUNT_OF(token_counts)];
    /* Long enough for several groups to share a tile's columns. */
    if (state.tokens > 3 && c->index % 4 == 1)
        state.width = 512;
    state.keeps_middles = c->index % 3 == 2;
    if (bp_block_values(state.type) == 1)
        state.precision = BP_PRECISION_F16;
    /* A last round at full precision holds the same chains to a bound that hides nothing. */
    if (c->index >= WEIGHT_TYPE_COUNT * COUNT_OF(token_counts)) {
        state.precision = BP_PRECISION_F32;
        state.tokens = PICK_FROM(c, 1, 37);
    }
    /* Each of two products in a row adds its own error. A gate also multiplies the error of one
     * product by the value of another, so single values stray further than their average does. */
    c->allowed = tolerance_for(state.precision);
    c->allowed.worst *= gated ? 5 : 2;
    c->allowed.overall *= 2;
    return state;
}

static bp_value middle(const chain *state, bp_value x) {
    if (state->keeps_middles && one_in(state->c, 3))
        bp_graph_output(state->graph, x);
    return x;
}

static bp_value vector(const chain *state, int64_t size, filling fill) {
    return whole_tensor(state->c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape1(size), fill);
}

static bp_value activations(const chain *state) {
    return whole_tensor(state->c, BP_ROLE_INPUT, BP_TYPE_F32,
                        bp_shape2(state->tokens, state->width), UNIFORM(-2, 2));
}

static bp_value matrices(const chain *state, uint32_t type, int64_t count, int64_t rows,
                         int64_t columns) {
    filling fill = weight_filling(3 * columns);
    return whole_tensor(state->c, BP_ROLE_WEIGHT, type, bp_shape3(count, rows, columns), fill);
}

static bp_value project(const chain *state, bp_value x, uint32_t type, int64_t rows, bool biased) {
    bp_value weight = matrices(state, type, 1, rows, bp_graph_shape(state->graph, x).dim[3]);
    bp_value y = middle(state, bp_matmul(state->graph, x, weight, state->precision));
    return biased ? bp_binary(state->graph, BP_OP_ADD, y, vector(state, rows, UNIFORM(-1, 1))) : y;
}

static bp_value normed(const chain *state, bp_value x) {
    return middle(
        state, bp_rms_norm(state->graph, x, vector(state, state->width, UNIFORM(0.5, 1.5)), 1e-5F));
}

static void feed_forward(check_case *c) {
    chain state = start_chain(c, true);
    uint32_t gating = (uint32_t)PICK_FROM(c, BP_OP_SWIGLU, BP_OP_SWIGLU, BP_OP_GEGLU_TANH);
    int64_t hidden = 256 * pick(c, 1, 2);
    bp_value x = activations(&state), h = normed(&state, x);
    bp_value gate = project(&state, h, state.type, hidden, false),
             up = project(&state, h, state.type, hidden, false);
    h = project(&state, middle(&state, bp_binary(c->graph, gating, gate, up)), state.type,
                state.width, one_in(c, 4));
    x = middle(&state, bp_binary(c->graph, BP_OP_ADD, x, h));
    bp_graph_output(c->graph, project(&state, normed(&state, x), state.type, 70, false));
}

/* The norm's weights take its result beyond f16's range, and the gate then squares that. */
static void loud_feed_forward(check_case *c) {
    chain state = start_chain(c, true);
    bp_value loud_weights = vector(&state, state.width, UNIFORM(0.5e5, 1.5e5));
    bp_value h = bp_rms_norm(c->graph, activations(&state), loud_weights, 1e-5F);

    bp_value gate = project(&state, h, state.type, 256, false);
    bp_value up = project(&state, h, state.type, 256, false);
    h = bp_binary(c->graph, BP_OP_SWIGLU, gate, up);
    bp_graph_output(c->graph, project(&state, h, state.type, state.width, false));
}

#define CACHE_LENGTH 96

/* The first feeds of a self_attention case are its positions and its sequence. */
static void append_to_cache(check_case *c) {
    int32_t *positions = c->feeds[0].bytes, *sequence = c->feeds[1].bytes;
    int64_t tokens = bp_graph_shape(c->graph, c->feeds[0].base).dim[3],
            start = pick(c, 0, CACHE_LENGTH - tokens);
    for (int64_t i = 0; i < tokens; i++)
        positions[i] = (int32_t)(start + i);
    sequence[1] = (int32_t)tokens;
    sequence[2] = (int32_t)(start + tokens);
}

static void self_attention(check_case *c) {
    chain state = start_chain(c, false);
    bp_graph *graph = c->graph;
    int64_t size = PICK_FROM(c, 32, 64, 128), heads = state.width / size,
            counts[3] = {heads, heads / 2, heads / 2};
    bool biased = one_in(c, 4), mixed = bp_block_values(state.type) == 256 && one_in(c, 2);
    bp_rope_params rope = {.dims = (uint32_t)(one_in(c, 4) ? size / 2 : size), .base = 10000};
    rope.pairing = one_in(c, 2);
    bp_value positions =
        whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(state.tokens), WHOLE(0, 0));
    bp_value sequence = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(4), WHOLE(0, 0));
    bp_value factors = one_in(c, 3) ? vector(&state, rope.dims / 2, UNIFORM(1, 4)) : 0;
    bp_value x = activations(&state), h = normed(&state, x), parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = bp_reshape(graph,
                              project(&state, h, i == 2 && mixed ? BP_TYPE_Q6_K : state.type,
                                      counts[i] * size, biased),
                              bp_shape3(state.tokens, counts[i], size));
    for (int i = 0; i < (c->index % 5 < 2 ? 2 : 0); i++)
        parts[i] = middle(
            &state, bp_rms_norm(graph, parts[i], vector(&state, size, UNIFORM(0.5, 1.5)), 1e-5F));
    for (int i = 0; i < 2; i++)
        parts[i] = middle(&state, bp_rope(graph, parts[i], positions, factors, rope));
    for (int i = 1; i < 3; i++) {
        bp_value cache = whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F16,
                                      bp_shape3(counts[i], CACHE_LENGTH, size), UNIFORM(-1, 1));
        parts[i] = bp_set_rows(graph, cache, bp_transpose(graph, parts[i], 1, 2), positions);
    }
    h = bp_attention(graph, parts[0], parts[1], parts[2], sequence, 0, 0,
                     (bp_attention_params){.scale = 1 / sqrtf((float)size), .causal = 1},
                     BP_PRECISION_F16);
    h = project(&state, bp_reshape(graph, middle(&state, h), bp_shape2(state.tokens, state.width)),
                state.type, state.width, false);
    bp_graph_output(graph, bp_binary(graph, BP_OP_ADD, x, h));
    c->adjust = append_to_cache;
}

/* The router's scores are an input: a rounded product could choose other experts, and rightly. */
static void experts(check_case *c) {
    enum { EXPERTS = 5, USED = 2 };
    chain state = start_chain(c, true);
    bp_graph *graph = c->graph;
    bp_value scores = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, bp_shape2(state.tokens, EXPERTS),
                                   UNIFORM(-2, 2));
    bp_value ids = bp_top_k(graph, scores, USED);
    bool shares_add_up = !one_in(c, 4);
    scores = shares_add_up ? scores : bp_unary(graph, BP_OP_SOFTMAX, scores);
    bp_value shares = middle(
        &state,
        bp_get_rows(graph, bp_reshape(graph, scores, bp_shape3(state.tokens, EXPERTS, 1)), ids));
    shares = bp_reshape(graph, shares, bp_shape2(state.tokens, USED));
    shares = shares_add_up ? bp_unary(graph, BP_OP_SOFTMAX, shares) : shares;
    bp_value x = normed(&state, bp_reshape(graph, activations(&state),
                                           bp_shape3(state.tokens, 1, state.width))),
             parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = middle(&state, bp_matmul_indexed(graph, x,
                                                    matrices(&state, state.type, EXPERTS,
                                                             state.width, state.width),
                                                    ids, state.precision));
    x = bp_binary(graph, BP_OP_SWIGLU, parts[0], parts[1]);
    x = bp_matmul_indexed(graph, x, matrices(&state, state.type, EXPERTS, 64, state.width), ids,
                          state.precision);
    bp_graph_output(graph, bp_weighted_sum(graph, x, shares, 0));
}

/* Values with tangled lifetimes, and state that is read before and after it is written. */
static void tangle(check_case *c) {
    enum { STEPS = 24 };
    bp_shape shape = bp_shape2(PICK_FROM(c, 1, 9, 200), 96);
    bp_value state = whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F32, shape, UNIFORM(-1, 1));
    bp_value values[STEPS] = {state,
                              whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_F32, shape, UNIFORM(-1, 1))};
    for (int64_t i = 2; i < STEPS; i++) {
        bp_value a = values[pick(c, MAX(i - 4, 0), i - 1)], b = values[pick(c, 0, i - 1)];
        int64_t kind = pick(c, 0, 4);
        values[i] = kind == 0   ? bp_unary(c->graph, BP_OP_TANH, a)
                    : kind == 1 ? bp_rms_norm(c->graph, a, 0, 1)
                                : bp_binary(c->graph, kind == 2 ? BP_OP_SUB : BP_OP_ADD, a, b);
        if (one_in(c, 6))
            bp_copy_to(c->graph, state, values[i]);
        if (one_in(c, 6) || i == STEPS - 1)
            bp_graph_output(c->graph, values[i]);
    }
    c->allowed = tolerance_for(BP_PRECISION_F32);
}

const case_family chain_families[] = {{"feed_forward", 64, feed_forward},
                                      {"self_attention", 48, self_attention},
                                      {"experts", 64, experts},
                                      {"loud_feed_forward", 48, loud_feed_forward},
                                      {"tangle", 12, tangle},
                                      {0}};
