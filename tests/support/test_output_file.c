/* Files that are written whole or not at all. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness.h"
#include "support/output_file.h"

static char folder[PATH_MAX];

static int enter_new_folder(void **unused) {
    (void)unused;
    format_into(folder, sizeof folder, "%s/backplane-output-XXXXXX", P_tmpdir);
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about;
    (void)kind;
    (void)place;
    return remove(path);
}

static int remove_folder(void **unused) {
    (void)unused;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int count_files(void) {
    DIR *listing = opendir(".");
    int count = 0;
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count - 2;
}

static bp_status write_text(const char *name, const char *text, bp_status outcome) {
    output_file file;
    TRY(open_output_file(&file, name, &test_error));
    (void)fputs(text, file.stream);
    return close_output_file(&file, outcome, &test_error);
}

static void assert_holds(const char *name, const char *expected) {
    char line[64];
    assert_true(read_first_line(name, line, sizeof line));
    assert_string_equal(line, expected);
}

static unsigned permissions_of(const char *name) {
    struct stat about;
    assert_int_equal(stat(name, &about), 0);
    return about.st_mode & 0777;
}

TEST(a_failure_leaves_the_old_file_and_no_other) {
    assert_ok(write_text("file", "old", BP_OK));
    assert_int_equal(write_text("file", "new", BP_INVALID), BP_INVALID);
    assert_int_equal(write_text("other", "new", BP_INVALID), BP_INVALID);

    assert_holds("file", "old");
    assert_int_equal(count_files(), 1);
}

TEST(links_and_permissions_are_kept) {
    assert_int_equal(mkdir("sub", 0777), 0);
    assert_int_equal(symlink("target", "sub/link"), 0);
    char target[PATH_MAX];
    assert_true(find_output_target("sub/link", target));
    assert_string_equal(target, "sub/target");
    assert_false(find_output_target("/dev/null", target));

    assert_ok(write_text("sub/link", "first", BP_OK));
    assert_holds("sub/target", "first");

    assert_int_equal(chmod("sub/target", 0606), 0);
    assert_ok(write_text("sub/link", "second", BP_OK));
    assert_holds("sub/target", "second");
    assert_int_equal(permissions_of("sub/target"), 0606);
}

TEST(the_longest_name_can_be_written) {
    char name[NAME_MAX + 2] = {0};
    memset(name, 'n', NAME_MAX);
    assert_ok(write_text(name, "text", BP_OK));
    assert_holds(name, "text");

    name[NAME_MAX] = 'n';
    assert_fails(write_text(name, "text", BP_OK), BP_FAILED, "too long");
}

TEST(a_fifo_is_written_in_place) {
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    assert_ok(write_text("fifo", "text", BP_OK));

    char received[8] = {0};
    assert_int_equal(read(reader, received, sizeof received), 4);
    assert_string_equal(received, "text");
    close(reader);

    output_file file;
    assert_fails(open_sized_output_file(&file, "fifo", 4, &test_error), BP_INVALID, "regular file");
}

TEST(an_open_descriptor_keeps_what_else_is_written_to_it) {
    int log = open("log", O_WRONLY | O_CREAT, 0600);
    char name[32];
    format_into(name, sizeof name, "/dev/fd/%d", log);

    assert_int_equal(write(log, "a", 1), 1);
    assert_ok(write_text(name, "b", BP_OK));
    assert_int_equal(write(log, "c", 1), 1);
    close(log);
    assert_holds("log", "abc");
}

TEST(failures_name_their_cause) {
    static char long_text[1 << 16];
    memset(long_text, 'x', sizeof long_text - 1);
    assert_fails(write_text("/dev/full", "short", BP_OK), BP_FAILED, "No space left");
    assert_fails(write_text("/dev/full", long_text, BP_OK), BP_FAILED, "No space left");

    assert_int_equal(symlink("loop", "loop"), 0);
    assert_fails(write_text("loop", "", BP_OK), BP_FAILED, "symbolic links");
    assert_fails(write_text("no/folder", "", BP_OK), BP_FAILED, "no/folder: No such file");
    assert_fails(write_text(".", "", BP_OK), BP_FAILED, "Is a directory");
    assert_fails(write_text("", "", BP_OK), BP_INVALID, "empty");
}

TEST(a_sized_file_is_written_in_any_order) {
    output_file file;
    assert_ok(open_sized_output_file(&file, "file", 4, &test_error));
    assert_ok(write_output_file_at(&file, 2, "cd", 2, &test_error));
    assert_ok(write_output_file_at(&file, 0, "ab", 2, &test_error));
    assert_int_not_equal(access("file", F_OK), 0);

    assert_ok(close_output_file(&file, BP_OK, &test_error));
    assert_holds("file", "abcd");
}

TEST(a_cache_entry_is_private) {
    output_file file;
    assert_ok(open_cache_output_file(&file, "cache/entry", &test_error));
    assert_ok(close_output_file(&file, BP_OK, &test_error));

    assert_int_equal(permissions_of("cache"), 0700);
    assert_int_equal(permissions_of("cache/entry"), 0600);
}

#define IN_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_NEW_FOLDER(a_failure_leaves_the_old_file_and_no_other),
        IN_NEW_FOLDER(links_and_permissions_are_kept),
        IN_NEW_FOLDER(the_longest_name_can_be_written),
        IN_NEW_FOLDER(a_fifo_is_written_in_place),
        IN_NEW_FOLDER(an_open_descriptor_keeps_what_else_is_written_to_it),
        IN_NEW_FOLDER(failures_name_their_cause),
        IN_NEW_FOLDER(a_sized_file_is_written_in_any_order),
        IN_NEW_FOLDER(a_cache_entry_is_private),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
