/* Adapts a conversation, and renders it. What the template still rejects is adapted further. */
#include "editing.h"

bool involves_tools(const json_t *conversation) {
    const json_t *messages = messages_of(conversation);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (message_has_calls(message) || message_has_role(message, "tool"))
            return true;
    }
    return json_array_size(json_object_get(conversation, "tools")) > 0;
}

reply_opening find_reply_opening(const json_t *conversation) {
    const json_t *text = find_unfinished_text(conversation);
    if (!continues_final_message(conversation) || !json_is_string(text))
        return (reply_opening){.text = {"", 0}};

    const char *field = json_text_at(conversation, "continue_final_message");
    return (reply_opening){.text = {json_string_value(text), json_string_length(text)},
                           .is_reasoning =
                               starts_with(field, "reasoning") || strcmp(field, "thinking") == 0};
}

static void put_default(conversation_edit *edit, json_t *object, const char *key, json_t *value) {
    const json_t *given = json_object_get(object, key);
    if (json_is_object(object) && (!given || json_is_null(given)))
        put_field(edit, object, key, value);
    else
        json_decref(value);
}

/* Each family has its own name for the switch. */
static void spread_thinking_switch(conversation_edit *edit) {

    const char *effort = json_text_at(edit->root, "reasoning_effort");
    bool is_none = strcmp(effort, "none") == 0;
    if (*effort)
        put_default(edit, edit->root, "enable_thinking", json_boolean(!is_none));
    if ((is_none || strcmp(effort, "minimal") == 0) && !template_quotes(edit->maker->chat, effort))
        put_field(edit, edit->root, "reasoning_effort", json_string("low"));

    json_t *enabled = json_object_get(edit->root, "enable_thinking");
    if (json_is_boolean(enabled))
        put_default(edit, edit->root, "thinking", enabled);
    if (json_is_false(enabled))
        put_default(edit, edit->root, "thinking_budget", json_integer(0));
}

/* Many templates fail on a tool that lacks what their authors' tools all had. */
static void complete_tools(conversation_edit *edit) {
    json_t *tools = json_object_get(edit->root, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = function_of(json_array_get(tools, i));
        put_default(edit, function, "description", json_string(""));
        put_default(edit, function, "parameters", json_pack("{ss}", "type", "object"));

        json_t *parameters = json_object_get(function, "parameters");
        put_default(edit, parameters, "properties", json_object());
        put_default(edit, parameters, "required", json_array());
        const char *key;
        json_t *property;
        json_object_foreach (json_object_get(parameters, "properties"), key, property) {
            put_default(edit, property, "description", json_string(""));
            if (strcmp(json_text_at(property, "type"), "object") == 0)
                put_default(edit, property, "additionalProperties", json_true());
        }

        json_t *wrapped = json_pack("{ss sO}", "type", "function", "function", function);
        edit->lacks_memory |= json_array_set_new(tools, i, wrapped) != 0;
    }
}

static void complete_replies(conversation_edit *edit) {
    size_t index;
    json_t *message;
    json_array_foreach (edited_messages(edit), index, message) {
        if (message_has_role(message, "assistant") && !reasoning_of(message))
            put_field(edit, message, "reasoning_content", json_string(""));
    }
}

/* Each includes those before it. */
typedef enum { AS_USUAL, WITH_FIELDS_FILLED, WITH_TURNS_ALTERNATING } adaptation;

static void adapt_conversation(conversation_edit *edit, adaptation degree) {
    const tool_habits *tools = edit->maker->tools;
    if (!json_array_size(json_object_get(edit->root, "tools")))
        json_object_del(edit->root, "tools");
    spread_thinking_switch(edit);
    if (edit->maker->images)
        spell_images(edit);
    tidy_messages(edit);

    if (tools)
        arrange_calls(edit);
    if (tools && tools->is_generic)
        spell_results(edit);
    if (tools && !tools->shows_tools)
        describe_tools(edit);

    if (degree >= WITH_TURNS_ALTERNATING)
        alternate_turns(edit);
    if (degree >= WITH_FIELDS_FILLED) {
        complete_tools(edit);
        complete_replies(edit);
    }
}

static bp_status try_rendering(const prompt_maker *maker, const json_t *conversation,
                               adaptation degree, bp_prompt **prompt, bp_error *error) {
    conversation_edit edit = {.maker = maker, .root = json_deep_copy(conversation)};
    if (json_is_array(edit.root))
        edit.root = json_pack("{so}", "messages", edit.root);
    if (!edit.root)
        return NO_MEMORY(error);

    adapt_conversation(&edit, degree);
    bp_status status;
    if (edit.lacks_memory)
        status = NO_MEMORY(error);
    else
        status = render_conversation(maker->chat, edit.root, maker->is_verbatim, maker->images,
                                     prompt, error);

    json_decref(edit.root);
    return status;
}

static bp_status check_calls(const json_t *messages, bp_error *error) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        if (calls && !json_is_null(calls) && !json_is_array(calls))
            return FAIL(error, BP_INVALID, "the tool calls of message %zu must be a list", i + 1);

        for (size_t j = 0; j < json_array_size(calls); j++)
            if (!*json_text_at(function_of(json_array_get(calls, j)), "name"))
                return FAIL(error, BP_INVALID, "tool call %zu of message %zu has no name", j + 1,
                            i + 1);
    }
    return BP_OK;
}

static bp_status try_each_adaptation(const prompt_maker *maker, const json_t *conversation,
                                     bp_prompt **prompt, bp_error *error) {
    bp_status status = BP_INVALID;
    for (adaptation degree = AS_USUAL; degree <= WITH_TURNS_ALTERNATING && status == BP_INVALID;
         degree++)
        status = try_rendering(maker, conversation, degree, prompt, error);
    return status;
}

bp_status make_chat_prompt(prompt_maker *maker, const json_t *conversation, bp_prompt **prompt,
                           bp_error *error) {
    TRY(check_calls(messages_of(conversation), error));

    bp_status status = try_each_adaptation(maker, conversation, prompt, error);
    if (status == BP_INVALID && maker->images) {
        maker->spells_all_images = true;
        status = try_each_adaptation(maker, conversation, prompt, error);
    }
    if (status != BP_INVALID || !maker->tools || maker->tools->is_generic)
        return status;

    /* If this fails too, the template's objection to its own format says more. */
    maker->tools = maker->generic_tools;
    status = try_rendering(maker, conversation, WITH_TURNS_ALTERNATING, prompt, NULL);
    if (status == BP_OUT_OF_MEMORY)
        return NO_MEMORY(error);
    return status;
}
