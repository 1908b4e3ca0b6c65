/* The mixes: which type each matrix gets under a name such as q4_k_m. They follow llama-quantize,
 * so that a name means the same as in published GGUF files. */
#include <strings.h>

#include "conversion.h"

typedef enum {
    UNIFORM,     /* every matrix has the main type */
    BY_ROLE,     /* the output matrix has q6_k, and the exceptions apply */
    EXPERTS_ONLY /* experts have the main type, and other matrices q8_0 */
} mix_style;

/* The matrices whose errors harm a model most. */
typedef enum { ANY_OTHER, ATTN_V, ATTN_OUTPUT, FFN_DOWN } matrix_role;

typedef enum {
    ALWAYS,
    FEW_KV_HEADS, /* which make V small, and so cheap to keep in more bits */
    FIRST_TWO,    /* layers */
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    HALF_OF_LAYERS /* the first and last eighth, and every third between */
} mix_condition;

typedef struct {
    matrix_role role;
    mix_condition when;
    uint32_t type;
} mix_exception;

struct weight_mix {
    const char *name;
    const char *short_name; /* or null */
    uint32_t file_type;
    uint32_t main_type;
    mix_style style;
    mix_exception exceptions[5]; /* the first that applies decides */
};

// clang-format off
static const weight_mix mixes[] = {
    {"q2_k", NULL, 10, BP_TYPE_Q2_K, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q4_K}, {ATTN_V, ALWAYS, BP_TYPE_Q3_K},
      {ATTN_OUTPUT, ALWAYS, BP_TYPE_Q3_K},
      {FFN_DOWN, ALWAYS, BP_TYPE_Q3_K}}},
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
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q5_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"iq4_nl", NULL, 25, BP_TYPE_IQ4_NL, BY_ROLE,
     {{ATTN_V, FEW_KV_HEADS, BP_TYPE_Q5_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"mxfp4", NULL, 38, BP_TYPE_MXFP4, BY_ROLE, {{0}}},
    {"mxfp4_moe", NULL, 38, BP_TYPE_MXFP4, EXPERTS_ONLY, {{0}}},
    {"q4_0", NULL, 2, BP_TYPE_Q4_0, BY_ROLE, {{0}}},
    {"q4_1", NULL, 3, BP_TYPE_Q4_1, BY_ROLE, {{0}}},
    {"q4_k_s", NULL, 14, BP_TYPE_Q4_K, BY_ROLE,
     {{ATTN_V, FIRST_FOUR, BP_TYPE_Q5_K}, {FFN_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"q4_k_m", "q4_k", 15, BP_TYPE_Q4_K, BY_ROLE,
     {{ATTN_V, HALF_OF_LAYERS, BP_TYPE_Q6_K}, {FFN_DOWN, HALF_OF_LAYERS, BP_TYPE_Q6_K}}},
    {"q5_0", NULL, 8, BP_TYPE_Q5_0, BY_ROLE, {{0}}},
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
    char known[256] = "";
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

uint32_t mix_file_type(const weight_mix *mix) {
    return mix->file_type;
}

uint32_t mix_main_type(const weight_mix *mix) {
    return mix->main_type;
}

static matrix_role role_of(const char *name) {
    if (strstr(name, ".attn_v.") || strstr(name, ".attn_qkv."))
        return ATTN_V;
    if (strstr(name, ".attn_output."))
        return ATTN_OUTPUT;
    if (strstr(name, ".ffn_down"))
        return FFN_DOWN;
    return ANY_OTHER;
}

static int64_t layer_of(const char *name) {
    if (!starts_with(name, "blk."))
        return 0;

    int64_t layer = strtol(name + strlen("blk."), NULL, 10);
    return MAX(layer, 0);
}

static bool applies(mix_condition when, const model_outline *model, int64_t layer) {
    int64_t eighth = model->layers / 8;
    switch (when) {
    case ALWAYS: return true;
    case FEW_KV_HEADS: return model->kv_heads && model->heads >= 4 * model->kv_heads;
    case FIRST_TWO: return layer < 2;
    case FIRST_FOUR: return layer < 4;
    case FIRST_SIXTEENTH: return layer < model->layers / 16;
    case FIRST_EIGHTH: return layer < eighth;
    case HALF_OF_LAYERS:
        return layer < eighth || layer >= 7 * model->layers / 8 || (layer - eighth) % 3 == 2;
    }
    return false;
}

uint32_t mix_type_for(const weight_mix *mix, const model_outline *model,
                      const output_tensor *matrix, bool is_output) {
    if (mix->style == UNIFORM)
        return mix->main_type;
    if (mix->style == EXPERTS_ONLY) {
        bool holds_experts = strstr(matrix->name, "_exps.") != NULL;
        return holds_experts ? mix->main_type : BP_TYPE_Q8_0;
    }
    if (is_output)
        return BP_TYPE_Q6_K;

    matrix_role role = role_of(matrix->name);
    for (size_t i = 0; role != ANY_OTHER && i < COUNT_OF(mix->exceptions); i++) {
        const mix_exception *exception = &mix->exceptions[i];
        if (exception->role == role && applies(exception->when, model, layer_of(matrix->name)))
            return exception->type;
    }
    return mix->main_type;
}
