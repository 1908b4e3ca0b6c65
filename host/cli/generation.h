/* Sampling a text from the context and printing it, for `run` and `chat`. */
#ifndef CLI_GENERATION_H
#define CLI_GENERATION_H

#include "cli.h"

typedef struct {
    uint32_t limit;
    bool ignore_eos;
    const char *logits_path;
    bp_sampler_options sampling;

    FILE *logits_file;
    bp_sampler *sampler;
    bp_text_stream *stream;
    /* Of the latest text. */
    int32_t *ids;
    size_t id_count, id_capacity;
    char *text;
    size_t text_length, text_capacity;
    size_t reused;    /* tokens of the prompt that the context already held */
    const char *stop; /* why it ended */
    uint64_t prompt_ns, generation_ns;
} generation;

// clang-format off
#define SAMPLING_OPTIONS(s) \
    {0, "temp", "T", OPTION_REAL, &(s).temperature, "temperature; 0 takes the likeliest token (0.8)"}, \
    {0, "top-k", "N", OPTION_COUNT, &(s).top_k, "choose among the N likeliest; 0 is all (40)"}, \
    {0, "top-p", "P", OPTION_REAL, &(s).top_p, "then among those that make up P of the chance (0.95)"}, \
    {0, "min-p", "P", OPTION_REAL, &(s).min_p, "and have P of the likeliest's chance (0.05)"}, \
    {0, "repeat-penalty", "R", OPTION_REAL, &(s).repeat_penalty, "discourage the last 64 tokens; 1 is off (1)"}, \
    {0, "seed", "N", OPTION_SEED, &(s).seed, "repeat a run exactly (random)"}
// clang-format on

bp_sampler_options default_sampling(void);
bp_status check_sampling(cli *c, bp_sampler_options *sampling);
/* Once the context is loaded. End it even after a failure; that passes `status` on. */
bp_status start_generating(cli *c, generation *state);
bp_status end_generating(cli *c, generation *state, bp_status status);
/* Continues c->ids, and prints the result. After Ctrl-C it prints what there is, and says so. */
bp_status generate(cli *c, generation *state);
void note_speed(cli *c, const generation *state);

/* conversation.c */
typedef struct {
    const char *system, *template_file, *messages_file;
    json_t *root; /* the template's variables */
    json_t *messages;
    bp_chat_template *chat;
    bp_prompt *prompt;
} conversation;

// clang-format off
#define CONVERSATION_OPTIONS(talk) \
    {0, "system", "TEXT", OPTION_TEXT, &(talk).system, "the system message"}, \
    {0, "chat-template-file", "FILE", OPTION_TEXT, &(talk).template_file, "use this Jinja template, not the model's"}
// clang-format on

/* Once the model is open. Close it even after a failure. */
bp_status open_conversation(cli *c, conversation *talk);
void close_conversation(conversation *talk);
bp_status add_message(cli *c, conversation *talk, const char *role, const char *text,
                      size_t length);
/* Fills talk->prompt and c->ids. */
bp_status render_conversation(cli *c, conversation *talk);

#endif
