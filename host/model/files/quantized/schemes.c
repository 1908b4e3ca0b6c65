/* Reads a folder's quantization_config, and refuses the schemes that Backplane lacks. */
#include <math.h>
#include <strings.h>

#include "quantized.h"

#define INSTEAD "; get the original model, or a GGUF version"

static const scale_tile whole_tensor = {0, 0}, whole_row = {1, 0}, usual_block = {128, 128};

/* The config, and the name of its method. */
typedef struct {
    const json_t *config;
    const char *method;
    scheme *found;
    bp_error *error;
} scheme_reader;

static bp_status refuse_variant(const scheme_reader *in, const char *key, const json_t *value) {
    char text[80] = "";
    json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY);
    if (json_is_number(value))
        format_into(text, sizeof text, "%g", json_number_value(value));
    return FAIL(in->error, BP_UNSUPPORTED,
                "its weights are quantized with '%s' and %s = %s, which isn't supported" INSTEAD,
                in->method, key, *text ? text : "something long");
}

static bool is_set(const json_t *value) {
    return value && !json_is_null(value);
}

/* Refuses a text that is set, and isn't among those before the null. */
static bp_status require_text(const scheme_reader *in, const json_t *object, const char *key,
                              const char *const *known) {
    const json_t *value = json_object_get(object, key);
    for (; json_is_string(value) && *known; known++)
        if (strcasecmp(json_string_value(value), *known) == 0)
            return BP_OK;
    return is_set(value) ? refuse_variant(in, key, value) : BP_OK;
}
#define REQUIRE_TEXT(in, object, key, ...)                                                         \
    require_text(in, object, key, (const char *const[]){__VA_ARGS__, NULL})

/* Refuses a number that is set, and is neither of these. */
static bp_status require_bits(const scheme_reader *in, const json_t *object, const char *key,
                              double one, double other) {
    const json_t *value = json_object_get(object, key);
    if (!is_set(value) || json_number_value(value) == one || json_number_value(value) == other)
        return BP_OK;
    return refuse_variant(in, key, value);
}

static bp_status add_tile(const scheme_reader *in, scale_tile tile) {
    scheme *found = in->found;
    for (size_t i = 0; i < found->tile_count; i++)
        if (found->tiles[i].rows == tile.rows && found->tiles[i].columns == tile.columns)
            return BP_OK;

    if (found->tile_count == MOST_SCALE_TILES)
        return FAIL(in->error, BP_UNSUPPORTED,
                    "its quantization_config has more than %d sizes of group", MOST_SCALE_TILES);
    found->tiles[found->tile_count++] = tile;
    return BP_OK;
}

static bool is_size(const json_t *value, int64_t unit) {
    double size = json_number_value(value);
    return size >= 1 && size <= INT32_MAX && fmod(size, (double)unit) == 0;
}

/* A size of -1 is a whole row. */
static bp_status add_group(const scheme_reader *in, const json_t *size, int64_t unit) {
    if (json_number_value(size) == -1)
        return add_tile(in, whole_row);
    if (!is_size(size, unit))
        return FAIL(in->error, BP_UNSUPPORTED,
                    "its weights are quantized with '%s' in groups of %g, but the group_size must "
                    "be a multiple of %jd, or -1" INSTEAD,
                    in->method, json_number_value(size), (intmax_t)unit);
    return add_tile(in, (scale_tile){1, (int64_t)json_number_value(size)});
}

static bp_status add_block(const scheme_reader *in, const json_t *object, const char *key) {
    const json_t *sizes = json_object_get(object, key);
    const json_t *rows = json_array_get(sizes, 0), *columns = json_array_get(sizes, 1);
    if (json_array_size(sizes) != 2 || !is_size(rows, 1) || !is_size(columns, 64))
        return FAIL(in->error, BP_UNSUPPORTED,
                    "its weights are quantized with '%s' in blocks of %g by %g, but the %s must be "
                    "two sizes, the second a multiple of 64" INSTEAD,
                    in->method, json_number_value(rows), json_number_value(columns), key);
    return add_tile(
        in, (scale_tile){(int64_t)json_number_value(rows), (int64_t)json_number_value(columns)});
}

/* The methods -------------------------------------------------------------------------------- */

static bp_status read_plain_scales(const scheme_reader *in) {
    TRY(add_tile(in, usual_block));
    TRY(add_tile(in, whole_tensor));
    return add_tile(in, whole_row);
}

static bp_status read_fp8(const scheme_reader *in) {
    TRY(REQUIRE_TEXT(in, in->config, "fmt", "e4m3"));
    TRY(REQUIRE_TEXT(in, in->config, "expert_dtype", "fp8"));
    if (is_set(json_object_get(in->config, "weight_block_size")))
        return add_block(in, in->config, "weight_block_size");
    return read_plain_scales(in);
}

static bp_status read_modelopt(const scheme_reader *in) {
    TRY(REQUIRE_TEXT(in, in->config, "quant_algo", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO",
                     "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"));
    return read_plain_scales(in);
}

static bp_status read_mxfp4(const scheme_reader *in) {
    in->found->method = METHOD_MXFP4;
    return BP_OK;
}

/* AWQ and GPTQ both default to groups of 128. */
static bp_status add_group_or_usual(const scheme_reader *in, const char *key) {
    const json_t *size = json_object_get(in->config, key);
    return is_set(size) ? add_group(in, size, 32) : add_tile(in, (scale_tile){1, 128});
}

static bp_status read_awq(const scheme_reader *in) {
    in->found->method = METHOD_AWQ;
    TRY(require_bits(in, in->config, "bits", 4, 4));
    TRY(REQUIRE_TEXT(in, in->config, "version", "gemm"));
    TRY(REQUIRE_TEXT(in, in->config, "format", "gemm"));
    if (json_is_false(json_object_get(in->config, "zero_point")))
        return refuse_variant(in, "zero_point", json_false());
    return add_group_or_usual(in, "group_size");
}

/* Bytes have no room for a zero point beside their scale. */
static bp_status require_symmetric_bytes(const scheme_reader *in, const json_t *object,
                                         const char *bits_key, const char *symmetry_key) {
    if (json_number_value(json_object_get(object, bits_key)) != 8 ||
        !json_is_false(json_object_get(object, symmetry_key)))
        return BP_OK;
    return FAIL(in->error, BP_UNSUPPORTED,
                "its weights are quantized with '%s' to 8 bits with zero points (%s = false), "
                "which isn't supported" INSTEAD,
                in->method, symmetry_key);
}

static bp_status read_gptq(const scheme_reader *in) {
    in->found->method = METHOD_GPTQ;
    TRY(require_bits(in, in->config, "bits", 4, 8));
    TRY(require_symmetric_bytes(in, in->config, "bits", "sym"));
    TRY(REQUIRE_TEXT(in, in->config, "checkpoint_format", "gptq", "gptq_v2"));
    TRY(REQUIRE_TEXT(in, in->config, "format", "gptq", "gptq_v2"));
    TRY(REQUIRE_TEXT(in, in->config, "pack_dtype", "int32"));
    if (json_is_true(json_object_get(in->config, "is_marlin_format")))
        return refuse_variant(in, "is_marlin_format", json_true());

    /* GPTQModel, which alone writes `meta`, subtracts from whole words. */
    const char *format = json_text_at(in->config, "checkpoint_format");
    if (strcasecmp(*format ? format : json_text_at(in->config, "format"), "gptq_v2") != 0)
        in->found->zeros = json_object_size(json_object_get(in->config, "meta"))
                               ? ZEROS_LESS_ONE_WORDS
                               : ZEROS_LESS_ONE;
    TRY(add_group_or_usual(in, "group_size"));

    /* Some layers may have settings of their own. */
    const char *pattern;
    const json_t *own;
    json_object_foreach (json_object_get(in->config, "dynamic"), pattern, own) {
        TRY(require_bits(in, own, "bits", 4, 8));
        if (is_set(json_object_get(own, "group_size")))
            TRY(add_group(in, json_object_get(own, "group_size"), 32));
    }
    return BP_OK;
}

static bp_status require_compressed_format(const scheme_reader *in, const json_t *object) {
    return REQUIRE_TEXT(in, object, "format", "dense", "int-quantized", "float-quantized",
                        "naive-quantized", "pack-quantized", "nvfp4-pack-quantized",
                        "mxfp4-pack-quantized", "mixed-precision");
}

static bp_status read_compressed_weights(const scheme_reader *in, const json_t *weights) {
    TRY(require_bits(in, weights, "num_bits", 4, 8));
    TRY(require_symmetric_bytes(in, weights, "num_bits", "symmetric"));
    TRY(REQUIRE_TEXT(in, weights, "strategy", "tensor", "channel", "group", "tensor_group",
                     "block"));

    /* The groups of FP4 are its format's, whatever this says. */
    bool is_float = strcmp(json_text_at(weights, "type"), "float") == 0;
    if (is_float && json_number_value(json_object_get(weights, "num_bits")) == 4)
        return BP_OK;

    const json_t *group_size = json_object_get(weights, "group_size");
    if (strcmp(json_text_at(weights, "strategy"), "block") == 0)
        return add_block(in, weights, "block_structure");
    if (is_set(group_size))
        return add_group(in, group_size, is_float ? 64 : 32);

    bool is_by_row = strcmp(json_text_at(weights, "strategy"), "channel") == 0;
    return add_tile(in, is_by_row ? whole_row : whole_tensor);
}

static bp_status read_compressed_tensors(const scheme_reader *in) {
    in->found->has_int8 = true;
    TRY(require_compressed_format(in, in->config));
    TRY(REQUIRE_TEXT(in, json_object_get(in->config, "sparsity_config"), "format", "dense"));

    const json_t *transforms = json_object_get(in->config, "transform_config");
    if (json_object_size(transforms))
        return FAIL(in->error, BP_UNSUPPORTED,
                    "its weights are quantized with '%s' after a rotation (transform_config), "
                    "which isn't supported" INSTEAD,
                    in->method);

    const char *name;
    const json_t *group;
    json_object_foreach (json_object_get(in->config, "config_groups"), name, group) {
        TRY(require_compressed_format(in, group));
        if (json_object_size(json_object_get(group, "weights")))
            TRY(read_compressed_weights(in, json_object_get(group, "weights")));
    }
    return BP_OK;
}

static const struct {
    const char *name;
    bp_status (*read)(const scheme_reader *in);
} methods[] = {
    {"fp8", read_fp8},
    {"fbgemm_fp8", read_plain_scales},
    {"modelopt", read_modelopt},
    {"mxfp4", read_mxfp4},
    {"awq", read_awq},
    {"gptq", read_gptq},
    {"compressed-tensors", read_compressed_tensors},
};

/* A model that also takes images may keep it among the settings of its text. */
static const json_t *find_config(const json_t *config, const char *key) {
    const json_t *found = json_object_get(config, key);
    if (!json_object_size(found))
        found = json_object_get(json_object_get(config, "text_config"), key);
    return json_object_size(found) ? found : NULL;
}

bp_status read_scheme(const json_t *config, scheme *found, bp_error *error) {
    *found = (scheme){0};
    scheme_reader in = {find_config(config, "quantization_config"), .found = found, .error = error};
    if (!in.config)
        in.config = find_config(config, "compression_config");

    /* Only MLX writes this key. */
    in.method = json_text_at(in.config, "quant_method");
    if (!*in.method && find_config(config, "quantization"))
        in.method = "MLX";
    else if (!in.config)
        return read_plain_scales(&in);

    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (strcasecmp(in.method, methods[i].name) == 0)
            return methods[i].read(&in);

    return FAIL(error, BP_UNSUPPORTED,
                "its weights are quantized with '%s' (quantization_config), which isn't "
                "supported" INSTEAD,
                *in.method ? in.method : "another tool");
}

bp_status check_quantization(const bp_model *model, bp_error *error) {
    scheme found;
    return read_scheme(model->config, &found, error);
}
