/* Reusing prompts, and the ways in which a request ends. */
#include <math.h>
#include <semaphore.h>
#include <time.h>

#include "running.h"

#define ON_THE_CPU SETTINGS("host.devices=cpu")

/* The start of an earlier turn and its reply, and then 30 new tokens. */
static known_text next_turn(const char *name, const known_text *earlier, uint32_t kept) {
    known_text turn = {.count = kept + 30, .reply_count = 10};
    memcpy(turn.ids, earlier->ids, earlier->count * sizeof(int32_t));
    memcpy(turn.ids + earlier->count, earlier->reply, earlier->reply_count * sizeof(int32_t));

    uint64_t random = kept;
    draw_tokens(&random, turn.ids + kept, 30);
    find_replies(name, &turn, 1);
    return turn;
}

static void assert_reuses(bp_engine *engine, const known_text *turn, uint32_t cached) {
    uint64_t read_before = status_of(engine).read_tokens;
    assert_int_equal(finish_request(start_request(engine, turn), turn), cached);
    assert_int_equal(status_of(engine).read_tokens - read_before, turn->count - cached);
}

static void converse(const char *name) {
    known_text first = {.count = 150, .reply_count = 40};
    uint64_t random = 3;
    draw_tokens(&random, first.ids, first.count);
    find_replies(name, &first, 1);
    known_text whole_reply = next_turn(name, &first, 190);
    known_text rewritten_reply = next_turn(name, &first, 150);

    /* A cache this large has pages of their own for the layers with a window. */
    bp_engine_options options = {.sequences = 1, .batch = 32, .cache_tokens = 2048};
    running_engine run = start_engine(name, ON_THE_CPU, options);
    assert_reuses(run.engine, &first, 0);

    /* A reply's last token was never computed. */
    assert_reuses(run.engine, &whole_reply, 189);
    assert_reuses(run.engine, &rewritten_reply, 150);
    stop_engine(run);

    run = start_engine(name, ON_THE_CPU, options);
    assert_reuses(run.engine, &first, 0);
    assert_reuses(run.engine, &first, 149);
    stop_engine(run);
}

TEST(a_second_turn_reads_only_what_is_new) {
    converse("llama");
    converse("gemma3");
    converse("mistral");
    converse("mamba");
}

static bp_request *start_endless(bp_engine *engine, bp_request_options options) {
    static const int32_t ids[] = {5, 6, 7};
    options.size = sizeof options;
    options.ids = ids;
    options.count = COUNT_OF(ids);

    bp_request *request;
    assert_ok(bp_request_create(engine, &options, &request, &test_error));
    assert_ok(bp_engine_start(engine, &request, 1, &test_error));
    return request;
}

static const bp_request_event *skip_to(bp_request *request, uint32_t kind) {
    const bp_request_event *event = bp_request_next(request, -1);
    while (event->kind != kind && event->kind != BP_EVENT_END)
        event = bp_request_next(request, -1);
    return event;
}

TEST(cancelling_ends_a_request_at_once_and_spares_the_others) {
    known_text text;
    draw_texts("mamba", 4, &text, 1);
    bp_engine_options one_at_a_time = {.sequences = 1, .length = 1 << 22};
    running_engine run = start_engine("mamba", ON_THE_CPU, one_at_a_time);

    bp_request *running = start_endless(run.engine, (bp_request_options){0});
    bp_request *queued = start_endless(run.engine, (bp_request_options){0});
    bp_request *last = start_request(run.engine, &text);
    skip_to(running, BP_EVENT_TOKEN);
    assert_null(bp_request_next(queued, 1));

    bp_request_cancel(queued);
    const bp_request_event *end = bp_request_next(queued, 0);
    assert_true(end->reason == BP_END_CANCELLED && end->status == BP_CANCELLED);
    assert_int_equal(end->generated_tokens, 0);

    bp_request_cancel(running);
    assert_int_equal(skip_to(running, BP_EVENT_END)->reason, BP_END_CANCELLED);
    assert_int_equal(bp_request_next(running, -1)->reason, BP_END_CANCELLED);
    finish_request(last, &text);

    bp_request_destroy(running);
    bp_request_destroy(queued);
    stop_engine(run);
}

static void count_wakes(void *user) {
    ++*(uint32_t *)user;
}

TEST(a_reply_ends_with_the_context_and_carries_its_chances) {
    running_engine run = start_engine("llama", ON_THE_CPU, (bp_engine_options){.length = 10});
    uint32_t wakes = 0;
    bp_request_options options = {.flags = BP_REQUEST_LOGPROBS | BP_REQUEST_LOGITS,
                                  .alternatives = 3,
                                  .wake = count_wakes,
                                  .user = &wakes};
    bp_request *request = start_endless(run.engine, options);

    const bp_request_event *token = skip_to(request, BP_EVENT_TOKEN);
    assert_int_equal(token->logit_count, VOCABULARY);
    double total = 0;
    for (int i = 0; i < VOCABULARY; i++)
        total += exp((double)token->logits[i]);

    assert_int_equal(token->alternative_count, 3);
    assert_int_equal(token->alternatives[0].id, token->token.id);
    for (int i = 0; i < 3; i++)
        assert_float_equal(token->alternatives[i].logprob,
                           token->logits[token->alternatives[i].id] - log(total), 1e-4);

    const bp_request_event *end = skip_to(request, BP_EVENT_END);
    assert_int_equal(end->reason, BP_END_FULL);
    assert_int_equal(end->generated_tokens, 10 - 3 + 1);
    bp_request_destroy(request);
    assert_int_equal(wakes, 10 - 3 + 1);
    stop_engine(run);
}

static void post_wake(void *semaphore) {
    sem_post(semaphore);
}

/* No reply ends by itself, which would wake its reader in any case. */
TEST(requests_that_share_steps_are_each_woken_and_may_go_at_any_time) {
    enum { COUNT = 6, ROUNDS = 20 };
    bp_engine_options options = {.sequences = COUNT, .length = 1 << 22};
    running_engine run = start_engine("mamba", ON_THE_CPU, options);

    sem_t wakes[COUNT];
    bp_request *requests[COUNT] = {0};
    for (int turn = 0; turn < COUNT * ROUNDS; turn++) {
        int own = turn % COUNT;
        bp_request_destroy(requests[own]);
        sem_init(&wakes[own], 0, 0);
        requests[own] =
            start_endless(run.engine, (bp_request_options){.wake = post_wake, .user = &wakes[own]});

        struct timespec deadline = {.tv_sec = time(NULL) + 60};
        for (int i = 0; i < 3; i++)
            assert_int_equal(sem_timedwait(&wakes[own], &deadline), 0);
        assert_non_null(bp_request_next(requests[own], 0));
    }

    for (int i = 0; i < COUNT; i++)
        bp_request_destroy(requests[i]);
    stop_engine(run);
}

TEST(a_long_prompt_reports_its_progress) {
    known_text text = {.count = 100, .reply_count = 1};
    find_replies("llama", &text, 1);
    running_engine run = start_engine("llama", ON_THE_CPU, (bp_engine_options){.batch = 32});

    bp_request *request = start_request(run.engine, &text);
    for (uint32_t read = 32; read < 100; read += 32) {
        const bp_request_event *event = bp_request_next(request, -1);
        assert_true(event->kind == BP_EVENT_PROGRESS && event->read_tokens == read);
    }
    finish_request(request, &text);
    stop_engine(run);
}

TEST(a_list_with_a_bad_request_starts_none) {
    known_text texts[2] = {{.count = 5, .reply_count = 3}, {.count = 21, .reply_count = 3}};
    find_replies("llama", texts, 2);
    running_engine run = start_engine("llama", ON_THE_CPU, (bp_engine_options){.length = 20});
    bp_request *good = make_request(run.engine, &texts[0]);
    bp_request *too_long = make_request(run.engine, &texts[1]);

    assert_fails(bp_engine_start(run.engine, (bp_request *[]){good, too_long}, 2, &test_error),
                 BP_INVALID, "21 tokens don't fit in a context of 20");
    assert_fails(bp_engine_start(run.engine, (bp_request *[]){good, good}, 2, &test_error),
                 BP_INVALID, "already been started");
    assert_int_equal(status_of(run.engine).steps, 0);

    assert_ok(bp_engine_start(run.engine, &good, 1, &test_error));
    finish_request(good, &texts[0]);
    bp_request_destroy(too_long);
    stop_engine(run);
}

TEST(a_model_that_cannot_load_fails_its_requests_with_the_cause) {
    running_engine run =
        start_engine("llama", SETTINGS("host.devices=mock", "device.mock.memory=64 KiB"),
                     (bp_engine_options){0});
    bp_request *request = start_endless(run.engine, (bp_request_options){0});

    const bp_request_event *end = bp_request_next(request, -1);
    assert_true(end->reason == BP_END_FAILED && end->status == BP_OUT_OF_MEMORY);
    assert_contains(end->text, "no context would fit");
    bp_request_destroy(request);
    stop_engine(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_second_turn_reads_only_what_is_new),
        cmocka_unit_test(cancelling_ends_a_request_at_once_and_spares_the_others),
        cmocka_unit_test(a_reply_ends_with_the_context_and_carries_its_chances),
        cmocka_unit_test(requests_that_share_steps_are_each_woken_and_may_go_at_any_time),
        cmocka_unit_test(a_long_prompt_reports_its_progress),
        cmocka_unit_test(a_list_with_a_bad_request_starts_none),
        cmocka_unit_test(a_model_that_cannot_load_fails_its_requests_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
