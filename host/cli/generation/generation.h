/* Generating text, for `run` and `chat`. conversation.h makes the prompts for a chat. */
#ifndef CLI_GENERATION_H
#define CLI_GENERATION_H

#include "host/cli/input/input.h"
#include "host/cli/setup/setup.h"

/* Options: sampling.c */

/* Sampling options that the user doesn't give stay NAN or NOT_GIVEN, for the model to choose. */
typedef struct {
    uint32_t limit; /* of tokens in one text */
    bool ignore_eos;
    text_list stops;

    float temperature, top_p, min_p, repeat_penalty;
    uint32_t top_k;
    uint64_t seed;
} generation_choices;

// clang-format off
#define GENERATION_OPTIONS(choices) \
    {0, "stop", "TEXT", OPTION_LIST, &(choices).stops, \
     "end where this text would start; may be repeated"}, \
    {0, "temp", "T", OPTION_REAL, &(choices).temperature, \
     "temperature; 0 takes the likeliest token (the model's, or 0.8)"}, \
    {0, "top-k", "N", OPTION_COUNT, &(choices).top_k, \
     "choose among the N likeliest; 0 is all (the model's, or 40)"}, \
    {0, "top-p", "P", OPTION_REAL, &(choices).top_p, \
     "then among those that make up P of the chance (the model's, or 0.95)"}, \
    {0, "min-p", "P", OPTION_REAL, &(choices).min_p, \
     "and have P of the likeliest's chance (the model's, or 0.05)"}, \
    {0, "repeat-penalty", "R", OPTION_REAL, &(choices).repeat_penalty, \
     "discourage recent tokens; 1 is off (the model's, or 1)"}, \
    {0, "seed", "N", OPTION_SEED, &(choices).seed, \
     "repeat a run exactly; -1 picks one at random (-1)"}
// clang-format on

generation_choices default_generation(uint32_t limit);
bp_status check_generation(const generation_choices *choices, bp_error *error);
/* The user's choices come first, then the model's, then the program's. */
bp_status choose_sampling(const generation_choices *choices, const bp_model *model,
                          bp_sampler_options *sampling, bp_error *error);

/* Stop texts: stops.c */

/* How much of a growing text is sure to come before every stop. If `*is_found`, a stop starts
 * there. If not, the rest may yet become one. */
size_t length_before_stop(const text_list *stops, const char *text, size_t length, bool *is_found);

/* Generating: generator.c */

typedef enum { END_LIMIT, END_TOKEN, END_STOP, END_CONTEXT, END_INTERRUPT } end_reason;

typedef struct {
    int32_t *ids;
    size_t id_count, id_capacity;
    utf8_text text;
    size_t text_capacity;
    size_t settled; /* bytes of the text that no stop can take back, and so are printed */

    size_t cached_tokens; /* of the prompt, which the context already held */
    uint64_t prompt_ns, generation_ns;
    end_reason end;
} generated_text;

typedef struct {
    /* The caller sets these, and zeroes the rest. */
    const generation_choices *choices;
    bp_context *context;
    const bp_tokenizer *tokenizer; /* if null, ids are printed instead of text */
    bool is_chat;                  /* each text is a reply, not a continuation */
    bool prints_json;
    FILE *logits; /* gets a row for each token; may be null */

    const bp_model *model;
    bp_sampler_options sampling;
    bp_sampler *sampler;
    bp_text_stream *stream;
    int32_t stop_ids[MOST_REPEATS]; /* stops that are a single token, which may have no text */
    size_t stop_id_count;

    const int32_t *prompt;
    size_t prompt_count;
    generated_text latest;
} generator;

/* Free it even after a failure. */
bp_status start_generator(generator *writer, const bp_model *model, bp_error *error);
void free_generator(generator *writer);
/* Starts the random numbers again from the seed, and forgets the tokens that are penalised. */
bp_status reset_sampler(generator *writer, bp_error *error);

/* Continues the prompt, which must last until the result is printed. Without JSON, prints the text
 * as it comes. Ctrl-C is no failure: it ends the text with END_INTERRUPT. */
bp_status generate(generator *writer, const int32_t *prompt, size_t count, bp_error *error);
/* Prints the latest text as JSON, if that was asked for. */
bp_status print_generated_json(const generator *writer, bp_error *error);
void note_speed(const generator *writer);

#endif
