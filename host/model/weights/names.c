/* What the tensor of each role is called, in GGUF and in a folder. */
#include "table.h"

typedef struct {
    const char *gguf, *folder; /* null if the format has no such tensor */
    bool is_global;            /* it belongs to no layer */
    bool is_bare;              /* its names are whole, and take no ".weight" */
} role_names;

static const role_names roles[TENSOR_ROLE_COUNT] = {
    [TENSOR_EMBEDDING] = {"token_embd", "embed_tokens", .is_global = true},
    [TENSOR_POSITIONS] = {.gguf = "position_embd", .is_global = true},
    [TENSOR_PADDED_POSITIONS] = {.is_global = true},
    [TENSOR_TOKEN_TYPES] = {.gguf = "token_types", .is_global = true},
    [TENSOR_EMBEDDING_NORM] = {.gguf = "token_embd_norm", .is_global = true},
    [TENSOR_OUTPUT_NORM] = {"output_norm", "norm", .is_global = true},
    [TENSOR_OUTPUT] = {"output", "lm_head", .is_global = true},
    [TENSOR_ROPE_FACTORS] = {.gguf = "rope_freqs", .is_global = true},
    [TENSOR_ROPE_SHORT_FACTORS] = {.gguf = "rope_factors_short", .is_global = true},
    [TENSOR_ROPE_LONG_FACTORS] = {.gguf = "rope_factors_long", .is_global = true},
    [TENSOR_LAYER_EMBEDDINGS] = {"per_layer_token_embd", "embed_tokens_per_layer",
                                 .is_global = true},
    [TENSOR_LAYER_PROJECTIONS] = {"per_layer_model_proj", "per_layer_model_projection",
                                  .is_global = true},
    [TENSOR_LAYER_PROJECTIONS_NORM] = {"per_layer_proj_norm", "per_layer_projection_norm",
                                       .is_global = true},

    [TENSOR_FIRST_DENSE] = {"dense_2", "dense_2.linear", .is_global = true},
    [TENSOR_SECOND_DENSE] = {"dense_3", "dense_3.linear", .is_global = true},
    [TENSOR_CLASSIFIER] = {.gguf = "cls", .is_global = true},
    [TENSOR_CLASSIFIER_NORM] = {.gguf = "cls.norm", .is_global = true},
    [TENSOR_CLASSIFIER_OUTPUT] = {"cls.output", "score", .is_global = true},

    [TENSOR_MIXER_NORM] = {"attn_norm", .folder = "input_layernorm"},
    [TENSOR_AFTER_MIXER_NORM] = {.gguf = "post_attention_norm"},
    [TENSOR_FEED_FORWARD_NORM] = {"ffn_norm", .folder = "post_attention_layernorm"},
    [TENSOR_AFTER_FEED_FORWARD_NORM] = {"post_ffw_norm", .folder = "post_feedforward_layernorm"},
    [TENSOR_AFTER_GATED_NORM] = {"post_ffw_norm_1", .folder = "post_feedforward_layernorm_1"},
    [TENSOR_EXPERTS_NORM] = {"pre_ffw_norm_2", .folder = "pre_feedforward_layernorm_2"},
    [TENSOR_AFTER_EXPERTS_NORM] = {"post_ffw_norm_2", .folder = "post_feedforward_layernorm_2"},
    [TENSOR_LAYER_SCALE] = {"layer_output_scale.weight", "layer_scalar", .is_bare = true},

    [TENSOR_LAYER_INPUT_GATE] = {"inp_gate", .folder = "per_layer_input_gate"},
    [TENSOR_LAYER_INPUT_OUTPUT] = {"proj", .folder = "per_layer_projection"},
    [TENSOR_AFTER_LAYER_INPUT_NORM] = {"post_norm", .folder = "post_per_layer_input_norm"},

    [TENSOR_Q] = {"attn_q", .folder = "self_attn.q_proj"},
    [TENSOR_K] = {"attn_k", .folder = "self_attn.k_proj"},
    [TENSOR_V] = {"attn_v", .folder = "self_attn.v_proj"},
    [TENSOR_QKV] = {.gguf = "attn_qkv"},
    [TENSOR_Q_NORM] = {"attn_q_norm", .folder = "self_attn.q_norm"},
    [TENSOR_K_NORM] = {"attn_k_norm", .folder = "self_attn.k_norm"},
    [TENSOR_ATTENTION_OUTPUT] = {"attn_output", .folder = "self_attn.o_proj"},
    [TENSOR_SINKS] = {"attn_sinks.weight", "self_attn.sinks", .is_bare = true},

    [TENSOR_Q_DOWN] = {"attn_q_a", .folder = "self_attn.q_a_proj"},
    [TENSOR_Q_DOWN_NORM] = {"attn_q_a_norm", .folder = "self_attn.q_a_layernorm"},
    [TENSOR_Q_UP] = {"attn_q_b", .folder = "self_attn.q_b_proj"},
    [TENSOR_LATENT] = {"attn_kv_a_mqa", .folder = "self_attn.kv_a_proj_with_mqa"},
    [TENSOR_LATENT_NORM] = {"attn_kv_a_norm", .folder = "self_attn.kv_a_layernorm"},
    [TENSOR_LATENT_KEYS] = {.gguf = "attn_k_b"},
    [TENSOR_LATENT_VALUES] = {.gguf = "attn_v_b"},
    [TENSOR_LATENT_KEYS_VALUES] = {.folder = "self_attn.kv_b_proj"},

    [TENSOR_INDEX_Q] = {"indexer.q_proj", .folder = "self_attn.indexer.q_proj"},
    [TENSOR_INDEX_K] = {"indexer.k_proj", .folder = "self_attn.indexer.k_proj"},
    [TENSOR_INDEX_QK] = {.folder = "self_attn.indexer.index_qk_proj"},
    [TENSOR_INDEX_Q_NORM] = {"indexer.q_norm", .folder = "self_attn.indexer.q_layernorm"},
    [TENSOR_INDEX_K_NORM] = {"indexer.k_norm", .folder = "self_attn.indexer.k_layernorm"},

    [TENSOR_GATE] = {"ffn_gate", .folder = "mlp.gate_proj"},
    [TENSOR_UP] = {"ffn_up", .folder = "mlp.up_proj"},
    [TENSOR_DOWN] = {"ffn_down", .folder = "mlp.down_proj"},

    [TENSOR_ROUTER] = {"ffn_gate_inp", .folder = "mlp.gate"},
    [TENSOR_ROUTER_NORM] = {"ffn_gate_inp.scale", "router.scale", .is_bare = true},
    [TENSOR_CHOICE_BIAS] = {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias",
                            .is_bare = true},
    [TENSOR_EXPERT_SCALES] = {"ffn_down_exps.scale", "router.per_expert_scale", .is_bare = true},
    /* In a folder these four follow the experts' prefix and, if each expert has its own, the
       number. */
    [TENSOR_EXPERT_GATE] = {"ffn_gate_exps", .folder = "gate_proj"},
    [TENSOR_EXPERT_UP] = {"ffn_up_exps", .folder = "up_proj"},
    [TENSOR_EXPERT_GATE_UP] = {"ffn_gate_up_exps", .folder = "gate_up_proj"},
    [TENSOR_EXPERT_DOWN] = {"ffn_down_exps", .folder = "down_proj"},
    [TENSOR_INTO_EXPERTS] = {"ffn_latent_down", .folder = "mixer.fc1_latent_proj"},
    [TENSOR_OUT_OF_EXPERTS] = {"ffn_latent_up", .folder = "mixer.fc2_latent_proj"},
    [TENSOR_SHARED_ROUTER] = {"ffn_gate_inp_shexp", .folder = "mlp.shared_expert_gate"},
    [TENSOR_SHARED_GATE] = {"ffn_gate_shexp", .folder = "mlp.shared_experts.gate_proj"},
    [TENSOR_SHARED_UP] = {"ffn_up_shexp", .folder = "mlp.shared_experts.up_proj"},
    [TENSOR_SHARED_DOWN] = {"ffn_down_shexp", .folder = "mlp.shared_experts.down_proj"},

    [TENSOR_SSM_INPUT] = {"ssm_in", .folder = "mixer.in_proj"},
    [TENSOR_SSM_CONVOLUTION] = {"ssm_conv1d", .folder = "mixer.conv1d"},
    [TENSOR_SSM_SELECTION] = {"ssm_x", .folder = "mixer.x_proj"},
    [TENSOR_SSM_STEP] = {"ssm_dt", .folder = "mixer.dt_proj"},
    [TENSOR_SSM_DECAY] = {"ssm_a", "mixer.A_log", .is_bare = true},
    [TENSOR_SSM_SKIP] = {"ssm_d", "mixer.D", .is_bare = true},
    [TENSOR_SSM_STEP_BIAS] = {"ssm_dt.bias", "mixer.dt_bias", .is_bare = true},
    [TENSOR_SSM_NORM] = {"ssm_norm", .folder = "mixer.norm"},
    [TENSOR_SSM_OUTPUT] = {"ssm_out", .folder = "mixer.out_proj"},

    [TENSOR_DELTA_QKV] = {"attn_qkv", .folder = "linear_attn.in_proj_qkv"},
    [TENSOR_DELTA_GATE] = {"attn_gate", .folder = "linear_attn.in_proj_z"},
    [TENSOR_DELTA_QKV_GATE] = {.gguf = "attn_qkv_gate"},
    [TENSOR_DELTA_STRENGTH] = {"ssm_beta", .folder = "linear_attn.in_proj_b"},
    [TENSOR_DELTA_STEP] = {"ssm_alpha", .folder = "linear_attn.in_proj_a"},
    [TENSOR_DELTA_STRENGTH_STEP] = {.gguf = "ssm_beta_alpha"},

    [TENSOR_SHORT_INPUT] = {"shortconv.in_proj", .folder = "conv.in_proj"},
    [TENSOR_SHORT_CONVOLUTION] = {"shortconv.conv", .folder = "conv.conv"},
    [TENSOR_SHORT_OUTPUT] = {"shortconv.out_proj", .folder = "conv.out_proj"},

    [TENSOR_MIXER_STREAMS_NORM] = {"hc_attn_norm", .folder = "attn_hyper_connection.hc_norm"},
    [TENSOR_MIXER_STREAMS_DOWN] = {"hc_attn_down",
                                   .folder = "attn_hyper_connection.input_mix_weight_down"},
    [TENSOR_MIXER_STREAMS_UP] = {"hc_attn_up",
                                 .folder = "attn_hyper_connection.input_mix_weight_up"},
    [TENSOR_MIXER_STREAMS_WRITE] = {"hc_attn_inject",
                                    .folder = "attn_hyper_connection.block_inject_weight"},
    [TENSOR_MIXER_STREAMS_DOWN_WRITE] = {.gguf = "hc_attn_down_inject"},
    [TENSOR_FEED_FORWARD_STREAMS_NORM] = {"hc_ffn_norm", .folder = "mlp_hyper_connection.hc_norm"},
    [TENSOR_FEED_FORWARD_STREAMS_DOWN] = {"hc_ffn_down",
                                          .folder = "mlp_hyper_connection.input_mix_weight_down"},
    [TENSOR_FEED_FORWARD_STREAMS_UP] = {"hc_ffn_up",
                                        .folder = "mlp_hyper_connection.input_mix_weight_up"},
    [TENSOR_FEED_FORWARD_STREAMS_WRITE] = {"hc_ffn_inject",
                                           .folder = "mlp_hyper_connection.block_inject_weight"},
    [TENSOR_FEED_FORWARD_STREAMS_DOWN_WRITE] = {.gguf = "hc_ffn_down_inject"},
    [TENSOR_OUTPUT_STREAMS_NORM] = {"output_hc_norm", "hyper_connection_mixer.hc_norm",
                                    .is_global = true},
    [TENSOR_OUTPUT_STREAMS_DOWN] = {"output_hc_down",
                                    "hyper_connection_mixer.input_mix_weight_down",
                                    .is_global = true},
    [TENSOR_OUTPUT_STREAMS_UP] = {"output_hc_up", "hyper_connection_mixer.input_mix_weight_up",
                                  .is_global = true},

    [TENSOR_NGRAM_TABLE] = {"ple_token_embd", .folder = "ple.ple_embedding.ngram_embedding"},
    [TENSOR_NGRAM_KEY] = {"ple_key", .folder = "ple.key_proj"},
    [TENSOR_NGRAM_VALUE] = {"ple_value", .folder = "ple.value_proj"},
    [TENSOR_NGRAM_KEY_NORM] = {"ple_norm_key", .folder = "ple.norm_key"},
    [TENSOR_NGRAM_QUERY_NORM] = {"ple_norm_query", .folder = "ple.norm_query"},
    [TENSOR_NGRAM_CONVOLUTION_NORM] = {"ple_norm_conv", .folder = "ple.norm_conv"},
    [TENSOR_NGRAM_CONVOLUTION] = {"ple_conv1d", .folder = "ple.conv1d"},

    [TENSOR_PREDICTOR_TOKEN_NORM] = {"nextn.enorm", .folder = "enorm"},
    [TENSOR_PREDICTOR_STATE_NORM] = {"nextn.hnorm", .folder = "hnorm"},
    [TENSOR_PREDICTOR_INPUT] = {"nextn.eh_proj", .folder = "eh_proj"},
    [TENSOR_PREDICTOR_TOKEN_INPUT] = {"nextn.e_proj", .folder = "fc_embedding"},
    [TENSOR_PREDICTOR_STATE_INPUT] = {"nextn.h_proj", .folder = "fc_hidden"},
    [TENSOR_PREDICTOR_OUTPUT_NORM] = {"nextn.shared_head_norm", .folder = "shared_head.norm"},
    [TENSOR_PREDICTOR_STREAMS_NORM] = {"nextn.hc_head_norm",
                                       .folder = "hyper_connection_mixer.hc_norm"},
    [TENSOR_PREDICTOR_STREAMS_DOWN] = {"nextn.hc_head_down",
                                       .folder = "hyper_connection_mixer.input_mix_weight_down"},
    [TENSOR_PREDICTOR_STREAMS_UP] = {"nextn.hc_head_up",
                                     .folder = "hyper_connection_mixer.input_mix_weight_up"},
};

bool is_global(tensor_role role) {
    return roles[role].is_global;
}

static const char *folder_layer_prefix(const tensor_layout *layout) {
    return layout->layer_prefix ? layout->layer_prefix : "layers.";
}

const char *layer_prefix(const weight_table *table) {
    return is_folder(table) ? folder_layer_prefix(table->layout) : "blk.";
}

static short_text number_layer(const char *prefix, int64_t layer) {
    short_text start;
    format_into(start.text, sizeof start.text, "%s%jd.", prefix, (intmax_t)layer);
    return start;
}

/* What the names of a layer's tensors start with in a folder. */
static short_text folder_start(const weight_table *table, weight_request request) {
    if (!table->layout->keeps_predictor_apart || request.layer != table->predictor_layer)
        return number_layer(folder_layer_prefix(table->layout), request.layer);
    if (request.role >= TENSOR_PREDICTOR_TOKEN_NORM)
        return (short_text){"mtp."};
    return (short_text){"mtp.layers.0."};
}

static short_text join_name(weight_request request, short_text start, const char *stem) {
    const role_names *role = &roles[request.role];
    const char *suffix = request.is_bias ? ".bias" : ".weight";
    if (role->is_bare)
        suffix = "";

    short_text name = {""};
    if (stem && role->is_global)
        format_into(name.text, sizeof name.text, "%s%s", stem, suffix);
    else if (stem)
        format_into(name.text, sizeof name.text, "%s%s%s", start.text, stem, suffix);
    return name;
}

short_text gguf_name(const weight_table *table, weight_request request) {
    /* GGUF gives the first table of n-grams the name that Gemma's table has. */
    if (request.is_first_table)
        request.role = TENSOR_LAYER_EMBEDDINGS;

    const char *stem = table->layout->gguf_names[request.role];
    return join_name(request, number_layer("blk.", request.layer),
                     stem ? stem : roles[request.role].gguf);
}

static const char *folder_stem(const weight_table *table, tensor_role role) {
    if (role == TENSOR_EMBEDDING && table->embedding_is_stored_as_output)
        role = TENSOR_OUTPUT;
    return table->layout->names[role] ? table->layout->names[role] : roles[role].folder;
}

short_text stored_name(const weight_table *table, weight_request request) {
    if (!is_folder(table))
        return gguf_name(table, request);
    return join_name(request, folder_start(table, request), folder_stem(table, request.role));
}

static const char *experts_prefix(const weight_table *table) {
    return table->layout->experts_prefix ? table->layout->experts_prefix : "mlp.experts.";
}

short_text stacked_name(const weight_table *table, weight_request request) {
    if (!is_folder(table))
        return gguf_name(table, request);

    short_text name;
    format_into(name.text, sizeof name.text, "%s%s%s%s", folder_start(table, request).text,
                experts_prefix(table), folder_stem(table, request.role),
                request.is_bias ? "_bias" : "");
    return name;
}

short_text expert_name(const weight_table *table, weight_request request, size_t expert) {
    short_text stem;
    format_into(stem.text, sizeof stem.text, "%s%zu.%s", experts_prefix(table), expert,
                folder_stem(table, request.role));
    return join_name(request, folder_start(table, request), stem.text);
}

static short_text older_name(const tensor_layout *layout, short_text name) {
    for (size_t i = 0; i < COUNT_OF(layout->renamings) && layout->renamings[i].usual; i++) {
        const renaming *change = &layout->renamings[i];
        const short_text before = name;
        const char *part = strstr(before.text, change->usual);
        if (part)
            format_into(name.text, sizeof name.text, "%.*s%s%s", (int)(part - before.text),
                        before.text, change->older, part + strlen(change->usual));
    }
    return name;
}

/* Gives what `find` gives for the first of a folder's spellings of the name that it knows. */
static const void *try_spellings(const tensor_layout *layout, short_text name,
                                 const void *(*find)(const void *within, const char *name),
                                 const void *within) {
    const char *roots[COUNT_OF(layout->roots) + 2] = {""};
    size_t root_count = 1;
    for (size_t i = 0; i < COUNT_OF(layout->roots) && layout->roots[i]; i++)
        roots[root_count++] = layout->roots[i];
    roots[root_count++] = "model.";

    const short_text names[] = {name, older_name(layout, name)};
    for (size_t i = 0; i < COUNT_OF(names) * root_count; i++) {
        short_text rooted;
        format_into(rooted.text, sizeof rooted.text, "%s%s", roots[i % root_count],
                    names[i / root_count].text);
        const void *found = find(within, rooted.text);
        if (found)
            return found;
    }
    return NULL;
}

static const void *find_in_files(const void *files, const char *name) {
    return find_tensor(files, name);
}

static const void *find_in_index(const void *index, const char *name) {
    return json_object_get(index, name);
}

const model_tensor *locate(const weight_table *table, short_text name) {
    if (!name.text[0])
        return NULL;
    if (!is_folder(table))
        return find_tensor(table->files, name.text);
    return try_spellings(table->layout, name, find_in_files, table->files);
}

const json_t *find_by_folder_name(const weight_table *table, weight_request request,
                                  const json_t *index) {
    short_text name =
        join_name(request, folder_start(table, request), folder_stem(table, request.role));
    return try_spellings(table->layout, name, find_in_index, index);
}

bool has_tensor(const weight_table *table, weight_request request) {
    return locate(table, stored_name(table, request)) != NULL;
}
