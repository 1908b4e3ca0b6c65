/* Continues a text with a language model's likeliest tokens. SPDX-License-Identifier: MIT */
#include <backplane/model.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 32 };

static bp_error error;

static void check(bp_status status) {
    if (status != BP_OK) {
        (void)fprintf(stderr, "generate: %s\n", error.message);
        exit(1);
    }
}

static void continue_text(bp_context *context, const bp_tokenizer *tokenizer, const char *text) {
    /* Set a temperature and a seed here for a more varied text. */
    bp_sampler_options sampling = {.size = sizeof sampling};
    uint32_t vocabulary_size = bp_context_about(context)->vocabulary_size;
    bp_sampler *sampler;
    bp_text_stream *stream;
    check(bp_sampler_create(&sampling, vocabulary_size, &sampler, &error));
    check(bp_text_stream_create(tokenizer, &stream, &error));

    int32_t *prompt;
    size_t count;
    const float *logits;
    check(bp_tokenize(tokenizer, text, strlen(text), BP_TOKENIZE_BOS, &prompt, &count, &error));
    check(bp_context_feed(context, prompt, count, 1, &logits, &error));
    bp_free(prompt);

    size_t length;
    for (int i = 0; i < MOST_TOKENS; i++) {
        int32_t id;
        check(bp_sample(sampler, logits, &id, &error));
        if (bp_token_is_end(tokenizer, id))
            break;

        /* A token may end within a character, so the stream holds such bytes back. */
        const char *piece = bp_text_stream_push(stream, id, &length);
        (void)fwrite(piece, 1, length, stdout);
        (void)fflush(stdout);

        check(bp_context_feed(context, &id, 1, 1, &logits, &error));
    }
    puts(bp_text_stream_finish(stream, &length));

    bp_text_stream_destroy(stream);
    bp_sampler_destroy(sampler);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("Usage: generate MODEL TEXT\nMODEL is a GGUF file or a Hugging Face folder.\n",
                    stderr);
        return 2;
    }

    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_context *context;
    check(bp_host_open(NULL, &host, &error));
    check(bp_model_open(argv[1], &model, &error));
    check(bp_tokenizer_create(model, &tokenizer, &error));
    check(bp_context_create(host, model, NULL, &context, &error));

    continue_text(context, tokenizer, argv[2]);

    bp_context_destroy(context);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    bp_host_close(host);
    return 0;
}
