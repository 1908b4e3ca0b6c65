/* Chains of small ops that plugins like to fuse with each other: what lies between a layer's
 * products and its attention, and what follows its last product. Some also keep a value from the
 * middle. */
#include "host/check/cases/drawing.h"

#define CACHE_ROWS 48

static bp_value sometimes_kept(check_case *c, bp_value x) {
    if (c->index % 4 == 3 && one_in(c, 3))
        bp_graph_output(c->graph, x);
    return x;
}

static bp_value normed(check_case *c, bp_value x) {
    bp_value weight = 0;
    if (!one_in(c, 4))
        weight = weight_vector(c, bp_graph_shape(c->graph, x).dim[3], UNIFORM(0.5, 1.5));
    return sometimes_kept(c, bp_rms_norm(c->graph, x, weight, 1e-5F));
}

static void normed_residual(check_case *c) {
    static const int64_t widths[] = {256, 2816, 5376, 30};
    const int64_t width = widths[c->index / 3 % COUNT_OF(widths)];
    const bp_shape shape = bp_shape2(PICK_FROM(c, 1, 5), width);
    bp_value residual = whole_input(c, shape, UNIFORM(-2, 2));
    bp_value factor = weight_vector(c, one_in(c, 4) ? width : 1, UNIFORM(0.5, 1.5));

    bp_value y = whole_input(c, shape, UNIFORM(-1, 3));
    if (c->index < 3 * COUNT_OF(widths)) {
        y = normed(c, y);
    } else {
        bp_value weight = weight_vector(c, width, UNIFORM(0.5, 1.5));
        bp_value bias = one_in(c, 2) ? weight_vector(c, width, UNIFORM(-1, 1)) : 0;
        y = bp_layer_norm(c->graph, y, weight, bias, 1e-5F);
    }

    if (c->index % 3 != 2)
        y = sometimes_kept(c, bp_binary(c->graph, BP_OP_ADD, residual, y));
    if (c->index % 3 != 0)
        y = bp_binary(c->graph, BP_OP_MUL, y, factor);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

/* A case's first feed names the cache's rows. No two are the same, and the first may be stray. */
static void choose_rows(check_case *c) {
    int32_t *rows = c->feeds[0].bytes;
    const int64_t tokens = bp_graph_shape(c->graph, c->feeds[0].base).dim[3];
    const int64_t start = pick(c, -1, CACHE_ROWS - tokens);
    for (int64_t i = 0; i < tokens; i++)
        rows[i] = (int32_t)(start + i);
}

typedef struct {
    int64_t tokens;
    uint32_t cache_type;
    bp_value rows, positions, factors;
    bp_rope_params rope;
} head_inputs;

static head_inputs draw_head_inputs(check_case *c, uint32_t dims) {
    static const uint32_t types[] = {BP_TYPE_F16, BP_TYPE_Q8_0, BP_TYPE_F32};
    head_inputs in = {.tokens = PICK_FROM(c, 1, 3, 21),
                      .cache_type = types[c->index % COUNT_OF(types)],
                      .rope = {.dims = dims, .base = 10000, .pairing = one_in(c, 2)}};
    in.rows = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(in.tokens), WHOLE(0, 0));
    c->adjust = choose_rows;
    in.positions = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(in.tokens), WHOLE(0, 90));
    if (one_in(c, 3))
        in.factors = weight_vector(c, dims / 2, UNIFORM(1, 4));

    /* A value that differs in its last bit may round to the cache's next step. */
    static const uint32_t precisions[] = {BP_PRECISION_F16, BP_PRECISION_Q8, BP_PRECISION_F32};
    c->allowed = tolerance_for(precisions[c->index % COUNT_OF(types)]);
    return in;
}

static bp_value draw_heads(check_case *c, const head_inputs *in, int64_t count, int64_t size) {
    return whole_input(c, bp_shape3(in->tokens, count, size), UNIFORM(-2, 2));
}

static bp_value draw_cache(check_case *c, const head_inputs *in, int64_t count, int64_t size) {
    return whole_tensor(c, BP_ROLE_STATE, in->cache_type, bp_shape3(count, CACHE_ROWS, size),
                        UNIFORM(-1, 1));
}

static bp_value turned(check_case *c, const head_inputs *in, bp_value x) {
    return sometimes_kept(c, bp_rope(c->graph, x, in->positions, in->factors, in->rope));
}

static void store(check_case *c, const head_inputs *in, bp_value cache, bp_value x) {
    bp_set_rows(c->graph, cache, bp_transpose(c->graph, x, 1, 2), in->rows);
}

/* Queries that lie beside their gates, RoPE on part of a head, and values that are normed too. */
static void cached_heads(check_case *c) {
    const int64_t size = PICK_FROM(c, 32, 96, 256, 512);
    const head_inputs in = draw_head_inputs(c, (uint32_t)(size / PICK_FROM(c, 1, 4)));
    bp_value q = bp_slice(c->graph, draw_heads(c, &in, 3, 2 * size), 3, 0, size);
    bp_value k = draw_heads(c, &in, 2, size);
    bp_value v = one_in(c, 4) ? k : draw_heads(c, &in, 2, size);

    if (!one_in(c, 4)) {
        q = normed(c, q);
        k = normed(c, k);
    }
    bp_graph_output(c->graph, turned(c, &in, q));
    k = turned(c, &in, k);
    store(c, &in, draw_cache(c, &in, 2, size), k);
    if (one_in(c, 2))
        v = normed(c, v);
    store(c, &in, draw_cache(c, &in, 2, size), v);
}

/* Latent attention writes each row of its cache in two parts. */
static void latent_heads(check_case *c) {
    const head_inputs in = draw_head_inputs(c, 64);
    bp_value latent = draw_heads(c, &in, 1, 512 + 64);
    bp_value cache = draw_cache(c, &in, 1, 512 + 64);

    bp_value start = normed(c, bp_slice(c->graph, latent, 3, 0, 512));
    bp_value end = turned(c, &in, bp_slice(c->graph, latent, 3, 512, 64));
    store(c, &in, bp_slice(c->graph, cache, 3, 0, 512), start);
    store(c, &in, bp_slice(c->graph, cache, 3, 512, 64), end);
    bp_graph_output(c->graph, turned(c, &in, draw_heads(c, &in, 5, 64)));
}

const case_family layer_end_families[] = {
    {"normed_residual", normed_residual, .rounds = 24},
    {"cached_heads", cached_heads, .rounds = 24},
    {"latent_heads", latent_heads, .rounds = 6},
    {0},
};
