/* Reads sentence-transformers' modules: the pooling, dense layers and normalising that follow a
 * model. */
#include "readers.h"

/* Each pooling's name, and the flag that older files have for it. */
static const char *const pooling_names[POOLING_KINDS][2] = {
    [POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
    [POOL_MAX] = {"max", "pooling_mode_max_tokens"},
    [POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [POOL_SUM_OVER_ROOT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [POOL_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
};

const json_t *find_module(const json_t *modules, const char *kind) {
    for (size_t i = 0; i < json_array_size(modules); i++)
        if (strcmp(json_text_at(json_array_get(modules, i), "kind"), kind) == 0)
            return json_array_get(modules, i);
    return NULL;
}

bp_status read_torch_activation(const char *class_name, activation_kind *activation,
                                bp_error *error) {
    static const struct {
        const char *ending;
        activation_kind kind;
    } known[] = {{".Identity", ACTIVATION_NONE},   {".Tanh", ACTIVATION_TANH},
                 {".Sigmoid", ACTIVATION_SIGMOID}, {".ReLU", ACTIVATION_RELU},
                 {".GELU", ACTIVATION_GELU},       {".SiLU", ACTIVATION_SILU}};

    for (size_t i = 0; starts_with(class_name, "torch.") && i < COUNT_OF(known); i++) {
        *activation = known[i].kind;
        if (ends_with(class_name, known[i].ending))
            return BP_OK;
    }
    return FAIL(error, BP_UNSUPPORTED, "the activation '%s' isn't supported", class_name);
}

/* A chat template may put a reranker's question, and says then whether a reply begins. */
static bp_status refuse_processing(const settings *from, const embedding_description *embedding) {
    static const char *const keys[] = {"query_length", "document_length", "query_expansion"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (find_setting(from, KEY(NULL, keys[i])))
            return FAIL(from->error, BP_UNSUPPORTED, "the setting %s isn't supported", keys[i]);

    const json_t *modalities = find_setting(from, KEY(NULL, "modality_config"));
    if (json_object_get(modalities, "message") && !embedding->answers)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "modality_config puts texts into a chat template, which isn't supported");

    const json_t *options = find_setting(from, KEY(NULL, "processing_kwargs"));
    if (json_object_size(options) > (json_object_get(options, "chat_template") ? 1U : 0U))
        return FAIL(from->error, BP_UNSUPPORTED, "the setting processing_kwargs isn't supported");
    return BP_OK;
}

static bp_status read_transformer(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    TRY(refuse_processing(from, embedding));

    int64_t length;
    TRY(read_count(from, KEY(NULL, "max_seq_length"), 0, &length));
    if (length)
        embedding->length = length;
    return BP_OK;
}

static bp_status add_pooling(const settings *from, const json_t *name,
                             embedding_description *embedding) {
    const char *text = json_is_string(name) ? json_string_value(name) : "";
    for (pooling_kind kind = 0; kind < POOLING_KINDS; kind++) {
        if (strcmp(text, pooling_names[kind][0]) == 0 && embedding->pooling_count < POOLING_KINDS) {
            embedding->poolings[embedding->pooling_count++] = kind;
            return BP_OK;
        }
    }
    return FAIL(from->error, BP_UNSUPPORTED, "the pooling_mode '%s' isn't supported", text);
}

static bp_status read_pooling(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    const json_t *modes = find_setting(from, KEY(NULL, "pooling_mode"));
    if (modes && !json_is_array(modes))
        TRY(add_pooling(from, modes, embedding));
    for (size_t i = 0; i < json_array_size(modes); i++)
        TRY(add_pooling(from, json_array_get(modes, i), embedding));

    for (pooling_kind kind = 0; !modes && kind < POOLING_KINDS; kind++) {
        bool is_on;
        TRY(read_flag(from, KEY(NULL, pooling_names[kind][1]), false, &is_on));
        if (is_on)
            embedding->poolings[embedding->pooling_count++] = kind;
    }
    if (!embedding->pooling_count)
        embedding->poolings[embedding->pooling_count++] = POOL_MEAN;

    bool includes_prompt;
    TRY(read_flag(from, KEY(NULL, "include_prompt"), true, &includes_prompt));
    embedding->skips_prompt = !includes_prompt;
    return BP_OK;
}

static bp_status require_sentence_embedding(const settings *from) {
    static const char *const usual[] = {"sentence_embedding", NULL};
    TRY(require_text(from, KEY(NULL, "module_input_name"), usual));
    return require_text(from, KEY(NULL, "module_output_name"), usual);
}

static bp_status read_dense(const settings *from, model_description *model) {
    embedding_description *embedding = &model->embedding;
    if (embedding->head_count == MOST_HEAD_LAYERS)
        return FAIL(from->error, BP_UNSUPPORTED, "more than %d dense layers aren't supported",
                    MOST_HEAD_LAYERS);
    TRY(require_sentence_embedding(from));
    TRY(require_neutral(from, KEY(NULL, "use_residual"), 0, "a residual"));

    head_layer *layer = &embedding->head[embedding->head_count];
    layer->role = embedding->head_count++ ? TENSOR_SECOND_DENSE : TENSOR_FIRST_DENSE;
    TRY(read_count(from, KEY(NULL, "out_features"), REQUIRED, &layer->size));
    TRY(read_flag(from, KEY(NULL, "bias"), true, &model->has_bias[layer->role]));

    const char *activation;
    TRY(read_text(from, KEY(NULL, "activation_function"), "torch.nn.Tanh", &activation));
    return read_torch_activation(activation, &layer->activation, from->error);
}

static bp_status read_normalize(const settings *from, model_description *model) {
    model->embedding.normalizes = true;
    return require_sentence_embedding(from);
}

static bp_status read_logit_score(const settings *from, model_description *model) {
    static const char *const keys[] = {"true_token_id", "false_token_id"};
    embedding_description *embedding = &model->embedding;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        int64_t id;
        TRY(read_layer_size(from, KEY(NULL, keys[i]), 0, REQUIRED, &id));
        embedding->answer_tokens[i] = (int32_t)id;
    }
    return BP_OK;
}

typedef struct {
    const char *kind;
    bp_status (*read)(const settings *from, model_description *model);
    const char *follows; /* the kinds that may come just before it */
    bool needs_config;
    uint32_t tasks; /* a bit for each */
} module_reader;

enum { EMBEDS = 1 << BP_TASK_EMBED, RERANKS = 1 << BP_TASK_RERANK };

static const module_reader module_readers[] = {
    {"Transformer", read_transformer, "(start)", false, EMBEDS | RERANKS},
    {"Pooling", read_pooling, "Transformer", true, EMBEDS},
    {"Dense", read_dense, "Pooling Dense", true, EMBEDS},
    {"Normalize", read_normalize, "Pooling Dense", false, EMBEDS},
    {"LogitScore", read_logit_score, "Transformer", true, RERANKS},
};

static bp_status read_module(const json_t *module, const char *before, model_description *model,
                             bp_error *error) {
    const module_reader *reader = module_readers, *end = reader + COUNT_OF(module_readers);
    while (reader < end && strcmp(reader->kind, json_text_at(module, "kind")) != 0)
        reader++;
    if (reader == end)
        return FAIL(error, BP_UNSUPPORTED, "it isn't supported");
    if (!strstr(reader->follows, before) || !(reader->tasks & 1U << model->embedding.task))
        return FAIL(error, BP_UNSUPPORTED, "it isn't supported at this place in this model");

    const settings from = {.values = json_object_get(module, "config"), .error = error};
    if (!from.values && reader->needs_config)
        return FAIL(error, BP_NOT_FOUND, "%s/config.json is missing; download it too",
                    json_text_at(module, "path"));
    return reader->read(&from, model);
}

bp_status read_recipe_modules(model_description *model, bp_error *error) {
    const json_t *modules = json_object_get(model->embedding.recipe, "modules");
    const char *before = "(start)";
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *kind = json_text_at(module, "kind");
        if (strcmp(kind, "Dropout") == 0)
            continue;

        bp_status status = read_module(module, before, model, error);
        if (status != BP_OK) {
            prefix_error(error, "the module %s of its modules.json", kind);
            return status;
        }
        before = kind;
    }
    return BP_OK;
}
