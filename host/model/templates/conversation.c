/* Turns a conversation's JSON into a template's variables, as Transformers does, and labels them.
 */
#include "conversation.h"

const json_t *messages_of(const json_t *conversation) {
    if (json_is_array(conversation))
        return conversation;
    return json_object_get(conversation, "messages");
}

part_kind kind_of_message(const json_t *message) {
    static const struct {
        const char *role;
        part_kind kind;
    } roles[] = {{"system", PART_SYSTEM}, {"developer", PART_SYSTEM}, {"assistant", PART_REPLY},
                 {"tool", PART_RESULT},   {"function", PART_RESULT},  {"ipython", PART_RESULT}};

    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(json_text_at(message, "role"), roles[i].role) == 0)
            return roles[i].kind;
    return PART_QUESTION;
}

const json_t *text_of_part(const json_t *part) {
    const json_t *text = json_object_get(part, "text");

    /* A tool's result may be records that have a text among their fields. */
    bool is_text_part =
        ends_with(json_text_at(part, "type"), "text") || json_object_size(part) == 1;
    return is_text_part && json_is_string(text) ? text : NULL;
}

unsigned next_label(label_counter *counter, part_kind kind) {
    return kind * LABELS_PER_KIND + counter->counts[kind]++ % LABELS_PER_KIND;
}

static value convert_part(template_engine *engine, const json_t *part, unsigned label) {
    const json_t *text = text_of_part(part);
    if (!text)
        return value_from_json(engine, part, label);

    value converted = value_from_json(engine, part, FOREIGN_LABEL);
    value key = value_from_utf8(engine, "text", strlen("text"), RAW_PARTS_LABEL);
    value *entry = find_entry(engine, converted, key);
    entry[-1] = key;
    entry[0] = value_from_json(engine, text, label);
    return converted;
}

static value convert_text(template_engine *engine, const json_t *text, unsigned label) {
    const char *start = json_string_value(text);
    const char *end = start + json_string_length(text);
    text_buffer out = {0};
    for (bool is_own = false; start < end; is_own = !is_own) {
        const char *mark = memchr(start, *OWN_TEXT_MARK, (size_t)(end - start));
        size_t length = (size_t)((mark ? mark : end) - start);
        put_utf8(engine, &out, start, length, is_own ? TEMPLATE_LABEL : label);
        start += length + 1;
    }
    return STRING(string_in(&out));
}

static value convert_content(template_engine *engine, const json_t *content, unsigned label) {
    if (json_is_string(content))
        return convert_text(engine, content, label);
    if (!json_is_array(content))
        return value_from_json(engine, content, label);

    value parts = new_list(engine, VALUE_LIST);
    for (size_t i = 0; i < json_array_size(content); i++)
        append(engine, parts, convert_part(engine, json_array_get(content, i), label));
    return parts;
}

/* Some templates build a control token around the role, so a plain word counts as their own. */
static value convert_role(template_engine *engine, const json_t *role) {
    size_t plain_length = strspn(json_string_value(role), "abcdefghijklmnopqrstuvwxyz_");
    bool is_plain = plain_length == json_string_length(role);
    return value_from_json(engine, role, is_plain ? TEMPLATE_LABEL : FOREIGN_LABEL);
}

const json_t *reasoning_of(const json_t *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *reasoning = json_object_get(message, names[i]);
        if (reasoning && !json_is_null(reasoning))
            return reasoning;
    }
    return NULL;
}

/* Transformers drops nulls, and gives a message's reasoning the two names that templates read. */
static value convert_message(template_engine *engine, const json_t *json, label_counter *labels) {
    unsigned content_label = next_label(labels, kind_of_message(json));
    value message = new_list(engine, VALUE_DICT);
    const json_t *reasoning = reasoning_of(json);
    if (reasoning)
        set_entry(engine, message, text_value(engine, "thinking"),
                  value_from_json(engine, reasoning, FOREIGN_LABEL));

    const char *key;
    size_t length;
    const json_t *field;
    json_object_keylen_foreach ((json_t *)json, key, length, field) {
        if (json_is_null(field))
            continue;

        value name = value_from_utf8(engine, key, length, FOREIGN_LABEL);
        value converted;
        if (equals_text(name.text, "role"))
            converted = convert_role(engine, field);
        else if (equals_text(name.text, "content"))
            converted = convert_content(engine, field, content_label);
        else if (equals_text(name.text, "tool_calls"))
            converted = value_from_json(engine, field, next_label(labels, PART_CALL));
        else
            converted = value_from_json(engine, field, FOREIGN_LABEL);
        set_entry(engine, message, name, converted);
    }

    if (reasoning)
        set_entry(engine, message, text_value(engine, "reasoning_content"),
                  value_from_json(engine, reasoning, FOREIGN_LABEL));
    return message;
}

static unsigned label_of_variable(const char *name) {
    if (strcmp(name, "tools") == 0)
        return TOOLS_LABEL;
    if (strcmp(name, "documents") == 0)
        return DOCUMENTS_LABEL;
    return FOREIGN_LABEL;
}

value gather_variables(template_engine *engine, const json_t *conversation, const json_t *tokens,
                       unsigned shape) {
    value variables = value_from_json(engine, tokens, TEMPLATE_LABEL);
    set_entry(engine, variables, text_value(engine, "add_generation_prompt"), BOOL(true));
    set_entry(engine, variables, text_value(engine, "tools"), NONE);
    set_entry(engine, variables, text_value(engine, "documents"), NONE);

    const char *name;
    const json_t *given;
    json_object_foreach ((json_t *)conversation, name, given) {
        if (strcmp(name, "messages") != 0)
            set_entry(engine, variables, text_value(engine, name),
                      value_from_json(engine, given, label_of_variable(name)));
    }

    value messages = new_list(engine, VALUE_LIST);
    label_counter labels = {0};
    size_t index;
    json_array_foreach (messages_of(conversation), index, given) {
        append(engine, messages, convert_message(engine, given, &labels));
    }
    set_entry(engine, variables, text_value(engine, "messages"),
              reshape_messages(engine, messages, shape));
    return variables;
}
