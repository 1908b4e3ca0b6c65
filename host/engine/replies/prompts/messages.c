/* Adapts messages, apart from their tool calls. */
#include "editing.h"

/* Stands for a turn that a template demands. Some reject an empty one. */
#define FILLER " "

static bool is_continued(const conversation_edit *edit, const json_t *message) {
    const json_t *messages = edited_messages(edit);
    return continues_final_message(edit->root) &&
           message == json_array_get(messages, json_array_size(messages) - 1);
}

typedef struct {
    reply_buffer reasoning, text;
} parted_reply;

static bp_status take_part(void *user, uint32_t kind, uint32_t call, const char *text,
                           size_t length, bp_error *error) {
    parted_reply *parts = user;
    (void)call, (void)error;
    add_span(kind == BP_EVENT_REASONING ? &parts->reasoning : &parts->text,
             (text_span){text, length});
    return BP_OK;
}

/* A verbatim reply that had channels comes back with their markers, which its template rejects. */
static void part_channels(conversation_edit *edit, json_t *message) {
    const prompt_maker *maker = edit->maker;
    reply_parser parser;
    start_parser(&parser,
                 &(parser_settings){.tokenizer = maker->tokenizer, .frame = &maker->habits->frame});
    add_marking_tokens(&parser.pending, maker->tokenizer,
                       span_of_string(json_text_at(message, "content")));

    parted_reply parts = {0};
    edit->lacks_memory |=
        parse_pending(&parser, CUT_SHORT, (reply_sink){take_part, &parts}, NULL) != BP_OK;
    free_parser(&parser);

    put_text(edit, message, "content", &parts.text);
    if (parts.reasoning.length || parts.reasoning.has_failed)
        put_text(edit, message, "reasoning_content", &parts.reasoning);
}

static void put_reasoning_in_content(conversation_edit *edit, json_t *message) {
    json_t *reasoning = (json_t *)reasoning_of(message);
    json_t *text = json_object_get(message, "content");
    if (json_string_length(reasoning) && json_is_string(text))
        put_field(edit, message, "content",
                  json_pack("[{ss sO} {ss sO}]", "type", "thinking", "thinking", reasoning, "type",
                            "text", "text", text));
}

static void tidy_reply(conversation_edit *edit, json_t *message) {
    const reply_habits *habits = edit->maker->habits;
    const tool_habits *tools = edit->maker->tools;
    if (edit->maker->is_verbatim && habits->frame.has_channels && !is_continued(edit, message) &&
        json_is_string(json_object_get(message, "content")))
        part_channels(edit, message);

    bool will_be_spelled = message_has_calls(message) && !tools->shows_calls;
    if (habits->takes_reasoning_as_part && !will_be_spelled)
        put_reasoning_in_content(edit, message);
}

void tidy_messages(conversation_edit *edit) {
    size_t index;
    json_t *message;
    json_array_foreach (edited_messages(edit), index, message) {
        if (message_has_role(message, "developer") && !edit->maker->habits->knows_developer)
            put_field(edit, message, "role", json_string("system"));
        if (!message_has_calls(message))
            json_object_del(message, "tool_calls");

        /* Even templates that take a user's text in parts seldom take another's. */
        const json_t *content = json_object_get(message, "content");
        bool joins_parts = !message_has_role(message, "user") && is_text_in_parts(content);
        if (!content || json_is_null(content) || joins_parts) {
            reply_buffer text = {0};
            add_content(&text, content);
            put_text(edit, message, "content", &text);
        }

        if (message_has_role(message, "assistant"))
            tidy_reply(edit, message);
    }
}

/* Turns that alternate ----------------------------------------------------------------------- */

static bool has_only_text(const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    return json_is_string(content) || is_text_in_parts(content);
}

/* Moves the last turn's text to the front of the message, if they are the same speaker's. */
static bool absorb_last_turn(conversation_edit *edit, json_t *turns, json_t *message) {
    size_t last_index = json_array_size(turns) - 1;
    const json_t *last = json_array_get(turns, last_index);
    if (!message_has_role(last, json_text_at(message, "role")) || message_has_calls(last) ||
        !has_only_text(last) || !has_only_text(message))
        return false;

    reply_buffer text = {0};
    add_content(&text, json_object_get(last, "content"));
    start_paragraph(&text);
    add_content(&text, json_object_get(message, "content"));
    put_text(edit, message, "content", &text);
    json_array_remove(turns, last_index);
    return true;
}

/* Templates that count turns count neither results nor replies with calls. */
void alternate_turns(conversation_edit *edit) {
    json_t *turns = json_array();
    bool awaits_reply = false;
    size_t index;
    json_t *message;
    json_array_foreach (edited_messages(edit), index, message) {
        bool is_user = message_has_role(message, "user");
        bool is_reply = message_has_role(message, "assistant");
        if ((is_user || is_reply) && !absorb_last_turn(edit, turns, message) &&
            is_user == awaits_reply)
            put_item(edit, turns, make_message(is_user ? "assistant" : "user", FILLER));
        if (is_user || is_reply)
            awaits_reply = is_user || message_has_calls(message);

        const json_t *content = json_object_get(message, "content");
        if (is_reply && !awaits_reply && json_is_string(content) && !json_string_length(content) &&
            !is_continued(edit, message))
            put_field(edit, message, "content", json_string(FILLER));
        put_item(edit, turns, json_incref(message));
    }
    put_field(edit, edit->root, "messages", turns);
}
