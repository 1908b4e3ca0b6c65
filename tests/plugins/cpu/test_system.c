/* How the CPU plugin sizes itself, on machines made of files. */
#include "plugins/cpu/system.h"
#include "tests/support/harness.h"

static char root[64];

static void write_file(const char *name, const char *text) {
    char path[256];
    format_into(path, sizeof path, "%s/%s", root, name);
    assert_ok(make_parents(path, 0700, &test_error));

    FILE *stream = fopen(path, "w");
    assert_non_null(stream);
    assert_true(fputs(text, stream) >= 0);
    assert_int_equal(fclose(stream), 0);
}

/* Eight cores with two threads each, and 16 GiB. */
static cpu_set_t make_machine(const char *name) {
    format_into(root, sizeof root, "tests/machine-%s", name);

    cpu_set_t all;
    CPU_ZERO(&all);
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
    assert_memory(16 * GIB, 8 * GIB);

    /* Both threads of one core, and one of another. */
    CPU_ZERO(&allowed);
    CPU_SET(1, &allowed);
    CPU_SET(9, &allowed);
    CPU_SET(10, &allowed);
    assert_int_equal(system_thread_count(root, &allowed), 2);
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

TEST(the_lower_of_a_cgroups_two_memory_limits_counts) {
    make_machine("high");
    write_file("proc/self/cgroup", "0::/ours\n");
    write_file("sys/fs/cgroup/ours/memory.max", "6442450944\n");
    write_file("sys/fs/cgroup/ours/memory.high", "3221225472\n");
    assert_memory(3 * GIB, 3 * GIB);

    write_file("sys/fs/cgroup/ours/memory.high", "max\n");
    assert_memory(6 * GIB, 6 * GIB);
}

static void write_core_file(unsigned cpu, const char *name, const char *text) {
    char file[96];
    format_into(file, sizeof file, "sys/devices/system/cpu/cpu%u/%s", cpu, name);
    write_file(file, text);
}

TEST(little_cores_count_only_if_there_are_no_others) {
    static const char *const capacities[] = {"1024", "870", "870", "870",
                                             "410",  "410", "410", "410"};
    cpu_set_t allowed = make_machine("little");
    for (unsigned cpu = 0; cpu < COUNT_OF(capacities); cpu++)
        write_core_file(cpu, "cpu_capacity", capacities[cpu]);
    assert_int_equal(system_thread_count(root, &allowed), 4);

    CPU_ZERO(&allowed);
    CPU_SET(5, &allowed);
    CPU_SET(6, &allowed);
    assert_int_equal(system_thread_count(root, &allowed), 2);
}

TEST(cores_outside_the_shared_cache_do_not_count) {
    cpu_set_t allowed = make_machine("island");
    for (unsigned cpu = 0; cpu < 6; cpu++)
        write_core_file(cpu, "cache/index3/level", "3\n");
    assert_int_equal(system_thread_count(root, &allowed), 6);
}

TEST(nodes_follow_affinity) {
    cpu_set_t allowed = make_machine("nodes");
    write_file("sys/devices/system/node/online", "0-1,3\n");
    write_file("sys/devices/system/node/node0/cpulist", "0-3,8-11\n");
    write_file("sys/devices/system/node/node1/cpulist", "\n");
    write_file("sys/devices/system/node/node3/cpulist", "4-7,12,13-15\n");
    assert_int_equal(system_nodes(root, &allowed), 1 | 8);

    CPU_ZERO(&allowed);
    CPU_SET(15, &allowed);
    assert_int_equal(system_nodes(root, &allowed), 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_cores_and_affinity),
        cmocka_unit_test(limits_of_a_parent_cgroup_count),
        cmocka_unit_test(limits_of_version_1_cgroups_count),
        cmocka_unit_test(the_lower_of_a_cgroups_two_memory_limits_counts),
        cmocka_unit_test(little_cores_count_only_if_there_are_no_others),
        cmocka_unit_test(cores_outside_the_shared_cache_do_not_count),
        cmocka_unit_test(nodes_follow_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
