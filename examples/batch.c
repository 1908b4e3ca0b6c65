/* Continues several texts side by side, with one engine.
 * SPDX-License-Identifier: MIT */
#include <backplane/engine.h>

enum { MOST_TEXTS = 16, MOST_TOKENS = 24 };

/* The engine goes on with all requests while this waits for one. */
static bp_status print_reply(bp_request *request, bp_error *error) {
    (void)fputs(bp_request_prompt(request)->text, stdout);

    const bp_request_event *event;
    do {
        event = bp_request_next(request, -1);
        if (event->kind == BP_EVENT_TEXT)
            (void)fputs(event->text, stdout);
    } while (event->kind != BP_EVENT_END);

    printf(" [%u tokens]\n", event->generated_tokens);
    if (event->status != BP_OK)
        return bp_fail(error, event->status, "%s", event->text);
    return BP_OK;
}

static bp_status continue_texts(bp_engine *engine, char **texts, uint32_t count, bp_error *error) {
    bp_request *requests[MOST_TEXTS] = {0};
    bp_status status = BP_OK;
    for (uint32_t i = 0; status == BP_OK && i < count; i++) {
        bp_request_options options = {
            .size = sizeof options, .text = texts[i], .most_tokens = MOST_TOKENS};
        status = bp_request_create(engine, &options, &requests[i], error);
    }

    if (status == BP_OK)
        status = bp_engine_start(engine, requests, count, error);
    for (uint32_t i = 0; status == BP_OK && i < count; i++)
        status = print_reply(requests[i], error);

    for (uint32_t i = 0; i < count; i++)
        bp_request_destroy(requests[i]);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 2 + MOST_TEXTS) {
        (void)fprintf(stderr, "Usage: batch MODEL TEXT...\nTakes up to %d texts.\n", MOST_TEXTS);
        return 2;
    }

    bp_host *host = NULL;
    bp_model *model = NULL;
    bp_tokenizer *tokenizer = NULL;
    bp_engine *engine = NULL;
    bp_error error;

    bp_status status = bp_host_open(NULL, &host, &error);
    if (status == BP_OK)
        status = bp_model_open(argv[1], &model, &error);
    if (status == BP_OK)
        status = bp_tokenizer_create(model, &tokenizer, &error);

    bp_engine_options options = {.size = sizeof options, .tokenizer = tokenizer};
    if (status == BP_OK)
        status = bp_engine_create(host, model, &options, &engine, &error);
    if (status == BP_OK)
        status = continue_texts(engine, argv + 2, (uint32_t)argc - 2, &error);
    if (status != BP_OK)
        (void)fprintf(stderr, "batch: %s\n", error.message);

    bp_engine_destroy(engine);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    bp_host_close(host);
    return status == BP_OK ? 0 : 1;
}
