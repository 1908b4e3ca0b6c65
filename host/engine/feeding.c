/* Computes what a caller feeds to sequences, on the caller's thread. */
#include "engine.h"

/* A caller's feeds, which may be of an older and so shorter struct. */
typedef struct {
    const char *bytes;
    uint32_t count, stride;
} feed_list;

static bp_feed feed_at(feed_list feeds, uint32_t index) {
    bp_feed feed = {0};
    memcpy(&feed, feeds.bytes + (size_t)index * feeds.stride, MIN(feeds.stride, sizeof feed));
    return feed;
}

static bp_status check_tokens(const bp_engine *engine, const int32_t *ids, size_t count,
                              bp_error *error) {
    uint32_t vocabulary_size = engine->report.vocabulary_size;
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (uint32_t)ids[i] >= vocabulary_size)
            return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u",
                        ids[i], vocabulary_size);
    return BP_OK;
}

static bp_status append_tokens(const bp_engine *engine, feed_list feeds, uint32_t index,
                               bp_error *error) {
    bp_feed feed;
    TRY(copy_sized(&feed, sizeof feed, feeds.bytes + (size_t)index * feeds.stride, error));
    bp_sequence *sequence = feed.sequence;
    if (!sequence || sequence->engine != engine)
        return FAIL(error, BP_INVALID, "feed %u names no sequence of this engine", index);
    if (sequence->is_fed)
        return FAIL(error, BP_INVALID, "feed %u names a sequence that an earlier one does", index);
    if (feed.rows > feed.count)
        return FAIL(error, BP_INVALID, "cannot give %u rows of results for %zu tokens", feed.rows,
                    feed.count);

    cached_text *text = &sequence->text;
    if (feed.count > engine->report.length - text->length)
        return FAIL(
            error, BP_INVALID,
            "%zu tokens don't fit in a context of %u; use a longer context or a shorter text",
            feed.count + text->length, engine->report.length);
    TRY(check_tokens(engine, feed.ids, feed.count, error));

    if (feed.count)
        memmove(text->tokens + text->length, feed.ids, feed.count * sizeof *feed.ids);
    text->length += (uint32_t)feed.count;
    sequence->next_result = text->length - feed.rows;
    sequence->is_fed = text->length != 0;
    return BP_OK;
}

/* Each row is what the text up to its token gives, however the text is cut into feeds. So rows on
 * both sides of LongRoPE's short length take two passes. */
static uint32_t end_of_pass(const bp_sequence *sequence, uint32_t short_length) {
    if (sequence->next_result < short_length)
        return MIN(sequence->text.length, short_length);
    return sequence->text.length;
}

static step_part slice_feed(const bp_engine *engine, bp_sequence *sequence, uint32_t end) {
    cached_text *text = &sequence->text;
    uint32_t room = engine->report.batch - engine->step.tokens;
    uint32_t count = MIN(end - text->computed, room);

    /* Rows stay together if one step can hold them. */
    uint32_t before_rows = sequence->next_result - text->computed;
    if (count < end - text->computed && end - sequence->next_result <= engine->report.batch)
        count = MIN(count, before_rows);
    return (step_part){
        .text = text, .count = count, .rows = count - MIN(count, before_rows), .scale = 1};
}

/* The first part of a step may take the pages of any other text, the newest first. */
static bool add_part(text_cache *cache, step_plan *step, step_part part) {
    cached_text *victim;
    TAILQ_FOREACH_REVERSE (victim, &cache->live, text_list, link) {
        if (add_to_step(cache, step, part))
            return true;
        if (step->part_count)
            return false;
        if (victim != part.text)
            take_back(cache, victim, 0);
    }
    return add_to_step(cache, step, part);
}

/* Returns the results that the step's feeds want. */
static uint32_t plan_feeding(bp_engine *engine, feed_list feeds) {
    text_cache *cache = &engine->runner->cache;
    step_plan *step = &engine->step;
    uint32_t short_length = engine->planner.limits.short_length;
    uint32_t wanted = 0;

    empty_step(step);
    for (uint32_t i = 0; i < feeds.count && step->part_count < step->most_parts; i++) {
        bp_feed feed = feed_at(feeds, i);
        if (!feed.sequence->is_fed)
            continue;

        cached_text *text = &feed.sequence->text;
        uint32_t end = end_of_pass(feed.sequence, short_length);
        settle_regime(cache, text, end, short_length);
        take_back(cache, text, feed.sequence->next_result);
        if (step->part_count && text->regime != step->parts[0].text->regime)
            continue;

        step_part part = slice_feed(engine, feed.sequence, end);
        part.owner = (void *)(feeds.bytes + (size_t)i * feeds.stride);
        if (!part.count || !add_part(cache, step, part))
            continue;

        wanted |= feed.logits ? GIVES_LOGITS : 0;
        wanted |= feed.hidden ? GIVES_HIDDEN : 0;
        wanted |= feed.likeliest ? GIVES_SHORTLISTS : 0;
    }
    return wanted;
}

static void copy_rows(float *target, size_t target_row, const float *source, const step_part *part,
                      size_t width) {
    if (target)
        memcpy(target + target_row * width, source + part->first_row * width,
               part->rows * width * sizeof(float));
}

// NOLINTBEGIN(clang-analyzer-core.NullDereference): a feed without a sequence was refused
static bp_status deliver(bp_engine *engine, bp_feed feed, const step_part *part,
                         const step_results *results, bp_error *error) {
    bp_sequence *sequence = feed.sequence;
    if (part->rows) {
        size_t delivered = feed.rows - (sequence->text.length - sequence->next_result);
        copy_rows(feed.logits, delivered, results->logits, part, engine->report.vocabulary_size);
        copy_rows(feed.hidden, delivered, results->hidden, part, engine->report.width);

        for (uint32_t row = 0; feed.likeliest && row < part->rows; row++) {
            picked_token picked;
            TRY(pick_from_row(engine, results, part->first_row + row, engine->greedy,
                              (pick_options){0}, &picked, error));
            feed.likeliest[delivered + row] = picked.token.id;
        }
    }

    sequence->next_result += part->rows;
    sequence->is_fed = part->text->computed < part->text->length;
    return BP_OK;
}
// NOLINTEND(clang-analyzer-core.NullDereference)

/* Leaves the step empty once there is nothing more to compute. */
static bp_status feed_one_step(bp_engine *engine, feed_list feeds, const float **lent,
                               bp_error *error) {
    TRY(load_runner(engine->runner, error));
    uint32_t wanted = plan_feeding(engine, feeds) | (lent ? GIVES_LOGITS : 0);
    const step_plan *step = &engine->step;
    if (!step->part_count)
        return finish_steps(engine->runner, error);

    step_results results;
    TRY(run_engine_step(engine, wanted, &results, error));
    engine->totals.read_tokens += step->tokens;

    for (uint32_t i = 0; i < step->part_count; i++) {
        const step_part *part = &step->parts[i];
        bp_feed feed = feed_at((feed_list){part->owner, 1, feeds.stride}, 0);
        TRY(deliver(engine, feed, part, &results, error));
        if (lent && part->rows)
            *lent = results.logits + (size_t)part->first_row * engine->report.vocabulary_size;
    }
    return BP_OK;
}

static bp_status compute_feeds(bp_engine *engine, feed_list feeds, const float **lent,
                               bp_error *error) {
    for (;;) {
        bp_status status = feed_one_step(engine, feeds, lent, error);
        if (status == BP_DEVICE_LOST)
            continue;
        if (status != BP_OK || !engine->step.part_count)
            return status;
    }
}

bp_status feed_sequences(bp_engine *engine, const bp_feed *feeds, uint32_t count,
                         const float **lent, bp_error *error) {
    feed_list list = {.bytes = (const char *)feeds, .stride = count ? feeds->size : 0};
    bp_status status = BP_OK;
    while (status == BP_OK && list.count < count) {
        status = append_tokens(engine, list, list.count, error);
        list.count += status == BP_OK;
    }

    if (status == BP_OK)
        status = compute_feeds(engine, list, lent, error);

    for (uint32_t i = 0; i < list.count; i++) {
        bp_feed feed = feed_at(list, i);
        feed.sequence->is_fed = false;
        if (status != BP_OK) {
            cached_text *text = &feed.sequence->text;
            text->length -= (uint32_t)feed.count;
            take_back(&engine->runner->cache, text, text->length);
        }
    }
    return status;
}

bp_status bp_engine_feed(bp_engine *engine, const bp_feed *feeds, uint32_t count, bp_error *error) {
    take_turn(engine);
    bp_status status = feed_sequences(engine, feeds, count, NULL, error);
    end_turn(engine);
    return status;
}
