/* A tokenizer's tokens and merges, and the two ways that text becomes tokens: added tokens are
 * searched for as they are spelled, and all other text is cut by the vocabulary's method. */
#ifndef TEXT_VOCABULARY_H
#define TEXT_VOCABULARY_H

#include "host/model/text/steps/steps.h"
#include "origin.h"

#define LONGEST_TOKEN 4096
#define MOST_MERGES (1 << 24)
#define NO_TOKEN (-1)

/* Numbered as in GGUF. */
typedef enum {
    TOKEN_MISSING, /* a gap in the ids */
    TOKEN_NORMAL,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL, /* an added token that is special */
    TOKEN_ADDED,
    TOKEN_UNUSED,
    TOKEN_BYTE
} token_kind;

enum {
    TOKEN_MERGEABLE = 1 << 0,    /* the vocabulary's method may give it */
    TOKEN_STRIPS_LEFT = 1 << 1,  /* it swallows the blanks before it */
    TOKEN_STRIPS_RIGHT = 1 << 2, /* it swallows the blanks after it */
    TOKEN_SINGLE_WORD = 1 << 3,  /* it isn't found within a word */
    TOKEN_NORMALIZED = 1 << 4,   /* it is searched for after the normalizer has run */
    TOKEN_ENDS = 1 << 5,         /* it ends a text or a turn */
    TOKEN_STEERS = 1 << 6,       /* text from a conversation must never become it */
    TOKEN_MARKS_REPLY = 1 << 7   /* it sets off reasoning or a tool call within a reply */
};

/* A place in the vocabulary's text. */
typedef struct {
    uint32_t offset, length;
} stored_text;

typedef struct {
    stored_text spelling; /* as files write it */
    stored_text bytes;    /* what it stands for */
    float score;
    uint8_t kind;
    uint8_t flags;
} token;

typedef struct {
    int32_t left, right, result;
    uint32_t rank; /* from 1; 0 marks a free slot */
} merge_rule;

typedef struct {
    stored_text text; /* what to search for */
    int32_t id;
} added_token;

/* Sorted by their bytes. */
typedef struct {
    added_token *tokens;
    size_t count;
    size_t starts[257]; /* by first byte */
} added_set;

typedef enum { BY_MERGES, BY_WORD_PIECES, BY_UNIGRAMS } encoding_method;

/* Starts zeroed, and is loaded in this order: size_vocabulary, set_token for each token,
 * index_spellings, the merges, the markers, and index_added_tokens. Threads may then share it. */
typedef struct {
    token *tokens;
    size_t count;
    char *text;
    size_t text_length, text_capacity;
    size_t longest_spelling;

    int32_t *by_spelling; /* a hash table of id + 1 */
    size_t spelling_mask;
    merge_rule *merges; /* a hash table; without one, the tokens' scores decide */
    size_t merge_mask;
    int32_t character_tokens[512]; /* by code, to spare most lookups */
    int32_t byte_tokens[256];      /* <0x00> to <0xFF> */
    added_set raw_added, normalized_added;

    encoding_method method;
    bool is_byte_level;
    bool takes_whole_pieces; /* a piece that is a token skips merging */
    bool falls_back_to_bytes;
    bool fuses_unknown;
    int32_t unknown;

    text_span continuation; /* starts WordPiece's tokens within a word */
    size_t longest_word;    /* in characters; to WordPiece, a longer one is unknown */
    float lowest_score;     /* Unigram's */
} vocabulary;

/* tokens.c */
bp_status size_vocabulary(vocabulary *words, uint64_t count, bp_error *error);
void free_vocabulary(vocabulary *words);
bp_status set_token(vocabulary *words, size_t id, text_span spelling, token_kind kind,
                    unsigned flags, bp_error *error);
bp_status store_text(vocabulary *words, text_span text, stored_text *stored, bp_error *error);
bp_status index_spellings(vocabulary *words, bp_error *error);
/* Of any kind; NO_TOKEN if there is none. */
int32_t find_token(const vocabulary *words, text_span spelling);
/* A number from a file as an id; NO_TOKEN unless it is one. */
int32_t checked_token(const vocabulary *words, double id);
/* Does nothing for NO_TOKEN. */
void flag_token(vocabulary *words, int32_t id, unsigned flags);

static inline text_span text_of(const vocabulary *words, stored_text stored) {
    return (text_span){words->text + stored.offset, stored.length};
}

static inline text_span spelling_of(const vocabulary *words, int32_t id) {
    return text_of(words, words->tokens[id].spelling);
}

static inline bool is_added(const token *entry) {
    return entry->kind == TOKEN_ADDED || entry->kind == TOKEN_CONTROL ||
           entry->kind == TOKEN_UNKNOWN;
}

/* merges.c. A merge of tokens that don't exist, or into one that doesn't, is skipped. */
bp_status size_merges(vocabulary *words, uint64_t count, bp_error *error);
void add_merge(vocabulary *words, text_span left, text_span right, uint32_t rank);
/* The same for "left right". */
void add_merge_line(vocabulary *words, text_span line, uint32_t rank);
/* Null if there is none. */
const merge_rule *find_merge(const vocabulary *words, int32_t left, int32_t right);
/* In the order of their ranks. The caller frees them. */
bp_status list_merges(const vocabulary *words, merge_rule **rules, size_t *count, bp_error *error);

/* markers.c: what tokens mean in a chat, which files often leave unsaid. */
extern const char *const end_spellings[]; /* null at the end */
/* Makes control tokens of the turn markers that a converter typed as something else. */
void retype_markers(vocabulary *words);
/* Sets TOKEN_ENDS where a spelling implies it, and then TOKEN_STEERS and TOKEN_MARKS_REPLY. */
void flag_markers(vocabulary *words);

/* added_tokens.c */
bp_status index_added_tokens(vocabulary *words, const step_list *normalizer, bp_error *error);

/* A search for all added tokens in a piece. Set the first four fields, and zero the rest. */
typedef struct {
    const vocabulary *words;
    const added_set *set;
    piece text;
    bool reads_special;

    int32_t id;        /* NO_TOKEN when there is none left */
    size_t start, end; /* with the blanks that it swallows; the text's length at the end */

    size_t resume;     /* where to look next */
    size_t blanks_end; /* of the last run of blanks that a token swallowed */
} added_search;

void find_next_added(added_search *search);

/* encoding.c */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} id_list;

bp_status append_id(id_list *list, int32_t id, bp_error *error);
bp_status append_all(id_list *list, const id_list *added, bp_error *error);
/* Only among those that plain text may become. */
int32_t find_plain_token(const vocabulary *words, text_span spelling);
/* Whether a text that has no token becomes its bytes. */
bool has_byte_tokens(const vocabulary *words, text_span text);

typedef struct piece_part piece_part;
typedef struct merge_offer merge_offer;
typedef struct best_cut best_cut;

/* Working memory. Set `words`, and zero the rest. */
typedef struct {
    const vocabulary *words;
    piece_part *parts;
    size_t part_count, part_capacity;
    merge_offer *offers; /* a heap, best first */
    size_t offer_count, offer_capacity;
    best_cut *cuts; /* Unigram's */
    size_t cut_capacity;
} piece_encoder;

bp_status encode_piece(piece_encoder *encoder, text_span spelling, id_list *out, bp_error *error);
void free_piece_encoder(piece_encoder *encoder);

/* word_pieces.c */
bp_status encode_word(const vocabulary *words, text_span word, id_list *out, bp_error *error);

/* unigrams.c */
/* Once the tokens have their scores. */
void note_lowest_score(vocabulary *words);
bp_status encode_unigrams(piece_encoder *encoder, text_span text, id_list *out, bp_error *error);

#endif
