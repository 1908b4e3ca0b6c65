/* Gives each tensor its type: the user's choice, or else the mix's, and then a substitute if its
 * rows aren't whole blocks of that. With a size in place of a mix, budget.c chooses. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <strings.h>

#include "conversion.h"
#include "encoding/formats.h"

void warn_of_conversion(const bp_quantize_options *options, const char *format, ...) {
    if (!options->log)
        return;

    bp_error warning;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(warning.message, sizeof warning.message, format, values);
    va_end(values);
    options->log(options->user, BP_LOG_WARNING, warning.message);
}

static bp_status parse_type(const char *name, uint32_t *type, bp_error *error) {
    char known[400] = "";
    for (size_t i = 0; weight_format_at(i); i++) {
        *type = weight_format_at(i)->type;
        if (strcasecmp(name, bp_type_name(*type)) == 0)
            return BP_OK;

        size_t used = strlen(known);
        format_into(known + used, sizeof known - used, "%s%s", i ? ", " : "", bp_type_name(*type));
    }
    return FAIL(error, BP_UNSUPPORTED, "a tensor can't have the type '%s'; these are the types: %s",
                name, known);
}

/* `name` is null unless the user chose a type. */
static bp_status apply_named_type(output_tensor *tensor, const char *name, bp_error *error) {
    if (!name)
        return BP_OK;
    if (!tensor)
        return FAIL(error, BP_INVALID, "the model has no token_embd.weight to give the type %s",
                    name);
    return parse_type(name, &tensor->type, error);
}

static bp_status apply_to_matches(tensor_list *tensors, const pcre2_code *pattern, uint32_t type,
                                  bool *has_matched, bp_error *error) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match)
        return NO_MEMORY(error);

    for (size_t i = 0; i < tensors->count; i++) {
        output_tensor *tensor = &tensors->items[i];
        PCRE2_SPTR name = (PCRE2_SPTR)tensor->name;
        if (!is_quantized_matrix(tensor) ||
            pcre2_match(pattern, name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) < 0)
            continue;

        *has_matched = true;
        if (tensor->type == UNDECIDED)
            tensor->type = type;
    }
    pcre2_match_data_free(match);
    return BP_OK;
}

/* A rule is REGEX=TYPE. */
static bp_status apply_rule(tensor_list *tensors, const char *rule, bp_error *error) {
    const char *equals = strrchr(rule, '=');
    if (!equals)
        return FAIL(error, BP_INVALID, "write '%s' as REGEX=TYPE, as in attn_q=q8_0", rule);
    uint32_t type;
    TRY(parse_type(equals + 1, &type, error));

    int length = (int)(equals - rule), problem;
    size_t position;
    pcre2_code *pattern =
        pcre2_compile((PCRE2_SPTR)rule, (size_t)length, 0, &problem, &position, NULL);
    if (!pattern) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(problem, message, sizeof message);
        return FAIL(error, BP_INVALID, "'%.*s' isn't a regular expression: %s", length, rule,
                    (const char *)message);
    }

    bool has_matched = false;
    bp_status status = apply_to_matches(tensors, pattern, type, &has_matched, error);
    pcre2_code_free(pattern);
    if (status == BP_OK && !has_matched)
        return FAIL(error, BP_INVALID,
                    "the pattern '%.*s' matches no matrix; their names are like "
                    "blk.0.attn_q.weight, and a dry run lists them",
                    length, rule);
    return status;
}

/* llama.cpp wants norms and biases as f32, which they already are in a GGUF file. */
static void spare_small_tensors(model_input *input) {
    for (size_t i = 0; i < input->tensors.count; i++) {
        output_tensor *tensor = &input->tensors.items[i];
        if (tensor->type == UNDECIDED && !is_quantized_matrix(tensor))
            tensor->type = input->model->config ? BP_TYPE_F32 : tensor->source->type;
    }
}

static void apply_mix(model_input *input, const weight_mix *mix,
                      const bp_quantize_options *options) {
    const model_outline outline = {.layers = read_input_count(input, "block_count"),
                                   .heads = read_input_count(input, "attention.head_count"),
                                   .kv_heads = read_input_count(input, "attention.head_count_kv"),
                                   .experts = read_input_count(input, "expert_count"),
                                   .has_imatrix = options->imatrix != NULL};
    const output_tensor *output = find_output_matrix(&input->tensors);

    for (size_t i = 0; i < input->tensors.count; i++) {
        output_tensor *tensor = &input->tensors.items[i];
        if (tensor->type != UNDECIDED)
            continue;

        if (options->flags & BP_QUANTIZE_PURE)
            tensor->type = mix_main_type(mix);
        else
            tensor->type = mix_type_for(mix, &outline, tensor, tensor == output);
    }
}

/* Substitutes for the type of one tensor, and of all later ones that are like it, so that they
 * share a warning. */
static void substitute_type(tensor_list *tensors, size_t first,
                            const bp_quantize_options *options) {
    const output_tensor example = tensors->items[first];
    if (example.type == UNDECIDED)
        return;

    int64_t columns = count_columns(&example);
    uint32_t substitute = example.type;
    while (columns % bp_block_values(substitute) != 0)
        substitute = find_weight_format(substitute)->substitute;
    if (substitute == example.type)
        return;

    size_t count = 0;
    for (size_t i = first; i < tensors->count; i++) {
        output_tensor *tensor = &tensors->items[i];
        if (tensor->type == example.type && count_columns(tensor) == columns) {
            tensor->type = substitute;
            count++;
        }
    }

    bool is_plural = count > 1;
    warn_of_conversion(
        options,
        "%s needs rows of a multiple of %u values, so %zu %s with rows of %jd (%s%s) "
        "%s %s",
        bp_type_name(example.type), bp_block_values(example.type), count,
        is_plural ? "tensors" : "tensor", (intmax_t)columns, example.name, is_plural ? ", ..." : "",
        is_plural ? "get" : "gets", bp_type_name(substitute));
}

/* A type without a format can be copied, but not converted. */
static bp_status check_conversions(const model_input *input, const bp_quantize_options *options,
                                   bp_error *error) {
    bool rounds_twice = false;
    for (size_t i = 0; i < input->tensors.count; i++) {
        const output_tensor *tensor = &input->tensors.items[i];
        uint32_t source_type = tensor->source->type;
        if (tensor->type == source_type && source_type < FIRST_OWN_TYPE)
            continue;

        if (!find_weight_format(source_type))
            return FAIL(error, BP_UNSUPPORTED,
                        "%s: the tensor %s has the type %s, which can't be converted; start from "
                        "the model's f16 or bf16 version",
                        input->model->path, tensor->name, bp_type_name(source_type));
        rounds_twice |= bp_block_values(source_type) > 1 && bp_block_values(tensor->type) > 1;
    }

    if (rounds_twice)
        warn_of_conversion(options, "the model is already quantized, so the errors add up; start "
                                    "from its f16 or bf16 version if you can");
    return BP_OK;
}

/* A dry run may ask for the size before the importance matrix has been made. */
static bp_status check_need_of_imatrix(const tensor_list *tensors,
                                       const bp_quantize_options *options, bp_error *error) {
    for (size_t i = 0; i < tensors->count && !options->imatrix; i++) {
        const output_tensor *tensor = &tensors->items[i];
        if (tensor->type == tensor->source->type ||
            !needs_importance(find_weight_format(tensor->type)))
            continue;

        char message[LONGEST_NAME];
        format_into(message, sizeof message,
                    "%s would get the type '%s', which ruins a model without an importance matrix; "
                    "make one with `backplane imatrix`, and name it with --imatrix",
                    tensor->name, bp_type_name(tensor->type));
        if (!(options->flags & BP_QUANTIZE_DRY_RUN))
            return FAIL(error, BP_INVALID, "%s", message);
        warn_of_conversion(options, "%s", message);
        break;
    }
    return BP_OK;
}

bp_status choose_types(model_input *input, const weight_mix *mix,
                       const bp_quantize_options *options, bp_error *error) {
    tensor_list *tensors = &input->tensors;
    for (size_t i = 0; i < tensors->count; i++)
        tensors->items[i].type = UNDECIDED;

    output_tensor *embedding = find_output_tensor(tensors, "token_embd.weight");
    TRY(apply_named_type(find_output_matrix(tensors), options->output_type, error));
    TRY(apply_named_type(embedding, options->embedding_type, error));
    for (const char *const *rule = options->tensor_types; rule && *rule; rule++)
        TRY(apply_rule(tensors, *rule, error));
    spare_small_tensors(input);

    if (mix)
        apply_mix(input, mix, options);
    for (size_t i = 0; i < tensors->count; i++)
        substitute_type(tensors, i, options);
    if (!mix)
        TRY(fit_to_size(input, options, error));

    TRY(check_conversions(input, options, error));
    return check_need_of_imatrix(tensors, options, error);
}
