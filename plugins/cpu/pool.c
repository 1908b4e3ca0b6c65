#include "pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <time.h>

/* Past this many spins, whoever we wait for has probably lost its core, perhaps to us. */
#define SPINS_BEFORE_YIELD 2000
#define SPINS_PER_CLOCK_READING 64

/* A worker judges its share of its core after this long in jobs, which is a few time slices. */
#define TRIAL_NS 20000000U
/* Steps longer than this still gain from a worker that loses its core now and then. */
#define SHORT_STEP_NS 1000000U
/* A worker that stays out looks at the steps after each rest, and at its core after some of them. A
 * rest outlasts a token's longest step, that of its logits. */
#define REST_NS 250000000U
#define MOST_RESTS 8
#define NAP_NS 25000000U

/* A worker's time in jobs, since it last judged. */
typedef struct {
    uint64_t elapsed_ns, running_ns;
    uint64_t steps;
} trial;

typedef struct {
    cpu_pool *pool;
    uint32_t index;
    pthread_t thread;

    trial recent;
    long disk_waits; /* its major page faults, when it last judged */
} worker;

/* Each hot counter has cache lines of its own. */
struct cpu_pool {
    _Alignas(128) atomic_uint_fast64_t next;     /* chunk to draw */
    _Alignas(128) atomic_uint_fast64_t finished; /* chunks */

    _Alignas(128) atomic_uint_fast64_t steps_passed; /* by the caller, in all jobs */

    _Alignas(128) atomic_uint_fast64_t generation; /* odd while a job is open */
    atomic_uint inside;                            /* workers that may be reading the job */
    atomic_uint sleepers;
    atomic_bool stopping;
    atomic_bool cancelled;

    _Alignas(128) const pool_job *job;
    uint64_t spin_ns;
    pthread_mutex_t lock; /* only for sleeping */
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

static uint64_t end_of(const pool_step *step) {
    return step->first + step->chunks;
}

/* Returns how many chunks have finished, once that is at least `count`. */
static uint64_t wait_for_chunks(cpu_pool *pool, uint64_t count) {
    for (unsigned spins = 1;; spins++) {
        uint64_t finished = atomic_load_explicit(&pool->finished, memory_order_acquire);
        if (finished >= count)
            return finished;
        relax(spins);
    }
}

static bool is_cancelled(cpu_pool *pool, const pool_job *job) {
    if (job->cancel && __atomic_load_n(job->cancel, __ATOMIC_RELAXED))
        atomic_store(&pool->cancelled, true);
    return atomic_load_explicit(&pool->cancelled, memory_order_relaxed);
}

/* Runs chunks until none is left to draw. A cancelled job's chunks still count as finished, so that
 * nobody waits for ever. */
static void draw_chunks(cpu_pool *pool, const pool_job *job, uint32_t thread) {
    const uint64_t end = end_of(&job->steps[job->step_count - 1]);
    uint64_t known_finished = 0;
    size_t index = 0;

    for (;;) {
        uint64_t chunk = atomic_fetch_add_explicit(&pool->next, 1, memory_order_relaxed);
        if (chunk >= end)
            return;

        for (; chunk >= end_of(&job->steps[index]); index++)
            if (thread == 0)
                atomic_fetch_add_explicit(&pool->steps_passed, 1, memory_order_relaxed);
        const pool_step *step = &job->steps[index];
        if (known_finished < step->waits_for)
            known_finished = wait_for_chunks(pool, step->waits_for);

        if (!is_cancelled(pool, job))
            job->run(job->context, index, (int64_t)(chunk - step->first), thread);
        atomic_fetch_add_explicit(&pool->finished, 1, memory_order_release);
    }
}

static bool is_open(uint64_t generation) {
    return generation % 2;
}

/* Whether there is a job after the generation `seen`, or the pool is stopping. */
static bool has_news(cpu_pool *pool, uint64_t seen) {
    uint64_t generation = atomic_load(&pool->generation);
    return (is_open(generation) && generation != seen) || atomic_load(&pool->stopping);
}

/* Returns after one wake-up, even with no news: the job that caused it may be over by now, but the
 * next is probably near. */
static void sleep_once(cpu_pool *pool, uint64_t seen) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!has_news(pool, seen))
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void wait_for_news(cpu_pool *pool, uint64_t seen) {
    uint64_t deadline = now_ns() + pool->spin_ns;
    for (unsigned spins = 0; !has_news(pool, seen); spins++) {
        relax(spins);
        if (spins % SPINS_PER_CLOCK_READING == 0 && now_ns() >= deadline) {
            sleep_once(pool, seen);
            deadline = now_ns() + pool->spin_ns;
        }
    }
}

static uint64_t running_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

/* Works on the open job, if there is one. Returns the generation that it saw. */
static uint64_t join_job(worker *self) {
    cpu_pool *pool = self->pool;
    const uint64_t start_ns = now_ns(), start_running_ns = running_ns();

    atomic_fetch_add(&pool->inside, 1);
    uint64_t seen = atomic_load(&pool->generation);
    if (is_open(seen)) {
        self->recent.steps += pool->job->step_count;
        draw_chunks(pool, pool->job, self->index);
    }
    atomic_fetch_sub(&pool->inside, 1);

    self->recent.running_ns += running_ns() - start_running_ns;
    self->recent.elapsed_ns += now_ns() - start_ns;
    return seen;
}

/* Ends a trial. True if other programs kept taking the worker's core, in steps so short that its
 * chunks then held everybody up. Waiting for the disk is no reason to do less. */
static bool was_crowded_out(worker *self) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    const bool has_read_disk = usage.ru_majflt != self->disk_waits;
    self->disk_waits = usage.ru_majflt;

    const trial ended = self->recent;
    self->recent = (trial){0};
    return !has_read_disk && ended.running_ns < ended.elapsed_ns / 3 * 2 &&
           ended.running_ns < ended.steps * SHORT_STEP_NS;
}

/* It finds that out with no chunk in hand, and so holds nobody up. */
static bool has_core_to_itself(void) {
    const uint64_t start_ns = now_ns(), start_running_ns = running_ns();
    while (now_ns() - start_ns < TRIAL_NS)
        relax(0);
    return running_ns() - start_running_ns > (now_ns() - start_ns) / 5 * 4;
}

/* False as soon as the steps are long, as a prompt's are, or have ended. The caller too has only
 * part of a core, which is why they may seem a few times longer than they are. */
static bool rest_through_short_steps(const worker *self, uint32_t rests) {
    /* Workers that tested their cores at the same time would crowd each other out. */
    const uint64_t rest_ns = REST_NS + (uint64_t)self->index * TRIAL_NS % REST_NS;
    cpu_pool *pool = self->pool;

    for (uint32_t i = 0; i < rests; i++) {
        const uint64_t before = atomic_load(&pool->steps_passed), end_ns = now_ns() + rest_ns;
        while (now_ns() < end_ns && !atomic_load(&pool->stopping))
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);

        if (atomic_load(&pool->steps_passed) - before < rest_ns / SHORT_STEP_NS / 4)
            return false;
    }
    return true;
}

/* The others draw its chunks meanwhile, so no result changes. */
static void rest_if_crowded_out(worker *self) {
    if (self->recent.elapsed_ns < TRIAL_NS || !was_crowded_out(self))
        return;

    uint32_t rests = 1;
    while (!has_core_to_itself() && rest_through_short_steps(self, rests))
        rests = MIN(2 * rests, MOST_RESTS);
}

static void *worker_main(void *argument) {
    worker *self = argument;
    (void)fesetenv(FE_DFL_ENV);

    while (!atomic_load(&self->pool->stopping)) {
        uint64_t seen = join_job(self);
        rest_if_crowded_out(self);
        wait_for_news(self->pool, seen);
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
    draw_chunks(pool, job, 0);
    (void)fesetenv(&callers);

    /* Every chunk is drawn by now, so the job is done once the workers have left it. */
    atomic_fetch_add(&pool->generation, 1);
    for (unsigned spins = 0; atomic_load(&pool->inside); spins++)
        relax(spins);
    return !atomic_load(&pool->cancelled);
}

/* Returns 0, or the error number of the first that didn't start. */
static int start_workers(cpu_pool *pool, uint32_t count) {
    /* Signals belong to the program's own threads, so the workers inherit a full mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int failure = 0;
    while (!failure && pool->worker_count < count) {
        worker *added = &pool->workers[pool->worker_count];
        *added = (worker){.pool = pool, .index = pool->worker_count + 1};
        failure = pthread_create(&added->thread, NULL, worker_main, added);
        if (!failure)
            pool->worker_count++;
    }

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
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

    int failure = start_workers(pool, threads - 1);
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
