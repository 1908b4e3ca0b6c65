/* Asks a chat model some questions, as the turns of one conversation. SPDX-License-Identifier: MIT
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: it asks the C library for open_memstream */
#endif
#include <backplane/model.h>
#include <jansson.h>
#include <stdlib.h>

enum { LONGEST_REPLY = 64 }; /* in tokens */

typedef struct {
    bp_tokenizer *tokenizer;
    bp_chat_template *template;
    bp_context *context;
    bp_sampler *sampler;
    bp_text_stream *stream;
    json_t *messages;
} conversation;

static bp_error error;

static void quit(const char *reason) {
    (void)fprintf(stderr, "chat: %s\n", reason);
    exit(1);
}

static void check(bp_status status) {
    if (status != BP_OK)
        quit(error.message);
}

static void warn(const char *warning) {
    if (warning)
        (void)fprintf(stderr, "chat: warning: %s\n", warning);
}

/* Takes over `content`. */
static void add_message(conversation *talk, const char *role, json_t *content) {
    json_t *message = json_pack("{ss so}", "role", role, "content", content);
    if (json_array_append_new(talk->messages, message) != 0)
        quit("a message isn't UTF-8, or memory ran out");
}

/* Returns the logits for the first token of the reply. */
static const float *feed_conversation(conversation *talk) {
    char *json = json_dumps(talk->messages, 0);
    if (!json)
        quit("memory ran out");

    bp_prompt *prompt;
    check(bp_chat_render(talk->template, json, &prompt, &error));
    warn(prompt->warning);
    free(json);

    /* The KV cache still holds the earlier turns, unless the template has rewritten them. The last
     * token is always fed, since its logits are needed. */
    const int32_t *held = bp_context_tokens(talk->context);
    uint32_t held_count = bp_context_about(talk->context)->used;
    uint32_t kept = 0;
    while (kept < held_count && kept + 1 < prompt->count && held[kept] == prompt->ids[kept])
        kept++;

    const float *logits;
    check(bp_context_rewind(talk->context, kept, &error));
    check(bp_context_feed(talk->context, prompt->ids + kept, prompt->count - kept, 1, &logits,
                          &error));
    bp_free(prompt);
    return logits;
}

static void answer(conversation *talk, const char *question) {
    add_message(talk, "user", json_string(question));
    const float *logits = feed_conversation(talk);

    char *reply;
    size_t reply_length;
    FILE *out = open_memstream(&reply, &reply_length);
    if (!out)
        quit("memory ran out");

    size_t length;
    bp_text_stream_start_reply(talk->stream);
    for (int count = 0; count < LONGEST_REPLY; count++) {
        int32_t next;
        check(bp_sample(talk->sampler, logits, &next, &error));
        if (bp_token_is_end(talk->tokenizer, next))
            break;

        const char *piece = bp_text_stream_push(talk->stream, next, &length);
        (void)fwrite(piece, 1, length, out);
        check(bp_context_feed(talk->context, &next, 1, 1, &logits, &error));
    }
    (void)fputs(bp_text_stream_finish(talk->stream, &length), out);
    if (fclose(out) != 0)
        quit("memory ran out");

    (void)fwrite(reply, 1, reply_length, stdout);
    putchar('\n');
    add_message(talk, "assistant", json_stringn(reply, reply_length));
    free(reply);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        (void)fputs("Usage: chat MODEL QUESTION...\n", stderr);
        return 2;
    }

    bp_host *host;
    bp_model *model;
    check(bp_host_open(NULL, &host, &error));
    check(bp_model_open(argv[1], &model, &error));

    conversation talk = {.messages = json_array()};
    check(bp_tokenizer_create(model, &talk.tokenizer, &error));
    warn(bp_tokenizer_warning(talk.tokenizer));
    check(bp_chat_template_create(talk.tokenizer, NULL, &talk.template, &error));
    check(bp_text_stream_create(talk.tokenizer, &talk.stream, &error));
    check(bp_context_create(host, model, NULL, &talk.context, &error));
    uint32_t vocabulary_size = bp_context_about(talk.context)->vocabulary_size;
    check(bp_sampler_create(NULL, vocabulary_size, &talk.sampler, &error));

    for (int i = 2; i < argc; i++)
        answer(&talk, argv[i]);

    json_decref(talk.messages);
    bp_sampler_destroy(talk.sampler);
    bp_context_destroy(talk.context);
    bp_text_stream_destroy(talk.stream);
    bp_chat_template_destroy(talk.template);
    bp_tokenizer_destroy(talk.tokenizer);
    bp_model_close(model);
    bp_host_close(host);
    return 0;
}
