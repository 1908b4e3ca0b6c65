/* Each request of a mixed batch gets the tokens that it gets alone.
 *
 * Usage: batches [MODEL SETTING...]. With arguments it tries that tiny model on the devices that
 * the settings give, and prints those that computed. */
#include <pthread.h>

#include "running.h"

enum { TEXTS = 18, CLIENTS = 3 };

/* So little that requests are set aside, and prompts are read in slices. */
static const bp_engine_options cramped = {.batch = 24, .sequences = 6, .cache_tokens = 384};

static void run_all_at_once(bp_engine *engine, const known_text *texts, uint32_t count) {
    bp_request *requests[TEXTS];
    for (uint32_t i = 0; i < count; i++)
        requests[i] = make_request(engine, &texts[i]);
    assert_ok(bp_engine_start(engine, requests, count, &test_error));

    for (uint32_t i = 0; i < count; i++)
        finish_request(requests[i], &texts[i]);
}

typedef struct {
    bp_engine *engine;
    const known_text *texts;
    uint32_t first, wrong_count;
    pthread_t thread;
} client;

/* Keeps two requests going, and leaves every other one early, some before their first token. */
static void *come_and_go(void *argument) {
    client *self = argument;
    for (uint32_t i = self->first; i + CLIENTS < TEXTS; i += CLIENTS) {
        const known_text *stays = &self->texts[i], *leaves = &self->texts[i + CLIENTS];
        bp_request *staying = start_request(self->engine, stays);
        bp_request *leaving = start_request(self->engine, leaves);

        if (i % 2)
            self->wrong_count += !follow_reply(leaving, leaves, 1 + i % 5);
        bp_request_destroy(leaving);

        const bp_request_event *end = follow_reply(staying, stays, UINT32_MAX);
        self->wrong_count += !end || end->reason != BP_END_LIMIT;
        bp_request_destroy(staying);
    }
    return NULL;
}

/* The first text is greedy. */
static void feed_beside_requests(bp_engine *engine, const known_text *text) {
    int32_t next;
    bp_feed feed = {
        .size = sizeof feed, .rows = 1, .ids = text->ids, .count = text->count, .likeliest = &next};
    assert_ok(bp_sequence_create(engine, &feed.sequence, &test_error));

    for (uint32_t i = 0; i < text->reply_count; i++) {
        assert_ok(bp_engine_feed(engine, &feed, 1, &test_error));
        assert_int_equal(next, text->reply[i]);
        feed.ids = &text->reply[i];
        feed.count = 1;
    }
    bp_sequence_destroy(feed.sequence);
}

static void run_from_threads(bp_engine *engine, const known_text *texts) {
    client clients[CLIENTS];
    for (uint32_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){.engine = engine, .texts = texts, .first = i};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, come_and_go, &clients[i]), 0);
    }

    feed_beside_requests(engine, &texts[0]);
    for (uint32_t i = 0; i < CLIENTS; i++) {
        pthread_join(clients[i].thread, NULL);
        assert_int_equal(clients[i].wrong_count, 0);
    }
}

static void print_devices(bp_engine *engine) {
    bp_engine_layout *layout;
    assert_ok(bp_engine_get_layout(engine, &layout, &test_error));
    for (uint32_t i = 0; i < layout->device_count; i++)
        if (layout->devices[i]->nodes_run && layout->devices[i]->state_bytes)
            printf("# computed on %s\n", layout->devices[i]->device);
    bp_free(layout);
}

/* Returns how often a request was set aside while all came at once. */
static uint64_t mix(const char *name, const char *const *settings) {
    known_text texts[TEXTS];
    draw_texts(name, 1, texts, TEXTS);
    running_engine run = start_engine(name, settings, cramped);

    run_all_at_once(run.engine, texts, TEXTS);
    bp_engine_status status = status_of(run.engine);
    assert_true(status.steps < status.generated_tokens);
    assert_int_equal(status.used_tokens, 0);

    run_from_threads(run.engine, texts);
    print_devices(run.engine);
    stop_engine(run);
    return status.set_aside;
}

TEST(on_the_cpu) {
    const char *const *settings = SETTINGS("host.devices=cpu");
    assert_true(mix("llama", settings) > 0);
    assert_true(mix("gemma3", settings) > 0);
    assert_true(mix("phi", settings) > 0);
    mix("qwen3moe", settings);
    mix("mamba", settings);
}

/* Steps are padded there, and sampling begins on the device. */
TEST(on_a_card) {
    mix("llama", SETTINGS("host.devices=mock"));
    mix("mamba", SETTINGS("host.devices=mock"));
}

TEST(across_a_split) {
    mix("llama", SETTINGS("placement.blk.1.*=cpu"));
}

TEST(while_weights_stream) {
    mix("qwen3moe", SETTINGS(STREAMING, "placement.*_exps*=cpu"));
}

static void lose_a_device(const char *name) {
    enum { FEW = 4 };
    known_text texts[FEW];
    draw_texts(name, 2, texts, FEW);
    for (uint32_t i = 0; i < FEW; i++)
        texts[i].reply_count = 6;

    uint64_t losses = 0;
    for (unsigned call = 1; call == 1 || strstr(test_log, "failing now"); call += 11) {
        char which[64];
        format_into(which, sizeof which, "plugin.mock.fail_call=%u", call);
        running_engine run = start_engine(
            name, SETTINGS(which, "plugin.mock.fail_status=5", "plugin.cpu.threads=1"), cramped);
        run_all_at_once(run.engine, texts, FEW);
        losses += status_of(run.engine).lost_devices;
        stop_engine(run);
    }
    assert_true(losses > 10);
}

TEST(a_lost_device_loses_no_request) {
    lose_a_device("llama");
    lose_a_device("mamba");
}

static void on_given_devices(void **arguments) {
    const char *const *words = *arguments;
    mix(words[0], words + 1);
}

int main(int argc, char **argv) {
    const struct CMUnitTest given[] = {cmocka_unit_test_prestate(on_given_devices, argv + 1)};
    if (argc > 1)
        return cmocka_run_group_tests(given, NULL, NULL);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_the_cpu),
        cmocka_unit_test(on_a_card),
        cmocka_unit_test(across_a_split),
        cmocka_unit_test(while_weights_stream),
        cmocka_unit_test(a_lost_device_loses_no_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
