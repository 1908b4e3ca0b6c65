/* The cache of weights suits itself to the disk, whose size this file makes up. */
#include <sys/statvfs.h>
#include <unistd.h>

#include "plugins/remote/server/weight_cache.h"
#include "tests/support/harness.h"

#define FOLDER "tests/machine-disk"

static uint64_t free_bytes;

int statvfs(const char *path, struct statvfs *disk) {
    assert_int_equal(access(path, F_OK), 0);
    *disk = (struct statvfs){.f_frsize = 512, .f_bavail = free_bytes / 512};
    return 0;
}

static uint64_t limit_with(uint64_t free_on_disk, uint64_t wanted) {
    weight_cache cache;
    free_bytes = free_on_disk;
    open_weight_cache(&cache, FOLDER "/empty", wanted);
    close_weight_cache(&cache);
    return cache.limit;
}

TEST(the_automatic_limit_is_a_share_of_the_disk) {
    assert_int_equal(limit_with(20 * GIB, AUTOMATIC_LIMIT), 5 * GIB);
    assert_int_equal(limit_with(900 * GIB, AUTOMATIC_LIMIT), 32 * GIB);
    assert_int_equal(limit_with(20 * GIB, 100 * GIB), 100 * GIB);
}

TEST(nothing_is_kept_on_a_disk_that_is_nearly_full) {
    uint64_t piece[8] = {now_ns()}, recalled[8];
    content_hash hash = hash_content(piece, sizeof piece);
    weight_cache cache;
    open_weight_cache(&cache, FOLDER "/full", 100 * GIB);

    free_bytes = GIB;
    keep_weight(&cache, hash, piece, sizeof piece);
    assert_false(recall_weight(&cache, hash, recalled, sizeof recalled));

    free_bytes = 3 * GIB;
    keep_weight(&cache, hash, piece, sizeof piece);
    assert_true(recall_weight(&cache, hash, recalled, sizeof recalled));
    close_weight_cache(&cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_automatic_limit_is_a_share_of_the_disk),
        cmocka_unit_test(nothing_is_kept_on_a_disk_that_is_nearly_full)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
