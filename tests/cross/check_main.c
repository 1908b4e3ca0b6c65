/* `backplane check` with no libraries beyond libc, so that it can be cross-compiled and run under
 * qemu. Usage: check SETTING [FAMILY]. Prints the device, and last the count of passes. */
#include "host/check/check.h"
#include "host/core/settings.h"

/* Stands in for ini.c, which needs inih. */
bp_status settings_read_file(settings *all, const char *path, bp_error *error) {
    (void)all;
    return FAIL(error, strcmp(path, "/dev/null") == 0 ? BP_OK : BP_NOT_FOUND, "no files are read");
}

static bool count(void *user, const check_result *result) {
    ((unsigned *)user)[result->outcome != CHECK_PASSED]++;
    if (result->outcome != CHECK_PASSED)
        printf("%s (%s): %s\n", result->name, result->about, result->detail);
    return true;
}

int main(int argc, char **argv) {
    unsigned counts[2] = {0};
    bp_error error = {"usage: check SETTING [FAMILY]"};
    bp_host *host = NULL;
    bp_host_options options = {.size = sizeof options,
                               .settings = (const char *[]){argc > 1 ? argv[1] : NULL, NULL}};
    if (argc < 2 || bp_host_open(&options, &host, &error) != BP_OK ||
        check_device(host, 0,
                     &(check_options){.only_case = argv[2], .report = count, .user = counts},
                     &error) != BP_OK) {
        puts(error.message);
        return 1;
    }
    printf("%s passed %u\n", bp_host_device(host, 0)->info->description, counts[0]);
    bp_host_close(host);
    return counts[1] != 0;
}
