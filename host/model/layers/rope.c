/* A rope's settings, with the ways to stretch it past the trained length. */
#include <math.h>

#include "architecture.h"

static const char *const factor_names[ROPE_FACTOR_KINDS] = {"rope_freqs", "rope_factors_short",
                                                            "rope_factors_long"};

/* Llama 3 slows the long waves by a factor, keeps the short ones, and blends those between. */
static void read_llama3(const json_t *scaling, model_sizes *s) {
    double factor = json_number_or(scaling, "factor", 8),
           low = json_number_or(scaling, "low_freq_factor", 1),
           high = json_number_or(scaling, "high_freq_factor", 4);
    double original = json_number_or(scaling, "original_max_position_embeddings", 8192);
    for (uint32_t pair = 0; pair < s->rope.dims / 2; pair++) {
        double turns = original * pow(s->rope.base, -2.0 * pair / s->rope.dims) / (2 * M_PI);
        double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        s->rope_factors[ROPE_FACTORS][pair] = (float)(1 / ((1 - kept) / factor + kept));
    }
}

/* A folder keeps some of these beside the scaling, rather than in it. */
static int64_t read_original_length(builder *b, const json_t *scaling, const model_sizes *s) {
    const names key = {"rope.scaling.original_context_length", "original_max_position_embeddings"};
    double inside = json_number_or(scaling, key.folder, (double)s->trained_length);
    return b_read_count(b, key, (int64_t)fmin(fmax(inside, 1), INT32_MAX));
}

/* The pair that turns so many times over the original length. */
static double pair_turning(const model_sizes *s, int64_t original, double turns) {
    return s->rope.dims * log((double)original / (turns * 2 * M_PI)) /
           (2 * log((double)s->rope.base));
}

static void read_yarn(builder *b, const json_t *scaling, double factor, model_sizes *s) {
    int64_t original = read_original_length(b, scaling, s);
    double usual = factor > 1 ? 1 + 0.1 * log(factor) : 1;
    double fast = b_read_real(b, NAMES("rope.scaling.yarn_beta_fast", NULL),
                            json_number_or(scaling, "beta_fast", 32)),
           slow = b_read_real(b, NAMES("rope.scaling.yarn_beta_slow", NULL),
                            json_number_or(scaling, "beta_slow", 1));
    if (json_number_or(scaling, "mscale_all_dim", 0) != 0 ||
        json_number_or(scaling, "truncate", 1) == 0)
        REFUSE(b, BP_UNSUPPORTED, "YaRN with mscale_all_dim, or without truncate, isn't supported");
    s->rope.magnitude =
        (float)(usual * b_read_real(b, NAMES("rope.scaling.attn_factor", NULL),
                                  json_number_or(scaling, "attention_factor", usual) / usual));
    s->rope.ramp_start = (float)fmax(floor(pair_turning(s, original, fast)), 0);
    s->rope.ramp_end = (float)fmax(fmin(ceil(pair_turning(s, original, slow)), s->rope.dims - 1),
                                   s->rope.ramp_start + 0.001);
}

static void read_longrope(builder *b, const json_t *scaling, model_sizes *s) {
    s->short_length = read_original_length(b, scaling, s);
    double factor =
        json_number_or(scaling, "factor", (double)s->trained_length / (double)s->short_length);
    double usual = factor > 1 && scaling ? sqrt(1 + log(factor) / log((double)s->short_length)) : 1;
    s->rope.magnitude = (float)b_read_real(b, NAMES("rope.scaling.attn_factor", NULL),
                                         json_number_or(scaling, "attention_factor", usual));
    for (int kind = ROPE_FACTORS_SHORT; scaling && kind <= ROPE_FACTORS_LONG; kind++) {
        const char *key = kind == ROPE_FACTORS_SHORT ? "short_factor" : "long_factor";
        const json_t *list = json_object_get(scaling, key);
        for (uint32_t pair = 0; pair < s->rope.dims / 2; pair++)
            s->rope_factors[kind][pair] = (float)json_number_value(json_array_get(list, pair));
        if (json_array_size(list) != s->rope.dims / 2 || !(s->rope_factors[kind][0] > 0))
            REFUSE(b, BP_INVALID, "the rope's %s must list %u positive numbers", key,
                   s->rope.dims / 2);
    }
}

static void read_scaling(builder *b, const json_t *scaling, model_sizes *s) {
    const model_key *key = gguf_setting(b, "rope.scaling.type");
    const char *kind =
        key ? key->report.value
        : !b->net->config
            ? "linear"
            : json_text_at(scaling, json_object_get(scaling, "rope_type") ? "rope_type" : "type");
    if (has_tensor(b, NAMES(factor_names[ROPE_FACTORS_LONG], NULL)) ||
        (scaling && (strcmp(kind, "longrope") == 0 || strcmp(kind, "su") == 0))) {
        read_longrope(b, scaling, s);
    } else if (strcmp(kind, "linear") == 0 || strcmp(kind, "yarn") == 0) {
        double factor = b_read_real(
            b, NAMES("rope.scaling.factor", NULL),
            json_number_or(scaling, "factor", b_read_real(b, NAMES("rope.scale_linear", NULL), 0)));
        b_note_setting(b, "rope.scaling.type", json_string(kind));
        s->rope.position_scale = factor > 0 ? (float)(1 / factor) : 1;
        if (strcmp(kind, "yarn") == 0)
            read_yarn(b, scaling, factor, s);
    } else if (strcmp(kind, "llama3") == 0 && scaling) {
        read_llama3(scaling, s);
    } else if (*kind && strcmp(kind, "default") != 0 && strcmp(kind, "none") != 0) {
        REFUSE(b, BP_UNSUPPORTED, "the rope scaling '%s' isn't supported", kind);
    }
}

void read_rope(builder *b, model_sizes *s) {
    /* Transformers 5 gathers everything under rope_parameters, by kind of layer if they differ. */
    const json_t *config = b->net->config, *scaling = json_object_get(config, "rope_parameters");
    if (json_object_get(scaling, "full_attention"))
        scaling = json_object_get(scaling, "full_attention");
    if (!json_is_object(scaling))
        scaling = json_object_get(config, "rope_scaling");
    double share = json_number_or(scaling, "partial_rotary_factor",
                                  json_number_or(config, "partial_rotary_factor", 1));
    int64_t dims = b_read_count(b, NAMES("rope.dimension_count", NULL),
                              (int64_t)fmax(fmin(share, 1) * (double)s->key_size, 1));
    if (dims / 2 > MOST_ROPE_PAIRS)
        REFUSE(b, BP_UNSUPPORTED, "its rope turns %jd values, past the limit of %d", (intmax_t)dims,
               2 * MOST_ROPE_PAIRS);
    if (s->gguf_pairs_rows && config && (dims != s->key_size || dims % 2))
        REFUSE(b, BP_UNSUPPORTED, "a rope that turns part of a head isn't supported here");
    if (b->status != BP_OK)
        return;
    s->rope.dims = (uint32_t)dims;
    s->rope.pairing = s->gguf_pairs_rows && !config ? BP_ROPE_ADJACENT : BP_ROPE_HALVES;
    s->rope.base =
        (float)b_read_real(b, NAMES("rope.freq_base", NULL),
                         json_number_or(scaling, "rope_theta",
                                        json_number_or(config, "rope_theta",
                                                       s->rope.base != 0 ? s->rope.base : 10000)));
    read_scaling(b, scaling, s);
    s->window_rope = s->rope;
}

bp_value rope_factors(builder *b) {
    const model_sizes *s = b->sizes;
    weight *found[ROPE_FACTOR_KINDS];
    int64_t layer = b->layer;
    b->layer = -1;
    for (int kind = 0; kind < ROPE_FACTOR_KINDS; kind++)
        found[kind] = find_weight(
            b, (weight_request){.name = {factor_names[kind], NULL},
                                .rows = 1,
                                .columns = s->rope.dims / 2,
                                .is_optional = !s->short_length || kind == ROPE_FACTORS,
                                .as_floats = true,
                                .values =
                                    s->rope_factors[kind][0] != 0 ? s->rope_factors[kind] : NULL});
    b->layer = layer;
    /* Cached keys can't be turned again, so the context's length decides, not the text's. */
    return use_weight(b, found[!s->short_length                           ? ROPE_FACTORS
                               : b->net->options.length > s->short_length ? ROPE_FACTORS_LONG
                                                                          : ROPE_FACTORS_SHORT]);
}
