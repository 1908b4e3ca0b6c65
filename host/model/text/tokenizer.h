/* A tokenizer's parts, and the functions that load them. Only this folder includes it. */
#ifndef MODEL_TOKENIZER_H
#define MODEL_TOKENIZER_H

#include "text.h"
#include "vocabulary/vocabulary.h"

struct bp_tokenizer {
    const bp_model *model;
    vocabulary words;
    step_list normalizer, pre_tokenizer;
    id_list leading, trailing; /* what the post-processor puts around a text */
    int32_t bos, eos;
    bool splits_special; /* bp_tokenize reads control tokens as plain text */

    json_t *rules; /* see read_rules; null for most GGUF files. The steps point into it. */
    json_t *names; /* see named_tokens */
    char warning[256];
};

/* rules.c. A tokenizer's rules are tokenizer.json without its tokens, merges and post-processor. */
/* Null if memory ran out. */
json_t *gather_rules(const json_t *file, const json_t *settings);
/* Reads what must be known before the tokens are. */
bp_status read_rules(bp_tokenizer *tokenizer, bp_error *error);
/* Reads the rest, once spellings can be looked up. */
void read_unknown_token(bp_tokenizer *tokenizer);
bp_status read_post_processor(bp_tokenizer *tokenizer, const json_t *stage, bp_error *error);

/* special_tokens.c */
typedef struct {
    json_t *settings; /* tokenizer_config.json, as special_tokens_map.json overrides it */
    json_t *added;    /* the flags of each added token by its spelling, in the order of adding */
    json_t *names;    /* spellings by name; null for a name that the files say has no token */
} special_tokens;

/* Gathers them from all of a folder's files. Release the result even after a failure. */
bp_status read_special_tokens(const char *folder, const json_t *tokenizer_file,
                              special_tokens *result, bp_error *error);
void release_special_tokens(special_tokens *tokens);
/* A file that isn't there reads as an empty object. */
bp_status read_optional_json(const char *folder, const char *name, json_t **root, bp_error *error);

/* read_folder.c */
bp_status read_folder_tokenizer(bp_tokenizer *tokenizer, bp_error *error);

/* read_gguf.c. `pre_tokenizer` replaces the file's, unless it is null. */
bp_status read_gguf_tokenizer(bp_tokenizer *tokenizer, const char *pre_tokenizer, bp_error *error);

/* infer_steps.c. Needs the spellings, and leaves a warning in the tokenizer. */
const char *infer_pre_tokenizer(bp_tokenizer *tokenizer, bool is_named_default);

/* tokenizer.c. Does nothing for NO_TOKEN. */
bp_status name_token(bp_tokenizer *tokenizer, const char *name, int32_t id, bp_error *error);
void remove_null_names(bp_tokenizer *tokenizer);

static inline text_span span_of_json(const json_t *string) {
    const char *bytes = json_string_value(string);
    return (text_span){bytes ? bytes : "", json_string_length(string)};
}

#endif
