/* backplane chat */
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <unistd.h>

#include "generation.h"

static const char commands_help[] = "End a line with \\ to go on. /clear starts afresh, Ctrl-C "
                                    "stops a reply, and /exit or Ctrl-D leaves.";

typedef struct {
    EditLine *editor; /* null unless the input is a terminal */
    History *history;
    char *line, *message;
    size_t line_capacity, length, capacity;
} keyboard;

static char *prompt_mark(EditLine *editor) {
    static char first[] = "> ", further[] = ". ";
    void *keys = NULL;
    el_get(editor, EL_CLIENTDATA, &keys);
    return ((const keyboard *)keys)->length ? further : first;
}

static bp_status open_keyboard(cli *c, keyboard *keys) {
    HistEvent event;
    if (!isatty(STDIN_FILENO))
        return BP_OK;
    /* libedit drops whatever the locale can't spell. */
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1)
        (void)setlocale(LC_CTYPE, "C.UTF-8");
    keys->editor = el_init("backplane", stdin, stderr, stderr);
    keys->history = history_init();
    if (!keys->editor || !keys->history)
        return NO_MEMORY(c->error);
    history(keys->history, &event, H_SETSIZE, 1000);
    el_set(keys->editor, EL_CLIENTDATA, keys);
    el_set(keys->editor, EL_EDITOR, "emacs");
    el_set(keys->editor, EL_PROMPT, prompt_mark);
    el_set(keys->editor, EL_HIST, history, keys->history);
    el_set(keys->editor, EL_SIGNAL, 1);
    note(c, "%s", commands_help);
    return BP_OK;
}

static void close_keyboard(keyboard *keys) {
    if (keys->editor)
        el_end(keys->editor);
    if (keys->history)
        history_end(keys->history);
    free(keys->line);
    free(keys->message);
}

/* Without its ending. Null at the end of the input, or after Ctrl-C. */
static const char *read_line(keyboard *keys, size_t *length) {
    const char *line;
    if (keys->editor) {
        int count;
        HistEvent event;
        line = el_gets(keys->editor, &count);
        *length = line ? strlen(line) : 0;
        if (*length > 1)
            history(keys->history, &event, H_ENTER, line);
        if (!line)
            (void)fputc('\n', stderr);
    } else {
        ssize_t count = getline(&keys->line, &keys->line_capacity, stdin);
        line = count < 0 ? NULL : keys->line;
        *length = (size_t)MAX(count, 0);
    }
    if (line && starts_with(line, "\xef\xbb\xbf"))
        line += 3, *length -= 3;
    while (line && *length && (line[*length - 1] == '\n' || line[*length - 1] == '\r'))
        --*length;
    return line;
}

/* CLI_DONE at the end of the input. */
static bp_status read_message(cli *c, keyboard *keys) {
    keys->length = 0;
    for (;;) {
        size_t length;
        const char *line = read_line(keys, &length);
        if (!line)
            return interrupted() ? BP_CANCELLED : keys->length ? BP_OK : CLI_DONE;
        if (!RESERVE(keys->message, keys->capacity, keys->length + length + 1))
            return NO_MEMORY(c->error);
        memcpy(keys->message + keys->length, line, length);
        keys->length += length;
        keys->message[keys->length] = 0;
        if (!length || line[length - 1] != '\\')
            return BP_OK;
        keys->message[keys->length - 1] = '\n';
    }
}

static bool has_role(const conversation *talk, size_t index, const char *role) {
    const char *found =
        json_string_value(json_object_get(json_array_get(talk->messages, index), "role"));
    return found && strcmp(found, role) == 0;
}

/* Drops the oldest question with its replies, but no system message and nothing from `end` on. */
static size_t forget_exchange(conversation *talk, size_t end) {
    size_t first = 0, count = 0;
    while (has_role(talk, first, "system"))
        first++;
    for (; first + count < end && !(count && has_role(talk, first, "user")); count++)
        json_array_remove(talk->messages, first);
    return count;
}

/* Forgetting makes the cache useless, so it frees half of the context at once. */
static bp_status make_room(cli *c, conversation *talk, uint32_t reply) {
    size_t length = bp_context_about(c->context)->length, forgotten = 0;
    TRY(render_conversation(c, talk));
    if (c->id_count + MIN(reply, length / 4) <= length)
        return BP_OK;
    json_t *all = json_copy(talk->messages);
    bp_status status = all ? BP_OK : NO_MEMORY(c->error);
    for (size_t count = 1; status == BP_OK && count && c->id_count > length / 2;
         forgotten += count) {
        count = forget_exchange(talk, json_array_size(talk->messages) - 1);
        status = render_conversation(c, talk);
    }
    if (status == BP_OK && c->id_count >= length)
        status = FAIL(c->error, BP_INVALID,
                      "that message makes a prompt of %zu tokens, but the context holds %zu; "
                      "shorten it, or start again with a larger -c",
                      c->id_count, length);
    if (status != BP_OK && all) {
        json_array_clear(talk->messages);
        json_array_extend(talk->messages, all);
    } else if (forgotten) {
        note(c,
             "warning: the context of %zu tokens is full, so the model forgets the oldest %zu "
             "messages; -c sets its length",
             length, forgotten);
    }
    json_decref(all);
    return status;
}

static bp_status answer(cli *c, conversation *talk, generation *state) {
    bp_status status = make_room(c, talk, state->limit);
    if (status != BP_OK) {
        json_array_remove(talk->messages, json_array_size(talk->messages) - 1);
        return status;
    }
    status = generate(c, state);
    if (status != BP_OK && status != BP_CANCELLED)
        return status;
    if (status == BP_OK && strcmp(state->stop, "context") == 0)
        note(c, "warning: the reply filled the context; say something to go on, and the oldest "
                "messages will make room");
    if (c->verbose)
        note_speed(c, state);
    TRY(add_message(c, talk, "assistant", state->text, state->text_length));
    return status;
}

static bp_status take_turn(cli *c, conversation *talk, generation *state, keyboard *keys) {
    TRY(read_message(c, keys));
    if (!keys->length)
        return BP_OK;
    if (strcmp(keys->message, "/exit") == 0 || strcmp(keys->message, "/quit") == 0)
        return CLI_DONE;
    if (strcmp(keys->message, "/help") == 0) {
        note(c, "%s", commands_help);
        return BP_OK;
    }
    if (strcmp(keys->message, "/clear") == 0) {
        while (forget_exchange(talk, json_array_size(talk->messages)))
            continue;
        note(c, "The conversation starts afresh.");
        return BP_OK;
    }
    TRY(add_message(c, talk, "user", keys->message, keys->length));
    return answer(c, talk, state);
}

static bp_status converse(cli *c, conversation *talk, generation *state, keyboard *keys) {
    TRY(start_generating(c, state));
    TRY(open_keyboard(c, keys));
    size_t count = json_array_size(talk->messages);
    bool is_asked =
        count && !has_role(talk, count - 1, "assistant") && !has_role(talk, count - 1, "system");
    for (bp_status status = is_asked ? answer(c, talk, state) : BP_OK; status != CLI_DONE;
         status = take_turn(c, talk, state, keys)) {
        /* Someone at a terminal can try again, and shouldn't lose the conversation. */
        if (status != BP_OK && (!keys->editor || (status != BP_INVALID && status != BP_CANCELLED)))
            return status;
        if (status == BP_INVALID)
            (void)fprintf(stderr, "backplane: %s\n", printable(c->error->message));
        resume_after_interrupt(c);
    }
    return BP_OK;
}

static bp_status print_prompt(cli *c, conversation *talk) {
    TRY(render_conversation(c, talk));
    const bp_prompt *prompt = talk->prompt;
    if (c->json)
        return print_json(c, json_pack("{so so}", "text", json_bytes(prompt->text, prompt->length),
                                       "prompt_ids", json_ids(prompt->ids, prompt->count)));
    return fwrite(prompt->text, 1, prompt->length, stdout) == prompt->length
               ? BP_OK
               : FAIL(c->error, BP_FAILED, "cannot write the prompt: %s", strerror(errno));
}

bp_status chat_command(cli *c) {
    bool renders = false;
    context_choices choices = {0};
    conversation talk = {0};
    keyboard keys = {0};
    generation state = {.limit = INT32_MAX, .sampling = default_sampling()};
    const option options[] = {
        CONVERSATION_OPTIONS(talk),
        {0, "messages", "FILE", OPTION_TEXT, &talk.messages_file,
         "start from this JSON list of {role, content}"},
        {0, "render", NULL, OPTION_FLAG, &renders, "print the exact prompt for those, and stop"},
        {'n', "tokens", "N", OPTION_COUNT, &state.limit, "the most tokens in a reply (no limit)"},
        {'c', "context", "N", OPTION_COUNT, &choices.length, "tokens that the cache holds (4096)"},
        CONTEXT_OPTIONS(choices),
        SAMPLING_OPTIONS(state.sampling),
        {0}};
    TRY(parse_options(c, options));
    TRY(check_sampling(c, &state.sampling));
    if (renders && !talk.messages_file)
        return FAIL(c->error, CLI_USAGE, "--render needs --messages FILE");
    TRY(open_model(c));
    bp_status status = open_conversation(c, &talk);
    if (status == BP_OK)
        status = renders ? print_prompt(c, &talk) : load_context(c, &choices, 0);
    if (status == BP_OK && !renders)
        status = converse(c, &talk, &state, &keys);
    close_keyboard(&keys);
    close_conversation(&talk);
    return end_generating(c, &state, status);
}
