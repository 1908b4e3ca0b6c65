/* crowd_images MODEL CACHE_TOKENS IMAGE...: asks about each image in a request of its own, all at
 * once, through the public interface. It prints each reply's ids, and then the engine's counts. */
#include <backplane/engine.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "support/text_file.h"

#define MOST_REQUESTS 8
#define LENGTH 256
#define REPLY_TOKENS 150
#define QUESTION "[{\"role\": \"user\", \"content\": [{\"type\": \"image\"}]}]"

typedef struct {
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_chat_template *chat;
    bp_engine *engine;
    bp_request *requests[MOST_REQUESTS];
} crowd;

static bp_status open_engine(crowd *all, const char *path, uint32_t cache_tokens, bp_error *error) {
    TRY(bp_host_open(NULL, &all->host, error));
    TRY(bp_model_open(path, &all->model, error));
    TRY(bp_tokenizer_create(all->model, &all->tokenizer, error));
    TRY(bp_chat_template_create(all->tokenizer, NULL, &all->chat, error));

    const bp_engine_options options = {.size = sizeof options,
                                       .flags = BP_ENGINE_NO_DRAFTS,
                                       .length = LENGTH,
                                       .cache_tokens = cache_tokens,
                                       .activations = BP_ACTIVATIONS_F32,
                                       .tokenizer = all->tokenizer,
                                       .chat = all->chat};
    return bp_engine_create(all->host, all->model, &options, &all->engine, error);
}

/* The bytes are freed at once, as a request needs nothing of its caller's. */
static bp_status ask_about(bp_engine *engine, const char *path, bp_request **request,
                           bp_error *error) {
    char *bytes = NULL;
    size_t size = 0;
    int descriptor = open(path, O_RDONLY);
    bp_status status = read_descriptor(descriptor, GIB, &bytes, &size, error);
    close(descriptor);

    const bp_request_options options = {.size = sizeof options,
                                        .flags = BP_REQUEST_IGNORE_END,
                                        .conversation = QUESTION,
                                        .most_tokens = REPLY_TOKENS,
                                        .images = &(bp_image){bytes, size},
                                        .image_count = 1};
    if (status == BP_OK)
        status = bp_request_create(engine, &options, request, error);
    free(bytes);
    return status;
}

static bp_status print_reply(bp_request *request, bp_error *error) {
    const bp_request_event *event;
    while ((event = bp_request_next(request, -1))->kind != BP_EVENT_END)
        if (event->kind == BP_EVENT_TOKEN)
            printf("%d ", event->token.id);

    putchar('\n');
    return FAIL(error, event->status, "%s", event->text);
}

static bp_status run_crowd(crowd *all, char **arguments, uint32_t count, bp_error *error) {
    TRY(open_engine(all, arguments[0], (uint32_t)strtoul(arguments[1], NULL, 10), error));
    for (uint32_t i = 0; i < count; i++)
        TRY(ask_about(all->engine, arguments[2 + i], &all->requests[i], error));

    TRY(bp_engine_start(all->engine, all->requests, count, error));
    for (uint32_t i = 0; i < count; i++)
        TRY(print_reply(all->requests[i], error));

    bp_engine_status status = {.size = sizeof status};
    bp_engine_graph(all->engine);
    bp_engine_get_status(all->engine, &status);
    printf("%ju %ju\n", (uintmax_t)status.set_aside, (uintmax_t)status.encoded_tiles);
    return BP_OK;
}

int main(int argc, char **argv) {
    crowd all = {0};
    bp_error error;
    bp_status status = run_crowd(&all, argv + 1, (uint32_t)MIN(argc - 3, MOST_REQUESTS), &error);
    if (status != BP_OK)
        printf("%s\n", error.message);

    for (int i = 0; i < MOST_REQUESTS; i++)
        bp_request_destroy(all.requests[i]);
    bp_engine_destroy(all.engine);
    bp_chat_template_destroy(all.chat);
    bp_tokenizer_destroy(all.tokenizer);
    bp_model_close(all.model);
    bp_host_close(all.host);
    return status != BP_OK;
}
