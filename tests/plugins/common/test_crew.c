/* A crew does each part of each job exactly once, whether its threads are awake or asleep. */
#include <unistd.h>

#include "plugins/common/runtime/crew.h"
#include "tests/support/harness.h"

enum { MOST_COUNTED = 40 };

static void count_part(void *counts, uint32_t part) {
    ((uint32_t *)counts)[part]++;
}

static void run_jobs(crew *team) {
    uint64_t random = 1;
    for (int job = 0; job < 300; job++) {
        uint32_t counts[MOST_COUNTED] = {0};
        uint32_t parts = (uint32_t)(next_random(&random) % MOST_COUNTED);
        share_parts(team, parts, count_part, counts);

        for (uint32_t part = 0; part < MOST_COUNTED; part++)
            assert_int_equal(counts[part], part < parts);
        if (job % 50 == 0)
            usleep(2000);
    }
}

/* Each part waits for the others to start, so one thread can't finish the job. */
static void meet(void *arrivals, uint32_t part) {
    (void)part;
    __atomic_add_fetch((uint32_t *)arrivals, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n((uint32_t *)arrivals, __ATOMIC_RELAXED) < 3)
        usleep(100);
}

TEST(each_part_is_done_once) {
    run_jobs(NULL);
    for (uint32_t helpers = 0; helpers < 4; helpers += 3) {
        crew *team = hire_crew(helpers);
        run_jobs(team);
        dismiss_crew(team);
    }
}

TEST(sleeping_helpers_wake_and_work_side_by_side) {
    crew *team = hire_crew(2);
    usleep(5000);

    uint32_t arrivals = 0;
    share_parts(team, 3, meet, &arrivals);
    assert_int_equal(arrivals, 3);
    dismiss_crew(team);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_is_done_once),
        cmocka_unit_test(sleeping_helpers_wake_and_work_side_by_side)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
