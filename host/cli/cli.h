/* What the commands share. Results go to standard output, and everything else to standard error. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <backplane/model.h>
#include <jansson.h>

#include "support/util.h"

/* Statuses of the program's own, beside the library's. */
enum { CLI_USAGE = -1, CLI_DONE = -2 /* there is nothing more to do */ };

#define MOST_OVERRIDES 128

typedef struct cli cli;

typedef struct {
    const char *name;
    const char *argument; /* a word for the model, and for each operand; or null */
    const char *summary;
    bp_status (*run)(cli *c);
    bool uses_devices;
} command;

struct cli {
    const command *command;
    int argc;
    char **argv;
    bp_error *error;

    const char *model_name;
    const char *operands[2]; /* after the model */
    const char *config_file;
    const char *devices;
    char *overrides[MOST_OVERRIDES + 1];
    size_t override_count;
    uint32_t threads; /* UINT32_MAX unless given */
    bool json, quiet, verbose;
    bool bar_is_shown;
    bool is_in_job; /* one of several MPI ranks */

    /* main frees whatever a command opened. */
    bp_host *host;
    bp_model *model;
    bp_tokenizer *tokenizer;
    bp_context *context;
    char *text;
    int32_t *ids;
    size_t id_count;
};

typedef enum {
    OPTION_FLAG,
    OPTION_TEXT,
    OPTION_COUNT,
    OPTION_SEED,
    OPTION_REAL,
    OPTION_LIST,
    OPTION_OVERRIDE
} option_kind;

typedef struct {
    const char *items[MOST_OVERRIDES + 1]; /* ends with a null */
    size_t count;
} text_list;

typedef struct {
    char letter;
    const char *name;
    const char *argument;
    option_kind kind;
    void *target; /* bool, const char *, uint32_t, uint64_t, float or text_list */
    const char *help;
} option;

/* ranks.c. On a rank other than 0, the first serves until the job ends, and gives CLI_DONE. */
bp_status join_job(cli *c);
bp_status check_job(const cli *c);

/* options.c. `own` ends with a null name. */
bp_status parse_options(cli *c, const option *own);
bp_status add_override(cli *c, const char *key, const char *value);

/* output.c */
__attribute__((format(printf, 2, 3))) void note(cli *c, const char *format, ...);
/* Messages quote names from files, which may hold escape sequences. Edits it in place. */
char *printable(char *message);
void print_log(void *user, uint32_t level, const char *message);
void show_progress(cli *c, const char *label, double fraction, const char *detail);
/* JSON text from any bytes; invalid UTF-8 becomes U+FFFD. */
json_t *json_bytes(const char *text, size_t length);
json_t *json_text(const char *text);
json_t *json_ids(const int32_t *ids, size_t count);
/* Prints and frees it. */
bp_status print_json(cli *c, json_t *root);
/* Control characters from a file must not reach the terminal. Stops after about `limit` bytes. */
void print_escaped(const char *text, size_t limit);

/* setup.c */
void catch_interrupts(void);
bool interrupted(void);
void resume_after_interrupt(cli *c);
bp_status open_host(cli *c, uint32_t flags);
bp_status pull_model(cli *c, uint32_t flags, char **path);
bp_status open_model(cli *c);
/* The text has no byte-order mark, and lasts until the next is read. "-" is standard input. */
bp_status read_text_file(cli *c, const char *path, const char **text, size_t *length);
/* Takes *text if it is given, or a file, or else standard input. */
bp_status read_input(cli *c, const char *file, const char **text, size_t *length);
/* Fills c->ids from the same. */
bp_status tokenize_input(cli *c, const char *text, const char *file, uint32_t flags);

typedef struct {
    uint32_t length, batch;
    bool no_mmap, all_logits;
    const char *precision, *cache;
} context_choices;

#define CONTEXT_OPTIONS(choices)                                                                   \
    {'b',          "batch",          "N",                                                          \
     OPTION_COUNT, &(choices).batch, "tokens computed at once (512, or more if weights stream)"},  \
        {0,           "no-mmap",          NULL,                                                    \
         OPTION_FLAG, &(choices).no_mmap, "copy every weight, rather than use the mapped file"},   \
        {0,           "cache-type",     "T",                                                       \
         OPTION_TEXT, &(choices).cache, "keep keys and values as f16 or q8_0 (f16)"},              \
    {                                                                                              \
        0, "precision", "P", OPTION_TEXT, &(choices).precision,                                    \
            "lowest precision of activations: auto, f32, f16 or q8"                                \
    }

/* With no length chosen, the context is the default, or as much of `wanted` as the model allows. */
bp_status open_context(cli *c, const context_choices *choices, uint64_t wanted);
/* The same, and loads it. */
bp_status load_context(cli *c, const context_choices *choices, uint64_t wanted);
void close_context(cli *c);
json_t *json_devices_used(const cli *c);

/* verify.c. Checks c->ids against the reference, and leaves the context empty. */
bp_status verify_run(cli *c);

/* trace.c. Without a path these do nothing. The second passes a failure on. */
typedef struct {
    const char *path;
    FILE *stream;
    bp_session *session;
    uint64_t start_ns;
    bool has_events;
} trace_file;
bp_status start_trace(cli *c, trace_file *trace);
bp_status end_trace(cli *c, trace_file *trace, bp_status status);

bp_status run_command(cli *c);
bp_status plan_command(cli *c);
bp_status chat_command(cli *c);
bp_status quantize_command(cli *c);
bp_status devices_command(cli *c);
bp_status doctor_command(cli *c);
bp_status config_command(cli *c);
bp_status check_command(cli *c);
bp_status bench_command(cli *c);
bp_status inspect_command(cli *c);
bp_status tokenize_command(cli *c);
bp_status perplexity_command(cli *c);
bp_status pull_command(cli *c);

/* inspect.c; quantize shows the same. */
json_t *json_tensor(const bp_tensor_report *tensor);
void print_tensor(const bp_tensor_report *tensor);

/* crash.c. From now on a crash prints this first. */
void explain_crashes(const char *message);

/* unserved.c */
json_t *json_unserved_gpus(cli *c);
void print_unserved_gpus(const json_t *list);

/* devices.c; doctor shows the same list. */
json_t *json_devices(const bp_host *host);
void print_devices(const bp_host *host);

#endif
