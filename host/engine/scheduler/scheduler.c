#include "scheduler.h"

/* A prompt is long if it has this many batches left, and another is short if it has this many times
 * fewer tokens. */
#define LONG_PROMPT 4

void open_scheduler(scheduler *planner, text_cache *cache, step_limits limits) {
    *planner = (scheduler){.cache = cache, .limits = limits};
    TAILQ_INIT(&planner->jobs);
}

void add_job(scheduler *planner, job *added) {
    TAILQ_INSERT_TAIL(&planner->jobs, added, link);
    planner->job_count++;
}

void remove_job(scheduler *planner, job *removed) {
    remember_text(planner->cache, &removed->text);
    close_text(planner->cache, &removed->text);
    TAILQ_REMOVE(&planner->jobs, removed, link);
    planner->job_count--;
    planner->is_short_of_room = false;
}

static uint32_t tokens_left(const job *asked) {
    return asked->text.length - asked->text.computed;
}

bool is_generating(const job *asked) {
    return asked->is_admitted && tokens_left(asked) == 1;
}

static bool takes_snapshots(const text_cache *cache) {
    return cache->slots.count || cache->pages[WINDOW_PAGES].count;
}

/* Slices ------------------------------------------------------------------------------------- */

/* The tokens of prompts that a step has room for. */
static uint32_t reading_budget(const scheduler *planner) {
    uint32_t generating = 0;
    const job *each;
    TAILQ_FOREACH (each, &planner->jobs, link)
        generating += is_generating(each);

    if (!generating)
        return planner->limits.batch;
    return MIN(planner->limits.busy_batch, planner->limits.batch - generating);
}

static bool holds_up_a_short_prompt(const scheduler *planner, const job *reader) {
    const job *next = TAILQ_NEXT(reader, link);
    while (next && is_generating(next))
        next = TAILQ_NEXT(next, link);

    uint32_t left = tokens_left(reader);
    return next && left / LONG_PROMPT > MAX(planner->limits.batch, tokens_left(next));
}

/* Gives 0 if the slice must wait for a step with more room. */
static uint32_t fit_to_tiles(const cached_text *text, uint32_t count, bool may_grow) {
    const int32_t *tokens = text->tokens + text->computed;
    uint32_t start = 0;
    while (start < count && !is_image_token(tokens[start]))
        start++;
    if (start == count)
        return count;

    /* A prompt never ends with an image's token. */
    uint32_t end = start;
    while (is_image_token(tokens[end]))
        end++;
    if (end > count)
        return !start && may_grow ? end : start;

    while (end < count && !is_image_token(tokens[end]))
        end++;
    return end;
}

static uint32_t choose_slice(const scheduler *planner, const job *reader, uint32_t budget) {
    const bool keeps_tiles_whole = planner->limits.keeps_tiles_whole;
    bool is_first_reader = keeps_tiles_whole && budget == reading_budget(planner);
    if (holds_up_a_short_prompt(planner, reader))
        budget = CEIL_DIV(budget, 2);

    uint32_t start = reader->text.computed;
    uint32_t count = MIN(tokens_left(reader), budget);
    for (int i = 0; takes_snapshots(planner->cache) && i < MARK_COUNT; i++)
        if (reader->marks[i] > start)
            count = MIN(count, reader->marks[i] - start);

    if (keeps_tiles_whole)
        return fit_to_tiles(&reader->text, count, is_first_reader);
    return count;
}

void take_snapshots(scheduler *planner, const step_plan *step) {
    for (uint32_t p = 0; takes_snapshots(planner->cache) && p < step->part_count; p++) {
        const job *owner = step->parts[p].owner;
        for (int i = 0; i < MARK_COUNT; i++)
            if (owner->marks[i] == owner->text.computed)
                remember_text(planner->cache, &owner->text);
    }
}

/* Admitting ---------------------------------------------------------------------------------- */

/* The pages that a job must still take to compute the tokens that it has, and one more. */
static uint32_t count_missing_pages(const scheduler *planner, const job *asked, int kind) {
    const cached_text *text = &asked->text;
    uint32_t first = text->pages[kind].first;
    if (kind == WINDOW_PAGES)
        first = MAX(first, first_page_seen(planner->cache, kind, text->length));

    uint32_t held = text->pages[kind].end - text->pages[kind].first;
    uint32_t needed = text->length / PAGE_TOKENS + 1 - first;
    return needed - MIN(held, needed);
}

static bool has_room_for(const scheduler *planner, const job *newcomer) {
    for (int kind = 0; kind < PAGE_KINDS; kind++) {
        const unit_pool *pool = &planner->cache->pages[kind];
        uint64_t needed = pool->live_count + count_missing_pages(planner, newcomer, kind);

        const job *each;
        TAILQ_FOREACH (each, &planner->jobs, link)
            if (each->is_admitted)
                needed += count_missing_pages(planner, each, kind);
        if (pool->count && needed > pool->count)
            return false;
    }
    return true;
}

/* Whether an older job is about to compute a page or more that this one could then share. */
static bool should_wait_for_another(const scheduler *planner, const job *newcomer) {
    const cached_text *text = &newcomer->text;
    for (const job *older = TAILQ_FIRST(&planner->jobs); older != newcomer;
         older = TAILQ_NEXT(older, link)) {
        if (older->text.regime != text->regime || is_generating(older))
            continue;

        uint32_t common = count_common_tokens(text, &older->text, text->length - 1);
        if (common > older->text.computed && common >= text->computed + PAGE_TOKENS)
            return true;
    }
    return false;
}

static bool admit(scheduler *planner, job *newcomer) {
    cached_text *text = &newcomer->text;
    bool reuses = newcomer->may_reuse || newcomer->has_begun;
    uint32_t common = reuses ? reuse_prefix(planner->cache, text) : 0;

    bool is_oldest = newcomer == TAILQ_FIRST(&planner->jobs);
    planner->is_short_of_room = !is_oldest && !has_room_for(planner, newcomer);
    if (planner->is_short_of_room || (reuses && should_wait_for_another(planner, newcomer))) {
        take_back(planner->cache, text, 0);
        return false;
    }

    /* Where one text has left another, a third is likely to. */
    if (common >= text->computed + PAGE_TOKENS)
        newcomer->marks[DIVERGENCE_MARK] = common;
    if (!newcomer->has_begun)
        newcomer->cached_tokens = text->computed;
    newcomer->is_admitted = newcomer->has_begun = true;
    return true;
}

/* A job comes in only when the step has tokens for it, since by then there is most to share. */
static void admit_jobs(scheduler *planner) {
    uint32_t budget = reading_budget(planner);
    job *each;
    TAILQ_FOREACH (each, &planner->jobs, link) {
        if (!each->is_admitted && each != TAILQ_FIRST(&planner->jobs) &&
            (!budget || planner->is_short_of_room))
            return;
        if (!each->is_admitted && !admit(planner, each))
            return;

        if (!is_generating(each)) {
            uint32_t count = choose_slice(planner, each, budget);
            budget -= MIN(count, budget);
        }
    }
}

/* Making room -------------------------------------------------------------------------------- */

static void set_aside(scheduler *planner, job *victim) {
    remember_text(planner->cache, &victim->text);
    take_back(planner->cache, &victim->text, 0);
    victim->is_admitted = false;
    planner->is_short_of_room = true;
    planner->set_aside_count++;
}

static bool belongs_to_a_job(const scheduler *planner, const cached_text *text) {
    const job *each;
    TAILQ_FOREACH (each, &planner->jobs, link)
        if (&each->text == text)
            return true;
    return false;
}

/* Takes the pages of a caller's sequence, which is idle now, or else of the youngest job. */
static bool make_room(scheduler *planner, const step_plan *step, const job *needy) {
    cached_text *text;
    TAILQ_FOREACH (text, &planner->cache->live, link) {
        if (text->computed && !belongs_to_a_job(planner, text)) {
            take_back(planner->cache, text, 0);
            return true;
        }
    }

    /* An older job gives way only if it sits this step out, and nothing else could run. */
    job *victim;
    TAILQ_FOREACH_REVERSE (victim, &planner->jobs, job_list, link) {
        if (victim == needy && step->part_count)
            return false;
        if (victim != needy && victim->is_admitted) {
            set_aside(planner, victim);
            return true;
        }
    }
    return false;
}

/* Planning ----------------------------------------------------------------------------------- */

/* A graph takes one regime's factors, so if there are jobs of both, they take turns. */
static uint32_t choose_regime(const scheduler *planner) {
    const job *each;
    TAILQ_FOREACH (each, &planner->jobs, link)
        if (each->is_admitted && each->text.regime != planner->last_regime)
            return each->text.regime;
    return planner->last_regime;
}

/* A guess isn't worth setting another job aside for. */
static bool add_with_guesses(text_cache *cache, step_plan *step, step_part part, uint32_t guesses) {
    part.guesses = guesses;
    part.count += guesses;
    part.rows += guesses;
    return add_to_step(cache, step, part);
}

static void drop_guesses(scheduler *planner) {
    job *each;
    TAILQ_FOREACH (each, &planner->jobs, link)
        each->guesses = 0;
}

static void fill_step(scheduler *planner, step_plan *step) {
    uint32_t budget = reading_budget(planner);
    job *each;
    TAILQ_FOREACH (each, &planner->jobs, link) {
        if (!each->is_admitted || each->text.regime != planner->last_regime)
            continue;

        step_part part = {.text = &each->text, .count = 1, .owner = each};
        if (!is_generating(each)) {
            part.count = choose_slice(planner, each, budget);
            budget -= MIN(part.count, budget);
        }
        part.rows = part.count == tokens_left(each);

        if (part.rows && each->guesses &&
            add_with_guesses(planner->cache, step, part, each->guesses))
            continue;
        while (part.count && !add_to_step(planner->cache, step, part))
            if (!make_room(planner, step, each))
                return;
    }
}

void plan_step(scheduler *planner, step_plan *step) {
    job *each;
    uint64_t wanted = 0;
    TAILQ_FOREACH (each, &planner->jobs, link) {
        cached_text *text = &each->text;
        settle_regime(planner->cache, text, text->length, planner->limits.short_length);

        /* Its last step gave no token if a device was lost just then. */
        take_back(planner->cache, text, text->length - 1);
        wanted += tokens_left(each) + each->guesses;
    }

    if (wanted > planner->limits.batch)
        drop_guesses(planner);
    admit_jobs(planner);
    planner->last_regime = choose_regime(planner);
    empty_step(step);
    fill_step(planner, step);
    drop_guesses(planner);
}
