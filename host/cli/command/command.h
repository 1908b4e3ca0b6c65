/* What a command is, how its command line is read, and how that opens the host. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "host/cli/terminal/terminal.h"

/* Statuses of the program's own, beside the library's. */
enum {
    CLI_USAGE = -1, /* the command line is wrong */
    CLI_DONE = -2   /* there is nothing more to do, as after --help */
};

#define EXIT_USAGE 2

#define MOST_REPEATS 128 /* of one option */
#define MOST_OPTIONS 64  /* of one command */
#define NOT_GIVEN UINT32_MAX
#define NO_LIMIT INT32_MAX
#define ANY_SEED UINT64_MAX
#define ANY_MODELS "[MODEL...]"

typedef struct command_line command_line;

typedef struct {
    const char *name;
    /* For the usage line, as in "MODEL OUT TYPE": a word for the model, and one for each operand
     * after it, of which the last may be in brackets and is then optional. Null if it takes none,
     * and ANY_MODELS for any number of models. */
    const char *operands;
    const char *summary;
    void (*print_details)(void); /* adds to --help; may be null */
    /* Calls parse_options first. It frees what it opens, and leaves its error for main to print. */
    bp_status (*run)(command_line *line, bp_error *error);
    bool uses_devices; /* if so, the other ranks of an MPI job serve it theirs */
} command;

typedef struct {
    const char *items[MOST_REPEATS + 1]; /* ends with a null */
    size_t count;
} text_list;

/* A file that an option names. */
typedef struct {
    const char *option_name;
    const char *path;
} named_file;

/* What the user typed, apart from the command's own options. */
struct command_line {
    const command *command;
    int argc;
    char **argv;

    /* parse_options fills in the rest. */
    const char *model_name;
    text_list models;        /* instead, for ANY_MODELS */
    const char *operands[2]; /* after the model */
    named_file inputs[MOST_OPTIONS];
    size_t input_count;

    const char *config_file;
    const char *devices;
    uint32_t threads;                  /* or NOT_GIVEN */
    char *overrides[MOST_REPEATS + 1]; /* settings as SECTION.KEY=VALUE, and then a null */
    size_t override_count;
    bool is_in_job; /* one of several MPI ranks */

    bool json, quiet, verbose;
};

/* Each kind says what an option's `target` points to. */
typedef enum {
    OPTION_FLAG,       /* bool */
    OPTION_TEXT,       /* const char * */
    OPTION_PROMPT,     /* const char *, for text that the model reads; a second one is warned of */
    OPTION_INPUT_FILE, /* const char *, for a file that no output may replace */
    OPTION_LIST,       /* text_list, for an option that may be repeated */
    OPTION_COUNT,      /* uint32_t, up to INT32_MAX */
    OPTION_LIMIT,      /* uint32_t, where -1 gives NO_LIMIT */
    OPTION_SEED,       /* uint64_t, where -1 gives random_seed() */
    OPTION_OPEN_SEED,  /* uint64_t, where -1 gives ANY_SEED */
    OPTION_REAL,       /* float, not negative */
    OPTION_SIGNED,     /* float */
    OPTION_OVERRIDE    /* nothing: it adds to `overrides` */
} option_kind;

/* Two options may share a name if the later is an OPTION_COUNT, which then gets whole numbers. */
typedef struct {
    char letter;          /* or 0 */
    const char *name;     /* without the dashes */
    const char *argument; /* a word for --help; null for a flag */
    option_kind kind;
    void *target; /* left as it is unless the option is given */
    const char *help;
} option;

/* The whole of a main(), which gives the exit status. argv[0] is the command's name. `dispatch`
 * sets line->command, and runs it. */
int run_program(int argc, char **argv, bp_status (*dispatch)(command_line *, bp_error *));

/* Reads the options that all commands have, the command's `own` (which end with a null name, or
 * are null) and its operands. CLI_DONE after --help, and on an MPI rank other than 0. */
bp_status parse_options(command_line *line, const option *own, bp_error *error);
/* Adds a setting, as --set does. `key` ends with "=". */
bp_status add_override(command_line *line, const char *key, const char *value, bp_error *error);
void free_command_line(command_line *line);

/* Small enough for any reader of JSON to give it back exactly. */
uint64_t random_seed(void);

/* With the command line's settings. Close it with bp_host_close, even after a failure. */
bp_status open_host(const command_line *line, uint32_t flags, bp_host **host, bp_error *error);

/* Within this folder */
bp_status store_option(command_line *line, const option *entry, const char *text, bp_error *error);
/* The first `own_count` options are the command's own. */
void print_help(const command *about, const option *options, size_t own_count, size_t count);
/* On a rank other than 0, serves until the job ends, and gives CLI_DONE. */
bp_status join_job(command_line *line, bp_error *error);

#endif
