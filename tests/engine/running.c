#include "running.h"

static bp_model *open_tiny_model(const char *name) {
    char path[512];
    format_into(path, sizeof path, "%s/%s", TEST_MODELS, name);
    bp_model *model;
    assert_ok(bp_model_open(path, &model, &test_error));
    return model;
}

running_engine start_engine(const char *name, const char *const *settings,
                            bp_engine_options options) {
    options.size = sizeof options;
    options.activations = BP_ACTIVATIONS_F32;
    if (!options.length)
        options.length = LENGTH;

    running_engine run = {.model = open_tiny_model(name)};
    assert_ok(start_host(settings, &run.host));
    assert_ok(bp_engine_create(run.host, run.model, &options, &run.engine, &test_error));
    return run;
}

void stop_engine(running_engine run) {
    bp_engine_destroy(run.engine);
    bp_model_close(run.model);
    stop_host(run.host);
}

bp_engine_status status_of(bp_engine *engine) {
    /* This waits for the engine's thread to finish its step. */
    (void)bp_engine_graph(engine);

    bp_engine_status status = {.size = sizeof status};
    bp_engine_get_status(engine, &status);
    return status;
}

void draw_tokens(uint64_t *random, int32_t *ids, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        ids[i] = (int32_t)(next_random(random) % VOCABULARY);
}

static void find_reply(bp_context *context, known_text *text) {
    bp_sampler *sampler;
    text->sampling.size = sizeof text->sampling;
    assert_ok(bp_sampler_create(&text->sampling, VOCABULARY, &sampler, &test_error));
    for (uint32_t i = 0; i < text->count; i++)
        bp_sampler_observe(sampler, text->ids[i]);

    const float *logits;
    assert_ok(bp_context_rewind(context, 0, &test_error));
    assert_ok(bp_context_feed(context, text->ids, text->count, 1, &logits, &test_error));
    for (uint32_t i = 0; i < text->reply_count; i++) {
        assert_ok(bp_sample(sampler, logits, &text->reply[i], &test_error));
        assert_ok(bp_context_feed(context, &text->reply[i], 1, 1, &logits, &test_error));
    }
    bp_sampler_destroy(sampler);
}

void find_replies(const char *name, known_text *texts, uint32_t count) {
    bp_host *host;
    bp_context *context;
    bp_model *model = open_tiny_model(name);
    const bp_context_options options = {
        .size = sizeof options, .length = LENGTH, .activations = BP_ACTIVATIONS_F32};
    assert_ok(start_host(SETTINGS("host.devices=cpu", "plugin.cpu.threads=1"), &host));
    assert_ok(bp_context_create(host, model, &options, &context, &test_error));

    for (uint32_t i = 0; i < count; i++)
        find_reply(context, &texts[i]);

    bp_context_destroy(context);
    bp_model_close(model);
    stop_host(host);
}

void draw_texts(const char *name, uint64_t seed, known_text *texts, uint32_t count) {
    static const bp_sampler_options ways[] = {
        {.temperature = 0},
        {.temperature = 0.8F, .top_k = 20, .min_p = 0.05F},
        {.temperature = 1, .top_p = 0.9F},
        {.temperature = 0, .repeat_penalty = 1.3F, .frequency_penalty = 0.5F}};

    for (uint32_t i = 0; i < count; i++) {
        known_text *text = &texts[i];
        *text = (known_text){.count = 1 + (uint32_t)(next_random(&seed) % 130),
                             .reply_count = 8 + (uint32_t)(next_random(&seed) % (MOST_REPLY - 7)),
                             .sampling = ways[i % COUNT_OF(ways)]};
        text->sampling.seed = i;
        draw_tokens(&seed, text->ids, LENGTH);
        if (i % 3 != 0)
            memcpy(text->ids, texts[next_random(&seed) % i].ids,
                   next_random(&seed) % (text->count + 1) * sizeof(int32_t));
    }
    find_replies(name, texts, count);
}

bp_request *make_request(bp_engine *engine, const known_text *text) {
    const bp_request_options options = {.size = sizeof options,
                                        .ids = text->ids,
                                        .count = text->count,
                                        .sampling = &text->sampling,
                                        .most_tokens = text->reply_count};
    bp_request *request;
    assert_ok(bp_request_create(engine, &options, &request, NULL));
    return request;
}

bp_request *start_request(bp_engine *engine, const known_text *text) {
    bp_request *request = make_request(engine, text);
    assert_ok(bp_engine_start(engine, &request, 1, NULL));
    return request;
}

const bp_request_event *follow_reply(bp_request *request, const known_text *text, uint32_t tokens) {
    for (;;) {
        const bp_request_event *event = bp_request_next(request, -1);
        if (event->kind == BP_EVENT_TOKEN &&
            event->token.id != text->reply[event->generated_tokens - 1])
            return NULL;
        if (event->kind == BP_EVENT_END || event->generated_tokens >= tokens)
            return event;
    }
}

uint32_t finish_request(bp_request *request, const known_text *text) {
    const bp_request_event *end = follow_reply(request, text, UINT32_MAX);
    assert_non_null(end);
    assert_string_equal(end->text, "");
    assert_int_equal(end->reason, BP_END_LIMIT);
    assert_int_equal(end->generated_tokens, text->reply_count);
    assert_int_equal(end->read_tokens, text->count);

    uint32_t cached_tokens = end->cached_tokens;
    bp_request_destroy(request);
    return cached_tokens;
}
