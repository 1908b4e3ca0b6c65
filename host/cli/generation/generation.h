/* Generating text with the engine, for `run` and `chat`. conversation.h holds a chat's messages,
 * and batch.h runs many prompts side by side. */
#ifndef CLI_GENERATION_H
#define CLI_GENERATION_H

#include "host/cli/input/input.h"
#include "host/cli/setup/setup.h"

/* Options: choices.c */

/* Sampling options that the user doesn't give stay NAN or NOT_GIVEN, for the model to choose. */
typedef struct {
    float temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty;
    uint32_t top_k;
    uint64_t seed; /* or ANY_SEED */
} sampling_choices;

typedef struct {
    uint32_t limit; /* of tokens in one text */
    bool ignore_eos;
    text_list stops, biases;
    uint32_t alternatives; /* NOT_GIVEN for no log-probabilities */
    const char *schema_file, *regex, *grammar_file;
    sampling_choices sampling;
} generation_choices;

// clang-format off
#define GENERATION_OPTIONS(choices) \
    {0, "stop", "TEXT", OPTION_LIST, &(choices).stops, \
     "end where this text would start; may be repeated"}, \
    {0, "json-schema", "FILE", OPTION_INPUT_FILE, &(choices).schema_file, \
     "write only JSON that fits this schema"}, \
    {0, "regex", "R", OPTION_PROMPT, &(choices).regex, \
     "or only a text that matches this regular expression"}, \
    {0, "grammar-file", "FILE", OPTION_INPUT_FILE, &(choices).grammar_file, \
     "or only a text in this GBNF grammar"}, \
    {0, "temp", "T", OPTION_REAL, &(choices).sampling.temperature, \
     "temperature; 0 takes the likeliest token (the model's, or 0.8)"}, \
    {0, "top-k", "N", OPTION_COUNT, &(choices).sampling.top_k, \
     "choose among the N likeliest; 0 is all (the model's, or 40)"}, \
    {0, "top-p", "P", OPTION_REAL, &(choices).sampling.top_p, \
     "then among those that make up P of the chance (the model's, or 0.95)"}, \
    {0, "min-p", "P", OPTION_REAL, &(choices).sampling.min_p, \
     "and have P of the likeliest's chance (the model's, or 0.05)"}, \
    {0, "repeat-penalty", "R", OPTION_REAL, &(choices).sampling.repeat_penalty, \
     "discourage recent tokens; 1 is off (the model's, or 1)"}, \
    {0, "presence-penalty", "P", OPTION_SIGNED, &(choices).sampling.presence_penalty, \
     "take P from the logits of tokens in the reply (the model's, or 0)"}, \
    {0, "frequency-penalty", "P", OPTION_SIGNED, &(choices).sampling.frequency_penalty, \
     "and P for each time that they came (the model's, or 0)"}, \
    {0, "logit-bias", "ID=B", OPTION_LIST, &(choices).biases, \
     "add B to a token's logit; -inf rules it out; may be repeated"}, \
    {0, "seed", "N", OPTION_OPEN_SEED, &(choices).sampling.seed, \
     "repeat a run exactly; -1 picks one at random (-1)"}, \
    {0, "logprobs", "N", OPTION_COUNT, &(choices).alternatives, \
     "add log-probabilities to the JSON, with the N likeliest tokens"}
// clang-format on

sampling_choices no_sampling_choices(void);
generation_choices default_generation(uint32_t limit);
void apply_sampling_choices(const sampling_choices *choices, bp_sampler_options *sampling);

/* What each request of a command starts from. Start it zeroed, and free `constraint.bytes`. */
typedef struct {
    const generation_choices *choices;
    bp_logit_bias biases[MOST_REPEATS];
    uint32_t constraint_kind;
    utf8_text constraint;

    const runner *runner;
    bp_sampler_options sampling;
} generation;

/* Checks the choices and reads their files. It needs no model, so that a mistake in them doesn't
 * wait for a download. */
bp_status read_generation(const generation_choices *choices, bool prints_json, generation *setup,
                          bp_error *error);
/* The user's choices come first, then the model's, then the program's. It refuses what the runner's
 * engine would, before that loads. */
bp_status settle_generation(generation *setup, const runner *opened, bp_error *error);
/* All but the prompt. It points into `setup`. */
bp_request_options request_options(const generation *setup);

/* One text, as its events come: texts.c */

typedef struct {
    utf8_text text;
    size_t capacity;
} growing_text;

/* Start it zeroed, and free it even after a failure. */
typedef struct {
    const runner *runner;
    bp_request *request;
    uint64_t seed;
    bool wants_no_token;

    /* The caller may set these. */
    bool prints_text;    /* as it comes */
    bool shows_progress; /* of a long prompt */
    FILE *logits;        /* gets a row for each token; may be null */

    int32_t *ids;
    size_t id_count, id_capacity;
    growing_text whole;             /* all that the model wrote */
    growing_text reasoning, answer; /* its two parts */
    growing_text arguments;         /* of the latest call */
    json_t *calls, *logprobs;       /* null if there are none */
    bp_request_event end;           /* without its text; the reason is 0 until then */
} generated_text;

/* A text to continue. An empty one gives the model's BOS token. */
bp_status tokenize_prompt(const bp_tokenizer *tokenizer, const char *text, size_t length,
                          token_list *prompt, bp_error *error);

/* Makes the request, and doesn't start it. Unlike the engine, it takes a limit of 0 at its word. */
bp_status prepare_text(generated_text *result, const runner *opened, bp_request_options options,
                       bp_error *error);
void free_generated_text(generated_text *result);

/* Takes the events of a started request until it ends, or none comes for so long. */
bp_status await_text(generated_text *result, int32_t timeout_ms, bp_error *error);
/* Starts it and awaits it, and leaves the engine idle. Ctrl-C is no failure: it ends the text with
 * BP_END_CANCELLED. */
bp_status generate(generated_text *result, bp_error *error);

/* Its result: results.c */

/* Null if memory ran out. */
json_t *json_generated(const generated_text *result);
void note_speed(const generated_text *result);
double per_second(uint64_t tokens, uint64_t ns);

#endif
