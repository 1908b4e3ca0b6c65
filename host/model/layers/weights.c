/* Finds a model's tensors by their roles, and checks their types and shapes. */
#include "weights.h"

#include <fnmatch.h>

#define COMPARED_BYTES (32 * KIB)

typedef struct {
    const char *gguf, *folder; /* null if the format has no such tensor */
    bool is_global;            /* it belongs to no layer */
    bool is_bare;              /* its name doesn't end in ".weight" */
} role_names;

static const role_names roles[TENSOR_ROLE_COUNT] = {
    [TENSOR_EMBEDDING] = {"token_embd", "embed_tokens", .is_global = true},
    [TENSOR_POSITIONS] = {"position_embd", .is_global = true},
    [TENSOR_OUTPUT_NORM] = {"output_norm", "norm", .is_global = true},
    [TENSOR_OUTPUT] = {"output", "lm_head", .is_global = true},
    [TENSOR_ROPE_FACTORS] = {"rope_freqs", .is_global = true},
    [TENSOR_ROPE_SHORT_FACTORS] = {"rope_factors_short", .is_global = true},
    [TENSOR_ROPE_LONG_FACTORS] = {"rope_factors_long", .is_global = true},

    [TENSOR_MIXER_NORM] = {"attn_norm", .folder = "input_layernorm"},
    [TENSOR_AFTER_MIXER_NORM] = {.gguf = "post_attention_norm"},
    [TENSOR_FEED_FORWARD_NORM] = {"ffn_norm", .folder = "post_attention_layernorm"},
    [TENSOR_AFTER_FEED_FORWARD_NORM] = {"post_ffw_norm", .folder = "post_feedforward_layernorm"},

    [TENSOR_Q] = {"attn_q", .folder = "self_attn.q_proj"},
    [TENSOR_K] = {"attn_k", .folder = "self_attn.k_proj"},
    [TENSOR_V] = {"attn_v", .folder = "self_attn.v_proj"},
    [TENSOR_QKV] = {.gguf = "attn_qkv"},
    [TENSOR_Q_NORM] = {"attn_q_norm", .folder = "self_attn.q_norm"},
    [TENSOR_K_NORM] = {"attn_k_norm", .folder = "self_attn.k_norm"},
    [TENSOR_ATTENTION_OUTPUT] = {"attn_output", .folder = "self_attn.o_proj"},

    [TENSOR_GATE] = {"ffn_gate", .folder = "mlp.gate_proj"},
    [TENSOR_UP] = {"ffn_up", .folder = "mlp.up_proj"},
    [TENSOR_DOWN] = {"ffn_down", .folder = "mlp.down_proj"},
    [TENSOR_ROUTER] = {"ffn_gate_inp", .folder = "mlp.gate"},
    /* In a folder these follow "mlp.experts." and, if each expert has its own, the number. */
    [TENSOR_EXPERT_GATE] = {"ffn_gate_exps", .folder = "gate_proj"},
    [TENSOR_EXPERT_UP] = {"ffn_up_exps", .folder = "up_proj"},
    [TENSOR_EXPERT_GATE_UP] = {"ffn_gate_up_exps", .folder = "gate_up_proj"},
    [TENSOR_EXPERT_DOWN] = {"ffn_down_exps", .folder = "down_proj"},

    [TENSOR_SSM_INPUT] = {"ssm_in", .folder = "mixer.in_proj"},
    [TENSOR_SSM_CONVOLUTION] = {"ssm_conv1d", .folder = "mixer.conv1d"},
    [TENSOR_SSM_SELECTION] = {"ssm_x", .folder = "mixer.x_proj"},
    [TENSOR_SSM_STEP] = {"ssm_dt", .folder = "mixer.dt_proj"},
    [TENSOR_SSM_DECAY] = {"ssm_a", "mixer.A_log", .is_bare = true},
    [TENSOR_SSM_SKIP] = {"ssm_d", "mixer.D", .is_bare = true},
    [TENSOR_SSM_OUTPUT] = {"ssm_out", .folder = "mixer.out_proj"},
};

/* Buffers that older Transformers saved and now works out, and a head that only training uses. */
static const char *const always_unused[] = {"*rotary_emb.inv_freq", "*rotary_emb.cos_cached",
                                            "*rotary_emb.sin_cached", "*position_ids", "v_head.*"};

typedef struct {
    char text[192];
} short_text;

bp_status open_weight_table(weight_table *table, const bp_model *files, const tensor_layout *layout,
                            bp_error *error) {
    *table = (weight_table){.files = files, .layout = layout};
    table->index = json_object();
    table->is_used = NEW_ARRAY(bool, files->tensor_count);
    if (!table->index || !table->is_used)
        return NO_MEMORY(error);
    return BP_OK;
}

void close_weight_table(weight_table *table) {
    for (size_t i = 0; i < table->count; i++)
        free(table->weights[i]);
    free((void *)table->weights);
    free(table->is_used);
    json_decref(table->index);
}

static bool is_folder(const weight_table *table) {
    return table->files->config != NULL;
}

static short_text join_name(weight_request request, const char *layer_prefix, const char *stem) {
    const role_names *role = &roles[request.role];
    const char *suffix = request.is_bias ? ".bias" : ".weight";
    if (role->is_bare)
        suffix = "";

    short_text name;
    if (role->is_global)
        format_into(name.text, sizeof name.text, "%s%s", stem, suffix);
    else
        format_into(name.text, sizeof name.text, "%s%jd.%s%s", layer_prefix,
                    (intmax_t)request.layer, stem, suffix);
    return name;
}

static short_text gguf_name(weight_request request) {
    return join_name(request, "blk.", roles[request.role].gguf);
}

static const char *folder_stem(const weight_table *table, tensor_role role) {
    if (role == TENSOR_EMBEDDING && table->embedding_is_stored_as_output)
        role = TENSOR_OUTPUT;
    return table->layout->names[role] ? table->layout->names[role] : roles[role].folder;
}

static const char *folder_layer_prefix(const weight_table *table) {
    return table->layout->layer_prefix ? table->layout->layer_prefix : "layers.";
}

/* Without a folder's root. Empty if this format has no such tensor. */
static short_text stored_name(const weight_table *table, weight_request request) {
    if (!is_folder(table))
        return gguf_name(request);

    const char *stem = folder_stem(table, request.role);
    if (!stem)
        return (short_text){""};
    return join_name(request, folder_layer_prefix(table), stem);
}

static const model_tensor *locate_under(const weight_table *table, const char *root,
                                        short_text name) {
    short_text rooted;
    format_into(rooted.text, sizeof rooted.text, "%s%s", root, name.text);
    return find_tensor(table->files, rooted.text);
}

static const model_tensor *locate(const weight_table *table, short_text name) {
    if (!name.text[0])
        return NULL;

    const model_tensor *found = find_tensor(table->files, name.text);
    if (found || !is_folder(table))
        return found;

    const tensor_layout *layout = table->layout;
    for (size_t i = 0; !found && i < COUNT_OF(layout->roots) && layout->roots[i]; i++)
        found = locate_under(table, layout->roots[i], name);
    if (found)
        return found;
    return locate_under(table, "model.", name);
}

bool has_tensor(const weight_table *table, weight_request request) {
    return locate(table, stored_name(table, request)) != NULL;
}

/* Axes of size 1 don't count, as formats place them differently. */
static short_text describe_shape(bp_shape shape) {
    short_text words = {""};
    for (int axis = 0; axis < BP_RANK; axis++) {
        size_t used = strlen(words.text);
        if (shape.dim[axis] != 1 || (axis == BP_RANK - 1 && !used))
            format_into(words.text + used, sizeof words.text - used, "%s%jd", used ? ", " : "",
                        (intmax_t)shape.dim[axis]);
    }
    return words;
}

static bp_status check_type(const model_tensor *tensor, bp_error *error) {
    if (bp_block_values(tensor->type) && tensor->type != BP_TYPE_I32)
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED,
                "the tensor %s has the type %s, which isn't supported; get the model in one such "
                "as q4_k_m, iq4_xs, q8_0 or f16",
                tensor->report.name, tensor->report.type_name);
}

/* Finds a tensor that must be there, checks it, and counts it as used. */
static bp_status claim_tensor(weight_table *table, short_text name, bp_shape shape,
                              const model_tensor **claimed, bp_error *error) {
    const model_tensor *tensor = locate(table, name);
    if (!tensor)
        return FAIL(error, BP_INVALID,
                    "the tensor %s is missing; the model is incomplete, so download it again",
                    name.text);
    TRY(check_type(tensor, error));

    short_text stored = describe_shape(tensor->report.shape), wanted = describe_shape(shape);
    if (strcmp(stored.text, wanted.text) != 0 || shape.dim[3] % bp_block_values(tensor->type))
        return FAIL(error, BP_INVALID,
                    "the tensor %s has the shape [%s], but the model's settings call for [%s]; the "
                    "model is damaged or wrongly converted, so get another copy",
                    tensor->report.name, stored.text, wanted.text);

    table->is_used[tensor - table->files->tensors] = true;
    *claimed = tensor;
    return BP_OK;
}

static weight *known_weight(const weight_table *table, weight_request request) {
    const json_t *place = json_object_get(table->index, gguf_name(request).text);
    if (!place)
        return NULL;
    return table->weights[json_integer_value(place)];
}

static bp_status add_weight(weight_table *table, weight_request request, bp_shape shape,
                            size_t part_count, weight **added, bp_error *error) {
    short_text name = gguf_name(request);
    weight *whole = calloc(1, sizeof *whole + part_count * sizeof *whole->parts);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!whole || !RESERVE(table->weights, table->capacity, table->count + 1) ||
        json_object_set_new(table->index, name.text, json_integer((json_int_t)table->count)) != 0) {
        free(whole);
        return NO_MEMORY(error);
    }

    format_into(whole->name, sizeof whole->name, "%s", name.text);
    whole->shape = shape;
    whole->part_count = part_count;
    table->weights[table->count++] = whole;
    *added = whole;
    return BP_OK;
}

static void set_part(const weight_table *table, weight *whole, size_t index,
                     const model_tensor *tensor, uint64_t skipped_bytes) {
    whole->type = tensor->type;
    whole->stored_type = tensor->type;
    whole->parts[index] =
        (stored_part){&table->files->files[tensor->file], tensor->offset + skipped_bytes};
}

static folder_changes changes_for(const weight_table *table, weight_request request) {
    if (!is_folder(table))
        return (folder_changes){0};

    folder_changes changes = request.changes;
    changes.transposed =
        table->layout->transposes && !roles[request.role].is_global && !request.as_floats;
    return changes;
}

static bp_status add_stored_weight(weight_table *table, weight_request request, weight **added,
                                   bp_error *error) {
    short_text name = stored_name(table, request);
    const model_tensor *tensor = locate(table, name);
    if (!tensor && request.is_optional)
        return BP_OK;
    if (tensor && !request.rows)
        request.rows = tensor->report.shape.dim[2];

    folder_changes changes = changes_for(table, request);
    bp_shape shape = bp_shape2(request.rows, request.columns);
    bp_shape transposed = bp_shape2(request.columns, request.rows);
    TRY(claim_tensor(table, name, changes.transposed ? transposed : shape, &tensor, error));
    if (request.as_floats && bp_block_values(tensor->type) > 1)
        return FAIL(error, BP_UNSUPPORTED, "the tensor %s is quantized as %s, but must hold floats",
                    tensor->report.name, tensor->report.type_name);

    TRY(add_weight(table, request, shape, 1, added, error));
    set_part(table, *added, 0, tensor, 0);
    (*added)->changes = changes;
    if (request.as_floats)
        (*added)->type = BP_TYPE_F32;
    return BP_OK;
}

bp_status find_weight(weight_table *table, weight_request request, weight **found,
                      bp_error *error) {
    *found = known_weight(table, request);
    if (*found)
        return BP_OK;
    if (!request.values)
        return add_stored_weight(table, request, found, error);

    TRY(add_weight(table, request, bp_shape2(request.rows, request.columns), 0, found, error));
    (*found)->type = BP_TYPE_F32;
    (*found)->values = request.values;
    return BP_OK;
}

/* The name of a tensor that holds all experts. */
static short_text stacked_name(const weight_table *table, tensor_role role, int64_t layer) {
    if (!is_folder(table))
        return gguf_name((weight_request){.role = role, .layer = layer});

    short_text name;
    format_into(name.text, sizeof name.text, "%s%jd.mlp.experts.%s", folder_layer_prefix(table),
                (intmax_t)layer, folder_stem(table, role));
    return name;
}

static bp_status add_stacked_experts(weight_table *table, weight_request request, bp_shape shape,
                                     weight **added, bp_error *error) {
    const model_tensor *tensor;
    TRY(claim_tensor(table, stacked_name(table, request.role, request.layer), shape, &tensor,
                     error));
    TRY(add_weight(table, request, shape, 1, added, error));
    set_part(table, *added, 0, tensor, 0);
    return BP_OK;
}

/* One tensor holds each expert's gate, followed by its up matrix. */
static bp_status add_half_of_experts(weight_table *table, weight_request request, bp_shape shape,
                                     weight **added, bp_error *error) {
    size_t count = (size_t)shape.dim[1];
    const model_tensor *tensor;
    TRY(claim_tensor(table, stacked_name(table, TENSOR_EXPERT_GATE_UP, request.layer),
                     bp_shape3(shape.dim[1], 2 * request.rows, request.columns), &tensor, error));
    TRY(add_weight(table, request, shape, count, added, error));

    uint64_t matrix_bytes = (uint64_t)(request.rows * bp_row_bytes(tensor->type, request.columns));
    size_t half = request.role == TENSOR_EXPERT_UP ? 1 : 0;
    for (size_t i = 0; i < count; i++)
        set_part(table, *added, i, tensor, (2 * i + half) * matrix_bytes);
    return BP_OK;
}

static bp_status add_separate_experts(weight_table *table, weight_request request, bp_shape shape,
                                      weight **added, bp_error *error) {
    size_t count = (size_t)shape.dim[1];
    TRY(add_weight(table, request, shape, count, added, error));

    for (size_t i = 0; i < count; i++) {
        short_text stem;
        format_into(stem.text, sizeof stem.text, "mlp.experts.%zu.%s", i,
                    folder_stem(table, request.role));

        const model_tensor *tensor;
        TRY(claim_tensor(table, join_name(request, folder_layer_prefix(table), stem.text),
                         bp_shape2(request.rows, request.columns), &tensor, error));
        if (i && tensor->type != (*added)->type)
            return FAIL(error, BP_UNSUPPORTED,
                        "the tensor %s has another type than the first expert's",
                        tensor->report.name);
        set_part(table, *added, i, tensor, 0);
    }
    return BP_OK;
}

bp_status find_experts(weight_table *table, weight_request request, int64_t count, weight **found,
                       bp_error *error) {
    *found = known_weight(table, request);
    if (*found)
        return BP_OK;

    bp_shape shape = bp_shape3(count, request.rows, request.columns);
    if (request.role != TENSOR_EXPERT_DOWN &&
        locate(table, stacked_name(table, TENSOR_EXPERT_GATE_UP, request.layer)))
        return add_half_of_experts(table, request, shape, found, error);
    if (!is_folder(table) || locate(table, stacked_name(table, request.role, request.layer)))
        return add_stacked_experts(table, request, shape, found, error);
    return add_separate_experts(table, request, shape, found, error);
}

static bp_status compare_weights(const weight *a, const weight *b, bool *are_equal,
                                 bp_error *error) {
    uint64_t bytes = weight_bytes(a);
    *are_equal = a->type == b->type && memcmp(&a->shape, &b->shape, sizeof a->shape) == 0;

    for (uint64_t at = 0; *are_equal && at < bytes; at += COMPARED_BYTES) {
        char from_a[COMPARED_BYTES], from_b[COMPARED_BYTES];
        uint64_t count = MIN(bytes - at, COMPARED_BYTES);
        TRY(read_weight(a, at, count, from_a, error));
        TRY(read_weight(b, at, count, from_b, error));
        *are_equal = memcmp(from_a, from_b, count) == 0;
    }
    return BP_OK;
}

static bp_status compare_tensors(const bp_model *files, const model_tensor *a,
                                 const model_tensor *b, bool *are_equal, bp_error *error) {
    weight *first = weight_of_tensor(files, a), *second = weight_of_tensor(files, b);
    bp_status status;
    if (first && second)
        status = compare_weights(first, second, are_equal, error);
    else
        status = NO_MEMORY(error);

    free(first);
    free(second);
    return status;
}

/* As in Transformers, a stored output matrix counts even where the settings say that it is tied. */
bp_status choose_output(weight_table *table, bool may_tie, bool compares, tensor_role *role,
                        bp_error *error) {
    const model_tensor *output =
        locate(table, stored_name(table, (weight_request){.role = TENSOR_OUTPUT}));
    const model_tensor *embedding =
        locate(table, stored_name(table, (weight_request){.role = TENSOR_EMBEDDING}));

    /* Of two tied tensors, safetensors saves only one, and it may be either. */
    table->embedding_is_stored_as_output = may_tie && is_folder(table) && output && !embedding;

    bool is_copy = false;
    if (may_tie && compares && output && embedding)
        TRY(compare_tensors(table->files, output, embedding, &is_copy, error));
    if (is_copy)
        table->is_used[output - table->files->tensors] = true;

    bool is_tied = may_tie && (!output || is_copy || table->embedding_is_stored_as_output);
    *role = is_tied ? TENSOR_EMBEDDING : TENSOR_OUTPUT;
    return BP_OK;
}

static bool matches_any(const char *const *patterns, size_t count, const char *name) {
    for (size_t i = 0; i < count && patterns[i]; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool may_go_unused(const tensor_layout *layout, const model_tensor *tensor) {
    return matches_any(always_unused, COUNT_OF(always_unused), tensor->report.name) ||
           matches_any(layout->unused, COUNT_OF(layout->unused), tensor->report.name);
}

bp_status refuse_unused_tensors(const weight_table *table, bp_error *error) {
    const bp_model *files = table->files;
    const model_tensor *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < files->tensor_count; i++) {
        if (table->is_used[i] || may_go_unused(table->layout, &files->tensors[i]))
            continue;
        if (!first)
            first = &files->tensors[i];
        count++;
    }

    if (!first)
        return BP_OK;
    return FAIL(
        error, BP_UNSUPPORTED,
        "nothing uses the tensor %s (%zu in all are unused), so the results would be "
        "wrong: the settings don't match the weights, or this variant of %s isn't supported",
        first->report.name, count, files->architecture);
}

bp_status refuse_unsupported_types(const bp_model *files, const tensor_layout *layout,
                                   bp_error *error) {
    for (size_t i = 0; i < files->tensor_count; i++)
        if (!may_go_unused(layout, &files->tensors[i]))
            TRY(check_type(&files->tensors[i], error));
    return BP_OK;
}
