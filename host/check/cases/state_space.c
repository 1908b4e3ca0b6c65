/* Cases for ssm_conv and ssm_scan. */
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

const case_family state_space_families[] = {
    {"ssm_conv", ssm_conv, .rounds = 10},
    {"ssm_scan", ssm_scan, .rounds = 14},
    {0},
};
