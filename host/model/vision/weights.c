/* Finds the encoder's tensors by their roles, and checks their types and shapes. */
#include <float.h>
#include <math.h>

#include "tower.h"

typedef struct {
    char text[160];
} tensor_name;

static const char *const gguf_names[TOWER_ROLE_COUNT] = {
    [TOWER_PATCHES] = "v.patch_embd",
    [TOWER_POSITIONS] = "v.position_embd",
    [TOWER_PIXELS_NORM] = "v.patch_norm.1",
    [TOWER_PATCHES_NORM] = "v.patch_norm.2",
    [TOWER_POSITIONS_NORM] = "v.patch_norm.3",
    [TOWER_FINAL_NORM] = "v.post_ln",
    [TOWER_CENTRE] = "v.std_bias",
    [TOWER_SPREAD] = "v.std_scale",
    [TOWER_MERGED_NORM] = "mm.soft_emb_norm",
    [TOWER_MERGER_UP] = "mm.0",
    [TOWER_DEEP_NORM] = "norm",
    [TOWER_DEEP_UP] = "fc1",
    [TOWER_DEEP_OUTPUT] = "fc2",
    [TOWER_ATTENTION_NORM] = "ln1",
    [TOWER_Q] = "attn_q",
    [TOWER_K] = "attn_k",
    [TOWER_V] = "attn_v",
    [TOWER_QKV] = "attn_qkv",
    [TOWER_Q_NORM] = "attn_q_norm",
    [TOWER_K_NORM] = "attn_k_norm",
    [TOWER_ATTENTION_OUTPUT] = "attn_out",
    [TOWER_AFTER_ATTENTION_NORM] = "attn_post_norm",
    [TOWER_FEED_FORWARD_NORM] = "ln2",
    [TOWER_GATE] = "ffn_gate",
    [TOWER_UP] = "ffn_up",
    [TOWER_DOWN] = "ffn_down",
    [TOWER_AFTER_FEED_FORWARD_NORM] = "ffn_post_norm",
};

/* Names -------------------------------------------------------------------------------------- */

/* The first projectors that llama.cpp wrote have these two names the wrong way round. */
static tower_role mend_role(const tower_builder *b, tower_role role) {
    const model_tensor *up = find_tensor(b->shared->vision->files, "v.blk.0.ffn_up.weight");
    if (!up || up->report.shape.dim[3] == b->tower->width)
        return role;
    if (role == TOWER_UP)
        return TOWER_DOWN;
    return role == TOWER_DOWN ? TOWER_UP : role;
}

static tensor_name name_in_gguf(const tower_builder *b, tower_role role, const char *suffix) {
    const char *stem = gguf_names[mend_role(b, role)];
    if (role == TOWER_OUTPUT)
        stem = b->shared->vision->family->names->gguf_output;

    tensor_name name;
    if (role >= TOWER_ATTENTION_NORM)
        format_into(name.text, sizeof name.text, "v.blk.%jd.%s%s", (intmax_t)b->base.layer, stem,
                    suffix);
    else if (role >= TOWER_DEEP_NORM)
        format_into(name.text, sizeof name.text, "v.deepstack.%jd.%s%s",
                    (intmax_t)b->tower->deep_layers[b->base.layer], stem, suffix);
    else
        format_into(name.text, sizeof name.text, "%s%s", stem, suffix);
    return name;
}

/* Without a folder's root. */
static tensor_name name_as_stored(const tower_builder *b, tower_role role, const char *suffix) {
    const tower_names *names = b->shared->vision->family->names;
    if (!is_folder(&b->base))
        return name_in_gguf(b, role, suffix);

    tensor_name name;
    const char *prefix =
        role >= TOWER_ATTENTION_NORM ? names->layer_prefix : "deepstack_merger_list.";
    if (role >= TOWER_DEEP_NORM)
        format_into(name.text, sizeof name.text, "%s%jd.%s%s", prefix, (intmax_t)b->base.layer,
                    names->folder[role], suffix);
    else
        format_into(name.text, sizeof name.text, "%s%s", names->folder[role], suffix);
    return name;
}

/* Null if there is no such tensor. */
static const model_tensor *locate(const tower_builder *b, tower_role role, const char *suffix) {
    const bp_model *files = b->shared->vision->files;
    const tower_names *names = b->shared->vision->family->names;
    if (role != TOWER_OUTPUT && !names->folder[role])
        return NULL;

    tensor_name name = name_as_stored(b, role, suffix), rooted;
    const model_tensor *found = files->config ? NULL : find_tensor(files, name.text);
    for (size_t i = 0; files->config && !found && i < COUNT_OF(names->roots) && names->roots[i];
         i++) {
        format_into(rooted.text, sizeof rooted.text, "model.%s%s", names->roots[i], name.text);
        found = find_tensor(files, rooted.text);
        if (!found)
            found = find_tensor(files, rooted.text + strlen("model."));
    }
    return found;
}

static const model_tensor *locate_main(const tower_builder *b, tower_role role) {
    static const char *const suffixes[] = {".weight", ".linear.weight", ""};
    const model_tensor *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(suffixes); i++)
        found = locate(b, role, suffixes[i]);
    return found;
}

bool tower_has(const tower_builder *b, tower_role role) {
    return locate_main(b, role) != NULL;
}

/* Weights ------------------------------------------------------------------------------------ */

static int64_t count_values(const model_tensor *tensor) {
    const int64_t *dim = tensor->report.shape.dim;
    return dim[0] * dim[1] * dim[2] * dim[3];
}

static bool is_float(uint32_t type) {
    return bp_block_values(type) == 1 && type != BP_TYPE_I32;
}

/* How a tensor is to be read. */
typedef struct {
    tensor_name name; /* in the session */
    int64_t rows, columns;
    bool as_floats;
    folder_changes changes;
    int64_t skipped_values;
} reading;

static bp_status check_tensor(const model_tensor *tensor, const reading *wanted, bp_error *error) {
    const folder_changes *changes = &wanted->changes;
    int64_t stored_columns = changes->transposed ? wanted->rows : wanted->columns;
    int64_t values = wanted->rows * wanted->columns * (changes->alternation ? 2 : 1);
    int64_t last = tensor->report.shape.dim[3];
    bool is_kernel = tensor->report.shape.dim[1] > 1;
    if (count_values(tensor) != values || !values || (!is_kernel && last != stored_columns))
        return FAIL(error, BP_INVALID,
                    "the tensor %s doesn't have the shape [%jd, %jd], which the settings call for",
                    tensor->report.name, (intmax_t)wanted->rows, (intmax_t)wanted->columns);

    bool needs_floats = wanted->as_floats || changes->transposed || changes->alternation;
    if (!is_float(tensor->type) && (needs_floats || bp_block_values(tensor->type) <= 1))
        return FAIL(error, BP_UNSUPPORTED, "the tensor %s has the type %s, which isn't supported",
                    tensor->report.name, tensor->report.type_name);
    return BP_OK;
}

static bp_status add_tower_weight(tower_weights *shared, const model_tensor *tensor,
                                  const reading *wanted, weight **added, bp_error *error) {
    const bp_model *files = shared->vision->files;
    TRY(check_tensor(tensor, wanted, error));
    // NOLINTNEXTLINE(bugprone-sizeof-expression): an array of pointers
    if (!RESERVE(shared->weights, shared->weight_capacity, shared->weight_count + 1))
        return NO_MEMORY(error);
    weight *whole = weight_of_tensor(files, tensor);
    if (!whole)
        return NO_MEMORY(error);

    format_into(whole->name, sizeof whole->name, "%s", wanted->name.text);
    whole->shape = bp_shape2(wanted->rows, wanted->columns);
    whole->changes = wanted->changes;
    whole->parts[0].offset += (uint64_t)bp_row_bytes(tensor->type, wanted->skipped_values);
    if (wanted->as_floats)
        whole->type = BP_TYPE_F32;

    shared->net.weights.is_used[tensor - files->tensors] = true;
    *added = shared->weights[shared->weight_count++] = whole;
    return BP_OK;
}

/* `tensor` is null if the one for this role is missing. */
static weight *get_tensor(tower_builder *b, tower_role role, const model_tensor *tensor,
                          const reading *wanted) {
    tower_weights *shared = b->shared;
    if (has_failed(&b->base))
        return NULL;
    for (size_t i = 0; i < shared->weight_count; i++)
        if (strcmp(shared->weights[i]->name, wanted->name.text) == 0)
            return shared->weights[i];

    weight *added = NULL;
    if (tensor)
        b->base.status = add_tower_weight(shared, tensor, wanted, &added, b->base.error);
    else
        b->base.status = FAIL(b->base.error, BP_INVALID, "the image encoder lacks the tensor %s",
                              name_as_stored(b, role, "").text);
    return added;
}

weight *get_tower_matrix(tower_builder *b, tower_matrix matrix) {
    const char *suffix = matrix.frame == 2 ? ".weight.1" : ".weight";
    const model_tensor *tensor = locate_main(b, matrix.role);
    reading wanted = {.name = name_in_gguf(b, matrix.role, suffix),
                      .rows = matrix.rows,
                      .columns = matrix.columns,
                      .changes.transposed = matrix.is_transposed};
    if (tensor && !matrix.rows && matrix.columns)
        wanted.rows = count_values(tensor) / matrix.columns;

    /* In a folder, each channel has its square of the first frame, and then that of the second. */
    if (matrix.frame && is_folder(&b->base)) {
        wanted.changes.alternation = matrix.columns / CHANNELS;
        wanted.skipped_values = (matrix.frame - 1) * wanted.changes.alternation;
    } else if (matrix.frame) {
        tensor = locate(b, matrix.role, suffix);
    }
    return get_tensor(b, matrix.role, tensor, &wanted);
}

static reading read_floats(const tower_builder *b, tower_role role, const char *suffix,
                           int64_t size) {
    return (reading){
        .name = name_in_gguf(b, role, suffix), .rows = 1, .columns = size, .as_floats = true};
}

bp_value use_tower_vector(tower_builder *b, tower_role role, int64_t size, float shift) {
    reading wanted = read_floats(b, role, ".weight", size);
    if (is_folder(&b->base))
        wanted.changes.shift = shift;
    return use_weight(&b->base, get_tensor(b, role, locate_main(b, role), &wanted));
}

bp_value use_tower_bias(tower_builder *b, tower_role role, int64_t size) {
    const model_tensor *tensor = locate(b, role, ".bias");
    if (!tensor)
        return 0;

    reading wanted = read_floats(b, role, ".bias", size);
    return use_weight(&b->base, get_tensor(b, role, tensor, &wanted));
}

/* `limit` is what it gives if there is none. */
static float read_limit(tower_builder *b, tower_role role, const char *side, const char *end,
                        float limit) {
    char suffix[32];
    format_into(suffix, sizeof suffix, ".%s_%s", side, end);
    const model_tensor *tensor = locate(b, role, suffix);
    if (!tensor)
        return limit;

    reading wanted = read_floats(b, role, suffix, 1);
    const weight *stored = get_tensor(b, role, tensor, &wanted);
    if (stored)
        b->base.status = read_weight(stored, 0, sizeof limit, &limit, b->base.error);
    return fmaxf(fminf(limit, FLT_MAX), -FLT_MAX);
}

bp_value clip_for(tower_builder *b, bp_value x, tower_role role, const char *side) {
    float low = read_limit(b, role, side, "min", -FLT_MAX);
    float high = read_limit(b, role, side, "max", FLT_MAX);
    if (low == -FLT_MAX && high == FLT_MAX)
        return x;
    return bp_clamp(b->base.graph, x, low, high);
}

/* Leftovers ---------------------------------------------------------------------------------- */

static bool is_the_encoders(const vision_model *vision, const char *name) {
    /* SigLIP has a head for classifying, which language models leave out. */
    if (strstr(name, ".head.") || ends_with(name, "position_ids"))
        return false;
    if (!vision->files->config)
        return starts_with(name, "v.") || (starts_with(name, "mm.") && !starts_with(name, "mm.a."));

    const tower_names *names = vision->family->names;
    if (starts_with(name, "model."))
        name += strlen("model.");
    for (size_t i = 0; i < COUNT_OF(names->roots) && names->roots[i]; i++)
        if (starts_with(name, names->roots[i]))
            return true;
    return false;
}

bp_status refuse_unused_tower_tensors(const tower_weights *shared, bp_error *error) {
    const bp_model *files = shared->vision->files;
    for (size_t i = 0; i < files->tensor_count; i++) {
        const char *name = files->tensors[i].report.name;
        if (!shared->net.weights.is_used[i] && is_the_encoders(shared->vision, name))
            return FAIL(error, BP_UNSUPPORTED,
                        "nothing uses the tensor %s, so this variant of the image encoder isn't "
                        "supported",
                        name);
    }
    return BP_OK;
}
