#include "events.h"

#include <time.h>

#define NS_PER_SECOND 1000000000U

void open_events(event_queue *queue, const bp_request_options *options) {
    *queue = (event_queue){.wake = options->wake, .user = options->user};
    pthread_mutex_init(&queue->lock, NULL);

    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->has_news, &attributes);
    pthread_condattr_destroy(&attributes);
}

void close_events(event_queue *queue) {
    free(queue->written.bytes);
    free(queue->reading.bytes);
    pthread_cond_destroy(&queue->has_news);
    pthread_mutex_destroy(&queue->lock);
}

static size_t count_alternative_bytes(const bp_request_event *event) {
    return event->alternative_count * sizeof(bp_token_chance);
}

static size_t count_record_bytes(const bp_request_event *event) {
    size_t bytes = sizeof *event + count_alternative_bytes(event) +
                   event->logit_count * sizeof(float) + event->length + 1;
    return ROUND_UP(bytes, _Alignof(bp_request_event));
}

static bool append_event(event_batch *batch, const bp_request_event *event) {
    if (!RESERVE(batch->bytes, batch->capacity, batch->used + count_record_bytes(event)))
        return false;

    char *cursor = mempcpy(batch->bytes + batch->used, event, sizeof *event);
    if (event->alternative_count)
        cursor = mempcpy(cursor, event->alternatives, count_alternative_bytes(event));
    if (event->logit_count)
        cursor = mempcpy(cursor, event->logits, event->logit_count * sizeof(float));
    if (event->length)
        cursor = mempcpy(cursor, event->text, event->length);
    *cursor = '\0';

    batch->used += count_record_bytes(event);
    return true;
}

bp_status push_event(event_queue *queue, const bp_request_event *event, bp_error *error) {
    pthread_mutex_lock(&queue->lock);
    bool is_taken = queue->has_ended || append_event(&queue->written, event);
    queue->latest = *event;
    pthread_mutex_unlock(&queue->lock);
    return is_taken ? BP_OK : NO_MEMORY(error);
}

static void wake_reader(event_queue *queue) {
    pthread_cond_signal(&queue->has_news);
    if (queue->wake)
        queue->wake(queue->user);
}

void announce_events(event_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    if (!queue->has_ended)
        wake_reader(queue);
    pthread_mutex_unlock(&queue->lock);
}

static void set_end(event_queue *queue, bp_request_event end) {
    end.kind = BP_EVENT_END;
    end.call = end.alternative_count = end.logit_count = 0;
    end.token = (bp_token_chance){0};
    end.alternatives = NULL;
    end.logits = NULL;
    end.length = strlen(end.text);

    queue->end = end;
    queue->has_ended = true;
    wake_reader(queue);
}

void end_events(event_queue *queue, const bp_request_event *end) {
    pthread_mutex_lock(&queue->lock);
    if (!queue->has_ended)
        set_end(queue, *end);
    pthread_mutex_unlock(&queue->lock);
}

void fail_events(event_queue *queue, bp_status status, const char *message) {
    pthread_mutex_lock(&queue->lock);
    if (!queue->has_ended) {
        bp_request_event end = queue->latest;
        end.status = bp_fail(&queue->failure, status, "%s", message);
        end.reason = status == BP_CANCELLED ? BP_END_CANCELLED : BP_END_FAILED;
        end.text = status == BP_CANCELLED ? "" : queue->failure.message;
        set_end(queue, end);
    }
    pthread_mutex_unlock(&queue->lock);
}

bool have_events_ended(event_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    bool has_ended = queue->has_ended;
    pthread_mutex_unlock(&queue->lock);
    return has_ended;
}

void stop_waking(event_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->wake = NULL;
    pthread_mutex_unlock(&queue->lock);
}

/* Takes over what has been written. Returns whether the queue has ended after that. */
static bool wait_for_batch(event_queue *queue, int32_t timeout_ms) {
    uint64_t deadline_ns = now_ns() + (uint64_t)MAX(timeout_ms, 0) * 1000000;
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_SECOND),
                                (long)(deadline_ns % NS_PER_SECOND)};

    pthread_mutex_lock(&queue->lock);
    bool is_overdue = timeout_ms == 0;
    while (!queue->written.used && !queue->has_ended && !is_overdue) {
        if (timeout_ms < 0)
            pthread_cond_wait(&queue->has_news, &queue->lock);
        else
            is_overdue = pthread_cond_timedwait(&queue->has_news, &queue->lock, &deadline) != 0;
    }

    event_batch finished = queue->reading;
    queue->reading = queue->written;
    queue->read_bytes = finished.used = 0;
    queue->written = finished;

    bool has_ended = queue->has_ended;
    pthread_mutex_unlock(&queue->lock);
    return has_ended;
}

const bp_request_event *next_event(event_queue *queue, int32_t timeout_ms) {
    if (queue->read_bytes == queue->reading.used) {
        bool has_ended = wait_for_batch(queue, timeout_ms);
        if (!queue->reading.used)
            return has_ended ? &queue->end : NULL;
    }

    bp_request_event *event = (bp_request_event *)(queue->reading.bytes + queue->read_bytes);
    queue->read_bytes += count_record_bytes(event);
    event->alternatives = (const bp_token_chance *)(event + 1);
    const float *logits = (const float *)(event->alternatives + event->alternative_count);
    event->logits = event->logit_count ? logits : NULL;
    event->text = (const char *)(logits + event->logit_count);
    return event;
}
