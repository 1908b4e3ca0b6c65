/* Builds a reply from the engine's events, and tells the API of each change if it is streamed. */
#include "reply.h"

#include <time.h>

/* Only letters and digits, which is all that some templates allow in the id of a call. */
static void make_id(char id[ID_LENGTH + 1]) {
    static const char symbols[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    unsigned char bytes[ID_LENGTH] = {0};
    fill_randomly(bytes, sizeof bytes);

    for (size_t i = 0; i < ID_LENGTH; i++)
        id[i] = symbols[bytes[i] % strlen(symbols)];
    id[ID_LENGTH] = 0;
}

bp_status start_reply(reply *answer, const api *speaks, const order *asked, bp_error *error) {
    *answer =
        (reply){.speaks = speaks, .asked = asked, .created = time(NULL), .start_ns = now_ns()};
    make_id(answer->id);

    uint32_t count = count_prompts(asked) * asked->choices;
    answer->choices = NEW_ARRAY(reply_choice, count);
    if (!answer->choices)
        return NO_MEMORY(error);

    answer->choice_count = count;
    for (uint32_t i = 0; i < count; i++)
        answer->choices[i].index = i;
    return BP_OK;
}

void free_reply(reply *answer) {
    for (uint32_t i = 0; i < answer->choice_count; i++) {
        reply_choice *choice = &answer->choices[i];
        for (size_t part = 0; part < choice->part_count; part++) {
            free(choice->parts[part].text.bytes);
            free(choice->parts[part].name);
        }
        free(choice->parts);
        free(choice->chances);
        free(choice->stop);
    }
    free(answer->choices);
}

static void begin_stream(reply *answer) {
    if (answer->out && !answer->has_begun && answer->speaks->begin)
        answer->speaks->begin(answer);
    answer->has_begun = true;
}

/* Parts -------------------------------------------------------------------------------------- */

static reply_part *last_part(const reply_choice *choice) {
    return choice->part_count ? &choice->parts[choice->part_count - 1] : NULL;
}

static void close_part(reply *answer, reply_choice *choice) {
    if (choice->part_count && answer->out && answer->speaks->close_part)
        answer->speaks->close_part(answer, choice, last_part(choice));
}

static bp_status open_part(reply *answer, reply_choice *choice, part_kind kind,
                           const bp_request_event *event, bp_error *error) {
    close_part(answer, choice);
    size_t first_token = choice->part_count ? last_part(choice)->end_token : 0;
    if (!RESERVE(choice->parts, choice->part_capacity, choice->part_count + 1))
        return NO_MEMORY(error);

    reply_part *part = &choice->parts[choice->part_count++];
    *part = (reply_part){.kind = kind, .first_token = first_token, .end_token = first_token};
    if (kind == PART_CALL) {
        make_id(part->id);
        part->call = event->call;
        part->name = strdup(event->text);
        if (!part->name)
            return NO_MEMORY(error);
    }

    if (answer->out && answer->speaks->open_part)
        answer->speaks->open_part(answer, choice, part);
    return BP_OK;
}

static bp_status grow_part(reply *answer, reply_choice *choice, part_kind kind,
                           const bp_request_event *event, bp_error *error) {
    if (!event->length)
        return BP_OK;
    if (!choice->part_count || last_part(choice)->kind != kind) {
        if (kind == PART_CALL)
            return FAIL(error, BP_FAILED, "the engine gave arguments outside a call");
        TRY(open_part(answer, choice, kind, event, error));
    }

    reply_part *part = last_part(choice);
    put_bytes(&part->text, event->text, event->length);
    part->end_token = choice->token_count;
    if (part->text.has_failed)
        return NO_MEMORY(error);

    if (answer->out && answer->speaks->grow_part) {
        json_t *text = string_from_bytes(event->text, event->length);
        answer->speaks->grow_part(answer, choice, part, text);
        json_decref(text);
    }
    return BP_OK;
}

/* Events ------------------------------------------------------------------------------------- */

static bp_status note_token(const reply *answer, reply_choice *choice,
                            const bp_request_event *event, bp_error *error) {
    const bp_request_options *options = &answer->asked->options;
    if (!wants_logprobs(answer))
        return BP_OK;
    if (!(options->flags & BP_REQUEST_IGNORE_END) &&
        bp_token_is_end(answer->tokenizer, event->token.id))
        return BP_OK;

    size_t stride = 1 + options->alternatives;
    if (!RESERVE(choice->chances, choice->chance_capacity, (choice->token_count + 1) * stride))
        return NO_MEMORY(error);

    bp_token_chance *row = &choice->chances[choice->token_count++ * stride];
    row[0] = event->token;
    for (uint32_t i = 0; i < options->alternatives; i++)
        row[1 + i] =
            i < event->alternative_count ? event->alternatives[i] : (bp_token_chance){-1, 0};
    return BP_OK;
}

static bp_status end_choice(reply *answer, reply_choice *choice, const bp_request_event *event,
                            bp_error *error) {
    if (event->reason == BP_END_CANCELLED)
        return FAIL(error, SERVER_STOPPING, "the reply was cancelled");
    if (event->reason == BP_END_FAILED)
        return FAIL(error, event->status == BP_OK ? BP_FAILED : event->status, "%s", event->text);

    if (event->reason == BP_END_STOP && !(choice->stop = strdup(event->text)))
        return NO_MEMORY(error);
    choice->reason = event->reason;
    answer->ended_count++;

    if (choice->part_count)
        last_part(choice)->end_token = choice->token_count;
    close_part(answer, choice);
    if (answer->out && answer->speaks->end_choice)
        answer->speaks->end_choice(answer, choice);
    return BP_OK;
}

bp_status take_event(reply *answer, uint32_t index, const bp_request_event *event,
                     bp_error *error) {
    reply_choice *choice = &answer->choices[index];
    choice->counts = *event;
    choice->counts.text = NULL;
    choice->counts.alternatives = NULL;
    begin_stream(answer);

    switch (event->kind) {
    case BP_EVENT_TOKEN: return note_token(answer, choice, event, error);
    case BP_EVENT_TEXT: return grow_part(answer, choice, PART_TEXT, event, error);
    case BP_EVENT_REASONING: return grow_part(answer, choice, PART_REASONING, event, error);
    case BP_EVENT_CALL: return open_part(answer, choice, PART_CALL, event, error);
    case BP_EVENT_ARGUMENTS: return grow_part(answer, choice, PART_CALL, event, error);
    case BP_EVENT_END: return end_choice(answer, choice, event, error);
    case BP_EVENT_PROGRESS:
        if (answer->out && answer->speaks->progress)
            answer->speaks->progress(answer, choice);
        return BP_OK;
    default: return BP_OK;
    }
}

void finish_reply(reply *answer) {
    if (answer->speaks->keep)
        answer->speaks->keep(answer);

    begin_stream(answer);
    if (answer->out)
        answer->speaks->finish(answer);
}

void fail_stream(reply *answer, bp_status status, const char *message) {
    begin_stream(answer);
    answer->speaks->fail(answer, status, message);
}

void keep_stream_alive(reply *answer) {
    begin_stream(answer);
    answer->speaks->keep_alive(answer);
}
