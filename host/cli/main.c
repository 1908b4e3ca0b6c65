/* Finds the command that the user names. */
#include "files/files.h"
#include "machine/machine.h"
#include "models/models.h"
#include "serve/serve.h"

/* In the order of --help. */
// clang-format off
static const command *const commands[] = {
    &run_command,
    &chat_command,
    &embed_command,
    &rerank_command,
    &serve_command,
    &quantize_command,
    &imatrix_command,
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

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    return run_program(argc - 1, argv + 1, dispatch);
}
