/* Puts messages into the shapes that more templates accept. Their text keeps its labels. */
#include "conversation.h"

/* Undefined if there is none. */
static value field_of(template_engine *engine, value dict, const char *name) {
    const value *entry = find_entry(engine, dict, text_value(engine, name));
    return entry ? *entry : UNDEFINED;
}

static void set_field(template_engine *engine, value dict, const char *name, value entry) {
    set_entry(engine, dict, text_value(engine, name), entry);
}

static bool has_role(template_engine *engine, value message, const char *role) {
    return equals_text(field_of(engine, message, "role").text, role);
}

/* Undefined for another kind of part. The key of a part's text has a label of its own. */
static value text_in_part(value part) {
    for (size_t i = 0; part.kind == VALUE_DICT && i < part.list->count; i += 2) {
        string key = part.list->items[i].text;
        if (key.length && label_of(key.chars[0]) == RAW_PARTS_LABEL)
            return part.list->items[i + 1];
    }
    return UNDEFINED;
}

static bool is_in_parts(value content) {
    for (size_t i = 0; content.kind == VALUE_LIST && i < content.list->count; i++)
        if (text_in_part(content.list->items[i]).kind == VALUE_STRING)
            return true;
    return false;
}

/* Each text goes on a line of its own. Other parts, such as images, are left out. */
static string join_parts(template_engine *engine, const list *parts) {
    text_buffer out = {0};
    for (size_t i = 0; i < parts->count; i++) {
        value text = parts->items[i];
        if (text.kind == VALUE_DICT)
            text = text_in_part(text);
        if (text.kind != VALUE_STRING)
            continue;

        if (out.length)
            put_char(engine, &out, '\n');
        put_string(engine, &out, text.text);
    }
    return string_in(&out);
}

/* Content that is data, as a tool's result may be, is written as JSON. */
static string text_of_message(template_engine *engine, value message) {
    value content = field_of(engine, message, "content");
    if (content.kind == VALUE_UNDEFINED || content.kind == VALUE_STRING)
        return to_string(engine, content);
    if (is_in_parts(content))
        return join_parts(engine, content.list);

    json_style style = {.comma = text_value(engine, ", ").text,
                        .colon = text_value(engine, ": ").text};
    return value_to_json(engine, content, &style);
}

static value as_parts(template_engine *engine, string text) {
    value part = new_list(engine, VALUE_DICT);
    set_field(engine, part, "type", text_value(engine, "text"));
    set_entry(engine, part, value_from_utf8(engine, "text", strlen("text"), RAW_PARTS_LABEL),
              STRING(text));

    value parts = new_list(engine, VALUE_LIST);
    append(engine, parts, part);
    return parts;
}

static void add_paragraph(template_engine *engine, text_buffer *out, string text) {
    if (out->length && text.length)
        put_ascii(engine, out, "\n\n");
    put_string(engine, out, text);
}

static value new_message(template_engine *engine, const char *role, const text_buffer *text) {
    value message = new_list(engine, VALUE_DICT);
    set_field(engine, message, "role", text_value(engine, role));
    set_field(engine, message, "content", STRING(string_in(text)));
    return message;
}

static void put_in_front(template_engine *engine, value message, text_buffer *front) {
    value content = field_of(engine, message, "content");
    if (content.kind == VALUE_LIST) {
        put_ascii(engine, front, "\n\n");
        set_field(engine, message, "content",
                  join_lists(engine, as_parts(engine, string_in(front)), content.list));
        return;
    }

    add_paragraph(engine, front, text_of_message(engine, message));
    set_field(engine, message, "content", STRING(string_in(front)));
}

static bool is_system(template_engine *engine, value message) {
    return has_role(engine, message, "system") || has_role(engine, message, "developer");
}

static bool is_result(template_engine *engine, value message) {
    return has_role(engine, message, "tool") || has_role(engine, message, "function") ||
           has_role(engine, message, "ipython");
}

/* Text that no user message follows goes after the last one's, or becomes one. */
static void add_last_text(template_engine *engine, value messages, text_buffer *text) {
    list *all = messages.list;
    if (!all->count || !has_role(engine, all->items[all->count - 1], "user")) {
        append(engine, messages, new_message(engine, "user", text));
        return;
    }

    value last = all->items[all->count - 1];
    text_buffer both = {0};
    add_paragraph(engine, &both, text_of_message(engine, last));
    add_paragraph(engine, &both, string_in(text));
    set_field(engine, last, "content", STRING(string_in(&both)));
}

static value move_system_text(template_engine *engine, const list *messages, bool keeps_opening) {
    value result = new_list(engine, VALUE_LIST);
    text_buffer waiting = {0};
    size_t index = 0;
    for (; index < messages->count && is_system(engine, messages->items[index]); index++)
        add_paragraph(engine, &waiting, text_of_message(engine, messages->items[index]));
    if (keeps_opening && index) {
        append(engine, result, new_message(engine, "system", &waiting));
        waiting = (text_buffer){0};
    }

    for (; index < messages->count; index++) {
        value message = messages->items[index];
        if (is_system(engine, message)) {
            add_paragraph(engine, &waiting, text_of_message(engine, message));
            continue;
        }

        if (waiting.length && has_role(engine, message, "user")) {
            put_in_front(engine, message, &waiting);
            waiting = (text_buffer){0};
        }
        append(engine, result, message);
    }

    if (waiting.length)
        add_last_text(engine, result, &waiting);
    return result;
}

/* Results that follow each other become one message, since many templates want turns to alternate.
 */
static value results_as_user(template_engine *engine, const list *messages) {
    value result = new_list(engine, VALUE_LIST);
    for (size_t index = 0; index < messages->count;) {
        if (!is_result(engine, messages->items[index])) {
            append(engine, result, messages->items[index++]);
            continue;
        }

        text_buffer text = {0};
        for (; index < messages->count && is_result(engine, messages->items[index]); index++)
            add_paragraph(engine, &text, text_of_message(engine, messages->items[index]));
        append(engine, result, new_message(engine, "user", &text));
    }
    return result;
}

static void reshape_content(template_engine *engine, value message, unsigned shape) {
    value content = field_of(engine, message, "content");
    if (shape & JOIN_PARTS && is_in_parts(content))
        set_field(engine, message, "content", STRING(join_parts(engine, content.list)));
    else if (shape & WRAP_TEXT && content.kind == VALUE_STRING)
        set_field(engine, message, "content", as_parts(engine, content.text));
}

value reshape_messages(template_engine *engine, value messages, unsigned shape) {
    for (size_t i = 0; shape & JOIN_PARTS && i < messages.list->count; i++)
        reshape_content(engine, messages.list->items[i], JOIN_PARTS);

    if (shape & RESULTS_AS_USER)
        messages = results_as_user(engine, messages.list);
    if (shape & (MERGE_SYSTEM | FOLD_SYSTEM))
        messages = move_system_text(engine, messages.list, !(shape & FOLD_SYSTEM));

    for (size_t i = 0; shape & WRAP_TEXT && i < messages.list->count; i++)
        reshape_content(engine, messages.list->items[i], WRAP_TEXT);
    return messages;
}
