#include <errno.h>

#include "cli.h"

static const command commands[] = {
    {"run", "MODEL", "continue a text", run_command, true},
    {"chat", "MODEL", "hold a conversation", chat_command, true},
    {"quantize", "MODEL OUT TYPE", "write a model as GGUF, in fewer bits", quantize_command, false},
    {"pull", "hf:OWNER/NAME[/FILE]", "download a model, and print its path", pull_command, false},
    {"inspect", "MODEL", "list a model's metadata and tensors", inspect_command, false},
    {"tokenize", "MODEL", "turn a text into token ids", tokenize_command, false},
    {"perplexity", "MODEL", "measure how well a model predicts a text", perplexity_command, true},
    {"plan", "MODEL", "show how a model would be split across the devices, and why", plan_command,
     true},
    {"bench", "MODEL", "time prompts and generation", bench_command, true},
    {"devices", NULL, "list the devices", devices_command, true},
    {"doctor", NULL, "explain why each plugin and device is or isn't in use", doctor_command, true},
    {"config", NULL, "list every setting with its value and origin", config_command, true},
    {"check", NULL, "test devices against the reference", check_command, true},
};

static void print_overview(FILE *stream) {
    (void)fputs("Usage: backplane COMMAND [OPTION]...\nRuns models on whatever devices this "
                "machine has.\n\n",
                stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        (void)fprintf(stream, "  %-12s%s\n", commands[i].name, commands[i].summary);
    (void)fputs("\n`backplane COMMAND --help` lists a command's options.\n", stream);
}

static bp_status dispatch(cli *c) {
    const char *name = c->argv[0];
    if (strcmp(name, "--version") == 0) {
        printf("backplane %s\n", bp_version());
        return BP_OK;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return BP_OK;
    }
    if (name[0] == '-')
        return FAIL(c->error, CLI_USAGE, "the command comes first, as in `backplane run %s ...`",
                    name);
    const command *nearest = commands;
    for (size_t i = 1; i < COUNT_OF(commands); i++)
        if (edit_distance(name, commands[i].name) < edit_distance(name, nearest->name))
            nearest = &commands[i];
    if (strcmp(name, nearest->name) != 0)
        return FAIL(c->error, CLI_USAGE, "there is no command '%s'; did you mean '%s'?", name,
                    nearest->name);
    c->command = nearest;
    return nearest->run(c);
}

static void clean_up(cli *c) {
    close_context(c);
    bp_tokenizer_destroy(c->tokenizer);
    bp_model_close(c->model);
    bp_host_close(c->host);
    bp_free(c->ids);
    free(c->text);
    for (size_t i = 0; i < c->override_count; i++)
        free(c->overrides[i]);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return 2;
    }
    bp_error error = {""};
    cli c = {.argc = argc - 1, .argv = argv + 1, .error = &error};
    catch_interrupts();
    bp_status status = dispatch(&c);
    clean_up(&c);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == BP_OK)
        status = FAIL(&error, BP_FAILED, "cannot write the result: %s", strerror(errno));
    if (status == BP_OK || status == CLI_DONE)
        return 0;
    c.quiet = false;
    if (status == BP_CANCELLED) {
        note(&c, "backplane: interrupted");
        return 130; /* as a shell reports SIGINT */
    }
    note(&c, "backplane: %s", error.message);
    if (status == CLI_USAGE)
        note(&c, "See `backplane %s%s--help`.", c.command ? c.command->name : "",
             c.command ? " " : "");
    return status == CLI_USAGE ? 2 : 1;
}
