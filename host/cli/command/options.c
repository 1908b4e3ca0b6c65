/* Reads a command line according to a table of options. */
#include <getopt.h>

#include "command.h"

/* getopt's code for a long option is this plus its place in the table. */
#define LONG_CODE 256

typedef struct {
    option rows[MOST_OPTIONS];
    unsigned times_given[MOST_OPTIONS];
    size_t count;
} option_table;

static bp_status add_rows(option_table *table, const option *rows, bp_error *error) {
    for (; rows && rows->name; rows++) {
        if (table->count == MOST_OPTIONS)
            return FAIL(error, BP_FAILED, "a command may have %d options at most", MOST_OPTIONS);
        table->rows[table->count++] = *rows;
    }
    return BP_OK;
}

/* Explains the option that getopt has just turned down. */
static bp_status refuse_option(const command_line *line, const option_table *table, int code,
                               bp_error *error) {
    const char *given = line->argv[optind - 1];
    if (code == ':')
        return FAIL(error, CLI_USAGE, "%s needs a value", given);
    if (optopt >= LONG_CODE)
        return FAIL(error, CLI_USAGE, "--%s takes no value", table->rows[optopt - LONG_CODE].name);
    if (optopt)
        return FAIL(error, CLI_USAGE, "%s has no option -%c", line->command->name, optopt);

    const char *nearest = table->rows[0].name;
    for (size_t i = 1; i < table->count; i++)
        if (edit_distance(given + 2, table->rows[i].name) < edit_distance(given + 2, nearest))
            nearest = table->rows[i].name;
    return FAIL(error, CLI_USAGE, "%s has no option %s; did you mean --%s?", line->command->name,
                given, nearest);
}

/* getopt takes any unambiguous prefix, which an option added later would make ambiguous. */
static bp_status refuse_abbreviation(const command_line *line, const option *entry,
                                     bp_error *error) {
    bool value_is_separate = optarg && optarg == line->argv[optind - 1];
    const char *given = line->argv[optind - 1 - value_is_separate];
    if (strcspn(given + 2, "=") != strlen(entry->name))
        return FAIL(error, CLI_USAGE, "write %s in full, as --%s", given, entry->name);
    return BP_OK;
}

/* The row for one of getopt's codes, or the table's count if there is none. */
static size_t find_row(const option_table *table, int code) {
    if (code >= LONG_CODE)
        return (size_t)(code - LONG_CODE);

    size_t row = 0;
    while (row < table->count && table->rows[row].letter != code)
        row++;
    return row;
}

/* The row that takes this value, of those with one name. */
static size_t choose_namesake(const option_table *table, size_t row, const char *value) {
    bool is_whole = value && *value && !value[strspn(value, "0123456789")];
    for (size_t later = row + 1; is_whole && later < table->count; later++)
        if (strcmp(table->rows[later].name, table->rows[row].name) == 0)
            return later;
    return row;
}

static bp_status read_options(command_line *line, option_table *table, bp_error *error) {
    struct option long_options[MOST_OPTIONS + 1] = {{0}};
    char letters[2 * MOST_OPTIONS + 2] = ":";
    for (size_t i = 0; i < table->count; i++) {
        const option *entry = &table->rows[i];
        int has_argument = entry->argument ? required_argument : no_argument;
        long_options[i] = (struct option){entry->name, has_argument, NULL, LONG_CODE + (int)i};
        if (entry->letter)
            format_into(letters + strlen(letters), 3, "%c%s", entry->letter,
                        entry->argument ? ":" : "");
    }

    for (;;) {
        int code = getopt_long(line->argc, line->argv, letters, long_options, NULL);
        if (code == -1)
            return BP_OK;

        size_t row = find_row(table, code);
        if (row == table->count)
            return refuse_option(line, table, code, error);
        if (code >= LONG_CODE) {
            TRY(refuse_abbreviation(line, &table->rows[row], error));
            row = choose_namesake(table, row, optarg);
        }

        TRY(store_option(line, &table->rows[row], optarg, error));
        table->times_given[row]++;
    }
}

/* The next word that isn't an option, or null. */
static const char *next_operand(const command_line *line) {
    if (optind == line->argc)
        return NULL;
    return line->argv[optind++];
}

static bp_status read_models(command_line *line, const option *model, bp_error *error) {
    for (const char *name = next_operand(line); name; name = next_operand(line))
        TRY(store_option(line, model, name, error));
    return BP_OK;
}

static bp_status read_operands(command_line *line, bp_error *error) {
    const char *wanted = line->command->operands;
    bool is_complete = true;
    if (wanted) {
        if (!line->model_name)
            line->model_name = next_operand(line);
        is_complete = line->model_name != NULL;

        const char **operand = line->operands;
        for (const char *space = strchr(wanted, ' '); space; space = strchr(space + 1, ' ')) {
            *operand = next_operand(line);
            is_complete = *operand != NULL || space[1] == '[';
            operand++;
        }
    }

    if (!is_complete)
        return FAIL(error, CLI_USAGE, "%s needs %s", line->command->name, wanted);
    if (optind < line->argc)
        return FAIL(error, CLI_USAGE, "unexpected argument '%s'", line->argv[optind]);
    return BP_OK;
}

static void list_inputs(command_line *line, const option_table *table) {
    for (size_t i = 0; i < table->count; i++) {
        const option *entry = &table->rows[i];
        if (entry->kind == OPTION_INPUT_FILE && table->times_given[i])
            line->inputs[line->input_count++] =
                (named_file){entry->name, *(const char **)entry->target};

        bool is_input = entry->kind == OPTION_INPUT_FILE || entry->kind == OPTION_PROMPT;
        if (is_input && table->times_given[i] > 1)
            note("warning: --%s is given %u times, and only the last counts", entry->name,
                 table->times_given[i]);
    }
}

/* --device and -t are short for two settings. */
static bp_status add_shorthand_settings(command_line *line, bp_error *error) {
    if (line->devices)
        TRY(add_override(line, "host.devices=", line->devices, error));
    if (line->threads == NOT_GIVEN)
        return BP_OK;

    char number[16];
    format_into(number, sizeof number, "%u", line->threads);
    return add_override(line, "plugin.cpu.threads=", number, error);
}

bp_status parse_options(command_line *line, const option *own, bp_error *error) {
    bool wants_help = false;
    line->threads = NOT_GIVEN;
    option model[] = {
        {'m', "model", "MODEL", OPTION_TEXT, &line->model_name, "another way to name the model"},
        {0}};
    const option common[] = {
        {0, "device", "LIST", OPTION_TEXT, &line->devices,
         "use just these, as in cuda:0,cpu; the fastest fills first"},
        {'t', "threads", "N", OPTION_COUNT, &line->threads, "CPU threads (one for each core)"},
        {0, "config", "FILE", OPTION_TEXT, &line->config_file,
         "read this file instead of the system's and the user's"},
        {0, "set", "SECTION.KEY=VALUE", OPTION_OVERRIDE, NULL,
         "change one setting; `backplane config` lists them"},
        {0, "json", NULL, OPTION_FLAG, &line->json, "print the result as JSON"},
        {'v', "verbose", NULL, OPTION_FLAG, &line->verbose, "say more"},
        {'q', "quiet", NULL, OPTION_FLAG, &line->quiet, "say less"},
        {'h', "help", NULL, OPTION_FLAG, &wants_help, "show this"},
        {0}};

    const char *operands = line->command->operands;
    bool takes_many = operands && strcmp(operands, ANY_MODELS) == 0;
    if (takes_many) {
        model->kind = OPTION_LIST;
        model->target = &line->models;
    }

    option_table table = {0};
    if (operands)
        TRY(add_rows(&table, model, error));
    TRY(add_rows(&table, own, error));
    size_t own_count = table.count;
    TRY(add_rows(&table, common, error));

    TRY(read_options(line, &table, error));
    if (wants_help) {
        print_help(line->command, table.rows, own_count, table.count);
        return CLI_DONE;
    }
    if (takes_many)
        TRY(read_models(line, model, error));
    else
        TRY(read_operands(line, error));

    set_verbosity(line->quiet, line->verbose);
    list_inputs(line, &table);
    TRY(add_shorthand_settings(line, error));
    return join_job(line, error);
}
