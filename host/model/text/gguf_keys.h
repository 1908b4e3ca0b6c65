/* The GGUF keys that both reading and writing know. docs/text.md describes those of our own. */
#ifndef TEXT_GGUF_KEYS_H
#define TEXT_GGUF_KEYS_H

#include "vocabulary/vocabulary.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

#define RULES_KEY "backplane.tokenizer.rules"
#define NAMES_KEY "backplane.tokenizer.named_tokens"
#define MERGES_KEY "backplane.tokenizer.merge_ids"
#define ADDED_KEY "backplane.tokenizer.added_ids"
#define LEADING_KEY "backplane.tokenizer.leading_ids"
#define TRAILING_KEY "backplane.tokenizer.trailing_ids"
#define PAIR_KEY "backplane.tokenizer.pair_ids"
#define ENDS_KEY "backplane.tokenizer.end_ids"
/* Stands in for the rules in files that have none. It is read, but not written. */
#define PREFIX_KEY "backplane.tokenizer.space_prefix_rule"

/* These stand among the ids of PAIR_KEY for the texts. An empty list means pairs that are odd. */
enum { FIRST_TEXT = -1, SECOND_TEXT = -2, SECOND_TEXT_OF_TYPE_1 = -3 };

#define CHARACTER_MAP_KEY "tokenizer.ggml.precompiled_charsmap"
#define LOWERCASE_KEY "tokenizer.ggml.normalizer.lowercase"
#define STRIP_ACCENTS_KEY "tokenizer.ggml.normalizer.strip_accents"

/* Each lists the tokens that have a flag. */
static const struct {
    const char *key;
    unsigned flag;
} flag_keys[] = {{ENDS_KEY, TOKEN_ENDS},
                 {"backplane.tokenizer.strip_left_ids", TOKEN_STRIPS_LEFT},
                 {"backplane.tokenizer.strip_right_ids", TOKEN_STRIPS_RIGHT},
                 {"backplane.tokenizer.single_word_ids", TOKEN_SINGLE_WORD},
                 {"backplane.tokenizer.normalized_ids", TOKEN_NORMALIZED},
                 {"backplane.tokenizer.mergeable_ids", TOKEN_MERGEABLE}};

/* The named tokens that GGUF has keys for. "seperator" is the format's own spelling. */
static const struct {
    const char *name, *key;
} name_keys[] = {{"bos_token", "tokenizer.ggml.bos_token_id"},
                 {"eos_token", "tokenizer.ggml.eos_token_id"},
                 {"unk_token", "tokenizer.ggml.unknown_token_id"},
                 {"pad_token", "tokenizer.ggml.padding_token_id"},
                 {"sep_token", "tokenizer.ggml.seperator_token_id"},
                 {"mask_token", "tokenizer.ggml.mask_token_id"}};

#endif
