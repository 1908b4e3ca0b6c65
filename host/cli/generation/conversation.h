/* The messages of a chat, and the prompt that they make. */
#ifndef CLI_CONVERSATION_H
#define CLI_CONVERSATION_H

#include <backplane/engine.h>

#include "host/cli/command/command.h"

/* Any may be null. */
typedef struct {
    const char *system, *template_file, *messages_file;
    bool replaces_system; /* `system` stands in for the file's own, rather than before it */
    text_list images;     /* the paths of those for the first question */
} conversation_choices;

// clang-format off
#define CONVERSATION_OPTIONS(choices) \
    {0, "system", "TEXT", OPTION_PROMPT, &(choices).system, "the system message"}, \
    {0, "image", "FILE", OPTION_LIST, &(choices).images, \
     "show this JPEG, PNG or WebP file before the text; may be repeated"}, \
    {0, "chat-template-file", "FILE", OPTION_INPUT_FILE, &(choices).template_file, \
     "use this Jinja template, not the model's"}
// clang-format on

/* Start it zeroed, and close it even after a failure. */
typedef struct {
    char *template_source; /* null for the model's own */
    bp_chat_template *template;
    bp_engine *engine;  /* may be set, to render just as its requests do */
    json_t *variables;  /* for the template, apart from the messages */
    json_t *messages;   /* that the model sees */
    json_t *transcript; /* with those that it has forgotten */
    json_t *attached;   /* images for the next question, as its parts; may be null */

    /* What was rendered last. */
    char *json;
    const bp_prompt *prompt;
    bp_prompt *own_prompt; /* it is this one, or that request's */
    bp_request *request;
    char *warning; /* the template's latest, so that each turn doesn't repeat it */
} conversation;

/* conversation.c */

/* Reads the files. It needs no model, so a mistake in them doesn't wait for a download. */
bp_status read_conversation(const conversation_choices *choices, conversation *talk,
                            bp_error *error);
/* BP_PULL_* flags for a model that is to hold it. */
uint32_t conversation_pull_flags(const conversation *talk);
bp_status open_template(conversation *talk, const conversation_choices *choices,
                        const bp_tokenizer *tokenizer, const char *model_name, bp_error *error);
void close_conversation(conversation *talk);

/* A user's message takes the images that are attached. */
bp_status add_message(conversation *talk, const char *role, const char *text, size_t length,
                      bp_error *error);
void take_back_message(conversation *talk);
bool has_role(const json_t *message, const char *role);
bool is_system_message(const json_t *message);

/* A conversation as the library takes it, which the caller frees. Null if memory ran out. */
char *spell_conversation(json_t *variables, json_t *messages);
/* Sets talk->prompt from these messages, which may be just some of talk->messages. */
bp_status render_messages(conversation *talk, json_t *messages, bp_error *error);
/* Frees what was rendered last, as must be done before the engine is destroyed. */
void drop_prompt(conversation *talk);
/* Warns if the latest prompt leaves out part of its conversation. */
void report_omissions(conversation *talk);

/* images.c */

/* "-" is standard input. A file that isn't an image, or is plainly damaged, is refused at once. */
bp_status attach_image(conversation *talk, const char *path, bp_error *error);
bp_status attach_images(conversation *talk, const text_list *paths, bp_error *error);
/* Moves the attached images into a message of text, before that. */
bp_status take_attached(conversation *talk, json_t *message, bp_error *error);

/* forgetting.c */

/* Sets talk->prompt, with room for a reply in a context of `context_length` tokens. If need be it
 * forgets the oldest exchanges, with a warning. A failure forgets nothing. */
bp_status render_within_context(conversation *talk, size_t context_length, size_t reply_limit,
                                bp_error *error);
/* Keeps only the system messages. */
bp_status forget_all_exchanges(conversation *talk, bp_error *error);

/* saving.c */

/* Whether it is missing or empty. */
bool is_blank_file(const char *path);
/* Fails if the file can't be written, or holds anything but a conversation. */
bp_status check_saving(const char *path, bp_error *error);
/* Writes the transcript and the variables, whole or not at all. */
bp_status save_conversation(const conversation *talk, const char *path, bp_error *error);
/* Replaces them. A failure changes nothing. */
bp_status load_conversation(conversation *talk, const char *path, bp_error *error);

#endif
