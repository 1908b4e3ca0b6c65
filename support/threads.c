#include "support/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

typedef struct {
    void (*work)(void *context, uint32_t part);
    void *context;
    uint32_t part;
    pthread_t thread;
} helper;

uint32_t usable_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (uint32_t)CPU_COUNT(&allowed) : 1;
}

static void *help(void *argument) {
    const helper *self = argument;
    self->work(self->context, self->part);
    return NULL;
}

void run_parts(uint32_t count, void (*work)(void *context, uint32_t part), void *context) {
    helper helpers[MOST_PARTS];
    uint32_t started = 1;
    /* Signals belong to the program's own threads, but a fault can only go to the one at fault. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    for (; started < count; started++) {
        helpers[started] = (helper){.work = work, .context = context, .part = started};
        if (pthread_create(&helpers[started].thread, NULL, help, &helpers[started]) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    work(context, 0);
    for (uint32_t part = started; part < count; part++)
        work(context, part);
    while (--started)
        pthread_join(helpers[started].thread, NULL);
}
