#include "step.h"

/* Whether the page that a text writes first has rows of another holder's from that point on. The
 * first to go on from a shared page's end needs no copy, as the others never look that far. */
static bool needs_copy(const unit_pool *pool, const page_list *pages, uint32_t position) {
    uint32_t row = position % PAGE_TOKENS;
    if (!row)
        return false;

    const pool_unit *page = &pool->units[pages->units[position / PAGE_TOKENS]];
    return page->holders > 1 && page->filled != row;
}

static bool needs_slot(const text_cache *cache, const step_part *part) {
    if (!cache->slots.count)
        return false;

    int32_t slot = part->text->slot;
    return slot == NO_UNIT || cache->slots.units[slot].holders > 1 || part->guesses;
}

static bool has_room(const text_cache *cache, const step_part *part, uint32_t end) {
    const cached_text *text = part->text;
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        const unit_pool *pool = &cache->pages[kind];
        const page_list *pages = &text->pages[kind];
        if (!pool->count)
            continue;

        uint32_t needed =
            CEIL_DIV(end, PAGE_TOKENS) - pages->end + needs_copy(pool, pages, text->computed);
        if (needed > pool->count - pool->held_count)
            return false;
    }
    return !needs_slot(cache, part) || cache->slots.held_count < cache->slots.count;
}

static void release_behind_window(text_cache *cache, cached_text *text, uint32_t end) {
    uint32_t earliest = MIN(text->computed, end - MIN(end, text->lookback));
    uint32_t first_kept = first_page_seen(cache, WINDOW_PAGES, earliest);

    page_list *pages = &text->pages[WINDOW_PAGES];
    while (pages->first < MIN(first_kept, pages->end))
        release_unit(&cache->pages[WINDOW_PAGES], pages->units[pages->first++], true);
}

/* Returns the page that must be copied, which stays held; or NO_UNIT. */
static int32_t reserve_pages(unit_pool *pool, page_list *pages, uint32_t start, uint32_t end) {
    int32_t copied_from = NO_UNIT;
    if (needs_copy(pool, pages, start)) {
        copied_from = pages->units[start / PAGE_TOKENS];
        pages->units[start / PAGE_TOKENS] = take_unit(pool);
    }

    while (pages->end < CEIL_DIV(end, PAGE_TOKENS))
        pages->units[pages->end++] = take_unit(pool);
    for (uint32_t i = start / PAGE_TOKENS; i < pages->end; i++)
        pool->units[pages->units[i]].filled = MIN(end - i * PAGE_TOKENS, PAGE_TOKENS);
    return copied_from;
}

bool add_to_step(text_cache *cache, step_plan *step, step_part part) {
    cached_text *text = part.text;
    uint32_t end = text->computed + part.count;
    release_behind_window(cache, text, end);
    while (!has_room(cache, &part, end))
        if (!evict_oldest(cache))
            return false;

    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        part.copied_from[kind] = NO_UNIT;
        if (cache->pages[kind].count)
            part.copied_from[kind] =
                reserve_pages(&cache->pages[kind], &text->pages[kind], text->computed, end);
    }

    part.start_slot = part.end_slot = text->slot;
    if (needs_slot(cache, &part))
        part.end_slot = take_unit(&cache->slots);

    step->parts[step->part_count++] = part;
    step->tokens += part.count;
    step->rows += part.rows;
    return true;
}

void empty_step(step_plan *step) {
    step->part_count = step->tokens = step->rows = 0;
}

static void advance_part(text_cache *cache, const step_part *part) {
    cached_text *text = part->text;
    text->computed += part->count;
    text->unconfirmed += part->count;

    for (int kind = 0; kind < PAGE_KINDS; kind++)
        release_unit(&cache->pages[kind], part->copied_from[kind], true);
    if (part->end_slot != text->slot && !part->guesses)
        release_unit(&cache->slots, text->slot, true);
    text->slot = part->end_slot;
}

static void undo_part(text_cache *cache, const step_part *part) {
    cached_text *text = part->text;

    /* The copy may not have been made, so the text goes back to the shared page. */
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        if (part->copied_from[kind] == NO_UNIT)
            continue;

        int32_t *page = &text->pages[kind].units[text->computed / PAGE_TOKENS];
        release_unit(&cache->pages[kind], *page, true);
        *page = part->copied_from[kind];
    }

    if (part->end_slot != text->slot)
        release_unit(&cache->slots, part->end_slot, true);

    bool was_overwritten = part->end_slot != NO_UNIT && part->end_slot == text->slot;
    take_back(cache, text, was_overwritten ? 0 : text->computed);
}

static void settle_texts(text_cache *cache, const struct text_list *list, step_outcome outcome) {
    cached_text *text;
    TAILQ_FOREACH (text, list, link) {
        /* Its first unconfirmed page may be a copy that was never made. */
        if (outcome == STEP_FAILED && text->unconfirmed)
            take_back(cache, text,
                      (text->computed - text->unconfirmed) / PAGE_TOKENS * PAGE_TOKENS);
        text->unconfirmed = 0;
    }
}

void end_step(text_cache *cache, const step_plan *step, step_outcome outcome) {
    for (uint32_t i = 0; i < step->part_count; i++) {
        if (outcome == STEP_FAILED)
            undo_part(cache, &step->parts[i]);
        else
            advance_part(cache, &step->parts[i]);
    }

    if (outcome != STEP_SUBMITTED) {
        settle_texts(cache, &cache->live, outcome);
        settle_texts(cache, &cache->remembered, outcome);
    }
}

void settle_guesses(text_cache *cache, const step_part *part, uint32_t right) {
    if (!part->guesses)
        return;

    /* Nothing is computed if a device has been lost since. */
    cached_text *text = part->text;
    uint32_t wrong = text->computed ? part->guesses - right : 0;
    if (cache->slots.count && wrong) {
        return_to_slot(cache, text, text->computed - part->count, part->start_slot);
        return;
    }

    release_unit(&cache->slots, part->start_slot, true);
    take_back(cache, text, text->computed - wrong);
}
