/* "continue_final_message": the prompt stops within the last message, for the model to go on.
 *
 * Only the template knows what closes a message. So a mark is put after the message's text, and the
 * prompt is cut where the mark comes out. */
#include "conversation.h"

#define SETTING "continue_final_message"

/* Letters pass through any filter. Whether the space survives shows if the template trims. */
#define MARK_WORD "ENDOFUNFINISHEDMESSAGE"
#define MARK MARK_WORD " "

bool continues_final_message(const json_t *conversation) {
    const json_t *setting = json_object_get(conversation, SETTING);
    return json_is_true(setting) || json_string_length(setting);
}

json_t *find_unfinished_text(const json_t *conversation) {
    const json_t *messages = messages_of(conversation);
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *field = json_text_at(conversation, SETTING);
    json_t *content = json_object_get(last, *field ? field : "content");

    for (size_t i = json_array_size(content); i > 0; i--) {
        json_t *text = json_object_get(json_array_get(content, i - 1), "text");
        if (text)
            return text;
    }
    return content;
}

bp_status mark_final_message(json_t *conversation, bp_error *error) {
    if (json_is_true(json_object_get(conversation, "add_generation_prompt")))
        return FAIL(error, BP_INVALID,
                    SETTING " goes on with the last message, while add_generation_prompt starts a "
                            "new one; give only one of them");

    json_t *text = find_unfinished_text(conversation);
    if (!json_is_string(text))
        return FAIL(error, BP_INVALID, SETTING " is set, but the last message has no such text");

    size_t length = json_string_length(text);
    char *marked = malloc(length + sizeof MARK);
    if (!marked)
        return NO_MEMORY(error);

    memcpy(marked, json_string_value(text), length);
    memcpy(marked + length, MARK, sizeof MARK);
    int failed = json_string_setn_nocheck(text, marked, length + strlen(MARK));
    free(marked);

    if (failed || json_object_set_new(conversation, "add_generation_prompt", json_false()) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

string cut_at_mark(template_engine *engine, string prompt) {
    int64_t place = find_string(engine, prompt, text_value(engine, MARK_WORD).text, true);
    if (place < 0)
        fail(engine, SETTING " is set, but the template leaves out the end of the last message");

    bool is_trimmed = !matches_at(engine, prompt, (size_t)place, text_value(engine, MARK).text);
    prompt.length = (size_t)place;
    while (is_trimmed && prompt.length && is_space(prompt.chars[prompt.length - 1]))
        prompt.length--;
    return prompt;
}
