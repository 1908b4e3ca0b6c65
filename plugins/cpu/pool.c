#include "pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

/* Past this many spins, whoever we wait for has probably lost its core, perhaps to us. */
#define SPINS_BEFORE_YIELD 2000

typedef struct {
    cpu_pool *pool;
    uint32_t index;
    pthread_t thread;
} worker;

/* Each hot counter has cache lines of its own. */
struct cpu_pool {
    _Alignas(128) atomic_uint_fast64_t next;
    _Alignas(128) atomic_uint_fast64_t finished;
    _Alignas(128) atomic_uint_fast64_t generation; /* odd while a job is open */
    atomic_uint inside;                            /* workers that may be reading the job */
    atomic_uint sleepers;
    atomic_bool stopping;
    atomic_bool cancelled;
    _Alignas(128) const pool_job *job;
    uint64_t spin_ns;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker *workers;
    uint32_t worker_count;
};

static void relax(unsigned spins) {
    if (spins > SPINS_BEFORE_YIELD)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static uint64_t end_of(const pool_job *job) {
    return job->steps[job->step_count - 1].first + job->steps[job->step_count - 1].chunks;
}

static void work(cpu_pool *pool, const pool_job *job, uint32_t thread) {
    uint64_t end = end_of(job), satisfied = 0;
    size_t step = 0;
    for (uint64_t chunk;
         (chunk = atomic_fetch_add_explicit(&pool->next, 1, memory_order_relaxed)) < end;) {
        while (chunk >= job->steps[step].first + job->steps[step].chunks)
            step++;
        for (unsigned spins = 0; satisfied < job->steps[step].waits_for; spins++) {
            if (spins)
                relax(spins);
            satisfied = atomic_load_explicit(&pool->finished, memory_order_acquire);
        }
        if (job->cancel && __atomic_load_n(job->cancel, __ATOMIC_RELAXED))
            atomic_store(&pool->cancelled, true);
        if (!atomic_load_explicit(&pool->cancelled, memory_order_relaxed))
            job->run(job->context, step, (int64_t)(chunk - job->steps[step].first), thread);
        atomic_fetch_add_explicit(&pool->finished, 1, memory_order_release);
    }
}

static bool has_news(cpu_pool *pool, uint64_t seen) {
    uint64_t generation = atomic_load(&pool->generation);
    return (generation % 2 && generation != seen) || atomic_load(&pool->stopping);
}

static void wait_for_news(cpu_pool *pool, uint64_t seen) {
    uint64_t deadline = now_ns() + pool->spin_ns;
    for (unsigned spins = 0; !has_news(pool, seen); spins++) {
        relax(spins);
        if (spins % 64 || now_ns() < deadline)
            continue;
        pthread_mutex_lock(&pool->lock);
        atomic_fetch_add(&pool->sleepers, 1);
        /* One wake-up is enough to spin again: the job that caused it may be over by now. */
        if (!has_news(pool, seen))
            pthread_cond_wait(&pool->wake, &pool->lock);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->lock);
        deadline = now_ns() + pool->spin_ns;
    }
}

static void *worker_main(void *argument) {
    const worker *self = argument;
    cpu_pool *pool = self->pool;
    (void)fesetenv(FE_DFL_ENV);
    for (uint64_t seen = 0; !atomic_load(&pool->stopping); wait_for_news(pool, seen)) {
        atomic_fetch_add(&pool->inside, 1);
        seen = atomic_load(&pool->generation);
        if (seen % 2)
            work(pool, pool->job, self->index);
        atomic_fetch_sub(&pool->inside, 1);
    }
    return NULL;
}

static void wake_sleepers(cpu_pool *pool) {
    if (!atomic_load(&pool->sleepers))
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

bool pool_run(cpu_pool *pool, const pool_job *job) {
    pool->job = job;
    atomic_store(&pool->next, job->steps[0].first);
    atomic_store(&pool->finished, job->steps[0].first);
    atomic_store(&pool->cancelled, false);
    atomic_fetch_add(&pool->generation, 1);
    wake_sleepers(pool);

    /* The caller may round another way, or flush subnormals. Results would then depend on which
     * chunks it happened to draw. */
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);
    work(pool, job, 0);
    (void)fesetenv(&callers);

    /* Every chunk is drawn by now, so the job is done once the workers have left it. */
    atomic_fetch_add(&pool->generation, 1);
    for (unsigned spins = 0; atomic_load(&pool->inside); spins++)
        relax(spins);
    return !atomic_load(&pool->cancelled);
}

bp_status pool_create(uint32_t threads, uint64_t spin_ns, cpu_pool **result, bp_error *error) {
    cpu_pool *pool = aligned_alloc(_Alignof(cpu_pool), sizeof *pool);
    worker *workers = NEW_ARRAY(worker, threads);
    if (!pool || !workers) {
        free(pool);
        free(workers);
        return NO_MEMORY(error);
    }
    *pool = (cpu_pool){.spin_ns = spin_ns,
                       .workers = workers,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .wake = PTHREAD_COND_INITIALIZER};
    /* Signals belong to the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (!failure && pool->worker_count + 1 < threads) {
        worker *added = &workers[pool->worker_count];
        *added = (worker){.pool = pool, .index = pool->worker_count + 1};
        failure = pthread_create(&added->thread, NULL, worker_main, added);
        pool->worker_count += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        pool_destroy(pool);
        return FAIL(error, BP_FAILED, "cannot start %u threads: %s; use fewer", threads,
                    strerror(failure));
    }
    *result = pool;
    return BP_OK;
}

void pool_destroy(cpu_pool *pool) {
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (uint32_t i = 0; i < pool->worker_count; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool->workers);
    free(pool);
}
