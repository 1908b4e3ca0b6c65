/* Reads RoPE's settings, with the ways to stretch it past the length that it was trained for. */
#include <math.h>

#include "readers.h"

#define ORIGINAL_LENGTH "original_max_position_embeddings"
#define SCALING_FACTOR KEY("rope.scaling.factor", "factor")
#define MAGNITUDE KEY("rope.scaling.attn_factor", NULL)
/* The divisor of a frequency that keeps its pair from turning. */
#define STILL 1e30F

typedef struct {
    const settings *outer;
    settings inner; /* a folder's rope_scaling or rope_parameters; for GGUF, the same as `outer` */
    const rope_rules *rules;
    const model_description *model;
    rope_description *rope;
} rope_reader;

static bp_status read_positive(const settings *from, setting_key key, double fallback,
                               double *value) {
    TRY(read_real(from, key, fallback, value));
    if ((float)*value == 0)
        return FAIL(from->error, BP_INVALID, "the setting %s must be above 0",
                    setting_name(from, key));
    return BP_OK;
}

/* As in Transformers, a value beside the scaling wins over one within it. */
static bp_status read_original_length(const rope_reader *in, const char *gguf_key,
                                      int64_t *length) {
    int64_t fallback = in->rules->original_length;
    if (!fallback || in->outer->is_gguf)
        TRY(read_count(&in->inner, KEY(NULL, ORIGINAL_LENGTH), in->model->trained_length,
                       &fallback));
    return read_count(in->outer, KEY(gguf_key, ORIGINAL_LENGTH), fallback, length);
}

static bp_status read_magnitude(const rope_reader *in, double fallback) {
    double magnitude;
    TRY(read_positive(&in->inner, MAGNITUDE, fallback, &magnitude));
    in->rope->main.magnitude = (float)magnitude;
    return BP_OK;
}

/* GGUF may carry a magnitude for any kind of RoPE. */
static bp_status read_unscaled(const rope_reader *in) {
    if (!find_setting(&in->inner, MAGNITUDE))
        return BP_OK;
    return read_magnitude(in, 1);
}

/* In GGUF, a factor of 0 or none means no scaling. */
static bp_status read_factor(const rope_reader *in, const char *kind, double folder_fallback,
                             double *factor) {
    if (in->inner.is_gguf) {
        TRY(read_real(&in->inner, KEY("rope.scale_linear", NULL), 0, factor));
        TRY(read_real(&in->inner, SCALING_FACTOR, *factor, factor));
    } else {
        TRY(read_positive(&in->inner, SCALING_FACTOR, folder_fallback, factor));
    }

    in->rope->main.position_scale = 1;
    if (*factor > 0)
        in->rope->main.position_scale = (float)(1 / *factor);
    return note_setting(&in->inner, "rope.scaling.type", json_string(kind));
}

static bp_status read_linear(const rope_reader *in) {
    double factor;
    TRY(read_factor(in, "linear", REQUIRED, &factor));
    return read_unscaled(in);
}

/* Llama 3 slows the long waves by a factor, keeps the short ones, and blends those between. */
static bp_status read_llama3(const rope_reader *in) {
    double factor, low, high;
    int64_t original;
    TRY(read_positive(&in->inner, KEY(NULL, "factor"), REQUIRED, &factor));
    TRY(read_positive(&in->inner, KEY(NULL, "low_freq_factor"), REQUIRED, &low));
    TRY(read_positive(&in->inner, KEY(NULL, "high_freq_factor"), REQUIRED, &high));
    TRY(read_original_length(in, NULL, &original));
    if (high < low)
        return FAIL(in->inner.error, BP_INVALID,
                    "the setting high_freq_factor can't be below low_freq_factor");

    const bp_rope_params *params = &in->rope->main;
    in->rope->factors.is_set = true;
    for (uint32_t pair = 0; pair < params->dims / 2; pair++) {
        double frequency = pow(params->base, -2.0 * pair / params->dims);
        double turns = (double)original * frequency / (2 * M_PI);
        double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        in->rope->factors.values[pair] = (float)(1 / ((1 - kept) / factor + kept));
    }
    return BP_OK;
}

static double yarn_magnitude(double factor, double strength) {
    if (factor <= 1)
        return 1;
    return 1 + 0.1 * strength * log(factor);
}

/* llama.cpp's converter keeps two of a folder's settings under one key. attention_factor is the
 * magnitude itself. attn_factor means nothing to Transformers, and is known by its value: the
 * models that have it, such as DeepSeek's Qwen 3, give the inverse of the usual magnitude. */
static bp_status read_converted_magnitude(const rope_reader *in, double usual, double *wanted) {
    double stated;
    TRY(read_number(&in->inner, KEY("rope.scaling.yarn_attn_factor", NULL), 0, &stated));
    if (stated == 0 || fabs(stated * usual - 1) < 1e-5)
        return BP_OK;
    return read_positive(&in->inner, KEY("rope.scaling.yarn_attn_factor", NULL), 1, wanted);
}

/* The families that note mscale_all_dim in GGUF imply another magnitude by it than the usual. */
static bp_status read_implied_magnitude(const rope_reader *in, double factor,
                                        double all_dims_strength, double *implied) {
    double unit = in->rules->log_multiplier_unit, multiplier;
    *implied = yarn_magnitude(factor, 1);
    if (unit == 0)
        return BP_OK;

    TRY(read_real(&in->inner, KEY("rope.scaling.yarn_log_multiplier", NULL),
                  all_dims_strength * unit, &multiplier));
    if (multiplier == 0)
        return BP_OK;

    double all_dims = yarn_magnitude(factor, multiplier / unit);
    in->rope->all_dims_magnitude = (float)all_dims;
    *implied = in->rules->gguf_mscale_is_all_dim ? 1 : *implied / all_dims;
    return BP_OK;
}

/* GGUF stores the magnitude as a multiple of the one that it implies. */
static bp_status read_yarn_magnitude(const rope_reader *in, double factor) {
    double strength, all_dims_strength, implied;
    TRY(read_real(&in->inner, KEY(NULL, "mscale"), 0, &strength));
    TRY(read_real(&in->inner, KEY(NULL, "mscale_all_dim"), 0, &all_dims_strength));
    TRY(read_implied_magnitude(in, factor, all_dims_strength, &implied));

    double usual = yarn_magnitude(factor, 1);
    double wanted = in->inner.is_gguf ? implied : usual;
    if (strength != 0 && all_dims_strength != 0)
        wanted = yarn_magnitude(factor, strength) / yarn_magnitude(factor, all_dims_strength);
    TRY(read_positive(&in->inner, KEY(NULL, "attention_factor"), wanted, &wanted));
    TRY(read_converted_magnitude(in, usual, &wanted));

    double multiple;
    TRY(read_positive(&in->inner, MAGNITUDE, wanted / implied, &multiple));
    in->rope->main.magnitude = (float)(implied * multiple);
    return BP_OK;
}

/* Finds the pair that turns as often over the original length as a setting says. */
static bp_status read_ramp_end(const rope_reader *in, setting_key key, double usual_turns,
                               int64_t original, double *pair) {
    double turns;
    TRY(read_real(&in->inner, key, usual_turns, &turns));
    if (turns == 0)
        turns = usual_turns;

    const bp_rope_params *params = &in->rope->main;
    *pair =
        params->dims * log((double)original / (turns * 2 * M_PI)) / (2 * log((double)params->base));
    return note_setting(&in->inner, key.gguf, json_real(turns));
}

static bp_status read_yarn_ramp(const rope_reader *in, int64_t original) {
    double start, end;
    TRY(read_ramp_end(in, KEY("rope.scaling.yarn_beta_fast", "beta_fast"), 32, original, &start));
    TRY(read_ramp_end(in, KEY("rope.scaling.yarn_beta_slow", "beta_slow"), 1, original, &end));

    /* Transformers takes a null here for false. */
    const setting_key truncate = KEY("rope.scaling.yarn_truncate", "truncate");
    bool truncates = true;
    if (find_setting(&in->inner, truncate) || setting_is_null(&in->inner, truncate))
        TRY(read_flag(&in->inner, truncate, false, &truncates));
    if (truncates) {
        start = floor(start);
        end = ceil(end);
    }

    bp_rope_params *params = &in->rope->main;
    params->ramp_start = (float)fmax(start, 0);
    params->ramp_end = (float)fmax(fmin(end, params->dims - 1), params->ramp_start + 0.001);
    return BP_OK;
}

static bp_status read_yarn(const rope_reader *in) {
    int64_t original;
    double factor;
    TRY(read_original_length(in, "rope.scaling.original_context_length", &original));
    TRY(read_factor(in, "yarn", (double)in->model->trained_length / (double)original, &factor));
    TRY(read_yarn_magnitude(in, factor));
    in->rope->original_length = original;
    return read_yarn_ramp(in, original);
}

/* Only a share of the pairs turn, at the frequencies that they have in a whole head. */
static bp_status read_proportional(const rope_reader *in) {
    if (!in->rules->may_be_proportional)
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "the rope scaling 'proportional' isn't supported in this architecture");

    double share, factor;
    TRY(read_real(in->outer, KEY(NULL, "partial_rotary_factor"), 1, &share));
    TRY(read_real(&in->inner, KEY(NULL, "partial_rotary_factor"), share, &share));
    TRY(read_positive(&in->inner, KEY(NULL, "factor"), 1, &factor));

    uint32_t dims = in->rope->main.dims;
    in->rope->factors.is_set = true;
    for (uint32_t pair = 0; pair < dims / 2; pair++)
        in->rope->factors.values[pair] = pair < floor(share * dims / 2) ? (float)factor : STILL;
    return BP_OK;
}

static bp_status read_factor_list(const rope_reader *in, const char *name, rope_factors *factors) {
    uint32_t pairs = in->rope->main.dims / 2;
    bool is_right = json_array_size(find_setting(&in->inner, KEY(NULL, name))) == pairs;
    for (uint32_t pair = 0; is_right && pair < pairs; pair++) {
        double factor;
        TRY(read_item(&in->inner, KEY(NULL, name), pair, &factor));
        is_right = factor > 1e-30 && factor < 1e30;
        factors->values[pair] = is_right ? (float)factor : 0;
    }

    if (!is_right)
        return FAIL(in->inner.error, BP_INVALID, "the rope's %s must list %u positive numbers",
                    name, pairs);
    factors->is_set = true;
    return BP_OK;
}

static bp_status read_longrope(const rope_reader *in) {
    rope_description *rope = in->rope;
    TRY(read_original_length(in, "rope.scaling.original_context_length", &rope->short_length));
    if (in->inner.is_gguf)
        return read_magnitude(in, 1);

    double original = (double)rope->short_length;
    double factor;
    TRY(read_positive(&in->inner, KEY(NULL, "factor"), (double)in->model->trained_length / original,
                      &factor));

    double magnitude = 1;
    if (factor > 1)
        magnitude = sqrt(1 + log(factor) / log(original));
    TRY(read_positive(&in->inner, KEY(NULL, "attention_factor"), magnitude, &magnitude));
    TRY(read_magnitude(in, magnitude));

    /* Except in Phi-3, llama.cpp looks for the factors only if the scaling is named. */
    if (!in->rules->yarn_means_longrope)
        TRY(note_setting(&in->inner, "rope.scaling.type", json_string("longrope")));

    TRY(read_factor_list(in, "short_factor", &rope->short_factors));
    return read_factor_list(in, "long_factor", &rope->long_factors);
}

/* GGUF shows LongRoPE by its tensors, whatever it calls the scaling. */
static bp_status read_gguf_scaling(const rope_reader *in) {
    const bp_model *files = in->inner.model;
    const char *kind;
    TRY(read_text(&in->inner, KEY("rope.scaling.type", NULL), "linear", &kind));

    bool has_long_factors = find_tensor(files, "rope_factors_long.weight");
    if (strcmp(kind, "longrope") == 0 && (has_long_factors || !files->tensor_count))
        return read_longrope(in);

    if (strcmp(kind, "linear") == 0)
        TRY(read_linear(in));
    else if (strcmp(kind, "yarn") == 0 && !has_long_factors)
        TRY(read_yarn(in));
    else if (strcmp(kind, "none") == 0 || strcmp(kind, "default") == 0)
        TRY(read_unscaled(in));
    else
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "the rope scaling '%s' isn't supported %s the tensor rope_factors_long", kind,
                    has_long_factors ? "beside" : "without");

    if (has_long_factors)
        return read_longrope(in);
    return BP_OK;
}

static bp_status read_folder_kind(const settings *inner, const char **kind) {
    TRY(read_text(inner, KEY(NULL, "type"), "default", kind));
    return read_text(inner, KEY(NULL, "rope_type"), *kind, kind);
}

static bp_status read_folder_scaling(const rope_reader *in) {
    static const struct {
        const char *kind;
        bp_status (*read)(const rope_reader *in);
    } scalings[] = {
        {"default", read_unscaled},
        {"linear", read_linear},
        {"llama3", read_llama3},
        {"yarn", read_yarn},
        {"longrope", read_longrope},
        {"su", read_longrope},
        {"proportional", read_proportional},
    };

    const char *kind;
    TRY(read_folder_kind(&in->inner, &kind));
    if (in->rules->yarn_means_longrope && strcmp(kind, "yarn") == 0)
        kind = "longrope";

    for (size_t i = 0; i < COUNT_OF(scalings); i++)
        if (strcmp(kind, scalings[i].kind) == 0)
            return scalings[i].read(in);
    return FAIL(in->inner.error, BP_UNSUPPORTED, "the rope scaling '%s' isn't supported", kind);
}

/* The share of each head that a folder's RoPE turns. */
static bp_status read_share(const rope_reader *in, double *share) {
    const setting_key key = KEY(NULL, "partial_rotary_factor");
    const char *kind;
    TRY(read_folder_kind(&in->inner, &kind));
    *share = 1;
    if (strcmp(kind, "proportional") == 0)
        return BP_OK;

    TRY(read_positive(in->outer, key, in->rules->share != 0 ? in->rules->share : 1, share));
    TRY(read_positive(&in->inner, key, *share, share));
    if (*share == 1 || (in->rules->may_be_partial && *share < 1))
        return BP_OK;

    /* The classes that turn whole heads ignore it in a plain RoPE, and fail on it in a scaled one.
     */
    if (in->rules->may_be_partial || strcmp(kind, "default") != 0)
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "a partial_rotary_factor of %g isn't supported here", *share);
    *share = 1;
    return BP_OK;
}

static bp_status read_dimensions(const rope_reader *in, const char *gguf_key, double fallback,
                                 bp_rope_params *params) {
    int64_t dims;
    TRY(read_count(in->outer, KEY(gguf_key, NULL), (int64_t)fmax(fallback, 1), &dims));

    if (dims / 2 > MOST_ROPE_PAIRS)
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "its rope turns %jd values, past the limit of %d", (intmax_t)dims,
                    2 * MOST_ROPE_PAIRS);
    if (dims % 2)
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "its rope turns %jd values of each head, but needs pairs", (intmax_t)dims);

    params->dims = (uint32_t)dims;
    return BP_OK;
}

/* Reads a base under its older name: Transformers 4's, or Ollama's, which we never write. */
static bp_status read_older_base(const rope_reader *in, setting_key key, double fallback,
                                 double *base) {
    settings unnoted = without_notes(in->outer);
    return read_positive(&unnoted, key, fallback, base);
}

static bp_status read_main_rope(const rope_reader *in) {
    rope_description *rope = in->rope;
    rope->gguf_pairs_rows = in->rules->gguf_pairs_rows;
    bool is_paired = rope->gguf_pairs_rows && in->outer->is_gguf;
    rope->main.pairing = is_paired ? BP_ROPE_ADJACENT : BP_ROPE_HALVES;

    double share;
    int64_t head = in->rules->head_size ? in->rules->head_size : in->model->attention.key_size;
    TRY(read_share(in, &share));
    TRY(read_dimensions(in, "rope.dimension_count", share * (double)head, &rope->main));

    double base;
    const char *key = in->rules->base_key ? in->rules->base_key : "rope_theta";
    TRY(read_older_base(in, KEY("rope.global.freq_base", key), in->rules->base, &base));
    TRY(read_positive(&in->inner, KEY("rope.freq_base", "rope_theta"), base, &base));
    rope->main.base = (float)base;

    if (in->outer->is_gguf)
        return read_gguf_scaling(in);
    return read_folder_scaling(in);
}

/* `inner` holds a folder's rope_parameters for the layers with a window. */
static bp_status read_local_rope(const rope_reader *in, const settings *inner) {
    const char *kind;
    TRY(read_folder_kind(inner, &kind));
    if (strcmp(kind, "default") != 0)
        return FAIL(inner->error, BP_UNSUPPORTED,
                    "the rope scaling '%s' isn't supported for sliding_attention", kind);

    double base;
    const char *key = in->rules->local_base_key;
    TRY(read_older_base(in, KEY("rope.local.freq_base", key ? key : "rope_local_base_freq"),
                        in->rules->local_base, &base));
    TRY(read_positive(inner, KEY("rope.freq_base_swa", "rope_theta"), base, &base));

    const bp_rope_params *main = &in->rope->main;
    in->rope->local =
        (bp_rope_params){.dims = main->dims, .pairing = main->pairing, .base = (float)base};
    if (!in->rules->local_head_size)
        return BP_OK;
    return read_dimensions(in, "rope.dimension_count_swa", (double)in->rules->local_head_size,
                           &in->rope->local);
}

/* Gives null for a setting that is missing or null. */
static bp_status find_object(const settings *from, const char *key, json_t **object) {
    *object = (json_t *)find_setting(from, KEY(NULL, key));
    if (*object && !json_is_object(*object))
        return FAIL(from->error, BP_INVALID, "the setting %s must be an object", key);
    return BP_OK;
}

/* Here rope_parameters has an object for each type of layer, and rope_scaling adds to that of the
 * layers without a window. */
static bp_status read_two_ropes(rope_reader *in, json_t *parameters, json_t *scaling) {
    settings by_type = settings_within(in->outer, parameters);
    json_t *full, *sliding;
    TRY(find_object(&by_type, "full_attention", &full));
    TRY(find_object(&by_type, "sliding_attention", &sliding));
    if (json_object_size(parameters) && !full && !sliding)
        return FAIL(by_type.error, BP_INVALID,
                    "the setting rope_parameters must hold full_attention and sliding_attention");

    json_t *merged = full ? json_copy(full) : json_object();
    if (json_object_get(scaling, "type"))
        json_object_del(merged, "rope_type");
    if (!merged || (scaling && json_object_update(merged, scaling) != 0)) {
        json_decref(merged);
        return NO_MEMORY(by_type.error);
    }

    in->inner.values = merged;
    bp_status status = read_main_rope(in);
    json_decref(merged);
    TRY(status);

    settings local = settings_within(in->outer, sliding);
    return read_local_rope(in, &local);
}

/* Transformers lets rope_scaling replace rope_parameters whole, and so loses a base that only the
 * latter holds. Whoever added the scaling can't have meant that, so neither reading is safe. */
static bp_status refuse_lost_base(const rope_reader *in, const json_t *parameters) {
    settings replaced = settings_within(in->outer, parameters);
    double replaced_base;
    TRY(read_real(&replaced, KEY(NULL, "rope_theta"), 0, &replaced_base));

    if (replaced_base == 0 || (float)replaced_base == in->rope->main.base ||
        find_setting(&in->inner, KEY(NULL, "rope_theta")))
        return BP_OK;
    return FAIL(replaced.error, BP_INVALID,
                "rope_scaling replaces rope_parameters, whose rope_theta of %g would be lost; move "
                "the scaling's fields into rope_parameters",
                replaced_base);
}

static bp_status read_one_rope(rope_reader *in, const json_t *parameters, const json_t *scaling) {
    bool is_replaced = json_object_size(scaling) != 0;
    in->inner.values = is_replaced ? scaling : parameters;
    if (json_object_get(in->inner.values, "full_attention") ||
        json_object_get(in->inner.values, "sliding_attention"))
        return FAIL(in->inner.error, BP_UNSUPPORTED,
                    "rope_parameters for each type of layer aren't supported in this architecture");

    TRY(read_main_rope(in));
    if (is_replaced)
        return refuse_lost_base(in, parameters);
    return BP_OK;
}

static bp_status read_folder_ropes(rope_reader *in, json_t *parameters, json_t *scaling) {
    if (in->rules->local_base != 0)
        return read_two_ropes(in, parameters, scaling);
    return read_one_rope(in, parameters, scaling);
}

bp_status read_rope(const settings *from, const rope_rules *rules, model_description *model) {
    rope_reader in = {
        .outer = from, .inner = *from, .rules = rules, .model = model, .rope = &model->rope};

    if (from->is_gguf) {
        TRY(read_main_rope(&in));
        if (rules->local_base != 0)
            return read_local_rope(&in, from);
        return BP_OK;
    }

    /* Transformers 5 writes rope_parameters, and earlier versions rope_scaling. */
    json_t *parameters, *scaling;
    TRY(find_object(from, "rope_parameters", &parameters));
    TRY(find_object(from, "rope_scaling", &scaling));
    if (parameters || json_object_size(scaling) || !rules->parameters)
        return read_folder_ropes(&in, parameters, scaling);

    parameters = json_loads(rules->parameters, 0, NULL);
    if (!parameters)
        return NO_MEMORY(from->error);
    bp_status status = read_folder_ropes(&in, parameters, NULL);
    json_decref(parameters);
    return status;
}

static json_t *rope_item(const model_description *model, const layer_description *layer) {
    (void)model;
    return json_boolean(layer->rope != ROPE_NONE);
}

bp_status read_layers_without_rope(const settings *from, int64_t usual_interval,
                                   model_description *model) {
    /* Despite its name, the folder's list has a 1 for each layer that does have RoPE. */
    const setting_key list = KEY("attention.rope_pattern", "no_rope_layers");
    int64_t interval;
    TRY(read_count(from, KEY(NULL, "no_rope_layer_interval"), usual_interval, &interval));

    bool is_usual = true;
    for (int64_t i = 0; i < model->layer_count; i++) {
        double has_rope = (i + 1) % interval != 0;
        if (find_setting(from, list))
            TRY(read_item(from, list, (size_t)i, &has_rope));

        if (has_rope == 0)
            model->layers[i].rope = ROPE_NONE;
        is_usual &= (has_rope == 0) == ((i + 1) % usual_interval == 0);
    }

    if (is_usual)
        return BP_OK;
    return note_layer_list(from, list.gguf, rope_item, model);
}
