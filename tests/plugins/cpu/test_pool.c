/* The CPU plugin's thread pool. */
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "plugins/cpu/pool.h"
#include "tests/support/harness.h"

enum { THREADS = 5, SPIN_NS = 20000, CHUNKS = 88 };

/* The first two may run together. */
static const pool_step steps[] = {
    {.first = 0, .chunks = 7, .waits_for = 0},
    {.first = 7, .chunks = 30, .waits_for = 0},
    {.first = 37, .chunks = 1, .waits_for = 37},
    {.first = 38, .chunks = 50, .waits_for = 38},
};

static atomic_uint runs[CHUNKS]; /* of each chunk */
static atomic_uint early_starts;
static uint32_t cancel_flag;

/* The context is null, or the step that cancels the job. */
static void count_chunk(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)thread;
    unsigned own_runs = atomic_fetch_add(&runs[steps[step].first + (uint64_t)chunk], 1) + 1;
    for (uint64_t earlier = 0; earlier < steps[step].waits_for; earlier++)
        if (runs[earlier] != own_runs)
            early_starts++;

    const size_t *cancelling_step = context;
    if (cancelling_step && step == *cancelling_step)
        __atomic_store_n(&cancel_flag, 1, __ATOMIC_RELAXED);
}

static cpu_pool *start_pool(void) {
    for (size_t i = 0; i < CHUNKS; i++)
        runs[i] = 0;
    cancel_flag = 0;

    cpu_pool *pool;
    assert_ok(pool_create(THREADS, SPIN_NS, &pool, &test_error));
    return pool;
}

static bool run_job(cpu_pool *pool, const size_t *cancelling_step) {
    pool_job job = {.steps = steps,
                    .step_count = COUNT_OF(steps),
                    .run = count_chunk,
                    .context = cancelling_step,
                    .cancel = &cancel_flag};
    return pool_run(pool, &job);
}

TEST(each_chunk_runs_once_and_after_what_it_waits_for) {
    cpu_pool *pool = start_pool();
    for (unsigned round = 1; round <= 500; round++) {
        assert_true(run_job(pool, NULL));
        for (size_t i = 0; i < CHUNKS; i++)
            assert_int_equal(runs[i], round);

        /* Lets the workers fall asleep now and then. */
        if (round % 50 == 0)
            usleep(1000);
    }

    assert_int_equal(early_starts, 0);
    pool_destroy(pool);
}

TEST(a_cancelled_job_starts_no_later_step) {
    cpu_pool *pool = start_pool();
    const size_t cancelling_step = 2;
    assert_false(run_job(pool, &cancelling_step));

    for (size_t i = 0; i < CHUNKS; i++)
        assert_int_equal(runs[i], i < steps[cancelling_step + 1].first);
    pool_destroy(pool);
}

static uint64_t processor_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

TEST(idle_workers_sleep) {
    enum { PAUSE_US = 200000 };
    cpu_pool *pool = start_pool();
    assert_true(run_job(pool, NULL));

    /* Spinning workers would use at least the whole pause. */
    uint64_t before = processor_ns();
    usleep(PAUSE_US);
    assert_true((processor_ns() - before) / 1000 < PAUSE_US / 2);
    pool_destroy(pool);
}

static atomic_uint chunks_by_workers;

/* To the pool, a worker that sleeps in a chunk is one that has lost its core. */
static void lose_core(const void *context, size_t step, int64_t chunk, uint32_t thread) {
    (void)context;
    (void)step;
    (void)chunk;
    chunks_by_workers += thread != 0;
    usleep(thread ? 2000 : 100);
}

/* Runs jobs until workers take part in one, or until none does. False if that never happens. */
static bool await_job(cpu_pool *pool, bool has_workers) {
    const pool_job job = {.steps = steps, .step_count = COUNT_OF(steps), .run = lose_core};
    for (int round = 0; round < 1000; round++) {
        chunks_by_workers = 0;
        assert_true(pool_run(pool, &job));
        if ((chunks_by_workers != 0) == has_workers)
            return true;
    }
    return false;
}

TEST(workers_that_keep_losing_their_cores_stay_out_for_a_while) {
    cpu_pool *pool = start_pool();
    assert_true(await_job(pool, true));
    assert_true(await_job(pool, false));
    assert_true(await_job(pool, true));
    pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_chunk_runs_once_and_after_what_it_waits_for),
        cmocka_unit_test(a_cancelled_job_starts_no_later_step),
        cmocka_unit_test(idle_workers_sleep),
        cmocka_unit_test(workers_that_keep_losing_their_cores_stay_out_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
