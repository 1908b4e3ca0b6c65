/* The queue of jobs, and the thread that makes batches of them. Unless a function is in the header,
 * or its name ends in "unlocked", it is called with the embedder's lock. */
#include <time.h>

#include "embedding.h"
#include "support/threads.h"

#define SECOND_NS 1000000000
#define CHECK_INTERVAL_NS (SECOND_NS / 20)

static void leave_queue(bp_embedder *embedder, embedding_job *job) {
    if (job->is_queued)
        TAILQ_REMOVE(&embedder->queue, job, link);
    job->is_queued = false;
}

static void take_texts(bp_embedder *embedder, embedding_job *job) {
    text_batch *batch = &embedder->batch;
    for (; job->taken < job->count; job->taken++) {
        const input_text *text = &job->texts[job->taken];
        if (batch->count && !has_room(embedder, batch, text->count))
            return;

        batch->texts[batch->count] = text;
        batch->jobs[batch->count++] = job;
        batch->tokens += text->count;
        batch->longest = MAX(batch->longest, text->count);
        job->is_in_batch = true;
    }
}

/* The job that had the first pick goes to the back, so a large one holds up no other for long. */
static void fill_batch(bp_embedder *embedder) {
    embedding_job *job;
    TAILQ_FOREACH (job, &embedder->queue, link)
        take_texts(embedder, job);

    job = TAILQ_FIRST(&embedder->queue);
    TAILQ_REMOVE(&embedder->queue, job, link);
    TAILQ_INSERT_TAIL(&embedder->queue, job, link);
}

static void end_batch(bp_embedder *embedder, bp_status status, const bp_error *error) {
    text_batch *batch = &embedder->batch;
    bool has_ended_job = false;
    for (uint32_t i = 0; i < batch->count; i++) {
        embedding_job *job = batch->jobs[i];
        if (job->is_in_batch && status != BP_OK) {
            job->status = status;
            job->error = *error;
        }

        job->is_in_batch = false;
        if (++job->done == job->count || status != BP_OK)
            leave_queue(embedder, job);
        has_ended_job |= !job->is_queued;
    }
    batch->count = batch->tokens = batch->longest = 0;

    /* The run may have ended before it saw the request. */
    if (embedder->has_cancelled_batch)
        bp_session_clear_cancel(embedder->net.session);
    embedder->has_cancelled_batch = false;
    if (has_ended_job)
        pthread_cond_broadcast(&embedder->has_news);
}

/* The device lock is held to the batch's end, so that a load can't meet its cancellation. */
static void serve_batch_unlocked(bp_embedder *embedder) {
    pthread_mutex_lock(&embedder->device_lock);
    pthread_mutex_lock(&embedder->lock);
    if (!TAILQ_EMPTY(&embedder->queue)) {
        fill_batch(embedder);
        pthread_mutex_unlock(&embedder->lock);

        bp_error error;
        bp_status status = run_batch(embedder, &embedder->batch, &error);
        pthread_mutex_lock(&embedder->lock);
        end_batch(embedder, status, &error);
    }
    pthread_mutex_unlock(&embedder->lock);
    pthread_mutex_unlock(&embedder->device_lock);
}

static void *work_unlocked(void *user) {
    bp_embedder *embedder = user;
    for (;;) {
        pthread_mutex_lock(&embedder->lock);
        while (TAILQ_EMPTY(&embedder->queue) && !embedder->is_closing)
            pthread_cond_wait(&embedder->has_work, &embedder->lock);
        bool is_closing = embedder->is_closing;
        pthread_mutex_unlock(&embedder->lock);

        if (is_closing)
            return NULL;
        serve_batch_unlocked(embedder);
    }
}

void stop_worker(bp_embedder *embedder) {
    pthread_mutex_lock(&embedder->lock);
    embedder->is_closing = true;
    pthread_cond_signal(&embedder->has_work);
    pthread_mutex_unlock(&embedder->lock);

    if (embedder->has_thread)
        pthread_join(embedder->thread, NULL);
}

/* A batch in progress is cancelled too, unless it has texts that are still wanted. */
static void abandon(bp_embedder *embedder, embedding_job *job) {
    leave_queue(embedder, job);

    bool is_wanted = false;
    for (uint32_t i = 0; i < embedder->batch.count; i++)
        is_wanted |= embedder->batch.jobs[i]->is_queued;
    if (job->is_in_batch && !is_wanted) {
        embedder->has_cancelled_batch = true;
        bp_session_cancel(embedder->net.session);
    }

    while (job->is_in_batch)
        pthread_cond_wait(&embedder->has_news, &embedder->lock);
}

static bp_status await_job(bp_embedder *embedder, const embedding_job *job,
                           const bp_embedding_options *options, bp_error *error) {
    uint64_t next_check = now_ns() + CHECK_INTERVAL_NS;
    while (job->is_queued) {
        const struct timespec deadline = {(time_t)(next_check / SECOND_NS),
                                          (long)(next_check % SECOND_NS)};
        if (!pthread_cond_clockwait(&embedder->has_news, &embedder->lock, CLOCK_MONOTONIC,
                                    &deadline) &&
            now_ns() < next_check)
            continue;

        size_t done = job->done;
        pthread_mutex_unlock(&embedder->lock);
        bp_status status = options->check ? options->check(options->user, done, error) : BP_OK;
        pthread_mutex_lock(&embedder->lock);
        TRY(status);
        next_check = now_ns() + CHECK_INTERVAL_NS;
    }

    if (job->status != BP_OK && error)
        *error = job->error;
    return job->status;
}

static bp_status submit(bp_embedder *embedder, embedding_job *job, bp_error *error) {
    if (!embedder->has_thread)
        TRY(start_thread(&embedder->thread, work_unlocked, embedder, error));
    embedder->has_thread = true;

    TAILQ_INSERT_TAIL(&embedder->queue, job, link);
    job->is_queued = true;
    pthread_cond_signal(&embedder->has_work);
    return BP_OK;
}

bp_status run_job(bp_embedder *embedder, embedding_job *job, const bp_embedding_options *options,
                  bp_error *error) {
    pthread_mutex_lock(&embedder->lock);
    bp_status status = submit(embedder, job, error);
    if (status == BP_OK)
        status = await_job(embedder, job, options, error);
    if (status != BP_OK)
        abandon(embedder, job);
    pthread_mutex_unlock(&embedder->lock);
    return status;
}
