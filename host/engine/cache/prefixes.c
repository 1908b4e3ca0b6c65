/* Remembers texts, and finds the one that a new text starts like. Few enough are remembered that
 * their tokens can simply be compared, so no hash can give a false hit. */
#include "cache.h"

uint32_t count_common_tokens(const cached_text *a, const cached_text *b, uint32_t limit) {
    if (a->adapter != b->adapter)
        return 0;

    uint32_t end = MIN(limit, MIN(a->length, b->length));
    uint32_t common = 0;
    while (end - common >= PAGE_TOKENS &&
           memcmp(a->tokens + common, b->tokens + common, PAGE_TOKENS * sizeof(int32_t)) == 0)
        common += PAGE_TOKENS;

    while (common < end && a->tokens[common] == b->tokens[common])
        common++;
    return common;
}

static uint32_t count_computed_in_common(const cached_text *text, const cached_text *source,
                                         uint32_t limit) {
    if (source == text || source->regime != text->regime)
        return 0;
    return count_common_tokens(text, source, MIN(limit, source->computed));
}

typedef struct {
    cached_text *source;
    uint32_t point;
    uint32_t most_common;
    cached_text *opening; /* the shortest remembered text that all of it starts with */
} prefix_match;

/* Among equals, the last wins. */
static void search_list(const text_cache *cache, const struct text_list *list,
                        const cached_text *text, prefix_match *best) {
    cached_text *source;
    TAILQ_FOREACH (source, list, link) {
        uint32_t common = count_computed_in_common(text, source, text->length - 1);
        best->most_common = MAX(best->most_common, common);

        if (!source->is_live && common && common == source->computed &&
            (!best->opening || common < best->opening->computed))
            best->opening = source;

        uint32_t point = find_resume_point(cache, source, common);
        if (point >= best->point) {
            best->source = source;
            best->point = point;
        }
    }
}

static void make_newest(text_cache *cache, cached_text *remembered) {
    TAILQ_REMOVE(&cache->remembered, remembered, link);
    TAILQ_INSERT_TAIL(&cache->remembered, remembered, link);
}

uint32_t reuse_prefix(text_cache *cache, cached_text *text) {
    prefix_match best = {0};
    search_list(cache, &cache->remembered, text, &best);
    search_list(cache, &cache->live, text, &best);
    if (best.point <= text->computed)
        return best.most_common;

    share_state(cache, text, best.source, best.point);

    /* Nearly all texts have their first few tokens in common, which is no sign of use. */
    if (!best.source->is_live && best.point >= best.source->computed / 2)
        make_newest(cache, best.source);

    /* The snapshot after a system message serves the next conversation too. */
    if (best.opening)
        make_newest(cache, best.opening);
    return best.most_common;
}

/* Whether `whole` can give every state that `part` can. */
static bool covers(const text_cache *cache, const cached_text *whole, const cached_text *part) {
    uint32_t common = count_computed_in_common(part, whole, part->computed);
    return find_resume_point(cache, whole, common) == part->computed &&
           whole->pages[WINDOW_PAGES].first <= part->pages[WINDOW_PAGES].first;
}

static void forget_covered(text_cache *cache, const cached_text *whole) {
    cached_text *older = TAILQ_FIRST(&cache->remembered);
    while (older != whole) {
        cached_text *next = TAILQ_NEXT(older, link);
        if (covers(cache, whole, older))
            forget_text(cache, older);
        older = next;
    }
}

void remember_text(text_cache *cache, const cached_text *text) {
    if (!text->computed || !cache->sizes.most_remembered)
        return;

    cached_text *fork;
    TAILQ_FOREACH (fork, &cache->remembered, link) {
        if (covers(cache, fork, text)) {
            make_newest(cache, fork);
            return;
        }
    }

    fork = NEW_ARRAY(cached_text, 1);
    if (!fork || open_text(cache, fork, text->computed, false, NULL) != BP_OK) {
        free(fork);
        return;
    }

    memcpy(fork->tokens, text->tokens, text->computed * sizeof *text->tokens);
    fork->length = text->computed;
    fork->lookback = text->lookback;
    fork->adapter = text->adapter;
    share_state(cache, fork, text, text->computed);
    cache->remembered_count++;

    forget_covered(cache, fork);
    if (cache->remembered_count > cache->sizes.most_remembered)
        forget_text(cache, TAILQ_FIRST(&cache->remembered));
}

/* A page at a time, where the state allows, since the start of a text is its most useful part. */
bool evict_oldest(text_cache *cache) {
    cached_text *oldest = TAILQ_FIRST(&cache->remembered);
    if (!oldest)
        return false;

    if (oldest->computed)
        take_back(cache, oldest, (oldest->computed - 1) / PAGE_TOKENS * PAGE_TOKENS);
    if (!oldest->computed)
        forget_text(cache, oldest);
    return true;
}
