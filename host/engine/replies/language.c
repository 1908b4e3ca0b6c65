#include "language.h"

#include "stops.h"

/* As in Transformers, they are one string or a list. */
static bp_status read_model_stops(const bp_model *model, json_t **stops, bp_error *error) {
    if (!model || !model->config || !folder_has(model->path, "generation_config.json"))
        return BP_OK;

    json_t *settings;
    TRY(read_json(model->path, "generation_config.json", &settings, error));
    json_t *given = json_object_get(settings, "stop_strings");
    *stops = json_is_array(given) ? json_incref(given) : json_pack("[O*]", given);
    json_decref(settings);
    if (!*stops)
        return NO_MEMORY(error);

    for (size_t i = json_array_size(*stops); i-- > 0;)
        if (!json_string_length(json_array_get(*stops, i)))
            json_array_remove(*stops, i);
    if (json_array_size(*stops) > MOST_STOPS)
        return FAIL(error, BP_INVALID, "generation_config.json has more than %d stop strings",
                    MOST_STOPS);
    return BP_OK;
}

bp_status create_language(const bp_model *model, const bp_tokenizer *tokenizer,
                          const bp_chat_template *chat, uint32_t vocabulary_size, language **result,
                          bp_error *error) {
    language *words = NEW_ARRAY(language, 1);
    *result = NULL;
    if (!words)
        return NO_MEMORY(error);

    words->tokenizer = tokenizer;
    words->chat = chat;
    words->vocabulary_size = vocabulary_size;
    pthread_mutex_init(&words->lock, NULL);

    bp_status status = BP_OK;
    if (tokenizer)
        status = create_constraint_store(tokenizer, vocabulary_size, &words->constraints, error);
    if (tokenizer && status == BP_OK)
        status = read_model_stops(model, &words->stops, error);

    if (status == BP_OK)
        *result = words;
    else
        destroy_language(words);
    return status;
}

void destroy_language(language *words) {
    if (!words)
        return;

    destroy_constraint_store(words->constraints);
    json_decref(words->stops);
    pthread_mutex_destroy(&words->lock);
    free(words);
}

static bp_status learn_habits(language *words, bool needs_tools, bp_error *error) {
    if (!words->knows_replies) {
        TRY(learn_reply_habits(words->tokenizer, words->chat, &words->habits, error));
        words->knows_replies = true;
    }

    if (needs_tools && !words->knows_tools) {
        TRY(learn_tool_habits(words->tokenizer, words->chat, &words->habits.frame, &words->tools,
                              error));
        TRY(make_generic_habits(words->tokenizer, &words->generic_tools, error));
        words->knows_tools = true;
    }
    return BP_OK;
}

bp_status prepare_prompt_maker(language *words, const json_t *conversation, prompt_maker *maker,
                               bp_error *error) {
    bool needs_tools = involves_tools(conversation);
    *maker = (prompt_maker){.tokenizer = words->tokenizer,
                            .chat = words->chat,
                            .habits = &words->habits,
                            .tools = needs_tools ? &words->tools : NULL,
                            .generic_tools = needs_tools ? &words->generic_tools : NULL};

    pthread_mutex_lock(&words->lock);
    bp_status status = learn_habits(words, needs_tools, error);
    pthread_mutex_unlock(&words->lock);
    return status;
}
