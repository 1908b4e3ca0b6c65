/* Lists a folder's settings and weights as GGUF has them. Describing the model notes each setting,
 * and building its graph finds each weight, so no architecture needs a converter of its own. */
#include "architectures.h"
#include "host/model/description/sampling.h"

static bp_status add_settings(gguf_listing *listing, json_t *settings, bp_error *error) {
    const char *architecture = listing->description.gguf_architecture;
    if (json_object_set_new(listing->keys, "general.architecture", json_string(architecture)) != 0)
        return NO_MEMORY(error);

    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        char name[160];
        format_into(name, sizeof name, "%s.%s", architecture, key);
        if (json_object_set(listing->keys, name, value) != 0)
            return NO_MEMORY(error);
    }
    return BP_OK;
}

static bp_status add_embedding_keys(const bp_model *folder, gguf_listing *listing,
                                    bp_error *error) {
    model_description *model = &listing->description;
    if (model->token_types && json_object_set_new(listing->keys, "tokenizer.ggml.token_type_count",
                                                  json_integer(model->token_types)) != 0)
        return NO_MEMORY(error);
    if (!model->embedding.answers)
        return BP_OK;

    bp_tokenizer *tokenizer;
    TRY(bp_tokenizer_create(folder, &tokenizer, error));
    bp_status status = settle_question(tokenizer, &model->embedding, error);
    bp_tokenizer_destroy(tokenizer);
    TRY(status);

    const char *question = model->embedding.question;
    if (question && json_object_set_new(listing->keys, "tokenizer.chat_template.rerank",
                                        json_string(question)) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status list_keys(const bp_model *folder, gguf_listing *listing, bp_error *error) {
    listing->keys = json_object();
    if (!listing->keys)
        return NO_MEMORY(error);

    json_t *settings = json_object();
    if (!settings)
        return NO_MEMORY(error);

    uint32_t task = bp_model_task(folder);
    bp_status status = describe_for_task(folder, task, &listing->description, settings, error);
    if (status == BP_OK)
        status = add_settings(listing, settings, error);
    json_decref(settings);
    TRY(status);

    if (task != BP_TASK_GENERATE)
        return add_embedding_keys(folder, listing, error);
    return add_sampling_keys(folder, listing->description.trained_length, listing->keys, error);
}

/* GGUF counts the predictor among the layers. */
static bp_status add_predictor_keys(gguf_listing *listing, bp_error *error) {
    const model_description *model = &listing->description;
    json_t *settings = json_pack("{sIsi}", "block_count", (json_int_t)model->layer_count + 1,
                                 "nextn_predict_layers", 1);
    if (!settings)
        return NO_MEMORY(error);
    bp_status status = add_settings(listing, settings, error);
    json_decref(settings);
    TRY(status);

    char name[160];
    format_into(name, sizeof name, "%s.attention.recurrent_layers", model->gguf_architecture);
    json_t *recurrent = json_object_get(listing->keys, name);
    if (recurrent && json_array_append_new(recurrent, json_false()) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status list_weights(const bp_model *folder, bool with_predictor, gguf_listing *listing,
                              bp_error *error) {
    network *net = &listing->network;
    network_options options = {.pages[FULL_PAGES] = 1,
                               .slots = 1,
                               .is_for_gguf = true,
                               .predictor_states = with_predictor};
    TRY(open_network(net, folder, &listing->description, options, NULL, error));

    network_graph built;
    graph_shape shape = {
        .tokens = 1, .sequences = 1, .table_pages = 1, .rows = 1, .results = GIVES_LOGITS};
    if (listing->description.embedding.task != BP_TASK_GENERATE)
        shape.results = GIVES_POOLED;
    TRY(build_graph(net, shape, &built, error));
    bp_graph_destroy(built.graph);

    if (net->has_predictor) {
        shape.predicts = 1;
        TRY(build_graph(net, shape, &built, error));
        bp_graph_destroy(built.graph);
        TRY(add_predictor_keys(listing, error));
    }

    listing->vocabulary_size = net->vocabulary_size;
    listing->weights = net->weights.weights;
    listing->weight_count = net->weights.count;
    return BP_OK;
}

bp_status list_as_gguf(const bp_model *folder, gguf_listing *listing, bp_error *error) {
    *listing = (gguf_listing){0};
    TRY(list_keys(folder, listing, error));

    /* GGUF joins two matrices of a predictor with streams side by side, which no weight can. */
    const model_description *model = &listing->description;
    bool with_predictor = model->embedding.task == BP_TASK_GENERATE && !model->streams.count;
    bp_status status = list_weights(folder, with_predictor, listing, error);
    if (status == BP_OK || status == BP_OUT_OF_MEMORY || !listing->network.has_predictor)
        return status;

    /* A model is whole without its predictor. */
    close_network(&listing->network);
    return list_weights(folder, false, listing, error);
}

void free_listing(gguf_listing *listing) {
    close_network(&listing->network);
    free_description(&listing->description);
    json_decref(listing->keys);
}
