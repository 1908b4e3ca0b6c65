/* What happens to text before it meets the vocabulary. A tokenizer's normalizer and pre-tokenizer
 * are each a list of steps. A step takes a piece of text, and either rewrites it or splits it. */
#ifndef TEXT_STEPS_H
#define TEXT_STEPS_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "characters.h"

#define MOST_STEPS_IN_LIST 16

/* Patterns that tokenizer.json implies and GGUF's names stand for. */
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION_PATTERN "[\\p{P}$+<=>^`|~]"

typedef enum {
    STEP_PREFIX,      /* puts `text` in front, as `prefix_rule` says */
    STEP_REPLACE,     /* replaces each match with `text` */
    STEP_NORMALIZE,   /* to the Unicode form that `composes` and `is_compatible` name */
    STEP_LOWERCASE,   /* character by character */
    STEP_CLEAN,       /* as BERT does; see `drops_controls` and `parts_ideographs` */
    STEP_MAP,         /* by SentencePiece's `map` */
    STEP_SPELL_BYTES, /* as a byte-level vocabulary spells them */
    STEP_SPLIT        /* at matches, as `behavior` says */
} step_kind;

/* Which pieces get a prefix. GGUF files hold these numbers. */
typedef enum {
    PREFIX_NEVER,
    PREFIX_ALWAYS,
    PREFIX_IF_MISSING,
    PREFIX_FIRST_IF_MISSING /* only the piece that starts the whole text */
} prefix_rule;

/* What becomes of the matches of a split. */
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_CONTIGUOUS,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT
} split_behavior;

typedef struct {
    step_kind kind;
    const char *pattern; /* in Oniguruma's syntax, which tokenizer.json uses */
    bool is_literal;     /* the pattern is plain text */
    pcre2_code *compiled;
    const char *text;
    prefix_rule prefix_rule;
    split_behavior behavior;
    bool inverts; /* the gaps count as the matches */
    bool composes, is_compatible;
    bool drops_controls, parts_ideographs;
    uint8_t *map; /* the list owns it */
    size_t map_bytes;
} step;

/* Starts zeroed. Threads may share one that is complete. */
typedef struct {
    step steps[MOST_STEPS_IN_LIST];
    size_t count;
} step_list;

/* Compiles the step's pattern. Its strings must outlive the list. */
bp_status add_step(step_list *list, step added, bp_error *error);
void free_steps(step_list *list);
/* The first of that kind, or null. */
const step *find_step(const step_list *list, step_kind kind);

/* SentencePiece's way with spaces: marks them, and puts one in front as the rule says. */
bp_status add_space_marking(step_list *list, prefix_rule rule, bp_error *error);
/* Starts a new piece at each mark for a space. */
bp_status add_split_at_marks(step_list *list, bp_error *error);
/* Splits at blanks, and drops them. */
bp_status add_split_at_blanks(step_list *list, bp_error *error);
/* It copies the map, which is a precompiled_charsmap. */
bp_status add_character_map(step_list *list, text_span map, bp_error *error);

typedef struct {
    bool drops_controls, parts_ideographs, strips_accents, lowercases;
} bert_normalizer;

bp_status add_bert_normalizer(step_list *list, bert_normalizer parts, bp_error *error);
/* Splits at blanks, and makes each punctuation mark a piece. */
bp_status add_bert_split(step_list *list, bp_error *error);

typedef struct {
    text_span text;
    const uint8_t *origins; /* a text_origin for each byte, or null; steps carry them along */
    size_t first_bytes;     /* a part that begins within this many bytes starts the whole text */
} piece;

static inline piece part_of_piece(piece whole, size_t start, size_t end) {
    return (piece){.text = {whole.text.bytes + start, end - start},
                   .origins = whole.origins ? whole.origins + start : NULL,
                   .first_bytes = whole.first_bytes - MIN(whole.first_bytes, start)};
}

/* Gets each piece that comes out of the last step. None is empty, or valid after the call. */
typedef bp_status piece_receiver(void *user, piece result);

/* The working memory for running one list, on one thread. */
typedef struct step_runner step_runner;

/* `whole_text` is the text whose pieces will be run, and sets the limits on time and memory. */
bp_status create_step_runner(const step_list *list, text_span whole_text, piece_receiver *receive,
                             void *user, step_runner **runner, bp_error *error);
void destroy_step_runner(step_runner *runner);
/* Fails into the error that the runner was made with. */
bp_status run_steps(step_runner *runner, piece input);

/* Add the steps of a stage of tokenizer.json, which must outlive the list. */
bp_status read_normalizer(const json_t *stage, step_list *list, bp_error *error);
bp_status read_pre_tokenizer(const json_t *stage, step_list *list, bp_error *error);

/* What a name in tokenizer.ggml.pre says, besides its steps. */
enum {
    TAKES_WHOLE_PIECES = 1, /* a piece that is a token skips merging */
    ADDS_BOS = 2,           /* unless the file says otherwise */
    ALWAYS_ADDS_BOS = 4
};

/* Adds the steps that a GGUF name stands for. */
bp_status add_named_steps(const char *name, step_list *normalizer, step_list *pre_tokenizer,
                          unsigned *traits, bp_error *error);
/* Finds GGUF's name for byte-level steps. False if it has none. */
bool name_steps(const step_list *normalizer, const step_list *pre_tokenizer,
                bool takes_whole_pieces, text_span *name);

#endif
