/* Runs a command as a whole program, and turns its status into a message and an exit status. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "command.h"

static void prepare_process(void) {
    /* Otherwise the first file to be opened would stand in for a standard stream that is closed. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            (void)open("/dev/null", O_RDONLY);

    /* One write for each message, so that those of several processes don't mix. */
    (void)setvbuf(stderr, NULL, _IOLBF, 0);

    /* A write past the limit on file sizes should fail like any other. */
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    catch_interrupts();
}

/* Gives the exit status. */
static int report_outcome(const command *about, bp_status status, const bp_error *error) {
    if (status == BP_OK || status == CLI_DONE)
        return EXIT_SUCCESS;
    if (status == BP_CANCELLED) {
        complain("interrupted");
        return EXIT_INTERRUPTED;
    }
    if (status != CLI_USAGE) {
        complain("%s", error->message);
        return EXIT_FAILURE;
    }

    if (about)
        complain("%s\nSee `backplane %s --help`.", error->message, about->name);
    else
        complain("%s\nSee `backplane --help`.", error->message);
    return EXIT_USAGE;
}

int run_program(int argc, char **argv, bp_status (*dispatch)(command_line *, bp_error *)) {
    prepare_process();

    bp_error error = {""};
    command_line line = {.argc = argc, .argv = argv};
    bp_status status = dispatch(&line, &error);
    free_command_line(&line);

    hide_progress();
    bool is_written = fflush(stdout) == 0 && !ferror(stdout);
    if (status == BP_OK && !is_written)
        status = FAIL(&error, BP_FAILED, "cannot write the result: %s", strerror(errno));
    return report_outcome(line.command, status, &error);
}
