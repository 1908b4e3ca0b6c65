/* Wakes the readers of many requests from a thread of its own. Each wake is a system call, and the
 * device would stand idle while the engine's thread made dozens of them between two steps. */
#ifndef ENGINE_ANNOUNCER_H
#define ENGINE_ANNOUNCER_H

#include "events.h"

typedef struct {
    pthread_t thread;
    bool is_started;

    /* Taken before any queue's own lock, and held while that queue's reader is woken. */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    TAILQ_HEAD(, event_queue) due;
    bool must_stop;
} announcer;

void open_announcer(announcer *herald);
/* It does nothing if the thread is running. */
bp_status start_announcer(announcer *herald, bp_error *error);
/* Call it once no queue is left. */
void close_announcer(announcer *herald);

/* The queue's announce_events follows soon after the next send_announcements. */
void add_announcement(announcer *herald, event_queue *queue);
void send_announcements(announcer *herald);
/* Call it before closing a queue. */
void drop_announcement(announcer *herald, event_queue *queue);

#endif
