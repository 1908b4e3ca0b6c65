/* A request's events, on their way from the engine's thread to the one that reads them. */
#ifndef ENGINE_EVENTS_H
#define ENGINE_EVENTS_H

#include <backplane/engine.h>
#include <pthread.h>
#include <sys/queue.h>

#include "support/util.h"

/* Events one after another, each followed by its alternatives, its logits and its text. */
typedef struct {
    char *bytes;
    size_t used, capacity;
} event_batch;

typedef struct event_queue {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    void (*wake)(void *user);
    void *user;

    event_batch written;
    bp_request_event latest; /* for its counts */
    bool has_ended;
    bp_request_event end; /* kept apart, so that ending needs no memory */
    bp_error failure;

    /* Only the reader uses these. It swaps the two batches when it has read its own. */
    event_batch reading;
    size_t read_bytes;

    /* With the announcer's lock. */
    TAILQ_ENTRY(event_queue) due_link;
    bool is_due;
} event_queue;

void open_events(event_queue *queue, const bp_request_options *options);
void close_events(event_queue *queue);

/* Copies the event and what it points to. It is dropped if the queue has ended. The reader isn't
 * woken until announce_events, so that one token wakes it once. */
bp_status push_event(event_queue *queue, const bp_request_event *event, bp_error *error);
void announce_events(event_queue *queue);

/* Only the first of these calls counts. `end` has the reason and the counts, and its text must last
 * as long as the queue. */
void end_events(event_queue *queue, const bp_request_event *end);
void fail_events(event_queue *queue, bp_status status, const char *message);

bool have_events_ended(event_queue *queue);
void stop_waking(event_queue *queue);
/* As bp_request_next. */
const bp_request_event *next_event(event_queue *queue, int32_t timeout_ms);

#endif
