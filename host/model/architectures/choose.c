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
    for (size_t i = 0; files->config && all_architectures[i]; i++) {
        *chosen = all_architectures[i];
        if ((*chosen)->claims && (*chosen)->claims(files))
            return BP_OK;
    }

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

uint32_t bp_model_task(const bp_model *model) {
    const architecture *chosen;
    bool is_encoder = choose_architecture(model, &chosen, NULL) == BP_OK && chosen->is_encoder;
    return find_task(model, is_encoder);
}

static bp_status check_task(const bp_model *files, uint32_t wanted, bp_error *error) {
    static const char *const kinds[] = {[BP_TASK_GENERATE] = "a model that generates text",
                                        [BP_TASK_EMBED] = "an embedding model",
                                        [BP_TASK_RERANK] = "a reranker"};
    static const char *const deeds[] = {[BP_TASK_GENERATE] = "generate text",
                                        [BP_TASK_EMBED] = "give embeddings",
                                        [BP_TASK_RERANK] = "rerank"};
    static const char *const commands[] = {
        [BP_TASK_GENERATE] = "run", [BP_TASK_EMBED] = "embed", [BP_TASK_RERANK] = "rerank"};

    uint32_t own = bp_model_task(files);
    if (wanted == own || (wanted == BP_TASK_GENERATE && is_whole_language_model(files, own)))
        return BP_OK;

    /* Qwen3-Reranker, under another name, can't be told from Qwen 3. */
    if (wanted == BP_TASK_RERANK && own == BP_TASK_GENERATE &&
        strcmp(files->architecture, "qwen3") == 0)
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED, "this is %s, so it can't %s; it is for `backplane %s`",
                kinds[own], deeds[wanted], commands[own]);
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
        status = read_embedding(&from, model);
    if (status == BP_OK)
        status = refuse_unsupported_settings(&from, model);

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
    TRY(refuse_unsupported_folder(&whole, model));

    settings text = whole;
    const json_t *text_config = find_setting(&whole, KEY(NULL, "text_config"));
    if (chosen->may_have_text_config && json_is_object(text_config)) {
        text = settings_within(&whole, text_config);
        TRY(refuse_unsupported_folder(&text, model));
        TRY(refuse_unsupported_settings(&whole, model));
        TRY(refuse_per_layer_config(&whole));
    }
    if (!chosen->reads_per_layer_config)
        TRY(refuse_per_layer_config(&text));

    TRY(chosen->describe(&text, model));
    TRY(read_tying(&text, model));
    TRY(read_tying(&whole, model));

    /* A folder that awaits its weights may await its modules' files too. */
    if (whole.model->tensor_count)
        TRY(read_embedding(&whole, model));
    return refuse_unsupported_settings(&text, model);
}

static bp_status read_description(const bp_model *files, uint32_t task, model_description *model,
                                  json_t *gguf_settings, bp_error *error) {
    const architecture *chosen;
    TRY(choose_architecture(files, &chosen, error));
    TRY(check_task(files, task, error));
    model->embedding.task = task;
    model->gguf_architecture = chosen->gguf_name ? chosen->gguf_name : chosen->name;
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
    bp_status status = read_description(files, bp_model_task(files), &model, NULL, error);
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

bp_status describe_for_task(const bp_model *files, uint32_t task, model_description *model,
                            json_t *gguf_settings, bp_error *error) {
    *model = (model_description){0};
    TRY(refuse_non_model(files, error));

    /* A GGUF file that is only a vocabulary may lack its settings too. */
    bp_status status = BP_OK;
    if (files->tensor_count || files->config)
        status = read_description(files, task, model, gguf_settings, error);
    if (status == BP_OK)
        status = check_weights_are_whole(files, model, error);
    if (status != BP_OK)
        prefix_error(error, "%s", files->path);
    return status;
}

bp_status describe_model(const bp_model *files, model_description *model, json_t *gguf_settings,
                         bp_error *error) {
    return describe_for_task(files, BP_TASK_GENERATE, model, gguf_settings, error);
}
