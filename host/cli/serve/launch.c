/* Hands `backplane serve` over to the server's program, which is installed beside this one. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <unistd.h>

#include "serve.h"

static bp_status launch_server(command_line *line, bp_error *error) {
    char own_path[PATH_MAX], path[PATH_MAX];
    if (!realpath("/proc/self/exe", own_path))
        return FAIL(error, BP_FAILED, "cannot find this program's folder: %s", strerror(errno));
    format_into(path, sizeof path, "%s/backplane-server", dirname(own_path));

    line->argv[0] = path;
    execv(path, line->argv);
    if (errno != ENOENT)
        return FAIL(error, BP_FAILED, "cannot run %s: %s", path, strerror(errno));
    return FAIL(error, BP_NOT_FOUND,
                "the server isn't installed, as there is no %s; install the package "
                "backplane-server, or build again with libmicrohttpd installed",
                path);
}

const command serve_command = {
    .name = "serve", .operands = ANY_MODELS, .summary = SERVE_SUMMARY, .run = launch_server};
