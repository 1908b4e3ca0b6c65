/* What the steps share while they run. Only this folder includes it. */
#ifndef TEXT_STEPS_RUNNING_H
#define TEXT_STEPS_RUNNING_H

#include "steps.h"

/* Where a step writes its rewritten piece. */
typedef struct {
    char *bytes;
    uint8_t *origins;
    size_t length, capacity, origins_capacity;
    size_t limit;
    bool has_origins;
} piece_buffer;

typedef struct {
    pcre2_match_data *match;
    pcre2_match_context *limits;
    bool expects_stray_bytes;
} pattern_matcher;

/* A search for all matches in a text. Set the first three fields, and zero the rest. */
typedef struct {
    const pattern_matcher *matcher;
    const pcre2_code *pattern;
    text_span text;

    size_t start, end; /* of the match; both are the text's length when there is none left */
    bool has_match;

    size_t resume;                 /* where to look next */
    size_t valid_start, valid_end; /* the stretch of valid UTF-8 that is being searched */
} pattern_search;

/* patterns.c */
bp_status compile_pattern(const char *pattern, bool is_literal, pcre2_code **compiled,
                          bp_error *error);
bp_status find_next_match(pattern_search *search, bp_error *error);

/* rewriting.c */
bp_status append_text(piece_buffer *out, text_span text, uint8_t origin, bp_error *error);
bp_status append_piece(piece_buffer *out, piece added, bp_error *error);
/* The highest of its bytes' origins, which is the least trusted. */
uint8_t origin_of(piece text);
/* Runs any step but a split. `*text` may end up pointing into the buffer. */
bp_status rewrite_piece(const step *rewrite, const pattern_matcher *matcher, piece *text,
                        piece_buffer *out, bp_error *error);

/* cleaning.c */
bp_status clean_text(const step *clean, piece text, piece_buffer *out, bp_error *error);

/* character_maps.c */
bp_status apply_character_map(const step *mapping, piece text, piece_buffer *out, bp_error *error);

/* unicode_forms.c */
bp_status normalize_unicode(const step *form, piece text, piece_buffer *out, bp_error *error);

#endif
