/* Reads a conversation and its template, and renders it. */
#include "conversation.h"
#include "host/cli/input/input.h"

static bp_status read_template(const char *path, conversation *talk, bp_error *error) {
    utf8_text source;
    TRY(read_input_file(path, &source, error));
    talk->template_source = source.bytes;

    if (strlen(source.bytes) != source.length)
        return FAIL(error, BP_INVALID, "%s: a template can't hold a zero byte", path);
    return BP_OK;
}

static bp_status read_json_file(const char *path, json_t **root, bp_error *error) {
    utf8_text text;
    TRY(read_input_file(path, &text, error));

    json_error_t problem;
    *root = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, &problem);
    free(text.bytes);
    if (!*root)
        return FAIL(error, BP_INVALID, "%s: line %d isn't valid JSON: %s", path, problem.line,
                    problem.text);
    return BP_OK;
}

static bp_status read_messages(const char *path, conversation *talk, bp_error *error) {
    json_t *root;
    TRY(read_json_file(path, &root, error));
    if (json_is_array(root)) {
        talk->messages = root;
        return BP_OK;
    }

    talk->variables = root;
    talk->messages = json_incref(json_object_get(root, "messages"));
    if (!json_is_array(talk->messages))
        return FAIL(error, BP_INVALID,
                    "%s: expected a list of messages, or an object with one under \"messages\"",
                    path);
    json_object_del(root, "messages");
    return BP_OK;
}

/* Null if memory ran out. */
static json_t *json_message(const char *role, const char *text, size_t length) {
    json_t *content = json_bytes(text, length);
    if (content && json_string_length(content) != length)
        note("warning: the %s message isn't valid UTF-8, so some bytes became U+FFFD", role);

    return json_pack("{ss so}", "role", role, "content", content);
}

bp_status add_message(conversation *talk, const char *role, const char *text, size_t length,
                      bp_error *error) {
    json_t *message = json_message(role, text, length);
    if (json_array_append_new(talk->messages, message) != 0 ||
        json_array_append(talk->transcript, message) != 0)
        return NO_MEMORY(error);
    return has_role(message, "user") ? take_attached(talk, message, error) : BP_OK;
}

void take_back_message(conversation *talk) {
    json_array_remove(talk->messages, json_array_size(talk->messages) - 1);
    json_array_remove(talk->transcript, json_array_size(talk->transcript) - 1);
}

/* A conversation that was saved with this system message doesn't get it twice. */
static bp_status add_system_message(const conversation_choices *choices, json_t *messages,
                                    bp_error *error) {
    json_t *message = json_message("system", choices->system, strlen(choices->system));
    const json_t *first = json_array_get(messages, 0);
    if (json_equal(first, message) || (choices->replaces_system && is_system_message(first)))
        json_array_remove(messages, 0);

    if (json_array_insert_new(messages, 0, message) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status read_conversation(const conversation_choices *choices, conversation *talk,
                            bp_error *error) {
    if (choices->template_file)
        TRY(read_template(choices->template_file, talk, error));
    if (choices->messages_file)
        TRY(read_messages(choices->messages_file, talk, error));

    if (!talk->messages)
        talk->messages = json_array();
    if (!talk->variables)
        talk->variables = json_object();
    if (!talk->messages || !talk->variables)
        return NO_MEMORY(error);

    if (choices->system)
        TRY(add_system_message(choices, talk->messages, error));
    talk->transcript = json_copy(talk->messages);
    if (!talk->transcript)
        return NO_MEMORY(error);
    return attach_images(talk, &choices->images, error);
}

uint32_t conversation_pull_flags(const conversation *talk) {
    if (talk->template_source)
        return BP_PULL_TO_TOKENIZE;
    return BP_PULL_TO_TOKENIZE | BP_PULL_TO_CHAT;
}

bp_status open_template(conversation *talk, const conversation_choices *choices,
                        const bp_tokenizer *tokenizer, const char *model_name, bp_error *error) {
    bp_status status =
        bp_chat_template_create(tokenizer, talk->template_source, &talk->template, error);
    if (status == BP_NOT_FOUND)
        return FAIL(error, status,
                    "%s has no chat template, so it is probably a base model; continue a text with "
                    "plain `run`, or give --chat-template-file",
                    model_name);

    if (status != BP_OK)
        prefix_error(error, "%s", choices->template_file ? choices->template_file : model_name);
    return status;
}

void drop_prompt(conversation *talk) {
    free(talk->json);
    bp_free(talk->own_prompt);
    bp_request_destroy(talk->request);
    talk->json = NULL;
    talk->prompt = talk->own_prompt = NULL;
    talk->request = NULL;
}

void close_conversation(conversation *talk) {
    drop_prompt(talk);
    free(talk->template_source);
    bp_chat_template_destroy(talk->template);
    json_decref(talk->variables);
    json_decref(talk->messages);
    json_decref(talk->transcript);
    json_decref(talk->attached);
    free(talk->warning);
}

bool has_role(const json_t *message, const char *role) {
    const char *found = json_string_value(json_object_get(message, "role"));
    return found && strcmp(found, role) == 0;
}

/* "developer" is OpenAI's newer name for the same role. */
bool is_system_message(const json_t *message) {
    return has_role(message, "system") || has_role(message, "developer");
}

char *spell_conversation(json_t *variables, json_t *messages) {
    char *json = NULL;
    if (json_object_set(variables, "messages", messages) == 0)
        json = json_dumps(variables, JSON_COMPACT);
    json_object_del(variables, "messages");
    return json;
}

bp_status render_messages(conversation *talk, json_t *messages, bp_error *error) {
    drop_prompt(talk);
    talk->json = spell_conversation(talk->variables, messages);
    if (!talk->json)
        return NO_MEMORY(error);

    if (!talk->engine) {
        TRY(bp_chat_render(talk->template, talk->json, &talk->own_prompt, error));
        talk->prompt = talk->own_prompt;
        return BP_OK;
    }

    const bp_request_options options = {
        .size = sizeof options, .flags = BP_REQUEST_VERBATIM, .conversation = talk->json};
    TRY(bp_request_create(talk->engine, &options, &talk->request, error));
    talk->prompt = bp_request_prompt(talk->request);
    return BP_OK;
}

void report_omissions(conversation *talk) {
    const char *warning = talk->prompt->warning;
    if (!warning || (talk->warning && strcmp(warning, talk->warning) == 0))
        return;

    note("warning: %s", warning);
    free(talk->warning);
    talk->warning = strdup(warning);
}
