/* Parses a command's options, and prints its help, from one table. */
#include <errno.h>
#include <getopt.h>
#include <math.h>

#include "cli.h"

#define MOST_OPTIONS 48
/* getopt's code for a long option is this plus its place in the table. */
#define LONG_CODE 256

bp_status add_override(cli *c, const char *key, const char *value) {
    if (c->override_count == MOST_OVERRIDES)
        return FAIL(c->error, CLI_USAGE, "more than %d settings; put them in a file for --config",
                    MOST_OVERRIDES);
    char *text = format_string("%s%s", key, value);
    if (!text)
        return NO_MEMORY(c->error);
    c->overrides[c->override_count++] = text;
    return BP_OK;
}

static bp_status store(cli *c, const option *entry, const char *text) {
    char *end = NULL;
    errno = 0;
    switch (entry->kind) {
    case OPTION_FLAG: *(bool *)entry->target = true; return BP_OK;
    case OPTION_TEXT: *(const char **)entry->target = text; return BP_OK;
    case OPTION_LIST: {
        text_list *list = entry->target;
        if (list->count == MOST_OVERRIDES)
            return FAIL(c->error, CLI_USAGE, "--%s may be given %d times at most", entry->name,
                        MOST_OVERRIDES);
        list->items[list->count++] = text;
        return BP_OK;
    }
    case OPTION_OVERRIDE:
        if (!strchr(text, '=') || strcspn(text, ".") > strcspn(text, "="))
            return FAIL(c->error, CLI_USAGE, "--set %s: write it as SECTION.KEY=VALUE", text);
        return add_override(c, "", text);
    case OPTION_REAL:
        *(float *)entry->target = strtof(text, &end);
        if (end == text || *end || !isfinite(*(float *)entry->target) ||
            *(float *)entry->target < 0)
            return FAIL(c->error, CLI_USAGE, "--%s takes a number that isn't negative, not '%s'",
                        entry->name, text);
        return BP_OK;
    default: break;
    }
    uint64_t number = strtoull(text, &end, 10),
             most = entry->kind == OPTION_SEED ? INT64_MAX : INT32_MAX;
    if (*text < '0' || *text > '9' || *end || errno || number > most)
        return FAIL(c->error, CLI_USAGE, "--%s takes a whole number from 0 to %ju, not '%s'",
                    entry->name, (uintmax_t)most, text);
    if (entry->kind == OPTION_SEED)
        *(uint64_t *)entry->target = number;
    else
        *(uint32_t *)entry->target = (uint32_t)number;
    return BP_OK;
}

static void print_help(const cli *c, const option *table, size_t own_count, size_t count) {
    const command *about = c->command;
    printf("Usage: backplane %s%s%s [OPTION]...\n%c%s.\n", about->name, about->argument ? " " : "",
           about->argument ? about->argument : "", about->summary[0] - 'a' + 'A',
           about->summary + 1);
    if (about->argument && starts_with(about->argument, "MODEL"))
        puts("MODEL is a GGUF file, a Hugging Face folder, or hf:OWNER/NAME[/FILE].");
    for (uint32_t i = 0;
         about->argument && ends_with(about->argument, "TYPE") && bp_quantize_mix(i); i++)
        printf("%s%s%s",
               !i       ? "TYPE is one of these; q4_k_m suits most uses:\n  "
               : i % 11 ? " "
                        : "\n  ",
               bp_quantize_mix(i), bp_quantize_mix(i + 1) ? "," : "\n");
    for (size_t i = 0; i < count; i++) {
        char usage[64];
        format_into(usage, sizeof usage, "--%s %s", table[i].name,
                    table[i].argument ? table[i].argument : "");
        printf("%s  %c%c%c %-24s %s\n", i == 0 || i == own_count ? "\n" : "",
               table[i].letter ? '-' : ' ', table[i].letter ? table[i].letter : ' ',
               table[i].letter ? ',' : ' ', usage, table[i].help);
    }
}

static bp_status refuse_option(cli *c, const option *table, size_t count, int code) {
    const char *given = c->argv[optind - 1];
    if (code == ':')
        return FAIL(c->error, CLI_USAGE, "%s needs a value", given);
    if (optopt >= LONG_CODE)
        return FAIL(c->error, CLI_USAGE, "--%s takes no value", table[optopt - LONG_CODE].name);
    if (optopt)
        return FAIL(c->error, CLI_USAGE, "%s has no option -%c", c->command->name, optopt);
    const option *nearest = table;
    for (size_t i = 1; i < count; i++)
        if (edit_distance(given + 2, table[i].name) < edit_distance(given + 2, nearest->name))
            nearest = &table[i];
    return FAIL(c->error, CLI_USAGE, "%s has no option %s; did you mean --%s?", c->command->name,
                given, nearest->name);
}

static bp_status read_arguments(cli *c, const option *table, size_t count) {
    struct option long_options[MOST_OPTIONS + 1] = {{0}};
    char letters[2 * MOST_OPTIONS + 2] = ":";
    for (size_t i = 0; i < count; i++) {
        long_options[i] =
            (struct option){table[i].name, table[i].argument ? required_argument : no_argument,
                            NULL, LONG_CODE + (int)i};
        if (table[i].letter)
            format_into(letters + strlen(letters), 3, "%c%s", table[i].letter,
                        table[i].argument ? ":" : "");
    }
    for (int code; (code = getopt_long(c->argc, c->argv, letters, long_options, NULL)) != -1;) {
        size_t index = 0;
        while (index < count && code != LONG_CODE + (int)index && code != table[index].letter)
            index++;
        if (index == count)
            return refuse_option(c, table, count, code);
        /* getopt takes any unambiguous prefix, which a later option would make ambiguous. */
        const char *given = c->argv[optind - (optarg && optarg == c->argv[optind - 1] ? 2 : 1)];
        if (code >= LONG_CODE && strcspn(given + 2, "=") != strlen(table[index].name))
            return FAIL(c->error, CLI_USAGE, "write %s in full, as --%s", given, table[index].name);
        TRY(store(c, &table[index], optarg));
    }
    return BP_OK;
}

bp_status parse_options(cli *c, const option *own) {
    bool help = false;
    c->threads = UINT32_MAX;
    const option common[] = {
        {0, "device", "LIST", OPTION_TEXT, &c->devices,
         "use just these, in this order, as in cuda:0,cpu"},
        {'t', "threads", "N", OPTION_COUNT, &c->threads, "CPU threads (one for each core)"},
        {0, "config", "FILE", OPTION_TEXT, &c->config_file,
         "read this file instead of the system's and the user's"},
        {0, "set", "SECTION.KEY=VALUE", OPTION_OVERRIDE, NULL,
         "change one setting; `backplane config` lists them"},
        {0, "json", NULL, OPTION_FLAG, &c->json, "print the result as JSON"},
        {'v', "verbose", NULL, OPTION_FLAG, &c->verbose, "say more"},
        {'q', "quiet", NULL, OPTION_FLAG, &c->quiet, "say less"},
        {'h', "help", NULL, OPTION_FLAG, &help, "show this"},
    };
    option table[MOST_OPTIONS];
    size_t count = 0;
    if (c->command->argument)
        table[count++] = (option){'m',         "model",        "MODEL",
                                  OPTION_TEXT, &c->model_name, "another way to name the model"};
    for (; own && own->name; own++)
        table[count++] = *own;
    memcpy(table + count, common, sizeof common);
    TRY(read_arguments(c, table, count + COUNT_OF(common)));
    if (help) {
        print_help(c, table, count, count + COUNT_OF(common));
        return CLI_DONE;
    }
    if (c->command->argument && !c->model_name && optind < c->argc)
        c->model_name = c->argv[optind++];
    size_t operands = 0;
    for (const char *word = c->command->argument; word && (word = strchr(word + 1, ' '));)
        c->operands[operands++] = optind < c->argc ? c->argv[optind++] : NULL;
    if (optind < c->argc)
        return FAIL(c->error, CLI_USAGE, "unexpected argument '%s'", c->argv[optind]);
    if ((c->command->argument && !c->model_name) || (operands && !c->operands[operands - 1]))
        return FAIL(c->error, CLI_USAGE, "%s needs %s", c->command->name, c->command->argument);
    if (c->devices)
        TRY(add_override(c, "host.devices=", c->devices));
    char number[16];
    format_into(number, sizeof number, "%u", c->threads);
    if (c->threads != UINT32_MAX)
        TRY(add_override(c, "plugin.cpu.threads=", number));
    return join_job(c);
}
