/* Mamba. A layer keeps its convolution's last inputs and its scan's state, and no cache. */
#include "host/model/layers/architecture.h"

static void read_sizes(builder *b, model_sizes *s) {
    s->layers = b_read_count(b, NAMES("block_count", "num_hidden_layers"), REQUIRED);
    s->width = b_read_count(b, NAMES("embedding_length", "hidden_size"), REQUIRED);
    s->inner = b_read_count(b, NAMES("ssm.inner_size", "intermediate_size"),
                          b_read_count(b, NAMES(NULL, "expand"), 2) * s->width);
    s->conv_width = b_read_count(b, NAMES("ssm.conv_kernel", "conv_kernel"), 4);
    s->state_size = b_read_count(b, NAMES("ssm.state_size", "state_size"), 16);
    s->step_rank =
        b_read_count(b, NAMES("ssm.time_step_rank", "time_step_rank"), CEIL_DIV(s->width, 16));
    s->trained_length = b_read_count(b, NAMES("context_length", NULL), 1 << 20);
    s->epsilon =
        (float)b_read_real(b, NAMES("attention.layer_norm_rms_epsilon", "layer_norm_epsilon"), 1e-5);
    s->is_recurrent = true;
    b_require_text(b, "hidden_act", "silu");
    if (b_read_flag(b, NAMES("ssm.dt_b_c_rms", NULL), false))
        REFUSE(b, BP_UNSUPPORTED, "mamba with normed steps (Falcon Mamba) isn't supported");
}

static bp_value floats_of(builder *b, weight_request request, int64_t rows, int64_t columns) {
    request.rows = rows;
    request.columns = columns;
    request.as_floats = true;
    return use_weight(b, find_weight(b, request));
}

static bp_value convolve(builder *b, bp_value x) {
    const model_sizes *s = b->sizes;
    weight_request taps = {.name = {"ssm_conv1d", "mixer.conv1d"}},
                   bias = {.name = taps.name, .suffix = ".bias", .is_optional = true};
    bp_value earlier =
        layer_state(b, 0, "conv_state", BP_TYPE_F32, bp_shape2(s->conv_width - 1, s->inner));
    x = bp_concat(b->graph, earlier, x, 2);
    bp_copy_to(b->graph, earlier, bp_slice(b->graph, x, 2, b->tokens, s->conv_width - 1));
    bp_value weights = floats_of(b, taps, s->inner, s->conv_width);
    return bp_unary(b->graph, BP_OP_SILU,
                    bp_ssm_conv(b->graph, x, weights, floats_of(b, bias, 1, s->inner)));
}

/* Each channel is a head of size 1. */
static bp_value scan(builder *b, bp_value x) {
    const model_sizes *s = b->sizes;
    bp_graph *graph = b->graph;
    weight_request decay = {.name = {"ssm_a", "mixer.A_log"},
                            .suffix = "",
                            .changes.negated_exp = true},
                   skip = {.name = {"ssm_d", "mixer.D"}, .suffix = ""};
    bp_value all = linear(b, x, NAMES("ssm_x", "mixer.x_proj"), s->step_rank + 2 * s->state_size);
    bp_value step = linear(b, bp_slice(graph, all, 3, 0, s->step_rank),
                           NAMES("ssm_dt", "mixer.dt_proj"), s->inner),
             ways[2];
    step = bp_unary(graph, BP_OP_SOFTPLUS, step);
    for (int i = 0; i < 2; i++)
        ways[i] = bp_reshape(
            graph, bp_slice(graph, all, 3, s->step_rank + i * s->state_size, s->state_size),
            bp_shape3(b->tokens, 1, s->state_size));
    bp_value state =
        layer_state(b, 1, "scan_state", BP_TYPE_F32, bp_shape3(s->inner, 1, s->state_size));
    bp_value rates = floats_of(b, decay, s->inner, s->state_size);
    bp_value y = bp_ssm_scan(graph, state, bp_reshape(graph, x, bp_shape3(b->tokens, s->inner, 1)),
                             step, rates, ways[0], ways[1], 0);
    y = bp_reshape(graph, y, bp_shape2(b->tokens, s->inner));
    return add(b, y, bp_binary(graph, BP_OP_MUL, x, floats_of(b, skip, 1, s->inner)));
}

static bp_value build(builder *b) {
    const model_sizes *s = b->sizes;
    const names table = {"token_embd", "embeddings"};
    const weight_request joined = {.name = {"ssm_in", "mixer.in_proj"}, .rows = 2 * s->inner};
    bp_value x = embed(b, table);
    EACH_LAYER (b, x) {
        bp_value h = rms_norm(b, x, NAMES("attn_norm", "norm"));
        bp_value y = linear_part(b, h, joined, 0, s->inner);
        bp_value gate = linear_part(b, h, joined, s->inner, s->inner);
        y = bp_binary(b->graph, BP_OP_SWIGLU, gate, scan(b, convolve(b, y)));
        y = linear(b, keep_needed(b, y), NAMES("ssm_out", "mixer.out_proj"), s->width);
        x = add(b, keep_needed(b, x), y);
    }
    return project_logits(b, rms_norm(b, x, NAMES("output_norm", "norm_f")), table);
}

const architecture mamba_architecture = {
    .name = "mamba", .folder_roots = {"backbone."}, .read_sizes = read_sizes, .build = build};
