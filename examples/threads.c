/* Finds the likeliest next token of several texts, each on a thread of its own.
 * SPDX-License-Identifier: MIT */
#include <backplane/model.h>
#include <pthread.h>
#include <string.h>

enum { MOST_TEXTS = 8 };

/* Any number of threads may use these at once. */
typedef struct {
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
} shared_objects;

/* Everything else belongs to one thread, the error too. */
typedef struct {
    const shared_objects *shared;
    const char *text;
    pthread_t thread;
    int32_t likeliest;
    bp_status status;
    bp_error error;
} job;

static bp_status predict(job *work, bp_context *context) {
    int32_t *ids;
    size_t count;
    bp_status status = bp_tokenize(work->shared->tokenizer, work->text, strlen(work->text),
                                   BP_TOKENIZE_BOS, &ids, &count, &work->error);
    if (status != BP_OK)
        return status;

    const float *logits;
    status = bp_context_feed(context, ids, count, 1, &logits, &work->error);
    bp_free(ids);
    if (status != BP_OK)
        return status;

    for (uint32_t id = 0; id < bp_context_about(context)->vocabulary_size; id++)
        if (logits[id] > logits[work->likeliest])
            work->likeliest = (int32_t)id;
    return BP_OK;
}

static void *run_job(void *argument) {
    job *work = argument;
    bp_context *context;
    work->status =
        bp_context_create(work->shared->host, work->shared->model, NULL, &context, &work->error);
    if (work->status == BP_OK)
        work->status = predict(work, context);

    bp_context_destroy(context);
    return NULL;
}

/* Returns the program's exit status. */
static int run_jobs(const shared_objects *shared, char **texts, int count) {
    job jobs[MOST_TEXTS];
    int started = 0;
    for (; started < count; started++) {
        jobs[started] = (job){.shared = shared, .text = texts[started]};
        if (pthread_create(&jobs[started].thread, NULL, run_job, &jobs[started]) != 0) {
            (void)fputs("threads: cannot start a thread\n", stderr);
            break;
        }
    }

    int finished = 0;
    for (job *work = jobs; work < jobs + started; work++) {
        pthread_join(work->thread, NULL);
        if (work->status == BP_OK) {
            printf("%d\n", work->likeliest);
            finished++;
        } else {
            (void)fprintf(stderr, "threads: %s\n", work->error.message);
        }
    }
    return finished == count ? 0 : 1;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 2 + MOST_TEXTS) {
        (void)fprintf(stderr, "Usage: threads MODEL TEXT...\nTakes up to %d texts.\n", MOST_TEXTS);
        return 2;
    }

    shared_objects shared = {0};
    bp_error error;
    int exit_status = 1;
    if (bp_host_open(NULL, &shared.host, &error) == BP_OK &&
        bp_model_open(argv[1], &shared.model, &error) == BP_OK &&
        bp_tokenizer_create(shared.model, &shared.tokenizer, &error) == BP_OK)
        exit_status = run_jobs(&shared, argv + 2, argc - 2);
    else
        (void)fprintf(stderr, "threads: %s\n", error.message);

    bp_tokenizer_destroy(shared.tokenizer);
    bp_model_close(shared.model);
    bp_host_close(shared.host);
    return exit_status;
}
