/* backplane check */
#include "host/check/check.h"
#include "machine.h"

typedef struct {
    const command_line *line;
    const char *device;
    bool timed;
    uint64_t seed;
    json_int_t counts[3]; /* by outcome */
    json_t *cases;
    const char *plugin;
    size_t given_overrides; /* the user's own, which come first */
    char rerun[3072];       /* a command for the case in progress */
} tally;

/* Adds an option, quoted for a shell if it needs to be. */
static void add_to_rerun(tally *all, const char *name, const char *value) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:=_";
    if (!value)
        return;
    char *line = all->rerun;
    const char *quote = *value && !value[strspn(value, plain)] ? "" : "'";
    format_into(line + strlen(line), sizeof all->rerun - strlen(line), " --%s %s", name, quote);
    for (; *value; value++)
        format_into(line + strlen(line), sizeof all->rerun - strlen(line), "%c%s", *value,
                    *value == '\'' ? "\\''" : "");
    format_into(line + strlen(line), sizeof all->rerun - strlen(line), "%s", quote);
}

static void announce(void *user, const char *name) {
    tally *all = user;
    char seed[24], message[sizeof all->rerun + 256];
    format_into(seed, sizeof seed, "%ju", (uintmax_t)all->seed);
    format_into(all->rerun, sizeof all->rerun, "backplane check");
    add_to_rerun(all, "plugin", all->plugin);
    add_to_rerun(all, "config", all->line->config_file);
    for (size_t i = 0; i < all->given_overrides; i++)
        if (!starts_with(all->line->overrides[i], "host.devices="))
            add_to_rerun(all, "set", all->line->overrides[i]);
    add_to_rerun(all, "device", all->device);
    add_to_rerun(all, "case", name);
    add_to_rerun(all, "seed", seed);
    format_into(message, sizeof message, "crashed  %s %s\n         rerun: %s\n", all->device, name,
                all->rerun);
    explain_crashes(message);
}

static bool record(void *user, const check_result *result) {
    static const char *const outcomes[] = {"passed", "failed", "declined"};
    tally *all = user;
    explain_crashes("");
    all->counts[result->outcome]++;
    if (result->outcome == CHECK_PASSED && !all->timed && !all->line->verbose)
        return true;
    if (all->line->json) {
        json_array_append_new(all->cases,
                              json_pack("{ss ss ss ss so sf so}", "device", all->device, "case",
                                        result->name, "about", result->about, "outcome",
                                        outcomes[result->outcome], "detail",
                                        json_text(result->detail), "microseconds",
                                        result->microseconds, "rerun", json_text(all->rerun)));
    } else if (result->outcome != CHECK_DECLINED || all->line->verbose) {
        printf("%-8s %s %s (%s)%s%s", outcomes[result->outcome], all->device, result->name,
               result->about, *result->detail ? ": " : "", result->detail);
        if (result->microseconds > 0)
            printf(" %.1f us", result->microseconds);
        if (result->outcome == CHECK_FAILED)
            printf("\n         rerun: %s", all->rerun);
        putchar('\n');
        (void)fflush(stdout);
    }
    return true;
}

/* A plugin under test is used whatever its kind, so name it before opening the host for good. */
static bp_status open_only(command_line *line, const char *plugin, bp_host **host,
                           bp_error *error) {
    TRY(add_override(line, "host.plugin_path=", plugin, error));
    TRY(open_host(line, BP_HOST_DIAGNOSE, host, error));
    const bp_file_report *file = bp_host_plugin(*host, 0);
    if (!file || file->status != BP_FILE_LOADED)
        return FAIL(error, BP_FAILED, "%s: %s", plugin, file ? file->reason : "no plugin is there");
    if (!line->devices)
        TRY(add_override(line, "host.devices=", file->name, error));
    bp_host_close(*host);
    *host = NULL;
    return BP_OK;
}

static bp_status check_devices(const command_line *line, bp_host *host,
                               const check_options *options, tally *all, bp_error *error) {
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(host, i)); i++) {
        if (!device->preference)
            continue;
        all->device = device->name;
        note("checking %s, %s", device->name, device->info->description);
        TRY(check_device(host, i, options, error));
    }
    const json_int_t *counts = all->counts;
    if (counts[CHECK_PASSED] + counts[CHECK_FAILED] + counts[CHECK_DECLINED] == 0)
        return FAIL(error, CLI_USAGE, "no case matches --case and --op");
    if (line->json)
        TRY(print_json(json_pack("{sI sI sI sO}", "passed", counts[CHECK_PASSED], "failed",
                                 counts[CHECK_FAILED], "declined", counts[CHECK_DECLINED], "cases",
                                 all->cases),
                       error));
    else
        printf("passed %lld, failed %lld, declined %lld\n", counts[CHECK_PASSED],
               counts[CHECK_FAILED], counts[CHECK_DECLINED]);
    return counts[CHECK_FAILED]
               ? FAIL(error, BP_FAILED, "%lld cases failed; deny_ops keeps an op off a device",
                      counts[CHECK_FAILED])
               : BP_OK;
}

static bp_status check(command_line *line, bp_error *error) {
    const char *op = NULL;
    tally all = {.line = line};
    check_options chosen = {.announce = announce, .report = record, .user = &all};
    const option options[] = {
        {0, "plugin", "FILE.so", OPTION_TEXT, &all.plugin,
         "test this plugin instead of the installed ones"},
        {0, "op", "NAME", OPTION_TEXT, &op, "only cases that use this op"},
        {0, "case", "LIST", OPTION_TEXT, &chosen.only_cases,
         "only these cases or families, as in matmul/12,contract"},
        {0, "seed", "N", OPTION_SEED, &all.seed, "draw other sizes and values (0)"},
        {0, "time", NULL, OPTION_FLAG, &all.timed, "also time each case"},
        {0}};
    TRY(parse_options(line, options, error));
    chosen.op = op ? bp_op_by_name(op) : 0;
    chosen.seed = all.seed;
    chosen.timed = all.timed;
    if (op && !chosen.op)
        return FAIL(error, CLI_USAGE, "there is no op '%s'; docs/ops.md lists them", op);
    const char *unknown = first_unknown_case(chosen.only_cases);
    if (unknown)
        return FAIL(error, CLI_USAGE, "no case matches '%.*s'; `backplane check -v` names each",
                    (int)strcspn(unknown, ","), unknown);
    all.given_overrides = line->override_count;
    all.cases = json_array();
    bp_host *host = NULL;
    bp_status status = BP_OK;
    if (all.plugin)
        status = open_only(line, all.plugin, &host, error);
    if (status == BP_OK)
        status = open_host(line, 0, &host, error);
    if (status == BP_OK)
        status = check_devices(line, host, &chosen, &all, error);
    bp_host_close(host);
    json_decref(all.cases);
    return status;
}

const command check_command = {
    .name = "check",
    .summary = "test devices against the reference",
    .run = check,
    .uses_devices = true,
};
