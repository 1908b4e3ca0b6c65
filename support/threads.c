#include "support/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

typedef struct {
    void (*work)(void *context, uint32_t part);
    void *context;
    uint32_t part;
    pthread_t thread;
} worker;

uint32_t usable_cores(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    return (uint32_t)CPU_COUNT(&allowed);
}

static void *run_worker(void *argument) {
    const worker *self = argument;
    self->work(self->context, self->part);
    return NULL;
}

/* New threads inherit the mask. Signals belong to the program's own threads, but a fault can go
 * only to the thread that caused it. */
static void block_signals(sigset_t *before) {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, before);
}

bp_status start_thread(pthread_t *thread, void *(*run)(void *), void *argument, bp_error *error) {
    sigset_t before;
    block_signals(&before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (failure)
        return FAIL(error, BP_FAILED, "cannot start a thread: %s", strerror(failure));
    return BP_OK;
}

void run_parts(uint32_t count, void (*work)(void *context, uint32_t part), void *context) {
    sigset_t before;
    block_signals(&before);

    worker workers[MOST_PARTS];
    uint32_t started = 1;
    for (; started < count; started++) {
        workers[started] = (worker){.work = work, .context = context, .part = started};
        if (pthread_create(&workers[started].thread, NULL, run_worker, &workers[started]) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    work(context, 0);
    for (uint32_t part = started; part < count; part++)
        work(context, part);

    for (uint32_t part = 1; part < started; part++)
        pthread_join(workers[part].thread, NULL);
}
