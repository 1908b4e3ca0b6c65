/* Feeding sequences side by side, forking them, and the sizes that an engine settles on. */
#include "running.h"

enum { SEQUENCES = 5, MOST_FED = 70 };

typedef struct {
    running_engine run;
    bp_context *alone;
    bp_sequence *sequences[SEQUENCES];
    uint64_t random;
} trial;

static uint32_t below(trial *on, uint32_t limit) {
    return (uint32_t)(next_random(&on->random) % limit);
}

static void assert_rows_are_right(const trial *on, const bp_feed *feed) {
    uint32_t length;
    const int32_t *ids = bp_sequence_tokens(feed->sequence, &length);
    assert_memory_equal(ids + length - feed->count, feed->ids, feed->count * sizeof *ids);
    if (!feed->rows)
        return;

    const float *wanted;
    assert_ok(bp_context_rewind(on->alone, 0, &test_error));
    assert_ok(bp_context_feed(on->alone, ids, length, feed->rows, &wanted, &test_error));
    for (size_t i = 0; i < (size_t)feed->rows * VOCABULARY; i++) {
        assert_float_equal(feed->logits[i], wanted[i], 1e-4);
        size_t row = i / VOCABULARY;
        assert_true(feed->logits[row * VOCABULARY + (size_t)feed->likeliest[row]] >=
                    feed->logits[i]);
    }
}

/* Returns how many tokens it still has room for. */
static uint32_t fork_or_rewind(trial *on, uint32_t index) {
    if (!below(on, 3)) {
        bp_sequence *fork;
        assert_ok(bp_sequence_fork(on->sequences[below(on, SEQUENCES)], &fork, &test_error));
        bp_sequence_destroy(on->sequences[index]);
        on->sequences[index] = fork;
    }

    uint32_t length;
    bp_sequence_tokens(on->sequences[index], &length);
    if (length > LENGTH - 20 || !below(on, 4)) {
        length = below(on, length + 1);
        assert_ok(bp_sequence_rewind(on->sequences[index], length, &test_error));
    }
    return LENGTH - length;
}

static void feed_all(trial *on) {
    static float logits[SEQUENCES][MOST_FED * VOCABULARY];
    int32_t ids[SEQUENCES][MOST_FED], likeliest[SEQUENCES][MOST_FED];
    bp_feed feeds[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        uint32_t room = fork_or_rewind(on, i);
        uint32_t count = below(on, MIN(room, MOST_FED) + 1);
        draw_tokens(&on->random, ids[i], count);
        feeds[i] = (bp_feed){.size = sizeof(bp_feed),
                             .rows = below(on, count + 1),
                             .sequence = on->sequences[i],
                             .ids = ids[i],
                             .count = count,
                             .logits = logits[i],
                             .likeliest = likeliest[i]};
    }

    assert_ok(bp_engine_feed(on->run.engine, feeds, SEQUENCES, &test_error));
    for (uint32_t i = 0; i < SEQUENCES; i++)
        assert_rows_are_right(on, &feeds[i]);
}

static void feed_at_random(const char *name, const char *devices, uint32_t cache_tokens) {
    bp_engine_options options = {.batch = 40, .sequences = 4, .cache_tokens = cache_tokens};
    trial on = {.run = start_engine(name, SETTINGS(devices), options)};
    const bp_context_options whole = {
        .size = sizeof whole, .length = LENGTH, .activations = BP_ACTIVATIONS_F32};
    assert_ok(bp_context_create(on.run.host, on.run.model, &whole, &on.alone, &test_error));
    for (uint32_t i = 0; i < SEQUENCES; i++)
        assert_ok(bp_sequence_create(on.run.engine, &on.sequences[i], &test_error));

    for (int round = 0; round < 10; round++)
        feed_all(&on);

    for (uint32_t i = 0; i < SEQUENCES; i++)
        bp_sequence_destroy(on.sequences[i]);
    bp_context_destroy(on.alone);
    stop_engine(on.run);
}

TEST(forks_and_rewinds_give_the_logits_of_a_text_alone) {
    feed_at_random("llama", "host.devices=cpu", LENGTH);
    feed_at_random("llama", "host.devices=mock", 2 * LENGTH);
    feed_at_random("gemma3", "host.devices=cpu", 8 * LENGTH);
    feed_at_random("phi", "host.devices=cpu", 2 * LENGTH);
    feed_at_random("mamba", "host.devices=cpu", LENGTH);
}

TEST(forks_share_their_pages_and_give_hidden_states) {
    enum { WIDTH = 72 };
    running_engine run =
        start_engine("llama", SETTINGS("host.devices=cpu"), (bp_engine_options){0});
    assert_int_equal(bp_engine_about(run.engine)->width, WIDTH);

    const int32_t ids[150] = {9, 8, 7};
    float hidden[3][WIDTH];
    bp_feed feeds[3] = {{.size = sizeof(bp_feed), .ids = ids, .count = COUNT_OF(ids)}};
    assert_ok(bp_sequence_create(run.engine, &feeds[0].sequence, &test_error));
    assert_ok(bp_engine_feed(run.engine, feeds, 1, &test_error));

    for (int i = 0; i < 3; i++) {
        bp_sequence *sequence = feeds[0].sequence;
        if (i)
            assert_ok(bp_sequence_fork(feeds[0].sequence, &sequence, &test_error));
        feeds[i] = (bp_feed){sizeof(bp_feed), 1, sequence, &ids[i / 2], 1, .hidden = hidden[i]};
    }
    assert_ok(bp_engine_feed(run.engine, feeds, 3, &test_error));

    /* Two whole pages for all, and a last one for each. */
    assert_int_equal(status_of(run.engine).used_tokens, 5 * 64);
    assert_int_equal(status_of(run.engine).read_tokens, 150 + 3);
    for (int i = 0; i < WIDTH; i++)
        assert_float_equal(hidden[0][i], hidden[1][i], 1e-5);
    assert_memory_not_equal(hidden[0], hidden[2], sizeof hidden[0]);

    bp_sequence *third = feeds[2].sequence;
    feeds[2].sequence = feeds[0].sequence;
    assert_fails(bp_engine_feed(run.engine, feeds, 3, &test_error), BP_INVALID, "an earlier one");
    uint32_t length;
    bp_sequence_tokens(feeds[0].sequence, &length);
    assert_int_equal(length, 151);

    bp_sequence_destroy(third);
    bp_sequence_destroy(feeds[1].sequence);
    bp_sequence_destroy(feeds[0].sequence);
    stop_engine(run);
}

static void assert_all_is_on_the_card(bp_engine *engine) {
    bp_engine_layout *layout;
    assert_ok(bp_engine_load(engine, &test_error));
    assert_ok(bp_engine_get_layout(engine, &layout, &test_error));
    assert_int_equal(layout->partition_count, 1);
    assert_string_equal(layout->partitions[0]->device, "mock:0");
    bp_free(layout);
}

static bp_engine_report settle(const char *memory) {
    running_engine run = start_engine("llama", SETTINGS(memory), (bp_engine_options){0});
    assert_all_is_on_the_card(run.engine);
    bp_engine_report report = *bp_engine_about(run.engine);
    stop_engine(run);
    return report;
}

TEST(the_default_cache_takes_what_fits_without_moving_weights) {
    bp_engine_report plenty = settle("device.mock.memory=64 MiB");
    assert_true(plenty.sequences == 16 && plenty.cache_tokens == 16 * LENGTH);

    bp_engine_report short_of_memory = settle("device.mock.memory=2 MiB");
    assert_int_equal(short_of_memory.length, LENGTH);
    assert_in_range(short_of_memory.cache_tokens, 2 * LENGTH, 15 * LENGTH);
}

TEST(four_contexts_hold_one_copy_of_the_weights) {
    running_engine run =
        start_engine("llama", SETTINGS("host.devices=mock"), (bp_engine_options){0});
    const bp_context_options tiny = {.size = sizeof tiny, .length = 4};
    bp_context *contexts[4];
    uint64_t held[4];
    for (int i = 0; i < 4; i++) {
        assert_ok(bp_context_create(run.host, run.model, &tiny, &contexts[i], &test_error));
        assert_ok(bp_context_load(contexts[i], &test_error));
        held[i] = counter_of(run.host, "mock:0", "peak_bytes");
    }

    const bp_usage *usage = bp_session_usage(bp_context_session(contexts[3]), 0);
    assert_true(held[0] >= usage->weight_bytes);
    assert_true(held[3] - held[0] < usage->weight_bytes / 2);

    for (int i = 0; i < 4; i++)
        bp_context_destroy(contexts[i]);
    stop_engine(run);
}

/* Such a prompt has steps that want no logits. */
TEST(a_long_prompt_makes_no_second_copy_of_a_tied_embedding) {
    const char *const *settings = SETTINGS("host.devices=mock", "plugin.mock.pack=true");
    running_engine run =
        start_engine("gpt2", settings, (bp_engine_options){.length = 64, .batch = 8});
    assert_ok(bp_engine_load(run.engine, &test_error));
    const bp_session *session = bp_engine_session(run.engine);
    uint64_t loaded_bytes = bp_session_usage(session, 0)->weight_bytes;

    int32_t ids[30] = {0}, next;
    bp_feed feed = {.size = sizeof feed, .rows = 1, .ids = ids, .count = 30, .likeliest = &next};
    assert_ok(bp_sequence_create(run.engine, &feed.sequence, &test_error));
    assert_ok(bp_engine_feed(run.engine, &feed, 1, &test_error));
    assert_int_equal(bp_session_usage(session, 0)->weight_bytes, loaded_bytes);

    bp_sequence_destroy(feed.sequence);
    stop_engine(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forks_and_rewinds_give_the_logits_of_a_text_alone),
        cmocka_unit_test(forks_share_their_pages_and_give_hidden_states),
        cmocka_unit_test(the_default_cache_takes_what_fits_without_moving_weights),
        cmocka_unit_test(four_contexts_hold_one_copy_of_the_weights),
        cmocka_unit_test(a_long_prompt_makes_no_second_copy_of_a_tied_embedding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
