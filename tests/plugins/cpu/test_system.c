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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_cores_and_affinity),
        cmocka_unit_test(limits_of_a_parent_cgroup_count),
        cmocka_unit_test(limits_of_version_1_cgroups_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
