/* The messages of a chat, and the prompt that they make. */
#include "generation.h"

static bp_status open_template(cli *c, conversation *talk) {
    const char *source = NULL;
    size_t length;
    if (talk->template_file)
        TRY(read_text_file(c, talk->template_file, &source, &length));
    bp_status status = bp_chat_template_create(c->tokenizer, source, &talk->chat, c->error);
    if (status == BP_NOT_FOUND)
        return FAIL(c->error, status,
                    "%s has no chat template, so it is probably a base model; continue a text with "
                    "plain `run`, or give --chat-template-file",
                    c->model_name);
    return WITH_CONTEXT(status, c->error, "%s", source ? talk->template_file : c->model_name);
}

static bp_status read_messages(cli *c, conversation *talk) {
    const char *text = "[]";
    size_t length = 2;
    json_error_t problem;
    if (talk->messages_file)
        TRY(read_text_file(c, talk->messages_file, &text, &length));
    talk->root = json_loadb(text, length, JSON_ALLOW_NUL, &problem);
    if (!talk->root)
        return FAIL(c->error, BP_INVALID, "%s: line %d isn't valid JSON: %s", talk->messages_file,
                    problem.line, problem.text);
    talk->messages =
        json_is_array(talk->root) ? talk->root : json_object_get(talk->root, "messages");
    if (!json_is_array(talk->messages))
        return FAIL(c->error, BP_INVALID,
                    "%s: expected a list of messages, or an object with one under \"messages\"",
                    talk->messages_file);
    return BP_OK;
}

static bp_status insert_message(cli *c, conversation *talk, size_t index, const char *role,
                                const char *text, size_t length) {
    json_t *message = json_pack("{ss so}", "role", role, "content", json_bytes(text, length));
    return json_array_insert_new(talk->messages, index, message) ? NO_MEMORY(c->error) : BP_OK;
}

bp_status open_conversation(cli *c, conversation *talk) {
    TRY(bp_tokenizer_create(c->model, &c->tokenizer, c->error));
    TRY(open_template(c, talk));
    TRY(read_messages(c, talk));
    return talk->system ? insert_message(c, talk, 0, "system", talk->system, strlen(talk->system))
                        : BP_OK;
}

void close_conversation(conversation *talk) {
    bp_chat_template_destroy(talk->chat);
    bp_free(talk->prompt);
    json_decref(talk->root);
}

bp_status add_message(cli *c, conversation *talk, const char *role, const char *text,
                      size_t length) {
    return insert_message(c, talk, json_array_size(talk->messages), role, text, length);
}

bp_status render_conversation(cli *c, conversation *talk) {
    char *json = json_dumps(talk->root, JSON_COMPACT);
    bp_free(talk->prompt);
    talk->prompt = NULL;
    bp_status status =
        json ? bp_chat_render(talk->chat, json, &talk->prompt, c->error) : NO_MEMORY(c->error);
    free(json);
    TRY(status);
    free(c->ids);
    c->id_count = talk->prompt->count;
    c->ids = NEW_ARRAY(int32_t, c->id_count);
    if (!c->ids)
        return NO_MEMORY(c->error);
    memcpy(c->ids, talk->prompt->ids, c->id_count * sizeof *c->ids);
    return BP_OK;
}
