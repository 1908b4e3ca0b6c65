/* Tells what a model is for, and reads how it makes a vector or a score. */
#include <limits.h>

#include "readers.h"

#define RECIPE_KEY "sentence_transformers"

/* The values of GGUF's pooling_type. */
enum { GGUF_POOL_MEAN = 1, GGUF_POOL_FIRST, GGUF_POOL_LAST, GGUF_POOL_RANK };

/* The task ----------------------------------------------------------------------------------- */

static uint32_t task_of_gguf(const bp_model *files, bool is_encoder) {
    char key[sizeof files->architecture + 16];
    format_into(key, sizeof key, "%s.pooling_type", files->architecture);
    double pooling = number_or(files, key, 0);

    if (pooling == GGUF_POOL_RANK || find_tensor(files, "cls.output.weight"))
        return BP_TASK_RERANK;
    return is_encoder || pooling > 0 ? BP_TASK_EMBED : BP_TASK_GENERATE;
}

static bool is_classifier(const bp_model *files) {
    const json_t *classes = json_object_get(files->config, "architectures");
    const char *class_name = json_string_value(json_array_get(classes, 0));
    return class_name && ends_with(class_name, "ForSequenceClassification");
}

/* Nothing but its name need set Qwen3-Reranker apart from Qwen 3. */
static bool is_named_reranker(const bp_model *files) {
    char path[PATH_MAX];
    if (strcmp(files->architecture, "qwen3") != 0 || !realpath(files->path, path))
        return false;

    /* In the download cache, the folder's own name is a revision. */
    char *snapshots = strstr(path, "/snapshots/");
    if (snapshots)
        *snapshots = 0;
    return strcasestr(strrchr(path, '/'), "rerank") ||
           strcasestr(json_text_at(files->config, "_name_or_path"), "rerank");
}

uint32_t find_task(const bp_model *files, bool is_encoder) {
    if (!files->config)
        return task_of_gguf(files, is_encoder);

    if (find_module(files->modules, "Pooling"))
        return BP_TASK_EMBED;
    if (is_classifier(files) || find_module(files->modules, "LogitScore"))
        return BP_TASK_RERANK;
    if (is_encoder || files->modules)
        return BP_TASK_EMBED;
    return is_named_reranker(files) ? BP_TASK_RERANK : BP_TASK_GENERATE;
}

bool is_whole_language_model(const bp_model *files, uint32_t task) {
    if (task == BP_TASK_GENERATE)
        return true;
    return task == BP_TASK_RERANK && files->config && !is_classifier(files);
}

/* The recipe --------------------------------------------------------------------------------- */

json_t *named_prompts(const embedding_description *embedding) {
    return json_object_get(json_object_get(embedding->recipe, "settings"), "prompts");
}

const char *default_prompt(const embedding_description *embedding) {
    const json_t *own = json_object_get(embedding->recipe, "settings");
    return json_text_at(named_prompts(embedding), json_text_at(own, "default_prompt_name"));
}

/* Its place has moved twice. Null if the folder names none. */
static json_t *find_score_activation(const json_t *config, const json_t *own) {
    json_t *const places[] = {
        json_object_get(own, "activation_fn"),
        json_object_get(json_object_get(config, "sentence_transformers"), "activation_fn"),
        json_object_get(config, "sbert_ce_default_activation_function")};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (json_is_string(places[i]))
            return places[i];
    return NULL;
}

static bp_status gather_recipe(const bp_model *files, json_t **recipe, bp_error *error) {
    json_t *own = NULL, *tokenizer = NULL;
    bp_status status =
        read_optional_json(files->path, "config_sentence_transformers.json", &own, error);
    if (status == BP_OK)
        status = read_optional_json(files->path, "tokenizer_config.json", &tokenizer, error);

    if (status == BP_OK) {
        *recipe = json_pack("{sO* sO sO* sO*}", "modules", files->modules, "settings", own,
                            "length", json_object_get(tokenizer, "model_max_length"), "activation",
                            find_score_activation(files->config, own));
        if (!*recipe)
            status = NO_MEMORY(error);
    }

    json_decref(own);
    json_decref(tokenizer);
    return status;
}

static bp_status read_recipe(const settings *from, json_t **recipe) {
    if (from->is_gguf) {
        char key[sizeof from->model->architecture + sizeof RECIPE_KEY + 1];
        format_into(key, sizeof key, "%s." RECIPE_KEY, from->model->architecture);
        return read_json_key(from->model, key, recipe, from->error);
    }

    TRY(gather_recipe(from->model, recipe, from->error));
    return note_setting(from, RECIPE_KEY, json_as_string(*recipe));
}

static bp_status read_recipe_settings(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    const settings own = {.values = json_object_get(embedding->recipe, "settings"),
                          .error = from->error};
    TRY(read_count(&own, KEY(NULL, "truncate_dim"), 0, &embedding->dimensions));

    const char *name;
    TRY(read_text(&own, KEY(NULL, "default_prompt_name"), NULL, &name));
    if (name && !json_object_get(named_prompts(embedding), name))
        return FAIL(from->error, BP_INVALID, "its default_prompt_name '%s' names no prompt", name);
    if (embedding->task == BP_TASK_EMBED &&
        strcmp(json_text_at(own.values, "model_type"), "CrossEncoder") == 0)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "a CrossEncoder that scores by a Pooling module isn't supported");

    const char *activation = json_text_at(embedding->recipe, "activation");
    embedding->score_activation = ACTIVATION_SIGMOID;
    if (embedding->task != BP_TASK_RERANK || !*activation)
        return BP_OK;

    TRY(read_torch_activation(activation, &embedding->score_activation, from->error));
    if (embedding->score_activation != ACTIVATION_SIGMOID &&
        embedding->score_activation != ACTIVATION_NONE)
        return FAIL(from->error, BP_UNSUPPORTED, "the activation '%s' isn't supported for a score",
                    activation);
    return BP_OK;
}

/* Vectors ------------------------------------------------------------------------------------ */

bool pools_one_token(const embedding_description *embedding) {
    pooling_kind kind = embedding->poolings[0];
    return embedding->pooling_count == 1 && (kind == POOL_FIRST || kind == POOL_LAST);
}

/* llama.cpp's converter keeps the pooling, and at most dense layers that are plain products. */
static bp_status read_gguf_modules(const settings *from, model_description *model) {
    static const pooling_kind kinds[] = {
        POOL_MEAN, [GGUF_POOL_MEAN] = POOL_MEAN, [GGUF_POOL_FIRST] = POOL_FIRST,
        [GGUF_POOL_LAST] = POOL_LAST};
    embedding_description *embedding = &model->embedding;
    int64_t type;
    TRY(read_count(from, KEY("pooling_type", NULL), 0, &type));
    if (type > GGUF_POOL_LAST)
        return FAIL(from->error, BP_UNSUPPORTED, "the pooling_type %jd isn't supported",
                    (intmax_t)type);
    embedding->poolings[embedding->pooling_count++] = kinds[type];
    embedding->normalizes = true;

    static const char *const names[] = {"dense_2.weight", "dense_3.weight"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const model_tensor *matrix = find_tensor(from->model, names[i]);
        if (matrix)
            embedding->head[embedding->head_count++] =
                (head_layer){.role = i ? TENSOR_SECOND_DENSE : TENSOR_FIRST_DENSE,
                             .size = matrix->report.shape.dim[2],
                             .activation = ACTIVATION_NONE};
    }
    return BP_OK;
}

static bp_status complete_pooling(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    if (!embedding->pooling_count && json_object_get(embedding->recipe, "modules"))
        return FAIL(from->error, BP_UNSUPPORTED, "its modules.json has no Pooling module");
    if (from->is_gguf && !embedding->recipe)
        return read_gguf_modules(from, model);
    if (!embedding->pooling_count)
        embedding->poolings[embedding->pooling_count++] = POOL_MEAN;

    /* Other readers know only these three. */
    int type = GGUF_POOL_MEAN;
    if (embedding->poolings[0] == POOL_FIRST)
        type = GGUF_POOL_FIRST;
    else if (embedding->poolings[0] == POOL_LAST)
        type = GGUF_POOL_LAST;
    return note_setting(from, "pooling_type", json_integer(type));
}

/* Scores ------------------------------------------------------------------------------------- */

static bp_status count_labels(const settings *from, int64_t *count) {
    const bp_model *files = from->model;
    const model_tensor *matrix = find_tensor(files, "cls.output.weight");
    if (from->is_gguf) {
        *count = matrix ? matrix->report.shape.dim[2] : 1;
        return BP_OK;
    }

    *count = (int64_t)json_object_size(json_object_get(files->config, "id2label"));
    if (*count)
        return BP_OK;
    return read_count(from, KEY(NULL, "num_labels"), 2, count);
}

/* An encoder's architecture has already chosen the pooling, and added a layer of its own. */
static bp_status complete_classifier(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    int64_t labels;
    TRY(count_labels(from, &labels));

    if (!model->attention.is_bidirectional) {
        embedding->poolings[embedding->pooling_count++] = POOL_LAST;
        if (from->is_gguf)
            embedding->answers = labels == 2 || !find_tensor(from->model, "cls.output.weight");
        else
            embedding->answers = !is_classifier(from->model);
    }

    if (!embedding->pooling_count)
        return FAIL(from->error, BP_UNSUPPORTED, "reranking isn't supported in this architecture");
    if (labels != 1 && !embedding->answers)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "it sorts texts into %jd classes, but a reranker must give one score",
                    (intmax_t)labels);

    embedding->answer_tokens[0] = embedding->answer_tokens[1] = -1;
    embedding->head[embedding->head_count++] = (head_layer){.role = TENSOR_CLASSIFIER_OUTPUT,
                                                            .size = embedding->answers ? 2 : 1,
                                                            .activation = ACTIVATION_NONE};
    if (embedding->answers)
        TRY(note_setting(from, "classifier.output_labels", json_pack("[ss]", "yes", "no")));
    return note_setting(from, "pooling_type", json_integer(GGUF_POOL_RANK));
}

/* Both --------------------------------------------------------------------------------------- */

/* Texts are computed whole and keep no state, which only plain attention is built for. */
static bp_status refuse_stateful_layers(const settings *from, const model_description *model) {
    bool is_plain = !is_recurrent(model) && !model->attention.latent.size &&
                    !model->rope.short_length && !model->ngrams.length;
    for (int64_t i = 0; i < model->layer_count; i++)
        is_plain &= !model->layers[i].shares_cache;

    if (!is_plain)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "embedding and reranking aren't supported in the architecture %s",
                    from->model->architecture);
    return BP_OK;
}

bp_status read_embedding(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    if (embedding->task == BP_TASK_GENERATE)
        return BP_OK;
    TRY(refuse_stateful_layers(from, model));
    if (model->attention.is_bidirectional)
        TRY(note_setting(from, "attention.causal", json_false()));

    TRY(read_recipe(from, &embedding->recipe));
    TRY(read_recipe_settings(from, model));
    double length = json_number_value(json_object_get(embedding->recipe, "length"));
    embedding->length = length >= 1 ? (int64_t)MIN(length, INT32_MAX) : model->trained_length;

    if (embedding->task == BP_TASK_RERANK)
        TRY(complete_classifier(from, model));
    TRY(read_recipe_modules(model, from->error));
    if (embedding->task == BP_TASK_EMBED)
        TRY(complete_pooling(from, model));

    embedding->length = MIN(embedding->length, model->trained_length);
    return BP_OK;
}
