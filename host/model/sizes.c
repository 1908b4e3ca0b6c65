/* Reads a model's settings, from either format. */
#include <math.h>

#include "architecture.h"

#define LARGEST_COUNT (1 << 28)

static double json_number_or(const json_t *object, const char *key, double fallback) {
    const json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_number(value) ? json_number_value(value) : fallback;
}

static const model_key *gguf_setting(const bp_model *model, const char *suffix) {
    char name[160];
    format_into(name, sizeof name, "%s.%s", model->architecture, suffix ? suffix : "");
    return find_key(model, name);
}

double read_real(const bp_model *model, names key, double fallback) {
    if (model->config)
        return json_number_or(model->config, key.folder, fallback);
    const model_key *found = gguf_setting(model, key.gguf);
    return found ? number_or(model, found->report.key, fallback) : fallback;
}

bp_status read_count(const bp_model *model, names key, int64_t fallback, int64_t *count,
                     bp_error *error) {
    const char *name = model->config ? key.folder : key.gguf;
    double value = read_real(model, key, (double)fallback);
    if (value == REQUIRED)
        return FAIL(error, BP_INVALID, "the setting %s is missing", name);
    if (!(value >= 1 && value <= LARGEST_COUNT) || value != floor(value))
        return FAIL(error, BP_INVALID, "the setting %s is %g, which is impossible",
                    name ? name : key.gguf, value);
    *count = (int64_t)value;
    const model_key *list = model->config ? NULL : gguf_setting(model, key.gguf);
    for (uint64_t i = 1; key_is_numeric(list) && i < list->count; i++)
        if (key_number(list, i) != value)
            return FAIL(error, BP_UNSUPPORTED,
                        "the setting %s differs between layers, which isn't supported", name);
    return BP_OK;
}

/* Llama 3 slows the long waves by a factor, keeps the short ones, and blends those between. */
static void llama3_factors(const json_t *scaling, model_sizes *sizes) {
    double factor = json_number_or(scaling, "factor", 8),
           low = json_number_or(scaling, "low_freq_factor", 1),
           high = json_number_or(scaling, "high_freq_factor", 4);
    double original = json_number_or(scaling, "original_max_position_embeddings", 8192);
    for (uint32_t pair = 0; pair < sizes->rope.dims / 2; pair++) {
        double turns =
            original * pow(sizes->rope.base, -2.0 * pair / sizes->rope.dims) / (2 * M_PI);
        double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        sizes->rope_factors[pair] = (float)(1 / ((1 - kept) / factor + kept));
    }
    sizes->has_rope_factors = true;
}

bp_status read_rope(const bp_model *model, model_sizes *sizes, bp_error *error) {
    /* Transformers 5 gathers everything under rope_parameters. */
    const json_t *scaling = json_object_get(model->config, "rope_parameters");
    if (!json_is_object(scaling))
        scaling = json_object_get(model->config, "rope_scaling");
    int64_t dims;
    TRY(read_count(model, NAMES("rope.dimension_count", NULL), sizes->key_size, &dims, error));
    if (dims / 2 > MOST_ROPE_PAIRS)
        return FAIL(error, BP_UNSUPPORTED, "its rope turns %jd values, past the limit of %d",
                    (intmax_t)dims, 2 * MOST_ROPE_PAIRS);
    sizes->rope.dims = (uint32_t)dims;
    sizes->rope.base = (float)json_number_or(
        scaling, "rope_theta", read_real(model, NAMES("rope.freq_base", "rope_theta"), 10000));

    double factor =
        json_number_or(scaling, "factor",
                       read_real(model, NAMES("rope.scaling.factor", NULL),
                                 read_real(model, NAMES("rope.scale_linear", NULL), 1)));
    const model_key *gguf_kind = model->config ? NULL : gguf_setting(model, "rope.scaling.type");
    const char *kind =
        gguf_kind ? gguf_kind->report.value
        : !model->config
            ? "linear"
            : json_text_at(scaling, json_object_get(scaling, "rope_type") ? "rope_type" : "type");
    if (strcmp(kind, "linear") == 0)
        sizes->rope.position_scale = factor > 0 ? (float)(1 / factor) : 1;
    else if (strcmp(kind, "llama3") == 0 && model->config)
        llama3_factors(scaling, sizes);
    else if (*kind && strcmp(kind, "default") != 0 && strcmp(kind, "none") != 0)
        return FAIL(error, BP_UNSUPPORTED, "the rope scaling '%s' isn't supported", kind);
    return BP_OK;
}
