/* backplane check: runs the conformance suite on each device in use. */
#include <unistd.h>

#include "host/check/check.h"
#include "machine.h"

/* Where there is no terminal for a bar, progress is a line after so many cases, or so long. */
#define CASES_PER_PROGRESS_LINE 100
#define NS_PER_PROGRESS_LINE 5000000000U

/* How far one device has come. */
typedef struct {
    const char *name;
    uint32_t done;
    uint32_t computed, declined; /* graphs; contracts are neither */
    uint64_t last_line_ns;
} device_progress;

typedef struct {
    command_line *line;
    bp_host *host;
    check_options options;
    const char *plugin;     /* the file under test, if one was given */
    size_t given_overrides; /* the user's own, which come first */
    uint32_t cases_per_device;

    device_progress device;
    char rerun[3072]; /* a command for the case in progress */

    json_int_t counts[CHECK_OUTCOMES];
    json_t *cases;
    const char *idle_device; /* one that declined every graph */
} checker;

static const char *const outcome_names[CHECK_OUTCOMES] = {"passed", "failed", "declined"};

static void append_to_rerun(checker *all, const char *text) {
    size_t used = strlen(all->rerun);
    format_into(all->rerun + used, sizeof all->rerun - used, "%s", text);
}

static bool needs_quotes(const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=_";
    return !*word || word[strspn(word, plain)];
}

/* Adds an option, unless it has no value. */
static void add_to_rerun(checker *all, const char *option_name, const char *value) {
    if (!value)
        return;

    append_to_rerun(all, " ");
    append_to_rerun(all, option_name);
    append_to_rerun(all, " ");
    if (!needs_quotes(value)) {
        append_to_rerun(all, value);
        return;
    }

    append_to_rerun(all, "'");
    for (; *value; value++)
        append_to_rerun(all, *value == '\'' ? "'\\''" : (char[]){*value, 0});
    append_to_rerun(all, "'");
}

static void write_rerun(checker *all, const char *case_name) {
    format_into(all->rerun, sizeof all->rerun, "backplane check");
    add_to_rerun(all, "--plugin", all->plugin);
    add_to_rerun(all, "--config", all->line->config_file);
    for (size_t i = 0; i < all->given_overrides; i++)
        if (!starts_with(all->line->overrides[i], "host.devices="))
            add_to_rerun(all, "--set", all->line->overrides[i]);

    char seed[24];
    format_into(seed, sizeof seed, "%ju", (uintmax_t)all->options.seed);
    add_to_rerun(all, "--device", all->device.name);
    add_to_rerun(all, "--case", case_name);
    add_to_rerun(all, "--seed", seed);
}

static void report_progress(checker *all, const char *case_name) {
    device_progress *device = &all->device;
    if (isatty(STDERR_FILENO)) {
        double fraction = (double)device->done / all->cases_per_device;
        show_progress(device->name, fraction, case_name);
        return;
    }

    bool is_round_number = device->done && device->done % CASES_PER_PROGRESS_LINE == 0;
    if (is_round_number || now_ns() - device->last_line_ns >= NS_PER_PROGRESS_LINE) {
        note("%s: %u of %u cases done", device->name, device->done, all->cases_per_device);
        device->last_line_ns = now_ns();
    }
}

static void before_case(void *user, const char *name) {
    checker *all = user;
    report_progress(all, name);
    write_rerun(all, name);

    char message[sizeof all->rerun + 256];
    format_into(message, sizeof message, "crashed  %s %s\n         rerun: %s\n", all->device.name,
                name, all->rerun);
    explain_crashes(message);
}

static void count_result(checker *all, const check_result *result) {
    all->counts[result->outcome]++;
    all->device.done++;

    if (result->outcome == CHECK_DECLINED)
        all->device.declined++;
    else if (!result->is_contract)
        all->device.computed++;
}

static bool is_worth_listing(const checker *all, check_outcome outcome) {
    if (all->line->verbose || outcome == CHECK_FAILED)
        return true;
    if (outcome == CHECK_DECLINED)
        return all->line->json;
    return all->options.timed;
}

static json_t *json_result(const checker *all, const check_result *result) {
    return json_pack("{ss ss ss ss so sf so}", "device", all->device.name, "case", result->name,
                     "about", result->about, "outcome", outcome_names[result->outcome], "detail",
                     json_text(result->detail), "microseconds", result->microseconds, "rerun",
                     json_text(all->rerun));
}

static void print_result(const checker *all, const check_result *result) {
    print_part("%-8s %s %s (%s)", outcome_names[result->outcome], all->device.name, result->name,
               result->about);
    if (*result->detail)
        print_part(": %s", result->detail);
    if (result->microseconds > 0)
        print_part(" %.1f us", result->microseconds);
    putchar('\n');

    if (result->outcome == CHECK_FAILED)
        print_line("         rerun: %s", all->rerun);
    (void)fflush(stdout);
}

static void after_case(void *user, const check_result *result) {
    checker *all = user;
    explain_crashes("");
    count_result(all, result);
    if (!is_worth_listing(all, result->outcome))
        return;

    if (all->line->json)
        json_array_append_new(all->cases, json_result(all, result));
    else
        print_result(all, result);
}

static bp_status check_devices(checker *all, bp_error *error) {
    for (uint32_t i = 0; bp_host_device(all->host, i); i++) {
        const bp_device_report *device = bp_host_device(all->host, i);
        if (!device->preference)
            continue;

        note("checking %s, %s", device->name, device->info->description);
        all->device = (device_progress){.name = device->name, .last_line_ns = now_ns()};
        TRY(check_device(all->host, i, &all->options, error));
        if (all->device.declined && !all->device.computed)
            all->idle_device = device->name;
    }

    if (!all->device.name)
        return FAIL(error, BP_NOT_FOUND, "there is no device to check");
    return BP_OK;
}

static bp_status print_totals(const checker *all, bp_error *error) {
    json_int_t passed = all->counts[CHECK_PASSED];
    json_int_t failed = all->counts[CHECK_FAILED];
    json_int_t declined = all->counts[CHECK_DECLINED];
    if (!all->line->json) {
        print_line("passed %lld, failed %lld, declined %lld", passed, failed, declined);
        return BP_OK;
    }

    json_t *root = json_pack("{sI sI sI sO}", "passed", passed, "failed", failed, "declined",
                             declined, "cases", all->cases);
    return print_json(root, error);
}

static bp_status judge_totals(const checker *all, bp_error *error) {
    if (all->counts[CHECK_FAILED])
        return FAIL(error, BP_FAILED, "%lld cases failed; deny_ops keeps an op off a device",
                    all->counts[CHECK_FAILED]);
    if (all->idle_device)
        return FAIL(error, BP_FAILED,
                    "%s declined every case that computes, so none of its results was checked; "
                    "-v gives its reasons",
                    all->idle_device);
    return BP_OK;
}

/* Makes the devices of the host's only plugin the ones to use. */
static bp_status name_only_plugin(const checker *all, const bp_host *host, bp_error *error) {
    const bp_file_report *file = bp_host_plugin(host, 0);
    if (!file)
        return FAIL(error, BP_FAILED, "%s: no plugin is there", all->plugin);
    if (file->status != BP_FILE_LOADED)
        return FAIL(error, BP_FAILED, "%s: %s", all->plugin, file->reason);

    if (all->line->devices)
        return BP_OK;
    return add_override(all->line, "host.devices=", file->name, error);
}

/* A plugin under test is used whatever its kind, which takes naming it. So a first host finds its
 * name. That one logs nothing, or it would warn of the missing CPU. */
static bp_status choose_only_plugin(const checker *all, bp_error *error) {
    TRY(add_override(all->line, "host.plugin_path=", all->plugin, error));

    bp_host_options options = {.size = sizeof options,
                               .flags = BP_HOST_DIAGNOSE | BP_HOST_NO_TRIALS,
                               .config_file = all->line->config_file,
                               .settings = (const char *const *)all->line->overrides};
    bp_host *host = NULL;
    bp_status status = bp_host_open(&options, &host, error);
    if (status == BP_OK)
        status = name_only_plugin(all, host, error);
    bp_host_close(host);
    return status;
}

static bp_status select_cases(checker *all, const char *op_name, bp_error *error) {
    if (op_name) {
        all->options.op = bp_op_by_name(op_name);
        if (!all->options.op)
            return FAIL(error, CLI_USAGE, "there is no op '%s'; docs/ops.md lists them", op_name);
    }

    const char *unknown = first_unknown_case(all->options.only_cases);
    if (unknown)
        return FAIL(error, CLI_USAGE, "no case matches '%.*s'; `backplane check -v` names each",
                    (int)strcspn(unknown, ","), unknown);

    TRY(count_cases(&all->options, &all->cases_per_device, error));
    if (!all->cases_per_device)
        return FAIL(error, CLI_USAGE, "no case matches both --case and --op");
    return BP_OK;
}

static bp_status open_and_check(checker *all, bp_error *error) {
    all->given_overrides = all->line->override_count;
    if (all->plugin)
        TRY(choose_only_plugin(all, error));

    /* A device that is named is tested with all its kernels, whatever a trial has found. */
    bool is_named = all->plugin || all->line->devices;
    TRY(open_host(all->line, is_named ? BP_HOST_NO_TRIALS : 0, &all->host, error));

    TRY(check_devices(all, error));
    TRY(print_totals(all, error));
    return judge_totals(all, error);
}

static bp_status check(command_line *line, bp_error *error) {
    checker all = {.line = line};
    all.options = (check_options){.announce = before_case, .report = after_case, .user = &all};

    const char *op_name = NULL;
    const option options[] = {
        {0, "plugin", "FILE.so", OPTION_TEXT, &all.plugin,
         "test this plugin instead of the installed ones"},
        {0, "op", "NAME", OPTION_TEXT, &op_name, "only cases that use this op"},
        {0, "case", "LIST", OPTION_TEXT, &all.options.only_cases,
         "only these cases, families or weight types, as in matmul/12,rope,q4_k; ^ leaves out"},
        {0, "seed", "N", OPTION_SEED, &all.options.seed, "draw other sizes and values (0)"},
        {0, "time", NULL, OPTION_FLAG, &all.options.timed, "also time each case"},
        {0}};
    TRY(parse_options(line, options, error));
    TRY(select_cases(&all, op_name, error));

    all.cases = json_array();
    bp_status status = open_and_check(&all, error);
    bp_host_close(all.host);
    json_decref(all.cases);
    return status;
}

const command check_command = {
    .name = "check",
    .summary = "test devices against the reference",
    .run = check,
    .uses_devices = true,
};
