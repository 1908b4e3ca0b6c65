/* Finds the question that a language model is asked in order to rerank, and its two answers. */
#include "architectures.h"
#include "host/model/text/text.h"

/* Qwen3-Reranker's, from its model card. */
#define USUAL_QUESTION                                                                             \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "    \
    "and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"   \
    "<|im_start|>user\n<Instruct>: " USUAL_INSTRUCTION "\n<Query>: " QUERY_PLACE                   \
    "\n<Document>: " DOCUMENT_PLACE "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

static bp_status keep_question(const char *text, embedding_description *embedding,
                               bp_error *error) {
    if (!strstr(text, QUERY_PLACE) || !strstr(text, DOCUMENT_PLACE))
        return FAIL(error, BP_UNSUPPORTED,
                    "its template for reranking has no place for the query or the document");

    embedding->question = strdup(text);
    return embedding->question ? BP_OK : NO_MEMORY(error);
}

/* As sentence-transformers gives it to a chat template. Null if memory ran out. */
static char *write_conversation(const embedding_description *embedding, const json_t *config) {
    json_t *messages = json_pack("[{ss ss} {ss ss}]", "role", "query", "content", QUERY_PLACE,
                                 "role", "document", "content", DOCUMENT_PLACE);
    const char *prompt = default_prompt(embedding);
    bool has_failed =
        *prompt && json_array_insert_new(
                       messages, 0, json_pack("{ss ss}", "role", "system", "content", prompt)) != 0;

    json_t *whole = json_pack("{so sb}", "messages", messages, "add_generation_prompt", false);
    json_t *variables =
        json_object_get(json_object_get(config, "processing_kwargs"), "chat_template");
    has_failed |= json_is_object(variables) && json_object_update(whole, variables) != 0;

    char *text = has_failed ? NULL : json_dumps(whole, 0);
    json_decref(whole);
    return text;
}

static bp_status render_question(const bp_tokenizer *tokenizer, const json_t *config,
                                 embedding_description *embedding, bp_error *error) {
    char *conversation = write_conversation(embedding, config);
    if (!conversation)
        return NO_MEMORY(error);

    bp_chat_template *chat = NULL;
    bp_prompt *prompt = NULL;
    bp_status status = bp_chat_template_create(tokenizer, NULL, &chat, error);
    if (status == BP_OK)
        status = bp_chat_render(chat, conversation, &prompt, error);
    if (status == BP_OK)
        status = keep_question(prompt->text, embedding, error);

    bp_free(prompt);
    bp_chat_template_destroy(chat);
    free(conversation);
    return status;
}

static bp_status choose_question(const bp_tokenizer *tokenizer, const json_t *templates,
                                 embedding_description *embedding, bp_error *error) {
    if (json_object_get(templates, "rerank"))
        return keep_question(json_text_at(templates, "rerank"), embedding, error);

    const json_t *modules = json_object_get(embedding->recipe, "modules");
    if (!modules)
        return keep_question(USUAL_QUESTION, embedding, error);

    const json_t *config = json_object_get(json_array_get(modules, 0), "config");
    if (!json_object_get(json_object_get(config, "modality_config"), "message"))
        return BP_OK;
    return render_question(tokenizer, config, embedding, error);
}

static bp_status find_answers(const bp_tokenizer *tokenizer, embedding_description *embedding,
                              bp_error *error) {
    static const char *const answers[] = {"yes", "no"};
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        int32_t *id = &embedding->answer_tokens[i];
        if (*id < 0)
            *id = id_of_spelling(tokenizer, answers[i]);
        if (*id < 0)
            return FAIL(error, BP_UNSUPPORTED, "it has no token '%s' to answer with", answers[i]);
    }
    return BP_OK;
}

bp_status settle_question(const bp_tokenizer *tokenizer, embedding_description *embedding,
                          bp_error *error) {
    if (!embedding->answers)
        return BP_OK;

    const bp_model *files = model_of_tokenizer(tokenizer);
    json_t *templates;
    TRY(read_chat_templates(files, &templates, error));
    bp_status status = choose_question(tokenizer, templates, embedding, error);
    json_decref(templates);

    if (status == BP_OK && !find_tensor(files, "cls.output.weight"))
        status = find_answers(tokenizer, embedding, error);
    if (status != BP_OK)
        prefix_error(error, "%s", files->path);
    return status;
}
