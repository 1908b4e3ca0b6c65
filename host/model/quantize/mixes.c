/* The mixes: which type each matrix gets under a name such as q4_k_m. They follow llama-quantize,
 * so that a name means the same as in published GGUF files. */
#include <strings.h>

#include "conversion.h"

typedef enum {
    UNIFORM,     /* every matrix has the main type */
    BY_ROLE,     /* the exceptions apply, and failing one the output matrix has q6_k */
    EXPERTS_ONLY /* experts have the main type, and other matrices q8_0 */
} mix_style;

/* The matrices that some mix treats apart. */
typedef enum {
    ANY_OTHER,
    OUTPUT,
    EMBEDDING,
    ATTN_Q_OR_K,
    ATTN_V,
    ATTN_OUTPUT,
    FFN_GATE_OR_UP,
    FFN_DOWN
} matrix_role;

/* An exception applies where all of its conditions hold. */
enum {
    ALWAYS = 0,
    FEW_KV_HEADS = 1 << 0, /* which make V small, and so cheap to keep in more bits */
    MANY_EXPERTS = 1 << 1, /* likewise, beside the experts */
    WITH_IMATRIX = 1 << 2,
    NO_IMATRIX = 1 << 3,
    FIRST_TWO = 1 << 4, /* layers */
    FIRST_FOUR = 1 << 5,
    FIRST_SIXTEENTH = 1 << 6,
    FIRST_EIGHTH = 1 << 7,
    MIDDLE_LAYERS = 1 << 8, /* all but the first and last eighth */
    HALF_OF_LAYERS = 1 << 9 /* the first and last eighth, and every third between */
};

typedef struct {
    matrix_role role;
    unsigned when;
    uint32_t type;
} mix_exception;

struct weight_mix {
    const char *name;
    const char *short_name; /* or null */
    uint32_t file_type;
    uint32_t main_type;
    mix_style style;
    mix_exception exceptions[8]; /* the first that applies decides */
};

// clang-format off
#define FOR_SMALLER_IQ2 \
    {{OUTPUT, ALWAYS, BP_TYPE_Q5_K}, {EMBEDDING, ALWAYS, BP_TYPE_Q2_K}, \
     {ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {ATTN_V, MANY_EXPERTS, BP_TYPE_Q4_K}, \
     {ATTN_V, ALWAYS, BP_TYPE_Q2_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q2_K}}
#define FOR_LARGER_IQ2 \
    {{OUTPUT, ALWAYS, BP_TYPE_Q5_K}, {EMBEDDING, ALWAYS, BP_TYPE_IQ3_S}, \
     {ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {ATTN_V, MANY_EXPERTS, BP_TYPE_Q4_K}, \
     {ATTN_V, ALWAYS, BP_TYPE_IQ3_S}, {ATTN_OUTPUT, ALWAYS, BP_TYPE_IQ3_S}, \
     {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_IQ3_S}}

static const weight_mix mixes[] = {
    {"iq2_xxs", NULL, 19, BP_TYPE_IQ2_XXS, BY_ROLE, FOR_SMALLER_IQ2},
    {"iq2_xs", NULL, 20, BP_TYPE_IQ2_XS, BY_ROLE, FOR_SMALLER_IQ2},
    {"iq2_s", NULL, 28, BP_TYPE_IQ2_XS, BY_ROLE, FOR_LARGER_IQ2},
    {"iq2_m", NULL, 29, BP_TYPE_IQ2_S, BY_ROLE, FOR_LARGER_IQ2},
    {"q2_k_s", NULL, 21, BP_TYPE_Q2_K, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q4_K}}},
    {"q2_k", NULL, 10, BP_TYPE_Q2_K, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {ATTN_V, ALWAYS, BP_TYPE_Q3_K},
      {ATTN_OUTPUT, ALWAYS, BP_TYPE_Q3_K},
      {FFN_DOWN, ALWAYS, BP_TYPE_Q3_K}}},
    {"iq3_xxs", NULL, 23, BP_TYPE_IQ3_XXS, BY_ROLE,
     {{OUTPUT, ALWAYS, BP_TYPE_Q5_K}, {EMBEDDING, ALWAYS, BP_TYPE_IQ3_S},
      {ATTN_Q_OR_K, ALWAYS, BP_TYPE_IQ2_S},
      {ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {ATTN_V, NO_IMATRIX, BP_TYPE_IQ3_S},
      {ATTN_OUTPUT, ALWAYS, BP_TYPE_IQ3_S},
      {FFN_DOWN, NO_IMATRIX | FIRST_EIGHTH, BP_TYPE_Q4_K}, {FFN_DOWN, NO_IMATRIX, BP_TYPE_Q3_K}}},
    {"iq3_xs", NULL, 22, BP_TYPE_IQ3_S, BY_ROLE,
     {{ATTN_Q_OR_K, ALWAYS, BP_TYPE_IQ3_XXS}, {ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K},
      {FFN_GATE_OR_UP, MIDDLE_LAYERS, BP_TYPE_IQ3_XXS}}},
    {"iq3_s", NULL, 26, BP_TYPE_IQ3_S, BY_ROLE, {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}}},
    {"iq3_m", NULL, 27, BP_TYPE_IQ3_S, BY_ROLE,
     {{ATTN_V, ALWAYS, BP_TYPE_Q4_K}, {ATTN_OUTPUT, ALWAYS, BP_TYPE_Q4_K},
      {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q4_K}}},
    {"q3_k_s", NULL, 11, BP_TYPE_Q3_K, BY_ROLE, {{0}}},
    {"q3_k_m", "q3_k", 12, BP_TYPE_Q3_K, BY_ROLE,
     {{ATTN_V, FIRST_TWO, BP_TYPE_Q5_K}, {ATTN_V, ALWAYS, BP_TYPE_Q4_K},
      {ATTN_OUTPUT, ALWAYS, BP_TYPE_Q4_K},
      {FFN_DOWN, FIRST_SIXTEENTH, BP_TYPE_Q5_K}, {FFN_DOWN, ALWAYS, BP_TYPE_Q4_K}}},
    {"q3_k_l", NULL, 13, BP_TYPE_Q3_K, BY_ROLE,
     {{ATTN_V, ALWAYS, BP_TYPE_Q5_K},
      {ATTN_OUTPUT, ALWAYS, BP_TYPE_Q5_K},
      {FFN_DOWN, ALWAYS, BP_TYPE_Q5_K}}},
    {"iq4_xs", NULL, 30, BP_TYPE_IQ4_XS, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q5_K}, {FFN_DOWN, NO_IMATRIX | FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"iq4_nl", NULL, 25, BP_TYPE_IQ4_NL, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q5_K}, {FFN_DOWN, NO_IMATRIX | FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"mxfp4", NULL, 38, BP_TYPE_MXFP4, BY_ROLE, {{0}}},
    {"mxfp4_moe", NULL, 38, BP_TYPE_MXFP4, EXPERTS_ONLY, {{0}}},
    {"q4_0", NULL, 2, BP_TYPE_Q4_0, BY_ROLE,
     {{FFN_DOWN, WITH_IMATRIX | FIRST_EIGHTH, BP_TYPE_Q4_1}}},
    {"q4_1", NULL, 3, BP_TYPE_Q4_1, BY_ROLE, {{0}}},
    {"q4_k_s", NULL, 14, BP_TYPE_Q4_K, BY_ROLE,
     {{ATTN_V, FIRST_FOUR, BP_TYPE_Q5_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"q4_k_m", "q4_k", 15, BP_TYPE_Q4_K, BY_ROLE,
     {{ATTN_V, HALF_OF_LAYERS, BP_TYPE_Q6_K}, {FFN_DOWN, HALF_OF_LAYERS, BP_TYPE_Q6_K}}},
    {"q5_0", NULL, 8, BP_TYPE_Q5_0, BY_ROLE,
     {{FFN_DOWN, WITH_IMATRIX | FIRST_EIGHTH, BP_TYPE_Q5_1}}},
    {"q5_1", NULL, 9, BP_TYPE_Q5_1, BY_ROLE, {{0}}},
    {"q5_k_s", NULL, 16, BP_TYPE_Q5_K, BY_ROLE, {{0}}},
    {"q5_k_m", "q5_k", 17, BP_TYPE_Q5_K, BY_ROLE,
     {{ATTN_V, HALF_OF_LAYERS, BP_TYPE_Q6_K}, {FFN_DOWN, HALF_OF_LAYERS, BP_TYPE_Q6_K}}},
    {"q6_k", NULL, 18, BP_TYPE_Q6_K, BY_ROLE, {{0}}},
    {"q8_0", NULL, 7, BP_TYPE_Q8_0, UNIFORM, {{0}}},
    {"f16", NULL, 1, BP_TYPE_F16, UNIFORM, {{0}}},
    {"bf16", NULL, 32, BP_TYPE_BF16, UNIFORM, {{0}}},
    {"f32", NULL, 0, BP_TYPE_F32, UNIFORM, {{0}}},
};
// clang-format on

const char *bp_quantize_mix(uint32_t index) {
    return index < COUNT_OF(mixes) ? mixes[index].name : NULL;
}

bp_status find_mix(const char *name, const weight_mix **mix, bp_error *error) {
    char known[400] = "";
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        const char *short_name = mixes[i].short_name;
        *mix = &mixes[i];
        if (strcasecmp(name, mixes[i].name) == 0 ||
            (short_name && strcasecmp(name, short_name) == 0))
            return BP_OK;

        size_t used = strlen(known);
        format_into(known + used, sizeof known - used, "%s%s", i ? ", " : "", mixes[i].name);
    }
    return FAIL(error, BP_UNSUPPORTED, "the type '%s' isn't supported; these are: %s", name, known);
}

const weight_mix *find_nearest_mix(const tensor_list *tensors) {
    const weight_mix *nearest = mixes;
    uint64_t most_bytes = 0;
    for (const weight_mix *mix = mixes; mix < mixes + COUNT_OF(mixes); mix++) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < tensors->count; i++)
            if (tensors->items[i].type == mix->main_type)
                bytes += count_output_bytes(&tensors->items[i]);

        if (bytes > most_bytes) {
            nearest = mix;
            most_bytes = bytes;
        }
    }
    return nearest;
}

uint32_t mix_file_type(const weight_mix *mix) {
    return mix->file_type;
}

uint32_t mix_main_type(const weight_mix *mix) {
    return mix->main_type;
}

static matrix_role role_of(const char *name) {
    if (ends_with(name, "token_embd.weight"))
        return EMBEDDING;
    if (strstr(name, ".attn_q.") || strstr(name, ".attn_k."))
        return ATTN_Q_OR_K;
    if (strstr(name, ".attn_v.") || strstr(name, ".attn_qkv."))
        return ATTN_V;
    if (strstr(name, ".attn_output."))
        return ATTN_OUTPUT;
    if (strstr(name, ".ffn_gate") || strstr(name, ".ffn_up"))
        return FFN_GATE_OR_UP;
    if (strstr(name, ".ffn_down"))
        return FFN_DOWN;
    return ANY_OTHER;
}

int64_t layer_of(const char *name) {
    if (!starts_with(name, "blk."))
        return 0;

    int64_t layer = strtol(name + strlen("blk."), NULL, 10);
    return MAX(layer, 0);
}

static unsigned find_conditions(const model_outline *model, int64_t layer) {
    const int64_t eighth = model->layers / 8;
    const bool is_in_middle = layer >= eighth && layer < 7 * model->layers / 8;

    unsigned holding = model->has_imatrix ? WITH_IMATRIX : NO_IMATRIX;
    holding |= model->kv_heads && model->heads >= 4 * model->kv_heads ? FEW_KV_HEADS : 0;
    holding |= model->experts >= 4 ? MANY_EXPERTS : 0;
    holding |= layer < 2 ? FIRST_TWO : 0;
    holding |= layer < 4 ? FIRST_FOUR : 0;
    holding |= layer < model->layers / 16 ? FIRST_SIXTEENTH : 0;
    holding |= layer < eighth ? FIRST_EIGHTH : 0;
    holding |= is_in_middle ? MIDDLE_LAYERS : 0;
    holding |= !is_in_middle || (layer - eighth) % 3 == 2 ? HALF_OF_LAYERS : 0;
    return holding;
}

uint32_t mix_type_for(const weight_mix *mix, const model_outline *model,
                      const output_tensor *matrix, bool is_output) {
    if (mix->style == UNIFORM)
        return mix->main_type;
    if (mix->style == EXPERTS_ONLY) {
        bool holds_experts = strstr(matrix->name, "_exps.") != NULL;
        return holds_experts ? mix->main_type : BP_TYPE_Q8_0;
    }

    /* This one's substitute is q8_0. */
    if (is_output && count_columns(matrix) % bp_block_values(BP_TYPE_Q6_K))
        return BP_TYPE_Q6_K;

    const matrix_role role = is_output ? OUTPUT : role_of(matrix->name);
    const unsigned holding = find_conditions(model, layer_of(matrix->name));
    for (size_t i = 0; role != ANY_OTHER && i < COUNT_OF(mix->exceptions); i++) {
        const mix_exception *exception = &mix->exceptions[i];
        if (exception->role == role && !(exception->when & ~holding))
            return exception->type;
    }
    return is_output ? BP_TYPE_Q6_K : mix->main_type;
}
