/* backplane chat */
#include <ctype.h>
#include <limits.h>

#include "host/cli/generation/conversation.h"
#include "host/cli/generation/generation.h"
#include "models.h"

#define CHAT_HELP                                                                                  \
    "End a line with \\ to go on. /clear starts afresh, /save FILE and /load FILE keep a "         \
    "conversation,\n/image FILE goes with the next message, Ctrl-C stops a reply, and /exit or "   \
    "Ctrl-D leaves."

typedef struct {
    bool renders;
    const char *kept_path; /* of --conversation */
    conversation_choices conversation;
    context_choices context;
    generation_choices generation;
} chat_choices;

/* All that a chat opens. */
typedef struct {
    const command_line *line;
    const char *kept_path; /* is saved after each reply; may be null */
    conversation talk;
    runner runner;
    generation setup;
    uint64_t random; /* the next reply's seed */
    generated_text reply;
    message_reader *reader;
} chat_state;

static bp_status generate_reply(chat_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    size_t context_length = bp_engine_about(state->runner.engine)->length;
    TRY(render_within_context(talk, context_length, state->setup.choices->limit, error));
    report_omissions(talk);

    bp_sampler_options sampling = state->setup.sampling;
    sampling.seed = state->random;
    bp_request_options options = request_options(&state->setup);
    options.conversation = talk->json;
    options.sampling = &sampling;

    generated_text *reply = &state->reply;
    free_generated_text(reply);
    *reply = (generated_text){.prints_text = !state->line->json, .shows_progress = true};
    TRY(prepare_text(reply, &state->runner, options, error));
    TRY(generate(reply, error));

    /* One seed serves the whole chat: the next reply draws where this one left off. */
    reply->seed = state->setup.sampling.seed;
    for (size_t i = 0; i < reply->id_count; i++)
        next_random(&state->random);
    return BP_OK;
}

/* Someone at a terminal can save it elsewhere, and shouldn't lose the conversation. */
static bp_status forgive_at_terminal(const chat_state *state, bp_status status,
                                     const bp_error *error) {
    if (status == BP_OK || !is_interactive(state->reader))
        return status;

    complain("%s", error->message);
    return BP_OK;
}

/* Replies to the last message. One that can't be answered is taken back. */
static bp_status answer(chat_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    bp_status status = generate_reply(state, error);
    if (status != BP_OK) {
        take_back_message(talk);
        return status;
    }

    const generated_text *reply = &state->reply;
    TRY(add_message(talk, "assistant", reply->whole.text.bytes, reply->whole.text.length, error));
    if (state->line->json)
        TRY(print_json(json_generated(reply), error));
    if (reply->end.reason == BP_END_FULL)
        note("warning: the reply filled the context; say something to go on, and the oldest "
             "messages will make room");
    if (state->line->verbose)
        note_speed(reply);

    if (state->kept_path)
        TRY(forgive_at_terminal(state, save_conversation(talk, state->kept_path, error), error));
    return reply->end.reason == BP_END_CANCELLED ? BP_CANCELLED : BP_OK;
}

static bp_status answer_if_asked(chat_state *state, bp_error *error) {
    const json_t *messages = state->talk.messages;
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (!last || has_role(last, "assistant") || is_system_message(last))
        return BP_OK;

    if (json_is_string(json_object_get(last, "content")))
        TRY(take_attached(&state->talk, (json_t *)last, error));
    return answer(state, error);
}

/* The file of --conversation holds another conversation from here on, which isn't to be lost. */
static void stop_saving(chat_state *state) {
    if (!state->kept_path || is_blank_file(state->kept_path))
        return;

    complain("%s keeps the conversation so far; to keep the new one, type /save FILE",
             state->kept_path);
    state->kept_path = NULL;
}

/* The KV cache stays, as only what the next prompt shares with it is ever reused. */
static bp_status start_afresh(chat_state *state, bp_error *error) {
    TRY(forget_all_exchanges(&state->talk, error));
    state->random = state->setup.sampling.seed;
    note("The conversation starts afresh.");
    stop_saving(state);
    return BP_OK;
}

static bp_status save_to(chat_state *state, const char *path, bp_error *error) {
    TRY(check_saving(path, error));
    TRY(save_conversation(&state->talk, path, error));
    note("Saved %zu messages in %s.", json_array_size(state->talk.transcript), path);
    return BP_OK;
}

static bp_status load_from(chat_state *state, const char *path, bp_error *error) {
    TRY(load_conversation(&state->talk, path, error));
    state->random = state->setup.sampling.seed;
    note("Loaded %zu messages from %s.", json_array_size(state->talk.transcript), path);
    stop_saving(state);
    return BP_OK;
}

static bp_status show_image(chat_state *state, const char *path, bp_error *error) {
    if (!bp_engine_about(state->runner.engine)->image_encoder)
        return FAIL(error, BP_UNSUPPORTED, "the model takes no images; --image would say why");

    TRY(attach_image(&state->talk, path, error));
    note("The image goes with your next message.");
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

/* Whether the line is this command and then a file's name, which may have spaces in it. */
static bool names_file(utf8_text message, const char *name, char path[PATH_MAX]) {
    size_t length = strlen(name);
    if (!starts_with(message.bytes, name) || !isblank((unsigned char)message.bytes[length]))
        return false;

    const char *start = message.bytes + length + strspn(message.bytes + length, " \t");
    const char *end = message.bytes + message.length;
    while (end > start && isblank((unsigned char)end[-1]))
        end--;

    /* A file that is dropped on a terminal comes in quotes. */
    if (end - start >= 2 && (*start == '"' || *start == '\'') && end[-1] == *start) {
        start++;
        end--;
    }

    const char *home = "";
    if (starts_with(start, "~/") && getenv("HOME")) {
        home = getenv("HOME");
        start++;
    }
    format_into(path, PATH_MAX, "%s%.*s", home, (int)(end - start), start);
    return *path && strcmp(path, "-") != 0;
}

static bp_status obey_command(chat_state *state, utf8_text message, bp_error *error) {
    if (is_command(message, "/exit") || is_command(message, "/quit"))
        return CLI_DONE;
    if (is_command(message, "/clear"))
        return start_afresh(state, error);

    char path[PATH_MAX];
    if (names_file(message, "/save", path))
        return forgive_at_terminal(state, save_to(state, path, error), error);
    if (names_file(message, "/image", path))
        return forgive_at_terminal(state, show_image(state, path, error), error);
    if (names_file(message, "/load", path)) {
        TRY(forgive_at_terminal(state, load_from(state, path, error), error));
        return answer_if_asked(state, error);
    }

    if (is_command(message, "/help") || is_command(message, "/?"))
        note(CHAT_HELP);
    else
        complain(
            "unknown command '%.60s', so nothing was sent. The commands are /clear, /save FILE, "
            "/load FILE, /image FILE, /exit and /help; to send such a line, start it with a space",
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

static bp_status converse(chat_state *state, bp_error *error) {
    TRY(open_message_reader(&state->reader, error));
    bool can_retry = is_interactive(state->reader);
    if (can_retry)
        note(CHAT_HELP);

    bp_status status = answer_if_asked(state, error);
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
    TRY(read_generation(&choices->generation, line->json, &state->setup, error));
    TRY(read_conversation(&choices->conversation, &state->talk, error));
    if (state->kept_path)
        TRY(check_saving(state->kept_path, error));

    TRY(open_runner(line, &choices->context, conversation_pull_flags(&state->talk), opened, error));
    TRY(open_text_tools(line, choices, state, error));
    opened->options.chat = state->talk.template;
    if (choices->conversation.images.count)
        opened->options.flags |= BP_ENGINE_IMAGES;
    TRY(add_engine(opened, 0, error));
    state->talk.engine = opened->engine;

    TRY(settle_generation(&state->setup, opened, error));
    state->random = state->setup.sampling.seed;
    TRY(load_engine(opened, error));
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
                              {0, "conversation", "FILE", OPTION_TEXT, &choices->kept_path,
                               "resume this file, if it exists, and save each reply in it"},
                              {0, "render", NULL, OPTION_FLAG, &choices->renders,
                               "print the exact prompt for those, and stop"},
                              PRE_TOKENIZER_OPTION(choices->context.pre_tokenizer),
                              {'n', "tokens", "N", OPTION_LIMIT, &choices->generation.limit,
                               "the most tokens in a reply; -1 is no limit (-1)"},
                              CONTEXT_LENGTH_OPTION(choices->context),
                              CONTEXT_OPTIONS(choices->context),
                              COMPANION_OPTIONS(choices->context),
                              GENERATION_OPTIONS(choices->generation),
                              {0}};
    TRY(parse_options(line, options, error));

    conversation_choices *talk = &choices->conversation;
    if (choices->kept_path && strcmp(choices->kept_path, "-") == 0)
        return FAIL(error, CLI_USAGE, "--conversation takes a file that can be written, not -");
    if (choices->kept_path && !is_blank_file(choices->kept_path)) {
        if (talk->messages_file)
            return FAIL(error, CLI_USAGE,
                        "%s already holds a conversation, so leave --messages out to resume it",
                        choices->kept_path);
        talk->messages_file = choices->kept_path;
        talk->replaces_system = true;
    }

    if (choices->renders && talk->images.count)
        return FAIL(error, CLI_USAGE,
                    "--render shows only the messages of --messages, not --image");
    if (choices->renders && !talk->messages_file)
        return FAIL(error, CLI_USAGE, "--render needs --messages FILE");
    return BP_OK;
}

static bp_status chat(command_line *line, bp_error *error) {
    chat_choices choices = {.generation = default_generation(NO_LIMIT)};
    TRY(read_choices(line, &choices, error));

    chat_state state = {.line = line, .kept_path = choices.kept_path};
    bp_status status;
    if (choices.renders)
        status = print_prompt(line, &choices, &state, error);
    else
        status = hold_chat(line, &choices, &state, error);

    close_message_reader(state.reader);
    free_generated_text(&state.reply);
    drop_prompt(&state.talk);
    close_engine(&state.runner);
    free(state.setup.constraint.bytes);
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
