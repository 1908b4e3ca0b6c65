#include "announcer.h"

#include "support/threads.h"

/* With the lock. */
static void unlist(announcer *herald, event_queue *queue) {
    TAILQ_REMOVE(&herald->due, queue, due_link);
    queue->is_due = false;
}

/* False once the thread must stop. */
static bool announce_next(announcer *herald) {
    pthread_mutex_lock(&herald->lock);
    while (TAILQ_EMPTY(&herald->due) && !herald->must_stop)
        pthread_cond_wait(&herald->has_work, &herald->lock);

    event_queue *queue = TAILQ_FIRST(&herald->due);
    if (queue) {
        unlist(herald, queue);
        announce_events(queue);
    }
    pthread_mutex_unlock(&herald->lock);
    return queue != NULL;
}

static void *announce_all(void *herald) {
    while (announce_next(herald))
        continue;
    return NULL;
}

void open_announcer(announcer *herald) {
    *herald = (announcer){0};
    pthread_mutex_init(&herald->lock, NULL);
    pthread_cond_init(&herald->has_work, NULL);
    TAILQ_INIT(&herald->due);
}

bp_status start_announcer(announcer *herald, bp_error *error) {
    if (!herald->is_started)
        TRY(start_thread(&herald->thread, announce_all, herald, error));
    herald->is_started = true;
    return BP_OK;
}

void close_announcer(announcer *herald) {
    pthread_mutex_lock(&herald->lock);
    herald->must_stop = true;
    pthread_cond_signal(&herald->has_work);
    pthread_mutex_unlock(&herald->lock);

    if (herald->is_started)
        pthread_join(herald->thread, NULL);
    pthread_cond_destroy(&herald->has_work);
    pthread_mutex_destroy(&herald->lock);
}

void add_announcement(announcer *herald, event_queue *queue) {
    pthread_mutex_lock(&herald->lock);
    if (!queue->is_due)
        TAILQ_INSERT_TAIL(&herald->due, queue, due_link);
    queue->is_due = true;
    pthread_mutex_unlock(&herald->lock);
}

void send_announcements(announcer *herald) {
    pthread_mutex_lock(&herald->lock);
    if (!TAILQ_EMPTY(&herald->due))
        pthread_cond_signal(&herald->has_work);
    pthread_mutex_unlock(&herald->lock);
}

void drop_announcement(announcer *herald, event_queue *queue) {
    pthread_mutex_lock(&herald->lock);
    if (queue->is_due)
        unlist(herald, queue);
    pthread_mutex_unlock(&herald->lock);
}
