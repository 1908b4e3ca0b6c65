/* backplane chat */
#include <ctype.h>

#include "host/cli/generation/conversation.h"
#include "host/cli/generation/generation.h"
#include "models.h"

#define CHAT_HELP                                                                                  \
    "End a line with \\ to go on. /clear starts afresh, Ctrl-C stops a reply, and /exit or "       \
    "Ctrl-D leaves."

typedef struct {
    bool renders;
    conversation_choices conversation;
    context_choices context;
    generation_choices generation;
} chat_choices;

/* All that a chat opens. */
typedef struct {
    conversation talk;
    runner runner;
    generator writer;
    message_reader *reader;
    bool notes_speed;
} chat_state;

/* Replies to the last message. One that can't be answered is taken back. */
static bp_status answer(chat_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    generator *writer = &state->writer;
    size_t context_length = bp_context_about(writer->context)->length;

    bp_status status = render_within_context(talk, context_length, writer->choices->limit, error);
    if (status == BP_OK) {
        report_omissions(talk);
        status = generate(writer, talk->prompt->ids, talk->prompt->count, error);
    }
    if (status != BP_OK) {
        json_array_remove(talk->messages, json_array_size(talk->messages) - 1);
        return status;
    }

    const generated_text *reply = &writer->latest;
    TRY(print_generated_json(writer, error));
    if (reply->end == END_CONTEXT)
        note("warning: the reply filled the context; say something to go on, and the oldest "
             "messages will make room");
    if (state->notes_speed)
        note_speed(writer);

    TRY(add_message(talk, "assistant", reply->text.bytes, reply->text.length, error));
    return reply->end == END_INTERRUPT ? BP_CANCELLED : BP_OK;
}

/* The KV cache stays, as only what the next prompt shares with it is ever reused. */
static bp_status start_afresh(chat_state *state, bp_error *error) {
    TRY(forget_all_exchanges(&state->talk, error));
    TRY(reset_sampler(&state->writer, error));
    note("The conversation starts afresh.");
    return BP_OK;
}

/* A single line that starts with a /word. A path such as /etc/hosts doesn't count. */
static bool looks_like_command(utf8_text message) {
    const char *text = message.bytes;
    if (text[0] != '/' || memchr(text, '\n', message.length))
        return false;

    const char *word = text + 1;
    bool starts_well = isalpha((unsigned char)word[0]) || word[0] == '?';
    return starts_well && !memchr(word, '/', strcspn(word, " \t"));
}

static bool is_command(utf8_text message, const char *name) {
    if (!starts_with(message.bytes, name))
        return false;

    const char *rest = message.bytes + strlen(name);
    return !rest[strspn(rest, " \t")];
}

static bp_status obey_command(chat_state *state, utf8_text message, bp_error *error) {
    if (is_command(message, "/exit") || is_command(message, "/quit"))
        return CLI_DONE;
    if (is_command(message, "/clear"))
        return start_afresh(state, error);

    if (is_command(message, "/help") || is_command(message, "/?"))
        note(CHAT_HELP);
    else
        complain("unknown command '%.60s', so nothing was sent. The commands are /clear, /exit and "
                 "/help; to send such a line, start it with a space",
                 message.bytes);
    return BP_OK;
}

static bp_status take_turn(chat_state *state, bp_error *error) {
    utf8_text message;
    TRY(read_message(state->reader, &message, error));
    if (!message.length)
        return BP_OK;
    if (looks_like_command(message))
        return obey_command(state, message, error);

    TRY(add_message(&state->talk, "user", message.bytes, message.length, error));
    return answer(state, error);
}

static bool awaits_answer(const conversation *talk) {
    size_t count = json_array_size(talk->messages);
    if (!count)
        return false;

    const json_t *last = json_array_get(talk->messages, count - 1);
    return !has_role(last, "assistant") && !is_system_message(last);
}

static bp_status converse(chat_state *state, bp_error *error) {
    TRY(open_message_reader(&state->reader, error));
    bool can_retry = is_interactive(state->reader);
    if (can_retry)
        note(CHAT_HELP);

    bp_status status = BP_OK;
    if (awaits_answer(&state->talk))
        status = answer(state, error);

    for (; status != CLI_DONE; status = take_turn(state, error)) {
        /* Someone at a terminal can try again, and shouldn't lose the conversation. */
        if (can_retry && status == BP_INVALID)
            complain("%s", error->message);
        else if (!can_retry || status != BP_CANCELLED)
            TRY(status);
    }
    return BP_OK;
}

static bp_status open_text_tools(const command_line *line, const chat_choices *choices,
                                 chat_state *state, bp_error *error) {
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));
    return open_template(&state->talk, &choices->conversation, state->runner.tokenizer,
                         line->model_name, error);
}

static bp_status hold_chat(const command_line *line, const chat_choices *choices, chat_state *state,
                           bp_error *error) {
    runner *opened = &state->runner;
    TRY(read_conversation(&choices->conversation, &state->talk, error));
    TRY(open_runner(line, &choices->context, conversation_pull_flags(&state->talk), opened, error));
    TRY(open_text_tools(line, choices, state, error));
    TRY(create_context(opened, 0, error));

    state->writer = (generator){.choices = &choices->generation,
                                .context = opened->context,
                                .tokenizer = opened->tokenizer,
                                .is_chat = true,
                                .prints_json = line->json};
    TRY(start_generator(&state->writer, opened->model, error));
    TRY(load_context(opened, error));
    return converse(state, error);
}

static bp_status print_prompt(const command_line *line, const chat_choices *choices,
                              chat_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    TRY(read_conversation(&choices->conversation, talk, error));
    TRY(open_model(line->model_name, BP_PULL_NO_WEIGHTS, &state->runner.model, error));
    TRY(open_text_tools(line, choices, state, error));

    TRY(render_messages(talk, talk->messages, error));
    report_omissions(talk);
    report_unread_input();

    const bp_prompt *prompt = talk->prompt;
    if (!line->json)
        return print_exact(prompt->text, prompt->length, error);
    return print_json(json_pack("{so so}", "text", json_bytes(prompt->text, prompt->length),
                                "prompt_ids", json_ids(prompt->ids, prompt->count)),
                      error);
}

static bp_status read_choices(command_line *line, chat_choices *choices, bp_error *error) {
    const option options[] = {CONVERSATION_OPTIONS(choices->conversation),
                              {0, "messages", "FILE", OPTION_INPUT_FILE,
                               &choices->conversation.messages_file,
                               "start from this JSON list of {role, content}"},
                              {0, "render", NULL, OPTION_FLAG, &choices->renders,
                               "print the exact prompt for those, and stop"},
                              PRE_TOKENIZER_OPTION(choices->context.pre_tokenizer),
                              {'n', "tokens", "N", OPTION_LIMIT, &choices->generation.limit,
                               "the most tokens in a reply; -1 is no limit (-1)"},
                              {'c', "context", "N", OPTION_COUNT, &choices->context.length,
                               "tokens that the cache holds (4096)"},
                              CONTEXT_OPTIONS(choices->context),
                              GENERATION_OPTIONS(choices->generation),
                              {0}};
    TRY(parse_options(line, options, error));

    if (choices->renders && !choices->conversation.messages_file)
        return FAIL(error, CLI_USAGE, "--render needs --messages FILE");
    return check_generation(&choices->generation, error);
}

static bp_status chat(command_line *line, bp_error *error) {
    chat_choices choices = {.generation = default_generation(NO_LIMIT)};
    TRY(read_choices(line, &choices, error));

    chat_state state = {.notes_speed = line->verbose};
    bp_status status;
    if (choices.renders)
        status = print_prompt(line, &choices, &state, error);
    else
        status = hold_chat(line, &choices, &state, error);

    close_message_reader(state.reader);
    free_generator(&state.writer);
    close_conversation(&state.talk);
    close_runner(&state.runner);
    return status;
}

const command chat_command = {
    .name = "chat",
    .operands = "MODEL",
    .summary = "hold a conversation",
    .run = chat,
    .uses_devices = true,
};
