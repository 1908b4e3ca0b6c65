/* Texts, and their shares in the pools. */
#include "cache.h"

bp_status open_cache(text_cache *cache, cache_sizes sizes, bp_error *error) {
    *cache = (text_cache){.sizes = sizes};
    TAILQ_INIT(&cache->live);
    TAILQ_INIT(&cache->remembered);

    for (int kind = 0; kind < PAGE_KINDS; kind++)
        TRY(open_pool(&cache->pages[kind], sizes.pages[kind], error));
    return open_pool(&cache->slots, sizes.slots, error);
}

void close_cache(text_cache *cache) {
    forget_all(cache);
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        close_pool(&cache->pages[kind]);
    close_pool(&cache->slots);
}

static struct text_list *list_of(text_cache *cache, const cached_text *text) {
    return text->is_live ? &cache->live : &cache->remembered;
}

bp_status open_text(text_cache *cache, cached_text *text, uint32_t capacity, bool is_live,
                    bp_error *error) {
    size_t pages = CEIL_DIV((size_t)capacity, PAGE_TOKENS);
    int32_t *words = malloc((capacity + PAGE_KINDS * pages) * sizeof *words);
    if (!words)
        return NO_MEMORY(error);

    *text = (cached_text){.is_live = is_live, .tokens = words, .slot = NO_UNIT};
    for (int kind = 0; kind < PAGE_KINDS; kind++)
        text->pages[kind].units = words + capacity + (size_t)kind * pages;
    TAILQ_INSERT_TAIL(list_of(cache, text), text, link);
    return BP_OK;
}

void close_text(text_cache *cache, cached_text *text) {
    take_back(cache, text, 0);
    TAILQ_REMOVE(list_of(cache, text), text, link);
    free(text->tokens);
}

uint32_t first_page_seen(const text_cache *cache, int kind, uint32_t position) {
    if (kind != WINDOW_PAGES || position < cache->sizes.window)
        return 0;
    return (position - cache->sizes.window + 1) / PAGE_TOKENS;
}

uint32_t find_resume_point(const text_cache *cache, const cached_text *text, uint32_t limit) {
    if (limit >= text->computed)
        return text->computed;
    if (cache->slots.count)
        return 0;
    if (first_page_seen(cache, WINDOW_PAGES, limit) < text->pages[WINDOW_PAGES].first)
        return 0;
    return limit;
}

static void drop_pages_after(text_cache *cache, cached_text *text, uint32_t point) {
    text->unconfirmed -= MIN(text->unconfirmed, text->computed - point);
    text->computed = point;

    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        page_list *pages = &text->pages[kind];
        while (pages->end > MAX(pages->first, CEIL_DIV(point, PAGE_TOKENS)))
            release_unit(&cache->pages[kind], pages->units[--pages->end], text->is_live);
        if (!point)
            pages->first = pages->end = 0;
    }
}

void return_to_slot(text_cache *cache, cached_text *text, uint32_t point, int32_t slot) {
    drop_pages_after(cache, text, point);
    release_unit(&cache->slots, text->slot, text->is_live);
    text->slot = slot;
}

void take_back(text_cache *cache, cached_text *text, uint32_t limit) {
    uint32_t point = find_resume_point(cache, text, limit);
    if (point)
        drop_pages_after(cache, text, point);
    else
        return_to_slot(cache, text, 0, NO_UNIT);
}

void settle_regime(text_cache *cache, cached_text *text, uint32_t end, uint32_t short_length) {
    uint32_t regime = short_length && end > short_length ? LONG_REGIME : SHORT_REGIME;
    if (regime != text->regime)
        take_back(cache, text, 0);
    text->regime = regime;
}

void share_state(text_cache *cache, cached_text *text, const cached_text *source, uint32_t point) {
    take_back(cache, text, 0);
    if (!point)
        return;

    text->computed = point;
    text->unconfirmed = source->unconfirmed - MIN(source->unconfirmed, source->computed - point);
    text->regime = source->regime;
    text->slot = source->slot;
    share_unit(&cache->slots, text->slot, text->is_live);

    uint32_t earliest = point - MIN(point, text->lookback);
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        if (!cache->pages[kind].count)
            continue;

        page_list *pages = &text->pages[kind];
        pages->first = MAX(source->pages[kind].first, first_page_seen(cache, kind, earliest));
        pages->end = CEIL_DIV(point, PAGE_TOKENS);
        for (uint32_t i = pages->first; i < pages->end; i++) {
            pages->units[i] = source->pages[kind].units[i];
            share_unit(&cache->pages[kind], pages->units[i], text->is_live);
        }
    }
}

void forget_text(text_cache *cache, cached_text *remembered) {
    close_text(cache, remembered);
    free(remembered);
    cache->remembered_count--;
}

void forget_all(text_cache *cache) {
    cached_text *text;
    TAILQ_FOREACH (text, &cache->live, link)
        take_back(cache, text, 0);

    text = TAILQ_FIRST(&cache->remembered);
    while (text) {
        cached_text *next = TAILQ_NEXT(text, link);
        forget_text(cache, text);
        text = next;
    }
}
