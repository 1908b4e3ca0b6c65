/* Writes tools, calls and results into the text of messages.
 *
 * Only the format's own markers stand between OWN_TEXT_MARKs, so no name, argument or result can
 * become a control token. */
#include "editing.h"

static void add_marker(const conversation_edit *edit, reply_buffer *text,
                       const reply_pattern *marker, const char *name) {
    add_words(text, OWN_TEXT_MARK);
    spell_pattern(text, edit->maker->tokenizer, marker, name, OWN_TEXT_MARK);
    add_words(text, OWN_TEXT_MARK);
}

static void add_python_arguments(reply_buffer *text, json_t *arguments) {
    const char *separator = "";
    const char *key;
    json_t *value;
    json_object_foreach (arguments, key, value) {
        add_words(text, separator);
        add_words(text, key);
        add_words(text, "=");
        if (json_is_boolean(value))
            add_words(text, json_is_true(value) ? "True" : "False");
        else if (json_is_null(value))
            add_words(text, "None");
        else
            add_json(text, value);
        separator = ", ";
    }
    add_words(text, ")");
}

void spell_calls(conversation_edit *edit, json_t *message) {
    const call_format *format = &edit->maker->tools->format;
    reply_buffer text = {0};
    add_content(&text, json_object_get(message, "content"));

    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = function_of(json_array_get(calls, i));
        const char *name = json_text_at(function, "name");
        if (i && *format->next.text) {
            add_marker(edit, &text, &format->next, name);
        } else {
            if (i)
                add_marker(edit, &text, &format->last, "");
            add_words(&text, text.length && format->repeats ? "\n" : "");
            add_marker(edit, &text, &format->heads[0], name);
        }

        if (format->spelling == ARGUMENTS_PYTHON)
            add_python_arguments(&text, json_object_get(function, "arguments"));
        else
            add_json(&text, json_object_get(function, "arguments"));
    }

    add_marker(edit, &text, &format->last, "");
    put_text(edit, message, "content", &text);
    json_object_del(message, "tool_calls");
}

/* They get no tags, which a small model would only repeat. */
void spell_results(conversation_edit *edit) {
    const json_t *given = edited_messages(edit);
    json_t *messages = json_array();
    for (size_t index = 0; index < json_array_size(given);) {
        if (!message_has_role(json_array_get(given, index), "tool")) {
            put_item(edit, messages, json_incref(json_array_get(given, index++)));
            continue;
        }

        reply_buffer text = {0};
        for (; message_has_role(json_array_get(given, index), "tool"); index++) {
            const json_t *result = json_array_get(given, index);
            const char *name = json_text_at(result, "name");
            start_paragraph(&text);
            add_words(&text, "The tool ");
            add_words(&text, name);
            add_words(&text, *name ? " returned:\n" : "returned:\n");
            add_content(&text, json_object_get(result, "content"));
        }

        json_t *turn = make_message("user", "");
        put_text(edit, turn, "content", &text);
        put_item(edit, messages, turn);
    }
    put_field(edit, edit->root, "messages", messages);
}

static void add_description(const conversation_edit *edit, reply_buffer *text,
                            const json_t *tools) {
    add_words(text, "You may call these tools to help the user. Each has a JSON Schema for its "
                    "arguments.\n\n<tools>\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        add_json(text, function_of(json_array_get(tools, i)));
        add_words(text, "\n");
    }

    const call_format *format = &edit->maker->tools->format;
    add_words(text, "</tools>\n\nTo call a tool, write this, with the tool's own name and "
                    "arguments:\n");
    add_marker(edit, text, &format->heads[0], "tool_name");
    add_words(text, "{\"argument_name\": \"value\"}");
    add_marker(edit, text, &format->last, "");
    add_words(text, "\n\nYou will then get its result. If you need no tool, answer directly.");
}

void describe_tools(conversation_edit *edit) {
    const json_t *tools = json_object_get(edit->root, "tools");
    json_t *messages = edited_messages(edit);
    if (!tools)
        return;

    const json_t *first = json_array_get(messages, 0);
    if (!message_has_role(first, "system") && !message_has_role(first, "developer"))
        edit->lacks_memory |= json_array_insert_new(messages, 0, make_message("system", "")) != 0;

    json_t *system = json_array_get(messages, 0);
    reply_buffer text = {0};
    add_content(&text, json_object_get(system, "content"));
    start_paragraph(&text);
    add_description(edit, &text, tools);
    put_text(edit, system, "content", &text);
    json_object_del(edit->root, "tools");
}
