/* Drives the scheduler and the cache with random jobs, against the model in simulation.h. */
#include "host/engine/scheduler/scheduler.h"
#include "simulation.h"
#include "tests/support/harness.h"

typedef struct {
    job scheduled;
    uint32_t final_length;
} test_job;

typedef struct {
    simulation *world;
    scheduler planner;
    step_part parts[MOST_PARTS];
    step_plan step;
    uint64_t random;
    bool makes_guesses;
    uint64_t computed_tokens, cached_tokens, right_guesses;

    /* Later prompts start like these texts. */
    int32_t earlier[4][LONGEST];
} bench;

static uint32_t below(bench *on, uint32_t limit) {
    return (uint32_t)(next_random(&on->random) % limit);
}

static void open_bench(bench *on, cache_sizes sizes, step_limits limits) {
    on->world = start_simulation(sizes);
    on->step = (step_plan){.parts = on->parts, .most_parts = MOST_PARTS};
    open_scheduler(&on->planner, &on->world->cache, limits);
}

static test_job *submit(bench *on, const int32_t *ids, uint32_t count, uint32_t final_length) {
    test_job *added = NEW_ARRAY(test_job, 1);
    assert_non_null(added);
    cached_text *text = &added->scheduled.text;
    assert_ok(open_text(&on->world->cache, text, LONGEST, true, &test_error));
    memcpy(text->tokens, ids, count * sizeof *ids);
    text->length = count;

    added->final_length = final_length;
    added->scheduled.may_reuse = true;
    added->scheduled.marks[PROMPT_END_MARK] = count;
    add_job(&on->planner, &added->scheduled);
    return added;
}

static void withdraw(bench *on, job *leaving) {
    const cached_text *text = &leaving->text;
    memcpy(on->earlier[below(on, COUNT_OF(on->earlier))], text->tokens,
           text->length * sizeof(int32_t));
    on->cached_tokens += leaving->cached_tokens;
    remove_job(&on->planner, leaving);
    free(leaving);
}

static void guess_at_random(bench *on) {
    job *each;
    TAILQ_FOREACH (each, &on->planner.jobs, link) {
        cached_text *text = &each->text;
        uint32_t room = ((test_job *)each)->final_length - text->length;
        if (!each->is_admitted || text->length <= each->marks[PROMPT_END_MARK] ||
            on->planner.limits.short_length)
            continue;

        each->guesses = below(on, MIN(room, 6) + 1);
        for (uint32_t i = 0; i < each->guesses; i++)
            text->tokens[text->length + i] = (int32_t)below(on, 3);
    }
}

static void take_tokens(bench *on, const step_part *part) {
    test_job *owner = part->owner;
    cached_text *text = part->text;
    uint32_t right = below(on, part->guesses + 1);
    text->length += right;
    on->right_guesses += right;

    bool is_last = text->length == owner->final_length;
    if (!is_last) {
        int32_t guessed = right < part->guesses ? text->tokens[text->length] : 0;
        text->tokens[text->length++] = (guessed + 1 + (int32_t)below(on, 2)) % 3;
    }

    settle_guesses(&on->world->cache, part, right);
    if (is_last)
        withdraw(on, &owner->scheduled);
}

/* With `fails`, the step and any that were only submitted before it are spoiled. */
static void step_once(bench *on, bool fails) {
    step_plan *step = &on->step;
    if (on->makes_guesses)
        guess_at_random(on);
    plan_step(&on->planner, step);
    assert_true(step->part_count >= 1);
    assert_true(step->tokens <= on->planner.limits.batch);

    step_outcome outcome = step->rows ? STEP_DONE : STEP_SUBMITTED;
    simulate_step(on->world, step, fails ? STEP_FAILED : outcome);
    on->computed_tokens += step->tokens;
    if (!fails)
        take_snapshots(&on->planner, step);

    for (uint32_t i = 0; !fails && i < step->part_count; i++)
        if (step->parts[i].rows)
            take_tokens(on, &step->parts[i]);
    assert_books_balance(&on->world->cache);
}

static void drain(bench *on) {
    for (int steps = 0; on->planner.job_count; steps++) {
        assert_true(steps < 20000);
        step_once(on, false);
    }
}

static void submit_at_random(bench *on) {
    int32_t ids[LONGEST];
    uint32_t count = 1 + below(on, LONGEST);
    memcpy(ids, on->earlier[below(on, COUNT_OF(on->earlier))], sizeof ids);
    for (uint32_t i = below(on, count + count / 2); i < count; i++)
        ids[i] = (int32_t)below(on, 3);

    uint32_t final_length = count + below(on, 100);
    job *added = &submit(on, ids, count, MIN(final_length, LONGEST))->scheduled;
    added->may_reuse = below(on, 8) != 0;
    added->marks[LAST_TURN_MARK] = below(on, count);
    added->text.lookback = below(on, 2) * PAGE_TOKENS;
}

static void cancel_at_random(bench *on) {
    job *leaving = TAILQ_FIRST(&on->planner.jobs);
    for (uint32_t i = below(on, on->planner.job_count); i; i--)
        leaving = TAILQ_NEXT(leaving, link);
    withdraw(on, leaving);
}

/* Each pool is from just large enough for one text to roomy. */
static cache_sizes draw_sizes(bench *on, uint32_t batch) {
    cache_sizes sizes = {.most_remembered = below(on, 12), .window = 1 + below(on, 150)};
    uint32_t kinds = 1 + below(on, 7);
    if (kinds & 1)
        sizes.pages[FULL_PAGES] = CEIL_DIV(LONGEST, PAGE_TOKENS) + below(on, 20);
    if (kinds & 2)
        sizes.pages[WINDOW_PAGES] =
            CEIL_DIV(sizes.window, PAGE_TOKENS) + 2 + CEIL_DIV(batch, PAGE_TOKENS) + below(on, 20);
    if (kinds & 4)
        sizes.slots = 1 + below(on, MOST_SLOTS);
    return sizes;
}

TEST(every_query_sees_its_own_text_whatever_happens) {
    uint64_t set_aside = 0, cached = 0, right_guesses = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        bench on = {.random = seed, .makes_guesses = seed % 2};
        step_limits limits = {.batch = MOST_PARTS + below(&on, MOST_BATCH - MOST_PARTS + 1),
                              .busy_batch = 1 + below(&on, MOST_BATCH),
                              .short_length = below(&on, 4) ? 0 : 150};
        open_bench(&on, draw_sizes(&on, limits.batch), limits);

        for (int round = 0; round < 300; round++) {
            while (on.planner.job_count < MOST_PARTS && (!on.planner.job_count || !below(&on, 5)))
                submit_at_random(&on);
            step_once(&on, !below(&on, 40));
            if (on.planner.job_count && !below(&on, 15))
                cancel_at_random(&on);
            if (!below(&on, 200))
                forget_all(&on.world->cache);
        }

        drain(&on);
        set_aside += on.planner.set_aside_count;
        right_guesses += on.right_guesses;
        cached += on.cached_tokens;
        stop_simulation(on.world);
    }
    assert_true(set_aside > 300 && cached > 100000 && right_guesses > 10000);
}

static const cache_sizes roomy = {.pages[FULL_PAGES] = MOST_PAGES, .most_remembered = 8};

TEST(like_prompts_that_come_together_are_read_once) {
    bench on = {0};
    open_bench(&on, roomy, (step_limits){.batch = MOST_BATCH, .busy_batch = MOST_BATCH});
    for (int i = 0; i < 4; i++)
        submit(&on, on.earlier[0], 300, 300);

    drain(&on);

    /* Less than a page isn't worth waiting for. */
    assert_in_range(on.computed_tokens, 300 + 3, 300 + 3 * PAGE_TOKENS);
    stop_simulation(on.world);
}

TEST(a_long_prompt_holds_up_neither_a_reply_nor_a_short_prompt) {
    bench on = {0};
    open_bench(&on, roomy, (step_limits){.batch = 16, .busy_batch = 16});
    const cached_text *replying = &submit(&on, (int32_t[]){5}, 1, LONGEST)->scheduled.text;
    const cached_text *long_prompt = &submit(&on, on.earlier[0], 390, LONGEST)->scheduled.text;
    const cached_text *short_prompt =
        &submit(&on, (int32_t[]){7, 7, 7}, 3, LONGEST)->scheduled.text;

    for (uint32_t steps = 1; steps <= 10; steps++) {
        step_once(&on, false);
        assert_int_equal(replying->length, 1 + steps);
        assert_int_equal(short_prompt->length, 3 + steps);
    }
    assert_in_range(long_prompt->computed, 130, 150);

    drain(&on);
    stop_simulation(on.world);
}

TEST(the_oldest_text_is_evicted_first_and_from_its_end) {
    bench on = {0};
    cache_sizes small = {.pages[FULL_PAGES] = 8, .most_remembered = 8};
    open_bench(&on, small, (step_limits){.batch = MOST_BATCH, .busy_batch = MOST_BATCH});

    int32_t texts[3][3 * PAGE_TOKENS] = {{1}, {2}, {3}};
    for (int i = 0; i < 3; i++) {
        submit(&on, texts[i], 3 * PAGE_TOKENS, 3 * PAGE_TOKENS);
        drain(&on);
    }

    const cached_text *oldest = TAILQ_FIRST(&on.world->cache.remembered);
    assert_int_equal(oldest->tokens[0], 1);
    assert_int_equal(oldest->computed, 2 * PAGE_TOKENS);
    assert_int_equal(TAILQ_NEXT(oldest, link)->computed, 3 * PAGE_TOKENS);
    stop_simulation(on.world);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_query_sees_its_own_text_whatever_happens),
        cmocka_unit_test(like_prompts_that_come_together_are_read_once),
        cmocka_unit_test(a_long_prompt_holds_up_neither_a_reply_nor_a_short_prompt),
        cmocka_unit_test(the_oldest_text_is_evicted_first_and_from_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
