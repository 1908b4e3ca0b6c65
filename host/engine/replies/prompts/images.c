/* Templates take an image as a part of a user's message, if at all. Anywhere else, its marker is
 * written into the text. */
#include "editing.h"

static bool has_image(const json_t *content) {
    for (size_t i = 0; i < json_array_size(content); i++)
        if (number_of_image_part(json_array_get(content, i)) >= 0)
            return true;
    return false;
}

static void add_image_marker(reply_buffer *text, const image_words *words, uint32_t number) {
    char marker[128];
    format_into(marker, sizeof marker, OWN_TEXT_MARK "%s%s" IMAGE_NUMBER_FORMAT "%s" OWN_TEXT_MARK,
                words->opening, words->marker, number, words->closing);
    add_words(text, marker);
}

static void write_as_text(conversation_edit *edit, json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    reply_buffer text = {0};
    bool follows_text = false;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *words = json_object_get(part, "text");
        int64_t number = number_of_image_part(part);
        if (number >= 0) {
            add_image_marker(&text, edit->maker->images->words, (uint32_t)number);
        } else {
            add_words(&text, follows_text ? "\n" : "");
            add_content(&text, json_is_string(words) ? words : part);
        }
        follows_text = number < 0;
    }
    put_text(edit, message, "content", &text);
}

void spell_images(conversation_edit *edit) {
    size_t index;
    json_t *message;
    json_array_foreach (edited_messages(edit), index, message) {
        bool keeps_parts = message_has_role(message, "user") && !edit->maker->spells_all_images;
        if (!keeps_parts && has_image(json_object_get(message, "content")))
            write_as_text(edit, message);
    }
}
