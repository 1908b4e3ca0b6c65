/* Adapts a conversation's earlier tool calls, and their results. */
#include <ctype.h>

#include "editing.h"

#define SHORT_ID_LENGTH 9

/* Text that is no object, such as that of a call that was cut short, is kept inside one. */
static json_t *arguments_as_object(json_t *given) {
    if (json_is_object(given))
        return json_incref(given);
    if (!given || json_is_null(given))
        return json_object();

    if (json_is_string(given)) {
        text_span text = without_blanks(span_of_string(json_string_value(given)));
        if (!text.length)
            return json_object();

        json_t *read = json_loadb(text.bytes, text.length, JSON_ALLOW_NUL, NULL);
        if (!read)
            read =
                json_loadb(text.bytes, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        if (json_is_object(read))
            return read;
        json_decref(read);
    }
    return json_pack("{sO}", "arguments", given);
}

static bool is_short_id(const char *id) {
    for (size_t i = 0; id[i]; i++)
        if (!isalnum((uint8_t)id[i]))
            return false;
    return strlen(id) == SHORT_ID_LENGTH;
}

/* A new id depends only on what came before, so that the next turn's prompt starts the same. */
static void adapt_id(conversation_edit *edit, json_t *call, size_t number) {
    const tool_habits *habits = edit->maker->tools;
    const char *id = json_text_at(call, "id");
    if (habits->takes_named_ids)
        put_field(
            edit, call, "id",
            json_sprintf("functions.%s:%zu", json_text_at(function_of(call), "name"), number));
    else if (!*id || (habits->takes_short_ids && !is_short_id(id)))
        put_field(edit, call, "id", json_sprintf("call%05zu", number % 100000));
}

static void adapt_call(conversation_edit *edit, json_t *call, size_t number) {
    const json_t *given = function_of(call);
    json_t *arguments = arguments_as_object(json_object_get(given, "arguments"));

    /* Some templates print the function as it is, and the name must come first. */
    json_t *function =
        json_pack("{sO so}", "name", json_object_get(given, "name"), "arguments", arguments);
    if (function && edit->maker->tools->takes_arguments_text && edit->maker->tools->shows_calls) {
        reply_buffer text = {0};
        add_json(&text, json_object_get(function, "arguments"));
        put_text(edit, function, "arguments", &text);
    }

    json_object_del(call, "name");
    json_object_del(call, "arguments");
    put_field(edit, call, "type", json_string("function"));
    put_field(edit, call, "function", function);
    adapt_id(edit, call, number);
}

/* A reply with calls, and the results that follow it. */
typedef struct {
    json_t *reply, *calls;
    json_t **results; /* by call; null where none came */
    json_t *strays;   /* results that answer none of the calls */
} tool_round;

/* The call that has the result's id, or else the first that has no result. */
static size_t find_answered_call(const tool_round *round, const json_t *places,
                                 const json_t *result, size_t *first_open) {
    const json_t *place = json_object_get(places, json_text_at(result, "tool_call_id"));
    if (place && !round->results[json_integer_value(place)])
        return (size_t)json_integer_value(place);

    while (*first_open < json_array_size(round->calls) && round->results[*first_open])
        ++*first_open;
    return *first_open;
}

/* Returns the index of the first message after the results. */
static size_t gather_results(conversation_edit *edit, tool_round *round, size_t index) {
    size_t call_count = json_array_size(round->calls);
    json_t *places = json_object();
    for (size_t i = call_count; i-- > 0;) {
        const char *id = json_text_at(json_array_get(round->calls, i), "id");
        if (*id)
            put_field(edit, places, id, json_integer((json_int_t)i));
    }

    size_t first_open = 0;
    for (json_t *result;
         message_has_role(result = json_array_get(edited_messages(edit), index), "tool"); index++) {
        size_t call = find_answered_call(round, places, result, &first_open);
        if (call < call_count)
            round->results[call] = result;
        else
            put_item(edit, round->strays, json_incref(result));
    }

    json_decref(places);
    return index;
}

static void join_text_to_reasoning(conversation_edit *edit, json_t *message) {
    const json_t *content = json_object_get(message, "content");
    if (!json_string_length(content))
        return;

    reply_buffer text = {0};
    add_content(&text, reasoning_of(message));
    start_paragraph(&text);
    add_content(&text, content);
    json_object_del(message, "thinking");
    put_text(edit, message, "reasoning_content", &text);
    put_field(edit, message, "content", json_string(""));
}

/* Most templates show no ids, so the results must come in the order of their calls. */
static void add_round(conversation_edit *edit, const tool_round *round, json_t *messages) {
    const tool_habits *habits = edit->maker->tools;
    if (habits->misplaces_text ||
        (habits->takes_text_or_thinking && json_string_length(reasoning_of(round->reply))))
        join_text_to_reasoning(edit, round->reply);
    if (!habits->shows_calls)
        spell_calls(edit, round->reply);
    put_item(edit, messages, json_incref(round->reply));

    size_t index;
    json_t *call;
    json_array_foreach (round->calls, index, call) {
        if (habits->takes_one_call && index)
            put_item(
                edit, messages,
                json_pack("{ss ss s[O]}", "role", "assistant", "content", "", "tool_calls", call));
        else if (habits->takes_one_call)
            put_field(edit, round->reply, "tool_calls", json_pack("[O]", call));

        json_t *result = round->results[index];
        if (!result)
            continue;
        put_field(edit, result, "tool_call_id", json_incref(json_object_get(call, "id")));
        put_field(edit, result, "name", json_incref(json_object_get(function_of(call), "name")));
        put_item(edit, messages, json_incref(result));
    }
    edit->lacks_memory |= json_array_extend(messages, round->strays) != 0;
}

void arrange_calls(conversation_edit *edit) {
    json_t *messages = json_array();
    size_t call_number = 0;
    for (size_t index = 0; index < json_array_size(edited_messages(edit)) && !edit->lacks_memory;) {
        json_t *message = json_array_get(edited_messages(edit), index++);
        if (!message_has_calls(message)) {
            put_item(edit, messages, json_incref(message));
            continue;
        }

        json_t *calls = json_incref(json_object_get(message, "tool_calls"));
        tool_round round = {message, calls, NEW_ARRAY(json_t *, json_array_size(calls)),
                            json_array()};
        if (round.results) {
            index = gather_results(edit, &round, index);
            for (size_t i = 0; i < json_array_size(calls); i++)
                adapt_call(edit, json_array_get(calls, i), call_number++);
            add_round(edit, &round, messages);
        }

        edit->lacks_memory |= !round.results;
        free(round.results);
        json_decref(round.strays);
        json_decref(calls);
    }
    put_field(edit, edit->root, "messages", messages);
}
