#include "plugins/common/runtime/crew.h"

#include <sched.h>
#include <stdatomic.h>

#include "support/threads.h"

/* Jobs tend to come in runs, and waking a thread takes a good part of one. */
#define SPIN_NS 300000

struct crew {
    /* The job, which stays as it is while any part is unfinished. */
    void (*work)(void *context, uint32_t part);
    void *context;
    uint32_t count;
    atomic_uint untaken, finished;

    pthread_mutex_t lock; /* for sleeping, and for is_dismissed */
    pthread_cond_t wake;
    bool is_dismissed;

    uint32_t helper_count;
    pthread_t helpers[];
};

/* A thread that comes late finds nothing left, and so holds nobody up. */
static void take_parts(crew *team) {
    unsigned left = atomic_load(&team->untaken);
    while (left) {
        if (!atomic_compare_exchange_weak(&team->untaken, &left, left - 1))
            continue;

        team->work(team->context, team->count - left);
        atomic_fetch_add(&team->finished, 1);
        left = atomic_load(&team->untaken);
    }
}

/* False once the crew is dismissed. */
static bool await_parts(crew *team) {
    for (uint64_t start = now_ns(); now_ns() - start < SPIN_NS; sched_yield())
        if (atomic_load(&team->untaken))
            return true;

    pthread_mutex_lock(&team->lock);
    while (!atomic_load(&team->untaken) && !team->is_dismissed)
        pthread_cond_wait(&team->wake, &team->lock);
    bool goes_on = !team->is_dismissed;
    pthread_mutex_unlock(&team->lock);
    return goes_on;
}

static void *help(void *team) {
    while (await_parts(team))
        take_parts(team);
    return NULL;
}

crew *hire_crew(uint32_t helpers) {
    crew *team = calloc(1, sizeof *team + helpers * sizeof(pthread_t));
    if (!team)
        return NULL;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);

    while (team->helper_count < helpers &&
           start_thread(&team->helpers[team->helper_count], help, team, NULL) == BP_OK)
        team->helper_count++;
    return team;
}

void dismiss_crew(crew *team) {
    if (!team)
        return;

    pthread_mutex_lock(&team->lock);
    team->is_dismissed = true;
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);

    for (uint32_t i = 0; i < team->helper_count; i++)
        pthread_join(team->helpers[i], NULL);
    pthread_cond_destroy(&team->wake);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

void share_parts(crew *team, uint32_t count, void (*work)(void *context, uint32_t part),
                 void *context) {
    if (!team) {
        for (uint32_t part = 0; part < count; part++)
            work(context, part);
        return;
    }

    team->work = work;
    team->context = context;
    team->count = count;
    atomic_store(&team->finished, 0);
    atomic_store(&team->untaken, count);

    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);

    take_parts(team);
    while (atomic_load(&team->finished) < count)
        sched_yield();
}
