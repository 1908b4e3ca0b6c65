/* Opens a model, its tokenizer and an engine as a command line asks, and guards their files. */
#ifndef CLI_SETUP_H
#define CLI_SETUP_H

#include <backplane/engine.h>

#include "host/cli/command/command.h"

/* Models: model.c */

/* Downloads an hf: name, with a progress bar. `flags` are BP_PULL_*. Free *path with bp_free. */
bp_status pull_model(const char *name, uint32_t flags, char **path, bp_error *error);
/* Opens a path, or downloads the parts of an hf: name that `pull_flags` ask for. */
bp_status open_model(const char *name, uint32_t pull_flags, bp_model **model, bp_error *error);

/* Free `ids` with bp_free. */
typedef struct {
    int32_t *ids;
    size_t count;
} token_list;

/* Drafts: drafts.c */

/* Start it zeroed, and close it even after a failure, once no engine uses it. */
typedef struct {
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_engine *engine; /* null unless --draft names a model */
} draft_model;

// clang-format off
#define DRAFT_OPTION(choice) \
    {0, "draft", "SOURCE", OPTION_TEXT, &(choice), \
     "guess tokens ahead: auto, none, lookup or a smaller MODEL (auto)"}
// clang-format on

/* In both, `choice` may be null. */
uint32_t draft_flags(const char *choice);
/* Loads the smaller model, if one is named, for an engine with the options `larger`. */
bp_status open_draft_model(bp_host *host, const char *choice, const bp_engine_options *larger,
                           draft_model *small, bp_error *error);
void close_draft_model(draft_model *small);

/* A model in use: runner.c */

/* A zero or a null leaves the choice to the library. */
typedef struct {
    uint32_t length, batch, image_tokens;
    bool no_mmap, all_logits;
    const char *precision, *cache, *pre_tokenizer, *draft, *projector;
    text_list adapters;
} context_choices;

// clang-format off
#define CONTEXT_LENGTH_OPTION(choices) \
    {'c', "context", "N", OPTION_COUNT, &(choices).length, \
     "the most tokens in a text (the trained length, or what fits)"}
#define IMAGE_TOKENS_OPTION(count) \
    {0, "image-tokens", "N", OPTION_COUNT, &(count), \
     "shrink each image to at most N tokens (the model's limit)"}
#define COMPANION_OPTIONS(choices) \
    {0, "lora", "PATH", OPTION_LIST, &(choices).adapters, \
     "apply this adapter, a PEFT folder or a GGUF file"}, \
    {0, "mmproj", "FILE", OPTION_INPUT_FILE, &(choices).projector, \
     "a GGUF model's image encoder (the one beside it)"}, \
    IMAGE_TOKENS_OPTION((choices).image_tokens), \
    DRAFT_OPTION((choices).draft)
#define NO_MMAP_OPTION(choices) \
    {0, "no-mmap", NULL, OPTION_FLAG, &(choices).no_mmap, \
     "copy every weight, rather than use the mapped file"}

#define PRECISION_OPTION(choices) \
    {0, "precision", "P", OPTION_TEXT, &(choices).precision, \
     "lowest precision of activations: auto, f32, f16 or q8"}

#define CONTEXT_OPTIONS(choices) \
    {'b', "batch", "N", OPTION_COUNT, &(choices).batch, \
     "tokens computed at once (512, or more if weights stream)"}, \
    NO_MMAP_OPTION(choices), \
    {0, "cache-type", "T", OPTION_TEXT, &(choices).cache, \
     "keep keys and values as f16 or q8_0 (f16)"}, \
    PRECISION_OPTION(choices)
// clang-format on

/* Checks the choices. It leaves the other options zero. */
bp_status choose_engine_options(const context_choices *choices, bp_engine_options *options,
                                bp_error *error);
/* For what neither the user nor the model chooses. It has no seed. */
bp_sampler_options default_sampling(void);

/* A model on a host's devices. Start it zeroed, and close it even after a failure. */
typedef struct {
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer; /* for a command that opens one */
    bp_adapter *adapter;     /* null without --lora */
    const char *draft_choice;
    draft_model small;
    bp_engine *engine;
    bp_engine_options options; /* for one sequence, unless the command changes them */
} runner;

/* Checks the choices, and opens the host and the model. */
bp_status open_runner(const command_line *line, const context_choices *choices, uint32_t pull_flags,
                      runner *opened, bp_error *error);
/* If no length was chosen, chooses `most` tokens, or the trained length if that is less. */
bp_status shorten_context(runner *opened, uint64_t most, bp_error *error);
/* Loads nothing yet but a model for drafts. If no length was chosen, and fewer than `wanted_length`
 * tokens fit, the context grows to hold them all the same, as far as the model's training allows.
 */
bp_status add_engine(runner *opened, uint64_t wanted_length, bp_error *error);
/* Loads the weights, and notes where they went. */
bp_status load_engine(const runner *opened, bp_error *error);
/* For a command whose template must outlive the engine, and not the tokenizer. */
void close_engine(runner *opened);
void close_runner(runner *opened);

/* `pre_tokenizer` is null unless this option is given. Prints the tokenizer's warning, if any. */
bp_status open_tokenizer(runner *opened, const char *pre_tokenizer, bp_error *error);
// clang-format off
#define PRE_TOKENIZER_OPTION(name) \
    {0, "pre-tokenizer", "NAME", OPTION_TEXT, &(name), "replace a GGUF file's tokenizer.ggml.pre"}
// clang-format on

/* The names of the devices that hold weights or have computed. Null if memory ran out. */
json_t *json_devices_used(bp_engine *engine);

/* Outputs: outputs.c */

/* Fails if writing `outputs` would replace one another or a file that the command reads, under any
 * name or link. Those with a null path are skipped. `host` may be null. */
bp_status check_outputs(const command_line *line, const bp_host *host, const bp_model *model,
                        const named_file *outputs, size_t count, bp_error *error);
/* Likewise, also for a runner's adapter, image encoder and model for drafts. */
bp_status check_runner_outputs(const command_line *line, const runner *opened,
                               const named_file *outputs, size_t count, bp_error *error);
bp_status check_images_stay(const text_list *images, const named_file *outputs, size_t count,
                            bp_error *error);

#endif
