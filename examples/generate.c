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

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("Usage: generate MODEL TEXT\nMODEL is a GGUF file or a Hugging Face folder.\n",
                    stderr);
        return 2;
    }
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_text_stream *stream;
    bp_context *context;
    bp_sampler *sampler;
    check(bp_host_open(NULL, &host, &error));
    check(bp_model_open(argv[1], &model, &error));
    check(bp_tokenizer_create(model, &tokenizer, &error));
    check(bp_text_stream_create(tokenizer, &stream, &error));
    check(bp_context_create(host, model, NULL, &context, &error));
    /* Set a temperature and a seed here for a more varied text. */
    bp_sampler_options sampling = {.size = sizeof sampling};
    check(
        bp_sampler_create(&sampling, bp_context_about(context)->vocabulary_size, &sampler, &error));

    int32_t *prompt, id;
    size_t count, length;
    const float *logits;
    check(
        bp_tokenize(tokenizer, argv[2], strlen(argv[2]), BP_TOKENIZE_BOS, &prompt, &count, &error));
    for (int i = 0; i < MOST_TOKENS; i++) {
        check(bp_context_feed(context, i ? &id : prompt, i ? 1 : count, 1, &logits, &error));
        check(bp_sample(sampler, logits, &id, &error));
        if (bp_token_is_end(tokenizer, id))
            break;
        /* A token may end within a character, so the stream holds such bytes back. */
        const char *text = bp_text_stream_push(stream, id, &length);
        (void)fwrite(text, 1, length, stdout);
        (void)fflush(stdout);
    }
    puts(bp_text_stream_finish(stream, &length));

    bp_free(prompt);
    bp_sampler_destroy(sampler);
    bp_context_destroy(context);
    bp_text_stream_destroy(stream);
    bp_tokenizer_destroy(tokenizer);
    bp_model_close(model);
    bp_host_close(host);
    return 0;
}
