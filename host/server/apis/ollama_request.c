/* Reads a request to Ollama's /api/chat or /api/generate. */
#include "openai.h"

/* Messages ----------------------------------------------------------------------------------- */

/* Calls and results need have no ids here, but templates pair them by id. */
typedef struct {
    order *asked;
    json_t *message;    /* that is being read */
    json_t *unanswered; /* the calls of the model's last message that have no result yet */
    unsigned call_count;
} chat_reader;

static bp_status read_call(void *user, json_t *call, bp_error *error) {
    chat_reader *reader = user;
    char made_id[16];
    format_into(made_id, sizeof made_id, "call%05u", reader->call_count++);

    const char *id = made_id, *name;
    json_t *function;
    TRY(read_text(call, "id", &id, error));
    TRY(require_value(call, "function", JSON_OBJECT, &function, error));
    TRY(require_text(function, "name", &name, error));
    TRY(add_call(reader->message, id, name, field_of(function, "arguments"), error));

    json_t *waiting = json_pack("{s:s, s:s}", "id", id, "name", name);
    return json_array_append_new(reader->unanswered, waiting) == 0 ? BP_OK : NO_MEMORY(error);
}

/* A result answers the first open call that has its id, or else its tool's name. */
static bp_status read_result(chat_reader *reader, const json_t *given, bp_error *error) {
    const char *id = NULL, *name = NULL;
    TRY(read_text(given, "tool_call_id", &id, error));
    TRY(read_text(given, "name", &name, error));
    TRY(read_text(given, "tool_name", &name, error));

    size_t index;
    json_t *call;
    json_array_foreach (reader->unanswered, index, call)
        if (id ? has_text_at(call, "id", id) : !name || has_text_at(call, "name", name))
            break;
    if (index < json_array_size(reader->unanswered))
        id = text_at(json_array_get(reader->unanswered, index), "id");

    TRY(add_result(reader->asked, id, &reader->message, error));
    json_array_remove(reader->unanswered, index);
    if (name && json_object_set_new(reader->message, "name", json_string(name)) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status read_message(void *user, json_t *given, bp_error *error) {
    chat_reader *reader = user;
    const char *role;
    TRY(require_text(given, "role", &role, error));

    if (strcmp(role, "tool") == 0)
        TRY(read_result(reader, given, error));
    else
        TRY(add_message(reader->asked, role, &reader->message, error));
    TRY(add_listed_images(reader->message, given, error));
    TRY(add_content(reader->message, given, "content", error));
    if (strcmp(role, "assistant") != 0)
        return BP_OK;

    json_array_clear(reader->unanswered);
    TRY(add_text(reader->message, "reasoning_content", given, "thinking", error));
    return read_each(given, "tool_calls", read_call, reader, error);
}

/* What both have ----------------------------------------------------------------------------- */

static bp_status read_think(order *asked, bp_error *error) {
    json_t *think = field_of(asked->body, "think");
    if (json_is_boolean(think))
        return set_variable(asked, "enable_thinking", json_incref(think), error);

    const char *effort = NULL;
    if (read_text(asked->body, "think", &effort, NULL) != BP_OK)
        return FAIL(error, BP_INVALID, "'think' must be true, false, or a level such as \"high\"");
    return set_effort(asked, effort, error);
}

static bp_status read_output_format(order *asked, bp_error *error) {
    const json_t *format = field_of(asked->body, "format");
    if (json_is_object(format))
        return constrain_to_schema(asked, format, error);
    if (has_text_at(asked->body, "format", "json"))
        return constrain_to_schema(asked, NULL, error);

    if (format && (!json_is_string(format) || json_string_length(format)))
        return FAIL(error, BP_INVALID, "'format' must be \"json\" or a JSON schema");
    return BP_OK;
}

/* Any other time changes nothing, as a model stays until its memory is needed. */
bool asks_to_unload(const json_t *keep_alive) {
    const char *duration = json_string_value(keep_alive);
    if (duration)
        return duration[0] == '0' && !strpbrk(duration, "123456789");
    return json_is_number(keep_alive) && json_number_value(keep_alive) == 0;
}

static bp_status read_common(order *asked, bp_error *error) {
    asked->streams = true;
    asked->unloads = asks_to_unload(field_of(asked->body, "keep_alive"));
    TRY(read_flag(asked->body, "stream", &asked->streams, error));
    TRY(read_think(asked, error));
    TRY(read_output_format(asked, error));
    TRY(read_logprobs(asked, error));

    json_t *options = NULL;
    TRY(read_value(asked->body, "options", JSON_OBJECT, &options, error));
    TRY(read_limit(asked, options, "num_predict", error));
    TRY(read_stops(asked, options, "stop", error));
    return read_sampling(asked, options, error);
}

/* With no message, or no prompt, a request only loads or unloads the model. */

bp_status read_ollama_chat_order(order *asked, bp_error *error) {
    chat_reader reader = {.asked = asked, .unanswered = json_array()};
    bp_status status = read_each(asked->body, "messages", read_message, &reader, error);
    json_decref(reader.unanswered);
    TRY(status);

    TRY(continue_last_reply(asked, error));
    TRY(read_each(asked->body, "tools", read_function_tool, asked, error));
    TRY(read_tool_choice(asked, error));
    return read_common(asked, error);
}

bp_status read_ollama_generate_order(order *asked, bp_error *error) {
    static const refused_field refused[] = {
        {"suffix", NULL, "write the model's own fill-in-the-middle tokens in a raw prompt"},
        {"template", "\"{{ .Prompt }}\"", "use 'raw'"},
        {"context", NULL, "use /api/chat"},
        {0}};
    TRY(refuse_fields(asked->body, refused, error));
    TRY(read_common(asked, error));

    json_t *prompt = NULL, *images = NULL;
    bool is_raw = false;
    TRY(read_value(asked->body, "prompt", JSON_STRING, &prompt, error));
    TRY(read_flag(asked->body, "raw", &is_raw, error));
    TRY(read_value(asked->body, "images", JSON_ARRAY, &images, error));
    bool has_images = json_array_size(images) > 0;
    if (!json_string_length(prompt) && !has_images)
        return BP_OK;

    /* The one template that isn't refused gives the prompt alone. */
    is_raw |= *text_at(asked->body, "template") != 0;
    bool is_plain = !*text_at(asked->body, "system") && !has_images;
    if (is_raw && !is_plain)
        return FAIL(error, BP_INVALID, "a raw prompt can have no 'system', and no 'images'");

    /* A model that has no template goes on with the plain prompt. */
    if (is_plain && json_array_append(asked->prompts, prompt) != 0)
        return NO_MEMORY(error);
    if (is_raw)
        return BP_OK;

    json_t *question;
    TRY(add_plain_message(asked, "system", "system", error));
    TRY(add_message(asked, "user", &question, error));
    TRY(add_listed_images(question, asked->body, error));
    return add_content(question, asked->body, "prompt", error);
}
