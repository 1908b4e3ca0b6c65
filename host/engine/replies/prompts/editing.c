#include "editing.h"

json_t *edited_messages(const conversation_edit *edit) {
    return json_object_get(edit->root, "messages");
}

bool message_has_role(const json_t *message, const char *role) {
    return strcmp(json_text_at(message, "role"), role) == 0;
}

bool message_has_calls(const json_t *message) {
    return json_array_size(json_object_get(message, "tool_calls")) > 0;
}

void put_field(conversation_edit *edit, json_t *object, const char *key, json_t *value) {
    edit->lacks_memory |= json_object_set_new(object, key, value) != 0;
}

void put_item(conversation_edit *edit, json_t *array, json_t *value) {
    edit->lacks_memory |= json_array_append_new(array, value) != 0;
}

void put_text(conversation_edit *edit, json_t *object, const char *key, reply_buffer *text) {
    edit->lacks_memory |= text->has_failed;
    put_field(edit, object, key, json_stringn_nocheck(span_of_buffer(text).bytes, text->length));
    free(text->bytes);
    *text = (reply_buffer){0};
}

json_t *make_message(const char *role, const char *text) {
    return json_pack("{ss ss}", "role", role, "content", text);
}

/* Jansson writes 17 digits, which makes 0.1 into 0.10000000000000001. Fewer mostly lose nothing. */
void add_json(reply_buffer *text, const json_t *json) {
    char *written = json_dumps(json, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *read_back = json_loads(written, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!json_equal(json, read_back)) {
        free(written);
        written = json_dumps(json, JSON_ENCODE_ANY);
    }

    text->has_failed |= !written;
    add_words(text, written ? written : "");
    json_decref(read_back);
    free(written);
}

bool is_text_in_parts(const json_t *content) {
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!ends_with(json_text_at(part, "type"), "text") ||
            !json_is_string(json_object_get(part, "text")))
            return false;
    }
    return json_is_array(content);
}

static void add_string(reply_buffer *text, const json_t *string) {
    add_span(text, (text_span){json_string_value(string), json_string_length(string)});
}

void add_content(reply_buffer *text, const json_t *content) {
    if (json_is_string(content)) {
        add_string(text, content);
    } else if (is_text_in_parts(content)) {
        for (size_t i = 0; i < json_array_size(content); i++) {
            add_words(text, i ? "\n" : "");
            add_string(text, json_object_get(json_array_get(content, i), "text"));
        }
    } else if (content && !json_is_null(content)) {
        add_json(text, content);
    }
}

void start_paragraph(reply_buffer *text) {
    if (text->length)
        add_words(text, "\n\n");
}
