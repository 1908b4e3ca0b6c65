/* Which type each tensor gets. The mixes are those that published GGUF files go by. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <strings.h>

#include "quantize.h"

typedef enum { ROLE_OTHER, ROLE_VALUES, ROLE_JOIN, ROLE_DOWN } role;

typedef enum {
    ALWAYS,
    FEW_CACHE_HEADS, /* which make V small, and so cheap to keep in more bits */
    FIRST_TWO,
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    HALF_OF_LAYERS /* the first and last eighth, and every third between */
} condition;

typedef struct {
    role role;
    condition when;
    uint32_t type;
} exception;

typedef struct {
    const char *name, *alias;
    uint32_t file_type, type;
    exception exceptions[5]; /* the first that holds decides */
} mix;

// clang-format off
static const mix mixes[] = {
    {"q2_k", NULL, 10, BP_TYPE_Q2_K,
     {{ROLE_VALUES, FEW_CACHE_HEADS, BP_TYPE_Q4_K}, {ROLE_VALUES, ALWAYS, BP_TYPE_Q3_K},
      {ROLE_JOIN, ALWAYS, BP_TYPE_Q3_K}, {ROLE_DOWN, ALWAYS, BP_TYPE_Q3_K}}},
    {"q3_k_s", NULL, 11, BP_TYPE_Q3_K, {{0}}},
    {"q3_k_m", "q3_k", 12, BP_TYPE_Q3_K,
     {{ROLE_VALUES, FIRST_TWO, BP_TYPE_Q5_K}, {ROLE_VALUES, ALWAYS, BP_TYPE_Q4_K},
      {ROLE_JOIN, ALWAYS, BP_TYPE_Q4_K},
      {ROLE_DOWN, FIRST_SIXTEENTH, BP_TYPE_Q5_K}, {ROLE_DOWN, ALWAYS, BP_TYPE_Q4_K}}},
    {"q3_k_l", NULL, 13, BP_TYPE_Q3_K,
     {{ROLE_VALUES, ALWAYS, BP_TYPE_Q5_K}, {ROLE_JOIN, ALWAYS, BP_TYPE_Q5_K},
      {ROLE_DOWN, ALWAYS, BP_TYPE_Q5_K}}},
    {"iq4_xs", NULL, 30, BP_TYPE_IQ4_XS,
     {{ROLE_VALUES, FEW_CACHE_HEADS, BP_TYPE_Q5_K}, {ROLE_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"iq4_nl", NULL, 25, BP_TYPE_IQ4_NL,
     {{ROLE_VALUES, FEW_CACHE_HEADS, BP_TYPE_Q5_K}, {ROLE_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"mxfp4", NULL, 38, BP_TYPE_MXFP4, {{0}}},
    {"mxfp4_moe", NULL, 38, BP_TYPE_MXFP4, {{0}}},
    {"q4_0", NULL, 2, BP_TYPE_Q4_0, {{0}}},
    {"q4_1", NULL, 3, BP_TYPE_Q4_1, {{0}}},
    {"q4_k_s", NULL, 14, BP_TYPE_Q4_K,
     {{ROLE_VALUES, FIRST_FOUR, BP_TYPE_Q5_K}, {ROLE_DOWN, FIRST_EIGHTH, BP_TYPE_Q5_K}}},
    {"q4_k_m", "q4_k", 15, BP_TYPE_Q4_K,
     {{ROLE_VALUES, HALF_OF_LAYERS, BP_TYPE_Q6_K}, {ROLE_DOWN, HALF_OF_LAYERS, BP_TYPE_Q6_K}}},
    {"q5_0", NULL, 8, BP_TYPE_Q5_0, {{0}}},
    {"q5_1", NULL, 9, BP_TYPE_Q5_1, {{0}}},
    {"q5_k_s", NULL, 16, BP_TYPE_Q5_K, {{0}}},
    {"q5_k_m", "q5_k", 17, BP_TYPE_Q5_K,
     {{ROLE_VALUES, HALF_OF_LAYERS, BP_TYPE_Q6_K}, {ROLE_DOWN, HALF_OF_LAYERS, BP_TYPE_Q6_K}}},
    {"q6_k", NULL, 18, BP_TYPE_Q6_K, {{0}}},
    {"q8_0", NULL, 7, BP_TYPE_Q8_0, {{0}}},
    {"f16", NULL, 1, BP_TYPE_F16, {{0}}},
    {"bf16", NULL, 32, BP_TYPE_BF16, {{0}}},
    {"f32", NULL, 0, BP_TYPE_F32, {{0}}},
};
// clang-format on

#define UNDECIDED UINT32_MAX

const char *bp_quantize_mix(uint32_t index) {
    return index < COUNT_OF(mixes) ? mixes[index].name : NULL;
}

void warn(const conversion *job, const char *format, ...) {
    char message[sizeof(bp_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (job->options.log)
        job->options.log(job->options.user, BP_LOG_WARNING, message);
}

static bp_status find_type(const char *name, uint32_t *type, bp_error *error) {
    char known[256] = "";
    for (*type = 0; *type <= BP_TYPE_MXFP4; ++*type) {
        if (!bp_block_values(*type) || *type == BP_TYPE_I32)
            continue;
        if (strcasecmp(name, type_name(*type)) == 0)
            return BP_OK;
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                    type_name(*type));
    }
    return FAIL(error, BP_UNSUPPORTED, "a tensor can't have the type '%s'; these are the types: %s",
                name, known);
}

/* Small tensors, and those that a model is touchy about, keep their bits. */
static bool is_matrix(const output_tensor *tensor) {
    static const char *const kept[] = {"_norm.", "gate_inp", "position_embd", "token_types",
                                       "conv1d"};
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (strstr(tensor->name, kept[i]))
            return false;
    return ends_with(tensor->name, ".weight") && tensor->source->shape.dim[2] > 1 &&
           tensor->source->type != BP_TYPE_I32;
}

static bp_status apply_pattern(conversion *job, const char *rule, bp_error *error) {
    const char *equals = strrchr(rule, '=');
    uint32_t type;
    if (!equals)
        return FAIL(error, BP_INVALID, "write '%s' as REGEX=TYPE, as in attn_q=q8_0", rule);
    TRY(find_type(equals + 1, &type, error));
    int problem, length = (int)(equals - rule);
    size_t position, matches = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)rule, (size_t)length, 0, &problem, &position, NULL);
    if (!code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(problem, message, sizeof message);
        return FAIL(error, BP_INVALID, "'%.*s' isn't a regular expression: %s", length, rule,
                    (const char *)message);
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    for (output_tensor *t = job->tensors; match && t < job->tensors + job->tensor_count; t++) {
        if (!is_matrix(t) ||
            pcre2_match(code, (PCRE2_SPTR)t->name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) < 0)
            continue;
        matches++;
        t->type = t->type == UNDECIDED ? type : t->type;
    }
    bp_status status = match ? BP_OK : NO_MEMORY(error);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return matches || status != BP_OK ? status
                                      : FAIL(error, BP_INVALID,
                                             "the pattern '%.*s' matches no matrix; their names "
                                             "are like blk.0.attn_q.weight, "
                                             "and a dry run lists them",
                                             length, rule);
}

static output_tensor *tensor_named(const conversion *job, const char *name) {
    for (size_t i = 0; i < job->tensor_count; i++)
        if (strcmp(job->tensors[i].name, name) == 0)
            return &job->tensors[i];
    return NULL;
}

/* A model without an output matrix uses its embedding table. */
static output_tensor *output_matrix(const conversion *job) {
    output_tensor *own = tensor_named(job, "output.weight");
    return own ? own : tensor_named(job, "token_embd.weight");
}

static bp_status apply_type(output_tensor *tensor, const char *name, bp_error *error) {
    if (name && !tensor)
        return FAIL(error, BP_INVALID, "the model has no token_embd.weight to give the type %s",
                    name);
    return name ? find_type(name, &tensor->type, error) : BP_OK;
}

static int64_t setting_of(const conversion *job, const char *key) {
    char name[160];
    format_into(name, sizeof name, "%s.%s",
                job->model->config ? job->listing.description.gguf_architecture
                                   : job->model->architecture,
                key);
    double value =
        number_or(job->model, name, json_number_value(json_object_get(job->listing.keys, name)));
    return value > 0 && value < INT32_MAX ? (int64_t)value : 0;
}

static bool holds(const conversion *job, condition when, int64_t layer) {
    int64_t layers = setting_of(job, "block_count"),
            shared = setting_of(job, "attention.head_count_kv");
    switch (when) {
    case ALWAYS: return true;
    case FEW_CACHE_HEADS: return shared && setting_of(job, "attention.head_count") >= 4 * shared;
    case FIRST_TWO: return layer < 2;
    case FIRST_FOUR: return layer < 4;
    case FIRST_SIXTEENTH: return layer < layers / 16;
    case FIRST_EIGHTH: return layer < layers / 8;
    default: return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    }
}

static uint32_t type_in_mix(const conversion *job, const mix *chosen, const output_tensor *tensor,
                            bool is_output) {
    const char *name = tensor->name;
    if (job->options.flags & BP_QUANTIZE_PURE || bp_block_values(chosen->type) == 1 ||
        chosen->type == BP_TYPE_Q8_0)
        return chosen->type;
    if (ends_with(chosen->name, "_moe"))
        return tensor->source->shape.dim[1] > 1 ? chosen->type : BP_TYPE_Q8_0;
    if (is_output)
        return BP_TYPE_Q6_K;
    role own = strstr(name, ".attn_v.") || strstr(name, ".attn_qkv.") ? ROLE_VALUES
               : strstr(name, ".attn_output.")                        ? ROLE_JOIN
               : strstr(name, ".ffn_down")                            ? ROLE_DOWN
                                                                      : ROLE_OTHER;
    int64_t layer = starts_with(name, "blk.") ? MAX(strtol(name + 4, NULL, 10), 0) : 0;
    for (const exception *e = chosen->exceptions;
         own && e < chosen->exceptions + COUNT_OF(chosen->exceptions); e++)
        if (e->role == own && holds(job, e->when, layer))
            return e->type;
    return chosen->type;
}

/* A type of 32 values with no fewer bits, or else f16. */
static uint32_t type_holding(uint32_t type, int64_t columns) {
    if (columns % bp_block_values(type) == 0)
        return type;
    if (columns % 32)
        return BP_TYPE_F16;
    return type == BP_TYPE_Q6_K     ? BP_TYPE_Q8_0
           : type == BP_TYPE_Q5_K   ? BP_TYPE_Q5_1
           : type == BP_TYPE_Q4_K   ? BP_TYPE_Q5_0
           : type == BP_TYPE_IQ4_XS ? BP_TYPE_IQ4_NL
                                    : BP_TYPE_Q4_0;
}

static void fall_back(conversion *job) {
    for (size_t first = 0; first < job->tensor_count; first++) {
        const output_tensor example = job->tensors[first];
        int64_t columns = example.source->shape.dim[3];
        uint32_t instead = type_holding(example.type, columns);
        size_t count = 0;
        for (size_t i = first; instead != example.type && i < job->tensor_count; i++) {
            if (job->tensors[i].type == example.type &&
                job->tensors[i].source->shape.dim[3] == columns) {
                job->tensors[i].type = instead;
                count++;
            }
        }
        if (count)
            warn(job, "%s needs rows of a multiple of %u values, so %zu %s of %jd (%s%s) %s %s",
                 type_name(example.type), bp_block_values(example.type), count,
                 count > 1 ? "tensors with rows" : "tensor with rows", (intmax_t)columns,
                 example.name, count > 1 ? ", ..." : "", count > 1 ? "get" : "gets",
                 type_name(instead));
    }
}

static bp_status find_mix(const char *name, const mix **found, bp_error *error) {
    char known[256] = "";
    for (*found = mixes; *found < mixes + COUNT_OF(mixes); ++*found) {
        if (strcasecmp(name, (*found)->name) == 0 ||
            ((*found)->alias && strcasecmp(name, (*found)->alias) == 0))
            return BP_OK;
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "",
                    (*found)->name);
    }
    return FAIL(error, BP_UNSUPPORTED, "the type '%s' isn't supported; these are: %s", name, known);
}

bp_status choose_types(conversion *job, bp_error *error) {
    const bp_quantize_options *options = &job->options;
    const mix *chosen;
    TRY(find_mix(options->mix ? options->mix : "", &chosen, error));
    job->file_type = chosen->file_type;
    for (size_t i = 0; i < job->tensor_count; i++)
        job->tensors[i].type = UNDECIDED;
    output_tensor *output = output_matrix(job);
    TRY(apply_type(output, options->output_type, error));
    TRY(apply_type(tensor_named(job, "token_embd.weight"), options->embedding_type, error));
    for (const char *const *rule = options->tensor_types; rule && *rule; rule++)
        TRY(apply_pattern(job, *rule, error));
    bool loses_twice = false;
    for (output_tensor *t = job->tensors; t < job->tensors + job->tensor_count; t++) {
        if (t->type == UNDECIDED)
            t->type = is_matrix(t)         ? type_in_mix(job, chosen, t, t == output)
                      : job->model->config ? BP_TYPE_F32
                                           : t->source->type;
        loses_twice |=
            t->type != t->source->type && format_of(t->type) && format_of(t->source->type);
    }
    fall_back(job);
    if (loses_twice)
        warn(job, "the model is already quantized, so the errors add up; start from its f16 or "
                  "bf16 version if you can");
    return BP_OK;
}
