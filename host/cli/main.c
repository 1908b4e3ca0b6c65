/* Finds the command, runs it, and turns its status into a message and an exit status. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "files/files.h"
#include "machine/machine.h"
#include "models/models.h"

#define EXIT_USAGE 2

/* In the order of --help. */
// clang-format off
static const command *const commands[] = {
    &run_command,
    &chat_command,
    &quantize_command,
    &pull_command,
    &list_command,
    &remove_command,
    &inspect_command,
    &tokenize_command,
    &perplexity_command,
    &plan_command,
    &bench_command,
    &devices_command,
    &doctor_command,
    &config_command,
    &check_command,
};
// clang-format on

static void print_overview(FILE *stream) {
    (void)fputs("Usage: backplane COMMAND [OPTION]...\n"
                "Runs models on whatever devices this machine has.\n\n",
                stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        (void)fprintf(stream, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    (void)fputs("\n`backplane COMMAND --help` lists a command's options.\n", stream);
}

static bp_status find_command(const char *name, const command **found, bp_error *error) {
    if (name[0] == '-')
        return FAIL(error, CLI_USAGE, "the command comes first, as in `backplane run %s ...`",
                    name);

    const command *nearest = commands[0];
    for (size_t i = 1; i < COUNT_OF(commands); i++)
        if (edit_distance(name, commands[i]->name) < edit_distance(name, nearest->name))
            nearest = commands[i];
    if (strcmp(name, nearest->name) != 0)
        return FAIL(error, CLI_USAGE, "there is no command '%s'; did you mean '%s'?", name,
                    nearest->name);

    *found = nearest;
    return BP_OK;
}

static bp_status dispatch(command_line *line, bp_error *error) {
    const char *name = line->argv[0];
    if (strcmp(name, "--version") == 0) {
        print_line("backplane %s", bp_version());
        return BP_OK;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return BP_OK;
    }

    TRY(find_command(name, &line->command, error));
    return line->command->run(line, error);
}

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

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    prepare_process();

    bp_error error = {""};
    command_line line = {.argc = argc - 1, .argv = argv + 1};
    bp_status status = dispatch(&line, &error);
    free_command_line(&line);

    hide_progress();
    bool is_written = fflush(stdout) == 0 && !ferror(stdout);
    if (status == BP_OK && !is_written)
        status = FAIL(&error, BP_FAILED, "cannot write the result: %s", strerror(errno));
    return report_outcome(line.command, status, &error);
}
