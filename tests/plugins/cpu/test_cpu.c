/* The CPU plugin's thread pool, and how it sizes itself. */
#include <stdatomic.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "plugins/cpu/pool.h"
#include "plugins/cpu/system.h"
#include "tests/support/harness.h"

static char root[64];

static void write_file(const char *name, const char *text) {
    char path[256];
    format_into(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    FILE *stream = fopen(path, "w");
    assert_true(stream && fputs(text, stream) >= 0 && fclose(stream) == 0);
}

/* Eight cores with two threads each, and 16 GiB. */
static cpu_set_t make_machine(const char *name) {
    cpu_set_t all;
    CPU_ZERO(&all);
    format_into(root, sizeof root, "tests/machine-%s", name);
    mkdir(root, 0700);
    for (unsigned cpu = 0; cpu < 16; cpu++) {
        char file[96], text[16];
        format_into(file, sizeof file, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                    cpu);
        format_into(text, sizeof text, "%u,%u\n", cpu % 8, cpu % 8 + 8);
        write_file(file, text);
        CPU_SET(cpu, &all);
    }
    write_file("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB\n");
    return all;
}

static void assert_memory(uint64_t wanted_total, uint64_t wanted_available) {
    uint64_t total, available;
    system_memory(root, &total, &available);
    assert_int_equal(total, wanted_total);
    assert_int_equal(available, wanted_available);
}

TEST(threads_follow_cores_and_affinity) {
    cpu_set_t allowed = make_machine("bare");
    assert_int_equal(system_thread_count(root, &allowed), 8);
    CPU_ZERO(&allowed);
    CPU_SET(1, &allowed);
    CPU_SET(9, &allowed);
    CPU_SET(10, &allowed);
    assert_int_equal(system_thread_count(root, &allowed), 2);
    assert_memory(16 * GIB, 8 * GIB);
}

TEST(limits_of_a_parent_cgroup_count) {
    cpu_set_t allowed = make_machine("cgroup2");
    write_file("proc/self/cgroup", "0::/jobs/ours\n");
    write_file("sys/fs/cgroup/jobs/ours/cpu.max", "max 100000\n");
    write_file("sys/fs/cgroup/jobs/ours/memory.max", "max\n");
    write_file("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
    write_file("sys/fs/cgroup/jobs/memory.max", "4294967296\n");
    write_file("sys/fs/cgroup/jobs/memory.stat", "anon 1073741824\nfile 3000000000\n");
    assert_int_equal(system_thread_count(root, &allowed), 3);
    assert_memory(4 * GIB, 3 * GIB);
}

TEST(limits_of_version_1_cgroups_count) {
    cpu_set_t allowed = make_machine("cgroup1");
    write_file("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box\n3:memory:/box\n0::/\n");
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    write_file("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", "50000\n");
    write_file("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n");
    write_file("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "2147483648\n");
    assert_int_equal(system_thread_count(root, &allowed), 1);
    assert_memory(2 * GIB, 2 * GIB);
}

static const pool_step steps[] = {{0, 7, 0}, {7, 30, 0}, {37, 1, 37}, {38, 50, 38}};
static atomic_uint runs[88], too_early;
static uint32_t cancel_flag;

static void count_chunk(const void *cancel_at, size_t step, int64_t chunk, uint32_t thread) {
    (void)thread;
    unsigned own = atomic_fetch_add(&runs[steps[step].first + (uint64_t)chunk], 1) + 1;
    for (uint64_t earlier = 0; earlier < steps[step].waits_for; earlier++)
        too_early += runs[earlier] != own;
    if (cancel_at && step == *(const size_t *)cancel_at)
        __atomic_store_n(&cancel_flag, 1, __ATOMIC_RELAXED);
}

static uint64_t processor_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

TEST(the_pool_runs_each_chunk_once_in_order_and_then_sleeps) {
    cpu_pool *pool;
    assert_ok(pool_create(5, 20000, &pool, &test_error));
    pool_job job = {
        .steps = steps, .step_count = COUNT_OF(steps), .run = count_chunk, .cancel = &cancel_flag};
    for (unsigned round = 1; round <= 500; round++) {
        assert_true(pool_run(pool, &job));
        for (size_t i = 0; i < COUNT_OF(runs); i++)
            assert_int_equal(runs[i], round);
        if (round % 50 == 0)
            usleep(1000);
    }
    assert_int_equal(too_early, 0);

    job.context = &(size_t){2};
    assert_false(pool_run(pool, &job));
    assert_true(runs[37] == 501 && runs[38] == 500);

    /* Spinning workers would use at least the whole pause. */
    uint64_t before = processor_ns();
    usleep(200000);
    assert_true(processor_ns() - before < 100000000);
    pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_cores_and_affinity),
        cmocka_unit_test(limits_of_a_parent_cgroup_count),
        cmocka_unit_test(limits_of_version_1_cgroups_count),
        cmocka_unit_test(the_pool_runs_each_chunk_once_in_order_and_then_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
