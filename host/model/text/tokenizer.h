/* A tokenizer's parts, and the functions that load them. Only this folder includes it. */
#ifndef MODEL_TOKENIZER_H
#define MODEL_TOKENIZER_H

#include "text.h"
#include "vocabulary/vocabulary.h"

/* The tokens around a pair of texts. */
typedef struct {
    id_list before, between, after;
    bool has_second_type; /* tokens are of type 1 from the second text on */
} text_frame;

struct bp_tokenizer {
    const bp_model *model;
    vocabulary words;
    step_list normalizer, pre_tokenizer;
    id_list leading, trailing; /* what the post-processor puts around a text */
    text_frame pair;
    bool has_odd_pairs; /* `pair` can't describe them */
    bool cuts_left;     /* a text that is too long loses its start */
    int32_t bos, eos;
    bool splits_special; /* bp_tokenize reads control tokens as plain text */

    json_t *rules; /* see read_rules; null for most GGUF files. The steps point into it. */
    json_t *names; /* see named_tokens */
    char warning[256];
};

/* rules.c. A tokenizer's rules are tokenizer.json without its tokens, merges and post-processor. */
/* Null if memory ran out. `lowercases` adds that step before the normalizer's own. */
json_t *gather_rules(const json_t *file, const json_t *settings, bool lowercases);
/* A null `model` gives BERT's. */
void read_word_piece_rules(const json_t *model, vocabulary *words);
/* Reads what must be known before the tokens are. */
bp_status read_rules(bp_tokenizer *tokenizer, bp_error *error);
/* Reads the rest, once spellings can be looked up. */
void read_unknown_token(bp_tokenizer *tokenizer);

/* post_processors.c */
bp_status read_post_processor(bp_tokenizer *tokenizer, const json_t *stage, bp_error *error);
/* Frames a pair as BERT or RoBERTa does, with the tokens that go around one text. */
bp_status imply_pair(bp_tokenizer *tokenizer, bool is_robertas, bp_error *error);

/* tokenize.c. Adds no token around the text, and may stop once it has `enough`. `origins` may be
 * null. Free result->ids. */
bp_status tokenize_start(const bp_tokenizer *tokenizer, text_span text, const uint8_t *origins,
                         size_t enough, id_list *result, bp_error *error);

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
