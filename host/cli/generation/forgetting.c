/* Fits a conversation into the context. It forgets whole exchanges: a question with all the
 * replies, tool calls and results up to the next one. The latest always stays, as do system
 * messages. */
#include "conversation.h"

/* The search starts here, so that an ordinary turn renders once and a huge file never whole. */
#define FIRST_GUESS 256

static bool starts_exchange(const json_t *messages, size_t index) {
    if (!has_role(json_array_get(messages, index), "user"))
        return false;

    /* For templates with no tool role, a tool's result is written as a user's message. */
    const json_t *before = index ? json_array_get(messages, index - 1) : NULL;
    return json_array_size(json_object_get(before, "tool_calls")) == 0;
}

/* Where the last `count` exchanges start. It is 0 if there are fewer. */
static size_t start_of_last(const json_t *messages, size_t count) {
    size_t start = json_array_size(messages);
    while (start && count) {
        start--;
        count -= starts_exchange(messages, start);
    }
    return start;
}

/* A new list of the system messages and all from `start` on. Null if memory ran out. */
static json_t *messages_from(const json_t *messages, size_t start) {
    json_t *kept = json_array();
    for (size_t i = 0; kept && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (i < start && !is_system_message(message))
            continue;

        if (json_array_append(kept, message) != 0) {
            json_decref(kept);
            return NULL;
        }
    }
    return kept;
}

static bp_status render_last(conversation *talk, size_t exchanges, bp_error *error) {
    json_t *kept = messages_from(talk->messages, start_of_last(talk->messages, exchanges));
    if (!kept)
        return NO_MEMORY(error);

    bp_status status = render_messages(talk, kept, error);
    json_decref(kept);
    return status;
}

/* Renders ever more exchanges. *too_many gets the first count that passes `most_tokens`, or 0 if
 * the whole conversation fits, and is then the latest prompt. */
static bp_status find_overflow(conversation *talk, size_t most_tokens, size_t *too_many,
                               bp_error *error) {
    for (size_t exchanges = FIRST_GUESS;; exchanges *= 2) {
        TRY(render_last(talk, exchanges, error));

        *too_many = talk->prompt->count > most_tokens ? exchanges : 0;
        if (*too_many || start_of_last(talk->messages, exchanges) == 0)
            return BP_OK;
    }
}

/* Bisects for the most exchanges that make at most `most_tokens`, but gives at least one. */
static bp_status count_fitting(conversation *talk, size_t most_tokens, size_t too_many,
                               size_t *fitting, bp_error *error) {
    *fitting = 1;
    while (*fitting + 1 < too_many) {
        size_t middle = (*fitting + too_many) / 2;
        TRY(render_last(talk, middle, error));

        if (talk->prompt->count <= most_tokens)
            *fitting = middle;
        else
            too_many = middle;
    }
    return BP_OK;
}

static bp_status keep_last(conversation *talk, size_t exchanges, bp_error *error) {
    json_t *kept = messages_from(talk->messages, start_of_last(talk->messages, exchanges));
    if (!kept)
        return NO_MEMORY(error);

    json_decref(talk->messages);
    talk->messages = kept;
    return BP_OK;
}

bp_status forget_all_exchanges(conversation *talk, bp_error *error) {
    json_t *kept = messages_from(talk->messages, json_array_size(talk->messages));
    json_t *copy = json_copy(kept);
    if (!copy) {
        json_decref(kept);
        return NO_MEMORY(error);
    }

    json_decref(talk->messages);
    json_decref(talk->transcript);
    json_array_clear(talk->attached);
    talk->messages = kept;
    talk->transcript = copy;
    return BP_OK;
}

bp_status render_within_context(conversation *talk, size_t context_length, size_t reply_limit,
                                bp_error *error) {
    size_t reply_room = MAX(MIN(reply_limit, context_length / 4), 1);
    size_t too_many;
    TRY(find_overflow(talk, context_length - reply_room, &too_many, error));
    if (!too_many)
        return BP_OK;

    /* Forgetting makes the KV cache useless, so free half of the context at once. */
    size_t fitting;
    TRY(count_fitting(talk, context_length / 2, too_many, &fitting, error));
    TRY(render_last(talk, fitting, error));
    if (talk->prompt->count >= context_length)
        return FAIL(error, BP_INVALID,
                    "the latest question makes a prompt of %zu tokens, but the context holds %zu; "
                    "shorten it, or start again with a larger -c",
                    talk->prompt->count, context_length);

    size_t count_before = json_array_size(talk->messages);
    TRY(keep_last(talk, fitting, error));
    size_t forgotten = count_before - json_array_size(talk->messages);
    if (forgotten)
        note("warning: the context of %zu tokens is full, so the model forgets the oldest %zu "
             "messages; -c sets its length",
             context_length, forgotten);
    return BP_OK;
}
