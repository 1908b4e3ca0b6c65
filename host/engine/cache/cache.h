/* The books of the cache: which text holds which pages and slots. This folder touches no device. It
 * belongs to whoever has the engine's turn.
 *
 * All sharing is forking. A text that starts like another takes that one's pages, and a finished
 * text is remembered for that purpose. A snapshot is a fork that is remembered while its parent
 * goes on. Nothing is copied until a text writes where another holder has already written. */
#ifndef ENGINE_CACHE_H
#define ENGINE_CACHE_H

#include <sys/queue.h>

#include "host/model/layers/layers.h"
#include "pool.h"

/* A text holds units[first] up to units[end]. Unit i has positions from i * PAGE_TOKENS. */
typedef struct {
    int32_t *units;
    uint32_t first, end;
} page_list;

/* LongRoPE takes one set of factors for all of a short text, and another for all of a long one. The
 * KV cache holds keys with RoPE already applied, so only texts of one regime can share it. */
enum { SHORT_REGIME, LONG_REGIME };

typedef struct cached_text {
    TAILQ_ENTRY(cached_text) link;
    bool is_live; /* otherwise it is remembered, and the cache owns it */

    int32_t *tokens; /* all of them, so that its state can be computed again */
    uint32_t length;
    uint32_t computed;    /* tokens that its pages and its slot hold */
    uint32_t unconfirmed; /* the last so many of those came from runs that may yet fail */
    uint32_t regime;      /* in which they were computed */
    uint32_t adapter;     /* its place in the engine's list, from 1; 0 for none */
    uint32_t lookback;    /* it keeps a window's pages to go back this many tokens */

    page_list pages[PAGE_KINDS];
    int32_t slot; /* the recurrent state after `computed` tokens, or NO_UNIT for zeros */
} cached_text;

/* Each image has a negative id of its own for its tokens, so comparing ids tells images apart. */
static inline bool is_image_token(int32_t id) {
    return id < 0;
}

TAILQ_HEAD(text_list, cached_text);

typedef struct {
    uint32_t pages[PAGE_KINDS], slots; /* 0 for a kind of state that the model lacks */
    uint32_t window;                   /* tokens that a layer with WINDOW_PAGES sees */
    uint32_t most_remembered;
} cache_sizes;

typedef struct {
    cache_sizes sizes;
    unit_pool pages[PAGE_KINDS], slots;
    struct text_list live, remembered; /* each with its oldest first */
    uint32_t remembered_count;
} text_cache;

/* texts.c */

/* Close it even after a failure, once its live texts are closed. */
bp_status open_cache(text_cache *cache, cache_sizes sizes, bp_error *error);
void close_cache(text_cache *cache);

/* Makes an empty text with room for `capacity` tokens. A failure leaves nothing to close. */
bp_status open_text(text_cache *cache, cached_text *text, uint32_t capacity, bool is_live,
                    bp_error *error);
void close_text(text_cache *cache, cached_text *text);

/* The first page of this kind that the token at `position` reads. */
uint32_t first_page_seen(const text_cache *cache, int kind, uint32_t position);
/* The most tokens, up to `limit`, after which the text's state can go on. A recurrent layer can't
 * go back at all, and one with a window only as far as its pages are kept. */
uint32_t find_resume_point(const text_cache *cache, const cached_text *text, uint32_t limit);
/* Takes its state back to that point. Its tokens stay. */
void take_back(text_cache *cache, cached_text *text, uint32_t limit);
/* Likewise for a recurrent text, given the slot that it had at `point`, whose hold it takes over.
 */
void return_to_slot(text_cache *cache, cached_text *text, uint32_t point, int32_t slot);
/* Readies it to be computed up to `end`, which empties its state if that changes its regime.
 * `short_length` is 0 for a model with only one. */
void settle_regime(text_cache *cache, cached_text *text, uint32_t end, uint32_t short_length);
/* Replaces its state by a share in that of `source`, at a resume point. A text can't be a source,
 * here or below, while it is in a step that hasn't ended. */
void share_state(text_cache *cache, cached_text *text, const cached_text *source, uint32_t point);
void forget_text(text_cache *cache, cached_text *remembered);
/* Empties the state of every text. */
void forget_all(text_cache *cache);

/* prefixes.c */

/* 0 if they have different adapters. */
uint32_t count_common_tokens(const cached_text *a, const cached_text *b, uint32_t limit);
/* Gives the text the longest state that any other has for a start of it, short of its last token.
 * Returns the most tokens that it has in common with any computed text, which may be more. */
uint32_t reuse_prefix(text_cache *cache, cached_text *text);
/* Keeps a fork of what the text has computed, if memory allows. */
void remember_text(text_cache *cache, const cached_text *text);
/* Gives up some of the oldest remembered text. False if there is none. */
bool evict_oldest(text_cache *cache);

#endif
