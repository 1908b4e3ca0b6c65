/* Finds the parts of a conversation that a template left out of its prompt. */
#include "conversation.h"

#define ASCII_BLANKS " \t\n\v\f\r"

typedef struct {
    bool is_shown[LABEL_COUNT];
    const char *template_source;
    prompt_losses losses;
} loss_search;

/* Whether it would leave any label in a prompt. Numbers have none, and blanks may be trimmed. */
// NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth
static bool has_text(const json_t *json) {
    if (json_is_string(json))
        return strspn(json_string_value(json), ASCII_BLANKS) < json_string_length(json);
    if (text_of_part(json))
        return has_text(text_of_part(json));
    if (number_of_image_part(json) >= 0)
        return false;

    for (size_t i = 0; i < json_array_size(json); i++)
        if (has_text(json_array_get(json, i)))
            return true;
    return json_object_size(json) > 0;
}

static bool has_text_part(const json_t *content) {
    for (size_t i = 0; i < json_array_size(content); i++)
        if (text_of_part(json_array_get(content, i)))
            return true;
    return false;
}

static unsigned shapes_for(const json_t *message) {
    unsigned shapes = 0;
    if (has_text_part(json_object_get(message, "content")))
        shapes |= JOIN_PARTS;
    if (kind_of_message(message) == PART_SYSTEM)
        shapes |= MERGE_SYSTEM | FOLD_SYSTEM;
    if (kind_of_message(message) == PART_RESULT)
        shapes |= RESULTS_AS_USER;
    return shapes;
}

unsigned shapes_after_failure(const json_t *conversation) {
    const json_t *messages = messages_of(conversation);
    unsigned shapes = 0;
    for (size_t i = 0; i < json_array_size(messages); i++)
        shapes |= shapes_for(json_array_get(messages, i));
    return shapes;
}

/* The warning is about the first loss. */
static void add_loss(loss_search *search, const char *what, unsigned shapes) {
    prompt_losses *losses = &search->losses;
    if (!losses->warning[0])
        format_into(losses->warning, sizeof losses->warning,
                    "the chat template leaves out %s, so the model won't see that", what);

    losses->count++;
    losses->shapes |= shapes;
}

static bool is_left_out_on_purpose(const loss_search *search, const json_t *message) {
    const char *content = json_text_at(message, "content");
    switch (kind_of_message(message)) {
    case PART_SYSTEM:
        /* It may be a switch that the template acts on, such as SmolLM3's /no_think. */
        return *content == '/' && strstr(search->template_source, content);
    case PART_REPLY:
        /* Templates drop earlier reasoning, which may be all that a reply holds. */
        return json_array_size(json_object_get(message, "tool_calls")) ||
               strcasestr(content, "think") || strstr(content, "channel");
    default: return false;
    }
}

static void check_content(loss_search *search, const json_t *message, size_t number,
                          unsigned label) {
    const json_t *content = json_object_get(message, "content");
    if (search->is_shown[label] || !has_text(content) || is_left_out_on_purpose(search, message))
        return;

    char what[80];
    format_into(what, sizeof what, "message %zu (%.24s)", number, json_text_at(message, "role"));
    add_loss(search, what, shapes_for(message) | (json_is_string(content) ? WRAP_TEXT : 0));
}

/* A template may put a mark in the prompt for an image, but only a request takes the image along.
 */
static void check_media(loss_search *search, const json_t *message, size_t number) {
    const json_t *content = json_object_get(message, "content");
    prompt_losses *losses = &search->losses;
    for (size_t i = 0; i < json_array_size(content) && !losses->warning[0]; i++) {
        const json_t *part = json_array_get(content, i);
        const char *type = json_text_at(part, "type");
        if (*type && !text_of_part(part) && number_of_image_part(part) < 0 &&
            kind_of_message(message) != PART_REPLY)
            format_into(losses->warning, sizeof losses->warning,
                        "message %zu has a part of type '%.24s', but only text reaches the model",
                        number, type);
    }
}

static void check_messages(loss_search *search, const json_t *messages) {
    label_counter labels = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        check_media(search, message, i + 1);
        check_content(search, message, i + 1, next_label(&labels, kind_of_message(message)));

        const json_t *calls = json_object_get(message, "tool_calls");
        if (!calls || json_is_null(calls))
            continue;
        if (!search->is_shown[next_label(&labels, PART_CALL)] && has_text(calls))
            add_loss(search, "the tool calls", 0);
    }
}

prompt_losses find_losses(const json_t *conversation, const char *template_source, string prompt) {
    loss_search search = {.template_source = template_source};
    for (size_t i = 0; i < prompt.length; i++)
        search.is_shown[label_of(prompt.chars[i])] = true;

    if (!search.is_shown[TOOLS_LABEL] && has_text(json_object_get(conversation, "tools")))
        add_loss(&search, "the list of tools", 0);
    if (!search.is_shown[DOCUMENTS_LABEL] && has_text(json_object_get(conversation, "documents")))
        add_loss(&search, "the list of documents", 0);
    check_messages(&search, messages_of(conversation));

    if (search.is_shown[RAW_PARTS_LABEL]) {
        search.losses.count++;
        search.losses.shapes |= JOIN_PARTS;
    }
    return search.losses;
}
