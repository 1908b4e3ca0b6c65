/* One tokenizer serves both families. Text is cut at added tokens, then by the pre-tokenizer's
 * patterns; each piece starts as bytes (byte-level BPE) or characters (SentencePiece), and
 * neighbours merge, best first. Tokens are kept as the bytes that they stand for. */
#ifndef MODEL_TOKENIZER_H
#define MODEL_TOKENIZER_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "host/model/files/files.h"

#define MOST_PATTERNS 8
#define LONGEST_TOKEN 4096
#define SENTENCEPIECE_SPACE "\xe2\x96\x81"
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "[\\p{P}$+<=>^`|~]"
/* Starts a pattern that follows the byte-level step, and so sees bytes as Latin-1. */
#define ON_BYTES "(?#bytes)"

/* Numbered as in GGUF; 0 is a gap in the ids. */
enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_ADDED, TOKEN_UNUSED, TOKEN_BYTE };

typedef struct {
    uint32_t offset; /* into the text of all tokens */
    uint32_t length;
    float score;
    uint8_t kind;
    bool is_end;
    bool steers;                    /* text in a message must never become this token */
    bool strips_left, strips_right; /* an added token that swallows the blanks beside it */
} token;

typedef struct {
    int32_t left, right, result;
    uint32_t rank; /* from 1; 0 marks a free slot */
} merge_rule;

/* Which stretches of text between added tokens get a space in front. Files hold these numbers. */
typedef enum {
    PREFIX_NEVER,
    PREFIX_ALWAYS,
    PREFIX_UNLESS_SPACED,
    PREFIX_FIRST_UNLESS_SPACED
} prefix_rule;

struct bp_tokenizer {
    const bp_model *model;
    const char *chosen_pre_tokenizer; /* while loading */
    char warning[256];
    token *tokens;
    size_t token_count;
    char *text;
    size_t text_length, text_capacity;
    size_t longest;
    int32_t *index; /* a hash table of normal tokens by their bytes: id + 1 */
    size_t index_mask;
    merge_rule *merges; /* a hash table; without it, scores decide */
    size_t merge_mask;
    int32_t *added;          /* sorted by their bytes */
    size_t added_start[257]; /* by first byte */
    int32_t byte_tokens[256];

    bool byte_level;
    bool whole_pieces_first; /* a piece that is a token skips merging */
    bool composes;           /* text is normalised to NFC */
    bool marks_spaces;       /* before the pre-tokenizer, which then finds none */
    bool adds_bos;
    prefix_rule prefix;
    pcre2_code *patterns[MOST_PATTERNS];
    char *pattern_texts[MOST_PATTERNS];
    size_t pattern_count;
    int32_t bos, eos, unknown, padding;
};

/* vocabulary.c. Loaders size the vocabulary, set each token, index, and then add merges. */
bp_status size_vocabulary(bp_tokenizer *tokenizer, uint64_t count, bp_error *error);
/* `spelling` is as files write it. */
bp_status set_token(bp_tokenizer *tokenizer, size_t id, text_span spelling, int kind,
                    bp_error *error);
bp_status index_vocabulary(bp_tokenizer *tokenizer, uint64_t merge_count, bp_error *error);
void add_merge(bp_tokenizer *tokenizer, text_span left, text_span right, uint32_t rank);
/* The same for "left right". */
void add_merge_line(bp_tokenizer *tokenizer, text_span line, uint32_t rank);
bp_status add_pattern(bp_tokenizer *tokenizer, const char *pattern, bp_error *error);
/* -1 unless `id` is a token's. */
int32_t checked_token(const bp_tokenizer *tokenizer, double id);
void mark_end(bp_tokenizer *tokenizer, double id);
/* -1 or null if there is none. */
int32_t find_token(const bp_tokenizer *tokenizer, const char *bytes, size_t length);
const merge_rule *find_merge(const bp_tokenizer *tokenizer, int32_t left, int32_t right);

/* The code point that spells a byte in a byte-level file. */
int32_t code_of_byte(uint8_t byte);

/* pre_tokenizers.c */
bp_status use_pre_tokenizer(bp_tokenizer *tokenizer, const char *name, bp_error *error);
/* Null if GGUF has no name for its steps. */
const char *name_pre_tokenizer(const bp_tokenizer *tokenizer);

/* tokenize.c. Bytes that `is_plain` marks, if it is given, take no part in a control token. */
bp_status tokenize_marked(const bp_tokenizer *tokenizer, text_span text, const bool *is_plain,
                          uint32_t flags, int32_t **ids, size_t *count, bp_error *error);

/* chat.c. BP_NOT_FOUND if the model has none. */
bp_status find_chat_template(const bp_model *model, char **source, bp_error *error);

/* Keys of our own, for what GGUF's can't say. The first holds a prefix_rule, and the others ids. */
#define PREFIX_KEY "backplane.tokenizer.space_prefix_rule"
#define END_KEY "backplane.tokenizer.end_ids"
#define STRIPS_LEFT_KEY "backplane.tokenizer.strip_left_ids"
#define STRIPS_RIGHT_KEY "backplane.tokenizer.strip_right_ids"

bp_status load_gguf_vocabulary(bp_tokenizer *tokenizer, const bp_model *model, bp_error *error);
bp_status load_json_vocabulary(bp_tokenizer *tokenizer, const bp_model *model, bp_error *error);

#endif
