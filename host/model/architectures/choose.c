/* Finds a model's architecture, and has it describe the model. */
#include "architecture.h"
#include "architectures.h"

static bool covers(const architecture *candidate, const bp_model *files) {
    if (strcmp(candidate->name, files->architecture) == 0)
        return true;

    for (size_t i = 0; files->config && i < COUNT_OF(candidate->model_types); i++)
        if (candidate->model_types[i] &&
            strcmp(candidate->model_types[i], files->architecture) == 0)
            return true;
    return false;
}

static bp_status choose_architecture(const bp_model *files, const architecture **chosen,
                                     bp_error *error) {
    char known[400] = "";
    for (size_t i = 0; all_architectures[i]; i++) {
        *chosen = all_architectures[i];
        if (covers(*chosen, files))
            return BP_OK;

        size_t used = strlen(known);
        format_into(known + used, sizeof known - used, "%s%s", i ? ", " : "", (*chosen)->name);
    }

    if (!files->architecture[0])
        return FAIL(error, BP_UNSUPPORTED, "it has no %s, so it names no architecture",
                    files->config ? "model_type in its config.json" : "general.architecture");
    return FAIL(error, BP_UNSUPPORTED, "the architecture '%s' isn't supported; these are: %s",
                files->architecture, known);
}

/* GGUF has these keys for any architecture. */
static bp_status read_gguf_overrides(const settings *from, model_description *model) {
    double scale, cap;
    TRY(read_real(from, KEY("attention.scale", NULL), model->attention.score_scale, &scale));
    TRY(read_real(from, KEY("final_logit_softcapping", NULL), model->logit_cap, &cap));

    model->attention.score_scale = (float)scale;
    model->logit_cap = (float)cap;
    return BP_OK;
}

static bp_status describe_gguf(const architecture *chosen, settings from,
                               model_description *model) {
    /* The notes show which settings the architecture honours. */
    json_t *values, *noted = json_object();
    if (!noted)
        return NO_MEMORY(from.error);
    bp_status status = gather_gguf_settings(from.model, chosen->name, &values, from.error);
    from.values = values;
    from.noted = noted;

    if (status == BP_OK)
        status = chosen->describe(&from, model);
    if (status == BP_OK)
        status = read_gguf_overrides(&from, model);
    if (status == BP_OK)
        status = refuse_unsupported_settings(&from);

    json_decref(values);
    json_decref(noted);
    return status;
}

/* Older folders leave the flag out when it is true. One that says false must not quietly run on
 * the wrong matrix. */
static bp_status read_tying(const settings *from, model_description *model) {
    return read_flag(from, KEY(NULL, "tie_word_embeddings"), model->may_tie_output,
                     &model->may_tie_output);
}

static bp_status describe_folder(const architecture *chosen, settings whole,
                                 model_description *model) {
    whole.values = whole.model->config;
    TRY(refuse_unsupported_folder(&whole));

    settings text = whole;
    const json_t *text_config = find_setting(&whole, KEY(NULL, "text_config"));
    if (chosen->may_have_text_config && json_is_object(text_config)) {
        text = settings_within(&whole, text_config);
        TRY(refuse_unsupported_folder(&text));
        TRY(refuse_unsupported_settings(&whole));
        TRY(refuse_per_layer_config(&whole));
    }
    if (!chosen->reads_per_layer_config)
        TRY(refuse_per_layer_config(&text));

    TRY(chosen->describe(&text, model));
    TRY(read_tying(&text, model));
    TRY(read_tying(&whole, model));
    return refuse_unsupported_settings(&text);
}

static bp_status read_description(const bp_model *files, model_description *model,
                                  json_t *gguf_settings, bp_error *error) {
    const architecture *chosen;
    TRY(choose_architecture(files, &chosen, error));
    model->gguf_architecture = chosen->name;
    model->layout = &chosen->layout;
    model->may_tie_output = true;

    settings from = {
        .model = files, .is_gguf = !files->config, .noted = gguf_settings, .error = error};
    if (from.is_gguf)
        return describe_gguf(chosen, from, model);
    return describe_folder(chosen, from, model);
}

bp_status check_runnable(const bp_model *files, bp_error *error) {
    /* A folder that awaits its weights can't be judged by the other files that it holds. */
    if (!files->config)
        TRY(refuse_non_model(files, error));

    model_description model = {0};
    bp_status status = read_description(files, &model, NULL, error);
    if (status == BP_OK)
        status = refuse_unsupported_types(files, model.layout, error);
    if (status != BP_OK)
        prefix_error(error, "%s", files->path);

    free_description(&model);
    return status;
}

static bp_status check_weights_are_whole(const bp_model *files, const model_description *model,
                                         bp_error *error) {
    if (!files->tensor_count)
        return FAIL(error, BP_INVALID, "it holds no weights%s",
                    files->config ? "; download model.safetensors too" : ", only a vocabulary");
    if ((size_t)model->layer_count > files->tensor_count)
        return FAIL(error, BP_INVALID, "it claims %jd layers, but has only %zu tensors",
                    (intmax_t)model->layer_count, files->tensor_count);

    /* Transformers would apply it, though it may have been merged into the weights already. */
    if (files->config && folder_has(files->path, "adapter_config.json"))
        return FAIL(
            error, BP_UNSUPPORTED,
            "it also holds an adapter (LoRA), which may be merged in already; move the "
            "adapter's files to a folder of their own, and give that to --lora if it isn't");
    return BP_OK;
}

bp_status describe_model(const bp_model *files, model_description *model, json_t *gguf_settings,
                         bp_error *error) {
    *model = (model_description){0};
    TRY(refuse_non_model(files, error));

    /* A GGUF file that is only a vocabulary may lack its settings too. */
    bp_status status = BP_OK;
    if (files->tensor_count || files->config)
        status = read_description(files, model, gguf_settings, error);
    if (status == BP_OK)
        status = check_weights_are_whole(files, model, error);
    if (status != BP_OK)
        prefix_error(error, "%s", files->path);
    return status;
}
