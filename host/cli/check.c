/* backplane check */
#include "host/check/check.h"
#include "cli.h"

typedef struct {
    cli *c;
    const char *device;
    bool timed;
    uint64_t seed;
    json_int_t counts[3]; /* by outcome */
    json_t *cases;
} tally;

static bool record(void *user, const check_result *result) {
    static const char *const outcomes[] = {"passed", "failed", "declined"};
    tally *all = user;
    all->counts[result->outcome]++;
    if (result->outcome == CHECK_PASSED && !all->timed && !all->c->verbose)
        return !interrupted();
    if (all->c->json) {
        json_array_append_new(all->cases, json_pack("{ss ss ss ss so sf}", "device", all->device,
                                                    "case", result->name, "about", result->about,
                                                    "outcome", outcomes[result->outcome], "detail",
                                                    json_text(result->detail), "microseconds",
                                                    result->microseconds));
    } else if (result->outcome != CHECK_DECLINED || all->c->verbose) {
        printf("%-8s %s %s (%s)%s%s", outcomes[result->outcome], all->device, result->name,
               result->about, *result->detail ? ": " : "", result->detail);
        if (result->microseconds > 0)
            printf(" %.1f us", result->microseconds);
        if (result->outcome == CHECK_FAILED)
            printf("\n         rerun with --device %s --case %s --seed %ju", all->device,
                   result->name, (uintmax_t)all->seed);
        putchar('\n');
        (void)fflush(stdout);
    }
    return !interrupted();
}

/* A plugin under test is used whatever its kind, so name it before opening the host for good. */
static bp_status open_only(cli *c, const char *plugin) {
    TRY(add_override(c, "host.plugin_path=", plugin));
    TRY(open_host(c, BP_HOST_DIAGNOSE));
    const bp_file_report *file = bp_host_plugin(c->host, 0);
    if (!file || file->status != BP_FILE_LOADED)
        return FAIL(c->error, BP_FAILED, "%s: %s", plugin,
                    file ? file->reason : "no plugin is there");
    if (!c->devices)
        TRY(add_override(c, "host.devices=", file->name));
    bp_host_close(c->host);
    c->host = NULL;
    return BP_OK;
}

static bp_status check_devices(cli *c, const check_options *options, tally *all) {
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(c->host, i)) && !interrupted(); i++) {
        if (!device->preference)
            continue;
        all->device = device->name;
        note(c, "checking %s, %s", device->name, device->info->description);
        TRY(check_device(c->host, i, options, c->error));
    }
    const json_int_t *counts = all->counts;
    if (interrupted())
        return BP_CANCELLED;
    if (counts[CHECK_PASSED] + counts[CHECK_FAILED] + counts[CHECK_DECLINED] == 0)
        return FAIL(c->error, CLI_USAGE, "no case matches --case and --op");
    if (c->json)
        TRY(print_json(c, json_pack("{sI sI sI sO}", "passed", counts[CHECK_PASSED], "failed",
                                    counts[CHECK_FAILED], "declined", counts[CHECK_DECLINED],
                                    "cases", all->cases)));
    else
        printf("passed %lld, failed %lld, declined %lld\n", counts[CHECK_PASSED],
               counts[CHECK_FAILED], counts[CHECK_DECLINED]);
    return counts[CHECK_FAILED]
               ? FAIL(c->error, BP_FAILED, "%lld cases failed; deny_ops keeps an op off a device",
                      counts[CHECK_FAILED])
               : BP_OK;
}

bp_status check_command(cli *c) {
    const char *plugin = NULL, *op = NULL;
    tally all = {.c = c};
    check_options chosen = {.report = record, .user = &all};
    const option options[] = {
        {0, "plugin", "FILE.so", OPTION_TEXT, &plugin,
         "test this plugin instead of the installed ones"},
        {0, "op", "NAME", OPTION_TEXT, &op, "only cases that use this op"},
        {0, "case", "NAME", OPTION_TEXT, &chosen.only_case,
         "only this case or family, as in matmul/12 or contract"},
        {0, "seed", "N", OPTION_SEED, &all.seed, "draw other sizes and values (0)"},
        {0, "time", NULL, OPTION_FLAG, &all.timed, "also time each case"},
        {0}};
    TRY(parse_options(c, options));
    chosen.op = op ? bp_op_by_name(op) : 0;
    chosen.seed = all.seed;
    chosen.timed = all.timed;
    if (op && !chosen.op)
        return FAIL(c->error, CLI_USAGE, "there is no op '%s'; docs/ops.md lists them", op);
    if (plugin)
        TRY(open_only(c, plugin));
    TRY(open_host(c, 0));
    all.cases = json_array();
    bp_status status = check_devices(c, &chosen, &all);
    json_decref(all.cases);
    return status;
}
