/* Cases for the ops that carry state: convolutions along the tokens, and the recurrences. */
#include "drawing.h"

static void ssm_conv(check_case *c) {
    int64_t width = PICK_FROM(c, 1, 2, 4, 9);
    int64_t channels = PICK_FROM(c, 1, 37, 256);
    int64_t tokens = PICK_FROM(c, 1, 5, 70);
    int64_t sequences = pick(c, 1, 3);

    bp_value x = row_input(c, bp_shape3(sequences, width - 1 + tokens, channels), UNIFORM(-1, 1));
    bp_value weight =
        row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(channels, width), UNIFORM(-1, 1));
    bp_value bias = optional_vector(c, channels, UNIFORM(-1, 1));
    expect_output(c, bp_ssm_conv(c->graph, x, weight, bias), tolerance_for(BP_PRECISION_F32));
}

typedef struct {
    int64_t sequences, tokens, groups, heads, head_size, state_size;
    int64_t rates; /* for each head */
} scan_sizes;

static scan_sizes pick_scan_sizes(check_case *c) {
    bool is_mamba_2 = c->index % 2;
    scan_sizes sizes = {.groups = 1, .head_size = 1, .rates = 1};
    sizes.sequences = pick(c, 1, 3);
    sizes.tokens = PICK_FROM(c, 1, 4, 33);
    if (is_mamba_2)
        sizes.groups = pick(c, 1, 2);
    sizes.state_size = PICK_FROM(c, 1, 16, 21, 128);

    if (is_mamba_2) {
        sizes.heads = sizes.groups * pick(c, 1, 3);
        sizes.head_size = PICK_FROM(c, 5, 16);
    } else {
        /* Each channel is a head of size 1. */
        sizes.heads = pick(c, 1, 40);
        sizes.rates = sizes.state_size;
    }
    return sizes;
}

static void ssm_scan(check_case *c) {
    const scan_sizes s = pick_scan_sizes(c);
    bp_shape state_shape = bp_shape4(s.sequences + 1, s.heads, s.head_size, s.state_size);
    bp_shape by_group = bp_shape4(s.sequences, s.tokens, s.groups, s.state_size);

    bp_value state = whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F32, state_shape, UNIFORM(-1, 1));
    bp_value x =
        row_input(c, bp_shape4(s.sequences, s.tokens, s.heads, s.head_size), UNIFORM(-1, 1));
    bp_value dt = row_input(c, bp_shape3(s.sequences, s.tokens, s.heads), UNIFORM(0.01, 1));
    bp_value a =
        row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(s.heads, s.rates), UNIFORM(-3, -0.1));
    bp_value into_state = row_input(c, by_group, UNIFORM(-1, 1));
    bp_value out_of_state = row_input(c, by_group, UNIFORM(-1, 1));

    bp_value slots = 0;
    if (one_in(c, 2))
        slots = whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape1(s.sequences),
                             DISTINCT(-1, s.sequences + 1));

    bp_value y = bp_ssm_scan(c->graph, state, x, dt, a, into_state, out_of_state, slots);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

/* Ops over runs ------------------------------------------------------------------------------ */

/* Run r may use slots 2r and 2r + 1. Any may start from the last slot, where none ends. */
enum { RUNS = 4, SHARED_SLOT = 2 * RUNS, SLOTS };

static void draw_slots(check_case *c, int64_t run, int32_t *fields) {
    fields[BP_RUN_START_SLOT] = (int32_t)PICK_FROM(c, 2 * run, 2 * run, SHARED_SLOT, -1, SLOTS);
    fields[BP_RUN_END_SLOT] =
        (int32_t)PICK_FROM(c, 2 * run, 2 * run, 2 * run + 1, 2 * run + 1, -1, SLOTS);
}

/* The runs are the first feed, and the batch is the second. They come in any order, with padding
 * between them. Some are unused, and some reach outside the batch, which makes them unused too. */
static void draw_runs(check_case *c) {
    const int64_t batch = bp_tensor_at(bp_graph_contents(c->graph), c->feeds[1].base)->shape[2];
    const int64_t turn = pick(c, 0, RUNS - 1);
    int64_t next = 0;

    for (int64_t run = 0; run < RUNS; run++) {
        int32_t *fields = row_in_feed(c, c->feeds[0].base, 0, 0, (run + turn) % RUNS);
        int64_t tokens = batch / 2 + 1;
        if (run > 0) {
            next += one_in(c, 3);
            tokens = PICK_FROM(c, -1, 0, 1, 1, 2, 5, batch / 3);
        }

        fields[BP_RUN_FIRST] = (int32_t)next;
        fields[BP_RUN_TOKENS] = (int32_t)tokens;
        draw_slots(c, run, fields);
        next += MAX(tokens, 0);
    }
}

/* Call this first, and then draw a whole input of [tokens, N]. */
static bp_value add_runs(check_case *c) {
    c->adjust = draw_runs;
    return whole_tensor(c, BP_ROLE_INPUT, BP_TYPE_I32, bp_shape2(RUNS, BP_RUN_FIELDS), WHOLE(0, 0));
}

/* As in a model, where it is part of a wider projection. Odd cases lose their alignment. */
static bp_value batch_input(check_case *c, int64_t tokens, int64_t size, filling fill) {
    int64_t before = c->index % 2 ? 3 : 4;
    bp_value wider = whole_input(c, bp_shape2(tokens, before + size), fill);
    return bp_slice(c->graph, wider, 3, before, size);
}

static bp_value any_state(check_case *c, bp_shape shape) {
    return whole_tensor(c, BP_ROLE_STATE, BP_TYPE_F32, shape, UNIFORM(-1, 1));
}

static void causal_conv(check_case *c) {
    const int64_t widths[] = {4, 2, 3, 4, 9}, batches[] = {70, 1, 11};
    bp_conv_params params = {.activation = c->index % 4 == 2 ? 0 : BP_OP_SILU,
                             .dilation = c->index % 5 == 3 ? 3 : 1};
    int64_t width = widths[c->index % COUNT_OF(widths)];
    int64_t channels = PICK_FROM(c, 1, 37, 256, 300);

    bp_value runs = add_runs(c);
    bp_value x = batch_input(c, batches[c->index % COUNT_OF(batches)], channels, UNIFORM(-1, 1));
    bp_value state = any_state(c, bp_shape3(SLOTS, (width - 1) * params.dilation, channels));
    bp_value weight =
        row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(channels, width), UNIFORM(-1, 1));
    bp_value bias = optional_vector(c, channels, UNIFORM(-1, 1));

    bp_value y = bp_causal_conv(c->graph, state, x, weight, bias, runs, params);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

/* Those of real models, with few heads, and then awkward ones. */
static const scan_sizes recurrence_sizes[] = {
    {.tokens = 75, .groups = 1, .heads = 2, .head_size = 64, .state_size = 128},
    {.tokens = 9, .groups = 2, .heads = 4, .head_size = 37, .state_size = 21},
    {.tokens = 1, .groups = 2, .heads = 2, .head_size = 128, .state_size = 128},
    {.tokens = 40, .groups = 2, .heads = 6, .head_size = 5, .state_size = 16},
    {.tokens = 21, .groups = 1, .heads = 1, .head_size = 70, .state_size = 256},
    {.tokens = 19, .groups = 1, .heads = 3, .head_size = 8, .state_size = 1},
};

/* Mamba's, where each channel is a head with a rate for each column of its state. */
static const scan_sizes channel_sizes[] = {
    {.tokens = 75, .groups = 1, .heads = 70, .head_size = 1, .state_size = 16, .rates = 16},
    {.tokens = 1, .groups = 1, .heads = 300, .head_size = 1, .state_size = 16, .rates = 16},
    {.tokens = 12, .groups = 2, .heads = 6, .head_size = 3, .state_size = 21, .rates = 21},
};

static void selective_scan(check_case *c) {
    scan_sizes s;
    if (c->index < COUNT_OF(recurrence_sizes))
        s = recurrence_sizes[c->index];
    else
        s = channel_sizes[c->index - COUNT_OF(recurrence_sizes)];
    bp_shape by_group = bp_shape3(s.tokens, s.groups, s.state_size);

    bp_value runs = add_runs(c);
    bp_value dt = batch_input(c, s.tokens, s.heads, UNIFORM(0.01, 1));
    bp_value state = any_state(c, bp_shape4(SLOTS, s.heads, s.head_size, s.state_size));
    bp_value x = row_input(c, bp_shape3(s.tokens, s.heads, s.head_size), UNIFORM(-1, 1));
    bp_value a = row_tensor(c, BP_ROLE_WEIGHT, BP_TYPE_F32, bp_shape2(s.heads, MAX(s.rates, 1)),
                            UNIFORM(-1, -0.02));
    bp_value into_state = row_input(c, by_group, UNIFORM(-1, 1));
    bp_value out_of_state = row_input(c, by_group, UNIFORM(-1, 1));

    bp_value y = bp_selective_scan(c->graph, state, x, dt, a, into_state, out_of_state, runs);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

static void gated_delta(check_case *c) {
    const scan_sizes s = recurrence_sizes[c->index];
    bp_delta_params params = {.epsilon = 0.01F,
                              .head_order = c->index < 2 ? BP_HEADS_GROUPED : BP_HEADS_TILED};
    int64_t width = 2 * s.groups * s.state_size + s.heads * s.head_size;

    bp_value runs = add_runs(c);
    bp_value qkv = batch_input(c, s.tokens, width, UNIFORM(-2, 3));
    bp_value state = any_state(c, bp_shape4(SLOTS, s.heads, s.head_size, s.state_size));
    bp_value dt = row_input(c, bp_shape2(s.tokens, s.heads), UNIFORM(-5, 2));
    bp_value beta = row_input(c, bp_shape2(s.tokens, s.heads), UNIFORM(-3, 3));
    bp_value a = weight_vector(c, s.heads, UNIFORM(-1, -0.02));
    bp_value dt_bias = weight_vector(c, s.heads, UNIFORM(-1, 1));

    bp_value y = bp_gated_delta(c->graph, state, qkv, dt, beta, a, dt_bias, runs, params);
    expect_output(c, y, tolerance_for(BP_PRECISION_F32));
}

const case_family state_space_families[] = {
    {"ssm_conv", ssm_conv, .rounds = 10},
    {"ssm_scan", ssm_scan, .rounds = 14},
    {"causal_conv", causal_conv, .rounds = 10},
    {"selective_scan", selective_scan,
     .rounds = COUNT_OF(recurrence_sizes) + COUNT_OF(channel_sizes)},
    {"gated_delta", gated_delta, .rounds = COUNT_OF(recurrence_sizes)},
    {0},
};
